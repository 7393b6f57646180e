// A lone product with 1x128 by 128x128 scales, in the layouts that DeepGEMM and cuBLASLt take.
#col = #kernel.layout<col_major>
!a = tensor<?x4096xf8E4M3FN>
!sa = tensor<?x32xf32>
!b = tensor<4096x4096xf8E4M3FN>
!sb = tensor<32x32xf32>
!y = tensor<?x4096xbf16>

func.func @product(%a: !a, %sa: !sa {kernel.layout = #kernel.layout<col_major, pad = 4>},
                   %b: !b {kernel.layout = #col}, %sb: !sb {kernel.layout = #col}) -> !y
    attributes {kernel.max_launches = 1} {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128) : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}
