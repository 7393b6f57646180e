//===- measure.cpp - kernel-tune-measure, which needs no LLVM installed ---===//

#include "MeasureFlags.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;

int main(int argc, char **argv) {
  kiln::tuning::MeasureFlags flags;
  cl::opt<std::string> directory(cl::Positional, cl::Required, cl::desc("DIR"),
                                 cl::cat(flags.category));
  flags.output.setNumOccurrencesFlag(cl::Required);
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Times the candidates from 'kernel-tune --prepare DIR' on this machine's "
      "GPU\n");
  if (Error error =
          kiln::tuning::measure(flags.getOptions(directory), outs())) {
    WithColor::error(errs(), "kernel-tune-measure")
        << toString(std::move(error)) << '\n';
    return 1;
  }
  return 0;
}
