//===- KernelBuilder.h - A kernel, and what the host passes it ------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_KERNELBUILDER_H
#define KILN_CONVERSION_KERNELTOTILE_KERNELBUILDER_H

#include "Index.h"
#include "kiln/Dialect/Kernel/Analysis/Prologue.h"
#include "kiln/Dialect/Launch/IR/LaunchDialect.h"
#include "kiln/Dialect/Tile/IR/Tile.h"

#include <functional>
#include <list>
#include <map>

namespace kiln::lowering {

/// The body of a `launch.routine`, in the making.
struct Host {
  Builder b;
  launch::RoutineOp routine;
  /// The number of each operand and result of the fusion among its buffers.
  llvm::DenseMap<mlir::Value, unsigned> buffers;
  /// The fusion's m, which in a mapped function may not be the entry's.
  mlir::Value m = {};
  /// The SMs of one section of a kernel, while its grid is worked out.
  mlir::Value ownSms = {};

  Index getM() { return {b, m}; }
  Index getSms() { return {b, ownSms ? ownSms : routine.getSms()}; }
  Index getExtent(Extent extent);
  mlir::Value getAddress(kernel::View view);
  Index getLeadingDimension(mlir::Value buffer) {
    return {b, launch::LeadingDimensionOp::create(b, buffers.at(buffer))};
  }
  /// From one expert's part of a stacked buffer to the next one's.
  Index getLayerBytes(mlir::Value buffer);
};

/// What a kernel may take for granted about a call. Each allows narrower
/// accesses than the one before.
enum class Alignment : uint8_t {
  /// Addresses, strides and m suit the widest accesses.
  Full,
  /// Addresses do, and strides and m may be anything.
  Addresses,
  /// The caller's buffers are aligned only as their elements are.
  Elements
};

/// Builds a `tile.kernel`. Whatever its body asks for becomes a parameter,
/// together with the way to compute it, so the two sides cannot disagree.
class KernelBuilder {
public:
  using HostValue = std::function<mlir::Value(Host &)>;

  /// The kernel is not yet in a module.
  KernelBuilder(const kernel::Plan &plan, const Gpu &gpu, Alignment alignment);

  const kernel::Plan &plan;
  const Gpu &gpu;
  const Alignment alignment;
  /// Stands in the kernel's body.
  Builder b;
  tile::KernelOp kernel;
  /// Of the accesses that are built from here on.
  Eviction eviction;
  /// The one that runs the fusion's function, if any does.
  kernel::MapOp map = {};
  /// The entry's buffers of which a prologue keeps a copy in shared memory.
  llvm::DenseMap<mlir::Value, mlir::Value> kept;

  mlir::Value addParameter(mlir::Type type, HostValue value);
  /// Has a map see other elements than its buffer's, in rows of several lines.
  struct Units {
    mlir::Type element;
    int64_t linesInRow;
  };
  /// The copy engine's map of `view`. The contiguous dimension comes first.
  mlir::Value addTensorMap(kernel::View view, std::array<Extent, 2> sizes,
                           Pair box, unsigned swizzle = 0,
                           unsigned l2Promotion = 0,
                           std::optional<Units> units = {});
  /// To the block's own copy, if it keeps one.
  mlir::Value getPointer(kernel::View view);
  /// That copy, or null.
  mlir::Value getKept(mlir::Value buffer) const;
  /// Waits until it is complete, if there is one.
  void awaitKept(mlir::Value buffer);
  Index getLeadingDimension(mlir::Value buffer);
  Index getExtent(Extent extent);
  Index getId(tile::Id kind);
  Index getLayerBytes(mlir::Value buffer);
  /// The mapped function's buffer that a parameter points to, or null.
  mlir::Value getMappedBuffer(mlir::Value parameter) const {
    return mappedBuffers.lookup(parameter);
  }
  /// Has `build` see other values for the block's number, and perhaps for m.
  void narrow(Index block, std::optional<Index> m,
              llvm::function_ref<void()> build);

