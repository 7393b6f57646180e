//===- RepeatedRows.h - Checking a huge call against a small one ----------===//
//
// If an entry treats rows alike and its input repeats every P rows, so does its
// result. A few rows with known results thus check a call of any size, with
// inputs that are built on the card and never exist on the host.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TEST_GPU_REPEATEDROWS_H
#define KILN_TEST_GPU_REPEATEDROWS_H

#include "kiln/Runtime/Bundle.h"
#include "kiln/Runtime/Case.h"

namespace kiln::suite {

struct RepeatedRows {
  int64_t period = 0;
  /// The relative L2 error that a period may have against the case's results,
  /// besides their bounds. With 0, it must have the bits that the same entry
  /// gives for one period alone.
  double tolerance = 0;
  int64_t extraStride = 0;
  /// Each is one call.
  std::vector<int64_t> sizes;
  /// If not 0, each call is made again with this as its `max_sms`.
  uint32_t maxSms = 0;
};

llvm::Error checkRepeatedRows(const runtime::Device &device,
                              const runtime::Entry &entry, runtime::Case base,
                              const RepeatedRows &plan);

} // namespace kiln::suite

#endif // KILN_TEST_GPU_REPEATEDROWS_H
