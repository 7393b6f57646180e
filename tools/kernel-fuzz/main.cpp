//===- main.cpp - kernel-fuzz ---------------------------------------------===//

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Fuzzer/Trial.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"
#include "kiln/Support/Tool.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Parallel.h"
#include "llvm/Support/xxhash.h"

#include <chrono>
#include <random>

using namespace llvm;
using namespace kiln;
using namespace kiln::fuzzer;
using runtime::makeError;

/// A sum over rows has hundreds of parts at any m. If the rows are also long, a
/// tiling with few elements for each thread starts millions of threads.
static bool takesMinutesToSimulate(const Problem &problem,
                                   const Schedule &schedule) {
  constexpr int64_t mostThreads = 1 << 19;
  const auto *tiling = std::get_if<Tiling>(&schedule);
  if (!tiling)
    return false;
  int64_t threads = tiling->getThreads();
  for (int dim : {0, 1})
    threads *= problem.parts && problem.partialBlock[dim] == kAll
                   ? problem.parts
                   : ceilDiv(problem.extents[dim].at(1), tiling->getSide(dim));
  return threads > mostThreads;
}

/// `p` with a remainder, or with a tile between the usual ones. It may be
/// illegal.
static Pipeline drawFine(Pipeline p, std::mt19937_64 &random) {
  auto draw = [&](int64_t most) {
    return 1 + static_cast<int64_t>(random() % most);
  };
  if (!p.swapped && draw(2) > 1) {
    p.remainder = 8 * draw(8);
    return p;
  }
  p.slices = 1;
  p.stages = 0;
  p.swapped = draw(4) > 1;
  p.staged = p.swapped && draw(4) > 1;
  p.warpgroups = p.swapped ? draw(2) : 3;
  p.tile = p.swapped ? Pair{8 * draw(17), 64 * p.warpgroups * draw(2)}
                     : Pair{192, 32 * draw(4)};
  return p;
}

/// Small tensors only ever reach the cost model's choices for small m. This
/// gives each fusion any legal schedule, as a person or the tuner might.
static LogicalResult drawSchedules(mlir::ModuleOp programs, const Gpu &gpu) {
  for (auto entry : programs.getOps<mlir::func::FuncOp>()) {
    std::mt19937_64 random(xxh3_64bits(entry.getName()));
    for (auto fusion : entry.getOps<kernel::FusionOp>()) {
      Problem problem = kernel::Plan::analyze(fusion)->getProblem();
      auto isSlow = [&](const Schedule &one) {
        return takesMinutesToSimulate(problem, one);
      };
      // Half of the draws are among the best few, which are used the most.
      std::vector<Schedule> legal =
          random() % 2
              ? listSchedules(problem, gpu, /*aligned=*/true)
              : suggestSchedules(problem, gpu, int64_t(1) << random() % 15, 8);
      if (!all_of(legal, isSlow))
        erase_if(legal, isSlow);
      Schedule drawn = legal[random() % legal.size()];
      // The model slices only where it must, and never streams.
      std::visit(
          [&](auto &one) {
            one.eviction = {random() % 4 == 0, random() % 4 == 0};
          },
          drawn);
      if (const auto *pipeline = std::get_if<Pipeline>(&drawn)) {
        // Products as small as these have no fine pipelines listed.
        Pipeline fine = drawFine(*pipeline, random);
        Pipeline sliced =
            random() % 3 == 0 && !check(problem, Schedule(fine), gpu)
                ? fine
                : *pipeline;
        drawn = sliced;
        sliced.slices = 1 + static_cast<int64_t>(random() % 4);
        if (!check(problem, Schedule(sliced), gpu))
          drawn = sliced;
      }
      mlir::MLIRContext *context = programs.getContext();
      SmallVector<mlir::Attribute> variants;
      // Any schedules that sum alike may share out the values of m.
      if (problem.isBatchInvariant && problem.isDynamic()) {
        erase_if(legal, [&](const Schedule &one) {
          return checkSameSums(problem, drawn, one).has_value();
        });
        for (int64_t maxM : {8, 64})
          variants.push_back(kernel::getScheduleAttr(
              context, {legal[random() % legal.size()], maxM}));
      }
      variants.push_back(kernel::getScheduleAttr(context, {drawn}));
      fusion.setSchedulesAttr(mlir::ArrayAttr::get(context, variants));
    }
  }
  return success();
}

