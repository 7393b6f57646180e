// Any function that keeps rows apart, in each form of `experts`.
// RUN: kernel-run %s --backend sim --random --rows 37 --check | FileCheck %s --implicit-check-not=checked --implicit-check-not=CHECKED
// RUN: kernel-run %s --backend sim --random --rows 9 --check --target sm_80 --entry biased | FileCheck %s
// RUN: kernel-run %s --backend sim --random --rows 9 --check --target sm_89 --entry slabs | FileCheck %s
// CHECK: out0: ok

// The rows past a slab's count need not be those of an expected file.
// RUN: kernel-run %s --backend reference --random --rows 9 --entry slabs --outputs %t
// RUN: kernel-run %s --backend sim --random --rows 9 --entry slabs --expect %t
// RUN: kernel-run %s --backend sim --random --rows 9 --entry slabs --expect %t --tolerance 0.01
// RUN: not kernel-run %s --backend sim --random --rows 9 --entry slabs --expect %t --seed 1

#col = #kernel.layout<col_major>
!x = tensor<?x64xbf16>
!ids = tensor<?x2xi32>
!p = tensor<?x2xf32>

// As in gpt-oss: biases, a clamped activation, and a width that is no multiple of a tile.
!h = tensor<?x72xbf16>
func.func private @with_biases(%x: !x, %gate: tensor<64x72xbf16>, %up: tensor<64x72xbf16>, %b_up: tensor<72xbf16>,
                               %down: tensor<72x64xbf16>, %b_down: tensor<64xbf16>) -> !x {
  %g = kernel.matmul %x, %gate : (!x, tensor<64x72xbf16>) -> !h
  %u = kernel.matmul %x, %up : (!x, tensor<64x72xbf16>) -> !h
  %bu = kernel.broadcast %b_up : (tensor<72xbf16>) -> !h
  %ub = arith.addf %u, %bu : !h
  %h = kernel.gated_act %g, %ub activation(silu) limit(7.0) alpha(1.702) up_offset(1.0) : (!h, !h) -> !h
  %d = kernel.matmul %h, %down : (!h, tensor<72x64xbf16>) -> !x
  %bd = kernel.broadcast %b_down : (tensor<64xbf16>) -> !x
  %y = arith.addf %d, %bd : !x
  return %y : !x
}
func.func @biased(%x: !x, %logits: tensor<?x6xbf16>, %gate: tensor<6x64x72xbf16>, %up: tensor<6x64x72xbf16>,
                  %b_up: tensor<6x72xbf16>, %down: tensor<6x72x64xbf16>, %b_down: tensor<6x64xbf16>) -> !x {
  %ids, %p = kernel.route %logits top(2) score(softmax) normalize : (tensor<?x6xbf16>) -> (!ids, !p)
  %y = kernel.experts @with_biases(%x, %gate, %up, %b_up, %down, %b_down) ids(%ids) weights(%p)
      : (!x, tensor<6x64x72xbf16>, tensor<6x64x72xbf16>, tensor<6x72xbf16>, tensor<6x72x64xbf16>, tensor<6x64xbf16>, !ids, !p) -> !x
  return %y : !x
}

