//===- Names.h - A user's names as C identifiers and strings --------------===//

#ifndef KILN_LIB_TARGET_NAMES_H
#define KILN_LIB_TARGET_NAMES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

#include <string>
#include <vector>

namespace kiln::target {

/// Hands out identifiers that differ from each other, and that C, C++, their
/// libraries and the stub leave free.
class NameScope {
public:
  enum class Kind { Functions, Parameters };
  explicit NameScope(Kind kind) : kind(kind) {}

  /// `wanted` if it can be had, and else something close. The result with each
  /// of `suffixes` is taken as well; "" stands for the result itself.
  std::string claim(llvm::StringRef wanted,
                    llvm::ArrayRef<llvm::StringRef> suffixes = {""});

  /// As `claim`, but no name loses its spelling to one that had to change.
  std::vector<std::string> claimAll(llvm::ArrayRef<std::string> wanted,
                                    llvm::ArrayRef<llvm::StringRef> suffixes = {
                                        ""});

private:
  bool tryClaim(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> suffixes);

  Kind kind;
  llvm::StringSet<> taken;
  /// The last number that was added to each name.
  llvm::StringMap<unsigned> counters;
};

/// A C string literal of the start of `text`, which is for messages.
std::string quoteForC(llvm::StringRef text);

/// `text` with '_' for whatever could end or disturb a C comment.
std::string quoteForComment(llvm::StringRef text);

} // namespace kiln::target

#endif // KILN_LIB_TARGET_NAMES_H
