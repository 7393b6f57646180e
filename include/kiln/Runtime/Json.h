//===- Json.h - JSON that is read in place --------------------------------===//
//
// LLVM's tree takes 4 KB for each object, however small, so a header of a
// million tensors would take gigabytes. Here a value stays a piece of its file,
// and LLVM parses only the strings, numbers and words.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_RUNTIME_JSON_H
#define KILN_RUNTIME_JSON_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"

namespace kiln::runtime {

constexpr int kMaxJsonDepth = 64;

/// A well-formed value. The text must outlive it.
class Json {
public:
  /// Checks that UTF-8 text is one object. Errors give the line and column.
  static llvm::Expected<Json> readObject(llvm::StringRef text);

  llvm::StringRef getText() const { return text; }
  bool isObject() const { return text.starts_with("{"); }
  bool isArray() const { return text.starts_with("["); }
  bool isNull() const { return text == "null"; }
  /// An empty array stands for any array or object.
  llvm::json::Value getScalar() const;
  std::optional<std::string> getString() const;

  /// These go in the file's order, repeated keys too. They stop with false when
  /// `visit` returns it, and give false for a value of another kind.
  bool forEachElement(llvm::function_ref<bool(Json)> visit) const;
  bool
  forEachMember(llvm::function_ref<bool(Json key, Json value)> visit) const;
  /// The last member of that name.
  std::optional<Json> find(llvm::StringRef key) const;

private:
  explicit Json(llvm::StringRef text) : text(text) {}

  llvm::StringRef text;
};

//===----------------------------------------------------------------------===//
// Filling structs, as LLVM's `fromJSON` and `ObjectMapper` do from its tree
//===----------------------------------------------------------------------===//

template <typename T>
  requires std::is_arithmetic_v<T> || std::is_same_v<T, std::string>
bool fromJSON(Json value, T &result, llvm::json::Path path) {
  return llvm::json::fromJSON(value.getScalar(), result, path);
}

template <typename T>
bool fromJSON(Json value, std::optional<T> &result, llvm::json::Path path) {
  return value.isNull() || fromJSON(value, result.emplace(), path);
}

template <typename T>
bool fromJSON(Json value, std::vector<T> &result, llvm::json::Path path) {
  if (!value.isArray())
    path.report("expected array");
  return value.forEachElement([&](Json element) {
    llvm::json::Path place = path.index(result.size());
    return fromJSON(element, result.emplace_back(), place);
  });
}

/// Each `false` comes with a report to the path.
class JsonMapper {
public:
  JsonMapper(Json object, llvm::json::Path path);

  /// Whether it is an object that repeats no key.
  explicit operator bool() const { return isValid; }
  bool hasOnly(llvm::ArrayRef<llvm::StringRef> keys,
               llvm::StringLiteral complaint);

  template <typename T>
  bool map(llvm::StringLiteral key, T &result) {
    if (members.contains(key))
      return mapOptional(key, result);
    path.field(key).report("missing value");
    return false;
  }

  template <typename T>
  bool mapOptional(llvm::StringLiteral key, T &result) {
    auto member = members.find(key);
    return member == members.end() ||
           fromJSON(member->second, result, path.field(key));
  }

private:
  bool reject(Json key, llvm::StringLiteral complaint);

  Json object;
  llvm::json::Path path;
  llvm::StringMap<Json> members;
  bool isValid;
};

} // namespace kiln::runtime

#endif // KILN_RUNTIME_JSON_H
