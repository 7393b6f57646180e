//===- TileToNVVM.cpp - From a block's program to a thread's --------------===//

#include "kiln/Conversion/Passes.h"

#include "Patterns.h"
#include "kiln/Hardware/Gpu.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"

namespace kiln {
#define GEN_PASS_DEF_CONVERTTILETONVVM
#include "kiln/Conversion/Passes.h.inc"
} // namespace kiln

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {
struct TileTypeConverter : TypeConverter {
  explicit TileTypeConverter(MLIRContext *context) {
    auto pointerTo = [=](NVVM::NVVMMemorySpace space) {
      return LLVM::LLVMPointerType::get(context, static_cast<unsigned>(space));
    };
    addConversion([](Type type) { return type; });
    addConversion(
        [=](PointerType) { return pointerTo(NVVM::NVVMMemorySpace::Global); });
    addConversion(
        [=](SharedType) { return pointerTo(NVVM::NVVMMemorySpace::Shared); });
    addConversion([=](TensorMapType) {
      return pointerTo(NVVM::NVVMMemorySpace::Generic);
    });
    addConversion([](RingType, SmallVectorImpl<Type> &) { return success(); });
    addConversion([=](CursorType, SmallVectorImpl<Type> &types) {
      types.append(2, IntegerType::get(context, 32));
      return success();
    });
    addConversion([](RankedTensorType tile, SmallVectorImpl<Type> &types) {
      if (!isTile(tile))
        return failure();
      types.append(getLayout(tile).getNumRegisters(),
                   getRegisterType(tile.getElementType()));
      return success();
    });
  }
};
} // namespace

void Lowerings::replace(ConversionPatternRewriter &rewriter,
                        const TypeConverter &converter, Operation *op,
                        ValueRange registers) {
  SmallVector<SmallVector<Value>> results;
  for (Type type : op->getResultTypes()) {
    SmallVector<Type> types;
    (void)converter.convertType(type, types);
    results.emplace_back(registers.take_front(types.size()));
    registers = registers.drop_front(types.size());
  }
  rewriter.replaceOpWithMultiple(op, std::move(results));
}

static Registers lowerId(ThreadBuilder &b, IdOp op, Operands<IdOp>) {
  switch (op.getKind()) {
  case Id::Block:
    return {NVVM::BlockIdXOp::create(b, b.getI32Type())};
  case Id::Blocks:
    return {NVVM::GridDimXOp::create(b, b.getI32Type())};
  case Id::Rank:
    return {b.clusterRank()};
  case Id::Warp:
    return {b.uniform(b.div(b.threadId(), kWarpSize))};
  }
  llvm_unreachable("unknown id");
}

static Registers lowerScalar(ThreadBuilder &b, ScalarOp op,
                             Operands<ScalarOp> operands) {
  Value element = operands.getSource().front();
  bool shuffles = getNumThreads(op) > 1 && op.getType().isInteger(32);
  return {shuffles ? b.uniform(element) : element};
}

static void lowerAwait(ThreadBuilder &b, AwaitPredecessorOp,
                       Operands<AwaitPredecessorOp>) {
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
}

static void lowerAdmit(ThreadBuilder &b, AdmitSuccessorOp,
                       Operands<AdmitSuccessorOp>) {
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::launch_dependents);
}

static Registers lowerSelect(ThreadBuilder &b, arith::SelectOp op,
                             Operands<arith::SelectOp> operands) {
  ValueRange conditions = operands.getCondition();
  Registers results;
  for (auto [i, x, y] :
       llvm::enumerate(operands.getTrueValue(), operands.getFalseValue()))
    results.push_back(b.select(conditions[i % conditions.size()], x, y));
  return results;
}

/// Moves the ops of `region` to the builder's place.
static void inlineRegion(ThreadBuilder &b, Region &region, Value argument) {
  if (argument)
    region.getArgument(0).replaceAllUsesWith(argument);
  b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(),
                                                region.front().getOperations());
}

/// Sends each `warp` from the `first` on to its role among `roles`.
static void dealOut(ThreadBuilder &b, ArrayRef<RoleOp> roles, Value warp,
                    int64_t first, int64_t end) {
  if (roles.empty())
    return;
  RoleOp role = roles.front();
  int64_t next = first + static_cast<int64_t>(role.getWarps());
  auto run = [&] {
    auto enter = [&] {
      inlineRegion(b, role.getRegion(), b.add(warp, -first));
    };
    if (role.getTeam() == Team::Thread)
      b.when(NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()), enter);
    else
      enter();
    return Registers();
  };
  if (next == end) {
    run();
    return;
  }
  b.choose(next == first + 1 ? b.equal(warp, first) : b.less(warp, b.i32(next)),
           run, [&] {
             dealOut(b, roles.drop_front(), warp, next, end);
             return Registers();
           });
}

