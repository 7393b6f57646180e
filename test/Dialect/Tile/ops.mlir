// Every op prints as it is written here, and survives text, the generic form and bytecode.
// RUN: kernel-opt %s | kernel-opt | FileCheck %s
// RUN: kernel-opt %s --mlir-print-op-generic | kernel-opt | FileCheck %s
// RUN: kernel-opt %s --emit-bytecode | kernel-opt | FileCheck %s

// No op of the dialect is left out.
// RUN: grep -oh 'Tile_[A-Za-z]*Op<"[a-z_]*"' %S/../../../include/kiln/Dialect/Tile/IR/*.td | sed 's/.*<"/tile./; s/"//' | sort -u > %t.defined
// RUN: kernel-opt %s --mlir-print-op-generic | grep -o '"tile\.[a-z_]*"' | tr -d '"' | grep -vx tile.kernel | sort -u | diff - %t.defined

!row = tensor<1x1024xf32, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!bf16 = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!fp4 = tensor<1x1024xf4E2M1FN, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!int4 = tensor<1x1024xui4, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!one = tensor<1x1xf32, #tile.layout<[], []>>
!lanes = tensor<1x128xf32, #tile.layout<[], [thread(128 by 1)]>>
!halves = tensor<1x1024xbf16, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!codes = tensor<1x1024xf8E4M3FN, #tile.layout<[], [thread(128 by 1), reg(8)]>>
!twice = tensor<1x2048xf32, #tile.layout<[], [reg(2), thread(128 by 1), reg(8)]>>
!share = tensor<1x2048xf32, #tile.layout<[], [block(2 by 1), thread(128 by 1), reg(8)]>>
!pairs = tensor<1x32xf32, #tile.layout<[], [reg(4), thread(4 by 1), reg(2)]>>
!runs = tensor<1x32xf32, #tile.layout<[], [thread(4 by 1), reg(8)]>>
!scores = tensor<4x64xf32, #tile.layout<[thread(4 by 32)], [thread(32 by 1), reg(2)]>>
!chosen = tensor<4x4xi32, #tile.layout<[thread(4 by 32)], [thread(4 by 1)]>>
!slots = tensor<4x4xf32, #tile.layout<[thread(4 by 32)], [thread(4 by 1)]>>
!sums = tensor<64x64xf32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!rounded = tensor<64x64xbf16, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(8), thread(4 by 1), reg(2)]>>
!lhs = tensor<64x8xi32, #tile.layout<[thread(4 by 32), reg(2), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!rhs = tensor<64x8xi32, #tile.layout<[reg(8), thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!stage = !tile.shared<64, 64, bf16, kmajor>
!scales = !tile.shared<1, 32, f32, plain>

