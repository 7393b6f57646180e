//===- Imported.cpp - What an imported model needs of MLIR ----------------===//

#include "kiln/Imported/Imported.h"

#include "kiln/Dialect/Kernel/IR/KernelDialect.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Reference/Reference.h"
#include "kiln/Runtime/Support.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;

namespace kiln::importer {

llvm::Expected<std::vector<Tensor>> interpret(StringRef program,
                                              std::vector<Tensor> arguments) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<kernel::KernelDialect, arith::ArithDialect,
                      func::FuncDialect, math::MathDialect>();
  std::string reason;
  ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { reason += diagnostic.str(); });
  OwningOpRef<ModuleOp> module =
      loadProgram(llvm::MemoryBuffer::getMemBufferCopy(program), context);
  if (!module)
    return llvm::createStringError(reason);
  return reference::evaluate(
      {*module->getOps<func::FuncOp>().begin(), std::move(arguments)});
}

static bool declares(const kernel::BufferInfo &argument, const Weight &weight) {
  kernel::BufferLayout layout;
  layout.columnMajor = weight.layout.columnMajor;
  layout.pad = weight.layout.pad;
  layout.arranged = weight.layout.arranged;
  // A stride that the caller gives may be that of the bindings.
  layout.strided = argument.layout.strided;
  return argument.type.getShape() == ArrayRef(weight.shape) &&
         reference::getElementType(argument.type) == weight.type &&
         argument.layout == layout;
}

llvm::Error checkWeights(func::FuncOp function, const Bindings &bindings) {
  llvm::StringMap<kernel::BufferInfo> arguments;
  for (unsigned index : llvm::seq(function.getNumArguments())) {
    kernel::BufferInfo info = kernel::getArgumentInfo(function, index);
    arguments[info.name] = info;
  }
  for (const Entry &entry : bindings.entries)
    for (const Weight &weight : entry.weights)
      if (auto argument = arguments.find(weight.argument);
          entry.function == function.getName() && argument != arguments.end() &&
          !declares(argument->second, weight))
        return makeError(
            "argument '{0}' of @{1} has another type or layout than the {2}{3} "
            "of {4}, so the model's weights do not fit it; import the model "
            "again, or give {5} itself in place of its folder",
            weight.argument, function.getName(),
            weight.layout.columnMajor ? "column-major " : "",
            runtime::formatType(weight.shape, weight.type), kBindingsFile,
            kProgramFile);
  return llvm::Error::success();
}

} // namespace kiln::importer
