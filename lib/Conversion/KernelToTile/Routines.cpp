//===- Routines.cpp - A fusion's kernels, and the host's choice among them ===//

#include "Routines.h"

#include "Experts.h"
#include "kiln/Dialect/Kernel/Analysis/Choice.h"
#include "kiln/Schedule/Remainder.h"
#include "kiln/Schedule/SumOrder.h"
#include "mlir/IR/Iterators.h"

#include <list>
#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using kernel::FusionOp;
using kernel::Plan;
using launch::LaunchDialect;

Values lowering::getRoutineBuffers(kernel::Launch launch) {
  Values buffers;
  if (launch.fusion) {
    llvm::append_range(buffers, launch.fusion.getInputs());
    llvm::append_range(buffers, launch.fusion.getOutputs());
  }
  if (kernel::MapOp map = launch.map ? launch.map : launch.sorts) {
    buffers.push_back(map.getChoices());
    llvm::append_range(buffers, map.getTables());
  }
  return buffers;
}

SmallVector<FusionOp> Step::getGuests() const {
  SmallVector<FusionOp> guests;
  if (successor)
    guests.push_back(successor->getFusion());
  if (prologue)
    for (const kernel::Guest &guest : prologue->guests)
      guests.push_back(guest.plan.getFusion());
  return guests;
}

Values lowering::getRoutineBuffers(const Step &step) {
  Values buffers = getRoutineBuffers(step.launch);
  for (FusionOp guest : step.getGuests())
    buffers.append(getRoutineBuffers(kernel::Launch{guest}));
  return buffers;
}

//===----------------------------------------------------------------------===//
// Equality
//===----------------------------------------------------------------------===//

static size_t hashBody(Operation *holder) {
  using Equivalence = OperationEquivalence;
  llvm::hash_code hash(0);
  holder->getRegion(0).walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, Equivalence::computeHash(op, Equivalence::ignoreHashValue,
                                       Equivalence::ignoreHashValue,
                                       Equivalence::IgnoreLocations));
  });
  return hash;
}

/// Whether two ops that are isolated from above have equal regions, and equal
/// attributes but for those named.
static bool isSameCode(Operation *a, Operation *b,
                       ArrayRef<StringRef> ignored = {}) {
  auto getAttributes = [&](Operation *op) {
    NamedAttrList attributes(op->getAttrDictionary());
    for (StringRef name : ignored)
      attributes.erase(name);
    return attributes;
  };
  return getAttributes(a) == getAttributes(b) &&
         OperationEquivalence::isRegionEquivalentTo(
             &a->getRegion(0), &b->getRegion(0),
             OperationEquivalence::IgnoreLocations);
}

/// Compares all that a skeleton can learn of a fusion and of its buffers.
static bool lowerAlike(const Step &a, const Step &b) {
  auto describePlace = [](const Step &step) {
    kernel::MapOp map = step.launch.map ? step.launch.map : step.launch.sorts;
    return std::tuple(
        step.ready, step.readyWithPrologue,
        step.prologue ? Pair{step.prologue->launches, step.prologue->maxM}
                      : Pair(),
        !step.launch.fusion, !step.launch.sorts, !step.successor,
        map ? map.getFirst() : 0,
        map ? kernel::getMapping(map.getFunction()) : std::nullopt);
  };
  auto describeBuffers = [](const Step &step) {
    Values all = getRoutineBuffers(step);
    return llvm::map_to_vector<4>(all, [&](Value buffer) {
      return std::tuple(
          buffer.getType(), kernel::getBufferLayout(buffer),
          kernel::isWorkspace(buffer),
          step.launch.map && isa<BlockArgument>(buffer),
          kernel::hasPaddedRows(buffer), llvm::find(all, buffer) - all.begin(),
          step.prologue
              ? llvm::find(all, step.launch.resolve(buffer)) - all.begin()
              : 0);
    });
  };
  return describePlace(a) == describePlace(b) &&
         a.plan.getProblem() == b.plan.getProblem() &&
         (!a.launch.fusion || isSameCode(a.launch.fusion, b.launch.fusion)) &&
         llvm::equal(a.getGuests(), b.getGuests(),
                     [](FusionOp x, FusionOp y) { return isSameCode(x, y); }) &&
         describeBuffers(a) == describeBuffers(b);
}

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

namespace kiln::lowering {

/// Fills in one routine, and builds the kernels that it may launch.
class RoutineBuilder {
public:
  RoutineBuilder(Routines &routines, const Routines::Known &known)
      : routines(routines), plan(known.plan), fusion(plan.getFusion()),
        routine(known.routine), step(known),
        host{Builder::atBlockBegin(plan.getLoc(), routine.getBody()), routine,
             DenseMap<Value, unsigned>(), routine.getM()} {
    for (auto [number, buffer] : llvm::enumerate(getRoutineBuffers(step)))
      host.buffers.try_emplace(buffer, number);
    if (std::optional<Mapping> mapping = plan.getProblem().mapping)
      host.m = host.getExtent(mapping->rows);
  }

