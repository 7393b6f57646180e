//===- TileOps.td - Kernels, and ops on tiles in registers ----------------===//

#ifndef KILN_DIALECT_TILE_IR_TILEOPS_TD
#define KILN_DIALECT_TILE_IR_TILEOPS_TD

include "kiln/Dialect/Tile/IR/TileBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

def Tile_KernelOp : Op<Tile_Dialect, "kernel",
    [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "A kernel; the arguments of its block are its parameters";
  let description = [{
    `resident` is the number of blocks that must fit on one SM at once, which
    bounds the registers. `--tile-allocate` sets `shared_bytes`, and fails if
    they exceed the `planned_bytes` by which the schedule was found legal.
    Tensor maps are fetched at the start, unless `empty_maps` says that some may
    describe no elements, in which case they are not valid. `target` names the
    GPU, whose instructions the lowering may use; without one, it is sm_90a.
    `sums_by_rank` chooses the order of `tile.reduce_scatter`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I64Attr:$threads,
                       DefaultValuedAttr<I64Attr, "1">:$cluster,
                       OptionalAttr<I64Attr>:$resident,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       UnitAttr:$empty_maps,
                       OptionalAttr<I64Attr>:$planned_bytes,
                       OptionalAttr<StrAttr>:$target, UnitAttr:$sums_by_rank);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "int64_t":$threads), [{
    build($_builder, $_state, name, threads, /*cluster=*/1, /*resident=*/{},
          /*shared_bytes=*/{}, /*empty_maps=*/false, /*planned_bytes=*/{},
          /*target=*/{}, /*sums_by_rank=*/false);
  }]>];
  let assemblyFormat = "$sym_name attr-dict-with-keyword $bodyRegion";
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Tile_IdOp : Tile_Op<"id", [Pure]> {
  let summary = "The block's index, the number of blocks, a rank or a warp";
  let arguments = (ins Tile_Id:$kind);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind attr-dict";
}

def Tile_AwaitPredecessorOp : Tile_Op<"await_predecessor"> {
  let summary = "Under dependent launch, waits until the previous kernel ends";
  let assemblyFormat = "attr-dict";
}

def Tile_AdmitSuccessorOp : Tile_Op<"admit_successor"> {
  let summary = "Under dependent launch, lets the next kernel start";
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

class Tile_AccessOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits> {
  // The tile starts at element [row, column] of a matrix whose dimension
  // `contiguous` is packed and whose other dimension has `stride` elements.
  // Only its first `rows` by `columns` elements, at least one, exist. Along
  // `contiguous`, their addresses and their count are multiples of `vector`.
  // `streaming` data is the first to leave the caches. A `swizzled` matrix of
  // bytes lies in tiles of 128 lines by 4.
  //
  // With `row_numbers`, a tile of one column, each row lies that many rows past
  // `row`. A load needs a valid number even for rows that do not exist. With
  // `skips`, a row whose number is negative is read as zeros, and not written.
  // A mask in place of the numbers moves no row, and skips those it lacks.
  dag numbers = (ins Optional<Tile_Tile>:$row_numbers, UnitAttr:$skips,
                     UnitAttr:$swizzled);
  dag window = (ins Tile_Address:$pointer, I64:$stride, I64:$row,
                    I64:$column, I32:$rows, I32:$columns,
                    I64Attr:$contiguous, I64Attr:$vector, UnitAttr:$streaming);
  string windowFormat = [{
    $pointer `` custom<Space>(type($pointer))
    `[` $row `,` $column `]` `stride` $stride
    `within` `[` $rows `,` $columns `]`
    (`at` $row_numbers^ `:` type($row_numbers))? attr-dict
  }];
  dag plainWindow = (ins "::mlir::Value":$pointer, "::mlir::Value":$stride,
      "::mlir::Value":$row, "::mlir::Value":$column, "::mlir::Value":$rows,
      "::mlir::Value":$columns, "uint64_t":$contiguous, "uint64_t":$vector);
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_AccessOp<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a tile from memory";
  let description = [{
    Elements that do not exist get unspecified values. With `period`, the
    tile is one row or one column, which repeats after that many elements.
  }];
  let arguments = !con(window, (ins OptionalAttr<I64Attr>:$period), numbers);
  let builders = [OpBuilder<!con((ins "::mlir::Type":$tile), plainWindow,
      (ins "bool":$streaming, "::mlir::IntegerAttr":$period)), [{
    build($_builder, $_state, tile, pointer, stride, row, column, rows, columns,
          contiguous, vector, streaming, period, /*row_numbers=*/{});
  }]>];
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = windowFormat # "`:` type($tile)";
}

def Tile_StoreOp : Tile_AccessOp<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a tile to memory";
  let description = [{
    Of threads that hold copies of an element, the first writes it. Elements of
    4 bits go in pairs, which start at even places and lie in one thread or in
    neighbouring lanes. One that has no partner is paired with 0.
  }];
  let arguments = !con((ins Tile_Tile:$tile), window, numbers);
  let builders = [OpBuilder<!con((ins "::mlir::Value":$tile), plainWindow,
      (ins CArg<"bool", "false">:$streaming)), [{
    build($_builder, $_state, tile, pointer, stride, row, column, rows, columns,
          contiguous, vector, streaming, /*row_numbers=*/{});
  }]>];
  let assemblyFormat = "$tile `,` " # windowFormat # "`:` type($tile)";
}

