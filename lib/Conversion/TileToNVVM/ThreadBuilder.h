//===- ThreadBuilder.h - Building one thread's code -----------------------===//

#ifndef KILN_CONVERSION_TILETONVVM_THREADBUILDER_H
#define KILN_CONVERSION_TILETONVVM_THREADBUILDER_H

#include "kiln/Dialect/Tile/IR/Tile.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Builders.h"

namespace kiln::tile {

/// A tile as one thread sees it: a value for each register of its layout.
/// Floats narrower than f32, and ui4, are held as signless integers of their
/// width.
using Registers = llvm::SmallVector<mlir::Value>;

constexpr llvm::StringLiteral kSharedMemorySymbol = "kiln_shared";

/// The type of one register of a tile of `element`.
mlir::Type getRegisterType(mlir::Type element);

/// The number of the register in row `index[0]` and column `index[1]` of a
/// thread's registers.
inline int64_t getRegisterNumber(const Layout &layout, Pair index) {
  return index[0] * layout.getNumRegisters(1) + index[1];
}

class ThreadBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;
  using Type = mlir::Type;
  using ValueRange = mlir::ValueRange;

  // Scalars. Integers are unsigned; a constant takes its partner's type.

  Value i32(int64_t value) { return constant(getI32Type(), value); }
  Value f32(float value);
  Value constant(Type type, int64_t value);
  Value add(Value a, Value b);
  Value add(Value a, int64_t b);
  Value mul(Value a, Value b);
  Value mul(Value a, int64_t b);
  Value div(Value a, int64_t b);
  Value rem(Value a, int64_t b);
  Value less(Value a, Value b);
  Value equal(Value a, int64_t b);
  Value select(Value condition, Value a, Value b);
  /// Null stands for true.
  Value both(Value a, Value b);
  Value bitcast(Value value, Type type);
  Value intrinsic(llvm::StringRef name, Type result, ValueRange operands);
  /// An identity that LLVM moves nothing across.
  Value pin(Value value);
  /// A constant that ptxas knows, and LLVM does not.
  Value opaque(int32_t value);

  /// Builds `body` under `condition`, or in place if that is null.
  void when(Value condition, llvm::function_ref<void()> body);
  Registers choose(Value condition, llvm::function_ref<Registers()> then,
                   llvm::function_ref<Registers()> otherwise);

  // Narrow elements.

  Value makeVector(ValueRange elements);
  Registers getElements(Value vector);
  /// Joins registers into one integer, or into a vector of 32-bit words.
  Value pack(ValueRange registers);
  Type getPackedType(Type element, int64_t count);
  Registers unpack(Value packed, Type element);
  /// The integer that `unpack` took `value` from, if any, and its place there.
  static std::pair<Value, int64_t> getOrigin(Value value);
  /// Widens a register that holds a float, or FP8 on a GPU that converts it.
  Value toF32(Value value, Type element);

  // Threads.

  Value threadId();
  Value clusterRank();
  /// The number that `factors` spell in this thread, with registers at zero.
  Value getIndex(llvm::ArrayRef<Factor> factors);
  /// Whether this thread is the first of the `threads` that has its elements.
  /// Null if no thread has copies.
  Value isFirstCopy(const Layout &layout, int64_t threads);
  Value shuffleXor(Value value, int64_t laneMask);
  /// Lane 0's `value`, which tells ptxas that it is uniform.
  Value uniform(Value value);
  /// A barrier among the threads that run `op`.
  void synchronize(mlir::Operation *op);

  // Memory. Offsets are in bytes.

  Value advance(Value pointer, Value offset);
  Value advance(Value pointer, int64_t offset);
  Value shared(int64_t offset);
  Value inBlock(Value sharedPointer, Value rank);
  /// Moves `count` consecutive registers in one aligned access.
  Registers load(Value pointer, Type element, int64_t count,
                 bool streaming = false);
  void store(ValueRange registers, Value pointer, bool streaming = false);
  /// The copy engine's cache policy for data that is not used again.
  Value streamingPolicy();
  /// Sends one, two or four f32 to `pointer` in block `rank`, where they count
  /// towards `barrier`. That makes them visible, so no fence is needed.
  void send(ValueRange values, Value pointer, Value barrier, Value rank);
  /// Waits until the `bytes` that others send have come, on a barrier that is
  /// used once.
  void receive(Value barrier, int64_t bytes);
  /// Arrives on `barrier`, whose phase then also waits for `bytes`.
  void expectBytes(Value barrier, int64_t bytes);
  void waitForPhase(Value barrier, Value parity);
  /// Orders this thread's accesses to shared memory, and perhaps to global
  /// memory, before those that TMA or wgmma make later.
  void fenceAsyncProxy(bool globalToo = false);
};

} // namespace kiln::tile

#endif // KILN_CONVERSION_TILETONVVM_THREADBUILDER_H
