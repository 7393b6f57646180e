//===- TileSlotOps.td - Finding the rows of each expert -------------------===//
//
// A slot is one of a row's choices of an expert: slot s is column s % k of row
// s / k of the ids. A GEMM takes the slots of one expert a tile at a time.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_TILE_IR_TILESLOTOPS_TD
#define KILN_DIALECT_TILE_IR_TILESLOTOPS_TD

include "kiln/Dialect/Tile/IR/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class Tile_IdsOp<string mnemonic> : Tile_Op<mnemonic> {
  // There are one or more `slots`, `per_row` in a row. The strides count
  // elements. A slot's expert is its id less `first`. Aligned runs of `vector`
  // ids may be loaded at once.
  dag ids = (ins Tile_Address:$ids, I64:$row_stride, I64:$column_stride,
                 I32:$slots, TypeAttrOf<AnyTypeOf<[I32, I64]>>:$element,
                 ConfinedAttr<I64Attr, [IntPositive]>:$per_row, I64Attr:$first,
                 ConfinedAttr<I64Attr, [IntPositive]>:$vector);
  string idsFormat = [{
    $slots `of` $ids `` custom<Space>(type($ids))
    `strides` `[` $row_stride `,` $column_stride `]`
  }];
}

def Tile_SortSlotsOp : Tile_IdsOp<"sort_slots"> {
  let summary = "Has a block write one expert's part of the sorted slots";
  let description = [{
    `order` gets the expert's slots, after room for those of lower experts, and
    `counts`[`expert`] their number. `--tile-allocate` sets `scratch`.
  }];
  let arguments = !con(ids, (ins I32:$expert, Tile_PointerType:$order,
                                 Tile_PointerType:$counts,
                                 OptionalAttr<I64Attr>:$scratch));
  let assemblyFormat =
      idsFormat # "`for` $expert `to` $order `,` $counts attr-dict";
  let extraClassDeclaration = [{
    static constexpr int64_t kScratchBytes = 256;
  }];
}

// One warp runs the ops below by itself. A table is one plain column of i32,
// with a row for each expert and as many more as make a multiple of 32.

def Tile_CountSlotsOp : Tile_IdsOp<"count_slots"> {
  let summary = "Fills a table with the number of each expert's slots";
  let arguments = !con(ids, (ins Tile_SharedType:$counts,
      ConfinedAttr<I64Attr, [IntPositive]>:$experts));
  let assemblyFormat =
      idsFormat # "`to` $counts attr-dict `:` qualified(type($counts))";
  let hasVerifier = 1;
}

def Tile_SelectSlotsOp : Tile_IdsOp<"select_slots"> {
  let summary = "Fills a plain column with an expert's slots, past the first few";
  let description = [{
    One or more slots must remain. The rest of the column repeats one of them.
  }];
  let arguments = !con(ids, (ins I32:$expert, I32:$skipped,
                                 Tile_SharedType:$buffer));
  let assemblyFormat = idsFormat # [{
    `for` $expert `past` $skipped `to` $buffer attr-dict
    `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_MatchSlotsOp : Tile_IdsOp<"match_slots"> {
  let summary = "Fills a plain column with one tile's slots, if there are few";
  let description = [{
    There are at most `most` slots, which the warp holds in registers, so it
    needs no table. Tiles have the buffer's rows, and are numbered by their first
    slots. The results are the number of tiles, and this one's expert and rows:
    none, if it is past the last.
  }];
  let arguments = !con(ids, (ins I32:$tile, Tile_SharedType:$buffer,
      ConfinedAttr<I64Attr, [IntPositive]>:$experts,
      ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<128>]>:$most));
  let results = (outs I32:$tiles, I32:$expert, I32:$rows);
  let assemblyFormat = idsFormat # [{
    `in` $tile `to` $buffer attr-dict `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_SumCountsOp : Tile_Op<"sum_counts", [AllTypesMatch<["rows", "tiles"]>]> {
  let summary = "Turns a table of counts into running sums of rows and of tiles";
  let description = [{
    Each expert starts a new tile of `tile_rows`. The result is the last sum of
    tiles.
  }];
  let arguments = (ins Tile_SharedType:$rows, Tile_SharedType:$tiles,
                       ConfinedAttr<I64Attr, [IntPositive]>:$tile_rows);
  let results = (outs I32:$total);
  let assemblyFormat =
      "$rows `,` $tiles attr-dict `:` qualified(type($rows))";
  let hasVerifier = 1;
}

def Tile_FindExpertOp
    : Tile_Op<"find_expert", [AllTypesMatch<["rows", "tiles"]>]> {
  let summary = "The expert that a tile belongs to, by those running sums";
  let arguments = (ins I32:$tile, Tile_SharedType:$rows,
                       Tile_SharedType:$tiles);
  let results = (outs I32:$expert, I32:$first_tile, I32:$first_row, I32:$count);
  let assemblyFormat =
      "$tile `in` $rows `,` $tiles attr-dict `:` qualified(type($rows))";
  let hasVerifier = 1;
}

def Tile_ClaimOp : Tile_Op<"claim"> {
  let summary = "Takes the next number from a counter in global memory";
  let description = [{
    The counter starts at zero. A launch makes exactly `claims`, and the last of
    them leaves it at zero again.
  }];
  let arguments = (ins Tile_PointerType:$counter, I32:$claims);
  let results = (outs I32:$number);
  let assemblyFormat = "$counter `of` $claims attr-dict";
}

def Tile_SignalOp : Tile_Op<"signal"> {
  let summary = "Adds to a counter in global memory, once for the warp";
  let description = [{
    Whoever polls the sum then sees the stores that this warp has waited for.
  }];
  let arguments = (ins Tile_PointerType:$counter, I32:$amount);
  let assemblyFormat = "$counter `by` $amount attr-dict";
}

def Tile_PollOp : Tile_Op<"poll"> {
  let summary = "Reads a counter that other blocks signal";
  let arguments = (ins Tile_PointerType:$counter);
  let results = (outs I32:$number);
  let assemblyFormat = "$counter attr-dict";
}

def Tile_SyncWarpOp : Tile_Op<"sync_warp"> {
  let summary = "Orders the accesses of a warp's lanes";
  let assemblyFormat = "attr-dict";
}

def Tile_DiscardOp : Tile_Op<"discard"> {
  let summary = "Lets L2 drop what a load has read, without writing it back";
  let description = [{
    The tile's rows are contiguous and hold whole cache lines, each of which one
    warp has read. Their contents are undefined afterwards.
  }];
  let arguments = (ins Tile_PointerType:$pointer, I64:$stride, I64:$row,
                       I64:$column, I32:$rows, I32:$columns,
                       TypeAttrOf<Tile_Tile>:$tile);
  let assemblyFormat = [{
    $pointer `[` $row `,` $column `]` `stride` $stride
    `within` `[` $rows `,` $columns `]` attr-dict `:` $tile
  }];
}

#endif // KILN_DIALECT_TILE_IR_TILESLOTOPS_TD
