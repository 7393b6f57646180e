//===- OptionSyntax.h - `name(value)` clauses and flags -------------------===//
//
// Ops and attributes list their options in tables. One parser turns text into
// named attributes, in any order, and one printer turns them back:
//
//   pow2 floor(1e-4)   <->   {floor = 1.0e-4 : f32, pow2}
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_DIALECT_KERNEL_IR_OPTIONSYNTAX_H
#define KILN_LIB_DIALECT_KERNEL_IR_OPTIONSYNTAX_H

#include "kiln/Dialect/Kernel/IR/KernelAttrs.h"
#include "mlir/IR/OpImplementation.h"

namespace kiln::kernel {

struct Option {
  enum Kind {
    Flag,   ///< `pow2`, as a UnitAttr
    Number, ///< `eps(1e-6)`, as an f32 FloatAttr
    Count,  ///< `group(128)`, as an i64 IntegerAttr
    Counts, ///< `groups(8, 4)`, as a DenseI64ArrayAttr of two
    Sides,  ///< `block(1, all)`, as a BlockAttr
    Word,   ///< `formula(divide)`, as a StringAttr that is one of `words`
    Mode,   ///< `pow2` or `pow2(floor)`: a Flag, or a Word
    Operand ///< `bias(%b)`, which the op reads and prints itself
  };

  llvm::StringRef name;
  Kind kind;
  /// Not empty if the option is required: how one might write it.
  llvm::StringRef example = {};
  llvm::ArrayRef<const char *> words = {};
};

/// The options that make up a Recipe, and those that make up an Activation.
llvm::ArrayRef<Option> getRecipeOptions();
llvm::ArrayRef<Option> getActivationOptions();

mlir::ParseResult parseOptions(
    mlir::AsmParser &parser, llvm::ArrayRef<Option> options,
    mlir::NamedAttrList &values,
    llvm::function_ref<mlir::ParseResult(const Option &)> parseOperand =
        nullptr);

/// Prints the options that have a value, with spaces between them.
void printOptions(mlir::AsmPrinter &printer, llvm::ArrayRef<Option> options,
                  const mlir::NamedAttrList &values, bool leadingSpace);

/// `1, all`
mlir::ParseResult parseSides(mlir::AsmParser &parser, BlockAttr &block);
std::string formatSides(Block block);

/// Gathers options into their attribute, and removes them from `values`.
/// Reports at `loc` and returns null if they do not go together.
RecipeAttr takeRecipe(mlir::AsmParser &parser, llvm::SMLoc loc,
                      mlir::NamedAttrList &values);
ActivationAttr takeActivation(mlir::AsmParser &parser, llvm::SMLoc loc,
                              mlir::NamedAttrList &values);

/// The reverse. Options at their defaults are left out.
void spellOut(RecipeAttr recipe, mlir::NamedAttrList &values,
              const Recipe &defaults = {});
void spellOut(ActivationAttr activation, mlir::NamedAttrList &values);

/// The shortest text that reads back as `value`, in MLIR's form: `1.0e-6`.
std::string formatNumber(float value);

} // namespace kiln::kernel

#endif // KILN_LIB_DIALECT_KERNEL_IR_OPTIONSYNTAX_H
