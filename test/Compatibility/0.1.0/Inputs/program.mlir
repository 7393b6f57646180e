// Every op, option, attribute and layout of Kiln 0.1.0.
#col = #kernel.layout<col_major>
#padded = #kernel.layout<col_major, pad = 4>
#view = #kernel.layout<row_major, strided>
!x = tensor<?x128xbf16>
!h = tensor<?x128xf16>
!f = tensor<?x128xf32>
!q = tensor<?x128xf8E4M3FN>
!g = tensor<?x128xf8E5M2>
!v = tensor<128xbf16>
!vf = tensor<128xf32>
!one = tensor<1x1xf32>
!stat = tensor<?xf32>
!s = tensor<?x1xf32>
!w = tensor<128x128xbf16>
!wq = tensor<128x128xf8E4M3FN>
!batch = tensor<2x?x128xbf16>
!rows = tensor<3x128xbf16>
!codes = tensor<3x128xf8E4M3FN>
!scale = tensor<3x1xf32>

module attributes {kernel.version = 1} {

func.func @norm_quant(%x: !x, %residual: !x, %w: !v {kernel.name = "norm.weight"})
    -> (!x {kernel.name = "sum", kernel.overwrites = "residual"}, !q {kernel.name = "q"},
        !s {kernel.name = "scales", kernel.layout = #padded}) attributes {kernel.max_launches = 1} {
  %sum = arith.addf %x, %residual : !x
  %y = kernel.rms_norm %sum, %w eps(1e-6) offset(1) : (!x, !v) -> !x
  %q, %s = kernel.quantize %y block(1, 128) : (!x) -> (!q, !s)
  return %sum, %q, %s : !x, !q, !s
}

func.func @head_norm(%x: !x {kernel.layout = #view}, %w: tensor<32xbf16>, %b: tensor<32xf32>)
    -> (!x {kernel.layout = #view, kernel.overwrites = "x"}, tensor<?x4xf32>) {
  %y, %rstd = kernel.rms_norm %x, %w bias(%b) eps(1.0e-5) group(32) round_before_weight
      : (!x, tensor<32xbf16>, tensor<32xf32>) -> (!x, tensor<?x4xf32>)
  return %y, %rstd : !x, tensor<?x4xf32>
}

func.func @layer_norm(%x: !h, %w: !vf, %b: !vf, %scale: !one) -> (!q, !g, !stat, !stat) {
  %y, %mean, %rstd = kernel.layer_norm %x, %w bias(%b) eps(1.0e-5) : (!h, !vf, !vf) -> (!h, !stat, !stat)
  %q = kernel.quantize_static %y, %scale : (!h, !one) -> !q
  %g = kernel.quantize_static %y, %scale formula(reciprocal) : (!h, !one) -> !g
  return %q, %g, %mean, %rstd : !q, !g, !stat, !stat
}

func.func @plain_norms(%x: !batch) -> (!batch, !batch) {
  %a = kernel.rms_norm %x eps(0.0) : (!batch) -> !batch
  %b = kernel.layer_norm %x eps(1.0e-5) : (!batch) -> !batch
  return %a, %b : !batch, !batch
}

func.func @rms_norm_backward(%dy: !x, %x: !x, %w: !v, %rstd: !stat) -> (!x, !vf, !vf) {
  %dx, %dw = kernel.rms_norm_backward %dy, %x, %w, %rstd offset(1.0) eps(1.0e-6) round_before_weight
      : (!x, !x, !v, !stat) -> (!x, !vf)
  %db = kernel.sum_rows %dy : (!x) -> !vf
  return %dx, %dw, %db : !x, !vf, !vf
}

func.func @head_norm_backward(%dy: !x, %x: !x, %w: tensor<64xbf16>, %rstd: tensor<?x2xf32>) -> (!x, tensor<64xbf16>) {
  %dx, %dw = kernel.rms_norm_backward %dy, %x, %w, %rstd group(64)
      : (!x, !x, tensor<64xbf16>, tensor<?x2xf32>) -> (!x, tensor<64xbf16>)
  return %dx, %dw : !x, tensor<64xbf16>
}

func.func @layer_norm_backward(%dy: !x, %x: !x, %w: !vf, %mean: !stat, %rstd: !stat) -> (!x, !vf) {
  %dx, %dw = kernel.layer_norm_backward %dy, %x, %w, %mean, %rstd eps(1.0e-5) : (!x, !x, !vf, !stat, !stat) -> (!x, !vf)
  return %dx, %dw : !x, !vf
}

func.func @gates(%g: !x, %u: !x) -> (!x, !x, !x, !x, !x, !h) {
  %0 = kernel.gated_act %g, %u activation(silu) limit(1.5) alpha(1.702) up_offset(1.0) : (!x, !x) -> !x
  %1 = kernel.gated_act %g, %u activation(gelu_tanh) round_activation : (!x, !x) -> !x
  %2 = kernel.gated_act %g, %u activation(gelu_erf) : (!x, !x) -> !x
  %3 = kernel.gated_act %g, %u activation(relu) : (!x, !x) -> !x
  %4 = kernel.gated_act %g, %u activation(relu_squared) : (!x, !x) -> !x
  %5 = kernel.gated_act %g, %u activation(sigmoid) : (!x, !x) -> !h
  return %0, %1, %2, %3, %4, %5 : !x, !x, !x, !x, !x, !h
}

func.func @gate_backward(%dy: !x, %g: !x, %u: !x) -> (!x, !x) {
  %dg, %du = kernel.gated_act_backward %dy, %g, %u activation(silu) limit(1.5) alpha(1.702) up_offset(1.0)
      round_activation : (!x, !x, !x) -> (!x, !x)
  return %dg, %du : !x, !x
}

func.func @recipes(%x: !x) -> (!q, !s, !q, tensor<?x2xf32>, !g, tensor<?x4xf32>, !q, !s) {
  %q0, %s0 = kernel.quantize %x block(1, 128) formula(divide) floor(1.0e-10) cap(2.0) : (!x) -> (!q, !s)
  %q1, %s1 = kernel.quantize %x block(1, 64) formula(reciprocal) floor(1.0e-4) : (!x) -> (!q, tensor<?x2xf32>)
  %q2, %s2 = kernel.quantize %x block(1, 32) pow2 : (!x) -> (!g, tensor<?x4xf32>)
  %q3, %s3 = kernel.quantize %x block(1, all) formula(divide) scale_rounding(bf16) : (!x) -> (!q, !s)
  return %q0, %s0, %q1, %s1, %q2, %s2, %q3, %s3 : !q, !s, !q, tensor<?x2xf32>, !g, tensor<?x4xf32>, !q, !s
}

func.func @tall_blocks(%x: !x) -> (tensor<128x?xf8E4M3FN> {kernel.layout = #kernel.layout<row_major, pad = 16>}, !f, !q, !s) {
  %q0, %s0 = kernel.quantize %x block(128, 1) formula(multiply) : (!x) -> (!q, !f)
  %t = kernel.transpose %q0 : (!q) -> tensor<128x?xf8E4M3FN>
  %q1, %s1 = kernel.quantize %x block(128, 128) : (!x) -> (!q, !s)
  return %t, %s0, %q1, %s1 : tensor<128x?xf8E4M3FN>, !f, !q, !s
}

func.func @norm_of_scales(%x: !x) -> (!q, !f) {
  %q, %s = kernel.quantize %x block(128, 1) : (!x) -> (!q, !f)
  %n = kernel.rms_norm %s eps(1.0e-6) : (!f) -> !f
  return %q, %n : !q, !f
}

func.func @columnwise(%x: !x) -> (!q, tensor<1x128xf32>) {
  %q, %s = kernel.quantize %x block(all, 1) : (!x) -> (!q, tensor<1x128xf32>)
  return %q, %s : !q, tensor<1x128xf32>
}

func.func @tensorwise(%x: !x) -> (!g, !one) {
  %q, %s = kernel.quantize %x block(all, all) : (!x) -> (!g, !one)
  return %q, %s : !g, !one
}

func.func @dequantize(%q: !q {kernel.layout = #kernel.layout<col_major, strided>}, %s: tensor<?x2xbf16>) -> (!x, !h) {
  %x = kernel.dequantize %q, %s block(1, 64) : (!q, tensor<?x2xbf16>) -> !x
  %codes = arith.extf %q : !q to !h
  return %x, %codes : !x, !h
}

func.func @same(%x: !x) -> (!x {kernel.layout = #col}) {
  return %x : !x
}

func.func private @soft_cap(%x: !f) -> !f {
  %thirty = arith.constant 30.0 : f32
  %cap = kernel.broadcast %thirty : (f32) -> !f
  %scaled = arith.divf %x, %cap : !f
  %bent = math.tanh %scaled : !f
  %y = arith.mulf %bent, %cap : !f
  return %y : !f
}

func.func @elementwise(%x: !x, %row: !vf, %column: !s, %single: !one) -> (!x, !f) {
  %a = arith.extf %x : !x to !f
  %halves = arith.constant dense<0.5> : !vf
  %shifted = arith.subf %row, %halves : !vf
  %b = kernel.broadcast %shifted : (!vf) -> !f
  %c = kernel.broadcast %column : (!s) -> !f
  %d = kernel.broadcast %single : (!one) -> !f
  %0 = arith.remf %a, %b : !f
  %1 = arith.negf %0 : !f
  %2 = arith.maximumf %1, %c : !f
  %3 = arith.minimumf %a, %d : !f
  %4 = arith.maxnumf %3, %b : !f
  %5 = arith.minnumf %4, %c : !f
  %less = arith.cmpf olt, %a, %b : !f
  %6 = arith.select %less, %2, %5 : tensor<?x128xi1>, !f
  %7 = math.absf %6 : !f
  %8 = math.sqrt %7 : !f
  %9 = math.fma %8, %a, %b : !f
  %y = arith.truncf %9 : !f to !x
  %capped = call @soft_cap(%a) : (!f) -> !f
  %z = math.exp %capped : !f
  return %y, %z : !x, !f
}

// The products have few rows of a static number, so that each has one kernel.
func.func @linear(%x: !rows, %w: !w {kernel.layout = #col}, %b: !v) -> !rows {
  %p = kernel.matmul %x, %w : (!rows, !w) -> !rows
  %bias = kernel.broadcast %b : (!v) -> !rows
  %y = arith.addf %p, %bias : !rows
  return %y : !rows
}

func.func @weight_gradient(%dy: tensor<?x16xf16>, %x: tensor<?x16xf16>) -> tensor<16x16xf32> {
  %t = kernel.transpose %dy : (tensor<?x16xf16>) -> tensor<16x?xf16>
  %dw = kernel.matmul %t, %x : (tensor<16x?xf16>, tensor<?x16xf16>) -> tensor<16x16xf32>
  return %dw : tensor<16x16xf32>
}

func.func @blockwise_linear(%a: !codes, %sa: !scale, %b: !wq {kernel.layout = #col}, %sb: tensor<1x1xbf16>) -> (!codes, !scale) {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      : (!codes, !scale, !wq, tensor<1x1xbf16>) -> !rows
  %q, %s = kernel.quantize %y block(1, 128) : (!rows) -> (!codes, !scale)
  return %q, %s : !codes, !scale
}

func.func @rowwise_linear(%a: tensor<3x128xf8E5M2>, %sa: !scale, %b: !wq {kernel.layout = #col}, %sb: tensor<1x128xf32>) -> !rows {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, all), %b scale(%sb) block(all, 1) fast_accum
      : (tensor<3x128xf8E5M2>, !scale, !wq, tensor<1x128xf32>) -> !rows
  return %y : !rows
}

func.func @mlp(%x: !rows, %gate: !w, %up: !w, %down: !w {kernel.layout = #col}) -> !rows {
  %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) round_activation
      : (!rows, !w, !w, !w) -> !rows
  return %y : !rows
}

func.func @fp8_mlp(%x: !rows, %gate: !wq {kernel.layout = #col}, %gate_s: !one, %up: !wq {kernel.layout = #col}, %up_s: !one,
                   %down: !wq {kernel.layout = #col}, %down_s: !one) -> !rows attributes {kernel.max_launches = 3} {
  %y = kernel.gated_mlp %x, %gate scale(%gate_s) block(128, 128), %up scale(%up_s) block(128, 128),
      %down scale(%down_s) block(128, 128) activation(gelu_tanh) activation_block(1, 128) formula(divide) floor(1.0e-10)
      cap(100.0) scale_rounding(bf16) : (!rows, !wq, !one, !wq, !one, !wq, !one) -> !rows
  return %y : !rows
}

func.func @fp8_glu(%x: !rows, %gate: !wq {kernel.layout = #col}, %gate_s: !one, %up: !wq {kernel.layout = #col}, %up_s: !one)
    -> !rows {
  %y = kernel.gated_mlp %x, %gate scale(%gate_s) block(all, all), %up scale(%up_s) block(all, all) activation(relu)
      activation_block(1, all) pow2 fast_accum : (!rows, !wq, !one, !wq, !one) -> !rows
  return %y : !rows
}

}
