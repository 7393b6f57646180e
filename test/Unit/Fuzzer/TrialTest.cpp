//===- TrialTest.cpp - Random programs find planted faults ----------------===//

#include "kiln/Fuzzer/Trial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <csignal>
#include <gtest/gtest.h>

using namespace mlir;
using namespace kiln::fuzzer;

static RandomProgram makeProgram(uint64_t seed, StringRef op) {
  std::string text =
      R"(func.func @pN(%a0: tensor<?x64xf32>, %a1: tensor<?x64xf32>) -> tensor<?x64xf32> {
    %e = math.atan %a0 : tensor<?x64xf32>
    %d = OP %e, %a1 : tensor<?x64xf32>
    %n = arith.negf %d : tensor<?x64xf32>
    return %n : tensor<?x64xf32>
  })";
  text.replace(text.find("pN"), 2, "p" + std::to_string(seed));
  text.replace(text.find("OP"), 2, op);
  return {seed, text, 5};
}

TEST(Trial, BlamesTheMiscompiledProgram) {
  TrialOptions options;
  options.prepare = [](ModuleOp programs) {
    programs.walk(
        [](arith::SubFOp op) { op->setOperands({op.getRhs(), op.getLhs()}); });
    return success();
  };
  std::vector<Verdict> verdicts = llvm::cantFail(tryPrograms(
      {makeProgram(1, "arith.addf"), makeProgram(2, "arith.subf")}, options));
  ASSERT_EQ(verdicts.size(), 2u);
  EXPECT_EQ(verdicts[0].failure, "");
  EXPECT_EQ(verdicts[0].elements, 5 * 64);
  EXPECT_EQ(verdicts[1].getKind(), "fused, wrong");
}

TEST(Trial, OutlivesTheCompiler) {
  TrialOptions options;
  options.prepare = [](ModuleOp) { return success(std::raise(SIGKILL)); };
  EXPECT_EQ(
      llvm::cantFail(tryPrograms(makeProgram(1, "arith.addf"), options))[0]
          .getKind(),
      "it crashed");
}

TEST(Reduce, KeepsOnlyWhatFails) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  RandomProgram small = reduceProgram(
      makeProgram(1, "arith.subf"), context, [](const RandomProgram &program) {
        return StringRef(program.text).contains("arith.subf");
      });
  StringRef text = small.text;
  EXPECT_TRUE(text.contains("arith.subf"));
  EXPECT_FALSE(text.contains("math.atan") || text.contains("arith.negf"));
  EXPECT_EQ(small.m, 1);
}
