// RUN: kernel-opt %s --split-input-file --verify-diagnostics

// Each numbered constraint of the op reference, in its order.

func.func @f(%x: tensor<256xbf16>) {
  // expected-error @below {{expects x to have rank 2 or more}}
  %0 = kernel.rms_norm %x eps(1.0e-6) : (tensor<256xbf16>) -> tensor<256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xf8E4M3FN>) {
  // expected-error @below {{must be a tensor of bf16, f16 or f32}}
  %0 = kernel.rms_norm %x eps(1.0e-6) : (tensor<?x256xf8E4M3FN>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects y to be 'tensor<?x256xbf16>' (the shape of x)}}
  %0 = kernel.rms_norm %x eps(1.0e-6) : (tensor<?x256xbf16>) -> tensor<4x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %w: tensor<128xf32>) {
  // expected-error @below {{expects the weight to be 'tensor<256xf32>' (one for each column of x), not 'tensor<128xf32>'}}
  %0 = kernel.rms_norm %x, %w eps(1.0e-6) : (tensor<?x256xbf16>, tensor<128xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %b: tensor<128xf32>) {
  // expected-error @below {{expects the bias to be 'tensor<256xf32>' (one for each column of x, or of a group)}}
  %0 = kernel.rms_norm %x bias(%b) eps(1.0e-6) group(64) : (tensor<?x256xbf16>, tensor<128xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects rstd to be 'tensor<?xf32>'}}
  %0:2 = kernel.rms_norm %x eps(1.0e-6) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?x1xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects rstd to be 'tensor<?x4xf32>' (one for each group of x)}}
  %0:2 = kernel.rms_norm %x eps(1.0e-6) group(64) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{must be a tensor of f32}}
  %0:2 = kernel.rms_norm %x eps(1.0e-6) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?xbf16>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects eps to be finite and not negative, not -1.0}}
  %0 = kernel.rms_norm %x eps(-1.0) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects group(96) to divide the columns}}
  %0 = kernel.rms_norm %x eps(1.0e-6) group(96) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects group(0) to divide the columns}}
  %0 = kernel.rms_norm %x eps(1.0e-6) group(0) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{adds its offset to the weight, but has none}}
  %0 = kernel.rms_norm %x eps(1.0e-6) offset(1.0) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %w: tensor<1x256xf32>) {
  // expected-error @below {{expects the weight to be 'tensor<256xf32>'}}
  %0 = kernel.layer_norm %x, %w eps(1.0e-6) : (tensor<?x256xbf16>, tensor<1x256xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects mean to be 'tensor<?xf32>'}}
  %0:3 = kernel.layer_norm %x eps(1.0e-6) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<4xf32>, tensor<?xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{not negative}}
  %0 = kernel.layer_norm %x eps(-1.0e-6) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%g: tensor<?x256xbf16>, %u: tensor<?x384xbf16>) {
  // expected-error @below {{expects up to be 'tensor<?x256xbf16>' (the shape of gate)}}
  %0 = kernel.gated_act %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<?x384xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{expects y to be}}
  %0 = kernel.gated_act %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<?x256xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{limit(0.0) must be positive}}
  %0 = kernel.gated_act %g, %u activation(silu) limit(0) : (tensor<?x256xbf16>, tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{only activation(silu) takes alpha}}
  %0 = kernel.gated_act %g, %u activation(relu) alpha(2) : (tensor<?x256xbf16>, tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<384x256xbf16>, %u: tensor<384x256xbf16>) {
  // expected-error @below {{expects w_gate to be 'tensor<256x256xbf16>' ([K, N]; declare a weight that is stored as [N, K] col_major)}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<384x256xbf16>, tensor<384x256xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %u: tensor<256x128xbf16>) {
  // expected-error @below {{expects w_up to be 'tensor<256x384xbf16>'}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<256x128xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %u: tensor<256x384xbf16>, %d: tensor<256x384xbf16>) {
  // expected-error @below {{expects w_down to be 'tensor<384x384xbf16>'}}
  %0 = kernel.gated_mlp %x, %g, %u, %d activation(silu) : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<256x384xbf16>, tensor<256x384xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{expects the result to be 'tensor<?x384xbf16>'}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<256x384xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{expects the result to hold 'bf16' like x}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<256x384xbf16>) -> tensor<?x384xf32>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %u: tensor<256x384xf16>) {
  // expected-error @below {{expects w_up to hold 'bf16' like x}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<256x384xf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xf32>, %g: tensor<256x384xf32>, %u: tensor<256x384xf32>) {
  // expected-error @below {{multiplies in bf16, f16 or FP8, but x is f32}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xf32>, tensor<256x384xf32>, tensor<256x384xf32>) -> tensor<?x384xf32>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xf8E4M3FN>, %u: tensor<256x384xf8E4M3FN>) {
  // expected-error @below {{but w_gate lacks them}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xf8E4M3FN>, tensor<256x384xf8E4M3FN>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %s: tensor<2x3xf32>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{but w_gate has them}}
  %0 = kernel.gated_mlp %x, %g scale(%s) block(128, 128), %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<2x3xf32>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xf8E4M3FN>, %s: tensor<2x3xf32>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{needs to be told how to quantize activations}}
  %0 = kernel.gated_mlp %x, %g scale(%s) block(128, 128), %u activation(silu) : (tensor<?x256xbf16>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xf8E4M3FN>, %s: tensor<2x3xf32>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{cannot scale the activations by block(1, 16)}}
  %0 = kernel.gated_mlp %x, %g scale(%s) block(128, 128), %u activation(silu) activation_block(1, 16) : (tensor<?x256xbf16>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xf8E4M3FN>, %s: tensor<2x3xf32>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{expects the scales of w_gate to be 'tensor<2x384xf32>'}}
  %0 = kernel.gated_mlp %x, %g scale(%s) block(128, 1), %u activation(silu) activation_block(1, 128) : (tensor<?x256xbf16>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %g: tensor<256x384xbf16>, %u: tensor<256x384xbf16>) {
  // expected-error @below {{has no FP8 weight, so it quantizes nothing}}
  %0 = kernel.gated_mlp %x, %g, %u activation(silu) pow2 : (tensor<?x256xbf16>, tensor<256x384xbf16>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{must be a tensor of f8E4M3FN, f8E5M2, f4E2M1FN, i8 or ui4}}
  %0:2 = kernel.quantize %x block(1, 128) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects q to be}}
  %0:2 = kernel.quantize %x block(1, 128) : (tensor<?x256xbf16>) -> (tensor<4x256xf8E5M2>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<256xbf16>) {
  // expected-error @below {{expects x to have rank 2 or more}}
  %0:2 = kernel.quantize %x block(1, 128) : (tensor<256xbf16>) -> (tensor<256xf8E5M2>, tensor<2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{a side of a block is 1, 16, a multiple of 32 or all, not 100}}
  %0:2 = kernel.quantize %x block(1, 100) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<2x8x256xbf16>) {
  // expected-error @below {{takes only blocks of one row on a tensor with batch dimensions}}
  %0:2 = kernel.quantize %x block(128, 128) : (tensor<2x8x256xbf16>) -> (tensor<2x8x256xf8E4M3FN>, tensor<2x1x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x257xbf16>) {
  // expected-error @below {{expects the scales of x to be 'tensor<?x3xf32>' (one for each block(1, 128))}}
  %0:2 = kernel.quantize %x block(1, 128) : (tensor<?x257xbf16>) -> (tensor<?x257xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects the scales of x to be 'tensor<1x2xf32>'}}
  %0:2 = kernel.quantize %x block(all, 128) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{must be a tensor of bf16, f16, f32, f8E4M3FN or f8E8M0FNU}}
  %0:2 = kernel.quantize %x block(1, 128) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf8E5M2>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{floor(0.0) is below 1.0e-30}}
  %0:2 = kernel.quantize %x block(1, 128) floor(0) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{cap(1.0) is below floor(2.0)}}
  %0:2 = kernel.quantize %x block(1, 128) floor(2) cap(1) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{takes pow2 or a formula, not both}}
  %0:2 = kernel.quantize %x block(1, 128) pow2 formula(multiply) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{two ways to round the scale}}
  %0:2 = kernel.quantize %x block(1, 128) pow2 scale_rounding(bf16) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{scale_rounding(bf16) needs formula(divide)}}
  %0:2 = kernel.quantize %x block(1, 128) scale_rounding(bf16) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{needs formula(divide)}}
  %0:2 = kernel.quantize %x block(1, 128) formula(reciprocal) scale_rounding(bf16) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %s: tensor<1xf32>) {
  // expected-error @below {{expects the scale to be 'tensor<1x1xf32>'}}
  %0 = kernel.quantize_static %x, %s : (tensor<?x256xbf16>, tensor<1xf32>) -> tensor<?x256xf8E4M3FN>
  return
}

