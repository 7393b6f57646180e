//===- Report.h - kernel-bench's tables, JSON and plot --------------------===//

#ifndef KILN_TOOLS_KERNEL_BENCH_REPORT_H
#define KILN_TOOLS_KERNEL_BENCH_REPORT_H

#include "kiln/Runtime/Routing.h"
#include "kiln/Runtime/Timing.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"

namespace kiln::bench {

/// Under --variants, the entries GROUP__VARIANT. Otherwise one entry.
struct Group {
  std::string name;
  std::vector<runtime::Entry> entries;
};

/// A group at one m.
struct Point {
  const Group *group;
  int64_t m;
  runtime::Work work;
  runtime::Comparison times;
};

llvm::json::Object toJson(const runtime::Timing &timing);
runtime::Timing parseTiming(const llvm::json::Object &object);

void printHeading(llvm::raw_ostream &out, size_t nameWidth, bool hostTime);
void printRow(llvm::raw_ostream &out, const Point &point, size_t nameWidth);
/// One line with the `top` fastest variants, and all that failed.
void printRanking(llvm::raw_ostream &out, const Point &point, size_t top);

void writeJson(llvm::raw_ostream &out, llvm::StringRef device,
               const runtime::TimingOptions &options,
               llvm::ArrayRef<Point> points);
/// Time against m on logarithmic axes, each group's floor dashed.
void writePlot(llvm::raw_ostream &out, llvm::StringRef device,
               llvm::ArrayRef<Point> points);

} // namespace kiln::bench

#endif // KILN_TOOLS_KERNEL_BENCH_REPORT_H
