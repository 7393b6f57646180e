// Every elementwise op that a program may hold, and the rarer shapes of a program, compiled and simulated.
// RUN: kernel-run %s --backend sim --random --rows 5 --check | FileCheck %s --implicit-check-not=FAILED

!f = tensor<?x40xf32>
!h = tensor<?x40xbf16>
!mask = tensor<?x40xi1>

// CHECK-COUNT-9: exact: out{{.*}} are exact
func.func @exact(%x: !h, %y: !h) -> (!h, !h, !h, !h, !h, !h, !h, !h, !h) {
  %absf = math.absf %x : !h
  %ceil = math.ceil %x : !h
  %floor = math.floor %x : !h
  %round = math.round %x : !h
  %roundeven = math.roundeven %x : !h
  %trunc = math.trunc %x : !h
  %sqrt = math.sqrt %x : !h
  %negf = arith.negf %x : !h
  %fma = math.fma %x, %y, %x : !h
  return %absf, %ceil, %floor, %round, %roundeven, %trunc, %sqrt, %negf, %fma : !h, !h, !h, !h, !h, !h, !h, !h, !h
}

// CHECK-COUNT-11: binary: out{{.*}} are exact
func.func @binary(%x: !f, %y: !f) -> (!f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f) {
  %addf = arith.addf %x, %y : !f
  %subf = arith.subf %x, %y : !f
  %mulf = arith.mulf %x, %y : !f
  %divf = arith.divf %x, %y : !f
  %remf = arith.remf %x, %y : !f
  %maximumf = arith.maximumf %x, %y : !f
  %minimumf = arith.minimumf %x, %y : !f
  %maxnumf = arith.maxnumf %x, %y : !f
  %minnumf = arith.minnumf %x, %y : !f
  %copysign = math.copysign %x, %y : !f
  %clampf = math.clampf %addf to [%minimumf, %maximumf] : !f
  return %addf, %subf, %mulf, %divf, %remf, %maximumf, %minimumf, %maxnumf, %minnumf, %copysign, %clampf : !f, !f, !f,
      !f, !f, !f, !f, !f, !f, !f, !f
}

// CHECK-COUNT-13: powers: out
func.func @powers(%x: !f, %y: !f) -> (!f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f) {
  %cbrt = math.cbrt %x : !f
  %erf = math.erf %x : !f
  %erfc = math.erfc %x : !f
  %exp = math.exp %x : !f
  %exp2 = math.exp2 %x : !f
  %expm1 = math.expm1 %x : !f
  %log = math.log %x : !f
  %log10 = math.log10 %x : !f
  %log1p = math.log1p %x : !f
  %log2 = math.log2 %x : !f
  %rsqrt = math.rsqrt %x : !f
  %powf = math.powf %x, %y : !f
  %atan2 = math.atan2 %x, %y : !f
  return %cbrt, %erf, %erfc, %exp, %exp2, %expm1, %log, %log10, %log1p, %log2, %rsqrt, %powf, %atan2 : !f, !f, !f, !f,
      !f, !f, !f, !f, !f, !f, !f, !f, !f
}

// CHECK-COUNT-14: angles: out
func.func @angles(%x: !f, %y: !f) -> (!f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f, !f) {
  %acos = math.acos %x : !f
  %acosh = math.acosh %x : !f
  %asin = math.asin %x : !f
  %asinh = math.asinh %x : !f
  %atan = math.atan %x : !f
  %atanh = math.atanh %x : !f
  %cos = math.cos %x : !f
  %cosh = math.cosh %x : !f
  %sin = math.sin %x : !f
  %sinh = math.sinh %x : !f
  %tan = math.tan %x : !f
  %tanh = math.tanh %x : !f
  %s, %c = math.sincos %x : !f
  return %acos, %acosh, %asin, %asinh, %atan, %atanh, %cos, %cosh, %sin, %sinh, %tan, %tanh, %s, %c : !f, !f, !f, !f,
      !f, !f, !f, !f, !f, !f, !f, !f, !f, !f
}

// CHECK-COUNT-8: masks: out{{.*}} are exact
func.func @masks(%x: !h, %y: !h) -> (!h, !h, !h, !h, !h, !h, !h, !h) {
  %t_root = math.sqrt %x : !h
  %t_floor = math.floor %y : !h
  %t_odd = arith.divf %t_root, %t_floor : !h
  %t_isnan = math.isnan %t_odd : !h
  %isnan = arith.select %t_isnan, %x, %y : !mask, !h
  %t_isinf = math.isinf %t_odd : !h
  %isinf = arith.select %t_isinf, %x, %y : !mask, !h
  %t_isfinite = math.isfinite %t_odd : !h
  %isfinite = arith.select %t_isfinite, %x, %y : !mask, !h
  %t_isnormal = math.isnormal %t_odd : !h
  %isnormal = arith.select %t_isnormal, %x, %y : !mask, !h
  %t_oge = arith.cmpf oge, %t_odd, %y : !h
  %if_oge = arith.select %t_oge, %x, %y : !mask, !h
  %t_ueq = arith.cmpf ueq, %t_odd, %y : !h
  %if_ueq = arith.select %t_ueq, %x, %y : !mask, !h
  %t_ord = arith.cmpf ord, %t_odd, %y : !h
  %if_ord = arith.select %t_ord, %x, %y : !mask, !h
  %t_false = arith.cmpf false, %t_odd, %y : !h
  %if_false = arith.select %t_false, %x, %y : !mask, !h
  return %isnan, %isinf, %isfinite, %isnormal, %if_oge, %if_ueq, %if_ord, %if_false : !h, !h, !h, !h, !h, !h, !h, !h
}

