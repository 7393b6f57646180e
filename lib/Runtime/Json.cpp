//===- Json.cpp - JSON that is read in place ------------------------------===//

#include "kiln/Runtime/Json.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace kiln::runtime {

static constexpr StringLiteral kSpaces = " \t\r\n";

/// Of the string that `text` begins with, and its quotes.
static size_t getStringLength(StringRef text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"')
    end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

namespace {
/// Follows the brackets, to a bounded depth, and builds nothing.
class Checker {
public:
  explicit Checker(StringRef text) : text(text), rest(text) {}

  Error checkAll() {
    if (Error error = checkValue(0))
      return error;
    skipSpaces();
    return rest.empty() ? Error::success() : refuse("expected the end");
  }

private:
  Error checkValue(int depth) {
    bool isObject = consume('{');
    if (!isObject && !consume('['))
      return checkScalar();
    if (depth == kMaxJsonDepth)
      return makeError("its JSON nests deeper than the limit of {0} levels",
                       kMaxJsonDepth);
    char close = isObject ? '}' : ']';
    if (consume(close))
      return Error::success();
    do {
      skipSpaces();
      if (rest.starts_with(close))
        return refuse("remove the comma after the last item");
      if (Error error = isObject ? checkKey() : Error::success())
        return error;
      if (Error error = checkValue(depth + 1))
        return error;
    } while (consume(','));
    return consume(close) ? Error::success()
                          : refuse("expected ',' or '" + Twine(close) + "'");
  }

  Error checkKey() {
    if (!rest.starts_with("\""))
      return refuse("expected a key in double quotes");
    if (Error error = checkScalar())
      return error;
    return consume(':') ? Error::success() : refuse("expected ':'");
  }

  Error checkScalar() {
    bool isString = rest.starts_with("\"");
    StringRef token =
        isString ? rest.take_front(getStringLength(rest))
                 : rest.take_while([](char c) {
                     return isAlnum(c) || c == '+' || c == '-' || c == '.';
                   });
    if (errorToBool(json::parse(token).takeError()))
      return refuse(isString ? "expected a string in UTF-8, on one line and "
                               "with valid escapes"
                             : "expected a value");
    rest = rest.drop_front(token.size());
    return Error::success();
  }

  void skipSpaces() {
    while (!rest.empty() && kSpaces.contains(rest.front()))
      rest = rest.drop_front();
  }

  bool consume(char wanted) {
    skipSpaces();
    return rest.consume_front({&wanted, 1});
  }

  Error refuse(const Twine &reason) const {
    StringRef before = text.drop_back(rest.size());
    StringRef advice;
    if (rest.starts_with("/") || rest.starts_with("#"))
      advice = "; JSON has no comments";
    else if (rest.starts_with("`"))
      advice = "; remove the Markdown around it";
    return makeError("its JSON is damaged at line {0}, column {1}: {2}{3}",
                     before.count('\n') + 1, before.size() - before.rfind('\n'),
                     reason.str(), advice);
  }

  StringRef text, rest;
};
} // namespace

Expected<Json> Json::readObject(StringRef text) {
  Json value(text.trim(kSpaces));
  if (value.text.empty())
    return makeError("it is empty, where JSON was expected");
  if (Error error = Checker(text).checkAll())
    return error;
  if (!value.isObject())
    return makeError("its JSON is not an object");
  return value;
}

json::Value Json::getScalar() const {
  return isObject() || isArray() ? json::Array() : cantFail(json::parse(text));
}

std::optional<std::string> Json::getString() const {
  if (!text.starts_with("\""))
    return std::nullopt;
  if (!text.contains('\\'))
    return text.drop_front().drop_back().str();
  json::Value string = getScalar();
  return string.getAsString()->str();
}

/// Takes the next key or value, and its colon or comma, from the inside of a
/// well-formed object or array.
static StringRef takeItem(StringRef &items) {
  size_t end = 0;
  for (int depth = 0; end < items.size();) {
    char c = items[end];
    if (depth == 0 && (c == ',' || c == ':'))
      break;
    depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    end += c == '"' ? getStringLength(items.substr(end)) : 1;
  }
  StringRef item = items.take_front(end).trim(kSpaces);
  items = items.substr(end + 1);
  return item;
}

static StringRef getItems(StringRef container) {
  return container.drop_front().drop_back().trim(kSpaces);
}

bool Json::forEachElement(function_ref<bool(Json)> visit) const {
  if (!isArray())
    return false;
  for (StringRef items = getItems(text); !items.empty();)
    if (!visit(Json(takeItem(items))))
      return false;
  return true;
}

bool Json::forEachMember(function_ref<bool(Json, Json)> visit) const {
  if (!isObject())
    return false;
  for (StringRef items = getItems(text); !items.empty();) {
    Json key(takeItem(items));
    if (!visit(key, Json(takeItem(items))))
      return false;
  }
  return true;
}

std::optional<Json> Json::find(StringRef key) const {
  std::optional<Json> found;
  forEachMember([&](Json name, Json value) {
    if (name.getString() == key)
      found = value;
    return true;
  });
  return found;
}

JsonMapper::JsonMapper(Json object, json::Path path)
    : object(object), path(path) {
  if (!object.isObject())
    path.report("expected object");
  isValid = object.forEachMember([&](Json key, Json value) {
    return members.try_emplace(*key.getString(), value).second ||
           reject(key, "expected each key once");
  });
}

bool JsonMapper::hasOnly(ArrayRef<StringRef> keys, StringLiteral complaint) {
  return object.forEachMember([&](Json key, Json) {
    return is_contained(keys, *key.getString()) || reject(key, complaint);
  });
}

/// A path keeps no copy of a key, so it is given the one in the text.
bool JsonMapper::reject(Json key, StringLiteral complaint) {
  path.field(key.getText().drop_front().drop_back()).report(complaint);
  return false;
}

} // namespace kiln::runtime
