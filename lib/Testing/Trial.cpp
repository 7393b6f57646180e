//===- Trial.cpp - Holds random programs to the numerical promise ---------===//

#include "kiln/Testing/Trial.h"

#include "Batch.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Isolation.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::inPlace;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;

namespace kiln::testing {

/// A sum over very long rows starts millions of threads, which take an idle
/// core over two minutes to simulate.
constexpr unsigned kSecondsPerStep = 900;

//===----------------------------------------------------------------------===//
// What the promise says about a program
//===----------------------------------------------------------------------===//

static bool sumsOverRows(Operation &op) {
  return isa<SumRowsOp, RmsNormBackwardOp, LayerNormBackwardOp>(op);
}

static bool ordersASum(Operation &op) {
  return isProduct(op) || sumsOverRows(op) || isa<RmsNormOp, LayerNormOp>(op);
}

static bool hasDynamicRows(Type type) {
  return cast<ShapedType>(type).isDynamicDim(0);
}

/// Whether each index along m has results of its own.
static bool keepsRowsApart(func::FuncOp entry) {
  return llvm::all_of(entry.getResultTypes(), hasDynamicRows) &&
         llvm::none_of(entry.front(), [](Operation &op) {
           auto block = op.getAttrOfType<BlockAttr>("block");
           return isProduct(op) || sumsOverRows(op) || isa<TransposeOp>(op) ||
                  (block && block.getValue().rows != 1);
         });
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

namespace {
/// Holds each program of a batch to the promise.
class Judge : public Batch {
public:
  using Batch::Batch;

  Error judge(const RandomProgram &program, Verdict &verdict) {
    reference::Call call = getCall(program);
    std::vector<Tensor> fused, other;
    if (Error error = runAndCheck(program, call, true, verdict).moveInto(fused))
      return error;
    if (!backend)
      return Error::success();

    Verdict unused;
    if (Error error = runAndCheck(program, call, false, unused).moveInto(other))
      return error;
    if (Error error = expectSame("fused and unfused differ", call, fused, other,
                                 /*skipSums=*/true))
      return error;
    if (Error error = run(program, call, true, true).moveInto(other))
      return error;
    if (Error error =
            expectSame("a second run, in place where allowed, differs", call,
                       other, fused))
      return error;

    if (call.m < 2 || !keepsRowsApart(call.entry))
      return Error::success();
    call.m = 1;
    for (auto [type, tensor] :
         llvm::zip(call.entry.getArgumentTypes(), call.arguments))
      if (hasDynamicRows(type))
        tensor = takeLastRow(tensor);
    if (Error error = run(program, call, true).moveInto(other))
      return error;
    return expectSame("the last row differs when alone", call, other,
                      llvm::map_to_vector(fused, takeLastRow));
  }

private:
  Expected<std::vector<Tensor>> runAndCheck(const RandomProgram &program,
                                            const reference::Call &call,
                                            bool fuse, Verdict &verdict) {
    Expected<std::vector<Tensor>> results = run(program, call, fuse);
    if (!results)
      return results;
    auto comparisons = reference::check(call, *results);
    if (!comparisons)
      return comparisons.takeError();
    for (const reference::Comparison &comparison : *comparisons) {
      if (!comparison.passed())
        return makeError("{0}, wrong: {1}", fuse ? "fused" : "unfused",
                         comparison.format());
      verdict.elements += comparison.elements;
      verdict.exact += comparison.exact;
      verdict.unbounded += comparison.unbounded;
    }
    return results;
  }

  static Error expectSame(StringRef kind, const reference::Call &call,
                          ArrayRef<Tensor> actual, ArrayRef<Tensor> expected,
                          bool skipSums = false) {
    for (auto [index, tensor] : llvm::enumerate(actual))
      if (!skipSums || !dependsOn(getResult(call.entry, index), ordersASum))
        if (Error error = runtime::checkTensor(tensor, expected[index]))
          return inPlace(kind + ": " + getResultInfo(call.entry, index).name,
                         std::move(error));
    return Error::success();
  }
};
} // namespace

std::vector<Verdict> tryPrograms(ArrayRef<RandomProgram> programs,
                                 const TrialOptions &options) {
  auto work = [&](runtime::Send send) -> Error {
    Judge batch(programs);
    send({}, kSecondsPerStep);
    if (Error error = batch.load())
      return error;
    if (options.backend != "reference") {
      if (Error error = batch.open(options))
        return error;
      for (bool fuse : {true, false})
        if (Error error = batch.compile(options, fuse))
          return error;
    }
    send(llvm::json::Object{{"compiled", true}}, kSecondsPerStep);
    for (const RandomProgram &program : programs) {
      Verdict verdict;
      if (Error error = batch.judge(program, verdict))
        return error;
      send(llvm::json::Object{{"elements", verdict.elements},
                              {"exact", verdict.exact},
                              {"unbounded", verdict.unbounded}},
           kSecondsPerStep);
    }
    return Error::success();
  };

  std::vector<Verdict> verdicts;
  bool compiled = false;
  Error error = runtime::runIsolated(work, [&](const llvm::json::Object &news) {
    compiled |= news.getBoolean("compiled").has_value();
    if (std::optional<int64_t> elements = news.getInteger("elements"))
      verdicts.push_back({"", false, *elements, *news.getInteger("exact"),
                          *news.getInteger("unbounded")});
  });
  if (!error)
    return verdicts;

  // A failed run points at its program, but a failed compilation takes halving.
  std::string failure = toString(std::move(error));
  if (compiled || programs.size() == 1) {
    bool declined = StringRef(failure).contains("refused: ") &&
                    StringRef(failure).contains("overwrit");
    verdicts.push_back({declined ? "" : failure, declined});
  } else {
    verdicts = tryPrograms(programs.take_front(programs.size() / 2), options);
  }
  if (verdicts.size() < programs.size())
    llvm::append_range(
        verdicts, tryPrograms(programs.drop_front(verdicts.size()), options));
  return verdicts;
}

} // namespace kiln::testing
