// GEMMs that decode weights of 4 bits to FP8, each in the launches that it should take.
#col = #kernel.layout<col_major>
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!one = tensor<1x1xf32>

// int4 whose K ends inside a stage, with a scale for each token and for each column.
!x = tensor<?x704xbf16>
!h = tensor<?x96xbf16>
!int4 = tensor<704x96xui4>
!groups = tensor<11x96xbf16>
!w = tensor<704x96xf8E4M3FN>
!columns = tensor<1x96xf32>
func.func @rowwise(%x: !x, %q0: !int4 {kernel.layout = #codes}, %s0: !groups {kernel.layout = #scales}, %g: !one, %t0: !one,
                   %q1: !int4 {kernel.layout = #col}, %s1: !groups, %z1: tensor<11x96xui4>, %t1: !columns) -> !h
    attributes {kernel.max_launches = 2} {
  %gate = kernel.dequantize %q0, %s0 global(%g) block(64, 1) : (!int4, !groups, !one) -> !w
  %up = kernel.dequantize %q1, %s1 zero(%z1) block(64, 1) : (!int4, !groups, tensor<11x96xui4>) -> !w
  %h = kernel.gated_mlp %x, %gate scale(%t0) block(all, all), %up scale(%t1) block(all, 1)
      activation(silu) activation_block(1, all) fast_accum : (!x, !w, !one, !w, !columns) -> !h
  return %h : !h
}

// Teams of warpgroups share K, and each scales its own spans of MXFP8 in E5M2.
!e5m2 = tensor<?x704xf8E5M2>
!powers = tensor<?x22xf8E8M0FNU>
func.func @teams(%x: !e5m2, %sx: !powers, %q: !int4 {kernel.layout = #codes}, %s: !groups {kernel.layout = #scales},
                 %t: !columns) -> !h attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %q, %s block(64, 1) : (!int4, !groups) -> !w
  %y = kernel.scaled_matmul %x scale(%sx) block(1, 32), %w scale(%t) block(all, 1)
      {kernel.schedule = #kernel.pipeline<tile = [16, 64], warpgroups = 2, swapped = true, depth = 4>}
      : (!e5m2, !powers, !w, !columns) -> !h
  return %y : !h
}

// Scales of the product's own that change along K leave the weight to a launch of its own.
func.func @widened(%x: !e5m2, %sx: !powers, %q: !int4 {kernel.layout = #col}, %s: !groups, %t: tensor<6x1xf32>) -> !h
    attributes {kernel.max_launches = 2} {
  %w = kernel.dequantize %q, %s block(64, 1) : (!int4, !groups) -> !w
  %y = kernel.scaled_matmul %x scale(%sx) block(1, 32), %w scale(%t) block(128, 128)
      : (!e5m2, !powers, !w, tensor<6x1xf32>) -> !h
  return %y : !h
}

// MXFP4 experts on activations in groups of 128, which the first GEMM's epilogue quantizes.
!rows = tensor<?x256xbf16>
!ids = tensor<?x2xi32>
!p = tensor<?x2xf32>
!q = tensor<256x256xf4E2M1FN>
!s = tensor<8x256xf8E8M0FNU>
!square = tensor<256x256xf8E4M3FN>
func.func private @expert(%x: !rows, %q0: !q, %s0: !s, %q1: !q, %s1: !s, %t: !one) -> !rows {
  %up = kernel.dequantize %q0, %s0 block(32, 1) : (!q, !s) -> !square
  %down = kernel.dequantize %q1, %s1 block(32, 1) : (!q, !s) -> !square
  %y = kernel.gated_mlp %x, %up scale(%t) block(all, all), %up scale(%t) block(all, all), %down scale(%t) block(all, all)
      activation(silu) activation_block(1, 128) : (!rows, !square, !one, !square, !one, !square, !one) -> !rows
  return %y : !rows
}
!qs = tensor<3x256x256xf4E2M1FN>
!ss = tensor<3x8x256xf8E8M0FNU>
func.func @experts(%x: !rows, %ids: !ids, %p: !p, %q0: !qs {kernel.layout = #codes}, %s0: !ss {kernel.layout = #scales},
                   %q1: !qs {kernel.layout = #col}, %s1: !ss {kernel.layout = #scales}, %t: tensor<3x1x1xf32>) -> !rows
    attributes {kernel.max_launches = 4} {
  %y = kernel.experts @expert(%x, %q0, %s0, %q1, %s1, %t) ids(%ids) weights(%p)
      : (!rows, !qs, !ss, !qs, !ss, tensor<3x1x1xf32>, !ids, !p) -> !rows
  return %y : !rows
}
