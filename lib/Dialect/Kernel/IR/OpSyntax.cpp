//===- OpSyntax.cpp - How the ops are written -----------------------------===//
//
// All ops share one form, and each is a row of the table below:
//
//   operand [scale(%s) block(r, c)], ...  options  attr-dict : function-type
//
//===----------------------------------------------------------------------===//

#include "OptionSyntax.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace kiln::kernel {
namespace {

/// An operand between commas.
struct Slot {
  StringRef name;
  bool optional = false;
  /// Not empty if `scale(%s) block(r, c)` may follow: the block's attribute.
  StringRef blockAttr = {};
};

struct Syntax {
  SmallVector<Slot> slots;
  SmallVector<Option> options = {};
  /// Whether the options of an `activation` and of a `recipe` attribute come
  /// before and after `options`.
  bool hasActivation = false;
  bool hasRecipe = false;
  /// The numbers of results that the op may have; empty for any.
  SmallVector<unsigned, 2> resultCounts = {1};
  /// Whether the last slot takes any number of operands.
  bool isVariadic = false;

  SmallVector<Option> getAllOptions() const {
    SmallVector<Option> all;
    if (hasActivation)
      llvm::append_range(all, getActivationOptions());
    llvm::append_range(all, options);
    if (hasRecipe)
      llvm::append_range(all, getRecipeOptions());
    return all;
  }

  /// The options that name an operand, such as `bias(%b)`. They come first, in
  /// the order of the op's operands.
  ArrayRef<Option> getNamedOperands() const {
    return ArrayRef(options).take_while(
        [](const Option &option) { return option.kind == Option::Operand; });
  }

