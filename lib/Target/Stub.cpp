//===- Stub.cpp - The C source of a bundle --------------------------------===//
//
// A stub is its header, the support code of Stub/, the functions that EmitC
// printed, and the tables that tie them together, which are written here.
//
//===----------------------------------------------------------------------===//

#include "Contents.h"
#include "Names.h"
#include "StubText.h"
#include "kiln/Support/PlanLimits.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::target;
using llvm::formatv;

Lines target::getLines(const launch::Buffer &buffer) {
  Lines lines;
  int64_t fastest = buffer.type.getRank() - (buffer.colMajor ? 2 : 1);
  for (auto [index, size] : llvm::enumerate(buffer.type.getShape())) {
    bool isFastest = static_cast<int64_t>(index) == fastest;
    int64_t &product = isFastest ? lines.length : lines.count;
    // Each matrix of an arranged buffer has whole slabs, with all their
    // padding.
    int64_t multiple = 1;
    if (buffer.arranged != Arranged::No &&
        index + 2 >= buffer.type.getShape().size())
      multiple = isFastest ? buffer.getLeadingMultiple() : kSlabLines;
    if (ShapedType::isDynamic(size))
      lines.dynamic =
          isFastest ? Lines::Dynamic::Length : Lines::Dynamic::Count;
    else
      product =
          llvm::checkedMul<int64_t>(product, llvm::alignTo(size, multiple))
              .value_or(INT64_MAX);
  }
  return lines;
}

/// The sizes of the arrays in a `kstub_call`; C has no empty ones.
static void writeLimits(raw_ostream &os, const Contents &contents) {
  int64_t buffers = 1;
  PlanSize most = {1, 1, 1};
  for (const Entry &entry : contents.entries) {
    for (const Body &body : entry.bodies) {
      buffers = std::max<int64_t>(buffers,
                                  entry.buffers.size() + body.workspace.size());
      most = PlanSize::max(most, body.batch);
    }
  }
  os << formatv(R"(
#include <stdbool.h>

/* The most that one call of this bundle needs. */
#define KSTUB_MAX_BUFFERS {0}
/* The most that one batch of its launches needs. */
#define KSTUB_MAX_ROUTINES {4}
#define KSTUB_MAX_LAUNCHES {1}
#define KSTUB_MAX_PARAMETERS {2}
#define KSTUB_MAX_TENSOR_MAPS {3}
)",
                buffers, most.launches, most.parameters, most.tensorMaps,
                limits::kBatchRoutines);
}

/// As 64-bit words, which align the image and compile faster than bytes. CUDA
/// runs on little-endian hosts only.
static void writeImage(raw_ostream &os, const Twine &name, StringRef bytes) {
  os << "\nstatic const uint64_t " << name << "[] = {";
  size_t column = 80;
  for (size_t offset = 0; offset < bytes.size(); offset += 8) {
    char word[8] = {};
    llvm::copy(bytes.substr(offset, 8), word);
    uint64_t value = llvm::support::endian::read64le(word);
    std::string text = value ? "0x" + llvm::utohexstr(value, true) : "0";
    if (column + text.size() >= 80) {
      os << "\n";
      column = 0;
    }
    os << text << ",";
    column += text.size() + 1;
  }
  os << "\n};\n";
}

/// C compilers read a string many times faster than a list of numbers. C99 lets
/// them refuse a long one, but those that can link the simulator do not.
static void writeSimulatorImage(raw_ostream &os, const Twine &name,
                                StringRef bytes) {
  constexpr size_t bytesPerLine = 64;
  os << "\n__extension__ static const char " << name << "[] =";
  for (; !bytes.empty(); bytes = bytes.substr(bytesPerLine)) {
    os << "\n\"";
    for (unsigned char byte : bytes.take_front(bytesPerLine))
      os << '\\' << char('0' + (byte >> 6)) << char('0' + (byte >> 3 & 7))
         << char('0' + (byte & 7));
    os << '"';
  }
  os << ";\n";
}

