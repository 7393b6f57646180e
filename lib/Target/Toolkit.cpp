//===- Toolkit.cpp - Finding and running ptxas and the C compiler ---------===//

#include "Toolkit.h"

#include "Config.h"
#include "Files.h"
#include "kiln/Support/Installation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/VersionTuple.h"

#include <cstring>

using namespace llvm;
using namespace kiln;
using namespace kiln::target;

/// The first that reads PTX 8.8.
static constexpr VersionTuple kOldestPtxas(12, 9);

static std::string getEnvironment(StringRef name) {
  return sys::Process::GetEnv(name).value_or("");
}

/// Runs a program, with no shell between, and returns all that it printed.
static Expected<std::string> run(ArrayRef<StringRef> command) {
  Expected<ScratchFolder> scratch = ScratchFolder::create();
  if (!scratch)
    return scratch.takeError();
  std::string log = scratch->getPath("log");
  Error error = runChild(command, log);
  if (!error)
    return readFile(log);
  std::string reason = toString(std::move(error));
  std::string text = expectedToOptional(readFile(log)).value_or("");
  return createStringError("'" + command.front() + "' failed (" + reason + ")" +
                           (text.empty() ? "" : ":\n") +
                           StringRef(text).take_front(4000).rtrim());
}

/// The folders that may hold a CUDA toolkit.
static SmallVector<std::string> getToolkitRoots() {
  SmallVector<std::string> roots;
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (std::string root = getEnvironment(variable); !root.empty())
      roots.push_back(root);
  roots.push_back("/usr/local/cuda");
  return roots;
}

/// Where NVIDIA's package has ptxas, if pip installed this tool with Kiln's
/// wheel.
static SmallVector<std::string> listPackagedPtxas() {
  std::string prefix = getInstallPrefix();
  // `pip install --target` puts the packages beside bin.
  SmallVector<std::string> sites = {prefix};
  std::error_code code;
  for (sys::fs::directory_iterator folder(prefix + "/lib", code), end;
       !code && folder != end; folder.increment(code))
    if (sys::path::filename(folder->path()).starts_with("python3"))
      for (const char *name : {"/site-packages", "/dist-packages"})
        sites.push_back(folder->path() + name);
  sort(sites);
  SmallVector<std::string> paths;
  for (const std::string &site : sites)
    if (sys::fs::exists(site + "/kiln_torch"))
      paths.push_back(site + "/nvidia/cu13/bin/ptxas");
  return paths;
}

Expected<Ptxas> Ptxas::probe(StringRef path) {
  if (!sys::fs::can_execute(path))
    return createStringError("there is no ptxas to run at '" + path + "'");
  Expected<std::string> banner = run({path, "--version"});
  if (!banner)
    return banner.takeError();
  SmallVector<StringRef> match;
  VersionTuple version;
  if (!Regex("release ([0-9]+\\.[0-9]+)").match(*banner, &match) ||
      version.tryParse(match[1]))
    return createStringError("'" + path + "' does not answer as ptxas does");
  if (version < kOldestPtxas)
    return createStringError("'" + path + "' is the ptxas of CUDA " +
                             version.getAsString() + ", which is too old");
  Ptxas ptxas;
  ptxas.path = path;
  ptxas.major = version.getMajor();
  return ptxas;
}

Expected<Ptxas> Ptxas::find(StringRef path) {
  std::string chosen = path.empty() ? getEnvironment("KILN_PTXAS") : path.str();
  SmallVector<std::string> candidates;
  if (!chosen.empty()) {
    ErrorOr<std::string> found = sys::findProgramByName(chosen);
    candidates.push_back(found ? *found : chosen);
  } else {
    candidates = listPackagedPtxas();
    if (ErrorOr<std::string> found = sys::findProgramByName("ptxas"))
      candidates.push_back(*found);
    for (const std::string &root : getToolkitRoots())
      candidates.push_back(root + "/bin/ptxas");
    candidates.push_back(KILN_CONFIGURED_PTXAS);
    llvm::erase_if(candidates, [](const std::string &candidate) {
      return !sys::fs::exists(candidate);
    });
  }

  std::string reason;
  for (const std::string &candidate : candidates) {
    Expected<Ptxas> ptxas = probe(candidate);
    if (ptxas)
      return ptxas;
    std::string failure = toString(ptxas.takeError());
    if (reason.empty())
      reason = failure;
  }
  if (reason.empty())
    reason = "there is no ptxas in PATH, $CUDA_HOME/bin or /usr/local/cuda/bin";
  return createStringError(
      reason + ". Kiln needs the ptxas of CUDA " + kOldestPtxas.getAsString() +
      " or later: install the CUDA toolkit or conda-forge's cuda-nvcc-tools, "
      "and put ptxas in PATH or name it with --ptxas or KILN_PTXAS");
}

