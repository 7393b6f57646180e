//===- RandomProgram.cpp - Chains and fan-outs of all ops -----------------===//
//
// Each statement rolls the dice at most once, or does so inside braces: the
// order of a call's arguments is the compiler's choice, and would make a seed
// mean different programs in different builds.
//
//===----------------------------------------------------------------------===//

#include "kiln/Fuzzer/RandomProgram.h"

#include "FunctionWriter.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"

using namespace mlir;

namespace kiln::fuzzer {
namespace {

using kernel::Block;
constexpr int64_t kAll = Block::kAll;
constexpr int64_t kDynamic = ShapedType::kDynamic;

std::string format(Block block) {
  auto side = [](int64_t n) { return n == kAll ? "all" : std::to_string(n); };
  return "block(" + side(block.rows) + ", " + side(block.columns) + ")";
}

struct Quantized {
  Variable *codes;
  Variable *scales;
};

class Generator {
public:
  Generator(uint64_t seed, const GeneratorOptions &options)
      : seed(seed), dice(seed), options(options) {}

  RandomProgram run() {
    hasProducts = options.products && dice.chance(30);
    alignsResults = dice.chance(60);
    layers = dice.chance(10) ? 2 + dice.below(3) : 1;
    options.elements /= layers;
    pool.push_back(writer.addArgument(chooseFirstType()));
    if (layers > 1)
      addLayers();
    else
      addSteps(1 + dice.below(5));
    RandomProgram program{seed, "", m, dice.pick<int64_t>({0, 1, 8, 24}),
                          dice.pick<int64_t>({0, 0, 0, 0, 0, 1, 2, 5})};
    program.text = writer.finish(program.getName(), dice);
    return program;
  }

private:
  //===--------------------------------------------------------------------===//
  // Choices
  //===--------------------------------------------------------------------===//

  int64_t chooseWidth(int64_t limit) {
    while (true) {
      int64_t width =
          hasProducts
              ? dice.pick<int64_t>({16, 32, 48, 64, 128, 144, 256, 400, 576})
              : dice.pick<int64_t>(
                    {1,   2,    7,    8,    24,   31,   32,    33,   64,  96,
                     100, 127,  128,  128,  129,  200,  256,   256,  384, 576,
                     769, 1024, 1368, 2112, 5120, 9001, 18944, 40000});
      if (width <= std::max<int64_t>(limit, 16))
        return width;
    }
  }

  ValueType chooseFirstType() {
    int64_t columns = chooseWidth(options.elements);
    do
      m = dice.pick<int64_t>(
          {1, 1, 2, 3, 5, 8, 16, 17, 31, 33, 64, 127, 128, 129, 200, 257, 515});
    while (m > 1 && m * columns > options.elements);
    rows = m;
    ValueType type{
        {dice.chance(options.percentDynamic) ? kDynamic : m, columns},
        floatType()};
    if (type.shape[0] == kDynamic && dice.chance(options.percentEmpty))
      m = 0;
    if (dice.chance(10))
      type.shape.insert(type.shape.begin() + dice.below(2), 2);
    return type;
  }

  StringRef floatType() {
    return dice.pick<StringRef>({"bf16", "bf16", "bf16", "f16", "f32"});
  }
  StringRef codeType() { return dice.chance(80) ? "f8E4M3FN" : "f8E5M2"; }
  StringRef scaleType() { return dice.chance(70) ? "f32" : floatType(); }

  /// Mostly the same type.
  ValueType vary(const ValueType &type) {
    return dice.chance(75) ? type : type.with(floatType());
  }

  void maybe(std::string &syntax, int percent,
             std::initializer_list<StringRef> choices) {
    if (dice.chance(percent))
      syntax += " " + dice.pick(choices).str();
  }

  std::string activation() {
    StringRef kind = dice.pick<const char *>(kernel::kActivationNames);
    std::string syntax = " activation(" + kind.str() + ")";
    maybe(syntax, 25, {"limit(1.5)", "limit(7.0)"});
    maybe(syntax, kind == "silu" ? 40 : 0, {"alpha(1.702)"});
    maybe(syntax, 20, {"up_offset(1.0)", "up_offset(-0.3)"});
    maybe(syntax, 30, {"round_activation"});
    return syntax;
  }

