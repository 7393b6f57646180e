// `make` writes what a checkpoint would hold, and `use` reads it.
func.func @make(%x: tensor<3x8xbf16>, %w: tensor<5x8xbf16>, %s: tensor<1xbf16>)
    -> (tensor<3x8xbf16> {kernel.name = "rows"}, tensor<5x8xbf16> {kernel.name = "mlp.up.weight"},
        tensor<8x5xbf16> {kernel.name = "flipped"}, tensor<1xbf16> {kernel.name = "input_scale"}) {
  %t = kernel.transpose %w : (tensor<5x8xbf16>) -> tensor<8x5xbf16>
  return %x, %w, %t, %s : tensor<3x8xbf16>, tensor<5x8xbf16>, tensor<8x5xbf16>, tensor<1xbf16>
}

func.func @use(%rows: tensor<?x8xbf16>, %weight: tensor<8x5xbf16>, %input_scale: tensor<1x1xf32>)
    -> (tensor<?x5xf8E4M3FN> {kernel.name = "../q", kernel.layout = #kernel.layout<col_major, pad = 4>}) {
  %y = kernel.matmul %rows, %weight : (tensor<?x8xbf16>, tensor<8x5xbf16>) -> tensor<?x5xbf16>
  %q = kernel.quantize_static %y, %input_scale : (tensor<?x5xbf16>, tensor<1x1xf32>) -> tensor<?x5xf8E4M3FN>
  return %q : tensor<?x5xf8E4M3FN>
}
