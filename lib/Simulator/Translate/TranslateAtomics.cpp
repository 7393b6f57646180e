//===- TranslateAtomics.cpp - Strong accesses and fences ------------------===//

#include "Translator.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Regex.h"

using namespace kiln::sim;
using namespace mlir;
using LLVM::AtomicOrdering;
using ptx::Atomic;

/// Calls the model once for each leaf of `type`, since only scalars are atomic.
/// Returns what it read.
static Leaves emitAccess(Translator &t, ptx::Strong access,
                         llvm::Value *address, Type type,
                         ArrayRef<llvm::Value *> operands,
                         llvm::Value *expected = nullptr) {
  auto &b = t.builder;
  SmallVector<llvm::Type *> types = t.getLeafTypes(type);
  if (types.empty() || getStoreBytes(type) == 0) {
    t.refuse("it has no model of this type in memory");
    return {};
  }
  access.bytes = getStoreBytes(type) / types.size();
  t.communicates |= !access.isShared;
  if (access.scope == Scope::Cluster)
    t.require(t.gpu.major >= 9, "clusters");
  const ptx::Strong *model = &t.data.strongAccesses.emplace_back(access);
  llvm::Type *bits = b.getIntNTy(8 * access.bytes);
  auto toBits = [&](llvm::Value *leaf) -> llvm::Value * {
    return leaf ? b.CreateBitCast(leaf, bits) : b.getInt64(0);
  };
  Leaves results;
  for (auto [index, leafType] : llvm::enumerate(types)) {
    llvm::Value *old = t.callAtSite(
        ptx::atomic, model,
        b.CreateAdd(b.CreateZExt(address, b.getInt64Ty()),
                    b.getInt64(index * access.bytes)),
        toBits(operands.empty() ? nullptr : operands[index]), toBits(expected));
    results.push_back(b.CreateBitCast(b.CreateTrunc(old, bits), leafType));
  }
  return results;
}

static std::optional<Atomic> getFloatSum(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isF32())
    return Atomic::AddF32;
  if (element.isF16())
    return Atomic::AddF16;
  return element.isBF16() ? std::optional(Atomic::AddBF16) : std::nullopt;
}

