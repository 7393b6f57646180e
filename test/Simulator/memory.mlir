// Bounds, alignment and initialisation. Each kernel runs clean with one set of
// arguments, and has its fault planted by another.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

// RUN: simulate-nvvm %t 'x=iota(8) y=words(8) copy<1,2,0>(x,y,0) print(y)' | FileCheck %s --check-prefix=COPY
// COPY: 0 1 2 3 4 5 6 7
// RUN: not simulate-nvvm %t 'x=iota(7) y=words(8) copy<1,2,0>(x,y,0)' 2>&1 | FileCheck %s --check-prefix=PAST
// RUN: not simulate-nvvm %t 'x=iota(8) y=words(8) copy<1,1,0>(x,y,0xfffffff0)' 2>&1 | FileCheck %s --check-prefix=BEFORE
// RUN: not simulate-nvvm %t 'y=words(8) copy<1,1,0>(0,y,0)' 2>&1 | FileCheck %s --check-prefix=NULL
// RUN: not simulate-nvvm %t 'x=iota(8) y=words(8) copy<1,1,0>(x,y,8)' 2>&1 | FileCheck %s --check-prefix=ALIGN
// RUN: not simulate-nvvm %t 'x=words(8) y=words(8) copy<1,1,0>(x,y,0)' 2>&1 | FileCheck %s --check-prefix=FRESH
// RUN: not simulate-nvvm %t 'x=iota(8) y=words(4) copy<1,2,0>(x,y,0)' 2>&1 | FileCheck %s --check-prefix=STORE
llvm.func @copy(%x: !G, %y: !G, %shift: i32) attributes {nvvm.kernel} {
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %base = llvm.getelementptr %x[%shift] : (!G, i32) -> !G, i8
  %from = llvm.getelementptr %base[%t] : (!G, i32) -> !G, vector<4xi32>
  // PAST: memory.mlir:[[@LINE+5]]:8: error: access out of bounds in kernel 'copy', block 0, thread 1, seed 0: llvm.load reads 16 bytes at global address 0x{{.*}}110, offset 16 of an allocation of 28 bytes
  // BEFORE: memory.mlir:[[@LINE+4]]:8: error: access out of bounds {{.*}} offset -16 of an allocation
  // NULL: memory.mlir:[[@LINE+3]]:8: error: access out of bounds {{.*}} address 0x0, in no allocation
  // ALIGN: memory.mlir:[[@LINE+2]]:8: error: misaligned access {{.*}} offset 8 {{.*}} needs an alignment of 16
  // FRESH: memory.mlir:[[@LINE+1]]:8: error: uninitialised read {{.*}} global address
  %v = llvm.load %from {alignment = 16} : !G -> vector<4xi32>
  %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, vector<4xi32>
  // STORE: memory.mlir:[[@LINE+1]]:3: error: access out of bounds {{.*}} thread 1, {{.*}} writes 16 bytes
  llvm.store %v, %to {alignment = 16} : vector<4xi32>, !G
  llvm.return
}

// Each thread stores one byte, which is no race with its neighbours in the word.
// RUN: simulate-nvvm %t 'y=words(8) bytes<1,4,8>(y,0) hex(y)' | FileCheck %s --check-prefix=BYTES
// BYTES: 03020100
// RUN: not simulate-nvvm %t 'y=words(8) bytes<1,4,3>(y,0)' 2>&1 | FileCheck %s --check-prefix=SMALL
// RUN: not simulate-nvvm %t 'y=words(8) bytes<1,3,8>(y,0)' 2>&1 | FileCheck %s --check-prefix=PARTLY
// RUN: not simulate-nvvm %t 'y=words(8) bytes<1,8,8>(y,2)' 2>&1 | FileCheck %s --check-prefix=ODD
llvm.func @bytes(%y: !G, %shift: i32) attributes {nvvm.kernel} {
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %smem = llvm.mlir.addressof @smem : !S
  %byte = arith.trunci %t : i32 to i8
  %mine = llvm.getelementptr %smem[%t] : (!S, i32) -> !S, i8
  // SMALL: memory.mlir:[[@LINE+1]]:3: error: access out of bounds {{.*}} thread 3, {{.*}} shared address 0x403, offset 3 of the 3 bytes
  llvm.store %byte, %mine : i8, !S
  nvvm.barrier0
  %word = llvm.getelementptr %smem[%shift] : (!S, i32) -> !S, i8
  // PARTLY: memory.mlir:[[@LINE+2]]:8: error: uninitialised read {{.*}} 4 bytes at shared address 0x400
  // ODD: memory.mlir:[[@LINE+1]]:8: error: misaligned access {{.*}} shared address 0x402
  %v = llvm.load %word : !S -> i32
  %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, i32
  llvm.store %v, %to : i32, !G
  llvm.return
}

// Every block runs once, in an order that follows the seed and repeats with it.
// RUN: simulate-nvvm %t --seed=1 'n=data(0) y=words(8) order<8,1,0>(n,y) print(n) print(y)' > %t.1
// RUN: simulate-nvvm %t --seed=1 'n=data(0) y=words(8) order<8,1,0>(n,y) print(n) print(y)' | diff - %t.1
// RUN: simulate-nvvm %t --seed=2 'n=data(0) y=words(8) order<8,1,0>(n,y) print(n) print(y)' | not diff - %t.1
// RUN: FileCheck %s --check-prefix=ORDER --implicit-check-not=-1 < %t.1
// ORDER: {{^}}8{{$}}
llvm.func @order(%counter: !G, %y: !G) attributes {nvvm.kernel} {
  %one = arith.constant 1 : i32
  %block = nvvm.read.ptx.sreg.ctaid.x : i32
  %turn = llvm.atomicrmw add %counter, %one monotonic : !G, i32
  %to = llvm.getelementptr %y[%block] : (!G, i32) -> !G, i32
  llvm.store %turn, %to : i32, !G
  llvm.return
}

// RUN: simulate-nvvm %t 'x=data(1) spin<1,1,0>(x)'
// RUN: not simulate-nvvm %t 'x=data(0) spin<1,1,0>(x)' 2>&1 | FileCheck %s --check-prefix=SPIN
llvm.func @spin(%flag: !G) attributes {nvvm.kernel} {
  llvm.br ^again
^again:
  // SPIN: memory.mlir:[[@LINE+1]]:8: error: deadlock {{.*}} spins, and no resident thread can go on
  %v = llvm.load volatile %flag : !G -> i32
  %set = arith.trunci %v : i32 to i1
  llvm.cond_br %set, ^done, ^again
^done:
  llvm.return
}