  std::string recipe() {
    std::string syntax;
    maybe(syntax, 70,
          {"formula(divide)", "formula(reciprocal)", "pow2",
           "formula(divide) scale_rounding(bf16)"});
    maybe(syntax, 25, {"inverse_max"});
    maybe(syntax, 30, {"floor(1.0e-30)", "floor(1.0e-4)", "floor(0.5)"});
    maybe(syntax, 15, {"cap(2.0)", "cap(1200.0)"});
    return syntax;
  }

  //===--------------------------------------------------------------------===//
  // Operands
  //===--------------------------------------------------------------------===//

  Variable *keep(Variable *variable) { return pool.emplace_back(variable); }

  Variable *elementwise(const Twine &syntax, ArrayRef<Variable *> operands) {
    const ValueType &type = operands.back()->type;
    return writer.addOp(syntax.str(), operands, type, type.str())[0];
  }

  Variable *cast(Variable *x, StringRef element) {
    if (x->type.element == element)
      return x;
    if (x->type.element.ends_with("16") && element != "f32")
      x = cast(x, "f32");
    ValueType to = x->type.with(element);
    return writer.addOp(x->type.element == "f32" ? "arith.truncf $0"
                                                 : "arith.extf $0",
                        x, to, x->type.str() + " to " + to.str())[0];
  }

  Variable *constant(const ValueType &type) {
    std::string value = dice.pick({"0.0", "0.5", "1.0", "-2.0", "3.140625"});
    if (ShapedType::isStaticShape(type.shape) && dice.chance(50))
      return writer.addOp("arith.constant dense<" + value + ">", {}, type,
                          type.str())[0];
    Variable *scalar = writer.addOp("arith.constant " + value, {},
                                    {{{}, type.element}}, type.element)[0];
    return writer.addOp("kernel.broadcast $0", scalar, type)[0];
  }

  /// A float tensor of this type that exists already, if there is one.
  Variable *findEarlier(const ValueType &type) {
    SmallVector<Variable *> fitting;
    for (Variable &variable :
         llvm::drop_begin(writer.getVariables(), firstVisible))
      if (variable.type.isFloats() && variable.type.hasShapeOf(type) &&
          !variable.isReserved)
        fitting.push_back(&variable);
    return fitting.empty() ? nullptr
                           : cast(dice.pick<Variable *>(fitting), type.element);
  }

  Variable *broadcast(const ValueType &type) {
    ValueType from =
        dice.pick<ValueType>({{{type.columns()}, type.element, type.divisor},
                              {{1, type.columns()}, type.element, type.divisor},
                              {{1, 1}, type.element},
                              type.withColumns(1)});
    return writer.addOp("kernel.broadcast $0", operand(from), type)[0];
  }

  /// A vector as a sum over rows, or as a norm's statistic.
  Variable *reduce(const ValueType &type) {
    ValueType matrix = type.with(floatType());
    if (options.training && type.columns() <= 400 && dice.chance(40)) {
      matrix.shape.insert(matrix.shape.begin(), 3);
      return writer.addOp("kernel.sum_rows $0", writer.addArgument(matrix),
                          type)[0];
    }
    matrix.shape.push_back(8);
    auto made =
        writer.addOp("kernel.rms_norm $0 eps(0.25)", writer.addArgument(matrix),
                     {matrix, type.with("f32")});
    made[0]->isUsed = dice.chance(70);
    return cast(made[1], type.element);
  }

  /// Any float tensor of this type: an argument, an earlier value, a constant,
  /// a broadcast, or something computed from those.
  Variable *operand(const ValueType &type, int percentArguments = 75) {
    Variable *made = nullptr;
    switch (dice.chance(percentArguments) ? -1 : dice.below(10)) {
    case 0:
    case 1:
    case 2:
      made = findEarlier(type);
      break;
    case 3:
    case 4:
      return constant(type);
    case 5:
    case 6:
      return broadcast(type);
    case 7: {
      Variable *x = operand(type);
      return elementwise(
          dice.pick({"math.absf $0", "arith.addf $0, $0", "arith.mulf $0, $0"}),
          x);
    }
    case 8:
      return cast(operand(type.with(floatType())), type.element);
    case 9:
      if (type.shape.size() == 2)
        return transpose(operand(flip(type)));
      if (type.shape.size() == 1 && type.columns() <= 1024)
        return reduce(type);
      break;
    default:
      break;
    }
    return made ? made : writer.addArgument(type);
  }

