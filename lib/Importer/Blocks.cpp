//===- Blocks.cpp - Norms, linear layers and MLPs, as ops -----------------===//

#include "Blocks.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace llvm;

namespace kiln::importer {

Range Context::cut(int64_t width, int64_t unit, StringRef what) const {
  auto [ranks, rank, byExperts] = options.shard;
  if (width < ranks) {
    verdict.refuse("{0} ranks cannot share {1} {2}", ranks, width, what);
    return {0, width};
  }
  while (width / unit < ranks)
    unit = unit > 32 ? 32 : unit / 2;
  auto getEdge = [&](int64_t index) {
    return index == ranks
               ? width
               : int64_t(divideNearest(width * index, ranks * unit)) * unit;
  };
  return {getEdge(rank), getEdge(rank + 1) - getEdge(rank)};
}

Value BlockWriter::addNorm(const Value &x, StringRef module, StringRef argument,
                           int64_t size) {
  if (module.empty())
    return x;
  auto find = [&](StringRef role, const Twine &name) {
    return context.binder.bindVector((module + "." + role).str(), size,
                                     {0, size}, name.str());
  };
  Weight weight = find("weight", argument);
  std::string name = x.name + "_normed",
              options = "eps(" + formatNumber(context.model.epsilon) + ")";
  if (size != x.type.shape.back())
    options += formatv(" group({0})", size);
  switch (context.model.family->norm) {
  case Norm::RoundThenScale:
    options += " round_before_weight";
    break;
  case Norm::Scale:
    break;
  case Norm::OnePlus:
    options += " offset(1.0)";
    break;
  case Norm::LayerOnePlus:
    weight.source->change = Change::PlusOne;
    addComment("The bindings add 1 to the stored weight.");
    return addOp(name, "kernel.layer_norm $, $ bias($) " + options,
                 {x, bind(weight), bind(find("bias", argument + "_bias"))},
                 x.type);
  }
  return addOp(name, "kernel.rms_norm $, $ " + options, {x, bind(weight)},
               x.type);
}

/// vLLM's recipes, from which transformers' differs only for blocks of zeros.
static std::string formatRecipe(const Activations &activations) {
  return formatBlock(1, activations.block) +
         (activations.pow2 ? " pow2 floor(4.48e-8)"
                           : " formula(divide) floor(1.0e-10)");
}

std::pair<Value, Value> BlockWriter::addQuantize(const Value &x,
                                                 const Linear &linear) {
  const Activations &activations = linear.activations;
  std::string options = formatRecipe(activations);
  auto [entry, isNew] = quantized.try_emplace(
      x.name + " " +
      (linear.inputScale ? toHex(linear.inputScaleBytes) : options));
  if (!isNew)
    return entry->second;
  Type codes = x.type.with(ElementType::F8E4M3FN);
  if (linear.inputScale) {
    Value scale = bind(*linear.inputScale);
    return entry->second = {addOp(x.name + "_codes",
                                  "kernel.quantize_static $, $", {x, scale},
                                  codes),
                            scale};
  }
  Type scales{x.type.alias + "_scales",
              {kTokens, countBlocks(x.type.shape.back(), activations.block)},
              ElementType::F32};
  std::vector<Value> results =
      addOp({x.name + "_codes", x.name + "_scales"},
            "kernel.quantize $ " + options, x, {codes, scales});
  return entry->second = {results[0], results[1]};
}

std::string BlockWriter::addOperand(const Linear &linear,
                                    std::vector<Value> &operands) {
  Value weight = bind(linear.codes);
  std::string block = formatBlock(linear.blockIn, linear.blockOut);
  if (linear.activations.kind != Activations::Unquantized) {
    operands.insert(operands.end(), {weight, bind(*linear.scales)});
    return "$ scale($) " + block;
  }
  if (linear.scales) {
    std::vector<Value> parts = {weight, bind(*linear.scales)};
    std::string text = "kernel.dequantize $, $ ";
    for (auto [part, option] : {std::pair(&linear.zeros, "zero($) "),
                                std::pair(&linear.global, "global($) ")})
      if (*part) {
        parts.push_back(bind(**part));
        text += option;
      }
    weight = addOp(weight.name + "_decoded", text + block, parts,
                   weight.type.with(context.binder.getType()));
  }
  operands.push_back(weight);
  return "$";
}

Value BlockWriter::addProduct(const Twine &name, const Value &x,
                              const Linear &linear, const Type &result) {
  std::vector<Value> operands;
  std::string weight = addOperand(linear, operands), text = "kernel.matmul $, ";
  if (linear.activations.kind == Activations::Unquantized) {
    operands.insert(operands.begin(), x);
  } else {
    auto [codes, scales] = addQuantize(x, linear);
    operands.insert(operands.begin(), {codes, scales});
    text = "kernel.scaled_matmul $ scale($) " +
           (linear.inputScale ? formatBlock(kAll, kAll)
                              : formatBlock(1, linear.activations.block)) +
           ", ";
  }
  return addOp(name, text + weight, operands, result);
}

Value BlockWriter::addLinear(const Twine &name, const Value &x,
                             const Linear &linear, const Type &result) {
  if (!linear.bias)
    return addProduct(name, x, linear, result);
  // A Linear rounds once, after its bias. Experts that are no Linears round
  // before it too.
  Type sum = isOfOneExpert ? result : result.with(ElementType::F32);
  Value product = addProduct(name + "_product", x, linear, sum);
  Value bias = bind(*linear.bias);
  bias = addBroadcast(bias.name + "_rows",
                      addCast(bias.name + "_f32", bias, sum.element), sum);
  bool isLast = sum.element == result.element;
  return addCast(name,
                 addElementwise(name + (isLast ? "" : "_f32"), "arith.addf",
                                {product, bias}),
                 result.element);
}

Value BlockWriter::addMlp(const Value &x, const Mlp &mlp) {
  const Model &model = context.model;
  const MlpNames &names = mlp.names;
  Binder &binder = context.binder;
  bool isJoined = names.gate == names.up;
  auto describe = [&](StringRef name, int64_t inputs, int64_t outputs) {
    return Matrix{.name = name.str(),
                  .inputs = inputs,
                  .outputs = outputs,
                  .inputsFirst = names.inputsFirst,
                  .experts = mlp.experts,
                  .hasBias = mlp.hasBias};
  };
  Matrix up = describe(names.up, model.hidden, mlp.width * (isJoined ? 2 : 1)),
         down = describe(names.down, mlp.width, model.hidden);

  // Cuts between blocks of scales keep the fast GEMMs, and the same roundings.
  Range all = {0, model.hidden}, part = {0, mlp.width};
  if (mlp.isCut)
    part =
        context.cut(mlp.width,
                    std::lcm(std::lcm(binder.getBlock(down).first, int64_t(32)),
                             binder.getBlock(up).second),
                    "columns of an MLP");
  auto bindHalf = [&](StringRef role, const Matrix &matrix, int64_t half) {
    Range columns = part;
    if (isJoined)
      columns = names.interleaved
                    ? Range{2 * part.start + half, part.count, 2}
                    : Range{part.start + half * mlp.width, part.count};
    return binder.bindLinear(matrix, all, columns, (mlp.prefix + role).str());
  };
  std::vector<Linear> linears;
  if (!names.gate.empty())
    linears.push_back(
        bindHalf("gate_proj", describe(names.gate, up.inputs, up.outputs), 0));
  linears.push_back(bindHalf("up_proj", up, 1));
  linears.push_back(
      binder.bindLinear(down, part, all, (mlp.prefix + "down_proj").str()));
  if (mlp.isCut && !context.isFirstRank())
    linears.back().bias.reset();
  return addMlpOps(x, linears,
                   context.getRows((mlp.prefix + "inner").str(), part.count),
                   isOfOneExpert ? "" : mlp.prefix);
}

/// Whether one `kernel.gated_mlp` says it all.
static bool fitsOneOp(ArrayRef<Linear> linears, ElementType type) {
  return linears.size() == 3 && type != ElementType::F32 &&
         all_of(linears, [&](const Linear &linear) {
           return !linear.bias && !linear.inputScale &&
                  linear.activations == linears[0].activations;
         });
}

Value BlockWriter::addMlpOps(const Value &x, ArrayRef<Linear> linears,
                             const Type &inner, StringRef prefix) {
  const Model &model = context.model;
  std::string gating =
      formatv(" activation({0}) round_activation", model.activation);
  if (model.family->clampedGate)
    gating +=
        formatv(" limit({0}) alpha({1}) up_offset(1.0)",
                formatNumber(model.gateLimit), formatNumber(model.gateAlpha));
  if (fitsOneOp(linears, x.type.element)) {
    std::vector<Value> operands = {x};
    std::string text = "kernel.gated_mlp $";
    for (const Linear &linear : linears)
      text += ", " + addOperand(linear, operands);
    if (linears[0].activations.kind == Activations::Dynamic)
      gating += " activation_" + formatRecipe(linears[0].activations);
    return addOp(prefix + "mlp", text + gating, operands, x.type);
  }

  Value activated =
      linears.size() == 3
          ? addOp(prefix + "activated", "kernel.gated_act $, $" + gating,
                  {addLinear(prefix + "gate", x, linears[0], inner),
                   addLinear(prefix + "up", x, linears[1], inner)},
                  inner)
          : addOp(prefix + "activated",
                  "kernel.activation $ kind(" + model.activation + ")",
                  addLinear(prefix + "up", x, linears[0], inner), inner);
  return addLinear(prefix + "down", activated, linears.back(), x.type);
}

Value BlockWriter::addSlice(const Twine &name, const Value &x, Range range,
                            StringRef alias) {
  int64_t after = x.type.shape.back() - range.start - range.count;
  if (range.count == x.type.shape.back())
    return x;
  std::vector<std::string> names;
  std::vector<Type> types;
  for (auto [suffix, count] :
       {std::pair("_before", range.start), std::pair("", range.count),
        std::pair("_after", after)})
    if (count) {
      names.push_back((name + suffix).str());
      types.push_back(context.getRows(*suffix ? "" : alias, count));
    }
  return addOp(names, "kernel.split $", x, types)[range.start > 0];
}

Value BlockWriter::addTimes(const Value &x, double factor) {
  if (factor == 1)
    return x;
  Value wide = addCast(x.name + "_f32", x, ElementType::F32);
  Value product =
      addElementwise("scaled_f32", "arith.mulf",
                     {wide, addConstant("factor", factor, wide.type)});
  return addCast("scaled", product, x.type.element);
}

} // namespace kiln::importer