// -----

func.func @f(%x: tensor<?x384xbf16>, %s: tensor<1x1xf32>) {
  // expected-error @below {{expects q to be}}
  %0 = kernel.quantize_static %x, %s : (tensor<?x384xbf16>, tensor<1x1xf32>) -> tensor<?x256xf8E4M3FN>
  return
}

// -----

func.func @f(%q: tensor<?x256xf8E4M3FN>, %s: tensor<?x2xf32>) {
  // expected-error @below {{expects the scales of q to be 'tensor<?x4xf32>'}}
  %0 = kernel.dequantize %q, %s block(1, 64) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x256xf8E4M3FN>, %s: tensor<?x2xf32>) {
  // expected-error @below {{expects x to be}}
  %0 = kernel.dequantize %q, %s block(1, 128) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x384xbf16>, %b: tensor<256x384xbf16>) {
  // expected-error @below {{expects b to be 'tensor<384x384xbf16>'}}
  %0 = kernel.matmul %a, %b : (tensor<?x384xbf16>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xbf16>, %b: tensor<2x256x384xbf16>) {
  // expected-error @below {{expects b to have rank 2}}
  %0 = kernel.matmul %a, %b : (tensor<?x256xbf16>, tensor<2x256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xbf16>, %b: tensor<256x384xbf16>) {
  // expected-error @below {{expects the result to be 'tensor<?x384xbf16>' ([M, N])}}
  %0 = kernel.matmul %a, %b : (tensor<?x256xbf16>, tensor<256x384xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf16>, %b: tensor<256x384xbf16>) {
  // expected-error @below {{expects b to hold 'f16' like a}}
  %0 = kernel.matmul %a, %b : (tensor<?x256xf16>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E5M2>, %b: tensor<256x384xbf16>) {
  // expected-error @below {{must be a tensor of bf16, f16 or f32}}
  %0 = kernel.matmul %a, %b : (tensor<?x256xf8E5M2>, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %sa: tensor<?x2xf32>, %b: tensor<256x384xf8E4M3FN>, %sb: tensor<2x3xf32>) {
  // expected-error @below {{expects the result to be}}
  %0 = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %sa: tensor<?x2xf32>, %b: tensor<256x384xf8E4M3FN>, %sb: tensor<2x3xf32>) {
  // expected-error @below {{cannot scale a by block(1, 16) on the tensor cores}}
  %0 = kernel.scaled_matmul %a scale(%sa) block(1, 16), %b scale(%sb) block(128, 128) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %sa: tensor<?x2xf32>, %b: tensor<256x384xf8E4M3FN>, %sb: tensor<2x3xf32>) {
  // expected-error @below {{cannot scale b by block(128, 16) on the tensor cores}}
  %0 = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 16) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %sa: tensor<?x2xf32>, %b: tensor<256x384xf8E4M3FN>, %sb: tensor<2x3xf32>) {
  // expected-error @below {{expects the scales of a to be 'tensor<?x1xf32>'}}
  %0 = kernel.scaled_matmul %a scale(%sa) block(1, all), %b scale(%sb) block(128, 128) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %sa: tensor<?x2xf32>, %b: tensor<256x384xf8E4M3FN>, %sb: tensor<2x3xf32>) {
  // expected-error @below {{expects the scales of b to be 'tensor<2x1xf32>'}}
  %0 = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, all) : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %sa: tensor<?x2xf32>, %b: tensor<256x384xf8E4M3FN>, %sb: tensor<2x3xf32>) {
  // expected-error @below {{takes fast_accum only with blocks that span all of K}}
  %0 = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128) fast_accum : (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>, tensor<256x384xf8E4M3FN>, tensor<2x3xf32>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<2x3x4xf32>) {
  // expected-error @below {{expects x to have rank 2}}
  %0 = kernel.transpose %x : (tensor<2x3x4xf32>) -> tensor<4x3x2xf32>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects the result to be 'tensor<256x?xbf16>'}}
  %0 = kernel.transpose %x : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects the result to hold 'bf16' like x}}
  %0 = kernel.transpose %x : (tensor<?x256xbf16>) -> tensor<256x?xf32>
  return
}