  /// The second operand of an op that works element by element.
  Variable *partner(const ValueType &type) { return operand(type, 35); }

  Variable *weight(int64_t columns) {
    return operand({{columns}, floatType()});
  }

  static ValueType flip(ValueType type) {
    std::swap(type.shape[0], type.shape[1]);
    return type;
  }

  Variable *transpose(Variable *x) {
    Variable *y = writer.addOp("kernel.transpose $0", x, flip(x->type))[0];
    y->transposed = x;
    return y;
  }

  static ValueType scalesOf(const ValueType &type, Block block) {
    int64_t side = type.columns() == kDynamic ? block.columns : block.rows;
    return {kernel::getScaleShape(type.shape, block), "f32",
            side == kAll ? 1 : type.divisor * side};
  }

  Quantized quantize(Variable *x, Block block) {
    std::string syntax = "kernel.quantize $0 " + format(block) + recipe();
    auto results = writer.addOp(
        syntax, x, {x->type.with(codeType()), scalesOf(x->type, block)});
    if (!dice.chance(8))
      return {results[0], results[1]};
    Variable *scales = cast(results[1], scaleType());
    return {results[0],
            elementwise("arith.mulf $0, $1", {scales, partner(scales->type)})};
  }

  /// Codes that no `quantize` makes together with their scales.
  Quantized quantizedOperand(ValueType type, Block block) {
    type.element = codeType();
    Variable *codes = nullptr;
    if (type.isStatic() && dice.chance(8))
      codes = quantizeStatic(operand(type.with(floatType()), 50), type.element);
    else if (type.shape.size() == 2 && dice.chance(8))
      codes = transpose(writer.addArgument(flip(type)));
    else
      codes = writer.addArgument(type);
    ValueType scales = scalesOf(type, block);
    if (dice.chance(20))
      return {codes, writer.addArgument(scales.with("f8E8M0FNU"))};
    return {codes, operand(scales.with(scaleType()), 60)};
  }

  /// The element types and the block of a format of any kind.
  struct Format {
    StringRef code, scale, zero;
    bool hasGlobal;
    Block block;
  };

  /// Of a tensor of `type`, with groups mostly along `dim`.
  Format chooseFormat(const ValueType &type, int dim) {
    Format format = {
        dice.pick<StringRef>(
            {"ui4", "ui4", "f4E2M1FN", "f4E2M1FN", "i8", "f8E4M3FN", "f8E5M2"}),
        dice.pick<StringRef>({"bf16", "f16", "f32", "f8E4M3FN", "f8E8M0FNU"}),
        dice.pick<StringRef>({"", "", "ui4", "i8"}), dice.chance(30),
        Block{dice.pick<int64_t>({1, 1, 1, 1, 1, 16, 128, kAll}),
              dice.pick<int64_t>({16, 32, 32, 64, 128, 96, 256, 1, kAll})}};
    if (format.code.starts_with("f"))
      format.zero = "";
    bool isMatrix = type.shape.size() == 2;
    dim = isMatrix && dice.chance(15) ? 1 - dim : dim;
    Block &block = format.block;
    if (!isMatrix || !Block::mayBeRagged(block.columns))
      block.rows = 1;
    if (int64_t extent = type.shape.end()[dim - 2];
        !Block::mayBeRagged(block.columns) &&
        (extent == kDynamic || extent % block.columns != 0))
      block.columns = 32;
    block = dim == 0 ? block.transposed() : block;
    return format;
  }

  /// `parts` are the codes, the scales and any zero points.
  Variable *dequantize(const Format &kind, FunctionWriter::Variables parts,
                       StringRef element) {
    std::string syntax = "kernel.dequantize $0, $1 ";
    syntax += parts.size() > 2 ? "zero($2) " : "";
    if (kind.hasGlobal) {
      syntax += "global($" + std::to_string(parts.size()) + ") ";
      parts.push_back(operand({{1, 1}, scaleType()}));
    }
    return writer.addOp(syntax + format(kind.block), parts,
                        parts[0]->type.with(element))[0];
  }

