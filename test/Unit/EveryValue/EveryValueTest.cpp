//===- EveryValueTest.cpp - Each op on all 16-bit values, against f64 -----===//
//
// The reference and the kernels both compute in f32, so a step that overflows
// or cancels can fool both alike. Here both answer to the formulas in f64.
//
//===----------------------------------------------------------------------===//

#include "kiln/Frontend/Load.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Runner/Backend.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>
#include <cmath>
#include <gtest/gtest.h>
#include <numbers>

using kiln::runtime::ElementType;
using kiln::runtime::Tensor;
using llvm::formatv;
using llvm::StringRef;
using enum ElementType;

namespace {

const llvm::ExitOnError unwrap;

/// A row of bf16 values then has one sign and one exponent.
constexpr int64_t kRows = 512, kColumns = 128, kValues = kRows * kColumns;

Tensor makeTensor(ElementType type, llvm::function_ref<float(int64_t)> value) {
  Tensor tensor(type, {kRows, kColumns});
  for (int64_t i = 0; i < kValues; ++i)
    tensor.set(i, value(i));
  return tensor;
}

/// An odd `step` gives every value once, in another order.
Tensor makeEveryValue(ElementType type, int64_t step = 1) {
  return makeTensor(type, [&](int64_t i) {
    return kiln::runtime::decode(type, i * step % kValues);
  });
}

/// A value in f64, and how far from it a result may be before its rounding.
struct Truth {
  double value, error = 0;
};
using Oracle = std::function<std::optional<Truth>(int64_t index)>;

/// A function of %x, %y and %z, each of whose results has an oracle.
class Function {
public:
  explicit Function(StringRef element) : element(element) {}

  /// In `ops`, `$` starts a name of their own. !t is the arguments' type and !f
  /// is the same in f32.
  void add(const std::string &ops) {
    prefix = formatv("%v{0}_", body.size());
    llvm::SmallVector<StringRef> parts;
    StringRef(ops).split(parts, '$');
    body += llvm::join(parts, prefix) + "\n";
    lastOps = ops;
  }

  /// Returns `$name` of the last ops.
  void expect(StringRef name, StringRef type, Oracle oracle) {
    values.push_back(prefix + name.str());
    types.push_back(type.str());
    oracles.emplace_back(formatv("${0} of {1}", name, lastOps),
                         std::move(oracle));
  }

  /// In the reference and in the simulator, which must also keep to the bounds
  /// of the numerical promise.
  void check(std::vector<Tensor> arguments) {
    mlir::DialectRegistry registry;
    kiln::registerDialects(registry);
    mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
    std::string text = formatv(R"(
      !t = tensor<512x128x{0}>
      !f = tensor<512x128xf32>
      func.func @f(%x: !t, %y: !t, %z: !t) -> ({1}) {{
        {2} return {3} : {1}
      })",
                               element, llvm::join(types, ", "), body,
                               llvm::join(values, ", "));
    auto module = kiln::loadProgram(
        llvm::MemoryBuffer::getMemBufferCopy(text, "f"), context);
    ASSERT_TRUE(module) << text;
    kiln::reference::Call call{module->lookupSymbol<mlir::func::FuncOp>("f"),
                               std::move(arguments)};
    auto backend = unwrap(kiln::runner::Backend::openSimulator("sm_90a", 4, 0));
    auto bundle = unwrap(backend.compile(*module, {}));
    auto simulated = unwrap(backend.run(bundle, call, {})).results;
    auto specified = unwrap(kiln::reference::evaluate(call));
    auto comparisons = unwrap(kiln::reference::check(call, simulated));
    for (auto [i, oracle] : llvm::enumerate(oracles)) {
      SCOPED_TRACE(oracle.first);
      EXPECT_TRUE(agrees(specified[i], oracle.second, call.arguments[0]));
      EXPECT_TRUE(agrees(simulated[i], oracle.second, call.arguments[0]));
      EXPECT_EQ(comparisons[i].wrong, 0) << comparisons[i].format();
    }
  }

private:
  static testing::AssertionResult
  agrees(const Tensor &result, const Oracle &oracle, const Tensor &x) {
    auto round = [type = result.getElementType()](double value) {
      return kiln::runtime::decode(type, kiln::runtime::encode(type, value));
    };
    for (int64_t i = 0; i < kValues; ++i) {
      std::optional<Truth> truth = oracle(i);
      if (!truth)
        continue;
      double got = result.get(i), value = truth->value;
      double error = std::isfinite(value) ? truth->error : 0;
      if (std::isnan(value)
              ? !std::isnan(got)
              : !(round(value - error) <= got && got <= round(value + error)))
        return testing::AssertionFailure() << "at x = " << x.get(i) << " it is "
                                           << got << ", not " << value;
    }
    return testing::AssertionSuccess();
  }

