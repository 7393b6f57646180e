//===- Patterns.h - From tile ops to one thread's code --------------------===//

#ifndef KILN_CONVERSION_TILETONVVM_PATTERNS_H
#define KILN_CONVERSION_TILETONVVM_PATTERNS_H

#include "ThreadBuilder.h"
#include "mlir/Transforms/DialectConversion.h"

namespace kiln::tile {

/// The converted operands of an `Op`, each a range of registers.
template <typename Op>
using Operands =
    typename Op::template GenericAdaptor<llvm::ArrayRef<mlir::ValueRange>>;

/// Collects lowerings, which are plain functions that cannot fail: the
/// verifiers have checked all that they need. One returns the registers of its
/// op's results, one after another, or nothing if there are none.
class Lowerings {
public:
  Lowerings(const mlir::TypeConverter &converter,
            mlir::RewritePatternSet &patterns)
      : converter(converter), patterns(patterns) {}

  template <typename... Functions>
  void add(Functions... functions) {
    (addOne(functions), ...);
  }

  const mlir::TypeConverter &converter;
  mlir::RewritePatternSet &patterns;

  /// Deals `registers` out to the results of `op`.
  static void replace(mlir::ConversionPatternRewriter &rewriter,
                      const mlir::TypeConverter &converter, mlir::Operation *op,
                      mlir::ValueRange registers);

private:
  template <typename Result, typename Op, typename Adaptor>
  void addOne(Result (*lower)(ThreadBuilder &, Op, Adaptor)) {
    struct Pattern : mlir::OpConversionPattern<Op> {
      Pattern(const mlir::TypeConverter &converter, mlir::MLIRContext *context,
              decltype(lower) function)
          : mlir::OpConversionPattern<Op>(converter, context),
            function(function) {}

      mlir::LogicalResult
      matchAndRewrite(Op op, Adaptor operands,
                      mlir::ConversionPatternRewriter &rewriter) const final {
        ThreadBuilder builder(op.getLoc(), rewriter);
        Registers registers;
        if constexpr (std::is_void_v<Result>)
          function(builder, op, operands);
        else
          registers = function(builder, op, operands);
        replace(rewriter, *this->getTypeConverter(), op, registers);
        return mlir::success();
      }

      Result (*function)(ThreadBuilder &, Op, Adaptor);
    };
    patterns.add<Pattern>(converter, patterns.getContext(), lower);
  }
};

/// The four registers of a slab that one instruction takes, given those of the
/// fragments of its `steps`.
Registers getSlabOperand(const Layout &fragment,
                         llvm::ArrayRef<mlir::ValueRange> steps, int64_t slab);

/// The `word` of the `source`th lane, in each run of `lanes`.
mlir::Value shuffleWithin(ThreadBuilder &b, mlir::Value word, int64_t lanes,
                          int64_t source);

/// The type of the weights that meet `tokens`, once they are decoded.
mlir::Type getDecodedType(mlir::Type tokens);

Registers lowerTabulate(ThreadBuilder &b, TabulateOp op,
                        Operands<TabulateOp> operands);
/// The lowering of a `tile.decode` whose weights are FP8.
Registers decodeToFp8(ThreadBuilder &b, DecodeOp op,
                      Operands<DecodeOp> operands);

/// One mma.sync. `words` are the four of its left operand, and the two of its
/// right one.
Registers multiplyInWarp(ThreadBuilder &b, mlir::Type lhs, mlir::Type rhs,
                         mlir::ValueRange words, mlir::ValueRange sums);

void addCodeLowerings(Lowerings &lowerings);
void addElementwiseLowerings(Lowerings &lowerings);
void addMemoryLowerings(Lowerings &lowerings);
void addReductionLowerings(Lowerings &lowerings);
void addRankingLowerings(Lowerings &lowerings);
void addRearrangementLowerings(Lowerings &lowerings);
void addIndexingLowerings(Lowerings &lowerings);
void addRingLowerings(Lowerings &lowerings);
void addMmaLowerings(Lowerings &lowerings);
void addLockstepLowerings(Lowerings &lowerings);
void addSlotLowerings(Lowerings &lowerings);
void addFragmentLowerings(Lowerings &lowerings);
void addDecoderLowerings(Lowerings &lowerings);

} // namespace kiln::tile

#endif // KILN_CONVERSION_TILETONVVM_PATTERNS_H
