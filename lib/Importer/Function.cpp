//===- Function.cpp - The text of a function ------------------------------===//

#include "Function.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>

using namespace llvm;

namespace kiln::importer {

constexpr size_t kLineWidth = 120;

std::string formatNumber(float number) {
  std::array<char, 32> digits;
  std::string text(digits.data(),
                   std::to_chars(digits.begin(), digits.end(), number).ptr);
  if (!StringRef(text).contains('.'))
    text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string wrap(StringRef text, StringRef first, StringRef next) {
  std::string lines, line = first.str();
  bool isFresh = true;
  for (StringRef word : split(text, ' ')) {
    if (!isFresh && line.size() + 1 + word.size() > kLineWidth) {
      lines += line + "\n";
      line = next;
    } else if (!isFresh) {
      line += " ";
    }
    line += word;
    isFresh = false;
  }
  return lines + line + "\n";
}

Type Type::with(ElementType other) const {
  StringRef suffix =
      getInfo(other).isFP8() ? "fp8" : StringRef(getInfo(other).name);
  return {other == element || alias.empty() ? alias
                                            : (alias + "_" + suffix).str(),
          shape, other};
}

std::string Aliases::spell(const Type &type) {
  std::string text;
  for (int64_t size : type.shape)
    text += (size == kTokens ? "?" : std::to_string(size)) + "x";
  text += getInfo(type.element).name;
  if (type.shape.empty())
    return text;
  text = "tensor<" + text + ">";
  if (type.alias.empty())
    return text;
  for (int number = 1;; ++number) {
    std::string alias =
        "!" + type.alias + (number > 1 ? "_" + std::to_string(number) : "");
    auto [entry, isNew] = types.try_emplace(alias, text);
    if (isNew)
      inOrder.emplace_back(alias, text);
    if (entry->second == text)
      return alias;
  }
}

void Aliases::print(raw_ostream &os) const {
  for (const auto &[alias, text] : inOrder)
    os << alias << " = " << text << "\n";
}

std::string Function::makeName(const Twine &wish) {
  std::string stem = "%" + StringRef(wish.str()).ltrim('%').str(), name = stem;
  for (int number = 2; !names.insert(name).second; ++number)
    name = stem + "_" + std::to_string(number);
  return name;
}

std::string Function::spell(ArrayRef<Type> types) {
  std::vector<std::string> words;
  for (const Type &type : types)
    words.push_back(aliases.spell(type));
  return join(words, ", ");
}

static std::vector<Type> getTypes(ArrayRef<Value> values) {
  std::vector<Type> types;
  for (const Value &value : values)
    types.push_back(value.type);
  return types;
}

static std::string joinNames(ArrayRef<Value> values) {
  return join(map_range(values, [](const Value &value) { return value.name; }),
              ", ");
}

Value Function::addInput(StringRef name, const Type &type) {
  Value value{makeName(name), type};
  arguments.emplace_back(value.name + ": " + aliases.spell(type), "");
  return value;
}

static std::string formatLayout(const runtime::Layout &layout) {
  if (layout == runtime::Layout())
    return "";
  if (layout.arranged != Arranged::No)
    return formatv(" {{kernel.layout = #{0}}", getName(layout.arranged));
  if (layout.pad == 1)
    return " {kernel.layout = #col}";
  return formatv(" {{kernel.layout = #kernel.layout<col_major, pad = {0}>}",
                 layout.pad);
}

Value Function::addWeight(const Weight &weight, bool isOfOneExpert) {
  Type type{weight.argument, weight.shape, weight.type};
  if (isOfOneExpert)
    type.shape.erase(type.shape.begin());
  else if (type.shape.size() == 3)
    type.alias = "all_" + type.alias;
  // An alias would be no shorter than these.
  if (type.shape.size() == 1 || type.shape.end()[-2] == 1)
    type.alias.clear();
  StringRef name = weight.argument;
  if (isOfOneExpert)
    name.consume_front("expert_");
  Value value = addInput(name, type);
  weights.push_back(weight);
  if (isOfOneExpert)
    return value;
  arguments.back().first += formatLayout(weight.layout);
  if (weight.source) {
    StringRef tensor = weight.source->tensor;
    arguments.back().second =
        tensor.contains("{layer}.") ? tensor.split("{layer}.").second : tensor;
  }
  return value;
}

void Function::addLine(const std::string &op, const std::string &type) {
  std::string line = "  " + op + " : " + type + "\n";
  body += line.size() <= kLineWidth + 1
              ? line
              : wrap(op, "  ", "      ") + wrap(type, "      : ", "        ");
}

std::vector<Value> Function::addOp(ArrayRef<std::string> wishes,
                                   const Twine &text, ArrayRef<Value> operands,
                                   ArrayRef<Type> types) {
  std::vector<Value> results;
  for (auto [wish, type] : zip_equal(wishes, types))
    results.push_back({makeName(wish), type});
  std::string op = joinNames(results) + " = ";
  const Value *operand = operands.begin();
  for (char c : text.str())
    op += c == '$' ? (operand++)->name : std::string(1, c);
  assert(operand == operands.end() && "each operand has a $");
  std::string inputs = spell(getTypes(operands)), outputs = spell(types);
  addLine(op, "(" + inputs + ") -> " +
                  (types.size() > 1 ? "(" + outputs + ")" : outputs));
  return results;
}

Value Function::addElementwise(const Twine &name, StringRef op,
                               ArrayRef<Value> operands) {
  Value result{makeName(name), operands[0].type};
  addLine(result.name + " = " + op.str() + " " + joinNames(operands),
          spell(result.type));
  return result;
}

Value Function::addCast(const Twine &name, const Value &value,
                        ElementType element) {
  if (value.type.element == element)
    return value;
  Value result{makeName(name), value.type.with(element)};
  bool widens = element == ElementType::F32;
  if (StringRef alias = value.type.alias; !widens && alias.consume_back("_f32"))
    result.type.alias = alias;
  addLine(result.name + (widens ? " = arith.extf " : " = arith.truncf ") +
              value.name,
          spell(value.type) + " to " + spell(result.type));
  return result;
}

Value Function::addBroadcast(const Twine &name, const Value &value,
                             const Type &type) {
  return addOp(name, "kernel.broadcast $", value, type);
}

Value Function::addConstant(const Twine &name, double number,
                            const Type &type) {
  Value scalar{makeName(name), {"", {}, type.element}};
  addLine(scalar.name + " = arith.constant " + formatNumber(number),
          spell(scalar.type));
  return addBroadcast(name + "_all", scalar, type);
}

void Function::addComment(const Twine &text) {
  body += (body.empty() ? "" : "\n") + wrap(text.str(), "  // ", "  // ");
}

std::string Function::finish(ArrayRef<Value> results,
                             ArrayRef<StringRef> labels) {
  size_t width = 0;
  for (const auto &argument : arguments)
    width = std::max(width, argument.first.size() + 2);
  std::string text = "(\n";
  for (auto [index, argument] : enumerate(arguments)) {
    std::string line =
        argument.first + (index + 1 < arguments.size() ? "," : "");
    if (!argument.second.empty())
      line += std::string(width - line.size(), ' ') + "// " + argument.second;
    text += "    " + line + "\n";
  }
  std::vector<std::string> declared;
  StringRef separator = ", ";
  for (auto [index, result] : enumerate(results)) {
    std::string &line = declared.emplace_back(spell(result.type));
    if (labels.empty())
      continue;
    line += " {kernel.name = \"" + labels[index].str();
    if (!result.overwrites.empty()) {
      line += "\", kernel.overwrites = \"" + result.overwrites;
      separator = ",\n      ";
    }
    line += "\"}";
  }
  return text + ") -> (" + join(declared, separator) + ") {\n" + body +
         "  return " + joinNames(results) + " : " + spell(getTypes(results)) +
         "\n}\n";
}

} // namespace kiln::importer
