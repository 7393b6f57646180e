// Races in global memory, and the releases, acquires and fences that prevent them.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>

// The ith thread of the grid adds 1 to x[i ^ distance], and stores it to y[i / share].
// RUN: simulate-nvvm %t 'x=iota(8) step<2,4,0>(x,x,0,1) step<2,4,0>(x,x,0,1) print(x)' | FileCheck %s --check-prefix=IN-PLACE
// IN-PLACE: 2 3 4 5 6 7 8 9
// RUN: not simulate-nvvm %t 'x=iota(8) step<2,4,0>(x,x,1,1)' 2>&1 | FileCheck %s --check-prefix=THREADS
// THREADS: error: race in kernel 'step', block [[B:.]], {{.*}} at global address {{.*}} nothing orders that after a {{read|write}} by block [[B]]
// RUN: not simulate-nvvm %t 'x=iota(2) step<2,1,0>(x,x,1,1)' 2>&1 | FileCheck %s --check-prefix=BLOCKS
// BLOCKS: error: race {{.*}} llvm.load reads 4 bytes at global {{.*}} after a write by block
// BLOCKS-NEXT: note: the other access is this llvm.store
// RUN: not simulate-nvvm %t 'x=iota(2) y=words(1) step<2,1,0>(x,y,0,2)' 2>&1 | FileCheck %s --check-prefix=WAW
// WAW: error: race {{.*}} llvm.store writes 4 bytes at global {{.*}} after a write by block
llvm.func @step(%x: !G, %y: !G, %distance: i32, %share: i32) attributes {nvvm.kernel} {
  %c1 = arith.constant 1 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %threads = nvvm.read.ptx.sreg.ntid.x : i32
  %block = nvvm.read.ptx.sreg.ctaid.x : i32
  %first = arith.muli %block, %threads : i32
  %i = arith.addi %first, %t : i32
  %j = arith.xori %i, %distance : i32
  %from = llvm.getelementptr %x[%j] : (!G, i32) -> !G, i32
  %v = llvm.load %from : !G -> i32
  %w = arith.addi %v, %c1 : i32
  %k = arith.divui %i, %share : i32
  %to = llvm.getelementptr %y[%k] : (!G, i32) -> !G, i32
  llvm.store %w, %to : i32, !G
  llvm.return
}

// Two buffers are updated in place, and each once, though the launch starts again
// for each. The threads past the end load the last element, which is a race only
// if its value counts: with `leak`, it goes into `z`.
// RUN: simulate-nvvm %t 'x=iota(3) y=iota(3) z=words(8) edge<1,8,0>(x,y,z,0) print(x) print(y)' | FileCheck %s --check-prefix=EDGE
// EDGE:      1 2 3
// EDGE-NEXT: 1 3 5
// RUN: not simulate-nvvm %t --seed=0 'x=iota(3) y=iota(3) z=words(8) edge<1,8,0>(x,y,z,1)' 2>&1 | FileCheck %s --check-prefix=LEAK
// RUN: not simulate-nvvm %t --seed=1 'x=iota(3) y=iota(3) z=words(8) edge<1,8,0>(x,y,z,1)' 2>&1 | FileCheck %s --check-prefix=LEAK
// LEAK: error: race in kernel 'edge', {{.*}} offset 8 of an allocation of 12 bytes
llvm.func @edge(%x: !G, %y: !G, %z: !G, %leak: i1) attributes {nvvm.kernel} {
  %c1 = arith.constant 1 : i32
  %last = arith.constant 2 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %clamped = arith.minui %t, %last : i32
  %px = llvm.getelementptr %x[%clamped] : (!G, i32) -> !G, i32
  %py = llvm.getelementptr %y[%clamped] : (!G, i32) -> !G, i32
  %a = llvm.load %px : !G -> i32
  %exists = arith.cmpi ule, %t, %last : i32
  scf.if %exists {
    %next = arith.addi %a, %c1 : i32
    llvm.store %next, %px : i32, !G
    %b = llvm.load %py : !G -> i32
    %sum = arith.addi %b, %next : i32
    llvm.store %sum, %py : i32, !G
  }
  scf.if %leak {
    %pz = llvm.getelementptr %z[%t] : (!G, i32) -> !G, i32
    llvm.store %a, %pz : i32, !G
  }
  llvm.return
}

// RUN: not simulate-nvvm %t 'x=data(1) invariant<1,1,0>(x)' 2>&1 | FileCheck %s --check-prefix=INVARIANT
// INVARIANT: error: race {{.*}} what an invariant load reads may not change
llvm.func @invariant(%x: !G) attributes {nvvm.kernel} {
  %v = llvm.load %x invariant : !G -> i32
  llvm.store %v, %x : i32, !G
  llvm.return
}

