#!/usr/bin/env bash
# Outside projects that use find_package(Kiln).
source "$(dirname "$0")/common.sh"

examples=$KILN_PREFIX/share/kiln/examples
quietly "$CMAKE" -S "$examples/embed" -B embed -DCMAKE_PREFIX_PATH="$KILN_PREFIX" -DSIMULATE=ON
quietly "$CMAKE" --build embed
embed/embed

# C++ only, with real cubins, in a library that the function makes.
mkdir -p "my project/kernels"
cd "my project"
cp "$KILN_SOURCE/test/Target/Inputs/norm.mlir" kernels/
cat >CMakeLists.txt <<'CMAKE'
cmake_minimum_required(VERSION 3.22)
project(Outside CXX)
find_package(Kiln 0.1 REQUIRED)
add_executable(app main.cpp)
target_link_libraries(app norms)
add_subdirectory(kernels)
CMAKE
cat >kernels/CMakeLists.txt <<'CMAKE'
kiln_add_kernels(norms SOURCES norm.mlir TARGETS sm_80 sm_90a PREFIX a_ SHAPES x=?x128)
kiln_add_kernels(app SOURCES norm.mlir TARGETS sm_90a PREFIX b_)
CMAKE
cat >main.cpp <<'CPP'
#include "a_norm.h"
#include "b_norm.h"
int main() { return a_norm(nullptr, nullptr, nullptr, 0) || b_norm(nullptr, nullptr, nullptr, 0); }
CPP
quietly "$CMAKE" -S . -B build -DCMAKE_PREFIX_PATH="$KILN_PREFIX"
quietly "$CMAKE" --build build
build/app
grep -qF 'f32 [m, 128]' build/kernels/norms.kernels/a_norm.h

quietly "$CMAKE" --build build
if grep "Compiling the kernels" log; then
  fail "kernels were compiled again though nothing changed"
fi
sed -i 's/x64x/x96x/g' kernels/norm.mlir
quietly "$CMAKE" --build build
grep -qF 'f32 [m, 96]' build/kernels/app.kernels/b_norm.h
grep -q 'main.cpp.o' log || fail "the caller was not rebuilt with the new header"