// CHECK-LABEL: tile.kernel @registers attributes {cluster = 2 : i64, empty_maps, planned_bytes = 8192 : i64, resident = 3 : i64, threads = 128 : i64}
tile.kernel @registers attributes {cluster = 2 : i64, empty_maps, planned_bytes = 8192 : i64, resident = 3 : i64, threads = 128 : i64} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32, %s: f32):
  // CHECK: tile.id rank
  %rank = tile.id rank
  // CHECK: tile.await_predecessor
  tile.await_predecessor
  // CHECK: tile.admit_successor
  tile.admit_successor
  // CHECK: tile.is_aligned %{{.+}} to 16
  %aligned = tile.is_aligned %p to 16
  // CHECK: tile.prefetch %{{.+}}[%{{.+}}, %{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}] {contiguous = 1 : i64}
  tile.prefetch %p[%n, %n] stride %n within[%i, %i] {contiguous = 1 : i64} : !row
  // CHECK: tile.discard %{{.+}}[%{{.+}}, %{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}] :
  tile.discard %p[%n, %n] stride %n within[%i, %i] : !row
  // CHECK: tile.load %{{.+}}[%{{.+}}, %{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}] {contiguous = 1 : i64, period = 64 : i64, streaming, vector = 4 : i64}
  %x = tile.load %p[%n, %n] stride %n within[%i, %i] {contiguous = 1 : i64, period = 64 : i64, streaming, vector = 4 : i64} : !row
  // CHECK: tile.issue_loads
  tile.issue_loads
  // CHECK: tile.mask %{{.+}} within[%{{.+}}, %{{.+}}]
  %masked = tile.mask %x within[%i, %i] : !row
  // CHECK: tile.fold absmax %{{.+}}
  %folded = tile.fold absmax %masked : !row to !lanes
  // CHECK: tile.reduce add %{{.+}} times %{{.+}} {scratch = 0 : i64}
  %sum = tile.reduce add %x times %x {scratch = 0 : i64} : !row to !one
  // CHECK: tile.approximate rsqrt %{{.+}}
  %root = tile.approximate rsqrt %sum : !one
  // CHECK: tile.broadcast %{{.+}}
  %spread = tile.broadcast %root : !one to !row
  // CHECK: tile.splat %{{.+}}
  %splat = tile.splat %s : !row
  // CHECK: tile.quotient %{{.+}}, %{{.+}} {exact}
  %ratio = tile.quotient %spread, %splat {exact} : !row
  // CHECK: tile.pin %{{.+}}
  %pinned = tile.pin %ratio : !row
  // CHECK: tile.concatenate %{{.+}}, %{{.+}}
  %both = tile.concatenate %x, %pinned : !row, !row to !twice
  // CHECK: tile.extract %{{.+}} {index = 1 : i64}
  %second = tile.extract %both {index = 1 : i64} : !twice to !row
  // CHECK: tile.reduce_scatter %{{.+}} {barrier = 0 : i64, drained, scratch = 16 : i64}
  %share = tile.reduce_scatter %both {barrier = 0 : i64, drained, scratch = 16 : i64} : !twice to !share
  // CHECK: tile.undefined
  %pairs = tile.undefined : !pairs
  // CHECK: tile.convert_layout %{{.+}}
  %runs = tile.convert_layout %pairs : !pairs to !runs
  %scores = tile.undefined : !scores
  // CHECK: tile.top_k %{{.+}} {columns = 60 : i64, count = 3 : i64, groups = 6 : i64, keep = 2 : i64}
  %chosen, %largest = tile.top_k %scores {columns = 60 : i64, count = 3 : i64, groups = 6 : i64, keep = 2 : i64} : !scores to !chosen, !slots
  // CHECK: tile.take %{{.+}}[%{{.+}}]
  %taken = tile.take %scores[%chosen] : !scores, !chosen to !slots
  // CHECK: tile.saturate %{{.+}}
  %codes = tile.saturate %second : !row to !codes
  %halves = arith.truncf %second : !row to !bf16
  // CHECK: tile.saturate %{{.+}} times %{{.+}}
  %fp4 = tile.saturate %halves times %halves : !bf16 : !bf16 to !fp4
  %int4 = tile.saturate %second : !row to !int4
  // CHECK: tile.widen %{{.+}}
  %values = tile.widen %int4 : !int4 to !row
  // CHECK: tile.store %{{.+}}, %{{.+}}[%{{.+}}, %{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}] {contiguous = 1 : i64, vector = 8 : i64}
  tile.store %codes, %p[%n, %n] stride %n within[%i, %i] {contiguous = 1 : i64, vector = 8 : i64} : !codes
}