  /// Its codes, its scales and its zero points may each be arranged.
  Variable *arrangedWeight(const Format &kind, Variable *codes,
                           const ValueType &scales, StringRef element) {
    FunctionWriter::Variables parts{align(codes, false)};
    for (StringRef type : {kind.scale, kind.zero})
      if (!type.empty())
        parts.push_back(writer.addArgument(scales.with(type)));
    for (Variable *part : parts) {
      part->isReserved = true;
      if ((part == codes || kind.block.columns == 1) && dice.chance(80))
        part->arranged =
            getName(part == codes ? Arranged::Codes : Arranged::Scales);
    }
    Variable *weight = dequantize(kind, parts, element);
    weight->isReserved = true;
    return weight;
  }

  /// A tensor of `type` from arguments in some format. A weight's codes mostly
  /// suit the tensor cores.
  Variable *decodedOperand(const ValueType &type, bool isWeight,
                           bool mayBeArranged = true) {
    Format kind = chooseFormat(type, isWeight ? 0 : 1);
    // Only codes of 4 bits are decoded to FP8 in a main loop.
    mayBeArranged &=
        !type.isCodes() || kind.code == "ui4" || kind.code == "f4E2M1FN";
    ValueType scales = scalesOf(type, kind.block);
    FunctionWriter::Variables parts{writer.addArgument(type.with(kind.code))};
    if (isWeight && mayBeArranged && type.isStatic() &&
        type.shape[0] % kernel::DecodingMatmulOp::kDepthMultiple == 0 &&
        kernel::DecodingMatmulOp::decodes(kind.block) && dice.chance(40))
      return arrangedWeight(kind, parts[0], scales, type.element);
    if (isWeight && dice.chance(85))
      align(parts[0], false);
    parts.push_back(kind.scale.starts_with("f8")
                        ? writer.addArgument(scales.with(kind.scale))
                        : operand(scales.with(kind.scale)));
    if (!kind.zero.empty())
      parts.push_back(writer.addArgument(scales.with(kind.zero)));
    return dequantize(kind, parts, type.element);
  }

  /// The right operand of a product in 16 bits.
  Variable *halfWeight(const ValueType &type) {
    return dice.chance(25) ? decodedOperand(type, /*isWeight=*/true)
                           : align(operand(type), false);
  }

  /// The right operand of a product in FP8.
  Quantized fp8Weight(const ValueType &type, Block block) {
    if (!dice.chance(block.rows == kAll ? 60 : 5))
      return quantizedOperand(type, block);
    return {decodedOperand(type.with("f8E4M3FN"), /*isWeight=*/true,
                           /*mayBeArranged=*/block.rows == kAll),
            operand(scalesOf(type, block).with(scaleType()), 60)};
  }

  Variable *quantizeStatic(Variable *x, StringRef element) {
    std::string syntax = "kernel.quantize_static $0, $1";
    maybe(syntax, 50, {"formula(reciprocal)"});
    Variable *scale = operand({{1, 1}, scaleType()}, 60);
    return writer.addOp(syntax, {x, scale}, x->type.with(element))[0];
  }

  //===--------------------------------------------------------------------===//
  // Steps
  //===--------------------------------------------------------------------===//

  void addSteps(int64_t count) {
    for (; count > 0; --count) {
      Variable *x = dice.chance(70) ? pool.back() : dice.pick<Variable *>(pool);
      // Nothing would give a constant its `?`.
      if (x->type.isStatic() && dice.chance(25))
        x = operand(x->type, 0);
      while (!step(x))
        ;
      if (dice.chance(15))
        addSideStep();
    }
  }

  /// Computes on one of the last values, which may be scales, statistics or a
  /// sum, as when gradients accumulate.
  void addSideStep() {
    std::deque<Variable> &variables = writer.getVariables();
    Variable *x = &variables.back();
    if (!x->type.isFloats())
      return;
    if (x->type.shape.size() > 1 && x->type.divisor <= 128 && dice.chance(30))
      keep(x);
    else
      addElementwise(x);
  }

