//===- CheckTest.cpp - Planted faults that a check must find --------------===//
//
// Each fault is small enough to pass the bounds of the whole program, which a
// check would be left with if it did not look between the launches.
//
//===----------------------------------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/KernelOps.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Runner/Arguments.h"
#include "kiln/Runner/Backend.h"
#include "kiln/Runner/Cases.h"

#include <gtest/gtest.h>

using namespace kiln;
using reference::Comparison;
using reference::Outcome;

namespace {

const llvm::ExitOnError unwrap;

/// An example, shrunk, on random data in the simulator.
class Example {
public:
  Example(const std::string &file, std::vector<std::string> shapes,
          llvm::function_ref<void(mlir::ModuleOp)> plantFault = nullptr)
      : backend(unwrap(kiln::runner::Backend::openSimulator("sm_90a", 4, 0))) {
    mlir::DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    program = loadProgram(KILN_EXAMPLES "/" + file, context,
                          {.shapes = std::move(shapes)});
    fused = *kiln::runner::FusedProgram::get(*program, {});
    if (plantFault)
      plantFault(*fused.module);
    bundle = unwrap(backend.compile(*fused.module, {}));

    kiln::runner::ArgumentSource source;
    source.seed = 0;
    source.rows = 5;
    std::map<std::string, runtime::RandomOptions> seeded;
    call = fed =
        unwrap(source.makeCall(kernel::getEntries(*program).front(), seeded));
  }

  /// Makes the kernels, and not the reference, read one element as larger.
  void misread(size_t argument, float factor) {
    fed = call;
    runtime::Tensor &tensor = fed.arguments[argument];
    tensor.set(1, tensor.get(1) * factor);
  }

  /// The result's comparison, and then those of the workspace.
  std::vector<Comparison> check() {
    runtime::RunResult run =
        unwrap(backend.watch(*bundle, getTrace(), fed, {}));
    EXPECT_TRUE(unwrap(reference::check(call, run.results))[0].passed());
    return unwrap(getTrace().check(call, run));
  }

  /// What the GPU suite would say of the steps of a saved case.
  std::string checkSavedCase() {
    runtime::Case saved =
        kiln::runner::makeCase(call, "", unwrap(reference::expect(call)));
    unwrap(kiln::runner::addSteps(saved, call, getTrace()));
    return toString(saved.checkSteps(unwrap(runtime::Device::open()),
                                     unwrap(bundle->getEntry(saved.entry)),
                                     fed.arguments, {}));
  }

private:
  const kiln::runner::Trace &getTrace() const { return fused.traces.front(); }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> program;
  kiln::runner::FusedProgram fused;
  kiln::runner::Backend backend;
  std::optional<runtime::Bundle> bundle;
  reference::Call call, fed;
};

std::string findFailure(llvm::ArrayRef<Comparison> comparisons) {
  const auto *failed =
      llvm::find_if_not(comparisons, std::mem_fn(&Comparison::passed));
  return failed == comparisons.end() ? "" : failed->name;
}

TEST(Check, FindsOneWrongScaleOfTheFP8Block) {
  constexpr size_t kGateScales = 3, kDownScales = 7;
  Example block("fp8_mlp_block.mlir", {"x=?x512", "w_gate=512x768"});
  std::vector<Comparison> sound = block.check();
  EXPECT_EQ(sound[0].getOutcome(), Outcome::Ok);
  EXPECT_LT(sound[0].relativeBound, 0.015);
  EXPECT_EQ(block.checkSavedCase(), "");

  block.misread(kDownScales, 1.05F);
  EXPECT_EQ(findFailure(block.check()), "out0");
  EXPECT_TRUE(block.checkSavedCase().starts_with("step 2."));

  block.misread(kGateScales, 1.1F);
  std::vector<Comparison> early = block.check();
  EXPECT_TRUE(findFailure(early).starts_with("launch 2, "));
  EXPECT_EQ(early[0].getOutcome(), Outcome::Failed);
  EXPECT_TRUE(block.checkSavedCase().starts_with("step 1."));
}

TEST(Check, FindsOneWrongScaleOfOneExpert) {
  constexpr size_t kDownScales = 7;
  Example block("moe_block.mlir",
                {"gate=8x256x128", "logits=?x8", "router=256x8"});
  EXPECT_EQ(findFailure(block.check()), "");
  EXPECT_EQ(block.checkSavedCase(), "");

  block.misread(kDownScales, 1.03F);
  EXPECT_TRUE(findFailure(block.check()).starts_with("launch 4, "));
  EXPECT_TRUE(block.checkSavedCase().starts_with("step 3."));
}

TEST(Check, LetsOnlyANearTieGoEitherWay) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  auto program = loadProgram(llvm::MemoryBuffer::getMemBuffer(R"(
    !ids = tensor<1x2xi32>
    !p = tensor<1x2xf32>
    func.func @f(%logits: tensor<1x4xf32>, %b: tensor<4xf32>) -> !ids {
      %ids, %p = kernel.route %logits bias(%b) top(2) score(sigmoid)
          : (tensor<1x4xf32>, tensor<4xf32>) -> (!ids, !p)
      return %ids : !ids
    })"),
                             context);
  runtime::Tensor logits(ElementType::F32, {1, 4}), bias(ElementType::F32, 4);
  for (auto [i, logit] :
       llvm::enumerate(std::array{1.000001F, 3.0F, 1.0F, 0.99F}))
    logits.set(i, logit);
  reference::Call call{kernel::getEntries(*program).front(), {logits, bias}};
  auto passes = [&](int64_t first, int64_t second) {
    runtime::Tensor ids(ElementType::I32, {1, 2});
    ids.setBits(0, first);
    ids.setBits(1, second);
    return unwrap(reference::check(call, ids))[0].passed();
  };
  EXPECT_TRUE(passes(1, 0));
  EXPECT_TRUE(passes(1, 2));
  EXPECT_FALSE(passes(1, 3));
  EXPECT_FALSE(passes(0, 1));
  EXPECT_FALSE(passes(1, 1));
  EXPECT_FALSE(passes(1, 4));
}

TEST(Check, HoldsADecompositionToTheProgram) {
  std::vector<std::string> shapes{"x=?x256", "gate_proj=256x384"};
  EXPECT_EQ(findFailure(Example("models/qwen_fp8.mlir", shapes).check()), "");

  // The kernels then do just what the fused ops say, and the result is as good.
  Example otherRecipe("models/qwen_fp8.mlir", shapes, [](mlir::ModuleOp fused) {
    kernel::QuantizeOp last;
    fused.walk([&](kernel::QuantizeOp op) { last = op; });
    kernel::Recipe recipe = last.getRecipe();
    recipe.floor = 16;
    last.setRecipeAttr(kernel::RecipeAttr::get(fused.getContext(), recipe));
  });
  EXPECT_NE(findFailure(otherRecipe.check()).find("of kernel.gated_mlp"),
            std::string::npos);
}

} // namespace
