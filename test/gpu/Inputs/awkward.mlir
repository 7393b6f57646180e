// Layouts and recipes that the examples do not have, at widths that divide by nothing.
#view = #kernel.layout<row_major, strided>
!x = tensor<?x769xbf16>
!q = tensor<?x769xf8E4M3FN>
!s = tensor<?x7xf32>

func.func @strided_norm(%x: tensor<?x1536xbf16> {kernel.layout = #view}, %w: tensor<1536xbf16>)
    -> (tensor<?x1536xbf16> {kernel.layout = #view, kernel.overwrites = "x"}) {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) offset(1.0) : (tensor<?x1536xbf16>, tensor<1536xbf16>) -> tensor<?x1536xbf16>
  return %y : tensor<?x1536xbf16>
}

func.func @strided_transpose(%x: !x {kernel.layout = #view})
    -> (!q {kernel.layout = #kernel.layout<col_major, strided>},
        tensor<?x769xf32> {kernel.layout = #kernel.layout<row_major, pad = 4>}) {
  %q, %s = kernel.quantize %x block(128, 1) : (!x) -> (!q, tensor<?x769xf32>)
  return %q, %s : !q, tensor<?x769xf32>
}

func.func @tensorwise(%x: !x) -> (!q, tensor<1x1xf32>) attributes {kernel.max_launches = 2} {
  %q, %s = kernel.quantize %x block(all, all) : (!x) -> (!q, tensor<1x1xf32>)
  return %q, %s : !q, tensor<1x1xf32>
}

func.func @columnwise(%x: !x) -> (!q, tensor<1x769xf32>) {
  %q, %s = kernel.quantize %x block(all, 1) : (!x) -> (!q, tensor<1x769xf32>)
  return %q, %s : !q, tensor<1x769xf32>
}

func.func @recipes(%x: !x) -> (!q, !s, !q, !s, tensor<?x769xf8E5M2>, !s, !q, !s) {
  %q0, %s0 = kernel.quantize %x block(1, 128) formula(divide) floor(1.0e-10) : (!x) -> (!q, !s)
  %q1, %s1 = kernel.quantize %x block(1, 128) formula(reciprocal) floor(1.0e-4) cap(2.0) : (!x) -> (!q, !s)
  %q2, %s2 = kernel.quantize %x block(1, 128) pow2 : (!x) -> (tensor<?x769xf8E5M2>, !s)
  %q3, %s3 = kernel.quantize %x block(1, 128) formula(divide) scale_rounding(bf16) : (!x) -> (!q, !s)
  return %q0, %s0, %q1, %s1, %q2, %s2, %q3, %s3 : !q, !s, !q, !s, tensor<?x769xf8E5M2>, !s, !q, !s
}
