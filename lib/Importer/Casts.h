//===- Casts.h - The formats of --quantize --------------------------------===//

#ifndef KILN_LIB_IMPORTER_CASTS_H
#define KILN_LIB_IMPORTER_CASTS_H

#include "Format.h"
#include "kiln/Runtime/Tensor.h"

namespace kiln::importer {

/// The values of `Source::castPart`.
enum CastPart : int64_t { kCastCodes, kCastScales, kCastGlobal };

/// A `kernel.quantize` of an [outputs, inputs] matrix. Bindings store its name,
/// so a row never changes.
struct Cast {
  StringRef name;
  ElementType codes;
  /// None for the matrix's own 16-bit type.
  std::optional<ElementType> scales;
  int64_t blockOut, blockIn;
  StringRef options;
  Activations activations = {};
  /// If not 0, there is a global scale: the matrix's amax divided by this.
  float globalRange = 0;

  ElementType getScaleType(ElementType matrix) const;
  /// Takes the matrix and any global scale, and gives the codes and the scales.
  std::string writeProgram(const runtime::Tensor &matrix) const;
};

/// Null if there is none of that name.
const Cast *findCast(StringRef name);

/// How many blocks cover `size`.
inline int64_t countBlocks(int64_t size, int64_t block) {
  return block == kAll ? 1 : (size + block - 1) / block;
}

/// "block(128, all)".
std::string formatBlock(int64_t rows, int64_t columns);

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_CASTS_H
