// Entries whose launches are only recorded, so their kernels are empty.

gpu.module @kernels {
  llvm.func @plain() attributes {nvvm.kernel, nvvm.maxntid = array<i32: 96, 1, 1>, launch.shared_bytes = 4096} {
    llvm.return
  }
  llvm.func @mapped(%map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant})
      attributes {nvvm.kernel, nvvm.maxntid = array<i32: 128, 1, 1>} {
    llvm.return
  }
  llvm.func @note(%out: !llvm.ptr<1>, %value: i64) attributes {nvvm.kernel, nvvm.maxntid = array<i32: 1, 1, 1>} {
    llvm.return
  }
}

// The first launch has no blocks below 4 rows, and the map is made from 100 rows on.
launch.entry @steps [
    #launch.buffer<argument "a" : tensor<?x64xbf16>, strided, leading_align = 16>,
    #launch.buffer<result "out" : tensor<?xf32>, align = 4>] {
^bb0(%m: i64, %sms: i64):
  %c2 = arith.constant 2 : i64
  %c4 = arith.constant 4 : i64
  %c64 = arith.constant 64 : i64
  %c100 = arith.constant 100 : i64
  %quarter = arith.divsi %m, %c4 : i64
  launch.kernel @kernels::@plain grid(%quarter) ()
  launch.kernel @kernels::@plain dependent grid(%sms) ()
  %many = arith.cmpi sge, %m, %c100 : i64
  scf.if %many {
    %a = launch.address 0
    %leading = launch.leading_dimension 0
    %bytes = arith.muli %leading, %c2 : i64
    %map = launch.tensor_map %a extents(%c64, %m) stride(%bytes)
        {box = array<i32: 32, 8>, element_type = bf16, swizzle = 64 : i32, l2_promotion = 256 : i32}
    launch.kernel @kernels::@mapped grid(%c2) (%map : !launch.tensor_map)
  }
}

// Arithmetic on a = m - 10, which may be negative, with one launch for each value.
launch.entry @arithmetic [
    #launch.buffer<argument "x" : tensor<?xf32>>,
    #launch.buffer<result "out" : tensor<1xf32>>] {
^bb0(%m: i64, %sms: i64):
  %out = launch.address 1
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c4 = arith.constant 4 : i64
  %minus10 = arith.constant -10 : i64
  %big = arith.constant 2000000000 : i64
  %true = arith.constant true
  %a = arith.addi %m, %minus10 : i64
  %0 = arith.ceildivsi %a, %c4 : i64
  %1 = arith.floordivsi %a, %c4 : i64
  %2 = arith.remui %a, %c4 : i64
  %3 = arith.minui %a, %c4 : i64
  %4 = arith.maxsi %a, %c1 : i64
  %5 = arith.muli %big, %c4 : i64
  %negative = arith.cmpi slt, %a, %c0 : i64
  %huge = arith.cmpi ugt, %a, %big : i64
  %both = arith.andi %negative, %huge : i1
  %neither = arith.xori %both, %true : i1
  %6 = arith.extui %neither : i1 to i64
  %negated = arith.subi %c0, %minus10 : i64
  %7 = arith.select %both, %negated, %a : i64
  %unused = arith.shli %a, %c1 : i64
  launch.kernel @kernels::@note grid(%c1) (%out, %0 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %1 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %2 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %3 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %4 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %5 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %6 : !launch.address, i64)
  launch.kernel @kernels::@note grid(%c1) (%out, %7 : !launch.address, i64)
}

// Launches only if s is aligned to 16 bytes.
launch.entry @when_aligned [
    #launch.buffer<argument "s" : tensor<4xf32>, align = 4>,
    #launch.buffer<result "out" : tensor<1xf32>>] {
^bb0(%m: i64, %sms: i64):
  %aligned = launch.is_aligned 0 to 16
  scf.if %aligned {
    launch.kernel @kernels::@plain grid(%sms) ()
  }
}

launch.routine @map_one buffers(1) {
^bb0(%m: i64, %sms: i64):
  %c64 = arith.constant 64 : i64
  %c128 = arith.constant 128 : i64
  %a = launch.address 0
  %map = launch.tensor_map %a extents(%c64, %c64) stride(%c128) {box = array<i32: 32, 8>, element_type = bf16}
  launch.kernel @kernels::@mapped dependent grid(%sms) (%map : !launch.tensor_map)
}

launch.routine @m_blocks buffers(0) {
^bb0(%m: i64, %sms: i64):
  launch.kernel @kernels::@plain grid(%m) ()
}

// Three batches. Only the last launch can be refused.
launch.entry @batches [
    #launch.buffer<argument "a" : tensor<?xf32>>,
    #launch.buffer<result "b" : tensor<?xf32>>] {
^bb0(%m: i64, %sms: i64):
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @map_one [1]
  launch.call @map_one [0]
  launch.call @m_blocks []
}

launch.entry @results [
    #launch.buffer<argument "a" : tensor<8xf32>, align = 4>,
    #launch.buffer<result "r0" : tensor<1xf32>, align = 4>,
    #launch.buffer<result "r1" : tensor<16xf32>, align = 4>,
    #launch.buffer<result "r2" : tensor<2xf32>, align = 4>,
    #launch.buffer<result "r3" : tensor<4xf32>, align = 4>,
    #launch.buffer<result "r4" : tensor<1xf32>, align = 4>,
    #launch.buffer<result "r5" : tensor<3xf32>, align = 4>] {
^bb0(%m: i64, %sms: i64):
}
