#!/usr/bin/env bash
# The archive and the .deb, unpacked and used.
source "$(dirname "$0")/common.sh"
need dpkg-deb dpkg-shlibdeps file

# Finding what a build with the shared LLVM depends on takes most of a minute.
quietly "$CPACK" --config "$KILN_BUILD/CPackConfig.cmake" -B "$PWD" \
  -D CPACK_DEBIAN_PACKAGE_SHLIBDEPS="$KILN_STATIC_LLVM"
mkdir archive
tar -xf kiln-*.tar.gz -C archive --strip-components=1
dpkg-deb --extract kiln_*.deb deb
diff <(cd archive && find . | sort) <(cd deb/usr && find . | sort)

archive/bin/kernel-compile archive/share/kiln/examples/rms_norm.mlir --target sm_90a -o out
test -s out/rms_norm.c
deb/usr/bin/kernel-run deb/usr/share/kiln/examples/rms_norm.mlir --entry rms_norm \
  --backend sim --random --rows 2 --check
if [ "$KILN_STATIC_LLVM" = 1 ]; then
  { dpkg-deb --field kiln_*.deb Depends && ldd archive/bin/* archive/lib/kiln/sim/*; } >needs
  grep -q libc6 needs
  if grep -iE 'libllvm|libmlir' needs; then
    fail "a static build needs LLVM's libraries"
  fi
fi
