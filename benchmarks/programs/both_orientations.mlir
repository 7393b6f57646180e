// torchao's act_quant_lhs and act_quant_transposed_lhs, from one read.
#col = #kernel.layout<col_major>
!x = tensor<?x4096xbf16>
!q = tensor<?x4096xf8E4M3FN>
!s = tensor<?x32xf32>
!xt = tensor<4096x?xbf16>
!qt = tensor<4096x?xf8E4M3FN>
!st = tensor<4096x?xf32>

func.func @both_orientations(%x: !x) -> (!q, !s {kernel.layout = #col}, !qt, !st {kernel.layout = #col})
    attributes {kernel.max_launches = 1} {
  %q, %s = kernel.quantize %x block(1, 128) : (!x) -> (!q, !s)
  %t = kernel.transpose %x : (!x) -> !xt
  %qt, %st = kernel.quantize %t block(1, 128) : (!xt) -> (!qt, !st)
  return %q, %s, %qt, %st : !q, !s, !qt, !st
}
