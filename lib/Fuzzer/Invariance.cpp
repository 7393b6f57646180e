//===- Invariance.cpp - Random programs that are batch-invariant ----------===//

#include "kiln/Dialect/Kernel/IR/Invariance.h"

#include "Batch.h"
#include "Dice.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Frontend/Rows.h"
#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Support.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::Tensor;
using llvm::Error;

namespace kiln::fuzzer {

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

/// Rounding to 16 bits hides most differences, so each op that sums is also
/// asked for f32.
static void returnWideSums(func::FuncOp entry) {
  Operation *end = entry.front().getTerminator();
  for (Operation &op : llvm::make_early_inc_range(entry.front())) {
    // Slabs have the type that their function gives them.
    auto experts = dyn_cast<ExpertsOp>(op);
    if ((!multiplies(op) && !isa<RmsNormOp>(op)) ||
        (experts && experts.getCounts()))
      continue;
    auto type = cast<RankedTensorType>(op.getResult(0).getType());
    OpBuilder builder(&op);
    Value wide = builder.clone(op)->getResult(0);
    wide.setType(type.clone(builder.getF32Type()));
    if (wide.getType() == type || failed(verify(wide.getDefiningOp())) ||
        failed(entry.insertResult(entry.getNumResults(), wide.getType(), {})))
      wide.getDefiningOp()->erase();
    else
      end->insertOperands(end->getNumOperands(), wide);
  }
}

/// Whether the rows of such an op can be dealt out anew.
static bool takesAnyRows(Operation &op) {
  auto experts = dyn_cast<ExpertsOp>(op);
  if (experts && experts.getCounts())
    return isa<BlockArgument>(experts.getCounts());
  return !isa<CacheWriteOp>(op);
}

static LogicalResult dropMixedResults(func::FuncOp entry) {
  FailureOr<Rows> rows = Rows::find(entry);
  if (failed(rows))
    return failure();
  llvm::BitVector mixed;
  for (bool is : findDependents(entry, [&](Operation &op) {
         return !takesAnyRows(op) || !rows->findMixing(&op).empty();
       }))
    mixed.push_back(is);
  entry.front().getTerminator()->eraseOperands(mixed);
  // An argument that was only there to be overwritten is about to go.
  for (unsigned index : llvm::seq(entry.getNumResults()))
    entry.removeResultAttr(index,
                           StringAttr::get(entry.getContext(),
                                           KernelDialect::kOverwritesAttrName));
  return failure(mixed.all() || failed(entry.eraseResults(mixed)) ||
                 failed(removeUnused(entry)));
}

RandomProgram makeBatchInvariant(RandomProgram program, MLIRContext &context) {
  ScopedDiagnosticHandler quiet(&context, [](Diagnostic &) {});
  OwningOpRef<ModuleOp> module = loadProgram(
      llvm::MemoryBuffer::getMemBuffer(program.text, "random"), context);
  if (!module)
    return program;
  func::FuncOp entry = getEntries(*module).front();
  returnWideSums(entry);
  // What is left may have no argument from which its `?` follows.
  if (failed(dropMixedResults(entry)) || failed(verifyEntry(entry)) ||
      !Sizes::infer(entry)->isDynamic())
    return program;
  entry->setAttr(kBatchInvariantAttrName, UnitAttr::get(&context));
  program.text = printFunctions(*module);
  return program;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

std::array<int64_t, 3> listOtherSizes(const RandomProgram &program) {
  Dice dice(~program.seed);
  return {1, 9 + dice.below(56), 65 + dice.below(100)};
}

/// Takes `rows` along the `?` of `type`, if it has one.
static Tensor takeRows(const Tensor &tensor, Type type,
                       ArrayRef<int64_t> rows) {
  ArrayRef<int64_t> declared = cast<ShapedType>(type).getShape();
  size_t dim =
      llvm::find_if(declared, ShapedType::isDynamic) - declared.begin();
  if (dim == declared.size())
    return tensor;
  runtime::Shape shape(tensor.getShape());
  int64_t before = std::exchange(shape[dim], std::ssize(rows));
  int64_t bytes = llvm::product_of(declared.drop_front(dim + 1)) *
                  runtime::getByteWidth(tensor.getElementType());
  Tensor taken(tensor.getElementType(), shape);
  uint8_t *to = taken.getBytes().data();
  for (int64_t slab : llvm::seq(llvm::product_of(declared.take_front(dim))))
    for (int64_t row : rows)
      to = llvm::copy(
          tensor.getBytes().slice((slab * before + row) * bytes, bytes), to);
  return taken;
}

/// A call of those `rows` of `call`, in which no slab has an empty row.
static reference::Call takeRows(reference::Call call, ArrayRef<int64_t> rows) {
  call.m = std::ssize(rows);
  for (auto [type, tensor] :
       llvm::zip(call.entry.getArgumentTypes(), call.arguments))
    tensor = takeRows(tensor, type, rows);
  for (ExpertsOp experts : call.entry.getOps<ExpertsOp>()) {
    if (!experts.getCounts() || experts.getType().hasStaticShape())
      continue;
    Tensor &counts =
        call.arguments[cast<BlockArgument>(experts.getCounts()).getArgNumber()];
    for (int64_t expert : llvm::seq(counts.getNumElements()))
      counts.setBits(expert, call.m);
  }
  return call;
}

Error checkBatchInvariance(const runner::Backend &backend,
                           const runtime::Bundle &bundle,
                           const Subject &subject) {
  reference::Call call = subject.getCall();
  if (call.m == 0)
    return Error::success();
  runtime::RunOptions options = subject.getRunOptions();
  auto base = backend.run(
      bundle, takeRows(call, llvm::to_vector(llvm::seq(call.m))), options);
  if (!base)
    return runtime::inPlace("fused, fault", base.takeError());

  Dice dice(subject.program.seed);
  for (int64_t m : listOtherSizes(subject.program)) {
    SmallVector<int64_t> rows(m);
    for (int64_t &row : rows)
      row = dice.below(call.m);
    options.maxSms = dice.below(4);
    auto run = backend.run(bundle, takeRows(call, rows), options);
    if (!run)
      return runtime::inPlace("in another batch, fault", run.takeError());
    for (auto [index, type] : llvm::enumerate(call.entry.getResultTypes()))
      if (Error error = runtime::checkTensor(
              run->results[index], takeRows(base->results[index], type, rows)))
        return runtime::inPlace(
            llvm::formatv("rows differ in another batch: {0} at m = {1} and "
                          "max_sms = {2}",
                          getResultInfo(call.entry, index).name, m,
                          options.maxSms),
            std::move(error));
  }
  return Error::success();
}

} // namespace kiln::fuzzer
