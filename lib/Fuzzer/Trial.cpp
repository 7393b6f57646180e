//===- Trial.cpp - Holds random programs to the numerical promise ---------===//

#include "kiln/Fuzzer/Trial.h"

#include "Batch.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::inPlace;
using kiln::runtime::makeError;
using kiln::runtime::RunResult;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;
using namespace kiln::runner;

namespace kiln::fuzzer {

/// A sum over very long rows starts millions of threads, which take an idle
/// core over two minutes to simulate.
constexpr unsigned kSecondsPerStep = 900;

//===----------------------------------------------------------------------===//
// What the promise says about a program
//===----------------------------------------------------------------------===//

static bool ordersASum(Operation &op) {
  return multiplies(op) || isa<SumRowsOp, RouteOp, RmsNormOp, LayerNormOp,
                               RmsNormBackwardOp, LayerNormBackwardOp>(op);
}

static Tensor takeLastRow(const Tensor &tensor) {
  runtime::Shape shape(tensor.getShape());
  shape[0] = 1;
  Tensor row(tensor.getElementType(), shape);
  llvm::copy(tensor.getBytes().take_back(row.getBytes().size()),
             row.getBytes().begin());
  return row;
}

//===----------------------------------------------------------------------===//
// Trials
//===----------------------------------------------------------------------===//

static Error count(StringRef form,
                   Expected<std::vector<reference::Comparison>> comparisons,
                   Verdict &verdict) {
  if (!comparisons)
    return inPlace(form + ", not judged", comparisons.takeError());
  for (const reference::Comparison &comparison : *comparisons) {
    if (!comparison.passed())
      return makeError("{0}, wrong: {1}", form, comparison.format());
    verdict.elements += comparison.elements;
    verdict.exact += comparison.exact;
    verdict.unbounded += comparison.unbounded + comparison.loose;
  }
  return Error::success();
}

namespace {
/// Holds one program to the promise.
class Judge {
public:
  Judge(const Backend &backend, const runtime::Bundle &bundle,
        const Subject &subject)
      : backend(backend), bundle(bundle), subject(subject),
        call(subject.getCall()) {}

  Error run(bool isSimulated, Verdict &verdict) {
    backend.reseed(subject.program.seed);
    if (Error error = check(*subject.fused, verdict).moveInto(results))
      return error;
    if (Error error = subject.unfused ? compareUnfused() : Error::success())
      return error;
    // Unless it is in place, a second simulation only reorders the threads.
    if (!isSimulated || subject.isThorough() || hasOverwrites())
      if (Error error = runAgain())
        return error;
    if (isBatchInvariant(call.entry))
      return checkBatchInvariance(backend, bundle, subject);
    return call.m > 1 && keepsRowsApart(call.entry) ? runLastRow()
                                                    : Error::success();
  }

private:
  bool hasOverwrites() const {
    runtime::Entry entry = llvm::cantFail(bundle.getEntry(subject.fused->name));
    return llvm::any_of(entry.getInfo().getResults(),
                        [](const runtime::BufferInfo &result) {
                          return result.overwrites.has_value();
                        });
  }

  Expected<std::vector<Tensor>> check(const Trace &trace, Verdict &verdict) {
    bool isFused = &trace == &*subject.fused;
    StringRef form = isFused ? "fused" : "unfused";
    Expected<RunResult> run = backend.watch(
        bundle, trace, call, subject.getRunOptions(/*inPlace=*/!isFused));
    if (!run)
      return inPlace(form + ", fault", run.takeError());
    if (Error error = count(form, trace.check(call, *run), verdict))
      return error;
    return std::move(run->results);
  }

  Error compareUnfused() {
    Verdict uncounted;
    Expected<std::vector<Tensor>> unfused = check(*subject.unfused, uncounted);
    if (!unfused)
      return unfused.takeError();
    return expectSame("fused and unfused differ", *unfused,
                      findDependents(call.entry, ordersASum));
  }

  Error repeat(StringRef kind, bool overwrite) {
    Expected<RunResult> run =
        backend.run(bundle, call, subject.getRunOptions(overwrite));
    if (!run)
      return inPlace("fused, fault", run.takeError());
    return expectSame(kind, run->results);
  }

  Error runAgain() {
    backend.reseed(~subject.program.seed);
    return repeat("a second run, in place where allowed, differs", true);
  }