  /// The elements that one instruction moves of `port`, given the `run` of
  /// them that a thread holds. Notes what that takes of a call.
  int64_t chooseWidth(const kernel::Port &port, int64_t run);
  /// Notes what it takes of a call that TMA can read a buffer of scales.
  void requireAlignedLines(mlir::Value buffer);
  HostValue getGrid() const { return grid; }
  void setGrid(HostValue blocks) { grid = std::move(blocks); }

  /// Has the host skip the next launch. The result builds that one's code, in
  /// this kernel.
  KernelBuilder &replaceSuccessor(const kernel::Plan &successor);
  /// The same for a fusion among the previous `launches`. It sees the copies
  /// that are kept so far.
  KernelBuilder &replacePredecessor(const kernel::Plan &predecessor,
                                    int64_t launches);
  /// Leaves the calls that fail `condition` to another kernel.
  void require(HostValue condition) {
    conditions.push_back(std::move(condition));
  }

  /// Deals out clusters, given those that would do each section in one wave.
  using Sharer = std::function<llvm::SmallVector<Index>(
      llvm::ArrayRef<Index> demands, Index clusters)>;
  /// Makes this empty kernel run each of `built` on blocks of its own. Without
  /// `share`, their tiles are taken to cost alike.
  void adoptSections(std::list<KernelBuilder> built, Sharer share = nullptr);

  void awaitPredecessor();
  void admitSuccessor();

  /// Drops what the formulas built and nothing used.
  void removeDeadCode();

  /// Whether a call's addresses, strides and m allow this kernel.
  Index accepts(Host &host) const;
  /// That of the kernel for the calls which this one does not accept.
  Alignment getFallbackAlignment() const;
  void launch(Host &host);

private:
  KernelBuilder &addGuest(const kernel::Plan &guest);
  mlir::Value noteBuffer(mlir::Value parameter, mlir::Value buffer);

  std::list<KernelBuilder> sections;
  /// Those of other launches, and in each of them the builder of the kernel.
  std::list<KernelBuilder> guests;
  KernelBuilder *owner = nullptr;
  bool replacesNext = false;
  int64_t replacesPrevious = 0;
  HostValue grid;
  llvm::SmallVector<HostValue> arguments, conditions;
  llvm::DenseMap<std::tuple<mlir::Value, int64_t, int>, mlir::Value> pointers;
  llvm::DenseMap<mlir::Value, mlir::Value> leadingDimensions, layerBytes,
      mappedBuffers;
  std::optional<Index> ownBlock, ownM;
  std::map<std::pair<int64_t, int64_t>, mlir::Value> extents;
  /// Numbers of which something must be a multiple.
  llvm::MapVector<mlir::Value, int64_t> addressMultiples, strideMultiples;
  llvm::SmallVector<std::pair<Extent, int64_t>> extentMultiples;
};

/// Whether a map's ids or counts can be read before the previous kernel ends.
enum class Readiness : uint8_t { Late, UnlessSorted, Early };

/// What a product's kernel may assume about its place in the call.
struct PipelineContext {
  /// Whether the right operands are complete before the
  /// previous kernel is, so that they may be loaded while that one drains.
  bool weightsAreReady = false;
  /// The largest m that the kernel serves; 0 for any.
  int64_t maxM = 0;
  Readiness choices = Readiness::Late;
  /// The next launch, if it combines this one's slots and could run within it.
  const kernel::Plan *successor = nullptr;
  /// Up to this m, the previous kernel may make the choices in its prologue.
  int64_t choicesAreLateUpTo = 0;
  /// If the kernel has one.
  const kernel::Prologue *prologue = nullptr;
  bool isFirstSection = true;
  /// If not 0, the rows are cut at their last multiple of this, and the kernel
  /// takes those before the cut or those after it.
  int64_t rowMultiple = 0;
  bool takesRest = false;
};

// The skeletons. They decide where data lives; Body decides what is computed.

void buildKernel(KernelBuilder &kernel, const Tiling &tiling);
void buildKernel(KernelBuilder &kernel, const Pipeline &pipeline,
                 PipelineContext context);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_KERNELBUILDER_H
