// Two warpgroups issue their products in turn, over several tiles and an odd number of steps, and the thread that copies
// fences their reads of the scales. With K in two parts, the second block's part is the shorter.
// RUN: kernel-run %s --backend sim --random --rows 300 --sms 2 --check
// RUN: kernel-opt %s --kernel-fuse --kernel-schedule --convert-kernel-to-tile | FileCheck %s
// CHECK: tile.kernel @plain
// CHECK: tile.pass_turn
// CHECK: tile.kernel @shared
// CHECK: tile.pass_turn
// CHECK: tile.kernel @swapped
// CHECK: tile.pass_turn

#col = #kernel.layout<col_major>
#scales = #kernel.layout<col_major, pad = 4>
!a = tensor<?x640xf8E4M3FN>
!sa = tensor<?x5xf32>
!b = tensor<640x256xf8E4M3FN>
!sb = tensor<5x2xf32>
!y = tensor<?x256xbf16>

func.func @plain(%a: !a, %sa: !sa {kernel.layout = #scales}, %b: !b {kernel.layout = #col}, %sb: !sb {kernel.layout = #col}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 96], warpgroups = 2, stages = 3>} : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

func.func @shared(%a: !a, %sa: !sa {kernel.layout = #scales}, %b: !b {kernel.layout = #col}, %sb: !sb {kernel.layout = #col}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [128, 128], warpgroups = 2, stages = 3, multicast = [2, 1], staged = true>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}

func.func @swapped(%a: !a, %sa: !sa {kernel.layout = #scales}, %b: !b {kernel.layout = #col}, %sb: !sb {kernel.layout = #col}) -> !y {
  %y = kernel.scaled_matmul %a scale(%sa) block(1, 128), %b scale(%sb) block(128, 128)
      {kernel.schedule = #kernel.pipeline<tile = [72, 128], warpgroups = 2, swapped = true, split = 2, staged = true>}
      : (!a, !sa, !b, !sb) -> !y
  return %y : !y
}
