// Joined and separate projections, with per-head norms, RoPE and the cache in the GEMM's epilogue. Written schedules
// force each way in which partners meet: registers, lanes and shared memory.
// RUN: kernel-run %s --backend sim --random --rows 70 --sms 6 --check | FileCheck %s --implicit-check-not=FAILED
// RUN: kernel-run %s --backend sim --random --rows 5 --check --entry separate --target sm_80
// CHECK: interleaved_weights: out0: ok

#col = #kernel.layout<col_major>
!x = tensor<?x256xbf16>
!kv = tensor<?x128xbf16>
!places = tensor<?xi64>
!head = tensor<128xbf16>
!table = tensor<90x128xbf16>
!cache = tensor<10x8x1x128xbf16>

func.func private @finish(%all: tensor<?x512xbf16>, %w: !head, %table: !table, %positions: !places) -> (!x, !kv, !kv) {
  %q0, %k0, %v = kernel.split %all : (tensor<?x512xbf16>) -> (!x, !kv, !kv)
  %q1 = kernel.rms_norm %q0, %w eps(1.0e-6) group(128) round_before_weight : (!x, !head) -> !x
  %k1 = kernel.rms_norm %k0, %w eps(1.0e-6) group(128) round_before_weight : (!kv, !head) -> !kv
  %q = kernel.rope %q1, %table, %positions head(128) : (!x, !table, !places) -> !x
  %k = kernel.rope %k1, %table, %positions head(128) : (!kv, !table, !places) -> !kv
  return %q, %k, %v : !x, !kv, !kv
}

!codes = tensor<?x256xf8E4M3FN>
!w8 = tensor<256x512xf8E4M3FN>
func.func @joined_fp8(%a: !codes, %sa: tensor<?x2xf32>, %w: !w8 {kernel.layout = #col}, %s: tensor<2x4xf32>,
                      %norm: !head, %table: !table, %positions: !places, %slots: !places, %keys: !cache,
                      %values: !cache) -> (!x, !cache, !cache) attributes {kernel.max_launches = 1} {
  %all = kernel.scaled_matmul %a scale(%sa) block(1, 128), %w scale(%s) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [16, 128], swapped = true, split = 2>}
      : (!codes, tensor<?x2xf32>, !w8, tensor<2x4xf32>) -> tensor<?x512xbf16>
  %q, %k, %v = call @finish(%all, %norm, %table, %positions)
      : (tensor<?x512xbf16>, !head, !table, !places) -> (!x, !kv, !kv)
  %new_keys = kernel.cache_write %k, %keys, %slots : (!kv, !cache, !places) -> !cache
  %new_values = kernel.cache_write %v, %values, %slots : (!kv, !cache, !places) -> !cache
  return %q, %new_keys, %new_values : !x, !cache, !cache
}

!w = tensor<256x512xbf16>
!both = tensor<10x2x1x8x128xbf16>
func.func @joined_with_bias(%x: !x, %w: !w, %bias: tensor<512xbf16>, %norm: !head, %table: !table, %positions: !places,
                            %slots: !places, %cache: !both) -> (!x, !both) attributes {kernel.max_launches = 1} {
  %product = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 128], multicast = [2, 1], staged = true>}
      : (!x, !w) -> tensor<?x512xbf16>
  %biases = kernel.broadcast %bias : (tensor<512xbf16>) -> tensor<?x512xbf16>
  %all = arith.addf %product, %biases : tensor<?x512xbf16>
  %q, %k, %v = call @finish(%all, %norm, %table, %positions)
      : (tensor<?x512xbf16>, !head, !table, !places) -> (!x, !kv, !kv)
  %new = kernel.cache_write %k, %v, %cache, %slots heads_first : (!kv, !kv, !both, !places) -> !both
  return %q, %new : !x, !both
}

