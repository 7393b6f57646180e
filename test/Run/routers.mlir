// The routers of the models that are served, and the edges of `route`.
// RUN: kernel-run %s --backend sim --random --rows 37 --check | FileCheck %s --implicit-check-not=checked --implicit-check-not=CHECKED
// RUN: kernel-opt %s --kernel-fuse | FileCheck %s --check-prefix=FUSED
// CHECK: ok

#col = #kernel.layout<col_major>
!x = tensor<?x64xbf16>

// Ops before and after it share its launch.
// FUSED-LABEL: @fused
// FUSED: kernel.fusion
// FUSED-NOT: kernel.fusion
// FUSED: return
func.func @fused(%l: tensor<?x128xbf16>, %by_slot: tensor<8xf32>, %by_row: tensor<?x1xf32>, %by_both: tensor<?x8xf32>)
    -> (tensor<?x8xi32>, tensor<?x8xbf16>) {
  %wide = arith.extf %l : tensor<?x128xbf16> to tensor<?x128xf32>
  %ids, %p = kernel.route %wide top(8) score(softmax) normalize : (tensor<?x128xf32>) -> (tensor<?x8xi32>, tensor<?x8xf32>)
  %a = kernel.broadcast %by_slot : (tensor<8xf32>) -> tensor<?x8xf32>
  %b = kernel.broadcast %by_row : (tensor<?x1xf32>) -> tensor<?x8xf32>
  %pa = arith.mulf %p, %a : tensor<?x8xf32>
  %pb = arith.mulf %pa, %b : tensor<?x8xf32>
  %pc = arith.mulf %pb, %by_both : tensor<?x8xf32>
  %q = arith.truncf %pc : tensor<?x8xf32> to tensor<?x8xbf16>
  return %ids, %q : tensor<?x8xi32>, tensor<?x8xbf16>
}