  /// Each layer is added to its input, and most are alike but for their
  /// arguments.
  void addLayers() {
    bool areAlike = dice.chance(70);
    Dice first = dice;
    for (int64_t layer = 0; layer < layers; ++layer) {
      Variable *x = pool.back();
      pool = {x};
      if (areAlike) {
        dice = first;
        firstVisible = writer.getVariables().size() - 1;
      }
      addSteps(1 + dice.below(3));
      Variable *y = *llvm::find_if(llvm::reverse(pool), [&](Variable *v) {
        return v->type.hasShapeOf(x->type);
      });
      keep(elementwise("arith.addf $0, $1", {x, cast(y, x->type.element)}));
    }
  }

  /// Returns false if the chosen op does not suit `x`.
  bool step(Variable *x) {
    bool staticColumns = x->type.columns() != kDynamic;
    if (hasProducts && dice.chance(50))
      return staticColumns && (x->type.columns() % 16 == 0 || dice.chance(50))
                 ? addProduct(x)
                 : addGradient(x);
    int64_t roll = dice.below(100);
    if (roll < 20)
      return staticColumns && addNorm(x, /*backward=*/false);
    if (roll < 45)
      return addQuantizer(x);
    if (roll < 58) {
      Variable *up = partner(vary(x->type));
      std::string syntax = "kernel.gated_act $0, $1" + activation();
      if (dice.chance(30))
        std::swap(x, up);
      return keep(writer.addOp(syntax, {x, up}, vary(x->type))[0]);
    }
    if (roll < 79)
      return keep(addElementwise(x));
    if (roll < 87)
      return x->type.shape.size() == 2 && keep(transpose(x));
    if (!options.training)
      return false;
    // A sum over rows has hundreds of parts at any m, so one over long rows
    // takes as long to simulate as dozens of other programs.
    if ((roll < 92 || roll >= 96) && x->type.columns() > 400 && dice.chance(80))
      return false;
    if (roll < 92)
      return staticColumns && addNorm(x, /*backward=*/true);
    if (roll < 96) {
      std::string syntax =
          "kernel.gated_act_backward $0, $1, $2" + activation();
      FunctionWriter::Variables operands{x, partner(x->type), partner(x->type)};
      std::swap(operands[0], operands[dice.below(3)]);
      return keep(writer.addOp(syntax, operands, {vary(x->type), x->type})[0]);
    }
    if (int64_t group = dice.pick({1, 8, 32, 100, 128});
        staticColumns && x->type.columns() % group == 0 && dice.chance(30))
      return writer.addOp("kernel.sum_rows $0 group(" + std::to_string(group) +
                              ")",
                          x, {{{group}, floatType()}})[0];
    Variable *sum =
        writer.addOp("kernel.sum_rows $0", x,
                     {{{x->type.columns()}, floatType(), x->type.divisor}})[0];
    if (dice.chance(20))
      keep(elementwise(
          "arith.subf $0, $1",
          {x, writer.addOp("kernel.broadcast $0", cast(sum, x->type.element),
                           x->type)[0]}));
    return true;
  }

  Variable *addElementwise(Variable *x) {
    switch (dice.below(10)) {
    case 0:
      return cast(x, x->type.element == "f32" ? "bf16" : "f32");
    case 1:
    case 2:
      return elementwise(
          Twine(dice.pick(
              {"arith.negf", "math.absf", "math.sqrt", "math.rsqrt", "math.exp",
               "math.exp2", "math.log", "math.log1p", "math.tanh", "math.erf",
               "math.sin", "math.cos", "math.floor", "math.round", "math.ceil",
               "math.trunc", "math.roundeven", "math.atan", "math.expm1"})) +
              " $0",
          x);
    case 3: {
      std::string predicate =
          dice.pick({"ogt", "ole", "oeq", "one", "ult", "une", "uno"});
      Variable *other = partner(x->type);
      Variable *mask =
          writer.addOp("arith.cmpf " + predicate + ", $0, $1", {x, other},
                       x->type.with("i1"), x->type.str())[0];
      return writer.addOp("arith.select $0, $1, $2",
                          {mask, x, partner(x->type)}, x->type,
                          mask->type.str() + ", " + x->type.str())[0];
    }
    case 4:
      return elementwise("math.fma $0, $1, $2",
                         {x, partner(x->type), partner(x->type)});
    default: {
      StringRef name = dice.pick(
          {"arith.addf", "arith.addf", "arith.addf", "arith.subf", "arith.mulf",
           "arith.mulf", "arith.divf", "arith.maximumf", "arith.minimumf",
           "arith.maxnumf", "arith.remf", "math.copysign", "math.powf"});
      StringRef order = dice.chance(70) ? " $0, $1" : " $1, $0";
      return elementwise(name + order, {x, partner(x->type)});
    }
    }
  }

