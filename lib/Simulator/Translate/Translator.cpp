//===- Translator.cpp - Functions, control flow and aggregates ------------===//

#include "Translator.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/Module.h"

using namespace kiln::sim;
using namespace mlir;

/// The most that one instruction takes: the sums of a wgmma with n = 256.
constexpr unsigned kMaxRegisters = 132;

std::string kiln::sim::printLocation(Location location) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "<unknown>";
  return (place.getFilename().strref() + ":" + Twine(place.getLine()) + ":" +
          Twine(place.getColumn()))
      .str();
}

uint32_t kiln::sim::getStoreBytes(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getNumElements() * getStoreBytes(vector.getElementType());
  if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    return array.getNumElements() * getStoreBytes(array.getElementType());
  if (isa<LLVM::LLVMPointerType>(type))
    return 8;
  return type.isIntOrFloat() ? type.getIntOrFloatBitWidth() / 8 : 0;
}

std::optional<Format> kiln::sim::getFormat(Type type) {
  if (type.isF16())
    return Format::F16;
  if (type.isBF16())
    return Format::BF16;
  if (isa<Float8E4M3FNType>(type))
    return Format::E4M3;
  if (isa<Float8E5M2Type>(type))
    return Format::E5M2;
  return std::nullopt;
}

Translator::Translator(llvm::Module &module, const Gpu &gpu, KernelData &data)
    : gpu(gpu), data(data),
      builder(module.getContext(), llvm::ConstantFolder(),
              llvm::IRBuilderCallbackInserter(
                  [this](llvm::Instruction *made) { origins[made] = op; })),
      module(module) {}

//===----------------------------------------------------------------------===//
// Helpers
//===----------------------------------------------------------------------===//

bool Translator::refuse(const Twine &why) {
  if (error.empty())
    error =
        (printLocation(op->getLoc()) + ": error: the simulator cannot run '" +
         op->getName().getStringRef() + "'" +
         (why.isTriviallyEmpty() ? "" : ": ") + why)
            .str();
  return true;
}

bool Translator::require(bool present, StringRef feature) {
  return present || refuse(gpu.name + " has no " + feature);
}

bool Translator::define(Leaves leaves) {
  values[op->getResult(0)] = std::move(leaves);
  return true;
}

const Site *Translator::getSite(Operation *of) {
  const Site *&site = sites[of];
  if (!site)
    site = &data.sites.emplace_back(
        Site{printLocation(of->getLoc()), of->getName().getStringRef().str()});
  return site;
}

const Site *Translator::getSite() { return getSite(op); }

llvm::Value *Translator::getPointer(uintptr_t address) {
  return builder.CreateIntToPtr(builder.getInt64(address), builder.getPtrTy());
}

llvm::Value *Translator::emitCall(uintptr_t function, llvm::Type *result,
                                  ArrayRef<llvm::Value *> arguments) {
  auto types = llvm::map_to_vector(
      arguments, [](llvm::Value *argument) { return argument->getType(); });
  return builder.CreateCall(llvm::FunctionType::get(result, types, false),
                            getPointer(function), arguments);
}

SmallVector<llvm::Type *> Translator::getLeafTypes(Type type) {
  if (type.isF32())
    return {builder.getFloatTy()};
  if (type.isF16() || type.isBF16())
    return {builder.getInt16Ty()};
  if (type.isInteger() && type.getIntOrFloatBitWidth() <= 64)
    return {builder.getIntNTy(type.getIntOrFloatBitWidth())};
  if (isa<LLVM::LLVMPointerType>(type))
    return {builder.getInt64Ty()};

  SmallVector<Type> members;
  if (auto vector = dyn_cast<VectorType>(type))
    members.assign(vector.getNumElements(), vector.getElementType());
  else if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    members.assign(array.getNumElements(), array.getElementType());
  else if (auto record = dyn_cast<LLVM::LLVMStructType>(type))
    members = llvm::to_vector(record.getBody());
  SmallVector<llvm::Type *> leaves;
  for (Type member : members) {
    SmallVector<llvm::Type *> more = getLeafTypes(member);
    if (more.empty())
      return {};
    leaves.append(more);
  }
  return leaves;
}