  void build() {
    if (!fusion)
      return buildKernel({}, Alignment::Full, "sort").launch(host);
    variants =
        llvm::map_to_vector(fusion.getSchedulesAttr(), kernel::getVariant);
    for (const kernel::Port &port : plan.getStores())
      if (auto write = port.value.getDefiningOp<kernel::CacheWriteOp>();
          write && port.piece == 0)
        launch::PreserveOp::create(
            host.b, host.buffers.at(plan.getBuffer(write.getCache())),
            host.buffers.at(port.buffer));
    auto groups = groupBySchedule(variants);
    SmallVector<size_t> kernelOf(variants.size());
    SmallVector<KernelBuilder *> builders;
    for (ArrayRef<size_t> group : groups) {
      for (size_t v : group)
        kernelOf[v] = builders.size();
      builders.push_back(&buildKernel(variants[group.back()], Alignment::Full,
                                      Twine(group.front())));
    }
    // Ranges are many, so they only choose a kernel's number.
    Index chosen = host.getM().like(kernelOf.back());
    for (size_t v = variants.size() - 1; v-- > 0;)
      chosen = (host.getM() <= variants[v].maxM)
                   .select(chosen.like(kernelOf[v]), chosen);

    std::function<void(int64_t, int64_t)> bisect = [&](int64_t first,
                                                       int64_t end) {
      int64_t middle = std::midpoint(first, end);
      if (middle > first)
        (chosen < middle)
            .branch([&] { bisect(first, middle); },
                    [&] { bisect(middle, end); });
      else
        launchBest(*builders[first], groups[first]);
    };
    bisect(0, std::ssize(builders));
    routine.getBody()->walk<WalkOrder::PostOrder, ReverseIterator>(
        [](Operation *op) {
          if (isOpTriviallyDead(op))
            op->erase();
        });
  }

private:
  void fill(KernelBuilder &builder, const Variant &variant,
            PipelineContext context) {
    builder.map = step.launch.map;
    builder.kernel.setSumsByRank(
        getSumOrder(plan.getProblem(), variant.schedule).addsByRank);
    if (builder.plan.getSections().size() > 1) {
      std::list<KernelBuilder> sections;
      for (const Plan &section : builder.plan.getSections()) {
        context.isFirstSection = sections.empty();
        fill(sections.emplace_back(section, routines.gpu, builder.alignment),
             Variant{adaptToSection(variant.schedule, section.getProblem())},
             context);
      }
      return builder.adoptSections(std::move(sections));
    }
    if (const auto *pipeline = std::get_if<Pipeline>(&variant.schedule);
        pipeline && pipeline->remainder)
      return fill(builder,
                  Remainder(plan.getProblem(), *pipeline, routines.gpu),
                  context);
    builder.eviction =
        std::visit([](const auto &schedule) { return schedule.eviction; },
                   variant.schedule);
    const auto *tiling = std::get_if<Tiling>(&variant.schedule);
    if (!tiling)
      lowering::buildKernel(builder, std::get<Pipeline>(variant.schedule),
                            context);
    else if (builder.map)
      buildForAll(builder, [&] { lowering::buildKernel(builder, *tiling); });
    else
      lowering::buildKernel(builder, *tiling);
  }

  void fill(KernelBuilder &builder, const Remainder &remainder,
            PipelineContext context) {
    std::list<KernelBuilder> sections;
    context.rowMultiple = remainder.getRowMultiple();
    for (const Pipeline &part : {remainder.bulk, remainder.rest}) {
      context.takesRest = !sections.empty();
      fill(sections.emplace_back(plan, routines.gpu, builder.alignment),
           Variant{part}, context);
    }
    builder.adoptSections(
        std::move(sections), [=](ArrayRef<Index> demands, Index clusters) {
          return llvm::to_vector(
              remainder.share<Index>({demands[0], demands[1]}, clusters));
        });
  }

  KernelBuilder &buildKernel(const Variant &variant, Alignment alignment,
                             const Twine &suffix, bool withPrologue = false) {
    KernelBuilder &builder = built.emplace_back(plan, routines.gpu, alignment);
    const Ready &ready = withPrologue ? step.readyWithPrologue : step.ready;
    auto fillIn = [&] {
      fill(builder, variant,
           {.weightsAreReady = ready.weights,
            .maxM = variant.maxM,
            .choices = ready.choices,
            .successor =
                step.successor && !withPrologue ? &*step.successor : nullptr,
            .choicesAreLateUpTo = ready.choicesAreLateUpTo,
            .prologue = withPrologue ? &*step.prologue : nullptr});
    };
    if (!fusion)
      buildBesideSort(builder, step.launch.sorts, nullptr);
    else if (step.launch.sorts)
      buildBesideSort(builder, step.launch.sorts, fillIn);
    else
      fillIn();
    builder.removeDeadCode();

    bool isLastResort = alignment == Alignment::Elements;
    if (isLastResort)
      builder.kernel->setAttr(LaunchDialect::kLastResortAttrName,
                              host.b.getUnitAttr());
    builder.kernel =
        routines.intern(builder.kernel, routine.getName() + "_" + suffix);
    if (!fusion)
      return builder;
    if (Attribute choice = kernel::getChoice(fusion, variant.schedule,
                                             alignment == Alignment::Full);
        choice && !isLastResort)
      addChoice(builder.kernel, choice);
    return builder;
  }

