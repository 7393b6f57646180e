// Blocks that wait for each other: work claimed from a counter, and a barrier for the grid.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

// A fused combine. Items 0 to 3 each store a row of a slab and count it; item 4
// waits for the count, fetches the slab by a bulk copy, adds its rows, and discards
// it. The workspace holds the two counters. `fault` plants
//   1 no barrier before the count      2 a relaxed count      3 a relaxed wait
//   4 a wait for three rows of four    5 no proxy fence
//   6 a discard before the copy ends   7 a read after the discard
//   8 items by block number, so that a block that has not started holds one
// DEFINE: %{list} = simulate-nvvm %t 'w=data(0,0) slab=iota(160) y=words(32)'
// RUN: %{list} 'list<5,32,528>(w,slab,y,0) print(y)' --seed=0 | FileCheck %s --check-prefix=SUM
// RUN: %{list} 'list<5,32,528>(w,slab,y,0) print(y)' --seed=1 | FileCheck %s --check-prefix=SUM
// RUN: %{list} 'list<5,32,232448>(w,slab,y,0) print(y)' --sms=1 | FileCheck %s --check-prefix=SUM
// RUN: %{list} 'list<5,32,528>(w,slab,y,8) print(y)' | FileCheck %s --check-prefix=SUM
// SUM: 6 10 14 18 22 26 30 34
// RUN: not %{list} 'list<5,32,528>(w,slab,y,1)' 2>&1 | FileCheck %s --check-prefix=ROWS
// RUN: not %{list} 'list<5,32,528>(w,slab,y,2)' 2>&1 | FileCheck %s --check-prefix=ROWS
// RUN: not %{list} 'list<5,32,528>(w,slab,y,3)' 2>&1 | FileCheck %s --check-prefix=ROWS
// RUN: not %{list} 'list<5,32,528>(w,slab,y,4)' --seed=0 2>&1 | FileCheck %s --check-prefix=ROWS
// RUN: not %{list} 'list<5,32,528>(w,slab,y,4)' --seed=2 2>&1 | FileCheck %s --check-prefix=ROWS
// RUN: not %{list} 'list<5,32,528>(w,slab,y,4)' --seed=4 2>&1 | FileCheck %s --check-prefix=ROWS
// ROWS: error: race in kernel 'list', {{.*}} at global address {{.*}} of 640 bytes, and nothing orders that
// RUN: not %{list} 'list<5,32,528>(w,slab,y,5)' 2>&1 | FileCheck %s --check-prefix=PROXY
// PROXY: error: race {{.*}} reads 512 bytes at global {{.*}} with no fence.proxy.async after the write by block
// RUN: not %{list} 'list<5,32,528>(w,slab,y,6)' 2>&1 | FileCheck %s --check-prefix=DISCARD
// DISCARD: error: race {{.*}} llvm.inline_asm writes 128 bytes {{.*}} after a read by an asynchronous operation
// RUN: not %{list} 'list<5,32,528>(w,slab,y,7)' 2>&1 | FileCheck %s --check-prefix=GONE
// GONE: error: uninitialised read {{.*}} at global address
// RUN: not %{list} 'list<5,32,232448>(w,slab,y,8)' --sms=1 --seed=2 2>&1 | FileCheck %s --check-prefix=HELD
// HELD: error: deadlock in kernel 'list', block 4, {{.*}} blocks cannot start until one of the resident 1 exits
llvm.func @list(%next: !G, %slab: !G, %y: !G, %fault: i32) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 4 : i32
  %c512 = arith.constant 512 : i32
  %all = arith.constant -1 : i32
  %c31 = arith.constant 31 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %block = nvvm.read.ptx.sreg.ctaid.x : i32
  %first = arith.cmpi eq, %t, %c0 : i32
  %stored = llvm.getelementptr %next[1] : (!G) -> !G, i32
  %stage = llvm.mlir.addressof @smem : !S
  %full = llvm.getelementptr %stage[512] : (!S) -> !S, i8
  scf.if %first {
    nvvm.mbarrier.init %full, %c1 : !S, i32
  }
  nvvm.barrier0
  llvm.switch %fault : i32, ^claim [8: ^work(%block : i32)]
^claim:
  %claimed = scf.if %first -> i32 {
    %old = llvm.atomicrmw add %next, %c1 monotonic : !G, i32
    scf.yield %old : i32
  } else {
    scf.yield %c0 : i32
  }
  %shared = nvvm.shfl.sync idx %all, %claimed, %c0, %c31 : i32 -> i32
  llvm.br ^work(%shared : i32)
^work(%item: i32):
  llvm.switch %item : i32, ^done [0: ^row, 1: ^row, 2: ^row, 3: ^row, 4: ^combine]

^row:
  %to = llvm.getelementptr %slab[%item, %t] : (!G, i32, i32) -> !G, !llvm.array<32 x i32>
  %value = arith.addi %item, %t : i32
  llvm.store %value, %to : i32, !G
  llvm.switch %fault : i32, ^meet [1: ^met]