// CHECK-LABEL: tile.kernel @rings attributes {cluster = 2 : i64, shared_bytes = 32768 : i64, threads = 256 : i64}
tile.kernel @rings attributes {cluster = 2 : i64, shared_bytes = 32768 : i64, threads = 256 : i64} {
^bb0(%map: !tile.tensor_map, %i: i32):
  // CHECK: tile.init_barriers {arrivals = array<i64: 2, 8>, offsets = array<i64: 8320, 8328>}
  tile.init_barriers {arrivals = array<i64: 2, 8>, offsets = array<i64: 8320, 8328>}
  // CHECK: tile.arrive
  tile.arrive
  // CHECK: tile.join cluster
  tile.join cluster
  // CHECK: tile.ring 1 of [!tile.shared<64, 64, bf16, kmajor>, !tile.shared<1, 32, f32, plain>] {barriers = 8320 : i64, copied_bytes = 8192 : i64, multicast, offsets = array<i64: 0, 8192>}
  %ring = tile.ring 1 of [!stage, !scales] {barriers = 8320 : i64, copied_bytes = 8192 : i64, multicast, offsets = array<i64: 0, 8192>}
  // CHECK: tile.first
  %first = tile.first
  // CHECK: tile.next %{{.+}}[%{{.+}}]
  %at = tile.next %ring[%first]
  // CHECK: tile.buffer %{{.+}}[%{{.+}}] [0] from 0
  %stage = tile.buffer %ring[%at] [0] from 0 : !stage
  // CHECK: tile.buffer %{{.+}}[%{{.+}}] [1] from 0
  %scales = tile.buffer %ring[%at] [1] from 0 : !scales
  // CHECK: tile.roles
  tile.roles {
    // CHECK: tile.role warpgroups 4
    tile.role warpgroups 4 {
    ^bb0(%group: i32):
      // CHECK: tile.wait %{{.+}}[%{{.+}}]
      tile.wait %ring[%at]
      // CHECK: tile.undefined
      %none = tile.undefined : !sums
      // CHECK: tile.mma %{{.+}}, %{{.+}}, %{{.+}} in %{{.+}} {overwrite}
      %started = tile.mma %none, %stage, %stage in %group {overwrite} : !sums, !stage, !stage
      // CHECK: tile.pass_turn %{{.+}}
      tile.pass_turn %group
      // CHECK: tile.await_turn %{{.+}}
      tile.await_turn %group
      // CHECK: tile.read %{{.+}}
      %read = tile.read %scales : !scales to !runs
      // CHECK: tile.fence_reads
      tile.fence_reads
      // CHECK: tile.mma_wait(%{{.+}})
      %sums = tile.mma_wait(%started) : (!sums) -> !sums
      // CHECK: tile.release %{{.+}}[%{{.+}}]
      tile.release %ring[%at]
      %rounded = arith.truncf %sums : !sums to !rounded
      // CHECK: tile.copy_out %{{.+}}, %{{.+}}[%{{.+}}, %{{.+}}] {buffer = 0 : i64, pending = 1 : i64, scratch = 9216 : i64, streaming}
      tile.copy_out %rounded, %map[%i, %i] {buffer = 0 : i64, pending = 1 : i64, scratch = 9216 : i64, streaming} : !rounded
      // CHECK: tile.flush
      tile.flush
    }
    // CHECK: tile.role thread 1
    tile.role thread 1 {
    ^bb0(%warp: i32):
      // CHECK: tile.prefetch_box %{{.+}}[%{{.+}}, %{{.+}}]
      tile.prefetch_box %map[%i, %i]
      // CHECK: tile.acquire %{{.+}}[%{{.+}}]
      tile.acquire %ring[%at]
      // CHECK: tile.copy %{{.+}}[%{{.+}}, %{{.+}}] to %{{.+}} of %{{.+}}[%{{.+}}] {multicast, streaming}
      tile.copy %map[%i, %i] to %stage of %ring[%at] {multicast, streaming} : !stage
      // CHECK: tile.commit %{{.+}}[%{{.+}}]
      tile.commit %ring[%at]
    }
    // CHECK: tile.role warps 3
    tile.role warps 3 {
    ^bb0(%warp: i32):
      // CHECK: tile.undefined
      %runs = tile.undefined : !runs
      // CHECK: tile.write %{{.+}}, %{{.+}}
      tile.write %runs, %scales : !runs, !scales
    }
  }
}

