// RUN: kernel-opt %s --split-input-file --verify-diagnostics --kernel-verify-program

func.func @f(%x: tensor<?x64xbf16>) {
  // expected-error @+1 {{'kernel.split' expects the parts' columns to add up to the 64 of x, not 48}}
  %a, %b = kernel.split %x : (tensor<?x64xbf16>) -> (tensor<?x32xbf16>, tensor<?x16xbf16>)
  return
}

// -----

func.func @f(%x: tensor<?x64xbf16>) {
  // expected-error @+1 {{its parts must be equally wide}}
  %a, %b = kernel.split %x interleaved : (tensor<?x64xbf16>) -> (tensor<?x48xbf16>, tensor<?x16xbf16>)
  return
}

// -----

func.func @f(%x: tensor<4x?xbf16>) {
  // expected-error @+1 {{expects a static number of columns}}
  %y = kernel.concat %x, %x : (tensor<4x?xbf16>, tensor<4x?xbf16>) -> tensor<4x?xbf16>
  return
}

// -----

func.func @f(%a: tensor<4x8xbf16>, %b: tensor<5x8xbf16>) {
  // expected-error @+1 {{expects part 2 to be 'tensor<4x8xbf16>' (the rows of y)}}
  %y = kernel.concat %a, %b : (tensor<4x8xbf16>, tensor<5x8xbf16>) -> tensor<4x16xbf16>
  return
}

// -----

func.func @f(%a: tensor<4x8xbf16>, %b: tensor<4x8xf16>) {
  // expected-error @+1 {{expects part 2 to hold 'bf16' like y}}
  %y = kernel.concat %a, %b : (tensor<4x8xbf16>, tensor<4x8xf16>) -> tensor<4x16xbf16>
  return
}

// -----

func.func @f(%x: tensor<4x8xi64>) {
  // expected-error @+1 {{moves floats and quantized codes, not 'i64'}}
  %y = kernel.concat %x, %x : (tensor<4x8xi64>, tensor<4x8xi64>) -> tensor<4x16xi64>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs the option 'kind', as in kind(silu)}}
  %y = kernel.activation %x : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %dy: tensor<4x9xf32>) {
  // expected-error @+1 {{expects dy to be 'tensor<4x8xf32>'}}
  %y = kernel.activation_backward %dy, %x kind(relu) : (tensor<4x9xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

!x = tensor<?x96xbf16>
func.func @f(%x: !x, %table: tensor<9x64xf32>, %at: tensor<?xi64>) {
  // expected-error @+1 {{expects head(64) to divide the columns}}
  %y = kernel.rope %x, %table, %at head(64) : (!x, tensor<9x64xf32>, tensor<?xi64>) -> !x
  return
}

// -----

!x = tensor<?x96xbf16>
func.func @f(%x: !x, %table: tensor<9x64xf32>, %at: tensor<?xi64>) {
  // expected-error @+1 {{expects head(0) to be an even number from 2 to 1024}}
  %y = kernel.rope %x, %table, %at head(0) : (!x, tensor<9x64xf32>, tensor<?xi64>) -> !x
  return
}

// -----

!x = tensor<?x96xbf16>
func.func @f(%x: !x, %table: tensor<9x64xf32>, %at: tensor<?xi64>) {
  // expected-error @+1 {{R/2 cosines and then R/2 sines, with R at most 48}}
  %y = kernel.rope %x, %table, %at head(48) : (!x, tensor<9x64xf32>, tensor<?xi64>) -> !x
  return
}

// -----

!x = tensor<?x96xbf16>
func.func @f(%x: !x, %table: tensor<9x48xf32>, %at: tensor<?x1xi64>) {
  // expected-error @+1 {{expects the positions to be 'tensor<?xi64>' (one for each row of x)}}
  %y = kernel.rope %x, %table, %at head(48) : (!x, tensor<9x48xf32>, tensor<?x1xi64>) -> !x
  return
}

// -----

!x = tensor<?x128xbf16>
!cache = tensor<4x2x16x64xbf16>
func.func @f(%x: !x, %cache: !cache, %slots: tensor<?xi32>) {
  // expected-error @+1 {{add heads_first if heads come before tokens}}
  %y = kernel.cache_write %x, %cache, %slots : (!x, !cache, tensor<?xi32>) -> !cache
  return
}

// -----

!x = tensor<?x128xbf16>
!cache = tensor<4x16x2x64xbf16>
func.func @f(%x: !x, %cache: !cache, %slots: tensor<?xi32>) {
  // expected-error @+1 {{expects a cache of the static shape [pages, 2, tokens, heads, head size]}}
  %y = kernel.cache_write %x, %x, %cache, %slots : (!x, !x, !cache, tensor<?xi32>) -> !cache
  return
}

// -----

!x = tensor<?x128xbf16>
!cache = tensor<4x16x2x64xf8E4M3FN>
func.func @f(%x: !x, %cache: !cache, %slots: tensor<?xi32>) {
  // expected-error @+1 {{convert it first, with arith.truncf or kernel.quantize_static}}
  %y = kernel.cache_write %x, %cache, %slots : (!x, !cache, tensor<?xi32>) -> !cache
  return
}

// -----

!x = tensor<?x128xbf16>
!cache = tensor<4x16x2x64xbf16>
func.func @f(%x: !x, %cache: !cache, %slots: tensor<?xi32>) -> !cache {
  // expected-error @+1 {{needs its result to be returned, once, and used by no other op}}
  %y = kernel.cache_write %x, %cache, %slots : (!x, !cache, tensor<?xi32>) -> !cache
  %z = kernel.cache_write %x, %y, %slots : (!x, !cache, tensor<?xi32>) -> !cache
  return %z : !cache
}

// -----

!x = tensor<?x128xbf16>
!cache = tensor<4x16x2x64xbf16>
func.func @f(%x: !x, %cache: !cache, %slots: tensor<?xi32>) -> (!cache, !cache) {
  // expected-error @+1 {{needs a cache that is an entry's argument, and that no other op uses}}
  %y = kernel.cache_write %x, %cache, %slots : (!x, !cache, tensor<?xi32>) -> !cache
  return %y, %cache : !cache, !cache
}

// -----

!x = tensor<?x128xbf16>
!cache = tensor<4x16x2x64xbf16>
func.func @f(%x: !x, %keys: !cache, %values: !cache, %slots: tensor<?xi32>) -> (!cache {kernel.overwrites = "values"}) {
  // expected-error @+1 {{gives 'out0', which can overwrite only its own cache}}
  %y = kernel.cache_write %x, %keys, %slots : (!x, !cache, tensor<?xi32>) -> !cache
  return %y : !cache
}

// -----

func.func @f(%v: tensor<3x1x64xf32>) {
  // expected-error @+1 {{expects each size of 'tensor<3x1x64xf32>' to be 1 or that of 'tensor<2x5x64xf32>'}}
  %y = kernel.broadcast %v : (tensor<3x1x64xf32>) -> tensor<2x5x64xf32>
  return
}
