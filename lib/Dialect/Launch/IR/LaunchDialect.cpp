//===- LaunchDialect.cpp - The host side of a compiled program ------------===//

#include "kiln/Dialect/Launch/IR/LaunchDialect.h"

#include "kiln/Support/PlanLimits.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace kiln::launch;

#include "kiln/Dialect/Launch/IR/LaunchDialect.cpp.inc"
#include "kiln/Dialect/Launch/IR/LaunchEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "kiln/Dialect/Launch/IR/LaunchAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "kiln/Dialect/Launch/IR/LaunchTypes.cpp.inc"
#define GET_OP_CLASSES
#include "kiln/Dialect/Launch/IR/LaunchOps.cpp.inc"

void LaunchDialect::initialize() {
  addAttributes<BufferAttr>();
  addTypes<AddressType, TensorMapType>();
  addOperations<
#define GET_OP_LIST
#include "kiln/Dialect/Launch/IR/LaunchOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// BufferAttr
//===----------------------------------------------------------------------===//

namespace {
template <typename T>
struct Field {
  StringLiteral keyword;
  T Buffer::*member;
};

constexpr Field<bool> kFlags[] = {{"col_major", &Buffer::colMajor},
                                  {"strided", &Buffer::strided},
                                  {"swizzled", &Buffer::swizzled},
                                  {"updates", &Buffer::updates}};
constexpr Field<int64_t> kNumbers[] = {
    {"divisor", &Buffer::divisor}, {"pad", &Buffer::pad},
    {"align", &Buffer::align},     {"leading_align", &Buffer::leadingAlign},
    {"min_m", &Buffer::minM},      {"max_m", &Buffer::maxM}};
} // namespace

llvm::hash_code kiln::launch::hash_value(const Buffer &buffer) {
  return llvm::hash_combine(buffer.role, buffer.name, buffer.type);
}

bool Buffer::canTakePlaceOf(const Buffer &other) const {
  auto describe = [](const Buffer &b) {
    return std::tie(b.role, b.type, b.divisor, b.colMajor, b.pad, b.minM,
                    b.maxM);
  };
  return role == Role::Workspace && describe(*this) == describe(other);
}

static ParseResult parseName(AsmParser &parser, StringAttr &name) {
  std::string text;
  if (parser.parseString(&text))
    return failure();
  name = parser.getBuilder().getStringAttr(text);
  return success();
}

static ParseResult parseField(AsmParser &parser, Buffer &buffer) {
  for (auto [keyword, member] : kFlags) {
    if (succeeded(parser.parseOptionalKeyword(keyword))) {
      buffer.*member = true;
      return success();
    }
  }
  for (kiln::Arranged arranged :
       {kiln::Arranged::Codes, kiln::Arranged::Scales}) {
    if (succeeded(parser.parseOptionalKeyword(getName(arranged)))) {
      buffer.arranged = arranged;
      return success();
    }
  }
  for (auto [keyword, member] : kNumbers)
    if (succeeded(parser.parseOptionalKeyword(keyword)))
      return failure(parser.parseEqual() ||
                     parser.parseInteger(buffer.*member));
  if (succeeded(parser.parseOptionalKeyword("overwrites")))
    return failure(parser.parseEqual() || parseName(parser, buffer.overwrites));
  return parser.emitError(parser.getCurrentLocation())
         << "expected col_major, strided, swizzled, divisor, pad, align, "
            "leading_align, "
            "min_m, max_m or overwrites";
}

Attribute BufferAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  Buffer buffer;
  if (parser.parseLess())
    return {};
  FailureOr<Role> role = FieldParser<Role>::parse(parser);
  if (failed(role) || parseName(parser, buffer.name) ||
      parser.parseColonType(buffer.type))
    return {};
  buffer.role = *role;
  while (succeeded(parser.parseOptionalComma()))
    if (parseField(parser, buffer))
      return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<BufferAttr>(loc, parser.getContext(), buffer);
}

void BufferAttr::print(AsmPrinter &printer) const {
  const Buffer &buffer = getValue();
  printer << "<" << buffer.role << " " << buffer.name << " : " << buffer.type;
  for (auto [keyword, member] : kFlags)
    if (buffer.*member)
      printer << ", " << keyword;
  if (buffer.arranged != Arranged::No)
    printer << ", " << getName(buffer.arranged);
  for (auto [keyword, member] : kNumbers)
    if (buffer.*member != Buffer().*member)
      printer << ", " << keyword << " = " << buffer.*member;
  if (buffer.overwrites)
    printer << ", overwrites = " << buffer.overwrites;
  printer << ">";
}

