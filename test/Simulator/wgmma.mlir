// What a wgmma forbids while it is in flight. The unit tests check its sums.
// RUN: %lower %s -o %t

!G = !llvm.ptr<1>
!S = !llvm.ptr<3>
llvm.mlir.global external @smem() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>
!Sums = !llvm.struct<(f32, f32, f32, f32)>

// Every operand is 1, so three steps of K = 16 give 48. The loop leaves one group
// in flight; the arguments say whether it is waited for, whether the stage is
// then overwritten, and whether the proxy fence is there.
// RUN: simulate-nvvm %t 'y=words(128) product<1,128,2048>(y,1,1,1) hex(y)' | FileCheck %s --check-prefix=SUM
// SUM-COUNT-128: 42400000
// RUN: not simulate-nvvm %t 'y=words(128) product<1,128,2048>(y,0,0,1)' 2>&1 | FileCheck %s --check-prefix=SUMS
// RUN: not simulate-nvvm %t 'y=words(128) product<1,128,2048>(y,0,1,1)' 2>&1 | FileCheck %s --check-prefix=STAGE
// RUN: not simulate-nvvm %t 'y=words(128) product<1,128,2048>(y,1,1,0)' 2>&1 | FileCheck %s --check-prefix=PROXY
// RUN: not simulate-nvvm %t 'y=words(128) product<1,96,2048>(y,1,1,1)' 2>&1 | FileCheck %s --check-prefix=GROUP
// RUN: not simulate-nvvm %t --target=sm_90 'y=words(128) product<1,128,2048>(y,1,1,1)' 2>&1 | FileCheck %s --check-prefix=TARGET
llvm.func @product(%y: !G, %wait: i1, %overwrite: i1, %fence: i1) attributes {nvvm.kernel} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %ones = arith.constant dense<1.0> : vector<8xbf16>
  %t = nvvm.read.ptx.sreg.tid.x : i32
  %smem = llvm.mlir.addressof @smem : !S
  %mine = llvm.getelementptr %smem[%t] : (!S, i32) -> !S, vector<8xbf16>
  llvm.store %ones, %mine : vector<8xbf16>, !S
  scf.if %fence {
    nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
  }
  nvvm.barrier0

  // At address 1024, with 128 bytes between the halves of K and 256 between rows of eight.
  %low = arith.constant 0x80040 : i32
  %tile = llvm.inline_asm "mov.b64 $0, {$1, 0x10};", "=l,r" %low : (i32) -> i64
  %zeros = llvm.mlir.zero : !Sums
  // GROUP: wgmma.mlir:[[@LINE+2]]:3: error: divergence {{.*}} needs a warpgroup of 128 threads
  // TARGET: wgmma.mlir:[[@LINE+1]]:3: error: the simulator cannot run 'nvvm.wgmma.fence.aligned': sm_90 has no wgmma
  nvvm.wgmma.fence.aligned
  %sums = scf.for %k = %c0 to %c3 step %c1 iter_args(%before = %zeros) -> !Sums : i32 {
    // PROXY: wgmma.mlir:[[@LINE+1]]:14: error: race {{.*}} with no fence.proxy.async
    %after = nvvm.wgmma.mma_async %tile, %tile, %before, #nvvm.shape<m = 64, n = 8, k = 16>,
        D [<f32>, <one>], A [<bf16>, <one>, <row>], B [<bf16>, <one>, <col>] : !Sums -> !Sums
    nvvm.wgmma.commit.group.sync.aligned
    nvvm.wgmma.wait.group.sync.aligned 1
    scf.yield %after : !Sums
  }
  scf.if %wait {
    nvvm.wgmma.wait.group.sync.aligned 0
  }
  scf.if %overwrite {
    // STAGE: wgmma.mlir:[[@LINE+2]]:5: error: race {{.*}} after a read by an asynchronous operation
    // STAGE-NEXT: note: the other access is this nvvm.wgmma.mma_async
    llvm.store %ones, %mine : vector<8xbf16>, !S
  }
  %sum = llvm.extractvalue %sums[3] : !Sums
  %tied = llvm.inline_asm has_side_effects "", "=f,0" %sum : (f32) -> f32
  %to = llvm.getelementptr %y[%t] : (!G, i32) -> !G, f32
  // SUMS: wgmma.mlir:[[@LINE+1]]:3: error: race {{.*}} llvm.store uses an accumulator of wgmma group 3, and waits have covered only 2
  llvm.store %tied, %to : f32, !G
  llvm.return
}
