//===- FunctionWriter.cpp - The text of a random function -----------------===//

#include "FunctionWriter.h"

#include "mlir/IR/BuiltinTypeInterfaces.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using mlir::ShapedType;

namespace kiln::testing {

ValueType ValueType::withColumns(int64_t columns) const {
  ValueType result = *this;
  result.shape.back() = columns;
  return result;
}

std::string ValueType::str() const {
  std::string text;
  for (int64_t size : shape)
    text += (ShapedType::isDynamic(size) ? "?" : std::to_string(size)) + "x";
  return shape.empty() ? element.str() : "tensor<" + text + element.str() + ">";
}

static std::string joinNames(ArrayRef<Variable *> variables) {
  return join(map_to_vector(variables, [](Variable *v) { return v->name; }),
              ", ");
}

static std::string joinTypes(ArrayRef<Variable *> variables) {
  return join(
      map_to_vector(variables, [](Variable *v) { return v->type.str(); }),
      ", ");
}

Variable *FunctionWriter::addArgument(ValueType type) {
  return &variables.emplace_back(
      Variable{"%a" + std::to_string(variables.size()), std::move(type), true});
}

FunctionWriter::Variables FunctionWriter::addOp(StringRef syntax,
                                                ArrayRef<Variable *> operands,
                                                ArrayRef<ValueType> types,
                                                StringRef signature) {
  Variables results;
  for (const ValueType &type : types)
    results.push_back(&variables.emplace_back(
        Variable{"%v" + std::to_string(variables.size()), type}));
  for (Variable *operand : operands)
    operand->isUsed = true;

  body += "  " + joinNames(results) + " = ";
  for (size_t i = 0; i < syntax.size(); ++i)
    body += syntax[i] == '$' ? operands[syntax[++i] - '0']->name
                             : std::string(1, syntax[i]);
  body += " : ";
  body += signature.empty()
              ? "(" + joinTypes(operands) + ") -> (" + joinTypes(results) + ")"
              : signature.str();
  body += "\n";
  return results;
}

/// Empty for the default.
static std::string chooseLayout(const Variable &variable, Dice &dice) {
  if (variable.type.shape.size() != 2 || variable.isPacked)
    return "";
  bool columnMajor = variable.columnMajor.value_or(dice.chance(25));
  int64_t length = variable.type.shape[columnMajor ? 0 : 1];
  StringRef leading =
      dice.pick<StringRef>({"", "", "", "", "", ", strided", ", strided",
                            ", pad = 3", ", pad = 4", ", pad = 16"});
  if (variable.isAligned && leading != ", strided" &&
      (!leading.empty() || ShapedType::isDynamic(length) || length % 16))
    leading = ", pad = 16";
  if (!columnMajor && leading.empty())
    return "";
  return formatv("kernel.layout = #kernel.layout<{0}{1}>",
                 columnMajor ? "col_major" : "row_major", leading);
}

static std::string declare(const Variable &variable, StringRef attributes) {
  return variable.type.str() +
         (attributes.empty() ? "" : " {" + attributes.str() + "}");
}

std::string FunctionWriter::finish(StringRef name, Dice &dice) {
  SmallVector<std::string> arguments, results;
  Variables returned;
  Variable &first = variables.front();
  std::string firstLayout = chooseLayout(first, dice);
  bool mayOverwrite = dice.chance(20);
  for (Variable &variable : variables) {
    std::string layout =
        &variable == &first ? firstLayout : chooseLayout(variable, dice);
    if (variable.isArgument)
      arguments.push_back(variable.name + ": " + declare(variable, layout));
    if (variable.type.shape.empty() || variable.type.element == "i1" ||
        (variable.isUsed && !dice.chance(variable.isArgument ? 1 : 25)))
      continue;
    if (mayOverwrite && variable.type == first.type && !variable.isAligned &&
        !variable.countsBlocks) {
      mayOverwrite = false;
      layout = firstLayout + (firstLayout.empty() ? "" : ", ") +
               "kernel.overwrites = \"a0\"";
    }
    returned.push_back(&variable);
    results.push_back(declare(variable, layout));
  }
  return formatv(
      "func.func @{0}(\n    {1})\n    -> ({2}) {{\n{3}  return {4} : "
      "{5}\n}\n",
      name, join(arguments, ",\n    "), join(results, ",\n        "), body,
      joinNames(returned), joinTypes(returned));
}

} // namespace kiln::testing
