//===- Blocks.h - Norms, linear layers and MLPs, as ops -------------------===//

#ifndef KILN_LIB_IMPORTER_BLOCKS_H
#define KILN_LIB_IMPORTER_BLOCKS_H

#include "Binder.h"
#include "Function.h"

namespace kiln::importer {

/// What the writers of all entries share.
struct Context {
  const Model &model;
  const Options &options;
  Binder &binder;
  Aliases &aliases;
  Verdict &verdict;

  /// `count` columns for each token.
  Type getRows(StringRef alias, int64_t count) const {
    return {alias.str(), {kTokens, count}, binder.getType()};
  }
  Type getHidden() const { return getRows("x", model.hidden); }
  /// The one that adds what must be added once: the residual and some biases.
  bool isFirstRank() const { return options.shard.rank == 0; }
  /// This rank's part of `width`. The cuts are at multiples of `unit` if every
  /// rank then gets something.
  Range cut(int64_t width, int64_t unit, StringRef what) const;
};

/// An MLP, or one for each expert.
struct Mlp {
  MlpNames names;
  int64_t width = 0, experts = 0;
  bool hasBias = false;
  /// Whether each rank takes a part of the width, so that their results add up.
  bool isCut = true;
  /// Begins the names of its arguments and values.
  StringRef prefix = {};
};

/// Adds ops to a function, and the weights that they need to its arguments.
class BlockWriter : public Function {
public:
  explicit BlockWriter(const Context &context, bool isOfOneExpert = false)
      : Function(context.aliases), context(context),
        isOfOneExpert(isOfOneExpert) {}

  /// By `module`, whose weight has `size` elements; a row may be several runs
  /// of that size. It does nothing if `module` is empty.
  Value addNorm(const Value &x, StringRef module, StringRef argument,
                int64_t size);
  Value addLinear(const Twine &name, const Value &x, const Linear &linear,
                  const Type &result);
  Value addMlp(const Value &x, const Mlp &mlp);
  /// Only the columns of `range`.
  Value addSlice(const Twine &name, const Value &x, Range range,
                 StringRef alias);
  /// In f32, as PyTorch multiplies by a number.
  Value addTimes(const Value &x, double factor);

private:
  Value bind(const Weight &weight) { return addWeight(weight, isOfOneExpert); }
  /// Adds a GEMM's weight to its operands, and gives the text for them.
  std::string addOperand(const Linear &linear, std::vector<Value> &operands);
  /// `linears` are any gate, up and down.
  Value addMlpOps(const Value &x, ArrayRef<Linear> linears, const Type &inner,
                  StringRef prefix);
  Value addProduct(const Twine &name, const Value &x, const Linear &linear,
                   const Type &result);
  /// The codes and the scales. Products that would quantize x alike share them.
  std::pair<Value, Value> addQuantize(const Value &x, const Linear &linear);

  const Context &context;
  bool isOfOneExpert;
  llvm::StringMap<std::pair<Value, Value>> quantized;
};

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_BLOCKS_H
