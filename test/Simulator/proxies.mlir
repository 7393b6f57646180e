// An access through the asynchronous proxy needs a fence.proxy.async between it
// and each earlier access through the generic proxy that it conflicts with.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
!C = !llvm.ptr<7>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

// A ring of one stage, filled twice by thread 32 and used by warp 0.
// `use` is 0 for ld.shared, 1 for ldmatrix, 2 for st.shared and 3 for cp.async.
// `fence` is 0 for none, or puts one
//   1 in each consumer, after its use     2 in the producer, after its wait
//   3 in each consumer, before its use    4 in each consumer, after its release
//   5 as 1, but for global memory         6 as 1, but in lane 0 alone
// DEFINE: %{ring} = simulate-nvvm %t 'x=iota(64) y=words(32)'
// RUN: %{ring} 'ring<1,64,144>(x,y,0,1) ring<1,64,144>(x,y,1,1) ring<1,64,144>(x,y,2,1) ring<1,64,144>(x,y,3,1) ring<1,64,144>(x,y,0,2) print(y)' | FileCheck %s --check-prefix=RING
// RING: 32 33 34 35 36 37 38 39
// RUN: not %{ring} 'ring<1,64,144>(x,y,0,0)' 2>&1 | FileCheck %s --check-prefixes=REFILL,LOAD
// RUN: not %{ring} 'ring<1,64,144>(x,y,1,0)' 2>&1 | FileCheck %s --check-prefixes=REFILL,MATRIX
// RUN: not %{ring} 'ring<1,64,144>(x,y,2,0)' 2>&1 | FileCheck %s --check-prefixes=REFILL,STORE
// RUN: not %{ring} 'ring<1,64,144>(x,y,3,0)' 2>&1 | FileCheck %s --check-prefixes=REFILL,COPY
// RUN: not %{ring} 'ring<1,64,144>(x,y,0,3)' 2>&1 | FileCheck %s --check-prefixes=REFILL,LOAD
// RUN: not %{ring} 'ring<1,64,144>(x,y,0,4)' --seed=0 2>&1 | FileCheck %s --check-prefixes=REFILL,LOAD
// RUN: not %{ring} 'ring<1,64,144>(x,y,0,4)' --seed=1 2>&1 | FileCheck %s --check-prefixes=REFILL,LOAD
// RUN: not %{ring} 'ring<1,64,144>(x,y,0,5)' 2>&1 | FileCheck %s --check-prefixes=REFILL,LOAD
// RUN: not %{ring} 'ring<1,64,144>(x,y,0,6)' 2>&1 | FileCheck %s --check-prefixes=REFILL,LOAD
// REFILL: error: race in kernel 'ring', block 0, thread 32, {{.*}} writes 128 bytes at shared {{.*}} with no fence.proxy.async after the
// LOAD-SAME: read by block 0, thread
// LOAD-NEXT: note: the other access is this llvm.load
// MATRIX-NEXT: note: the other access is this nvvm.ldmatrix
// STORE-SAME: write by block 0, thread
// COPY-NEXT: note: the other access is this nvvm.cp.async.shared.global
llvm.func @ring(%x: !G, %y: !G, %use: i32, %fence: i32) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 4 : i32
  %c5 = arith.constant 5 : i32
  %c6 = arith.constant 6 : i32
  %c8 = arith.constant 8 : i32
  %c32 = arith.constant 32 : i32
  %c128 = arith.constant 128 : i32
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %stage = llvm.mlir.addressof @smem : !S
  %full = llvm.getelementptr %stage[128] : (!S) -> !S, i8
  %empty = llvm.getelementptr %stage[136] : (!S) -> !S, i8
  %produces = arith.cmpi eq, %t, %c32 : i32
  %consumes = arith.cmpi ult, %t, %c32 : i32
  scf.if %produces {
    nvvm.mbarrier.init %full, %c1 : !S, i32
    nvvm.mbarrier.init %empty, %c32 : !S, i32
  }
  nvvm.barrier0
  scf.for %turn = %c0 to %c2 step %c1 : i32 {
    scf.if %produces {
      %previous = arith.xori %turn, %c1 : i32
      nvvm.mbarrier.try_wait.parity %empty, %previous, %c1 : !S, i32, i32
      %late = arith.cmpi eq, %fence, %c2 : i32
      scf.if %late {
        nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
      }
      nvvm.mbarrier.arrive.expect_tx %full, %c128 : !S, i32
      %from = llvm.getelementptr %x[%turn] : (!G, i32) -> !G, vector<32xi32>
      nvvm.cp.async.bulk.shared.cluster.global %stage, %from, %full, %c128 : !S, !G
    }
    scf.if %consumes {
      nvvm.mbarrier.try_wait.parity %full, %turn, %c1 : !S, i32, i32
      %before = arith.cmpi eq, %fence, %c3 : i32
      scf.if %before {
        nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
      }
      %mine = llvm.getelementptr %stage[%t] : (!S, i32) -> !S, i32
      %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, i32
      %kind = arith.index_cast %use : i32 to index
      scf.index_switch %kind
      case 0 {
        %v = llvm.load %mine : !S -> i32
        llvm.store %v, %to : i32, !G
        scf.yield
      }
      case 1 {
        %r = arith.remui %t, %c8 : i32
        %row = llvm.getelementptr %stage[%r] : (!S, i32) -> !S, vector<4xi32>
        %v = nvvm.ldmatrix %row {num = 1 : i32, layout = #nvvm.mma_layout<row>, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>} : (!S) -> i32
        scf.yield
      }
      case 2 {
        llvm.store %t, %mine : i32, !S
        scf.yield
      }
      default {
        nvvm.cp.async.shared.global %mine, %x, 4, cache = ca : !S, !G
        nvvm.cp.async.commit.group
        nvvm.cp.async.wait.group 0
      }
      %first = arith.cmpi eq, %t, %c0 : i32
      %inOne = arith.cmpi eq, %fence, %c6 : i32
      %inEach = arith.cmpi eq, %fence, %c1 : i32
      %between = arith.select %inOne, %first, %inEach : i1
      scf.if %between {
        nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
      }
      %global = arith.cmpi eq, %fence, %c5 : i32
      scf.if %global {
        nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.global>}
      }
      nvvm.mbarrier.arrive %empty : !S
      %after = arith.cmpi eq, %fence, %c4 : i32
      scf.if %after {
        nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
      }
    }
  }
  llvm.return
}

