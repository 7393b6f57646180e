//===- KernelAttrs.cpp - Attributes of the kernel dialect -----------------===//

#include "kiln/Dialect/Kernel/IR/KernelAttrs.h"

#include "OptionSyntax.h"
#include "kiln/Support/ElementType.h"
#include "kiln/Support/Spelling.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace kiln::kernel {

// NOLINTBEGIN(readability-identifier-naming): LLVM's hashing looks for this.
static llvm::hash_code hash_value(const Block &block) {
  return llvm::hash_combine(block.rows, block.columns);
}
static llvm::hash_code hash_value(const Recipe &recipe) {
  return llvm::hash_combine(recipe.formula, std::hash<float>()(recipe.floor),
                            std::hash<float>()(recipe.cap));
}
static llvm::hash_code hash_value(const Activation &activation) {
  return llvm::hash_combine(activation.kind,
                            std::hash<float>()(activation.limit),
                            std::hash<float>()(activation.alpha),
                            std::hash<float>()(activation.upOffset));
}
static llvm::hash_code hash_value(const BufferLayout &layout) {
  return llvm::hash_combine(layout.columnMajor, layout.pad, layout.strided);
}
// NOLINTEND(readability-identifier-naming)

} // namespace kiln::kernel

#define GET_ATTRDEF_CLASSES
#include "kiln/Dialect/Kernel/IR/KernelAttrs.cpp.inc"

namespace kiln::kernel {

void KernelDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "kiln/Dialect/Kernel/IR/KernelAttrs.cpp.inc"
      >();
}

using EmitError = function_ref<InFlightDiagnostic()>;

template <typename Attr>
static Attribute parseOptionAttr(AsmParser &parser, ArrayRef<Option> options,
                                 Attr (*take)(AsmParser &, SMLoc,
                                              NamedAttrList &)) {
  SMLoc loc = parser.getCurrentLocation();
  NamedAttrList values;
  if (parser.parseLess() || parseOptions(parser, options, values) ||
      parser.parseGreater())
    return nullptr;
  return take(parser, loc, values);
}

template <typename Attr>
static void printOptionAttr(AsmPrinter &printer, ArrayRef<Option> options,
                            Attr attr) {
  NamedAttrList values;
  spellOut(attr, values);
  printer << '<';
  printOptions(printer, options, values, /*leadingSpace=*/false);
  printer << '>';
}

//===----------------------------------------------------------------------===//
// BlockAttr
//===----------------------------------------------------------------------===//

Attribute BlockAttr::parse(AsmParser &parser, Type) {
  BlockAttr block;
  if (parser.parseLess() || parseSides(parser, block) || parser.parseGreater())
    return nullptr;
  return block;
}

void BlockAttr::print(AsmPrinter &printer) const {
  printer << '<' << formatSides(getValue()) << '>';
}

LogicalResult BlockAttr::verify(EmitError emitError, Block block) {
  for (int64_t side : {block.rows, block.columns})
    if (!llvm::is_contained<int64_t>({1, 16, Block::kAll}, side) &&
        (side < 32 || side % 32 != 0))
      return emitError()
             << "a side of a block is 1, 16, a multiple of 32 or all, not "
             << side;
  return success();
}

//===----------------------------------------------------------------------===//
// RecipeAttr
//===----------------------------------------------------------------------===//

Attribute RecipeAttr::parse(AsmParser &parser, Type) {
  return parseOptionAttr(parser, getRecipeOptions(), takeRecipe);
}

void RecipeAttr::print(AsmPrinter &printer) const {
  printOptionAttr(printer, getRecipeOptions(), *this);
}

