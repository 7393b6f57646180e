//===- Expect.h - Checks on llvm::Error for the runtime's tests -----------===//

#ifndef KILN_TEST_UNIT_RUNTIME_EXPECT_H
#define KILN_TEST_UNIT_RUNTIME_EXPECT_H

#include "llvm/Support/Error.h"
#include "gtest/gtest.h"

/// Ends the tests with the reason if there is no value.
inline const llvm::ExitOnError must("unexpected error: ");

inline testing::AssertionResult failsWith(llvm::Error error,
                                          llvm::StringRef words) {
  std::string message = error ? toString(std::move(error)) : "no error";
  if (llvm::StringRef(message).contains(words))
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "expected \"" << words.str() << "\" in: " << message;
}

template <typename T>
testing::AssertionResult failsWith(llvm::Expected<T> value,
                                   llvm::StringRef words) {
  return failsWith(value.takeError(), words);
}

#endif // KILN_TEST_UNIT_RUNTIME_EXPECT_H
