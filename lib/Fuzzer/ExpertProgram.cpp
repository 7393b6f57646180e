//===- ExpertProgram.cpp - Routers, and random functions over experts -----===//
//
// An expert's function is any random program that keeps rows apart, so it has
// every op and format that those have. As in RandomProgram.cpp, a statement
// rolls the dice at most once.
//
//===----------------------------------------------------------------------===//

#include "kiln/Fuzzer/RandomProgram.h"

#include "Batch.h"
#include "FunctionWriter.h"
#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using kiln::kernel::ExpertsOp;
using kiln::kernel::KernelDialect;
using llvm::formatv;

namespace kiln::fuzzer {

static bool isRowMatrix(Type type) {
  return ExpertsOp::isRows(type) && cast<ShapedType>(type).getRank() == 2;
}

/// Cuts a random entry down to its last matrix of rows. False if `experts`
/// cannot map what is left.
static bool makeMappable(func::FuncOp function) {
  Value result;
  for (Operation &op : function.front())
    for (Value value : op.getResults())
      if (isRowMatrix(value.getType()) &&
          hasElements(value.getType(), &ElementInfo::isFloat))
        result = value;
  if (!result)
    return false;
  returnOnly(function, result);
  if (failed(removeUnused(function)))
    return false;
  ArrayRef<Type> types = function.getArgumentTypes();
  auto isStatic = [](Type type) {
    return cast<ShapedType>(type).hasStaticShape();
  };
  int64_t rows = llvm::count_if(types, isRowMatrix);
  int64_t tensors = llvm::count_if(types, isStatic);
  return rows && tensors && rows + tensors == std::ssize(types) &&
         succeeded(verifyRowsApart(function, function));
}

static ValueType describe(Type type) {
  return {SmallVector<int64_t, 3>(cast<ShapedType>(type).getShape()),
          getInfo(type).name};
}

namespace {

/// A value of the entry.
struct Operand {
  std::string name;
  ValueType type;
};

class Generator {
public:
  Generator(uint64_t seed, const GeneratorOptions &options)
      : dice(seed), options(options), program{seed, ""} {
    context.getDiagEngine().registerHandler([](Diagnostic &) {});
  }

  RandomProgram run() {
    program.m = dice.pick<int64_t>({1, 1, 2, 3, 8, 9, 17, 33, 70, 130, 300});
    program.extraStride = dice.pick<int64_t>({0, 1, 8, 24});
    program.shift = dice.pick<int64_t>({0, 0, 0, 0, 1, 2});
    rows =
        dice.chance(options.percentDynamic) ? ShapedType::kDynamic : program.m;
    if (ShapedType::isDynamic(rows) && dice.chance(options.percentEmpty))
      program.m = 0;
    if (dice.chance(20))
      addRouter();
    else
      addExperts();

    auto join = [&](auto get) {
      return llvm::join(llvm::map_to_vector(returned, get), ", ");
    };
    program.text = formatv(
        "func.func @{0}(\n    {1})\n    -> ({2}) {{\n{3}  return {4} : "
        "{5}\n}\n{6}",
        program.getName(), llvm::join(arguments, ",\n    "),
        llvm::join(results, ",\n        "), body,
        join([](const Operand &value) { return value.name; }),
        join([](const Operand &value) { return value.type.str(); }), mapped);
    return program;
  }

private:
  //===--------------------------------------------------------------------===//
  // Text
  //===--------------------------------------------------------------------===//

  StringRef floatType() {
    return dice.pick<StringRef>({"bf16", "bf16", "f16", "f32", "f32"});
  }

  std::string anyLayout(bool columnMajorToo = true) {
    StringRef order =
        columnMajorToo && dice.chance(50) ? "col_major" : "row_major";
    StringRef leading = dice.pick<StringRef>({"", ", strided", ", pad = 3"});
    return dice.chance(70)
               ? ""
               : formatv("#kernel.layout<{0}{1}>", order, leading).str();
  }

  static std::string declare(const ValueType &type, StringRef layout) {
    return type.str() +
           (layout.empty() ? "" : " {kernel.layout = " + layout.str() + "}");
  }

  Operand addArgument(const ValueType &type, StringRef layout = "") {
    Operand value{"%a" + std::to_string(arguments.size()), type};
    arguments.push_back(value.name + ": " + declare(type, layout));
    return value;
  }

  void addResult(const Operand &value) {
    returned.push_back(value);
    results.push_back(
        declare(value.type, anyLayout(value.type.shape.size() == 2)));
  }

