#!/usr/bin/env bash
# Installs Kiln for the other tests, and moves it, as unpacking an archive would.
source "$(dirname "$0")/common.sh"

quietly "$CMAKE" --install "$KILN_BUILD" --prefix "$PWD/prefix"
mv prefix "$KILN_PREFIX"
"$KILN_PREFIX/bin/kernels-opt" "$KILN_PREFIX/share/kiln/examples/rms_norm.mlir" -o out.mlir
grep -q kernel.rms_norm out.mlir
find "$KILN_PREFIX" -name '*.md' -exec bash "$KILN_SOURCE/test/Docs/Inputs/check-links.sh" {} +
if grep -rlF -e "$KILN_BUILD" -e "$KILN_SOURCE" "$KILN_PREFIX/lib/cmake"; then
  fail "the installed CMake files name the checkout"
fi
