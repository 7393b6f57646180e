// Races, divergence and deadlock within a block.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

// Each thread stores its number, and reads that of thread t ^ distance.
// `first` and `second` choose what comes before the read and before the
// overwrite: 0 nothing, 1 bar.warp.sync, 2 bar.sync, 3 a shuffle.
// RUN: simulate-nvvm %t 'y=words(64) swap<1,64,256>(y,32,2,2) print(y)' | FileCheck %s --check-prefix=SWAP
// SWAP: 32 33 34 35 36 37 38 39
// RUN: simulate-nvvm %t 'y=words(64) swap<1,64,256>(y,1,1,1)'
// RUN: not simulate-nvvm %t --seed=0 'y=words(64) swap<1,64,256>(y,32,1,2)' 2>&1 | FileCheck %s --check-prefix=RAW
// RUN: not simulate-nvvm %t --seed=1 'y=words(64) swap<1,64,256>(y,32,1,2)' 2>&1 | FileCheck %s --check-prefix=RAW
// RUN: not simulate-nvvm %t 'y=words(64) swap<1,64,256>(y,1,3,2)' 2>&1 | FileCheck %s --check-prefix=RAW
// RUN: not simulate-nvvm %t 'y=words(64) swap<1,64,256>(y,1,2,3)' 2>&1 | FileCheck %s --check-prefix=WAR
llvm.func @swap(%y: !G, %distance: i32, %first: i32, %second: i32) attributes {nvvm.kernel} {
  %all = arith.constant -1 : i32
  %c31 = arith.constant 31 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %smem = llvm.mlir.addressof @smem : !S
  %mine = llvm.getelementptr %smem[%t] : (!S, i32) -> !S, i32
  %other = arith.xori %t, %distance : i32
  %theirs = llvm.getelementptr %smem[%other] : (!S, i32) -> !S, i32
  llvm.store %all, %mine : i32, !S
  nvvm.barrier0
  llvm.store %t, %mine : i32, !S
  llvm.switch %first : i32, ^read [1: ^warp, 2: ^block, 3: ^shuffle]
^warp:
  nvvm.bar.warp.sync %all : i32
  llvm.br ^read
^block:
  nvvm.barrier0
  llvm.br ^read
^shuffle:
  %a = nvvm.shfl.sync bfly %all, %t, %c31, %c31 : i32 -> i32
  llvm.br ^read
^read:
  // Either access may come second.
  // RAW: barriers.mlir:{{[0-9]+}}:{{[38]}}: error: race in kernel 'swap', block 0, thread {{[0-9]+}}, seed {{.}}: llvm.{{.*}} 4 bytes at shared address 0x4{{..}} {{.*}} nothing orders that after a {{read|write}} by block 0, thread
  // RAW-NEXT: barriers.mlir:{{.*}}: note: the other access is this llvm.
  %v = llvm.load %theirs : !S -> i32
  %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, i32
  llvm.store %v, %to : i32, !G
  llvm.switch %second : i32, ^write [1: ^warp2, 2: ^block2, 3: ^shuffle2]
^warp2:
  nvvm.bar.warp.sync %all : i32
  llvm.br ^write
^block2:
  nvvm.barrier0
  llvm.br ^write
^shuffle2:
  %b = nvvm.shfl.sync bfly %all, %t, %c31, %c31 : i32 -> i32
  llvm.br ^write
^write:
  // WAR: barriers.mlir:[[@LINE+2]]:3: error: race {{.*}} llvm.store writes 4 bytes {{.*}} after a read by
  // WAR-NEXT: barriers.mlir:[[@LINE-15]]:8: note: the other access is this llvm.load
  llvm.store %v, %mine : i32, !S
  llvm.return
}

// RUN: simulate-nvvm %t 'collide<1,1,4>()'
// RUN: not simulate-nvvm %t 'collide<1,2,4>()' 2>&1 | FileCheck %s --check-prefix=WAW
llvm.func @collide() attributes {nvvm.kernel} {
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %smem = llvm.mlir.addressof @smem : !S
  // WAW: barriers.mlir:[[@LINE+1]]:3: error: race {{.*}} writes 4 bytes {{.*}} after a write by
  llvm.store %t, %smem : i32, !S
  llvm.return
}