// CHECK-LABEL: tile.kernel @lockstep attributes {threads = 128 : i64}
tile.kernel @lockstep attributes {threads = 128 : i64} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  // CHECK: tile.stages 3 {offset = 0 : i64}
  %stages = tile.stages 3 {offset = 0 : i64} : !stage
  // CHECK: tile.pick_stage %{{.+}}[%{{.+}}]
  %stage = tile.pick_stage %stages[%i] : !stage
  // CHECK: tile.fill %{{.+}} from %{{.+}}[%{{.+}}, %{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}]
  tile.fill %stage from %p[%n, %n] stride %n within[%i, %i] : !stage
  // CHECK: tile.fill_commit
  tile.fill_commit
  // CHECK: tile.fill_wait 1
  tile.fill_wait 1
  // CHECK: tile.read_quarter %{{.+}} {quarter = 3 : i64, side = 0 : i64}
  %lhs = tile.read_quarter %stage {quarter = 3 : i64, side = 0 : i64} : !stage to !lhs
  // CHECK: tile.read_quarter %{{.+}} {quarter = 3 : i64, side = 1 : i64}
  %rhs = tile.read_quarter %stage {quarter = 3 : i64, side = 1 : i64} : !stage to !rhs
  // CHECK: tile.undefined
  %none = tile.undefined : !sums
  // CHECK: tile.warp_mma %{{.+}}, %{{.+}}, %{{.+}} {lhs_element = bf16, rhs_element = bf16}
  %sums = tile.warp_mma %none, %lhs, %rhs {lhs_element = bf16, rhs_element = bf16} : !sums, !lhs, !rhs
  // CHECK: tile.free_stages
  tile.free_stages
}

!table = !tile.shared<32, 1, i32, plain>
!numbers = tensor<32x1xi32, #tile.layout<[reg(2), thread(16 by 8)], []>>
!gathered = tensor<32x8xf32, #tile.layout<[reg(2), thread(16 by 8)], [thread(8 by 1)]>>
!number = tensor<1x1xi32, #tile.layout<[], []>>

// CHECK-LABEL: tile.kernel @slots
tile.kernel @slots attributes {threads = 128 : i64} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %table = tile.stages 1 : !table
  %stage = tile.stages 1 : !tile.shared<32, 64, bf16, kmajor>
  // CHECK: tile.sort_slots %{{.+}} of %{{.+}} strides[%{{.+}}, %{{.+}}] for %{{.+}} to %{{.+}}, %{{.+}} {element = i64,
  tile.sort_slots %i of %p strides[%n, %n] for %i to %p, %p {element = i64, per_row = 8, first = 0, vector = 2}
  // CHECK: tile.count_slots %{{.+}} of %{{.+}} strides[%{{.+}}, %{{.+}}] to %{{.+}} {element = i32, experts = 20
  tile.count_slots %i of %p strides[%n, %n] to %table {element = i32, per_row = 8, first = 4, vector = 1, experts = 20} : !table
  // CHECK: tile.sum_counts %{{.+}}, %{{.+}} {tile_rows = 32 : i64}
  %tiles = tile.sum_counts %table, %table {tile_rows = 32} : !table
  // CHECK: tile.claim %{{.+}} of %{{.+}}
  %next = tile.claim %p of %tiles
  // CHECK: tile.signal %{{.+}} by %{{.+}}
  tile.signal %p by %next
  // CHECK: tile.poll %{{.+}}
  %done = tile.poll %p
  // CHECK: tile.sync_warp
  tile.sync_warp
  // CHECK: tile.find_expert %{{.+}} in %{{.+}}, %{{.+}} :
  %found:4 = tile.find_expert %next in %table, %table : !table
  // CHECK: tile.select_slots %{{.+}} for %{{.+}} past %{{.+}} to %{{.+}}
  tile.select_slots %i of %p strides[%n, %n] for %found#0 past %i to %table {element = i32, per_row = 8, first = 4, vector = 1} : !table
  // CHECK: tile.match_slots %{{.+}} in %{{.+}} to %{{.+}} {element = i32, experts = 20 : i64, first = 4 : i64, most = 64
  %few:3 = tile.match_slots %i of %p strides[%n, %n] in %next to %table {element = i32, per_row = 8, first = 4, vector = 1, experts = 20, most = 64} : !table
  %numbers = tile.read %table : !table to !numbers
  // CHECK: tile.advance %{{.+}} by %{{.+}}
  %q = tile.advance %p by %n
  // CHECK: tile.gather %{{.+}} from %{{.+}}[%{{.+}}, %{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}]
  tile.gather %stage from %q[%numbers, %n] stride %n within[%i, %i] : !tile.shared<32, 64, bf16, kmajor>, !numbers
  // CHECK: tile.gather_wait
  tile.gather_wait
  // CHECK: tile.load %{{.+}} at %{{.+}} : tensor<32x1xi32, {{.+}} {contiguous = 1 : i64, skips,
  %rows = tile.load %p[%n, %n] stride %n within[%i, %i] at %numbers : !numbers {contiguous = 1, vector = 1, skips} : !gathered
  %number = tile.splat %i : !number
  // CHECK: tile.scalar %{{.+}} :
  %scalar = tile.scalar %number : !number
}

