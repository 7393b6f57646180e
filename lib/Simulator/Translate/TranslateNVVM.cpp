//===- TranslateNVVM.cpp - Replaces each NVVM op by its model -------------===//

#include "Translator.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Regex.h"

using namespace kiln::sim;
using namespace mlir;
using Switch = llvm::TypeSwitch<Operation *, bool>;

/// Calls the model of an op that has no result, and returns true.
template <typename Function, typename... Arguments>
static bool run(Translator &t, Function model, Arguments... arguments) {
  t.callAtSite(model, arguments...);
  return true;
}

/// The same, for a model that cannot fault.
template <typename Function, typename... Arguments>
static bool runUnchecked(Translator &t, Function model,
                         Arguments... arguments) {
  t.call(model, arguments...);
  return true;
}

/// Emits `body` under the op's predicate, if it has one.
static bool runIf(Translator &t, Value predicate, function_ref<void()> body) {
  if (!predicate) {
    body();
    return true;
  }
  llvm::Function *function = t.builder.GetInsertBlock()->getParent();
  auto *then = llvm::BasicBlock::Create(function->getContext(), "", function);
  auto *after = llvm::BasicBlock::Create(function->getContext(), "", function);
  t.builder.CreateCondBr(t.get(predicate), then, after);
  t.builder.SetInsertPoint(then);
  body();
  t.builder.CreateBr(after);
  t.builder.SetInsertPoint(after);
  return true;
}

/// The address, checked to be the block's own if its type says so.
static llvm::Value *getShared(Translator &t, Value pointer) {
  auto space = static_cast<NVVM::NVVMMemorySpace>(
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace());
  if (space == NVVM::NVVMMemorySpace::Shared)
    t.callAtSite(ptx::checkOwnShared, t.get(pointer));
  else if (space != NVVM::NVVMMemorySpace::SharedCluster)
    t.refuse("it has no generic addresses of shared memory");
  return t.get(pointer);
}

static Leaves getWords(Translator &t, ValueRange operands) {
  Leaves words;
  for (Value operand : operands)
    words.append(t.repack(t.getLeaves(operand), t.builder.getInt32Ty()));
  return words;
}

static bool requireHopper(Translator &t) {
  return t.require(t.gpu.major >= 9, "such instruction");
}

/// Grids, blocks and clusters have one dimension.
static bool translateRegister(Translator &t) {
  using R = ptx::Register;
  StringRef name = t.op->getName().getStringRef();
  if (!name.consume_front("nvvm.read.ptx.sreg."))
    return false;
  if (name.contains("cluster"))
    requireHopper(t);
  if (name == "warpsize")
    return t.define(t.builder.getInt32(kiln::kWarpSize));
  bool isX = !name.consume_back(".y") && !name.consume_back(".z");
  name.consume_back(".x");
  auto which = llvm::StringSwitch<std::optional<R>>(name)
                   .Case("tid", R::Thread)
                   .Case("ntid", R::Threads)
                   .Case("ctaid", R::Block)
                   .Case("nctaid", R::Blocks)
                   .Case("laneid", R::Lane)
                   .Case("clusterid", R::Cluster)
                   .Case("nclusterid", R::Clusters)
                   .Cases({"cluster.ctarank", "cluster.ctaid"}, R::Rank)
                   .Cases({"cluster.nctarank", "cluster.nctaid"}, R::Ranks)
                   .Default(std::nullopt);
  if (!which)
    return false;
  if (!isX)
    return t.define(t.builder.getInt32(llvm::is_contained(
        {R::Threads, R::Blocks, R::Clusters, R::Ranks}, *which)));
  llvm::Value *value = t.call(ptx::readRegister, *which);
  // LLVM takes a stated range on trust.
  if (auto range = t.op->getAttrOfType<LLVM::ConstantRangeAttr>("range")) {
    auto &b = t.builder;
    APInt lower = range.getLower().zextOrTrunc(32);
    APInt size = range.getUpper().zextOrTrunc(32) - lower;
    t.callAtSite(
        ptx::checkAssumption,
        b.CreateICmpULT(b.CreateSub(value, b.getInt(lower)), b.getInt(size)));
  }
  return t.define(value);
}

