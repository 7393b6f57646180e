//===- main.cpp - kiln-model ----------------------------------------------===//

#include "Constants.h"
#include "Fit.h"
#include "Lineup.h"
#include "Report.h"
#include "Stopwatch.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Target/ToolDiagnostics.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::model;
namespace cl = llvm::cl;

namespace {
struct Flags {
  cl::OptionCategory category{"Options"};
  cl::opt<std::string> verb{cl::Positional, cl::Required,
                            cl::desc("fit|report|prepare|time"),
                            cl::cat(category)};
  cl::list<std::string> paths{cl::Positional, cl::OneOrMore,
                              cl::desc("TIMINGS..."), cl::cat(category)};
  cl::opt<std::string> constants{
      "constants", cl::value_desc("Constants.def"),
      cl::desc("fit: write the values into this file; report and prepare: take "
               "them from it, in place of the compiler's"),
      cl::cat(category)};
  cl::list<std::string> without{
      "without", cl::CommaSeparated, cl::value_desc("NAME,..."),
      cl::desc("fit: give these constants no effect"), cl::cat(category)};
  cl::opt<unsigned> worst{
      "worst", cl::desc("fit and report: list this many of the worst choices"),
      cl::cat(category)};
  cl::opt<bool> changes{
      "changes",
      cl::desc(
          "fit and report: list the benchmarks' choices that are not the base"),
      cl::cat(category)};
  cl::opt<unsigned> program{
      "program", cl::init(1),
      cl::desc("prepare: which program, counted from 1 through all files"),
      cl::cat(category)};
  cl::opt<std::string> output{"o", cl::value_desc("DIR"), cl::init("."),
                              cl::desc("prepare: where its folder goes"),
                              cl::cat(category)};
  cl::opt<unsigned> candidates{
      "candidates", cl::init(20),
      cl::desc("prepare: schedules in a new race (default: 20)"),
      cl::cat(category)};
  cl::opt<bool> simulate{"simulate",
                         cl::desc("prepare and time: for the stand-in driver, "
                                  "whose times mean nothing"),
                         cl::cat(category)};
  cl::opt<unsigned> seconds{
      "seconds", cl::init(600),
      cl::desc("time: begin no program after this (default: 600)"),
      cl::cat(category)};
};
} // namespace

/// Prints the search's folder, unless there is nothing to time.
static int runPrepare(ArrayRef<Timings> files, const CostConstants &k,
                      const Flags &flags, MLIRContext &context) {
  unsigned number = 0;
  for (const Timings &file : files) {
    for (const Program &program : file.programs) {
      if (++number != flags.program)
        continue;
      FailureOr<Subject> subject = Subject::load(file, program, context);
      if (failed(subject))
        return 1;
      tuning::PrepareOptions options;
      options.directory = flags.output + "/" + std::to_string(number);
      options.target = getGpu().name;
      options.candidates = flags.candidates;
      options.simulate = flags.simulate;
      FailureOr<bool> isPrepared = prepare(*subject, k, options);
      if (isPrepared.value_or(false))
        llvm::outs() << options.directory << "\n";
      return failed(isPrepared);
    }
  }
  return refuse("--program must be from 1 to " + Twine(number));
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  setUpTool("kiln-model");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Times schedules, fits the cost model to the timings, and judges it by "
      "them\n");
  StringRef verb = flags.verb;
  if (!llvm::is_contained({"fit", "report", "prepare", "time"}, verb))
    return refuse("cannot '" + verb +
                  "'; the choices are fit, report, prepare and time");
  std::vector<Timings> files(flags.paths.size());
  for (auto [path, file] : llvm::zip(flags.paths, files))
    if (llvm::Error error = Timings::read(path).moveInto(file))
      return refuse(toString(std::move(error)));
  if (verb == "time") {
    llvm::Error error =
        timeSearches(files, flags.seconds, flags.simulate, llvm::outs());
    return error ? refuse(toString(std::move(error))) : 0;
  }

  for (StringRef name : flags.without)
    if (llvm::none_of(kConstants, [&](auto &one) { return one.name == name; }))
      return refuse("Constants.def fits no '" + name + "'");
  CostConstants k;
  if (!flags.constants.empty())
    if (llvm::Error error = readConstants(flags.constants).moveInto(k))
      return refuse(toString(std::move(error)));
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  ToolDiagnostics diagnostics(context);
  if (verb == "prepare")
    return runPrepare(files, k, flags, context);

  std::vector<Subject> subjects;
  for (const Timings &file : files) {
    for (const Program &program : file.programs) {
      FailureOr<Subject> subject = Subject::load(file, program, context);
      if (failed(subject))
        return 1;
      subjects.push_back(std::move(*subject));
    }
  }
  if (verb == "fit") {
    k = fit(subjects, flags.without);
    if (!flags.constants.empty())
      if (llvm::Error error = updateConstants(flags.constants, k))
        return refuse(toString(std::move(error)));
  }
  printReport(subjects, k, {flags.worst, flags.changes}, llvm::outs());
  return 0;
}
