// Projections share a launch, unless a tuning file knows them as launches of their own. The fingerprint is that of
// `%q` alone.
// RUN: kernel-opt %s --kernel-fuse=target=sm_90a | grep -c kernel.fusion | grep -x 1
// RUN: echo '{"version": 1, "tunings": [{"entry": "f", "launch": 1, "fusion": "233fd42a34bd6e2b", "target": "sm_90a", "device": "", "variants": [{"schedule": "#kernel.pipeline<tile = [64, 64]>"}]}]}' > %t.json
// RUN: kernel-compile %s --target sm_90a --simulate --tuning %t.json --explain -o %t 2>&1 | FileCheck %s --implicit-check-not=warning
// CHECK: 1 {{.*}} matmul
// CHECK: 2 {{.*}} matmul

!x = tensor<8x64xbf16>
!k = tensor<8x32xbf16>
func.func @f(%x: !x, %wq: tensor<64x64xbf16>, %wk: tensor<64x32xbf16>) -> (!x, !k) {
  %q = kernel.matmul %x, %wq : (!x, tensor<64x64xbf16>) -> !x
  %k = kernel.matmul %x, %wk : (!x, tensor<64x32xbf16>) -> !k
  return %q, %k : !x, !k
}
