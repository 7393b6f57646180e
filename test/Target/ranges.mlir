// Ranges of m that have one schedule share a kernel, and a line of --explain-all.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: kernel-compile %s --target sm_90a -o out --explain-all 2>&1 | FileCheck %s
// CHECK:      remark: 'twice', m from 0 to 4, 9 to 12: #kernel.tiling<lanes = [1, 32]>; at m = 12 it moves 0.00 MB in a predicted
// CHECK-NEXT: arith.addf
// CHECK-NEXT: ^
// CHECK-NEXT: remark: 'twice', m from 5 to 8, 13 on: #kernel.tiling<lanes = [32, 1]>; at m = 4096
// CHECK-NEXT: remark: kernel 'kiln_twice_0_0' for sm_90a: 32 threads
// CHECK-NEXT: remark: kernel 'kiln_twice_0_1' for sm_90a: 32 threads
// CHECK-NOT:  remark

// RUN: kernel-opt %s --kernel-fuse --kernel-schedule --convert-kernel-to-tile | FileCheck %s --check-prefix=HOST
// HOST:     launch.routine
// HOST-DAG: %[[TO12:.*]] = arith.cmpi ule, %[[M:.*]], %c12_i64
// HOST-DAG: %[[A:.*]] = arith.select %[[TO12]], %c0_i64{{.*}}, %c1_i64
// HOST-DAG: %[[TO8:.*]] = arith.cmpi ule, %[[M]], %c8_i64
// HOST-DAG: %[[B:.*]] = arith.select %[[TO8]], %c1_i64{{.*}}, %[[A]]
// HOST-DAG: %[[TO4:.*]] = arith.cmpi ule, %[[M]], %c4_i64
// HOST-DAG: %[[CHOSEN:.*]] = arith.select %[[TO4]], %c0_i64{{.*}}, %[[B]]
// HOST:     arith.cmpi ult, %[[CHOSEN]], %c1_i64
// HOST:     launch.kernel @{{.*}}twice_0_0
// HOST:     } else {
// HOST:     launch.kernel @{{.*}}twice_0_1
// HOST-NOT: launch.kernel

// More ranges than C compilers allow levels of nesting.
// RUN: awk '/max_m = 12>/ && !/RUN/ { for (m = 12; m < 1000; ++m) print "#kernel.tiling<lanes = [" (m %% 2 ? "32, 1" : "1, 32") "], max_m = " m ">,"; next } 1' %s > many.mlir
// RUN: kernel-run many.mlir --backend sim --random --rows 501 --check

func.func @twice(%x: tensor<?x1xf32>) -> tensor<?x1xf32> {
  %y = arith.addf %x, %x {kernel.schedule = [
      #kernel.tiling<lanes = [1, 32], max_m = 4>,
      #kernel.tiling<lanes = [32, 1], max_m = 8>,
      #kernel.tiling<lanes = [1, 32], max_m = 12>,
      #kernel.tiling<lanes = [32, 1]>]} : tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}