/// ptxas honours setmaxnreg only where each role is one arm of one branch.
static void lowerRoles(RolesOp op) {
  using NVVM::SetMaxRegisterAction;
  SmallVector<RoleOp> roles(op.getOps<RoleOp>());
  int64_t threads = op->getParentOfType<KernelOp>().getThreads();
  int64_t warps = threads / kWarpSize, heavyWarps = roles.front().getWarps();
  // With 40 for the others, three warpgroups could have only 152 each.
  int64_t lightRegisters = heavyWarps == 12 ? 32 : 40;
  // The other warpgroups hand on what they have at launch and do not need.
  int64_t atLaunch = llvm::alignDown(kRegistersPerSm / threads, 8);
  int64_t heavyRegisters =
      llvm::alignDown(std::min(atLaunch + (atLaunch - lightRegisters) *
                                              (warps - heavyWarps) / heavyWarps,
                               kMaxRegistersPerThread),
                      8);

  ThreadBuilder b(op.getLoc(), op);
  auto setRegisters = [&](int64_t count, SetMaxRegisterAction action) {
    if (atLaunch < kMaxRegistersPerThread)
      NVVM::SetMaxRegisterOp::create(b, count, action);
  };
  Value warp = b.uniform(b.div(b.threadId(), kWarpSize));
  b.choose(
      b.less(warp, b.i32(heavyWarps)),
      [&] {
        setRegisters(heavyRegisters, SetMaxRegisterAction::increase);
        inlineRegion(b, roles.front().getRegion(), b.div(warp, 4));
        return Registers();
      },
      [&] {
        setRegisters(lightRegisters, SetMaxRegisterAction::decrease);
        dealOut(b, ArrayRef(roles).drop_front(), warp, heavyWarps, warps);
        return Registers();
      });
  op.erase();
}

static void enterSection(ThreadBuilder &b, SectionsOp op, unsigned number) {
  auto enter = [&] {
    inlineRegion(b, op.getSections()[number], Value());
    return Registers();
  };
  if (number == op.getConditions().size()) {
    enter();
    return;
  }
  b.choose(op.getConditions()[number], enter, [&] {
    enterSection(b, op, number + 1);
    return Registers();
  });
}

static void lowerSections(SectionsOp op) {
  ThreadBuilder b(op.getLoc(), op);
  enterSection(b, op, 0);
  op.erase();
}

