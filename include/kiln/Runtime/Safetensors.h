//===- Safetensors.h - Tensor files ---------------------------------------===//

#ifndef KILN_RUNTIME_SAFETENSORS_H
#define KILN_RUNTIME_SAFETENSORS_H

#include "kiln/Runtime/Json.h"
#include "kiln/Runtime/Tensor.h"

#include "llvm/Support/MemoryBuffer.h"

#include <functional>
#include <map>
#include <memory>

namespace kiln::runtime {

/// The format's own limit on its header, which an index has too.
constexpr int64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kMaxTensorRank = 32;

/// A tensor that is still in its file, and of any type that the format has.
struct StoredTensor {
  /// As safetensors names it: "BF16".
  std::string type;
  Shape shape;
  int64_t byteSize = 0;
  /// Fills the array from an offset of the tensor's bytes.
  std::function<llvm::Error(uint64_t, llvm::MutableArrayRef<uint8_t>)> read;
};

/// The tensors of a safetensors file, or of a checkpoint in shards. Only the
/// header is read ahead, so one tensor costs memory for that tensor alone.
/// It refuses what the safetensors library does, and repeated names too. Errors
/// begin with the file's name.
class TensorFile {
public:
  /// `path` is a safetensors file, the JSON index of a checkpoint in shards,
  /// or a model's folder, in which it takes the file that transformers does.
  static llvm::Expected<TensorFile> open(llvm::StringRef path);
  static llvm::Expected<TensorFile>
  parse(std::unique_ptr<llvm::MemoryBuffer> contents);

  /// Sorted. Tensors of types that Kiln lacks are listed too; only reading one
  /// is an error.
  std::vector<std::string> getNames() const;
  bool contains(llvm::StringRef name) const { return records.contains(name); }
  /// If there is no such tensor, the error suggests the nearest name.
  llvm::Expected<Tensor> read(llvm::StringRef name) const;
  /// The same without reading the data, which can then be read in pieces.
  llvm::Expected<StoredTensor> locate(llvm::StringRef name) const;
  const std::map<std::string, std::string> &getMetadata() const {
    return metadata;
  }

private:
  /// Fills the array from an offset of the file.
  using Reader =
      std::function<llvm::Error(uint64_t, llvm::MutableArrayRef<char>)>;

  static llvm::Expected<TensorFile> parse(llvm::StringRef path, uint64_t size,
                                          Reader reader);
  static llvm::Expected<TensorFile> openIndex(llvm::StringRef path);
  static llvm::Expected<TensorFile> openSingle(llvm::StringRef path);
  llvm::Error readHeader(uint64_t dataSize);
  llvm::Error readIndex();
  llvm::Expected<Tensor> readRecord(Json record) const;

  std::string path;
  /// Null for an index.
  Reader reader;
  uint64_t dataBegin = 0;
  /// The header or the index, into which the records point.
  std::shared_ptr<std::string> text = std::make_shared<std::string>();
  /// A tensor's type, shape and offsets; or in an index, the name of its shard.
  llvm::StringMap<Json> records;
  std::map<std::string, std::string> metadata;
  /// The shards that `locate` has opened.
  mutable llvm::StringMap<std::shared_ptr<TensorFile>> shards;
};

struct NamedTensor {
  std::string name;
  const Tensor *tensor;
};

/// Elements of 4 bits are written as U8, one to a byte, and the metadata names
/// their type. On failure, whatever was at `path` is still there.
llvm::Error
writeSafetensors(llvm::StringRef path, llvm::ArrayRef<NamedTensor> tensors,
                 const std::map<std::string, std::string> &metadata = {});

} // namespace kiln::runtime

#endif // KILN_RUNTIME_SAFETENSORS_H
