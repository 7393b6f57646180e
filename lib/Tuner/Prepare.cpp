//===- Prepare.cpp - Choosing and building a search's candidates ----------===//
//
// A candidate is timed inside its whole entry, so that dependent launch counts.
// Lowering the entry once for each would compile its other launches many times.
// So each fusion's candidates are packed into a few columns, where a column is
// a list of variants, and copy k of the function gets column k of every fusion.
// After lowering, an entry is spliced for each fusion and column: that launch
// from copy k, and the others from the copy that has the model's schedules.
//
//===----------------------------------------------------------------------===//

#include "kiln/Tuner/Prepare.h"

#include "kiln/Conversion/LaunchToEmitC.h"
#include "kiln/Dialect/Kernel/Analysis/Choice.h"
#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "kiln/Runtime/Support.h"
#include "kiln/TuningFile/ApplyTuning.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tuning;
using kernel::FusionOp;

/// A launch with less of its entry's time cannot gain more than the noise.
static constexpr double kLeastShare = 0.03;
static constexpr int64_t kMostRowsOfProducts = 16384;

namespace {
/// The schedule that one copy of a fusion runs at each measured m.
using Column = std::map<int64_t, Schedule>;

struct Launch {
  FusionOp fusion;
  /// Its place among the entry's calls, of which some have no fusion.
  size_t number;
  Problem problem;
  Variants model;
  std::vector<Column> columns = {};

  const Schedule &getModelAt(int64_t m) const {
    auto serves = [&](const Variant &v) { return v.serves(m); };
    return llvm::find_if(model.list, serves)->schedule;
  }
};

struct Function {
  /// Of its copy with the model's schedules.
  std::string name;
  std::vector<Launch> launches = {};

