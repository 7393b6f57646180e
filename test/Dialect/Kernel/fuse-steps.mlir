// Each pass of --kernel-fuse leaves all that it decided in the IR, so the next can start from the text.
// RUN: kernel-opt %s --kernel-record-sizes -o %t.1 && FileCheck %s --check-prefix=SIZES < %t.1
// RUN: kernel-opt %t.1 --kernel-decompose -o %t.2 && FileCheck %s --check-prefix=DECOMPOSE < %t.2
// RUN: kernel-opt %t.2 --kernel-assign-layouts -o %t.3 && FileCheck %s --check-prefix=LAYOUTS < %t.3
// RUN: kernel-opt %t.3 --kernel-group -o %t.4 && FileCheck %s --check-prefix=GROUP < %t.4
// RUN: kernel-opt %t.4 --kernel-outline -o %t.5 && FileCheck %s --check-prefix=OUTLINE < %t.5
// RUN: kernel-opt %t.5 --kernel-split -o %t.6 && not grep 'kernel\.\(step\|launch\|layouts\)' %t.6
// RUN: kernel-opt %s --kernel-fuse | diff %t.6 -

// The whole pipeline takes up from any step.
// RUN: kernel-opt %t.2 --kernel-fuse | diff %t.6 -
// RUN: kernel-opt %t.4 --emit-bytecode | kernel-opt --kernel-fuse | diff %t.6 -
// RUN: kernel-opt %t.6 --kernel-fuse | diff %t.6 -

// A decision can be edited, and is checked again.
// RUN: sed '/arith.negf/s/launch = 2/launch = 3/' %t.4 | kernel-opt --kernel-fuse | FileCheck %s --check-prefix=MOVED
// MOVED: arith.negf
// MOVED-NEXT: kernel.partial_sums
// RUN: sed '/kernel.matmul/s/launch = 2/launch = 9/' %t.4 | not kernel-opt --kernel-fuse 2>&1 | FileCheck %s --check-prefix=ORDER
// ORDER: error: this op reads what a later launch makes
// RUN: sed '/kernel.matmul/s/launch = 2/launch = 1/' %t.4 | not kernel-opt --kernel-fuse 2>&1 | FileCheck %s --check-prefix=MERGE
// MERGE: error: no kernel can compute this op: a product would compute its operand again
// RUN: sed 's/kernel.layouts = \[/&#kernel.layout<row_major>, /' %t.3 | not kernel-opt 2>&1 | FileCheck %s --check-prefix=LIST
// LIST: error: 'kernel.layouts' must list a #kernel.layout for each result
// RUN: sed 's/attributes {kernel.step = "group"}//' %t.4 | not kernel-opt 2>&1 | FileCheck %s --check-prefix=INTERNAL
// INTERNAL: error: 'kernel.launch' is internal to the compiler

// RUN: not kernel-opt %t.1 --kernel-group 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: run --kernel-decompose before --kernel-group

// No op is taken to be pointwise unless it says so.
// RUN: sed 's/"record-sizes"/"decompose"/' %t.1 | not kernel-opt --kernel-fuse 2>&1 | FileCheck %s --check-prefix=FOOTPRINT
// FOOTPRINT: error: 'kernel.gated_mlp' op states no footprint
// RUN: not kernel-opt %S/../../Frontend/calls.mlir --split-input-file --kernel-record-sizes 2>&1 | FileCheck %s --check-prefix=TIES
// TIES: error: 'func.call' does not say how its sizes are tied

!x = tensor<?x128xbf16>
!w = tensor<128x128xbf16>

// DECOMPOSE-LABEL: @mlp{{.*}} attributes {kernel.step = "decompose"}
// DECOMPOSE-COUNT-2: kernel.matmul
// DECOMPOSE-NEXT: kernel.gated_act
// DECOMPOSE-NEXT: kernel.matmul
// DECOMPOSE-NEXT: arith.negf
// DECOMPOSE-NEXT: kernel.partial_sums
// DECOMPOSE-NEXT: kernel.sum_rows
// DECOMPOSE-NEXT: return

// LAYOUTS-LABEL: @mlp
// LAYOUTS: kernel.gated_act {{.*}} {kernel.layouts = [#kernel.layout<row_major, pad = 8>]}

// GROUP-LABEL: @mlp
// GROUP-COUNT-3: kernel.launch = 1
// GROUP-NEXT: kernel.matmul {{.*}}kernel.launch = 2
// GROUP-NEXT: arith.negf {{.*}}kernel.launch = 2
// GROUP-NEXT: kernel.partial_sums {{.*}}kernel.launch = 3
// GROUP-NEXT: kernel.sum_rows {{.*}}kernel.launch = 4

// OUTLINE-LABEL: @mlp{{.*}} attributes {kernel.step = "outline"}
// OUTLINE-COUNT-4: kernel.fusion
func.func @mlp(%x: !x, %gate: !w, %up: !w, %down: !w) -> tensor<128xf32> {
  %y = kernel.gated_mlp %x, %gate, %up, %down activation(silu) : (!x, !w, !w, !w) -> !x
  %n = arith.negf %y : !x
  %sums = kernel.sum_rows %n : (!x) -> tensor<128xf32>
  return %sums : tensor<128xf32>
}

// Only a dead op says that the result counts blocks of rows.
// SIZES-LABEL: @dead_tie
// SIZES: kernel.broadcast {{.*}} {kernel.divisor = 128 : i64}
// DECOMPOSE-LABEL: @dead_tie
// DECOMPOSE-NOT: kernel.dequantize
// OUTLINE-LABEL: @dead_tie
// OUTLINE-NEXT: kernel.fusion() attributes {divisor = 128 : i64
!s = tensor<?x1xf32>
func.func @dead_tie(%q: tensor<?x128xf8E4M3FN>) -> !s {
  %one = arith.constant 1.0 : f32
  %s = kernel.broadcast %one : (f32) -> !s
  %x = kernel.dequantize %q, %s block(128, 128) : (tensor<?x128xf8E4M3FN>, !s) -> !x
  return %s : !s
}
