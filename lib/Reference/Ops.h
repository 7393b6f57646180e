//===- Ops.h - What each op computes, without any IR ----------------------===//

#ifndef KILN_LIB_REFERENCE_OPS_H
#define KILN_LIB_REFERENCE_OPS_H

#include "Numbers.h"
#include "kiln/Dialect/Kernel/IR/KernelOptions.h"
#include "kiln/Reference/Comparison.h"

namespace kiln::reference {

struct NormOptions {
  /// Whether it is a layer norm.
  bool centred = false;
  float eps = 0;
  float offset = 0;
  /// The columns that share a statistic.
  int64_t group = 0;
  bool roundBeforeWeight = false;
};

/// How the tensor cores sum a product.
enum class Accumulation { Halves, FP8, FastFP8 };

/// Results come last, and already have their type and size. A pointer is null
/// for an operand or a result that the op lacks.
template <typename T>
struct Ops {
  using In = const Matrix<T> &;
  using Out = Matrix<T> &;
  using MaybeIn = const Matrix<T> *;
  using MaybeOut = Matrix<T> *;

  static void norm(NormOptions options, In x, MaybeIn w, MaybeIn b, Out y,
                   MaybeOut mean, MaybeOut rstd);
  static void normBackward(NormOptions options, In dy, In x, MaybeIn w,
                           MaybeIn mean, In rstd, Out dx, MaybeOut dw);
  static void activation(kernel::Activation activation, In x, Out y);
  static void activationBackward(kernel::Activation activation, In dy, In x,
                                 Out dx);
  static void gatedAct(kernel::Activation activation, In gate, In up, Out y);
  static void gatedActBackward(kernel::Activation activation, In dy, In gate,
                               In up, Out dgate, Out dup);
  static void transpose(In x, Out y);
  static void broadcast(In v, Out y);
  static void sumRows(In x, Out y);
};

template <typename T>
struct Quantization {
  using In = const Matrix<T> &;
  using Out = Matrix<T> &;
  using MaybeIn = const Matrix<T> *;
  using MaybeOut = Matrix<T> *;

  static void quantize(kernel::Block block, kernel::Recipe recipe, In x,
                       MaybeIn global, Out q, Out scales, MaybeOut zeros);
  static void quantizeStatic(bool reciprocal, In x, In scale, Out q);
  static void dequantize(kernel::Block block, In q, In scales, MaybeIn zeros,
                         MaybeIn global, Out x);
};

void multiply(Accumulation accumulation, const Matrix<float> &a,
              const Matrix<float> &b, Matrix<float> &y);
void multiply(Accumulation accumulation, const Matrix<Interval> &a,
              const Matrix<Interval> &b, Matrix<Interval> &y);

/// A scaled product may apply its two scales in any order, each in f32. Lifts
/// the bounds of `y` wherever one order could overflow. `a` and `b` are the
/// operands with each code and each scale raised to 1 at least.
void allowOverflow(const Matrix<float> &a, const Matrix<float> &b,
                   Matrix<Interval> &y);

/// An op of `arith` or `math`, by its name without the dialect. A comparison is
/// named by its predicate. Returns false if there is no such op.
template <typename T>
bool applyElementwise(llvm::StringRef name,
                      llvm::ArrayRef<const Matrix<T> *> operands, Matrix<T> &y);

/// The tensor and the matrix have one type and size.
template <typename T>
void copy(const runtime::Tensor &from, Matrix<T> &to);
void copy(const Matrix<float> &from, runtime::Tensor &to);

/// `actual` against the specified values and those that are allowed. Any NaN
/// equals any other, except among a quantizer's codes.
Comparison compare(const runtime::Tensor &actual, const Matrix<float> &expected,
                   const Matrix<Interval> &allowed, bool isCodes);

/// How far each element may be from `expected`, in f32. Nothing if all must
/// have its bits.
std::optional<runtime::Tensor> getBound(const runtime::Tensor &expected,
                                        const Matrix<Interval> &allowed);

} // namespace kiln::reference

#endif // KILN_LIB_REFERENCE_OPS_H
