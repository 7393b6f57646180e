// Written schedules of GEMMs that decode their weights, for the paths that the model takes only at large sizes.
#col = #kernel.layout<col_major>
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!one = tensor<1x1xf32>
!x = tensor<?x512xbf16>
!y = tensor<?x320xbf16>

// Two blocks share the tokens, and the second has no columns in the last tile.
!fp4 = tensor<512x320xf4E2M1FN>
!fp8 = tensor<32x320xf8E4M3FN>
!w = tensor<512x320xbf16>
func.func @split_tail(%x: !x, %q: !fp4 {kernel.layout = #codes}, %s: !fp8 {kernel.layout = #scales}, %g: !one, %r: !y) -> !y {
  %w = kernel.dequantize %q, %s global(%g) block(16, 1) : (!fp4, !fp8, !one) -> !w
  %p = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 128], warpgroups = 2, swapped = true,
                                                                multicast = [1, 2], split_tail = true>} : (!x, !w) -> !y
  %y = arith.addf %p, %r : !y
  return %y : !y
}

// The halves of a warp decode gate and up, each under a global scale of its own.
!int4 = tensor<512x320xui4>
!groups = tensor<4x320xbf16>
!w8 = tensor<512x320xf8E4M3FN>
func.func @paired(%x: !x, %q0: !int4 {kernel.layout = #codes}, %s0: !groups {kernel.layout = #scales}, %g0: !one, %t0: !one,
                  %q1: !int4 {kernel.layout = #codes}, %s1: !groups {kernel.layout = #scales}, %g1: !one, %t1: !one) -> !y
    attributes {kernel.max_launches = 2} {
  %gate = kernel.dequantize %q0, %s0 global(%g0) block(128, 1) : (!int4, !groups, !one) -> !w8
  %up = kernel.dequantize %q1, %s1 global(%g1) block(128, 1) : (!int4, !groups, !one) -> !w8
  %y = kernel.gated_mlp %x, %gate scale(%t0) block(all, all), %up scale(%t1) block(all, all)
      activation(silu) activation_block(1, all) fast_accum
      {kernel.schedule = #kernel.pipeline<tile = [160, 64], warpgroups = 2, swapped = true, multicast = [1, 2], split_tail = true>}
      : (!x, !w8, !one, !w8, !one) -> !y
  return %y : !y
}

func.func @paired_plain(%x: !x, %q0: !int4 {kernel.layout = #col}, %s0: !groups, %q1: !int4 {kernel.layout = #col}, %s1: !groups) -> !y {
  %gate = kernel.dequantize %q0, %s0 block(128, 1) : (!int4, !groups) -> !w
  %up = kernel.dequantize %q1, %s1 block(128, 1) : (!int4, !groups) -> !w
  %y = kernel.gated_mlp %x, %gate, %up activation(silu)
      {kernel.schedule = #kernel.pipeline<tile = [144, 64], warpgroups = 2, swapped = true>} : (!x, !w, !w) -> !y
  return %y : !y
}

// Each of two experts gets half the rows. Tiles of up to 48 take the lower loop, and K ends inside a stage.
!rows = tensor<?x192xbf16>
!ids = tensor<?x1xi32>
!p = tensor<?x1xf32>
!mx = tensor<192x192xf4E2M1FN>
!e = tensor<6x192xf8E8M0FNU>
func.func private @expert(%x: !rows, %q: !mx, %s: !e) -> !rows {
  %w = kernel.dequantize %q, %s block(32, 1) : (!mx, !e) -> tensor<192x192xbf16>
  %product = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 128], warpgroups = 2, swapped = true, depth = 2>}
      : (!rows, tensor<192x192xbf16>) -> !rows
  %y = arith.addf %product, %x : !rows
  return %y : !rows
}
!mxs = tensor<2x192x192xf4E2M1FN>
!es = tensor<2x6x192xf8E8M0FNU>
func.func @two_heights(%x: !rows, %logits: tensor<?x2xf32>, %q: !mxs {kernel.layout = #codes}, %s: !es {kernel.layout = #scales}) -> !rows {
  %ids, %p = kernel.route %logits top(1) score(softmax) : (tensor<?x2xf32>) -> (!ids, !p)
  %y = kernel.experts @expert(%x, %q, %s) ids(%ids) weights(%p) : (!rows, !mxs, !es, !ids, !p) -> !rows
  return %y : !rows
}
