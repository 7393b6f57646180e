//===- Header.cpp - The C header of a bundle ------------------------------===//

#include "Config.h"
#include "Contents.h"
#include "Names.h"
#include "StubText.h"
#include "kiln/Dialect/ElementTypes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>
#include <set>

using namespace mlir;
using namespace kiln;
using namespace kiln::target;
using llvm::formatv;

ParameterNames target::nameParameters(const Entry &entry) {
  NameScope scope(NameScope::Kind::Parameters);
  std::vector<std::string> wanted;
  wanted.reserve(entry.buffers.size());
  for (const launch::Buffer &buffer : entry.buffers)
    wanted.push_back(buffer.name.str());
  ParameterNames names;
  names.buffers = scope.claimAll(wanted);
  names.launch = scope.claim("launch");
  if (entry.hasM())
    names.m = scope.claim("m");
  for (auto [buffer, name] : llvm::zip_equal(entry.buffers, names.buffers))
    names.strides.push_back(buffer.strided ? scope.claim(name + "_stride")
                                           : "");
  return names;
}

std::string target::getSignature(const Entry &entry,
                                 const ParameterNames &names) {
  SmallVector<std::string> parameters = {"const kiln_launch *" + names.launch};
  for (auto [buffer, name] : llvm::zip_equal(entry.buffers, names.buffers))
    parameters.push_back(formatv(
        "{0}{1} *{2}", buffer.role == launch::Role::Argument ? "const " : "",
        getInfo(buffer.type).cName, name));
  if (entry.hasM())
    parameters.push_back("int64_t " + names.m);
  for (const std::string &stride : names.strides)
    if (!stride.empty())
      parameters.push_back("int64_t " + stride);

  std::string text = "kiln_status " + entry.symbol + "(";
  size_t lineStart = 0;
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    if (text.size() - lineStart + parameter.size() + 3 > 80) {
      lineStart = text.size() + 1;
      text += "\n    ";
    } else if (index > 0) {
      text += " ";
    }
    text += parameter + (index + 1 < parameters.size() ? "," : ")");
  }
  return text;
}

namespace {
/// A product of numbers and formulas, with the numbers multiplied out.
struct Formula {
  int64_t factor = 1;
  SmallVector<std::string> terms = {};

  Formula operator*(const Formula &other) const {
    Formula product = {factor * other.factor, terms};
    llvm::append_range(product.terms, other.terms);
    return product;
  }
  std::string str() const {
    SmallVector<std::string> all = terms;
    if (factor != 1 || all.empty())
      all.push_back(std::to_string(factor));
    return llvm::join(all, " * ");
  }
};
} // namespace

/// Two or three lines on a buffer's type, shape, layout and size.
static void describeBuffer(raw_ostream &os, const Entry &entry,
                           const ParameterNames &names, size_t index) {
  const launch::Buffer &buffer = entry.buffers[index];
  std::string dynamic =
      buffer.divisor == 1
          ? names.m
          : formatv("ceil({0} / {1})", names.m, buffer.divisor).str();
  SmallVector<Formula> sizes;
  for (int64_t size : buffer.type.getShape())
    sizes.push_back(ShapedType::isDynamic(size) ? Formula{1, {dynamic}}
                                                : Formula{size});
  os << " *   " << names.buffers[index] << ": "
     << (buffer.role == launch::Role::Argument ? "argument, " : "result, ")
     << buffer.type.getElementType() << " [";
  llvm::interleaveComma(sizes, os, [&](const Formula &f) { os << f.str(); });
  os << "]";
  if (buffer.arranged != Arranged::No) {
    os << ", " << getName(buffer.arranged) << " of version " << kArrangedVersion
       << ", from " << (buffer.colMajor ? "column" : "row") << "-major\n *     "
       << countArrangedBytes(buffer) << " bytes, aligned to " << buffer.align
       << "\n";
    return;
  }

  auto roundUp = [&](Formula &size, int64_t multiple) {
    if (size.terms.empty())
      size.factor = llvm::alignTo(size.factor, multiple);
    else if (multiple != 1)
      size = {1, {formatv("round_up({0}, {1})", dynamic, multiple)}};
  };
  if (sizes.empty())
    sizes.emplace_back();
  int64_t pad = buffer.getLeadingMultiple();
  Formula &leading = sizes.end()[buffer.colMajor ? -2 : -1];
  if (buffer.strided)
    leading = {1, {names.strides[index]}};
  else
    roundUp(leading, pad);
  if (sizes.size() >= 2)
    os << (buffer.colMajor ? ", column-major" : ", row-major");
  if (buffer.colMajor && sizes.size() > 2)
    os << " in each matrix";
  if (buffer.swizzled) {
    os << ", swizzled in tiles of 128 by 4";
    roundUp(buffer.colMajor ? sizes.back() : sizes.front(), kSwizzledLines);
  } else if (buffer.strided || pad != 1) {
    os << ", leading dimension " << leading.str();
  }
  Formula bytes = {buffer.getElementBytes()};
  for (const Formula &size : sizes)
    bytes = bytes * size;
  bool isPacked = buffer.getElementBits() < 8;
  if (isPacked && leading.terms.empty())
    bytes.factor /= 2;
  os << "\n *     " << bytes.str()
     << (isPacked && !leading.terms.empty() ? " / 2" : "")
     << " bytes, aligned to " << buffer.align << "\n";
  if (isPacked)
    os << " *     two elements to a byte, the first in its low half\n";

  int64_t multiple = std::lcm(
      buffer.strided ? pad : 1,
      std::max<int64_t>(buffer.leadingAlign * 8 / buffer.getElementBits(), 1));
  if (multiple > (buffer.strided ? 1 : countPerByte(buffer.getElementBits())))
    os << " *     the leading dimension must be a multiple of " << multiple
       << " elements\n";
  if (int overwritten = findOverwritten(entry.buffers, buffer);
      overwritten >= 0)
    os << " *     may be the buffer of " << names.buffers[overwritten] << "\n";
  if (buffer.updates)
    os << " *     is first filled with the whole cache, unless it is the "
          "cache's own buffer\n";
}

