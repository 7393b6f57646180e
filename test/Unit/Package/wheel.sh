#!/usr/bin/env bash
# The wheel of a static build, installed in a new environment that borrows only PyTorch.
source "$(dirname "$0")/common.sh"
python=${KILN_PYTHON:-$KILN_SOURCE/.toolchain/pytorch/bin/python3}
"$python" -m pip show --quiet torch || {
  echo "skipped: $python has no PyTorch"
  exit 77
}

quietly "$python" -m pip wheel --no-deps "$KILN_SOURCE" -C cmake.define.KILN_WHEEL_FROM="$KILN_BUILD"
"$python" -m venv --system-site-packages --without-pip "new env"
quietly "new env/bin/python" -m pip install --no-compile kiln_compiler-*-py3-none-linux_*.whl
unset KILN_PTXAS KILN_LIBDEVICE PYTHONPATH

ldd "new env"/bin/kernel-{compile,import,run} "new env"/libexec/kiln/sim/* >needs
if grep -iE 'libllvm|libmlir|libpython' needs; then
  fail "the tools need more than the system's libraries"
fi

# The environment is not active, so the package must find its own tools.
KILN_CACHE_DIR=cache KILN_CACHE_TARGETS=sm_90a "new env/bin/python" - <<'PYTHON'
import torch, kiln_torch
x = torch.randn(3, 64)
torch.testing.assert_close(kiln_torch.nn.RMSNorm(64)(x), torch.nn.RMSNorm(64)(x))
assert "new env/libexec/kiln/sim/libcuda.so.1" in open("/proc/self/maps").read()
PYTHON

PATH="$PWD/new env/bin:$PATH"
quietly kernel-import --version
# tanh needs libdevice.
cat >tanh.mlir <<'MLIR'
func.func @bend(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %y = math.tanh %x : tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
MLIR
kernel-run tanh.mlir --backend sim --random --rows 2 --check
kernel-compile tanh.mlir --target sm_90a -o out
# The package's libdevice is the one in use, whatever toolkit the machine has.
echo broken >"$(find "new env" -name libdevice.10.bc)"
if kernel-compile tanh.mlir --target sm_90a -o out 2>log; then
  fail "libdevice came from elsewhere"
fi
grep -qF "new env/lib" log
