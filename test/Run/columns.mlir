// Splits, concats, broadcasts, RoPE and the cache without a GEMM. Each entry states its launches.
// RUN: kernel-run %s --backend sim --random --rows 5 --check --in-place | FileCheck %s --implicit-check-not=FAILED
// RUN: kernel-run %s --backend sim --random --rows 3 --check --entry around_attention --shift 1 --target sm_89
// RUN: kernel-run %s --backend sim --random --rows 0 --check --entry around_attention
// RUN: kernel-run %s --backend sim --random --rows 3 --check --entry one_column --no-fuse
// CHECK: gemma_norms: out1: ok

!q = tensor<?x256xbf16>
!kv = tensor<?x128xbf16>
!qkv = tensor<?x512xbf16>
!w = tensor<64xbf16>
!table = tensor<50x64xbf16>
!places = tensor<?xi64>
!cache = tensor<3x4x2x64xbf16>
!codes = tensor<3x2x4x64xf8E4M3FN>

func.func @around_attention(%qkv: !qkv, %wq: !w, %wk: !w, %table: !table, %positions: !places, %slots: !places,
                            %keys: !cache, %values: !codes, %scale: tensor<1x1xf32>)
    -> (!q, !cache {kernel.overwrites = "keys"}, !codes {kernel.overwrites = "values"})
    attributes {kernel.max_launches = 1} {
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!q, !kv, !kv)
  %q1 = kernel.rms_norm %q0, %wq eps(1.0e-6) group(64) : (!q, !w) -> !q
  %k1 = kernel.rms_norm %k0, %wk eps(1.0e-6) group(64) : (!kv, !w) -> !kv
  %q = kernel.rope %q1, %table, %positions head(64) : (!q, !table, !places) -> !q
  %k = kernel.rope %k1, %table, %positions head(64) round_products : (!kv, !table, !places) -> !kv
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %v8 = kernel.quantize_static %v, %scale : (!kv, tensor<1x1xf32>) -> tensor<?x128xf8E4M3FN>
  %new_values = kernel.cache_write %v8, %values, %slots heads_first
      : (tensor<?x128xf8E4M3FN>, !codes, !places) -> !codes
  return %q, %new_keys, %new_values : !q, !cache, !codes
}

func.func @rope_in_place(%qkv: !qkv, %table: tensor<50x32xf32>, %positions: tensor<?xi32>)
    -> (!qkv {kernel.overwrites = "qkv"}) attributes {kernel.max_launches = 1} {
  %q0, %k0, %v = kernel.split %qkv : (!qkv) -> (!q, !kv, !kv)
  %q = kernel.rope %q0, %table, %positions head(128) interleaved : (!q, tensor<50x32xf32>, tensor<?xi32>) -> !q
  %k = kernel.rope %k0, %table, %positions head(128) : (!kv, tensor<50x32xf32>, tensor<?xi32>) -> !kv
  %y = kernel.concat %q, %k, %v : (!q, !kv, !kv) -> !qkv
  return %y : !qkv
}

!heads = tensor<2x?x192xf16>
!both = tensor<6x2x2x2x96xf16>
func.func @one_cache(%k0: !heads, %v: !heads, %table: tensor<9x72xf16>, %positions: tensor<2x?xi64>,
                     %slots: tensor<2x?xi32>, %cache: !both) -> !both attributes {kernel.max_launches = 1} {
  %k = kernel.rope %k0, %table, %positions head(96) : (!heads, tensor<9x72xf16>, tensor<2x?xi64>) -> !heads
  %new = kernel.cache_write %k, %v, %cache, %slots : (!heads, !heads, !both, tensor<2x?xi32>) -> !both
  return %new : !both
}