// Whole warps may exit before a barrier, but not part of one.
// RUN: simulate-nvvm %t 'some<1,64,0>(32)'
// RUN: not simulate-nvvm %t 'some<1,64,0>(48)' 2>&1 | FileCheck %s --check-prefix=SOME
llvm.func @some(%count: i32) attributes {nvvm.kernel} {
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %in = arith.cmpi ult, %t, %count : i32
  scf.if %in {
    // SOME: barriers.mlir:[[@LINE+1]]:5: error: divergence in kernel 'some', block 0, thread {{.*}} nvvm.barrier0 needs the whole warp, but lane {{.*}} exits
    nvvm.barrier0
  }
  llvm.return
}

// RUN: simulate-nvvm %t 'split<1,64,0>(32,0,64)'
// RUN: not simulate-nvvm %t 'split<1,64,0>(16,0,64)' 2>&1 | FileCheck %s --check-prefix=SPLIT
// SPLIT: error: divergence {{.*}} which waits elsewhere
// SPLIT-NEXT: note: it waits at this nvvm.barrier
// RUN: not simulate-nvvm %t 'split<1,64,0>(32,1,64)' 2>&1 | FileCheck %s --check-prefix=STUCK
// RUN: not simulate-nvvm %t 'split<1,64,0>(32,0,96)' 2>&1 | FileCheck %s --check-prefix=COUNT
// COUNT: error: divergence {{.*}} threads at barrier 0, where others expect
// RUN: not simulate-nvvm %t 'split<1,64,0>(32,16,64)' 2>&1 | FileCheck %s --check-prefix=ID
// ID: error: illegal instruction {{.*}} names barrier 16
llvm.func @split(%at: i32, %id: i32, %count: i32) attributes {nvvm.kernel} {
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %low = arith.cmpi ult, %t, %at : i32
  scf.if %low {
    // STUCK: barriers.mlir:[[@LINE+3]]:5: error: deadlock in kernel 'split', block 0, thread 0
    // STUCK-NEXT: barriers.mlir:[[@LINE+2]]:5: note: block 0, thread 0 and 31 more wait at nvvm.barrier0
    // STUCK-NEXT: barriers.mlir:[[@LINE+3]]:5: note: block 0, thread 32 and 31 more wait at nvvm.barrier
    nvvm.barrier0
  } else {
    nvvm.barrier id = %id number_of_threads = %count
  }
  llvm.return
}

// The results of bfly, idx in groups of 4, up, down, redux, ballot and elect.
// RUN: simulate-nvvm %t 'y=words(256) lanes<1,32,0>(y,32,0xffffffff) print(y)' | FileCheck %s --check-prefix=LANES
// LANES:      16 1 0 2 496 7 1 0
// LANES-NEXT: 17 1 1 3 496 7 0 1
// LANES-NEXT: 18 1 0 4 496 7 0 2
// LANES:      14 29 28 30 496 7 0 30
// RUN: not simulate-nvvm %t 'y=words(256) lanes<1,32,0>(y,16,0xffffffff)' 2>&1 | FileCheck %s --check-prefix=GONE
// RUN: not simulate-nvvm %t 'y=words(256) lanes<1,32,0>(y,32,0x7fffffff)' 2>&1 | FileCheck %s --check-prefix=MASK
llvm.func @lanes(%y: !G, %count: i32, %mask: i32) attributes {nvvm.kernel} {
  %c1 = arith.constant 1 : i32
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c16 = arith.constant 16 : i32
  %c31 = arith.constant 31 : i32
  %fours = arith.constant 0x1c1f : i32
  %t = nvvm.read.ptx.sreg.laneid : i32
  %in = arith.cmpi ult, %t, %count : i32
  scf.if %in {
    // GONE: barriers.mlir:[[@LINE+2]]:10: error: divergence {{.*}} thread 0, {{.*}} reads lane 16, which does not take part
    // MASK: barriers.mlir:[[@LINE+1]]:10: error: divergence
    %a = nvvm.shfl.sync bfly %mask, %t, %c16, %c31 : i32 -> i32
    %b = nvvm.shfl.sync idx %mask, %t, %c1, %fours : i32 -> i32
    %c = nvvm.shfl.sync up %mask, %t, %c2, %c0 : i32 -> i32
    %d = nvvm.shfl.sync down %mask, %t, %c2, %c31 : i32 -> i32
    %e = nvvm.redux.sync add %t, %mask : i32 -> i32
    %low = arith.cmpi ult, %t, %c3 : i32
    %f = nvvm.vote.sync ballot %mask, %low -> i32
    %elected = nvvm.elect.sync -> i1
    %g = arith.extui %elected : i1 to i32
    %row = vector.from_elements %a, %b, %c, %d, %e, %f, %g, %t : vector<8xi32>
    %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, vector<8xi32>
    llvm.store %row, %to : vector<8xi32>, !G
  }
  llvm.return
}