Leaves Translator::repack(ArrayRef<llvm::Value *> leaves, llvm::Type *type) {
  unsigned toBits = type->getPrimitiveSizeInBits();
  llvm::Type *toInteger = builder.getIntNTy(toBits);
  Leaves result;
  llvm::Value *partial = nullptr;
  unsigned filled = 0;
  for (llvm::Value *leaf : leaves) {
    unsigned bits = leaf->getType()->getPrimitiveSizeInBits();
    if (bits == toBits) {
      result.push_back(builder.CreateBitCast(leaf, type));
      continue;
    }
    leaf = builder.CreateBitCast(leaf, builder.getIntNTy(bits));
    if (bits > toBits) {
      for (unsigned at = 0; at < bits; at += toBits)
        result.push_back(builder.CreateBitCast(
            builder.CreateTrunc(at ? builder.CreateLShr(leaf, at) : leaf,
                                toInteger),
            type));
      continue;
    }
    leaf = builder.CreateZExt(leaf, toInteger);
    partial = filled
                  ? builder.CreateOr(partial, builder.CreateShl(leaf, filled))
                  : leaf;
    filled = (filled + bits) % toBits;
    if (filled == 0)
      result.push_back(builder.CreateBitCast(partial, type));
  }
  return result;
}

llvm::Value *Translator::passRegisters(ArrayRef<llvm::Value *> leaves) {
  if (leaves.size() > kMaxRegisters)
    refuse("it has more than " + Twine(kMaxRegisters) + " registers");
  for (auto [index, leaf] : llvm::enumerate(leaves))
    builder.CreateStore(leaf, builder.CreateConstGEP1_32(builder.getInt32Ty(),
                                                         registers, index));
  return registers;
}

Leaves Translator::readRegisters(llvm::Type *type, unsigned first,
                                 unsigned count) {
  Leaves leaves;
  for (unsigned index = first; index < first + count; ++index)
    leaves.push_back(builder.CreateLoad(
        type,
        builder.CreateConstGEP1_32(builder.getInt32Ty(), registers, index)));
  return leaves;
}

//===----------------------------------------------------------------------===//
// Accumulators in flight
//===----------------------------------------------------------------------===//

void Translator::setInFlight(ArrayRef<llvm::Value *> sums, llvm::Value *group) {
  for (llvm::Value *sum : sums)
    inFlight.emplace_back(sum, group);
}

/// The results of a wgmma have no data link to its wait. So each is followed
/// through the control flow by the number of its group, which is checked before
/// any use but by another wgmma.
void Translator::checkUsesOfAccumulators() {
  llvm::DenseMap<llvm::Value *, llvm::Value *> groups(inFlight.begin(),
                                                      inFlight.end());
  for (size_t i = 0; i < inFlight.size(); ++i) {
    for (llvm::User *user : inFlight[i].first->users()) {
      auto *phi = dyn_cast<llvm::PHINode>(user);
      if (!phi || groups.contains(phi))
        continue;
      builder.SetInsertPoint(phi);
      groups[phi] = builder.CreatePHI(builder.getInt32Ty(), 2);
      inFlight.emplace_back(phi, groups[phi]);
    }
  }
  if (groups.empty())
    return;

  for (llvm::BasicBlock &block : *function) {
    llvm::DenseSet<llvm::Value *> checked;
    for (llvm::Instruction &user : block) {
      if (auto *phi = dyn_cast<llvm::PHINode>(&user)) {
        if (auto *group = cast_or_null<llvm::PHINode>(groups.lookup(phi)))
          for (auto [value, from] :
               llvm::zip(phi->incoming_values(), phi->blocks()))
            group->addIncoming(groups.lookup_or(value, builder.getInt32(0)),
                               from);
        continue;
      }
      op = origins.lookup(&user);
      if (isWgmma(op))
        continue;
      for (llvm::Value *operand : user.operands()) {
        llvm::Value *group = groups.lookup(operand);
        if (!group || !checked.insert(group).second)
          continue;
        builder.SetInsertPoint(&user);
        callAtSite(ptx::checkWgmmaDone, group);
      }
    }
  }
}

//===----------------------------------------------------------------------===//
// Functions and control flow
//===----------------------------------------------------------------------===//

void Translator::loadParameters(LLVM::LLVMFuncOp kernel,
                                const Signature &signature) {
  for (auto [argument, parameter] :
       llvm::zip(kernel.getArguments(), signature.parameters)) {
    llvm::Value *place = builder.CreateConstGEP1_32(
        builder.getInt8Ty(), function->getArg(0), parameter.offset);
    SmallVector<llvm::Type *> types = getLeafTypes(argument.getType());
    if (kernel.getArgAttr(argument.getArgNumber(),
                          LLVM::LLVMDialect::getByValAttrName()))
      values[argument] = {builder.CreatePtrToInt(place, builder.getInt64Ty())};
    else if (types.size() == 1)
      values[argument] = {builder.CreateLoad(types.front(), place)};
    else
      refuse("parameter " + Twine(argument.getArgNumber()) +
             " is not a scalar");
  }
}