static bool emitFence(Translator &t, Order order, Scope scope) {
  if (scope == Scope::Cluster)
    t.require(t.gpu.major >= 9, "clusters");
  t.call(ptx::fence, order, scope);
  return true;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

static Order getOrder(AtomicOrdering ordering) {
  switch (ordering) {
  case AtomicOrdering::acquire:
    return Order::Acquire;
  case AtomicOrdering::release:
    return Order::Release;
  case AtomicOrdering::acq_rel:
    return Order::Both;
  case AtomicOrdering::seq_cst:
    return Order::Sequential;
  default:
    return Order::Relaxed;
  }
}

static Scope getScope(Translator &t, std::optional<StringRef> name) {
  if (name == "block")
    return Scope::Block;
  if (name == "cluster")
    return Scope::Cluster;
  if (name && *name != "device")
    t.refuse("it does not know the scope '" + *name + "'");
  return Scope::Gpu;
}

/// Checks the pointer's window, and says whether that is shared memory.
static bool isShared(Translator &t, Value pointer) {
  using Space = NVVM::NVVMMemorySpace;
  auto space = static_cast<Space>(
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace());
  if (space == Space::Shared)
    t.callAtSite(ptx::checkOwnShared, t.get(pointer));
  else if (space != Space::SharedCluster && space != Space::Global)
    t.refuse("its address is neither global nor shared");
  return space != Space::Global;
}

static std::optional<Atomic> getKind(LLVM::AtomicRMWOp op) {
  using Kind = LLVM::AtomicBinOp;
  static const llvm::DenseMap<Kind, std::optional<Atomic>> kinds = {
      {Kind::xchg, Atomic::Exchange},
      {Kind::add, Atomic::Add},
      {Kind::sub, Atomic::Subtract},
      {Kind::_and, Atomic::And},
      {Kind::_or, Atomic::Or},
      {Kind::_xor, Atomic::Xor},
      {Kind::max, Atomic::Max},
      {Kind::min, Atomic::Min},
      {Kind::umax, Atomic::UMax},
      {Kind::umin, Atomic::UMin},
      {Kind::uinc_wrap, Atomic::Increment},
      {Kind::udec_wrap, Atomic::Decrement}};
  return op.getBinOp() == Kind::fadd ? getFloatSum(op.getType())
                                     : kinds.lookup(op.getBinOp());
}

static bool translateProxyFence(Translator &t, NVVM::FenceProxyOp op) {
  using Kind = NVVM::ProxyKind;
  t.require(t.gpu.major >= 9, "such instruction");
  if (op.getKind() == Kind::async)
    t.call(ptx::fenceAsyncProxy, ptx::Fenced::All);
  else if (op.getKind() == Kind::async_global)
    t.call(ptx::fenceAsyncProxy, ptx::Fenced::Global);
  else if (op.getKind() == Kind::async_shared)
    t.call(ptx::fenceAsyncProxy, op.getSpace() == NVVM::SharedSpace::shared_cta
                                     ? ptx::Fenced::Block
                                     : ptx::Fenced::Cluster);
  return true;
}

bool Translator::translateAtomic() {
  auto isWeak = [](auto access) {
    return !access.getVolatile_() &&
           access.getOrdering() == AtomicOrdering::not_atomic;
  };
  auto describe = [&](auto access, Atomic kind, AtomicOrdering ordering,
                      Value pointer) {
    return ptx::Strong{.kind = kind,
                       .order = getOrder(ordering),
                       .scope = getScope(*this, access.getSyncscope()),
                       .isShared = isShared(*this, pointer)};
  };
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](LLVM::LoadOp load) {
        return !isWeak(load) &&
               define(emitAccess(*this,
                                 describe(load, Atomic::Load,
                                          load.getOrdering(), load.getAddr()),
                                 get(load.getAddr()), load.getType(), {}));
      })
      .Case([&](LLVM::StoreOp store) {
        if (isWeak(store))
          return false;
        emitAccess(*this,
                   describe(store, Atomic::Store, store.getOrdering(),
                            store.getAddr()),
                   get(store.getAddr()), store.getValue().getType(),
                   getLeaves(store.getValue()));
        return true;
      })
      .Case([&](LLVM::AtomicRMWOp atomic) {
        std::optional<Atomic> kind = getKind(atomic);
        if (!kind)
          return refuse("PTX has no such atomic");
        if (atomic.getOrdering() != AtomicOrdering::monotonic)
          return refuse("LLVM's PTX back end drops its ordering; use "
                        "monotonic and a fence, or inline PTX");
        auto access =
            describe(atomic, *kind, atomic.getOrdering(), atomic.getPtr());
        // It drops the scope too, which leaves PTX's default.
        access.scope = Scope::Gpu;
        access.isReduction = atomic->use_empty();
        return define(emitAccess(*this, access, get(atomic.getPtr()),
                                 atomic.getType(), getLeaves(atomic.getVal())));
      })
      .Case([&](LLVM::AtomicCmpXchgOp swap) {
        Leaves old =
            emitAccess(*this,
                       describe(swap, Atomic::CompareAndSwap,
                                swap.getSuccessOrdering(), swap.getPtr()),
                       get(swap.getPtr()), swap.getVal().getType(),
                       get(swap.getVal()), get(swap.getCmp()));
        return old.empty() ||
               define(Leaves{old[0],
                             builder.CreateICmpEQ(old[0], get(swap.getCmp()))});
      })
      .Case([&](LLVM::FenceOp fence) {
        return emitFence(*this, getOrder(fence.getOrdering()),
                         getScope(*this, fence.getSyncscope()));
      })
      .Case([&](NVVM::MembarOp fence) {
        // In the order of the dialect's scopes.
        constexpr Scope scopes[] = {Scope::Block, Scope::Cluster, Scope::Gpu,
                                    Scope::Gpu};
        return emitFence(*this, Order::Sequential,
                         scopes[llvm::to_underlying(fence.getScope())]);
      })
      .Case([&](NVVM::FenceScClusterOp) {
        return emitFence(*this, Order::Sequential, Scope::Cluster);
      })
      .Case([&](NVVM::FenceSyncRestrictOp fence) {
        return emitFence(*this,
                         fence.getOrder() == NVVM::MemOrderKind::ACQUIRE
                             ? Order::Acquire
                             : Order::Release,
                         Scope::Cluster);
      })
      .Case([&](NVVM::FenceProxyOp fence) {
        return translateProxyFence(*this, fence);
      })
      .Default(false);
}

