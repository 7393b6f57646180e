//===- TileDecodingOps.td - Weights that are decoded in registers ---------===//
//
// kiln/Layout/Fragments.h has the layouts. Codes and arranged scales reach
// shared memory as bytes, in buffers of i8. A `kmajor` one has rows of 32, 64
// or 128 bytes, under the swizzle of that width.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_TILE_IR_TILEDECODINGOPS_TD
#define KILN_DIALECT_TILE_IR_TILEDECODINGOPS_TD

include "kiln/Dialect/Tile/IR/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_FillBytesOp : Tile_Op<"fill_bytes"> {
  let summary = "Has all threads start to copy a box of bytes to a buffer";
  let description = [{
    The box fills `box_rows` rows of the buffer, from `first_row` on. It starts
    `offset` bytes from the pointer, and its rows are `stride` bytes apart. Only
    its first `rows` by `bytes` exist, and the rest become zero.
  }];
  let arguments = (ins Tile_SharedType:$buffer, Tile_PointerType:$pointer,
                       I64:$offset, I64:$stride, I32:$rows, I32:$bytes,
                       I64Attr:$first_row, I64Attr:$box_rows);
  let assemblyFormat = [{
    $buffer `from` $pointer `[` $offset `]` `stride` $stride
    `within` `[` $rows `,` $bytes `]` attr-dict `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_ReadCodesOp : Tile_Op<"read_codes", [MemoryEffects<[MemRead]>]> {
  let summary = "Loads words of codes, from the buffer's `row` on";
  let description = [{
    A `kmajor` buffer has a row for each column of the weight, of which this
    reads the `chunk`th 16 bytes. A `plain` one holds arranged codes, with a row
    for each slab.
  }];
  let arguments = (ins Tile_SharedType:$buffer, I32:$row, I64Attr:$chunk);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $buffer `[` $row `]` attr-dict `:` qualified(type($buffer)) `to`
    type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ReadGroupsOp : Tile_Op<"read_groups", [MemoryEffects<[MemRead]>]> {
  let summary = "Loads arranged scales or zero points, with a row for each group";
  let description = [{
    From `row` on, the buffer has a row for each slab. Neighbouring lanes may
    each take another group.
  }];
  let arguments = (ins Tile_SharedType:$buffer, I32:$row);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $buffer `[` $row `]` attr-dict `:` qualified(type($buffer)) `to`
    type($result)
  }];
  let hasVerifier = 1;
}

def Tile_PickGroupOp : Tile_Op<"pick_group", [Pure]> {
  let summary = "Gives all threads one row of their columns' scales";
  let description = [{
    Neighbouring lanes may each have loaded another row, and then shuffle.
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$row);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_FoldScalesOp : Tile_Op<"fold_scales", [Pure]> {
  let summary = "Arranged scales in bf16, for a `tile.decode` with `headroom`";
  let description = [{
    That reads elements of `code` as subnormal floats. Each result is a scale,
    times the power of two that makes up for this but for the headroom.

    A scale's product with `global` has more bits than bf16, so it also gets a
    remainder. A code of f4E2M1FN times the two rounds as that code times the
    product does. `global` must be below 2^8.
  }];
  let arguments = (ins Tile_Tile:$scales, Optional<Tile_F32Tile>:$global,
                       TypeAttr:$code);
  let results = (outs Tile_Tile:$result, Optional<Tile_Tile>:$remainders);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_TabulateOp : Tile_Op<"tabulate", [Pure]> {
  let summary = "The weights of f8E4M3FN that a group's codes stand for";
  let description = [{
    The operands are one row of scales, which are never infinite, and of zero
    points. Each column gets words with a byte for each `code` of 4 bits, or for
    each magnitude of f4E2M1FN. The lanes of a column each make one, and shuffle.
  }];
  let arguments = (ins Tile_F32Tile:$scales, Optional<Tile_F32Tile>:$zeros,
                       TypeAttr:$code);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_DecodeOp : Tile_Op<"decode", [Pure, AttrSizedOperandSegments]> {
  let summary = "One step of `kernel.dequantize`, as the tensor cores take it";
  let description = [{
    `words` come from `tile.read_codes`, and hold elements of `code`. Their
    `step`th step is decoded with one row of scales and of zero points. The
    words of the result hold elements of `weight`.

    With `headroom` those are divided by 2^16. That takes arranged codes, and
    the scales and any remainders of a `tile.fold_scales`. Weights of FP8 take
    the result of a `tile.tabulate` in place of scales and zero points.
  }];
  let arguments = (ins Tile_Tile:$words, Tile_Tile:$scales,
                       Optional<Tile_Tile>:$zeros, Optional<Tile_Tile>:$remainders,
                       TypeAttr:$code, TypeAttr:$weight, I64Attr:$step,
                       UnitAttr:$headroom);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isArranged();
  }];
}

def Tile_FragmentMmaOp : Tile_Op<"fragment_mma",
    [AllTypesMatch<["sums", "result"]>]> {
  let summary = "Starts to compute sums + tokens · weights, by wgmma";
  let description = [{
    The weights are results of `tile.decode`, for consecutive steps of the
    buffer's K from `first_step` on. With tokens of FP8 they are f8E4M3FN, and
    come in pairs. The result and `overwrite` are as in `tile.mma`.
  }];
  let arguments = (ins Tile_F32Tile:$sums, Tile_SharedType:$tokens,
                       Variadic<Tile_Tile>:$weights, I64Attr:$first_step,
                       UnitAttr:$overwrite);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $sums `,` $tokens `,` `[` $weights `]` attr-dict `:` type($sums) `,`
    qualified(type($tokens)) `,` type($weights)
  }];
  let hasVerifier = 1;
}

def Tile_MmaWaitEarlierOp : Tile_Op<"mma_wait_earlier"> {
  let summary = "Waits until all products but the last are finished";
  let description = [{ Their stage may then be released. }];
  let assemblyFormat = "attr-dict";
}

def Tile_WarpFragmentMmaOp : Tile_Op<"warp_fragment_mma",
    [Pure, AllTypesMatch<["sums", "result"]>]> {
  let summary = "sums + tokens · weights over 32 bytes of K, by mma.sync";
  let description = [{
    The tokens come from `tile.read_quarter`, and their words hold elements of
    `element`. The weights are as in `tile.fragment_mma`.
  }];
  let arguments = (ins Tile_F32Tile:$sums, Tile_Tile:$tokens,
                       Variadic<Tile_Tile>:$weights, TypeAttr:$element);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $sums `,` $tokens `,` `[` $weights `]` attr-dict `:` type($sums) `,`
    type($tokens) `,` type($weights)
  }];
  let hasVerifier = 1;
}

def Tile_HalfWarpOp : Tile_Op<"half_warp", [Pure]> {
  let summary = "0 in the lower half of each warp, and 1 in the upper";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_UnpairOp : Tile_Op<"unpair",
    [Pure, AllTypesMatch<["first", "second"]>]> {
  let summary = "Parts the sums of two products that share their instructions";
  let description = [{
    In the source, each half of a warp has all tokens of one product. In the
    results it has half of the tokens, of both.
  }];
  let arguments = (ins Tile_F32Tile:$source);
  let results = (outs Tile_F32Tile:$first, Tile_F32Tile:$second);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($first)";
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_TILE_IR_TILEDECODINGOPS_TD
