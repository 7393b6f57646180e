//===- TileBase.td - The tile dialect, its types and attributes -----------===//

#ifndef KILN_DIALECT_TILE_IR_TILEBASE_TD
#define KILN_DIALECT_TILE_IR_TILEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::kiln::tile";
  let summary = "Internal: the program of one thread block";
  let description = [{
    This dialect is internal and may change in any release.

    A tile is a tensor of rank 2 whose encoding, a `#tile.layout`, says which
    thread holds which element. Elementwise `arith` and `math` ops work on
    tiles as they are, and `scf` gives control flow, which must be uniform
    among the threads that run it. Arithmetic is on f32 only: narrower floats
    are loaded, stored and converted.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "The factors of a tile's rows and of its columns";
  let description = [{
    `#tile.layout<[thread(2 by 128)], [reg(5), thread(128 by 1), reg(8)]>`.
    `kiln/Layout/Layout.h` explains the factors.
  }];
  let parameters = (ins AttrParameter<"::kiln::Layout", "",
                                      "const ::kiln::Layout &">:$value);
  let hasCustomAssemblyFormat = 1;
}

class Tile_Enum<string name, list<string> cases>
    : I32EnumAttr<name, name, !foreach(i, !range(!size(cases)),
          I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let cppNamespace = "::kiln::tile";
}

def Tile_Id : Tile_Enum<"Id", ["Block", "Blocks", "Rank", "Warp"]>;
def Tile_Combiner : Tile_Enum<"Combiner", ["Add", "AbsMax"]>;
def Tile_Function : Tile_Enum<"Function", ["Exp2", "Reciprocal", "Rsqrt"]>;
def Tile_Scope : Tile_Enum<"Scope", ["Block", "Cluster"]>;
def Tile_Team : Tile_Enum<"Team", ["Warpgroups", "Crew", "Warps", "Thread"]>;
def Tile_Arrangement
    : Tile_Enum<"Arrangement", ["Plain", "KMajor", "MnMajor"]>;

class Tile_Type<string name, string keyword> : TypeDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

def Tile_PointerType : Tile_Type<"Pointer", "pointer"> {
  let summary = "The address of a buffer in global memory";
}

def Tile_TensorMapType : Tile_Type<"TensorMap", "tensor_map"> {
  let summary = "The copy engine's description of a buffer";
}

def Tile_RingType : Tile_Type<"Ring", "ring"> {
  let summary = "A queue of stages in shared memory";
}

def Tile_CursorType : Tile_Type<"Cursor", "cursor"> {
  let summary = "A place in a ring: a stage, and the parity of the lap";
}

def Tile_SharedType : Tile_Type<"Shared", "shared"> {
  let summary = "A matrix in shared memory";
  let description = [{
    `plain` is packed row by row. The other two are operands of `tile.mma`,
    with 128 bytes of K as their columns, under the 128-byte swizzle. `kmajor`
    keeps each row's 128 bytes together. `mnmajor` holds 16-bit elements in
    boxes of 64 rows, each of which keeps a column's 128 bytes together.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns,
                        "::mlir::Type":$elementType,
                        EnumParameter<Tile_Arrangement>:$arrangement);
  let assemblyFormat =
      "`<` $rows `,` $columns `,` $elementType `,` $arrangement `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    SharedBuffer getBuffer() const {
      return {getRows(), getColumns(), getElementType().getIntOrFloatBitWidth(),
              getArrangement() != Arrangement::Plain};
    }
    int64_t getRowBytes() const { return getBuffer().getRowBytes(); }
    int64_t getBytes() const { return getBuffer().getBytes(); }
  }];
}

// Where a matrix starts. Unless that is in global memory, `custom<Space>`
// follows it with `in` and its type.
def Tile_Address : AnyTypeOf<[Tile_PointerType, Tile_SharedType]>;

def Tile_Tile : Type<CPred<"::kiln::tile::isTile($_self)">,
                     "tensor of numbers with a #tile.layout of its shape",
                     "::mlir::RankedTensorType">;

def Tile_F32Tile : ConfinedType<Tile_Tile,
    [CPred<"::mlir::cast<::mlir::ShapedType>($_self).getElementType().isF32()">],
    "tile of f32", "::mlir::RankedTensorType">;

def Tile_I32Tile : ConfinedType<Tile_Tile,
    [CPred<"::mlir::cast<::mlir::ShapedType>($_self).getElementType().isInteger(32)">],
    "tile of i32", "::mlir::RankedTensorType">;

// An op that all threads of a block run, once.
def Tile_AtTopLevel : ParentOneOf<["KernelOp", "SectionsOp"]>;

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits # [PredOpTrait<"it is in a tile.kernel",
          CPred<"$_op.getParentOfType<KernelOp>()">>]>;

#endif // KILN_DIALECT_TILE_IR_TILEBASE_TD
