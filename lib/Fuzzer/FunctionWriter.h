//===- FunctionWriter.h - The text of a random function -------------------===//

#ifndef KILN_LIB_TESTING_FUNCTIONWRITER_H
#define KILN_LIB_TESTING_FUNCTIONWRITER_H

#include "Dice.h"
#include "kiln/Support/ElementType.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <deque>
#include <string>

namespace kiln::fuzzer {

/// The type of a tensor, or of a scalar if the shape is empty.
struct ValueType {
  llvm::SmallVector<int64_t, 3> shape;
  llvm::StringRef element;
  /// Its `?` is ceil(m / divisor).
  int64_t divisor = 1;

  ValueType with(llvm::StringRef other) const {
    return {shape, other, divisor};
  }
  ValueType withColumns(int64_t columns) const;
  int64_t columns() const { return shape.back(); }
  std::string str() const;
  bool isStatic() const;
  /// Codes, or narrow scales.
  bool isCodes() const {
    const ElementInfo *info = findElementInfo(element);
    return info && info->isNarrow();
  }
  /// Whether it is a tensor that ops can compute on.
  bool isFloats() const {
    return !shape.empty() && !isCodes() && !element.starts_with("i");
  }
  bool hasShapeOf(const ValueType &other) const {
    return shape == other.shape && (isStatic() || divisor == other.divisor);
  }
};

struct Variable {
  std::string name;
  ValueType type;
  bool isArgument = false;
  bool isUsed = false;
  /// Set on a product's operand, whose leading dimension is whole 16 bytes.
  bool isAligned = false;
  /// Set where the tensor cores take only one order.
  std::optional<bool> columnMajor = std::nullopt;
  /// Set on a transpose, which a product reads in its operand's buffer.
  Variable *transposed = nullptr;
  /// The name of an argument's arranged layout, if it has one.
  llvm::StringRef arranged = {};
  /// Set on what only one product may read: an arranged argument, and its
  /// weight.
  bool isReserved = false;
  /// Set on a cache, and on the result that must be the only one to replace it.
  Variable *cache = nullptr;
};

/// Collects ops, and then chooses the results and all layouts.
class FunctionWriter {
public:
  using Variables = llvm::SmallVector<Variable *, 3>;

  Variable *addArgument(ValueType type);

  /// `syntax` lies between the `=` and the type, and names the operands as $0,
  /// $1 and so on. Without a `signature`, the op ends in its function type.
  Variables addOp(llvm::StringRef syntax, llvm::ArrayRef<Variable *> operands,
                  llvm::ArrayRef<ValueType> results,
                  llvm::StringRef signature = "");

  std::deque<Variable> &getVariables() { return variables; }

  /// Returns every value that nothing uses, and some others. Some may overwrite
  /// any argument of their size.
  std::string finish(llvm::StringRef name, Dice &dice);

private:
  std::deque<Variable> variables;
  std::string body;
};

} // namespace kiln::fuzzer

#endif // KILN_LIB_TESTING_FUNCTIONWRITER_H
