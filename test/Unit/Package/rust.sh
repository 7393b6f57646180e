#!/usr/bin/env bash
# examples/rust, on the stand-in driver.
source "$(dirname "$0")/common.sh"
need cargo bindgen

cp -r "$KILN_PREFIX"/share/kiln/examples/{rms_norm.mlir,rust} .
simulator=$KILN_PREFIX/lib/kiln/sim
PATH=$KILN_PREFIX/bin:$PATH LIBRARY_PATH=$simulator KILN_FLAGS="--target sm_90a --simulate" \
  quietly cargo build --offline --manifest-path rust/Cargo.toml --target-dir target
LD_LIBRARY_PATH=$simulator target/debug/kiln-example