// As in Nemotron-H, in f16, for the second of three GPUs.
!f = tensor<?x64xf16>
!wf = tensor<64x64xf16>
!wfs = tensor<3x64x64xf16>
func.func private @squared(%x: !f, %up: !wf, %down: !wf) -> !f {
  %u = kernel.matmul %x, %up : (!f, !wf) -> !f
  %h = kernel.gated_act %u, %u activation(relu) : (!f, !f) -> !f
  %y = kernel.matmul %h, %down : (!f, !wf) -> !f
  return %y : !f
}
func.func @ungated(%x: !f, %logits: tensor<?x9xf32>, %up: !wfs {kernel.layout = #col}, %down: !wfs {kernel.layout = #col})
    -> tensor<?x64xf32> {
  %ids, %p = kernel.route %logits top(2) score(sigmoid) : (tensor<?x9xf32>) -> (!ids, !p)
  %y = kernel.experts @squared(%x, %up, %down) ids(%ids) weights(%p) first(3) : (!f, !wfs, !wfs, !ids, !p) -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// A scale for each row, and one for each of a weight's columns.
!q = tensor<?x64xf8E4M3FN>
!wq = tensor<64x64xf8E4M3FN>
func.func private @scaled(%q: !q, %s: tensor<?x1xf32>, %w: !wq, %sw: tensor<1x64xf32>) -> !x {
  %y = kernel.scaled_matmul %q scale(%s) block(1, all), %w scale(%sw) block(all, 1)
      : (!q, tensor<?x1xf32>, !wq, tensor<1x64xf32>) -> !x
  return %y : !x
}
func.func private @quantizing(%x: !x, %w: !wq, %sw: tensor<1x64xf32>) -> !x {
  %q, %s = kernel.quantize %x block(1, all) : (!x) -> (!q, tensor<?x1xf32>)
  %y = call @scaled(%q, %s, %w, %sw) : (!q, tensor<?x1xf32>, !wq, tensor<1x64xf32>) -> !x
  return %y : !x
}
!wqs = tensor<4x64x64xf8E4M3FN>
!sws = tensor<4x1x64xf32>
func.func @rowwise(%x: !x, %w: !wqs {kernel.layout = #col}, %sw: !sws, %ids: tensor<?x2xi64>, %p: !p) -> !x {
  %y = kernel.experts @quantizing(%x, %w, %sw) ids(%ids) weights(%p) : (!x, !wqs, !sws, tensor<?x2xi64>, !p) -> !x
  return %y : !x
}
func.func @slabs(%q: tensor<4x?x64xf8E4M3FN>, %s: tensor<4x?x1xf32> {kernel.layout = #col}, %w: !wqs {kernel.layout = #col},
                 %sw: !sws, %n: tensor<4xi32>) -> tensor<4x?x64xbf16> {
  %y = kernel.experts @scaled(%q, %s, %w, %sw) counts(%n)
      : (tensor<4x?x64xf8E4M3FN>, tensor<4x?x1xf32>, !wqs, !sws, tensor<4xi32>) -> tensor<4x?x64xbf16>
  return %y : tensor<4x?x64xbf16>
}

func.func private @norm(%x: !x, %w: tensor<64xf32>) -> !x {
  %y = kernel.rms_norm %x, %w eps(1.0e-6) : (!x, tensor<64xf32>) -> !x
  return %y : !x
}
func.func @no_product(%x: !x, %w: tensor<5x64xf32>, %ids: !ids, %p: !p) -> !x {
  %once = kernel.experts @norm(%x, %w) ids(%ids) weights(%p) : (!x, tensor<5x64xf32>, !ids, !p) -> !x
  %y = kernel.experts @norm(%once, %w) ids(%ids) weights(%p) : (!x, tensor<5x64xf32>, !ids, !p) -> !x
  return %y : !x
}

// A tile has more rows than there are.
!one = tensor<1x64xbf16>
func.func @one_token(%x: !one, %w: tensor<5x64xf32>, %ids: tensor<1x2xi32>, %p: tensor<1x2xf32>) -> !one {
  %y = kernel.experts @norm(%x, %w) ids(%ids) weights(%p) {kernel.schedule = #kernel.tiling<vector = [1, 8], lanes = [4, 8]>}
      : (!one, tensor<5x64xf32>, tensor<1x2xi32>, tensor<1x2xf32>) -> !one
  return %y : !one
}

// The GPU suite gives these two offsets past 2^32.
!y = tensor<?x256xbf16>
func.func private @linear(%x: !x, %w: tensor<64x256xbf16>) -> !y {
  %y = kernel.matmul %x, %w : (!x, tensor<64x256xbf16>) -> !y
  return %y : !y
}
!ws = tensor<3x64x256xbf16>
func.func @many_slots(%x: !x, %w: !ws, %ids: tensor<?x8xi32>, %p: tensor<?x8xf32>) -> !y {
  %y = kernel.experts @linear(%x, %w) ids(%ids) weights(%p) : (!x, !ws, tensor<?x8xi32>, tensor<?x8xf32>) -> !y
  return %y : !y
}
func.func @far_apart(%x: !x, %w: !ws {kernel.layout = #kernel.layout<row_major, strided>}, %ids: !ids, %p: !p) -> !y {
  %y = kernel.experts @linear(%x, %w) ids(%ids) weights(%p) : (!x, !ws, !ids, !p) -> !y
  return %y : !y
}
