//===- ExpertOps.cpp - `route` and `experts` ------------------------------===//

#include "OpChecks.h"
#include "OptionSyntax.h"
#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Support/Spelling.h"

#include <cmath>
#include <map>

using namespace mlir;

namespace kiln::kernel {

static LogicalResult verifyNumExperts(Operation *op, int64_t experts,
                                      Value holder) {
  if (ShapedType::isDynamic(experts))
    return refuse(op)
           << "needs a static number of experts, but it is the '?' of "
           << holder.getType();
  if (experts > kMaxExperts)
    return refuse(op) << "has " << experts << " experts, past the limit of "
                      << kMaxExperts;
  return success();
}

//===----------------------------------------------------------------------===//
// RouteOp
//===----------------------------------------------------------------------===//

Routing RouteOp::getRouting() {
  Routing routing = {
      .top = getTop(),
      .score = Score(llvm::find(kScoreNames, getScore()) - kScoreNames.begin()),
      .ranksLogits = !getBias() && !getGroups(),
      .normalize = getNormalize(),
      .times = getTimes()};
  if (std::optional<ArrayRef<int64_t>> groups = getGroups()) {
    routing.groups = groups->front();
    routing.keep = groups->back();
  }
  return routing;
}

static LogicalResult verifyGroups(RouteOp op, int64_t experts) {
  if (!op.getGroups())
    return success();
  if (op.getGroups()->size() != 2)
    return refuse(op) << "takes two numbers in groups(n, keep)";
  Routing routing = op.getRouting();
  auto refuseGroups = [&] {
    return refuse(op) << "has groups(" << routing.groups << ", " << routing.keep
                      << "), but ";
  };
  if (routing.groups < 1 || experts % routing.groups)
    return refuseGroups() << "the number of groups must divide the " << experts
                          << " experts";
  int64_t size = experts / routing.groups;
  if (size < 2)
    return refuseGroups() << "a group is ranked by its two best experts, and "
                             "these have one each; remove groups";
  if (routing.keep < 1 || routing.keep > routing.groups)
    return refuseGroups() << "can keep only from 1 to " << routing.groups;
  if (routing.keep * size < routing.top)
    return refuseGroups() << "the kept groups hold " << routing.keep * size
                          << " experts, fewer than top(" << routing.top << ")";
  return success();
}

LogicalResult RouteOp::verify() {
  if (failed(expectRows(*this, getLogits(), "the logits")))
    return failure();
  ArrayRef<int64_t> shape = shapeOf(getLogits());
  int64_t experts = shape.back(), top = getTop();
  if (failed(verifyNumExperts(*this, experts, getLogits())))
    return failure();
  if (top > experts)
    return refuse(*this) << "has top(" << top << "), but there are only "
                         << experts << " experts: k cannot be above E";
  if (top < 1 || top > kMaxSlots)
    return refuse(*this) << "has top(" << top << "), but a row takes from 1 to "
                         << "the limit of " << kMaxSlots << " slots";
  if (!llvm::is_contained(kScoreNames, getScore()))
    return refuse(*this) << "has the unknown score '" << getScore() << "'";
  if (!std::isfinite(getTimes()))
    return refuse(*this) << "expects times to be finite";
  return failure(
      failed(verifyGroups(*this, experts)) ||
      failed(expectShape(*this, getBias(), "the bias", experts,
                         "one for each expert")) ||
      failed(expectShape(*this, getIds(), "the ids", withColumns(shape, top),
                         "k for each row")) ||
      failed(expectSameShape(*this, getWeights(), "the weights", getIds(),
                             "the ids")));
}

void RouteOp::tieSizes(SizeTies &ties) {
  ties.tieColumns(getLogits(), getBias());
  ties.tieRows(getLogits(), getIds());
  ties.tieShapes(getIds(), getWeights());
}

Footprint RouteOp::getFootprint() {
  // A single slot is one value for each row, like a norm's statistic.
  Placement slots = {.block = {1, Block::kAll},
                     .slots = {0, getTop() > 1 ? getTop() : 0}};
  Footprint footprint = {.points = getLogits(),
                         .operands = {Placement()},
                         .results = {slots, slots},
                         .reductions = {{slots.block, true}},
                         .work = 12.0 + 4 * getTop(),
                         .ranks = true};
  if (getBias())
    footprint.operands.push_back(Placement{.block = {Block::kAll, 1}});
  return footprint;
}

//===----------------------------------------------------------------------===//
// ExpertsOp
//===----------------------------------------------------------------------===//

func::FuncOp ExpertsOp::getFunction() {
  return SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(*this,
                                                            getCalleeAttr());
}

bool ExpertsOp::isRows(Type argument) {
  auto tensor = dyn_cast<RankedTensorType>(argument);
  return tensor && tensor.getRank() > 0 && tensor.isDynamicDim(0);
}

static SmallVector<OpOperand *> getInputsOfKind(ExpertsOp op, bool rows) {
  SmallVector<OpOperand *> inputs;
  for (auto [index, type] :
       llvm::enumerate(op.getFunction().getArgumentTypes()))
    if (ExpertsOp::isRows(type) == rows)
      inputs.push_back(&op->getOpOperand(index));
  return inputs;
}

SmallVector<OpOperand *> ExpertsOp::getRowOperands() {
  return getInputsOfKind(*this, /*rows=*/true);
}

SmallVector<OpOperand *> ExpertsOp::getExpertOperands() {
  return getInputsOfKind(*this, /*rows=*/false);
}

int64_t ExpertsOp::getNumExperts() {
  return shapeOf(getExpertOperands().front()->get()).front();
}

int64_t ExpertsOp::getNumSlots() {
  return getIds() ? shapeOf(getIds()).back() : 1;
}

void ExpertsOp::tieSizes(SizeTies &ties) {
  Dimension experts = {getExpertOperands().front()->get(), 0};
  for (OpOperand *tensor : getExpertOperands())
    ties.tie(experts, {tensor->get(), 0});
  for (OpOperand *rows : getRowOperands())
    ties.tieRows(rows->get(), getOutput());
  if (getCounts()) {
    ties.tie(experts, {getOutput(), 0});
    ties.tie(experts, {getCounts(), 0});
  } else {
    ties.tieRows(getIds(), getOutput());
    ties.tieShapes(getIds(), getWeights());
  }
}

/// `ids`, `weights` and `counts` are in the order of their operands.
static const Option kExpertsOptions[] = {{"ids", Option::Operand},
                                         {"weights", Option::Operand},
                                         {"counts", Option::Operand},
                                         {"first", Option::Count}};
static constexpr size_t kNumRoutingOperands = 3;

ParseResult ExpertsOp::parse(OpAsmParser &parser, OperationState &state) {
  SMLoc loc = parser.getCurrentLocation();
  StringAttr callee;
  if (parser.parseOptionalSymbolName(callee))
    return parser.emitError(loc, "starts with a function and its operands, as "
                                 "in @expert(%x, %w)");
  state.addAttribute("callee", FlatSymbolRefAttr::get(callee));

  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  if (parser.parseOperandList(operands, AsmParser::Delimiter::Paren))
    return failure();
  SmallVector<int32_t> segments(1 + kNumRoutingOperands);
  segments[0] = static_cast<int32_t>(operands.size());
  std::map<ptrdiff_t, OpAsmParser::UnresolvedOperand> routing;
  if (parseOptions(parser, kExpertsOptions, state.attributes,
                   [&](const Option &option) {
                     return parser.parseOperand(
                         routing[&option - std::begin(kExpertsOptions)]);
                   }))
    return failure();
  for (auto [index, operand] : routing) {
    operands.push_back(operand);
    segments[1 + index] = 1;
  }
  state.addAttribute(getOperandSegmentSizeAttr(),
                     parser.getBuilder().getDenseI32ArrayAttr(segments));

  Type type;
  if (parser.parseOptionalAttrDict(state.attributes) ||
      parser.getCurrentLocation(&loc) || parser.parseColonType(type))
    return failure();
  auto signature = dyn_cast<FunctionType>(type);
  if (!signature || signature.getNumResults() != 1)
    return parser.emitError(loc, "ends in a function type with one result, as "
                                 "in ': (operand types) -> result type'");
  state.addTypes(signature.getResults());

  // The types of the ids and the weights may follow either order.
  SmallVector<Type> types(signature.getInputs());
  if (routing.size() == 2 && types.size() == operands.size() &&
      hasElements(types.end()[-2], &ElementInfo::isFloat) &&
      hasElements(types.back(), &ElementInfo::isIndex))
    std::swap(types.end()[-2], types.back());
  return parser.resolveOperands(operands, types, loc, state.operands);
}

void ExpertsOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getCalleeAttr() << '(' << getInputs() << ')';
  for (auto [option, value] :
       llvm::zip(kExpertsOptions, std::array<Value, kNumRoutingOperands>{
                                      getIds(), getWeights(), getCounts()}))
    if (value)
      printer << ' ' << option.name << '(' << value << ')';
  if (getFirst())
    printer << " first(" << getFirst() << ')';
  printer.printOptionalAttrDict(
      (*this)->getDiscardableAttrDictionary().getValue());
  printer << " : ";
  printer.printFunctionalType(*this);
}