// Heads of 96, of which 48 columns turn.
!q96 = tensor<?x288xbf16>
!k96 = tensor<?x96xbf16>
func.func @separate(%x: !x, %wq: tensor<256x288xbf16> {kernel.layout = #col}, %wk: tensor<256x96xbf16> {kernel.layout = #col},
                    %wv: tensor<256x96xbf16> {kernel.layout = #col}, %table: tensor<90x48xf32>, %positions: !places)
    -> (!q96, !k96, !k96) attributes {kernel.max_launches = 1} {
  %q0 = kernel.matmul %x, %wq {kernel.schedule = #kernel.pipeline<tile = [64, 192]>} : (!x, tensor<256x288xbf16>) -> !q96
  %k0 = kernel.matmul %x, %wk : (!x, tensor<256x96xbf16>) -> !k96
  %v = kernel.matmul %x, %wv : (!x, tensor<256x96xbf16>) -> !k96
  %q1 = kernel.rms_norm %q0 eps(1.0e-6) group(96) : (!q96) -> !q96
  %q = kernel.rope %q1, %table, %positions head(96) : (!q96, tensor<90x48xf32>, !places) -> !q96
  %k = kernel.rope %k0, %table, %positions head(96) interleaved : (!k96, tensor<90x48xf32>, !places) -> !k96
  return %q, %k, %v : !q96, !k96, !k96
}

func.func @heads_of_256(%x: !x, %w: !w {kernel.layout = #col}, %table: tensor<90x64xbf16>, %positions: !places)
    -> tensor<?x512xbf16> attributes {kernel.max_launches = 1} {
  %q0 = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [32, 256], warpgroups = 2, swapped = true>}
      : (!x, !w) -> tensor<?x512xbf16>
  %q1 = kernel.rms_norm %q0 eps(1.0e-6) group(256) : (tensor<?x512xbf16>) -> tensor<?x512xbf16>
  %q = kernel.rope %q1, %table, %positions head(256) : (tensor<?x512xbf16>, tensor<90x64xbf16>, !places) -> tensor<?x512xbf16>
  return %q : tensor<?x512xbf16>
}

// The lanes trade their sums first. One loop then takes both slices, and skips the second of the last tile.
!q384 = tensor<?x384xbf16>
!by_head = tensor<10x3x8x128xbf16>
func.func @heads_in_slices(%a: !codes, %sa: tensor<?x1xf32>, %w: tensor<256x384xf8E4M3FN> {kernel.layout = #col},
                           %s: tensor<1x384xf32>, %bias: tensor<384xbf16>, %norm: !head, %table: !table,
                           %positions: !places, %slots: !places, %keys: !by_head) -> !by_head
    attributes {kernel.max_launches = 1} {
  %product = kernel.scaled_matmul %a scale(%sa) block(1, all), %w scale(%s) block(all, 1)
      {kernel.schedule = #kernel.pipeline<tile = [64, 256], slices = 2>}
      : (!codes, tensor<?x1xf32>, tensor<256x384xf8E4M3FN>, tensor<1x384xf32>) -> !q384
  %biases = kernel.broadcast %bias : (tensor<384xbf16>) -> !q384
  %k0 = arith.addf %product, %biases : !q384
  %k1 = kernel.rms_norm %k0, %norm eps(1.0e-6) group(128) round_before_weight : (!q384, !head) -> !q384
  %k = kernel.rope %k1, %table, %positions head(128) round_products : (!q384, !table, !places) -> !q384
  %new = kernel.cache_write %k, %keys, %slots heads_first : (!q384, !by_head, !places) -> !by_head
  return %new : !by_head
}

// A joined weight and its scales, in the shapes that PyTorch gives them.
func.func @transposed_fp8(%a: !codes, %sa: tensor<?x1xf32>, %w: tensor<512x256xf8E4M3FN>, %s: tensor<512x1xf32>,
                          %norm: !head, %table: !table, %positions: !places) -> (!x, !kv, !kv)
    attributes {kernel.max_launches = 1} {
  %wt = kernel.transpose %w : (tensor<512x256xf8E4M3FN>) -> !w8
  %st = kernel.transpose %s : (tensor<512x1xf32>) -> tensor<1x512xf32>
  %all = kernel.scaled_matmul %a scale(%sa) block(1, all), %wt scale(%st) block(all, 1)
      {kernel.schedule = #kernel.pipeline<tile = [64, 128]>}
      : (!codes, tensor<?x1xf32>, !w8, tensor<1x512xf32>) -> tensor<?x512xbf16>
  %q, %k, %v = call @finish(%all, %norm, %table, %positions)
      : (tensor<?x512xbf16>, !head, !table, !places) -> (!x, !kv, !kv)
  return %q, %k, %v : !x, !kv, !kv
}

func.func @halves_fp8(%a: !codes, %sa: tensor<?x2xf32>, %w: !w8 {kernel.layout = #col}, %s: tensor<2x4xf32>)
    -> (!codes, tensor<?x2xf32>) attributes {kernel.max_launches = 1} {
  %both = kernel.scaled_matmul %a scale(%sa) block(1, 128), %w scale(%s) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [64, 128], warpgroups = 2, swapped = true>}
      : (!codes, tensor<?x2xf32>, !w8, tensor<2x4xf32>) -> tensor<?x512xbf16>
  %gate, %up = kernel.split %both : (tensor<?x512xbf16>) -> (!x, !x)
  %h = kernel.gated_act %gate, %up activation(silu) : (!x, !x) -> !x
  %q, %sq = kernel.quantize %h block(1, 128) : (!x) -> (!codes, tensor<?x2xf32>)
  return %q, %sq : !codes, tensor<?x2xf32>
}

func.func @interleaved_fp8(%a: !codes, %sa: tensor<?x2xf32>, %w: !w8 {kernel.layout = #col}, %s: tensor<2x4xf32>)
    -> (!codes, tensor<?x2xf32>) attributes {kernel.max_launches = 1} {
  %both = kernel.scaled_matmul %a scale(%sa) block(1, 128), %w scale(%s) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [16, 256], warpgroups = 2, swapped = true>}
      : (!codes, tensor<?x2xf32>, !w8, tensor<2x4xf32>) -> tensor<?x512xbf16>
  %gate, %up = kernel.split %both interleaved : (tensor<?x512xbf16>) -> (!x, !x)
  %h = kernel.gated_act %gate, %up activation(silu) : (!x, !x) -> !x
  %q, %sq = kernel.quantize %h block(1, 128) : (!x) -> (!codes, tensor<?x2xf32>)
  return %q, %sq : !codes, tensor<?x2xf32>
}

!half = tensor<256x256xbf16>
func.func @concat_of_weights(%x: !x, %wq: !half, %wk: tensor<256x128xbf16>) -> tensor<?x384xbf16>
    attributes {kernel.max_launches = 1} {
  %w = kernel.concat %wq, %wk : (!half, tensor<256x128xbf16>) -> tensor<256x384xbf16>
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [64, 64]>}
      : (!x, tensor<256x384xbf16>) -> tensor<?x384xbf16>
  return %y : tensor<?x384xbf16>
}

// As gpt-oss stores them: even columns are the gate's.
func.func @interleaved_weights(%x: !x, %w: !w, %bias: tensor<512xbf16>) -> !x attributes {kernel.max_launches = 1} {
  %w_gate, %w_up = kernel.split %w interleaved : (!w) -> (!half, !half)
  %b_gate, %b_up = kernel.split %bias interleaved : (tensor<512xbf16>) -> (tensor<256xbf16>, tensor<256xbf16>)
  %g0 = kernel.matmul %x, %w_gate {kernel.schedule = #kernel.pipeline<tile = [64, 128]>} : (!x, !half) -> !x
  %bg = kernel.broadcast %b_gate : (tensor<256xbf16>) -> !x
  %g = arith.addf %g0, %bg : !x
  %u0 = kernel.matmul %x, %w_up {kernel.schedule = #kernel.pipeline<tile = [64, 128]>} : (!x, !half) -> !x
  %bu = kernel.broadcast %b_up : (tensor<256xbf16>) -> !x
  %u = arith.addf %u0, %bu : !x
  %y = kernel.gated_act %g, %u activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) : (!x, !x) -> !x
  return %y : !x
}
