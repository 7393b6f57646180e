//===- Translator.h - From an NVVM kernel to a host function --------------===//
//
// Every value becomes a list of scalars, its leaves: a vector or a struct is
// flattened, a 16-bit float is its bits, and a pointer is a 64-bit device
// address. Moving data between aggregates then costs nothing, and the rest is
// simple enough for LLVM's fast instruction selector, which compiles an
// unrolled kernel in a fraction of the time that the optimising one needs.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_TRANSLATE_TRANSLATOR_H
#define KILN_LIB_SIMULATOR_TRANSLATE_TRANSLATOR_H

#include "../Machine/Instructions.h"
#include "kiln/Simulator/Module.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/IR/IRBuilder.h"

#include <deque>

namespace kiln::sim {

using Leaves = llvm::SmallVector<llvm::Value *, 2>;

/// What compiled code points to, and so must outlive it.
struct KernelData {
  std::deque<Site> sites;
  std::deque<ptx::Wgmma> wgmmas;
  std::deque<ptx::Strong> strongAccesses;
};

/// The bytes that a value takes in memory; 0 if it cannot be stored.
uint32_t getStoreBytes(mlir::Type type);
std::string printLocation(mlir::Location location);

class Translator {
public:
  Translator(llvm::Module &module, const Gpu &gpu, KernelData &data);

  /// Adds `void symbol(const uint8_t *parameters)` to the module.
  llvm::Expected<llvm::Function *> translate(mlir::LLVM::LLVMFuncOp kernel,
                                             const Signature &signature,
                                             llvm::StringRef symbol);

  // Each of these returns false if the current op is not of its kind.
  bool translateControlFlow();
  bool translateAggregate();
  bool translateArithmetic();
  bool translateAtomic();
  bool translateMemory();
  bool translateCall();
  bool translateNVVM();

  /// Records why the current op cannot be run, and returns true.
  bool refuse(const llvm::Twine &why = "");
  /// Refuses the current op unless `present`.
  bool require(bool present, llvm::StringRef feature);

  const Leaves &getLeaves(mlir::Value value) { return values.at(value); }
  llvm::Value *get(mlir::Value value) { return getLeaves(value).front(); }
  llvm::Value *getOr(mlir::Value value, uint32_t fallback) {
    return value ? get(value) : builder.getInt32(fallback);
  }
  /// Gives the current op's result, and returns true.
  bool define(Leaves leaves);
  bool define(llvm::Value *leaf) { return define(Leaves{leaf}); }

  /// Empty if the type is not supported.
  llvm::SmallVector<llvm::Type *> getLeafTypes(mlir::Type type);
  /// The same bits as leaves of another type, least significant first.
  Leaves repack(llvm::ArrayRef<llvm::Value *> leaves, llvm::Type *type);

  /// Between a leaf of a float type and f32.
  llvm::Value *widen(mlir::Type type, llvm::Value *leaf);
  llvm::Value *narrow(mlir::Type type, llvm::Value *value);
  /// Applies `compute` to the operands' leaves in f32, and rounds the result.
  bool mapFloats(
      llvm::function_ref<llvm::Value *(llvm::ArrayRef<llvm::Value *>)> compute);

  /// Registers travel to and from the models through one array of 32-bit words.
  llvm::Value *passRegisters(llvm::ArrayRef<llvm::Value *> leaves);
  Leaves readRegisters(llvm::Type *type, unsigned first, unsigned count);
  /// Notes that these results of a wgmma are not ready before `group` is.
  void setInFlight(llvm::ArrayRef<llvm::Value *> sums, llvm::Value *group);

  const Site *getSite();

  /// Calls a function of this process. Arguments are LLVM values, which are
  /// zero-extended as needed, or constants.
  template <typename Result, typename... Parameters, typename... Arguments>
  llvm::Value *call(Result (*function)(Parameters...), Arguments... arguments) {
    return emitCall(reinterpret_cast<uintptr_t>(function), getType<Result>(),
                    {toArgument<Parameters>(arguments)...});
  }
  /// The same, with the current op's site as the first argument.
  template <typename Function, typename... Arguments>
  llvm::Value *callAtSite(Function function, Arguments... arguments) {
    return call(function, getSite(), arguments...);
  }

  mlir::Operation *op = nullptr;
  const Gpu &gpu;
  KernelData &data;
  /// For `HostKernel`.
  bool communicates = false;
  llvm::IRBuilder<llvm::ConstantFolder, llvm::IRBuilderCallbackInserter>
      builder;

private:
  template <typename T>
  llvm::Type *getType() {
    if constexpr (std::is_void_v<T>)
      return builder.getVoidTy();
    else if constexpr (std::is_pointer_v<T>)
      return builder.getPtrTy();
    else if constexpr (std::is_same_v<T, float>)
      return builder.getFloatTy();
    else
      return builder.getIntNTy(8 * sizeof(T));
  }

  template <typename Parameter, typename Argument>
  llvm::Value *toArgument(Argument argument) {
    llvm::Type *type = getType<Parameter>();
    if constexpr (std::is_convertible_v<Argument, llvm::Value *>)
      return argument->getType()->isIntegerTy()
                 ? builder.CreateZExt(argument, type)
                 : argument;
    else if constexpr (std::is_pointer_v<Argument>)
      return getPointer(reinterpret_cast<uintptr_t>(argument));
    else
      return llvm::ConstantInt::get(type, static_cast<uint64_t>(argument));
  }

  llvm::Value *getPointer(uintptr_t address);
  llvm::Value *emitCall(uintptr_t function, llvm::Type *result,
                        llvm::ArrayRef<llvm::Value *> arguments);
  void loadParameters(mlir::LLVM::LLVMFuncOp kernel,
                      const Signature &signature);
  void translateOp();
  llvm::BasicBlock *emitEdge(mlir::Block *to, mlir::ValueRange operands);
  const Site *getSite(mlir::Operation *of);
  void checkUsesOfAccumulators();

  llvm::Module &module;
  llvm::Function *function = nullptr;
  llvm::Value *registers = nullptr;
  llvm::DenseMap<mlir::Value, Leaves> values;
  llvm::DenseMap<mlir::Block *, llvm::BasicBlock *> blocks;
  llvm::DenseMap<mlir::Operation *, const Site *> sites;
  llvm::DenseMap<llvm::Instruction *, mlir::Operation *> origins;
  llvm::SmallVector<std::pair<llvm::Value *, llvm::Value *>> inFlight;
  std::string error;
};

/// Nothing for f32.
std::optional<Format> getFormat(mlir::Type type);

/// Returns false unless `text`, which has no white space, is one `atom` or
/// `red`.
bool translateAtomicAssembly(Translator &t, llvm::StringRef text);

/// Returns false unless `text` is one wgmma that takes A from registers.
bool translateWgmmaAssembly(Translator &t, llvm::StringRef text);
/// Whether `op`, which may be null, is a wgmma of either kind.
bool isWgmma(mlir::Operation *op);

/// Calls `ptx::mma` with the current op's operands.
bool emitMma(Translator &t, Format formatA, Format formatB);

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_TRANSLATE_TRANSLATOR_H
