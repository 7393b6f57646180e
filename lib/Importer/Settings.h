//===- Settings.h - A config's keys, and what is wrong with them ----------===//

#ifndef KILN_LIB_IMPORTER_SETTINGS_H
#define KILN_LIB_IMPORTER_SETTINGS_H

#include "kiln/Runtime/Json.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

namespace kiln::importer {

using llvm::ArrayRef;
using llvm::StringRef;

/// The first reason to refuse a checkpoint, and the notes on it. Code that
/// refuses goes on with a harmless value, so that descriptions need no error
/// handling; whoever would then do much work asks `hasFailed` first.
class Verdict {
public:
  template <typename... Arguments>
  void refuse(const char *format, Arguments &&...arguments) {
    if (!hasFailed())
      reason = llvm::formatv(format, std::forward<Arguments>(arguments)...);
  }
  void refuse(llvm::Error error) { refuse("{0}", toString(std::move(error))); }
  void note(const std::string &text) {
    if (!llvm::is_contained(notes, text))
      notes.push_back(text);
  }

  bool hasFailed() const { return !reason.empty(); }
  llvm::Error getError() const { return llvm::createStringError(reason); }
  const std::vector<std::string> &getNotes() const { return notes; }

private:
  std::string reason;
  std::vector<std::string> notes;
};

/// A JSON object that remembers which of its keys were read, so that none is
/// ignored by accident. A null counts as absent, and a getter without a
/// fallback refuses an absent key.
class Settings {
public:
  /// `place` goes before a key in messages: "config.json: rope_scaling.".
  Settings(runtime::Json object, std::string place, Verdict &verdict);

  /// Adds the members that it lacks. The text must outlive it.
  void addDefaults(StringRef object);
  void addDefault(StringRef key, runtime::Json value);

  std::optional<runtime::Json> find(StringRef key);
  bool has(StringRef key) { return find(key).has_value(); }
  /// The first of several spellings that it has, or else the first.
  StringRef pick(ArrayRef<StringRef> keys);
  /// In the file's order.
  const std::vector<std::string> &getKeys() const { return keys; }

  int64_t getSize(StringRef key, std::optional<int64_t> fallback = {},
                  int64_t least = 1, int64_t most = 1 << 24);
  /// Finite in f32, and above zero unless `mayBeZero`.
  double getNumber(StringRef key, std::optional<double> fallback = {},
                   bool mayBeZero = false);
  bool getFlag(StringRef key, bool fallback = false);
  /// Ignores case, and gives the spelling of `valid`.
  StringRef getChoice(StringRef key, ArrayRef<StringRef> valid,
                      std::optional<StringRef> fallback = {});
  std::optional<Settings> getObject(StringRef key);

  template <typename T>
  std::vector<T> getList(StringRef key, StringRef what) {
    std::vector<T> list;
    llvm::json::Path::Root root;
    if (std::optional<runtime::Json> value = find(key);
        value && !fromJSON(*value, list, root))
      reject(key, "it must be a list of " + what);
    return list;
  }

  /// Refuses the key unless it is absent, or has one of these JSON values.
  void allowOnly(StringRef key, ArrayRef<StringRef> values);
  /// Refuses: "`key` is VALUE; `reason`".
  void reject(StringRef key, const llvm::Twine &reason);

  /// For keys that change nothing that Kiln computes. Words are separated by
  /// spaces, and may begin or end with a `*`.
  void skip(StringRef words);
  bool wasRead(StringRef key) const { return read.contains(key); }
  /// Those that are not null.
  std::vector<std::string> getUnread() const;
  void refuseUnread();

  Verdict &getVerdict() const { return *verdict; }

private:
  std::optional<runtime::Json> require(StringRef key, bool isOptional);

  std::string place;
  Verdict *verdict;
  std::vector<std::string> keys;
  llvm::StringMap<runtime::Json> members;
  llvm::StringSet<> read;
};

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_SETTINGS_H
