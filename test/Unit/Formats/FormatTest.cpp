//===- FormatTest.cpp - Every code and every scale, against APFloat -------===//
//
// sm_80 converts every narrow type in software, and sm_90a all but FP8.
//
//===----------------------------------------------------------------------===//

#include "kiln/Frontend/Load.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Runner/Backend.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>
#include <cmath>
#include <gtest/gtest.h>

using kiln::getInfo;
using kiln::runtime::ElementType;
using kiln::runtime::Tensor;
using llvm::APFloat;
using llvm::formatv;
using llvm::StringRef;
using enum ElementType;

namespace {

const llvm::ExitOnError unwrap;

const llvm::fltSemantics &getSemantics(ElementType type) {
  switch (type) {
  case F16:
    return APFloat::IEEEhalf();
  case BF16:
    return APFloat::BFloat();
  case F8E4M3FN:
    return APFloat::Float8E4M3FN();
  case F8E5M2:
    return APFloat::Float8E5M2();
  case F4E2M1FN:
    return APFloat::Float4E2M1FN();
  case F8E8M0FNU:
    return APFloat::Float8E8M0FNU();
  default:
    return APFloat::IEEEsingle();
  }
}

float getValue(const Tensor &tensor, int64_t index) {
  ElementType type = tensor.getElementType();
  auto bits = static_cast<uint32_t>(tensor.getBits(index));
  if (getInfo(type).isInteger())
    return static_cast<int8_t>(bits);
  // APFloat would convert E8M0's NaN, which has no mantissa, to Inf.
  APFloat number(getSemantics(type), llvm::APInt(getInfo(type).bits, bits));
  return number.isNaN() ? NAN : number.convertToFloat();
}

float roundTo(ElementType type, float value) {
  APFloat number(value);
  bool losesInfo = false;
  number.convert(getSemantics(type), APFloat::rmNearestTiesToEven, &losesInfo);
  return number.convertToFloat();
}

Tensor makeBits(ElementType type, llvm::ArrayRef<int64_t> shape,
                llvm::function_ref<uint32_t(int64_t)> bits) {
  Tensor tensor(type, shape);
  for (int64_t i = 0; i < tensor.getNumElements(); ++i)
    tensor.setBits(i, bits(i) & llvm::maxUIntN(getInfo(type).bits));
  return tensor;
}

std::string getType(const Tensor &tensor) {
  return "tensor<" + tensor.formatType() + ">";
}

/// A function of one op on `arguments`, which are %a0, %a1 and so on.
struct Trial {
  std::string op;
  std::vector<Tensor> arguments;
  std::vector<std::string> resultTypes;
  /// Of each element of the first result.
  std::function<float(const Trial &, int64_t)> expected;

  std::string write(size_t number) const {
    std::vector<std::string> declared, types, results;
    for (auto [i, argument] : llvm::enumerate(arguments)) {
      types.push_back(getType(argument));
      declared.push_back(formatv("%a{0}: {1}", i, types.back()));
    }
    for (size_t i = 0; i < resultTypes.size(); ++i)
      results.push_back(formatv("%r{0}", i));
    return formatv("func.func @f{0}({1}) -> ({2}) {{\n {3} = kernel.{4} : "
                   "({5}) -> ({2})\n return {3} : {2}\n}\n",
                   number, llvm::join(declared, ", "),
                   llvm::join(resultTypes, ", "), llvm::join(results, ", "), op,
                   llvm::join(types, ", "));
  }