  size_t countColumns() const {
    size_t most = 0;
    for (const Launch &launch : launches)
      most = std::max(most, launch.columns.size());
    return most;
  }
  std::string getCopyName(size_t column) const {
    return llvm::formatv("{0}_copy{1}", name, column);
  }
  std::string getEntryName(size_t launch, size_t column) const {
    return llvm::formatv("{0}_launch{1}_{2}", name, launches[launch].number + 1,
                         column);
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// Choosing
//===----------------------------------------------------------------------===//

static std::vector<int64_t> getDefaultRows(const Function &function,
                                           const Launch &launch) {
  std::vector<int64_t> rows;
  if (launch.problem.products) {
    // A product's time is a staircase, so the steps are close.
    rows = {8,   16,  32,  48,   64,   96,   128,  192,  256,
            384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192};
  } else {
    bool hasProducts = llvm::any_of(function.launches, [](const Launch &other) {
      return other.problem.products.has_value();
    });
    // Past some hundred megabytes, only bandwidth shows.
    int64_t most = hasProducts ? kMostRowsOfProducts : 1 << 22;
    for (int64_t m = 1; m <= most && countBytes(launch.problem, m / 4) < 2e8;
         m *= 4)
      rows.push_back(m);
  }
  return rows;
}

static std::vector<int64_t> getRows(const Function &function,
                                    const Launch &launch, const Gpu &gpu,
                                    ArrayRef<int64_t> given) {
  std::vector<int64_t> rows = given;
  if (!launch.problem.isDynamic())
    rows = {given.empty() ? 128 : given.back()};
  else if (given.empty())
    rows = getDefaultRows(function, launch);
  llvm::sort(rows);
  rows.erase(llvm::unique(rows), rows.end());
  llvm::erase_if(rows, [&](int64_t m) {
    auto predict = [&](const Launch &one) {
      return estimate(one.problem, one.getModelAt(m), gpu, m);
    };
    double all = 0;
    for (const Launch &other : function.launches)
      all += predict(other);
    return predict(launch) < kLeastShare * all;
  });
  return rows;
}

/// Whether one row of clusters covers `m`. A kernel that serves no larger m is
/// built to read its weights only once.
static bool fitsOneRow(const Problem &problem, const Schedule &schedule,
                       int64_t m) {
  const auto *p = std::get_if<Pipeline>(&schedule);
  return p && problem.extents[0].at(m) <= p->tile[0] * p->multicast[0];
}

/// Puts the candidate into the first column that has all its rows free. So each
/// is compiled once.
static size_t place(const Schedule &schedule, ArrayRef<int64_t> rows,
                    std::vector<Column> &columns) {
  auto column = llvm::find_if(columns, [&](const Column &other) {
    return llvm::none_of(rows, [&](int64_t m) { return other.contains(m); }) &&
           !llvm::is_contained(llvm::make_second_range(other), schedule);
  });
  if (column == columns.end())
    column = columns.emplace(column);
  for (int64_t m : rows)
    column->emplace(m, schedule);
  return column - columns.begin();
}

/// The model's best at each point, beside its choice.
static Lineup suggest(const Launch &launch, const Gpu &gpu,
                      ArrayRef<Point> points, unsigned count) {
  Lineup lineup;
  for (const Point &point : points) {
    std::vector<Schedule> &others = lineup[point.m] =
        suggestSchedules(launch.problem, gpu, point.m, count + 1);
    llvm::erase(others, launch.getModelAt(point.m));
    others.resize(std::min<size_t>(others.size(), count));
  }
  // The model cannot tell what streaming gains, so the largest m finds out.
  auto &[m, last] = *lineup.rbegin();
  llvm::append_range(last, listStreamingVariants(launch.getModelAt(m)));
  return lineup;
}

std::array<Schedule, 2> tuning::listStreamingVariants(Schedule schedule) {
  auto evict = [&](Eviction eviction) {
    std::visit([&](auto &one) { one.eviction = eviction; }, schedule);
    return schedule;
  };
  return {evict({true, false}), evict({true, true})};
}

/// Returns the candidates' schedules.
static std::vector<Schedule> addCandidates(Function &function, size_t index,
                                           const Lineup &lineup,
                                           Contest &contest) {
  Launch &launch = function.launches[index];
  const Problem &problem = launch.problem;
  std::vector<Schedule> schedules;
  std::vector<bool> areInOneRow;
  int64_t orders = 0;
  auto add = [&](const Schedule &schedule, int64_t m) -> int64_t {
    bool isInOneRow = m > 0 && fitsOneRow(problem, schedule, m);
    for (size_t i = 0; i < schedules.size(); ++i)
      if (schedules[i] == schedule && areInOneRow[i] == isInOneRow)
        return i;
    auto alike = llvm::find_if(schedules, [&](const Schedule &other) {
      return !checkSameSums(problem, other, schedule);
    });
    Candidate candidate;
    candidate.order = alike == schedules.end()
                          ? orders++
                          : contest.candidates[alike - schedules.begin()].order;
    llvm::raw_string_ostream(candidate.schedule)
        << kernel::getScheduleAttr(launch.fusion.getContext(), {schedule});
    contest.candidates.push_back(std::move(candidate));
    schedules.push_back(schedule);
    areInOneRow.push_back(isInOneRow);
    return schedules.size() - 1;
  };

  for (const Variant &variant : launch.model.list)
    contest.model.push_back(
        {add(variant.schedule, variant.maxM), variant.maxM});
  for (const auto &[m, others] : lineup)
    for (const Schedule &schedule : others) {
      int64_t number = add(schedule, m);
      contest.candidates[number].rows.push_back(m);
    }

  for (auto [schedule, candidate] :
       llvm::zip_equal(schedules, contest.candidates)) {
    // Tilings are quick to time, and one that sums in another order can only be
    // chosen for every m at once.
    if (!problem.products) {
      candidate.rows.clear();
      llvm::append_range(candidate.rows, llvm::make_first_range(lineup));
    }
    if (!candidate.rows.empty())
      candidate.entry = function.getEntryName(
          index, place(schedule, candidate.rows, launch.columns));
  }
  return schedules;
}

static LogicalResult analyze(func::FuncOp op, Function &function) {
  for (auto [number, step] : llvm::enumerate(kernel::listLaunches(op))) {
    FusionOp fusion = step.fusion;
    if (!fusion)
      continue;
    FailureOr<kernel::Plan> plan = kernel::Plan::analyze(fusion);
    if (failed(plan))
      return failure();
    Launch &launch = function.launches.emplace_back(
        Launch{fusion, number, plan->getProblem(), {}});
    // The pipeline has checked the written schedules, and chosen the others.
    launch.model.list =
        llvm::map_to_vector(fusion.getSchedulesAttr(), kernel::getVariant);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

/// A kernel may depend on the largest m that it serves, so a column's variants
/// end where their points do.
static ArrayAttr getVariants(const Launch &launch, size_t column) {
  SmallVector<Variant> variants;
  if (column < launch.columns.size())
    for (auto &[m, schedule] : launch.columns[column])
      variants.push_back({schedule, m});
  bool reachesTheEnd = !variants.empty() &&
                       llvm::all_of(launch.columns, [&](const Column &other) {
                         return other.rbegin()->first <= variants.back().maxM;
                       });
  if (reachesTheEnd || (!variants.empty() &&
                        !fitsOneRow(launch.problem, variants.back().schedule,
                                    variants.back().maxM)))
    variants.back().maxM = 0;
  else
    variants.push_back({launch.model.list.back().schedule});
  MLIRContext *context = launch.fusion->getContext();
  return ArrayAttr::get(context,
                        llvm::map_to_vector(variants, [&](const Variant &v) {
                          return kernel::getScheduleAttr(context, v);
                        }));
}

static void addCopies(func::FuncOp op, const Function &function) {
  op.setName(function.name);
  OpBuilder builder(op);
  for (size_t column = 0; column < function.countColumns(); ++column) {
    auto copy = cast<func::FuncOp>(builder.clone(*op));
    copy.setName(function.getCopyName(column));
    for (auto map : copy.getOps<kernel::MapOp>()) {
      auto mapped = cast<func::FuncOp>(builder.clone(*map.getFunction()));
      mapped.setName((copy.getName() + "." + map.getCallee()).str());
      map.setCallee(mapped.getName());
    }
    SmallVector<kernel::Launch> steps = kernel::listLaunches(copy);
    for (const Launch &launch : function.launches) {
      FusionOp fusion = steps[launch.number].fusion;
      fusion.setSchedulesAttr(getVariants(launch, column));
      fusion.removeFallbackAttr();
    }
  }
}

/// An entry calls one routine for each fusion.
static LogicalResult splice(SymbolTable &symbols, const Function &function) {
  auto baseline = symbols.lookup<launch::EntryOp>(function.name);
  for (size_t column = 0; column < function.countColumns(); ++column) {
    auto copy = symbols.lookup<launch::EntryOp>(function.getCopyName(column));
    if (copy.getBuffers() != baseline.getBuffers())
      return emitError(copy.getLoc(), "this entry's buffers depend on its "
                                      "schedules, so it cannot be tuned");
    for (auto [index, launch] : llvm::enumerate(function.launches)) {
      if (column >= launch.columns.size())
        continue;
      auto entry = cast<launch::EntryOp>(OpBuilder(baseline).clone(*baseline));
      entry.setName(function.getEntryName(index, column));
      auto getCall = [&](launch::EntryOp of) {
        return cast<launch::CallOp>(
            *std::next(of.getBody()->begin(), launch.number));
      };
      getCall(entry).setCallee(getCall(copy).getCallee());
    }
    symbols.erase(copy);
  }
  return success();
}

static void eraseUnlaunchedKernels(ModuleOp module) {
  DenseSet<StringAttr> called, launched;
  for (auto entry : module.getOps<launch::EntryOp>())
    for (auto call : entry.getOps<launch::CallOp>())
      called.insert(call.getCalleeAttr().getAttr());
  for (auto routine :
       llvm::make_early_inc_range(module.getOps<launch::RoutineOp>())) {
    if (!called.contains(routine.getSymNameAttr())) {
      routine.erase();
      continue;
    }
    routine.walk([&](launch::KernelOp op) {
      launched.insert(op.getCallee().getLeafReference());
    });
  }
  for (LLVM::LLVMFuncOp kernel : collectKernels(module))
    if (!launched.contains(kernel.getSymNameAttr()))
      kernel.erase();
}

static FailureOr<BundleFiles> build(ModuleOp module,
                                    ArrayRef<Function> functions,
                                    const PrepareOptions &options) {
  PassManager pm(module.getContext());
  buildLoweringPipeline(pm, {.target = options.target});
  if (failed(pm.run(module)))
    return failure();
  SymbolTable symbols(module);
  for (const Function &function : functions)
    if (failed(splice(symbols, function)))
      return failure();
  eraseUnlaunchedKernels(module);

  // Candidates that spill show it in their time.
  ScopedDiagnosticHandler quiet(module.getContext(), [](Diagnostic &message) {
    return success(message.getSeverity() == DiagnosticSeverity::Warning);
  });
  BundleOptions bundle;
  bundle.directory = options.directory;
  bundle.stem = Search::kBundleStem;
  bundle.targets = {options.target};
  bundle.simulate = options.simulate;
  bundle.emitShared = true;
  bundle.optimizeShared = false;
  bundle.emitCubins = false;
  bundle.ptxas = options.ptxas;
  return compileBundle(module, bundle);
}

/// The module holds every schedule that will be built.
static std::string getKey(ModuleOp module, const Search &search,
                          bool simulate) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << KILN_VERSION << search.target << simulate << module;
  for (const Contest &contest : search.contests) {
    os << contest.entry;
    for (const Point &point : contest.points)
      os << " " << point.m;
  }
  return llvm::utohexstr(llvm::xxh3_64bits(text), /*LowerCase=*/true, 16);
}

/// Fuses and schedules `module`, and returns the fusions that had schedules
/// written.
static FailureOr<DenseSet<Operation *>>
scheduleByModel(ModuleOp module, const PrepareOptions &options) {
  PassManager fuse(module.getContext()), schedule(module.getContext());
  kernel::buildFusePipeline(fuse,
                            {.target = options.target, .merge = options.fuse});
  schedule.addPass(kernel::createKernelSchedule({.target = options.target}));
  if (failed(fuse.run(module)))
    return failure();
  DenseSet<Operation *> written;
  module.walk([&](FusionOp fusion) {
    if (fusion.getSchedules())
      written.insert(fusion);
  });
  if (failed(schedule.run(module)))
    return failure();
  return written;
}

/// Adds a contest for each fusion that is new and worth measuring.
static void addContests(Function &function, StringRef entry, const Gpu &gpu,
                        const PrepareOptions &options,
                        const DenseSet<Operation *> &written,
                        llvm::StringSet<> &seen, Search &search) {
  for (auto [index, launch] : llvm::enumerate(function.launches)) {
    Contest contest = {.fusion = getFingerprint(launch.fusion),
                       .entry = llvm::json::fixUTF8(entry),
                       .launch = static_cast<int64_t>(launch.number + 1),
                       .baseline = function.name,
                       .ordersDiffer = (launch.problem.products &&
                                        !launch.problem.isBatchInvariant) ||
                                       launch.problem.parts};
    for (int64_t m : getRows(function, launch, gpu, options.rows))
      contest.points.push_back({m});
    if (written.contains(launch.fusion) || contest.points.empty() ||
        !seen.insert(contest.fusion).second)
      continue;
    addCandidates(function, index,
                  suggest(launch, gpu, contest.points, options.candidates),
                  contest);
    if (!launch.columns.empty())
      search.contests.push_back(std::move(contest));
  }
}

LogicalResult tuning::prepare(ModuleOp program, const PrepareOptions &options,
                              raw_ostream &progress) {
  Location nowhere = UnknownLoc::get(program.getContext());
  llvm::Expected<const Gpu &> gpu = findGpu(options.target);
  if (!gpu)
    return emitError(nowhere, toString(gpu.takeError()));
  OwningOpRef<ModuleOp> module = program.clone();
  FailureOr<DenseSet<Operation *>> written = scheduleByModel(*module, options);
  if (failed(written))
    return failure();

  Search search = {.key = {}, .target = options.target};
  llvm::raw_string_ostream(search.program) << *module;
  std::vector<Function> functions;
  llvm::StringSet<> seen;
  for (auto op : kernel::getEntries(*module)) {
    Function function = {"entry" + std::to_string(functions.size())};
    if (failed(analyze(op, function)))
      return failure();
    addContests(function, op.getName(), *gpu, options, *written, seen, search);
    if (function.countColumns() == 0) {
      for (auto map : op.getOps<kernel::MapOp>())
        map.getFunction().erase();
      op.erase();
      continue;
    }
    addCopies(op, function);
    functions.push_back(std::move(function));
  }
  if (functions.empty())
    return emitError(program.getLoc(),
                     "there is nothing to tune: each launch has a written "
                     "schedule, or only one that is legal");

  search.key = getKey(*module, search, options.simulate);
  std::optional<Search> earlier =
      llvm::expectedToOptional(Search::read(options.directory));
  if (earlier && earlier->key == search.key) {
    progress << "the candidates in " << options.directory
             << " are up to date\n";
    return success();
  }
  for (const Contest &contest : search.contests)
    progress << llvm::formatv(
        "{0}, launch {1}: building {2} candidates for {3} values of m\n",
        contest.entry, contest.launch, contest.candidates.size(),
        contest.points.size());
  progress.flush();
  // An earlier search must not be taken to describe the new bundle.
  std::ignore = llvm::sys::fs::remove(Search::getPath(options.directory));
  if (failed(build(*module, functions, options)))
    return failure();
  if (llvm::Error error = search.write(options.directory))
    return emitError(nowhere, toString(std::move(error)));
  return success();
}

/// A kernel's choice, and its cluster's size, which a choice leaves out.
using KernelKind = std::pair<Attribute, int64_t>;

/// Those of `module`'s kernels that spill, by its bundle's manifest.
static llvm::Expected<DenseSet<KernelKind>> findSpills(ModuleOp module,
                                                       StringRef manifest) {
  auto file = runtime::mapFile(manifest);
  if (!file)
    return file.takeError();
  auto json = runtime::parseJsonObject((*file)->getBuffer());
  if (!json)
    return json.takeError();
  DenseSet<KernelKind> spills;
  const llvm::json::Object &target =
      *json->getArray("targets")->front().getAsObject();
  for (auto [function, kernel] :
       llvm::zip_equal(collectKernels(module), *target.getArray("kernels"))) {
    auto choices = function->getAttrOfType<ArrayAttr>(
        launch::LaunchDialect::kChoicesAttrName);
    const llvm::json::Object &facts = *kernel.getAsObject();
    if (choices && facts.getInteger("spill_bytes") > 0)
      for (Attribute choice : choices)
        spills.insert({choice, *facts.getInteger("cluster_size")});
  }
  return spills;
}

FailureOr<Search> tuning::prepareLineups(ModuleOp module,
                                         ArrayRef<Lineup> lineups,
                                         const PrepareOptions &options) {
  func::FuncOp op = kernel::getEntries(module).front();
  Function function = {"entry"};
  if (failed(analyze(op, function)))
    return failure();
  Search search = {.key = {}, .target = options.target};
  std::vector<std::vector<KernelKind>> kinds;
  for (auto [index, launch, lineup] :
       llvm::enumerate(function.launches, lineups)) {
    Contest &contest = search.contests.emplace_back(
        Contest{.fusion = {},
                .entry = op.getName().str(),
                .launch = static_cast<int64_t>(index + 1),
                .baseline = function.name});
    for (int64_t m : llvm::make_first_range(lineup))
      contest.points.push_back({m});
    kinds.emplace_back();
    for (const Schedule &one : addCandidates(function, index, lineup, contest))
      kinds.back().emplace_back(
          kernel::getChoice(launch.fusion, one, /*aligned=*/true),
          std::visit([](auto &s) { return s.getClusterSize(); }, one));
  }
  addCopies(op, function);
  FailureOr<BundleFiles> files = build(module, function, options);
  if (failed(files))
    return failure();

  llvm::Expected<DenseSet<KernelKind>> spills =
      findSpills(module, files->manifest);
  if (!spills)
    return emitError(module.getLoc(), toString(spills.takeError()));
  for (auto [contest, own] : llvm::zip_equal(search.contests, kinds))
    for (auto [candidate, kind] : llvm::zip_equal(contest.candidates, own))
      if (spills->contains(kind))
        candidate.failure = "it spills registers";
  return search;
}