func.func @mixtral(%x: !x, %w: tensor<64x8xbf16> {kernel.layout = #col}) -> (tensor<?x2xi32>, tensor<?x2xf32>) {
  %l = kernel.matmul %x, %w : (!x, tensor<64x8xbf16>) -> tensor<?x8xbf16>
  %ids, %p = kernel.route %l top(2) score(softmax) normalize : (tensor<?x8xbf16>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return %ids, %p : tensor<?x2xi32>, tensor<?x2xf32>
}

func.func @qwen2(%l: tensor<?x60xf16>) -> (tensor<?x4xi32>, tensor<?x4xf16>) {
  %ids, %p = kernel.route %l top(4) score(softmax) : (tensor<?x60xf16>) -> (tensor<?x4xi32>, tensor<?x4xf16>)
  return %ids, %p : tensor<?x4xi32>, tensor<?x4xf16>
}

func.func @deepseek_v3(%x: !x, %w: tensor<64x256xbf16> {kernel.layout = #col}, %b: tensor<256xf32>)
    -> (tensor<?x8xi32>, tensor<?x8xf32>) {
  %l = kernel.matmul %x, %w : (!x, tensor<64x256xbf16>) -> tensor<?x256xf32>
  %ids, %p = kernel.route %l bias(%b) top(8) score(sigmoid) groups(8, 4) normalize times(2.5)
      : (tensor<?x256xf32>, tensor<256xf32>) -> (tensor<?x8xi32>, tensor<?x8xf32>)
  return %ids, %p : tensor<?x8xi32>, tensor<?x8xf32>
}

// A weight in f32, of a width whose rows TMA cannot read.
func.func @glm(%x: !x, %w: tensor<64x20xf32>) -> (tensor<?x20xf32>, tensor<?x4xi32>) {
  %wide = arith.extf %x : !x to tensor<?x64xf32>
  %l = kernel.matmul %wide, %w : (tensor<?x64xf32>, tensor<64x20xf32>) -> tensor<?x20xf32>
  %ids, %p = kernel.route %l top(4) score(sigmoid) : (tensor<?x20xf32>) -> (tensor<?x4xi32>, tensor<?x4xf32>)
  return %l, %ids : tensor<?x20xf32>, tensor<?x4xi32>
}

func.func @f16_by_f32(%x: tensor<5x32xf16>, %w: tensor<32x8xf32> {kernel.layout = #col}) -> tensor<5x8xf32> {
  %l = kernel.matmul %x, %w : (tensor<5x32xf16>, tensor<32x8xf32>) -> tensor<5x8xf32>
  return %l : tensor<5x8xf32>
}

func.func @shared_gate(%x: !x, %w: tensor<64x1xbf16>) -> !x {
  %g = kernel.matmul %x, %w : (!x, tensor<64x1xbf16>) -> tensor<?x1xbf16>
  %rows = kernel.broadcast %g : (tensor<?x1xbf16>) -> !x
  %y = kernel.gated_act %rows, %x activation(sigmoid) round_activation : (!x, !x) -> !x
  return %y : !x
}

func.func @deepseek_v4(%l: tensor<?x384xbf16>, %b: tensor<384xbf16>) -> (tensor<?x6xi32>, tensor<?x6xf32>) {
  %ids, %p = kernel.route %l bias(%b) top(6) score(sqrt_softplus) normalize times(1.5)
      : (tensor<?x384xbf16>, tensor<384xbf16>) -> (tensor<?x6xi32>, tensor<?x6xf32>)
  return %ids, %p : tensor<?x6xi32>, tensor<?x6xf32>
}

func.func @llama4(%l: tensor<?x16xbf16>) -> (tensor<?x1xi32>, tensor<?x1xbf16>) {
  %ids, %p = kernel.route %l top(1) score(sigmoid) : (tensor<?x16xbf16>) -> (tensor<?x1xi32>, tensor<?x1xbf16>)
  return %ids, %p : tensor<?x1xi32>, tensor<?x1xbf16>
}

func.func @widest(%l: tensor<3x896xbf16>) -> (tensor<3x22xi32>, tensor<3x22xf32>) {
  %ids, %p = kernel.route %l top(22) score(sigmoid) normalize : (tensor<3x896xbf16>) -> (tensor<3x22xi32>, tensor<3x22xf32>)
  return %ids, %p : tensor<3x22xi32>, tensor<3x22xf32>
}

// More groups than a warp has lanes, of a size that no layout has, and all through memory the other way round.
func.func @many_groups(%l: tensor<?x120xf32> {kernel.layout = #col})
    -> (tensor<?x5xi32> {kernel.layout = #col}, tensor<5x?xf32>) {
  %ids, %p = kernel.route %l top(5) score(softmax) groups(40, 2) : (tensor<?x120xf32>) -> (tensor<?x5xi32>, tensor<?x5xf32>)
  %t = kernel.transpose %p : (tensor<?x5xf32>) -> tensor<5x?xf32>
  return %ids, %t : tensor<?x5xi32>, tensor<5x?xf32>
}

func.func @all_of_a_batch(%l: tensor<2x?x3xf32>) -> (tensor<2x?x3xi32>, tensor<2x?x3xf32>) {
  %ids, %p = kernel.route %l top(3) score(softmax) : (tensor<2x?x3xf32>) -> (tensor<2x?x3xi32>, tensor<2x?x3xf32>)
  return %ids, %p : tensor<2x?x3xi32>, tensor<2x?x3xf32>
}

func.func @integers(%a: tensor<?x4xi64>, %b: tensor<3x?x5xi32> {kernel.layout = #kernel.layout<row_major, pad = 8>})
    -> (tensor<?x4xi64> {kernel.layout = #col}, tensor<3x?x5xi32>, tensor<2x2xi64>) {
  %c = arith.constant dense<-7> : tensor<2x2xi64>
  return %a, %b, %c : tensor<?x4xi64>, tensor<3x?x5xi32>, tensor<2x2xi64>
}
