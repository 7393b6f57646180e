// The gradients of RMSNorm's input and weight.
!x = tensor<?x4096xbf16>
!w = tensor<4096xbf16>
!dw = tensor<4096xf32>

func.func @norm_backward(%dy: !x, %x: !x, %w: !w, %rstd: tensor<?xf32>) -> (!x, !dw)
    attributes {kernel.max_launches = 2} {
  %dx, %dw = kernel.rms_norm_backward %dy, %x, %w, %rstd : (!x, !x, !w, tensor<?xf32>) -> (!x, !dw)
  return %dx, %dw : !x, !dw
}
