// TMA, cp.async, ldmatrix and stmatrix.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

// Loads a box, and copies out the shared memory as it lies.
// With the 32-byte swizzle, the second 128 bytes have their chunks swapped.
// RUN: simulate-nvvm %t 'x=iota(64) m=map(x,8,8,8,8,32) y=words(64) load<1,64,264>(m,y,0,0,256,1) print(y)' | FileCheck %s --check-prefix=SWIZZLE
// SWIZZLE:      24 25 26 27 28 29 30 31
// SWIZZLE-NEXT: 36 37 38 39 32 33 34 35
// With the 128-byte swizzle, row 1 has chunk c at c ^ 1.
// RUN: simulate-nvvm %t 'x=iota(64) m=map(x,32,2,32,2,128) y=words(64) load<1,64,264>(m,y,0,0,256,1) print(y)' | FileCheck %s --check-prefix=SWIZZLE
// Outside the tensor there are zeros.
// RUN: simulate-nvvm %t 'x=iota(64) m=map(x,8,8,8,8,0) y=words(64) load<1,64,264>(m,y,4,7,256,1) print(y)' | FileCheck %s --check-prefix=EDGE
// EDGE:         60 61 62 63 0 0 0 0
// EDGE-COUNT-7: 0 0 0 0 0 0 0 0
// Padding that was never written may be loaded, and is NaN.
// RUN: simulate-nvvm %t 'x=words(64) m=map(x,8,8,8,8,0) y=words(64) load<1,64,264>(m,y,0,0,256,1) hex(y)' | FileCheck %s --check-prefix=PADDING
// PADDING: ffffffff ffffffff
// RUN: not simulate-nvvm %t 'x=iota(63) m=map(x,8,8,8,8,0) y=words(64) load<1,64,264>(m,y,0,0,256,1)' 2>&1 | FileCheck %s --check-prefix=MAP
// RUN: not simulate-nvvm %t 'x=iota(64) m=map(x,8,8,8,8,0) y=words(64) load<1,64,264>(m,y,1,0,256,1)' 2>&1 | FileCheck %s --check-prefix=COLUMN
// RUN: not simulate-nvvm %t 'x=iota(64) m=map(x,8,8,8,8,0) y=words(64) load<1,64,264>(m,y,0,0,128,1)' 2>&1 | FileCheck %s --check-prefix=BYTES
// BYTES: error: deadlock
// BYTES-NEXT: lacks 0 of 1 arrivals and -128 bytes
// RUN: not simulate-nvvm %t --seed=0 'x=iota(64) m=map(x,8,8,8,8,0) y=words(64) load<1,1,264>(m,y,0,0,256,0)' 2>&1 | FileCheck %s --check-prefix=EAGER
// RUN: not simulate-nvvm %t --seed=1 'x=iota(64) m=map(x,8,8,8,8,0) y=words(64) load<1,1,264>(m,y,0,0,256,0)' 2>&1 | FileCheck %s --check-prefix=EAGER
// RUN: not simulate-nvvm %t 'x=iota(64) m=map(x,8,8,8,8,0) y=words(65) load<1,65,264>(m,y,0,0,256,1)' 2>&1 | FileCheck %s --check-prefix=OVERLAP
llvm.func @load(%map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant},
                %y: !G, %column: i32, %row: i32, %bytes: i32, %wait: i1) attributes {nvvm.kernel} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %smem = llvm.mlir.addressof @smem : !S
  %bar = llvm.getelementptr %smem[256] : (!S) -> !S, i8
  %first = arith.cmpi eq, %t, %zero : i32
  scf.if %first {
    nvvm.mbarrier.init %bar, %one : !S, i32
    nvvm.mbarrier.arrive.expect_tx %bar, %bytes : !S, i32
    // MAP: copies.mlir:[[@LINE+2]]:5: error: access out of bounds {{.*}} offset 224 of an allocation of 252 bytes
    // COLUMN: copies.mlir:[[@LINE+1]]:5: error: misaligned access {{.*}} starts its box at element 1
    nvvm.cp.async.bulk.tensor.shared.cluster.global %smem, %map, %bar, box[%column, %row] {isCTAOnly = true} : !S, !llvm.ptr
  }
  nvvm.barrier0
  scf.if %wait {
    nvvm.mbarrier.try_wait.parity %bar, %zero, %one : !S, i32, i32
  }
  %from = llvm.getelementptr %smem[%t] : (!S, i32) -> !S, i32
  // EAGER: copies.mlir:[[@LINE+3]]:8: error: race {{.*}} after a write by an asynchronous operation
  // EAGER-NEXT: note: the other access is this nvvm.cp.async.bulk.tensor
  // OVERLAP: copies.mlir:[[@LINE+1]]:8: error: illegal instruction {{.*}} thread 64, {{.*}} where there is an mbarrier
  %v = llvm.load %from : !S -> i32
  %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, i32
  llvm.store %v, %to : i32, !G
  llvm.return
}