namespace {

struct Flags {
  cl::OptionCategory category{"Options"};
  cl::cat in{category};
  cl::opt<uint64_t> seed{"seed", cl::value_desc("S"), in,
                         cl::desc("Of the first program; the next has S + 1")};
  cl::opt<uint64_t> count{"count", cl::init(100), cl::value_desc("N"), in,
                          cl::desc("How many programs; by default, 100")};
  cl::opt<unsigned> seconds{"seconds", cl::value_desc("T"), in,
                            cl::desc("Start programs for this long instead")};
  cl::opt<std::string> backend{"backend", cl::init("sim"), in,
                               cl::value_desc("sim|gpu|reference"),
                               cl::desc("Where to run them; by default, sim")};
  cl::opt<std::string> target{"target", cl::init("sm_90a"), cl::value_desc("T"),
                              in, cl::desc("The GPU to compile for")};
  cl::opt<unsigned> sms{
      "sms", cl::value_desc("N"), in,
      cl::desc("The simulated GPU's multiprocessors; by default 4, or the "
               "card's with --save-cases")};
  cl::opt<unsigned> elements{"elements", cl::value_desc("N"), in,
                             cl::desc("About the most elements in a tensor")};
  cl::opt<bool> noProducts{"no-products", in,
                           cl::desc("Leave out matrix products")};
  cl::opt<bool> layers{
      "layers", in,
      cl::desc("Generate splits, concats, RoPE and cache writes instead")};
  cl::opt<bool> noTraining{"no-training", in,
                           cl::desc("Leave out the ops of backward passes")};
  cl::opt<bool> experts{
      "experts", in,
      cl::desc("Generate routers and mixtures of experts instead")};
  cl::opt<bool> invariant{
      "batch-invariant", in,
      cl::desc("Make the programs batch-invariant, and run their rows in other "
               "batches")};
  cl::opt<bool> empty{"empty", in, cl::desc("Call every program with m = 0")};
  cl::opt<bool> anySchedule{
      "any-schedule", in,
      cl::desc("Give each fusion a random legal schedule, not the model's")};
  cl::opt<unsigned> batch{"batch", cl::init(20), cl::value_desc("N"), in,
                          cl::desc("The programs in one bundle")};
  cl::opt<std::string> failures{
      "failures", cl::init("fuzz-failures"), cl::value_desc("DIR"), in,
      cl::desc("Where failing programs and their arguments go")};
  cl::opt<unsigned> maxFailures{
      "max-failures", cl::init(5), in, cl::value_desc("N"),
      cl::desc("Stop after this many; by default, 5")};
  cl::opt<bool> noReduce{"no-reduce", in,
                         cl::desc("Write failing programs as they are")};
  cl::opt<bool> print{"print", in,
                      cl::desc("Print the programs, and run none")};
  cl::opt<std::string> saveCases{
      "save-cases", cl::value_desc("DIR"), in,
      cl::desc("Also write small cases with the simulator's results, to be "
               "compared with a card's")};
};

class Fuzzer {
public:
  explicit Fuzzer(const Flags &flags) : flags(flags) {}