!words = tensor<16x32xi32, #tile.layout<[thread(4 by 1), reg(4)], [thread(32 by 4)]>>
!groups = tensor<2x64xbf16, #tile.layout<[reg(2)], [thread(32 by 4), reg(2)]>>
!group = tensor<1x64xbf16, #tile.layout<[], [thread(32 by 4), reg(2)]>>
!fragment = tensor<8x64xi32, #tile.layout<[reg(2), thread(4 by 1)], [thread(32 by 4), reg(2)]>>
!swapped = tensor<8x64xf32, #tile.layout<[thread(4 by 1), reg(2)], [thread(32 by 4), reg(2)]>>
!tokens = tensor<8x8xi32, #tile.layout<[thread(8 by 4)], [reg(2), thread(4 by 1)]>>
!chunk = !tile.shared<1, 2048, i8, plain>
!few = !tile.shared<8, 64, bf16, kmajor>

// CHECK-LABEL: tile.kernel @decoding
tile.kernel @decoding attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %i: i32):
  %bytes = tile.stages 2 : !chunk
  // CHECK: tile.fill_bytes %{{.+}} from %{{.+}}[%{{.+}}] stride %{{.+}} within[%{{.+}}, %{{.+}}] {box_rows = 1
  tile.fill_bytes %bytes from %p[%n] stride %n within[%i, %i] {first_row = 0, box_rows = 1} : !chunk
  // CHECK: tile.read_codes %{{.+}}[%{{.+}}] {chunk = 0 : i64}
  %words = tile.read_codes %bytes[%i] {chunk = 0} : !chunk to !words
  // CHECK: tile.read_groups %{{.+}}[%{{.+}}] :
  %groups = tile.read_groups %bytes[%i] : !chunk to !groups
  // CHECK: tile.fold_scales %{{.+}} {code = ui4}
  %folded = tile.fold_scales %groups {code = ui4} : (!groups) -> !groups
  // CHECK: tile.pick_group %{{.+}} {row = 1 : i64}
  %scales = tile.pick_group %folded {row = 1} : !groups to !group
  // CHECK: tile.decode %{{.+}}, %{{.+}} {code = ui4, headroom,
  %weights = tile.decode %words, %scales
      {code = ui4, weight = bf16, step = 3, headroom, operandSegmentSizes = array<i32: 1, 1, 0, 0>}
      : (!words, !group) -> !fragment
  %sums = tile.undefined : !swapped
  %tokens = tile.undefined : !tokens
  // CHECK: tile.warp_fragment_mma %{{.+}}, %{{.+}}, [%{{.+}}] {element = bf16}
  %more = tile.warp_fragment_mma %sums, %tokens, [%weights] {element = bf16} : !swapped, !tokens, !fragment
}

