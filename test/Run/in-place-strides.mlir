// A product's operand needs a stride of whole 16 bytes, and the result that overwrites it does not. In place they share one.
// RUN: kernel-run %s --backend sim --random --rows 3 --extra-stride 1 --in-place --check | FileCheck %s

#view = #kernel.layout<row_major, strided>
!x = tensor<?x128xbf16>
!w = tensor<128x128xbf16>

// CHECK: out0: ok
func.func @twice(%x: !x {kernel.name = "x", kernel.layout = #view}, %w: !w)
    -> (!x {kernel.layout = #view, kernel.overwrites = "x"}) {
  %h = kernel.matmul %x, %w : (!x, !w) -> !x
  %y = kernel.matmul %h, %w : (!x, !w) -> !x
  return %y : !x
}
