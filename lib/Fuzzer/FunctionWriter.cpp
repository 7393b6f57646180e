//===- FunctionWriter.cpp - The text of a random function -----------------===//

#include "FunctionWriter.h"

#include "mlir/IR/BuiltinTypeInterfaces.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using mlir::ShapedType;

namespace kiln::fuzzer {

ValueType ValueType::withColumns(int64_t columns) const {
  ValueType result = *this;
  result.shape.back() = columns;
  return result;
}

bool ValueType::isStatic() const { return ShapedType::isStaticShape(shape); }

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
  if (variable.type.shape.size() != 2)
    return "";
  if (!variable.arranged.empty())
    return formatv("kernel.layout = #kernel.layout<col_major, {0}>",
                   variable.arranged);
  bool columnMajor = variable.columnMajor.value_or(dice.chance(25));
  int64_t length = variable.type.shape[columnMajor ? 0 : 1];
  StringRef leading =
      dice.pick<StringRef>({"", "", "", "", "", ", strided", ", strided",
                            ", pad = 3", ", pad = 4", ", pad = 16"});
  if (variable.isAligned && leading != ", strided" &&
      (!leading.empty() || ShapedType::isDynamic(length) ||
       length % (findElementInfo(variable.type.element)->bits < 8 ? 32 : 16)))
    leading = ", pad = 16";
  if (variable.isAligned && leading == ", pad = 16" &&
      findElementInfo(variable.type.element)->bits < 8)
    leading = ", pad = 32";
  if (variable.type.element == "f8E8M0FNU" && dice.chance(30))
    leading = ", swizzled";
  if (!columnMajor && leading.empty())
    return "";
  return formatv("kernel.layout = #kernel.layout<{0}{1}>",
                 columnMajor ? "col_major" : "row_major", leading);
}

static std::string declare(const Variable &variable, StringRef attributes) {
  return variable.type.str() +
         (attributes.empty() ? "" : " {" + attributes.str() + "}");
}

static bool haveSameSize(const ValueType &a, const ValueType &b) {
  // Only E8M0 is ever swizzled here, and a result takes its argument's layout.
  return a.hasShapeOf(b) && !findElementInfo(a.element)->isIndex() &&
         (a.element == "f8E8M0FNU") == (b.element == "f8E8M0FNU") &&
         findElementInfo(a.element)->bits == findElementInfo(b.element)->bits;
}

std::string FunctionWriter::finish(StringRef name, Dice &dice) {
  SmallVector<std::string> arguments, results;
  // Those that no result overwrites yet, with their layouts.
  SmallVector<std::pair<Variable *, std::string>> free;
  for (Variable &variable : variables) {
    if (!variable.isArgument)
      continue;
    free.emplace_back(&variable, chooseLayout(variable, dice));
    arguments.push_back(variable.name + ": " +
                        declare(variable, free.back().second));
    if (variable.isReserved)
      free.pop_back();
  }

  Variables returned;
  for (Variable &variable : variables) {
    if (variable.isReserved)
      continue;
    if (!variable.type.isFloats() && !variable.type.isCodes())
      continue;
    if (variable.cache)
      returned.append(!variable.isArgument, &variable);
    else if (!variable.isUsed || dice.chance(variable.isArgument ? 1 : 15))
      returned.append(dice.chance(2) ? 2 : 1, &variable);
  }
  int percentInPlace = dice.pick({0, 0, 0, 50, 100});
  results.resize(returned.size());
  // The last results choose first, as a layer's output takes its input's place.
  for (auto [variable, result] : zip(reverse(returned), reverse(results))) {
    SmallVector<size_t> fitting;
    for (auto [index, argument] : enumerate(free))
      if (haveSameSize(argument.first->type, variable->type) &&
          argument.first->cache == variable->cache)
        fitting.push_back(index);
    if (fitting.empty() || !dice.chance(percentInPlace)) {
      result = declare(*variable, chooseLayout(*variable, dice));
      continue;
    }
    auto *taken =
        &free[dice.chance(40) ? fitting[0] : dice.pick<size_t>(fitting)];
    auto &[argument, layout] = *taken;
    result = declare(*variable, layout + (layout.empty() ? "" : ", ") +
                                    "kernel.overwrites = \"" +
                                    argument->name.substr(1) + "\"");
    free.erase(taken);
  }
  return formatv(
      "func.func @{0}(\n    {1})\n    -> ({2}) {{\n{3}  return {4} : "
      "{5}\n}\n",
      name, join(arguments, ",\n    "), join(results, ",\n        "), body,
      joinNames(returned), joinTypes(returned));
}

} // namespace kiln::fuzzer
