// What atomics compute, and what they do and do not order.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

// Six blocks apply each atomic with the operand -2. The last three words are an
// f32, a subnormal f32, and two bf16 of which 256 + 1 rounds to even.
// RUN: simulate-nvvm %t 'x=data(1,1,7,1,1,1,1,1,1,1,1,1,1,0,1,0x43800000) all<6,1,0>(x,0xfffffffe) hex(x)' | FileCheck %s --check-prefix=ALL
// ALL:      fffffff5 0000000d 00000006 ffffffff 00000001 fffffffe 00000001 00000001
// ALL-NEXT: fffffffe fffffffe 00000003 00000002 fffffffe 40c00000 00000000 438040c0
llvm.func @all(%x: !G, %v: i32) attributes {nvvm.kernel} {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c6 = arith.constant 6 : i32
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %ones = arith.constant dense<1.0> : vector<2xbf16>
  %p0 = llvm.getelementptr %x[0] : (!G) -> !G, i32
  %r0 = llvm.atomicrmw add %p0, %v monotonic : !G, i32
  %p1 = llvm.getelementptr %x[1] : (!G) -> !G, i32
  %r1 = llvm.atomicrmw sub %p1, %v monotonic : !G, i32
  %p2 = llvm.getelementptr %x[2] : (!G) -> !G, i32
  %r2 = llvm.atomicrmw _and %p2, %v monotonic : !G, i32
  %p3 = llvm.getelementptr %x[3] : (!G) -> !G, i32
  %r3 = llvm.atomicrmw _or %p3, %v monotonic : !G, i32
  %p4 = llvm.getelementptr %x[4] : (!G) -> !G, i32
  %r4 = llvm.atomicrmw _xor %p4, %v monotonic : !G, i32
  %p5 = llvm.getelementptr %x[5] : (!G) -> !G, i32
  %r5 = llvm.atomicrmw min %p5, %v monotonic : !G, i32
  %p6 = llvm.getelementptr %x[6] : (!G) -> !G, i32
  %r6 = llvm.atomicrmw max %p6, %v monotonic : !G, i32
  %p7 = llvm.getelementptr %x[7] : (!G) -> !G, i32
  %r7 = llvm.atomicrmw umin %p7, %v monotonic : !G, i32
  %p8 = llvm.getelementptr %x[8] : (!G) -> !G, i32
  %r8 = llvm.atomicrmw umax %p8, %v monotonic : !G, i32
  %p9 = llvm.getelementptr %x[9] : (!G) -> !G, i32
  %r9 = llvm.atomicrmw xchg %p9, %v monotonic : !G, i32
  %p10 = llvm.getelementptr %x[10] : (!G) -> !G, i32
  %r10 = llvm.atomicrmw uinc_wrap %p10, %c3 monotonic : !G, i32
  %p11 = llvm.getelementptr %x[11] : (!G) -> !G, i32
  %r11 = llvm.atomicrmw udec_wrap %p11, %c6 monotonic : !G, i32
  %p12 = llvm.getelementptr %x[12] : (!G) -> !G, i32
  %r12 = llvm.cmpxchg %p12, %c1, %v monotonic monotonic : !G, i32
  %p13 = llvm.getelementptr %x[13] : (!G) -> !G, i32
  %r13 = llvm.atomicrmw fadd %p13, %one monotonic : !G, f32
  %p14 = llvm.getelementptr %x[14] : (!G) -> !G, i32
  %r14 = llvm.atomicrmw fadd %p14, %zero monotonic : !G, f32
  %p15 = llvm.getelementptr %x[15] : (!G) -> !G, i32
  %r15 = llvm.atomicrmw fadd %p15, %ones monotonic : !G, vector<2xbf16>
  llvm.return
}

// A count in shared memory needs a barrier after it is zeroed, and one before it is read.
// RUN: simulate-nvvm %t 'y=words(1) count<1,96,4>(y,1,1) print(y)' | FileCheck %s --check-prefix=COUNT
// COUNT: 96
// RUN: not simulate-nvvm %t 'y=words(1) count<1,96,4>(y,0,1)' 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: {{race|uninitialised read}} {{.*}} llvm.atomicrmw
// RUN: not simulate-nvvm %t 'y=words(1) count<1,96,4>(y,1,0)' 2>&1 | FileCheck %s --check-prefix=UNFINISHED
// UNFINISHED: error: race {{.*}} 4 bytes at shared address 0x400
llvm.func @count(%y: !G, %before: i1, %after: i1) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %count = llvm.mlir.addressof @smem : !S
  %first = arith.cmpi eq, %t, %c0 : i32
  scf.if %first {
    llvm.store %c0, %count : i32, !S
  }
  scf.if %before {
    nvvm.barrier0
  }
  %old = llvm.atomicrmw add %count, %c1 monotonic : !S, i32
  scf.if %after {
    nvvm.barrier0
  }
  scf.if %first {
    %v = llvm.load %count : !S -> i32
    llvm.store %v, %y : i32, !G
  }
  llvm.return
}