static bool isWholeBytes(Type type) {
  return type.isIntOrFloat() &&
         llvm::is_contained({8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth());
}

LogicalResult BufferAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Buffer value) {
  if (!value.name || !value.type)
    return emitError() << "a buffer needs a name and a type";
  auto refuse = [&] { return emitError() << "buffer " << value.name << " "; };
  if (!isWholeBytes(value.type.getElementType()) &&
      !hasElements(value.type, &ElementInfo::isCode))
    return refuse() << "needs elements of 1, 2, 4 or 8 bytes, or 4-bit codes";
  if (value.arranged != Arranged::No &&
      (value.role != Role::Argument || value.type.getRank() < 2 ||
       !value.type.hasStaticShape() || value.strided))
    return refuse()
           << "is arranged, so it must be an argument of fixed matrices";
  if (value.type.getNumDynamicDims() > 1)
    return refuse() << "has more than one '?'";
  if (value.divisor < 1 || value.pad < 1)
    return refuse() << "needs a positive divisor and pad";
  for (int64_t bytes : {value.align, value.leadingAlign})
    if (!llvm::isPowerOf2_64(bytes) || bytes > kWorkspaceAlignment || bytes < 1)
      return refuse() << "needs alignments that are powers of two, up to "
                      << kWorkspaceAlignment;
  if (value.type.getRank() != 2 && value.type.getRank() != 3 &&
      (value.colMajor || value.strided ||
       (value.pad != 1 && value.role != Role::Workspace)))
    return refuse() << "has a layout, which needs rank 2 or 3";
  if (value.overwrites && value.role == Role::Argument)
    return refuse() << "is an argument, so it cannot overwrite another";
  if (value.role == Role::Workspace && value.strided)
    return refuse() << "is in the workspace, so it cannot be strided";
  if (value.role != Role::Workspace &&
      (value.minM != Buffer().minM || value.maxM != Buffer().maxM))
    return refuse() << "has a range of m, but is not in the workspace";
  if (value.minM < 0 || value.minM > value.maxM)
    return refuse() << "needs 0 <= min_m <= max_m";
  return success();
}

//===----------------------------------------------------------------------===//
// EntryOp and RoutineOp
//===----------------------------------------------------------------------===//

static void addBody(OpBuilder &builder, OperationState &state) {
  Block &body = state.addRegion()->emplaceBlock();
  body.addArgument(builder.getI64Type(), state.location);
  body.addArgument(builder.getI64Type(), state.location);
}

static void nameArguments(Region &region, OpAsmSetValueNameFn setName) {
  for (auto [argument, name] :
       llvm::zip(region.getArguments(), std::array{"m", "sms"}))
    setName(argument, name);
}

static LogicalResult verifyArguments(Operation *op) {
  Type i64 = IntegerType::get(op->getContext(), 64);
  if (!llvm::equal(op->getRegion(0).getArgumentTypes(), std::array{i64, i64}))
    return op->emitOpError("needs the block arguments (%m: i64, %sms: i64)");
  return success();
}

void EntryOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                    ArrayRef<Buffer> buffers) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(name);
  properties.buffers = builder.getArrayAttr(
      llvm::map_to_vector(buffers, [&](const Buffer &buffer) -> Attribute {
        return BufferAttr::get(builder.getContext(), buffer);
      }));
  addBody(builder, state);
}

SmallVector<Buffer> EntryOp::getBufferList() {
  return llvm::map_to_vector(getBuffers().getAsRange<BufferAttr>(),
                             [](BufferAttr attr) { return attr.getValue(); });
}

void EntryOp::getAsmBlockArgumentNames(Region &region,
                                       OpAsmSetValueNameFn setName) {
  nameArguments(region, setName);
}

LogicalResult EntryOp::verify() {
  if (failed(verifyArguments(*this)))
    return failure();
  // The stub may launch and forget what it has planned between two calls.
  if (!getOps<CallOp>().empty() &&
      !llvm::all_of(*getBody(), llvm::IsaPred<CallOp>))
    return emitOpError("calls routines, so it can hold no other ops");

  llvm::DenseSet<StringAttr> arguments;
  llvm::DenseMap<StringAttr, Buffer> workspace;
  Role previous = Role::Argument;
  for (const Buffer &buffer : getBufferList()) {
    // Attributes made in C++ are verified only in builds with assertions.
    if (failed(BufferAttr::verify([&] { return emitOpError(); }, buffer)))
      return failure();
    if (buffer.role < previous)
      return emitOpError("must list arguments, then results, then workspace");
    previous = buffer.role;
    if (buffer.role == Role::Argument)
      arguments.insert(buffer.name);
    if (buffer.role == Role::Workspace) {
      if (buffer.overwrites &&
          !buffer.canTakePlaceOf(workspace.lookup(buffer.overwrites)))
        return emitOpError("has no equal buffer ")
               << buffer.overwrites << " before " << buffer.name;
      workspace.try_emplace(buffer.name, buffer);
    } else if (buffer.overwrites && !arguments.contains(buffer.overwrites))
      return emitOpError("has no argument ")
             << buffer.overwrites << " for " << buffer.name << " to overwrite";
  }
  return success();
}

void RoutineOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                      unsigned bufferCount) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(name);
  properties.buffer_count =
      builder.getI32IntegerAttr(static_cast<int32_t>(bufferCount));
  addBody(builder, state);
}

void RoutineOp::getAsmBlockArgumentNames(Region &region,
                                         OpAsmSetValueNameFn setName) {
  nameArguments(region, setName);
}

LogicalResult RoutineOp::verify() {
  if (getBufferCount() > limits::kPlanBuffers)
    return emitOpError("can take at most ")
           << limits::kPlanBuffers << " buffers";
  return verifyArguments(*this);
}

//===----------------------------------------------------------------------===//
// The ops of a body
//===----------------------------------------------------------------------===//

static LogicalResult verifyInsideEntry(Operation *op) {
  if (!op->getParentOfType<EntryOp>() && !op->getParentOfType<RoutineOp>())
    return op->emitOpError(
        "must be inside a 'launch.entry' or a 'launch.routine'");
  return success();
}

static LogicalResult verifyBufferNumber(Operation *op, uint32_t number) {
  if (failed(verifyInsideEntry(op)))
    return failure();
  auto routine = op->getParentOfType<RoutineOp>();
  size_t count = routine ? routine.getBufferCount()
                         : op->getParentOfType<EntryOp>().getBuffers().size();
  if (number >= count)
    return op->emitOpError("names buffer ")
           << number << ", but the " << (routine ? "routine" : "entry")
           << " has only " << count;
  return success();
}

LogicalResult CallOp::verify() {
  return success(llvm::all_of(getBuffers(), [&](int32_t number) {
    return succeeded(verifyBufferNumber(*this, number));
  }));
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto routine =
      symbols.lookupNearestSymbolFrom<RoutineOp>(*this, getCalleeAttr());
  if (!routine)
    return emitOpError("calls ")
           << getCalleeAttr() << ", which is not a 'launch.routine'";
  if (getBuffers().size() != routine.getBufferCount())
    return emitOpError("passes ")
           << getBuffers().size() << " buffers to a routine that takes "
           << routine.getBufferCount();
  return success();
}

LogicalResult AddressOp::verify() {
  return verifyBufferNumber(*this, getBuffer());
}

LogicalResult LeadingDimensionOp::verify() {
  return verifyBufferNumber(*this, getBuffer());
}

LogicalResult PreserveOp::verify() {
  return verifyBufferNumber(*this, std::max(getArgument(), getResult()));
}

LogicalResult IsAlignedOp::verify() {
  if (!llvm::isPowerOf2_32(getBytes()))
    return emitOpError("needs a number of bytes that is a power of two");
  return verifyBufferNumber(*this, getBuffer());
}

/// The limits are those of cuTensorMapEncodeTiled.
LogicalResult TensorMapOp::verify() {
  if (!isWholeBytes(getElementType()))
    return emitOpError("needs elements of 1, 2, 4 or 8 bytes");
  if (llvm::any_of(getBox(), [](int32_t n) { return n < 1 || n > 256; }))
    return emitOpError("needs a box whose sides are from 1 to 256");
  if (!llvm::is_contained({0U, 32U, 64U, 128U}, getSwizzle()))
    return emitOpError("needs a swizzle of 0, 32, 64 or 128 bytes");
  if (!llvm::is_contained({0U, 64U, 128U, 256U}, getL2Promotion()))
    return emitOpError("needs an L2 promotion of 0, 64, 128 or 256 bytes");
  if (!getLayerStride() != !getLayers())
    return emitOpError("takes layers and their stride together");
  uint32_t rowBytes = toBytes(getElementType(), getBox()[0]);
  if (rowBytes % 16 != 0)
    return emitOpError("has box rows of ")
           << rowBytes << " bytes, which is not a multiple of 16";
  if (getSwizzle() != 0 && rowBytes > getSwizzle())
    return emitOpError("has box rows of ")
           << rowBytes << " bytes, wider than its swizzle of " << getSwizzle();
  return verifyInsideEntry(*this);
}

LogicalResult KernelOp::verify() { return verifyInsideEntry(*this); }

/// The callee changes form as it is lowered, so its signature is checked only
/// when the entry becomes C.
LogicalResult KernelOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom(*this, getCalleeAttr()))
    return emitOpError("launches ")
           << getCalleeAttr() << ", which is not defined";
  return success();
}