llvm::Expected<llvm::Function *>
Translator::translate(LLVM::LLVMFuncOp kernel, const Signature &signature,
                      StringRef symbol) {
  op = kernel;
  function = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), builder.getPtrTy(), false),
      llvm::Function::ExternalLinkage, symbol, module);
  function->setDoesNotThrow();

  auto order = getBlocksSortedByDominance(kernel.getBody());
  order.remove_if([&](Block *block) {
    return !block->isEntryBlock() && block->hasNoPredecessors();
  });
  for (Block *block : order) {
    blocks[block] = llvm::BasicBlock::Create(module.getContext(), "", function);
    builder.SetInsertPoint(blocks[block]);
    if (block->isEntryBlock()) {
      registers = builder.CreateAlloca(
          llvm::ArrayType::get(builder.getInt32Ty(), kMaxRegisters));
      loadParameters(kernel, signature);
      continue;
    }
    for (BlockArgument argument : block->getArguments()) {
      Leaves &leaves = values[argument];
      for (llvm::Type *type : getLeafTypes(argument.getType()))
        leaves.push_back(builder.CreatePHI(type, 2));
    }
  }

  for (Block *block : order) {
    builder.SetInsertPoint(blocks[block]);
    for (Operation &next : *block) {
      if (!error.empty())
        return llvm::createStringError(error);
      op = &next;
      translateOp();
    }
  }
  if (!error.empty())
    return llvm::createStringError(error);
  checkUsesOfAccumulators();
  return function;
}

void Translator::translateOp() {
  // The aggregates of a wgmma are long, and their ops add no new types.
  if (!isa<LLVM::InsertValueOp>(op) && op->getNumResults() == 1 &&
      getLeafTypes(op->getResult(0).getType()).empty()) {
    refuse("it has no model of the result's type");
    return;
  }
  if (!translateAggregate() && !translateArithmetic() && !translateAtomic() &&
      !translateMemory() && !translateControlFlow() && !translateCall() &&
      !translateNVVM())
    refuse();
  if (op->getNumResults() == 1 && !values.contains(op->getResult(0)) &&
      !op->use_empty())
    refuse("it has no model of the result");
}

/// Each edge has a block of its own, since two may join the same blocks.
llvm::BasicBlock *Translator::emitEdge(Block *to, ValueRange operands) {
  llvm::IRBuilderBase::InsertPointGuard guard(builder);
  auto *edge = llvm::BasicBlock::Create(module.getContext(), "", function);
  builder.SetInsertPoint(edge);
  builder.CreateBr(blocks.at(to));
  for (auto [argument, operand] : llvm::zip(to->getArguments(), operands))
    for (auto [phi, leaf] : llvm::zip(getLeaves(argument), getLeaves(operand)))
      cast<llvm::PHINode>(phi)->addIncoming(leaf, edge);
  return edge;
}

bool Translator::translateControlFlow() {
  if (isa<LLVM::ReturnOp>(op)) {
    builder.CreateRetVoid();
  } else if (auto jump = dyn_cast<LLVM::BrOp>(op)) {
    builder.CreateBr(emitEdge(jump.getDest(), jump.getDestOperands()));
  } else if (auto branch = dyn_cast<LLVM::CondBrOp>(op)) {
    builder.CreateCondBr(
        get(branch.getCondition()),
        emitEdge(branch.getTrueDest(), branch.getTrueDestOperands()),
        emitEdge(branch.getFalseDest(), branch.getFalseDestOperands()));
  } else if (auto choice = dyn_cast<LLVM::SwitchOp>(op)) {
    llvm::SwitchInst *table = builder.CreateSwitch(
        get(choice.getValue()),
        emitEdge(choice.getDefaultDestination(), choice.getDefaultOperands()));
    for (auto [index, to] : llvm::enumerate(choice.getCaseDestinations()))
      table->addCase(
          builder.getInt(choice.getCaseValues()->getValues<APInt>()[index]),
          emitEdge(to, choice.getCaseOperands(index)));
  } else {
    return false;
  }
  return true;
}

//===----------------------------------------------------------------------===//
// Constants and aggregates, which emit no code
//===----------------------------------------------------------------------===//

static size_t countLeaves(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getNumElements();
  if (auto array = dyn_cast<LLVM::LLVMArrayType>(type))
    return array.getNumElements() * countLeaves(array.getElementType());
  auto record = dyn_cast<LLVM::LLVMStructType>(type);
  if (!record)
    return 1;
  size_t count = 0;
  for (Type member : record.getBody())
    count += member.isF32() ? 1 : countLeaves(member);
  return count;
}

static size_t getFirstLeaf(Type type, ArrayRef<int64_t> position) {
  size_t first = 0;
  for (int64_t index : position) {
    if (auto array = dyn_cast<LLVM::LLVMArrayType>(type)) {
      type = array.getElementType();
      first += index * countLeaves(type);
      continue;
    }
    ArrayRef<Type> members = cast<LLVM::LLVMStructType>(type).getBody();
    for (Type member : members.take_front(index))
      first += member.isF32() ? 1 : countLeaves(member);
    type = members[index];
  }
  return first;
}

