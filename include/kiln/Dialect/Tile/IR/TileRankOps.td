//===- TileRankOps.td - Choosing elements of a row by their rank ----------===//
//
// Each row of a source lies in one warp, across all its lanes. What is chosen
// from a row lies in the same warp, in slots: one to a lane, on a power of two
// of lanes, which the others copy.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_TILE_IR_TILERANKOPS_TD
#define KILN_DIALECT_TILE_IR_TILERANKOPS_TD

def Tile_TopKOp : Tile_Op<"top_k", [Pure]> {
  let summary = "The `count` largest of each row's first `columns` elements";
  let description = [{
    Gives their columns, in i32, and their values, in f32, largest first. Ties
    go to the lower column, and NaN ranks last. The slots after `count` repeat
    the first.

    With `groups`, the columns are cut into that many runs. Only the `keep` runs
    whose two largest elements have the largest sums take part.
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$columns, I64Attr:$count,
                       DefaultValuedAttr<I64Attr, "1">:$groups,
                       DefaultValuedAttr<I64Attr, "1">:$keep);
  let results = (outs Tile_Tile:$indices, Tile_F32Tile:$values);
  let assemblyFormat = [{
    $source attr-dict `:` type($source) `to` type($indices) `,` type($values)
  }];
  let hasVerifier = 1;
}

def Tile_TakeOp : Tile_Op<"take", [Pure]> {
  let summary = "Each row's elements at the columns in its slots";
  let arguments = (ins Tile_F32Tile:$source, Tile_Tile:$indices);
  let results = (outs Tile_F32Tile:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` attr-dict
    `:` type($source) `,` type($indices) `to` type($result)
  }];
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_TILE_IR_TILERANKOPS_TD
