// RUN: kernel-opt %s --split-input-file --verify-diagnostics --kernel-verify-program

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{'arith.addf' has fastmath flags}}
  %0 = arith.addf %x, %x fastmath<fast> : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{'math.exp' has fastmath flags}}
  %0 = math.exp %x fastmath<afn> : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{makes FP8, which only the quantize ops do}}
  %0 = arith.truncf %x : tensor<4x8xf32> to tensor<4x8xf8E4M3FN>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4xf8E5M2>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{cannot compute on FP8}}
  %0 = arith.cmpf olt, %x, %x : tensor<4xf8E5M2>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{always rounds to nearest even}}
  %0 = arith.truncf %x toward_zero : tensor<4x8xf32> to tensor<4x8xbf16>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{'arith.fptosi' cannot be compiled}}
  %0 = arith.fptosi %x : tensor<4x8xf32> to tensor<4x8xi32>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{'scf.execute_region' cannot be compiled}}
  scf.execute_region { scf.yield }
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{Kiln has no element type 'f64'}}
  %0 = arith.extf %x : tensor<4x8xf32> to tensor<4x8xf64>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{must be a scalar or a splat}}
  %0 = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %y : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %one = arith.constant 1.0 : f32
  %c = arith.cmpf olt, %one, %one : f32
  // expected-error @below {{its condition must be a tensor too}}
  %0 = arith.select %c, %x, %x : tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

// expected-error @below {{pass one value as a 1x1 tensor}}
func.func @f(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @below {{has rank 0}}
func.func @f(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{works on tensors with a rank}}
func.func @f(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// -----

// expected-error @below {{works on tensors with a rank}}
func.func @f(%x: memref<4xf32>) -> memref<4xf32> {
  return %x : memref<4xf32>
}

// -----

// expected-error @below {{has no element type 'i1'}}
func.func @f(%x: tensor<4xi1>) -> tensor<4xi1> {
  return %x : tensor<4xi1>
}

// -----

// expected-error @below {{valid: f32, f16, bf16, f8E4M3FN, f8E5M2}}
func.func @f(%x: tensor<4xf8E4M3FNUZ>) -> tensor<4xf8E4M3FNUZ> {
  return %x : tensor<4xf8E4M3FNUZ>
}

// -----

// expected-error @below {{takes no encoding}}
func.func @f(%x: tensor<4xf32, "sparse">) -> tensor<4xf32, "sparse"> {
  return %x : tensor<4xf32, "sparse">
}

// -----

// expected-error @below {{is always empty}}
func.func @f(%x: tensor<0x4xf32>) -> tensor<0x4xf32> {
  return %x : tensor<0x4xf32>
}

// -----

// expected-error @below {{rank 9, past the limit of 8}}
func.func @f(%x: tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<1x1x1x1x1x1x1x1x1xf32> {
  return %x : tensor<1x1x1x1x1x1x1x1x1xf32>
}

// -----

// expected-error @below {{past the limit of 2147483647}}
func.func @f(%x: tensor<2147483648xf32>) -> tensor<2147483648xf32> {
  return %x : tensor<2147483648xf32>
}

// -----

// expected-error @below {{past the limit of 2^40 elements}}
func.func @f(%x: tensor<2147483647x2147483647x2147483647xf32>) -> tensor<2147483647x2147483647x2147483647xf32> {
  return %x : tensor<2147483647x2147483647x2147483647xf32>
}

// -----

// expected-error @below {{has more than one '?'}}
func.func @f(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  return %x : tensor<?x?xf32>
}

// -----

func.func @f(%v: tensor<8xf32>) -> tensor<?x8xf32> {
  // expected-error @below {{cannot derive the '?'}}
  %0 = kernel.broadcast %v : (tensor<8xf32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

!x = tensor<?x8xf32>
func.func @f(%x: !x) -> !x {
  %q, %s = kernel.quantize %x block(128, 1) : (!x) -> (tensor<?x8xf8E5M2>, !x)
  // expected-error @below {{cannot be both a number of elements and a number of blocks}}
  %0 = arith.addf %x, %s : !x
  return %0 : !x
}

// -----

// expected-error @below {{two buffers of @f are named 'x'}}
func.func @f(%x: tensor<4x8xf32>) -> (tensor<4x8xf32> {kernel.name = "x"}) {
  return %x : tensor<4x8xf32>
}

// -----

// expected-error @below {{two buffers of @f are named 'out0'}}
func.func @f(%out0: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  return %out0 : tensor<4x8xf32>
}

// -----

// expected-error @below {{there is no such argument; did you mean 'x'?}}
func.func @f(%x: tensor<4x8xf32>) -> (tensor<4x8xf32> {kernel.overwrites = "X"}) {
  return %x : tensor<4x8xf32>
}

// -----

// expected-error @below {{another result does}}
func.func @f(%x: tensor<4x8xf32>) -> (tensor<4x8xf32> {kernel.overwrites = "x"}, tensor<4x8xf32> {kernel.overwrites = "x"}) {
  return %x, %x : tensor<4x8xf32>, tensor<4x8xf32>
}

// -----

// expected-error @below {{differ in shape or element size}}
func.func @f(%x: tensor<4x8xbf16>, %y: tensor<4x8xf32>) -> (tensor<4x8xf32> {kernel.overwrites = "x"}) {
  return %y : tensor<4x8xf32>
}

// -----

// expected-error @below {{their layouts differ}}
func.func @f(%x: tensor<4x8xf32> {kernel.layout = #kernel.layout<col_major>}) -> (tensor<4x8xf32> {kernel.overwrites = "x"}) {
  return %x : tensor<4x8xf32>
}

// -----

// expected-error @below {{returns nothing}}
func.func @f() {
  return
}

// -----

// expected-error @below {{has several blocks}}
func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  return %x : tensor<4x8xf32>
^other:
  return %x : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{@f calls itself}}
  %0 = call @f(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

// expected-error @below {{@g has no body}}
func.func private @g(tensor<4x8xf32>) -> tensor<4x8xf32>
func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = call @g(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

// expected-error @below {{has no entry}}
module {}

// -----

// expected-error @below {{has 'arith.constant' outside them}}
%0 = arith.constant 1.0 : f32

// -----

!x = tensor<?x8xf32>
// expected-error @below {{the '?' of one counts blocks of the other's}}
func.func @f(%x: !x) -> (!x {kernel.overwrites = "x"}) {
  %q, %s = kernel.quantize %x block(128, 1) : (!x) -> (tensor<?x8xf8E5M2>, !x)
  return %s : !x
}
