//===- Reduce.cpp - Makes a failing program small -------------------------===//

#include "Batch.h"
#include "kiln/Dialect/Kernel/IR/KernelDialect.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Fuzzer/RandomProgram.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;
using kiln::kernel::KernelDialect;

namespace kiln::fuzzer {

/// Each step is a list of edits, tried from last to first. It returns false if
/// edit `index` does not apply.
using Edit = bool (*)(func::FuncOp, unsigned index);

static Operation *getReturn(func::FuncOp function) {
  return function.front().getTerminator();
}

static bool dropResult(func::FuncOp function, unsigned index) {
  if (function.getNumResults() == 1 || index >= function.getNumResults())
    return false;
  getReturn(function)->eraseOperand(index);
  llvm::BitVector dropped(function.getNumResults());
  return succeeded(function.eraseResults(dropped.set(index)));
}

static Value findTensor(func::FuncOp function, unsigned index) {
  for (Operation &op : function.front())
    for (Value result : op.getResults())
      if (isa<TensorType>(result.getType()) &&
          !llvm::is_contained(getReturn(function)->getOperands(), result) &&
          index-- == 0)
        return result;
  return nullptr;
}

void returnOnly(func::FuncOp function, Value value) {
  getReturn(function)->setOperands(value);
  function.removeResAttrsAttr();
  function.setType(FunctionType::get(
      function.getContext(), function.getArgumentTypes(), value.getType()));
}

/// Cuts off the end of the program.
static bool returnIntermediate(func::FuncOp function, unsigned index) {
  Value value = findTensor(function, index);
  if (!value || value.use_empty())
    return false;
  returnOnly(function, value);
  return true;
}

/// Cuts off its beginning.
static bool makeArgument(func::FuncOp function, unsigned index) {
  Value value = findTensor(function, index);
  if (!value || value.use_empty())
    return false;
  Builder builder(function);
  unsigned last = function.getNumArguments();
  std::string name = "b" + std::to_string(index) + "_" + std::to_string(last);
  if (failed(function.insertArgument(
          last, value.getType(),
          builder.getDictionaryAttr(builder.getNamedAttr(
              KernelDialect::kNameAttrName, builder.getStringAttr(name))),
          value.getLoc())))
    return false;
  value.replaceAllUsesWith(function.getArgument(last));
  return true;
}

static bool dropLayout(func::FuncOp function, unsigned index) {
  auto name =
      StringAttr::get(function.getContext(), KernelDialect::kLayoutAttrName);
  if (index < function.getNumArguments())
    return bool(function.removeArgAttr(index, name));
  index -= function.getNumArguments();
  return index < function.getNumResults() &&
         function.removeResultAttr(index, name);
}

static bool dropOverwrites(func::FuncOp function, unsigned index) {
  return index < function.getNumResults() &&
         function.removeResultAttr(
             index, StringAttr::get(function.getContext(),
                                    KernelDialect::kOverwritesAttrName));
}

static void eraseUnusedOps(func::FuncOp function) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (op.use_empty() && !isa<func::ReturnOp>(op))
      op.erase();
}

/// Puts an operand in the place of an op of a function that `experts` maps.
static bool skipExpertOp(func::FuncOp function, unsigned index) {
  for (auto experts : function.getOps<kernel::ExpertsOp>())
    for (Operation &op : experts.getFunction().front())
      for (Value operand : op.getOperands())
        if (op.getNumResults() == 1 &&
            operand.getType() == op.getResult(0).getType() && index-- == 0) {
          op.getResult(0).replaceAllUsesWith(operand);
          eraseUnusedOps(experts.getFunction());
          return true;
        }
  return false;
}

LogicalResult removeUnused(func::FuncOp function) {
  eraseUnusedOps(function);
  llvm::BitVector unused;
  for (BlockArgument argument : function.getArguments())
    unused.push_back(argument.use_empty());
  return function.eraseArguments(unused);
}

std::string printFunctions(ModuleOp program) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  eraseUnmappedFunctions(program);
  for (func::FuncOp one : program.getOps<func::FuncOp>()) {
    one.print(stream, OpPrintingFlags().useLocalScope());
    stream << "\n";
  }
  return text;
}

/// Empty if the edit does not apply or leaves no valid program.
static std::string applyEdit(StringRef text, MLIRContext &context, Edit edit,
                             unsigned index) {
  ScopedDiagnosticHandler quiet(&context, [](Diagnostic &) {});
  OwningOpRef<ModuleOp> module =
      loadProgram(llvm::MemoryBuffer::getMemBuffer(text, "random"), context);
  if (!module)
    return "";
  func::FuncOp function = kernel::getEntries(*module).front();
  if (!edit(function, index) || failed(removeUnused(function)) ||
      failed(verify(function)) || failed(verifyEntry(function)))
    return "";
  return printFunctions(*module);
}

RandomProgram
reduceProgram(RandomProgram program, MLIRContext &context,
              function_ref<bool(const RandomProgram &)> stillFails) {
  constexpr unsigned kMostEdits = 40;
  for (Edit edit : {dropOverwrites, dropResult, returnIntermediate,
                    makeArgument, skipExpertOp, dropLayout})
    for (unsigned index = kMostEdits; index-- > 0;) {
      RandomProgram smaller = program;
      smaller.text = applyEdit(program.text, context, edit, index);
      if (!smaller.text.empty() && stillFails(smaller))
        program = smaller;
    }
  for (auto setting : {&RandomProgram::shift, &RandomProgram::extraStride}) {
    RandomProgram plainer = program;
    if (std::exchange(plainer.*setting, 0) && stillFails(plainer))
      program = plainer;
  }
  for (int64_t m : {1, 3, 33}) {
    RandomProgram smaller = program;
    smaller.m = m;
    if (m < program.m && stillFails(smaller))
      return smaller;
  }
  return program;
}

} // namespace kiln::fuzzer
