//===- PipelineConsumer.cpp - The role that multiplies --------------------===//

#include "PipelineSkeleton.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

static Values waitForMma(lowering::Builder &b, ValueRange sums) {
  return tile::MmaWaitOp::create(b, sums.getTypes(), /*pending=*/0, sums)
      .getResults();
}

/// Without promotion, the sums stay with the tensor cores for all of K.
Values PipelineSkeleton::accumulate(const Work &work, Value &cursor,
                                    Value warpgroup) {
  auto getRhsBuffers = [](const Slot &slot) {
    SmallVector<int64_t> numbers(llvm::make_first_range(slot.rhs));
    numbers.erase(llvm::unique(numbers), numbers.end());
    return numbers;
  };
  Values initial;
  for (int64_t buffer : getRhsBuffers(slots.front()))
    initial.push_back(tile::PinOp::create(
        b,
        Tile::zeros(b, pipeline.getLayout(getBufferType(buffer).getRows()))));
  initial.push_back(cursor);

  // Nothing stays in flight from step to step: the other warpgroup fills the
  // gap, and the stage is free again sooner.
  Values sums = work.firstStep.loop(
      work.endStep, steps.like(1), initial, [&](Index, Values sums) {
        Value current = sums.pop_back_val();
        tile::WaitOp::create(b, ring, current);
        for (const Slot &slot : slots)
          for (auto [sum, buffer] : llvm::zip(sums, getRhsBuffers(slot)))
            sum = tile::MmaOp::create(b, sum, getBuffer(current, slot.lhs),
                                      getBuffer(current, buffer), warpgroup,
                                      /*overwrite=*/false, pipeline.swapped);
        sums = waitForMma(b, sums);
        tile::ReleaseOp::create(b, ring, current);
        sums.push_back(next(current));
        return sums;
      });
  cursor = sums.pop_back_val();
  if (sums.size() == ops.size())
    return sums;

  Type type =
      tile::getTileType(pipeline.getLayout(pipeline.tile[1]), b.getF32Type());
  Values parts;
  for (size_t i = 0; i < ops.size(); ++i)
    parts.push_back(tile::ExtractOp::create(b, type, sums.front(), i));
  return parts;
}

Values PipelineSkeleton::readFactors(Value cursor, const Slot &slot,
                                     size_t panel) {
  Layout layout = pipeline.getLayout(pipeline.getPanel());
  Values factors;
  for (auto [dim, buffer] : llvm::enumerate(slot.factors[panel])) {
    if (buffer == Slot::kNone)
      continue;
    Pair block = layout.getShape();
    block[dim] = 1;
    factors.push_back(tile::ReadOp::create(
        b, tile::getTileType(*layout.reduce(block), b.getF32Type()),
        getBuffer(cursor, buffer)));
  }
  if (slot.weightScales[panel] != Slot::kNone)
    factors[0] =
        Tile(b, factors[0]) *
        Tile(b,
             tile::ReadOp::create(b, tile::getTileType({}, b.getF32Type()),
                                  getBuffer(cursor, slot.weightScales[panel])));
  return factors;
}

Value PipelineSkeleton::multiplyPanel(Value cursor, const Slot &slot,
                                      Panel panel, Value registers,
                                      Value warpgroup) {
  auto [buffer, firstRow] = slot.rhs[panel.product];
  return tile::MmaOp::create(b, registers, getBuffer(cursor, slot.lhs),
                             getBuffer(cursor, buffer,
                                       firstRow + panel.firstColumn,
                                       pipeline.getPanel()),
                             warpgroup, /*overwrite=*/true, pipeline.swapped);
}

static Value addScaled(lowering::Builder &b, Value sum, Value partial,
                       Values factors) {
  Tile term(b, partial), before(b, sum);
  if (factors.size() > 1)
    term = term * Tile(b, factors.pop_back_val());
  return tile::PinOp::create(b, factors.empty()
                                    ? term + before
                                    : term.fma(Tile(b, factors[0]), before));
}

/// A small tile has room for all products of a stage, and waits only once.
Values PipelineSkeleton::promoteAtOnce(Value cursor, Values sums,
                                       Value warpgroup) {
  tile::WaitOp::create(b, ring, cursor);
  Values partials;
  for (const Slot &slot : slots)
    for (Panel panel : panels)
      partials.push_back(multiplyPanel(
          cursor, slot, panel,
          tile::UndefinedOp::create(b, sums.front().getType()), warpgroup));
  SmallVector<Values> factors;
  for (const Slot &slot : slots)
    for (size_t panel = 0; panel < panels.size(); ++panel)
      factors.push_back(readFactors(cursor, slot, panel));
  partials = waitForMma(b, partials);
  tile::ReleaseOp::create(b, ring, cursor);
  for (auto [i, partial] : llvm::enumerate(partials))
    sums[i % sums.size()] =
        addScaled(b, sums[i % sums.size()], partial, factors[i]);
  sums.push_back(next(cursor));
  return sums;
}

