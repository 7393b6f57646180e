// A slice of the epilogue that lies past the last column loads nothing from a buffer that TMA writes in place.
// RUN: kernel-run %s --backend sim --random --in-place --check | FileCheck %s
// CHECK: out0: ok

#col = #kernel.layout<col_major>
!y = tensor<64x64xbf16>
func.func @f(%a: tensor<64x16xbf16>, %w: tensor<16x64xbf16> {kernel.layout = #col}, %r: !y, %s: tensor<64x64xf32>) -> (!y {kernel.overwrites = "r"}) {
  %v = kernel.matmul %a, %w {kernel.schedule = #kernel.pipeline<tile = [64, 256], staged = true, slices = 4>} : (tensor<64x16xbf16>, tensor<16x64xbf16>) -> !y
  %t = arith.truncf %s : tensor<64x64xf32> to !y
  %u = arith.mulf %v, %t : !y
  %z = arith.addf %u, %r : !y
  return %z : !y
}
