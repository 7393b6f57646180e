//===- Search.h - What a tuning run tries, and what it has found ----------===//
//
// A search lives in a folder, with a bundle that holds its candidates. It is
// made where LLVM is, and filled in where the card is. Its file is internal,
// and serves only the release that made it.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TUNER_SEARCH_H
#define KILN_TUNER_SEARCH_H

#include "kiln/TuningFile/TuningFile.h"

namespace kiln::tuning {

struct Candidate {
  std::string schedule;
  /// Candidates of one order round their sums alike. The model's is 0.
  int64_t order = 0;
  /// The entry of the bundle that runs it, at each of `rows`, with the other
  /// launches as the model schedules them.
  std::string entry = {};
  std::vector<int64_t> rows = {};
  /// Why it is out: it faulted, hung, or gave other results.
  std::string failure = {};
};

/// The whole entry's microseconds at one m.
struct Point {
  int64_t m = 0;
  bool measured = false;
  /// With the model's schedules, and the share by which that time scatters.
  double model = 0;
  double noise = 0;
  /// For each candidate; 0 if it was not timed here.
  std::vector<double> times = {};
};

/// One of the model's variants.
struct Range {
  int64_t candidate = 0;
  /// 0 for any.
  int64_t maxM = 0;
};

/// The search for one fusion.
struct Contest {
  std::string fusion;
  /// In the user's program, with launches counted from 1.
  std::string entry;
  int64_t launch = 0;
  /// The entry of the bundle that has the model's schedules throughout.
  std::string baseline;
  /// Whether each candidate sums in an order of its own, although any may
  /// follow any. So it is with products, and with sums over all rows.
  bool ordersDiffer = false;
  std::vector<Candidate> candidates = {};
  std::vector<Range> model = {};
  /// By rising m.
  std::vector<Point> points = {};
};

struct Search {
  static constexpr int64_t kVersion = 2;
  static constexpr llvm::StringLiteral kBundleStem = "candidates";

  /// Stands for all that the candidates were built from.
  std::string key;
  std::string target;
  /// Fused, and with the model's schedules.
  std::string program = {};
  /// The card of the measured points.
  std::string device = {};
  std::vector<Contest> contests = {};

  static llvm::Expected<Search> read(llvm::StringRef directory);
  /// All or nothing.
  llvm::Error write(llvm::StringRef directory) const;
  static std::string getPath(llvm::StringRef directory);
};

struct Choice {
  std::vector<TunedVariant> variants;
  /// For each point, the model's time over the chosen one's; 0 if unmeasured.
  std::vector<double> speedups;
};

/// The model's variants, but for where a candidate was faster by more than the
/// noise. They all sum in one order.
Choice choose(const Contest &contest);

} // namespace kiln::tuning

#endif // KILN_TUNER_SEARCH_H