  testing::AssertionResult agrees(const Tensor &result) const {
    for (int64_t i = 0; i < result.getNumElements(); ++i)
      if (float got = getValue(result, i), wanted = expected(*this, i);
          std::isnan(wanted)
              ? !std::isnan(got)
              : std::bit_cast<uint32_t>(got) != std::bit_cast<uint32_t>(wanted))
        return testing::AssertionFailure()
               << "element " << i << ", from " << getValue(arguments[0], i)
               << ", is " << got << ", not " << wanted;
    return testing::AssertionSuccess();
  }
};

/// In the reference and in the simulator, whose other results must be equal.
void check(StringRef target, const std::vector<Trial> &trials) {
  mlir::DialectRegistry registry;
  kiln::registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  std::string text;
  for (auto [number, trial] : llvm::enumerate(trials))
    text += trial.write(number);
  auto module = kiln::loadProgram(
      llvm::MemoryBuffer::getMemBufferCopy(text, "f"), context);
  ASSERT_TRUE(module) << text;
  auto backend = unwrap(kiln::runner::Backend::openSimulator(target, 4, 0));
  kiln::BundleOptions options;
  options.targets = {target.str()};
  auto bundle = unwrap(backend.compile(*module, options));
  for (auto [number, trial] : llvm::enumerate(trials)) {
    SCOPED_TRACE(trial.write(number));
    kiln::reference::Call call{
        module->lookupSymbol<mlir::func::FuncOp>("f" + std::to_string(number)),
        trial.arguments};
    auto simulated = unwrap(backend.run(bundle, call, {})).results;
    auto specified = unwrap(kiln::reference::evaluate(call));
    EXPECT_TRUE(trial.agrees(specified[0]));
    EXPECT_TRUE(trial.agrees(simulated[0]));
    for (size_t i = 1; i < specified.size(); ++i)
      EXPECT_TRUE(simulated[i] == specified[i]) << "result " << i;
  }
}

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

/// Every byte, or 256 floats of both signs: zero, subnormals, the ends of the
/// normal range, Inf, NaN, and ordinary ones of many mantissas.
Tensor makeScales(ElementType type) {
  const kiln::ElementInfo &info = getInfo(type);
  return makeBits(type, {256, 1}, [&](int64_t i) -> uint32_t {
    if (info.bits == 8)
      return i;
    uint32_t one = 1U << info.mantissaBits, top = 2 * info.exponentBias + 1;
    const uint32_t exponents[] = {0,       1,           top / 2 - 9, top / 2,
                                  top - 5, top / 2 + 1, top - 1,     top};
    const uint32_t ends[] = {0, 1, one / 2, one - 1};
    int64_t kind = i / 16;
    return (i % 2) << (info.bits - 1) | exponents[i / 2 % 8] * one |
           (kind < 4 ? ends[kind] : i * 2654435761U % one);
  });
}

Trial decode(ElementType code, ElementType scale, ElementType result,
             std::optional<ElementType> zero = {},
             std::optional<float> global = {}) {
  int64_t codes = int64_t{1} << getInfo(code).bits;
  Trial trial = {"dequantize %a0, %a1",
                 {makeBits(code, {256, codes}, [](int64_t i) { return i; }),
                  makeScales(scale)},
                 {getType(Tensor(result, {256, codes}))},
                 {}};
  if (zero) {
    trial.op += " zero(%a2)";
    trial.arguments.push_back(
        makeBits(*zero, {256, 1}, [](int64_t i) { return i + i / 16; }));
  }
  if (global) {
    trial.op += formatv(" global(%a{0})", trial.arguments.size());
    trial.arguments.emplace_back(F32, llvm::ArrayRef<int64_t>{1, 1})
        .set(0, *global);
  }
  trial.op += " block(1, all)";
  trial.expected = [=](const Trial &self, int64_t i) {
    float z = zero         ? getValue(self.arguments[2], i / codes)
              : code == U4 ? 8
                           : 0;
    float s = getValue(self.arguments[1], i / codes) * global.value_or(1);
    return roundTo(result, (getValue(self.arguments[0], i) - z) * s);
  };
  return trial;
}

TEST(Dequantize, EveryCodeWithEveryScale) {
  std::vector<Trial> trials;
  for (ElementType code : {U4, I8, F4E2M1FN, F8E4M3FN, F8E5M2})
    for (ElementType scale : {F32, BF16, F16, F8E4M3FN, F8E8M0FNU})
      trials.push_back(decode(code, scale,
                              scale == F32 || scale == F8E8M0FNU ? F32
                              : scale == F16                     ? F16
                                                                 : BF16));
  trials.push_back(decode(U4, F16, F16, U4));
  trials.push_back(decode(U4, BF16, BF16, I8, 0.3F));
  trials.push_back(decode(I8, BF16, BF16, I8));
  // 6·448 would overflow f16 if it were rounded before the global scale.
  trials.push_back(decode(F4E2M1FN, F8E4M3FN, F16, {}, 0x1p-10F));
  trials.push_back(decode(F4E2M1FN, F8E4M3FN, BF16, {}, 1e-38F));
  check("sm_80", trials);
}

TEST(Dequantize, WithTheInstructionsForFP8) {
  check("sm_90a",
        {decode(F8E4M3FN, F8E8M0FNU, BF16), decode(F8E5M2, F8E4M3FN, F32),
         decode(F4E2M1FN, F8E4M3FN, BF16, {}, 0.3F)});
}

//===----------------------------------------------------------------------===//
// Encoding
//===----------------------------------------------------------------------===//

/// Every bf16 value but NaN. In f32, each is moved by the least step up or down
/// in two more copies, so that every tie has both its neighbours.
Tensor makeEveryValue(ElementType type) {
  return makeBits(type, {type == F32 ? 1536 : 512, 128}, [&](int64_t i) {
    uint32_t bits = (i << 16) + (i >> 16 == 2 ? -1 : i >> 16);
    bits = std::isnan(std::bit_cast<float>(bits)) ? 0 : bits;
    return type == F32 ? bits : bits >> 16;
  });
}

/// A floor and a cap of F make every scale 1.
Trial encode(ElementType from, ElementType code, ElementType scale,
             StringRef options) {
  float largest = code == U4   ? 7.5F
                  : code == I8 ? 127.5F
                               : static_cast<float>(getInfo(code).largest);
  Tensor x = makeEveryValue(from);
  return {formatv("quantize %a0 block(1, 32) floor({0}) cap({0}) {1}", largest,
                  options),
          {x},
          {getType(Tensor(code, x.getShape())),
           getType(Tensor(scale, {x.getShape()[0], 4}))},
          [=](const Trial &self, int64_t i) {
            float value = getValue(self.arguments[0], i);
            if (!getInfo(code).isInteger())
              return roundTo(code, std::clamp(value, -largest, largest));
            return std::rint(
                       std::clamp(value, -largest - 0.5F, largest - 0.5F)) +
                   (code == U4 ? 8.0F : 0.0F);
          }};
}

TEST(Quantize, EveryValueGetsTheNearestCode) {
  check("sm_80",
        {encode(BF16, F4E2M1FN, F8E8M0FNU, "pow2(floor)"),
         encode(F32, F4E2M1FN, F8E4M3FN, ""),
         encode(F32, U4, BF16, "formula(divide)"), encode(F32, I8, F32, ""),
         encode(F32, F8E4M3FN, F8E8M0FNU, "pow2"),
         encode(F32, F8E5M2, F32, "")});
}

/// Each row has one value of 16 bits for its amax, NaN and Inf included.
Trial findScale(ElementType code, StringRef rule,
                const std::function<int(double)> &getExponent) {
  Tensor x =
      makeBits(BF16, {32768, 2}, [](int64_t i) { return i / 2 | i << 15; });
  return {formatv("quantize %a0 block(1, all) {0}", rule),
          {x},
          {getType(Tensor(code, x.getShape())), "tensor<32768x1xf8E8M0FNU>"},
          [=](const Trial &self, int64_t i) {
            float value = getValue(self.arguments[0], i);
            auto largest = static_cast<float>(getInfo(code).largest);
            if (std::isnan(value))
              return code == F4E2M1FN ? largest : value;
            double size =
                std::clamp<double>(std::fabs(value), FLT_MIN, 0x1p128);
            value = std::ldexp(value, -std::max(getExponent(size), -127));
            return roundTo(code, std::clamp(value, -largest, largest));
          }};
}

TEST(Quantize, EveryMaximumGetsItsPowerOfTwo) {
  auto up = [](double largest) {
    return [=](double a) { return int(std::ceil(std::log2(a / largest))); };
  };
  auto down = [](int top, double threshold) {
    return [=](double a) {
      int exponent = std::ilogb(a);
      return exponent - top + (std::ldexp(a, -exponent) >= threshold);
    };
  };
  check("sm_90a", {findScale(F4E2M1FN, "pow2", up(6)),
                   findScale(F4E2M1FN, "pow2(floor)", down(2, 2)),
                   findScale(F4E2M1FN, "pow2(even)", down(2, 1.75)),
                   findScale(F8E4M3FN, "pow2", up(448)),
                   findScale(F8E4M3FN, "pow2(even)", down(8, 1.9375)),
                   findScale(F8E5M2, "pow2(even_e2m1)", down(15, 1.75))});
}

} // namespace
