//===- Format.h - How a GEMM's operand is encoded -------------------------===//
//
// A format is data that comes from the program's types and blocks. The sizes of
// a stage, and with them legality and cost, follow from it.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_SCHEDULE_FORMAT_H
#define KILN_SCHEDULE_FORMAT_H

#include "kiln/Layout/Layout.h"
#include "kiln/Support/ElementType.h"

namespace kiln {

/// The side of a block that covers its whole dimension.
constexpr int64_t kAll = -1;

/// Whether each line of a buffer starts on 16 bytes, as TMA needs.
enum class LineAlignment : uint8_t { Never, InAlignedCalls, Always };

/// When, and to which sums, an operand's scales apply.
enum class Scaling : uint8_t {
  None,
  /// They span all of K, so the epilogue applies them.
  AfterSum,
  /// In each block of K, every row or column of sums has its own, or shares it
  /// with fewer lines than a tile may have.
  ByLine,
  /// In each block of K, one serves many rows or columns.
  ByBlock
};

/// A line is a row of the left operand, or a column of a right one.
struct Scales {
  /// The lines, and the elements along K, that share a scale.
  Pair block;
  int64_t bits = 32;
  bool isKMajor = false;
  LineAlignment alignment = LineAlignment::Never;

  bool operator==(const Scales &) const = default;
};

/// Scales or zero points that a decoder looks up: one for each block.
struct GroupTable {
  ElementType type;
  bool isKMajor = true;
  bool isArranged = false;

  bool operator==(const GroupTable &) const = default;
};

/// How a weight's codes become 16-bit floats, before the tensor cores see them.
struct Encoding {
  ElementType code;
  /// Of the floats.
  ElementType weight;
  /// The lines, and the elements along K, that share a scale.
  Pair block;
  GroupTable scales;
  std::optional<GroupTable> zeros = {};
  bool hasGlobalScale = false;
  /// Whether the codes are.
  bool isArranged = false;

  bool operator==(const Encoding &) const = default;
};

struct Format {
  /// Of one code.
  int64_t bits;
  /// Those that apply to sums.
  std::optional<Scales> scales = {};
  /// Absent if the tensor cores take the codes as they are.
  std::optional<Encoding> encoding = {};

  Scaling getScaling() const {
    if (!scales)
      return Scaling::None;
    if (scales->block[1] == kAll)
      return Scaling::AfterSum;
    return scales->block[0] == kAll || scales->block[0] >= 128
               ? Scaling::ByBlock
               : Scaling::ByLine;
  }
  bool hasScalesAlongK() const { return getScaling() > Scaling::AfterSum; }

  /// How the scales lie best for the left (0) or a right (1) operand. A stage
  /// takes many lines' scales of one block of K, so those lie together. Of the
  /// weights' square blocks it takes one, and the next stage its neighbour.
  bool wantsKMajorScales(int side) const {
    return side == 1 && getScaling() != Scaling::ByLine;
  }
  bool operator==(const Format &) const = default;
};

} // namespace kiln

#endif // KILN_SCHEDULE_FORMAT_H
