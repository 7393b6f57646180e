//===- Variants.cpp - What holds for schedules of every kind --------------===//

#include "kiln/Schedule/Variants.h"

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Mapped.h"
#include "llvm/ADT/STLExtras.h"

using namespace kiln;

Schedule kiln::adaptToSection(Schedule schedule, const Problem &section) {
  if (auto *pipeline = std::get_if<Pipeline>(&schedule))
    pipeline->staged &=
        pipeline->swapped || llvm::any_of(section.accesses, canStage);
  return schedule;
}

static bool breaksInvariance(const Problem &problem, const Schedule &schedule) {
  const auto *pipeline = std::get_if<Pipeline>(&schedule);
  return problem.isBatchInvariant && pipeline && pipeline->splitTail;
}

std::optional<std::string>
kiln::check(const Problem &problem, const Schedule &schedule, const Gpu &gpu) {
  for (const Problem &section : problem.sections)
    if (auto why = check(section, adaptToSection(schedule, section), gpu))
      return why;
  if (problem.products.has_value() !=
      std::holds_alternative<Pipeline>(schedule))
    return problem.products
               ? "a fusion with products takes a #kernel.pipeline"
               : "a fusion without products takes a #kernel.tiling";
  if (const auto *p = std::get_if<Pipeline>(&schedule);
      p && p->combines && !problem.gathersRows())
    return "only the GEMM of an expert that is chosen by ids combines";
  if (breaksInvariance(problem, schedule))
    return "split_tail cuts K only in the last wave of tiles, which moves with "
           "m and the number of SMs, and kernel.batch_invariant rules that out";
  if (problem.mapping)
    return mapped::check(problem, schedule, gpu);
  if (const auto *tiling = std::get_if<Tiling>(&schedule))
    return check(problem, *tiling, gpu);
  return getMainLoopRules(problem, gpu)
      .check(problem, std::get<Pipeline>(schedule), gpu);
}

Times kiln::estimate(const Problem &problem, const Schedule &schedule,
                     const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                     const CostConstants &k, bool aligned) {
  if (problem.mapping)
    return mapped::estimate(problem, schedule, gpu, ms, k, aligned);
  if (const auto *tiling = std::get_if<Tiling>(&schedule))
    return estimate(problem, *tiling, gpu, ms, k, aligned);
  return getMainLoopRules(problem, gpu)
      .estimate(problem, std::get<Pipeline>(schedule), gpu, ms, k);
}

double kiln::estimate(const Problem &problem, const Schedule &schedule,
                      const Gpu &gpu, int64_t m) {
  return estimate(problem, schedule, gpu, m, kFitted).front();
}

std::vector<Schedule> kiln::listSchedules(const Problem &problem,
                                          const Gpu &gpu, bool aligned) {
  auto widen = [&](const auto &all) {
    std::vector<Schedule> schedules(all.begin(), all.end());
    llvm::erase_if(schedules, [&](const Schedule &schedule) {
      return breaksInvariance(problem, schedule) ||
             (!problem.sections.empty() && check(problem, schedule, gpu));
    });
    return schedules;
  };
  if (problem.mapping)
    return widen(mapped::list(problem, gpu, aligned));
  return problem.products
             ? widen(getMainLoopRules(problem, gpu).list(problem, gpu))
             : widen(listTilings(problem, gpu, aligned));
}

std::vector<llvm::SmallVector<size_t>>
kiln::groupBySchedule(llvm::ArrayRef<Variant> variants) {
  std::vector<llvm::SmallVector<size_t>> groups;
  for (size_t v = 0; v < variants.size(); ++v) {
    auto group = llvm::find_if(groups, [&](llvm::ArrayRef<size_t> members) {
      return variants[members[0]].schedule == variants[v].schedule;
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(v);
  }
  return groups;
}
