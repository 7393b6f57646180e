// RUN: kernel-opt %s --split-input-file --kernel-verify-program --verify-diagnostics

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{only 8 experts: k cannot be above E}}
  %ids, %p = kernel.route %l top(9) score(softmax) : (tensor<?x8xf32>) -> (tensor<?x9xi32>, tensor<?x9xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x64xf32>) {
  // expected-error @below {{the limit of 32 slots}}
  %ids, %p = kernel.route %l top(33) score(softmax) : (tensor<?x64xf32>) -> (tensor<?x33xi32>, tensor<?x33xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{has top(0)}}
  %ids, %p = kernel.route %l top(0) score(softmax) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x1025xf32>) {
  // expected-error @below {{has 1025 experts, past the limit of 1024}}
  %ids, %p = kernel.route %l top(2) score(softmax) : (tensor<?x1025xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<4x?xf32>) {
  // expected-error @below {{needs a static number of experts}}
  %ids, %p = kernel.route %l top(2) score(softmax) : (tensor<4x?xf32>) -> (tensor<4x2xi32>, tensor<4x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<8xf32>) {
  // expected-error @below {{rank 2 or more}}
  %ids, %p = kernel.route %l top(2) score(softmax) : (tensor<8xf32>) -> (tensor<2xi32>, tensor<2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{needs the option 'score'}}
  %ids, %p = kernel.route %l top(2) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{unknown score 'sofmax'}}
  %ids, %p = kernel.route %l top(2) score(sofmax) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{must divide the 8 experts}}
  %ids, %p = kernel.route %l top(2) score(sigmoid) groups(3, 1) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{ranked by its two best experts}}
  %ids, %p = kernel.route %l top(2) score(sigmoid) groups(8, 4) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{can keep only from 1 to 2}}
  %ids, %p = kernel.route %l top(2) score(sigmoid) groups(2, 3) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{the kept groups hold 2 experts, fewer than top(3)}}
  %ids, %p = kernel.route %l top(3) score(sigmoid) groups(4, 1) : (tensor<?x8xf32>) -> (tensor<?x3xi32>, tensor<?x3xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{expects the bias to be 'tensor<8xf32>'}}
  %ids, %p = kernel.route %l bias(%b) top(2) score(sigmoid) : (tensor<?x8xf32>, tensor<4xf32>) -> (tensor<?x2xi32>, tensor<?x2xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{expects the ids to be 'tensor<?x2xi32>'}}
  %ids, %p = kernel.route %l top(2) score(softmax) : (tensor<?x8xf32>) -> (tensor<?x3xi32>, tensor<?x3xf32>)
  return
}

// -----

