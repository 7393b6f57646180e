// In one launch, the last bits of a root decide the whole result.
!x = tensor<?x64xf32>
func.func @chaotic(%x: !x) -> !x {
  %y = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %c = arith.constant 1.0e9 : f32
  %large = kernel.broadcast %c : (f32) -> !x
  %angle = arith.mulf %y, %large : !x
  %z = math.sin %angle : !x
  return %z : !x
}

// Sums that overflow in some orders.
!h = tensor<?x64xbf16>
func.func @overflowing(%x: !h, %w: tensor<64x64xbf16>) -> !h {
  %c = arith.constant 3.0e38 : bf16
  %large = kernel.broadcast %c : (bf16) -> !h
  %huge = math.copysign %large, %x : !h
  %y = kernel.matmul %huge, %w : (!h, tensor<64x64xbf16>) -> !h
  return %y : !h
}
