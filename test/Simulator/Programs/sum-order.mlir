// Schedules that cut K alike give the same bits, whatever their tiles. One that cuts it elsewhere does not.

// DEFINE: %{schedule} =
// DEFINE: %{name} =
// DEFINE: %{run} = sed 's/SCHEDULE/%{schedule}/' %s | kernel-run - --backend sim --random --rows 9 --outputs %t.%{name}

// REDEFINE: %{name} = whole
// REDEFINE: %{schedule} = tile = [64, 64]
// RUN: %{run}
// REDEFINE: %{name} = swapped
// REDEFINE: %{schedule} = tile = [16, 64], swapped = true, depth = 3
// RUN: %{run}
// REDEFINE: %{name} = halves
// REDEFINE: %{schedule} = tile = [64, 64], split = 2
// RUN: %{run}
// REDEFINE: %{name} = swapped-halves
// REDEFINE: %{schedule} = tile = [16, 64], swapped = true, depth = 3, split = 2
// RUN: %{run}
// REDEFINE: %{name} = uneven
// REDEFINE: %{schedule} = tile = [64, 64], depth = 2, split = 2
// RUN: %{run}

// RUN: cmp %t.whole %t.swapped
// RUN: cmp %t.halves %t.swapped-halves
// RUN: not cmp %t.whole %t.halves
// RUN: not cmp %t.halves %t.uneven

func.func @f(%x: tensor<?x384xbf16>, %w: tensor<384x64xbf16>) -> tensor<?x64xf32> {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<SCHEDULE>}
      : (tensor<?x384xbf16>, tensor<384x64xbf16>) -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
