// RUN: kernel-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{needs a rule for scales of f8E8M0FNU}}
  %0:2 = kernel.quantize %x block(1, 32)
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xf8E8M0FNU>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{makes pow2 scales in f32 or f8E8M0FNU, not in bf16}}
  %0:2 = kernel.quantize %x block(1, 32) pow2
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xbf16>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{takes pow2 only with float codes}}
  %0:2 = kernel.quantize %x block(1, 32) pow2
      : (tensor<?x192xbf16>) -> (tensor<?x192xui4>, tensor<?x6xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{unknown pow2 'flor'}}
  %0:2 = kernel.quantize %x block(1, 32) pow2(flor)
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{pow2(floor) divides nothing}}
  %0:2 = kernel.quantize %x block(1, 32) pow2(floor) inverse_max
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{floor and min_scale cannot be negative}}
  %0:2 = kernel.quantize %x block(1, 32) min_scale(-1.0)
      : (tensor<?x192xbf16>) -> (tensor<?x192xui4>, tensor<?x6xbf16>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{takes round_steps only with codes of ui4 or i8}}
  %0:2 = kernel.quantize %x block(1, 32) round_steps
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>, %g: tensor<1x1xf32>) {
  // expected-error @below {{takes a global scale only with scales of bf16, f16 or f8E4M3FN}}
  %0:2 = kernel.quantize %x global(%g) block(1, 32)
      : (tensor<?x192xbf16>, tensor<1x1xf32>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{has inverse_global, but no global(%g)}}
  %0:2 = kernel.quantize %x block(1, 16) inverse_global
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x12xf8E4M3FN>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{has zero points only with codes of ui4 or i8}}
  %0:3 = kernel.quantize %x block(1, 32)
      : (tensor<?x192xbf16>) -> (tensor<?x192xf4E2M1FN>, tensor<?x6xf32>, tensor<?x6xui4>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{cannot hold the zero points of i8 codes}}
  %0:3 = kernel.quantize %x block(1, 32)
      : (tensor<?x192xbf16>) -> (tensor<?x192xi8>, tensor<?x6xf32>, tensor<?x6xui4>)
  return
}

// -----

func.func @f(%x: tensor<?x192xbf16>) {
  // expected-error @below {{takes neither zero points nor a global scale with block(all, all)}}
  %0:3 = kernel.quantize %x block(all, all)
      : (tensor<?x192xbf16>) -> (tensor<?x192xi8>, tensor<1x1xf32>, tensor<1x1xi8>)
  return
}

// -----

func.func @f(%q: tensor<?x192xui4>, %s: tensor<?x2xf16>) {
  // expected-error @below {{a side of 160 must divide its dimension}}
  %0 = kernel.dequantize %q, %s block(1, 160)
      : (tensor<?x192xui4>, tensor<?x2xf16>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xui4>, %s: tensor<?x2xf16>) {
  // expected-error @below {{a side of 96 must divide its dimension, and the other must be 1}}
  %0 = kernel.dequantize %q, %s block(32, 96)
      : (tensor<?x192xui4>, tensor<?x2xf16>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xui4>, %s: tensor<?x3xf16>, %t: tensor<?x3xf16>) {
  // expected-error @below {{takes zero points of ui4 or i8}}
  %0 = kernel.dequantize %q, %s zero(%t) block(1, 64)
      : (tensor<?x192xui4>, tensor<?x3xf16>, tensor<?x3xf16>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xui4>, %s: tensor<?x3xf16>, %t: tensor<?x3xi32>) {
  // expected-error @below {{takes zero points of ui4 or i8}}
  %0 = kernel.dequantize %q, %s zero(%t) block(1, 64)
      : (tensor<?x192xui4>, tensor<?x3xf16>, tensor<?x3xi32>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xui4>, %s: tensor<?x3xf16>, %t: tensor<?x2xui4>) {
  // expected-error @below {{expects z to be 'tensor<?x3xui4>'}}
  %0 = kernel.dequantize %q, %s zero(%t) block(1, 64)
      : (tensor<?x192xui4>, tensor<?x3xf16>, tensor<?x2xui4>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xf4E2M1FN>, %s: tensor<?x3xf16>, %t: tensor<?x3xui4>) {
  // expected-error @below {{has zero points only with codes of ui4 or i8}}
  %0 = kernel.dequantize %q, %s zero(%t) block(1, 64)
      : (tensor<?x192xf4E2M1FN>, tensor<?x3xf16>, tensor<?x3xui4>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xui4>, %s: tensor<?x3xf16>, %t: tensor<?x3xui4>) {
  // expected-error @below {{takes a global scale of bf16, f16 or f32}}
  %0 = kernel.dequantize %q, %s global(%t) block(1, 64)
      : (tensor<?x192xui4>, tensor<?x3xf16>, tensor<?x3xui4>) -> tensor<?x192xbf16>
  return
}

// -----

func.func @f(%q: tensor<?x192xf4E2M1FN>, %s: tensor<?x3xf16>, %t: tensor<1xf32>) {
  // expected-error @below {{expects the global scale to be 'tensor<1x1xf32>'}}
  %0 = kernel.dequantize %q, %s global(%t) block(1, 64)
      : (tensor<?x192xf4E2M1FN>, tensor<?x3xf16>, tensor<1xf32>) -> tensor<?x192xbf16>
  return
}

// -----

// expected-error @below {{is swizzled, but only a matrix of f8E8M0FNU or f8E4M3FN can be}}
func.func @f(%s: tensor<?x4xf32> {kernel.layout = #kernel.layout<row_major, swizzled>}) {
  return
}