LogicalResult ExpertsOp::verify() {
  constexpr int64_t lastFirst = 1 << 23;
  if (getCounts() ? getIds() || getWeights() : !getIds() || !getWeights())
    return refuse(*this) << "takes either ids(%ids) weights(%p), or counts(%n)";
  if (getCounts()) {
    if (getFirst())
      return refuse(*this) << "takes first only with ids: counts are those of "
                              "the experts at hand";
    if (shapeOf(getOutput()).size() != 3)
      return refuse(*this) << "gives slabs of shape [E, M, C] with counts, not "
                           << getType();
    return success();
  }
  if (getFirst() < 0 || getFirst() > lastFirst)
    return refuse(*this) << "has first(" << getFirst()
                         << "), which is not from 0 to " << lastFirst;
  if (failed(expectMatrix(*this, getOutput(), "y")) ||
      failed(expectMatrix(*this, getIds(), "the ids")))
    return failure();
  int64_t slots = getNumSlots();
  if (ShapedType::isDynamic(slots))
    return refuse(*this)
           << "needs a static number of slots, but it is the '?' of "
           << getIds().getType();
  if (slots > kMaxSlots)
    return refuse(*this) << "has " << slots << " slots, past the limit of "
                         << kMaxSlots;
  return failure(failed(expectShape(*this, getIds(), "the ids",
                                    withColumns(shapeOf(getOutput()), slots),
                                    "k for each row of y")) ||
                 failed(expectSameShape(*this, getWeights(), "the weights",
                                        getIds(), "the ids")));
}