// Stores a box of 8 words to a row of 4, which clips it.
// RUN: simulate-nvvm %t 'y=words(8) m=map(y,4,1,8,1,0) store<1,8,32>(m,1,1,1) print(y)' | FileCheck %s --check-prefix=STORE
// STORE: 0 1 2 3 -1 -1 -1 -1
// RUN: not simulate-nvvm %t 'y=words(8) m=map(y,4,1,8,1,0) store<1,8,32>(m,0,1,1)' 2>&1 | FileCheck %s --check-prefix=PROXY
// RUN: not simulate-nvvm %t 'y=words(8) m=map(y,4,1,8,1,0) store<1,8,32>(m,1,0,1)' 2>&1 | FileCheck %s --check-prefix=REUSE
// RUN: not simulate-nvvm %t 'y=words(8) m=map(y,4,1,8,1,0) store<1,8,32>(m,1,0,0)' 2>&1 | FileCheck %s --check-prefix=EXIT
llvm.func @store(%map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant},
                 %fence: i1, %wait: i1, %reuse: i1) attributes {nvvm.kernel} {
  %zero = arith.constant 0 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %smem = llvm.mlir.addressof @smem : !S
  %mine = llvm.getelementptr %smem[%t] : (!S, i32) -> !S, i32
  llvm.store %t, %mine : i32, !S
  scf.if %fence {
    nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
  }
  nvvm.barrier0
  %first = arith.cmpi eq, %t, %zero : i32
  scf.if %first {
    // PROXY: copies.mlir:[[@LINE+2]]:5: error: race {{.*}} with no fence.proxy.async after the write
    // EXIT: copies.mlir:[[@LINE+1]]:5: error: access to an absent block {{.*}} when that block exits
    nvvm.cp.async.bulk.tensor.global.shared.cta %map, %smem, box[%zero, %zero] : !llvm.ptr, !S
    nvvm.cp.async.bulk.commit.group
    nvvm.cp.async.bulk.wait_group 1 {read}
    scf.if %wait {
      nvvm.cp.async.bulk.wait_group 0 {read}
    }
    scf.if %reuse {
      // REUSE: copies.mlir:[[@LINE+1]]:7: error: race {{.*}} after a read by an asynchronous operation
      llvm.store %t, %smem : i32, !S
    }
  }
  llvm.return
}

// Two groups of cp.async, the second of 8 bytes and 8 zeros. A wait that leaves
// one pending covers only the first; the mbarrier covers both.
// RUN: simulate-nvvm %t 'x=iota(4) y=words(4) groups<1,1,40>(x,y,0,0) print(y)' | FileCheck %s --check-prefix=FIRST
// FIRST: 0 1 2 3
// RUN: simulate-nvvm %t 'x=iota(4) y=words(4) groups<1,1,40>(x,y,16,1) print(y)' | FileCheck %s --check-prefix=SECOND
// SECOND: 0 1 0 0
// RUN: not simulate-nvvm %t 'x=iota(4) y=words(4) groups<1,1,40>(x,y,16,0)' 2>&1 | FileCheck %s --check-prefix=PENDING
llvm.func @groups(%x: !G, %y: !G, %offset: i32, %signal: i1) attributes {nvvm.kernel} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %eight = arith.constant 8 : i32
  %smem = llvm.mlir.addressof @smem : !S
  %second = llvm.getelementptr %smem[16] : (!S) -> !S, i8
  nvvm.cp.async.shared.global %smem, %x, 16, cache = cg : !S, !G
  nvvm.cp.async.commit.group
  nvvm.cp.async.shared.global %second, %x, 16, cache = cg, %eight : !S, !G, i32
  nvvm.cp.async.commit.group
  nvvm.cp.async.wait.group 1
  scf.if %signal {
    %bar = llvm.getelementptr %smem[32] : (!S) -> !S, i8
    nvvm.mbarrier.init %bar, %one : !S, i32
    nvvm.cp.async.mbarrier.arrive %bar {noinc = true} : !S
    nvvm.mbarrier.try_wait.parity %bar, %zero, %one : !S, i32, i32
  }
  %from = llvm.getelementptr %smem[%offset] : (!S, i32) -> !S, i8
  // PENDING: copies.mlir:[[@LINE+1]]:8: error: race {{.*}} after a write by an asynchronous operation
  %v = llvm.load %from : !S -> vector<4xi32>
  llvm.store %v, %y : vector<4xi32>, !G
  llvm.return
}

// Stores an 8x8 matrix whose element (r, c) is 8r + c, and loads it transposed.
// RUN: simulate-nvvm %t 'y=words(32) transpose<1,32,128>(y) hex(y)' | FileCheck %s --check-prefix=TRANSPOSE
// TRANSPOSE: 00080000 00180010 00280020 00380030 00090001 00190011 00290021 00390031
llvm.func @transpose(%y: !G) attributes {nvvm.kernel} {
  %all = arith.constant -1 : i32
  %twice = arith.constant 0x20002 : i32
  %next = arith.constant 0x10000 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %even = arith.muli %t, %twice : i32
  %pair = arith.addi %even, %next : i32
  %smem = llvm.mlir.addressof @smem : !S
  %row = llvm.getelementptr %smem[%t] : (!S, i32) -> !S, vector<8xi16>
  nvvm.stmatrix %row, %pair {layout = #nvvm.mma_layout<row>, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>} : !S, i32
  nvvm.bar.warp.sync %all : i32
  %v = nvvm.ldmatrix %row {num = 1 : i32, layout = #nvvm.mma_layout<col>, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>} : (!S) -> i32
  %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, i32
  llvm.store %v, %to : i32, !G
  llvm.return
}
