// An expert's last GEMM may sum each token's slots itself. Its blocks then wait for one another's tiles, so the simulator
// runs it on few SMs, and with odd seeds, which keep some blocks from being resident.
// DEFINE: %{check} = kernel-run --backend sim --random --check
// RUN: %{check} %s --rows 131 --sms 3 | FileCheck %s --check-prefixes=WITHIN,CHECK
// RUN: %{check} %s --rows 140 --sms 20 --seed 3 | FileCheck %s --check-prefixes=WITHIN,CHECK
// The slots never leave the launch, so only the codes and their scales lie between launches.
// WITHIN: 2 tensor(s) between launches

// Without a sort, nothing zeroes the counters. Such a call makes both launches.
// RUN: %{check} %s --rows 5 | FileCheck %s --check-prefixes=APART,CHECK
// So does one whose sum goes on to a norm, which needs whole rows.
// RUN: sed 's/arith.addf %%y, %%r : !y/kernel.rms_norm %%y eps(1.0e-6) : (!y) -> !y/' %s > %t.mlir
// RUN: %{check} %t.mlir --rows 131 --sms 3 | FileCheck %s --check-prefixes=APART,CHECK
// APART: 3 tensor(s) between launches
// CHECK: out0: ok

// RUN: sed 's/tile = \[128, 128\]/tile = [128, 256]/' %s | not kernel-opt --kernel-to-nvvm 2>&1 | FileCheck %s --check-prefix=WIDTH
// WIDTH: is illegal: combines needs sm_90a, no split, and tiles of 128 or 256 columns that divide the result's

#col = #kernel.layout<col_major>
!x = tensor<?x256xbf16>
!y = tensor<?x384xbf16>
!q = tensor<?x256xf8E4M3FN>
!s = tensor<?x2xf32>
!p = tensor<?x4xf32>
!w = tensor<256x384xf8E4M3FN>
!sw = tensor<2x3xf32>
!ws = tensor<5x256x384xf8E4M3FN>
!sws = tensor<5x2x3xf32>
!ids = tensor<?x4xi64>

func.func private @linear(%x: !x, %w: !w, %sw: !sw) -> !y {
  %q, %s = kernel.quantize %x block(1, 128) : (!x) -> (!q, !s)
  %y = kernel.scaled_matmul %q scale(%s) block(1, 128), %w scale(%sw) block(128, 128) : (!q, !s, !w, !sw) -> !y
  return %y : !y
}

func.func @mix(%x: !x, %w: !ws {kernel.layout = #col}, %sw: !sws, %ids: !ids, %p: !p, %r: !y) -> !y {
  %y = kernel.experts @linear(%x, %w, %sw) ids(%ids) weights(%p)
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2, combines = true>} : (!x, !ws, !sws, !ids, !p) -> !y
  %z = arith.addf %y, %r : !y
  return %z : !y
}
