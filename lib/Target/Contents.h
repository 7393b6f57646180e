//===- Contents.h - What a bundle holds, before it becomes files ----------===//

#ifndef KILN_LIB_TARGET_CONTENTS_H
#define KILN_LIB_TARGET_CONTENTS_H

#include "Toolkit.h"
#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "kiln/Hardware/Gpu.h"
#include "llvm/ADT/StringExtras.h"

#include <string>
#include <vector>

namespace kiln::target {

/// Bounds a buffer's bytes; the stub applies the same limit at run time.
constexpr int64_t kMaxBufferBytes = int64_t(1) << 48;

struct Kernel {
  /// Valid in PTX and in a file name.
  std::string name;
  mlir::LocationAttr location;
  int64_t threads = 0;
  int64_t clusterSize = 1;
  int64_t dynamicSharedBytes = 0;
  bool isLastResort = false;
  /// The rest is empty in a simulated bundle.
  std::string ptx;
  Assembly assembly;
};

/// The most of each that is planned.
struct PlanSize {
  int64_t launches = 0;
  int64_t parameters = 0;
  int64_t tensorMaps = 0;

  void operator+=(const PlanSize &other) {
    launches += other.launches;
    parameters += other.parameters;
    tensorMaps += other.tensorMaps;
  }
  static PlanSize max(const PlanSize &a, const PlanSize &b) {
    return {std::max(a.launches, b.launches),
            std::max(a.parameters, b.parameters),
            std::max(a.tensorMaps, b.tensorMaps)};
  }
};

/// The number of the one among `buffers` that `buffer` overwrites, or -1.
inline int findOverwritten(llvm::ArrayRef<launch::Buffer> buffers,
                           const launch::Buffer &buffer) {
  for (size_t i = 0; buffer.overwrites && i < buffers.size(); ++i)
    if (buffers[i].name == buffer.overwrites)
      return i;
  return -1;
}

/// An entry as it was lowered for one target.
struct Body {
  std::vector<launch::Buffer> workspace;
  /// The most that one call makes.
  int64_t launches = 0;
  /// What the stub holds at one time.
  PlanSize batch;
};

struct Entry {
  std::string name;
  /// Its C name. Those of its two companions add the suffixes below.
  std::string symbol;
  mlir::LocationAttr location;
  /// Arguments, then results, with the strictest alignments of any target.
  std::vector<launch::Buffer> buffers;
  /// One for each target.
  std::vector<Body> bodies;
  /// The products' floating-point operations are flops + m * flopsPerRow.
  int64_t flops = 0;
  int64_t flopsPerRow = 0;
  /// What the manifest says of each `kernel.experts`; may be null.
  mlir::ArrayAttr experts;
  bool isBatchInvariant = false;

  bool hasM() const {
    return llvm::any_of(buffers, [](const launch::Buffer &buffer) {
      return !buffer.type.hasStaticShape();
    });
  }
  int64_t getMaxLaunches() const {
    int64_t most = 0;
    for (const Body &body : bodies)
      most = std::max(most, body.launches);
    return most;
  }
};

constexpr llvm::StringLiteral kPackedSuffix = "_packed";
constexpr llvm::StringLiteral kWorkspaceSizeSuffix = "_workspace_size";
constexpr llvm::StringLiteral kLoadSuffix = "_load";
constexpr llvm::StringLiteral kUnloadSuffix = "_unload";
constexpr llvm::StringLiteral kLastErrorSuffix = "_last_error";
constexpr llvm::StringLiteral kArrangeSuffix = "_arrange";
constexpr llvm::StringLiteral kArrangedSizeSuffix = "_arranged_size";

struct Target {
  const Gpu *gpu = nullptr;
  std::vector<Kernel> kernels;
  /// What a simulated bundle embeds in place of all the cubins.
  std::string simulatorImage;
  /// The C functions getPlanPrefix() + i, one for each entry.
  std::string plans;

  std::string getPlanPrefix() const {
    return "kstub_plan_" + gpu->name.str() + "_";
  }
};

struct Contents {
  /// Begins each file's name.
  std::string stem;
  /// Begins the names of the bundle's own functions.
  std::string symbol;
  bool simulated = false;
  bool hasCubinFiles = false;
  /// The oldest major version of CUDA whose driver can run the bundle.
  int cudaMajor = 12;
  std::vector<Entry> entries;
  std::vector<Target> targets;

  /// Whether any argument is arranged.
  bool arranges() const;
  /// Those of the bundle's own functions.
  llvm::SmallVector<llvm::StringRef> getSuffixes() const {
    llvm::SmallVector<llvm::StringRef> all = {kLoadSuffix, kUnloadSuffix,
                                              kLastErrorSuffix};
    if (arranges())
      all.append({kArrangeSuffix, kArrangedSizeSuffix});
    return all;
  }
  std::string getTargetNames() const {
    auto getName = [](const Target &target) { return target.gpu->name; };
    return llvm::join(llvm::map_range(targets, getName), ", ");
  }
  std::string getKernelFile(const Target &target, const Kernel &kernel,
                            llvm::StringRef extension) const {
    return (stem + "." + target.gpu->name + "." + kernel.name + extension)
        .str();
  }
};

/// A buffer as it lies in memory: lines of adjacent elements. A `?` counts as 1
/// here, and multiplies the one that `dynamic` names.
struct Lines {
  enum class Dynamic { Neither, Count, Length };
  int64_t count = 1;
  int64_t length = 1;
  Dynamic dynamic = Dynamic::Neither;
};
/// Saturates at INT64_MAX.
Lines getLines(const launch::Buffer &buffer);

/// The names of an entry's C parameters.
struct ParameterNames {
  std::string launch;
  std::vector<std::string> buffers;
  /// Empty if the entry has no m.
  std::string m;
  /// Parallel to `buffers`, and empty for those that are not strided.
  std::vector<std::string> strides;
};
ParameterNames nameParameters(const Entry &entry);
std::string getSignature(const Entry &entry, const ParameterNames &names);

/// All that the bundle exports.
std::vector<std::string> getFunctionNames(const Contents &contents);

// The parts of the header and of the stub that arrange weights.
void declareArranging(llvm::raw_ostream &os, const Contents &contents);
void defineArranging(llvm::raw_ostream &os, const Contents &contents);
int64_t countArrangedBytes(const launch::Buffer &buffer);

std::string writeHeader(const Contents &contents);
std::string writeStub(const Contents &contents);
/// `files` are the bundle's other files, and `library` the shared one, if any.
std::string writeManifest(const Contents &contents,
                          llvm::ArrayRef<std::string> files,
                          llvm::StringRef library);
/// The files that a manifest lists, or none if it cannot be read.
std::vector<std::string> readManifestFiles(llvm::StringRef path);

} // namespace kiln::target

#endif // KILN_LIB_TARGET_CONTENTS_H
