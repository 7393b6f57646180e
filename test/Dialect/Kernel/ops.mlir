// Options print in one order and one spelling, and every form reads back.
// RUN: kernel-opt %s | FileCheck %s
// RUN: kernel-opt %s --mlir-print-op-generic | kernel-opt | FileCheck %s
// RUN: kernel-opt %s --emit-bytecode | kernel-opt | kernel-opt | FileCheck %s

!x = tensor<?x256xbf16>
!q = tensor<?x256xf8E4M3FN>
!s = tensor<?x2xf32>
!v = tensor<256xf32>
!stat = tensor<?xf32>
!w = tensor<256x256xbf16>
!wq = tensor<256x256xf8E5M2>
!ws = tensor<1x256xf16>

// CHECK-LABEL: @norms
func.func @norms(%x: !x, %w: !v, %b: !v) -> !x {
  // CHECK: rms_norm %arg0 eps(1.0e-6) :
  %0 = kernel.rms_norm %x eps(1e-6) : (!x) -> !x
  // CHECK: rms_norm %arg0 bias(%arg2) eps(0.0) :
  %1 = kernel.rms_norm %x eps(0) bias(%b) : (!x, !v) -> !x
  // CHECK: rms_norm %arg0, %arg1 bias(%arg2) eps(1.1920929e-7) offset(1.0) group(64) round_before_weight :
  %2:2 = kernel.rms_norm %x, %w round_before_weight group(64) offset(1) eps(1.1920929E-07) bias(%b)
      : (!x, !v, !v) -> (!x, tensor<?x4xf32>)
  // CHECK: layer_norm %arg0, %arg1 eps(100.0) :
  %3:3 = kernel.layer_norm %x, %w eps(1e+2) : (!x, !v) -> (!x, !stat, !stat)
  // CHECK: rms_norm_backward %arg0, %arg0, %arg1, %{{.*}} offset(-0.5) :
  %4:2 = kernel.rms_norm_backward %x, %x, %w, %3#2 eps(1e-6) offset(-0.5) round_before_weight
      : (!x, !x, !v, !stat) -> (!x, !v)
  // CHECK: layer_norm_backward %arg0, %arg0, %arg1, %mean, %rstd{{[_0-9]*}} :
  %5:2 = kernel.layer_norm_backward %x, %x, %w, %3#1, %3#2 : (!x, !x, !v, !stat, !stat) -> (!x, !v)
  // CHECK: rms_norm_backward %arg0, %arg0, %rstd{{[_0-9]*}} : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<?xf32>) ->
  %6 = kernel.rms_norm_backward %x, %x, %3#2 bias(%b) eps(1e-6) : (!x, !x, !stat, !v) -> !x
  // CHECK: layer_norm_backward %arg0, %arg0, %mean, %rstd{{[_0-9]*}} :
  %7 = kernel.layer_norm_backward %x, %x, %3#1, %3#2 : (!x, !x, !stat, !stat) -> !x
  // CHECK: sum_rows %arg0 group(64) :
  %8 = kernel.sum_rows %x group(64) : (!x) -> tensor<64xf32>
  return %0 : !x
}

// CHECK-LABEL: @activations
func.func @activations(%x: !x) -> !x {
  // CHECK: activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) round_activation :
  %0 = kernel.gated_act %x, %x round_activation up_offset(+1) alpha(1.702) limit(7.) activation(silu) : (!x, !x) -> !x
  // CHECK: gated_act_backward %arg0, %arg0, %arg0 activation(relu_squared) :
  %1:2 = kernel.gated_act_backward %x, %x, %x activation(relu_squared) : (!x, !x, !x) -> (!x, !x)
  return %0 : !x
}

