//===- Reshape.cpp - New shapes for a program's arguments -----------------===//
//
// Dimensions that ops tie together form classes. `x=?x3584` gives new sizes to
// two classes; the classes that count their blocks follow, and all others keep
// their sizes. A class holds a list of sizes, so that one dimension of rows can
// become several batch dimensions, and the reverse.
//
//===----------------------------------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Frontend/Limits.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Support/Spelling.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/SetVector.h"

#include <set>

using namespace mlir;
using namespace kiln;
using kernel::Dimension;

namespace {

using Shape = SmallVector<int64_t, 2>;

struct ShapeRequest {
  StringRef text = {};
  StringRef argument = {};
  Shape shape;
};

class Reshaper {
public:
  explicit Reshaper(func::FuncOp function) : function(function) {}

  /// The functions that the entry maps change with it, and must be its own.
  LogicalResult collectTies() {
    if (failed(include(function)))
      return failure();
    for (auto experts : function.getOps<kernel::ExpertsOp>()) {
      func::FuncOp mapped = experts.getFunction();
      if (failed(include(mapped)))
        return failure();
      for (auto [input, argument] :
           llvm::zip(experts.getInputs(), mapped.getArguments()))
        tieInside(input, argument);
      tieInside(experts, mapped.front().getTerminator()->getOperand(0));
    }
    return success();
  }

  LogicalResult request(BlockArgument argument, const ShapeRequest &request) {
    ArrayRef<int64_t> shape = request.shape;
    size_t rank = cast<RankedTensorType>(argument.getType()).getRank();
    if (rank != shape.size() && std::min(rank, shape.size()) < 2)
      return emitError(argument.getLoc())
             << "--shape " << request.text << " cannot give "
             << request.argument << " rank " << shape.size()
             << ", as its type is " << argument.getType();
    for (size_t index = 0; index < rank; ++index) {
      Shape sizes;
      if (index + 1 == rank)
        sizes = {shape.back()};
      else if (rank == shape.size())
        sizes = {shape[index]};
      else if (index == 0)
        sizes = Shape(shape.drop_back());
      auto [entry, added] = chosen.try_emplace(classOf({argument, index}),
                                               Choice{sizes, request.text});
      if (!added && entry->second.sizes != sizes)
        return emitError(argument.getLoc())
               << "--shape " << request.text << " contradicts --shape "
               << entry->second.cause << " on a size that the ops of @"
               << function.getName() << " need to be equal";
    }
    return success();
  }

  void retype() {
    while (propagate())
      ;
    for (func::FuncOp one : functions)
      retype(one);
  }

  LogicalResult apply() {
    if (chosen.empty())
      return success();
    retype();

    ScopedDiagnosticHandler addCause(function.getContext(), [](Diagnostic &d) {
      d << " (after --shape)";
      return failure();
    });
    SymbolTableCollection symbols;
    for (func::FuncOp one : functions)
      if (failed(verify(one)))
        return failure();
    for (auto experts : function.getOps<kernel::ExpertsOp>())
      if (failed(experts.verifySymbolUses(symbols)))
        return failure();
    return verifyEntry(function);
  }

private:
  struct Choice {
    Shape sizes;
    StringRef cause;
  };

  LogicalResult include(func::FuncOp one) {
    FailureOr<kernel::SizeTies> ties = kernel::SizeTies::collect(one);
    if (failed(ties))
      return failure();
    for (const kernel::SizeTie &tie : *ties) {
      if (tie.divisor == 1)
        classes.unionSets(tie.from, tie.to);
      else
        quotients.push_back(tie);
    }
    functions.push_back(one);
    return success();
  }

  /// An expert's `?` stays, whatever becomes of the rows outside.
  void tieInside(Value outer, Value inner) {
    auto type = cast<RankedTensorType>(inner.getType());
    int64_t leading =
        cast<RankedTensorType>(outer.getType()).getRank() - type.getRank();
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      if (!type.isDynamicDim(dim))
        classes.unionSets({outer, leading + dim}, {inner, dim});
  }

  Dimension classOf(Dimension dimension) {
    return classes.getOrInsertLeaderValue(dimension);
  }

  /// Returns whether any further class got its sizes.
  bool propagate() {
    size_t before = chosen.size();
    for (const kernel::SizeTie &tie : quotients) {
      auto from = chosen.find(classOf(tie.from));
      if (from == chosen.end())
        continue;
      Choice blocks = from->second;
      for (int64_t &size : blocks.sizes)
        if (ShapedType::isStatic(size))
          size = kernel::countBlocks(size, tie.divisor);
      chosen.try_emplace(classOf(tie.to), blocks);
    }
    return chosen.size() > before;
  }

  void retype(func::FuncOp one) {
    one.walk([&](Block *block) {
      llvm::for_each(block->getArguments(), [&](Value v) { retype(v); });
      for (Operation &op : *block)
        llvm::for_each(op.getResults(), [&](Value v) { retype(v); });
    });
    one.walk(reshapeSplat);
    Block &body = one.front();
    one.setType(FunctionType::get(one.getContext(), body.getArgumentTypes(),
                                  body.getTerminator()->getOperandTypes()));
  }