static std::string getImageName(const Contents &contents, const Target &target,
                                size_t kernel) {
  return formatv("kstub_image_{0}_{1}", target.gpu->name,
                 contents.simulated ? 0 : kernel);
}

static void writeKernels(raw_ostream &os, const Contents &contents,
                         const Target &target) {
  if (target.kernels.empty())
    return;
  if (contents.simulated)
    writeSimulatorImage(os, getImageName(contents, target, 0),
                        target.simulatorImage);
  else
    for (auto [index, kernel] : llvm::enumerate(target.kernels))
      writeImage(os, getImageName(contents, target, index),
                 kernel.assembly.cubin);

  os << "\nstatic const kstub_kernel kstub_kernels_" << target.gpu->name
     << "[] = {\n";
  for (auto [index, kernel] : llvm::enumerate(target.kernels))
    os << formatv("  {{\"{0}\", {1}, {2}, {3}, {4}},\n", kernel.name,
                  getImageName(contents, target, index), kernel.threads,
                  kernel.clusterSize, kernel.dynamicSharedBytes);
  os << formatv("};\nstatic kstub_handles kstub_handles_{0}[{1}];\n",
                target.gpu->name, target.kernels.size());
}

static void writeTargets(raw_ostream &os, const Contents &contents) {
  os << "\n/*--- The kernels " << std::string(60, '-') << "*/\n";
  for (const Target &target : contents.targets)
    writeKernels(os, contents, target);
  os << "\nstatic const kstub_target kstub_targets[] = {\n";
  for (const Target &target : contents.targets) {
    const Gpu &gpu = *target.gpu;
    os << formatv("  {{{0}, {1}, {2}, {3}, {4}, ", gpu.major, gpu.minor,
                  gpu.exactVersion, gpu.hasDependentLaunch,
                  target.kernels.size());
    if (target.kernels.empty())
      os << "NULL, NULL},\n";
    else
      os << formatv("kstub_kernels_{0}, kstub_handles_{0}},\n", gpu.name);
  }
  os << formatv(R"(};
static const kstub_bundle kstub_this = {{"{0}", {1}, {2}, kstub_targets};

kiln_status {3}{4}(void) {{
  return kstub_load("{3}{4}", &kstub_this);
}

kiln_status {3}{5}(void) {{
  return kstub_unload("{3}{5}", &kstub_this);
}

const char *{3}{6}(void) {{ return kstub_reason; }
)",
                contents.getTargetNames(), contents.cudaMajor,
                contents.targets.size(), contents.symbol, kLoadSuffix,
                kUnloadSuffix, kLastErrorSuffix);
}

/// Returns the table's name, or "NULL" if there are no buffers.
static std::string writeBuffers(raw_ostream &os,
                                ArrayRef<launch::Buffer> buffers,
                                std::string name) {
  if (buffers.empty())
    return "NULL";
  constexpr StringLiteral dynamic[] = {"KSTUB_STATIC", "KSTUB_LINES",
                                       "KSTUB_LENGTH"};
  os << "static const kstub_buffer " << name << "[] = {\n";
  for (const launch::Buffer &buffer : buffers) {
    Lines lines = getLines(buffer);
    os << formatv(
        "  {{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9}, {10}, {11}, "
        "{12}, {13}},\n",
        quoteForC(buffer.name), buffer.getElementBits(), lines.count,
        lines.length, dynamic[llvm::to_underlying(lines.dynamic)],
        buffer.divisor, buffer.getLeadingMultiple(), buffer.strided,
        buffer.swizzled ? kSwizzledLines : 1, buffer.align, buffer.leadingAlign,
        findOverwritten(buffers, buffer), buffer.minM,
        buffer.maxM == INT64_MAX ? "INT64_MAX" : std::to_string(buffer.maxM));
  }
  os << "};\n";
  return name;
}

static void writeEntryTables(raw_ostream &os, const Contents &contents,
                             size_t index) {
  const Entry &entry = contents.entries[index];
  os << "\n/* " << entry.symbol << " */\n";
  std::string buffers =
      writeBuffers(os, entry.buffers, formatv("kstub_buffers_{0}", index));
  std::string bodies;
  for (auto [target, body] : llvm::zip_equal(contents.targets, entry.bodies)) {
    std::string workspace = writeBuffers(
        os, body.workspace,
        formatv("kstub_workspace_{0}_{1}", target.gpu->name, index));
    bodies += formatv("  {{{0}{1}, {2}, {3}},\n", target.getPlanPrefix(), index,
                      body.workspace.size(), workspace);
  }
  size_t arguments = llvm::count_if(entry.buffers, [](const auto &buffer) {
    return buffer.role == launch::Role::Argument;
  });
  size_t strides = llvm::count_if(
      entry.buffers, [](const auto &buffer) { return buffer.strided; });
  os << formatv(R"(static const kstub_body kstub_bodies_{0}[] = {{
{1}};
static const kstub_entry kstub_entry_{0} = {{
  "{2}", {3}, {4}, {5}, {6}, {7}, kstub_bodies_{0}};
)",
                index, bodies, entry.symbol, arguments,
                entry.buffers.size() - arguments, buffers, entry.hasM(),
                entry.hasM() + strides);
}

/// The parameters are numbered here, where system headers have defined macros
/// that a user's names could meet.
static void writeEntryFunctions(raw_ostream &os, const Entry &entry,
                                size_t index) {
  ParameterNames names = {"launch", {}, "m", {}};
  SmallVector<std::string> pointers, sizes;
  if (entry.hasM())
    sizes.push_back(names.m);
  for (auto [number, buffer] : llvm::enumerate(entry.buffers)) {
    std::string name = "p" + std::to_string(number);
    names.buffers.push_back(name);
    names.strides.push_back(buffer.strided ? name + "_stride" : "");
    pointers.push_back("(void *)(uintptr_t)" + name);
    if (buffer.strided)
      sizes.push_back(names.strides.back());
  }
  os << formatv(R"(
{0} {{
  void *const buffers[] = {{
    {1}};
  const int64_t sizes[] = {{{2}};
  return kstub_run(&kstub_this, &kstub_entry_{3}, launch, buffers, sizes);
}

kiln_status {4}{5}(
    const kiln_launch *launch, void *const *buffers, const int64_t *sizes) {{
  return kstub_run(&kstub_this, &kstub_entry_{3}, launch, buffers, sizes);
}

size_t {4}{6}(int64_t m) {{
  return kstub_workspace_size(&kstub_this, &kstub_entry_{3}, m);
}
)",
                getSignature(entry, names),
                pointers.empty() ? "NULL" : llvm::join(pointers, ",\n    "),
                sizes.empty() ? "0" : llvm::join(sizes, ", "), index,
                entry.symbol, kPackedSuffix, kWorkspaceSizeSuffix);
}

std::string target::writeStub(const Contents &contents) {
  std::string text = writeHeader(contents);
  llvm::raw_string_ostream os(text);
  writeLimits(os, contents);
  if (contents.simulated)
    os << "#define KSTUB_SIMULATED\n";
  os << kStubSupport << (contents.arranges() ? kStubArranging : "");
  os << "\n/*--- The entries' launches " << std::string(50, '-') << "*/\n";
  for (const Target &target : contents.targets)
    os << "\n" << target.plans;
  os << "\n/* The functions' names may be macros of a system header. */\n";
  for (const std::string &name : getFunctionNames(contents))
    if (name != "defined")
      os << "#undef " << name << "\n";
  writeTargets(os, contents);
  if (contents.arranges())
    defineArranging(os, contents);
  os << "\n/*--- The entries " << std::string(60, '-') << "*/\n";
  for (auto [index, entry] : llvm::enumerate(contents.entries)) {
    writeEntryTables(os, contents, index);
    writeEntryFunctions(os, entry, index);
  }
  return text;
}
