//===- TileAsyncOps.td - Roles, rings, the copy engine, tensor cores ------===//

#ifndef KILN_DIALECT_TILE_IR_TILEASYNCOPS_TD
#define KILN_DIALECT_TILE_IR_TILEASYNCOPS_TD

include "kiln/Dialect/Tile/IR/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_RolesOp : Tile_Op<"roles",
    [Tile_AtTopLevel, NoTerminator, SingleBlock]> {
  let summary = "Runs several programs at once, on different warps";
  let description = [{
    It holds only `tile.role`s, which take the kernel's warps in order. The
    first has whole warpgroups, and gets the registers that the others do not
    need. Warps that are left over do nothing.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kWarpgroupSize = 128;
  }];
}

def Tile_RoleOp : Tile_Op<"role",
    [HasParent<"RolesOp">, NoTerminator, SingleBlock]> {
  let summary = "The program of some warps";
  let description = [{
    `team` says who runs it, and the block's argument tells them apart:

    - `warpgroups`: all threads together; the argument counts warpgroups.
    - `crew`: all threads together, from a warp whose number is a multiple of
      their count; the argument counts warps.
    - `warps`: each warp by itself. They take turns at a ring, so that only one
      of them commits any one stage.
    - `thread`: like `warps`, but only one thread of each.
  }];
  let arguments = (ins Tile_Team:$team,
                       ConfinedAttr<I64Attr, [IntPositive]>:$warps);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$team $warps $region attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Rings
//===----------------------------------------------------------------------===//

def Tile_RingOp : Tile_Op<"ring", [Tile_AtTopLevel]> {
  let summary = "Declares `stages` copies of `buffers` in shared memory";
  let description = [{
    Writers acquire a stage, fill it and commit it; readers wait for it and
    release it. `--tile-allocate` derives the rest from the uses: where each
    buffer and barrier lies, how many bytes the copy engine brings to a stage,
    and whether it is shared with the other blocks of the cluster.
  }];
  let arguments = (ins I64Attr:$stages, TypeArrayAttr:$buffers,
                       OptionalAttr<DenseI64ArrayAttr>:$offsets,
                       OptionalAttr<I64Attr>:$barriers,
                       OptionalAttr<I64Attr>:$copied_bytes,
                       UnitAttr:$multicast);
  let results = (outs Tile_RingType:$result);
  let assemblyFormat = "$stages `of` $buffers attr-dict";
  let hasVerifier = 1;
}

def Tile_FirstOp : Tile_Op<"first", [Pure]> {
  let summary = "The first place in a ring";
  let results = (outs Tile_CursorType:$result);
  let assemblyFormat = "attr-dict";
}

class Tile_StageOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [PredOpTrait<"ring comes from a tile.ring",
          CPred<"::mlir::isa_and_nonnull<RingOp>(getRing().getDefiningOp())">>]> {
  dag stage = (ins Tile_RingType:$ring, Tile_CursorType:$cursor);
  let arguments = stage;
  let assemblyFormat = "$ring `[` $cursor `]` attr-dict";
}

def Tile_NextOp : Tile_StageOp<"next", [Pure]> {
  let summary = "The following place";
  let results = (outs Tile_CursorType:$result);
}

def Tile_AcquireOp : Tile_StageOp<"acquire"> {
  let summary = "Waits until the stage's readers have released it";
}

def Tile_CommitOp : Tile_StageOp<"commit"> {
  let summary = "Says that this role has written, or asked for, its share";
  let description = [{
    `--tile-allocate` sets `gathered` where the role's gathers must end first,
    and `written` where it also writes to the stage.
  }];
  let arguments = !con(stage, (ins UnitAttr:$gathered, UnitAttr:$written));
}

def Tile_WaitOp : Tile_StageOp<"wait"> {
  let summary = "Waits until the stage is whole";
}

def Tile_ReleaseOp : Tile_StageOp<"release"> {
  let summary = "Says that this role no longer reads the stage";
  let description = [{
    It does nothing where a `condition` is false. In a branch, its meeting of
    the lanes would have ptxas serialize the products that are under way.
  }];
  let arguments = !con(stage, (ins Optional<I1>:$condition));
  let builders = [OpBuilder<(ins "::mlir::Value":$ring, "::mlir::Value":$cursor), [{
    build($_builder, $_state, ring, cursor, /*condition=*/{});
  }]>];
  let assemblyFormat = "$ring `[` $cursor `]` (`if` $condition^)? attr-dict";
}

def Tile_BufferOp : Tile_StageOp<"buffer", [Pure]> {
  let summary = "Consecutive rows of one buffer of a stage";
  let arguments = !con(stage, (ins I64Attr:$index, I64Attr:$first_row));
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = [{
    $ring `[` $cursor `]` `[` $index `]` `from` $first_row attr-dict
    `:` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_CopyOp : Tile_Op<"copy"> {
  let summary = "Has the copy engine fill part of a stage";
  let description = [{
    The coordinates are those of the tensor map, the contiguous one first.
    Elements outside the map are zero. `multicast` fills the same part in every
    block of the cluster. `streaming` data is the first to leave L2. A map of a
    stack of matrices takes the `layer` as its third coordinate.
  }];
  let arguments = (ins Tile_TensorMapType:$map, I32:$inner, I32:$outer,
                       Tile_SharedType:$buffer, Tile_RingType:$ring,
                       Tile_CursorType:$cursor, UnitAttr:$multicast,
                       UnitAttr:$streaming, Optional<I32>:$layer);
  let builders = [OpBuilder<(ins "::mlir::Value":$map, "::mlir::Value":$inner,
      "::mlir::Value":$outer, "::mlir::Value":$buffer, "::mlir::Value":$ring,
      "::mlir::Value":$cursor, "bool":$multicast, "bool":$streaming), [{
    build($_builder, $_state, map, inner, outer, buffer, ring, cursor,
          multicast, streaming, /*layer=*/{});
  }]>];
  let assemblyFormat = [{
    $map `[` $inner `,` $outer (`,` $layer^)? `]` `to` $buffer
    `of` $ring `[` $cursor `]` attr-dict `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_PrefetchBoxOp : Tile_Op<"prefetch_box"> {
  let summary = "Asks L2 for what a `tile.copy` will read";
  let arguments = (ins Tile_TensorMapType:$map, I32:$inner, I32:$outer,
                       Optional<I32>:$layer);
  let builders = [OpBuilder<(ins "::mlir::Value":$map, "::mlir::Value":$inner,
      "::mlir::Value":$outer), [{
    build($_builder, $_state, map, inner, outer, /*layer=*/{});
  }]>];
  let assemblyFormat =
      "$map `[` $inner `,` $outer (`,` $layer^)? `]` attr-dict";
}

def Tile_GatherOp : Tile_Op<"gather"> {
  let summary = "Has all threads start to copy scattered rows to a buffer";
  let description = [{
    Row r of the buffer comes from element `row_numbers`[r]·`stride` + `offset`
    on. Only the first `rows` are sure to be copied, but every number must be
    valid. Of each row, `columns` elements exist, and the rest become zero.

    The buffer is `kmajor`, and then eight neighbouring threads hold each
    number; or it is one plain column of f32. The copies end with the stage's
    `tile.commit`, or with their group in `tile.fill_wait`. From shared memory
    they end at once, and the columns that exist must be whole runs of 16 bytes.
  }];
  let arguments = (ins Tile_SharedType:$buffer, Tile_Address:$pointer,
                       I64:$stride, I64:$offset, Tile_I32Tile:$row_numbers,
                       I32:$rows, I32:$columns);
  let assemblyFormat = [{
    $buffer `from` $pointer `` custom<Space>(type($pointer))
    `[` $row_numbers `,` $offset `]` `stride` $stride
    `within` `[` $rows `,` $columns `]` attr-dict
    `:` qualified(type($buffer)) `,` type($row_numbers)
  }];
  let hasVerifier = 1;
}

def Tile_GatherWaitOp : Tile_Op<"gather_wait"> {
  let summary = "Waits for this thread's gathers, which must not outlive it";
  let assemblyFormat = "attr-dict";
}

def Tile_WriteOp : Tile_Op<"write", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stores a tile to a plain buffer of the same shape";
  let arguments = (ins Tile_Tile:$tile, Tile_SharedType:$buffer);
  let assemblyFormat = [{
    $tile `,` $buffer attr-dict `:` type($tile) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_ReadOp : Tile_Op<"read", [MemoryEffects<[MemRead]>]> {
  let summary = "Loads a tile from a plain buffer of the same shape";
  let arguments = (ins Tile_SharedType:$buffer);
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = [{
    $buffer attr-dict `:` qualified(type($buffer)) `to` type($tile)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

def Tile_MmaOp : Tile_Op<"mma", [AllTypesMatch<["sums", "result"]>]> {
  let summary = "Starts to compute sums + lhs · rhsᵀ";
  let description = [{
    The result must pass through `tile.mma_wait` before anything but another
    `tile.mma` uses it. With `overwrite`, `sums` only lends its registers.
    `swapped` gives `rhs` to the tensor cores as their 64-row side, so that
    `lhs` may have as few as 8 rows. It multiplies the `span`th of `spans` equal
    runs of K.
  }];
  let arguments = (ins Tile_Tile:$sums, Tile_SharedType:$lhs,
                       Tile_SharedType:$rhs, I32:$warpgroup,
                       UnitAttr:$overwrite, UnitAttr:$swapped,
                       DefaultValuedOptionalAttr<I64Attr, "0">:$span,
                       DefaultValuedOptionalAttr<I64Attr, "1">:$spans);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $sums `,` $lhs `,` $rhs `in` $warpgroup attr-dict `:` type($sums) `,`
    qualified(type($lhs)) `,` qualified(type($rhs))
  }];
  let hasVerifier = 1;
}

def Tile_MmaWaitOp : Tile_Op<"mma_wait"> {
  let summary = "Waits until all products are finished";
  let description = [{ The results are the operands, now safe to read. }];
  let arguments = (ins Variadic<Tile_Tile>:$sums);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat =
      "`(` $sums `)` attr-dict `:` functional-type($sums, $results)";
  let hasVerifier = 1;
}

def Tile_CopyOutOp : Tile_Op<"copy_out"> {
  let summary = "Has the copy engine store a tile of 16-bit accumulators";
  let description = [{
    The tile waits in shared memory, so the tensor cores can go on meanwhile.
    Elements outside the map are dropped. Ops with one `buffer` take turns in
    the same memory. `--tile-allocate` sets `scratch`, and `pending`: how many
    such ops have run since the buffer's last turn. So a `tile.flush` must stand
    in for any that are skipped. `in_place` says that the warp may have loaded
    the elements that it now replaces, and orders those loads before the copy.
  }];
  let arguments = (ins Tile_Tile:$tile, Tile_TensorMapType:$map, I32:$row,
                       I32:$column, I64Attr:$buffer, UnitAttr:$streaming,
                       UnitAttr:$in_place,
                       OptionalAttr<I64Attr>:$scratch,
                       DefaultValuedAttr<I64Attr, "0">:$pending,
                       Optional<I32>:$layer);
  let builders = [OpBuilder<(ins "::mlir::Value":$tile, "::mlir::Value":$map,
      "::mlir::Value":$row, "::mlir::Value":$column, "uint64_t":$buffer,
      "bool":$streaming, "bool":$in_place, "::mlir::IntegerAttr":$scratch), [{
    build($_builder, $_state, tile, map, row, column, buffer, streaming,
          in_place, scratch, /*pending=*/0, /*layer=*/{});
  }]>];
  let assemblyFormat = [{
    $tile `,` $map `[` $row `,` $column (`,` $layer^)? `]` attr-dict
    `:` type($tile)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The rows and columns of the map's box.
    static constexpr Pair kBox = {16, 64};
  }];
}

def Tile_FlushOp : Tile_Op<"flush"> {
  let summary = "Waits until every `tile.copy_out` of this thread is complete";
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// What --tile-allocate adds
//===----------------------------------------------------------------------===//

def Tile_InitBarriersOp : Tile_Op<"init_barriers"> {
  let summary = "Has one thread set up the transaction barriers";
  let arguments = (ins DenseI64ArrayAttr:$offsets, DenseI64ArrayAttr:$arrivals);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_FenceReadsOp : Tile_Op<"fence_reads"> {
  let summary = "Orders earlier accesses before those of TMA and wgmma";
  let description = [{
    A `tile.read` and a `tile.copy` reach shared memory through different
    proxies, and a barrier orders accesses only within one. Without this op
    between a read and the next lap's copy, the copy may overtake it. Unless the
    role that copies has one, `--tile-allocate` puts it before the release.
    For the same reason it stands between the wait for gathered rows and their
    product.
  }];
  let assemblyFormat = "attr-dict";
}

class Tile_TurnOp<string mnemonic> : Tile_Op<mnemonic> {
  let arguments = (ins I32:$warpgroup);
  let assemblyFormat = "$warpgroup attr-dict";
}

def Tile_AwaitTurnOp : Tile_TurnOp<"await_turn"> {
  let summary = "Waits until the other of two warpgroups has passed it the turn";
}

def Tile_PassTurnOp : Tile_TurnOp<"pass_turn"> {
  let summary = "Lets the other of two warpgroups go on, and does not wait";
}

def Tile_ArriveOp : Tile_Op<"arrive"> {
  let summary = "Tells the cluster that this thread has come so far";
  let assemblyFormat = "attr-dict";
}

def Tile_JoinOp : Tile_Op<"join"> {
  let summary = "Waits for the block's threads, or the cluster's arrivals";
  let arguments = (ins Tile_Scope:$scope);
  let assemblyFormat = "$scope attr-dict";
}

#endif // KILN_DIALECT_TILE_IR_TILEASYNCOPS_TD