  bool addNorm(Variable *x, bool backward) {
    bool centred = dice.chance(30);
    int64_t columns = x->type.columns(), weights = columns;
    ValueType statistic = x->type.with("f32");
    statistic.shape.pop_back();
    std::string clauses;
    if (int64_t group = dice.pick({1, 8, 32, 64, 96, 100, 128, 128});
        !centred && columns % group == 0 && dice.chance(50)) {
      clauses = " group(" + std::to_string(group) + ")";
      statistic.shape.push_back(columns / group);
      weights = dice.chance(70) ? group : columns;
    }
    FunctionWriter::Variables operands{x};
    if (dice.chance(85)) {
      operands.push_back(weight(weights));
      maybe(clauses, centred ? 0 : 20, {"offset(1.0)"});
    }
    std::string name = centred ? "kernel.layer_norm" : "kernel.rms_norm";
    size_t statistics = centred ? 2 : 1;

    if (backward) {
      operands.insert(operands.begin() + 1, partner(vary(x->type)));
      SmallVector<ValueType> grads{vary(x->type)};
      if (operands.size() == 3 && dice.chance(85))
        grads.push_back(operands.back()->type.with(floatType()));
      std::swap(operands[0], operands[dice.below(2)]);
      for (size_t i = 0; i < statistics; ++i)
        operands.push_back(operand(statistic, 60));
      name += "_backward $0";
      for (size_t i = 1; i < operands.size(); ++i)
        name += ", $" + std::to_string(i);
      return keep(writer.addOp(name + clauses, operands, grads)[0]);
    }
    name += operands.size() == 2 ? " $0, $1" : " $0";
    if (dice.chance(centred ? 60 : 15)) {
      clauses += " bias($" + std::to_string(operands.size()) + ")";
      operands.push_back(weight(weights));
    }
    maybe(clauses, 100, {"eps(1.0e-5)", "eps(1.0e-6)", "eps(0.25)"});
    maybe(clauses, centred ? 0 : 30, {"round_before_weight"});
    SmallVector<ValueType> results{vary(x->type)};
    results.append(dice.chance(25) ? statistics : 0, statistic);
    return keep(writer.addOp(name + clauses, operands, results)[0]);
  }

  bool addNarrowQuantizer(Variable *x) {
    if (x->type.divisor == 1 && dice.chance(20))
      return keep(
          elementwise("arith.addf $0, $1",
                      {x, decodedOperand(x->type, /*isWeight=*/false)}));
    Format kind = chooseFormat(x->type, 1);
    bool isInteger = !kind.code.starts_with("f");
    bool isWhole = kind.block == Block{kAll, kAll};
    if (isInteger && kind.scale == "f8E8M0FNU")
      kind.scale = "bf16";
    bool isPower = kind.scale == "f8E8M0FNU" ||
                   (!isInteger && kind.scale == "f32" && dice.chance(40));
    bool isRounded = !isPower && kind.scale != "f32";

    std::string syntax = "kernel.quantize $0 " + format(kind.block);
    maybe(syntax, isPower ? 100 : 0,
          {"pow2", "pow2 inverse_max", "pow2(floor)", "pow2(floor)",
           "pow2(even)", "pow2(even_e2m1)"});
    maybe(syntax, isPower ? 0 : 70,
          {"formula(divide)", "formula(reciprocal) inverse_max",
           "formula(divide) scale_rounding(bf16)"});
    maybe(syntax, 15, {"floor(1.0e-12)", "floor(0.5)", "cap(2.0)"});
    maybe(syntax, isRounded ? 20 : 0, {"min_scale(0.015625)"});
    maybe(syntax, isInteger ? 40 : 0, {"round_steps"});
    FunctionWriter::Variables operands{x};
    if (kind.hasGlobal && isRounded && !isWhole) {
      maybe(syntax, 100, {"global($1)", "global($1) inverse_global"});
      operands.push_back(operand({{1, 1}, scaleType()}));
    }
    ValueType scales = scalesOf(x->type, kind.block);
    SmallVector<ValueType> types{x->type.with(kind.code),
                                 scales.with(kind.scale)};
    if (!kind.zero.empty() && !isWhole)
      types.push_back(scales.with(kind.code == "i8" ? kind.code : kind.zero));
    FunctionWriter::Variables parts = writer.addOp(syntax, operands, types);
    if (x->type.shape.size() == 2 && dice.chance(15)) {
      for (Variable *&part : parts)
        part = transpose(part);
      kind.block = kind.block.transposed();
    }
    return dice.chance(70) || keep(dequantize(kind, parts, floatType()));
  }

