// The narrow formats: their quantizers alone and fused, and `dequantize` to memory.

#col = #kernel.layout<col_major>
#swizzled = #kernel.layout<row_major, swizzled>
!x = tensor<?x576xbf16>
!w = tensor<576xbf16>
!g = tensor<1x1xf32>
!fp8 = tensor<?x576xf8E4M3FN>
!fp4 = tensor<?x576xf4E2M1FN>
!int4 = tensor<?x576xui4>
!mx = tensor<?x18xf8E8M0FNU>
!nv = tensor<?x36xf8E4M3FN>
!s = tensor<?x9xbf16>

func.func @mxfp8(%x: !x) -> (!fp8, !mx {kernel.layout = #swizzled}) {
  %q, %s = kernel.quantize %x block(1, 32) pow2 : (!x) -> (!fp8, !mx)
  return %q, %s : !fp8, !mx
}

func.func @norm_mxfp4(%x: !x, %w: !w) -> (!fp4, !mx) attributes {kernel.max_launches = 1} {
  %y = kernel.rms_norm %x, %w eps(1.0e-5) : (!x, !w) -> !x
  %q, %s = kernel.quantize %y block(1, 32) pow2(floor) : (!x) -> (!fp4, !mx)
  return %q, %s : !fp4, !mx
}

func.func @gate_nvfp4(%x: !x, %up: !x, %g: !g) -> (!fp4, !nv {kernel.layout = #swizzled})
    attributes {kernel.max_launches = 1} {
  %y = kernel.gated_act %x, %up activation(relu) : (!x, !x) -> !x
  %q, %s = kernel.quantize %y global(%g) block(1, 16) formula(reciprocal) inverse_max inverse_global
      : (!x, !g) -> (!fp4, !nv)
  return %q, %s : !fp4, !nv
}

// The product is a result too, so that the codes are checked exactly.
func.func @linear_nvfp4(%a: tensor<?x64xbf16>, %b: tensor<64x576xbf16> {kernel.layout = #col}, %g: !g)
    -> (!x, !fp4, !nv {kernel.layout = #swizzled}) attributes {kernel.max_launches = 1} {
  %y = kernel.matmul %a, %b : (tensor<?x64xbf16>, tensor<64x576xbf16>) -> !x
  %q, %s = kernel.quantize %y global(%g) block(1, 16) : (!x, !g) -> (!fp4, !nv)
  return %y, %q, %s : !x, !fp4, !nv
}

func.func @int4(%x: !x) -> (!int4, !s) {
  %q, %s = kernel.quantize %x block(1, 64) formula(divide) round_steps : (!x) -> (!int4, !s)
  return %q, %s : !int4, !s
}

// A row has an odd number of zero points.
func.func @int4_zeros(%x: !x) -> (!int4, !s, tensor<?x9xui4>, !x) attributes {kernel.max_launches = 2} {
  %q, %s, %z = kernel.quantize %x block(1, 64) formula(divide) : (!x) -> (!int4, !s, tensor<?x9xui4>)
  %y = kernel.dequantize %q, %s zero(%z) block(1, 64) : (!int4, !s, tensor<?x9xui4>) -> !x
  return %q, %s, %z, %y : !int4, !s, tensor<?x9xui4>, !x
}

// The codes of a column share bytes, and m may be odd.
func.func @int4_down_columns(%x: !x) -> (!int4 {kernel.layout = #col}, tensor<?x576xf16>) {
  %q, %s = kernel.quantize %x block(32, 1) : (!x) -> (!int4, tensor<?x576xf16>)
  return %q, %s : !int4, tensor<?x576xf16>
}

func.func @widen_int4(%q: !int4, %s: tensor<?x3xf16>, %z: tensor<?x3xui4> {kernel.layout = #col}) -> !x {
  %y = kernel.dequantize %q, %s zero(%z) block(1, 192) : (!int4, tensor<?x3xf16>, tensor<?x3xui4>) -> !x
  return %y : !x
}

func.func @widen_nvfp4(%q: !fp4 {kernel.layout = #kernel.layout<row_major, strided>},
                       %s: !nv {kernel.layout = #swizzled}, %g: !g) -> !x {
  %y = kernel.dequantize %q, %s global(%g) block(1, 16) : (!fp4, !nv, !g) -> !x
  return %y : !x
}

func.func @widen_mxfp8(%q: !fp8, %s: !mx) -> !x {
  %y = kernel.dequantize %q, %s block(1, 32) : (!fp8, !mx) -> !x
  return %y : !x
}

// K ends inside the tensor cores' second block.
!a = tensor<?x160xbf16>
!qa = tensor<?x160xf8E4M3FN>
!sa = tensor<?x5xf8E8M0FNU>
!qb = tensor<160x200xf8E4M3FN>
!y = tensor<?x200xbf16>
func.func @linear_mxfp8(%a: !a, %b: !qb {kernel.layout = #col}, %sb: tensor<5x200xf8E8M0FNU> {kernel.layout = #col}) -> !y {
  %q, %s = kernel.quantize %a block(1, 32) pow2 : (!a) -> (!qa, !sa)
  %y = kernel.scaled_matmul %q scale(%s) block(1, 32), %b scale(%sb) block(32, 1)
      : (!qa, !sa, !qb, tensor<5x200xf8E8M0FNU>) -> !y
  return %y : !y
}

// The operands' scales change at different places.
func.func @linear_squares(%a: !qa, %sa: tensor<?x3xf32>, %b: !qb {kernel.layout = #col}, %sb: tensor<5x7xf32>) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 64), %b scale(%sb) block(32, 32)
      : (!qa, tensor<?x3xf32>, !qb, tensor<5x7xf32>) -> !y
  return %y : !y
}