  std::string element, body, prefix, lastOps;
  std::vector<std::string> values, types;
  std::vector<std::pair<std::string, Oracle>> oracles;
};

//===----------------------------------------------------------------------===//
// Gated activations
//===----------------------------------------------------------------------===//

struct Activated {
  double value, slope;
};

double sigmoid(double t) { return 1 / (1 + std::exp(-t)); }

/// g·σ(t), where t grows at `rate`.
Activated gate(double g, double t, double rate) {
  return {g * sigmoid(t), sigmoid(t) + g * sigmoid(t) * sigmoid(-t) * rate};
}

Activated activate(StringRef kind, double g, double alpha) {
  using std::numbers::pi;
  if (std::isnan(g))
    return {g, g};
  if (kind == "silu")
    return gate(g, alpha * g, alpha);
  if (kind == "gelu_tanh") {
    double k = 2 * std::sqrt(2 / pi), cubic = 0.044715;
    return gate(g, k * (g + cubic * g * g * g), k * (1 + 3 * cubic * g * g));
  }
  if (kind == "gelu_erf") {
    double cdf = std::erfc(-g / std::numbers::sqrt2) / 2;
    return {g * cdf, cdf + g * std::exp(-g * g / 2) / std::sqrt(2 * pi)};
  }
  if (kind == "sigmoid")
    return {sigmoid(g), sigmoid(g) * sigmoid(-g)};
  double positive = std::max(g, 0.0);
  return kind == "relu" ? Activated{positive, double(g > 0)}
                        : Activated{positive * positive, 2 * positive};
}

struct Gate {
  const char *kind;
  float alpha = 1, limit = INFINITY;
};

void addGate(Function &f, Gate gate, const Tensor &g, const Tensor &u,
             const Tensor &dy) {
  std::string options = formatv("activation({0})", gate.kind);
  if (gate.alpha != 1)
    options += formatv(" alpha({0:f3})", gate.alpha);
  if (std::isfinite(gate.limit))
    options += formatv(" limit({0})", gate.limit);
  f.add(formatv("$y = kernel.gated_act %x, %y {0} : (!t, !t) -> !f\n"
                "$dg, $du = kernel.gated_act_backward %z, %x, %y {0}"
                " : (!t, !t, !t) -> (!f, !f)",
                options));
  auto at = [=, &g](int64_t i) {
    return activate(gate.kind, std::min(g.get(i), gate.limit), gate.alpha);
  };
  // An exponential magnifies its argument's error, and may flush to zero.
  auto times = [](double value, double factor, double error = 0) {
    error += 1e-4 * std::fabs(value) + 1e-34;
    return Truth{value * factor, error * std::fabs(factor) + 0x1p-147};
  };
  f.expect("y", "!f",
           [=, &u](int64_t i) { return times(at(i).value, u.get(i)); });
  f.expect("du", "!f",
           [=, &dy](int64_t i) { return times(at(i).value, dy.get(i)); });
  f.expect("dg", "!f", [=, &g, &u, &dy](int64_t i) {
    // The slope's two terms cancel at the activation's minimum.
    double error = g.get(i) < 0 && g.get(i) > -2 ? 1e-6 : 0;
    double passes = g.get(i) > gate.limit ? 0 : 1;
    return times(at(i).slope, passes * u.get(i) * dy.get(i), error);
  });
}

TEST(EveryValue, GatesAndTheirGradients) {
  // Each binade of g meets factors that are ordinary, tiny and zero.
  Tensor g = makeEveryValue(BF16),
         u = makeTensor(BF16, [](int64_t i) {
           return std::array{1.0F, -0.25F, 0x1p-100F, 1.0F, 0.0F}[i % 5];
         });
  Tensor dy = makeTensor(
      BF16, [](int64_t i) { return std::array{1.0F, 0.5F, -0x1p-9F}[i % 3]; });
  Function f("bf16");
  for (const char *kind :
       {"silu", "gelu_tanh", "gelu_erf", "relu", "relu_squared", "sigmoid"})
    addGate(f, {kind}, g, u, dy);
  for (Gate gate :
       {Gate{"silu", 1.702F}, Gate{"silu", 1.702F, 7}, Gate{"silu", -3},
        Gate{"silu", 0.5F}, Gate{"gelu_tanh", 1, 7}})
    addGate(f, gate, g, u, dy);
  f.check({g, u, dy});
}

//===----------------------------------------------------------------------===//
// Norms and quantizers
//===----------------------------------------------------------------------===//

double meanOfRow(int64_t row, llvm::function_ref<double(int64_t)> term) {
  double sum = 0;
  for (int64_t column = 0; column < kColumns; ++column)
    sum += term(row * kColumns + column);
  return sum / kColumns;
}

void addNorm(Function &f, bool centred, const Tensor &x, const Tensor &dy) {
  f.add(centred ? R"(
          $y, $mu, $r = kernel.layer_norm %x eps(1.0e-6)
              : (!t) -> (!f, tensor<512xf32>, tensor<512xf32>)
          $dx = kernel.layer_norm_backward %y, %x, $mu, $r
              : (!t, !t, tensor<512xf32>, tensor<512xf32>) -> !f)"
                : R"(
          $y, $r = kernel.rms_norm %x eps(1.0e-6) : (!t) -> (!f, tensor<512xf32>)
          $dx = kernel.rms_norm_backward %y, %x, $r
              : (!t, !t, tensor<512xf32>) -> !f)");
  std::vector<std::optional<Truth>> y(kValues), dx(kValues);
  for (int64_t row = 0; row < kRows; ++row) {
    auto mean = [&](const Tensor &t) {
      return centred ? meanOfRow(row, [&](int64_t i) { return t.get(i); }) : 0;
    };
    double mu = mean(x), meanDy = mean(dy);
    if (std::isfinite(mu) && std::fabs(mu) * kColumns > FLT_MAX)
      continue;
    double variance =
        meanOfRow(row, [&](int64_t i) { return std::pow(x.get(i) - mu, 2); });
    // The ops' descriptions state this limit of a sum in f32.
    double r =
        variance * kColumns > FLT_MAX ? 0 : 1 / std::sqrt(variance + 1e-6);
    auto h = [&](int64_t i) { return (x.get(i) - mu) * r; };
    double along = meanOfRow(row, [&](int64_t i) { return dy.get(i) * h(i); });
    for (int64_t i = row * kColumns; i < (row + 1) * kColumns; ++i) {
      y[i] = {h(i), (1e-5 * std::fabs(x.get(i)) + 0x1p-147) * r};
      dx[i] = {r * (dy.get(i) - meanDy - h(i) * along), 1e-5 * r};
    }
  }
  f.expect("y", "!f", [y](int64_t i) { return y[i]; });
  f.expect("dx", "!f", [dx](int64_t i) { return dx[i]; });
}

