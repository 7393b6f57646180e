//===- Spelling.h - Answers to misspelt names -----------------------------===//

#ifndef KILN_SUPPORT_SPELLING_H
#define KILN_SUPPORT_SPELLING_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringRef.h"

#include <algorithm>
#include <string>
#include <vector>

namespace kiln {

/// The valid name nearest to `word`, or an empty string if none is near.
inline llvm::StringRef findNearest(llvm::StringRef word,
                                   llvm::ArrayRef<llvm::StringRef> valid) {
  // The distance takes time that is quadratic in the length.
  constexpr size_t kLongest = 256;
  if (word.size() > kLongest)
    return {};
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
/// y". A long list is cut short. `names` is any range of strings.
template <typename Range = llvm::ArrayRef<llvm::StringRef>>
std::string suggest(llvm::StringRef word, const Range &names) {
  constexpr size_t kMostListed = 20;
  std::vector<llvm::StringRef> all(std::begin(names), std::end(names));
  llvm::ArrayRef<llvm::StringRef> valid = all;
  if (valid.empty())
    return "there are none";
  llvm::StringRef nearest = findNearest(word, valid);
  // A checkpoint's names are paths, of which people give the end.
  if (valid.size() > kMostListed)
    for (llvm::StringRef name : valid)
      if (nearest.empty() && name.contains(word))
        nearest = name;
  return (nearest.empty() ? "valid: "
                          : "did you mean '" + nearest.str() + "'? Valid: ") +
         llvm::join(valid.take_front(kMostListed), ", ") +
         (valid.size() > kMostListed ? ", ..." : "");
}

} // namespace kiln

#endif // KILN_SUPPORT_SPELLING_H