func.func @f(%l: tensor<?x8xf32>) {
  // expected-error @below {{expects the weights to be 'tensor<?x2xf32>'}}
  %ids, %p = kernel.route %l top(2) score(softmax) : (tensor<?x8xf32>) -> (tensor<?x2xi32>, tensor<?x3xf32>)
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>) {
  // expected-error @below {{takes either ids(%ids) weights(%p), or counts(%n)}}
  %y = kernel.experts @e(%x, %w) ids(%ids)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{is not a function of this program}}
  %y = kernel.experts @g(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<5x8xf32>, tensor<8xf32>) -> tensor<5x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{takes no rows}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{takes no tensor of an expert}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8x?xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{whose argument 1 is}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{must return one matrix of floats}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{takes 3 arguments, but gives it 2}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{with a leading dimension E}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xbf16>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{expects operand 1 to be 'tensor<4x8xf32>'}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xbf16>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<5x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{expects operand 0 to be 'tensor<?x8xf32>'}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<5x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{expects y to be 'tensor<?x8xf32>'}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x9xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<2000x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{has 2000 experts, past the limit of 1024}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<2000x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x33xi32>, %p: tensor<?x33xf32>) {
  // expected-error @below {{has 33 slots, past the limit of 32}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x33xi32>, tensor<?x33xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<5x2xi32>, %p: tensor<5x2xf32>) {
  // expected-error @below {{expects the ids to be 'tensor<?x2xi32>'}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<5x2xi32>, tensor<5x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) {
  // expected-error @below {{has first(-1)}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p) first(-1)
      : (tensor<?x8xf32>, tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<4x?x8xf32>, %w: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @below {{takes first only with ids}}
  %y = kernel.experts @e(%x, %w) counts(%n) first(1)
      : (tensor<4x?x8xf32>, tensor<4x8xf32>, tensor<4xi32>) -> tensor<4x?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<4x?x8xf32>, %w: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @below {{gives slabs of shape [E, M, C]}}
  %y = kernel.experts @e(%x, %w) counts(%n)
      : (tensor<4x?x8xf32>, tensor<4x8xf32>, tensor<4xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<4x?x8xf32>, %w: tensor<4x8xf32>, %n: tensor<5xi32>) {
  // expected-error @below {{expects the counts to be 'tensor<4xi32>'}}
  %y = kernel.experts @e(%x, %w) counts(%n)
      : (tensor<4x?x8xf32>, tensor<4x8xf32>, tensor<5xi32>) -> tensor<4x?x8xf32>
  return
}

// -----

func.func private @e(tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
func.func @f(%x: tensor<4x?x8xf32>, %w: tensor<4x8xf32>, %n: tensor<4xi32>) {
  // expected-error @below {{expects y to hold 'f32'}}
  %y = kernel.experts @e(%x, %w) counts(%n)
      : (tensor<4x?x8xf32>, tensor<4x8xf32>, tensor<4xi32>) -> tensor<4x?x8xbf16>
  return
}

// -----

!x = tensor<?x128xf32>
!q = tensor<?x128xf8E4M3FN>
func.func private @e(%x: !x, %w: tensor<128xf32>) -> !x {
  // expected-error @below {{'kernel.transpose' mixes rows}}
  %t = kernel.transpose %x : (!x) -> tensor<128x?xf32>
  %y = kernel.transpose %t : (tensor<128x?xf32>) -> !x
  return %y : !x
}
func.func @f(%x: !x, %w: tensor<4x128xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) -> !x {
  // expected-note @below {{@e is mapped over experts here}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (!x, tensor<4x128xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !x
  return %y : !x
}

// -----

!x = tensor<?x128xf32>
!q = tensor<?x128xf8E4M3FN>
func.func private @e(%x: !x, %w: tensor<128xf32>) -> !x {
  // expected-error @below {{'kernel.sum_rows' mixes rows}}
  %s = kernel.sum_rows %x : (!x) -> tensor<128xf32>
  %b = kernel.broadcast %s : (tensor<128xf32>) -> !x
  %y = arith.addf %x, %b : !x
  return %y : !x
}
func.func @f(%x: !x, %w: tensor<4x128xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) -> !x {
  // expected-note @below {{@e is mapped over experts here}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (!x, tensor<4x128xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !x
  return %y : !x
}

// -----

!x = tensor<?x128xf32>
!q = tensor<?x128xf8E4M3FN>
func.func private @e(%x: !x, %w: tensor<128xf32>) -> !x {
  // expected-error @below {{'kernel.quantize' mixes rows}}
  %q, %s = kernel.quantize %x block(128, 128) : (!x) -> (!q, tensor<?x1xf32>)
  %y = arith.extf %q : !q to !x
  return %y : !x
}
func.func @f(%x: !x, %w: tensor<4x128xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) -> !x {
  // expected-note @below {{@e is mapped over experts here}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (!x, tensor<4x128xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !x
  return %y : !x
}

// -----

!x = tensor<?x128xf32>
!q = tensor<?x128xf8E4M3FN>
func.func private @e(%x: !x, %w: tensor<128xf32>) -> !x {
  // expected-error @below {{'kernel.quantize' mixes rows}}
  %q, %s = kernel.quantize %x block(all, all) : (!x) -> (!q, tensor<1x1xf32>)
  %y = arith.extf %q : !q to !x
  return %y : !x
}
func.func @f(%x: !x, %w: tensor<4x128xf32>, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) -> !x {
  // expected-note @below {{@e is mapped over experts here}}
  %y = kernel.experts @e(%x, %w) ids(%ids) weights(%p)
      : (!x, tensor<4x128xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !x
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
!i = tensor<?x8xi32>
func.func private @inner(%x: !x, %w: tensor<8xf32>) -> !x {
  return %x : !x
}
func.func private @outer(%x: !x, %w: tensor<4x8xf32>, %ids: !i) -> !x {
  // expected-error @below {{'kernel.experts' cannot stand in the function of another}}
  %y = kernel.experts @inner(%x, %w) ids(%ids) weights(%x) : (!x, tensor<4x8xf32>, !i, !x) -> !x
  return %y : !x
}
func.func @f(%x: !x, %w: tensor<2x4x8xf32>, %ids: !i) -> !x {
  // expected-note @below {{@outer is mapped over experts here}}
  %y = kernel.experts @outer(%x, %w, %ids) ids(%ids) weights(%x) : (!x, tensor<2x4x8xf32>, !i, !i, !x) -> !x
  return %y : !x
}

// -----

func.func @f(%x: tensor<2x?x8xf32> {kernel.layout = #kernel.layout<col_major>}) -> tensor<2x?x8xf32> {
  // expected-error @below {{is col_major at rank 3, which only the operands of 'kernel.experts' can be}}
  %y = arith.negf %x : tensor<2x?x8xf32>
  return %y : tensor<2x?x8xf32>
}

// -----

func.func @f(%x: tensor<8xf32>, %i: tensor<8xi32>) -> tensor<8xi32> {
  %nan = math.isnan %x : tensor<8xf32>
  // expected-error @below {{cannot compute on integers}}
  %y = arith.select %nan, %i, %i : tensor<8xi1>, tensor<8xi32>
  return %y : tensor<8xi32>
}

// -----

func.func @f() -> tensor<2xi32> {
  // expected-error @below {{of integers must be a splat}}
  %y = arith.constant dense<[1, 2]> : tensor<2xi32>
  return %y : tensor<2xi32>
}
