//===- Sections.cpp - Ops that share a launch, but no points --------------===//

#include "kiln/Dialect/Kernel/Analysis/Domain.h"

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;
using llvm::createStringError;

/// Ops that hand each other values lie in one section. An op that only stores
/// its operands may lie in several, with some of its pieces in each.
static std::vector<Domain::Roster> findSections(ArrayRef<Operation *> ops) {
  // An op has a node for each piece, or else one.
  SmallVector<std::pair<Operation *, OpOperand *>> nodes;
  DenseMap<Operation *, unsigned> firsts;
  llvm::IntEqClasses classes;
  for (Operation *op : ops) {
    auto pieces = static_cast<unsigned>(getFootprint(op).pieces);
    unsigned first = firsts[op] = nodes.size();
    for (unsigned i = 0; i < std::max(pieces, 1U); ++i)
      nodes.emplace_back(op, pieces ? &op->getOpOperand(i) : nullptr);
    classes.grow(nodes.size());
    for (auto [i, operand] : llvm::enumerate(op->getOperands()))
      for (Value source : lookThroughFreeOps(operand))
        if (auto producer = firsts.find(source.getDefiningOp());
            producer != firsts.end())
          for (unsigned node = first; node < nodes.size(); ++node)
            if (i >= pieces || node == first + i)
              classes.join(node, producer->second);
  }
  classes.compress();

  std::vector<Domain::Roster> sections(classes.getNumClasses());
  for (auto [number, node] : llvm::enumerate(nodes)) {
    Domain::Roster &section = sections[classes[number]];
    if (section.ops.empty() || section.ops.back() != node.first)
      section.ops.push_back(node.first);
    if (node.second)
      section.pieces.push_back(node.second);
  }
  return sections;
}

/// One schedule, one grid and one m serve all sections.
static llvm::Error checkAlike(ArrayRef<Domain> sections) {
  Problem first = sections.front().getProblem();
  if (first.products && std::ssize(sections) > kMaxProductSections)
    return createStringError("a launch holds at most " +
                             Twine(kMaxProductSections) + " separate GEMMs");
  for (const Domain &section : sections) {
    Problem problem = section.getProblem();
    if (std::optional<std::string> why = findObstacle(problem))
      return createStringError(*why);
    if (problem.products != first.products)
      return createStringError("GEMMs share a launch only with GEMMs of the "
                               "same K and formats");
    if (problem.parts || problem.isDynamic() != first.isDynamic() ||
        section.getDivisor() != sections.front().getDivisor())
      return createStringError("they need different grids");
  }
  return llvm::Error::success();
}

llvm::Expected<Domain> Domain::analyzeInSections(ArrayRef<Operation *> ops,
                                                 DivisorOf divisorOf) {
  llvm::Expected<Domain> whole = analyze(ops, divisorOf);
  if (whole && !findObstacle(whole->getProblem()))
    return whole;
  std::vector<Roster> rosters = findSections(ops);
  if (rosters.size() < 2)
    return whole;
  llvm::consumeError(whole.takeError());

  std::vector<Domain> sections;
  for (const Roster &roster : rosters) {
    llvm::Expected<Domain> section = analyze(roster, divisorOf);
    if (!section)
      return section.takeError();
    sections.push_back(std::move(*section));
  }
  if (llvm::Error error = checkAlike(sections))
    return error;

  Domain all = sections.front();
  all.members.clear();
  for (Operation *op : ops)
    for (const Domain &section : sections)
      if (const auto *member = section.members.find(op);
          member != section.members.end())
        all.members.insert(*member);
  // What reads a joined result would have to wait for all its sections.
  for (Operation *op : ops)
    for (Value source : lookThroughFreeOps(op->getOperands()))
      if (all.computes(source) && all.getPieces(source.getDefiningOp()))
        return createStringError("joined tensors meet only in memory");
  all.sections = std::move(sections);
  return all;
}
