//===- Function.h - The text of a function, as a person would type it -----===//

#ifndef KILN_LIB_IMPORTER_FUNCTION_H
#define KILN_LIB_IMPORTER_FUNCTION_H

#include "kiln/Importer/Bindings.h"

#include "llvm/ADT/StringSet.h"

namespace kiln::importer {

using llvm::ArrayRef;
using llvm::StringRef;
using llvm::Twine;

/// The size that is a `?`.
constexpr int64_t kTokens = -1;

struct Type {
  /// What to call it, without the `!`.
  std::string alias;
  /// Empty for a scalar.
  runtime::Shape shape;
  ElementType element;

  /// The same shape, and an alias that says what differs.
  Type with(ElementType other) const;
};

struct Value {
  /// With the `%`.
  std::string name;
  Type type;
  /// The argument whose buffer it may take as a result, without the `%`.
  std::string overwrites = {};
};

/// The type aliases of a program.
class Aliases {
public:
  /// How to write the type. An alias that is taken gets a number.
  std::string spell(const Type &type);
  void print(llvm::raw_ostream &os) const;

private:
  std::vector<std::pair<std::string, std::string>> inOrder;
  llvm::StringMap<std::string> types;
};

class Function {
public:
  explicit Function(Aliases &aliases) : aliases(aliases) {}

  /// An argument that the caller gives. Call it before `addWeight`.
  Value addInput(StringRef name, const Type &type);
  /// `isOfOneExpert` leaves out the weight's first dimension.
  Value addWeight(const Weight &weight, bool isOfOneExpert = false);
  const std::vector<Weight> &getWeights() const { return weights; }

  /// `text` is an op up to its type, with a `$` for each operand.
  std::vector<Value> addOp(ArrayRef<std::string> names, const Twine &text,
                           ArrayRef<Value> operands, ArrayRef<Type> results);
  Value addOp(const Twine &name, const Twine &text, ArrayRef<Value> operands,
              const Type &result) {
    return addOp(ArrayRef(name.str()), text, operands, ArrayRef(result))[0];
  }
  /// An op of `arith` or `math` whose operands have its result's type.
  Value addElementwise(const Twine &name, StringRef op,
                       ArrayRef<Value> operands);
  /// Does nothing if the value has that type.
  Value addCast(const Twine &name, const Value &value, ElementType element);
  Value addBroadcast(const Twine &name, const Value &value, const Type &type);
  Value addConstant(const Twine &name, double number, const Type &type);
  /// Starts a paragraph.
  void addComment(const Twine &text);

  /// Ends it, and gives all that follows the function's name. A private
  /// function has no names for its results.
  std::string finish(ArrayRef<Value> results, ArrayRef<StringRef> names = {});

private:
  std::string makeName(const Twine &wish);
  std::string spell(ArrayRef<Type> types);
  void addLine(const std::string &op, const std::string &type);

  Aliases &aliases;
  llvm::StringSet<> names;
  /// A declaration and its comment.
  std::vector<std::pair<std::string, std::string>> arguments;
  std::vector<Weight> weights;
  std::string body;
};

/// The fewest digits that MLIR reads as the same f32.
std::string formatNumber(float number);

/// Fills lines of at most 120 columns. Those after the first begin with `next`.
std::string wrap(StringRef text, StringRef first, StringRef next);

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_FUNCTION_H
