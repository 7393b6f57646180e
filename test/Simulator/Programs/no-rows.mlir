// With no rows, a kernel still runs if it has a result of a fixed size. It must read nothing.
// RUN: kernel-run %s --backend sim --random --rows 0 --check

!x = tensor<?x256xbf16>
!q = tensor<?x256xf8E4M3FN>

func.func @two_casts(%x: !x) -> (tensor<1x2xf32>, !q, tensor<?x2xf32>) attributes {kernel.max_launches = 1} {
  %p, %all = kernel.quantize %x block(all, 128) : (!x) -> (!q, tensor<1x2xf32>)
  %q, %s = kernel.quantize %x block(128, 128) : (!x) -> (!q, tensor<?x2xf32>)
  return %all, %q, %s : tensor<1x2xf32>, !q, tensor<?x2xf32>
}

// A column-major input turns the tiles, so that m counts their columns.
func.func @turned(%x: tensor<?x8xf32> {kernel.layout = #kernel.layout<col_major, strided>}) -> tensor<1x1xf32> {
  %q, %s = kernel.quantize %x block(all, all) : (tensor<?x8xf32>) -> (tensor<?x8xf8E4M3FN>, tensor<1x1xf32>)
  return %s : tensor<1x1xf32>
}
