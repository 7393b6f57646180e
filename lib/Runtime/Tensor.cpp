//===- Tensor.cpp - Tensors in host memory --------------------------------===//

#include "kiln/Runtime/Tensor.h"

#include "kiln/Runtime/Random.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstring>
#include <unistd.h>

using namespace llvm;

namespace kiln::runtime {

static_assert(std::endian::native == std::endian::little,
              "tensors are stored as the GPU and safetensors store them");

/// The code of the largest finite value. Those above it are Inf and NaN.
static uint32_t getLargestCode(const ElementInfo &format) {
  uint32_t ones = (1u << (format.bits - 1)) - 1;
  return ones - (format.nonFinite == NonFinite::NaNAndInfinity
                     ? 1u << format.mantissaBits
                     : format.nonFinite == NonFinite::NaN);
}

float decode(ElementType type, uint64_t word) {
  auto bits = static_cast<uint32_t>(word);
  if (type == ElementType::F32)
    return std::bit_cast<float>(bits);
  if (type == ElementType::BF16)
    return std::bit_cast<float>(bits << 16);
  const ElementInfo &format = getInfo(type);
  if (format.kind == ElementKind::PowerOfTwo)
    return bits == 0xFF ? NAN : std::ldexp(1.0f, int(bits) - 127);
  if (format.isInteger())
    return format.kind == ElementKind::SignedInteger
               ? float(SignExtend64(word, format.bits))
               : float(bits);
  uint32_t signBit = 1u << (format.bits - 1);
  uint32_t code = bits & (signBit - 1);
  float value;
  if (code > getLargestCode(format)) {
    bool infinite = code == getLargestCode(format) + 1 &&
                    format.nonFinite == NonFinite::NaNAndInfinity;
    value = infinite ? INFINITY : NAN;
  } else {
    // Read as an f32, the code is off by the difference of the biases, also
    // when it is subnormal.
    value = std::bit_cast<float>(code << (23 - format.mantissaBits)) *
            std::bit_cast<float>(uint32_t(254 - format.exponentBias) << 23);
  }
  return bits & signBit ? -value : value;
}

static uint64_t encodeIndex(int bits, float value) {
  float limit = std::ldexp(1.0F, bits - 1);
  int64_t integer = std::isnan(value) ? 0
                    : value >= limit  ? maxIntN(bits)
                                      : std::llrint(std::max(value, -limit));
  return integer & maxUIntN(bits);
}

static uint32_t encodeInteger(const ElementInfo &format, float value) {
  double lowest =
      format.kind == ElementKind::SignedInteger ? -format.largest - 1 : 0;
  auto rounded =
      std::llrint(std::fmin(std::fmax(value, lowest), format.largest));
  return rounded & maskTrailingOnes<uint64_t>(format.bits);
}

/// The sign is dropped, and a tie goes up.
static uint32_t encodePowerOfTwo(float value) {
  if (std::isnan(value))
    return 0xFF;
  uint32_t magnitude = std::bit_cast<uint32_t>(std::fabs(value));
  return magnitude < 0x600000 ? 0
                              : std::min((magnitude + 0x400000) >> 23, 254u);
}

uint64_t encode(ElementType type, float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (type == ElementType::F32)
    return bits;
  const ElementInfo &format = getInfo(type);
  if (format.isIndex())
    return encodeIndex(format.bits, value);
  if (format.kind == ElementKind::PowerOfTwo)
    return encodePowerOfTwo(value);
  if (format.isInteger())
    return encodeInteger(format, value);
  uint32_t signBit = 1u << (format.bits - 1);
  if (std::isnan(value))
    return signBit - 1;
  uint32_t magnitude = bits & 0x7FFFFFFF;
  uint32_t rebias = 127 - format.exponentBias;
  int dropped = 23 - format.mantissaBits;
  uint32_t code;
  if (magnitude < (rebias + 1) << 23) {
    // Adding a number whose last place is the smallest subnormal rounds to it.
    uint32_t anchor = (rebias + 1 + dropped) << 23;
    code = std::bit_cast<uint32_t>(std::fabs(value) +
                                   std::bit_cast<float>(anchor)) -
           anchor;
  } else {
    uint32_t odd = (magnitude >> dropped) & 1;
    code = (magnitude - (rebias << 23) + (1u << (dropped - 1)) - 1 + odd) >>
           dropped;
  }
  uint32_t limit = getLargestCode(format) + (format.isFloat() ? 1 : 0);
  return std::min(code, limit) | (bits >> 31) * signBit;
}

std::string formatType(ArrayRef<int64_t> shape, ElementType type) {
  std::string text;
  for (int64_t size : shape)
    text += std::to_string(size) + "x";
  return text + getInfo(type).name.str();
}

Expected<int64_t> getByteSize(ArrayRef<int64_t> shape, ElementType type) {
  constexpr int64_t kLimit = int64_t(1) << 48;
  // An empty dimension counts as 1, so that no partial product overflows.
  int64_t bytes = getByteWidth(type);
  for (int64_t size : shape) {
    if (size < 0)
      return makeError("{0} has a negative size", formatType(shape, type));
    if (size > kLimit / bytes)
      return makeError("{0} is larger than the limit of 2^48 bytes",
                       formatType(shape, type));
    bytes *= std::max<int64_t>(size, 1);
  }
  return is_contained(shape, 0) ? 0 : bytes;
}

Tensor::Tensor(ElementType type, ArrayRef<int64_t> shape)
    : type(type), shape(shape), bytes(product_of(shape, getByteWidth(type))) {}

Expected<Tensor> Tensor::create(ElementType type, ArrayRef<int64_t> shape) {
  Expected<int64_t> size = getByteSize(shape, type);
  if (!size)
    return size.takeError();
  int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (*size > memory / 2)
    return makeError("{0} takes {1} MiB, which is more than half of this "
                     "machine's {2} MiB; use a smaller size",
                     runtime::formatType(shape, type), *size >> 20,
                     memory >> 20);
  return Tensor(type, shape);
}

uint64_t Tensor::getBits(int64_t index) const {
  int64_t width = getByteWidth(type);
  uint64_t bits = 0;
  for (int64_t byte = 0; byte < width; ++byte)
    bits |= uint64_t(bytes[index * width + byte]) << (8 * byte);
  return bits;
}

int64_t Tensor::getInteger(int64_t index) const {
  return SignExtend64(getBits(index), getInfo(type).bits);
}

void Tensor::setBits(int64_t index, uint64_t bits) {
  int64_t width = getByteWidth(type);
  for (int64_t byte = 0; byte < width; ++byte)
    bytes[index * width + byte] = bits >> (8 * byte);
}

Error Tensor::takeAsCodes(ElementType wanted) {
  const ElementInfo &info = getInfo(wanted);
  if (type != ElementType::U8 ||
      (info.bits >= 8 && info.kind != ElementKind::PowerOfTwo))
    return Error::success();
  auto wrong = find_if(bytes, [&](uint8_t byte) { return byte >> info.bits; });
  if (wrong != bytes.end())
    return makeError("element {0} is {1}, which is no code of {2}; a tensor "
                     "file holds one code to a byte, so unpack them",
                     wrong - bytes.begin(), unsigned(*wrong), info.name);
  type = wanted;
  return Error::success();
}

void Tensor::reshape(ArrayRef<int64_t> newShape) {
  assert(product_of(newShape) == getNumElements());
  shape = Shape(newShape);
}

Tensor Tensor::transposed() const {
  assert(shape.size() == 2);
  Tensor result(type, {shape[1], shape[0]});
  copyTransposed(result.bytes.data(), shape[0], bytes.data(), shape[1],
                 shape[0], shape[1], getByteWidth(type));
  return result;
}

void copyTransposed(uint8_t *to, int64_t toStride, const uint8_t *from,
                    int64_t fromStride, int64_t rows, int64_t columns,
                    int64_t width) {
  // A band of rows at a time keeps both sides in the cache.
  constexpr int64_t kBand = 64;
  auto copy = [&](auto element) {
    for (int64_t band = 0; band < rows && columns; band += kBand)
      for (int64_t column = 0; column < columns; ++column)
        for (int64_t row = band; row < std::min(rows, band + kBand); ++row)
          std::memcpy(to + (column * toStride + row) * sizeof element,
                      from + (row * fromStride + column) * sizeof element,
                      sizeof element);
  };
  if (width == 1)
    copy(uint8_t());
  else if (width == 2)
    copy(uint16_t());
  else if (width == 4)
    copy(uint32_t());
  else
    copy(uint64_t());
}

//===----------------------------------------------------------------------===//
// Random data, which is here so that `encode` inlines into its loop
//===----------------------------------------------------------------------===//

/// SplitMix64's finalizer.
static uint64_t mix(uint64_t state) {
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return state ^ (state >> 31);
}

/// Multiples of a prime that is larger than their count come round only once.
static uint64_t getDistinct(uint64_t index, const RandomOptions &options) {
  constexpr uint64_t kPrime = (uint64_t{1} << 31) - 1;
  auto count = std::clamp<uint64_t>(static_cast<uint64_t>(options.magnitude), 1,
                                    1 << 24);
  return index >= count || index % 8 == 3
             ? UINT64_MAX
             : (index + options.seed % count) * kPrime % count;
}

void fillRandom(MutableArrayRef<uint8_t> bytes, ElementType type,
                const RandomOptions &options) {
  size_t width = getByteWidth(type);
  const ElementInfo &info = getInfo(type);
  float magnitude =
      options.magnitude * (options.positive ? 1 : getSpread(type));
  auto zero = float(info.getDefaultZeroPoint());
  uint64_t state = mix(options.seed + 1);
  for (size_t offset = 0; offset + width <= bytes.size(); offset += width) {
    uint64_t random = mix(state += 0x9E3779B97F4A7C15);
    // A sum of three uniform numbers needs no libm, whose last bit differs
    // between machines.
    constexpr int kRange = 1 << 21, kHalf = kRange / 2;
    auto uniform = [&](int index) {
      return int(random >> (21 * index)) & (kRange - 1);
    };
    float value =
        options.positive
            ? 0.5f + float(uniform(0)) / kRange
            : float(uniform(0) + uniform(1) + uniform(2) - 3 * kHalf) / kHalf;
    // A power of two needs a wider range to take more than two values.
    if (info.kind == ElementKind::PowerOfTwo)
      value *= value;
    uint64_t bits =
        info.isIndex()
            ? random % std::max<uint64_t>(magnitude, 1)
            : encode(type, zero ? value * magnitude + zero : value * magnitude);
    if (options.distinct)
      bits = getDistinct(offset / width, options);
    if (options.halfZeros && random >> 63)
      bits = encode(type, zero);
    for (size_t byte = 0; byte < width; ++byte)
      bytes[offset + byte] = bits >> (8 * byte);
  }
}

Tensor makeRandom(ElementType type, ArrayRef<int64_t> shape,
                  const RandomOptions &options) {
  Tensor tensor(type, shape);
  fillRandom(tensor.getBytes(), type, options);
  return tensor;
}

} // namespace kiln::runtime