static bool translateConversion(Translator &t) {
  auto &b = t.builder;
  auto defineBits = [&](ArrayRef<llvm::Value *> leaves) {
    return t.define(
        t.repack(leaves, t.getLeafTypes(t.op->getResult(0).getType()).front()));
  };
  return Switch(t.op)
      .Case([&](NVVM::ConvertF32x2ToF8x2Op op) {
        if (!getFormat(op.getDstTy()) || op.getRelu() ||
            op.getRnd() != NVVM::FPRoundingMode::RN ||
            op.getSat() != NVVM::SaturationMode::SATFINITE)
          return t.refuse("it models only rn.satfinite to e4m3 and e5m2");
        t.require(t.gpu.hasFp8, "FP8");
        return defineBits({t.narrow(op.getDstTy(), t.get(op.getB())),
                           t.narrow(op.getDstTy(), t.get(op.getA()))});
      })
      .Case([&](NVVM::ConvertF8x2ToF16x2Op op) {
        if (!getFormat(op.getSrcType()) || op.getRelu())
          return t.refuse("it models only e4m3 and e5m2, without relu");
        t.require(t.gpu.hasFp8, "FP8");
        Leaves leaves = t.getLeaves(op.getSrc());
        for (llvm::Value *&leaf : leaves)
          leaf = t.narrow(Float16Type::get(op.getContext()),
                          t.widen(op.getSrcType(), leaf));
        return t.define(leaves);
      })
      .Case([&](NVVM::PermuteOp op) {
        if (op.getMode() != NVVM::PermuteMode::DEFAULT)
          return t.refuse("it models only the default mode");
        return t.define(t.call(ptx::permute, t.get(op.getLo()),
                               t.getOr(op.getHi(), 0),
                               b.CreateAnd(t.get(op.getSelector()), 0xFFFF)));
      })
      .Default(false);
}

static bool translateWarpOp(Translator &t) {
  auto &b = t.builder;
  auto isTransposed = [&](auto op) {
    if (op.getEltType() != NVVM::LdStMatrixEltType::B16 ||
        op.getShape().getM() != 8 || op.getShape().getN() != 8)
      t.refuse("it models only m8n8.b16");
    return op.getLayout() == NVVM::MMALayout::col;
  };
  return Switch(t.op)
      .Case([&](NVVM::ShflOp op) {
        if (op.getReturnValueAndIsValid())
          return t.refuse("it does not model the predicate result");
        // In the order of the dialect's kinds.
        constexpr ptx::Shuffle modes[] = {ptx::Shuffle::Butterfly,
                                          ptx::Shuffle::Up, ptx::Shuffle::Down,
                                          ptx::Shuffle::Index};
        llvm::Value *word =
            t.callAtSite(ptx::shuffle, modes[llvm::to_underlying(op.getKind())],
                         t.get(op.getThreadMask()), getWords(t, op.getVal())[0],
                         t.get(op.getOffset()), t.get(op.getMaskAndClamp()));
        return t.define(b.CreateBitCast(word, t.get(op.getVal())->getType()));
      })
      .Case([&](NVVM::ReduxOp op) {
        using R = ptx::Reduction;
        auto kind = llvm::StringSwitch<std::optional<R>>(
                        NVVM::stringifyReduxKind(op.getKind()))
                        .Case("add", R::Add)
                        .Case("and", R::And)
                        .Case("or", R::Or)
                        .Case("xor", R::Xor)
                        .Case("min", R::Min)
                        .Case("max", R::Max)
                        .Case("umin", R::UMin)
                        .Case("umax", R::UMax)
                        .Default(std::nullopt);
        if (!kind)
          return t.refuse("it models only reductions of integers");
        return t.define(t.callAtSite(ptx::reduce, *kind,
                                     t.get(op.getMaskAndClamp()),
                                     t.get(op.getVal())));
      })
      .Case([&](NVVM::VoteSyncOp op) {
        using Kind = NVVM::VoteSyncKind;
        auto ballot = [&](llvm::Value *predicate) {
          return t.callAtSite(ptx::ballot, t.get(op.getMask()), predicate);
        };
        llvm::Value *mine = t.get(op.getPred());
        if (op.getKind() == Kind::ballot)
          return t.define(ballot(mine));
        if (op.getKind() == Kind::any)
          return t.define(b.CreateIsNotNull(ballot(mine)));
        if (op.getKind() == Kind::all)
          return t.define(b.CreateIsNull(ballot(b.CreateNot(mine))));
        return t.refuse("it models only any, all and ballot");
      })
      .Case([&](NVVM::ElectSyncOp op) {
        requireHopper(t);
        return t.define(b.CreateIsNotNull(
            t.callAtSite(ptx::elect, t.getOr(op.getMembermask(), ~0U))));
      })
      .Case([&](NVVM::SyncWarpOp op) {
        return run(t, ptx::syncWarp, t.get(op.getMask()));
      })
      .Case([&](NVVM::SetMaxRegisterOp op) {
        t.require(t.gpu.exactVersion, "setmaxnreg");
        return run(t, ptx::setMaxRegisters, op.getRegCount());
      })
      .Case([&](NVVM::LdMatrixOp op) {
        t.callAtSite(ptx::loadMatrices, getShared(t, op.getPtr()), op.getNum(),
                     isTransposed(op), t.passRegisters({}));
        return t.define(t.readRegisters(b.getInt32Ty(), 0, op.getNum()));
      })
      .Case([&](NVVM::StMatrixOp op) {
        requireHopper(t);
        return run(t, ptx::storeMatrices, getShared(t, op.getPtr()),
                   op.getSources().size(), isTransposed(op),
                   t.passRegisters(getWords(t, op.getSources())));
      })
      .Case([&](NVVM::NanosleepOp) { return run(t, ptx::sleep); })
      .Default(false);
}

