//===- main.cpp - kernel-tune ---------------------------------------------===//

#include "MeasureFlags.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Runtime/Device.h"
#include "kiln/Runtime/Isolation.h"
#include "kiln/Target/ToolDiagnostics.h"
#include "kiln/Tuner/Prepare.h"
#include "kiln/TuningFile/TuningFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace kiln;
namespace cl = llvm::cl;
namespace fs = llvm::sys::fs;

static constexpr StringLiteral kMeasurer = "kernel-tune-measure";

namespace {
struct Flags : tuning::MeasureFlags {
  cl::list<std::string> positional{cl::Positional, cl::desc("FILE"),
                                   cl::cat(category)};
  cl::opt<std::string> target{"target", cl::Required, cl::value_desc("sm_90a"),
                              cl::desc("The GPU to tune for"),
                              cl::cat(category)};
  cl::opt<std::string> prepare{
      "prepare", cl::value_desc("DIR"),
      cl::desc("Only build the candidates, to be timed on another machine"),
      cl::cat(category)};
  cl::opt<std::string> entry{"entry", cl::value_desc("NAME"),
                             cl::desc("Tune only this entry"),
                             cl::cat(category)};
  cl::list<std::string> shapes{"shape", cl::value_desc("ARG=?x3584"),
                               cl::desc("As for kernel-compile"),
                               cl::cat(category)};
  cl::opt<bool> noFuse{"no-fuse", cl::desc("As for kernel-compile"),
                       cl::cat(category)};
  cl::opt<std::string> ptxas{"ptxas", cl::value_desc("PATH"),
                             cl::desc("As for kernel-compile"),
                             cl::cat(category)};
  cl::list<unsigned> rows{"rows", cl::CommaSeparated, cl::value_desc("M,..."),
                          cl::desc("The values of m to measure"),
                          cl::cat(category)};
  cl::opt<unsigned> candidates{
      "candidates", cl::init(tuning::PrepareOptions().candidates),
      cl::desc("How many of the model's best to try at each m (default: 6)"),
      cl::cat(category)};
  cl::opt<bool> simulate{
      "simulate",
      cl::desc("Build for the stand-in driver, whose times mean nothing"),
      cl::cat(category)};
};
} // namespace

/// The context and its threads end here, before the measuring forks.
static LogicalResult prepare(const Flags &flags, StringRef path,
                             StringRef directory) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  ToolDiagnostics diagnostics(context);
  OwningOpRef<ModuleOp> program =
      loadProgram(path, context,
                  {{flags.shapes.begin(), flags.shapes.end()},
                   flags.entry,
                   &diagnostics.sources});
  if (!program)
    return failure();
  return tuning::prepare(*program,
                         {.directory = directory.str(),
                          .target = flags.target,
                          .rows = {flags.rows.begin(), flags.rows.end()},
                          .candidates = flags.candidates,
                          .fuse = !flags.noFuse,
                          .simulate = flags.simulate,
                          .ptxas = flags.ptxas},
                         llvm::outs());
}

/// Makes the folder all that the other machine needs.
static int addMeasurer(const char *argv0, const std::string &directory) {
  SmallString<128> from(
      fs::getMainExecutable(argv0, reinterpret_cast<void *>(&addMeasurer)));
  llvm::sys::path::remove_filename(from);
  llvm::sys::path::append(from, kMeasurer);
  std::string to = directory + "/" + kMeasurer.str();
  std::error_code code;
  if (!fs::equivalent(from, to))
    code = fs::copy_file(from, to);
  if (!code)
    code = fs::setPermissions(to, fs::all_read | fs::all_exe | fs::owner_write);
  if (code)
    return refuse("cannot copy '" + from + "' to '" + to +
                  "': " + code.message());
  llvm::outs() << "copy " << directory << " to the machine with the GPU, and "
               << "run there:\n  " << to << " " << directory
               << " -o tuning.json\n";
  return 0;
}

/// What would stop the measuring, found before the minutes of building.
static llvm::Error checkAhead(const Flags &flags) {
  if (fs::exists(flags.output))
    if (llvm::Error error = tuning::TuningFile::read(flags.output).takeError())
      return llvm::createStringError(toString(std::move(error)) +
                                     "; remove that file, or write to another");
  llvm::Error error = runtime::runIsolated(
      [&](runtime::Send) {
        return runtime::Device::open(flags.device).takeError();
      },
      [](const llvm::json::Object &) {});
  if (!error)
    return error;
  return llvm::createStringError(
      toString(std::move(error)) +
      "; to time on another machine, use --prepare DIR in place of -o");
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  setUpTool("kernel-tune");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Times the cost model's best schedules, for 'kernel-compile --tuning'\n");
  llvm::Expected<std::string> path =
      takeProgramPath(flags.positional, {std::addressof(flags.shapes)},
                      "--target sm_90a -o tuning.json");
  if (!path)
    return refuse(toString(path.takeError()));
  if (flags.output.empty() == flags.prepare.empty())
    return refuse("give either -o FILE, to tune on this machine, or "
                  "--prepare DIR, to tune on another");
  if (flags.candidates == 0 || llvm::is_contained(flags.rows, 0U))
    return refuse("--rows and --candidates must be at least 1");

  if (!flags.prepare.empty())
    return failed(prepare(flags, *path, flags.prepare))
               ? 1
               : addMeasurer(argv[0], flags.prepare);

  if (llvm::Error error = checkAhead(flags))
    return refuse(toString(std::move(error)));
  std::string directory = flags.output + ".search";
  if (failed(prepare(flags, *path, directory)))
    return 1;
  if (llvm::Error error =
          tuning::measure(flags.getOptions(directory), llvm::outs()))
    return refuse(toString(std::move(error)));
  return 0;
}
