//===- Casts.cpp - The formats of --quantize ------------------------------===//

#include "Casts.h"

#include "kiln/Importer/Import.h"

using namespace llvm;

namespace kiln::importer {

using enum ElementType;

// clang-format off
constexpr Cast kCasts[] = {
  {"fp8",         F8E4M3FN, F32,          128, 128,  "", {Activations::Dynamic, 128}},
  {"fp8-channel", F8E4M3FN, F32,          1,   kAll, "", {Activations::Dynamic, kAll}},
  {"int4",        U4,       std::nullopt, 1,   128,  "formula(divide) round_steps"},
  {"int4-32",     U4,       std::nullopt, 1,   32,   "formula(divide) round_steps"},
  {"mxfp4",       F4E2M1FN, F8E8M0FNU,    1,   32,   "pow2(floor)"},
  {"mxfp8",       F8E4M3FN, F8E8M0FNU,    1,   32,   "pow2"},
  {"nvfp4",       F4E2M1FN, F8E4M3FN,     1,   16,   "formula(divide)", {}, 6 * 448},
};
// clang-format on

const Cast *findCast(StringRef name) {
  const Cast *cast =
      find_if(kCasts, [&](const Cast &cast) { return cast.name == name; });
  return cast == std::end(kCasts) ? nullptr : cast;
}

std::vector<StringRef> listCasts() {
  std::vector<StringRef> names;
  for (const Cast &cast : kCasts)
    names.push_back(cast.name);
  return names;
}

std::string formatBlock(int64_t rows, int64_t columns) {
  auto side = [](int64_t size) {
    return size == kAll ? "all" : std::to_string(size);
  };
  return "block(" + side(rows) + ", " + side(columns) + ")";
}

ElementType Cast::getScaleType(ElementType matrix) const {
  return scales.value_or(matrix == F16 ? F16 : BF16);
}

std::string Cast::writeProgram(const runtime::Tensor &matrix) const {
  ArrayRef<int64_t> shape = matrix.getShape();
  return formatv(
      "func.func @cast(%w: tensor<{0}>{4}) -> (tensor<{1}>, tensor<{2}>) {{\n"
      "  %q, %s = kernel.quantize %w {5} {3}\n"
      "      : (tensor<{0}>{6}) -> (tensor<{1}>, tensor<{2}>)\n"
      "  return %q, %s : tensor<{1}>, tensor<{2}>\n}\n",
      matrix.formatType(), runtime::formatType(shape, codes),
      runtime::formatType(
          {countBlocks(shape[0], blockOut), countBlocks(shape[1], blockIn)},
          getScaleType(matrix.getElementType())),
      formatBlock(blockOut, blockIn) + " " + options.str(),
      globalRange ? ", %g: tensor<1x1xf32>" : "",
      globalRange ? "global(%g)" : "", globalRange ? ", tensor<1x1xf32>" : "");
}

} // namespace kiln::importer
