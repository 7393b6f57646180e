// Batch-invariant entries. Their results are f32, since bf16 hides most differences. Most products are narrow and
// deep, so that without the attribute some variants would split K and others would not.
#col = #kernel.layout<col_major>
!x = tensor<?x2048xbf16>
!codes = tensor<?x2048xf8E4M3FN>
!w = tensor<2048x256xbf16>
!w8 = tensor<2048x256xf8E4M3FN>
!y = tensor<?x256xf32>

func.func @bf16(%x: !x, %w: !w {kernel.layout = #col}) -> !y attributes {kernel.batch_invariant} {
  %y = kernel.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}

// So wide that K is not split: swapped tiles, plain ones and multicast must agree.
func.func @wide(%x: !x, %w: tensor<2048x4096xbf16>) -> tensor<?x4096xf32> attributes {kernel.batch_invariant} {
  %y = kernel.matmul %x, %w : (!x, tensor<2048x4096xbf16>) -> tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}

// Fine tiles: three warpgroups, and transposed sums, of which each block keeps every other row.
func.func @fine(%x: !x, %w: !w {kernel.layout = #col}) -> !y attributes {kernel.batch_invariant} {
  %y = kernel.matmul %x, %w {kernel.schedule = [
      #kernel.pipeline<tile = [64, 64], split = 2, max_m = 40>,
      #kernel.pipeline<tile = [72, 128], warpgroups = 2, swapped = true, split = 2, staged = true, max_m = 600>,
      #kernel.pipeline<tile = [192, 64], warpgroups = 3, split = 2>]} : (!x, !w) -> !y
  return %y : !y
}

func.func @blockwise(%x: !x, %w: !w8 {kernel.layout = #col}, %s: tensor<16x2xf32> {kernel.layout = #col}) -> !y
    attributes {kernel.batch_invariant} {
  %n = kernel.rms_norm %x eps(1.0e-6) : (!x) -> !x
  %q, %scales = kernel.quantize %n block(1, 128) : (!x) -> (!codes, tensor<?x16xf32>)
  %y = kernel.scaled_matmul %q scale(%scales) block(1, 128), %w scale(%s) block(128, 128)
      : (!codes, tensor<?x16xf32>, !w8, tensor<16x2xf32>) -> !y
  return %y : !y
}

func.func @fast_accum(%x: !x, %w: !w8 {kernel.layout = #col}, %s: tensor<1x256xf32>) -> !y
    attributes {kernel.batch_invariant} {
  %q, %scales = kernel.quantize %x block(1, all) : (!x) -> (!codes, tensor<?x1xf32>)
  %y = kernel.scaled_matmul %q scale(%scales) block(1, all), %w scale(%s) block(all, 1) fast_accum
      : (!codes, tensor<?x1xf32>, !w8, tensor<1x256xf32>) -> !y
  return %y : !y
}

func.func @int4(%x: !x, %q: tensor<2048x256xui4> {kernel.layout = #col}, %s: tensor<16x256xbf16> {kernel.layout = #col})
    -> !y attributes {kernel.batch_invariant} {
  %w = kernel.dequantize %q, %s block(128, 1) : (tensor<2048x256xui4>, tensor<16x256xbf16>) -> !w
  %y = kernel.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}

!head = tensor<?x128xf32>
func.func @heads(%x: !x, %w: !w {kernel.layout = #col}) -> (!head, !head)
    attributes {kernel.batch_invariant, kernel.max_launches = 1} {
  %y = kernel.matmul %x, %w : (!x, !w) -> !y
  %q, %v = kernel.split %y : (!y) -> (!head, !head)
  %n = kernel.rms_norm %q eps(1.0e-6) group(128) : (!head) -> !head
  return %n, %v : !head, !head
}

func.func private @expert(%x: !x, %w: !w) -> !y {
  %y = kernel.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}

!logits = tensor<?x8xf32>
!ids = tensor<?x2xi32>
!p = tensor<?x2xf32>
func.func @mixture(%x: !x, %router: tensor<2048x8xbf16> {kernel.layout = #col},
                   %w: tensor<8x2048x256xbf16> {kernel.layout = #col}) -> (!y, !logits)
    attributes {kernel.batch_invariant} {
  %logits = kernel.matmul %x, %router : (!x, tensor<2048x8xbf16>) -> !logits
  %ids, %p = kernel.route %logits top(2) score(softmax) normalize : (!logits) -> (!ids, !p)
  %y = kernel.experts @expert(%x, %w) ids(%ids) weights(%p) : (!x, tensor<8x2048x256xbf16>, !ids, !p) -> !y
  return %y, %logits : !y, !logits
}