Expected<std::string> Ptxas::findLibdevice() const {
  if (std::string chosen = getEnvironment("KILN_LIBDEVICE"); !chosen.empty())
    return chosen;
  SmallVector<std::string> roots = getToolkitRoots();
  SmallString<128> real;
  if (!sys::fs::real_path(path, real))
    roots.insert(roots.begin(),
                 sys::path::parent_path(sys::path::parent_path(real)).str());
  roots.push_back("/usr/lib/cuda");
  for (const std::string &root : roots)
    if (std::string file = root + "/nvvm/libdevice/libdevice.10.bc";
        sys::fs::exists(file))
      return file;
  return createStringError(
      "there is no nvvm/libdevice/libdevice.10.bc in " + join(roots, ", ") +
      "; install the CUDA toolkit or conda-forge's cuda-nvvm-tools, or name "
      "the file with KILN_LIBDEVICE");
}

/// The number before `unit`, added up over the report.
static int64_t sumFigures(StringRef report, StringRef unit) {
  int64_t sum = 0;
  for (size_t end = report.find(unit); end != StringRef::npos;
       end = report.find(unit, end + 1)) {
    StringRef before = report.take_front(end);
    int64_t figure = 0;
    if (to_integer(before.substr(before.find_last_not_of("0123456789") + 1),
                   figure, 10))
      sum += figure;
  }
  return sum;
}

static void parseReport(StringRef report, Assembly &assembly) {
  assembly.registers =
      sumFigures(report, " registers,") + sumFigures(report, " registers\n");
  assembly.staticSharedBytes = sumFigures(report, " bytes smem");
  assembly.spillBytes = sumFigures(report, " bytes spill stores");
  assembly.stackBytes = sumFigures(report, " bytes stack frame");
  // The text before the colon may hold a scratch file's name.
  Regex notable("(info *: (\\(C75[0-9]+\\).*)|warning *: (.*))$");
  for (StringRef line : split(report, '\n')) {
    SmallVector<StringRef> match;
    if (!notable.match(line, &match))
      continue;
    std::string message = (match[2].empty() ? match[3] : match[2]).trim().str();
    if (!is_contained(assembly.messages, message))
      assembly.messages.push_back(message);
  }
}

/// Whether the tables that an ELF file's header promises lie inside the file.
static bool isWholeElf(StringRef bytes) {
  ELF::Elf64_Ehdr header;
  if (bytes.size() < sizeof header)
    return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header.checkMagic() &&
         header.e_shoff + header.e_shnum * header.e_shentsize <= bytes.size() &&
         header.e_phoff + header.e_phnum * header.e_phentsize <= bytes.size();
}

Expected<Assembly> Ptxas::assemble(StringRef ptx, StringRef target) const {
  Expected<ScratchFolder> scratch = ScratchFolder::create();
  if (!scratch)
    return scratch.takeError();
  std::string input = scratch->getPath("kernel.ptx");
  std::string output = scratch->getPath("kernel.cubin");
  if (std::error_code code = scratch->write("kernel.ptx", ptx))
    return createStringError("cannot write '" + input + "': " + code.message());
  Expected<std::string> report =
      run({path, "-arch", target, "-v", "-o", output, input});
  if (!report)
    return report.takeError();

  Assembly assembly;
  parseReport(*report, assembly);
  if (Error error = readFile(output).moveInto(assembly.cubin))
    return error;
  if (!isWholeElf(assembly.cubin))
    return createStringError("'" + path +
                             "' wrote a damaged cubin; if the temporary "
                             "folder is full, set TMPDIR to another");
  return assembly;
}

Error kiln::target::buildSharedLibrary(StringRef source, StringRef library,
                                       bool optimize) {
  std::string chosen = getEnvironment("CC");
  SmallVector<StringRef> command;
  SplitString(chosen, command);
  SmallVector<StringRef> names = {"cc", "gcc", "clang", "clang-22"};
  if (command.empty())
    command.emplace_back();
  else
    names = {command.front()};

  for (StringRef name : names) {
    ErrorOr<std::string> compiler = sys::findProgramByName(name);
    if (!compiler)
      continue;
    command.front() = *compiler;
    auto runWith = [&](ArrayRef<StringRef> flags) {
      SmallVector<StringRef> whole = command;
      append_range(whole, flags);
      return run(whole).takeError();
    };
    // In two steps, since Clang cannot keep its own object in a TMPDIR with
    // '%'.
    std::string object = library.str() + ".o";
    if (Error error =
            runWith({optimize ? "-O2" : "-O0", "-fPIC", "-fvisibility=default",
                     "-c", "-o", object, source}))
      return error;
    return runWith({"-shared", "-o", library, object, "-ldl", "-lpthread"});
  }
  return createStringError("a shared library needs a C compiler, but PATH has "
                           "no " +
                           join(names, " or ") +
                           "; install one, or name it with CC");
}