  Error run() {
    if (Error error = configure())
      return error;
    // One process, with one CUDA context, tries this many unless one fails.
    constexpr size_t kProgramsPerProcess = 1000;
    using Clock = TrialOptions::Clock;
    if (flags.seconds)
      trial.deadline = Clock::now() + std::chrono::seconds(flags.seconds);
    uint64_t count = flags.seconds && !flags.count.getNumOccurrences()
                         ? UINT64_MAX
                         : flags.count;
    size_t most = flags.saveCases.empty()
                      ? std::max(kProgramsPerProcess, trial.batch)
                      : trial.batch;
    while (tried < count && failed < flags.maxFailures &&
           (!trial.deadline || Clock::now() < *trial.deadline)) {
      std::vector<RandomProgram> programs;
      while (programs.size() < std::min<uint64_t>(most, count - tried))
        programs.push_back((flags.experts  ? generateExpertProgram
                            : flags.layers ? generateLayerProgram
                                           : generateProgram)(
            flags.seed + tried + programs.size(), generator));
      if (flags.invariant) {
        mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
        for (RandomProgram &program : programs)
          program = makeBatchInvariant(std::move(program), context);
      }
      if (Error error = runSome(programs))
        return error;
    }
    if (flags.print)
      return Error::success();

    outs() << formatv("{0} programs from seed {1}: {2} passed, {3} failed; {4} "
                      "could not run in place\n",
                      tried, flags.seed.getValue(), tried - failed, failed,
                      declined)
           << formatv("{0} stored elements: {1} had to be exact, {2} had no "
                      "useful bound\n",
                      total.elements, total.exact, total.unbounded);
    if (!flags.saveCases.empty())
      outs() << saved << " cases are in " << flags.saveCases << "\n";
    outs().flush();
    return failed ? makeError("{0} program(s) failed", failed)
                  : Error::success();
  }

private:
  Error configure() {
    const StringRef backends[] = {"sim", "gpu", "reference"};
    if (!is_contained(backends, flags.backend))
      return makeError("unknown back end '{0}'; {1}", flags.backend.getValue(),
                       suggest(flags.backend, backends));
    Expected<const Gpu &> gpu = findGpu(flags.target);
    if (!gpu)
      return gpu.takeError();
    bool saving = !flags.saveCases.empty();
    if (saving && flags.backend != "sim")
      return makeError("--save-cases records the simulator's results; remove "
                       "--backend");
    if (!flags.batch || !flags.maxFailures)
      return makeError("--batch and --max-failures must be at least 1");
    if (flags.sms > 1024 || flags.elements > 1 << 26)
      return makeError("the limit of --sms is 1024, and of --elements 2^26");

    trial = {flags.backend, flags.target};
    trial.batch = flags.batch;
    generator = {!flags.noProducts, !flags.noTraining, gpu->hasFp8};
    if (saving) {
      // The order of a sum over rows depends on the number of multiprocessors.
      trial.sms = gpu->sms;
      // A run-time size multiplies the kernels, and so the bundle's bytes.
      generator.percentDynamic = 15;
      generator.elements = 2000;
    }
    if (flags.invariant) {
      generator.percentDynamic = 100;
      generator.percentEmpty = 0;
    }
    if (flags.empty)
      generator.percentDynamic = generator.percentEmpty = 100;
    if (flags.anySchedule)
      trial.prepare = [&gpu = *gpu](mlir::ModuleOp programs) {
        return drawSchedules(programs, gpu);
      };
    if (flags.sms)
      trial.sms = flags.sms;
    if (flags.elements)
      generator.elements = flags.elements;
    return Error::success();
  }

  /// Tries the first of `programs` at least.
  Error runSome(ArrayRef<RandomProgram> programs) {
    if (flags.print) {
      for (const RandomProgram &program : programs)
        outs() << "// m = " << program.m << "\n" << program.text << "\n";
      tried += programs.size();
      return Error::success();
    }
    std::vector<RandomProgram> passed;
    Expected<std::vector<Verdict>> verdicts = tryPrograms(programs, trial);
    if (!verdicts)
      return verdicts.takeError();
    tried += verdicts->size();
    for (auto [program, verdict] : zip(programs, *verdicts)) {
      total.elements += verdict.elements;
      total.exact += verdict.exact;
      total.unbounded += verdict.unbounded;
      declined += verdict.declined;
      if (verdict.failure.empty())
        passed.push_back(program);
      else if (Error error = report(program, verdict))
        return error;
    }
    if (flags.saveCases.empty())
      return Error::success();
    Expected<int64_t> count = saveCases(passed, trial, flags.saveCases);
    if (!count)
      return count.takeError();
    saved += *count;
    return Error::success();
  }

  Error report(RandomProgram program, Verdict verdict) {
    if (++failed <= flags.maxFailures && !flags.noReduce) {
      mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
      program = reduceProgram(program, context, [&](const RandomProgram &less) {
        auto again = expectedToOptional(tryPrograms(less, trial));
        if (!again || again->front().getKind() != verdict.getKind())
          return false;
        verdict = again->front();
        return true;
      });
    }
    outs() << program.getName() << ": " << verdict.failure << "\n";
    Expected<std::string> path =
        saveFailure(program, verdict, trial, flags.failures);
    if (path)
      outs() << "  written to " << *path << "\n";
    outs().flush();
    return path.takeError();
  }

  const Flags &flags;
  GeneratorOptions generator;
  TrialOptions trial;
  Verdict total;
  uint64_t tried = 0, failed = 0, declined = 0, saved = 0;
};

} // namespace

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  setUpTool("kernel-fuzz");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv, "Checks the compiler on seeded random programs\n");
  // The tensors are small, and a long run takes a process for each core.
  parallel::strategy = hardware_concurrency(1);
  if (Error error = Fuzzer(flags).run())
    return refuse(toString(std::move(error)));
  return 0;
}
