//===- Subject.cpp - A timed program, as the scheduler sees it ------------===//

#include "Subject.h"

#include "kiln/Dialect/Kernel/Analysis/Choice.h"
#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "kiln/Frontend/Load.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::model;

const Gpu &model::getGpu() {
  static const Gpu &gpu = llvm::cantFail(findGpu("sm_90a"));
  return gpu;
}

std::optional<double> Point::findTime(const Schedule &schedule) const {
  for (const Timed &timed : race)
    if (timed.schedule == schedule)
      return timed.microseconds;
  return std::nullopt;
}

std::vector<Schedule> Launch::choose(const CostConstants &k,
                                     std::vector<Schedule> schedules) const {
  auto getChoice = [&](const Schedule &schedule) {
    return kernel::getChoice(fusion, schedule, /*aligned=*/true);
  };
  SmallVector<Variant> variants;
  while (!schedules.empty()) {
    variants = chooseAmong(problem, getGpu(), schedules, k);
    DenseSet<Attribute> avoided;
    for (const Variant &variant : variants)
      if (llvm::is_contained(spilling, variant.schedule))
        avoided.insert(getChoice(variant.schedule));
    if (avoided.empty())
      break;
    llvm::erase_if(schedules, [&](const Schedule &schedule) {
      return avoided.contains(getChoice(schedule));
    });
  }
  std::vector<Schedule> choices;
  choices.reserve(points.size());
  for (const Point &point : points)
    choices.push_back(llvm::find_if(variants, [&](const Variant &variant) {
                        return variant.serves(point.m);
                      })->schedule);
  return choices;
}

/// Gives `launch` what the file says of the launch with that `index`.
static LogicalResult addTimings(const Timings &timings, const Program &program,
                                size_t index, Launch &launch) {
  MLIRContext *context = launch.fusion.getContext();
  bool areLegal = true;
  auto parse = [&](unsigned number) -> Schedule {
    StringRef text = timings.schedules[number];
    Attribute attribute = parseAttribute(text, context);
    std::optional<std::string> why = "it is no schedule";
    if (isa_and_present<kernel::TilingAttr, kernel::PipelineAttr>(attribute))
      why = check(launch.problem, kernel::getVariant(attribute).schedule,
                  getGpu());
    if (!why)
      return kernel::getVariant(attribute).schedule;
    if (std::exchange(areLegal, false))
      emitError(UnknownLoc::get(context))
          << timings.path << ": launch " << index + 1 << " of '"
          << program.getName() << "' cannot run " << text << ": " << *why
          << "; delete the program's timings, and time it again";
    return {};
  };

  for (const Row &row : program.rows) {
    Point &point =
        launch.points.emplace_back(Point{row.m, row.isBenchmark, {}, {}});
    if (!row.base.empty())
      point.base = parse(row.base[index]);
    if (row.races.contains(index))
      for (auto [number, time] : row.races.at(index))
        point.race.push_back({parse(number), time});
  }

  if (program.spills.contains(index))
    for (unsigned number : program.spills.at(index))
      launch.spilling.push_back(parse(number));
  launch.listed = listSchedules(launch.problem, getGpu(), /*aligned=*/true);
  launch.allowed = launch.listed;
  llvm::erase_if(launch.allowed, [&](const Schedule &schedule) {
    return llvm::is_contained(launch.spilling, schedule);
  });
  return success(areLegal);
}

FailureOr<Subject> Subject::load(const Timings &timings, const Program &program,
                                 MLIRContext &context) {
  Subject subject = {
      program.getName(),
      loadProgram(program.source, context, {program.shapes, program.entry}),
      {}};
  PassManager fuse(&context);
  kernel::buildFusePipeline(fuse, {.target = getGpu().name.str()});
  if (!subject.module || failed(fuse.run(*subject.module)))
    return failure();
  SmallVector<kernel::FusionOp> fusions;
  for (const kernel::Launch &launch :
       kernel::listLaunches(kernel::getEntries(*subject.module).front()))
    if (launch.fusion)
      fusions.push_back(launch.fusion);
  for (const Row &row : program.rows)
    if (!row.base.empty() && row.base.size() != fusions.size())
      return emitError(UnknownLoc::get(&context))
             << timings.path << ": '" << subject.name << "' has "
             << fusions.size() << " launches, but was timed with "
             << row.base.size() << "; delete its timings, and time it again";

  for (auto [index, fusion] : llvm::enumerate(fusions)) {
    FailureOr<kernel::Plan> plan = kernel::Plan::analyze(fusion);
    if (failed(plan))
      return failure();
    fusion->setAttr(kernel::kModelledAttrName,
                    Builder(&context).getI64IntegerAttr(index));
    subject.launches.push_back({fusion, plan->getProblem(), {}, {}, {}, {}});
    if (failed(addTimings(timings, program, index, subject.launches.back())))
      return failure();
  }
  return subject;
}
