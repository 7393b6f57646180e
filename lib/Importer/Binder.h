//===- Binder.h - From a model's matrices to weights with sources ---------===//

#ifndef KILN_LIB_IMPORTER_BINDER_H
#define KILN_LIB_IMPORTER_BINDER_H

#include "Casts.h"
#include "Checkpoint.h"
#include "Model.h"

#include <bitset>

namespace kiln::importer {

/// `count` indices, from `start` on and `step` apart.
struct Range {
  int64_t start = 0, count = 0, step = 1;
};

/// A stored matrix, whole, or one for each expert.
struct Matrix {
  /// From its layer, as a family names it. A leading "/" is for a whole name.
  std::string name;
  int64_t inputs = 0, outputs = 0;
  bool inputsFirst = false;
  /// 0 unless it belongs to experts.
  int64_t experts = 0;
  /// Quantizers leave routers and the head alone.
  bool staysPlain = false;
  bool hasBias = false;
};

/// The weights of y = x·w + b, for a part of a matrix. Each matrix here is
/// [inputs, outputs].
struct Linear {
  Weight codes;
  std::optional<Weight> scales, zeros, global, inputScale, bias;
  int64_t blockIn = kAll, blockOut = kAll;
  Activations activations;
  /// The bytes of every expert's input scale. Empty if they are not known.
  std::vector<uint8_t> inputScaleBytes;
};

/// Finds the tensors of one layer, and checks them against the config. Without
/// tensors, it takes each to be as its format usually has it.
class Binder {
public:
  Binder(Checkpoint &checkpoint, const Quantization &quantization,
         const Options &options, ElementType type, bool isWrapped,
         Verdict &verdict);

  int64_t layer = 0;
  /// The experts that this rank has.
  Range experts;

  /// Such as "model." or "language_model.model.".
  StringRef getRoot() const { return root; }
  ElementType getType() const { return type; }
  /// Whether there are tensors for it, in any format.
  bool isStored(const Matrix &matrix);
  /// The inputs and the outputs that share a scale, or 1.
  std::pair<int64_t, int64_t> getBlock(const Matrix &matrix);

  /// `argument` names the codes, and begins the names of the other weights.
  Linear bindLinear(const Matrix &matrix, Range inputs, Range outputs,
                    StringRef argument);
  /// Part of a vector of `size` floats, or of one for each of `count` experts.
  Weight bindVector(StringRef name, int64_t size, Range range,
                    StringRef argument, int64_t count = 0);

  /// Refuses a tensor of the model's layers that nothing has asked for.
  void checkLeftovers(const Model &model);

  /// The name of a tensor that goes with a weight, such as its "bias".
  static std::string getPartName(StringRef weight, StringRef role);

private:
  std::string getFullName(StringRef name) const;
  const runtime::StoredTensor *peek(StringRef name) const;
  /// Calls `visit` with the tensor of each expert, if it is there.
  void forEachTensor(StringRef name, int64_t experts,
                     llvm::function_ref<void(const std::string &,
                                             const runtime::StoredTensor &)>
                         visit);
  const Format &getFormat(const Matrix &matrix);
  const Cast *getCast(const Matrix &matrix) const;
  std::string pickName(const Matrix &matrix, const Part &part) const;

  /// `shape` is of one stored matrix or vector.
  Source findSource(StringRef name, const Part &part, runtime::Shape shape,
                    int64_t experts);
  Source findPart(const Matrix &matrix, const Part &part, int64_t inputs,
                  int64_t outputs);
  Weight makeWeight(const llvm::Twine &argument, Source source, int64_t experts,
                    int64_t rows, int64_t columns) const;

  void bindScales(Linear &linear, const Matrix &matrix, Range inputs,
                  Range outputs);
  void simplifyZeros(Linear &linear, const Matrix &matrix,
                     const Format &format);
  void bindActivations(Linear &linear, const Matrix &matrix, Range inputs,
                       StringRef format);
  void checkGroupOrder(const Matrix &matrix, int64_t group);

  Checkpoint &checkpoint;
  const Quantization &quantization;
  const Options &options;
  ElementType type;
  Verdict &verdict;
  StringRef root;
};

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_BINDER_H
