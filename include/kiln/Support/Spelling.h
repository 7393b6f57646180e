//===- Spelling.h - Answers to misspelt names -----------------------------===//

#ifndef KILN_SUPPORT_SPELLING_H
#define KILN_SUPPORT_SPELLING_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringRef.h"

#include <algorithm>
#include <string>

namespace kiln {

/// The valid name nearest to `word`, or an empty string if none is near.
inline llvm::StringRef findNearest(llvm::StringRef word,
                                   llvm::ArrayRef<llvm::StringRef> valid) {
  llvm::StringRef nearest;
  unsigned limit = std::clamp<size_t>(word.size() / 3, 1, 8) + 1;
  for (llvm::StringRef name : valid) {
    unsigned distance = word.edit_distance_insensitive(name, true, limit);
    if (distance < limit) {
      limit = distance;
      nearest = name;
    }
    if (limit == 0)
      break;
  }
  return nearest;
}

/// The end of a message about an unknown `word`: "did you mean 'x'? Valid: x,
/// y". A long list is cut short.
inline std::string suggest(llvm::StringRef word,
                           llvm::ArrayRef<llvm::StringRef> valid) {
  constexpr size_t kMostListed = 20;
  if (valid.empty())
    return "there are none";
  llvm::StringRef nearest = findNearest(word, valid);
  return (nearest.empty() ? "valid: "
                          : "did you mean '" + nearest.str() + "'? Valid: ") +
         llvm::join(valid.take_front(kMostListed), ", ") +
         (valid.size() > kMostListed ? ", ..." : "");
}

} // namespace kiln

#endif // KILN_SUPPORT_SPELLING_H