  bool addQuantizer(Variable *x) {
    if (dice.chance(40))
      return addNarrowQuantizer(x);
    if (dice.chance(15)) {
      Variable *q = quantizeStatic(x, codeType());
      return dice.chance(70) || keep(cast(q, floatType()));
    }
    Block block =
        dice.pick<Block>({{1, 128},
                          {1, 128},
                          {1, 128},
                          {1, 32},
                          {1, 64},
                          {1, kAll},
                          {1, kAll},
                          {128, 1},
                          {128, 1},
                          {128, 128},
                          {128, 128},
                          {kAll, 1},
                          {kAll, kAll},
                          {dice.pick<int64_t>({1, 32, 64, 128, kAll}),
                           dice.pick<int64_t>({1, 32, 64, 128, kAll})}});
    bool isMatrix = x->type.shape.size() == 2;
    if (!isMatrix)
      block.rows = 1;
    bool fromArguments = x->type.divisor == 1 && dice.chance(15);
    auto [q, s] =
        fromArguments ? quantizedOperand(x->type, block) : quantize(x, block);
    if (isMatrix && dice.chance(10)) {
      q = transpose(q);
      s = transpose(s);
      block = block.transposed();
    }
    if (fromArguments || dice.chance(25))
      keep(writer.addOp("kernel.dequantize $0, $1 " + format(block), {q, s},
                        q->type.with(floatType()))[0]);
    return true;
  }

  //===--------------------------------------------------------------------===//
  // Products
  //===--------------------------------------------------------------------===//

  /// An argument must suit the tensor cores. The compiler copies a result that
  /// does not.
  Variable *align(Variable *matrix, bool isLeft) const {
    bool columnMajor = !isLeft;
    for (Variable *view = matrix; view; view = view->transposed) {
      if (view->isArgument || alignsResults) {
        view->isAligned = true;
        if (view->type.isCodes())
          view->columnMajor = columnMajor;
      }
      columnMajor = !columnMajor;
    }
    return matrix;
  }

  Variable *half(Variable *x) {
    return align(x->type.element == "f32" ? cast(x, "bf16") : x, true);
  }

  Block productBlock(bool spansDepth) {
    return {dice.pick<int64_t>({1, 1, 1, 1, 128, 128, kAll, 32, 64}),
            spansDepth ? kAll : dice.pick<int64_t>({128, 128, 128, 64, 32})};
  }

  bool scaledProduct(Quantized a, Block left, Quantized b, Block right) {
    std::string syntax = "kernel.scaled_matmul $0 scale($1) " + format(left) +
                         ", $2 scale($3) " + format(right);
    maybe(syntax, left.columns == kAll && right.rows == kAll ? 50 : 0,
          {"fast_accum"});
    ValueType y = a.codes->type.withColumns(b.codes->type.columns());
    return keep(writer.addOp(
        syntax,
        {align(a.codes, true), a.scales, align(b.codes, false), b.scales},
        y.with(floatType()))[0]);
  }

