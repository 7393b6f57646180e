// RUN: kernel-opt %s --split-input-file --verify-diagnostics --kernel-fuse

// expected-error @below {{argument 0 is arranged_codes, but only an argument of a fixed size can be, which holds a weight's codes}}
func.func @floats(%w: tensor<64x64xbf16> {kernel.layout = #kernel.layout<col_major, arranged_codes>}) {
  return
}

// -----

// expected-error @below {{result 0 is arranged_scales, but only an argument of a fixed size can be}}
func.func @result(%s: tensor<2x64xbf16>) -> (tensor<2x64xbf16> {kernel.layout = #kernel.layout<col_major, arranged_scales>}) {
  return %s : tensor<2x64xbf16>
}

// -----

!q = tensor<64x64xui4>
func.func @widened(%q: !q {kernel.layout = #kernel.layout<col_major, arranged_codes>}, %s: tensor<2x64xbf16>)
    -> tensor<64x64xbf16> {
  // expected-error @below {{cannot read 'q', which is arranged_codes: only a kernel.dequantize that is the right operand of products}}
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, tensor<2x64xbf16>) -> tensor<64x64xbf16>
  return %w : tensor<64x64xbf16>
}

// -----

!q = tensor<64x64xui4>
// expected-error @below {{cannot read 'q', which is arranged_codes: only a kernel.dequantize that is the right operand of products}}
func.func @returned(%q: !q {kernel.layout = #kernel.layout<col_major, arranged_codes>}) -> !q { return %q : !q }

// -----

!q = tensor<64x64xui4>
!x = tensor<64x64xbf16>
func.func @along_n(%x: !x, %q: !q {kernel.layout = #kernel.layout<row_major, arranged_codes>}, %s: tensor<2x64xbf16>) -> !x {
  // expected-error @below {{no product can decode this weight, because K is not the codes' contiguous dimension}}
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, tensor<2x64xbf16>) -> !x
  %y = kernel.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// -----

!q = tensor<64x64xui4>
!x = tensor<64x64xbf16>
func.func @scales_for_codes(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major, arranged_scales>},
                            %s: tensor<2x64xbf16>) -> !x {
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, tensor<2x64xbf16>) -> !x
  // expected-error @below {{cannot read 'q', which is arranged_scales: codes take arranged_codes}}
  %y = kernel.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// -----

!q = tensor<64x64xui4>
!x = tensor<64x64xbf16>
func.func @scales_along_n(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major>},
                          %s: tensor<2x64xbf16> {kernel.layout = #kernel.layout<row_major, arranged_scales>}) -> !x {
  %w = kernel.dequantize %q, %s block(32, 1) : (!q, tensor<2x64xbf16>) -> !x
  // expected-error @below {{its lines must run along K, so declare it col_major}}
  %y = kernel.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// -----

!q = tensor<64x64xf8E4M3FN>
!x = tensor<64x64xbf16>
func.func @square_blocks(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major>},
                         %s: tensor<2x2xf32> {kernel.layout = #kernel.layout<col_major, arranged_scales>}) -> !x {
  %w = kernel.dequantize %q, %s block(32, 32) : (!q, tensor<2x2xf32>) -> !x
  // expected-error @below {{only scales for each column of the weight can be arranged}}
  %y = kernel.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// -----

!x = tensor<?x64xf8E4M3FN>
!q = tensor<64x64xi8>
!w = tensor<64x64xf8E4M3FN>
!s = tensor<1x1xf32>
func.func @bytes_to_fp8(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major, arranged_codes>}, %s: !s) -> tensor<?x64xf32> {
  // expected-error @below {{no product can decode this weight, because only codes of 4 bits are decoded to FP8}}
  %w = kernel.dequantize %q, %s block(all, all) : (!q, !s) -> !w
  %y = kernel.scaled_matmul %x scale(%s) block(all, all), %w scale(%s) block(all, all) : (!x, !s, !w, !s) -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// -----

!x = tensor<?x64xf8E4M3FN>
!q = tensor<64x64xui4>
!w = tensor<64x64xf8E4M3FN>
!s = tensor<1x1xf32>
!t = tensor<1x64xf32>
func.func @scales_of_the_product(%x: !x, %q: !q {kernel.layout = #kernel.layout<col_major>}, %s: !s,
                                 %t: !t {kernel.layout = #kernel.layout<col_major, arranged_scales>}) -> tensor<?x64xf32> {
  %w = kernel.dequantize %q, %s block(all, all) : (!q, !s) -> !w
  // expected-error @below {{cannot read 't', which is arranged_scales: only a kernel.dequantize}}
  %y = kernel.scaled_matmul %x scale(%s) block(all, all), %w scale(%t) block(all, 1) : (!x, !s, !w, !t) -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
