//===- Reachable.cpp - Dropping the kernels that a test never calls -------===//

#include "Batch.h"
#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace kiln::fuzzer {

/// Folds a copy of some host code with what is known of the call, and notes the
/// kernels whose launches are left.
static void findReachable(Operation *original, int64_t m, bool areAligned,
                          DenseSet<StringAttr> &kernels) {
  OwningOpRef<Operation *> copy = original->clone();
  Block &body = copy->getRegion(0).front();
  auto b = OpBuilder::atBlockBegin(&body);
  Location loc = copy->getLoc();
  body.getArgument(0).replaceAllUsesWith(
      arith::ConstantIntOp::create(b, loc, m, 64));
  Value yes = arith::ConstantIntOp::create(b, loc, 1, 1);
  if (areAligned)
    body.walk([&](launch::IsAlignedOp op) { op.replaceAllUsesWith(yes); });

  RewritePatternSet patterns(b.getContext());
  scf::IfOp::getCanonicalizationPatterns(patterns, b.getContext());
  std::ignore = applyPatternsGreedily(*copy, std::move(patterns));
  body.walk([&](launch::KernelOp op) {
    kernels.insert(op.getCallee().getLeafReference());
  });
}

void keepReachableKernels(ModuleOp lowered, ArrayRef<int64_t> sizes,
                          bool areAligned) {
  auto hostCode = llvm::make_filter_range(
      llvm::make_pointer_range(lowered), [](Operation *op) {
        return isa<launch::LaunchDialect>(op->getDialect());
      });
  DenseSet<StringAttr> reachable;
  for (Operation *code : hostCode)
    for (int64_t m : sizes)
      findReachable(code, m, areAligned, reachable);

  llvm::SetVector<Operation *> unreachable;
  IRRewriter rewriter(lowered.getContext());
  for (Operation *code : hostCode) {
    code->walk([&](launch::KernelOp op) {
      if (reachable.contains(op.getCallee().getLeafReference()))
        return;
      unreachable.insert(lowered.lookupSymbol(op.getCallee()));
      op.erase();
    });
    std::ignore = runRegionDCE(rewriter, code->getRegions());
  }
  for (Operation *kernel : unreachable)
    kernel->erase();
}

} // namespace kiln::fuzzer