static bool translateBarrier(Translator &t) {
  auto barrier = [&](Value id, Value threads, bool wait) {
    return run(t, ptx::barrier, t.getOr(id, 0),
               t.getOr(threads, ptx::kWholeBlock), wait);
  };
  auto clusterArrive = [&](auto op, bool relaxed) {
    requireHopper(t);
    return run(t, ptx::clusterArrive, op.getAligned().has_value(), relaxed);
  };
  return Switch(t.op)
      .Case([&](NVVM::Barrier0Op) { return barrier({}, {}, true); })
      .Case([&](NVVM::BarrierOp op) {
        if (op.getReductionOp())
          return t.refuse("it does not model the reduction");
        return barrier(op.getBarrierId(), op.getNumberOfThreads(), true);
      })
      .Case([&](NVVM::BarrierArriveOp op) {
        return barrier(op.getBarrierId(), op.getNumberOfThreads(), false);
      })
      .Case([&](NVVM::ClusterArriveOp op) { return clusterArrive(op, false); })
      .Case([&](NVVM::ClusterArriveRelaxedOp op) {
        return clusterArrive(op, true);
      })
      .Case([&](NVVM::ClusterWaitOp op) {
        requireHopper(t);
        return run(t, ptx::clusterWait, op.getAligned().has_value());
      })
      .Case([&](NVVM::MapaOp op) {
        requireHopper(t);
        return t.define(t.callAtSite(ptx::mapToRank, getShared(t, op.getA()),
                                     t.get(op.getB())));
      })
      .Case([&](NVVM::GriddepcontrolOp op) {
        t.require(t.gpu.hasDependentLaunch, "dependent launch");
        return runUnchecked(t, op.getKind() == NVVM::GridDepActionKind::wait
                                   ? ptx::waitForPreviousGrid
                                   : ptx::launchDependents);
      })
      .Default(false);
}

