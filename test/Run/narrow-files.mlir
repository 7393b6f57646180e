// Narrow types in tensor files and in memory, with values that are known without the reference.

// RUN: rm -rf %t && mkdir %t && cd %t
// DEFINE: %{write} = bash %S/Inputs/tensors.sh
// DEFINE: %{run} = kernel-run %s --backend sim --raw raw

#col = #kernel.layout<col_major>

// Whole groups need not be whole tiles: 64·(1 + 2 + 4). The scales are read as F8_E8M0, and as U8.
// RUN: %{write} 'x:BF16:1,192:\x80\x3f:192' 'q:U8:192,1:\x09:192' 's:F8_E8M0:3,1:\x7f\x80\x81:1' 'u:U8:3,1:\x7f\x80\x81:1' > groups
// RUN: %{run} --entry groups --inputs groups && od -An -f raw/out0.bin | grep -x ' *448'
// RUN: %{run} --entry groups --inputs groups --bind s=u --target sm_80 && od -An -f raw/out0.bin | grep -x ' *448'
!q = tensor<192x1xui4>
!s = tensor<3x1xf8E8M0FNU>
func.func @groups(%x: tensor<1x192xbf16>, %q: !q {kernel.layout = #col}, %s: !s {kernel.layout = #col}) -> tensor<1x1xf32> {
  %w = kernel.dequantize %q, %s block(64, 1) : (!q, !s) -> tensor<192x1xbf16>
  %y = kernel.matmul %x, %w : (tensor<1x192xbf16>, tensor<192x1xbf16>) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// 32·8·6·448 would overflow f16 without the global scale of 2⁻¹⁰. The codes are read as U8, and as F4.
// RUN: %{write} 'x:F16:1,32:\x00\x48:32' 'q:U8:32,1:\x07:32' 'p:F4:32,1:\x77:16' 's:F8_E4M3:2,1:\x7e:2' 'g:F32::\x00\x00\x80\x3a:1' > global
// RUN: %{run} --entry global --inputs global && od -An -tx2 raw/out0.bin | grep -x ' 6140'
// RUN: %{run} --entry global --inputs global --bind q=p && od -An -tx2 raw/out0.bin | grep -x ' 6140'
!fp4 = tensor<32x1xf4E2M1FN>
func.func @global(%x: tensor<1x32xf16>, %q: !fp4 {kernel.layout = #col}, %s: tensor<2x1xf8E4M3FN>, %g: tensor<1x1xf32>)
    -> tensor<1x1xf16> {
  %w = kernel.dequantize %q, %s global(%g) block(16, 1) : (!fp4, tensor<2x1xf8E4M3FN>, tensor<1x1xf32>) -> tensor<32x1xf16>
  %y = kernel.matmul %x, %w : (tensor<1x32xf16>, tensor<32x1xf16>) -> tensor<1x1xf16>
  return %y : tensor<1x1xf16>
}

// In memory, the even index is the low half, and each line starts on a byte. A file has a code in each byte.
// RUN: %{write} 'q:U8:2,3:\x01\x02\x03\x04\x05\x06:1' 'packed:U8:2,3:\x21:6' > codes
// RUN: %{run} --entry copy --inputs codes --outputs copied
// RUN: od -An -tx1 raw/rows.bin | grep -x ' 21 03 54 06'
// RUN: od -An -tx1 raw/columns.bin | grep -x ' 41 52 63'
// RUN: FileCheck %s --check-prefix=FILE < copied
// FILE: "rows":{"data_offsets":[6,12],"dtype":"U8","shape":[2,3]}
// RUN: %{run} --entry copy --inputs copied --bind q=columns && od -An -tx1 raw/rows.bin | grep -x ' 21 03 54 06'
// RUN: not %{run} --entry copy --inputs codes --bind q=packed 2>&1 | FileCheck %s --check-prefix=PACKED
// PACKED: argument 'q' of @copy: element 0 is 33, which is no code of ui4; a tensor file holds one code to a byte
!odd = tensor<?x3xui4>
func.func @copy(%q: !odd) -> (!odd {kernel.name = "rows"}, !odd {kernel.name = "columns", kernel.layout = #col}) {
  return %q, %q : !odd, !odd
}

// RUN: kernel-compile %s --target sm_90a --simulate -o out && FileCheck %s --check-prefix=HEADER < out/narrow-files.h
// HEADER:      rows: result, ui4 [m, 3], row-major, leading dimension 4
// HEADER-NEXT: m * 2 bytes
// HEADER-NEXT: two elements to a byte, the first in its low half
// HEADER-NEXT: columns: result, ui4 [m, 3], column-major, leading dimension round_up(m, 2)
// HEADER-NEXT: round_up(m, 2) * 3 / 2 bytes
