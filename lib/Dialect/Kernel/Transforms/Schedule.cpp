//===- Schedule.cpp - Giving each fusion its schedules --------------------===//

#include "kiln/Dialect/Kernel/Analysis/Choice.h"
#include "kiln/Dialect/Kernel/Analysis/Forecast.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Threading.h"
#include "llvm/Support/FormatVariadic.h"

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELSCHEDULE
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static LogicalResult checkSchedules(FusionOp fusion, const Problem &problem,
                                    const Gpu &gpu) {
  SmallVector<Attribute> all(fusion.getSchedulesAttr().getValue());
  int64_t previous = 0;
  for (auto [i, attribute] : llvm::enumerate(all)) {
    int64_t maxM = getVariant(attribute).maxM;
    if (i + 1 == all.size() ? maxM != 0 : maxM <= previous)
      return emitError(fusion.getLoc(), "the schedules' max_m must rise, and "
                                        "the last, for any m, must have none");
    previous = maxM;
  }
  if (fusion.getFallback())
    all.push_back(*fusion.getFallback());
  for (Attribute attribute : all) {
    Schedule schedule = getVariant(attribute).schedule;
    std::optional<std::string> why = check(problem, schedule, gpu);
    std::optional<Schedule> nearest;
    if (why)
      nearest = findNearestLegal(problem, schedule, gpu);
    else
      why = checkSameSums(problem, getVariant(all.front()).schedule, schedule);
    if (!why)
      continue;
    InFlightDiagnostic error = emitError(fusion.getLoc());
    error << attribute << " is illegal: " << *why;
    if (nearest)
      error << "; the nearest legal schedule is "
            << getScheduleAttr(fusion.getContext(),
                               {*nearest, getVariant(attribute).maxM});
    return error;
  }
  return success();
}

static void explainSchedules(FusionOp fusion, const Problem &problem,
                             const Gpu &gpu) {
  constexpr int64_t largeM = 4096;
  auto variants = llvm::map_to_vector(fusion.getSchedulesAttr(), getVariant);
  auto getFirstM = [&](size_t v) { return v ? variants[v - 1].maxM + 1 : 0; };
  auto describeRange = [&](size_t v) {
    return std::to_string(getFirstM(v)) +
           (variants[v].maxM ? " to " + std::to_string(variants[v].maxM)
                             : " on");
  };
  for (ArrayRef<size_t> group : groupBySchedule(variants)) {
    const Variant &variant = variants[group.back()];
    int64_t m = variant.maxM ? variant.maxM
                             : std::max(largeM, 2 * getFirstM(group.back()));
    InFlightDiagnostic remark = emitRemark(fusion.getLoc());
    remark << "'" << fusion->getParentOfType<func::FuncOp>().getName() << "'";
    if (problem.isDynamic())
      remark << ", m from "
             << llvm::join(llvm::map_range(group, describeRange), ", ");
    remark << ": " << getScheduleAttr(fusion.getContext(), {variant.schedule})
           << "; ";
    if (problem.isDynamic())
      remark << "at m = " << m << " ";
    remark << llvm::formatv("it moves {0:f2} MB in a predicted {1:f1} µs, "
                            "against a floor of {2:f1} µs",
                            countTraffic(problem, m) / 1e6,
                            forecast(problem, variant.schedule, gpu, m).front(),
                            getFloor(problem, gpu, m))
                  .str();
  }
}

namespace {
/// Fusions that have no schedules yet, and equal problems.
struct Twins {
  const Problem *problem;
  SmallVector<FusionOp> fusions = {};
};
} // namespace

/// Asks the cost model once for all.
static LogicalResult schedule(const Twins &twins, const Gpu &gpu,
                              const DenseSet<Attribute> &avoid) {
  FusionOp first = twins.fusions.front();
  MLIRContext *context = first.getContext();
  Variants variants = chooseVariants(
      *twins.problem, gpu, [&](const Schedule &one, bool aligned) {
        return !avoid.empty() && avoid.contains(getChoice(first, one, aligned));
      });
  if (variants.list.empty())
    return emitError(first.getLoc()) << "no schedule fits these ops on "
                                     << gpu.name << "; compile with --no-fuse";
  auto schedules = ArrayAttr::get(
      context, llvm::map_to_vector(variants.list, [&](const Variant &variant) {
        return getScheduleAttr(context, variant);
      }));
  for (FusionOp fusion : twins.fusions) {
    fusion.setSchedulesAttr(schedules);
    if (variants.fallback)
      fusion.setFallbackAttr(getScheduleAttr(context, {*variants.fallback}));
  }
  return success();
}

static LogicalResult schedule(ArrayRef<Plan> plans, const Gpu &gpu,
                              const DenseSet<Attribute> &avoid) {
  std::vector<Twins> all;
  for (const Plan &plan : plans) {
    FusionOp fusion = plan.getFusion();
    if (fusion.getSchedules())
      continue;
    auto twins = llvm::find_if(all, [&](const Twins &known) {
      return *known.problem == plan.getProblem();
    });
    if (twins == all.end())
      twins = all.insert(twins, {&plan.getProblem()});
    twins->fusions.push_back(fusion);
    fusion->setAttr(kModelledAttrName,
                    Builder(fusion).getI64IntegerAttr(twins - all.begin()));
  }
  if (all.empty())
    return success();
  return failableParallelForEach(
      plans.front().getFusion().getContext(), all,
      [&](const Twins &twins) { return schedule(twins, gpu, avoid); });
}

namespace {
struct KernelSchedulePass
    : kernel::impl::KernelScheduleBase<KernelSchedulePass> {
  using KernelScheduleBase::KernelScheduleBase;

  void runOnOperation() override {
    llvm::Expected<const Gpu &> gpu = findGpu(target);
    if (!gpu) {
      emitError(getOperation().getLoc(), llvm::toString(gpu.takeError()));
      return signalPassFailure();
    }
    std::vector<Plan> plans;
    WalkResult analyzed = getOperation().walk([&](FusionOp fusion) {
      FailureOr<Plan> plan = Plan::analyze(fusion);
      if (succeeded(plan))
        plans.push_back(std::move(*plan));
      return WalkResult(LogicalResult(plan));
    });
    if (analyzed.wasInterrupted() || failed(schedule(plans, *gpu, avoid)))
      return signalPassFailure();
    for (const Plan &plan : plans) {
      if (failed(checkSchedules(plan.getFusion(), plan.getProblem(), *gpu)))
        return signalPassFailure();
      if (explain)
        explainSchedules(plan.getFusion(), plan.getProblem(), *gpu);
    }
  }

  DenseSet<Attribute> avoid;
};
} // namespace

std::unique_ptr<Pass>
kernel::createKernelSchedule(KernelScheduleOptions options,
                             ArrayRef<Attribute> avoid) {
  auto pass = std::make_unique<KernelSchedulePass>(std::move(options));
  pass->avoid.insert_range(avoid);
  return pass;
}