static bool translateMbarrier(Translator &t) {
  auto test = [&](auto op) {
    if (!op.getStateOrPhase().getType().isInteger(32))
      return t.refuse("it models only waits on a parity");
    return t.define(t.builder.CreateIsNotNull(
        t.callAtSite(ptx::mbarrierTest, getShared(t, op.getAddr()),
                     t.get(op.getStateOrPhase()), op.getRelaxed())));
  };
  return Switch(t.op)
      .Case([&](NVVM::MBarrierInitOp op) {
        return runIf(t, op.getPredicate(), [&] {
          run(t, ptx::mbarrierInit, getShared(t, op.getAddr()),
              t.get(op.getCount()));
        });
      })
      .Case([&](NVVM::MBarrierInvalOp op) {
        return run(t, ptx::mbarrierInvalidate, getShared(t, op.getAddr()));
      })
      .Case([&](NVVM::FenceMbarrierInitOp) {
        requireHopper(t);
        return runUnchecked(t, ptx::fenceMbarrierInit);
      })
      .Case([&](NVVM::MBarrierArriveOp op) {
        return run(t, ptx::mbarrierArrive, getShared(t, op.getAddr()),
                   t.getOr(op.getCount(), 1), op.getRelaxed());
      })
      .Case([&](NVVM::MBarrierExpectTxOp op) {
        requireHopper(t);
        return run(t, ptx::mbarrierExpect, getShared(t, op.getAddr()),
                   t.get(op.getTxcount()));
      })
      .Case([&](NVVM::MBarrierArriveExpectTxOp op) {
        requireHopper(t);
        return runIf(t, op.getPredicate(), [&] {
          llvm::Value *address = getShared(t, op.getAddr());
          run(t, ptx::mbarrierExpect, address, t.get(op.getTxcount()));
          run(t, ptx::mbarrierArrive, address, 1, op.getRelaxed());
        });
      })
      .Case([&](NVVM::MBarrierTryWaitParityOp op) {
        requireHopper(t);
        return run(t, ptx::mbarrierWait, getShared(t, op.getAddr()),
                   t.get(op.getPhase()));
      })
      .Case([&](NVVM::MBarrierTryWaitOp op) {
        return requireHopper(t) && test(op);
      })
      .Case([&](NVVM::MBarrierTestWaitOp op) { return test(op); })
      .Default(false);
}

static bool translateBulkCopy(Translator &t) {
  auto requireTiles = [&](auto op) {
    if (op.getMode() != decltype(op.getMode())::TILE)
      t.refuse("it models only the tile mode");
  };
  auto coordinates = [&](auto op) {
    return t.passRegisters(getWords(t, op.getCoordinates()));
  };
  auto ranks = [&](auto op) {
    return t.getOr(op.getMulticastMask(), ptx::kNoMulticast);
  };
  bool known =
      Switch(t.op)
          .Case([&](NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp op) {
            requireTiles(op);
            if (op.getGroup())
              return t.refuse("it does not model cta_group");
            return runIf(t, op.getPredicate(), [&] {
              run(t, ptx::tensorLoad, getShared(t, op.getDstMem()),
                  t.get(op.getTmaDescriptor()), t.get(op.getMbar()), ranks(op),
                  op.getCoordinates().size(), coordinates(op));
            });
          })
          .Case([&](NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp op) {
            requireTiles(op);
            return runIf(t, op.getPredicate(), [&] {
              run(t, ptx::tensorStore, t.get(op.getTmaDescriptor()),
                  getShared(t, op.getSrcMem()), op.getCoordinates().size(),
                  coordinates(op));
            });
          })
          .Case([&](NVVM::CpAsyncBulkTensorPrefetchOp op) {
            return run(t, ptx::checkTensorMap, t.get(op.getTmaDescriptor()));
          })
          .Case([&](NVVM::CpAsyncBulkGlobalToSharedClusterOp op) {
            return run(t, ptx::bulkLoad, getShared(t, op.getDstMem()),
                       t.get(op.getSrcMem()), t.get(op.getMbar()),
                       t.get(op.getSize()), ranks(op));
          })
          .Case([&](NVVM::CpAsyncBulkSharedCTAToGlobalOp op) {
            if (op.getByteMask())
              return t.refuse("it does not model the byte mask");
            return run(t, ptx::bulkStore, t.get(op.getDstMem()),
                       getShared(t, op.getSrcMem()), t.get(op.getSize()));
          })
          .Case([&](NVVM::CpAsyncBulkSharedCTAToSharedClusterOp op) {
            return run(t, ptx::bulkCopyShared, getShared(t, op.getDstMem()),
                       getShared(t, op.getSrcMem()), t.get(op.getMbar()),
                       t.get(op.getSize()));
          })
          .Case([&](NVVM::CpAsyncBulkPrefetchOp op) {
            return run(t, ptx::bulkPrefetch, t.get(op.getSrcMem()),
                       t.get(op.getSize()));
          })
          .Case([&](NVVM::CpAsyncBulkCommitGroupOp) {
            return runUnchecked(t, ptx::bulkCommit);
          })
          .Case([&](NVVM::CpAsyncBulkWaitGroupOp op) {
            return runUnchecked(t, ptx::bulkWait, op.getGroup(),
                                op.getRead().value_or(false));
          })
          .Default(false);
  return known && requireHopper(t);
}

