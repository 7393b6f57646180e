//===- TuningFile.h - Schedules that were chosen by measurement -----------===//
//
// docs/tuning.md describes the format. Nothing here needs MLIR, so that the
// machine with the card can write the file.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TUNINGFILE_TUNINGFILE_H
#define KILN_TUNINGFILE_TUNINGFILE_H

#include "llvm/Support/Error.h"

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::tuning {

struct TunedVariant {
  /// A schedule attribute, with no max_m of its own.
  std::string schedule;
  /// The largest m that it serves; 0 for any.
  int64_t maxM = 0;

  bool operator==(const TunedVariant &) const = default;
};

/// The variants of one fusion on one target.
struct Tuning {
  /// The fusion's fingerprint.
  std::string fusion;
  std::string target;
  /// By rising m.
  std::vector<TunedVariant> variants;

  /// Where it was measured, for people.
  std::string entry;
  int64_t launch = 0;
  std::string device;
};

struct TuningFile {
  static constexpr int64_t kVersion = 1;
  static constexpr size_t kMaxBytes = 16 << 20;

  std::vector<Tuning> tunings;

  static llvm::Expected<TuningFile> parse(llvm::StringRef text);
  static llvm::Expected<TuningFile> read(llvm::StringRef path);
  /// All or nothing.
  llvm::Error write(llvm::StringRef path) const;

  /// Adds it, or replaces the one of the same fusion and target.
  void set(Tuning tuning);
};

} // namespace kiln::tuning

#endif // KILN_TUNINGFILE_TUNINGFILE_H
