//===- ThreadBuilder.cpp - Building one thread's code ---------------------===//

#include "ThreadBuilder.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Hardware/Gpu.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

Type tile::getRegisterType(Type element) {
  if ((isa<FloatType>(element) && !element.isF32()) ||
      element.isUnsignedInteger())
    return IntegerType::get(element.getContext(),
                            element.getIntOrFloatBitWidth());
  return element;
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

Value ThreadBuilder::constant(Type type, int64_t value) {
  return LLVM::ConstantOp::create(*this, type, value);
}

Value ThreadBuilder::f32(float value) {
  return LLVM::ConstantOp::create(*this, getF32FloatAttr(value));
}

Value ThreadBuilder::add(Value a, Value b) {
  if (a.getType().isF32())
    return LLVM::FAddOp::create(*this, a, b);
  if (matchPattern(a, m_Zero()))
    return b;
  return LLVM::AddOp::create(*this, a, b, LLVM::IntegerOverflowFlags::nsw);
}

Value ThreadBuilder::add(Value a, int64_t b) {
  return b == 0 ? a : add(a, constant(a.getType(), b));
}

Value ThreadBuilder::mul(Value a, Value b) {
  if (a.getType().isF32())
    return LLVM::FMulOp::create(*this, a, b);
  return LLVM::MulOp::create(*this, a, b, LLVM::IntegerOverflowFlags::nsw);
}

Value ThreadBuilder::mul(Value a, int64_t b) {
  return b == 1 ? a : mul(a, constant(a.getType(), b));
}

Value ThreadBuilder::div(Value a, int64_t b) {
  return b == 1 ? a : LLVM::UDivOp::create(*this, a, constant(a.getType(), b));
}

Value ThreadBuilder::rem(Value a, int64_t b) {
  return LLVM::URemOp::create(*this, a, constant(a.getType(), b));
}

Value ThreadBuilder::less(Value a, Value b) {
  return LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::ult, a, b);
}

Value ThreadBuilder::equal(Value a, int64_t b) {
  return LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::eq, a,
                              constant(a.getType(), b));
}

Value ThreadBuilder::select(Value condition, Value a, Value b) {
  return LLVM::SelectOp::create(*this, condition, a, b);
}

Value ThreadBuilder::both(Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return LLVM::AndOp::create(*this, a, b);
}

Value ThreadBuilder::bitcast(Value value, Type type) {
  if (value.getType() == type)
    return value;
  return LLVM::BitcastOp::create(*this, type, value);
}

Value ThreadBuilder::intrinsic(StringRef name, Type result,
                               ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(
             *this, result, getStringAttr("llvm.nvvm." + name), operands)
      .getResult(0);
}

static LLVM::InlineAsmOp createAsm(ThreadBuilder &b, TypeRange results,
                                   StringRef text, StringRef constraints,
                                   ValueRange operands) {
  return LLVM::InlineAsmOp::create(
      b, results, operands, text, constraints, /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      LLVM::AsmDialectAttr(), ArrayAttr());
}

Value ThreadBuilder::pin(Value value) {
  Type type = value.getType();
  bool isWide = isa<LLVM::LLVMPointerType>(type) || type.isInteger(64);
  StringRef constraints = isWide ? "=l,0" : type.isF32() ? "=f,0" : "=r,0";
  return createAsm(*this, type, "", constraints, value).getResult(0);
}

Value ThreadBuilder::opaque(int32_t value) {
  LLVM::InlineAsmOp copy =
      createAsm(*this, getI32Type(), "", "=r,0", i32(value));
  copy.setHasSideEffects(false);
  return copy.getResult(0);
}

void ThreadBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

Registers ThreadBuilder::choose(Value condition, function_ref<Registers()> then,
                                function_ref<Registers()> otherwise) {
  // The builder that the callbacks get is this one.
  auto yield = [this](function_ref<Registers()> body) {
    return [this, body](OpBuilder &, Location) {
      scf::YieldOp::create(*this, body());
    };
  };
  return scf::IfOp::create(*this, getLoc(), condition, yield(then),
                           yield(otherwise))
      .getResults();
}