static bool translateCopy(Translator &t) {
  return Switch(t.op)
      .Case([](NVVM::PMEventOp) { return true; })
      .Case([&](NVVM::PrefetchOp op) {
        // PTX has had it for longer, but LLVM selects it only from sm_90 on.
        requireHopper(t);
        // A prefetch of data is only a hint, at any address.
        return !op.getTensormap() || runIf(t, op.getPredicate(), [&] {
          run(t, ptx::checkTensorMap, t.get(op.getAddr()));
        });
      })
      .Case([&](NVVM::CpAsyncOp op) {
        return run(t, ptx::copyAsync, getShared(t, op.getDst()),
                   t.get(op.getSrc()), op.getSize(),
                   t.getOr(op.getCpSize(), op.getSize()));
      })
      .Case([&](NVVM::CpAsyncCommitGroupOp) {
        return runUnchecked(t, ptx::copyCommit);
      })
      .Case([&](NVVM::CpAsyncWaitGroupOp op) {
        return runUnchecked(t, ptx::copyWait, op.getN());
      })
      .Case([&](NVVM::CpAsyncMBarrierArriveOp op) {
        return run(t, ptx::copyArrive, getShared(t, op.getAddr()),
                   op.getNoinc());
      })
      .Default(false);
}

static std::optional<Format> parseFormat(StringRef name) {
  return llvm::StringSwitch<std::optional<Format>>(name)
      .Case("f16", Format::F16)
      .Case("bf16", Format::BF16)
      .Case("e4m3", Format::E4M3)
      .Case("e5m2", Format::E5M2)
      .Default(std::nullopt);
}

static bool translateWgmma(Translator &t, NVVM::WgmmaMmaAsyncOp op) {
  auto formatA = parseFormat(NVVM::stringifyWGMMATypes(op.getTypeA()));
  auto formatB = parseFormat(NVVM::stringifyWGMMATypes(op.getTypeB()));
  if (!formatA || !formatB || op.getTypeD() != NVVM::WGMMATypes::f32)
    return t.refuse("it models only f16, bf16, e4m3 and e5m2 into f32");
  const ptx::Wgmma &shape = t.data.wgmmas.emplace_back(
      ptx::Wgmma{.n = static_cast<uint32_t>(op.getShape().getN()),
                 .formatA = *formatA,
                 .formatB = *formatB,
                 .kMajorA = op.getLayoutA() == NVVM::MMALayout::row,
                 .kMajorB = op.getLayoutB() == NVVM::MMALayout::col,
                 .accumulate = op.getScaleD() == NVVM::WGMMAScaleOut::one,
                 .negate = op.getScaleA() != op.getScaleB()});
  ArrayRef<llvm::Value *> before;
  if (shape.accumulate)
    before = t.getLeaves(op.getInouts());
  llvm::Value *group =
      t.callAtSite(ptx::wgmma, &shape, t.get(op.getDescriptorA()),
                   t.get(op.getDescriptorB()), t.passRegisters(before));
  Leaves sums = t.readRegisters(t.builder.getFloatTy(), 0, shape.n / 2);
  t.setInFlight(sums, group);
  return t.define(std::move(sums));
}

bool kiln::sim::isWgmma(Operation *op) {
  auto assembly = dyn_cast_if_present<LLVM::InlineAsmOp>(op);
  return assembly ? assembly.getAsmString().starts_with("wgmma.mma_async")
                  : isa_and_present<NVVM::WgmmaMmaAsyncOp>(op);
}

