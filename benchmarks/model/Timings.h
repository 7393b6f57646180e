//===- Timings.h - The files that the cost model is fitted to -------------===//
//
// A file lists programs and values of m, and holds what has been timed of them.
// docs/contributing/cost-model.md describes its lines.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_BENCHMARKS_MODEL_TIMINGS_H
#define KILN_BENCHMARKS_MODEL_TIMINGS_H

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Error.h"

#include <map>
#include <set>
#include <string>
#include <vector>

namespace kiln::model {

/// The whole entry's microseconds with each of one launch's schedules, which
/// are named by their numbers in the file.
using Race = llvm::MapVector<unsigned, double>;

/// Adds a later, more exact race to `race`. The card's speed drifts, so the
/// later one is first scaled to agree on the schedules that both have.
void merge(Race &race, const Race &later);

struct Row {
  int64_t m = 0;
  /// A benchmark has this m, and no choice should be slower than the base.
  bool isBenchmark = false;
  /// For each launch, the compiler's choice when the row was first timed. It
  /// runs while another launch's schedules race.
  std::vector<unsigned> base = {};
  /// By launch, counted from 0.
  std::map<size_t, Race> races = {};
};

struct Program {
  /// The lines of comment before it.
  std::string comment;
  std::string source, entry;
  std::vector<std::string> shapes;
  /// By launch, the schedules that spill registers. The compiler avoids them.
  std::map<size_t, std::set<unsigned>> spills;
  /// By rising m.
  std::vector<Row> rows;

  /// Its source, entry and shapes.
  std::string getName() const;
};

struct Timings {
  std::string path;
  /// The lines of comment at the top.
  std::string comment;
  /// Empty until something is timed.
  std::string card;
  std::vector<Program> programs;
  /// As attributes.
  std::vector<std::string> schedules;

  static llvm::Expected<Timings> read(llvm::StringRef path);
  llvm::Error write() const;
  /// Adds the schedule if it is new.
  unsigned getNumber(llvm::StringRef schedule);
};

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_TIMINGS_H
