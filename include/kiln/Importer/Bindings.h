//===- Bindings.h - Where each argument of a model comes from -------------===//
//
// bindings.json says how to make every weight from the checkpoint's tensors,
// with no knowledge of families or formats. docs/imported-files.md defines it.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_IMPORTER_BINDINGS_H
#define KILN_IMPORTER_BINDINGS_H

#include "kiln/Runtime/Packing.h"

#include "llvm/Support/JSON.h"

namespace kiln::importer {

constexpr int64_t kBindingsVersion = 1;
constexpr llvm::StringLiteral kProgramFile = "model.mlir",
                              kBindingsFile = "bindings.json",
                              kWeightsFile = "weights.safetensors";

/// How a stored matrix holds four-bit values.
enum class Packing {
  None,
  /// Along each row, from the lowest nibble.
  Columns,
  /// A 32-bit word holds eight rows, from the lowest nibble.
  Rows,
  /// A 32-bit word holds columns 0, 2, 4, 6, 1, 3, 5, 7.
  Awq
};

/// What happens to each value before it is rounded to the argument's type.
enum class Change { None, PlusOne, Reciprocal };

/// Which stored index each index of an argument takes. A divisor repeats a
/// scale where a shard starts inside its block.
struct Axis {
  int64_t start = 0, step = 1, divisor = 1;

  int64_t operator()(int64_t index) const {
    return (start + index * step) / divisor;
  }
  bool operator==(const Axis &) const = default;
};

/// A part of a stored matrix.
struct Source {
  /// May hold "{layer}" and "{expert}".
  std::string tensor;
  std::string storedType;
  runtime::Shape storedShape;
  /// Whether the first stored dimension counts experts.
  bool stacked = false;
  /// The other dimensions are a matrix with this many rows.
  int64_t storedRows = 1;
  Packing packing = Packing::None;
  /// What the unpacked bits mean.
  ElementType type = ElementType::BF16;
  /// If not empty, the matrix is first quantized to this format of
  /// `--quantize`, and `castPart` picks codes, scales or the global scale.
  std::string cast;
  int64_t castPart = 0;
  /// Whether its rows are the argument's columns.
  bool transposed = false;
  /// By the argument's rows and columns. A vector is one row.
  Axis rows, columns;
  Change change = Change::None;

  bool operator==(const Source &) const = default;
};

/// RoPE's table: row p holds factor·cos(p·f), and then factor·sin(p·f).
struct Rotations {
  std::vector<double> frequencies;
  double factor = 1;
  /// If not 0, this table replaces the previous one of its name in a call that
  /// has such a position or a later one.
  int64_t fromPosition = 0;

  bool operator==(const Rotations &) const = default;
};

/// An argument that is the same on every call.
struct Weight {
  std::string argument;
  /// Its name in the weights file. May hold "{layer}".
  std::string name;
  ElementType type = ElementType::BF16;
  /// A vector, a matrix, or a matrix for each expert.
  runtime::Shape shape;
  runtime::Layout layout;
  int64_t firstExpert = 0;
  /// It has one of these.
  std::optional<Source> source;
  std::optional<Rotations> rotations;

  int64_t getExperts() const { return shape.size() == 3 ? shape[0] : 1; }
  int64_t getRows() const { return shape.size() > 1 ? shape.end()[-2] : 1; }
  int64_t getColumns() const { return shape.back(); }
  bool operator==(const Weight &) const = default;
};

/// An entry, for the layers that have the same function and the same sources.
struct Entry {
  /// As `kernel-run --entry` takes it, such as "mlp".
  std::string name;
  /// In the program, such as "mlp_experts".
  std::string function;
  /// Empty for an entry that belongs to no layer.
  std::vector<int64_t> layers;
  std::vector<Weight> weights;
};

struct Bindings {
  /// An absolute path. Empty if only a config was imported.
  std::string checkpoint;
  /// Tells the weights of one program and rank from those of any other.
  std::string fingerprint;
  /// The family and the sizes, for an engine's attention.
  llvm::json::Object model;
  std::vector<Entry> entries;
  /// What an engine needs that is no entry's argument.
  std::vector<Weight> others;

  /// Errors begin with the file's name.
  static llvm::Expected<Bindings> read(llvm::StringRef folder);
  void print(llvm::raw_ostream &os) const;
  std::string computeFingerprint() const;

  /// The error lists what there is.
  llvm::Expected<const Entry &> find(llvm::StringRef name,
                                     std::optional<int64_t> layer) const;
};

/// Fills in "{layer}" and "{expert}".
std::string expand(llvm::StringRef name, int64_t layer, int64_t expert = 0);

/// `path`, or the program in it if it is a folder that kernel-import wrote.
llvm::Expected<std::string> findProgram(llvm::StringRef path);

std::string inFolder(llvm::StringRef folder, llvm::StringRef file);

} // namespace kiln::importer

#endif // KILN_IMPORTER_BINDINGS_H
