// Dimensions of size 1 do not matter in a tensor that comes from a file.
// DEFINE: %{run} = kernel-run %s --backend reference --entry use --inputs in.safetensors --inputs flat.safetensors
// DEFINE: %{same} = --outputs out && cmp out wanted
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: kernel-run %s --backend reference --entry make --random --outputs in.safetensors
// RUN: kernel-run %s --backend reference --entry flatten --inputs in.safetensors --outputs flat.safetensors

// Random data depends on an argument's position alone, so other shapes hold the same values.
// DEFINE: %{make} = kernel-run %s --backend reference --entry make --random --outputs in.safetensors --shape
// RUN: %{run} --outputs wanted
// RUN: %{run} --bind s=s.T %{same}
// RUN: %{run} --bind s=flat %{same}
// RUN: %{run} --bind s=flat.T %{same}
// RUN: %{make} a=1x3x1x8 b=8x1 && %{run} %{same}
// RUN: %{make} a=3x8x1 b=1x1x8 && %{run} --rows 3 %{same}
// RUN: %{make} a=8x3 && %{run} --bind x=x.T --outputs wanted
// RUN: %{make} a=1x8x3 && %{run} --bind x=x.T %{same}

// The run-time size may be one of them.
// RUN: %{run} --bind x=s --outputs wanted && %{run} --bind x=flat %{same}

// No other size may move.
// RUN: %{make} b=2x4 && not %{run} 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: expected 1x8xf32, but the tensor is 2x4xf32
// RUN: %{make} a=1x8x3 && not %{run} 2>&1 | FileCheck %s --check-prefix=TURNED
// TURNED: expected tensor<?x8xf32>, but the tensor is 1x8x3xf32

func.func @make(%a: tensor<3x8xf32>, %b: tensor<1x8xf32>)
    -> (tensor<3x8xf32> {kernel.name = "x"}, tensor<1x8xf32> {kernel.name = "s"}) {
  return %a, %b : tensor<3x8xf32>, tensor<1x8xf32>
}

func.func @flatten(%s: tensor<1x8xf32>) -> (tensor<8xf32> {kernel.name = "flat"}) {
  %flat = kernel.sum_rows %s : (tensor<1x8xf32>) -> tensor<8xf32>
  return %flat : tensor<8xf32>
}

!x = tensor<?x8xf32>
func.func @use(%x: !x, %s: tensor<1x8xf32>) -> !x {
  %scales = kernel.broadcast %s : (tensor<1x8xf32>) -> !x
  %y = arith.mulf %x, %scales : !x
  return %y : !x
}
