// The quantizers of the narrow formats, alone and after a norm.

#swizzled = #kernel.layout<row_major, swizzled>
!x = tensor<?x4096xbf16>
!w = tensor<4096xbf16>
!g = tensor<1x1xf32>
!fp8 = tensor<?x4096xf8E4M3FN>
!fp4 = tensor<?x4096xf4E2M1FN>
!int4 = tensor<?x4096xui4>
!mx = tensor<?x128xf8E8M0FNU>
!nv = tensor<?x256xf8E4M3FN>
!s = tensor<?x32xbf16>

func.func private @norm(%x: !x, %w: !w) -> !x {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) : (!x, !w) -> !x
  return %y : !x
}

func.func @mxfp8(%x: !x) -> (!fp8, !mx) {
  %q, %s = kernel.quantize %x block(1, 32) pow2(floor) : (!x) -> (!fp8, !mx)
  return %q, %s : !fp8, !mx
}

func.func @mxfp4(%x: !x) -> (!fp4, !mx) {
  %q, %s = kernel.quantize %x block(1, 32) pow2(floor) : (!x) -> (!fp4, !mx)
  return %q, %s : !fp4, !mx
}

func.func @nvfp4(%x: !x, %g: !g) -> (!fp4, !nv {kernel.layout = #swizzled}) {
  %q, %s = kernel.quantize %x global(%g) block(1, 16) inverse_global formula(reciprocal) inverse_max
      : (!x, !g) -> (!fp4, !nv)
  return %q, %s : !fp4, !nv
}

func.func @int4(%x: !x) -> (!int4, !s) {
  %q, %s = kernel.quantize %x block(1, 128) : (!x) -> (!int4, !s)
  return %q, %s : !int4, !s
}

func.func @norm_mxfp8(%x: !x, %w: !w) -> (!fp8, !mx) {
  %y = call @norm(%x, %w) : (!x, !w) -> !x
  %q, %s = call @mxfp8(%y) : (!x) -> (!fp8, !mx)
  return %q, %s : !fp8, !mx
}

func.func @norm_mxfp4(%x: !x, %w: !w) -> (!fp4, !mx) {
  %y = call @norm(%x, %w) : (!x, !w) -> !x
  %q, %s = call @mxfp4(%y) : (!x) -> (!fp4, !mx)
  return %q, %s : !fp4, !mx
}

func.func @norm_nvfp4(%x: !x, %w: !w, %g: !g) -> (!fp4, !nv {kernel.layout = #swizzled}) {
  %y = call @norm(%x, %w) : (!x, !w) -> !x
  %q, %s = call @nvfp4(%y, %g) : (!x, !g) -> (!fp4, !nv)
  return %q, %s : !fp4, !nv
}

func.func @norm_int4(%x: !x, %w: !w) -> (!int4, !s) {
  %y = call @norm(%x, %w) : (!x, !w) -> !x
  %q, %s = call @int4(%y) : (!x) -> (!int4, !s)
  return %q, %s : !int4, !s
}