LogicalResult RecipeAttr::verify(EmitError emitError, Recipe recipe) {
  if (std::signbit(recipe.floor) || std::signbit(recipe.minScale))
    return emitError() << "floor and min_scale cannot be negative";
  if (recipe.cap < recipe.floor)
    return emitError() << "cap(" << formatNumber(recipe.cap)
                       << ") is below floor(" << formatNumber(recipe.floor)
                       << "); raise the cap or lower the floor";
  if (recipe.pow2 && recipe.roundScaleToBF16)
    return emitError() << "pow2 and scale_rounding(bf16) are two ways to round "
                          "the scale; keep one";
  if (recipe.powerRule != PowerRule::Up && recipe.inverseMax)
    return emitError() << "pow2(" << kPowerRuleNames[size_t(recipe.powerRule)]
                       << ") divides nothing; remove inverse_max";
  if ((recipe.pow2 || recipe.roundScaleToBF16) &&
      recipe.formula != Formula::Divide)
    return emitError() << (recipe.pow2 ? "pow2" : "scale_rounding(bf16)")
                       << " needs formula(divide)";
  return success();
}

//===----------------------------------------------------------------------===//
// ActivationAttr
//===----------------------------------------------------------------------===//

Attribute ActivationAttr::parse(AsmParser &parser, Type) {
  return parseOptionAttr(parser, getActivationOptions(), takeActivation);
}

void ActivationAttr::print(AsmPrinter &printer) const {
  printOptionAttr(printer, getActivationOptions(), *this);
}

LogicalResult ActivationAttr::verify(EmitError emitError,
                                     Activation activation) {
  if (activation.limit <= 0)
    return emitError() << "limit(" << formatNumber(activation.limit)
                       << ") must be positive; leave it out for no limit";
  if (activation.alpha != 1 && activation.kind != ActivationKind::Silu)
    return emitError() << "only activation(silu) takes alpha; remove it";
  return success();
}

//===----------------------------------------------------------------------===//
// LayoutAttr
//===----------------------------------------------------------------------===//

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  BufferLayout layout;
  int orders = 0, leadingDimensions = 0;
  auto parseWord = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef word;
    (void)parser.parseOptionalKeyword(&word);
    if (word == "row_major" || word == "col_major") {
      layout.columnMajor = word == "col_major";
      ++orders;
      return success();
    }
    ++leadingDimensions;
    if (word == "pad")
      return failure(parser.parseEqual() || parser.parseInteger(layout.pad));
    layout.strided = word == "strided";
    layout.swizzled = word == "swizzled";
    layout.arranged = findArranged(word);
    if (layout.swizzled)
      layout.pad = kSwizzledLength;
    else if (layout.arranged == Arranged::Codes)
      layout.pad = kSlabLines;
    else if (!layout.strided && layout.arranged == Arranged::No)
      return parser.emitError(loc)
             << "unknown word '" << word << "' in a layout; "
             << suggest(word,
                        {"row_major", "col_major", "pad", "strided", "swizzled",
                         "arranged_codes", "arranged_scales"});
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseWord))
    return nullptr;
  if (orders != 1 || leadingDimensions > 1) {
    parser.emitError(start, "a layout is row_major or col_major, with at most "
                            "one of 'pad = N', 'strided', 'swizzled', "
                            "'arranged_codes' and 'arranged_scales'");
    return nullptr;
  }
  return parser.getChecked<LayoutAttr>(start, parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  BufferLayout layout = getValue();
  printer << (layout.columnMajor ? "<col_major" : "<row_major");
  if (layout.swizzled)
    printer << ", swizzled";
  else if (layout.arranged != Arranged::No)
    printer << ", " << getName(layout.arranged);
  else if (layout.pad != 1)
    printer << ", pad = " << layout.pad;
  printer << (layout.strided ? ", strided>" : ">");
}

LogicalResult LayoutAttr::verify(EmitError emitError, BufferLayout layout) {
  constexpr int64_t kLargestPad = 65536;
  if (layout.pad < 1 || layout.pad > kLargestPad)
    return emitError() << "pad = " << layout.pad << " is not between 1 and "
                       << kLargestPad;
  if (layout.strided && layout.pad != 1)
    return emitError() << "a layout is padded or strided, not both";
  return success();
}

} // namespace kiln::kernel
