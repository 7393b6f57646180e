//===- MeasureFlags.h - The flags of both halves of the tuner -------------===//

#ifndef KILN_TOOLS_KERNEL_TUNE_MEASUREFLAGS_H
#define KILN_TOOLS_KERNEL_TUNE_MEASUREFLAGS_H

#include "kiln/Tuner/Measure.h"
#include "llvm/Support/CommandLine.h"

namespace kiln::tuning {
namespace cl = llvm::cl;

struct MeasureFlags {
  cl::OptionCategory category{"Options"};
  cl::opt<std::string> output{"o", cl::value_desc("FILE"),
                              cl::desc("The tuning file to write or update"),
                              cl::cat(category)};
  cl::opt<unsigned> seconds{"seconds", cl::init(MeasureOptions().seconds),
                            cl::desc("The budget for measuring (default: 120)"),
                            cl::cat(category)};
  cl::opt<unsigned> milliseconds{
      "milliseconds", cl::init(MeasureOptions().milliseconds),
      cl::desc("Time on the card for each candidate and m (default: 10)"),
      cl::cat(category)};
  cl::opt<unsigned> timeout{
      "timeout", cl::init(MeasureOptions().timeout),
      cl::desc("Seconds after which a candidate counts as hung (default: 5; "
               "0 for never)"),
      cl::cat(category)};
  cl::opt<int> device{"device", cl::desc("Which GPU"), cl::cat(category)};
  cl::opt<bool> skewed{
      "skewed", cl::desc("Route about 70% of the tokens to the busiest expert"),
      cl::cat(category)};

  MeasureOptions getOptions(llvm::StringRef directory) const {
    return {directory.str(), output, double(seconds), double(milliseconds),
            timeout,         device, skewed};
  }
};

} // namespace kiln::tuning

#endif // KILN_TOOLS_KERNEL_TUNE_MEASUREFLAGS_H
