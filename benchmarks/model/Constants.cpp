//===- Constants.cpp - The cost model's constants as a table --------------===//

#include "Constants.h"

#include "kiln/Runtime/Support.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

using namespace llvm;
using namespace kiln;
using namespace kiln::model;

/// The text of a constant's value within `file`; empty if it has none.
static StringRef findValue(StringRef file, const Constant &constant) {
  std::string opening = ("(" + constant.name + ",").str();
  StringRef arguments = file.split(opening).second.split(')').first;
  return arguments.split(',').second.trim();
}

static Error refuse(StringRef path, const Constant &constant) {
  return runtime::makeError("{0} has no value for '{1}'", path, constant.name);
}

Expected<CostConstants> model::readConstants(StringRef path) {
  auto file = runtime::mapFile(path);
  if (!file)
    return file.takeError();
  CostConstants constants;
  for (const Constant &constant : kConstants) {
    StringRef value = findValue((*file)->getBuffer(), constant);
    if (value.empty() || !to_float(value, constants.*constant.member))
      return refuse(path, constant);
  }
  return constants;
}

Error model::updateConstants(StringRef path, const CostConstants &constants) {
  auto file = runtime::mapFile(path);
  if (!file)
    return file.takeError();
  std::string text = (*file)->getBuffer().str();
  for (const Constant &constant : kConstants) {
    StringRef old = findValue(text, constant);
    if (old.empty())
      return refuse(path, constant);
    std::string value;
    raw_string_ostream(value) << format("%g", constants.*constant.member);
    text.replace(old.data() - text.data(), old.size(), value);
  }
  return runtime::writeFile(path, [&](raw_ostream &os) { os << text; });
}
