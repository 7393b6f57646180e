!x = tensor<?x256xbf16>
!w = tensor<256x128xbf16>
!y = tensor<?x128xf32>

// Each of four blocks keeps other elements.
func.func @parts(%x: !x, %w: !w) -> !y attributes {kernel.batch_invariant} {
  %y = kernel.matmul %x, %w {kernel.schedule = [#kernel.pipeline<tile = [16, 64], swapped = true, split = 4, max_m = 16>,
                                                #kernel.pipeline<tile = [64, 64], split = 4>]} : (!x, !w) -> !y
  return %y : !y
}

// A head lies across warps in one tile, and mostly in registers in the other.
func.func @heads(%x: !x, %w: !w) -> !y attributes {kernel.batch_invariant} {
  %y = kernel.matmul %x, %w {kernel.schedule = [#kernel.pipeline<tile = [8, 128], swapped = true, max_m = 8>,
                                                #kernel.pipeline<tile = [64, 128]>]} : (!x, !w) -> !y
  %n = kernel.rms_norm %y eps(1.0e-6) group(32) : (!y) -> !y
  return %n : !y
}
