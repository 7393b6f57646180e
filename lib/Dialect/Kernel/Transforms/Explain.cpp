//===- Explain.cpp - A table of each entry's launches ---------------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/Analysis/Forecast.h"
#include "kiln/Dialect/Kernel/Analysis/Prologue.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Schedule/SumOrder.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Unicode.h"

#include <cmath>

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELEXPLAIN
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static constexpr std::array<int64_t, 3> kRows = {1, 128, 4096};

/// What a user would call `op`, who has never heard of the internal ones.
static StringRef nameForUser(Operation *op) {
  return TypeSwitch<Operation *, StringRef>(op)
      .Case([](PartialAmaxOp) { return "amax for quantize"; })
      .Case([](DecodingMatmulOp) { return "matmul of dequantize"; })
      .Case([](QuantizeByOp) { return "quantize"; })
      .Case([](PartialSumsOp) { return "partial sums of rows"; })
      .Case([](CombineOp) { return "sum over experts"; })
      .Case([](JoinOp) { return "concat"; })
      .Case([](RepeatOp) { return "broadcast"; })
      .Default([](Operation *op) { return op->getName().stripDialect(); });
}

/// "2 matmul, gated_act". A copy beside other ops is only a further store.
static std::string listOps(const Domain &domain) {
  constexpr size_t mostNames = 6;
  llvm::MapVector<StringRef, int64_t> counts;
  for (Operation *op : domain.getOps())
    if (!isa<CopyOp>(op))
      ++counts[nameForUser(op)];
  if (counts.empty())
    return "a copy";
  SmallVector<std::string> words;
  for (auto [name, count] : counts)
    words.push_back((count > 1 ? std::to_string(count) + " × " : "") +
                    name.str());
  if (words.size() > mostNames) {
    words.erase(words.begin() + mostNames - 2, words.end() - 2);
    words[mostNames - 2] = "…";
  }
  return llvm::join(words, ", ");
}

/// "7", or "7-9". Empty if the ops have no place in a file.
static std::string listLines(const Domain &domain) {
  unsigned first = UINT_MAX, last = 0;
  for (Operation *op : domain.getOps()) {
    auto loc = op->getLoc()->findInstanceOf<FileLineColLoc>();
    if (!loc)
      continue;
    first = std::min(first, loc.getLine());
    last = std::max(last, loc.getLine());
  }
  if (first >= last)
    return first == last ? std::to_string(first) : "";
  return llvm::formatv("{0}-{1}", first, last);
}

namespace {
/// Columns of text. The ops are flush left, and all else flush right.
class Table {
public:
  using Row = SmallVector<std::string>;
  static constexpr size_t kOpsColumn = 2;

  void add(Row row) {
    widths.resize(row.size());
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, llvm::sys::unicode::columnWidthUTF8(cell));
    rows.push_back(std::move(row));
  }

  void print(raw_ostream &os) const {
    for (const Row &row : rows) {
      os << "\n";
      for (auto [i, cell] : llvm::enumerate(row)) {
        int gap = widths[i] - llvm::sys::unicode::columnWidthUTF8(cell);
        if (i == kOpsColumn)
          (os.indent(2) << cell).indent(gap);
        else
          os.indent(2 + gap) << cell;
      }
    }
  }

private:
  SmallVector<Row, 0> rows;
  SmallVector<int> widths;
};

struct Cost {
  double time = 0, floor = 0;

  std::string str() const {
    return llvm::formatv("{0:f1} ({1:f1})", time, floor);
  }
};
} // namespace

static Cost getCost(const Problem &problem, ArrayRef<Variant> variants,
                    const Gpu &gpu, int64_t m) {
  if (problem.mapping)
    m = problem.mapping->rows.at(m);
  const Variant &variant = *llvm::find_if(
      variants, [&](const Variant &one) { return one.serves(m); });
  return {forecast(problem, variant.schedule, gpu, m)[0],
          getFloor(problem, gpu, m)};
}

static Cost getCost(const Plan &plan, const Gpu &gpu, int64_t m) {
  if (!plan.getFusion())
    return {};
  return getCost(
      plan.getProblem(),
      llvm::map_to_vector(plan.getFusion().getSchedulesAttr(), getVariant), gpu,
      m);
}

/// What the launches would take at each of `ms`, were they not batch-invariant.
static SmallVector<double> forecastUnbound(ArrayRef<Plan> plans, const Gpu &gpu,
                                           ArrayRef<int64_t> ms) {
  SmallVector<double> totals(ms.size());
  std::vector<std::pair<Problem, Variants>> chosen;
  for (const Plan &plan : plans) {
    Problem problem = plan.getProblem();
    if (!plan.getFusion() || !problem.products) {
      for (auto [total, m] : llvm::zip(totals, ms))
        total += getCost(plan, gpu, m).time;
      continue;
    }
    problem.isBatchInvariant = false;
    for (Problem &section : problem.sections)
      section.isBatchInvariant = false;
    auto known = llvm::find_if(
        chosen, [&](const auto &one) { return one.first == problem; });
    if (known == chosen.end())
      known = chosen.emplace(known, problem, chooseVariants(problem, gpu));
    for (auto [total, m] : llvm::zip(totals, ms))
      total += getCost(problem, known->second.list, gpu, m).time;
  }
  return totals;
}

