//===- ReferenceTest.cpp - Values worked out by hand, and the checker -----===//

#include "kiln/Reference/Reference.h"

#include "kiln/Frontend/Load.h"
#include "kiln/Runtime/Random.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <gtest/gtest.h>

using namespace mlir;
using namespace kiln;
using runtime::ElementType;
using runtime::Tensor;
using Floats = std::vector<float>;
using Bits = std::vector<uint32_t>;

namespace {

class Reference : public testing::Test {
protected:
  /// Makes a function of `body`, whose arguments are %a, %b and so on. It
  /// returns %r#0, %r#1 and so on. `$` in the body is the function's type.
  void define(StringRef body, ArrayRef<StringRef> arguments,
              ArrayRef<StringRef> results) {
    std::vector<std::string> declared, in, out, returned;
    for (auto [index, type] : llvm::enumerate(arguments)) {
      in.push_back("tensor<" + type.str() + ">");
      declared.push_back(
          llvm::formatv("%{0}: {1}", char('a' + index), in.back()));
    }
    for (auto [index, type] : llvm::enumerate(results)) {
      out.push_back("tensor<" + type.str() + ">");
      returned.push_back("%r#" + std::to_string(index));
    }
    std::string text = body.str();
    if (size_t at = text.find('$'); at != std::string::npos)
      text.replace(at, 1,
                   "(" + llvm::join(in, ", ") + ") -> (" +
                       llvm::join(out, ", ") + ")");
    load(llvm::formatv("func.func @f({0}) -> ({1}) {{ {2} return {3} : {1} }",
                       llvm::join(declared, ", "), llvm::join(out, ", "), text,
                       llvm::join(returned, ", "))
             .str());
  }

  /// The same for one op of the dialect.
  void defineOp(const Twine &op, ArrayRef<StringRef> arguments,
                ArrayRef<StringRef> results) {
    define(llvm::formatv("%r:{0} = kernel.{1} : $", results.size(), op.str())
               .str(),
           arguments, results);
  }

  /// The arguments are random, and a `?` is 0.
  void load(StringRef text) {
    module = loadProgram(llvm::MemoryBuffer::getMemBufferCopy(text), context);
    ASSERT_TRUE(module) << text.str();
    call = {*module->getOps<func::FuncOp>().begin(), {}};
    for (Type type : call.entry.getArgumentTypes()) {
      SmallVector<int64_t> shape(cast<ShapedType>(type).getShape());
      llvm::replace(shape, ShapedType::kDynamic, int64_t(0));
      call.arguments.push_back(runtime::makeRandom(
          reference::getElementType(type), shape, {call.arguments.size()}));
    }
  }

  /// A list that is too short repeats its last value.
  std::vector<Tensor> run(ArrayRef<Floats> arguments = {}) {
    for (auto [values, tensor] : llvm::zip(arguments, call.arguments))
      for (int64_t i = 0; i < tensor.getNumElements(); ++i)
        tensor.set(i, values[std::min<size_t>(i, values.size() - 1)]);
    return llvm::cantFail(reference::evaluate(call));
  }

  reference::Comparison check(ArrayRef<Tensor> results, size_t index = 0) {
    return llvm::cantFail(reference::check(call, results))[index];
  }

