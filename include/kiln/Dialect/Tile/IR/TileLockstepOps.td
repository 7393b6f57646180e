//===- TileLockstepOps.td - Products without roles: cp.async, mma.sync ----===//

#ifndef KILN_DIALECT_TILE_IR_TILELOCKSTEPOPS_TD
#define KILN_DIALECT_TILE_IR_TILELOCKSTEPOPS_TD

include "kiln/Dialect/Tile/IR/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_StagesOp : Tile_Op<"stages", [Tile_AtTopLevel]> {
  let summary = "Declares `count` buffers in shared memory, and is the first";
  let description = [{
    Unlike a ring's, they have no barriers of their own: all threads fill them
    and all read them. `--tile-allocate` sets `offset`.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$count,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$count attr-dict `:` qualified(type($result))";
}

def Tile_PickStageOp
    : Tile_Op<"pick_stage", [Pure, AllTypesMatch<["stages", "result"]>]> {
  let summary = "One of the buffers of a `tile.stages`";
  let arguments = (ins Tile_SharedType:$stages, I32:$index);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat =
      "$stages `[` $index `]` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_FreeStagesOp : Tile_Op<"free_stages"> {
  let summary = "Waits until no thread reads any stage";
  let description = [{
    The reductions that follow use the same memory.
  }];
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_FillOp : Tile_Op<"fill"> {
  let summary = "Has all threads start to copy part of a matrix to a buffer";
  let description = [{
    The part starts at element [row, column], where columns count K. Only its
    first `rows` by `columns` elements exist, and the rest become zero. The
    buffer's arrangement says which dimension of the matrix is packed; the other
    has `stride` elements, which must be whole 16 bytes.
  }];
  let arguments = (ins Tile_SharedType:$buffer, Tile_PointerType:$pointer,
                       I64:$stride, I64:$row, I64:$column, I32:$rows,
                       I32:$columns);
  let assemblyFormat = [{
    $buffer `from` $pointer `[` $row `,` $column `]` `stride` $stride
    `within` `[` $rows `,` $columns `]` attr-dict `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_FillCommitOp : Tile_Op<"fill_commit"> {
  let summary = "Makes a group of the fills since the last one";
  let assemblyFormat = "attr-dict";
}

def Tile_FillWaitOp : Tile_Op<"fill_wait"> {
  let summary = "Waits until at most `pending` groups are unfinished";
  let description = [{
    It is also a barrier, so what was read before it may be filled after it.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Tile_ReadQuarterOp : Tile_Op<"read_quarter", [MemoryEffects<[MemRead]>]> {
  let summary = "Loads a quarter of a buffer's K, as mma.sync wants it";
  let description = [{
    The result has a word for each 4 bytes of K. `side` is 0 for a left operand
    and 1 for a right one.
  }];
  let arguments = (ins Tile_SharedType:$buffer, I64Attr:$side,
                       I64Attr:$quarter);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $buffer attr-dict `:` qualified(type($buffer)) `to` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kQuarters = 4;
  }];
}

def Tile_WarpMmaOp
    : Tile_Op<"warp_mma", [Pure, AllTypesMatch<["sums", "result"]>]> {
  let summary = "sums + lhs · rhsᵀ, where each warp has its own rectangle";
  let description = [{
    The operands are results of `tile.read_quarter`, whose words hold elements
    of `lhs_element` and `rhs_element`.
  }];
  let arguments = (ins Tile_Tile:$sums, Tile_Tile:$lhs, Tile_Tile:$rhs,
                       TypeAttr:$lhs_element, TypeAttr:$rhs_element);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $sums `,` $lhs `,` $rhs attr-dict `:` type($sums) `,` type($lhs) `,`
    type($rhs)
  }];
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_TILE_IR_TILELOCKSTEPOPS_TD