// The norm needs whole rows, so it stores the parts itself.
func.func @split_of_norm(%x: tensor<?x100xf32>)
    -> (tensor<?x36xf32>, tensor<?x64xf32> {kernel.layout = #kernel.layout<col_major>})
    attributes {kernel.max_launches = 1} {
  %n = kernel.rms_norm %x eps(1.0e-6) : (tensor<?x100xf32>) -> tensor<?x100xf32>
  %a, %b = kernel.split %n : (tensor<?x100xf32>) -> (tensor<?x36xf32>, tensor<?x64xf32>)
  return %a, %b : tensor<?x36xf32>, tensor<?x64xf32>
}

func.func @norm_of_concat(%a: !q, %b: tensor<?x24xbf16>) -> tensor<?x280xbf16> attributes {kernel.max_launches = 1} {
  %x = kernel.concat %a, %b : (!q, tensor<?x24xbf16>) -> tensor<?x280xbf16>
  %y = kernel.layer_norm %x eps(1.0e-6) : (tensor<?x280xbf16>) -> tensor<?x280xbf16>
  return %y : tensor<?x280xbf16>
}

func.func @concat_of_norms(%a: !q, %b: !kv) -> (tensor<?x384xf8E4M3FN>, tensor<?x384xbf16>)
    attributes {kernel.max_launches = 1} {
  %na = kernel.rms_norm %a eps(1.0e-6) : (!q) -> !q
  %nb = kernel.rms_norm %b eps(1.0e-6) : (!kv) -> !kv
  %x = kernel.concat %na, %nb : (!q, !kv) -> tensor<?x384xbf16>
  %one = arith.constant dense<0.5> : tensor<1x1xf32>
  %y = kernel.quantize_static %x, %one : (tensor<?x384xbf16>, tensor<1x1xf32>) -> tensor<?x384xf8E4M3FN>
  return %y, %x : tensor<?x384xf8E4M3FN>, tensor<?x384xbf16>
}

func.func @interleaved(%x: !qkv) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>) attributes {kernel.max_launches = 1} {
  %gate, %up = kernel.split %x interleaved : (!qkv) -> (!q, !q)
  %h = kernel.gated_act %gate, %up activation(silu) : (!q, !q) -> !q
  %codes, %scales = kernel.quantize %h block(1, 128) : (!q) -> (tensor<?x256xf8E4M3FN>, tensor<?x2xf32>)
  return %codes, %scales : tensor<?x256xf8E4M3FN>, tensor<?x2xf32>
}

!third = tensor<?x7xf16>
func.func @thirds(%x: tensor<?x21xf16>) -> (!third, !third, !third) attributes {kernel.max_launches = 1} {
  %a, %b, %c = kernel.split %x interleaved : (tensor<?x21xf16>) -> (!third, !third, !third)
  return %a, %b, %c : !third, !third, !third
}

func.func @activations(%dy: !kv, %x: !kv) -> (!kv, !kv) attributes {kernel.max_launches = 1} {
  %y = kernel.activation %x kind(silu) alpha(1.702) : (!kv) -> !kv
  %dx = kernel.activation_backward %dy, %x kind(gelu_erf) : (!kv, !kv) -> !kv
  return %y, %dx : !kv, !kv
}

// Each sample has its own scale and shift.
!batch = tensor<2x?x64xbf16>
!sample = tensor<2x1x64xbf16>
func.func @adaptive_norm(%x: !batch, %modulation: tensor<2x1x128xbf16>) -> !batch attributes {kernel.max_launches = 1} {
  %scale, %shift = kernel.split %modulation : (tensor<2x1x128xbf16>) -> (!sample, !sample)
  %one = arith.constant dense<1.0> : !sample
  %factor = arith.addf %one, %scale : !sample
  %factors = kernel.broadcast %factor : (!sample) -> !batch
  %shifts = kernel.broadcast %shift : (!sample) -> !batch
  %n = kernel.layer_norm %x eps(1.0e-6) : (!batch) -> !batch
  %y = math.fma %n, %factors, %shifts : !batch
  return %y : !batch
}

!by_head = tensor<?x3x40xf32>
func.func @for_each_head(%x: !by_head, %gain: tensor<3x1xf32>,
                         %bias: tensor<3x40xf32> {kernel.layout = #kernel.layout<col_major>},
                         %shared: tensor<?x1x40xf32>) -> !by_head attributes {kernel.max_launches = 1} {
  %gains = kernel.broadcast %gain : (tensor<3x1xf32>) -> !by_head
  %biases = kernel.broadcast %bias : (tensor<3x40xf32>) -> !by_head
  %all = kernel.broadcast %shared : (tensor<?x1x40xf32>) -> !by_head
  %sum = math.fma %x, %gains, %biases : !by_head
  %y = arith.subf %sum, %all : !by_head
  return %y : !by_head
}

// One column of a buffer is no batch's statistics, and may have any layout.
!column = tensor<?x1xbf16>
func.func @one_column(%x: tensor<?x3xbf16> {kernel.layout = #kernel.layout<row_major, strided>}, %y: tensor<?x2xbf16>)
    -> (!column, tensor<?x3xbf16> {kernel.layout = #kernel.layout<row_major, pad = 8>}) {
  %first, %last = kernel.split %x : (tensor<?x3xbf16>) -> (tensor<?x2xbf16>, !column)
  %negated = arith.negf %last : !column
  %joined = kernel.concat %last, %y : (!column, tensor<?x2xbf16>) -> tensor<?x3xbf16>
  return %negated, %joined : !column, tensor<?x3xbf16>
}

// The norm after a block, the residual, and the norm before the next.
func.func @gemma_norms(%block: !q, %x: !q, %post: tensor<256xbf16>, %pre: tensor<256xbf16>)
    -> (!q {kernel.overwrites = "x"}, !q) attributes {kernel.max_launches = 1} {
  %normed = kernel.rms_norm %block, %post eps(1.0e-6) offset(1.0) : (!q, tensor<256xbf16>) -> !q
  %sum = arith.addf %x, %normed : !q
  %next = kernel.rms_norm %sum, %pre eps(1.0e-6) offset(1.0) : (!q, tensor<256xbf16>) -> !q
  return %sum, %next : !q, !q
}
