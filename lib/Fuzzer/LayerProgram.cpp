//===- LayerProgram.cpp - Projections, their parts and what follows -------===//
//
// A tensor or a GEMM's result is cut into parts, each part takes a few steps of
// its own, and the parts are returned, joined or written to a cache. As in
// RandomProgram.cpp, a statement rolls the dice at most once.
//
//===----------------------------------------------------------------------===//

#include "kiln/Fuzzer/RandomProgram.h"

#include "FunctionWriter.h"
#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace kiln::fuzzer {
namespace {

using Variables = FunctionWriter::Variables;
using Widths = SmallVector<int64_t>;

class Generator {
public:
  Generator(uint64_t seed, const GeneratorOptions &options)
      : seed(seed), dice(seed), options(options) {}

  RandomProgram run() {
    bool projects = options.products && dice.chance(45);
    head = projects ? dice.pick({16, 64, 64, 96, 128, 128, 256})
                    : dice.pick({2, 6, 8, 32, 64, 80, 96, 128, 256});
    isInterleaved = dice.chance(25);
    Widths widths(isInterleaved ? dice.pick({2, 2, 2, 3, 4})
                                : 1 + dice.below(3));
    for (int64_t &width : widths)
      width =
          isInterleaved && widths[0] ? widths[0] : head * (1 + dice.below(3));
    chooseRows(llvm::sum_of(widths));

    Variables parts =
        projects ? project(widths) : cut(makeWhole(widths), widths);
    if (parts.size() > 1 && parts[0]->type.hasShapeOf(parts[1]->type) &&
        dice.chance(isInterleaved ? 80 : 30)) {
      parts[1] = add("kernel.gated_act $0, $1 activation(relu)",
                     {parts[0], parts[1]}, parts[0]->type);
      parts.erase(parts.begin());
    }
    for (Variable *&part : parts)
      for (int64_t steps = dice.below(3); steps > 0; --steps)
        part = step(part);
    finish(parts);

    RandomProgram program{seed, "", m, dice.pick<int64_t>({0, 1, 8, 24}),
                          dice.pick<int64_t>({0, 0, 0, 0, 1, 2})};
    program.text = writer.finish(program.getName(), dice);
    return program;
  }

private:
  void chooseRows(int64_t columns) {
    do
      m = dice.pick<int64_t>({1, 1, 2, 3, 8, 17, 33, 65, 130});
    while (m > 3 && m * columns > options.elements);
    bool isDynamic = dice.chance(options.percentDynamic);
    rows = {{isDynamic ? ShapedType::kDynamic : m, 1},
            dice.pick<StringRef>({"bf16", "bf16", "f16"})};
    if (isDynamic && dice.chance(options.percentEmpty))
      m = 0;
    if (dice.chance(20))
      rows.shape.insert(rows.shape.begin() + dice.below(2), 2);
  }

  Variable *add(const Twine &syntax, ArrayRef<Variable *> operands,
                const ValueType &type, StringRef signature = "") {
    return writer.addOp(syntax.str(), operands, type, signature)[0];
  }

  StringRef maybe(int percent, StringRef text) {
    return dice.chance(percent) ? text : "";
  }

  //===--------------------------------------------------------------------===//
  // Wholes and parts
  //===--------------------------------------------------------------------===//

  Variables cut(Variable *whole, ArrayRef<int64_t> widths) {
    return writer.addOp(isInterleaved ? "kernel.split $0 interleaved"
                                      : "kernel.split $0",
                        whole, llvm::map_to_vector(widths, [&](int64_t width) {
                          return whole->type.withColumns(width);
                        }));
  }

  Variable *join(ArrayRef<Variable *> parts) {
    std::string syntax = "kernel.concat ";
    int64_t width = 0;
    for (auto [i, part] : llvm::enumerate(parts)) {
      syntax += (i ? ", $" : "$") + std::to_string(i);
      width += part->type.columns();
    }
    return add(syntax, parts, parts[0]->type.withColumns(width));
  }

  Variable *makeWhole(ArrayRef<int64_t> widths) {
    int64_t total = llvm::sum_of(widths);
    ValueType type = dice.chance(20) ? rows.with("f32") : rows;
    if (dice.chance(75)) {
      Variable *whole = writer.addArgument(type.withColumns(total));
      return dice.chance(50) ? step(whole) : whole;
    }
    int64_t first = dice.chance(50) ? total / 2 : 1 + dice.below(total - 1);
    Variables halves;
    for (int64_t width : {first, total - first}) {
      Variable *half = writer.addArgument(type.withColumns(width));
      halves.push_back(dice.chance(40) ? addBroadcast(half) : half);
    }
    Variable *whole = join(halves);
    return dice.chance(60) ? step(whole) : whole;
  }

