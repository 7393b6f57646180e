//===- Matcher.cpp - A config's patterns of module names ------------------===//

#include "Format.h"

#include "llvm/Support/GlobPattern.h"

#include <regex>

using namespace llvm;

namespace kiln::importer {

/// std::regex recurses on a pattern's parts.
constexpr size_t kLongestPattern = 4096;

/// Python's \d and (?!...) are ECMAScript's too, but llvm::Regex lacks them.
/// std::regex reports a bad pattern only by throwing.
static std::optional<std::regex> compile(StringRef pattern) {
  try {
    return std::regex(pattern.str());
  } catch (const std::regex_error &) {
    return std::nullopt;
  }
}

static Matcher matchPattern(StringRef pattern, Settings &settings,
                            StringRef key) {
  auto refuse = [&](const Twine &reason) -> Matcher {
    settings.reject(key,
                    "its pattern '" + pattern.take_front(100) + "' " + reason);
    return [](StringRef) { return false; };
  };
  if (pattern.size() > kLongestPattern)
    return refuse("is past the limit of " + Twine(kLongestPattern) + " bytes");

  if (pattern.starts_with("re:")) {
    std::optional<std::regex> regex = compile(pattern.drop_front(3));
    if (!regex)
      return refuse("is not a regular expression that Kiln can read");
    return [regex = std::move(*regex)](StringRef module) {
      return std::regex_search(module.begin(), module.end(), regex,
                               std::regex_constants::match_continuous);
    };
  }

  // GlobPattern points into its text.
  auto text = std::make_shared<std::string>(pattern);
  Expected<GlobPattern> glob = GlobPattern::create(*text);
  if (!glob)
    return refuse("is damaged: " + toString(glob.takeError()));
  return [text, glob = std::move(*glob)](StringRef module) {
    while (!glob.match(module) && module.contains('.'))
      module = module.rsplit('.').first;
    return glob.match(module);
  };
}

Matcher makeMatcher(ArrayRef<std::string> patterns, Settings &settings,
                    StringRef key) {
  // There may be a name for every expert.
  auto names = std::make_shared<StringSet<>>();
  std::vector<Matcher> others;
  for (StringRef pattern : patterns)
    if (pattern.starts_with("re:") || pattern.contains('*'))
      others.push_back(matchPattern(pattern, settings, key));
    else
      names->insert(pattern);
  return [names, others](StringRef module) {
    for (StringRef tail = module; !tail.empty(); tail = tail.split('.').second)
      for (StringRef run = tail;; run = run.rsplit('.').first) {
        if (names->contains(run))
          return true;
        if (!run.contains('.'))
          break;
      }
    return any_of(others,
                  [&](const Matcher &covers) { return covers(module); });
  };
}

} // namespace kiln::importer