TEST(EveryValue, NormsAndTheirGradients) {
  Tensor x = makeEveryValue(BF16);
  Tensor dy = makeTensor(BF16, [](int64_t i) { return std::sin(i); });
  Function f("bf16");
  addNorm(f, /*centred=*/false, x, dy);
  addNorm(f, /*centred=*/true, x, dy);
  f.check({x, dy, dy});
}

TEST(EveryValue, QuantizersKeepEachValue) {
  Tensor x = makeEveryValue(BF16);
  Function f("bf16");
  for (const char *recipe :
       {"", "formula(divide)", "formula(reciprocal)", "pow2",
        "formula(divide) scale_rounding(bf16)", "inverse_max",
        "formula(divide) inverse_max", "formula(reciprocal) inverse_max"}) {
    f.add(formatv(R"(
      $q, $s = kernel.quantize %x block(1, 32) floor(1.0e-30) {0}
          : (!t) -> (tensor<512x128xf8E4M3FN>, tensor<512x4xf32>)
      $y = kernel.dequantize $q, $s block(1, 32)
          : (tensor<512x128xf8E4M3FN>, tensor<512x4xf32>) -> !f)",
                  recipe));
    // Each infinity shares its block with NaNs.
    f.expect("y", "!f", [&](int64_t i) {
      double value = std::isfinite(x.get(i)) ? x.get(i) : NAN;
      return Truth{value, std::fabs(value) / 16 + 1e-35};
    });
  }
  f.check({x, x, x});
}

