//===- Report.cpp - What kernel-run says of a call's results --------------===//

#include "Report.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Runtime/Safetensors.h"
#include "kiln/Runtime/Support.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;
using namespace kiln;
using llvm::Error;
using llvm::Expected;
using reference::Comparison;
using reference::Outcome;
using runtime::makeError;
using runtime::Tensor;

Expected<std::vector<Tensor>> kiln::readExpected(StringRef path,
                                                 const reference::Call &call) {
  Expected<runtime::TensorFile> file = runtime::TensorFile::open(path);
  if (!file)
    return file.takeError();
  func::FuncOp entry = call.entry;
  kernel::Sizes sizes = *kernel::Sizes::infer(entry);
  std::vector<Tensor> tensors;
  for (auto [index, value] :
       llvm::enumerate(entry.front().getTerminator()->getOperands())) {
    std::string name = kernel::getResultInfo(entry, index).name;
    if (Error error = file->read(name).moveInto(tensors.emplace_back()))
      return error;
    if (Error error = tensors.back().takeAsCodes(
            reference::getElementType(value.getType())))
      return runtime::inPlace(path + ": '" + name + "'", std::move(error));
    // The file may be more precise than the program.
    SmallVector<int64_t> shape = sizes.getShape(value, call.m);
    if (tensors.back().getShape() != ArrayRef(shape))
      return makeError("{0}: '{1}' is {2}, but the result of that name is {3}",
                       path, name, tensors.back().formatType(),
                       runtime::formatType(
                           shape, reference::getElementType(value.getType())));
  }
  return tensors;
}

/// `tolerance` of each value, or of their root mean square if that is more.
static Tensor scaleTolerance(const Tensor &values, double tolerance) {
  int64_t size = values.getNumElements();
  double squares = 0;
  for (int64_t i = 0; i < size; ++i)
    if (double value = values.get(i); std::isfinite(value))
      squares += value * value;
  Tensor bound(runtime::ElementType::F32, values.getShape());
  for (int64_t i = 0; i < size; ++i)
    if (double value = std::fabs(values.get(i)); std::isfinite(value))
      bound.set(i, float(tolerance *
                         std::max(value, std::sqrt(squares / double(size)))));
  return bound;
}

/// In a result of `experts` with counts, any rows past a count are as wanted.
static void acceptUnspecifiedRows(const reference::Call &call, unsigned result,
                                  const Tensor &actual, Tensor &wanted) {
  func::FuncOp entry = call.entry;
  auto experts = entry.front()
                     .getTerminator()
                     ->getOperand(result)
                     .getDefiningOp<kernel::ExpertsOp>();
  auto counts = dyn_cast_if_present<BlockArgument>(
      experts ? Value(experts.getCounts()) : nullptr);
  if (!counts)
    return;
  int64_t rows = actual.getShape()[1], columns = actual.getShape()[2];
  for (int64_t i = 0; i < actual.getNumElements(); ++i)
    if (i / columns % rows >=
        call.arguments[counts.getArgNumber()].getInteger(i / columns / rows))
      wanted.setBits(i, actual.getBits(i));
}

Expected<std::vector<Comparison>>
kiln::compareWithExpected(const reference::Call &call, ArrayRef<Tensor> results,
                          ArrayRef<Tensor> expected,
                          std::optional<double> tolerance) {
  std::vector<reference::Expectation> promised;
  if (!tolerance)
    if (Error error = reference::expect(call).moveInto(promised))
      return error;

  std::vector<Comparison> comparisons;
  for (auto [index, actual] : llvm::enumerate(results)) {
    Tensor wanted(actual.getElementType(), actual.getShape());
    for (int64_t i = 0; i < wanted.getNumElements(); ++i)
      wanted.set(i, expected[index].get(i));
    std::optional<Tensor> bound = tolerance ? scaleTolerance(wanted, *tolerance)
                                            : std::move(promised[index].bound);
    acceptUnspecifiedRows(call, index, actual, wanted);
    // The two may stray to opposite sides. Where they agree, no bound is
    // needed.
    if (bound && !tolerance)
      for (int64_t i = 0; i < wanted.getNumElements(); ++i) {
        bool agree = wanted.getBits(i) == actual.getBits(i) ||
                     (std::isnan(wanted.get(i)) && std::isnan(actual.get(i)));
        bound->set(i, agree ? 0 : 2 * bound->get(i));
      }
    comparisons.push_back(
        reference::compare(actual, {std::move(wanted), std::move(bound)}));
    comparisons.back().name = kernel::getResultInfo(call.entry, index).name;
  }
  return comparisons;
}

void Report::listMadeUp(
    func::FuncOp entry,
    const std::map<std::string, runtime::RandomOptions> &seeded,
    uint64_t seed) {
  std::vector<std::string> names;
  for (unsigned index : llvm::seq(entry.getNumArguments()))
    if (std::string name = kernel::getArgumentInfo(entry, index).name;
        seeded.contains(name))
      names.push_back(name);
  if (!names.empty())
    llvm::outs() << entry.getName() << ": made up at random from seed " << seed
                 << ": " << llvm::join(names, ", ") << "\n";
}

void Report::add(func::FuncOp entry, ArrayRef<Comparison> comparisons) {
  auto print = [&]() -> raw_ostream & {
    return llvm::outs() << entry.getName() << ": ";
  };
  int sound = 0;
  double widest = 0;
  for (const Comparison &between :
       comparisons.drop_front(entry.getNumResults())) {
    if (between.getOutcome() != Outcome::Ok) {
      print() << between.format() << "\n";
      continue;
    }
    ++sound;
    widest = std::max(widest, between.relativeBound);
  }
  if (sound)
    print() << sound << " tensor(s) between launches are within their bounds, "
            << llvm::format("the widest of which is %.2g\n", widest);
  for (const Comparison &result :
       comparisons.take_front(entry.getNumResults())) {
    print() << result.format() << "\n";
    wrong += result.getOutcome() == Outcome::Failed;
    unchecked += result.getOutcome() == Outcome::NotChecked;
  }
  llvm::outs().flush();
}

Error Report::conclude(StringRef backend) const {
  if (wrong)
    return makeError("{0} result(s) of the {1} back end are out of bounds",
                     wrong, backend);
  if (unchecked)
    return makeError("{0} result(s) could not be checked, since the numerical "
                     "promise allows almost any value there; use other data, "
                     "or for --check add --no-fuse, and for --expect a "
                     "--tolerance",
                     unchecked);
  return Error::success();
}