// CHECK-LABEL: @quantizers
func.func @quantizers(%x: !x, %scale: tensor<1x1xbf16>) -> !x {
  // CHECK: quantize %arg0 block(1, 128) :
  %0:2 = kernel.quantize %x formula(multiply) block(1, 128) : (!x) -> (!q, !s)
  // CHECK: block(128, 128) floor(1.0e-30) cap(1200.0) pow2 :
  %1:2 = kernel.quantize %x pow2 cap(1200) floor(1e-30) block(128, 128) : (!x) -> (!q, !s)
  // CHECK: block(all, 32) formula(divide) scale_rounding(bf16) :
  %2:2 = kernel.quantize %x block(all, 32) scale_rounding(bf16) formula(divide) : (!x) -> (!q, tensor<1x8xf32>)
  // CHECK: quantize_static %arg0, %arg1 formula(reciprocal) :
  %3 = kernel.quantize_static %x, %scale formula(reciprocal) : (!x, tensor<1x1xbf16>) -> !q
  // CHECK: quantize_static %arg0, %arg1 :
  %4 = kernel.quantize_static %x, %scale formula(divide) : (!x, tensor<1x1xbf16>) -> !q
  // CHECK: dequantize %{{.*}}, %scales block(1, 128) :
  %5 = kernel.dequantize %0#0, %0#1 block(1, 128) : (!q, !s) -> !x
  // CHECK: block(1, 128) formula(reciprocal) inverse_max :
  %6:2 = kernel.quantize %x inverse_max formula(reciprocal) block(1, 128) : (!x) -> (!q, !s)
  return %5 : !x
}

// CHECK-LABEL: @products
func.func @products(%x: !x, %w: !w, %wq: !wq, %ws: !ws, %q: !q, %s: tensor<?x1xf32>) -> !x {
  // CHECK: scaled_matmul %arg4 scale(%arg5) block(1, all), %arg2 scale(%arg3) block(all, 1) fast_accum :
  %0 = kernel.scaled_matmul %q scale(%s) block(1, all), %wq scale(%ws) block(all, 1) fast_accum
      : (!q, tensor<?x1xf32>, !wq, !ws) -> !x
  // CHECK: gated_mlp %arg0, %arg1, %arg1 activation(gelu_erf) :
  %1 = kernel.gated_mlp %x, %w, %w activation(gelu_erf) : (!x, !w, !w) -> !x
  // CHECK: gated_mlp %arg0, %arg1, %arg1, %arg2 scale(%arg3) block(all, 1) activation(relu) activation_block(1, all) fast_accum pow2 :
  %2 = kernel.gated_mlp %x, %w, %w, %wq scale(%ws) block(all, 1) pow2 fast_accum activation_block(1, all) activation(relu)
      : (!x, !w, !w, !wq, !ws) -> !x
  return %2 : !x
}

// CHECK-LABEL: @layer
!cache = tensor<4x2x8x128xbf16>
func.func @layer(%x: !x, %table: tensor<16x64xf32>, %places: tensor<?xi32>, %cache: !cache) -> !cache {
  // CHECK: split %arg0 interleaved :
  %even, %odd = kernel.split %x interleaved : (!x) -> (tensor<?x128xbf16>, tensor<?x128xbf16>)
  // CHECK: concat %{{.+}}#1, %{{.+}}#0 :
  %0 = kernel.concat %odd, %even : (tensor<?x128xbf16>, tensor<?x128xbf16>) -> !x
  // CHECK: activation %{{.+}} kind(silu) alpha(1.702{{.*}}) :
  %1 = kernel.activation %0 alpha(1.702) kind(silu) : (!x) -> !x
  // CHECK: activation_backward %{{.+}}, %arg0 kind(relu) :
  %2 = kernel.activation_backward %1, %x kind(relu) : (!x, !x) -> !x
  // CHECK: rope %{{.+}}, %arg1, %arg2 head(128) interleaved round_products :
  %3 = kernel.rope %2, %table, %places round_products interleaved head(128) : (!x, tensor<16x64xf32>, tensor<?xi32>) -> !x
  // CHECK: cache_write %{{.+}}, %arg3, %arg2 heads_first :
  %4 = kernel.cache_write %3, %cache, %places heads_first : (!x, !cache, tensor<?xi32>) -> !cache
  return %4 : !cache
}

// CHECK-LABEL: @signature
// CHECK-SAME: {kernel.layout = #kernel.layout<col_major, pad = 4>, kernel.name = "first"}
// CHECK-SAME: {kernel.layout = #kernel.layout<row_major, strided>, kernel.name = "model.up"}
func.func @signature(%first: !x {kernel.layout = #kernel.layout<pad = 4, col_major>},
                     %second: !x {kernel.layout = #kernel.layout<row_major, strided>, kernel.name = "model.up"}) -> !x {
  return %first : !x
}
