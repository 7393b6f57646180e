// Every form of a norm has a backward: with no weight, with a frozen one, and with a bias that groups share.
// RUN: kernel-run %s --backend sim --random --rows 37 --check | FileCheck %s --implicit-check-not=FAILED

!x = tensor<?x192xbf16>
!w = tensor<192xbf16>
!head = tensor<64xf32>
!stat = tensor<?xf32>
!stats = tensor<?x3xf32>

// CHECK-COUNT-2: no_weight: out
func.func @no_weight(%dy: !x, %x: !x, %mean: !stat, %rstd: !stat) -> (!x, !x) {
  %rms = kernel.rms_norm_backward %dy, %x, %rstd : (!x, !x, !stat) -> !x
  %layer = kernel.layer_norm_backward %dy, %x, %mean, %rstd : (!x, !x, !stat, !stat) -> !x
  return %rms, %layer : !x, !x
}

// CHECK-COUNT-2: frozen_weight: out
func.func @frozen_weight(%dy: !x, %x: !x, %w: !w, %mean: !stat, %rstd: !stat) -> (!x, !x) {
  %rms = kernel.rms_norm_backward %dy, %x, %w, %rstd offset(1.0) : (!x, !x, !w, !stat) -> !x
  %layer = kernel.layer_norm_backward %dy, %x, %w, %mean, %rstd : (!x, !x, !w, !stat, !stat) -> !x
  return %rms, %layer : !x, !x
}

// CHECK-COUNT-3: shared_bias: out
func.func @shared_bias(%dy: !x, %x: !x, %b: !head) -> (!x, !x, !head) {
  %y, %rstd = kernel.rms_norm %x bias(%b) eps(1.0e-6) group(64) : (!x, !head) -> (!x, !stats)
  %dx = kernel.rms_norm_backward %dy, %x, %rstd bias(%b) eps(1.0e-6) group(64) : (!x, !x, !stats, !head) -> !x
  %db = kernel.sum_rows %dy group(64) : (!x) -> !head
  return %y, %dx, %db : !x, !x, !head
}