bool kiln::sim::translateWgmmaAssembly(Translator &t, StringRef text) {
  static const llvm::Regex form(
      R"(^wgmma\.mma_async\.sync\.aligned\.m64n([0-9]+)k(16|32)\.f32)"
      R"(\.(b?f16|e4m3|e5m2)\.(b?f16|e4m3|e5m2))"
      R"(\{([^}]*)\},\{([^}]*)\},([$0-9]*),([01]),1,1(,[01])?;$)");
  enum : uint8_t { N = 1, K, TypeA, TypeB, Sums, A, B, Adds, Transposes };
  SmallVector<StringRef> parts;
  uint32_t n;
  if (!form.match(text, &parts) || parts[N].getAsInteger(10, n))
    return false;
  bool isHalf = parts[K] == "16";
  if (parts[TypeA].ends_with("16") != isHalf ||
      (isHalf ? parts[TypeB] != parts[TypeA] : parts[TypeB].ends_with("16")) ||
      parts[Transposes].empty() == isHalf)
    return false;
  auto list = [](uint32_t first, uint32_t count, StringRef prefix) {
    auto name = [&](uint32_t i) { return (prefix + Twine(i)).str(); };
    return llvm::join(llvm::map_range(llvm::seq(first, first + count), name),
                      ",");
  };
  auto assembly = cast<LLVM::InlineAsmOp>(t.op);
  ValueRange operands = assembly.getOperands();
  if (n == 0 || n % 8 != 0 || n > 256 || operands.size() != n / 2 + 5 ||
      parts[Sums] != list(0, n / 2, "$") || parts[A] != list(n, 4, "$") ||
      parts[B] != list(n + 4, 1, "$") ||
      !assembly.getConstraints().ends_with("=f," + list(0, n / 2, "") +
                                           ",r,r,r,r,l"))
    return t.refuse("it models this wgmma only with its sums tied to the first "
                    "operands, which A and B's descriptor follow in order");
  t.require(t.gpu.hasWarpgroupMma, "wgmma");
  const ptx::Wgmma &shape = t.data.wgmmas.emplace_back(
      ptx::Wgmma{.n = n,
                 .formatA = *parseFormat(parts[TypeA]),
                 .formatB = *parseFormat(parts[TypeB]),
                 .kMajorA = true,
                 .kMajorB = parts[Transposes] != ",1",
                 .accumulate = parts[Adds] == "1",
                 .negate = false,
                 .hasRegistersForA = true});
  llvm::Value *group =
      t.callAtSite(ptx::wgmma, &shape, uint64_t{0}, t.get(operands.back()),
                   t.passRegisters(getWords(t, operands.drop_back())));
  Leaves sums = t.readRegisters(t.builder.getFloatTy(), 0, n / 2);
  t.setInFlight(sums, group);
  return t.define(std::move(sums));
}

bool kiln::sim::emitMma(Translator &t, Format formatA, Format formatB) {
  constexpr unsigned operandWords = 6, sums = 4;
  Leaves words = getWords(t, t.op->getOperands());
  llvm::Type *f32 = t.builder.getFloatTy();
  if (words.size() != operandWords + sums ||
      t.getLeafTypes(t.op->getResult(0).getType()) != SmallVector(sums, f32))
    return t.refuse("it models only m16n8 with 32 bytes of K, into f32");
  t.callAtSite(ptx::mma, formatA, formatB, t.passRegisters(words));
  return t.define(t.readRegisters(f32, operandWords, sums));
}

static bool translateMma(Translator &t, NVVM::MmaOp op) {
  auto getOperandFormat = [](std::optional<NVVM::MMATypes> type) {
    // Only f16 can be told from the operands, and so be left unsaid.
    return type ? parseFormat(NVVM::stringifyMMATypes(*type)) : Format::F16;
  };
  auto formatA = getOperandFormat(op.getMultiplicandAPtxType());
  auto formatB = getOperandFormat(op.getMultiplicandBPtxType());
  if (!formatA || !formatB || op.getLayoutA() != NVVM::MMALayout::row ||
      op.getLayoutB() != NVVM::MMALayout::col)
    return t.refuse("it models only row.col on f16, bf16, e4m3 and e5m2");
  return emitMma(t, *formatA, *formatB);
}

static bool translateTensorCoreOp(Translator &t) {
  if (auto mma = dyn_cast<NVVM::MmaOp>(t.op))
    return translateMma(t, mma);
  bool known =
      Switch(t.op)
          .Case([&](NVVM::WgmmaMmaAsyncOp op) { return translateWgmma(t, op); })
          .Case([&](NVVM::WgmmaFenceAlignedOp) {
            return run(t, ptx::wgmmaFence);
          })
          .Case([&](NVVM::WgmmaGroupSyncAlignedOp) {
            return run(t, ptx::wgmmaCommit);
          })
          .Case([&](NVVM::WgmmaWaitGroupSyncOp op) {
            return run(t, ptx::wgmmaWait, op.getGroup());
          })
          .Default(false);
  return known && t.require(t.gpu.hasWarpgroupMma, "wgmma");
}

bool Translator::translateNVVM() {
  return translateRegister(*this) || translateConversion(*this) ||
         translateWarpOp(*this) || translateBarrier(*this) ||
         translateMbarrier(*this) || translateBulkCopy(*this) ||
         translateCopy(*this) || translateTensorCoreOp(*this);
}
