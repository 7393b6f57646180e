// Candidates that copy x to y, or fail to.

gpu.module @kernels {
  llvm.func @copy(%x: !llvm.ptr<1>, %y: !llvm.ptr<1>, %shift: i64)
      attributes {nvvm.kernel, nvvm.maxntid = array<i32: 1, 1, 1>} {
    %from = llvm.getelementptr %x[%shift] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
    %value = llvm.load %from : !llvm.ptr<1> -> f32
    llvm.store %value, %y : f32, !llvm.ptr<1>
    llvm.return
  }
}

#x = #launch.buffer<argument "x" : tensor<2xf32>>
#y = #launch.buffer<result "y" : tensor<1xf32>>

launch.entry @right [#x, #y] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %y = launch.address 1
  %one = arith.constant 1 : i64
  %shift = arith.constant 0 : i64
  launch.kernel @kernels::@copy grid(%one) (%x, %y, %shift : !launch.address, !launch.address, i64)
}

launch.entry @wrong [#x, #y] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %y = launch.address 1
  %one = arith.constant 1 : i64
  %shift = arith.constant 4 : i64
  launch.kernel @kernels::@copy grid(%one) (%x, %y, %shift : !launch.address, !launch.address, i64)
}

launch.entry @faulting [#x, #y] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %y = launch.address 1
  %one = arith.constant 1 : i64
  launch.kernel @kernels::@copy grid(%one) (%x, %y, %one : !launch.address, !launch.address, i64)
}
