//===- Settings.cpp - A config's keys, and what is wrong with them --------===//

#include "Settings.h"

#include "kiln/Support/Spelling.h"

#include <cfloat>
#include <cmath>

using namespace llvm;
using kiln::runtime::Json;

namespace kiln::importer {

Settings::Settings(Json object, std::string place, Verdict &verdict)
    : place(std::move(place)), verdict(&verdict) {
  // Of a repeated key, Python takes the last.
  object.forEachMember([&](Json name, Json value) {
    std::string key = *name.getString();
    if (members.insert_or_assign(key, value).second)
      keys.push_back(key);
    return true;
  });
}

void Settings::addDefault(StringRef key, Json value) {
  members.try_emplace(key, value);
}

void Settings::addDefaults(StringRef object) {
  cantFail(Json::readObject(object)).forEachMember([&](Json key, Json value) {
    addDefault(*key.getString(), value);
    return true;
  });
}

std::optional<Json> Settings::find(StringRef key) {
  read.insert(key);
  auto member = members.find(key);
  if (member == members.end() || member->second.isNull())
    return std::nullopt;
  return member->second;
}

StringRef Settings::pick(ArrayRef<StringRef> spellings) {
  StringRef found = spellings.front();
  for (StringRef key : reverse(spellings))
    if (has(key))
      found = key;
  return found;
}

void Settings::reject(StringRef key, const Twine &reason) {
  constexpr size_t kLongest = 100;
  auto member = members.find(key);
  StringRef text =
      member == members.end() ? "absent" : member->second.getText();
  SmallVector<StringRef> words;
  SplitString(text.take_front(kLongest), words);
  verdict->refuse("{0}{1} is {2}{3}; {4}", place, key, join(words, " "),
                  text.size() > kLongest ? "..." : "", reason.str());
}

std::optional<Json> Settings::require(StringRef key, bool isOptional) {
  std::optional<Json> value = find(key);
  if (!value && !isOptional)
    reject(key, "the model cannot be built without it");
  return value;
}

int64_t Settings::getSize(StringRef key, std::optional<int64_t> fallback,
                          int64_t least, int64_t most) {
  std::optional<Json> value = require(key, fallback.has_value());
  if (!value)
    return fallback.value_or(1);
  std::optional<int64_t> size = value->getScalar().getAsInteger();
  if (size && *size >= least && *size <= most)
    return *size;
  reject(key,
         formatv("it must be a whole number from {0} to {1}", least, most));
  return std::max<int64_t>(least, 1);
}

double Settings::getNumber(StringRef key, std::optional<double> fallback,
                           bool mayBeZero) {
  std::optional<Json> value = require(key, fallback.has_value());
  if (!value)
    return fallback.value_or(1);
  std::optional<double> number = value->getScalar().getAsNumber();
  if (number && *number <= FLT_MAX &&
      (*number >= FLT_MIN || (mayBeZero && *number == 0)))
    return *number;
  reject(key, "it must be a positive number that f32 can hold");
  return 1;
}

bool Settings::getFlag(StringRef key, bool fallback) {
  std::optional<Json> value = find(key);
  if (!value)
    return fallback;
  std::optional<bool> flag = value->getScalar().getAsBoolean();
  if (!flag)
    reject(key, "it must be true or false");
  return flag.value_or(fallback);
}

StringRef Settings::getChoice(StringRef key, ArrayRef<StringRef> valid,
                              std::optional<StringRef> fallback) {
  std::optional<Json> value = require(key, fallback.has_value());
  if (!value)
    return fallback.value_or(valid.front());
  std::string word = value->getString().value_or("");
  for (StringRef choice : valid)
    if (choice.equals_insensitive(word))
      return choice;
  reject(key, "that is not supported. Supported: " + join(valid, ", "));
  return valid.front();
}

std::optional<Settings> Settings::getObject(StringRef key) {
  std::optional<Json> value = find(key);
  if (value && value->isObject())
    return Settings(*value, (place + key + ".").str(), *verdict);
  if (value)
    reject(key, "it must be an object");
  return std::nullopt;
}

void Settings::allowOnly(StringRef key, ArrayRef<StringRef> values) {
  std::optional<Json> value = find(key);
  if (!value || any_of(values, [&](StringRef allowed) {
        if (value->isObject() || value->isArray())
          return value->getText() == allowed;
        json::Value given = value->getScalar(),
                    wanted = cantFail(json::parse(allowed));
        return given == wanted || (given.getAsNumber() &&
                                   given.getAsNumber() == wanted.getAsNumber());
      }))
    return;
  reject(key, "that is not supported. Supported: " +
                  (values.empty() ? "null" : join(values, ", ")));
}

void Settings::skip(StringRef words) {
  for (StringRef word : split(words, ' ')) {
    StringRef part = word.trim('*');
    for (StringRef key : keys)
      if (key == word || (word.starts_with("*") && key.ends_with(part)) ||
          (word.ends_with("*") && key.starts_with(part)))
        read.insert(key);
  }
}

std::vector<std::string> Settings::getUnread() const {
  std::vector<std::string> unread;
  for (const std::string &key : keys)
    if (!wasRead(key) && !members.at(key).isNull())
      unread.push_back(key);
  return unread;
}

void Settings::refuseUnread() {
  for (const std::string &key : getUnread())
    reject(key,
           "Kiln does not know that setting, and it may change the results");
}

} // namespace kiln::importer
