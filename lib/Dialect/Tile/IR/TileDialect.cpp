//===- TileDialect.cpp - The tile dialect, its types and attributes -------===//

#include "kiln/Dialect/Tile/IR/Tile.h"

#include "kiln/Hardware/Gpu.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

#include "kiln/Dialect/Tile/IR/TileDialect.cpp.inc"
#include "kiln/Dialect/Tile/IR/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "kiln/Dialect/Tile/IR/TileAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "kiln/Dialect/Tile/IR/TileTypes.cpp.inc"

static ParseResult parseSpace(OpAsmParser &parser, Type &type) {
  type = PointerType::get(parser.getContext());
  return succeeded(parser.parseOptionalKeyword("in")) ? parser.parseType(type)
                                                      : success();
}

static void printSpace(OpAsmPrinter &printer, Operation *, Type type) {
  if (!isa<PointerType>(type))
    printer << " in " << type;
}

#define GET_OP_CLASSES
#include "kiln/Dialect/Tile/IR/TileOps.cpp.inc"

namespace {
/// Prints each layout once, at the top of the file.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<LayoutAttr>();
  addTypes<
#define GET_TYPEDEF_LIST
#include "kiln/Dialect/Tile/IR/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "kiln/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

static constexpr std::array<StringLiteral, 3> kOwnerNames = {"reg", "thread",
                                                             "block"};

static ParseResult parseFactor(AsmParser &parser, Factors &factors) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef keyword;
  if (parser.parseKeyword(&keyword))
    return failure();
  const auto *name = llvm::find(kOwnerNames, keyword);
  if (name == kOwnerNames.end())
    return parser.emitError(loc, "expected reg, thread or block");

  Factor factor = {static_cast<Owner>(name - kOwnerNames.begin()), 0};
  if (parser.parseLParen() || parser.parseInteger(factor.size) ||
      (factor.owner != Owner::Register &&
       (parser.parseKeyword("by") || parser.parseInteger(factor.stride))) ||
      parser.parseRParen())
    return failure();
  if (std::min(factor.size, factor.stride) < 1 ||
      std::max(factor.size, factor.stride) > kMaxThreadsPerBlock)
    return parser.emitError(loc, "sizes and strides must be from 1 to ")
           << kMaxThreadsPerBlock;
  if (factor.owner == Owner::Thread && !splitAtWarp(factor))
    return parser.emitError(loc, "the threads straddle warps unevenly");
  factors.push_back(factor);
  return success();
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  Factors rows, columns;
  auto parseList = [&](Factors &factors) {
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
      return parseFactor(parser, factors);
    });
  };
  if (parser.parseLess() || parseList(rows) || parser.parseComma() ||
      parseList(columns) || parser.parseGreater())
    return {};
  return get(parser.getContext(), Layout(rows, columns));
}

void LayoutAttr::print(AsmPrinter &printer) const {
  for (int dim : {0, 1}) {
    printer << (dim == 0 ? "<[" : "], [");
    llvm::interleaveComma(getValue().getFactors(dim), printer, [&](Factor f) {
      printer << kOwnerNames[static_cast<int>(f.owner)] << "(" << f.size;
      if (f.owner != Owner::Register)
        printer << " by " << f.stride;
      printer << ")";
    });
  }
  printer << "]>";
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int64_t rows, int64_t columns, Type element,
                                 Arrangement) {
  if (rows < 1 || columns < 1 || !element.isIntOrFloat() ||
      columns % 8 * element.getIntOrFloatBitWidth() % 8 != 0)
    return emitError() << "a shared buffer requires one or more rows of "
                          "numbers, each of whole bytes";
  return success();
}

bool tile::isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto layout = tensor ? dyn_cast_if_present<LayoutAttr>(tensor.getEncoding())
                       : LayoutAttr();
  return layout && tensor.getElementType().isIntOrFloat() &&
         tensor.getShape() == ArrayRef(layout.getValue().getShape());
}

RankedTensorType tile::getTileType(const Layout &layout, Type element) {
  return RankedTensorType::get(layout.getShape(), element,
                               LayoutAttr::get(element.getContext(), layout));
}

const Layout &tile::getLayout(Type tile) {
  return cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding())
      .getValue();
}

Pair tile::getBlock(Type large, Type small) {
  Pair whole = getLayout(large).getShape(), part = getLayout(small).getShape();
  return {whole[0] / part[0], whole[1] / part[1]};
}

const Gpu &tile::getGpu(Operation *op) {
  return llvm::cantFail(
      findGpu(op->getParentOfType<KernelOp>().getTarget().value_or("sm_90a")));
}

int64_t tile::getNumThreads(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  if (!role)
    return op->getParentOfType<KernelOp>().getThreads();
  switch (role.getTeam()) {
  case Team::Warpgroups:
  case Team::Crew:
    return role.getWarps() * kWarpSize;
  case Team::Warps:
    return kWarpSize;
  case Team::Thread:
    return 1;
  }
  llvm_unreachable("unknown team");
}