  //===--------------------------------------------------------------------===//
  // Projections
  //===--------------------------------------------------------------------===//

  enum class Format : uint8_t { Halves, Blocks, Channels, Decoded };

  Variable *addMatrix(const ValueType &type, bool isLeft) {
    Variable *matrix = writer.addArgument(type);
    matrix->isAligned = true;
    if (type.isCodes())
      matrix->columnMajor = !isLeft;
    return matrix;
  }

  /// A matrix of 16 bits, which may be decoded.
  Variable *addWeights(int64_t width) {
    ValueType type = {{depth, width}, rows.element};
    if (format != Format::Decoded)
      return addMatrix(type, false);
    Variable *codes = addMatrix(type.with("f8E4M3FN"), false);
    Variable *scales = writer.addArgument({{depth / 64, width}, "f32"});
    return add("kernel.dequantize $0, $1 block(64, 1)", {codes, scales}, type);
  }

  Variable *multiply(Variable *weights) {
    return add("kernel.matmul $0, $1", {lhs, weights},
               rows.withColumns(weights->type.columns()));
  }

  Variable *multiply(int64_t width) {
    if (!lhsScales)
      return multiply(addWeights(width));
    Variable *codes = addMatrix({{depth, width}, "f8E4M3FN"}, false);
    kernel::Block block = {128, 128};
    if (format == Format::Channels)
      block = {kernel::Block::kAll, 1};
    Variable *scales = writer.addArgument(
        {kernel::getScaleShape(codes->type.shape, block), "f32"});
    return add(format == Format::Blocks
                   ? "kernel.scaled_matmul $0 scale($1) block(1, 128), $2 "
                     "scale($3) block(128, 128)"
                   : "kernel.scaled_matmul $0 scale($1) block(1, all), $2 "
                     "scale($3) block(all, 1)",
               {lhs, lhsScales, codes, scales}, rows.withColumns(width));
  }

  /// The result is split, or the weight is, or there are several weights.
  Variables project(ArrayRef<int64_t> widths) {
    depth = dice.pick({64, 128, 256, 512});
    if (options.fp8 && dice.chance(60))
      format = dice.pick(
          {Format::Blocks, Format::Blocks, Format::Channels, Format::Decoded});
    bool isScaled = format == Format::Blocks || format == Format::Channels;
    lhs = addMatrix(
        rows.withColumns(depth).with(isScaled ? "f8E4M3FN" : rows.element),
        true);
    if (isScaled)
      lhsScales = writer.addArgument(rows.with("f32").withColumns(
          format == Format::Blocks ? kernel::countBlocks(depth, 128) : 1));

    int64_t total = llvm::sum_of(widths), roll = dice.below(100);
    Variables parts;
    if (roll < 20) {
      for (int64_t width : widths)
        parts.push_back(multiply(width));
      return parts;
    }
    if (roll < 40 && !isScaled) {
      for (Variable *weights : cut(addWeights(total), widths))
        parts.push_back(multiply(weights));
      return parts;
    }
    if (roll < 50 && !isScaled)
      for (int64_t width : widths)
        parts.push_back(addWeights(width));
    Variable *whole = parts.empty() ? multiply(total) : multiply(join(parts));
    return cut(dice.chance(40) ? addBroadcast(whole) : whole, widths);
  }

  //===--------------------------------------------------------------------===//
  // Steps
  //===--------------------------------------------------------------------===//

  /// One for each row. The same ones mostly serve all parts.
  Variable *getPlaces(Variable *&known) {
    if (known && dice.chance(80))
      return known;
    ValueType type = rows.with(dice.pick<StringRef>({"i32", "i64"}));
    type.shape.pop_back();
    return known = writer.addArgument(type);
  }

  Variable *addBroadcast(Variable *x) {
    ValueType from = x->type;
    for (int64_t &size : from.shape)
      if (dice.chance(&size == &from.shape.back() ? 20 : 65))
        size = 1;
    if (dice.chance(40))
      from.shape.erase(from.shape.begin());
    Variable *small = writer.addArgument(from);
    if (dice.chance(20))
      small = add("arith.negf $0", small, from, from.str());
    return add("arith.addf $0, $1",
               {x, add("kernel.broadcast $0", small, x->type)}, x->type,
               x->type.str());
  }

