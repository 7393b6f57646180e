// A C program arranges weights with the bundle alone, and gets version 1 of the layouts as docs/formats.md defines it.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: kernel-compile %s --target sm_90a --simulate -o .
// RUN: %cc -std=c99 -Wall -Wextra -pedantic -Werror -I. %S/Inputs/arranging.c arranging.c -ldl -pthread -o user
// RUN: ./user | FileCheck %s
// RUN: FileCheck %s --check-prefix=HEADER < arranging.h
// RUN: FileCheck %s --check-prefix=MANIFEST < arranging.json

//      CHECK: 0 bytes differ
// CHECK-NEXT: 1: arranging_arrange: no entry 'f' has an arranged argument 'x'
// CHECK-NEXT: 1: arranging_arrange: 's' takes 420 bytes, and 768 once it is arranged, but the buffers have 420 and 420
// CHECK-NEXT: 1: arranging_arrange: the two buffers for 's' overlap
// CHECK-NEXT: 1: arranging_arrange: element 2 of line 1 of 's' is out of range: arranged scales of bf16 must be
// CHECK-NEXT: 1: arranging_arrange: element 0 of line 69 of 'e' is out of range: arranged scales of f8E8M0FNU must be

//      HEADER: q: argument, ui4 [96, 70], arranged_codes of version 1, from column-major
// HEADER-NEXT:   8192 bytes, aligned to 16

//      MANIFEST: "arrange_symbol": "arranging_arrange"
//      MANIFEST: "layout": "arranged_codes",
// MANIFEST-NEXT: "layout_version": 1,
// MANIFEST-NEXT: "plain_layout": "col_major",
// MANIFEST-NEXT: "bytes": 8192,

#codes = #kernel.layout<col_major, arranged_codes>
#scales = #kernel.layout<col_major, arranged_scales>
!x = tensor<8x96xbf16>
!w = tensor<96x70xbf16>
!y = tensor<8x70xbf16>
!q = tensor<96x70xui4>
!s = tensor<3x70xbf16>
!z = tensor<3x70xui4>
!fp4 = tensor<96x70xf4E2M1FN>
!fp8 = tensor<96x70xf8E4M3FN>
!e = tensor<3x70xf8E8M0FNU>

func.func @f(%x: !x, %q: !q {kernel.layout = #codes}, %s: !s {kernel.layout = #scales}, %z: !z {kernel.layout = #scales},
             %fp4: !fp4 {kernel.layout = #codes}, %fp8: !fp8 {kernel.layout = #codes}, %e: !e {kernel.layout = #scales})
    -> (!y, !y, !y) {
  %w0 = kernel.dequantize %q, %s zero(%z) block(32, 1) : (!q, !s, !z) -> !w
  %w1 = kernel.dequantize %fp4, %e block(32, 1) : (!fp4, !e) -> !w
  %w2 = kernel.dequantize %fp8, %e block(32, 1) : (!fp8, !e) -> !w
  %y0 = kernel.matmul %x, %w0 : (!x, !w) -> !y
  %y1 = kernel.matmul %x, %w1 : (!x, !w) -> !y
  %y2 = kernel.matmul %x, %w2 : (!x, !w) -> !y
  return %y0, %y1, %y2 : !y, !y, !y
}