// Every thread adds 1 to x under a lock.
// RUN: simulate-nvvm %t 'x=data(0) lock=data(0) locked<5,8,0>(x,lock,1) print(x)' | FileCheck %s --check-prefix=LOCKED
// LOCKED: 40
// RUN: not simulate-nvvm %t 'x=data(0) lock=data(0) locked<5,8,0>(x,lock,0)' 2>&1 | FileCheck %s --check-prefix=UNLOCKED
// UNLOCKED: error: race {{.*}} 4 bytes at global
llvm.func @locked(%x: !G, %lock: !G, %fence: i1) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  llvm.br ^try
^try:
  %pair = llvm.cmpxchg %lock, %c0, %c1 syncscope("device") acquire monotonic : !G, i32
  %taken = llvm.extractvalue %pair[1] : !llvm.struct<(i32, i1)>
  llvm.cond_br %taken, ^held, ^try
^held:
  %v = llvm.load %x : !G -> i32
  %w = arith.addi %v, %c1 : i32
  llvm.store %w, %x : i32, !G
  scf.if %fence {
    llvm.fence syncscope("device") release
  }
  %old = llvm.atomicrmw xchg %lock, %c0 monotonic : !G, i32
  llvm.return
}

// Each block leaves a part, and the last to count itself adds them up and zeroes
// the counter for the next launch.
// RUN: simulate-nvvm %t 'n=data(0) p=words(300) y=words(1) last<300,1,0>(n,p,y,1) last<300,1,0>(n,p,y,1) print(y) print(n)' | FileCheck %s --check-prefix=LAST
// LAST:      44850
// LAST-NEXT: 0
// RUN: not simulate-nvvm %t 'n=data(0) p=words(300) y=words(1) last<300,1,0>(n,p,y,0)' 2>&1 | FileCheck %s --check-prefix=PARTS
// PARTS: error: race {{.*}} llvm.load reads {{.*}} of an allocation of 1200 bytes
// RUN: not simulate-nvvm %t 'n=words(1) p=words(300) y=words(1) last<300,1,0>(n,p,y,1)' 2>&1 | FileCheck %s --check-prefix=DIRTY
// DIRTY: error: uninitialised read {{.*}} llvm.inline_asm reads 4 bytes at global
llvm.func @last(%counter: !G, %parts: !G, %y: !G, %acquire: i1) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %block = nvvm.read.ptx.sreg.ctaid.x : i32
  %blocks = nvvm.read.ptx.sreg.nctaid.x : i32
  %mine = llvm.getelementptr %parts[%block] : (!G, i32) -> !G, i32
  llvm.store %block, %mine : i32, !G
  %before = scf.if %acquire -> i32 {
    %old = llvm.inline_asm has_side_effects "atom.acq_rel.gpu.global.add.u32 $0, [$1], $2;", "=r,l,r" %counter, %c1 : (!G, i32) -> i32
    scf.yield %old : i32
  } else {
    %old = llvm.inline_asm has_side_effects "atom.release.gpu.global.add.u32 $0, [$1], 1;", "=r,l" %counter : (!G) -> i32
    scf.yield %old : i32
  }
  %count = arith.addi %before, %c1 : i32
  %isLast = arith.cmpi eq, %count, %blocks : i32
  scf.if %isLast {
    %sum = scf.for %i = %c0 to %blocks step %c1 iter_args(%s = %c0) -> i32 : i32 {
      %part = llvm.getelementptr %parts[%i] : (!G, i32) -> !G, i32
      %v = llvm.load %part : !G -> i32
      %next = arith.addi %s, %v : i32
      scf.yield %next : i32
    }
    llvm.store %sum, %y : i32, !G
    llvm.store %c0, %counter : i32, !G
  }
  llvm.return
}

// RUN: not simulate-nvvm %t 'x=data(0) ordered<1,1,0>(x)' 2>&1 | FileCheck %s --check-prefix=DROPPED
llvm.func @ordered(%x: !G) attributes {nvvm.kernel} {
  %c1 = arith.constant 1 : i32
  // DROPPED: atomics.mlir:[[@LINE+1]]:10: error: the simulator cannot run 'llvm.atomicrmw': LLVM's PTX back end drops its ordering
  %old = llvm.atomicrmw add %x, %c1 syncscope("device") release : !G, i32
  llvm.return
}
