//===- KernelOptions.h - The ops' options as plain values -----------------===//
//
// Each struct is the payload of one attribute. None needs MLIR's headers.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_DIALECT_KERNEL_IR_KERNELOPTIONS_H
#define KILN_DIALECT_KERNEL_IR_KERNELOPTIONS_H

#include "kiln/Support/Arranged.h"

#include <array>
#include <cstdint>
#include <limits>

namespace kiln::kernel {

/// The patch of a matrix that shares a scale. A side is 1, 16, a multiple of 32
/// or kAll.
struct Block {
  static constexpr int64_t kAll = -1;

  /// Whether the last block along a dimension may be cut short.
  static constexpr bool mayBeRagged(int64_t side) {
    return side <= 128 && side != 96;
  }

  int64_t rows = 1;
  int64_t columns = 1;

  Block transposed() const { return {columns, rows}; }
  bool operator==(const Block &) const = default;
};

/// How many blocks of `side` cover `extent` elements.
constexpr int64_t countBlocks(int64_t extent, int64_t side) {
  return side == Block::kAll ? 1 : (extent + side - 1) / side;
}

/// With a the bounded amax and F the largest code:
enum class Formula {
  Multiply,   ///< m = F/a, s = 1/m, q = sat(x*m)
  Divide,     ///< s = a/F, q = sat(x/s)
  Reciprocal, ///< s = a/F, q = sat(x*(1/s))
};
inline constexpr std::array kFormulaNames = {"multiply", "divide",
                                             "reciprocal"};

/// How a scale becomes a power of two.
enum class PowerRule {
  Floor,    ///< the exponent of a, less that of F
  Even,     ///< the same, once a is rounded to the code's precision
  EvenE2M1, ///< the same, once a is rounded to the precision of E2M1
  Up        ///< a/F, rounded up; it is written as a bare `pow2`
};
inline constexpr std::array kPowerRuleNames = {"floor", "even", "even_e2m1"};

inline constexpr float kUnbounded = std::numeric_limits<float>::infinity();

/// How a block's amax becomes its scale and codes.
struct Recipe {
  Formula formula = Formula::Multiply;
  float floor = 1e-12f;
  float cap = kUnbounded;
  /// Rounds s to a power of two, by `powerRule`. The formula is then Divide.
  bool pow2 = false;
  /// Rounds s to bf16. The formula is then Divide.
  bool roundScaleToBF16 = false;
  /// Takes a*(1/F) for s, whatever the formula, before any such rounding.
  bool inverseMax = false;
  PowerRule powerRule = PowerRule::Up;
  /// Raises s to this, before it is rounded to its type.
  float minScale = 0;
  /// The global scale is given as its reciprocal.
  bool inverseGlobal = false;
  /// Rounds each step to the input's type, as eager PyTorch does.
  bool roundSteps = false;

  bool operator==(const Recipe &) const = default;
};

enum class ActivationKind {
  Silu,
  GeluTanh,
  GeluErf,
  Relu,
  ReluSquared,
  Sigmoid
};
inline constexpr std::array kActivationNames = {
    "silu", "gelu_tanh", "gelu_erf", "relu", "relu_squared", "sigmoid"};

/// act(min(g, limit)) * (clamp(u, -limit, limit) + upOffset).
struct Activation {
  ActivationKind kind = ActivationKind::Silu;
  float limit = kUnbounded;
  /// k in silu's g*sigmoid(k*g).
  float alpha = 1;
  /// Zero means that nothing is added, so -0 keeps its sign.
  float upOffset = 0;
  /// Rounds act(g) to the result type before the product.
  bool roundActivation = false;

  bool hasLimit() const { return limit != kUnbounded; }
  bool operator==(const Activation &) const = default;
};

inline constexpr int64_t kMaxExperts = 1024;
/// The most experts that one row takes.
inline constexpr int64_t kMaxSlots = 32;

enum class Score { Softmax, Sigmoid, SqrtSoftplus };
inline constexpr std::array kScoreNames = {"softmax", "sigmoid",
                                           "sqrt_softplus"};

/// The options of `route`.
struct Routing {
  int64_t top = 1;
  Score score = Score::Softmax;
  int64_t groups = 1;
  int64_t keep = 1;
  /// Whether the logits themselves are ranked: there is no bias, and no groups.
  bool ranksLogits = true;
  bool normalize = false;
  float times = 1;
};

/// How a matrix lies in memory. At rank 3, such matrices follow each other.
struct BufferLayout {
  bool columnMajor = false;
  /// The leading dimension is rounded up to this many elements.
  int64_t pad = 1;
  /// The leading dimension is given at launch. Excludes `pad`.
  bool strided = false;
  /// Scales lie in tiles of 128 lines by 4. `pad` is then 4.
  bool swizzled = false;
  /// For arranged codes, `pad` is kSlabLines.
  Arranged arranged = Arranged::No;

  bool operator==(const BufferLayout &) const = default;
};

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_IR_KERNELOPTIONS_H
