// Joined weights of 4 bits are cut as codes, so the main loop still decodes them.
// RUN: kernel-run %s --backend sim --random --rows 3 --sms 6 --check | FileCheck %s --implicit-check-not=FAILED
// RUN: kernel-run %s --backend sim --random --rows 3 --check --entry heads_of_96 --target sm_80
// CHECK: interleaved: out0: ok

#col = #kernel.layout<col_major>
#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<?x256xbf16>
!w = tensor<256x256xbf16>
!int4 = tensor<256x256xui4>
!scales = tensor<2x256xbf16>
!zeros = tensor<2x256xui4>
!q = tensor<?x128xbf16>
!kv = tensor<?x64xbf16>
!table = tensor<9x64xbf16>
!places = tensor<?xi32>
!cache = tensor<2x2x4x1x64xbf16>

func.func @qkv(%x: !x, %codes: !int4 {kernel.layout = #codes}, %s: !scales {kernel.layout = #scales},
               %z: !zeros {kernel.layout = #scales}, %table: !table, %positions: !places, %slots: !places,
               %cache: !cache) -> (!q, !cache) attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %codes, %s block(128, 1) zero(%z) : (!int4, !scales, !zeros) -> !w
  %all = kernel.matmul %x, %w : (!x, !w) -> !x
  %q0, %k0, %v = kernel.split %all : (!x) -> (!q, !kv, !kv)
  %q1 = kernel.rms_norm %q0 eps(1.0e-6) group(64) : (!q) -> !q
  %q = kernel.rope %q1, %table, %positions head(64) : (!q, !table, !places) -> !q
  %k = kernel.rope %k0, %table, %positions head(64) interleaved : (!kv, !table, !places) -> !kv
  %new = kernel.cache_write %k, %v, %cache, %slots : (!kv, !kv, !cache, !places) -> !cache
  return %q, %new : !q, !cache
}

// Three warpgroups hold two heads. Their tiles straddle the blocks of scales, and the last is half empty.
!wide = tensor<?x480xbf16>
func.func @heads_of_96(%x: !x, %codes: tensor<256x480xf8E4M3FN> {kernel.layout = #col}, %s: tensor<2x4xf32>,
                       %table: tensor<9x96xbf16>, %positions: !places) -> !wide attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %codes, %s block(128, 128) : (tensor<256x480xf8E4M3FN>, tensor<2x4xf32>) -> tensor<256x480xbf16>
  %q0 = kernel.matmul %x, %w : (!x, tensor<256x480xbf16>) -> !wide
  %q1 = kernel.rms_norm %q0 eps(1.0e-6) group(96) : (!wide) -> !wide
  %q = kernel.rope %q1, %table, %positions head(96) : (!wide, tensor<9x96xbf16>, !places) -> !wide
  return %q : !wide
}

!half = tensor<256x128xbf16>
func.func @halves(%x: !x, %codes: !int4 {kernel.layout = #col}, %s: !scales) -> !q
    attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %codes, %s block(128, 1) : (!int4, !scales) -> !w
  %w_gate, %w_up = kernel.split %w : (!w) -> (!half, !half)
  %gate = kernel.matmul %x, %w_gate : (!x, !half) -> !q
  %up = kernel.matmul %x, %w_up : (!x, !half) -> !q
  %h = kernel.gated_act %gate, %up activation(silu) : (!q, !q) -> !q
  return %h : !q
}

!stored = tensor<256x2xbf16>
func.func @transposed(%x: !x, %codes: !int4, %s: !stored) -> !q attributes {kernel.max_launches = 1} {
  %rows = kernel.dequantize %codes, %s block(1, 128) : (!int4, !stored) -> !w
  %w = kernel.transpose %rows : (!w) -> !w
  %both = kernel.matmul %x, %w : (!x, !w) -> !x
  %gate, %up = kernel.split %both : (!x) -> (!q, !q)
  %h = kernel.gated_act %gate, %up activation(silu) : (!q, !q) -> !q
  return %h : !q
}

!fp4 = tensor<256x256xf4E2M1FN>
!powers = tensor<8x256xf8E8M0FNU>
func.func @interleaved(%x: !x, %codes: !fp4 {kernel.layout = #col}, %s: !powers {kernel.layout = #col}) -> !q
    attributes {kernel.max_launches = 1} {
  %w = kernel.dequantize %codes, %s block(32, 1) : (!fp4, !powers) -> !w
  %both = kernel.matmul %x, %w : (!x, !w) -> !x
  %gate, %up = kernel.split %both interleaved : (!x) -> (!q, !q)
  %h = kernel.gated_act %gate, %up activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) : (!q, !q) -> !q
  return %h : !q
}

// Two teams share K, and each exchanges its own copy of the pairs through shared memory.
func.func @teams(%x: !x, %codes: !int4 {kernel.layout = #codes}, %s: !scales {kernel.layout = #scales},
                 %table: tensor<9x32xbf16>, %positions: !places) -> !x {
  %w = kernel.dequantize %codes, %s block(128, 1) : (!int4, !scales) -> !w
  %p = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [8, 64], warpgroups = 2, swapped = true, depth = 2>}
      : (!x, !w) -> !x
  %y = kernel.rope %p, %table, %positions head(64) : (!x, tensor<9x32xbf16>, !places) -> !x
  return %y : !x
}