  /// "%x[, %w]"
  std::string getUsage() const {
    std::string usage;
    for (const Slot &slot : slots) {
      std::string text = (usage.empty() ? "%" : ", %") + slot.name.str();
      usage += slot.optional ? "[" + text + "]" : text;
    }
    return usage;
  }
};

constexpr std::array kStaticFormulas = {"divide", "reciprocal"};
const Option kBias{"bias", Option::Operand};
const Option kZero{"zero", Option::Operand};
const Option kGlobal{"global", Option::Operand};
const Option kEps{"eps", Option::Number, "eps(1.0e-6)"};
const Option kUnusedEps{"eps", Option::Number};
const Option kOffset{"offset", Option::Number};
const Option kGroup{"group", Option::Count};
const Option kRoundBeforeWeight{"round_before_weight", Option::Flag};
const Option kBlock{"block", Option::Sides, "block(1, 128)"};
const Option kActivationBlock{"activation_block", Option::Sides};
const Option kFastAccum{"fast_accum", Option::Flag};
const Option kStaticFormula{"formula", Option::Word, "", kStaticFormulas};

const Syntax kRmsNorm{
    .slots = {{"x"}, {"w", true}},
    .options = {kBias, kEps, kOffset, kGroup, kRoundBeforeWeight},
    .resultCounts = {1, 2}};
const Syntax kLayerNorm{.slots = {{"x"}, {"w", true}},
                        .options = {kBias, kEps},
                        .resultCounts = {1, 3}};
const Syntax kGatedAct{.slots = {{"gate"}, {"up"}}, .hasActivation = true};
const Syntax kGatedMlp{.slots = {{"x"},
                                 {"w_gate", false, "gate_block"},
                                 {"w_up", false, "up_block"},
                                 {"w_down", true, "down_block"}},
                       .options = {kActivationBlock, kFastAccum},
                       .hasActivation = true,
                       .hasRecipe = true};
const Syntax kQuantize{.slots = {{"x"}},
                       .options = {kGlobal, kBlock},
                       .hasRecipe = true,
                       .resultCounts = {2, 3}};
const Syntax kQuantizeStatic{.slots = {{"x"}, {"scale"}},
                             .options = {kStaticFormula}};
const Syntax kDequantize{.slots = {{"q"}, {"s"}},
                         .options = {kZero, kGlobal, kBlock}};
const Syntax kMatmul{.slots = {{"a"}, {"b"}}};
const Syntax kScaledMatmul{
    .slots = {{"a", false, "lhs_block"}, {"b", false, "rhs_block"}},
    .options = {kFastAccum}};
const Syntax kUnary{.slots = {{"x"}}};
const Syntax kSumRows{.slots = {{"x"}}, .options = {kGroup}};
const Syntax kRmsNormBackward{
    .slots = {{"dy"}, {"x"}, {"w", true}, {"rstd"}},
    .options = {kBias, kUnusedEps, kOffset, kGroup, kRoundBeforeWeight},
    .resultCounts = {1, 2}};
const Syntax kLayerNormBackward{
    .slots = {{"dy"}, {"x"}, {"w", true}, {"mean"}, {"rstd"}},
    .options = {kBias, kUnusedEps},
    .resultCounts = {1, 2}};
const Syntax kGatedActBackward{.slots = {{"dy"}, {"gate"}, {"up"}},
                               .hasActivation = true,
                               .resultCounts = {2}};
const Syntax kRoute{
    .slots = {{"logits"}},
    .options = {kBias,
                {"top", Option::Count, "top(8)"},
                {"score", Option::Word, "score(softmax)", kScoreNames},
                {"groups", Option::Counts},
                {"normalize", Option::Flag},
                {"times", Option::Number}},
    .resultCounts = {2}};

const Option kInterleaved{"interleaved", Option::Flag};
const Option kKind{"kind", Option::Word, "kind(silu)", kActivationNames};
const Option kAlpha{"alpha", Option::Number};
const Syntax kSplit{
    .slots = {{"x"}}, .options = {kInterleaved}, .resultCounts = {}};
const Syntax kConcat{.slots = {{"a"}}, .isVariadic = true};
const Syntax kActivation{.slots = {{"x"}}, .options = {kKind, kAlpha}};
const Syntax kActivationBackward{.slots = {{"dy"}, {"x"}},
                                 .options = {kKind, kAlpha}};
const Syntax kRope{.slots = {{"x"}, {"table"}, {"positions"}},
                   .options = {{"head", Option::Count, "head(128)"},
                               kInterleaved,
                               {"round_products", Option::Flag}}};
const Syntax kCacheWrite{.slots = {{"x"}, {"v", true}, {"cache"}, {"slots"}},
                         .options = {{"heads_first", Option::Flag}}};

constexpr StringLiteral kSegmentSizes = "operandSegmentSizes";

/// The operands in the order of the function type, and which are present.
struct Operands {
  SmallVector<OpAsmParser::UnresolvedOperand> values;
  SmallVector<int32_t> segments;
  /// The options as they were written.
  NamedAttrList options;
};

} // namespace

static ParseResult parseScale(OpAsmParser &parser, const Slot &slot,
                              Operands &operands, NamedAttrList &attributes) {
  BlockAttr block;
  if (parser.parseLParen() ||
      parser.parseOperand(operands.values.emplace_back()) ||
      parser.parseRParen() ||
      parser.parseKeyword("block",
                          " after scale(...), as in block(128, 128)") ||
      parser.parseLParen() || parseSides(parser, block) || parser.parseRParen())
    return failure();
  attributes.set(slot.blockAttr, block);
  return success();
}

