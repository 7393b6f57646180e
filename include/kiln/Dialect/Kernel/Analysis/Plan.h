//===- Plan.h - A fusion's domain, and how it meets memory ----------------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_PLAN_H
#define KILN_DIALECT_KERNEL_ANALYSIS_PLAN_H

#include "kiln/Dialect/Kernel/Analysis/Domain.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Schedule/Variants.h"

namespace kiln::kernel {

/// On an argument of a fused function: its `?` is ceil(m / divisor).
constexpr llvm::StringLiteral kDivisorAttrName = "kernel.divisor";

/// The layout that a value has in memory, or would have.
BufferLayout getBufferLayout(mlir::Value buffer);

bool isWorkspace(mlir::Value buffer);

/// The copy engine is slow on rows outside its map. So a product's left operand
/// in the workspace has room for a multiple of this many, whatever they hold.
constexpr int64_t kPaddedRows = 128;
bool hasPaddedRows(mlir::Value buffer);

/// Elements from one line of `buffer` to the next, unless the call decides.
std::optional<int64_t> getLeadingDimension(mlir::RankedTensorType type,
                                           BufferLayout layout);

/// Why `operand` cannot be read from an arranged buffer, if it cannot.
std::optional<std::string> checkArrangedUse(mlir::OpOperand &operand);

/// A buffer from one of its columns or rows on. It keeps the buffer's leading
/// dimension, and only its address differs.
struct View {
  View(mlir::Value buffer = {}, Columns part = {})
      : buffer(buffer), first(part.first), isRow(part.areRows) {}

  /// Whether `first` counts the buffer's lines, and not a line's elements.
  bool skipsLines() const;
  /// The largest number of elements, up to 16 bytes, by which the address is as
  /// aligned as the buffer's.
  int64_t getAlignment() const;

  mlir::Value buffer;
  int64_t first;
  bool isRow;
};

/// A buffer as a matrix of blocks of the domain.
struct Port {
  /// An operand or a result of the fusion, or the value that would become one.
  mlir::Value buffer;
  Placement placement;
  /// The dimension of the domain along which its elements are adjacent.
  int contiguous = 1;
  /// Along the other; absent if it is a leading dimension that the call
  /// decides.
  std::optional<int64_t> stride = 0;
  Widths widths = {};
  bool isReadAgain = false;
  /// For a store: what is stored.
  mlir::Value value = {};
  bool replacesInput = false;
  /// Which of the pieces of its op it stores.
  int64_t piece = 0;

  View getView() const { return {buffer, placement.columns}; }
  mlir::Type getElementType() const;
  Access getAccess(bool isStore) const;
};

/// All that scheduling and lowering ask about a fusion. Unless it has products,
/// its domain is turned so that columns are adjacent in its main input.
class Plan {
public:
  /// Reports a fusion that no kernel can compute.
  static mlir::FailureOr<Plan> analyze(FusionOp fusion);
  /// The plan that `ops` would have as a fusion with this divisor. They are in
  /// program order, and none is free.
  static llvm::Expected<Plan> foresee(llvm::ArrayRef<mlir::Operation *> ops,
                                      int64_t divisor);

  /// Null if the plan is foreseen.
  FusionOp getFusion() const { return fusion; }
  mlir::Location getLoc() const {
    return (fusion ? fusion : *domain.getOps().begin())->getLoc();
  }
  const Domain &getDomain() const { return domain; }
  /// This plan alone, unless its domain has several sections. Then its ports
  /// are all of theirs, and each section is lowered by itself.
  llvm::ArrayRef<Plan> getSections() const {
    return sections.empty() ? llvm::ArrayRef(*this) : llvm::ArrayRef(sections);
  }
  const Problem &getProblem() const { return problem; }

  /// The operand of the fusion behind an argument of its block. Null for what
  /// the fusion computes, as it may the scales that its epilogue applies.
  mlir::Value getBuffer(mlir::Value value) const;
  View getView(const MatrixSource &source) const {
    return {getBuffer(source.value), source.columns};
  }
  Port getPort(mlir::Value buffer, Placement placement) const;
  llvm::ArrayRef<Port> getLoads() const { return loads; }
  /// What ops read at places of their own.
  llvm::ArrayRef<Port> getLookups() const { return lookups; }
  Port getLookup(mlir::OpOperand &operand) const;
  /// One for each result, or for each part of a joined one. A partial result
  /// has the placement of its total.
  llvm::ArrayRef<Port> getStores() const { return stores; }
  /// Whether `port` has an element of its own for each point.
  bool hasEveryPoint(const Port &port) const;
  /// The op that computes a result.
  mlir::Operation *getProducer(const Port &store) const {
    return store.value.getDefiningOp();
  }

  struct Hazard {
    mlir::Location loc;
    llvm::StringRef why;
  };
  /// Why the kernel cannot write `result` into the buffer of `input`.
  std::optional<Hazard> findHazard(mlir::Value input, mlir::Value result) const;

private:
  Plan(FusionOp fusion, Domain domain)
      : fusion(fusion), domain(std::move(domain)) {}
  static llvm::Expected<Plan> build(FusionOp fusion,
                                    llvm::ArrayRef<mlir::Operation *> ops,
                                    int64_t divisor);
  static llvm::Expected<Plan> build(FusionOp fusion, Domain domain);
  void findPorts();
  /// Adds what the layouts say of a product's left (0) or right (1) operand.
  void describe(Multiplicand &operand, const ProductOperands &sources,
                int side) const;

  FusionOp fusion;
  Domain domain;
  Problem problem;
  llvm::SmallVector<Port> loads, lookups, stores;
  std::vector<Plan> sections;
};

// Schedules as attributes.

Variant getVariant(mlir::Attribute schedule);
mlir::Attribute getScheduleAttr(mlir::MLIRContext *context,
                                const Variant &variant);

/// On a fusion for which a tuning file has schedules: the file's name.
constexpr llvm::StringLiteral kTunedAttrName = "tuned";

/// On a fusion whose schedules are the cost model's: its number in the module.
constexpr llvm::StringLiteral kModelledAttrName = "modelled";

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_PLAN_H