static bool translateConstant(Translator &t, LLVM::ConstantOp constant) {
  SmallVector<llvm::Type *> types = t.getLeafTypes(constant.getType());
  SmallVector<Attribute> elements{constant.getValue()};
  if (auto dense = dyn_cast<DenseElementsAttr>(constant.getValue()))
    elements = llvm::to_vector(dense.getValues<Attribute>());
  if (elements.size() != types.size())
    return t.refuse("its value is not a scalar or dense elements");
  Leaves leaves;
  for (auto [element, type] : llvm::zip(elements, types)) {
    unsigned width = type->getPrimitiveSizeInBits();
    APInt bits;
    if (auto integer = dyn_cast<IntegerAttr>(element))
      bits = integer.getValue().sextOrTrunc(width);
    else if (auto real = dyn_cast<FloatAttr>(element))
      bits = real.getValue().bitcastToAPInt();
    if (!isa<IntegerAttr, FloatAttr>(element) || bits.getBitWidth() != width)
      return t.refuse("its value is not a number of its type");
    leaves.push_back(t.builder.CreateBitCast(t.builder.getInt(bits), type));
  }
  return t.define(std::move(leaves));
}

bool Translator::translateAggregate() {
  auto fill = [&](llvm::Constant *(*make)(llvm::Type *)) {
    return define(llvm::map_to_vector<2>(
        getLeafTypes(op->getResult(0).getType()),
        [&](llvm::Type *type) -> llvm::Value * { return make(type); }));
  };
  auto isAt = [&](Value position, size_t index) {
    return builder.CreateICmpEQ(
        get(position), llvm::ConstantInt::get(get(position)->getType(), index));
  };
  auto choose = [&](llvm::Value *condition, llvm::Value *a, llvm::Value *b) {
    if (auto *known = dyn_cast<llvm::ConstantInt>(condition))
      return known->isOne() ? a : b;
    return builder.CreateSelect(condition, a, b);
  };
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](LLVM::ConstantOp constant) {
        return translateConstant(*this, constant);
      })
      .Case([&](LLVM::ZeroOp) { return fill(llvm::Constant::getNullValue); })
      // All ones is a NaN, so that a use shows.
      .Case<LLVM::PoisonOp, LLVM::UndefOp>(
          [&](auto) { return fill(llvm::Constant::getAllOnesValue); })
      .Case([&](LLVM::FreezeOp freeze) {
        return define(getLeaves(freeze.getVal()));
      })
      .Case([&](LLVM::InsertValueOp insert) {
        Leaves leaves = getLeaves(insert.getContainer());
        llvm::copy(getLeaves(insert.getValue()),
                   leaves.begin() +
                       getFirstLeaf(insert.getType(), insert.getPosition()));
        return define(std::move(leaves));
      })
      .Case([&](LLVM::ExtractValueOp extract) {
        Value container = extract.getContainer();
        return define(Leaves(
            ArrayRef(getLeaves(container))
                .slice(getFirstLeaf(container.getType(), extract.getPosition()),
                       countLeaves(extract.getType()))));
      })
      .Case([&](LLVM::InsertElementOp insert) {
        Leaves leaves = getLeaves(insert.getVector());
        for (auto [index, leaf] : llvm::enumerate(leaves))
          leaf = choose(isAt(insert.getPosition(), index),
                        get(insert.getValue()), leaf);
        return define(std::move(leaves));
      })
      .Case([&](LLVM::ExtractElementOp extract) {
        llvm::Value *result = get(extract.getVector());
        for (auto [index, leaf] :
             llvm::enumerate(getLeaves(extract.getVector())))
          result = choose(isAt(extract.getPosition(), index), leaf, result);
        return define(result);
      })
      .Case([&](LLVM::ShuffleVectorOp shuffle) {
        Leaves both = getLeaves(shuffle.getV1()), leaves;
        both.append(getLeaves(shuffle.getV2()));
        for (int32_t index : shuffle.getMask())
          leaves.push_back(
              index < 0 ? llvm::Constant::getAllOnesValue(both[0]->getType())
                        : both[index]);
        return define(std::move(leaves));
      })
      .Case([&](LLVM::SelectOp select) {
        Leaves leaves = getLeaves(select.getTrueValue());
        const Leaves &conditions = getLeaves(select.getCondition());
        for (auto [index, leaf] : llvm::enumerate(leaves))
          leaf = choose(conditions[index % conditions.size()], leaf,
                        getLeaves(select.getFalseValue())[index]);
        return define(std::move(leaves));
      })
      .Case([&](LLVM::BitcastOp bitcast) {
        return define(repack(getLeaves(bitcast.getArg()),
                             getLeafTypes(bitcast.getType()).front()));
      })
      .Default(false);
}
