!x = tensor<?x256xbf16>
!w = tensor<256x128xbf16>
!y = tensor<?x128xbf16>

func.func @layer(%x: !x, %w: !w) -> !y {
  %n = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %y = kernel.matmul %n, %w : (!x, !w) -> !y
  return %y : !y
}