  void addChoice(Operation *kernel, Attribute choice) {
    SmallVector<Attribute> choices;
    if (auto known =
            kernel->getAttrOfType<ArrayAttr>(LaunchDialect::kChoicesAttrName))
      choices.assign(known.begin(), known.end());
    if (!llvm::is_contained(choices, choice))
      choices.push_back(choice);
    kernel->setAttr(LaunchDialect::kChoicesAttrName,
                    host.b.getArrayAttr(choices));
  }

  /// Partial sums round as their tiles fall, so each variant keeps its bits
  /// through fallbacks of its own. Otherwise one schedule serves all.
  KernelBuilder &getFallback(size_t variant, Alignment alignment) {
    const Problem &problem = plan.getProblem();
    bool hasOwn =
        problem.parts && problem.partialBlock[0] != problem.partialBlock[1];
    KernelBuilder *&known = fallbacks[{hasOwn ? variant : 0, alignment}];
    if (known)
      return *known;
    StringRef kind = alignment == Alignment::Elements ? "shifted" : "any";
    if (hasOwn)
      known = &buildKernel({variants[variant].schedule}, alignment,
                           Twine(variant) + "_" + kind);
    else if (std::optional<Attribute> written = fusion.getFallback())
      known = &buildKernel({kernel::getVariant(*written).schedule}, alignment,
                           kind);
    else
      known = &buildKernel({variants.back().schedule}, alignment, kind);
    return *known;
  }

  void launchOrFallBack(KernelBuilder &builder, size_t variant) {
    builder.accepts(host).branch(
        [&] { builder.launch(host); },
        [&] {
          launchOrFallBack(getFallback(variant, builder.getFallbackAlignment()),
                           variant);
        });
  }

  /// `group` are the variants that `builder` serves. For their fewest rows, the
  /// same schedule has a kernel with the prologue.
  void launchBest(KernelBuilder &builder, ArrayRef<size_t> group) {
    auto launchPlain = [&] { launchOrFallBack(builder, group.front()); };
    int64_t few = step.prologue ? step.prologue->maxM : 0, maxM = 0;
    const Problem &problem = plan.getProblem();
    Extent rows = problem.mapping ? problem.mapping->rows : problem.extents[0];
    for (size_t v : group)
      if ((v ? variants[v - 1].maxM : 0) < few &&
          (rows.isDynamic() || variants[v].serves(few)))
        maxM = variants[v].serves(few) ? few : variants[v].maxM;
    if (maxM == 0)
      return launchPlain();
    KernelBuilder &whole = buildKernel(
        {*step.prologue->fit(
             plan, std::get<Pipeline>(variants[group.front()].schedule), maxM,
             routines.gpu),
         maxM},
        Alignment::Full, Twine(group.front()) + "_few", /*withPrologue=*/true);
    Index m = host.getExtent(problem.extents[0]);
    ((m >= 1) & (m <= maxM) & whole.accepts(host))
        .branch([&] { whole.launch(host); }, launchPlain);
  }

  Routines &routines;
  const Plan &plan;
  FusionOp fusion;
  launch::RoutineOp routine;
  const Step &step;
  SmallVector<Variant> variants;
  Host host;
  std::list<KernelBuilder> built;
  std::map<std::pair<size_t, Alignment>, KernelBuilder *> fallbacks;
};

} // namespace kiln::lowering

tile::KernelOp Routines::intern(tile::KernelOp kernel, const Twine &name) {
  size_t hash = hashBody(kernel);
  for (auto [_, known] : llvm::make_range(kernels.equal_range(hash))) {
    if (isSameCode(known, kernel,
                   {SymbolTable::getSymbolAttrName(),
                    LaunchDialect::kChoicesAttrName})) {
      kernel.erase();
      return known;
    }
  }
  kernel.setName(name.str());
  deviceSymbols.insert(kernel);
  kernels.emplace(hash, kernel);
  return kernel;
}

launch::RoutineOp Routines::get(const Step &step, const Twine &name) {
  kernel::Launch launch = step.launch;
  size_t hash = launch.fusion ? hashBody(launch.fusion) : 0;
  for (auto &[_, known] : llvm::make_range(routines.equal_range(hash)))
    if (lowerAlike(known, step))
      return known.routine;

  // Before the entry.
  kernel::MapOp map = launch.map ? launch.map : launch.sorts;
  OpBuilder builder(map ? map->getParentOp() : launch.fusion->getParentOp());
  auto routine = launch::RoutineOp::create(builder, launch.getLoc(), name.str(),
                                           getRoutineBuffers(step).size());
  auto added = routines.emplace(hash, Known{step, routine});
  RoutineBuilder(*this, added->second).build();
  // Only now may a clash with an entry change the name: the kernels have
  // theirs.
  hostSymbols.insert(routine);
  return routine;
}
