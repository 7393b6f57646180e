// Where a block takes one step of K, both products add to sums that are known to be zero. If they also pass through the
// same registers, ptxas 13.0 drops the second product. The simulator cannot see that, so this counts the cubin's FP8
// wgmma instructions, whose 16 bytes start with f3 and x9: four for each product.

// DEFINE: %{schedule} =
// DEFINE: %{k} =
// DEFINE: %{run} = rm -rf %t && sed 's/SCHEDULE/%{schedule}/; s/DEPTH/%{k}/' %s | kernel-compile - --target sm_90a -o %t \
// DEFINE:   && od -An -v -w16 -tx1 %t/*_0_0.cubin | grep -c '^ f3 .9 ' | grep -x 8

// REDEFINE: %{k} = 48
// REDEFINE: %{schedule} = tile = [112, 64], swapped = true, multicast = [1, 2]
// RUN: %{run}
// REDEFINE: %{k} = 256
// REDEFINE: %{schedule} = tile = [96, 64], swapped = true, split = 2
// RUN: %{run}

#col = #kernel.layout<col_major>
!a = tensor<10xDEPTHxf8E4M3FN>
!w = tensor<DEPTHx16xf8E4M3FN>
!sa = tensor<10x1xf32>
!sw = tensor<1x16xf32>
!h = tensor<10x16xbf16>
!q = tensor<10x16xf8E4M3FN>

func.func @glu(%a: !a, %sa: !sa, %w: !w {kernel.layout = #col}, %sw: !sw, %v: !w {kernel.layout = #col}, %sv: !sw) -> (!q, !sa) {
  %gate = kernel.scaled_matmul %a scale(%sa) block(1, all), %w scale(%sw) block(all, 1)
      {kernel.schedule = #kernel.pipeline<SCHEDULE>} : (!a, !sa, !w, !sw) -> !h
  %up = kernel.scaled_matmul %a scale(%sa) block(1, all), %v scale(%sv) block(all, 1) : (!a, !sa, !w, !sw) -> !h
  %h = kernel.gated_act %gate, %up activation(relu_squared) : (!h, !h) -> !h
  %q, %s = kernel.quantize %h block(1, all) : (!h) -> (!q, !sa)
  return %q, %s : !q, !sa
}