static ParseResult parseSlots(OpAsmParser &parser, const Syntax &syntax,
                              OperationState &state, Operands &operands) {
  SMLoc loc = parser.getCurrentLocation();
  auto refuse = [&] {
    return parser.emitError(loc) << "takes the operands " << syntax.getUsage()
                                 << ", then its options without commas";
  };
  // Only their number tells whether an operand in the middle was left out.
  bool mayEndEarly = false;
  for (const Slot &slot : syntax.slots) {
    bool present =
        operands.values.empty() || succeeded(parser.parseOptionalComma());
    mayEndEarly |= slot.optional;
    if (!present && !std::exchange(mayEndEarly, false))
      return refuse();
    if (present) {
      OptionalParseResult operand =
          parser.parseOptionalOperand(operands.values.emplace_back());
      if (!operand.has_value())
        return refuse();
      if (failed(*operand))
        return failure();
    }
    operands.segments.push_back(present);
    if (slot.blockAttr.empty())
      continue;

    bool scaled = present && succeeded(parser.parseOptionalKeyword("scale"));
    if (!scaled && !state.name.hasTrait<OpTrait::AttrSizedOperandSegments>())
      return parser.emitError(parser.getCurrentLocation())
             << "needs scale(%s) block(r, c) after each operand";
    if (scaled && parseScale(parser, slot, operands, state.attributes))
      return failure();
    operands.segments.push_back(scaled);
  }
  while (succeeded(parser.parseOptionalComma())) {
    if (!syntax.isVariadic)
      return refuse();
    if (parser.parseOperand(operands.values.emplace_back()))
      return failure();
  }
  return success();
}

static ParseResult parseOp(OpAsmParser &parser, OperationState &state,
                           const Syntax &syntax, Operands &operands) {
  if (parseSlots(parser, syntax, state, operands))
    return failure();

  SMLoc loc = parser.getCurrentLocation();
  llvm::SmallDenseMap<StringRef, OpAsmParser::UnresolvedOperand> named;
  NamedAttrList &attributes = state.attributes;
  if (parseOptions(parser, syntax.getAllOptions(), attributes,
                   [&](const Option &option) {
                     return parser.parseOperand(named[option.name]);
                   }))
    return failure();
  operands.options = attributes;
  for (const Option &option : syntax.getNamedOperands()) {
    operands.segments.push_back(named.contains(option.name));
    if (operands.segments.back())
      operands.values.push_back(named[option.name]);
  }
  if (syntax.hasActivation) {
    ActivationAttr activation = takeActivation(parser, loc, attributes);
    if (!activation)
      return failure();
    attributes.set("activation", activation);
  }
  if (syntax.hasRecipe) {
    RecipeAttr recipe = takeRecipe(parser, loc, attributes);
    if (!recipe)
      return failure();
    attributes.set("recipe", recipe);
  }
  if (state.name.hasTrait<OpTrait::AttrSizedOperandSegments>())
    attributes.set(kSegmentSizes,
                   parser.getBuilder().getDenseI32ArrayAttr(operands.segments));

  loc = parser.getCurrentLocation();
  NamedAttrList extra;
  if (parser.parseOptionalAttrDict(extra))
    return failure();
  for (NamedAttribute attribute : extra) {
    if (!attribute.getName().strref().contains('.'))
      return parser.emitError(loc)
             << "takes its options as name(value), not in braces; found '"
             << attribute.getName().strref() << "'";
    attributes.push_back(attribute);
  }

  loc = parser.getCurrentLocation();
  Type type;
  if (parser.parseColonType(type))
    return failure();
  auto signature = dyn_cast<FunctionType>(type);
  if (!signature)
    return parser.emitError(loc, "ends in a function type, as in ': (operand "
                                 "types) -> result types'");
  if (!syntax.resultCounts.empty() &&
      !llvm::is_contained(syntax.resultCounts, signature.getNumResults())) {
    InFlightDiagnostic error = parser.emitError(loc, "has ");
    llvm::interleave(syntax.resultCounts, error, " or ");
    return error << " result(s), but its type lists "
                 << signature.getNumResults();
  }
  state.addTypes(signature.getResults());
  return parser.resolveOperands(operands.values, signature.getInputs(), loc,
                                state.operands);
}

static ParseResult parseOp(OpAsmParser &parser, OperationState &state,
                           const Syntax &syntax) {
  Operands operands;
  return parseOp(parser, state, syntax, operands);
}