  Error runLastRow() {
    call.m = 1;
    for (auto [type, tensor] :
         llvm::zip(call.entry.getArgumentTypes(), call.arguments))
      if (cast<ShapedType>(type).isDynamicDim(0))
        tensor = takeLastRow(tensor);
    for (Tensor &result : results)
      result = takeLastRow(result);
    return repeat("the last row differs when alone", false);
  }

  Error expectSame(StringRef kind, ArrayRef<Tensor> others,
                   ArrayRef<bool> mayDiffer = {}) const {
    for (auto [index, tensor] : llvm::enumerate(others))
      if (mayDiffer.empty() || !mayDiffer[index])
        if (Error error = runtime::checkTensor(tensor, results[index]))
          return inPlace(kind + ": " + getResultInfo(call.entry, index).name,
                         std::move(error));
    return Error::success();
  }

  const Backend &backend;
  const runtime::Bundle &bundle;
  const Subject &subject;
  reference::Call call;
  /// The fused kernels'.
  std::vector<Tensor> results;
};
} // namespace

/// Says which programs it is compiling, and then each one's verdict.
static Error tryBatch(ArrayRef<RandomProgram> programs,
                      const TrialOptions &options, const Backend *backend,
                      runtime::Send send) {
  send(llvm::json::Object{{"compiling", programs.size()}}, kSecondsPerStep);
  Batch batch(options);
  for (const RandomProgram &program : programs) {
    Expected<Subject &> subject = batch.load(program);
    if (!subject)
      return subject.takeError();
    if (backend)
      if (Error error = batch.add(*subject, /*unfusedToo=*/true))
        return error;
  }
  std::optional<runtime::Bundle> bundle;
  if (backend)
    if (Error error = batch.compile(*backend).moveInto(bundle))
      return error;
  send(llvm::json::Object{{"compiling", 0}}, kSecondsPerStep);

  for (const Subject &subject : batch.subjects) {
    Verdict verdict;
    if (Error error =
            backend ? Judge(*backend, *bundle, subject)
                          .run(options.backend == "sim", verdict)
                    : count("reference",
                            reference::checkItself(subject.getCall()), verdict))
      return error;
    send(llvm::json::Object{{"declined", subject.declined},
                            {"elements", verdict.elements},
                            {"exact", verdict.exact},
                            {"unbounded", verdict.unbounded}},
         kSecondsPerStep);
  }
  return Error::success();
}

Expected<std::vector<Verdict>> tryPrograms(ArrayRef<RandomProgram> programs,
                                           const TrialOptions &options) {
  auto work = [&](runtime::Send send) -> Error {
    std::optional<Backend> backend;
    if (options.backend != "reference")
      if (Error error = openBackend(options).moveInto(backend))
        return error;
    for (ArrayRef<RandomProgram> rest = programs; !rest.empty();) {
      ArrayRef<RandomProgram> some = rest.take_front(options.batch);
      if (Error error =
              tryBatch(some, options, backend ? &*backend : nullptr, send))
        return error;
      if (options.deadline && TrialOptions::Clock::now() >= *options.deadline)
        break;
      rest = rest.drop_front(some.size());
    }
    return Error::success();
  };

  std::vector<Verdict> verdicts;
  std::optional<int64_t> compiling;
  Error error = runtime::runIsolated(work, [&](const llvm::json::Object &news) {
    if (std::optional<int64_t> size = news.getInteger("compiling"))
      compiling = size;
    else
      verdicts.push_back(
          {"", *news.getBoolean("declined"), *news.getInteger("elements"),
           *news.getInteger("exact"), *news.getInteger("unbounded")});
  });
  if (!error)
    return verdicts;
  if (!compiling)
    return error;

  // A failed run points at its program, but a failed compilation takes halving.
  std::string failure = toString(std::move(error));
  if (*compiling <= 1) {
    verdicts.push_back({failure});
    return verdicts;
  }
  TrialOptions halved = options;
  halved.batch = (*compiling + 1) / 2;
  halved.deadline.reset();
  auto suspects =
      tryPrograms(programs.slice(verdicts.size(), *compiling), halved);
  if (!suspects)
    return suspects;
  llvm::append_range(verdicts, *suspects);
  if (verdicts.back().failure.empty())
    verdicts.back().failure =
        llvm::formatv("in one bundle with the {0} programs before it, {1}",
                      *compiling - 1, failure);
  return verdicts;
}

} // namespace kiln::fuzzer
