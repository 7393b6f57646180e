// Lowered by hand: a right way to double [m, 64] floats, and the wrong ways that the runtime must notice.

gpu.module @kernels {
  // y[row * stride + shift + column] = factor * x[row * stride + column]
  llvm.func @scale(%x: !llvm.ptr<1>, %y: !llvm.ptr<1>, %stride: i64, %shift: i64, %factor: i64)
      attributes {nvvm.kernel, nvvm.maxntid = array<i32: 64, 1, 1>} {
    nvvm.griddepcontrol wait
    %block = nvvm.read.ptx.sreg.ctaid.x : i32
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    %row = llvm.zext %block : i32 to i64
    %column = llvm.zext %thread : i32 to i64
    %start = llvm.mul %row, %stride : i64
    %source = llvm.add %start, %column : i64
    %target = llvm.add %source, %shift : i64
    %from = llvm.getelementptr %x[%source] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
    %to = llvm.getelementptr %y[%target] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
    %value = llvm.load %from : !llvm.ptr<1> -> f32
    %by = llvm.sitofp %factor : i64 to f32
    %product = llvm.fmul %value, %by : f32
    llvm.store %product, %to : f32, !llvm.ptr<1>
    llvm.return
  }
}

// The right one.
launch.entry @twice__right [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %from = launch.address 0
  %to = launch.address 1
  %stride = launch.leading_dimension 0
  %shift = arith.constant 0 : i64
  %factor = arith.constant 2 : i64
  launch.kernel @kernels::@scale grid(%m) (%from, %to, %stride, %shift, %factor : !launch.address, !launch.address, i64, i64, i64)
}

// Leaves its buffer, and any guard band around it.
launch.entry @twice__faults [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %from = launch.address 0
  %to = launch.address 1
  %stride = launch.leading_dimension 0
  %shift = arith.constant 1073741824 : i64
  %factor = arith.constant 2 : i64
  launch.kernel @kernels::@scale grid(%m) (%from, %to, %stride, %shift, %factor : !launch.address, !launch.address, i64, i64, i64)
}

// The wrong factor.
launch.entry @twice__triples [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %from = launch.address 0
  %to = launch.address 1
  %stride = launch.leading_dimension 0
  %shift = arith.constant 0 : i64
  %factor = arith.constant 3 : i64
  launch.kernel @kernels::@scale grid(%m) (%from, %to, %stride, %shift, %factor : !launch.address, !launch.address, i64, i64, i64)
}

// Right up to 8 rows, and leaves the rest unwritten.
launch.entry @twice__stops [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %from = launch.address 0
  %to = launch.address 1
  %stride = launch.leading_dimension 0
  %shift = arith.constant 0 : i64
  %factor = arith.constant 2 : i64
  %c8 = arith.constant 8 : i64
  %rows = arith.minsi %m, %c8 : i64
  launch.kernel @kernels::@scale grid(%rows) (%from, %to, %stride, %shift, %factor : !launch.address, !launch.address, i64, i64, i64)
}

// Writes one element past each row.
launch.entry @shifted [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %from = launch.address 0
  %to = launch.address 1
  %stride = launch.leading_dimension 0
  %shift = arith.constant 1 : i64
  %factor = arith.constant 2 : i64
  launch.kernel @kernels::@scale grid(%m) (%from, %to, %stride, %shift, %factor : !launch.address, !launch.address, i64, i64, i64)
}

// Writes to its argument.
launch.entry @clobbers [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %from = launch.address 0
  %to = launch.address 0
  %stride = launch.leading_dimension 0
  %shift = arith.constant 0 : i64
  %factor = arith.constant 2 : i64
  launch.kernel @kernels::@scale grid(%m) (%from, %to, %stride, %shift, %factor : !launch.address, !launch.address, i64, i64, i64)
}

// Gives what the call before it left in the workspace.
launch.entry @drifts [
    #launch.buffer<argument "x" : tensor<?x64xf32>>,
    #launch.buffer<result "y" : tensor<?x64xf32>>,
    #launch.buffer<workspace "left" : tensor<?x64xf32>>] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %y = launch.address 1
  %left = launch.address 2
  %stride = launch.leading_dimension 0
  %c0 = arith.constant 0 : i64
  launch.kernel @kernels::@scale grid(%m) (%left, %y, %stride, %c0, %m : !launch.address, !launch.address, i64, i64, i64)
  launch.kernel @kernels::@scale grid(%m) (%x, %left, %stride, %c0, %m : !launch.address, !launch.address, i64, i64, i64)
}