static bool isMatrixOfRows(Type type) {
  return ExpertsOp::isRows(type) && cast<ShapedType>(type).getRank() == 2 &&
         !cast<ShapedType>(type).isDynamicDim(1);
}

/// The type of `@f`, with a `?` for its rows. Where M is static it may be
/// written with M, and the frontend then gives it that type.
static FunctionType getTypeWithRows(ExpertsOp op, FunctionType written) {
  if (llvm::any_of(written.getInputs(), ExpertsOp::isRows))
    return written;
  auto generalize = [&](Type type) -> Type {
    auto matrix = dyn_cast<RankedTensorType>(type);
    if (!matrix || matrix.getRank() != 2 ||
        matrix.getDimSize(0) != shapeOf(op.getOutput()).end()[-2])
      return type;
    return matrix.clone({ShapedType::kDynamic, matrix.getDimSize(1)});
  };
  SmallVector<Type> arguments(written.getInputs());
  for (auto [argument, input] : llvm::zip(arguments, op.getInputs()))
    if (op.getIds() ? input.getType() == argument
                    : &argument == arguments.begin())
      argument = generalize(argument);
  return written.clone(arguments,
                       llvm::map_to_vector(written.getResults(), generalize));
}

/// What `@f` must look like, whatever it is given.
static LogicalResult verifySignature(ExpertsOp op, FunctionType function) {
  auto refuseFunction = [&] {
    return refuse(op) << "maps @" << op.getCallee() << ", ";
  };
  ArrayRef<Type> arguments = function.getInputs();
  if (llvm::none_of(arguments, ExpertsOp::isRows))
    return refuseFunction() << "which takes no rows; give it an argument such "
                               "as tensor<?x4096xbf16>";
  if (llvm::all_of(arguments, ExpertsOp::isRows))
    return refuseFunction() << "which takes no tensor of an expert; those are "
                               "its arguments without a '?'";
  for (auto [index, type] : llvm::enumerate(arguments)) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!isMatrixOfRows(type) && !(tensor && tensor.hasStaticShape()))
      return refuseFunction()
             << "whose argument " << index << " is " << type
             << "; each is either rows, of shape [?, C], or a static tensor of "
                "one expert";
  }
  ArrayRef<Type> results = function.getResults();
  if (results.size() != 1 || !isMatrixOfRows(results[0]) ||
      !hasElements(results[0], &ElementInfo::isFloat))
    return refuseFunction() << "which must return one matrix of floats, of "
                               "shape [?, C], with a row for each of its rows";
  if (arguments.size() != op.getInputs().size())
    return refuseFunction()
           << "which takes " << arguments.size() << " arguments, but gives it "
           << op.getInputs().size();
  return success();
}

