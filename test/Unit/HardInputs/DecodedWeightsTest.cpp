//===- DecodedWeightsTest.cpp - Weights that a GEMM's main loop decodes ---===//

#include "Program.h"

#include <cfloat>
#include <cmath>

using namespace kiln::hard;
using kiln::ElementType;
using kiln::runtime::decode;
using kiln::runtime::encode;
using llvm::formatv;
using enum ElementType;

namespace {

struct Format {
  ElementType weight, code, scale;
  int64_t group;
  std::optional<ElementType> zero = {};
  bool hasGlobal = false;
};

/// Of a product with f32 results, in one launch.
struct Layer {
  Format format;
  int64_t k, n;
  bool isArranged = false;

  int64_t countGroups() const { return k / format.group; }

  std::string write(const char *schedule = "") const {
    auto type = [&](int64_t rows, ElementType element) {
      return formatv("tensor<{0}x{1}x{2}>", rows, n, getInfo(element).name)
          .str();
    };
    auto declare = [&](const std::string &of, const char *arranged) {
      return formatv("{0} {{kernel.layout = #kernel.layout<col_major{1}>}", of,
                     isArranged ? arranged : "")
          .str();
    };
    std::string codes = type(k, format.code);
    std::string scales = type(countGroups(), format.scale);
    std::string arguments = "%q: " + declare(codes, ", arranged_codes") +
                            ", %s: " + declare(scales, ", arranged_scales");
    std::string options, types = codes + ", " + scales;
    if (format.zero) {
      std::string zeros = type(countGroups(), *format.zero);
      arguments += ", %z: " + declare(zeros, ", arranged_scales");
      options += "zero(%z) ";
      types += ", " + zeros;
    }
    if (format.hasGlobal) {
      arguments += ", %g: tensor<1x1xf32>";
      options += "global(%g) ";
      types += ", tensor<1x1xf32>";
    }
    // In FP8, the product's own scales are 1.
    std::string product =
        formatv("kernel.matmul %x, %w {0} : (!x, !w)", schedule);
    if (format.weight == F8E4M3FN) {
      arguments += ", %one: !one";
      product = formatv("kernel.scaled_matmul %x scale(%one) block(all, all), "
                        "%w scale(%one) block(all, all) {0} {1} "
                        ": (!x, !one, !w, !one)",
                        isArranged ? "fast_accum" : "", schedule);
    }
    return formatv(R"(
      !one = tensor<1x1xf32>
      !x = tensor<?x{0}x{2}>
      !w = tensor<{0}x{1}x{2}>
      !y = tensor<?x{1}xf32>
      func.func @f(%x: !x, {3}) -> !y attributes {{kernel.max_launches = 1} {{
        %w = kernel.dequantize %q, %s {4}block({5}, 1) : ({6}) -> !w
        %y = {7} -> !y
        return %y : !y
      })",
                   k, n, getInfo(format.weight).name, arguments, options,
                   format.group, types, product);
  }
};

Tensor fill(ElementType type, int64_t rows, int64_t columns, float value) {
  return makeMatrix(type, rows, columns,
                    [&](int64_t, int64_t) { return value; });
}

TEST(DecodedWeights, WholeGroupsNeedNotBeWholeTiles) {
  for (bool isArranged : {false, true}) {
    Program program(Layer{{BF16, U4, BF16, 64}, 192, 96, isArranged}.write());
    Tensor scales = makeMatrix(BF16, 3, 96, [](int64_t group, int64_t) {
      return static_cast<float>(1 << group);
    });
    EXPECT_TRUE(sameBits(
        program
            .runAndSave({fill(BF16, 3, 192, 1), fill(U4, 192, 96, 9), scales})
            .results[0],
        fill(F32, 3, 96, 448)));
  }
}

/// Without the global scale, the sum would be beyond f16.
TEST(DecodedWeights, AGlobalScaleAppliesBeforeTheSum) {
  Format nvfp4 = {F16, F4E2M1FN, F8E4M3FN, 16, {}, /*hasGlobal=*/true};
  Program program(Layer{nvfp4, 32, 8}.write());
  EXPECT_TRUE(sameBits(
      program
          .runAndSave({fill(F16, 1, 32, 8), fill(F4E2M1FN, 32, 8, 6),
                       fill(F8E4M3FN, 2, 8, 448), fill(F32, 1, 1, 0x1p-10)})
          .results[0],
      fill(F32, 1, 8, 672)));
}

/// The stage goes on past K, where a code of 0 would mean −8·60000.
TEST(DecodedWeights, NothingBeyondKOverflows) {
  for (bool isArranged : {false, true}) {
    Program program(Layer{{F16, U4, F16, 96}, 96, 8, isArranged}.write());
    EXPECT_TRUE(
        sameBits(program
                     .runAndSave({fill(F16, 1, 96, 1), fill(U4, 96, 8, 9),
                                  fill(F16, 1, 8, 60000)})
                     .results[0],
                 fill(F32, 1, 8, 96 * 60000)));
  }
}

/// One of each class, as far as the type and the layout have it.
std::vector<float> listScales(ElementType type, bool isArranged) {
  if (type == F8E8M0FNU && isArranged)
    return {0x1p-116, 0x1p-20, 1, 0x1p17};
  if (type == F8E8M0FNU)
    return {0x1p-127, 0x1p-126, 0x1p-20, 1, 0x1p15, 0x1p127, NAN};
  if (type == BF16 && isArranged)
    return {0, 0x1p-110, 0x1.AAp-110, 0x1.FEp-7, -1.5, 0x1.FEp10, NAN};
  const kiln::ElementInfo &info = getInfo(type);
  std::vector<float> scales = {0,
                               decode(type, 1),
                               decode(type, (1 << info.mantissaBits) - 1),
                               0.0123,
                               -1.7,
                               static_cast<float>(info.largest),
                               NAN};
  if (info.nonFinite == kiln::NonFinite::NaNAndInfinity)
    scales.push_back(INFINITY);
  return scales;
}

/// The arguments after x, whose elements are given by their row and column.
class Weights {
public:
  using Bits = llvm::function_ref<uint64_t(int64_t, int64_t)>;

