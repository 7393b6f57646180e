!x = tensor<?x64xbf16>
!stack = tensor<16x64x64xbf16>

func.func private @linear(%x: !x, %w: tensor<64x64xbf16>) -> !x {
  %y = kernel.matmul %x, %w : (!x, tensor<64x64xbf16>) -> !x
  return %y : !x
}

func.func @mixture(%x: !x, %w: !stack, %ids: tensor<?x2xi32>, %p: tensor<?x2xf32>) -> !x {
  %y = kernel.experts @linear(%x, %w) ids(%ids) weights(%p) : (!x, !stack, tensor<?x2xi32>, tensor<?x2xf32>) -> !x
  return %y : !x
}