static void declareEntry(raw_ostream &os, const Entry &entry) {
  ParameterNames names = nameParameters(entry);
  int64_t launches = entry.getMaxLaunches();
  bool hasWorkspace = llvm::any_of(
      entry.bodies, [](const Body &body) { return !body.workspace.empty(); });
  os << "\n/* " << quoteForComment(entry.name) << ": at most " << launches
     << (launches == 1 ? " launch, " : " launches, ")
     << (hasWorkspace ? "with a workspace" : "no workspace")
     << (entry.isBatchInvariant ? ", batch-invariant" : "") << ".\n *\n";
  for (size_t i = 0; i < entry.buffers.size(); ++i)
    describeBuffer(os, entry, names, i);
  os << " */\n" << getSignature(entry, names) << ";\n";

  SmallVector<std::string> sizes = {names.m};
  llvm::append_range(sizes, names.strides);
  llvm::erase(sizes, "");
  os << formatv(R"(
/* Bytes that suffice for every size up to m, on every target; SIZE_MAX if m is
   too large. */
size_t {0}{1}(int64_t m);

/* The same call for generic callers: `buffers` holds the pointers in their
   order above, and `sizes` {3}. */
kiln_status {0}{2}(
    const kiln_launch *launch, void *const *buffers, const int64_t *sizes);
)",
                entry.symbol, kWorkspaceSizeSuffix, kPackedSuffix,
                sizes.empty() ? "is not read"
                              : "holds " + llvm::join(sizes, ", "));
}

std::vector<std::string> target::getFunctionNames(const Contents &contents) {
  std::vector<std::string> names;
  for (StringRef suffix : contents.getSuffixes())
    names.push_back(contents.symbol + suffix.str());
  for (const Entry &entry : contents.entries)
    for (StringRef suffix :
         {StringLiteral(""), kPackedSuffix, kWorkspaceSizeSuffix})
      names.push_back(entry.symbol + suffix.str());
  return names;
}

/// Those that the declarations use, and that can be a macro's.
static std::set<std::string> getDeclaredNames(const Contents &contents) {
  std::set<std::string> all = {"buffers", "launch", "m", "sizes"};
  for (const std::string &name : getFunctionNames(contents))
    all.insert(name);
  for (const Entry &entry : contents.entries) {
    ParameterNames names = nameParameters(entry);
    all.insert(names.buffers.begin(), names.buffers.end());
    all.insert(names.strides.begin(), names.strides.end());
    all.insert({names.launch, names.m});
  }
  all.erase("");
  all.erase("defined");
  return all;
}

std::string target::writeHeader(const Contents &contents) {
  std::string text;
  llvm::raw_string_ostream os(text);
  std::string hideMacros, restoreMacros;
  for (const std::string &name : getDeclaredNames(contents)) {
    hideMacros += formatv("#pragma push_macro(\"{0}\")\n#undef {0}\n", name);
    restoreMacros += formatv("#pragma pop_macro(\"{0}\")\n", name);
  }
  // The guard keeps the symbol's case, since two bundles may differ only in it.
  os << formatv(R"(/* {0}: kernels for {1}{2}.
   Generated by Kiln {3}; do not edit. */

#ifndef KILN_BUNDLE_{4}_H
#define KILN_BUNDLE_{4}_H

{5}
/* A macro from another header must not change the names below. */
{9}
#ifdef __cplusplus
extern "C" {{
#endif
#ifndef KILN_INHERIT_VISIBILITY
#pragma GCC visibility push(default)
#endif

/* Loads the kernels into the current context now, and not on first use. */
kiln_status {4}{6}(void);

/* Frees the kernels in all contexts. No call may be running, and no graph that
   holds them may be launched again. A later call loads them anew. */
kiln_status {4}{7}(void);

/* The reason for this thread's last failure in this bundle; never null. */
const char *{4}{8}(void);
)",
                quoteForComment(contents.stem), contents.getTargetNames(),
                contents.simulated ? ", simulated" : "", KILN_VERSION,
                contents.symbol, kStubAbi, kLoadSuffix, kUnloadSuffix,
                kLastErrorSuffix, hideMacros);
  if (contents.arranges())
    declareArranging(os, contents);
  for (const Entry &entry : contents.entries)
    declareEntry(os, entry);
  os << formatv(R"(
#ifndef KILN_INHERIT_VISIBILITY
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

{0}
#endif /* KILN_BUNDLE_{1}_H */
)",
                restoreMacros, contents.symbol);
  return text;
}
