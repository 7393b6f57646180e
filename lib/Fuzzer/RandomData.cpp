//===- RandomData.cpp - Awkward arguments for random programs -------------===//

#include "Dice.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/IR/Sizes.h"
#include "kiln/Fuzzer/RandomProgram.h"
#include "kiln/Runner/Arguments.h"
#include "llvm/Support/xxhash.h"

#include <cmath>

using namespace mlir;
using kiln::runtime::Tensor;
using namespace kiln::runner;

namespace kiln::fuzzer {

namespace {
enum class Pattern {
  Normal,
  UnequalRuns,
  HalfZeros,
  ZeroRuns,
  Constant,
  Ties,
  Outliers,
  Extreme,
  NonFinite
};
} // namespace

static void distort(Tensor &tensor, Pattern pattern, Dice &dice) {
  // A run is a row, or the part of one that a block would cover.
  int64_t run = dice.chance(50) ? tensor.getShape().back() : 128;
  float factor = 1;
  for (int64_t i = 0, size = tensor.getNumElements(); i < size; ++i) {
    float x = tensor.get(i);
    bool startsRun = i % run == 0, isRare = dice.below(size) < 2;
    switch (pattern) {
    case Pattern::Normal:
      return;
    case Pattern::UnequalRuns:
      factor = startsRun ? std::ldexp(1.3f, dice.below(13) - 8) : factor;
      x *= factor;
      break;
    case Pattern::HalfZeros:
      x *= dice.below(2);
      break;
    case Pattern::ZeroRuns:
      factor = startsRun ? dice.below(2) : factor;
      x *= factor;
      break;
    case Pattern::Constant:
      x = tensor.get(0);
      break;
    case Pattern::Ties:
      // With an amax of 7, a scale is a power of two, and many of these lie
      // halfway between two codes.
      x = i % 16 ? (dice.below(113) - 56) / 8.0f : 7;
      break;
    case Pattern::Outliers:
      x *= dice.chance(1) ? 1000 : 1;
      break;
    case Pattern::Extreme:
      if (startsRun)
        factor = dice.pick({1e-39f, 1e-30f, 1e-13f, 1e-6f, 1e4f, 1e15f, 1e37f});
      x *= factor;
      break;
    case Pattern::NonFinite:
      x = isRare ? dice.pick({NAN, NAN, INFINITY, -INFINITY}) : x;
      break;
    }
    tensor.set(i, x);
  }
}

/// Ids or counts that are all the same, or of which some are out of range.
static void distortChoices(Tensor &tensor, int64_t bound, Dice &dice) {
  int percentSame = dice.pick({0, 0, 70, 100}),
      percentOut = dice.pick({0, 30, 90});
  int64_t favourite = dice.chance(50) ? bound - 1 : 0;
  for (int64_t i = 0; i < tensor.getNumElements(); ++i) {
    if (dice.chance(percentSame))
      tensor.setBits(i, favourite);
    if (dice.chance(percentOut))
      tensor.setBits(i,
                     dice.pick<int64_t>({-1, -1, bound, bound + 1024, INT32_MAX,
                                         INT32_MIN, int64_t(1) << 32}));
  }
}

reference::Call generateCall(func::FuncOp entry, const RandomProgram &program) {
  kernel::Sizes sizes = *kernel::Sizes::infer(entry);
  reference::Call call{entry, {}, program.m};
  for (BlockArgument argument : entry.getArguments()) {
    std::string name =
        kernel::getArgumentInfo(entry, argument.getArgNumber()).name;
    Dice dice(program.seed ^ llvm::xxh3_64bits(name));
    runtime::RandomOptions options =
        chooseRandomOptions(argument, 0, program.m);
    options.seed = dice.below(INT32_MAX);
    Tensor &tensor = call.arguments.emplace_back(
        runtime::makeRandom(reference::getElementType(argument.getType()),
                            sizes.getShape(argument, program.m), options));
    // Rows that share a slot would race.
    if (options.distinct)
      continue;
    if (getInfo(tensor.getElementType()).isIndex() &&
        llvm::any_of(argument.getUsers(), llvm::IsaPred<kernel::ExpertsOp>))
      distortChoices(tensor, static_cast<int64_t>(options.magnitude), dice);
    else if (options.positive)
      distort(tensor, dice.chance(50) ? Pattern::UnequalRuns : Pattern::Normal,
              dice);
    else if (dice.chance(name == "a0" ? 75 : 25))
      distort(tensor, Pattern(1 + dice.below(int(Pattern::NonFinite))), dice);
  }
  return call;
}

} // namespace kiln::fuzzer
