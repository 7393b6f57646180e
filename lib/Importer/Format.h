//===- Format.h - How a checkpoint stores a quantized matrix --------------===//

#ifndef KILN_LIB_IMPORTER_FORMAT_H
#define KILN_LIB_IMPORTER_FORMAT_H

#include "Settings.h"
#include "kiln/Importer/Bindings.h"

#include <functional>

namespace kiln::importer {

/// A side of a block that spans the whole matrix.
constexpr int64_t kAll = 0;

/// One of the tensors of a matrix.
struct Part {
  /// What takes the place of "weight" in its name, the usual spelling first.
  /// Empty if the format has no such part.
  std::vector<StringRef> roles = {};
  /// The types that it may be stored in, the usual one first.
  std::vector<StringRef> storedTypes = {};
  /// What its bits mean, if not what its stored type says.
  std::optional<ElementType> type = {};
  Packing packing = Packing::None;
  /// Whether it is [inputs, outputs]. By default, as the family's weight is.
  std::optional<bool> inputsFirst = {};
  Change change = Change::None;

  explicit operator bool() const { return !roles.empty(); }
};

/// What a GEMM's other operand is quantized to.
struct Activations {
  enum Kind {
    Unquantized,
    /// FP8, with a scale for each `block` columns of a row.
    Dynamic,
    /// FP8, with the checkpoint's scale.
    Static,
    /// Something that Kiln leaves in 16 bits, with a note.
    Other
  };
  Kind kind = Unquantized;
  int64_t block = kAll;
  bool pow2 = false;

  bool operator==(const Activations &) const = default;
};

struct Format {
  std::string name;
  Part codes;
  /// Without scales, the matrix is not quantized.
  Part scales = {}, zeros = {}, global = {};
  /// The inputs and the outputs that share a scale.
  int64_t blockIn = kAll, blockOut = kAll;
  Activations activations = {};
  /// Whether the zero points should all be 8, so that they can be left out.
  bool isSymmetric = false;

  static const Format &getPlain();
};

/// Whether a pattern of a config covers a module, such as
/// "model.layers.0.mlp.up_proj".
using Matcher = std::function<bool(StringRef module)>;

/// All that a config says about formats.
struct Quantization {
  struct Rule {
    Matcher covers;
    /// An index of `formats`.
    size_t format;
  };

  std::vector<Format> formats;
  /// The first that covers a module applies.
  std::vector<Rule> rules;
  std::vector<Matcher> leftOut;
  /// Whether groups may be scattered, which only the tensors can tell.
  bool mayScatter = false;

  /// `spellings` are the names that one module may go by. If its tensors are
  /// known to be quantized, the list of those that are left out does not count.
  const Format &find(ArrayRef<std::string> spellings, bool isQuantized) const;
};

/// `settings` is a `quantization_config`, or the `quantization` of an
/// hf_quant_config.json.
Quantization readQuantization(Settings &settings);

/// Covers what any of the patterns does, and refuses `key` if one is damaged.
/// "re:" begins a regular expression, which must match from the start. Any
/// other pattern is whole parts of a module's name, and may have wildcards.
Matcher makeMatcher(ArrayRef<std::string> patterns, Settings &settings,
                    StringRef key);

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_FORMAT_H