// -----

func.func @f(%v: tensor<128xbf16>) {
  // expected-error @below {{expects each size of 'tensor<128xbf16>' to be 1 or that of 'tensor<?x256xbf16>'}}
  %0 = kernel.broadcast %v : (tensor<128xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%v: tensor<4x1xbf16>) {
  // expected-error @below {{to be 1 or that of}}
  %0 = kernel.broadcast %v : (tensor<4x1xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%v: f32) {
  // expected-error @below {{expects the result to hold 'f32' like the operand}}
  %0 = kernel.broadcast %v : (f32) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects the result to be 'tensor<256xf32>'}}
  %0 = kernel.sum_rows %x : (tensor<?x256xbf16>) -> tensor<1x256xf32>
  return
}

// -----

func.func @f(%x: tensor<256xbf16>) {
  // expected-error @below {{expects x to have rank 2 or more}}
  %0 = kernel.sum_rows %x : (tensor<256xbf16>) -> tensor<256xbf16>
  return
}

// -----

func.func @f(%dy: tensor<?x384xbf16>, %x: tensor<?x256xbf16>, %w: tensor<256xbf16>, %r: tensor<?xf32>) {
  // expected-error @below {{expects dy to be 'tensor<?x256xbf16>'}}
  %0:2 = kernel.rms_norm_backward %dy, %x, %w, %r : (tensor<?x384xbf16>, tensor<?x256xbf16>, tensor<256xbf16>, tensor<?xf32>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %x: tensor<?x256xbf16>, %w: tensor<256xbf16>, %r: tensor<?xf32>) {
  // expected-error @below {{expects dx to be}}
  %0:2 = kernel.rms_norm_backward %dy, %x, %w, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<256xbf16>, tensor<?xf32>) -> (tensor<?x384xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %x: tensor<?x256xbf16>, %w: tensor<256xbf16>, %r: tensor<?x1xf32>) {
  // expected-error @below {{expects rstd to be 'tensor<?xf32>' (one for each row of x)}}
  %0:2 = kernel.rms_norm_backward %dy, %x, %w, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<256xbf16>, tensor<?x1xf32>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %x: tensor<?x256xbf16>, %w: tensor<256xbf16>, %r: tensor<?xbf16>) {
  // expected-error @below {{must be a tensor of f32}}
  %0:2 = kernel.rms_norm_backward %dy, %x, %w, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<256xbf16>, tensor<?xbf16>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %x: tensor<?x256xbf16>, %w: tensor<64xf32>, %r: tensor<?x4xf32>) {
  // expected-error @below {{expects dw to be 'tensor<64xbf16>' (the shape of the weight)}}
  %0:2 = kernel.rms_norm_backward %dy, %x, %w, %r group(64) : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<64xf32>, tensor<?x4xf32>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %x: tensor<?x256xbf16>, %w: tensor<256xbf16>, %m: tensor<8xf32>, %r: tensor<?xf32>) {
  // expected-error @below {{expects mean to be 'tensor<?xf32>'}}
  %0:2 = kernel.layer_norm_backward %dy, %x, %w, %m, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<256xbf16>, tensor<8xf32>, tensor<?xf32>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %x: tensor<?x256xbf16>, %w: tensor<8xf32>, %m: tensor<?xf32>, %r: tensor<?xf32>) {
  // expected-error @below {{expects the weight to be}}
  %0:2 = kernel.layer_norm_backward %dy, %x, %w, %m, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<8xf32>, tensor<?xf32>, tensor<?xf32>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x384xbf16>, %g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{expects dy to be}}
  %0:2 = kernel.gated_act_backward %dy, %g, %u activation(relu) : (tensor<?x384xbf16>, tensor<?x256xbf16>, tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?x256xbf16>)
  return
}