static std::string describeInvariance(ArrayRef<Plan> plans, const Gpu &gpu,
                                      bool isDynamic) {
  SmallVector<int64_t> ms = listRowsOfOrders();
  if (!isDynamic)
    ms.resize(1);
  SmallVector<double> ratios = forecastUnbound(plans, gpu, ms);
  double mean = 1;
  for (auto [ratio, m] : llvm::zip(ratios, ms)) {
    double time = 0;
    for (const Plan &plan : plans)
      time += getCost(plan, gpu, m).time;
    ratio = time / ratio;
    mean *= std::pow(ratio, 1.0 / ms.size());
  }
  std::string text = llvm::formatv(
      "\n  batch-invariant, at a predicted {0:f2} times the time without",
      mean);
  if (const double *most = llvm::max_element(ratios); isDynamic)
    text += llvm::formatv(" over m from 1 to {0}, and {1:f2} at m = {2}",
                          ms.back(), *most, ms[most - ratios.begin()]);
  return text;
}

static std::string
describePrologues(ArrayRef<std::optional<Prologue>> prologues, bool isDynamic) {
  std::string text;
  for (auto [i, prologue] : llvm::enumerate(prologues)) {
    if (!prologue || prologue->launches == 0 || prologue->maxM == 0)
      continue;
    text += llvm::formatv("\n  launch {0} also does the work of ", i + 1);
    text += prologue->launches == 1
                ? llvm::formatv("launch {0}", i).str()
                : llvm::formatv("launches {0} to {1}",
                                i + 1 - prologue->launches, i)
                      .str();
    if (isDynamic)
      text += llvm::formatv(" up to m = {0}", prologue->maxM);
  }
  return text;
}

static LogicalResult explain(func::FuncOp function, const Gpu &gpu,
                             bool prologues) {
  std::vector<Plan> plans;
  SmallVector<Launch> launches = listLaunches(function);
  for (Launch launch : launches) {
    FusionOp fusion = launch.fusion;
    if (!fusion) {
      plans.push_back(llvm::cantFail(Plan::foresee({launch.sorts}, 1)));
      continue;
    }
    if (!fusion.getSchedules() ||
        getVariant(fusion.getSchedulesAttr().getValue().back()).maxM)
      return fusion.emitError("run --kernel-schedule first");
    FailureOr<Plan> plan = Plan::analyze(fusion);
    if (failed(plan))
      return failure();
    plans.push_back(std::move(*plan));
  }
  bool isDynamic = llvm::any_of(
      plans, [](const Plan &plan) { return plan.getProblem().isDynamic(); });
  ArrayRef<int64_t> ms =
      ArrayRef(kRows).take_front(isDynamic ? kRows.size() : 1);

  Table table;
  Table::Row row = {"launch", "lines", "computes"};
  for (int64_t m : ms)
    row.push_back(isDynamic ? "m = " + std::to_string(m) : "time");
  table.add(row);
  SmallVector<Cost> totals(ms.size());
  std::string notes;
  for (auto [i, plan] : llvm::enumerate(plans)) {
    row = {std::to_string(i + 1), listLines(plan.getDomain()),
           (launches[i].map ? "experts' " : "") + listOps(plan.getDomain())};
    if (launches[i].sorts)
      row.back() =
          (plan.getFusion() ? row.back() + ", " : "") + "sort by expert";
    for (auto [m, total] : llvm::zip(ms, totals)) {
      Cost cost = getCost(plan, gpu, m);
      total = {total.time + cost.time, total.floor + cost.floor};
      row.push_back(cost.str());
    }
    table.add(row);
    if (!plan.getFusion())
      continue;
    if (auto file = plan.getFusion()->getAttrOfType<StringAttr>(kTunedAttrName))
      notes += llvm::formatv("\n  launch {0}: the schedules come from {1}",
                             i + 1, file.getValue());
    else if (!plan.getFusion()->hasAttr(kModelledAttrName))
      notes += llvm::formatv("\n  launch {0}: the schedules are the program's",
                             i + 1);
  }
  if (prologues)
    notes += describePrologues(findPrologues(function, launches, plans, gpu),
                               isDynamic);
  if (isBatchInvariant(function))
    notes += describeInvariance(plans, gpu, isDynamic);
  if (plans.size() > 1) {
    row = {"all", "", ""};
    for (const Cost &total : totals)
      row.push_back(total.str());
    table.add(row);
  }

  std::string text;
  llvm::raw_string_ostream os(text);
  os << "'" << function.getName() << "' on " << gpu.name
     << ", in predicted µs, with the floor that memory and tensor cores set in "
        "brackets:";
  table.print(os);
  emitRemark(UnknownLoc::get(function.getContext()), text + notes);
  return success();
}

namespace {
struct ExplainPass : kernel::impl::KernelExplainBase<ExplainPass> {
  using KernelExplainBase::KernelExplainBase;

  void runOnOperation() override {
    const Gpu *gpu = getTarget(getOperation(), target);
    if (!gpu || (getOperation().isPublic() &&
                 failed(explain(getOperation(), *gpu, prologues))))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