!paired = tensor<32x64xf32, #tile.layout<[reg(2), thread(4 by 1), reg(2), thread(2 by 16)], [thread(8 by 32), thread(4 by 4), reg(2)]>>
!unpaired = tensor<16x64xf32, #tile.layout<[thread(2 by 16), thread(4 by 1), reg(2)], [thread(8 by 32), thread(4 by 4), reg(2)]>>
!tabled = tensor<1x64xf32, #tile.layout<[], [thread(8 by 32), thread(4 by 4), reg(2)]>>
!values = tensor<4x64xi32, #tile.layout<[reg(4)], [thread(8 by 32), thread(4 by 4), reg(2)]>>

// CHECK-LABEL: tile.kernel @paired
tile.kernel @paired attributes {threads = 256} {
  %scales = tile.undefined : !tabled
  // CHECK: tile.tabulate %{{.+}} {code = ui4}
  %table = tile.tabulate %scales {code = ui4} : (!tabled) -> !values
  // CHECK: tile.half_warp
  %half = tile.half_warp
  %sums = tile.undefined : !paired
  // CHECK: %{{.+}}, %{{.+}} = tile.unpair %{{.+}} :
  %gate, %up = tile.unpair %sums : !paired to !unpaired
}

// CHECK-LABEL: tile.kernel @decoding_in_roles
tile.kernel @decoding_in_roles attributes {threads = 256} {
^bb0(%isLater: i1):
  %ring = tile.ring 2 of [!few]
  tile.roles {
    tile.role warpgroups 4 {
    ^bb0(%warpgroup: i32):
      %at = tile.first
      %tokens = tile.buffer %ring[%at][0] from 0 : !few
      %sums = tile.undefined : !swapped
      %weights = tile.undefined : !fragment
      // CHECK: tile.fragment_mma %{{.+}}, %{{.+}}, [%{{.+}}, %{{.+}}] {first_step = 2 : i64}
      %more = tile.fragment_mma %sums, %tokens, [%weights, %weights] {first_step = 2} : !swapped, !few, !fragment, !fragment
      // CHECK: tile.mma_wait_earlier
      tile.mma_wait_earlier
      // CHECK: tile.release %{{.+}}[%{{.+}}] if %{{.+}}
      tile.release %ring[%at] if %isLater
    }
    tile.role thread 1 {
    ^bb0(%warp: i32):
    }
  }
}

!place = tensor<1x1xi64, #tile.layout<[], []>>
!starts = tensor<1x128xi64, #tile.layout<[], [thread(128 by 1)]>>

// CHECK-LABEL: tile.kernel @indexed
tile.kernel @indexed attributes {threads = 128} {
^bb0(%p: !tile.pointer, %n: i64, %isFirst: i1):
  // CHECK: tile.sections(%{{.+}}) {
  tile.sections(%isFirst) {
    // CHECK: tile.indices %{{.+}} {step = 0 : i64} : i64 to
    %row = tile.indices %n {step = 0} : i64 to !place
    %columns = tile.indices %n {step = 8} : i64 to !starts
    // CHECK: tile.load_at %{{.+}}[%{{.+}}, %{{.+}}] :
    %x = tile.load_at %p[%row, %columns] : !place, !starts, !bf16
    // CHECK: tile.exchange %{{.+}} {dim = 1 : i64, distance = 32 : i64, period = 64 : i64}
    %partners = tile.exchange %x {dim = 1, period = 64, distance = 32} : !bf16
    // CHECK: tile.store_at %{{.+}}, %{{.+}}[%{{.+}}, %{{.+}}] :
    tile.store_at %partners, %p[%row, %columns] : !place, !starts, !bf16
  }, {
    %x = tile.undefined : !row
    // CHECK: tile.pick %{{.+}} {index = 1 : i64}
    %seconds = tile.pick %x {index = 1} : !row to !lanes
  }
}
