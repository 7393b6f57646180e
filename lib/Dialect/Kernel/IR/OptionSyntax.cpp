//===- OptionSyntax.cpp - `name(value)` clauses and flags -----------------===//

#include "OptionSyntax.h"

#include "kiln/Support/Spelling.h"
#include "mlir/IR/Builders.h"

#include <charconv>
#include <cmath>

using namespace mlir;

namespace kiln::kernel {

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

std::string formatNumber(float value) {
  std::array<char, 32> buffer;
  char *end = std::to_chars(buffer.begin(), buffer.end(), value).ptr;
  auto [digits, exponent] =
      StringRef(buffer.data(), end - buffer.data()).split('e');
  std::string text = digits.str();
  if (std::isfinite(value) && !digits.contains('.'))
    text += ".0";
  if (!exponent.empty())
    text +=
        (exponent.front() == '-' ? "e-" : "e") + exponent.ltrim("+-0").str();
  return text;
}

/// MLIR's lexer splits `1e-6` into four tokens. So this reads the number from
/// the source text, and then steps over whatever tokens it is made of.
static ParseResult parseNumber(AsmParser &parser, float &value) {
  SMLoc loc = parser.getCurrentLocation();
  const char *begin = loc.getPointer();
  const char *end = begin;
  while (llvm::isAlnum(*end) || *end == '.' || *end == '+' || *end == '-')
    ++end;
  std::from_chars_result read =
      std::from_chars(begin + (*begin == '+'), end, value);
  if (read.ec != std::errc() || read.ptr != end || !std::isfinite(value))
    return parser.emitError(loc, "expected a finite number in the range of "
                                 "f32, such as 1.0e-6");

  while (parser.getCurrentLocation().getPointer() < end) {
    StringRef rest(parser.getCurrentLocation().getPointer(),
                   end - parser.getCurrentLocation().getPointer());
    StringRef exponent;
    double real = 0;
    APInt integer;
    if (succeeded(parser.parseOptionalMinus()) ||
        succeeded(parser.parseOptionalPlus()) ||
        succeeded(parser.parseOptionalKeyword(&exponent)))
      continue;
    if (rest.contains('.') ? parser.parseFloat(real)
                           : parser.parseInteger(integer))
      return failure();
  }
  return success();
}

static ParseResult parseSide(AsmParser &parser, int64_t &side) {
  if (succeeded(parser.parseOptionalKeyword("all"))) {
    side = Block::kAll;
    return success();
  }
  SMLoc loc = parser.getCurrentLocation();
  OptionalParseResult result = parser.parseOptionalInteger(side);
  if (result.has_value() && failed(*result))
    return failure();
  if (!result.has_value() || side < 0)
    return parser.emitError(
        loc, "a side of a block is 1, 16, a multiple of 32 or all");
  return success();
}

ParseResult parseSides(AsmParser &parser, BlockAttr &block) {
  SMLoc loc = parser.getCurrentLocation();
  Block sides;
  if (parseSide(parser, sides.rows) || parser.parseComma() ||
      parseSide(parser, sides.columns))
    return failure();
  block = parser.getChecked<BlockAttr>(loc, parser.getContext(), sides);
  return success(block != nullptr);
}

std::string formatSides(Block block) {
  auto format = [](int64_t side) {
    return side == Block::kAll ? "all" : std::to_string(side);
  };
  return format(block.rows) + ", " + format(block.columns);
}

static Attribute parseValue(AsmParser &parser, const Option &option) {
  Builder &builder = parser.getBuilder();
  if (option.kind == Option::Number) {
    float number = 0;
    return parseNumber(parser, number) ? nullptr
                                       : builder.getF32FloatAttr(number);
  }
  if (option.kind == Option::Count) {
    int64_t count = 0;
    return parser.parseInteger(count) ? nullptr
                                      : builder.getI64IntegerAttr(count);
  }
  if (option.kind == Option::Counts) {
    std::array<int64_t, 2> counts = {};
    if (parser.parseInteger(counts[0]) || parser.parseComma() ||
        parser.parseInteger(counts[1]))
      return nullptr;
    return builder.getDenseI64ArrayAttr(counts);
  }
  if (option.kind == Option::Sides) {
    BlockAttr block;
    return parseSides(parser, block) ? nullptr : block;
  }
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<StringRef> words(option.words.begin(), option.words.end());
  StringRef word;
  if (succeeded(parser.parseOptionalKeyword(&word)) &&
      llvm::is_contained(words, word))
    return builder.getStringAttr(word);
  parser.emitError(loc) << "unknown " << option.name << " '" << word << "'; "
                        << suggest(word, words);
  return nullptr;
}

static std::string formatValue(const Option &option, Attribute value) {
  if (option.kind == Option::Number)
    return formatNumber(cast<FloatAttr>(value).getValue().convertToFloat());
  if (option.kind == Option::Count)
    return std::to_string(cast<IntegerAttr>(value).getInt());
  if (auto counts = dyn_cast<DenseI64ArrayAttr>(value))
    return std::to_string(counts[0]) + ", " + std::to_string(counts[1]);
  if (option.kind == Option::Sides)
    return formatSides(cast<BlockAttr>(value).getValue());
  return cast<StringAttr>(value).str();
}

//===----------------------------------------------------------------------===//
// Lists of options
//===----------------------------------------------------------------------===//

ParseResult
parseOptions(AsmParser &parser, ArrayRef<Option> options, NamedAttrList &values,
             function_ref<ParseResult(const Option &)> parseOperand) {
  SMLoc start = parser.getCurrentLocation();
  SmallVector<StringRef> seen;
  StringRef name;
  for (SMLoc loc = start; succeeded(parser.parseOptionalKeyword(&name));
       loc = parser.getCurrentLocation()) {
    const Option *option = llvm::find_if(
        options, [&](const Option &option) { return option.name == name; });
    if (option == options.end())
      return parser.emitError(loc)
             << "has no option '" << name << "'; "
             << suggest(name, llvm::map_to_vector(options, [](const Option &o) {
                          return o.name;
                        }));
    if (llvm::is_contained(seen, name))
      return parser.emitError(loc) << "has '" << name << "' twice; keep one";
    seen.push_back(name);

    if (option->kind == Option::Flag) {
      values.set(name, parser.getBuilder().getUnitAttr());
      if (succeeded(parser.parseOptionalLParen()))
        return parser.emitError(loc)
               << "takes '" << name << "' as a flag, with no value";
      continue;
    }
    if (parser.parseOptionalLParen()) {
      if (option->kind != Option::Mode)
        return parser.emitError(loc) << "takes '" << name << "' with its value "
                                     << "in parentheses: " << name << "(...)";
      values.set(name, parser.getBuilder().getUnitAttr());
      continue;
    }
    if (option->kind == Option::Operand) {
      if (parseOperand(*option))
        return failure();
    } else if (Attribute value = parseValue(parser, *option)) {
      values.set(name, value);
    } else {
      return failure();
    }
    if (parser.parseRParen())
      return failure();
  }
  if (succeeded(parser.parseOptionalComma()))
    return parser.emitError(start, "takes its options after all operands, "
                                   "with no commas between them");
  for (const Option &option : options)
    if (!option.example.empty() && !llvm::is_contained(seen, option.name))
      return parser.emitError(start) << "needs the option '" << option.name
                                     << "', as in " << option.example;
  return success();
}

void printOptions(AsmPrinter &printer, ArrayRef<Option> options,
                  const NamedAttrList &values, bool leadingSpace) {
  for (const Option &option : options) {
    Attribute value = values.get(option.name);
    if (!value || option.kind == Option::Operand)
      continue;
    printer << (std::exchange(leadingSpace, true) ? " " : "") << option.name;
    if (!isa<UnitAttr>(value))
      printer << '(' << formatValue(option, value) << ')';
  }
}

//===----------------------------------------------------------------------===//
// Recipes and activations
//===----------------------------------------------------------------------===//

static void takeNumber(NamedAttrList &values, StringRef name, float &number) {
  if (Attribute value = values.erase(name))
    number = cast<FloatAttr>(value).getValue().convertToFloat();
}

template <typename Enum>
static bool takeWord(NamedAttrList &values, StringRef name,
                     ArrayRef<const char *> words, Enum &result) {
  Attribute value = values.erase(name);
  if (auto word = dyn_cast_or_null<StringAttr>(value))
    result = Enum(llvm::find(words, word.getValue()) - words.begin());
  return value != nullptr;
}

ArrayRef<Option> getRecipeOptions() {
  static constexpr std::array kRoundings = {"bf16"};
  static const Option kOptions[] = {
      {"formula", Option::Word, "", kFormulaNames},
      {"floor", Option::Number},
      {"cap", Option::Number},
      {"pow2", Option::Mode, "", kPowerRuleNames},
      {"scale_rounding", Option::Word, "", kRoundings},
      {"inverse_max", Option::Flag},
      {"min_scale", Option::Number},
      {"inverse_global", Option::Flag},
      {"round_steps", Option::Flag}};
  return kOptions;
}

RecipeAttr takeRecipe(AsmParser &parser, SMLoc loc, NamedAttrList &values) {
  Recipe recipe;
  bool hasFormula = takeWord(values, "formula", kFormulaNames, recipe.formula);
  takeNumber(values, "floor", recipe.floor);
  takeNumber(values, "cap", recipe.cap);
  recipe.pow2 = takeWord(values, "pow2", kPowerRuleNames, recipe.powerRule);
  recipe.roundScaleToBF16 = values.erase("scale_rounding") != nullptr;
  recipe.inverseMax = values.erase("inverse_max") != nullptr;
  takeNumber(values, "min_scale", recipe.minScale);
  recipe.inverseGlobal = values.erase("inverse_global") != nullptr;
  recipe.roundSteps = values.erase("round_steps") != nullptr;
  if (recipe.pow2 && hasFormula) {
    parser.emitError(loc, "takes pow2 or a formula, not both: with a power of "
                          "two for a scale, all formulas give the same codes");
    return nullptr;
  }
  if (recipe.pow2)
    recipe.formula = Formula::Divide;
  return parser.getChecked<RecipeAttr>(loc, parser.getContext(), recipe);
}

void spellOut(RecipeAttr attr, NamedAttrList &values, const Recipe &defaults) {
  Builder builder(attr.getContext());
  const Recipe recipe = attr.getValue();
  if (recipe.powerRule != defaults.powerRule)
    values.set("pow2", builder.getStringAttr(
                           kPowerRuleNames[size_t(recipe.powerRule)]));
  else if (recipe.pow2)
    values.set("pow2", builder.getUnitAttr());
  else if (recipe.formula != defaults.formula)
    values.set("formula",
               builder.getStringAttr(kFormulaNames[size_t(recipe.formula)]));
  if (recipe.floor != defaults.floor)
    values.set("floor", builder.getF32FloatAttr(recipe.floor));
  if (recipe.cap != defaults.cap)
    values.set("cap", builder.getF32FloatAttr(recipe.cap));
  if (recipe.roundScaleToBF16)
    values.set("scale_rounding", builder.getStringAttr("bf16"));
  if (recipe.inverseMax)
    values.set("inverse_max", builder.getUnitAttr());
  if (recipe.minScale != defaults.minScale)
    values.set("min_scale", builder.getF32FloatAttr(recipe.minScale));
  if (recipe.inverseGlobal)
    values.set("inverse_global", builder.getUnitAttr());
  if (recipe.roundSteps)
    values.set("round_steps", builder.getUnitAttr());
}

ArrayRef<Option> getActivationOptions() {
  static const Option kOptions[] = {
      {"activation", Option::Word, "activation(silu)", kActivationNames},
      {"limit", Option::Number},
      {"alpha", Option::Number},
      {"up_offset", Option::Number},
      {"round_activation", Option::Flag}};
  return kOptions;
}

ActivationAttr takeActivation(AsmParser &parser, SMLoc loc,
                              NamedAttrList &values) {
  Activation activation;
  takeWord(values, "activation", kActivationNames, activation.kind);
  takeNumber(values, "limit", activation.limit);
  takeNumber(values, "alpha", activation.alpha);
  takeNumber(values, "up_offset", activation.upOffset);
  activation.roundActivation = values.erase("round_activation") != nullptr;
  return parser.getChecked<ActivationAttr>(loc, parser.getContext(),
                                           activation);
}

void spellOut(ActivationAttr attr, NamedAttrList &values) {
  Builder builder(attr.getContext());
  const Activation activation = attr.getValue(), defaults;
  values.set("activation",
             builder.getStringAttr(kActivationNames[size_t(activation.kind)]));
  if (activation.hasLimit())
    values.set("limit", builder.getF32FloatAttr(activation.limit));
  if (activation.alpha != defaults.alpha)
    values.set("alpha", builder.getF32FloatAttr(activation.alpha));
  if (activation.upOffset != defaults.upOffset)
    values.set("up_offset", builder.getF32FloatAttr(activation.upOffset));
  if (activation.roundActivation)
    values.set("round_activation", builder.getUnitAttr());
}

} // namespace kiln::kernel