  void retype(Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type)
      return;
    Shape shape;
    for (auto [index, size] : llvm::enumerate(type.getShape())) {
      auto choice = chosen.find(classOf({value, index}));
      if (choice == chosen.end())
        shape.push_back(size);
      else
        shape.append(choice->second.sizes);
    }
    value.setType(type.clone(shape));
  }

  /// A splat cannot have a `?`, but a broadcast of its value can.
  static void reshapeSplat(arith::ConstantOp constant) {
    auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
    if (!splat || splat.getType() == constant.getType())
      return;
    OpBuilder builder(constant);
    Location loc = constant.getLoc();
    Value scalar = arith::ConstantOp::create(builder, loc,
                                             splat.getSplatValue<TypedAttr>());
    constant.replaceAllUsesWith(
        kernel::BroadcastOp::create(builder, loc, constant.getType(), scalar)
            .getOutput());
    constant.erase();
  }

  func::FuncOp function;
  /// The entry, and those that it maps.
  SmallVector<func::FuncOp> functions;
  llvm::EquivalenceClasses<Dimension> classes;
  SmallVector<kernel::SizeTie> quotients;
  DenseMap<Dimension, Choice> chosen;
};

} // namespace

static FailureOr<ShapeRequest> parseRequest(StringRef text, Location loc) {
  auto [argument, sizes] = text.rsplit('=');
  ShapeRequest request{text, argument.trim(), {}};
  request.argument.consume_front("%");
  for (StringRef word : llvm::split(sizes.trim(), 'x')) {
    int64_t size = ShapedType::kDynamic;
    if (word != "?" &&
        (word.getAsInteger(10, size) || size < 1 || size > limits::kDimension))
      return emitError(loc)
             << "cannot read --shape " << text
             << "; write an argument's name and its sizes, each '?' or from 1 "
                "to "
             << limits::kDimension << ", as in x=?x3584";
    request.shape.push_back(size);
  }
  return request;
}

LogicalResult kiln::adoptFunction(Operation *op, SymbolTable &symbols) {
  auto experts = cast<kernel::ExpertsOp>(op);
  auto function = symbols.lookup<func::FuncOp>(experts.getCallee());
  bool isStatic =
      llvm::none_of(function.getArgumentTypes(), kernel::ExpertsOp::isRows);
  if (!isStatic && function.isPrivate())
    return success();
  function = function.clone();
  function.setPrivate();
  experts.setCallee(symbols.insert(function));
  // Nested experts are refused later.
  if (!isStatic || !function.getOps<kernel::ExpertsOp>().empty())
    return success();

  // A slab looks like an expert's matrix, so only the first is known for one.
  Reshaper reshaper(function);
  if (failed(reshaper.collectTies()))
    return failure();
  for (auto [argument, input] :
       llvm::zip(function.getArguments(), experts.getInputs())) {
    auto type = cast<RankedTensorType>(argument.getType());
    if (experts.getIds() ? type == input.getType()
                         : argument.getArgNumber() == 0)
      std::ignore = reshaper.request(
          argument, {.shape = {ShapedType::kDynamic, type.getDimSize(1)}});
  }
  reshaper.retype();
  SymbolTableCollection tables;
  return failure(failed(verify(function)) ||
                 failed(experts.verifySymbolUses(tables)));
}

/// Gives each `experts` a function of its own, since their sizes may now part.
static void separateMappedFunctions(ModuleOp program) {
  SymbolTable symbols(program);
  DenseSet<StringRef> taken;
  for (func::FuncOp entry : kernel::getEntries(program))
    for (auto experts : entry.getOps<kernel::ExpertsOp>())
      if (!taken.insert(experts.getCallee()).second)
        experts.setCallee(symbols.insert(experts.getFunction().clone()));
}

LogicalResult kiln::applyShapes(ModuleOp program,
                                ArrayRef<std::string> shapes) {
  if (shapes.empty())
    return success();
  Location nowhere = UnknownLoc::get(program.getContext());
  llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>>
      names;
  for (func::FuncOp function : kernel::getEntries(program))
    for (unsigned index : llvm::seq(function.getNumArguments()))
      names.insert(kernel::getArgumentInfo(function, index).name);

  SmallVector<ShapeRequest> requests;
  for (StringRef text : shapes) {
    FailureOr<ShapeRequest> request = parseRequest(text, nowhere);
    if (failed(request))
      return failure();
    if (!names.contains(request->argument.str()))
      return emitError(nowhere)
             << "--shape " << text << " names no argument; "
             << suggest(request->argument,
                        llvm::to_vector_of<StringRef>(names));
    requests.push_back(*request);
  }

  separateMappedFunctions(program);
  for (func::FuncOp function : kernel::getEntries(program)) {
    if (isFused(function))
      return emitError(function.getLoc())
             << "--shape cannot change @" << function.getName()
             << ", which is already fused; give it the original program";
    Reshaper reshaper(function);
    if (failed(reshaper.collectTies()))
      return failure();
    for (BlockArgument argument : function.getArguments()) {
      std::string name =
          kernel::getArgumentInfo(function, argument.getArgNumber()).name;
      for (const ShapeRequest &request : requests)
        if (request.argument == name &&
            failed(reshaper.request(argument, request)))
          return failure();
    }
    if (failed(reshaper.apply()))
      return failure();
  }
  return success();
}
