//===- Binder.cpp - From a model's matrices to weights with sources -------===//

#include "Binder.h"

#include "kiln/Support/Spelling.h"

#include "llvm/Support/Endian.h"

#include <numeric>

using namespace llvm;
using kiln::runtime::Shape;
using kiln::runtime::StoredTensor;

namespace kiln::importer {

//===----------------------------------------------------------------------===//
// Names
//===----------------------------------------------------------------------===//

/// What comes before "layers.": in a text model, in one that has an image
/// encoder too, as stored and as loaded, and in one without a head.
constexpr StringRef kRoots[] = {"model.", "language_model.model.",
                                "model.language_model.", "language_model.", ""};

Binder::Binder(Checkpoint &checkpoint, const Quantization &quantization,
               const Options &options, ElementType type, bool isWrapped,
               Verdict &verdict)
    : checkpoint(checkpoint), quantization(quantization), options(options),
      type(type), verdict(verdict), root(kRoots[isWrapped]) {
  for (StringRef name : checkpoint.getNames())
    if (size_t end = name.find("layers.0."); end != StringRef::npos)
      if (const StringRef *found = find(kRoots, name.take_front(end));
          found != std::end(kRoots)) {
        root = *found;
        break;
      }
}

std::string Binder::getFullName(StringRef name) const {
  return name.consume_front("/") ? name.str()
                                 : (root + "layers.{layer}." + name).str();
}

std::string Binder::getPartName(StringRef weight, StringRef role) {
  if (role == "weight")
    return weight.str();
  if (weight.consume_back(".weight"))
    return (weight + "." + role).str();
  // A parameter that is no module's weight, as stacked experts are.
  role.consume_front("weight_");
  return (weight + "_" + role).str();
}

const StoredTensor *Binder::peek(StringRef name) const {
  return checkpoint.peek(expand(getFullName(name), layer));
}

std::string Binder::pickName(const Matrix &matrix, const Part &part) const {
  for (StringRef role : part.roles)
    if (std::string name = getPartName(matrix.name, role); peek(name))
      return name;
  return getPartName(matrix.name, part.roles.front());
}

void Binder::forEachTensor(
    StringRef name, int64_t count,
    function_ref<void(const std::string &, const StoredTensor &)> visit) {
  std::string pattern = getFullName(name);
  if (!checkpoint.hasTensors() || verdict.hasFailed())
    return;
  for (int64_t expert : seq(name.contains("{expert}") ? count : 1)) {
    std::string full = expand(pattern, layer, expert);
    if (const StoredTensor *tensor = checkpoint.take(full))
      visit(full, *tensor);
  }
}

//===----------------------------------------------------------------------===//
// Formats
//===----------------------------------------------------------------------===//

/// Tools spell the lists of modules that they left out in many ways, so the
/// tensors decide that where there are any.
const Format &Binder::getFormat(const Matrix &matrix) {
  const Format &plain = Format::getPlain();
  const StoredTensor *weight = peek(matrix.name);
  if (checkpoint.hasTensors()
          ? weight && is_contained(plain.codes.storedTypes, weight->type)
          : matrix.staysPlain)
    return plain;
  StringRef module = matrix.name;
  module.consume_back(".weight");
  std::vector<std::string> spellings;
  if (module.consume_front("/"))
    spellings = {module.str()};
  else
    for (StringRef prefix : kRoots)
      spellings.push_back(
          expand((prefix + "layers.{layer}." + module).str(), layer));
  return quantization.find(spellings, checkpoint.hasTensors());
}

const Cast *Binder::getCast(const Matrix &matrix) const {
  return matrix.staysPlain ? nullptr : findCast(options.quantize);
}

bool Binder::isStored(const Matrix &matrix) {
  return peek(matrix.name) ||
         any_of(quantization.formats, [&](const Format &format) {
           return peek(pickName(matrix, format.codes));
         });
}

std::pair<int64_t, int64_t> Binder::getBlock(const Matrix &matrix) {
  const Format &format = getFormat(matrix);
  const Cast *cast = getCast(matrix);
  return {std::max<int64_t>(cast ? cast->blockIn : format.blockIn, 1),
          std::max<int64_t>(cast ? cast->blockOut : format.blockOut, 1)};
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

static Shape dropOnes(Shape shape) {
  erase(shape, 1);
  return shape;
}

Source Binder::findSource(StringRef name, const Part &part, Shape shape,
                          int64_t count) {
  Source source;
  source.tensor = getFullName(name);
  source.packing = part.packing;
  source.change = part.change;
  source.stacked = count && !name.contains("{expert}");
  source.storedRows = shape.size() == 2 ? shape[0] : 1;
  StringRef ownType = getInfo(type).storedName;
  source.storedType =
      part.storedTypes.front() == "BF16" ? ownType : part.storedTypes.front();
  const StoredTensor *first = peek(name);
  // Stacked experts may share a single scale.
  if (first && product_of(shape) == 1 && product_of(first->shape) == 1)
    source.stacked = false;
  if (source.stacked)
    shape.insert(shape.begin(), count);
  source.storedShape = shape;

  auto fits = [&](const StoredTensor &tensor) {
    Shape stored = tensor.shape;
    // gpt-oss gives each block of codes a dimension.
    if (stored.size() == 4 && shape.size() == 3)
      stored[2] *= stored.pop_back_val();
    return dropOnes(stored) == dropOnes(shape) &&
           is_contained(part.storedTypes, tensor.type);
  };
  for (int64_t expert : seq(name.contains("{expert}") ? count : 1)) {
    if (!checkpoint.hasTensors() || verdict.hasFailed())
      break;
    std::string full = expand(source.tensor, layer, expert);
    const StoredTensor *tensor = checkpoint.take(full);
    if (!tensor) {
      StringRef nearest = findNearest(full, checkpoint.getUnused());
      verdict.refuse(
          "the config asks for a tensor '{0}', which the checkpoint "
          "lacks{1}",
          full,
          nearest.empty() ? "" : "; the nearest is '" + nearest.str() + "'");
    } else if (!fits(*tensor)) {
      verdict.refuse("tensor '{0}' is {1}, but the config asks for {2}", full,
                     describe(tensor->type, tensor->shape),
                     describe(join(part.storedTypes, " or "), shape));
    } else if (tensor->type != first->type || tensor->shape != first->shape) {
      verdict.refuse("tensor '{0}' is {1}, but that of expert 0 is {2}; the "
                     "experts of a layer must have one format",
                     full, describe(tensor->type, tensor->shape),
                     describe(first->type, first->shape));
    } else {
      source.storedType = tensor->type;
      source.storedShape = tensor->shape;
    }
  }
  source.type = part.type.value_or(
      findElementInfo(source.storedType, &ElementInfo::storedName)->type);
  // Bytes that stand for scales are exponents.
  if (source.type == ElementType::U8)
    source.type = ElementType::F8E8M0FNU;
  return source;
}

Source Binder::findPart(const Matrix &matrix, const Part &part, int64_t inputs,
                        int64_t outputs) {
  bool inputsFirst = part.inputsFirst.value_or(matrix.inputsFirst);
  Shape shape = inputsFirst ? Shape{inputs, outputs} : Shape{outputs, inputs};
  if (part.packing != Packing::None) {
    int64_t &packed = shape[part.packing != Packing::Rows];
    packed = divideCeil(packed, part.storedTypes.front() == "I32" ? 8 : 2);
  }
  Source source =
      findSource(pickName(matrix, part), part, shape, matrix.experts);
  source.transposed = !inputsFirst;
  return source;
}

Weight Binder::makeWeight(const Twine &argument, Source source, int64_t count,
                          int64_t rows, int64_t columns) const {
  Weight weight;
  weight.argument = argument.str();
  weight.type = source.type;
  weight.shape = {rows, columns};
  if (count) {
    weight.shape.insert(weight.shape.begin(), experts.count);
    weight.firstExpert = experts.start;
  }
  weight.source = std::move(source);
  return weight;
}

Weight Binder::bindVector(StringRef name, int64_t size, Range range,
                          StringRef argument, int64_t count) {
  Source source = findSource(name, Format::getPlain().codes, {size}, count);
  source.columns = {range.start, range.step};
  Weight weight = makeWeight(argument, source, count, 1, range.count);
  weight.type = type;
  if (!count)
    weight.shape = {range.count};
  return weight;
}

//===----------------------------------------------------------------------===//
// Scales
//===----------------------------------------------------------------------===//

/// The largest block that ops take and that never spans two of the stored
/// blocks, and which stored scale each of those has. A range that starts at 160
/// in blocks of 128 gets blocks of 32, with scales 1, 1, 1, 2, 2 and so on.
static std::pair<int64_t, Axis> cutBlocks(Range range, int64_t stored,
                                          bool isAlongInputs) {
  if (stored == kAll)
    return {kAll, {}};
  int64_t common = range.step == 1 ? std::gcd(range.start, stored) : 1;
  int64_t block = std::gcd<int64_t>(common, 128);
  if (block < 16 || (!isAlongInputs && block < 128))
    block = 1;
  if (block == stored)
    return {block, {range.start / block, range.step}};
  return {block, {range.start, range.step * block, stored}};
}

static Source takeFromCast(Source source, CastPart part) {
  source.castPart = part;
  source.rows = source.columns = {};
  return source;
}

void Binder::bindScales(Linear &linear, const Matrix &matrix, Range inputs,
                        Range outputs) {
  const Format &format = getFormat(matrix);
  const Cast *cast = getCast(matrix);
  int64_t storedIn = cast ? cast->blockIn : format.blockIn,
          storedOut = cast ? cast->blockOut : format.blockOut;
  auto [blockIn, rows] = cutBlocks(inputs, storedIn, true);
  auto [blockOut, columns] = cutBlocks(outputs, storedOut, false);
  linear.blockIn = blockIn;
  linear.blockOut = blockOut;

  const std::string &argument = linear.codes.argument;
  auto bindBlocks = [&](StringRef suffix, Source source) {
    source.rows = rows;
    source.columns = columns;
    Weight weight = makeWeight(argument + suffix, source, matrix.experts,
                               countBlocks(inputs.count, blockIn),
                               countBlocks(outputs.count, blockOut));
    weight.layout.columnMajor = weight.getRows() > 1 && weight.getColumns() > 1;
    return weight;
  };
  auto findBlocks = [&](const Part &part) {
    return findPart(matrix, part, countBlocks(matrix.inputs, storedIn),
                    countBlocks(matrix.outputs, storedOut));
  };
  auto bindGlobal = [&](const Source &source) {
    linear.global =
        makeWeight(argument + "_global", source, matrix.experts, 1, 1);
    linear.global->type = ElementType::F32;
  };

  if (cast) {
    const Source &plain = *linear.codes.source;
    linear.scales = bindBlocks("_scales", takeFromCast(plain, kCastScales));
    linear.scales->type = cast->getScaleType(plain.type);
    if (cast->globalRange)
      bindGlobal(takeFromCast(plain, kCastGlobal));
    return;
  }
  linear.scales = bindBlocks("_scales", findBlocks(format.scales));
  // The FP8 GEMMs fetch f32 scales fastest, and few need to be fetched.
  if (getInfo(linear.codes.type).isFP8() && !format.scales.type)
    linear.scales->type = ElementType::F32;
  if (format.global)
    bindGlobal(findPart(matrix, format.global, 1, 1));
  if (format.zeros) {
    linear.zeros = bindBlocks("_zeros", findBlocks(format.zeros));
    simplifyZeros(linear, matrix, format);
  }
  if (linear.codes.type == ElementType::U4)
    checkGroupOrder(matrix, storedIn);
}

/// GPTQ stores zero points even where they are all 8. Its version 1 stores each
/// less one, so a stored 15 needs more than four bits.
void Binder::simplifyZeros(Linear &linear, const Matrix &matrix,
                           const Format &format) {
  bool isLessOne = format.zeros.change == Change::PlusOne;
  if (!format.isSymmetric && !isLessOne)
    return;
  std::array<bool, 256> bytes = {};
  forEachTensor(pickName(matrix, format.zeros), matrix.experts,
                [&](const std::string &, const StoredTensor &tensor) {
                  for (uint8_t byte : readBytes(tensor, verdict))
                    bytes[byte] = true;
                });
  std::bitset<17> zeros;
  for (auto [byte, isThere] : enumerate(bytes))
    if (isThere)
      zeros.set(byte % 16 + isLessOne).set(byte / 16 + isLessOne);
  if (zeros[16])
    linear.zeros->type = ElementType::I8;
  if (format.isSymmetric && zeros.reset(8).none())
    linear.zeros.reset();
}

void Binder::checkGroupOrder(const Matrix &matrix, int64_t group) {
  auto check = [&](const std::string &name, const StoredTensor &tensor) {
    if (tensor.type != "I32" || tensor.shape != Shape{matrix.inputs})
      return verdict.refuse("tensor '{0}' is {1}, but the config asks for {2}",
                            name, describe(tensor.type, tensor.shape),
                            describe("I32", matrix.inputs));
    std::vector<uint8_t> bytes = readBytes(tensor, verdict);
    for (int64_t input : seq(matrix.inputs))
      if (int32_t stored = support::endian::read32le(&bytes[4 * input]),
          wanted = group == kAll ? 0 : input / group;
          stored != wanted)
        return verdict.refuse(
            "tensor '{0}' puts input {1} in group {2}, and not {3}: the groups "
            "are scattered, as desc_act or actorder leaves them. Kiln needs "
            "them "
            "in order; quantize without that, or with static groups",
            name, input, stored, wanted);
  };
  for (StringRef role : {"g_idx", "weight_g_idx"})
    forEachTensor(getPartName(matrix.name, role), matrix.experts, check);
  if (quantization.mayScatter && !peek(getPartName(matrix.name, "g_idx")) &&
      !peek(getPartName(matrix.name, "weight_g_idx")))
    verdict.refuse(
        "the config's desc_act or actorder says that groups are "
        "scattered, and there is no g_idx to show otherwise. Kiln "
        "needs them in order; quantize without that, or with static groups");
}

void Binder::bindActivations(Linear &linear, const Matrix &matrix, Range inputs,
                             StringRef format) {
  Activations &activations = linear.activations;
  auto isFast = [](int64_t block) { return block == kAll || block == 128; };
  if (activations.kind == Activations::Unquantized)
    return;
  if (options.weightsOnly || matrix.staysPlain) {
    activations = {};
  } else if (activations.kind == Activations::Other ||
             !getInfo(linear.codes.type).isFP8() ||
             !isFast(activations.block) || !isFast(linear.blockIn)) {
    activations = {};
    verdict.note(
        inputs.start % 128 && format == "FP8"
            ? "where this rank's inputs start inside a block of scales, "
              "its activations stay in 16 bits"
            : ("the checkpoint quantizes the activations of its " + format +
               " weights too; Kiln keeps those in 16 bits")
                  .str());
  }
  if (activations.kind != Activations::Static)
    return;
  Part part = {{"input_scale", "activation_scale"}, {"F32", "BF16", "F16"}};
  linear.inputScale =
      makeWeight(linear.codes.argument + "_input_scale",
                 findPart(matrix, part, 1, 1), matrix.experts, 1, 1);
  linear.inputScale->type = ElementType::F32;
  forEachTensor(pickName(matrix, part), matrix.experts,
                [&](const std::string &, const StoredTensor &tensor) {
                  append_range(linear.inputScaleBytes,
                               readBytes(tensor, verdict));
                });
}

//===----------------------------------------------------------------------===//
// Matrices
//===----------------------------------------------------------------------===//

/// Leaves a weight as it is unless its GEMM can decode it in the main loop.
static void arrange(Linear &linear) {
  if (linear.activations.kind != Activations::Unquantized ||
      linear.codes.getRows() % 16 || linear.blockIn % 16)
    return;
  linear.codes.layout = {
      .columnMajor = true, .pad = kSlabLines, .arranged = Arranged::Codes};
  for (std::optional<Weight> *part : {&linear.scales, &linear.zeros})
    if (*part && linear.blockOut == 1)
      (*part)->layout = {.columnMajor = true, .arranged = Arranged::Scales};
}

Linear Binder::bindLinear(const Matrix &matrix, Range inputs, Range outputs,
                          StringRef argument) {
  const Format &format = getFormat(matrix);
  const Cast *cast = getCast(matrix);
  Source source = findPart(matrix, format.codes, matrix.inputs, matrix.outputs);
  source.rows = {inputs.start, inputs.step};
  source.columns = {outputs.start, outputs.step};
  source.cast = cast ? cast->name : "";

  Linear linear;
  Weight &codes = linear.codes;
  codes =
      makeWeight(argument, source, matrix.experts, inputs.count, outputs.count);
  codes.type = cast ? cast->codes : format.scales ? source.type : type;
  codes.layout.columnMajor = true;
  // TMA takes lines of whole 16 bytes.
  if (int64_t unit = 128 / getInfo(codes.type).bits; inputs.count % unit)
    codes.layout.pad = unit;

  if (cast || format.scales) {
    bindScales(linear, matrix, inputs, outputs);
    linear.activations = cast ? cast->activations : format.activations;
    bindActivations(linear, matrix, inputs, cast ? "FP8" : format.name);
    if (options.arrange && type != ElementType::F32 && !matrix.staysPlain)
      arrange(linear);
  }
  if (matrix.hasBias)
    linear.bias =
        bindVector(getPartName(matrix.name, "bias"), matrix.outputs, outputs,
                   (argument + "_bias").str(), matrix.experts);
  return linear;
}

void Binder::checkLeftovers(const Model &model) {
  // Of attention, of its cache, of activations that stay in 16 bits, or only a
  // record of a shape.
  constexpr StringRef kHarmless[] = {
      ".inv_freq",          ".sinks",           ".q_scale",
      ".k_scale",           ".v_scale",         ".kv_scale",
      ".prob_scale",        ".weight_shape",    "input_scale",
      "input_global_scale", "activation_scale", ".output_scale"};
  for (StringRef full : checkpoint.getUnused()) {
    StringRef name = full;
    int64_t index = 0;
    if (!name.consume_front(root) || !name.consume_front("layers.") ||
        name.consumeInteger(10, index) || index >= model.layers ||
        any_of(kHarmless, [&](StringRef end) { return name.ends_with(end); }))
      continue;
    if (!model.family->attention &&
        (name.starts_with(".self_attn.") || name.starts_with(".linear_attn.") ||
         name.starts_with(".input_layernorm.")))
      continue;
    // Some quantizers give every matrix these, filled with zeros.
    const StoredTensor &tensor = *checkpoint.peek(full);
    if ((name.ends_with(".bias") || name.ends_with("_zero_point")) &&
        tensor.type != "I32" && tensor.byteSize <= 1 << 26 &&
        all_of(readBytes(tensor, verdict), [](uint8_t byte) { return !byte; }))
      continue;
    return verdict.refuse(
        "the checkpoint has a tensor '{0}', which a {1} layer "
        "with this config does not use; leaving it out might "
        "change the results",
        full, model.type);
  }
}

} // namespace kiln::importer