/// With promotion, each panel's product over one block of K is scaled and added
/// in f32. Registers leave no room for a second such product, so while one
/// warpgroup adds, the other keeps the tensor cores busy, and whatever stands
/// between a wait and the next product delays both. Where the factors take few
/// registers, the next stage's are therefore read under this one's last
/// product.
Values PipelineSkeleton::promote(const Work &work, Value &cursor,
                                 Value warpgroup) {
  Layout layout = pipeline.getLayout(pipeline.getPanel());
  constexpr size_t fewRegisters = 64;
  bool isSmall =
      pipeline.swapped &&
      slots.size() * panels.size() * layout.getNumRegisters() <= fewRegisters;
  bool looksAhead = !pipeline.swapped && !products.k.isDynamic() &&
                    llvm::none_of(products.rhs, hasColumnFactors);
  auto readAll = [&](Value at) {
    tile::WaitOp::create(b, ring, at);
    Values all;
    for (const Slot &slot : slots)
      for (size_t panel = 0; panel < panels.size(); ++panel)
        for (Value factor : readFactors(at, slot, panel))
          all.push_back(tile::PinOp::create(b, factor));
    return all;
  };

  Values initial(panels.size(), Tile::zeros(b, layout));
  initial.push_back(cursor);
  if (looksAhead)
    initial.append(readAll(cursor));
  auto step = [&](Index step, const Values &carried) {
    Values sums(ArrayRef(carried).take_front(panels.size())), nextFactors;
    Value current = carried[panels.size()], following = next(current);
    ArrayRef<Value> known = ArrayRef(carried).drop_front(panels.size() + 1);
    if (isSmall)
      return promoteAtOnce(current, sums, warpgroup);
    if (!looksAhead)
      tile::WaitOp::create(b, ring, current);

    // Handing the same registers from product to product keeps ptxas from
    // spilling.
    Value partial = tile::UndefinedOp::create(b, sums.front().getType());
    for (const Slot &slot : slots) {
      for (auto [i, panel] : llvm::enumerate(panels)) {
        partial = multiplyPanel(current, slot, panel, partial, warpgroup);

        Values factors;
        if (!looksAhead)
          factors = readFactors(current, slot, i);
        else if (slot.factors[i][0] != Slot::kNone)
          factors = {known.consume_front()};
        bool isLast = &slot == &slots.back() && i + 1 == panels.size();
        // After the last step there is no next stage, so this one is read
        // again.
        if (isLast && looksAhead)
          nextFactors = readAll(arith::SelectOp::create(
              b, step + 1 < work.endStep, following, current));
        partial = waitForMma(b, partial).front();
        if (isLast)
          tile::ReleaseOp::create(b, ring, current);
        sums[i] = addScaled(b, sums[i], partial, factors);
      }
    }
    sums.push_back(following);
    sums.append(nextFactors);
    return sums;
  };
  Values final =
      work.firstStep.loop(work.endStep, steps.like(1), initial, step);
  cursor = final[panels.size()];

  Type type =
      tile::getTileType(pipeline.getLayout(pipeline.tile[1]), b.getF32Type());
  size_t each = panels.size() / ops.size();
  Values sums;
  for (size_t first = 0; first < panels.size(); first += each)
    sums.push_back(tile::ConcatenateOp::create(
        b, type, ArrayRef(final).slice(first, each)));
  return sums;
}

bool PipelineSkeleton::copyOut(const Work &work, const kernel::Port &port,
                               Tile tile) {
  if (!pipeline.staged || work.isSplit ||
      !canStage(port.getAccess(/*isStore=*/true)) ||
      kernel.chooseWidth(port, port.widths.aligned) != port.widths.aligned)
    return false;
  constexpr Pair box = tile::CopyOutOp::kBox;
  Value map =
      kernel.addTensorMap(port.buffer, {problem.extents[1], problem.extents[0]},
                          {box[1], box[0]}, /*swizzle=*/128);
  tile::CopyOutOp::create(b, tile, map, work.origin[0], work.origin[1],
                          IntegerAttr());
  return true;
}

void PipelineSkeleton::buildCompute(Value warpgroup) {
  kernel.awaitPredecessor();
  forEachWork({tile::FirstOp::create(b)}, [&](const Work &work,
                                              const Values &start) {
    Layout layout = pipeline.getLayout(pipeline.tile[1]);
    if (work.isSplit)
      layout = *layout.scatter(pipeline.getClusterSize());
    // The epilogue's inputs wait in registers if there is room, or else in L2.
    std::optional<Body> body(std::in_place, kernel, layout, getWindow(work));
    bool loadsFirst =
        body->countInputRegisters() <= countSpareRegisters(problem, pipeline);
    if (loadsFirst)
      body->loadInputs(/*weightsToo=*/true);
    else
      body->prefetchInputs(/*weightsToo=*/true);

    Value cursor = start[0];
    Values sums = products.promotes ? promote(work, cursor, warpgroup)
                                    : accumulate(work, cursor, warpgroup);
    if (!loadsFirst) {
      body.emplace(kernel, layout, getWindow(work));
      body->loadInputs(/*weightsToo=*/false);
    }
    // Whoever may fill the last stage again knows that all are done with it.
    bool drains = work.isSplit && pipeline.splitTail;
    if (drains) {
      Value last = cursor;
      for (int64_t i = 1; i < stages; ++i)
        last = next(last);
      tile::AcquireOp::create(b, ring, last);
    }
    for (auto [op, sum] : llvm::zip(ops, sums)) {
      if (work.isSplit)
        sum = tile::ReduceScatterOp::create(
            b, tile::getTileType(layout, b.getF32Type()), sum, drains,
            IntegerAttr(), IntegerAttr());
      body->sums[op] = sum;
    }

    body->onStore = [&](const kernel::Port &port, Tile tile) {
      return copyOut(work, port, tile);
    };
    Index exists = Index::always(b);
    for (int dim : {0, 1})
      if (pipeline.multicast[dim] > 1)
        exists = work.origin[dim] < extents[dim];
    exists.branch([&] { body->run(); });
    return Values{cursor};
  });
  if (pipeline.staged)
    tile::FlushOp::create(b);
}