/// An `llvm.func`, because `gpu.func` cannot take a tensor map by value.
static void lowerKernel(KernelOp kernel, const TypeConverter &converter) {
  ThreadBuilder b(kernel.getLoc(), kernel);
  Block *body = kernel.getBody();
  SmallVector<Type> parameters;
  (void)converter.convertTypes(body->getArgumentTypes(), parameters);
  auto function = LLVM::LLVMFuncOp::create(
      b, kernel.getName(),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                  parameters));

  using Dialect = NVVM::NVVMDialect;
  auto extent = [&](int64_t x) {
    return b.getDenseI32ArrayAttr({static_cast<int32_t>(x), 1, 1});
  };
  function->setAttr(Dialect::getKernelFuncAttrName(), b.getUnitAttr());
  function->setAttr(Dialect::getMaxntidAttrName(), extent(kernel.getThreads()));
  if (kernel.getCluster() > 1)
    function->setAttr(Dialect::getClusterDimAttrName(),
                      extent(kernel.getCluster()));
  if (std::optional<uint64_t> resident = kernel.getResident())
    function->setAttr(Dialect::getMinctasmAttrName(),
                      b.getI32IntegerAttr(static_cast<int32_t>(*resident)));
  function->setAttr("launch.shared_bytes", kernel.getSharedBytesAttr());
  for (NamedAttribute attribute : kernel->getDiscardableAttrs())
    function->setAttr(attribute.getName(), attribute.getValue());

  b.setInsertionPointToStart(function.addEntryBlock(b));
  for (auto [i, from, to] :
       llvm::enumerate(body->getArguments(), function.getArguments())) {
    // The conversion left a cast on each argument whose type changes.
    for (Operation *user : llvm::make_early_inc_range(from.getUsers())) {
      if (isa<UnrealizedConversionCastOp>(user)) {
        user->replaceAllUsesWith(ValueRange(to));
        user->erase();
      }
    }
    from.replaceAllUsesWith(to);
    if (!isa<TensorMapType>(from.getType()))
      continue;
    function.setArgAttr(
        i, LLVM::LLVMDialect::getByValAttrName(),
        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128)));
    function.setArgAttr(i, LLVM::LLVMDialect::getAlignAttrName(),
                        b.getI64IntegerAttr(64));
    function.setArgAttr(i, Dialect::getGridConstantAttrName(), b.getUnitAttr());
    if (kernel.getEmptyMaps())
      continue;
    b.when(b.equal(b.threadId(), 0), [&] {
      NVVM::PrefetchOp::create(b, NVVM::PrefetchCacheLevelAttr(),
                               NVVM::CacheEvictionPriorityAttr(), to, Value(),
                               /*tensormap=*/true);
    });
  }
  inlineRegion(b, kernel.getBodyRegion(), Value());
  LLVM::ReturnOp::create(b, ValueRange());
  kernel.erase();

  // The skeletons have unrolled all that they want unrolled.
  MLIRContext *context = b.getContext();
  auto noUnrolling = LLVM::LoopAnnotationAttr::get(
      context, {}, {}, {},
      LLVM::LoopUnrollAttr::get(context, /*disable=*/b.getBoolAttr(true), {},
                                {}, {}, {}, {}, {}),
      {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {});
  function.walk(
      [&](scf::ForOp loop) { loop->setAttr("loop_annotation", noUnrolling); });
}

/// `gpu.dynamic_shared_memory` would be a static symbol aligned to only 16.
static void declareSharedMemory(gpu::GPUModuleOp module) {
  auto b = OpBuilder::atBlockBegin(module.getBody());
  LLVM::GlobalOp::create(b, module.getLoc(),
                         LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                         /*isConstant=*/false, LLVM::Linkage::External,
                         kSharedMemorySymbol, Attribute(), /*alignment=*/1024,
                         static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
}

namespace {
struct ConvertTileToNVVMPass
    : kiln::impl::ConvertTileToNVVMBase<ConvertTileToNVVMPass> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    TileTypeConverter converter(context);
    ConversionTarget target(*context);
    target.addLegalDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
    target.addIllegalDialect<TileDialect, math::MathDialect>();
    target.addDynamicallyLegalDialect<arith::ArithDialect>(
        [&](Operation *op) { return converter.isLegal(op); });
    // These go last: the patterns ask them who runs an op.
    target.addLegalOp<KernelOp, SectionsOp, RolesOp, RoleOp>();

    RewritePatternSet patterns(context);
    scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                         target);
    Lowerings lowerings(converter, patterns);
    lowerings.add(lowerId, lowerScalar, lowerAwait, lowerAdmit, lowerSelect);
    addCodeLowerings(lowerings);
    addElementwiseLowerings(lowerings);
    addMemoryLowerings(lowerings);
    addReductionLowerings(lowerings);
    addRankingLowerings(lowerings);
    addRearrangementLowerings(lowerings);
    addIndexingLowerings(lowerings);
    addRingLowerings(lowerings);
    addMmaLowerings(lowerings);
    addLockstepLowerings(lowerings);
    addSlotLowerings(lowerings);
    addFragmentLowerings(lowerings);
    addDecoderLowerings(lowerings);
    FrozenRewritePatternSet frozen(std::move(patterns));
    ConversionConfig config;
    config.buildMaterializations = false;
    config.foldingMode = DialectConversionFoldingMode::Never;

    gpu::GPUModuleOp module = getOperation();
    SmallVector<KernelOp> kernels(module.getOps<KernelOp>());
    if (!kernels.empty())
      declareSharedMemory(module);
    for (KernelOp kernel : kernels) {
      if (!kernel.getSharedBytes()) {
        kernel.emitOpError("has no shared_bytes; run --tile-allocate first");
        return signalPassFailure();
      }
      if (failed(applyPartialConversion(kernel, target, frozen, config)))
        return signalPassFailure();
      kernel.walk(lowerRoles);
      kernel.walk(lowerSections);
      lowerKernel(kernel, converter);
    }
  }
};
} // namespace