  /// Without a `signature`, the op ends in its function type.
  SmallVector<Operand> addOp(const std::string &syntax,
                             ArrayRef<Operand> operands,
                             ArrayRef<ValueType> types,
                             const std::string &signature = "") {
    SmallVector<Operand> made;
    SmallVector<std::string> names, from, to;
    for (const ValueType &type : types) {
      names.push_back("%v" + std::to_string(values++));
      to.push_back(type.str());
      made.push_back({names.back(), type});
    }
    for (const Operand &operand : operands)
      from.push_back(operand.type.str());
    body += formatv("  {0} = {1} : ", llvm::join(names, ", "), syntax);
    body += signature.empty()
                ? formatv("({0}) -> ({1})", llvm::join(from, ", "),
                          llvm::join(to, ", "))
                      .str()
                : signature;
    body += "\n";
    return made;
  }

  /// With a matrix, a row or a column.
  Operand addElementwise(const Operand &x) {
    ValueType type = dice.pick<ValueType>(
        {x.type, x.type.withColumns(1), {{x.type.columns()}, x.type.element}});
    Operand other = addArgument(type);
    if (type.shape != x.type.shape)
      other = addOp("kernel.broadcast " + other.name, other, x.type)[0];
    StringRef name = dice.pick<StringRef>({"addf", "mulf"});
    return addOp(formatv("arith.{0} {1}, {2}", name, x.name, other.name), {},
                 x.type, x.type.str())[0];
  }

  //===--------------------------------------------------------------------===//
  // Routing
  //===--------------------------------------------------------------------===//

  Operand addLogits(int64_t experts) {
    ValueType type{{rows, experts}, floatType()};
    if (!options.products || experts > 64 || dice.chance(80)) {
      Operand logits = addArgument(type, anyLayout());
      return dice.chance(25) ? addElementwise(logits) : logits;
    }
    Operand x = addArgument({{rows, 32}, "bf16"});
    StringRef element = dice.chance(75) ? "bf16" : "f32";
    Operand router =
        addArgument({{32, experts}, element}, "#kernel.layout<col_major>");
    return addOp(formatv("kernel.matmul {0}, {1}", x.name, router.name),
                 {x, router}, type)[0];
  }

  /// The ids and the weights.
  SmallVector<Operand> addRoute(int64_t experts, int64_t mostSlots) {
    SmallVector<Operand> operands = {addLogits(experts)};
    std::string syntax = "kernel.route " + operands[0].name;
    if (dice.chance(40)) {
      operands.push_back(addArgument({{experts}, floatType()}));
      syntax += formatv(" bias({0})", operands[1].name);
    }
    int64_t candidates = experts;
    if (int64_t groups = dice.pick({1, 2, 3, 4, 8, 8, 48});
        experts % groups == 0 && experts > groups && dice.chance(50)) {
      int64_t keep = 1 + dice.below(groups);
      candidates = experts / groups * keep;
      syntax += formatv(" groups({0}, {1})", groups, keep);
    }
    int64_t slots = 1 + dice.below(std::min(candidates, mostSlots));
    syntax += formatv(" top({0}) score({1})", slots,
                      dice.pick<const char *>(kernel::kScoreNames));
    syntax += dice.chance(60) ? " normalize" : "";
    syntax += dice.chance(30) ? " times(2.5)" : "";
    SmallVector<Operand> routed =
        addOp(syntax, operands,
              {{{rows, slots}, "i32"}, {{rows, slots}, floatType()}});
    if (dice.chance(25))
      routed[1] = addElementwise(routed[1]);
    return routed;
  }

  void addRouter() {
    int64_t experts = dice.pick(
        {1, 2, 7, 8, 32, 33, 60, 96, 128, 160, 256, 384, 896, 1023, 1024});
    SmallVector<Operand> routed =
        addRoute(experts, dice.chance(80) ? 10 : kernel::kMaxSlots);
    // Without the ids, a check could not tell which way a near tie went.
    addResult(routed[0]);
    if (dice.chance(90))
      addResult(routed[1]);
  }

  //===--------------------------------------------------------------------===//
  // Experts
  //===--------------------------------------------------------------------===//

  func::FuncOp findFunction() {
    GeneratorOptions dense = options;
    dense.percentDynamic = 100;
    dense.elements = std::min<int64_t>(options.elements, 8000);
    bool wantsProducts = options.products && dice.chance(75);
    while (true) {
      RandomProgram candidate = generateProgram(dice.below(INT32_MAX), dense);
      module = loadProgram(
          llvm::MemoryBuffer::getMemBuffer(candidate.text, "random"), context);
      if (!module)
        continue;
      func::FuncOp function = kernel::getEntries(*module).front();
      if (makeMappable(function) &&
          llvm::any_of(function.front(), multiplies) == wantsProducts)
        return function;
    }
  }