  Weights(const Layer &layer, Bits code, Bits scale, Bits zero,
          float global = 0.0731)
      : layer(layer), global(layer.format.hasGlobal ? global : 1) {
    auto add = [&](ElementType type, int64_t rows, Bits bits) {
      Tensor &tensor =
          tensors.emplace_back(type, llvm::ArrayRef<int64_t>{rows, layer.n});
      for (int64_t i = 0; i < rows * layer.n; ++i)
        tensor.setBits(i, bits(i / layer.n, i % layer.n) &
                              llvm::maxUIntN(getInfo(type).bits));
    };
    add(layer.format.code, layer.k, code);
    add(layer.format.scale, layer.countGroups(), scale);
    if (layer.format.zero)
      add(*layer.format.zero, layer.countGroups(), zero);
    if (layer.format.hasGlobal)
      tensors.push_back(fill(F32, 1, 1, global));
    if (layer.format.weight == F8E4M3FN)
      tensors.push_back(fill(F32, 1, 1, 1));
  }

  /// The formula of `dequantize`.
  float get(int64_t k, int64_t column) const {
    const Format &format = layer.format;
    int64_t block = k / format.group * layer.n + column;
    float zero = format.zero         ? tensors[2].get(block)
                 : format.code == U4 ? 8
                                     : 0;
    float scale = tensors[1].get(block) * global;
    if (format.weight == F8E4M3FN && std::isinf(scale))
      return NAN;
    float weight = (tensors[0].get(k * layer.n + column) - zero) * scale;
    return decode(format.weight, encode(format.weight, weight));
  }

