//===- Program.h - A program in the simulator, and tensors for it ---------===//
//
// With KILN_CASES=FOLDER, the calls whose values are stated also become cases
// of the GPU suite, for KILN_CASES_TARGET or else for the stand-in driver.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TEST_UNIT_HARDINPUTS_PROGRAM_H
#define KILN_TEST_UNIT_HARDINPUTS_PROGRAM_H

#include "kiln/Frontend/Load.h"
#include "kiln/Pipelines/Pipelines.h"
#include "kiln/Runner/Backend.h"
#include "kiln/Runner/Cases.h"
#include "kiln/Runtime/Random.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <gtest/gtest.h>

namespace kiln::hard {

using runtime::RunOptions;
using runtime::RunResult;
using runtime::Tensor;

inline const llvm::ExitOnError unwrap;

/// A module whose entry is `@f`, compiled for the simulator.
class Program {
public:
  explicit Program(const std::string &text, bool fuse = true,
                   const char *target = "sm_90a")
      : backend(unwrap(runner::Backend::openSimulator(target, 4, 0))) {
    mlir::DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    module =
        loadProgram(llvm::MemoryBuffer::getMemBufferCopy(text, "f"), context);
    if (!module)
      unwrap(llvm::createStringError("cannot load:\n" + text));
    compilation.targets = {target};
    compilation.lowering.fuse = fuse;
    bundle = unwrap(backend.compile(*module, compilation));
  }

  /// m is the first argument's number of rows.
  RunResult run(std::vector<Tensor> arguments, RunOptions options = {}) {
    options.keepRaw = true;
    return unwrap(backend.run(*bundle, getCall(std::move(arguments)), options));
  }

  /// For a call whose results the test goes on to check. A card must
  /// give the same, within `tolerance`.
  RunResult runAndSave(const std::vector<Tensor> &arguments,
                       float tolerance = 0) {
    RunResult result = run(arguments);
    const char *folder = std::getenv("KILN_CASES");
    if (!folder)
      return result;
    static int cases = 0;
    std::string number = std::to_string(cases++);
    if (manifest.empty())
      saveBundle(folder, "bundle" + number);

    std::vector<reference::Expectation> expected;
    for (const Tensor &tensor : result.results) {
      expected.push_back({tensor, std::nullopt});
      if (tolerance > 0)
        expected.back()
            .bound.emplace(ElementType::F32, llvm::ArrayRef<int64_t>{1})
            .set(0, tolerance);
    }
    unwrap(runner::makeCase(getCall(arguments), manifest, expected)
               .write(compilation.directory + "/" + number +
                      runtime::kCaseSuffix.str()));
    return result;
  }

  runtime::Entry getEntry() const { return unwrap(bundle->getEntry("f")); }

private:
  reference::Call getCall(std::vector<Tensor> arguments) {
    int64_t m = arguments.front().getShape().end()[-2];
    return {module->lookupSymbol<mlir::func::FuncOp>("f"), std::move(arguments),
            m};
  }

  void saveBundle(const char *folder, const std::string &stem) {
    const testing::TestInfo *test =
        testing::UnitTest::GetInstance()->current_test_info();
    const char *target = std::getenv("KILN_CASES_TARGET");
    compilation.directory = llvm::formatv(
        "{0}/{1}.{2}", folder, test->test_suite_name(), test->name());
    compilation.stem = stem;
    compilation.targets = {target ? target : "sm_90a"};
    compilation.simulate = !target;
    compilation.emitShared = true;
    auto files = compileBundle(*module, compilation);
    if (mlir::failed(files))
      unwrap(
          llvm::createStringError("cannot compile " + compilation.directory));
    manifest = files->manifest;
    runner::trimBundle(manifest);
  }

  BundleOptions compilation;
  std::string manifest;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  runner::Backend backend;
  std::optional<runtime::Bundle> bundle;
};

inline Tensor makeMatrix(ElementType type, int64_t rows, int64_t columns,
                         llvm::function_ref<float(int64_t, int64_t)> element) {
  Tensor tensor(type, {rows, columns});
  for (int64_t i = 0; i < rows * columns; ++i)
    tensor.set(i, element(i / columns, i % columns));
  return tensor;
}

inline Tensor makeRow(ElementType type, llvm::ArrayRef<float> values) {
  return makeMatrix(type, 1, values.size(),
                    [&](int64_t, int64_t column) { return values[column]; });
}

inline Tensor makeRandom(llvm::ArrayRef<int64_t> shape, uint64_t seed = 1) {
  return runtime::makeRandom(ElementType::BF16, shape, {.seed = seed});
}

inline Tensor takeRows(const Tensor &matrix, int64_t first, int64_t count) {
  Tensor rows(matrix.getElementType(), {count, matrix.getShape()[1]});
  size_t rowBytes = rows.getBytes().size() / count;
  llvm::copy(matrix.getBytes().slice(first * rowBytes, count * rowBytes),
             rows.getBytes().begin());
  return rows;
}

inline testing::AssertionResult sameBits(const Tensor &got,
                                         const Tensor &expected) {
  if (got.formatType() != expected.formatType())
    return testing::AssertionFailure()
           << got.formatType() << ", expected " << expected.formatType();
  if (got == expected)
    return testing::AssertionSuccess();
  int64_t i = 0;
  while (got.getBits(i) == expected.getBits(i))
    ++i;
  return testing::AssertionFailure() << "element " << i << " is " << got.get(i)
                                     << ", expected " << expected.get(i);
}

} // namespace kiln::hard

#endif // KILN_TEST_UNIT_HARDINPUTS_PROGRAM_H
