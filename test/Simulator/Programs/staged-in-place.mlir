// TMA stores the result where the epilogue has loaded the residual from, so a proxy fence must cover global memory too.
// Two layers that differ only in that do not share a kernel. The last tile is ragged.
// RUN: kernel-run %s --backend sim --random --rows 150 --in-place --check

!x = tensor<?x128xbf16>
!w = tensor<128x128xbf16>

func.func @apart(%a: !x, %w: !w, %residual: !x) -> !x {
  %p = kernel.matmul %a, %w {kernel.schedule = #kernel.pipeline<tile = [64, 128], staged = true, slices = 2>} : (!x, !w) -> !x
  %y = arith.addf %p, %residual : !x
  return %y : !x
}

func.func @in_place(%a: !x, %w: !w, %residual: !x) -> (!x {kernel.overwrites = "residual"}) {
  %p = kernel.matmul %a, %w {kernel.schedule = #kernel.pipeline<tile = [64, 128], staged = true, slices = 2>} : (!x, !w) -> !x
  %y = arith.addf %p, %residual : !x
  return %y : !x
}