def Tile_AdvanceOp : Tile_Op<"advance",
    [Pure, AllTypesMatch<["pointer", "result"]>]> {
  let summary = "The address that lies `bytes` further on";
  let arguments = (ins Tile_Address:$pointer, I64:$bytes);
  let results = (outs Tile_Address:$result);
  let assemblyFormat =
      "$pointer `` custom<Space>(type($pointer)) `by` $bytes attr-dict";
}

def Tile_IsAlignedOp : Tile_Op<"is_aligned", [Pure]> {
  let summary = "Whether an address is a multiple of `bytes`";
  let arguments = (ins Tile_Address:$pointer,
                       ConfinedAttr<I64Attr, [IntPositive]>:$bytes);
  let results = (outs I1:$result);
  let assemblyFormat =
      "$pointer `` custom<Space>(type($pointer)) `to` $bytes attr-dict";
}

def Tile_IssueLoadsOp : Tile_Op<"issue_loads"> {
  let summary = "Has all earlier loads under way before any is waited for";
  let description = [{
    To save registers, ptxas may hold a load back until others have arrived.
    The thread then waits for memory twice.
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_PrefetchOp : Tile_Op<"prefetch"> {
  let summary = "Asks L2 for the elements that a load will read";
  let arguments = (ins Tile_PointerType:$pointer, I64:$stride, I64:$row,
                       I64:$column, I32:$rows, I32:$columns,
                       I64Attr:$contiguous, TypeAttrOf<Tile_Tile>:$tile);
  let assemblyFormat = [{
    $pointer `[` $row `,` $column `]` `stride` $stride
    `within` `[` $rows `,` $columns `]` attr-dict `:` $tile
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Across elements
//===----------------------------------------------------------------------===//

def Tile_MaskOp : Tile_Op<"mask", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Zeroes all but the first rows and columns";
  let description = [{ Zero is the identity of both combiners. }];
  let arguments = (ins Tile_Tile:$source, I32:$rows, I32:$columns);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `within` `[` $rows `,` $columns `]` attr-dict `:` type($source)
  }];
}

class Tile_CombineOp<string mnemonic> : Tile_Op<mnemonic, [Pure,
    OptionalTypesMatchWith<"factor is like source", "source", "factor",
                           "$_self">]> {
  // `absmax` is the largest magnitude, or NaN. With `factor`, `add` sums the
  // products. The order of a sum depends on the layout alone.
  dag operandsToCombine = (ins Tile_Combiner:$combiner, Tile_Tile:$source,
                               Optional<Tile_Tile>:$factor);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $combiner $source (`times` $factor^)? attr-dict
    `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_CombineOp<"reduce"> {
  let summary = "Combines each block of a tile into one f32";
  let description = [{
    The block is the ratio of the two shapes. Where it spans warps,
    `--tile-allocate` sets `scratch`; where it spans blocks, also `barrier`.
  }];
  let arguments = !con(operandsToCombine, (ins OptionalAttr<I64Attr>:$scratch,
                                               OptionalAttr<I64Attr>:$barrier));
  let extraClassDeclaration = [{
    /// The digits that the reduction removes, by what it takes to remove them.
    struct Digits {
      Factors lanes, warps, blocks;
      /// The partial results that meet in shared memory, for each result.
      int64_t getNumPartials() const { return product(warps) * product(blocks); }
    };
    Digits getDigits();
  }];
}

def Tile_FoldOp : Tile_CombineOp<"fold"> {
  let summary = "Combines each thread's own registers along some dimensions";
  let description = [{
    The first step of a reduction over whole dimensions. It lets a loop carry
    a few registers and leave the communication until its end.
  }];
  let arguments = operandsToCombine;
}

class Tile_UnaryOp<string mnemonic> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_UnaryOp<"broadcast"> {
  let summary = "Repeats each element over a block; no data moves";
}

def Tile_ConvertLayoutOp : Tile_UnaryOp<"convert_layout"> {
  let summary = "Lengthens or shortens the runs along a row, by shuffles";
}

def Tile_ExtractOp : Tile_UnaryOp<"extract"> {
  let summary = "The `index`th of equal ranges of columns; no data moves";
  let arguments = (ins Tile_Tile:$source, I64Attr:$index);
}

def Tile_ConcatenateOp : Tile_Op<"concatenate", [Pure, SameTypeOperands]> {
  let summary = "Puts tiles side by side, or one below another; no data moves";
  let arguments = (ins Variadic<Tile_Tile>:$sources);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat =
      "$sources attr-dict `:` type($sources) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_ReduceScatterOp : Tile_Op<"reduce_scatter"> {
  let summary = "Sums a tile over the cluster and leaves each block a share";
  let description = [{
    A block starts with its own addends. In a kernel with `sums_by_rank`, all
    start with rank 0's, and so round alike. It runs at most once in
    a kernel. `--tile-allocate` sets `scratch` and `barrier`. `drained` promises
    that no block of the cluster uses the kernel's ring any more, so that its
    memory can carry the addends.
  }];
  let arguments = (ins Tile_Tile:$source, UnitAttr:$drained,
                       OptionalAttr<I64Attr>:$scratch,
                       OptionalAttr<I64Attr>:$barrier);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Elementwise ops that `arith` and `math` lack
//===----------------------------------------------------------------------===//

def Tile_ApproximateOp
    : Tile_Op<"approximate", [Pure, SameOperandsAndResultType]> {
  let summary = "The special function unit's result, within 2 ulp";
  let description = [{ `exp2` and `reciprocal` flush subnormals to zero. }];
  let arguments = (ins Tile_Function:$function, Tile_F32Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$function $source attr-dict `:` type($source)";
}

def Tile_SaturateOp : Tile_UnaryOp<"saturate"> {
  let summary = "Rounds to the nearest even code, saturating";
  let description = [{
    The source is f32. A ui4 code holds its value plus 8. NaN becomes 0x7F in
    FP8, 6 in f4E2M1FN, and the lowest integer.

    For f4E2M1FN codes, the source may be bf16. It is then first multiplied by
    `factor`, a bf16 power of two, which takes half the instructions.
  }];
  let arguments = (ins Tile_Tile:$source, Optional<Tile_Tile>:$factor);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$source), [{
    build($_builder, $_state, type, source, ::mlir::Value());
  }]>];
  let assemblyFormat = [{
    $source (`times` $factor^ `:` type($factor))? attr-dict
    `:` type($source) `to` type($result)
  }];
}

def Tile_WidenOp : Tile_UnaryOp<"widen"> {
  let summary = "The f32 value of each ui4 or i8; `arith` takes no ui4";
}

def Tile_QuotientOp : Tile_Op<"quotient", [Pure, SameOperandsAndResultType]> {
  let summary = "A division whose time does not depend on a zero dividend";
  let description = [{
    With `exact`, the IEEE quotient. Otherwise one that `tile.saturate` turns
    into the same code; `bounded` then promises that none exceeds 2^17.
  }];
  let arguments = (ins Tile_F32Tile:$dividend, Tile_F32Tile:$divisor,
                       UnitAttr:$exact, UnitAttr:$bounded);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$dividend `,` $divisor attr-dict `:` type($result)";
}

def Tile_PinOp : Tile_Op<"pin", [SameOperandsAndResultType]> {
  let summary = "An identity that nothing is moved across";
  let description = [{
    The result counts as allocated, so pins are neither merged nor hoisted. An
    unused one is dead, and keeps no load alive.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Res<Tile_Tile, "", [MemAlloc]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_SplatOp : Tile_Op<"splat", [Pure, TypesMatchWith<
    "scalar is an element of the result", "result", "scalar",
    "::mlir::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "One number in every register";
  let arguments = (ins AnyTypeOf<[F32, I32]>:$scalar);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$scalar attr-dict `:` type($result)";
}

def Tile_ScalarOp : Tile_Op<"scalar", [Pure, TypesMatchWith<
    "result is an element of the source", "source", "result",
    "::mlir::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "The one element of a tile of integers";
  let arguments = (ins Tile_Tile:$source);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_UndefinedOp : Tile_Op<"undefined", [Pure]> {
  let summary = "Registers with any contents";
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

include "kiln/Dialect/Tile/IR/TileAsyncOps.td"
include "kiln/Dialect/Tile/IR/TileDecodingOps.td"
include "kiln/Dialect/Tile/IR/TileIndexOps.td"
include "kiln/Dialect/Tile/IR/TileLockstepOps.td"
include "kiln/Dialect/Tile/IR/TileSlotOps.td"
include "kiln/Dialect/Tile/IR/TileRankOps.td"

#endif // KILN_DIALECT_TILE_IR_TILEOPS_TD
