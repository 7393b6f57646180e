// GEMMs that decode their weights, each in the launches that it should take.
#col = #kernel.layout<col_major>
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>

// Rows of 90 scales, and a quantizer in the epilogue.
!x = tensor<?x2880xbf16>
!h = tensor<?x96xbf16>
!fp4 = tensor<2880x96xf4E2M1FN>
!e = tensor<90x96xf8E8M0FNU>
!w = tensor<2880x96xbf16>
!hq = tensor<?x96xf8E4M3FN>
!hs = tensor<?x3xf8E8M0FNU>
func.func @gate_to_mxfp8(%x: !x, %q0: !fp4 {kernel.layout = #col}, %s0: !e {kernel.layout = #col},
                         %q1: !fp4 {kernel.layout = #codes}, %s1: !e {kernel.layout = #scales}) -> (!hq, !hs)
    attributes {kernel.max_launches = 1} {
  %gate = kernel.dequantize %q0, %s0 block(32, 1) : (!fp4, !e) -> !w
  %up = kernel.dequantize %q1, %s1 block(32, 1) : (!fp4, !e) -> !w
  %h = kernel.gated_mlp %x, %gate, %up activation(silu) : (!x, !w, !w) -> !h
  %q, %s = kernel.quantize %h block(1, 32) pow2 : (!h) -> (!hq, !hs)
  return %q, %s : !hq, !hs
}

// A weight as PyTorch holds it, in f16, with a residual that the result replaces.
!long = tensor<?x10944xf16>
!y = tensor<?x72xf16>
!int4 = tensor<72x10944xui4>
!groups = tensor<72x171xf16>
!zeros = tensor<72x171xui4>
func.func @transposed(%x: !long, %q: !int4, %s: !groups, %z: !zeros, %r: !y) -> (!y {kernel.overwrites = "r"})
    attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %q, %s zero(%z) block(1, 64) : (!int4, !groups, !zeros) -> tensor<72x10944xf16>
  %t = kernel.transpose %w : (tensor<72x10944xf16>) -> tensor<10944x72xf16>
  %p = kernel.matmul %x, %t : (!long, tensor<10944x72xf16>) -> !y
  %y = arith.addf %p, %r : !y
  return %y : !y
}

// Square blocks that K and N end inside, and activations whose K is not contiguous.
!turned = tensor<?x704xbf16>
!fp8 = tensor<704x200xf8E4M3FN>
func.func @fp8_blocks(%x: !turned {kernel.layout = #kernel.layout<col_major, pad = 8>}, %q: !fp8 {kernel.layout = #col},
                      %s: tensor<6x2xf32>) -> tensor<?x200xf32> attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %q, %s block(128, 128) : (!fp8, tensor<6x2xf32>) -> tensor<704x200xbf16>
  %y = kernel.matmul %x, %w : (!turned, tensor<704x200xbf16>) -> tensor<?x200xf32>
  return %y : tensor<?x200xf32>
}

// Each expert's 96 columns end inside a slab, and each has a global scale of its own.
!rows = tensor<?x192xbf16>
!ids = tensor<?x2xi32>
!p = tensor<?x2xf32>
!q_in = tensor<192x96xf4E2M1FN>
!s_in = tensor<6x96xf8E8M0FNU>
!q_out = tensor<96x192xf4E2M1FN>
!s_out = tensor<6x192xf8E4M3FN>
!g = tensor<1x1xf32>
func.func private @expert(%x: !rows, %q0: !q_in, %s0: !s_in, %q1: !q_out, %s1: !s_out, %g: !g) -> !rows {
  %up = kernel.dequantize %q0, %s0 block(32, 1) : (!q_in, !s_in) -> tensor<192x96xbf16>
  %down = kernel.dequantize %q1, %s1 global(%g) block(16, 1) : (!q_out, !s_out, !g) -> tensor<96x192xbf16>
  %y = kernel.gated_mlp %x, %up, %up, %down activation(silu)
      : (!rows, tensor<192x96xbf16>, tensor<192x96xbf16>, tensor<96x192xbf16>) -> !rows
  return %y : !rows
}
!qs_in = tensor<5x192x96xf4E2M1FN>
!ss_in = tensor<5x6x96xf8E8M0FNU>
!qs_out = tensor<5x96x192xf4E2M1FN>
!ss_out = tensor<5x6x192xf8E4M3FN>
func.func @experts(%x: !rows, %ids: !ids, %p: !p, %q0: !qs_in {kernel.layout = #codes}, %s0: !ss_in {kernel.layout = #scales},
                   %q1: !qs_out {kernel.layout = #col}, %s1: !ss_out {kernel.layout = #col}, %g: tensor<5x1x1xf32>) -> !rows
    attributes {kernel.max_launches = 4} {
  %y = kernel.experts @expert(%x, %q0, %s0, %q1, %s1, %g) ids(%ids) weights(%p)
      : (!rows, !qs_in, !ss_in, !qs_out, !ss_out, tensor<5x1x1xf32>, !ids, !p) -> !rows
  return %y : !rows
}
