// Buffers that are aligned only as their elements are give the bits of the aligned call.

// DEFINE: %{run} = kernel-run --backend sim --random
// DEFINE: %{same} = sh -ec '%{run} "$@" --outputs aligned.safetensors; %{run} "$@" --shift 1 --check --outputs shifted.safetensors; \
// DEFINE:   cmp aligned.safetensors shifted.safetensors' -
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %{same} %s --entry halves --rows 3
// RUN: %{same} %s --entry halves --rows 3 --extra-stride 3421
// RUN: %{same} %s --entry both_ways --rows 128
// RUN: %{same} %s --entry both_ways --rows 131

// A bias's gradient is summed in parts, whose order depends on the variant that m selects.
// RUN: %{same} %s --entry gradients --rows 3
// RUN: %{same} %s --entry gradients --rows 700

// RUN: kernel-compile %s --target sm_90a --simulate -o out
// RUN: grep -o '"alignment": [0-9]*' out/shifted.json | sort -u | FileCheck %s --implicit-check-not={{.}}
// CHECK: "alignment": 1
// CHECK: "alignment": 2
// CHECK: "alignment": 4

#view = #kernel.layout<row_major, strided>
#col = #kernel.layout<col_major>
!h = tensor<?x3420xbf16>
func.func @halves(%gate: !h {kernel.layout = #view}, %up: !h {kernel.layout = #view}) -> !h {
  %y = kernel.gated_act %gate, %up activation(silu) : (!h, !h) -> !h
  return %y : !h
}

!x = tensor<?x128xbf16>
!q = tensor<?x128xf8E4M3FN>
!s = tensor<?x128xf32>
func.func @both_ways(%x: !x) -> (!q {kernel.layout = #col}, !s) {
  %q, %s = kernel.quantize %x block(128, 1) : (!x) -> (!q, !s)
  return %q, %s : !q, !s
}

func.func @gradients(%dy: tensor<?x512xf32>) -> tensor<512xf32> {
  %db = kernel.sum_rows %dy : (tensor<?x512xf32>) -> tensor<512xf32>
  return %db : tensor<512xf32>
}
