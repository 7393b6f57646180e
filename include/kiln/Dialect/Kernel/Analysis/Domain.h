//===- Domain.h - Laying a set of ops over one matrix of points -----------===//

#ifndef KILN_DIALECT_KERNEL_ANALYSIS_DOMAIN_H
#define KILN_DIALECT_KERNEL_ANALYSIS_DOMAIN_H

#include "kiln/Dialect/Kernel/Analysis/Footprint.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Error.h"

namespace kiln::kernel {

/// The d for which a value's `?` is ceil(m/d); 0 if that is not known.
using DivisorOf = llvm::function_ref<int64_t(mlir::Value)>;

/// A tensor that an op reads once the free ops before it are looked through.
struct Source {
  mlir::Value value;
  Placement placement;
};

/// The two operands of a product, and their scales, which may be null.
struct ProductOperands {
  explicit ProductOperands(mlir::Operation *product);

  /// What the types say of the left (0) or right (1) operand.
  Format getFormat(int side) const;

  std::array<MatrixSource, 2> values, scales;
  /// Along the operand's other dimension, and along K.
  std::array<std::optional<Pair>, 2> blocks;
  bool promotes = false;

  /// If the right operand is codes that the product decodes. Its scales are
  /// then those of the encoding, and it has no block of its own.
  std::optional<Encoding> encoding;
  /// May be null.
  MatrixSource zeros, globalScale;
};

/// Where every tensor of some ops lies when one kernel computes them all.
/// Transposes and broadcasts dissolve into the placements.
class Domain {
public:
  /// `ops` are in program order, and none is free. The error says why they
  /// have no common domain.
  static llvm::Expected<Domain> analyze(llvm::ArrayRef<mlir::Operation *> ops,
                                        DivisorOf divisorOf);
  /// The same, but ops that hand each other nothing may lie in sections, each
  /// with a domain of its own. Only those say where anything lies.
  static llvm::Expected<Domain>
  analyzeInSections(llvm::ArrayRef<mlir::Operation *> ops, DivisorOf divisorOf);
  /// This domain alone, unless it has several.
  llvm::ArrayRef<Domain> getSections() const {
    return sections.empty() ? llvm::ArrayRef(*this) : llvm::ArrayRef(sections);
  }
  /// The ops of a section, and which pieces of theirs it stores.
  struct Roster {
    llvm::SmallVector<mlir::Operation *> ops;
    llvm::SmallVector<mlir::OpOperand *> pieces = {};
  };

  const std::array<Extent, 2> &getExtents() const { return extents; }
  auto getOps() const { return llvm::make_first_range(members); }
  llvm::SmallVector<mlir::Operation *> getProducts() const;
  bool computes(mlir::Value value) const {
    return members.contains(value.getDefiningOp());
  }
  /// Whether any other op needs `result`, which must then reach memory.
  bool isNeededOutside(mlir::Value result) const;

  /// Where a tensor that lies at `local` over the points of `op` lies here.
  Placement place(mlir::Operation *op, Placement local) const;
  std::optional<Placement> getPlacement(mlir::OpOperand &operand) const;
  Placement getPlacement(mlir::OpResult result) const;
  /// For an operand of a free op whose result lies at `result`.
  std::optional<Placement> getPlacement(mlir::OpOperand &operand,
                                        Placement result) const;
  /// What `op` reads tile by tile; constants aside.
  llvm::ArrayRef<Source> getSources(mlir::Operation *op) const {
    return members.find(op)->second.sources;
  }
  /// The number of parts, if the result of `op` is partial.
  int64_t getParts(mlir::Operation *op) const {
    return members.find(op)->second.footprint.parts;
  }
  /// As in Footprint. Those of other sections have no placement.
  int64_t getPieces(mlir::Operation *op) const {
    return members.find(op)->second.footprint.pieces;
  }
  llvm::ArrayRef<Footprint::Lookup> getLookups(mlir::Operation *op) const {
    return members.find(op)->second.footprint.lookups;
  }

  /// Says that the dynamic extent, if there is one, is ceil(m / divisor).
  void setDivisor(int64_t divisor);
  int64_t getDivisor() const;
  /// Swaps the rows and columns of the points.
  void transpose();

  /// Without `accesses`, which depend on layouts.
  Problem getProblem() const;

private:
  struct Member {
    Footprint footprint;
    /// Where the op's own points lie.
    std::optional<Placement> frame = {};
    llvm::SmallVector<Source> sources = {};
  };
  friend class DomainBuilder;

  static llvm::Expected<Domain> analyze(const Roster &roster,
                                        DivisorOf divisorOf);
  Placement normalize(Placement placement) const;
  Placement compose(Placement frame, Placement local) const;

  std::array<Extent, 2> extents;
  bool hasProducts = false;
  /// Of the products, if there are any.
  Extent k;
  llvm::MapVector<mlir::Operation *, Member> members;
  std::vector<Domain> sections;
};

/// The rows and columns of `value`; leading dimensions fold into rows.
std::array<Extent, 2> getMatrix(mlir::Value value, int64_t divisor = 1);

/// Whether `value` lies along one dimension of the points although it has
/// several, as the statistics of a batch do. Its lines must then have no gaps.
bool isFolded(mlir::Value value, Placement placement);

/// The values that `value` is made from by free ops alone; constants aside.
llvm::SmallVector<mlir::Value> lookThroughFreeOps(mlir::ValueRange values);

} // namespace kiln::kernel

#endif // KILN_DIALECT_KERNEL_ANALYSIS_DOMAIN_H
