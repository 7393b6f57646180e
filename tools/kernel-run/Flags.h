//===- Flags.h - The command line of kernel-run ---------------------------===//

#ifndef KILN_TOOLS_KERNEL_RUN_FLAGS_H
#define KILN_TOOLS_KERNEL_RUN_FLAGS_H

#include "kiln/Frontend/Limits.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"

namespace kiln {

namespace cl = llvm::cl;

struct Flags {
  cl::OptionCategory category{"Options"};
  cl::cat in{category};
  cl::list<std::string> positional{cl::Positional, cl::desc("FILE|DIR"), in};
  cl::opt<std::string> entry{"entry", cl::value_desc("NAME"), in,
                             cl::desc("The function to run; by default, all")};
  cl::opt<int64_t> layer{
      "layer", cl::value_desc("L"), in,
      cl::desc("Of an imported model: whose weights to take")};
  cl::opt<std::string> weights{"weights", cl::value_desc("FILE"), in,
                               cl::desc("Of an imported model: its weights "
                                        "file, in place of the checkpoint")};
  cl::opt<std::string> checkpoint{
      "checkpoint", cl::value_desc("DIR"), in,
      cl::desc("Of an imported model: where its checkpoint has moved to")};
  cl::opt<std::string> backend{"backend", cl::value_desc("reference|sim|gpu"),
                               in, cl::desc("Where to run it")};
  cl::opt<std::string> target{
      "target", cl::value_desc("T"), in,
      cl::desc("The GPU to compile for; by default the card's own, or sm_90a")};
  cl::opt<bool> noFuse{"no-fuse", in,
                       cl::desc("Give every op a launch of its own")};
  cl::list<std::string> shapes{
      "shape", cl::value_desc("ARG=?x3584"), in,
      cl::desc("Replace an argument's shape, and infer the rest again")};
  cl::list<std::string> inputs{
      "inputs", cl::value_desc("IN.safetensors"), in,
      cl::desc("A file of tensors, or a checkpoint's index or folder")};
  cl::list<std::string> bindings{
      "bind", cl::value_desc("ARG=TENSOR[.T]"), in,
      cl::desc("Take an argument from a tensor of another name")};
  cl::opt<std::string> outputs{"outputs", cl::value_desc("OUT.safetensors"), in,
                               cl::desc("The file to write the results to")};
  cl::opt<std::string> raw{
      "raw", cl::value_desc("DIR"), in,
      cl::desc("Also write each result as it lay in memory, to DIR/NAME.bin")};
  cl::opt<bool> random{"random", in,
                       cl::desc("Make up the arguments that no file holds")};
  cl::opt<uint64_t> seed{
      "seed", cl::value_desc("S"), in,
      cl::desc("Of the random data, and of the simulator's order of threads")};
  cl::opt<int64_t> rows{"rows", cl::value_desc("M"), in,
                        cl::desc("The run-time size m")};
  cl::opt<bool> check{
      "check", in,
      cl::desc(
          "Compare with the reference, and print the error and its bound")};
  cl::opt<std::string> expect{
      "expect", cl::value_desc("OUT.safetensors"), in,
      cl::desc(
          "Compare the results with the tensors of their names in a file")};
  cl::opt<double> tolerance{
      "tolerance", cl::value_desc("T"), in,
      cl::desc("For --expect: allow this fraction of each value, or of a "
               "typical one, in place of the numerical promise")};
  cl::opt<unsigned> shift{
      "shift", cl::value_desc("N"), in,
      cl::desc("Move each buffer N elements off its alignment, or as little "
               "more as its entry needs")};
  cl::opt<unsigned> extraStride{
      "extra-stride", cl::value_desc("N"), in,
      cl::desc("Add N elements to the stride of each strided buffer")};
  cl::opt<bool> inPlace{
      "in-place", in,
      cl::desc("Give each result the buffer that it may overwrite")};
  cl::opt<unsigned> sms{
      "sms", cl::value_desc("N"), cl::init(4), in,
      cl::desc("The multiprocessors of the simulated GPU; by default, 4")};
  cl::opt<std::string> saveCase{
      "save-case", cl::value_desc("DIR"), in,
      cl::desc("Write a bundle, the arguments and the expected results, to be "
               "checked on a machine with a card")};

  llvm::Error verify() const {
    using runtime::makeError;
    const llvm::StringRef backends[] = {"reference", "sim", "gpu"};
    if (backend.empty() &&
        (saveCase.empty() || judgesResults() || writesResults()))
      return makeError("say where to run: --backend reference, sim or gpu");
    if (!backend.empty() && !llvm::is_contained(backends, backend))
      return makeError("unknown back end '{0}'; {1}", backend.getValue(),
                       suggest(backend, backends));
    if (!target.empty())
      if (llvm::Expected<const Gpu &> gpu = findGpu(target); !gpu)
        return gpu.takeError();
    if (inputs.empty() && !random)
      return makeError("there are no arguments; give --inputs IN.safetensors, "
                       "or --random --rows M");
    if (rows < 0 || rows > limits::kElements)
      return makeError("--rows {0} is not from 0 to 2^40", rows.getValue());
    if (!weights.empty() && !checkpoint.empty())
      return makeError("--weights takes the place of --checkpoint; choose one");
    if (extraStride > 1 << 20)
      return makeError("--extra-stride is past the limit of 2^20");
    if (shift > 1 << 20)
      return makeError("--shift is past the limit of 2^20");
    if (tolerance.getNumOccurrences() && expect.empty())
      return makeError("--tolerance is for --expect FILE; --check needs none");
    if (!(tolerance >= 0 && tolerance < 0.5))
      return makeError("--tolerance must be at least 0 and below 0.5");
    if (sms < 1 || sms > 1024)
      return makeError("--sms {0} is not from 1 to 1024", sms.getValue());
    for (const std::string &input : llvm::concat<const std::string>(
             llvm::ArrayRef<std::string>(inputs),
             llvm::ArrayRef<std::string>(positional),
             llvm::ArrayRef<std::string>(weights.getValue()),
             llvm::ArrayRef<std::string>(expect.getValue())))
      if (llvm::sys::fs::equivalent(input, outputs))
        return makeError("--outputs would replace the input {0}; choose "
                         "another file",
                         input);
    return llvm::Error::success();
  }

  bool judgesResults() const { return check || !expect.empty(); }
  bool writesResults() const { return !outputs.empty() || !raw.empty(); }
};

} // namespace kiln

#endif // KILN_TOOLS_KERNEL_RUN_FLAGS_H