// CHECK: scalars: out0: ok
func.func @scalars(%x: !f) -> !f {
  %two = arith.constant 2.0 : f32
  %root = math.sqrt %two : f32
  %log = math.log %root : f32
  %c = kernel.broadcast %log : (f32) -> !f
  %y = arith.mulf %x, %c : !f
  return %y : !f
}

// CHECK-COUNT-4: repeats: out{{.*}} are exact
func.func @repeats(%x: !h, %unused: !f) -> (!h, !h, !h, tensor<3x5xf16>) {
  %y = arith.negf %x : !h
  %dead = math.exp %unused : !f
  %ones = arith.constant dense<1.0> : tensor<3x5xf16>
  return %x, %y, %y, %ones : !h, !h, !h, tensor<3x5xf16>
}

// CHECK-COUNT-2: vectors: out
func.func @vectors(%x: tensor<?xf32>, %scale: tensor<1x1xf32>) -> (tensor<?xf16>, tensor<?xf8E5M2>) {
  %y = kernel.gated_act %x, %x activation(relu_squared) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf16>
  %q = kernel.quantize_static %y, %scale : (tensor<?xf16>, tensor<1x1xf32>) -> tensor<?xf8E5M2>
  return %y, %q : tensor<?xf16>, tensor<?xf8E5M2>
}

// CHECK: statistics: out0: ok
func.func @statistics(%x: !h, %other: tensor<?xf32>) -> tensor<?xf32> {
  %y, %rstd = kernel.rms_norm %x eps(1.0e-6) : (!h) -> (!h, tensor<?xf32>)
  %sum = arith.addf %rstd, %other : tensor<?xf32>
  return %sum : tensor<?xf32>
}

// CHECK: scales: out0: ok
func.func @scales(%x: !h) -> !f {
  %q, %s = kernel.quantize %x block(1, all) : (!h) -> (tensor<?x40xf8E4M3FN>, tensor<?x1xf32>)
  %wide = arith.extf %q : tensor<?x40xf8E4M3FN> to !f
  %column = kernel.broadcast %s : (tensor<?x1xf32>) -> !f
  %y = arith.mulf %wide, %column : !f
  return %y : !f
}

// CHECK: long_rows: out0: ok
func.func @long_rows(%x: tensor<3x?xbf16>, %w: tensor<?xf32>) -> tensor<3x?xbf16> {
  %y = kernel.layer_norm %x, %w eps(1.0e-6) : (tensor<3x?xbf16>, tensor<?xf32>) -> tensor<3x?xbf16>
  return %y : tensor<3x?xbf16>
}

// A thread has no room for enough rows of this tile to fill a store along a column.
// CHECK-COUNT-3: wide_columns: out
!wide = tensor<?x9001xf32>
!q = tensor<?x9001xf8E4M3FN>
func.func @wide_columns(%x: !wide)
    -> (tensor<9001xf32>, !q {kernel.layout = #kernel.layout<col_major, pad = 3>}, tensor<?x71xf32>) {
  %sums = kernel.sum_rows %x : (!wide) -> tensor<9001xf32>
  %y = kernel.rms_norm %x eps(1.0e-6) : (!wide) -> !wide
  %q, %s = kernel.quantize %y block(1, 128) : (!wide) -> (!q, tensor<?x71xf32>)
  return %sums, %q, %s : tensor<9001xf32>, !q, tensor<?x71xf32>
}

// The groups share a weight whose elements are not adjacent.
// CHECK: spread_weight: out0: ok
func.func @spread_weight(%x: tensor<?x1024xbf16>,
                         %w: tensor<1x128xbf16> {kernel.layout = #kernel.layout<col_major, pad = 3>})
    -> tensor<?x1024xbf16> {
  %n = kernel.rms_norm %x eps(1.0e-6) : (tensor<?x1024xbf16>) -> tensor<?x1024xbf16>
  %row = kernel.broadcast %w : (tensor<1x128xbf16>) -> tensor<128xbf16>
  %y = kernel.rms_norm %n, %row eps(1.0e-6) group(128) : (tensor<?x1024xbf16>, tensor<128xbf16>) -> tensor<?x1024xbf16>
  return %y : tensor<?x1024xbf16>
}
