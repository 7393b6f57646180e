//===- main.cpp - kernel-compile ------------------------------------------===//

#include "kiln/Frontend/Load.h"
#include "kiln/Imported/Imported.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Target/Bundle.h"
#include "kiln/Target/ToolDiagnostics.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using kiln::refuse;
namespace cl = llvm::cl;

namespace {
struct Flags {
  cl::OptionCategory category{"Options"};
  cl::list<std::string> positional{cl::Positional, cl::desc("FILE|DIR"),
                                   cl::cat(category)};
  cl::list<std::string> targets{
      "target", cl::CommaSeparated, cl::value_desc("sm_90a[,sm_89,...]"),
      cl::desc("The GPUs to compile for"), cl::cat(category)};
  cl::opt<std::string> directory{"o", cl::value_desc("DIR"),
                                 cl::desc("The folder to write to"),
                                 cl::cat(category)};
  cl::list<std::string> emit{
      "emit", cl::CommaSeparated, cl::value_desc("ptx,shared"),
      cl::desc("Also write each kernel's PTX, or the stub as STEM.so"),
      cl::cat(category)};
  cl::opt<std::string> prefix{
      "prefix", cl::value_desc("P"),
      cl::desc("Goes before every symbol and file name"), cl::cat(category)};
  cl::list<std::string> shapes{
      "shape", cl::value_desc("ARG=?x3584"),
      cl::desc("Replace an argument's shape, and infer the rest again"),
      cl::cat(category)};
  cl::opt<std::string> tuning{
      "tuning", cl::value_desc("FILE"),
      cl::desc("Measured schedules that override the compiler's estimates"),
      cl::cat(category)};
  cl::opt<bool> noFuse{"no-fuse", cl::desc("Give every op a launch of its own"),
                       cl::cat(category)};
  cl::opt<bool> explain{
      "explain",
      cl::desc("List each entry's launches, with their predicted times"),
      cl::cat(category)};
  cl::opt<bool> explainAll{
      "explain-all",
      cl::desc("Also give each decision's reason, and what each kernel uses"),
      cl::cat(category)};
  cl::opt<bool> strict{
      "strict",
      cl::desc("Refuse a kernel that spills or that ptxas reports as slow"),
      cl::cat(category)};
  cl::opt<bool> check{
      "check",
      cl::desc("First check every entry on the simulator, for each target"),
      cl::cat(category)};
  cl::opt<bool> simulate{
      "simulate",
      cl::desc("Make a bundle for the simulator's stand-in driver, not a GPU"),
      cl::cat(category)};
  cl::opt<std::string> ptxas{"ptxas", cl::value_desc("PATH"),
                             cl::desc("The ptxas to run"), cl::cat(category)};
};
} // namespace

static kiln::BundleOptions getOptions(Flags &flags, StringRef path) {
  kiln::BundleOptions options;
  options.directory = flags.directory;
  options.stem = path == "-" ? "kernels" : llvm::sys::path::stem(path);
  options.prefix = flags.prefix;
  options.targets = flags.targets;
  options.lowering.fuse = !flags.noFuse;
  if (flags.explainAll)
    options.lowering.explain = kiln::Explain::All;
  else if (flags.explain)
    options.lowering.explain = kiln::Explain::Launches;
  options.lowering.tuning = flags.tuning;
  options.simulate = flags.simulate;
  options.emitPtx = llvm::is_contained(flags.emit, "ptx");
  options.emitShared = llvm::is_contained(flags.emit, "shared");
  options.strict = flags.strict;
  options.reportResources = flags.explainAll;
  options.ptxas = flags.ptxas;
  options.inputs = {path.str(), flags.tuning};
  return options;
}

/// An edit to an imported program must not make its weights unfit for it.
static llvm::Error checkImported(StringRef folder, ModuleOp program) {
  auto bindings = kiln::importer::Bindings::read(folder);
  if (!bindings)
    return bindings.takeError();
  for (auto function : program.getOps<func::FuncOp>())
    if (llvm::Error error = kiln::importer::checkWeights(function, *bindings))
      return error;
  return llvm::Error::success();
}

/// Leaves it to kernel-run, so that the compiler needs no simulator. Returns
/// the exit status.
static int checkOnSimulator(const Flags &flags, StringRef path,
                            const char *argv0) {
  if (path == "-" || !flags.tuning.empty())
    return refuse("--check takes neither standard input nor --tuning");
  std::string runner = kiln::importer::inFolder(
      llvm::sys::path::parent_path(llvm::sys::fs::getMainExecutable(
          argv0, reinterpret_cast<void *>(&checkImported))),
      "kernel-run");
  for (StringRef target : flags.targets) {
    std::vector<StringRef> words = {runner,     "--backend=sim", "--random",
                                    "--rows=3", "--check",       "--target",
                                    target};
    for (StringRef shape : flags.shapes)
      words.insert(words.end(), {"--shape", shape});
    if (flags.noFuse)
      words.push_back("--no-fuse");
    words.insert(words.end(), {"--", path});
    std::string reason;
    if (llvm::sys::ExecuteAndWait(runner, words, {}, {}, 0, 0, &reason))
      return refuse("the check for " + target +
                    " did not pass, so nothing was written" +
                    (reason.empty() ? "" : ": " + reason));
  }
  return 0;
}

/// `path` is the program `file`, or the imported folder that holds it.
static int compile(Flags &flags, StringRef path, StringRef file,
                   const char *argv0) {
  DialectRegistry registry;
  kiln::registerDialects(registry);
  MLIRContext context(registry);
  kiln::ToolDiagnostics diagnostics(context);
  OwningOpRef<ModuleOp> program = kiln::loadProgram(
      file, context, {.shapes = flags.shapes, .sources = &diagnostics.sources});
  if (!program)
    return 1;
  if (path != file)
    if (llvm::Error error = checkImported(path, *program))
      return refuse(toString(std::move(error)));
  if (flags.check)
    if (int status = checkOnSimulator(flags, path, argv0))
      return status;
  return failed(kiln::compileBundle(*program, getOptions(flags, file)));
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  kiln::setUpTool("kernel-compile");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Compiles a program to GPU kernels, with a C stub that launches them\n");

  llvm::Expected<std::string> path =
      kiln::takeProgramPath(flags.positional, {std::addressof(flags.shapes)},
                            "--target sm_90a -o DIR");
  if (!path)
    return refuse(toString(path.takeError()));
  if (flags.directory.empty())
    return refuse("there is no folder to write to; name one with -o DIR");
  for (StringRef kind : flags.emit)
    if (kind != "ptx" && kind != "shared")
      return refuse("cannot emit '" + kind +
                    "'; the choices are ptx and shared");
  llvm::Expected<std::string> file = kiln::importer::findProgram(*path);
  if (!file)
    return refuse(toString(file.takeError()));
  return compile(flags, *path, *file, argv[0]);
}