LogicalResult ExpertsOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto function =
      symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getCalleeAttr());
  if (!function) {
    SmallVector<StringRef> names;
    if (auto program = (*this)->getParentOfType<ModuleOp>())
      for (auto other : program.getOps<func::FuncOp>())
        names.push_back(other.getName());
    return refuse(*this) << "maps @" << getCallee()
                         << ", which is not a function of this program; "
                         << suggest(getCallee(), names);
  }
  FunctionType type = getTypeWithRows(*this, function.getFunctionType());
  if (failed(verifySignature(*this, type)))
    return failure();

  // The first operand of the right rank tells E.
  std::optional<int64_t> experts;
  ArrayRef<int64_t> y = shapeOf(getOutput());
  for (auto [index, input, argument] :
       llvm::enumerate(getInputs(), type.getInputs())) {
    auto tensor = cast<RankedTensorType>(argument);
    Shape shape = withColumns(y, isRows(tensor) ? tensor.getDimSize(1) : 0);
    if (!isRows(tensor)) {
      if (std::ssize(shapeOf(input)) != tensor.getRank() + 1)
        return refuse(*this)
               << "expects operand " << index << " to be " << tensor
               << " with a leading dimension E, one for "
               << "each expert, not " << input.getType();
      experts = experts.value_or(shapeOf(input).front());
      if (failed(verifyNumExperts(*this, *experts, input)))
        return failure();
      shape = {*experts};
      llvm::append_range(shape, tensor.getShape());
    }
    if (input.getType() != tensor.clone(shape))
      return refuse(*this) << "expects operand " << index << " to be "
                           << tensor.clone(shape) << " (argument " << index
                           << " of @" << getCallee() << ", "
                           << (isRows(tensor) ? "with the rows of y"
                                              : "for each expert")
                           << "), not " << input.getType();
  }

  auto result = cast<RankedTensorType>(type.getResult(0));
  Shape shape = withColumns(y, result.getDimSize(1));
  if (getCounts()) {
    shape.front() = *experts;
    if (getType().getElementType() != result.getElementType())
      return refuse(*this) << "expects y to hold " << result.getElementType()
                           << " like the result of @" << getCallee() << ", not "
                           << getType().getElementType();
  }
  return failure(failed(expectShape(*this, getOutput(), "y", shape,
                                    "rows of the result of @" + getCallee())) ||
                 failed(expectShape(*this, getCounts(), "the counts", *experts,
                                    "one for each expert")));
}

} // namespace kiln::kernel