static void printOp(OpAsmPrinter &printer, Operation *op, const Syntax &syntax,
                    NamedAttrList values = {}, const Recipe &defaults = {}) {
  values.append(op->getAttrDictionary());
  auto segments = cast_or_null<DenseI32ArrayAttr>(values.get(kSegmentSizes));
  unsigned segment = 0, operand = 0;
  auto next = [&]() -> Value {
    bool present =
        segments ? segments[segment++] : operand < op->getNumOperands();
    return present ? op->getOperand(operand++) : nullptr;
  };
  llvm::ListSeparator comma(",");
  for (const Slot &slot : syntax.slots) {
    if (Value value = next())
      printer << StringRef(comma) << ' ' << value;
    if (Value scale = slot.blockAttr.empty() ? nullptr : next())
      printer << " scale(" << scale << ") block("
              << formatSides(
                     cast<BlockAttr>(values.get(slot.blockAttr)).getValue())
              << ')';
  }
  while (syntax.isVariadic && operand < op->getNumOperands())
    printer << ", " << next();
  for (const Option &option : syntax.getNamedOperands())
    if (Value value = next())
      printer << ' ' << option.name << '(' << value << ')';

  if (syntax.hasActivation)
    spellOut(cast<ActivationAttr>(values.erase("activation")), values);
  if (auto recipe = dyn_cast_or_null<RecipeAttr>(values.erase("recipe")))
    spellOut(recipe, values, defaults);
  printOptions(printer, syntax.getAllOptions(), values, /*leadingSpace=*/true);
  printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
  printer << " : ";
  printer.printFunctionalType(op);
}

#define KILN_OP_SYNTAX(Op, syntax)                                             \
  ParseResult Op::parse(OpAsmParser &parser, OperationState &state) {          \
    return parseOp(parser, state, syntax);                                     \
  }                                                                            \
  void Op::print(OpAsmPrinter &printer) { printOp(printer, *this, syntax); }

KILN_OP_SYNTAX(RmsNormOp, kRmsNorm)
KILN_OP_SYNTAX(LayerNormOp, kLayerNorm)
KILN_OP_SYNTAX(GatedActOp, kGatedAct)
KILN_OP_SYNTAX(GatedMlpOp, kGatedMlp)
KILN_OP_SYNTAX(MatmulOp, kMatmul)
KILN_OP_SYNTAX(ScaledMatmulOp, kScaledMatmul)
KILN_OP_SYNTAX(TransposeOp, kUnary)
KILN_OP_SYNTAX(BroadcastOp, kUnary)
KILN_OP_SYNTAX(SumRowsOp, kSumRows)
KILN_OP_SYNTAX(RouteOp, kRoute)
KILN_OP_SYNTAX(GatedActBackwardOp, kGatedActBackward)
KILN_OP_SYNTAX(SplitOp, kSplit)
KILN_OP_SYNTAX(ConcatOp, kConcat)
KILN_OP_SYNTAX(RopeOp, kRope)
KILN_OP_SYNTAX(CacheWriteOp, kCacheWrite)

#undef KILN_OP_SYNTAX

/// A narrow scale saturates or may be 0, so its amax needs no floor.
static Recipe getDefaultRecipe(Type scales) {
  return getElementTypeOrSelf(scales).isF32() ? Recipe() : Recipe{.floor = 0};
}

ParseResult QuantizeOp::parse(OpAsmParser &parser, OperationState &state) {
  Operands operands;
  if (parseOp(parser, state, kQuantize, operands))
    return failure();
  Recipe recipe = cast<RecipeAttr>(state.attributes.get("recipe")).getValue();
  if (!operands.options.get("floor"))
    recipe.floor = getDefaultRecipe(state.types[1]).floor;
  state.attributes.set("recipe", RecipeAttr::get(state.getContext(), recipe));
  return success();
}

void QuantizeOp::print(OpAsmPrinter &printer) {
  printOp(printer, *this, kQuantize, {},
          getDefaultRecipe(getScales().getType()));
}

