// Products by mma.sync under written schedules, against the reference. Every size
// is ragged, and between them the entries have each order of an operand, each
// kind of scale, and fewer steps of K than stages.
// RUN: kernel-run %s --target sm_89 --backend sim --random --rows 77 --extra-stride 16 --check
// RUN: kernel-run %s --target sm_89 --backend sim --random --rows 0 --entry gradient --check
// RUN: kernel-compile %s --target sm_89,sm_120a --strict -o %t

#col = #kernel.layout<col_major>
#col16 = #kernel.layout<col_major, pad = 16>
#row16 = #kernel.layout<row_major, pad = 16>

// A warp's rectangle is a single instruction, and half the threads have no line
// of the left operand to fill.
func.func @narrow(%x: tensor<?x203xf16> {kernel.layout = #row16}, %w: tensor<203x99xf16> {kernel.layout = #col16})
    -> tensor<?x99xf32> {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<tile = [16, 64], warpgroups = 2, stages = 8>}
      : (tensor<?x203xf16>, tensor<203x99xf16>) -> tensor<?x99xf32>
  return %y : tensor<?x99xf32>
}

// The two right operands lie differently, and the last band of tiles is short.
func.func @gated(%x: tensor<?x328xbf16> {kernel.layout = #kernel.layout<row_major, strided>},
                 %g: tensor<328x136xbf16>, %u: tensor<328x136xbf16> {kernel.layout = #col})
    -> tensor<?x136xbf16> attributes {kernel.max_launches = 1} {
  %a = kernel.matmul %x, %g {kernel.schedule = #kernel.pipeline<tile = [32, 128], stages = 2, band = 2>}
      : (tensor<?x328xbf16>, tensor<328x136xbf16>) -> tensor<?x136xbf16>
  %b = kernel.matmul %x, %u : (tensor<?x328xbf16>, tensor<328x136xbf16>) -> tensor<?x136xbf16>
  %h = kernel.gated_act %a, %b activation(relu) : (tensor<?x136xbf16>, tensor<?x136xbf16>) -> tensor<?x136xbf16>
  return %h : tensor<?x136xbf16>
}

// K is m, and is contiguous in neither operand.
func.func @gradient(%dy: tensor<?x200xbf16>, %x: tensor<?x72xbf16>) -> tensor<200x72xf32> {
  %t = kernel.transpose %dy : (tensor<?x200xbf16>) -> tensor<200x?xbf16>
  %dw = kernel.matmul %t, %x {kernel.schedule = #kernel.pipeline<tile = [256, 64], stages = 2>}
      : (tensor<200x?xbf16>, tensor<?x72xbf16>) -> tensor<200x72xf32>
  return %dw : tensor<200x72xf32>
}

!a = tensor<?x300xf8E5M2>
!b = tensor<300x270xf8E4M3FN>
!y = tensor<?x270xbf16>

// A tile spans two blocks of the weights' scales. The quantizer reduces across
// warps, in the memory that the stages had.
func.func @blockwise(%a: !a {kernel.layout = #row16}, %sa: tensor<?x3xf32> {kernel.layout = #col},
                     %b: !b {kernel.layout = #col16}, %sb: tensor<3x3xbf16>)
    -> (!y, tensor<?x270xf8E4M3FN>, tensor<?x3xf32>) attributes {kernel.max_launches = 1} {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [32, 256], warpgroups = 2, stages = 2>}
      : (!a, tensor<?x3xf32>, !b, tensor<3x3xbf16>) -> !y
  %q, %s = kernel.quantize %y block(1, 128) : (!y) -> (tensor<?x270xf8E4M3FN>, tensor<?x3xf32>)
  return %y, %q, %s : !y, tensor<?x270xf8E4M3FN>, tensor<?x3xf32>
}

func.func @by_column(%a: !a {kernel.layout = #row16}, %sa: tensor<?x3xf32>,
                     %b: !b {kernel.layout = #col16}, %sb: tensor<3x270xf32>) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 1)
      {kernel.schedule = #kernel.pipeline<tile = [64, 64], stages = 3>}
      : (!a, tensor<?x3xf32>, !b, tensor<3x270xf32>) -> !y
  return %y : !y
}

func.func @rowwise(%a: !a {kernel.layout = #row16}, %sa: tensor<?x1xf32>,
                   %b: !b {kernel.layout = #col16}, %sb: tensor<1x270xf32>) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, all), %b scale(%sb) block(all, 1) fast_accum
      {kernel.schedule = #kernel.pipeline<tile = [128, 128]>}
      : (!a, tensor<?x1xf32>, !b, tensor<1x270xf32>) -> !y
  return %y : !y
}
