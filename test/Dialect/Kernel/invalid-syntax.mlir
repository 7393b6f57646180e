// RUN: kernel-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{has no option 'esp'; valid: bias, eps, offset, group, round_before_weight}}
  %0 = kernel.rms_norm %x esp(1.0e-6) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{did you mean 'round_before_weight'?}}
  %0 = kernel.rms_norm %x eps(1.0e-6) round_before_wieght : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{needs the option 'eps', as in eps(1.0e-6)}}
  %0 = kernel.rms_norm %x group(64) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{has 'eps' twice}}
  %0 = kernel.rms_norm %x eps(1) eps(2) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{takes 'eps' with its value in parentheses}}
  %0 = kernel.rms_norm %x eps = 1.0 : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{takes 'round_before_weight' as a flag}}
  %0 = kernel.rms_norm %x eps(1) round_before_weight(true) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{with no commas between them}}
  %0 = kernel.rms_norm %x eps(1), group(64) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expected a finite number}}
  %0 = kernel.rms_norm %x eps(nan) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expected a finite number}}
  %0 = kernel.rms_norm %x eps(1.0e60) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expected a finite number}}
  %0 = kernel.rms_norm %x eps(0x7F800000) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expected a finite number}}
  %0 = kernel.rms_norm %x eps(1e) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{expected a finite number}}
  %0 = kernel.rms_norm %x eps() : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{takes its options as name(value), not in braces; found 'group'}}
  %0 = kernel.rms_norm %x eps(1) {group = 64} : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{has 1 or 2 result(s), but its type lists 3}}
  %0:3 = kernel.rms_norm %x eps(1) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?xf32>, tensor<?xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{takes the operands %x[, %w]}}
  %0 = kernel.rms_norm %x, %x, %x eps(1) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{has 1 or 3 result(s)}}
  %0:2 = kernel.layer_norm %x eps(1) : (tensor<?x256xbf16>) -> (tensor<?x256xbf16>, tensor<?xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{takes the operands %gate, %up}}
  %0 = kernel.gated_act %x activation(silu) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{needs the option 'activation'}}
  %0 = kernel.gated_act %g, %u : (tensor<?x256xbf16>, tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%g: tensor<?x256xbf16>, %u: tensor<?x256xbf16>) {
  // expected-error @below {{unknown activation 'gelu_tan'; did you mean 'gelu_tanh'? Valid: silu, gelu_tanh, gelu_erf, relu, relu_squared, sigmoid}}
  %0 = kernel.gated_act %g, %u activation(gelu_tan) : (tensor<?x256xbf16>, tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{needs the option 'block'}}
  %0:2 = kernel.quantize %x : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{a side of a block is 1, 16, a multiple of 32 or all}}
  %0:2 = kernel.quantize %x block(-1, 128) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{unknown formula 'div'; valid: multiply, divide, reciprocal}}
  %0:2 = kernel.quantize %x block(1, 128) formula(div) : (tensor<?x256xbf16>) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>, %s: tensor<1x1xf32>) {
  // expected-error @below {{valid: divide, reciprocal}}
  %0 = kernel.quantize_static %x, %s formula(multiply) : (tensor<?x256xbf16>, tensor<1x1xf32>) -> tensor<?x256xf8E4M3FN>
  return
}

// -----

func.func @f(%a: tensor<?x256xf8E4M3FN>, %b: tensor<256x384xf8E4M3FN>) {
  // expected-error @below {{needs scale(%s) block(r, c) after each operand}}
  %0 = kernel.scaled_matmul %a, %b : (tensor<?x256xf8E4M3FN>, tensor<256x384xf8E4M3FN>) -> tensor<?x384xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{unknown op 'kernel.rmsnorm'; did you mean 'kernel.rms_norm'?}}
  %0 = kernel.rmsnorm %x eps(1) : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<?x256xbf16>) {
  // expected-error @below {{Kiln's own ops are kernel.activation, kernel.activation_backward, kernel.broadcast}}
  %0 = kernel.attention %x : (tensor<?x256xbf16>) -> tensor<?x256xbf16>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @below {{ends in a function type}}
  %0 = kernel.transpose %x : tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @below {{did you mean 'arith.addf'?}}
  %0 = arit.addf %x, %x : tensor<4x4xf32>
  return
}

// -----

// expected-error @below {{did you mean 'col_major'?}}
#layout = #kernel.layout<colmajor>

// -----

// expected-error @below {{a layout is row_major or col_major}}
#layout = #kernel.layout<pad = 4>

// -----

// expected-error @below {{at most one of 'pad = N', 'strided', 'swizzled'}}
#layout = #kernel.layout<row_major, pad = 4, strided>

// -----

// expected-error @below {{pad = 0 is not between 1 and 65536}}
#layout = #kernel.layout<col_major, pad = 0>

// -----

// expected-error @below {{is not of rank 2}}
func.func private @f(tensor<4xf32> {kernel.layout = #kernel.layout<col_major>})

// -----

// expected-error @below {{must be a #kernel.layout<...>}}
func.func private @f(tensor<4x4xf32> {kernel.layout = "col_major"})

// -----

// expected-error @below {{unknown attribute 'kernel.overwrites' on argument 0}}
func.func private @f(tensor<4x4xf32> {kernel.overwrites = "x"})

// -----

// expected-error @below {{did you mean 'kernel.overwrites'?}}
func.func private @f() -> (tensor<4x4xf32> {kernel.overwrite = "x"})

// -----

// expected-error @below {{must be a name in quotes}}
func.func private @f(tensor<4x4xf32> {kernel.name = 3})

// -----

// expected-error @below {{did you mean 'kernel.max_launches'?}}
func.func private @f() attributes {kernel.max_launch = 1}

// -----

// expected-error @below {{must be a positive integer}}
func.func private @f() attributes {kernel.max_launches = 0}

// -----

// expected-error @below {{belongs on the module}}
func.func private @f() attributes {kernel.version = 1}

// -----

// expected-error @below {{the program is in version 2 of the format, and this Kiln reads up to version 1}}
module attributes {kernel.version = 2} {}

// -----

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @below {{has no attribute 'eps'}}
  %0 = "kernel.transpose"(%x) {eps = "small"} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}
