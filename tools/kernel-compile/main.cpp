//===- main.cpp - kernel-compile ------------------------------------------===//

#include "kiln/Frontend/Load.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Target/Bundle.h"
#include "kiln/Target/ToolDiagnostics.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using kiln::refuse;
namespace cl = llvm::cl;

namespace {
struct Flags {
  cl::OptionCategory category{"Options"};
  cl::list<std::string> positional{cl::Positional, cl::desc("FILE"),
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

static LogicalResult compile(StringRef path, std::vector<std::string> shapes,
                             const kiln::BundleOptions &options) {
  DialectRegistry registry;
  kiln::registerDialects(registry);
  MLIRContext context(registry);
  kiln::ToolDiagnostics diagnostics(context);
  OwningOpRef<ModuleOp> program = kiln::loadProgram(
      path, context,
      {.shapes = std::move(shapes), .sources = &diagnostics.sources});
  return success(program && succeeded(kiln::compileBundle(*program, options)));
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
  return failed(compile(*path, flags.shapes, getOptions(flags, *path)));
}