//===----------------------------------------------------------------------===//
// Narrow elements
//===----------------------------------------------------------------------===//

Value ThreadBuilder::makeVector(ValueRange elements) {
  auto type = VectorType::get(elements.size(), elements.front().getType());
  Value vector = LLVM::PoisonOp::create(*this, type);
  for (auto [i, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(*this, vector, element, i32(i));
  return vector;
}

Registers ThreadBuilder::getElements(Value vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type)
    return {vector};
  Registers elements;
  for (int64_t i = 0; i < type.getNumElements(); ++i)
    elements.push_back(LLVM::ExtractElementOp::create(*this, vector, i32(i)));
  return elements;
}

std::pair<Value, int64_t> ThreadBuilder::getOrigin(Value value) {
  if (auto low = value.getDefiningOp<LLVM::TruncOp>();
      low && value.getType().isInteger(4)) {
    auto shift = low.getArg().getDefiningOp<LLVM::LShrOp>();
    APInt bits;
    if (shift && matchPattern(shift.getRhs(), m_ConstantInt(&bits)))
      return {shift.getLhs(), bits.getSExtValue() / 4};
  }
  auto extract = value.getDefiningOp<LLVM::ExtractElementOp>();
  auto cast = extract ? extract.getVector().getDefiningOp<LLVM::BitcastOp>()
                      : LLVM::BitcastOp();
  APInt position;
  if (!cast || !matchPattern(extract.getPosition(), m_ConstantInt(&position)))
    return {};
  return {cast.getArg(), position.getSExtValue()};
}

static Value extractBits(ThreadBuilder &b, Value word, int64_t first,
                         Type type) {
  return LLVM::TruncOp::create(
      b, type,
      LLVM::LShrOp::create(b, word, b.constant(word.getType(), first)));
}

Type ThreadBuilder::getPackedType(Type element, int64_t count) {
  int64_t bits = count * element.getIntOrFloatBitWidth();
  if (element.isInteger(64))
    return count == 1 ? element : VectorType::get(count, element);
  Type word = element.isF32() ? element : getI32Type();
  if (bits < 32)
    return getIntegerType(bits);
  return bits == 32 ? word : VectorType::get(bits / 32, word);
}

Value ThreadBuilder::pack(ValueRange registers) {
  if (registers.size() == 1)
    return registers.front();
  Type element = registers.front().getType();
  Type packed = getPackedType(element, registers.size());
  size_t perWord = std::max(32 / element.getIntOrFloatBitWidth(), 1U);
  if (registers.size() > perWord) {
    Registers words;
    for (size_t i = 0; i < registers.size(); i += perWord)
      words.push_back(pack(registers.slice(i, perWord)));
    return makeVector(words);
  }

  std::pair<Value, int64_t> first = getOrigin(registers.front());
  Value origin = first.first;
  bool isRun =
      origin && llvm::all_of(llvm::enumerate(registers), [&](auto entry) {
        return getOrigin(entry.value()) ==
               std::pair<Value, int64_t>(origin, first.second + entry.index());
      });
  if (isRun && origin.getType() == packed)
    return origin;
  // LLVM has no good code for vectors of 4 bits, so those go by shifts.
  if (element.isInteger(4) && isRun)
    return extractBits(*this, origin, 4 * first.second, packed);
  if (element.isInteger(4) && registers.size() == 2) {
    Value low = LLVM::ZExtOp::create(*this, packed, registers[0]);
    Value high = LLVM::ZExtOp::create(*this, packed, registers[1]);
    return LLVM::OrOp::create(
        *this, low, LLVM::ShlOp::create(*this, high, constant(packed, 4)));
  }
  // Bytes go by halves, since the conversion to FP8 makes them in pairs.
  size_t half = registers.size() / 2;
  return bitcast(makeVector({pack(registers.take_front(half)),
                             pack(registers.drop_front(half))}),
                 packed);
}

Registers ThreadBuilder::unpack(Value packed, Type element) {
  Type type = getRegisterType(element);
  Registers registers;
  for (Value word : getElements(packed)) {
    int64_t count =
        word.getType().getIntOrFloatBitWidth() / type.getIntOrFloatBitWidth();
    if (type.isInteger(4)) {
      for (int64_t i = 0; i < count; ++i)
        registers.push_back(extractBits(*this, word, 4 * i, type));
      continue;
    }
    if (count > 1)
      word = bitcast(word, VectorType::get(count, type));
    registers.append(getElements(word));
  }
  return registers;
}

Value ThreadBuilder::toF32(Value value, Type element) {
  if (element.isF32())
    return value;
  if (element.isF16())
    return LLVM::FPExtOp::create(*this, getF32Type(), bitcast(value, element));

  auto [word, position] = getOrigin(value);
  if (element.isBF16()) {
    // One shift or mask of the word, where extracting first would take two.
    if (!word) {
      word = LLVM::ZExtOp::create(*this, getI32Type(), value);
      position = 0;
    }
    Value bits = position == 0
                     ? Value(LLVM::ShlOp::create(*this, word, i32(16)))
                     : LLVM::AndOp::create(*this, word, i32(-0x10000));
    return bitcast(bits, getF32Type());
  }

  // FP8 converts in pairs; both halves ask for the same one.
  Value pair = word ? unpack(word, getI16Type())[position / 2]
                    : LLVM::ZExtOp::create(*this, getI16Type(), value);
  Value halves = NVVM::ConvertF8x2ToF16x2Op::create(
      *this, VectorType::get(2, getF16Type()),
      bitcast(pair, VectorType::get(2, getI8Type())), /*relu=*/false, element);
  return LLVM::FPExtOp::create(*this, getF32Type(),
                               getElements(halves)[position % 2]);
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

Value ThreadBuilder::threadId() {
  return NVVM::ThreadIdXOp::create(*this, getI32Type());
}

Value ThreadBuilder::clusterRank() {
  return NVVM::ClusterId::create(*this, getI32Type());
}

Value ThreadBuilder::getIndex(ArrayRef<Factor> factors) {
  Value index = i32(0);
  int64_t weight = 1;
  for (Factor factor : llvm::reverse(factors)) {
    if (factor.owner != Owner::Register) {
      Value id = factor.owner == Owner::Thread ? threadId() : clusterRank();
      index = add(index, mul(rem(div(id, factor.stride), factor.size), weight));
    }
    weight *= factor.size;
  }
  return index;
}

Value ThreadBuilder::isFirstCopy(const Layout &layout, int64_t threads) {
  Factors used;
  for (int dim : {0, 1})
    for (Factor factor : layout.getFactors(dim))
      if (factor.owner == Owner::Thread)
        used.push_back(factor);
  if (product(used) == threads)
    return {};
  Value first = i32(0);
  for (Factor factor : used)
    first = add(first, mul(getIndex(factor), factor.stride));
  return LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::eq, first,
                              rem(threadId(), threads));
}

static Value shuffle(ThreadBuilder &b, NVVM::ShflKind kind, Value value,
                     int64_t lane) {
  return NVVM::ShflOp::create(b, value.getType(), b.i32(-1), value, b.i32(lane),
                              b.i32(kWarpSize - 1), kind, UnitAttr());
}

Value ThreadBuilder::shuffleXor(Value value, int64_t laneMask) {
  return shuffle(*this, NVVM::ShflKind::bfly, value, laneMask);
}

Value ThreadBuilder::uniform(Value value) {
  return shuffle(*this, NVVM::ShflKind::idx, value, 0);
}

void ThreadBuilder::synchronize(Operation *op) {
  if (!op->getParentOfType<RolesOp>()) {
    NVVM::Barrier0Op::create(*this);
    return;
  }
  NVVM::BarrierOp::create(*this, Type(), i32(1), i32(getNumThreads(op)),
                          NVVM::BarrierReductionAttr(), Value());
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Value ThreadBuilder::advance(Value pointer, Value offset) {
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             offset);
}

Value ThreadBuilder::advance(Value pointer, int64_t offset) {
  return offset == 0 ? pointer
                     : advance(pointer, constant(getI64Type(), offset));
}

static Type getPointerType(Builder &b, NVVM::NVVMMemorySpace space) {
  return LLVM::LLVMPointerType::get(b.getContext(),
                                    static_cast<unsigned>(space));
}

Value ThreadBuilder::shared(int64_t offset) {
  Type type = getPointerType(*this, NVVM::NVVMMemorySpace::Shared);
  return advance(LLVM::AddressOfOp::create(*this, type, kSharedMemorySymbol),
                 offset);
}

Value ThreadBuilder::inBlock(Value sharedPointer, Value rank) {
  Type type = getPointerType(*this, NVVM::NVVMMemorySpace::SharedCluster);
  return NVVM::MapaOp::create(*this, type, sharedPointer, rank);
}

static bool isGlobal(Value pointer) {
  return cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace() ==
         static_cast<unsigned>(NVVM::NVVMMemorySpace::Global);
}

Registers ThreadBuilder::load(Value pointer, Type element, int64_t count,
                              bool streaming) {
  unsigned bytes = toBytes(element, count);
  Type type = getPackedType(element, count);
  return unpack(LLVM::LoadOp::create(*this, type, pointer, bytes,
                                     /*isVolatile=*/false,
                                     streaming && isGlobal(pointer)),
                element);
}

void ThreadBuilder::store(ValueRange registers, Value pointer, bool streaming) {
  unsigned bytes = toBytes(registers.front().getType(), registers.size());
  LLVM::StoreOp::create(*this, pack(registers), pointer, bytes,
                        /*isVolatile=*/false, streaming && isGlobal(pointer));
}

/// What createpolicy.fractional.L2::evict_first gives for a fraction of 1.
Value ThreadBuilder::streamingPolicy() {
  return constant(getI64Type(), 0x12F0'0000'0000'0000);
}

void ThreadBuilder::send(ValueRange values, Value pointer, Value barrier,
                         Value rank) {
  Registers operands;
  for (Value local : {pointer, barrier})
    operands.push_back(
        LLVM::PtrToIntOp::create(*this, getI32Type(), inBlock(local, rank)));
  llvm::append_range(operands, values);

  // NVVM has no op for st.async.
  StringRef form = values.size() == 1   ? ".f32 [$0], $2"
                   : values.size() == 2 ? ".v2.f32 [$0], {$2,$3}"
                                        : ".v4.f32 [$0], {$2,$3,$4,$5}";
  createAsm(*this, {},
            ("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" +
             form + ", [$1];")
                .str(),
            StringRef("r,r,f,f,f,f").take_front(2 * operands.size() - 1),
            operands);
}

void ThreadBuilder::receive(Value barrier, int64_t bytes) {
  when(equal(threadId(), 0), [&] { expectBytes(barrier, bytes); });
  // The senders release at the cluster's scope. Acquiring only shared memory
  // there costs nothing, where a full acquire would empty L1.
  scf::WhileOp::create(
      *this, TypeRange(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Value hasCome = NVVM::MBarrierTryWaitOp::create(
            *this, getI1Type(), barrier, i32(0), Value(),
            NVVM::MemScopeKind::CLUSTER, /*relaxed=*/true);
        scf::ConditionOp::create(*this, equal(hasCome, 0), ValueRange());
      },
      [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(*this); });
  NVVM::FenceSyncRestrictOp::create(*this, NVVM::MemOrderKind::ACQUIRE);
}

void ThreadBuilder::expectBytes(Value barrier, int64_t bytes) {
  NVVM::MBarrierArriveExpectTxOp::create(*this, Type(), barrier, i32(bytes),
                                         NVVM::MemScopeKind::CTA,
                                         /*relaxed=*/false, Value());
}

void ThreadBuilder::fenceAsyncProxy(bool globalToo) {
  if (globalToo)
    NVVM::FenceProxyOp::create(*this, NVVM::ProxyKind::async,
                               NVVM::SharedSpaceAttr());
  else
    NVVM::FenceProxyOp::create(
        *this, NVVM::ProxyKind::async_shared,
        getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

void ThreadBuilder::waitForPhase(Value barrier, Value parity) {
  // The op loops until the phase ends; this only bounds each sleep.
  constexpr int64_t sleepNanoseconds = 10'000'000;
  NVVM::MBarrierTryWaitParityOp::create(*this, barrier, parity,
                                        i32(sleepNanoseconds));
}
