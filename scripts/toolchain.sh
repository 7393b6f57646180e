# shellcheck shell=bash
# Sourced by the other scripts: installs what this machine lacks, and puts it on PATH.
# System packages come from apt. All else goes into .toolchain/, which can simply be deleted.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
toolchain=$root/.toolchain
build=${KILN_BUILD_DIR:-$root/build}
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { printf '== %s\n' "$*"; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  else
    has sudo || fail "this needs root, and there is no sudo; run it as root: $*"
    sudo "$@"
  fi
}

is_installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

apt_update() {
  [ -n "${apt_is_fresh:-}" ] || as_root apt-get -qq update
  apt_is_fresh=yes
}

apt_install() {
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]}"
  apt_update
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# pip_install FOLDER REQUIREMENT...: a virtual environment in .toolchain/FOLDER.
pip_install() {
  local folder=$toolchain/$1
  shift
  [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
  say "Installing $* into $folder"
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ca-certificates
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
  echo "$*" >"$folder/installed"
}

# conda_install FOLDER PACKAGE...: an environment from conda-forge in .toolchain/FOLDER.
conda_install() {
  local folder=$toolchain/$1 client
  shift
  [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
  say "Installing $* from conda-forge into $folder"
  rm -rf "$folder"
  if client=$(type -P micromamba || type -P mamba || type -P conda); then
    "$client" create --quiet --yes --prefix "$folder" --override-channels -c conda-forge "$@"
  else
    # The one conda client that pip installs.
    pip_install rattler 'py-rattler==0.28.*'
    "$toolchain/rattler/bin/python" - "$folder" "$@" <<'PYTHON'
import asyncio, sys, rattler
async def main():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], sys.argv[2:], virtual_packages=system)
    await rattler.install(records, sys.argv[1], show_progress=False)
asyncio.run(main())
PYTHON
  fi
  echo "$*" >"$folder/installed"
}

# Where apt has no MLIR 22, conda-forge has. KILN_LLVM_FROM=apt or conda decides instead.
choose_llvm() {
  if [ -n "${KILN_LLVM_FROM:-}" ]; then
    llvm_from=$KILN_LLVM_FROM
  elif [ -e "$toolchain/llvm/installed" ]; then
    llvm_from=conda
  elif is_installed libmlir-22-dev || { apt_update && apt-cache show libmlir-22-dev &>/dev/null; }; then
    llvm_from=apt
  else
    llvm_from=conda
  fi
}

set_up_llvm() {
  choose_llvm
  if [ "$llvm_from" = apt ]; then
    apt_install clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools \
      libclang-rt-22-dev libgtest-dev zlib1g-dev
    llvm=$(llvm-config-22 --prefix)
  else
    conda_install llvm 'mlir=22.1' 'llvmdev=22.1' 'llvm-tools=22.1' 'lit=22.1' 'clangxx=22.1' \
      'clangdev=22.1' 'compiler-rt=22.1' 'lld=22.1' gtest zlib zstd
    llvm=$toolchain/llvm
    export LDFLAGS="${LDFLAGS:-} -L$llvm/lib -Wl,-rpath,$llvm/lib"
    # FileCheck and the other tools that the tests run.
    PATH=$llvm/libexec/llvm:$PATH
  fi
  PATH=$llvm/bin:$PATH
}

# Kiln needs the ptxas of CUDA 12.9 or later, and libdevice from the same toolkit.
is_usable_ptxas() {
  local release
  release=$("$1" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p') || return 1
  printf '12.9\n%s\n' "$release" | sort --version-sort --check=quiet &&
    [ -e "$(dirname "$(readlink -f "$1")")/../nvvm/libdevice/libdevice.10.bc" ]
}

set_up_ptxas() {
  for ptxas in "${KILN_PTXAS:-}" "$(type -P ptxas)" "${CUDA_HOME:-/usr/local/cuda}/bin/ptxas"; do
    if is_usable_ptxas "$ptxas"; then
      return
    fi
  done
  # NVIDIA's own wheels, which are a small part of the toolkit.
  pip_install cuda 'nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*' 'nvidia-cuda-crt==13.0.*'
  ptxas=$(echo "$toolchain"/cuda/lib/python3*/site-packages/nvidia/cu13/bin/ptxas)
  is_usable_ptxas "$ptxas" || fail "$ptxas does not run; install CUDA 12.9 or later"
}

# For the tests of python/ and of kernel-import. PyPI's PyTorch for Linux brings gigabytes of CUDA,
# and conda-forge's other CPU build brings MKL. KILN_PYTHON names a Python of your own.
set_up_pytorch() {
  [ -z "${KILN_PYTHON:-}" ] || return 0
  conda_install pytorch 'python=3.12' 'pytorch 2.10.* cpu_generic*' numpy pip 'setuptools>=77'
  local install=("$toolchain/pytorch/bin/python3" -m pip install --quiet --no-compile
    --disable-pip-version-check --root-user-action=ignore)
  # The tests use only these libraries' quantizers, which need none of their dependencies.
  "${install[@]}" --no-deps torchao==0.17.0 auto-round==0.16.1 nvidia-modelopt==0.49.0
  "${install[@]}" transformers==5.27.1 safetensors==0.8.0 compressed-tensors==0.21.0 accelerate==1.16.0
}

# configure [CMAKE_OPTION...]: an existing build folder keeps its own settings.
configure() {
  has apt-get || fail "these scripts know Debian and Ubuntu; docs/building.md lists what to install"
  apt_install cmake ninja-build g++ python3
  set_up_llvm
  set_up_ptxas
  if [ ! -e "$build/build.ninja" ]; then
    # The heavy code is LLVM's, which is optimized already, so -O1 costs little and builds faster.
    LDFLAGS="${LDFLAGS:-} -fuse-ld=lld" cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING \
      -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE=-O1 \
      -DCMAKE_C_COMPILER="$llvm/bin/clang" -DCMAKE_CXX_COMPILER="$llvm/bin/clang++" \
      -DCMAKE_PREFIX_PATH="$llvm" -DKILN_LLVM_CONFIG="$llvm/bin/llvm-config" \
      -DKILN_PTXAS="$ptxas" "$@"
  elif [ $# -gt 0 ]; then
    cmake -S "$root" -B "$build" --log-level=WARNING "$@"
  fi
}