  /// Expects `gradient` to be that of sum(dy * forward) in an argument.
  void expectGradient(const Tensor &gradient, const Tensor &dy,
                      size_t argument) {
    auto loss = [&](int64_t i, float step) {
      Tensor &x = call.arguments[argument];
      float old = x.get(i);
      x.set(i, old + step);
      Tensor y = run()[0];
      x.set(i, old);
      double sum = 0;
      for (int64_t j = 0; j < y.getNumElements(); ++j)
        sum += double(y.get(j)) * dy.get(j);
      return sum;
    };
    constexpr float kStep = 1.0f / 512;
    for (int64_t i = 0; i < gradient.getNumElements(); ++i)
      EXPECT_NEAR(gradient.get(i),
                  (loss(i, kStep) - loss(i, -kStep)) / (2 * kStep), 2e-3);
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
  reference::Call call;
};

Floats values(const Tensor &tensor) {
  Floats result;
  for (int64_t i = 0; i < tensor.getNumElements(); ++i)
    result.push_back(tensor.get(i));
  return result;
}

Bits bits(const Tensor &tensor) {
  Bits result;
  for (int64_t i = 0; i < tensor.getNumElements(); ++i)
    result.push_back(tensor.getBits(i));
  return result;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

TEST_F(Reference, RmsNorm) {
  defineOp("rms_norm %a, %b bias(%c) eps(7) offset(1) group(2)",
           {"1x4xf32", "2xf32", "4xf32"}, {"1x4xf32", "1x2xf32"});
  auto results = run({{3, -3, 0, 0}, {1, 3}, {0, 0, 0, 5}});
  EXPECT_EQ(values(results[0]), (Floats{1.5, -3, 0, 5}));
  EXPECT_EQ(values(results[1]), (Floats{0.25, float(1 / std::sqrt(7.0))}));
}

TEST_F(Reference, RoundingBeforeTheWeightIsToTheInputsType) {
  // x*r is 1/3.
  defineOp("rms_norm %a, %b eps(8) round_before_weight", {"1x1xbf16", "1xf32"},
           {"1x1xf32"});
  EXPECT_EQ(run({{1}, {512}})[0].get(0), 171);
}

TEST_F(Reference, LayerNorm) {
  defineOp("layer_norm %a, %b bias(%c) eps(0)", {"1x2xf32", "2xf32", "2xf32"},
           {"1x2xf32", "1xf32", "1xf32"});
  auto results = run({{10002, 9998}, {2, 3}, {10}});
  EXPECT_EQ(values(results[0]), (Floats{12, 7}));
  EXPECT_EQ(results[1].get(0), 10000);
  EXPECT_EQ(results[2].get(0), 0.5);
}

TEST_F(Reference, Activations) {
  const std::tuple<const char *, float, float> cases[] = {
      {"activation(silu)", -0.26894142f, 1.7615942f},
      {"activation(silu) alpha(1.702)", -0.15420423f, 1.9356586f},
      {"activation(gelu_tanh)", -0.15880801f, 1.9545977f},
      {"activation(gelu_erf)", -0.15865525f, 1.9544997f},
      {"activation(relu)", 0, 2},
      {"activation(relu_squared)", 0, 4},
      {"activation(sigmoid)", 0.26894142f, 0.88079708f},
      {"activation(relu) limit(0.5) up_offset(3)", 0, 1.75}};
  for (auto [options, atMinusOne, atTwo] : cases) {
    SCOPED_TRACE(options);
    defineOp(std::string("gated_act %a, %b ") + options, {"4xf32", "4xf32"},
             {"4xf32"});
    Tensor y = run({{-1, 2, NAN, 1}, {1, 1, 1, NAN}})[0];
    EXPECT_FLOAT_EQ(y.get(0), atMinusOne);
    EXPECT_FLOAT_EQ(y.get(1), atTwo);
    EXPECT_TRUE(std::isnan(y.get(2)) && std::isnan(y.get(3)));
  }
}

TEST_F(Reference, RecipesDifferInTheirLastBits) {
  constexpr float kAmax = 3.1f;
  const std::tuple<const char *, float, uint32_t> cases[] = {
      {"", 1 / (448 / kAmax), 0x7E},
      {"formula(divide)", kAmax / 448, 0x7E},
      {"formula(reciprocal)", kAmax / 448, 0x7E},
      {"inverse_max", kAmax * (1.0f / 448), 0x7E},
      {"formula(reciprocal) inverse_max", kAmax * (1.0f / 448), 0x7E},
      {"pow2", 0x1p-7f, 0x7C},
      {"formula(divide) scale_rounding(bf16)", 227 * 0x1p-15f, 0x7E},
      {"formula(divide) floor(14)", 0x1p-5f, 0x6C},
      {"pow2 cap(1.75)", 0x1p-8f, 0x7E}};
  for (auto [options, scale, code] : cases) {
    SCOPED_TRACE(options);
    defineOp(std::string("quantize %a block(1, all) ") + options, {"1x3xf32"},
             {"1x3xf8E4M3FN", "1x1xf32"});
    auto results = run({{kAmax, -kAmax, -0.0f}});
    EXPECT_EQ(bits(results[0]), (Bits{code, code | 0x80, 0x80}));
    EXPECT_EQ(results[1].get(0), scale);
  }
}

TEST_F(Reference, NaNAndInfStayInTheirBlocks) {
  defineOp("quantize %a block(1, 32)", {"3x2xbf16"},
           {"3x2xf8E4M3FN", "3x1xf32"});
  auto results = run({{1, NAN, INFINITY, -1, 7, 1.0625}});
  // 1.0625 * 64 lies halfway between 64 and 72.
  EXPECT_EQ(bits(results[0]), (Bits{0x7F, 0x7F, 0x7F, 0x80, 0x7E, 0x68}));
  EXPECT_TRUE(std::isnan(results[1].get(0)));
  EXPECT_EQ(results[1].get(1), INFINITY);
  EXPECT_EQ(results[1].get(2), 0x1p-6f);
}

TEST_F(Reference, EmptyBlocksHaveZeroCodesAndAPositiveScale) {
  defineOp("quantize %a block(128, 128)", {"256x256xbf16"},
           {"256x256xf8E4M3FN", "2x2xf32"});
  auto results = run({{1, 0}});
  constexpr float kEmpty = 1 / (448 / 1e-12f);
  EXPECT_EQ(values(results[1]), (Floats{1.0f / 448, kEmpty, kEmpty, kEmpty}));
  EXPECT_EQ(results[0].get(0), 448);
  EXPECT_EQ(llvm::count(bits(results[0]), 0u), 256 * 256 - 1);
}

TEST_F(Reference, StaticCastsSaturate) {
  const Floats inputs = {1024, -1024, NAN, -0.0f, INFINITY};
  defineOp("quantize_static %a, %b", {"5xf32", "1x1xf32"}, {"5xf8E4M3FN"});
  EXPECT_EQ(bits(run({inputs, {1}})[0]), (Bits{0x7E, 0xFE, 0x7F, 0x80, 0x7E}));
  EXPECT_EQ(run({{3e38}, {0.01}})[0].get(0), 448);
  defineOp("quantize_static %a, %b", {"5xf32", "1x1xf32"}, {"5xf8E5M2"});
  EXPECT_EQ(bits(run({inputs, {1}})[0]), (Bits{0x64, 0xE4, 0x7F, 0x80, 0x7B}));
}

TEST_F(Reference, StatedRoundingsAreKept) {
  define("%h = arith.truncf %a : tensor<1xf32> to tensor<1xbf16>"
         "%r = kernel.quantize_static %h, %b"
         "  : (tensor<1xbf16>, tensor<1x1xf32>) -> tensor<1xf8E4M3FN>",
         {"1xf32", "1x1xf32"}, {"1xf8E4M3FN"});
  EXPECT_EQ(run({{1.063}, {1}})[0].get(0), 1);

  define("%sum = arith.addf %a, %b : tensor<1x1xbf16>"
         "%r = kernel.rms_norm %sum eps(3)"
         "  : (tensor<1x1xbf16>) -> tensor<1x1xf32>",
         {"1x1xbf16", "1x1xbf16"}, {"1x1xf32"});
  EXPECT_EQ(run({{1}, {0x1p-8}})[0].get(0), 0.5);
}

TEST_F(Reference, NoRows) {
  defineOp("sum_rows %a", {"?x2xbf16"}, {"2xf32"});
  EXPECT_EQ(bits(run()[0]), (Bits{0, 0}));
  defineOp("quantize %a block(all, all) formula(divide) floor(448)",
           {"?x2xbf16"}, {"?x2xf8E4M3FN", "1x1xf32"});
  EXPECT_EQ(run()[1].get(0), 1);
  defineOp("matmul %a, %b", {"1x?xf16", "?x1xf16"}, {"1x1xf32"});
  EXPECT_EQ(run()[0].get(0), 0);
}

TEST_F(Reference, Products) {
  defineOp("matmul %a, %b", {"2x1x2xf16", "2x3xf16"}, {"2x1x3xf32"});
  EXPECT_EQ(values(run({{1, 2, 3, 4}, {1, 0, -1, 10, 100, 0}})[0]),
            (Floats{21, 200, -1, 43, 400, -3}));

  // K and N both end in a ragged block.
  defineOp("scaled_matmul %a scale(%b) block(1, 128), %c scale(%d) "
           "block(128, 128)",
           {"1x130xf8E4M3FN", "1x2xf32", "130x129xf8E5M2", "2x2xbf16"},
           {"1x129xf32"});
  Tensor y = run({{1}, {1, 1000}, {1}, {1, 2, 3, 4}})[0];
  EXPECT_EQ(y.get(127), 128 * 1 + 2 * 3000);
  EXPECT_EQ(y.get(128), 128 * 2 + 2 * 4000);
}

TEST_F(Reference, GatedMlpRoundsEachStep) {
  // The gate is 257, which bf16 rounds to 256.
  defineOp("gated_mlp %a, %b, %c, %d activation(relu)",
           {"1x2xbf16", "2x1xbf16", "2x1xbf16", "1x1xbf16"}, {"1x1xbf16"});
  EXPECT_EQ(run({{1}, {256, 1}, {200, 55}, {2}})[0].get(0), 256 * 255 * 2);
}

TEST_F(Reference, NormGradientsMatchDifferences) {
  const Tensor dy = runtime::makeRandom(ElementType::F32, {3, 8}, {7});
  for (bool centred : {false, true}) {
    std::string name = centred ? "layer_norm" : "rms_norm";
    std::string options =
        centred ? " eps(0.1)" : " eps(0.1) offset(1) group(4)";
    StringRef x = "3x8xf32", w = centred ? "8xf32" : "4xf32";
    SmallVector<StringRef> statistics(centred ? 2 : 1,
                                      centred ? "3xf32" : "3x2xf32");
    auto defineForward = [&] {
      SmallVector<StringRef> results{x};
      results.append(statistics);
      defineOp(Twine(name) + " %a, %b" + options, {x, w}, results);
    };

    defineForward();
    std::vector<Tensor> arguments{dy, call.arguments[0], call.arguments[1]};
    llvm::append_range(arguments, ArrayRef<Tensor>(run()).drop_front());
    SmallVector<StringRef> types{x, x, w};
    types.append(statistics);
    defineOp(Twine(name) + "_backward %a, %b, %c, %d" +
                 (centred ? ", %e" : "") + options,
             types, {x, w});
    call.arguments = arguments;
    std::vector<Tensor> gradients = run();

    defineForward();
    expectGradient(gradients[0], dy, 0);
    expectGradient(gradients[1], dy, 1);
  }
}

TEST_F(Reference, ActivationGradientsMatchDifferences) {
  const Floats gate = {-2.5, -0.3, 0.4, 1.1, 3}, up = {0.7, -3, 2.5, -1, 0.2};
  StringRef x = "5xf32";
  for (std::string kind : {"silu) alpha(1.702", "gelu_tanh", "gelu_erf", "relu",
                           "relu_squared", "sigmoid"}) {
    SCOPED_TRACE(kind);
    std::string options = " activation(" + kind + ") limit(2) up_offset(1)";
    defineOp("gated_act_backward %a, %b, %c" + options, {x, x, x}, {x, x});
    std::vector<Tensor> gradients = run({{1, -2, 0.5, 1.5}, gate, up});
    Tensor dy = call.arguments[0];
    defineOp("gated_act %a, %b" + options, {x, x}, {x});
    run({gate, up});
    expectGradient(gradients[0], dy, 0);
    expectGradient(gradients[1], dy, 1);
  }
}

TEST_F(Reference, Kinks) {
  StringRef x = "3xf32";
  defineOp("gated_act_backward %a, %b, %c activation(relu) limit(2)", {x, x, x},
           {x, x});
  auto results = run({{1}, {0, 2, 2.5}, {1, -2, 3}});
  EXPECT_EQ(values(results[0]), (Floats{0, -2, 0}));
  EXPECT_EQ(values(results[1]), (Floats{0, 2, 0}));
}

//===----------------------------------------------------------------------===//
// The checker
//===----------------------------------------------------------------------===//

TEST_F(Reference, ExactResultsAllowNoChangedBit) {
  defineOp("quantize %a block(1, 32)", {"2x2xbf16"},
           {"2x2xf8E4M3FN", "2x1xf32"});
  const std::vector<Tensor> right = run({{NAN, 1, 3, 0}});
  EXPECT_EQ(check(right).exact, 4);
  EXPECT_TRUE(check(right).passed());
  // A number for a NaN, the other NaN, the next code, and the other zero.
  for (auto [index, code] :
       {std::pair(0, 0x7E), {1, 0xFF}, {2, 0x7D}, {3, 0x80}}) {
    std::vector<Tensor> wrong = right;
    wrong[0].setBits(index, code);
    EXPECT_EQ(check(wrong).wrong, 1);
    EXPECT_EQ(check(wrong).worst.index,
              (std::vector<int64_t>{index / 2, index % 2}));
  }
}

TEST_F(Reference, ANormMayDifferOnlyNextToATie) {
  defineOp("rms_norm %a, %b eps(1e-6)", {"4x4096xbf16", "4096xf32"},
           {"4x4096xbf16"});
  std::vector<Tensor> results = run();
  EXPECT_GT(check(results).exact, 4 * 4096 * 0.995);
  EXPECT_LT(check(results).exact, 4 * 4096);

  // Another eps, and a rounding that the program does not state.
  for (StringRef options : {"eps(1e-4)", "eps(1e-6) round_before_weight"}) {
    defineOp("rms_norm %a, %b " + options.str(), {"4x4096xbf16", "4096xf32"},
             {"4x4096xbf16"});
    EXPECT_FALSE(check(results).passed()) << options.str();
  }
}

TEST_F(Reference, AResultIsJudgedFromTheOneThatFeedsIt) {
  load("!x = tensor<1x4xf32>\n"
       "func.func @f(%x: !x) -> (!x, !x) {"
       "  %y = math.exp %x : !x"
       "  %z = arith.negf %y : !x"
       "  return %y, %z : !x, !x }");
  std::vector<Tensor> results = run();
  results[0].setBits(0, results[0].getBits(0) + 1);
  EXPECT_TRUE(check(results, 0).passed());
  EXPECT_FALSE(check(results, 1).passed());
  results[1].set(0, -results[0].get(0));
  EXPECT_TRUE(check(results, 1).passed());
}

TEST_F(Reference, AProductThatDropsOneTermFails) {
  for (bool scaled : {false, true}) {
    if (scaled)
      defineOp("scaled_matmul %a scale(%b) block(1, 128), %c scale(%d) "
               "block(128, 128)",
               {"4x4096xf8E4M3FN", "4x32xf32", "4096x64xf8E4M3FN", "32x1xf32"},
               {"4x64xbf16"});
    else
      defineOp("matmul %a, %b", {"4x4096xbf16", "4096x64xbf16"}, {"4x64xbf16"});
    EXPECT_LT(check(run()).relativeBound, scaled ? 0.012 : 0.002);
    Tensor whole = call.arguments[0];
    for (int64_t row = 0; row < 4; ++row)
      call.arguments[0].set(row * 4096 + 4095, 0);
    std::vector<Tensor> results = run();
    call.arguments[0] = whole;
    EXPECT_FALSE(check(results).passed());
  }
}

TEST_F(Reference, OnlyASumNearTheLimitMayOverflowBetweenItsScales) {
  defineOp("scaled_matmul %a scale(%b) block(1, all), %c scale(%d) "
           "block(all, 1)",
           {"2x16xf8E4M3FN", "2x1xf32", "16x1xf8E4M3FN", "1x1xf32"},
           {"2x1xf32"});
  // The codes sum to 2^20, which the first row's scale alone takes to 2^128.
  std::vector<Tensor> results =
      run({{256}, {0x1p108f, 0x1p107f}, {256}, {0x1p-20f}});
  EXPECT_EQ(values(results[0]), (Floats{0x1p108f, 0x1p107f}));
  results[0].set(0, INFINITY);
  EXPECT_TRUE(check(results).passed());
  EXPECT_EQ(check(results).unbounded, 1);
  results[0].set(1, INFINITY);
  EXPECT_FALSE(check(results).passed());
}

TEST_F(Reference, AnInfiniteScaleNeedNotMeetAZeroCode) {
  defineOp("scaled_matmul %a scale(%b) block(1, all), %c scale(%d) "
           "block(all, 1)",
           {"2x16xf8E4M3FN", "2x1xf32", "16x1xf8E4M3FN", "1x1xf32"},
           {"2x1xf32"});
  // Scaling the first row's sum gives Inf, and scaling its codes gives NaN.
  std::vector<Tensor> results = run({{0, 1}, {INFINITY, NAN}, {1}, {1}});
  EXPECT_TRUE(std::isnan(results[0].get(0)));
  results[0].set(0, INFINITY);
  EXPECT_TRUE(check(results).passed());
  results[0].set(1, INFINITY);
  EXPECT_FALSE(check(results).passed());
}

TEST_F(Reference, AnOverflowMayOrMayNotMeetAnOppositeInfinity) {
  defineOp("sum_rows %a", {"3x2xf32"}, {"2xf32"});
  std::vector<Tensor> results = run({{-INFINITY, INFINITY, FLT_MAX}});
  EXPECT_EQ(values(results[0]), (Floats{-INFINITY, INFINITY}));
  EXPECT_TRUE(check(results).passed());
  results[0].set(0, NAN);
  EXPECT_TRUE(check(results).passed());
  results[0].set(1, NAN);
  EXPECT_FALSE(check(results).passed());
}

TEST_F(Reference, AFusedProductNeedNotOverflow) {
  defineOp("rms_norm_backward %a, %b, %c, %d",
           {"2x2xf32", "2x2xf32", "2xf32", "2xf32"}, {"2x2xf32", "2xf32"});
  // The first weight's terms are ±2^128: NaN apart, and Inf in a chain of FMAs.
  std::vector<Tensor> results =
      run({{0x1p127f, 1, -0x1p127f, 1}, {2}, {0}, {1}});
  EXPECT_TRUE(std::isnan(results[1].get(0)));
  results[1].set(0, INFINITY);
  EXPECT_TRUE(check(results, 1).passed());
  results[1].set(1, INFINITY);
  EXPECT_FALSE(check(results, 1).passed());
}

TEST_F(Reference, ArgumentsOfAnotherShapeAreRefused) {
  defineOp("sum_rows %a", {"3x2xbf16"}, {"2xf32"});
  call.arguments[0].reshape({2, 3});
  EXPECT_EQ(llvm::toString(reference::evaluate(call).takeError()),
            "expected a tensor of 3x2xbf16, not 2x3xbf16");
}

} // namespace
