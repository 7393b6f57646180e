//===- Names.cpp - A user's names as C identifiers and strings ------------===//

#include "Names.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace kiln::target;

/// Longer names are cut, since a kernel's is also part of a file name.
static constexpr size_t kMaxNameLength = 120;

static StringSet<> splitWords(StringRef text) {
  return StringSet<>(llvm::from_range, split(text, ' '));
}

/// Keywords, and the macros and types of the headers around a stub.
static bool isReservedEverywhere(StringRef name) {
  static const StringSet<> words = splitWords(
      "alignas alignof and and_eq asm auto bitand bitor bool break case catch "
      "char class co_await co_return co_yield compl concept const const_cast "
      "consteval constexpr constinit continue decltype default delete do "
      "double dynamic_cast else enum explicit export extern false float for "
      "friend goto if inline int long mutable namespace new noexcept not "
      "not_eq nullptr operator or or_eq private protected public register "
      "reinterpret_cast requires restrict return short signed sizeof static "
      "static_assert static_cast struct switch template this thread_local "
      "throw true try typedef typeid typename typeof typeof_unqual union "
      "unsigned using virtual void volatile wchar_t while xor xor_eq "
      "char8_t char16_t char32_t size_t "
      "BUFSIZ CSIGNAL EOF FILE I INFINITY NAN NULL L_ctermid L_cuserid "
      "L_tmpnam "
      "P_tmpdir complex errno linux noreturn sched_priority stderr stdin "
      "stdout unix kiln_launch kiln_status");
  static const Regex patterns(
      "^u?int[0-9]+_t$|^[A-Z0-9_]+_(MAX|MIN|WIDTH|C)$|"
      "^(ADJ|CLOCKS?|CLONE|CPU|DL|DLFO|KILN|LM_ID|MOD|PTHREAD|RENAME|RTLD|"
      "SCHED|SEEK|STA|TIMER?)_[A-Z0-9_]*[A-Z0-9]$");
  return words.contains(name) || patterns.match(name);
}

/// An entry named `free` or `exp` would replace the C library's function for
/// the whole program. The list is fixed, so that a name maps alike on any host.
static bool isReservedForFunctions(StringRef name) {
  static const StringSet<> words = splitWords(
      "main std assert offsetof alloca atexit isfinite isnormal signbit "
      "strdupa strndupa va_arg va_copy va_end va_list va_start Dl_info "
      "Dl_serinfo Dl_serpath");
  static const Regex types(
      "^(u?int[a-z_]*[0-9]*|cookie_.*|pthread.*|cpu_set|clock(id)?|fpos(64)?|"
      "Lmid|locale|max_align|nullptr|off(64)?|pid|ptrdiff|rsize|sigset|ssize|"
      "timer?)_t$");
  static const StringSet<> library = splitWords(
#include "LibraryNames.inc"
  );
  // Macros and old functions of the C library, and CUDA's driver and runtime.
  static const Regex families(
      "^(pthread_[a-z_]*[a-z]|cu(da)?[A-Z][A-Za-z0-9]*(_v[0-9])?)$");
  return words.contains(name) || types.match(name) || families.match(name) ||
         library.contains(name);
}

/// The nearest identifier that has no reserved beginning.
static std::string makeIdentifier(StringRef text) {
  std::string name;
  for (char c : text.take_front(kMaxNameLength))
    name += isAlnum(c) ? c : '_';
  if (name.empty())
    return "unnamed";
  // C reserves a leading underscore, and the stub's own names begin "kstub".
  if (!isAlpha(name.front()) ||
      StringRef(name).starts_with_insensitive("kstub"))
    name.insert(0, "v");
  return name;
}

bool NameScope::tryClaim(StringRef name, ArrayRef<StringRef> suffixes) {
  for (StringRef suffix : suffixes) {
    std::string full = (name + suffix).str();
    if (taken.contains(full) || isReservedEverywhere(full) ||
        (kind == Kind::Functions && isReservedForFunctions(full)))
      return false;
  }
  for (StringRef suffix : suffixes)
    taken.insert((name + suffix).str());
  return true;
}

std::string NameScope::claim(StringRef wanted, ArrayRef<StringRef> suffixes) {
  std::string base = makeIdentifier(wanted);
  if (tryClaim(base, suffixes))
    return base;
  if (tryClaim(base + "_", suffixes))
    return base + "_";
  while (true) {
    // The letter keeps the name clear of the patterns of macros.
    std::string name = base + "_v" + std::to_string(++counters[base] + 1);
    if (tryClaim(name, suffixes))
      return name;
  }
}

std::vector<std::string> NameScope::claimAll(ArrayRef<std::string> wanted,
                                             ArrayRef<StringRef> suffixes) {
  std::vector<std::string> names(wanted.size());
  for (auto [text, name] : zip_equal(wanted, names))
    if (makeIdentifier(text) == text && tryClaim(text, suffixes))
      name = text;
  for (auto [text, name] : zip_equal(wanted, names))
    if (name.empty())
      name = claim(text, suffixes);
  return names;
}

std::string kiln::target::quoteForC(StringRef text) {
  std::string literal = "\"";
  raw_string_ostream os(literal);
  // '?' could begin a trigraph.
  for (char c : text.take_front(kMaxNameLength + 16)) {
    if (isPrint(c) && !StringRef("\"\\?").contains(c))
      os << c;
    else
      os << format("\\%03o", static_cast<unsigned char>(c));
  }
  return literal + "\"";
}

std::string kiln::target::quoteForComment(StringRef text) {
  std::string safe;
  for (char c : text.take_front(kMaxNameLength))
    safe += isAlnum(c) || StringRef("_-+., ").contains(c) ? c : '_';
  return safe;
}