  /// An operand for an argument of the function, in that argument's layout.
  Operand addInput(func::FuncOp function, unsigned index, int64_t experts,
                   bool hasSlabs) {
    Type argument = function.getArgumentTypes()[index];
    ValueType type = describe(argument);
    bool isRows = ExpertsOp::isRows(argument);
    if (isRows)
      type.shape[0] = rows;
    if (!isRows || hasSlabs)
      type.shape.insert(type.shape.begin(), experts);
    std::string layout;
    if (Attribute own =
            function.getArgAttr(index, KernelDialect::kLayoutAttrName))
      llvm::raw_string_ostream(layout) << own;
    kernel::BufferLayout declared =
        kernel::getArgumentInfo(function, index).layout;
    if (declared.swizzled && type.shape.size() > 2)
      layout.clear();
    // A static number of rows may leave columns unaligned.
    else if (isRows && ShapedType::isStatic(rows) && declared.columnMajor)
      layout = "#kernel.layout<col_major, pad = 16>";
    if (!isRows || hasSlabs || !type.isFloats() || dice.chance(75))
      return addArgument(type, layout);
    Operand x = addArgument(type);
    return addOp(formatv("kernel.rms_norm {0} eps(1.0e-6)", x.name), x,
                 type)[0];
  }

  void addExperts() {
    func::FuncOp function = findFunction();
    int64_t experts = dice.pick({1, 2, 3, 4, 5, 8, 8, 16, 37});
    bool hasSlabs = dice.chance(25);
    if (hasSlabs)
      experts = std::min<int64_t>(experts, 5);

    SmallVector<Operand> operands;
    SmallVector<std::string> names;
    for (unsigned index : llvm::seq(function.getNumArguments())) {
      operands.push_back(addInput(function, index, experts, hasSlabs));
      names.push_back(operands.back().name);
    }
    function.setName(program.getName() + "_expert");
    function.setPrivate();
    function.removeArgAttrsAttr();
    llvm::raw_string_ostream stream(mapped);
    function.print(stream, OpPrintingFlags().useLocalScope());
    stream << "\n";

    std::string syntax = formatv("kernel.experts @{0}({1})", function.getName(),
                                 llvm::join(names, ", "));
    ValueType type = describe(function.getResultTypes()[0]);
    type.shape[0] = rows;
    if (hasSlabs) {
      operands.push_back(addArgument({{experts}, "i32"}));
      syntax += formatv(" counts({0})", operands.back().name);
      type.shape.insert(type.shape.begin(), experts);
      return addResult(addOp(syntax, operands, type)[0]);
    }

    int64_t first = dice.chance(25) ? dice.pick<int64_t>({1, experts}) : 0;
    llvm::append_range(operands, addChoices(first + experts));
    syntax += formatv(" ids({0}) weights({1}) first({2})",
                      operands.end()[-2].name, operands.back().name, first);
    type.element = dice.chance(80) ? type.element : floatType();
    Operand y = addOp(syntax, operands, type)[0];
    addResult(dice.chance(40) ? addElementwise(y) : y);
  }

  /// Ids and weights, for a GPU whose last expert is `end` - 1.
  SmallVector<Operand> addChoices(int64_t end) {
    int64_t mostSlots = program.m > 33 || dice.chance(90) ? 4 : 12;
    if (dice.chance(50))
      return addRoute(dice.chance(75) ? end : 2 * end, mostSlots);
    ValueType type{{rows, 1 + dice.below(mostSlots)},
                   dice.pick<StringRef>({"i32", "i64"})};
    Operand ids = addArgument(type, anyLayout());
    type.element = floatType();
    return {ids, addArgument(type, anyLayout())};
  }

  Dice dice;
  GeneratorOptions options;
  RandomProgram program;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  /// Holds the function that is mapped.
  OwningOpRef<ModuleOp> module;
  /// Of every tensor that has rows; may be a `?`.
  int64_t rows = 0;

  SmallVector<std::string> arguments, results;
  SmallVector<Operand> returned;
  std::string body, mapped;
  int values = 0;
};

} // namespace

RandomProgram generateExpertProgram(uint64_t seed,
                                    const GeneratorOptions &options) {
  return Generator(seed, options).run();
}

} // namespace kiln::fuzzer