^meet:
  nvvm.barrier0
  llvm.br ^met
^met:
  llvm.cond_br %first, ^count, ^again
^count:
  llvm.switch %fault : i32, ^release [2: ^relax]
^release:
  llvm.inline_asm has_side_effects "red.release.gpu.global.add.s32 [$0], 1;", "l" %stored : (!G) -> ()
  llvm.br ^again
^relax:
  llvm.inline_asm has_side_effects "red.global.add.s32 [$0], 1;", "l" %stored : (!G) -> ()
  llvm.br ^again
^again:
  llvm.switch %fault : i32, ^claim [8: ^done]

^combine:
  llvm.cond_br %first, ^wait, ^landed
^wait:
  llvm.switch %fault : i32, ^acquire [3: ^peek]
^acquire:
  %acquired = llvm.load %stored atomic syncscope("device") acquire {alignment = 4} : !G -> i32
  llvm.br ^test(%acquired : i32)
^peek:
  %peeked = llvm.load %stored atomic syncscope("device") monotonic {alignment = 4} : !G -> i32
  llvm.br ^test(%peeked : i32)
^test(%rows: i32):
  %hasty = arith.cmpi eq, %fault, %c4 : i32
  %needed = arith.select %hasty, %c3, %c4 : i32
  %ready = arith.cmpi sge, %rows, %needed : i32
  llvm.cond_br %ready, ^ready, ^wait
^ready:
  llvm.switch %fault : i32, ^fence [5: ^fetch]
^fence:
  nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.global>}
  llvm.br ^fetch
^fetch:
  nvvm.mbarrier.arrive.expect_tx %full, %c512 : !S, i32
  nvvm.cp.async.bulk.shared.cluster.global %stage, %slab, %full, %c512 : !S, !G
  llvm.switch %fault : i32, ^landed [6: ^discard]
^landed:
  nvvm.mbarrier.try_wait.parity %full, %c0, %c1 : !S, i32, i32
  %sum = scf.for %i = %c0 to %c4 step %c1 iter_args(%s = %c0) -> i32 : i32 {
    %from = llvm.getelementptr %stage[%i, %t] : (!S, i32, i32) -> !S, !llvm.array<32 x i32>
    %v = llvm.load %from : !S -> i32
    %more = arith.addi %s, %v : i32
    scf.yield %more : i32
  }
  %result = llvm.getelementptr %y[%t] : (!G, i32) -> !G, i32
  llvm.store %sum, %result : i32, !G
  llvm.cond_br %first, ^discard, ^done
^discard:
  llvm.inline_asm has_side_effects "discard.global.L2 [$0], 128;", "l" %slab : (!G) -> ()
  llvm.switch %fault : i32, ^done [7: ^reread]
^reread:
  %gone = llvm.load %slab : !G -> i32
  llvm.store %gone, %y : i32, !G
  llvm.br ^done
^done:
  llvm.return
}

// A barrier for the grid works only if all blocks are resident. Two blocks of
// 1024 threads fit an SM. Under an odd seed other work holds part of the GPU,
// except from a cooperative launch.
// RUN: simulate-nvvm %t --sms=2 'n=data(0) grid<4,1024,0>(n,4)'
// RUN: simulate-nvvm %t --sms=2 --seed=1 'n=data(0) *grid<4,1024,0>(n,4)'
// RUN: not simulate-nvvm %t --sms=2 'n=data(0) grid<5,1024,0>(n,5)' 2>&1 | FileCheck %s --check-prefix=FULL
// RUN: not simulate-nvvm %t --sms=2 --seed=1 'n=data(0) grid<4,1024,0>(n,4)' 2>&1 | FileCheck %s --check-prefix=BUSY
// BUSY: error: deadlock {{.*}} of the 4 blocks cannot start
// RUN: not simulate-nvvm %t --sms=2 'n=data(0) grid<4,32,0>(n,5)' 2>&1 | FileCheck %s --check-prefix=NEVER
// NEVER: error: deadlock {{.*}} spins, and no resident thread can go on{{$}}
llvm.func @grid(%arrived: !G, %count: i32) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %first = arith.cmpi eq, %t, %c0 : i32
  llvm.cond_br %first, ^arrive, ^done
^arrive:
  %old = llvm.atomicrmw add %arrived, %c1 monotonic : !G, i32
  llvm.br ^wait
^wait:
  // FULL: work-lists.mlir:[[@LINE+2]]:11: error: deadlock {{.*}} 1 of the 5 blocks cannot start until one of the resident 4 exits, and only a cooperative launch makes all blocks resident
  // FULL: note: block {{.}}, thread 0 and 0 more wait at llvm.load for a change of the value 4 at 0x
  %seen = llvm.load volatile %arrived : !G -> i32
  %whole = arith.cmpi eq, %seen, %count : i32
  llvm.cond_br %whole, ^done, ^wait
^done:
  nvvm.barrier0
  llvm.return
}
