//===- Trial.cpp - Holds random programs to the numerical promise ---------===//

#include "kiln/Testing/Trial.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Safetensors.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Testing/Backend.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::inPlace;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;

namespace kiln::testing {

constexpr unsigned kSecondsPerStep = 300;

//===----------------------------------------------------------------------===//
// What the promise says about a program
//===----------------------------------------------------------------------===//

static bool isProduct(Operation &op) {
  return isa<MatmulOp, ScaledMatmulOp, GatedMlpOp>(op);
}

static bool sumsOverRows(Operation &op) {
  return isa<SumRowsOp, RmsNormBackwardOp, LayerNormBackwardOp>(op);
}

static bool ordersASum(Operation &op) {
  return isProduct(op) || sumsOverRows(op) || isa<RmsNormOp, LayerNormOp>(op);
}

static bool isApproximate(Operation &op) {
  auto isSmooth = [](auto op) {
    return op.getActivation().kind != ActivationKind::Relu &&
           op.getActivation().kind != ActivationKind::ReluSquared;
  };
  return llvm::TypeSwitch<Operation *, bool>(&op)
      .Case<GatedActOp, GatedActBackwardOp>(isSmooth)
      .Default([](Operation *op) {
        return isProduct(*op) || isa<RmsNormOp, LayerNormOp>(op) ||
               (op->getName().getDialectNamespace() == "math" &&
                !llvm::is_contained({"absf", "ceil", "copysign", "floor", "fma",
                                     "round", "roundeven", "sqrt", "trunc"},
                                    op->getName().stripDialect()));
      });
}

static bool dependsOn(Value value, function_ref<bool(Operation &)> predicate) {
  Operation *op = value.getDefiningOp();
  return op && (predicate(*op) || llvm::any_of(op->getOperands(), [&](Value v) {
                  return dependsOn(v, predicate);
                }));
}

static Value getResult(func::FuncOp entry, unsigned index) {
  return entry.front().getTerminator()->getOperand(index);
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
/// Some programs in one module, in a context that keeps its errors.
class Batch {
public:
  explicit Batch(ArrayRef<RandomProgram> programs) : programs(programs) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error &&
          firstError.empty())
        firstError = diagnostic.str();
    });
  }

  Error load() {
    std::string text;
    for (const RandomProgram &program : programs)
      text += program.text;
    module = loadProgram(llvm::MemoryBuffer::getMemBufferCopy(text, "random"),
                         context);
    return module ? Error::success() : makeError("invalid: {0}", firstError);
  }

  Error open(const TrialOptions &options) {
    return (options.backend == "gpu"
                ? Backend::openGpu()
                : Backend::openSimulator(options.target, options.sms,
                                         programs.back().seed))
        .moveInto(backend);
  }

  Error prepare(const TrialOptions &options) {
    prepared = module->clone();
    if (options.prepare && failed(options.prepare(*prepared)))
      return makeError("fused, refused: {0}", firstError);
    return Error::success();
  }

  Error compile(const TrialOptions &options, bool fuse) {
    if (Error error = fuse ? prepare(options) : Error::success())
      return error;
    BundleOptions bundle;
    bundle.targets = {options.target};
    bundle.lowering.fuse = fuse;
    if (Error error = backend->compile(fuse ? *prepared : *module, bundle)
                          .moveInto(bundles[fuse]))
      return makeError("{0}, refused: {1} ({2})", fuse ? "fused" : "unfused",
                       firstError, toString(std::move(error)));
    return Error::success();
  }

  reference::Call getCall(const RandomProgram &program) {
    return generateCall(module->lookupSymbol<func::FuncOp>(program.getName()),
                        program);
  }

  Expected<std::vector<Tensor>> run(const RandomProgram &program,
                                    const reference::Call &call, bool fuse,
                                    bool overwrite = false) {
    if (!backend)
      return reference::evaluate(call);
    runtime::RunOptions options;
    options.extraStride = program.extraStride;
    options.inPlace = overwrite;
    Expected<runtime::RunResult> run =
        backend->run(*bundles[fuse], call, options);
    if (!run)
      return inPlace(fuse ? "fused, fault" : "unfused, fault", run.takeError());
    return std::move(run->results);
  }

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

  ArrayRef<RandomProgram> programs;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string firstError;
  OwningOpRef<ModuleOp> module, prepared;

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

  std::optional<Backend> backend;
  /// Unfused, then fused.
  std::optional<runtime::Bundle> bundles[2];
};
} // namespace

