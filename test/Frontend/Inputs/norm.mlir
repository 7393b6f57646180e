// y = x·r·(1 + w), in one launch.
func.func @norm(%x: tensor<?x96xbf16>, %weight: tensor<96xf32>) -> tensor<?x96xbf16> {
  %y = kernel.rms_norm %x, %weight eps(1.0e-6) offset(1.0)
      : (tensor<?x96xbf16>, tensor<96xf32>) -> tensor<?x96xbf16>
  return %y : tensor<?x96xbf16>
}