ParseResult DequantizeOp::parse(OpAsmParser &parser, OperationState &state) {
  SMLoc loc = parser.getCurrentLocation();
  Operands operands;
  if (parseOp(parser, state, kDequantize, operands))
    return failure();
  bool hasZero = operands.segments[2], hasGlobal = operands.segments[3];
  if (hasZero && !getElementTypeOrSelf(state.operands[2]).isInteger())
    return parser.emitError(loc, "takes zero points of ui4 or i8, not ")
           << state.operands[2].getType();
  if (hasGlobal && getElementTypeOrSelf(state.operands.back()).isInteger())
    return parser.emitError(loc, "takes a global scale of bf16, f16 or f32, "
                                 "not ")
           << state.operands.back().getType();
  return success();
}

void DequantizeOp::print(OpAsmPrinter &printer) {
  NamedAttrList values;
  values.set(kSegmentSizes,
             DenseI32ArrayAttr::get(getContext(), {1, 1, getZero() != nullptr,
                                                   getGlobal() != nullptr}));
  printOp(printer, *this, kDequantize, values);
}

/// An activation by itself has `kind` where a gated one has `activation`.
static ParseResult parseUngated(OpAsmParser &parser, OperationState &state,
                                const Syntax &syntax) {
  SMLoc loc = parser.getCurrentLocation();
  if (parseOp(parser, state, syntax))
    return failure();
  state.attributes.set("activation", state.attributes.erase(kKind.name));
  ActivationAttr activation = takeActivation(parser, loc, state.attributes);
  if (activation)
    state.attributes.set("activation", activation);
  return success(activation != nullptr);
}

template <typename Op>
static void printUngated(OpAsmPrinter &printer, Op op, const Syntax &syntax) {
  NamedAttrList values;
  spellOut(op.getActivationAttr(), values);
  values.set(kKind.name, values.erase("activation"));
  printOp(printer, op, syntax, values);
}

ParseResult ActivationOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseUngated(parser, state, kActivation);
}

void ActivationOp::print(OpAsmPrinter &printer) {
  printUngated(printer, *this, kActivation);
}

ParseResult ActivationBackwardOp::parse(OpAsmParser &parser,
                                        OperationState &state) {
  return parseUngated(parser, state, kActivationBackward);
}

void ActivationBackwardOp::print(OpAsmPrinter &printer) {
  printUngated(printer, *this, kActivationBackward);
}

ParseResult QuantizeStaticOp::parse(OpAsmParser &parser,
                                    OperationState &state) {
  if (parseOp(parser, state, kQuantizeStatic))
    return failure();
  auto formula = cast_or_null<StringAttr>(state.attributes.erase("formula"));
  if (formula && formula == "reciprocal")
    state.addAttribute("reciprocal", parser.getBuilder().getUnitAttr());
  return success();
}

void QuantizeStaticOp::print(OpAsmPrinter &printer) {
  NamedAttrList values;
  if (getReciprocal())
    values.set("formula", StringAttr::get(getContext(), "reciprocal"));
  printOp(printer, *this, kQuantizeStatic, values);
}

/// Drops the options of the forward op that do not bear on its gradients.
static ParseResult parseNormBackward(OpAsmParser &parser, OperationState &state,
                                     const Syntax &syntax) {
  Operands operands;
  if (parseOp(parser, state, syntax, operands))
    return failure();
  state.attributes.erase(kUnusedEps.name);
  state.attributes.erase(kRoundBeforeWeight.name);
  state.operands.pop_back_n(/*the bias, if any*/ operands.segments.back());
  return success();
}

ParseResult RmsNormBackwardOp::parse(OpAsmParser &parser,
                                     OperationState &state) {
  return parseNormBackward(parser, state, kRmsNormBackward);
}

void RmsNormBackwardOp::print(OpAsmPrinter &printer) {
  printOp(printer, *this, kRmsNormBackward);
}

ParseResult LayerNormBackwardOp::parse(OpAsmParser &parser,
                                       OperationState &state) {
  return parseNormBackward(parser, state, kLayerNormBackward);
}

void LayerNormBackwardOp::print(OpAsmPrinter &printer) {
  printOp(printer, *this, kLayerNormBackward);
}

} // namespace kiln::kernel