// -----

func.func @f(%dy: tensor<?x256xbf16>, %g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{expects dup to be}}
  %0:2 = kernel.gated_act_backward %dy, %g, %u activation(relu) : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?x384xbf16>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %r: tensor<?xf32>) {
  // expected-error @below {{gives dw, but has no weight}}
  %0:2 = kernel.rms_norm_backward %x, %x, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<?xf32>) -> (tensor<?x256xbf16>, tensor<256xbf16>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %r: tensor<?xf32>) {
  // expected-error @below {{adds its offset to the weight, but has none}}
  %0 = kernel.rms_norm_backward %x, %x, %r offset(1.0) : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<?xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %r: tensor<?xf32>) {
  // expected-error @below {{takes the operands %dy, %x[, %w], %mean, %rstd}}
  %0 = kernel.layer_norm_backward %x, %x, %r : (tensor<?x256xbf16>, tensor<?x256xbf16>, tensor<?xf32>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects group(96) to divide the columns}}
  %0 = kernel.sum_rows %x group(96) : (tensor<?x256xbf16>) -> tensor<96xf32>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expects the result to be 'tensor<64xf32>' (one for each column of a group)}}
  %0 = kernel.sum_rows %x group(64) : (tensor<?x256xbf16>) -> tensor<256xf32>
  return
}
