// Tiles whose rows are no multiple of 64 or 128: swapped ones whose sums are transposed, and those of three warpgroups.
// With 4 SMs, 200 rows give resident blocks several tiles, a ragged last one, and a short last wave.
// RUN: kernel-run %s --backend sim --random --rows 200 --sms 4 --check

#col = #kernel.layout<col_major>
!a = tensor<?x256xf8E4M3FN>
!sa = tensor<?x2xf32>
!b = tensor<256x256xf8E4M3FN>
!sb = tensor<2x2xf32>
!y = tensor<?x256xbf16>
!w = tensor<256x200xbf16>
!z = tensor<?x200xbf16>

// The blocks take turns to load 72 rows. In the last wave each keeps every other one.
func.func @gated(%a: !a, %sa: !sa {kernel.layout = #kernel.layout<col_major, pad = 4>},
                 %g: !b {kernel.layout = #col}, %sg: !sb {kernel.layout = #col},
                 %u: !b {kernel.layout = #col}, %su: !sb {kernel.layout = #col}) -> (!a, !sa) {
  %gate = kernel.scaled_matmul %a scale(%sa) block(1, 128), %g scale(%sg) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [72, 128], warpgroups = 2, swapped = true, multicast = [1, 2],
                                          split_tail = true, staged = true>} : (!a, !sa, !b, !sb) -> !y
  %up = kernel.scaled_matmul %a scale(%sa) block(1, 128), %u scale(%su) block(128, 128) : (!a, !sa, !b, !sb) -> !y
  %h = kernel.gated_act %gate, %up activation(silu) : (!y, !y) -> !y
  %q, %s = kernel.quantize %h block(1, 128) : (!y) -> (!a, !sa)
  return %q, %s : !a, !sa
}

// Sums that are yet to be scaled keep all their bits, and 256 columns pass in two parts.
func.func @scaled_later(%a: !a, %sa: tensor<?x1xf32>, %b: !b {kernel.layout = #col}, %sb: tensor<1x256xf32>)
    -> tensor<?x256xf32> {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, all), %b scale(%sb) block(all, 1)
      {kernel.schedule = #kernel.pipeline<tile = [40, 256], warpgroups = 2, swapped = true, staged = true>}
      : (!a, tensor<?x1xf32>, !b, tensor<1x256xf32>) -> tensor<?x256xf32>
  return %y : tensor<?x256xf32>
}

func.func @residual(%x: !y, %w: !w, %r: !z) -> (!z {kernel.overwrites = "r"}) {
  %p = kernel.matmul %x, %w
      {kernel.schedule = #kernel.pipeline<tile = [136, 64], swapped = true, split = 2, staged = true>} : (!y, !w) -> !z
  %y = arith.addf %p, %r : !z
  return %y : !z
}

// Unstaged, 24 rows are halved in the same way.
func.func @halved(%x: !y, %w: !w) -> !z {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [24, 128], warpgroups = 2, swapped = true, split = 2>}
      : (!y, !w) -> !z
  return %y : !z
}

// Three scales in a short stage: two threads take turns to fill the ring, over an odd number of steps.
func.func @turns(%a: tensor<?x384xf8E4M3FN>, %sa: tensor<?x3xf32> {kernel.layout = #kernel.layout<col_major, pad = 4>},
                 %b: tensor<384x256xf8E4M3FN> {kernel.layout = #col}, %sb: tensor<3x2xf32> {kernel.layout = #col}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [64, 96], stages = 3>}
      : (tensor<?x384xf8E4M3FN>, tensor<?x3xf32>, tensor<384x256xf8E4M3FN>, tensor<3x2xf32>) -> !y
  return %y : !y
}

func.func @three(%x: !y, %w: !w) -> !z {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [192, 64], warpgroups = 3, multicast = [1, 2],
                                                                split_tail = true, staged = true>} : (!y, !w) -> !z
  return %y : !z
}
