//===- Experts.cpp - The functions that `experts` maps --------------------===//
//
// An expert gets whichever rows chose it, in any order. So its function must
// compute each row from that row alone. Ops say enough of themselves to tell:
// where the `?` goes, which sizes count blocks of it, and what they reduce.
//
//===----------------------------------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Frontend/Passes.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static bool isDynamic(Type type) {
  auto tensor = dyn_cast<ShapedType>(type);
  return tensor && !tensor.hasStaticShape();
}

constexpr StringLiteral kSharesScales =
    "it shares a scale among several rows; use blocks of one row, such as "
    "block(1, 128) or block(1, all), or a given scale";

/// How `op` mixes rows; empty if it does not.
static StringRef findMixing(Operation *op) {
  for (Type type : op->getResultTypes())
    if (isDynamic(type) && !ExpertsOp::isRows(type))
      return "it turns them into columns";
  if (llvm::none_of(op->getOperandTypes(), isDynamic))
    return {};
  if (auto mlp = dyn_cast<GatedMlpOp>(op);
      mlp && mlp.getActivationBlock().value_or(kernel::Block()).rows != 1)
    return kSharesScales;
  if (auto computed = dyn_cast<FootprintOpInterface>(op))
    for (Footprint::Reduction reduction : computed.getFootprint().reductions)
      if (reduction.block[0] != 1 && !reduction.isSum)
        return kSharesScales;
  for (Value result : op->getResults())
    if (!isDynamic(result.getType()) && !result.use_empty())
      return "it combines all of them into one result";
  return {};
}

LogicalResult kiln::verifyRowsApart(func::FuncOp function, Operation *experts) {
  auto refuse = [&](Operation *op, const Twine &why) -> LogicalResult {
    InFlightDiagnostic error = emitError(op->getLoc());
    error << "'" << op->getName() << "' " << why;
    error.attachNote(experts->getLoc())
        << "@" << function.getName() << " is mapped over experts here";
    return error;
  };
  auto refuseMixing = [&](Operation *op, StringRef how) {
    return refuse(op, "mixes rows, which the function of 'kernel.experts' must "
                      "keep apart: " +
                          how);
  };
  for (Operation &op : function.front().without_terminator()) {
    if (isa<ExpertsOp>(op))
      return refuse(&op, "cannot stand in the function of another; apply one "
                         "after the other");
    if (StringRef how = findMixing(&op); !how.empty())
      return refuseMixing(&op, how);
  }
  FailureOr<SizeTies> ties = SizeTies::collect(function);
  if (failed(ties))
    return failure();
  for (const SizeTie &tie : *ties)
    if (tie.divisor > 1 && tie.from.second == 0 &&
        isDynamic(tie.from.first.getType()))
      return refuseMixing(tie.cause, kSharesScales);
  return Sizes::infer(function);
}

void kiln::eraseUnmappedFunctions(ModuleOp program) {
  DenseSet<StringRef> mapped;
  for (func::FuncOp entry : getEntries(program)) {
    entry.walk([&](ExpertsOp experts) { mapped.insert(experts.getCallee()); });
    entry.walk([&](MapOp map) { mapped.insert(map.getCallee()); });
  }
  for (auto function :
       llvm::make_early_inc_range(program.getOps<func::FuncOp>()))
    if (!function.isPublic() && !mapped.contains(function.getName()))
      function.erase();
}
