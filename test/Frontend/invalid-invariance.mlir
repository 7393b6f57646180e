// RUN: kernel-opt %s --split-input-file --kernel-verify-program --verify-diagnostics -o /dev/null

// expected-error @below {{'kernel.batch_invariant' takes no value, but has false}}
func.func @f(%x: tensor<?x8xf32>) -> tensor<?x8xf32> attributes {kernel.batch_invariant = false} {
  return %x : tensor<?x8xf32>
}

// -----

func.func @f(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @below {{'kernel.batch_invariant' belongs on a function}}
  %y = arith.negf %x {kernel.batch_invariant} : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// expected-error @below {{did you mean 'kernel.batch_invariant'?}}
func.func @f(%x: tensor<?x8xf32>) -> tensor<?x8xf32> attributes {batch_invariant} {
  return %x : tensor<?x8xf32>
}

// -----

// expected-note @below {{@f is batch-invariant}}
func.func @f(%x: tensor<?x8xf32>) -> tensor<8xf32> attributes {kernel.batch_invariant} {
  // expected-error @below {{'kernel.sum_rows' mixes rows, which kernel.batch_invariant must keep apart: it sums over them}}
  %y = kernel.sum_rows %x : (tensor<?x8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

!q = tensor<?x128xf8E4M3FN>
// expected-note @below {{@f is batch-invariant}}
func.func @f(%x: tensor<?x128xf32>) -> !q attributes {kernel.batch_invariant} {
  // expected-error @below {{'kernel.quantize' mixes rows, which kernel.batch_invariant must keep apart: it shares a scale}}
  %q, %s = kernel.quantize %x block(all, all) : (tensor<?x128xf32>) -> (!q, tensor<1x1xf32>)
  return %q : !q
}

// -----

!q = tensor<128x?xf8E4M3FN>
// expected-note @below {{@f is batch-invariant}}
func.func @f(%x: tensor<?x128xf32>) -> !q attributes {kernel.batch_invariant} {
  %t = kernel.transpose %x : (tensor<?x128xf32>) -> tensor<128x?xf32>
  // expected-error @below {{it shares a scale among several rows}}
  %q, %s = kernel.quantize %t block(1, 128) : (tensor<128x?xf32>) -> (!q, tensor<128x?xf32>)
  return %q : !q
}

// -----

!q = tensor<256x128xf8E4M3FN>
// expected-note @below {{without a '?' its rows are those of its first result}}
func.func @f(%x: tensor<256x128xf32>) -> !q attributes {kernel.batch_invariant} {
  // expected-error @below {{it shares a scale among several rows}}
  %q, %s = kernel.quantize %x block(128, 1) : (tensor<256x128xf32>) -> (!q, tensor<2x128xf32>)
  return %q : !q
}

// -----

!x = tensor<?x64xbf16>
// expected-note @below {{@f is batch-invariant}}
func.func @f(%x: !x, %dy: !x) -> tensor<64x64xf32> attributes {kernel.batch_invariant} {
  %t = kernel.transpose %dy : (!x) -> tensor<64x?xbf16>
  // expected-error @below {{'kernel.matmul' mixes rows, which kernel.batch_invariant must keep apart: they are the K}}
  %dw = kernel.matmul %t, %x : (tensor<64x?xbf16>, !x) -> tensor<64x64xf32>
  return %dw : tensor<64x64xf32>
}

// -----

func.func private @part(%x: tensor<?x8xf32>) -> tensor<?x8xf32> attributes {kernel.batch_invariant} {
  return %x : tensor<?x8xf32>
}
// expected-error @below {{@f uses @part, which has kernel.batch_invariant; give @f that attribute too}}
func.func @f(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %y = call @part(%x) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// These are valid: a weight's blocks, tokens as columns, an op that leads to no result, and a plain caller of an entry.
!x = tensor<?x128xbf16>
!w = tensor<128x128xbf16>
!q = tensor<128x128xf8E4M3FN>
func.func @f(%x: !x, %w: !w) -> tensor<128x?xf32> attributes {kernel.batch_invariant} {
  %q, %s = kernel.quantize %w block(128, 128) : (!w) -> (!q, tensor<1x1xf32>)
  %rounded = kernel.dequantize %q, %s block(128, 128) : (!q, tensor<1x1xf32>) -> !w
  %unused = kernel.sum_rows %x : (!x) -> tensor<128xf32>
  %t = kernel.transpose %x : (!x) -> tensor<128x?xbf16>
  %y = kernel.matmul %rounded, %t : (!w, tensor<128x?xbf16>) -> tensor<128x?xf32>
  return %y : tensor<128x?xf32>
}
func.func @g(%x: !x, %w: !w) -> tensor<128x?xf32> {
  %y = call @f(%x, %w) : (!x, !w) -> tensor<128x?xf32>
  return %y : tensor<128x?xf32>
}
