// Each entry of ../views.mlir, with its tensors joined in the workspace and read from there in slices.
#col = #kernel.layout<col_major>
!x = tensor<?x64xbf16>
!xx = tensor<?x128xbf16>
!w = tensor<64x64xbf16>

func.func @rows(%a: !x, %b: !x, %u: tensor<64xf32>, %v: tensor<64xf32>) -> !x attributes {kernel.step = "decompose"} {
  %n = arith.negf %b : !x
  %both = kernel.join %a, %n : (!x, !x) -> !xx
  %weights = kernel.join %u, %v : (tensor<64xf32>, tensor<64xf32>) -> tensor<128xf32>
  %gate = kernel.slice %both from 0 : (!xx) -> !x
  %up = kernel.slice %both from 64 : (!xx) -> !x
  %w = kernel.slice %weights from 64 : (tensor<128xf32>) -> tensor<64xf32>
  %h = kernel.gated_act %gate, %up activation(relu) : (!x, !x) -> !x
  %y = kernel.rms_norm %h, %w eps(1.0e-6) : (!x, tensor<64xf32>) -> !x
  return %y : !x
}

// The second part starts on no multiple of 16 bytes, and the column lies across the lines.
!odd = tensor<?x12xbf16>
!column = tensor<?x1xbf16>
func.func @unaligned(%a: !odd, %b: !odd, %c: !column) -> tensor<12x?xbf16> attributes {kernel.step = "decompose"} {
  %both = kernel.join %a, %b : (!odd, !odd) -> tensor<?x24xbf16>
  %second = kernel.slice %both from 12 : (tensor<?x24xbf16>) -> !odd
  %each = kernel.broadcast %c : (!column) -> !odd
  %more = kernel.join %a, %each : (!odd, !odd) -> tensor<?x24xbf16>
  %one = kernel.slice %more from 17 : (tensor<?x24xbf16>) -> !column
  %again = kernel.broadcast %one : (!column) -> !odd
  %sum = arith.addf %second, %again : !odd
  %t = kernel.transpose %sum : (!odd) -> tensor<12x?xbf16>
  return %t : tensor<12x?xbf16>
}

#padded = #kernel.layout<row_major, pad = 8>
func.func @copied(%a: !odd, %b: !odd {kernel.layout = #padded}, %w: tensor<12x64xbf16>) -> !x
    attributes {kernel.step = "decompose"} {
  %both = kernel.join %a, %b : (!odd, !odd) -> tensor<?x24xbf16>
  %second = kernel.slice %both from 12 : (tensor<?x24xbf16>) -> !odd
  %p = kernel.matmul %second, %w : (!odd, tensor<12x64xbf16>) -> !x
  return %p : !x
}

// Both sides of the products are slices, and the epilogue stores both results to one buffer.
func.func @products(%a: !x, %b: !x, %gate: !w, %up: !w) -> !x attributes {kernel.step = "decompose"} {
  %rows = kernel.join %a, %b : (!x, !x) -> !xx
  %weights = kernel.join %gate, %up : (!w, !w) -> tensor<64x128xbf16>
  %x = kernel.slice %rows from 64 : (!xx) -> !x
  %w0 = kernel.slice %weights from 0 : (tensor<64x128xbf16>) -> !w
  %w1 = kernel.slice %weights from 64 : (tensor<64x128xbf16>) -> !w
  %g = kernel.matmul %x, %w0 {kernel.schedule = #kernel.pipeline<tile = [64, 64], staged = true>} : (!x, !w) -> !x
  %u = kernel.matmul %x, %w1 : (!x, !w) -> !x
  %both = kernel.join %g, %u : (!x, !x) -> !xx
  %g1 = kernel.slice %both from 0 : (!xx) -> !x
  %u1 = kernel.slice %both from 64 : (!xx) -> !x
  %y = arith.subf %g1, %u1 : !x
  return %y : !x
}

// The joined codes are column-major, and the slice of their scales is not aligned.
!q = tensor<?x256xf8E4M3FN>
!b = tensor<256x30xf8E4M3FN>
!s = tensor<2x30xf32>
func.func @codes(%a: !q, %sa: tensor<?x2xf32>, %b0: !b {kernel.layout = #col}, %s0: !s, %b1: !b {kernel.layout = #col},
                 %s1: !s) -> tensor<?x30xbf16> attributes {kernel.step = "decompose"} {
  %weights = kernel.join %b0, %b1 : (!b, !b) -> tensor<256x60xf8E4M3FN>
  %scales = kernel.join %s0, %s1 : (!s, !s) -> tensor<2x60xf32>
  %b = kernel.slice %weights from 30 : (tensor<256x60xf8E4M3FN>) -> !b
  %s = kernel.slice %scales from 30 : (tensor<2x60xf32>) -> !s
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%s) block(128, 1)
      {kernel.schedule = #kernel.pipeline<tile = [64, 64]>} : (!q, tensor<?x2xf32>, !b, !s) -> tensor<?x30xbf16>
  return %y : tensor<?x30xbf16>
}