  Variable *addRope(Variable *x) {
    int64_t rotated = dice.pick<int64_t>(
        {head, head, head, head / 2, head / 4, 3 * head / 4, 2});
    StringRef element = dice.chance(70) ? rows.element : "f32";
    Variable *table = writer.addArgument(
        {{11, std::max<int64_t>(rotated / 2 * 2, 2)}, element});
    std::string syntax = formatv("kernel.rope $0, $1, $2 head({0})", head);
    syntax += maybe(35, " interleaved");
    syntax += maybe(40, " round_products");
    return add(syntax, {x, table, getPlaces(positions)}, x->type);
  }

  Variable *step(Variable *x) {
    int64_t roll = dice.below(100);
    if (roll < 40)
      return addRope(x);
    if (roll < 60)
      return add(formatv("kernel.rms_norm $0, $1 eps(1.0e-6) group({0})", head),
                 {x, writer.addArgument({{head}, rows.element})}, x->type);
    if (roll < 66)
      return add("kernel.rms_norm $0 eps(1.0e-6)", x, x->type);
    if (roll < 82)
      return addBroadcast(x);
    std::string kind = formatv(
        " kind({0})", dice.pick<const char *>(kernel::kActivationNames));
    if (roll < 94 || !options.training)
      return add("kernel.activation $0" + kind, x, x->type);
    return add("kernel.activation_backward $0, $1" + kind,
               {x, writer.addArgument(x->type)}, x->type);
  }

  //===--------------------------------------------------------------------===//
  // Ends
  //===--------------------------------------------------------------------===//

  void writeToCache(Variables parts) {
    bool headsFirst = dice.chance(40);
    if (options.fp8 && dice.chance(30))
      for (Variable *&part : parts)
        part = add("kernel.quantize_static $0, $1",
                   {part, writer.addArgument({{1, 1}, "f32"})},
                   part->type.with("f8E4M3FN"));
    int64_t tokens = dice.pick({1, 3, 4});
    int64_t heads = parts[0]->type.columns() / head;
    ValueType type = {{m / tokens + 1, headsFirst ? heads : tokens,
                       headsFirst ? tokens : heads, head},
                      parts[0]->type.element};
    std::string syntax = "kernel.cache_write $0, $1, $2";
    if (parts.size() == 2) {
      type.shape.insert(type.shape.begin() + 1, 2);
      syntax += ", $3";
    }
    Variable *cache = parts.emplace_back(writer.addArgument(type));
    parts.push_back(getPlaces(slots));
    add(syntax + (headsFirst ? " heads_first" : ""), parts, type)->cache =
        cache;
    cache->cache = cache;
  }

  void finish(Variables parts) {
    if (dice.chance(25)) {
      Variable *whole = join(parts);
      parts = {dice.chance(50) ? step(whole) : whole};
    }
    while (!parts.empty()) {
      Variable *part = parts.pop_back_val();
      int64_t roll = dice.below(100);
      if (roll < 15 && !parts.empty() &&
          parts.back()->type.hasShapeOf(part->type)) {
        writeToCache({parts.pop_back_val(), part});
      } else if (roll < 40) {
        writeToCache({part});
      } else if (roll < 60 && options.fp8) {
        int64_t group = dice.pick({32, 128});
        writer.addOp(formatv("kernel.quantize $0 block(1, {0})", group).str(),
                     part,
                     {part->type.with("f8E4M3FN"),
                      part->type.with("f32").withColumns(
                          kernel::countBlocks(part->type.columns(), group))});
      } else if (roll < 66 && part->type.shape.size() == 2) {
        add("kernel.transpose $0", part,
            {{part->type.columns(), part->type.shape[0]}, part->type.element});
      }
    }
  }

  uint64_t seed;
  Dice dice;
  GeneratorOptions options;
  FunctionWriter writer;
  /// Every activation has these rows.
  ValueType rows;
  int64_t m = 0, head = 0, depth = 0;
  bool isInterleaved = false;
  Format format = Format::Halves;
  Variable *lhs = nullptr, *lhsScales = nullptr;
  Variable *positions = nullptr, *slots = nullptr;
};

} // namespace

RandomProgram generateLayerProgram(uint64_t seed,
                                   const GeneratorOptions &options) {
  return Generator(seed, options).run();
}

} // namespace kiln::fuzzer