  /// Row r of the result must be row `rows`(r) of the weights.
  void expectRows(Program &program, const Tensor &x,
                  llvm::function_ref<int64_t(int64_t)> rows) const {
    std::vector<Tensor> arguments = {x};
    llvm::append_range(arguments, tensors);
    Tensor y = program.runAndSave(arguments).results[0];
    for (int64_t i = 0; i < y.getNumElements(); ++i) {
      float expected = get(rows(i / layer.n), i % layer.n);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(y.get(i))
                                       : y.get(i) == expected)
          << "element " << i << " is " << y.get(i) << ", not " << expected;
    }
  }

private:
  Layer layer;
  float global;
  std::vector<Tensor> tensors;
};

void expectExactWeights(Format format, bool isArranged, const char *target) {
  constexpr int64_t k = 192, tokens = 16;
  std::vector<float> scales = listScales(format.scale, isArranged);
  int64_t codes = 1 << getInfo(format.code).bits;
  int64_t zeros = format.zero && codes == 16 ? 16 : 1;
  Layer layer = {format, k, codes * zeros * std::ssize(scales), isArranged};
  std::string text = layer.write("{kernel.schedule = #kernel.pipeline<tile = "
                                 "[16, 64], swapped = true, depth = 2>}");
  SCOPED_TRACE(target + text);
  Program program(text, /*fuse=*/true, target);

  // A column has one weight throughout, and x adds up to 1 with no zeros in it,
  // so that an infinite weight shows as it is.
  Weights classes(
      layer, [&](int64_t, int64_t n) { return n; },
      [&](int64_t, int64_t n) {
        return encode(format.scale, scales[n / codes / zeros]);
      },
      [&](int64_t, int64_t n) { return zeros > 1 ? n / codes : n * 37; });
  classes.expectRows(program,
                     makeMatrix(format.weight, 1, k,
                                [](int64_t, int64_t i) {
                                  return i < 128 ? 0x1p-8F : 0x1p-7F;
                                }),
                     [](int64_t) { return 0; });

  // Finite weights that all differ, of which each token picks one row.
  auto mix = [](int64_t row, int64_t n) {
    return static_cast<uint64_t>(row * 1009 + n + 1) * 0x9E3779B97F4A7C15 >> 40;
  };
  uint64_t finite = getInfo(format.code).isFP8() ? 0xBF : 0xFF;
  Weights places(
      layer, [&](int64_t row, int64_t n) { return mix(row, n) & finite; },
      [&](int64_t row, int64_t n) {
        return encode(format.scale, (1 + mix(row, n) % 251) / 64.0F);
      },
      mix);
  auto getRow = [](int64_t token) { return token * 37 % k; };
  places.expectRows(
      program,
      makeMatrix(format.weight, tokens, k,
                 [&](int64_t token, int64_t i) { return i == getRow(token); }),
      getRow);
}

constexpr Format kFormats[] = {
    {BF16, U4, BF16, 64},
    {BF16, U4, BF16, 32, U4},
    {F16, U4, F16, 96, U4},
    {BF16, U4, F32, 192, I8},
    {BF16, F4E2M1FN, F8E8M0FNU, 32},
    {F16, F4E2M1FN, F8E8M0FNU, 32},
    {BF16, F4E2M1FN, F8E4M3FN, 16, {}, /*hasGlobal=*/true},
    {BF16, F8E4M3FN, F8E8M0FNU, 32},
    {F16, F8E5M2, F16, 64},
    {BF16, I8, BF16, 192},
    {F16, I8, F16, 64, I8}};

TEST(DecodedWeights, EveryCodeMeetsEveryClassOfScale) {
  for (Format format : kFormats)
    for (bool isArranged : {false, true})
      expectExactWeights(format, isArranged, "sm_90a");
}

/// The first is also the format of checkpoints that are made for FP8.
constexpr Format kFormatsToFP8[] = {
    {F8E4M3FN, U4, F8E4M3FN, 64},
    {F8E4M3FN, U4, BF16, 96, {}, /*hasGlobal=*/true},
    {F8E4M3FN, U4, F16, 32, U4},
    {F8E4M3FN, F4E2M1FN, F8E8M0FNU, 32},
    {F8E4M3FN, F4E2M1FN, F8E4M3FN, 16, {}, /*hasGlobal=*/true}};

TEST(DecodedWeights, EveryCodeMeetsEveryClassOfScaleInFP8) {
  for (Format format : kFormatsToFP8)
    for (bool isArranged : {false, true})
      expectExactWeights(format, isArranged, "sm_90a");
  expectExactWeights(kFormatsToFP8[1], /*isArranged=*/true, "sm_89");
  expectExactWeights(kFormatsToFP8[3], /*isArranged=*/false, "sm_120a");
}

TEST(DecodedWeights, FP8ScalesAloneAreExactInBF16) {
  for (ElementType code : {U4, F4E2M1FN})
    expectExactWeights({BF16, code, F8E4M3FN, 16}, /*isArranged=*/true,
                       "sm_90a");
}

/// Arranged NVFP4 is decoded in 16 bits, although s·g has 24. Whether that
/// rounds right depends on the mantissas of s and g, and on both signs.
TEST(DecodedWeights, NVFP4RoundsOnceUnderAnyGlobalScale) {
  Layer layer = {{BF16, F4E2M1FN, F8E4M3FN, 16, {}, true}, 16, 256, true};
  Program program(layer.write("{kernel.schedule = #kernel.pipeline<tile = [8, "
                              "256], swapped = true, warpgroups = 2>}"));
  Tensor x = makeMatrix(BF16, 1, 16, [](int64_t, int64_t k) { return k == 0; });
  auto check = [&](float global) {
    SCOPED_TRACE(global);
    Weights(
        layer, [](int64_t, int64_t n) { return n; },
        [](int64_t, int64_t n) { return 0x38 + n / 16 % 8 + n / 128 * 0x80; },
        nullptr, global)
        .expectRows(program, x, [](int64_t) { return 0; });
  };
  // Sixteenths of bf16's last place, ties included, over both of 1.5's binades.
  for (int i = 0; i < 48; ++i)
    check(1 + static_cast<float>(i * 43 % 2048) / 2048);
  for (float global : {0.0F, -0x1.234p-100F, 0x1.FFFFFEp100F, NAN})
    check(global);
}

TEST(DecodedWeights, FP8IsDecodedInSoftwareOnAnA100) {
  expectExactWeights({BF16, F8E4M3FN, F32, 64}, /*isArranged=*/false, "sm_80");
  expectExactWeights({F16, F8E4M3FN, F16, 64}, /*isArranged=*/true, "sm_80");
  expectExactWeights({F16, F4E2M1FN, F8E4M3FN, 16, {}, /*hasGlobal=*/true},
                     /*isArranged=*/true, "sm_80");
}

} // namespace