// Block 0 stores 7 and raises a flag; block `reader` waits, and copies the 7.
// Blocks 0 and 1 are one cluster. `send` and `receive` choose the two sides:
//   0 relaxed      1 release or acquire        2 relaxed, with a fence
//   3 as 1, for the cluster     4 as 2, with a fence for the block     5 plain
// DEFINE: %{pass} = simulate-nvvm %t 'x=data(0) flag=data(0) y=words(1)'
// RUN: %{pass} 'pass<4,1,0>(x,flag,y,2,1,1) print(y)' | FileCheck %s --check-prefix=PASS
// RUN: %{pass} 'pass<4,1,0>(x,flag,y,2,2,2) print(y)' | FileCheck %s --check-prefix=PASS
// RUN: %{pass} 'pass<4,1,0>(x,flag,y,2,2,1) print(y)' --seed=2 | FileCheck %s --check-prefix=PASS
// RUN: %{pass} 'pass<4,1,0>(x,flag,y,1,3,3) print(y)' | FileCheck %s --check-prefix=PASS
// PASS: 7
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,0,1)' 2>&1 | FileCheck %s --check-prefix=DATA
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,1,0)' 2>&1 | FileCheck %s --check-prefix=DATA
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,1,4,1)' 2>&1 | FileCheck %s --check-prefix=DATA
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,1,1,4)' 2>&1 | FileCheck %s --check-prefix=DATA
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,3,1)' 2>&1 | FileCheck %s --check-prefix=SCOPE
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,1,3)' 2>&1 | FileCheck %s --check-prefix=SCOPE
// SCOPE: error: race {{.*}} both are atomic, but one's scope lacks the other's thread
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,5,1)' 2>&1 | FileCheck %s --check-prefix=FLAG
// FLAG: error: race in kernel 'pass', {{.*}} nothing orders that
// A plain load is a race if it sees the flag, and otherwise may never see it.
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,1,5)' --seed=0 2>&1 | FileCheck %s --check-prefix=PLAIN
// RUN: not %{pass} 'pass<4,1,0>(x,flag,y,2,1,5)' --seed=2 2>&1 | FileCheck %s --check-prefix=PLAIN
// PLAIN: error: {{race|deadlock .* only an atomic or volatile load}}
llvm.func @pass(%x: !G, %flag: !G, %y: !G, %reader: i32, %send: i32, %receive: i32)
    attributes {nvvm.kernel, nvvm.cluster_dim = array<i32: 2, 1, 1>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c7 = arith.constant 7 : i32
  %block = nvvm.read.ptx.sreg.ctaid.x : i32
  %writes = arith.cmpi eq, %block, %c0 : i32
  %reads = arith.cmpi eq, %block, %reader : i32
  llvm.cond_br %writes, ^write, ^other
^write:
  llvm.store %c7, %x : i32, !G
  llvm.switch %send : i32, ^raise [1: ^release, 2: ^fence, 3: ^releaseCluster, 4: ^fenceBlock, 5: ^store]
^fence:
  llvm.fence syncscope("device") release
  llvm.br ^raise
^fenceBlock:
  nvvm.memory.barrier #nvvm.mem_scope<cta>
  llvm.br ^raise
^raise:
  llvm.store %c1, %flag atomic syncscope("device") monotonic {alignment = 4} : i32, !G
  llvm.return
^release:
  llvm.store %c1, %flag atomic syncscope("device") release {alignment = 4} : i32, !G
  llvm.return
^releaseCluster:
  llvm.store %c1, %flag atomic syncscope("cluster") release {alignment = 4} : i32, !G
  llvm.return
^store:
  llvm.store %c1, %flag : i32, !G
  llvm.return
^other:
  llvm.cond_br %reads, ^wait, ^done
^wait:
  llvm.switch %receive : i32, ^relaxed [1: ^acquire, 3: ^acquireCluster, 5: ^load]
^relaxed:
  %a = llvm.load volatile %flag : !G -> i32
  llvm.br ^test(%a : i32)
^acquire:
  %b = llvm.load %flag atomic syncscope("device") acquire {alignment = 4} : !G -> i32
  llvm.br ^test(%b : i32)
^acquireCluster:
  %c = llvm.load %flag atomic syncscope("cluster") acquire {alignment = 4} : !G -> i32
  llvm.br ^test(%c : i32)
^load:
  %d = llvm.load %flag : !G -> i32
  llvm.br ^test(%d : i32)
^test(%seen: i32):
  %raised = arith.cmpi ne, %seen, %c0 : i32
  llvm.cond_br %raised, ^seen, ^wait
^seen:
  llvm.switch %receive : i32, ^read [2: ^fenceAfter, 4: ^fenceBlockAfter]
^fenceAfter:
  nvvm.memory.barrier #nvvm.mem_scope<gpu>
  llvm.br ^read
^fenceBlockAfter:
  llvm.fence syncscope("block") acquire
  llvm.br ^read
^read:
  // DATA: global-races.mlir:[[@LINE+1]]:8: error: race {{.*}} after a write by block 0, thread 0
  %v = llvm.load %x : !G -> i32
  llvm.store %v, %y : i32, !G
  llvm.br ^done
^done:
  llvm.return
}

// Each block raises its flag and reads the other's. A load may miss a store that
// ran before it, so both can read 0, unless a fence.sc lies between.
// RUN: simulate-nvvm %t 'x=data(0,0) n=data(0) both<2,1,0>(x,n,0) print(n)' | FileCheck %s --check-prefix=STALE
// STALE: {{^}}0
// RUN: simulate-nvvm %t 'x=data(0,0) n=data(0) both<2,1,0>(x,n,1) print(n)' | FileCheck %s --check-prefix=FRESH
// FRESH: {{^[12]}}
llvm.func @both(%flags: !G, %sum: !G, %fence: i1) attributes {nvvm.kernel} {
  %c1 = arith.constant 1 : i32
  %block = nvvm.read.ptx.sreg.ctaid.x : i32
  %other = arith.xori %block, %c1 : i32
  %mine = llvm.getelementptr %flags[%block] : (!G, i32) -> !G, i32
  %theirs = llvm.getelementptr %flags[%other] : (!G, i32) -> !G, i32
  llvm.store volatile %c1, %mine : i32, !G
  scf.if %fence {
    llvm.fence syncscope("device") seq_cst
  }
  %v = llvm.load volatile %theirs : !G -> i32
  %old = llvm.atomicrmw add %sum, %v monotonic : !G, i32
  llvm.return
}