//===----------------------------------------------------------------------===//
// Inline PTX
//===----------------------------------------------------------------------===//

static Order parseOrder(StringRef name) {
  return llvm::StringSwitch<Order>(name)
      .Case(".acquire", Order::Acquire)
      .Case(".release", Order::Release)
      .Case(".acq_rel", Order::Both)
      .Default(Order::Relaxed);
}

static Scope parseScope(StringRef name) {
  return llvm::StringSwitch<Scope>(name)
      .Case(".cta", Scope::Block)
      .Case(".cluster", Scope::Cluster)
      .Default(Scope::Gpu);
}

/// `atom` and `red` on integers, which need inline PTX to have an ordering. The
/// operands are in the instruction's own order, and the last may be a number.
bool kiln::sim::translateAtomicAssembly(Translator &t, StringRef text) {
  static const llvm::Regex pattern(
      R"(^(atom|red)(\.relaxed|\.acquire|\.release|\.acq_rel)?)"
      R"((\.cta|\.cluster|\.gpu|\.sys)?\.(global|shared|shared::cta))"
      R"(\.(add|and|or|xor|min|max|inc|dec|exch)\.([bsu])(32|64))"
      R"((\[\$0\],(\$1|-?[0-9]+)|\$0,\[\$1\],(\$2|-?[0-9]+));$)");
  SmallVector<StringRef> parts;
  if (!pattern.match(text, &parts))
    return false;
  bool isReduction = parts[1] == "red", isSigned = parts[6] == "s";
  StringRef operand = parts[isReduction ? 9 : 10];
  Order order = parseOrder(parts[2]);
  Type type = IntegerType::get(t.op->getContext(), parts[7] == "32" ? 32 : 64);
  int64_t number = 0;
  bool isNumber = !operand.getAsInteger(10, number);
  if (operand.empty() || t.op->getNumOperands() != (isNumber ? 1 : 2) ||
      (!isNumber && t.op->getOperand(1).getType() != type) ||
      !t.get(t.op->getOperand(0))->getType()->isIntegerTy() ||
      (isReduction ? t.op->getNumResults() || order == Order::Acquire ||
                         order == Order::Both
                   : t.op->getResultTypes() != TypeRange(type)))
    return false;

  ptx::Strong access{.kind =
                         llvm::StringSwitch<Atomic>(parts[5])
                             .Case("add", Atomic::Add)
                             .Case("and", Atomic::And)
                             .Case("or", Atomic::Or)
                             .Case("xor", Atomic::Xor)
                             .Case("min", isSigned ? Atomic::Min : Atomic::UMin)
                             .Case("max", isSigned ? Atomic::Max : Atomic::UMax)
                             .Case("inc", Atomic::Increment)
                             .Case("dec", Atomic::Decrement)
                             .Default(Atomic::Exchange),
                     .order = order,
                     .scope = parseScope(parts[3]),
                     .isShared = parts[4] != "global",
                     .isReduction = isReduction};
  llvm::Value *address = t.get(t.op->getOperand(0));
  if (access.isShared)
    t.callAtSite(ptx::checkOwnShared, address);
  llvm::Value *value =
      isNumber ? llvm::ConstantInt::getSigned(t.getLeafTypes(type).front(),
                                              number, /*ImplicitTrunc=*/true)
               : t.get(t.op->getOperand(1));
  Leaves old = emitAccess(t, access, address, type, value);
  return isReduction || t.define(std::move(old));
}
