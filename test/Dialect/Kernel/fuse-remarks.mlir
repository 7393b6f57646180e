// Every merge and every refusal has a remark with its reason.
// RUN: kernel-opt %s --kernel-fuse=explain=true --verify-diagnostics -o %t

!x = tensor<?x4096xbf16>
!q = tensor<?x4096xf8E4M3FN>
!s = tensor<?x32xf32>

func.func @merged(%x: !x) -> (!q, !s) {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  // expected-remark @below {{kernel.quantize fuses with its producer kernel.rms_norm: one tile holds their granule of 1×all}}
  %q, %s = kernel.quantize %y block(1, 128) : (!x) -> (!q, !s)
  return %q, %s : !q, !s
}

func.func @too_large(%x: !x) -> (!q, !s) {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  // expected-remark-re @below {{kernel.quantize does not fuse with its producer kernel.rms_norm: {{.*}}128×all}}
  %q, %s = kernel.quantize %y block(128, 128) : (!x) -> (!q, !s)
  return %q, %s : !q, !s
}

func.func @prologue(%x: !x, %w: tensor<4096x4096xbf16>) -> !x {
  %a = math.exp %x : !x
  // expected-remark @below {{does not fuse with its producer math.exp: a product would compute its operand again for every tile}}
  %y = kernel.matmul %a, %w : (!x, tensor<4096x4096xbf16>) -> !x
  return %y : !x
}
