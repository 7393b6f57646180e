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
  let description = [{ From `row` on, the buffer has a row for each slab. }];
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

def Tile_DecodeOp : Tile_Op<"decode", [Pure, AttrSizedOperandSegments]> {
  let summary = "One step of `kernel.dequantize`, as the tensor cores take it";
  let description = [{
    `words` come from `tile.read_codes`, and hold elements of `code`. Their
    `step`th step is decoded with one row of scales and of zero points. Each
    word of the result holds two elements of `weight`. With `headroom` they are
    divided by 2^16, which takes arranged codes, and scales that are bounded as
    arranged ones are.
  }];
  let arguments = (ins Tile_Tile:$words, Tile_Tile:$scales,
                       Optional<Tile_Tile>:$zeros, Optional<Tile_F32Tile>:$global,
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
    buffer's K from `first_step` on. The result is as that of `tile.mma`.
  }];
  let arguments = (ins Tile_F32Tile:$sums, Tile_SharedType:$tokens,
                       Variadic<Tile_Tile>:$weights, I64Attr:$first_step);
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
  let summary = "sums + tokens · weights over one step, by mma.sync";
  let description = [{
    The tokens come from `tile.read_quarter` and the weights from `tile.decode`.
    The words of both hold elements of `element`.
  }];
  let arguments = (ins Tile_F32Tile:$sums, Tile_Tile:$tokens, Tile_Tile:$weights,
                       TypeAttr:$element);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $sums `,` $tokens `,` $weights attr-dict `:` type($sums) `,` type($tokens)
    `,` type($weights)
  }];
  let hasVerifier = 1;
}

#endif // KILN_DIALECT_TILE_IR_TILEDECODINGOPS_TD