//===----------------------------------------------------------------------===//
// The ops of arith and math
//===----------------------------------------------------------------------===//

const std::pair<const char *, double (*)(double)> kUnary[] = {
    {"absf", fabs},   {"acos", acos},
    {"acosh", acosh}, {"asin", asin},
    {"asinh", asinh}, {"atan", atan},
    {"atanh", atanh}, {"cbrt", cbrt},
    {"ceil", ceil},   {"cos", cos},
    {"cosh", cosh},   {"erf", erf},
    {"erfc", erfc},   {"exp", exp},
    {"exp2", exp2},   {"expm1", expm1},
    {"floor", floor}, {"log", log},
    {"log10", log10}, {"log1p", log1p},
    {"log2", log2},   {"round", round},
    {"sin", sin},     {"roundeven", nearbyint},
    {"sinh", sinh},   {"sqrt", sqrt},
    {"tan", tan},     {"tanh", tanh},
    {"trunc", trunc}, {"rsqrt", [](double x) { return 1 / std::sqrt(x); }}};

double maximum(double x, double y) {
  return std::isunordered(x, y) ? NAN : std::max(x, y);
}

const std::pair<const char *, double (*)(double, double)> kBinary[] = {
    {"arith.addf", [](double x, double y) { return x + y; }},
    {"arith.subf", [](double x, double y) { return x - y; }},
    {"arith.mulf", [](double x, double y) { return x * y; }},
    {"arith.divf", [](double x, double y) { return x / y; }},
    {"arith.remf", fmod},
    {"arith.maximumf", maximum},
    {"arith.minimumf", [](double x, double y) { return -maximum(-x, -y); }},
    {"arith.maxnumf",
     [](double x, double y) { return x < y || x != x ? y : x; }},
    {"arith.minnumf",
     [](double x, double y) { return y < x || x != x ? y : x; }},
    {"math.atan2", atan2},
    {"math.powf", pow}};

void checkElementwise(ElementType type, StringRef name, float leastNormal) {
  Tensor x = makeEveryValue(type), y = makeEveryValue(type, 40503);
  Tensor z = makeEveryValue(type, 25033);
  Function f(name);
  auto expect = [&](StringRef result, auto exact) {
    f.expect(result, "!t", [=](int64_t i) {
      double value = exact(i);
      return Truth{value, 1e-6 * std::fabs(value)};
    });
  };
  for (auto [op, exact] : kUnary) {
    f.add(formatv("$y = math.{0} %x : !t", op));
    expect("y", [&, exact](int64_t i) { return exact(x.get(i)); });
  }
  for (auto [op, exact] : kBinary) {
    f.add(formatv("$y = {0} %x, %y : !t", op));
    expect("y", [&, exact](int64_t i) { return exact(x.get(i), y.get(i)); });
  }
  f.add("$y = math.fma %x, %y, %z : !t");
  expect("y",
         [&](int64_t i) { return double(x.get(i)) * y.get(i) + z.get(i); });
  f.add("$sin, $cos = math.sincos %x : !t");
  expect("sin", [&](int64_t i) { return std::sin(double(x.get(i))); });
  expect("cos", [&](int64_t i) { return std::cos(double(x.get(i))); });

  const std::pair<const char *, std::function<bool(float)>> classes[] = {
      {"isnan", [](float v) { return std::isnan(v); }},
      {"isinf", [](float v) { return std::isinf(v); }},
      {"isfinite", [](float v) { return std::isfinite(v); }},
      {"isnormal",
       [=](float v) { return std::isfinite(v) && fabsf(v) >= leastNormal; }}};
  for (const auto &[op, holds] : classes) {
    f.add(formatv(R"(
      $holds = math.{0} %x : !t
      $one = arith.constant dense<1.0> : !t
      $zero = arith.constant dense<0.0> : !t
      $y = arith.select $holds, $one, $zero : tensor<512x128xi1>, !t)",
                  op));
    expect("y", [&](int64_t i) { return holds(x.get(i)); });
  }
  f.check({x, y, z});
}

TEST(EveryValue, ElementwiseOpsInBF16) {
  checkElementwise(BF16, "bf16", 0x1p-126F);
}

TEST(EveryValue, ElementwiseOpsInF16) {
  checkElementwise(F16, "f16", 0x1p-14F);
}

} // namespace
