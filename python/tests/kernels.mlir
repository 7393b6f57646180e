// The kinds of signature that the loader has to handle.
#view = #kernel.layout<row_major, strided>
!x = tensor<?x256xbf16>
!q = tensor<?x256xf8E4M3FN>

func.func @norm(%x: !x {kernel.layout = #view}, %w: tensor<256xf32>)
    -> (!x {kernel.name = "y", kernel.layout = #view, kernel.overwrites = "x"}) {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) : (!x, tensor<256xf32>) -> !x
  return %y : !x
}

func.func @groups(%x: !x) -> (!q, tensor<?x2xf32> {kernel.layout = #kernel.layout<col_major, pad = 4>}) {
  %q, %s = kernel.quantize %x block(1, 128) : (!x) -> (!q, tensor<?x2xf32>)
  return %q, %s : !q, tensor<?x2xf32>
}

func.func @columns(%s: tensor<?x256xf32>, %q: !q) -> !x {
  %x = kernel.dequantize %q, %s block(128, 1) : (!q, tensor<?x256xf32>) -> !x
  return %x : !x
}

// Needs a workspace.
func.func @whole(%x: !x) -> (!q, tensor<1x1xf32>) {
  %q, %s = kernel.quantize %x block(all, all) : (!x) -> (!q, tensor<1x1xf32>)
  return %q, %s : !q, tensor<1x1xf32>
}

!fp4 = tensor<?x256xf4E2M1FN>
!mx = tensor<?x8xf8E8M0FNU>
func.func @from_mxfp4(%s: !mx {kernel.layout = #kernel.layout<row_major, swizzled>}, %q: !fp4 {kernel.layout = #view})
    -> !x {
  %x = kernel.dequantize %q, %s block(1, 32) : (!fp4, !mx) -> !x
  return %x : !x
}

!rows = tensor<?x64xbf16>
!stack = tensor<4x64x64xbf16>
func.func private @linear(%x: !rows, %w: tensor<64x64xbf16>) -> !rows {
  %y = kernel.matmul %x, %w : (!rows, tensor<64x64xbf16>) -> !rows
  return %y : !rows
}
func.func @mixture(%x: !rows, %w: !stack {kernel.layout = #kernel.layout<col_major, strided>},
                   %ids: tensor<?x2xi64>, %p: tensor<?x2xf32>) -> !rows {
  %y = kernel.experts @linear(%x, %w) ids(%ids) weights(%p) : (!rows, !stack, tensor<?x2xi64>, tensor<?x2xf32>) -> !rows
  return %y : !rows
}
func.func @choose(%logits: tensor<?x4xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>) {
  %ids, %p = kernel.route %logits top(2) score(softmax) : (tensor<?x4xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return %ids, %p : tensor<?x2xi32>, tensor<?x2xf32>
}

!codes = tensor<256x40xui4>
!scales = tensor<2x40xbf16>
func.func @int4_linear(%x: !x, %q: !codes {kernel.layout = #kernel.layout<col_major, arranged_codes>},
                       %s: !scales {kernel.layout = #kernel.layout<col_major, arranged_scales>}) -> tensor<?x40xf32> {
  %w = kernel.dequantize %q, %s block(128, 1) : (!codes, !scales) -> tensor<256x40xbf16>
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [8, 64], swapped = true>}
      : (!x, tensor<256x40xbf16>) -> tensor<?x40xf32>
  return %y : tensor<?x40xf32>
}

// Each way of arranging, at sizes that need padding.
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
#one_tile = #kernel.pipeline<tile = [8, 64], swapped = true>
!short = tensor<?x96xbf16>
!wide = tensor<96x72xbf16>
!y = tensor<?x72xf32>
func.func @every_layout(%x: !short,
    %int4: tensor<96x72xui4> {kernel.layout = #codes}, %s: tensor<3x72xbf16> {kernel.layout = #scales},
    %zeros: tensor<3x72xui4> {kernel.layout = #scales},
    %fp4: tensor<96x72xf4E2M1FN> {kernel.layout = #codes}, %mx: tensor<3x72xf8E8M0FNU> {kernel.layout = #scales},
    %fp8: tensor<96x72xf8E4M3FN> {kernel.layout = #codes}, %t: tensor<1x72xf32> {kernel.layout = #scales})
    -> (!y, !y, !y) {
  %u = kernel.dequantize %int4, %s zero(%zeros) block(32, 1)
      : (tensor<96x72xui4>, tensor<3x72xbf16>, tensor<3x72xui4>) -> !wide
  %v = kernel.dequantize %fp4, %mx block(32, 1) : (tensor<96x72xf4E2M1FN>, tensor<3x72xf8E8M0FNU>) -> !wide
  %w = kernel.dequantize %fp8, %t block(all, 1) : (tensor<96x72xf8E4M3FN>, tensor<1x72xf32>) -> !wide
  %a = kernel.matmul %x, %u {kernel.schedule = #one_tile} : (!short, !wide) -> !y
  %b = kernel.matmul %x, %v {kernel.schedule = #one_tile} : (!short, !wide) -> !y
  %c = kernel.matmul %x, %w {kernel.schedule = #one_tile} : (!short, !wide) -> !y
  return %a, %b, %c : !y, !y, !y
}

!cache = tensor<2x4x1x64xbf16>
func.func @remember(%x: !rows, %cache: !cache, %slots: tensor<?xi64>) -> (!cache {kernel.overwrites = "cache"}, !rows) {
  %updated = kernel.cache_write %x, %cache, %slots : (!rows, !cache, tensor<?xi64>) -> !cache
  %y = arith.addf %x, %x : !rows
  return %updated, %y : !cache, !rows
}
