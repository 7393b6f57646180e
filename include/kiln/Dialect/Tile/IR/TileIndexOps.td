//===- TileIndexOps.td - Ops that depend on an element's place ------------===//

#ifndef KILN_DIALECT_TILE_IR_TILEINDEXOPS_TD
#define KILN_DIALECT_TILE_IR_TILEINDEXOPS_TD

def Tile_IndicesOp : Tile_Op<"indices", [Pure]> {
  let summary = "One row or column of integers: `first`, and on by `step`";
  let arguments = (ins AnyTypeOf<[I32, I64]>:$first, I64Attr:$step);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$first attr-dict `:` type($first) `to` type($result)";
  let hasVerifier = 1;
}

class Tile_IndexedOp<string mnemonic, list<Trait> traits>
    : Tile_Op<mnemonic, traits> {
  // An element lies `rows` + `columns` elements from `pointer`. These are one
  // column and one row of i64. Either may have one offset for each run of
  // elements, which one aligned access then moves.
  dag offsets = (ins Tile_PointerType:$pointer, Tile_Tile:$rows,
                     Tile_Tile:$columns);
  string offsetsFormat = [{
    $pointer `[` $rows `,` $columns `]` attr-dict
    `:` type($rows) `,` type($columns) `,` type($tile)
  }];
  let hasVerifier = 1;
}

def Tile_LoadAtOp : Tile_IndexedOp<"load_at", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads each element from where its row and its column say";
  let arguments = offsets;
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = offsetsFormat;
}

def Tile_StoreAtOp : Tile_IndexedOp<"store_at", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes each element to where its row and its column say";
  let description = [{ A row or a column whose offset is negative is skipped. }];
  let arguments = !con((ins Tile_Tile:$tile), offsets);
  let assemblyFormat = "$tile `,` " # offsetsFormat;
}

def Tile_ExchangeOp
    : Tile_Op<"exchange", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Swaps the first two runs of `distance` elements of each period";
  let description = [{
    Both run along dimension `dim`. The rest of a period gets unspecified
    values. Where partners meet in shared memory, `--tile-allocate` sets
    `scratch`.
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$dim, I64Attr:$period,
                       I64Attr:$distance, OptionalAttr<I64Attr>:$scratch);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_PickOp : Tile_UnaryOp<"pick"> {
  let summary = "Element `index` of each block, which lies in one warp";
  let arguments = (ins Tile_Tile:$source, I64Attr:$index);
}

def Tile_SectionsOp : Tile_Op<"sections",
    [HasParent<"KernelOp">, NoTerminator, SingleBlock]> {
  let summary = "Runs one of several whole programs in each cluster";
  let description = [{
    A block runs the first region whose condition holds, or else the last. Each
    region is like a kernel's body, and has all of shared memory to itself. So
    nothing else in the kernel may use any.
  }];
  let arguments = (ins Variadic<I1>:$conditions);
  let regions = (region VariadicRegion<SizedRegion<1>>:$sections);
  let assemblyFormat = "`(` $conditions `)` $sections attr-dict";
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_TILE_IR_TILEINDEXOPS_TD
