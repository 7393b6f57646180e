// RUN: kernel-opt %s --convert-launch-to-emitc --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-NOT: gpu.module
gpu.module @kernels {
  llvm.func @first() attributes {nvvm.kernel} {
    llvm.return
  }
  llvm.func @second(%x: !llvm.ptr<1>, %n: i32) attributes {nvvm.kernel} {
    llvm.return
  }
}

// An i32 reaches the stub at its full width, to be checked there.
// CHECK: emitc.func @kstub_plan_0(%[[CALL:[^:]*]]: {{.*}}, %[[M:[^:]*]]: i64, %[[SMS:[^:]*]]: i64)
// CHECK: %[[X:.*]] = call_opaque "kstub_address"
// CHECK: %[[GRID:.*]] = call_opaque "kstub_min"(%[[M]], %[[SMS]])
// CHECK: call_opaque "kstub_pass_address"(%[[CALL]], %[[X]])
// CHECK: call_opaque "kstub_pass_i32"(%[[CALL]], %[[M]])
// CHECK: %[[KERNEL:.*]] = literal "1"
// CHECK: %[[DEPENDENT:.*]] = literal "0"
// CHECK: call_opaque "kstub_add_launch"(%[[CALL]], %[[KERNEL]], %[[GRID]], %[[DEPENDENT]])
launch.entry @f [#launch.buffer<result "x" : tensor<?xf32>>] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %n = arith.trunci %m : i64 to i32
  %grid = arith.minsi %m, %sms : i64
  launch.kernel @kernels::@second grid(%grid) (%x, %n : !launch.address, i32)
}

// -----
gpu.module @kernels {
  llvm.func @k(%n: i32) attributes {nvvm.kernel} {
    llvm.return
  }
}
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{passes 'i64' as parameter 0, which is 'i32'}}
  launch.kernel @kernels::@k grid(%m) (%m : i64)
}

// -----
gpu.module @kernels {
  llvm.func @k(%n: i32) attributes {nvvm.kernel} {
    llvm.return
  }
}
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{passes 0 values to a kernel that takes 1}}
  launch.kernel @kernels::@k grid(%m) ()
}

// -----
gpu.module @kernels {
  llvm.func @k(%n: i32) attributes {nvvm.kernel} {
    llvm.return
  }
}
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  %n = arith.trunci %m : i64 to i32
  // expected-error @below {{computes only on i64 and i1}}
  %square = arith.muli %n, %n : i32
  launch.kernel @kernels::@k grid(%m) (%square : i32)
}

// -----
gpu.module @kernels {
  llvm.func @helper() {
    llvm.return
  }
}
launch.entry @f [] {
^bb0(%m: i64, %sms: i64):
  // expected-error @below {{needs an 'llvm.func' marked 'nvvm.kernel'}}
  launch.kernel @kernels::@helper grid(%m) ()
}
