//===- Measurements.cpp - What searches have timed, in the model's terms --===//

#include "Measurements.h"

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::model;

SmallVector<double> Race::predict(const CostConstants &constants) const {
  double rest = 0;
  for (const auto &[other, schedule] : others)
    rest += estimate(other, schedule, gpu, m, constants)[0];
  return llvm::map_to_vector(runners, [&](const Runner &runner) {
    return rest + estimate(problem, runner.schedule, gpu, m, constants)[0];
  });
}

static Attribute getScheduleAt(kernel::FusionOp fusion, int64_t m) {
  return *llvm::find_if(fusion.getSchedulesAttr(), [&](Attribute schedule) {
    return kernel::getVariant(schedule).serves(m);
  });
}

static LogicalResult addRunner(Race &race, Attribute attribute, double time) {
  if (!isa_and_present<kernel::TilingAttr, kernel::PipelineAttr>(attribute))
    return failure();
  Schedule schedule = kernel::getVariant(attribute).schedule;
  // A tiling may have run both as the model's choice and as a candidate.
  auto same = llvm::find_if(race.runners, [&](const Runner &runner) {
    return runner.schedule == schedule;
  });
  if (same != race.runners.end()) {
    same->microseconds = (same->microseconds + time) / 2;
  } else if (!check(race.problem, schedule, race.gpu)) {
    race.runners.push_back({schedule, "", time});
    llvm::raw_string_ostream(race.runners.back().text)
        << kernel::getScheduleAttr(attribute.getContext(), {schedule});
  }
  return success();
}

static LogicalResult addContest(const tuning::Contest &contest,
                                func::FuncOp function, const Race &blank,
                                std::vector<Race> &races) {
  SmallVector<kernel::Plan, 0> plans;
  for (auto fusion : function.getOps<kernel::FusionOp>()) {
    FailureOr<kernel::Plan> plan = kernel::Plan::analyze(fusion);
    if (failed(plan) || !fusion.getSchedules())
      return failure();
    plans.push_back(std::move(*plan));
  }
  if (contest.launch < 1 || contest.launch > std::ssize(plans))
    return failure();
  const kernel::Plan &own = plans[contest.launch - 1];

  for (const tuning::Point &point : contest.points) {
    if (!point.measured)
      continue;
    Race race = blank;
    race.label += " " + contest.entry + "/" + std::to_string(contest.launch);
    race.problem = own.getProblem();
    race.m = point.m;
    for (const kernel::Plan &plan : plans)
      if (&plan != &own)
        race.others.emplace_back(
            plan.getProblem(),
            kernel::getVariant(getScheduleAt(plan.getFusion(), point.m))
                .schedule);
    if (failed(addRunner(race, getScheduleAt(own.getFusion(), point.m),
                         point.model)))
      return failure();
    for (auto [candidate, time] : llvm::zip(contest.candidates, point.times))
      if (time > 0 &&
          failed(addRunner(
              race, parseAttribute(candidate.schedule, function.getContext()),
              time)))
        return failure();
    // A launch that is a small part of its entry drowns in the others' noise.
    constexpr double leastShare = 0.15;
    if (race.runners.size() > 1 &&
        estimate(race.problem, race.runners[0].schedule, race.gpu, race.m) >
            leastShare * race.predict({})[0])
      races.push_back(std::move(race));
  }
  return success();
}

LogicalResult model::addRaces(const tuning::Search &search, StringRef name,
                              double memoryRate, MLIRContext &context,
                              std::vector<Race> &races) {
  auto refuse = [&] {
    return emitError(UnknownLoc::get(&context)) << name << ": ";
  };
  llvm::Expected<const Gpu &> gpu = findGpu(search.target);
  if (!gpu)
    return refuse() << toString(gpu.takeError());
  auto module = parseSourceString<ModuleOp>(search.program, &context, name);
  if (!module)
    return failure();
  Race blank = {name.str(), *gpu, {}, 0, {}, {}};
  if (memoryRate > 0)
    blank.gpu.memoryBytesPerMicrosecond = memoryRate;
  for (const tuning::Contest &contest : search.contests) {
    auto function = module->lookupSymbol<func::FuncOp>(contest.entry);
    if (!function || failed(addContest(contest, function, blank, races)))
      return refuse() << "the search for '" << contest.entry
                      << "' does not match its program; prepare it again";
  }
  return success();
}