std::vector<Verdict> tryPrograms(ArrayRef<RandomProgram> programs,
                                 const TrialOptions &options) {
  auto work = [&](runtime::Send send) -> Error {
    Batch batch(programs);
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

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

/// Moves the reference's bound, which is around its own value, to `centre`.
static Tensor recentre(const reference::Expectation &expectation,
                       const Tensor &centre) {
  Tensor bound(runtime::ElementType::BF16, centre.getShape());
  for (int64_t i = 0; i < centre.getNumElements(); ++i) {
    float offset = std::fabs(centre.get(i) - expectation.value.get(i));
    float total = expectation.bound->get(i) + (std::isnan(offset) ? 0 : offset);
    bound.set(i, total);
    if (bound.get(i) < total)
      bound.setBits(i, bound.getBits(i) + 1);
  }
  return bound;
}

static Error saveCase(Batch &batch, const RandomProgram &program,
                      StringRef manifest) {
  reference::Call call = batch.getCall(program);
  Expected<std::vector<Tensor>> results = batch.run(program, call, true);
  if (!results)
    return results.takeError();
  auto expectations = reference::expect(call);
  if (!expectations)
    return expectations.takeError();

  runtime::Case saved;
  saved.bundle = llvm::sys::path::filename(manifest);
  saved.entry = program.getName();
  saved.m = program.m;
  saved.extraStride = program.extraStride;
  for (auto [index, argument] : llvm::enumerate(call.arguments))
    saved.stored[getArgumentInfo(call.entry, index).name] = argument;
  for (auto [index, result] : llvm::enumerate(*results)) {
    std::string name = getResultInfo(call.entry, index).name;
    saved.expected[name] = result;
    if ((*expectations)[index].bound &&
        dependsOn(getResult(call.entry, index), isApproximate))
      saved.bounds[name] = recentre((*expectations)[index], result);
  }
  return saved.write((llvm::sys::path::parent_path(manifest) + "/" +
                      saved.entry + runtime::kCaseSuffix)
                         .str());
}

/// A case needs only the manifest and the library, and space is short on the
/// way to a GPU machine.
static void removeOtherFiles(StringRef folder, StringRef stem) {
  std::error_code error;
  for (llvm::sys::fs::directory_iterator file(folder, error), end;
       file != end && !error; file.increment(error)) {
    StringRef name = llvm::sys::path::filename(file->path());
    if (name.consume_front(stem) && name.starts_with(".") &&
        (name == ".c" || name == ".h" || name.ends_with(".cubin")))
      std::ignore = llvm::sys::fs::remove(file->path());
  }
}

Expected<int64_t> saveCases(ArrayRef<RandomProgram> programs,
                            const TrialOptions &options, StringRef folder) {
  if (programs.empty())
    return 0;
  auto work = [&](runtime::Send) -> Error {
    Batch batch(programs);
    if (Error error = batch.load())
      return error;
    if (Error error = batch.open(options))
      return error;
    if (Error error = batch.compile(options, /*fuse=*/true))
      return error;
    BundleOptions bundle;
    bundle.directory = folder;
    bundle.stem = "from_" + programs.front().getName();
    bundle.targets = {options.target};
    bundle.emitShared = true;
    FailureOr<BundleFiles> files = compileBundle(*batch.prepared, bundle);
    if (failed(files))
      return makeError("{0}: {1}", bundle.stem, batch.firstError);
    removeOtherFiles(folder, bundle.stem);
    for (const RandomProgram &program : programs)
      if (Error error = saveCase(batch, program, files->manifest))
        return inPlace(program.getName(), std::move(error));
    return Error::success();
  };
  if (Error error = runtime::runIsolated(work, [](const auto &) {}))
    return error;
  return programs.size();
}

Expected<std::string> saveFailure(const RandomProgram &program,
                                  const Verdict &verdict,
                                  const TrialOptions &options,
                                  StringRef folder) {
  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    return makeError("cannot make the folder {0}: {1}", folder,
                     error.message());
  std::string stem = (folder + "/" + program.getName()).str();
  if (Error error = runtime::writeFile(stem + ".mlir", [&](raw_ostream &os) {
        os << "// " << StringRef(verdict.failure).split('\n').first << "\n"
           << llvm::formatv(
                  "// kernel-run {0}.mlir --inputs {0}.safetensors --backend "
                  "{1} --target {2} --sms {3} --seed {4} --rows {5} "
                  "--extra-stride {6}{7} --check\n",
                  stem, options.backend, options.target, options.sms,
                  program.seed, program.m, program.extraStride,
                  verdict.getKind().starts_with("unfused") ? " --no-fuse" : "")
           << program.text;
      }))
    return error;

  Batch batch(program);
  if (Error error = batch.load())
    return error;
  reference::Call call = batch.getCall(program);
  std::vector<runtime::NamedTensor> tensors;
  for (auto [index, argument] : llvm::enumerate(call.arguments))
    tensors.push_back({getArgumentInfo(call.entry, index).name, &argument});
  if (Error error = runtime::writeSafetensors(stem + ".safetensors", tensors))
    return error;
  // If that is the step which fails, there is nothing more to write.
  if (options.prepare && !llvm::errorToBool(batch.prepare(options)))
    if (Error error =
            runtime::writeFile(stem + ".fused.mlir", [&](raw_ostream &os) {
              batch.prepared->print(os);
            }))
      return error;
  return stem + ".mlir";
}

} // namespace kiln::testing
