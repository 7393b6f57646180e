// Written schedules that a GPU without wgmma refuses.
// DEFINE: %{refused} = not kernel-compile - --target sm_89 -o %t 2>&1 | FileCheck %s

// RUN: sed 's/FIELDS/tile = [128, 128], stages = 4/' %s | %{refused} --check-prefix=SHARED
// SHARED: 4 stages need 131072 bytes of shared memory, and sm_89 allows 101376; at most 3 fit
// RUN: sed 's/FIELDS/tile = [128, 128], stages = 1/' %s | %{refused} --check-prefix=STAGES
// STAGES: 1 stage is too few; the least is 2
// RUN: sed 's/FIELDS/tile = [128, 128], split = 2/' %s | %{refused} --check-prefix=FIELD
// FIELD: sm_89 has no wgmma, so its pipelines take only tile, warpgroups, stages, band, stream_loads and stream_stores
// RUN: sed 's/FIELDS/tile = [96, 128]/' %s | %{refused} --check-prefix=SIDE
// SIDE: a tile of 96×128 does not suit mma.sync
// RUN: sed 's/FIELDS/tile = [16, 16]/' %s | %{refused} --check-prefix=WARPS
// WARPS: a tile of 16×16 does not give each of 4 warps 16×8 sums
// RUN: sed 's/FIELDS/tile = [64, 32]/' %s | %{refused} --check-prefix=BOX
// BOX: comes in boxes of 64, which a tile of 64×32 does not hold
// RUN: sed 's/FIELDS/tile = [128, 256]/' %s | %{refused} --check-prefix=REGISTERS
// REGISTERS: needs 256 registers in each thread

func.func @product(%x: tensor<?x256xbf16>, %w: tensor<256x256xbf16>) -> tensor<?x256xbf16> {
  %y = kernel.matmul %x, %w {kernel.schedule = #kernel.pipeline<FIELDS>}
      : (tensor<?x256xbf16>, tensor<256x256xbf16>) -> tensor<?x256xbf16>
  return %y : tensor<?x256xbf16>
}
