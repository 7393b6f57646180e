// Lowered by hand, so that the stub's tests hold whatever the compiler chooses.

gpu.module @kernels {
  // y[row, 0:64] = 2 * x[row, 0:64]
  llvm.func @double(%x: !llvm.ptr<1>, %x_stride: i64, %y: !llvm.ptr<1>, %y_stride: i64)
      attributes {nvvm.kernel, nvvm.maxntid = array<i32: 64, 1, 1>} {
    %block = nvvm.read.ptx.sreg.ctaid.x : i32
    %column = nvvm.read.ptx.sreg.tid.x : i32
    %row = llvm.zext %block : i32 to i64
    %x_offset = llvm.mul %row, %x_stride : i64
    %y_offset = llvm.mul %row, %y_stride : i64
    %x_row = llvm.getelementptr %x[%x_offset] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
    %y_row = llvm.getelementptr %y[%y_offset] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
    %from = llvm.getelementptr %x_row[%column] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
    %to = llvm.getelementptr %y_row[%column] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
    %value = llvm.load %from : !llvm.ptr<1> -> f32
    %twice = llvm.fadd %value, %value : f32
    llvm.store %twice, %to : f32, !llvm.ptr<1>
    llvm.return
  }

  // Stores its two numbers. It asks for more shared memory than a kernel gets by default.
  llvm.func @note(%out: !llvm.ptr<1>, %wide: i64, %narrow: i32)
      attributes {nvvm.kernel, nvvm.maxntid = array<i32: 1, 1, 1>, launch.shared_bytes = 65536} {
    %widened = llvm.sext %narrow : i32 to i64
    %second = llvm.getelementptr %out[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
    llvm.store %wide, %out : i64, !llvm.ptr<1>
    llvm.store %widened, %second : i64, !llvm.ptr<1>
    llvm.return
  }
}

launch.entry @twice [
    #launch.buffer<argument "x" : tensor<?x64xf32>, strided>,
    #launch.buffer<result "y" : tensor<?x64xf32>, strided, overwrites = "x">] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %y = launch.address 1
  %x_stride = launch.leading_dimension 0
  %y_stride = launch.leading_dimension 1
  launch.kernel @kernels::@double grid(%m) (%x, %x_stride, %y, %y_stride : !launch.address, i64, !launch.address, i64)
}

// Multiplies by 8 in three launches up to 16 rows, and by 4 in two above that.
launch.entry @chain [
    #launch.buffer<argument "x" : tensor<?x64xf32>>,
    #launch.buffer<result "y" : tensor<?x64xf32>>,
    #launch.buffer<workspace "first" : tensor<?x64xf32>>,
    #launch.buffer<workspace "second" : tensor<?x128xf32>, max_m = 16>] {
^bb0(%m: i64, %sms: i64):
  %x = launch.address 0
  %y = launch.address 1
  %first = launch.address 2
  %n = launch.leading_dimension 0
  %c16 = arith.constant 16 : i64
  launch.kernel @kernels::@double grid(%m) (%x, %n, %first, %n : !launch.address, i64, !launch.address, i64)
  %few = arith.cmpi sle, %m, %c16 : i64
  %last, %last_stride = scf.if %few -> (!launch.address, i64) {
    %second = launch.address 3
    %wide = launch.leading_dimension 3
    launch.kernel @kernels::@double grid(%m) (%first, %n, %second, %wide : !launch.address, i64, !launch.address, i64)
    scf.yield %second, %wide : !launch.address, i64
  } else {
    scf.yield %first, %n : !launch.address, i64
  }
  launch.kernel @kernels::@double grid(%m) (%last, %last_stride, %y, %n : !launch.address, i64, !launch.address, i64)
}

// Gives the leading dimension of s, and the SMs that the call may use.
launch.entry @facts [
    #launch.buffer<argument "s" : tensor<?x3xf32>, col_major, divisor = 128, pad = 4, align = 4>,
    #launch.buffer<result "out" : tensor<2xi64>>] {
^bb0(%m: i64, %sms: i64):
  %out = launch.address 1
  %leading = launch.leading_dimension 0
  %narrow = arith.trunci %sms : i64 to i32
  %c1 = arith.constant 1 : i64
  launch.kernel @kernels::@note grid(%c1) (%out, %leading, %narrow : !launch.address, i64, i32)
}

// Its second launch takes m as 32 bits, and w is laid out as a product's operand.
launch.entry @narrow [
    #launch.buffer<argument "w" : tensor<?x24xf8E4M3FN>, strided, leading_align = 16>,
    #launch.buffer<result "out" : tensor<2xi64>>] {
^bb0(%m: i64, %sms: i64):
  %out = launch.address 1
  %c1 = arith.constant 1 : i64
  %zero = arith.constant 0 : i32
  %narrow = arith.trunci %m : i64 to i32
  launch.kernel @kernels::@note grid(%c1) (%out, %c1, %zero : !launch.address, i64, i32)
  launch.kernel @kernels::@note grid(%c1) (%out, %m, %narrow : !launch.address, i64, i32)
}