  bool addProduct(Variable *x) {
    int64_t depth = x->type.columns();
    int64_t width = chooseWidth(options.elements / std::max(rows, depth / 2));
    bool spansDepth = dice.chance(30);
    Block left = productBlock(spansDepth);
    Block right = productBlock(spansDepth != dice.chance(spansDepth ? 10 : 25))
                      .transposed();
    if (x->type.shape.size() > 2)
      left.rows = 1;
    if (dice.chance(15))
      width += dice.pick({-15, -8, 1});
    int64_t roll = dice.below(100);
    if (roll < (layers > 1 ? 70 : 30))
      return addMlp(half(x), width, left, right);
    if (dice.chance(50) && options.fp8) {
      Quantized a = x->type.divisor == 1 && dice.chance(20)
                        ? quantizedOperand(x->type, left)
                        : quantize(x, left);
      if (dice.chance(80))
        return scaledProduct(a, left, fp8Weight({{depth, width}, ""}, right),
                             right);
      Variable *w = operand({{depth, width}, "bf16"});
      return scaledProduct(a, left, quantize(w, right), right);
    }
    x = half(x);
    Variable *w = halfWeight({{depth, width}, x->type.element});
    return keep(writer.addOp("kernel.matmul $0, $1", {x, w},
                             vary(x->type.withColumns(width)))[0]) &&
           (!dice.chance(25) || addGradient(x));
  }

  /// A product over the rows, as for a weight's gradient.
  bool addGradient(Variable *x) {
    if (!options.training || x->type.shape.size() != 2 ||
        x->type.columns() == kDynamic)
      return keep(addElementwise(x));
    int64_t width = chooseWidth(options.elements / x->type.columns());
    x = half(x);
    Variable *other = operand(x->type.withColumns(width));
    if (dice.chance(50) || !options.fp8)
      return keep(writer.addOp("kernel.matmul $0, $1",
                               {align(transpose(x), true), align(other, false)},
                               {{{x->type.columns(), width}, floatType()}})[0]);
    Quantized a = quantize(transpose(x), {1, 128});
    return scaledProduct(a, {1, 128}, quantize(other, {128, 1}), {128, 1});
  }

  bool addMlp(Variable *x, int64_t width, Block left, Block right) {
    int percentQuantized = options.fp8 ? dice.pick({0, 0, 60, 100, 100}) : 0;
    bool quantized = false;
    int64_t depth = x->type.columns();
    SmallVector<ValueType> weights(2, {{depth, width}, x->type.element});
    if (layers > 1 || dice.chance(50))
      weights.push_back({{width, depth}, x->type.element});
    std::string syntax = "kernel.gated_mlp $0";
    FunctionWriter::Variables operands{x};
    for (const ValueType &type : weights) {
      syntax += ", $" + std::to_string(operands.size());
      if (!dice.chance(percentQuantized)) {
        operands.push_back(halfWeight(type));
        continue;
      }
      quantized = true;
      auto [codes, scales] = fp8Weight(type, right);
      operands.push_back(align(codes, false));
      syntax +=
          " scale($" + std::to_string(operands.size()) + ") " + format(right);
      operands.push_back(scales);
    }
    syntax += activation();
    if (quantized) {
      syntax += " activation_" + format(left) + recipe();
      maybe(syntax, left.columns == kAll && right.rows == kAll ? 50 : 0,
            {"fast_accum"});
    }
    return keep(writer.addOp(syntax, operands,
                             x->type.withColumns(weights.back().columns()))[0]);
  }

  uint64_t seed;
  Dice dice;
  GeneratorOptions options;
  FunctionWriter writer;
  /// The float tensors of rank 2 or more that later steps may build on.
  std::vector<Variable *> pool;
  /// Of the writer's variables, the first that may be used again.
  size_t firstVisible = 0;
  bool hasProducts = false, alignsResults = false;
  int64_t layers = 1;
  int64_t m = 0;
  /// Of the first argument, whether they are static or not.
  int64_t rows = 0;
};

} // namespace

RandomProgram generateProgram(uint64_t seed, const GeneratorOptions &options) {
  return Generator(seed, options).run();
}

} // namespace kiln::fuzzer