// Block 0 reads its own memory, which block 1 then replaces, by a multicast or
// by st.async. Block `fencer` fences its own memory, or with `wide` the cluster's.
// DEFINE: %{remote} = simulate-nvvm %t 'x=iota(4) y=words(1)'
// RUN: %{remote} 'remote<2,1,24>(x,y,1,0,0) remote<2,1,24>(x,y,1,1,1) remote<2,1,24>(x,y,0,2,0)'
// RUN: not %{remote} 'remote<2,1,24>(x,y,1,2,0)' 2>&1 | FileCheck %s --check-prefix=REMOTE
// RUN: not %{remote} 'remote<2,1,24>(x,y,1,1,0)' 2>&1 | FileCheck %s --check-prefix=REMOTE
// REMOTE: error: race in kernel 'remote', block 1, {{.*}} (offset 0 in block 0), with no fence.proxy.async after the write by block 0
llvm.func @remote(%x: !G, %y: !G, %bulk: i1, %fencer: i32, %wide: i1) attributes {nvvm.kernel, nvvm.cluster_dim = array<i32: 2, 1, 1>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %firstBlock = arith.constant 1 : i16
  %rank = nvvm.read.ptx.sreg.cluster.ctarank : i32
  %stage = llvm.mlir.addressof @smem : !S
  %full = llvm.getelementptr %stage[16] : (!S) -> !S, i8
  %receives = arith.cmpi eq, %rank, %c0 : i32
  scf.if %receives {
    nvvm.mbarrier.init %full, %c1 : !S, i32
    nvvm.mbarrier.arrive.expect_tx %full, %c16 : !S, i32
    llvm.store %c1, %stage : i32, !S
    %v = llvm.load %stage : !S -> i32
    llvm.store %v, %y : i32, !G
  }
  nvvm.cluster.arrive
  nvvm.cluster.wait
  %fences = arith.cmpi eq, %rank, %fencer : i32
  scf.if %fences {
    scf.if %wide {
      nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cluster>}
    } else {
      nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
    }
  }
  nvvm.cluster.arrive
  nvvm.cluster.wait
  scf.if %receives {
    nvvm.mbarrier.try_wait.parity %full, %c0, %c1 : !S, i32, i32
  } else {
    %to = nvvm.mapa %stage, %c0 : !S -> !C
    scf.if %bulk {
      nvvm.cp.async.bulk.shared.cluster.global %to, %x, %full, %c16 multicast_mask = %firstBlock : !C, !G
    } else {
      %signal = nvvm.mapa %full, %c0 : !S -> !C
      %a = llvm.ptrtoint %to : !C to i32
      %b = llvm.ptrtoint %signal : !C to i32
      llvm.inline_asm has_side_effects "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [$0], {$2, $2, $2, $2}, [$1];", "r,r,r" %a, %b, %rank : (i32, i32, i32) -> ()
    }
  }
  llvm.return
}

// A row that cp.async gathered needs a fence before the asynchronous proxy reads
// it. What a bulk store writes may be read only after a wait without `.read`.
// DEFINE: %{gather} = simulate-nvvm %t 'x=iota(4) y=iota(4) z=words(1)'
// RUN: %{gather} 'gather<1,1,24>(x,y,z,1,1) print(z)' | FileCheck %s --check-prefix=GATHER
// GATHER: 3
// RUN: not %{gather} 'gather<1,1,24>(x,y,z,0,1)' 2>&1 | FileCheck %s --check-prefix=GATHERED
// GATHERED: error: race {{.*}} reads 16 bytes at shared {{.*}} with no fence.proxy.async after the write by an asynchronous operation
// RUN: not %{gather} 'gather<1,1,24>(x,y,z,1,0)' 2>&1 | FileCheck %s --check-prefix=UNWRITTEN
// UNWRITTEN: error: race {{.*}} llvm.load reads 4 bytes at global {{.*}} nothing orders that after a write by an asynchronous operation
llvm.func @gather(%x: !G, %y: !G, %z: !G, %fence: i1, %whole: i1) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %row = llvm.mlir.addressof @smem : !S
  %full = llvm.getelementptr %row[16] : (!S) -> !S, i8
  nvvm.mbarrier.init %full, %c1 : !S, i32
  nvvm.cp.async.shared.global %row, %x, 16, cache = cg : !S, !G
  nvvm.cp.async.mbarrier.arrive %full {noinc = true} : !S
  nvvm.mbarrier.try_wait.parity %full, %c0, %c1 : !S, i32, i32
  scf.if %fence {
    nvvm.fence.proxy {kind = #nvvm.proxy_kind<async>}
  }
  nvvm.cp.async.bulk.global.shared.cta %y, %row, %c16 : !G, !S
  nvvm.cp.async.bulk.commit.group
  nvvm.cp.async.bulk.wait_group 0 {read}
  scf.if %whole {
    nvvm.cp.async.bulk.wait_group 0
  }
  %last = llvm.getelementptr %y[3] : (!G) -> !G, i32
  %v = llvm.load %last : !G -> i32
  llvm.store %v, %z : i32, !G
  llvm.return
}
