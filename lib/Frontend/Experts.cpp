//===- Experts.cpp - The functions that `experts` maps --------------------===//
//
// An expert gets whichever rows chose it, in any order. So its function must
// compute each row from that row alone.
//
//===----------------------------------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Frontend/Rows.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static bool hasRowsAsColumns(Type type) {
  auto tensor = dyn_cast<ShapedType>(type);
  return tensor && !tensor.hasStaticShape() && !ExpertsOp::isRows(type);
}

LogicalResult kiln::verifyRowsApart(func::FuncOp function, Operation *experts) {
  auto refuse = [&](Operation *op, const Twine &why) -> LogicalResult {
    InFlightDiagnostic error = emitError(op->getLoc());
    error << "'" << op->getName() << "' " << why;
    error.attachNote(experts->getLoc())
        << "@" << function.getName() << " is mapped over experts here";
    return error;
  };
  FailureOr<Rows> rows = Rows::find(function);
  if (failed(rows))
    return failure();
  for (Operation &op : function.front().without_terminator()) {
    if (isa<ExpertsOp>(op))
      return refuse(&op, "cannot stand in the function of another; apply one "
                         "after the other");
    StringRef how = llvm::any_of(op.getResultTypes(), hasRowsAsColumns)
                        ? "it turns them into columns"
                        : rows->findMixing(&op);
    if (!how.empty())
      return refuse(&op, "mixes rows, which the function of 'kernel.experts' "
                         "must keep apart: " +
                             how);
  }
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
