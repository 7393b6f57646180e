//===- Cases.cpp - Calls, saved for a machine with a card -----------------===//

#include "kiln/Runner/Cases.h"

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using kiln::runtime::Tensor;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

namespace kiln::runner {

/// One element stands for a tensor that has the same bits throughout.
static Tensor shrink(const Tensor &tensor) {
  ArrayRef<uint8_t> bytes = tensor.getBytes();
  size_t width = runtime::getByteWidth(tensor.getElementType());
  if (bytes.size() <= width ||
      bytes.drop_front(width) != bytes.drop_back(width))
    return tensor;
  Tensor element(tensor.getElementType(), {1});
  element.setBits(0, tensor.getBits(0));
  return element;
}

runtime::Case makeCase(const reference::Call &call, StringRef manifest,
                       std::vector<reference::Expectation> results,
                       std::map<std::string, runtime::RandomOptions> seeded) {
  func::FuncOp entry = call.entry;
  runtime::Case saved;
  saved.bundle = path::filename(manifest);
  saved.entry = entry.getName();
  saved.m = call.m;
  saved.seeded = std::move(seeded);
  for (auto [index, argument] : llvm::enumerate(call.arguments))
    if (std::string name = kernel::getArgumentInfo(entry, index).name;
        !saved.seeded.contains(name))
      saved.stored[name] = shrink(argument);
  for (auto [index, result] : llvm::enumerate(results)) {
    std::string name = kernel::getResultInfo(entry, index).name;
    saved.expected[name] = std::move(result.value);
    if (result.bound)
      saved.bounds[name] = std::move(*result.bound);
  }
  return saved;
}

Tensor recentre(const reference::Expectation &expectation,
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

llvm::Error addSteps(runtime::Case &saved, const reference::Call &call,
                     const Trace &trace, const runtime::RunResult *run) {
  if (saved.bounds.empty() || trace.countLaunches() < 2 ||
      (trace.isDynamic() && call.m == 0))
    return llvm::Error::success();
  std::vector<reference::Observation> observations;
  std::vector<std::string> names;
  std::vector<runtime::Watch> watches = trace.getWatches(call.m);
  for (auto [index, store] : llvm::enumerate(trace.getStores())) {
    if (!store.point || (run && !run->watched[index]))
      continue;
    // A replacement comes too late for the launch that wrote the buffer.
    observations.push_back({*store.point, run ? &*run->watched[index] : nullptr,
                            !store.isReadInItsLaunch});
    names.push_back(runtime::Case::nameStep(watches[index]));
  }
  auto expectations = reference::expect(call, observations);
  if (!expectations)
    return expectations.takeError();
  for (auto [name, observation, expectation] :
       llvm::zip(names, observations, *expectations)) {
    saved.steps[name] = run ? *observation.tensor : expectation.value;
    if (expectation.bound)
      saved.stepBounds[name] = recentre(expectation, saved.steps[name]);
  }
  return llvm::Error::success();
}

void trimBundle(StringRef manifest) {
  std::error_code error;
  for (fs::directory_iterator file(path::parent_path(manifest), error), end;
       file != end && !error; file.increment(error)) {
    StringRef name = path::filename(file->path());
    if (name.consume_front(path::stem(manifest)) && name.starts_with(".") &&
        (name == ".c" || name == ".h" || name.ends_with(".cubin")))
      std::ignore = fs::remove(file->path());
  }
}

} // namespace kiln::runner
