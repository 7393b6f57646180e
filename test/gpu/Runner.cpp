//===- Runner.cpp - Runs a packed GPU suite; needs no LLVM ----------------===//

#include "RepeatedRows.h"

#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace llvm;
using namespace kiln::runtime;
using namespace kiln::suite;

namespace {

/// As automake and our ctest entry read it.
constexpr int kSkipped = 77;

cl::opt<std::string> folder(cl::Positional, cl::desc("[FOLDER]"));
cl::opt<std::string> only("only", cl::desc("Run what has this in its name"));
cl::opt<std::string>
    target("target", cl::desc("Skip all unless the GPU is of this target"));
cl::opt<unsigned> shard("shard", cl::desc("Which share to run, from 0"));
cl::opt<unsigned> shards("shards", cl::init(1));
cl::opt<double> maxMegabytes("max-megabytes", cl::init(INFINITY),
                             cl::desc("Skip calls with larger buffers"));
cl::opt<unsigned> timeout("timeout", cl::init(30),
                          cl::desc("Seconds after which a check has hung"));
cl::opt<bool>
    sanitized("sanitized",
              cl::desc("For compute-sanitizer: one process, one call a case, "
                       "and no poison or guard bands to hide faults from it"));
cl::opt<bool> noProducts("no-products", cl::desc("Skip entries with products"));
cl::opt<bool> verbose("verbose", cl::desc("Name the checks that pass, too"));

struct Check {
  std::string name;
  std::string path;
  std::optional<RepeatedRows> repeated;
};

/// A line is: PERIOD TOLERANCE EXTRA_STRIDE [sms=MAX_SMS] M...
Expected<Check> parseRepeatedRows(const Check &base, StringRef line) {
  SmallVector<StringRef> words;
  SplitString(line, words);
  RepeatedRows plan;
  bool valid = words.size() > 3 && to_integer(words[0], plan.period) &&
               plan.period > 0 && to_float(words[1], plan.tolerance) &&
               to_integer(words[2], plan.extraStride);
  for (StringRef word : drop_begin(words, valid ? 3 : words.size()))
    valid &= word.consume_front("sms=")
                 ? to_integer(word, plan.maxSms)
                 : to_integer(word, plan.sizes.emplace_back()) &&
                       plan.sizes.back() > 0;
  if (!valid)
    return makeError("cannot read the line '{0}'", line);
  return Check{formatv("{0} repeated to {1} rows", base.name, words.back()),
               base.path, plan};
}

Expected<std::vector<Check>> findChecks() {
  std::vector<Check> checks;
  std::error_code code;
  for (sys::fs::recursive_directory_iterator file(folder, code), end;
       file != end && !code; file.increment(code)) {
    StringRef name = file->path();
    if (!name.consume_back(kCaseSuffix))
      continue;
    StringRef parent = sys::path::parent_path(name);
    Check base{formatv("{0}/{1}", sys::path::filename(parent),
                       sys::path::filename(name)),
               file->path(), std::nullopt};
    checks.push_back(base);
    std::string planPath = (parent + "/repeated.rows").str();
    if (!sys::fs::exists(planPath))
      continue;
    auto plan = mapFile(planPath);
    if (!plan)
      return plan.takeError();
    for (StringRef line : split((*plan)->getBuffer().trim(), '\n'))
      if (Error error =
              parseRepeatedRows(base, line).moveInto(checks.emplace_back()))
        return inPlace(planPath, std::move(error));
  }
  if (code)
    return makeError("{0}: {1}", folder.getValue(), code.message());
  erase_if(checks, [](Check &c) { return !StringRef(c.name).contains(only); });
  if (checks.empty())
    return makeError("{0} has no cases to run", folder.getValue());

  sort(checks, [](auto &lhs, auto &rhs) { return lhs.name < rhs.name; });
  std::vector<Check> share;
  for (size_t index = shard; index < checks.size();
       index += std::max(1u, +shards))
    share.push_back(checks[index]);
  return share;
}

/// With no rows, a call succeeds and still writes its results of static size.
Error checkNoRows(const Device &device, const Entry &entry,
                  std::vector<Tensor> arguments, RunOptions options) {
  const EntryInfo &info = entry.getInfo();
  for (auto [tensor, buffer] : zip(arguments, info.buffers))
    if (tensor.getShape() != ArrayRef(buffer.getShape(0)))
      tensor = Tensor(buffer.type, buffer.getShape(0));
  options.m = 0;
  Expected<RunResult> run = entry.run(device, arguments, options);
  if (!run)
    return run.takeError();
  for (auto [result, tensor] : zip(info.getResults(), run->results))
    if (tensor.getNumElements() &&
        all_of(tensor.getBytes(), [](uint8_t b) { return b == kPoison; }))
      return makeError("result '{0}' was not written", result.name);
  return Error::success();
}

Error checkCase(const Device &device, const Entry &entry, const Case &wanted) {
  const EntryInfo &info = entry.getInfo();
  Expected<std::vector<Tensor>> arguments = wanted.getArguments(info);
  if (!arguments)
    return arguments.takeError();
  RunOptions options;
  options.m = wanted.m;
  options.extraStride = wanted.extraStride;
  options.shift = wanted.shift;
  options.guard = options.poison = !sanitized;
  Expected<RunResult> first = entry.run(device, *arguments, options);
  if (!first)
    return first.takeError();
  for (auto [result, tensor] : zip(info.getResults(), first->results)) {
    auto expected = wanted.expected.find(result.name);
    auto bound = wanted.bounds.find(result.name);
    if (expected == wanted.expected.end())
      return makeError("the case has no result '{0}'", result.name);
    if (Error error = checkTensor(
            tensor, expected->second,
            bound == wanted.bounds.end() ? nullptr : &bound->second))
      return inPlace("result '" + result.name + "'", std::move(error));
  }
  if (sanitized)
    return Error::success();
  if (Error error = wanted.checkSteps(device, entry, *arguments, options))
    return error;

  auto repeat = [&](const Twine &how) -> Error {
    Expected<RunResult> again = entry.run(device, *arguments, options);
    if (!again)
      return inPlace(how, again.takeError());
    for (auto [result, now, before] :
         zip(info.getResults(), again->results, first->results))
      if (Error error = checkTensor(now, before))
        return inPlace(how + ": result '" + result.name + "'",
                       std::move(error));
    return Error::success();
  };
  options.replays = !info.experts.empty();
  if (options.replays)
    if (Error error = repeat("in a graph that had another routing"))
      return error;
  options.replays = options.guard = false;
  options.inPlace = true;
  options.flags = LaunchOptions::kDependentLaunch;
  if (Error error = repeat("again, in place and with dependent launch"))
    return error;

  if (!info.dynamic)
    return Error::success();
  options.inPlace = false;
  return inPlace("with no rows",
                 checkNoRows(device, entry, std::move(*arguments), options));
}

bool isTooLarge(const EntryInfo &info, int64_t m, int64_t extraStride) {
  double bytes = 0;
  for (const BufferInfo &buffer : info.buffers)
    bytes += buffer.getPlacement(m, extraStride).getByteSize();
  return bytes > maxMegabytes * 1e6;
}

/// False if the check was skipped.
Expected<bool> runCheck(const Device &device, Check check,
                        std::map<std::string, Bundle> &bundles) {
  Expected<Case> wanted = Case::read(check.path);
  if (!wanted)
    return wanted.takeError();
  std::string path =
      (sys::path::parent_path(check.path) + "/" + wanted->bundle).str();
  if (!bundles.contains(path)) {
    Expected<Bundle> bundle = Bundle::load(path);
    if (!bundle)
      return bundle.takeError();
    bundles.emplace(path, std::move(*bundle));
  }
  Expected<Entry> entry = bundles.at(path).getEntry(wanted->entry);
  if (!entry)
    return entry.takeError();

  const EntryInfo &info = entry->getInfo();
  if (noProducts && info.fixedFlops + info.flopsPerRow > 0)
    return false;
  if (std::optional<RepeatedRows> &plan = check.repeated) {
    erase_if(plan->sizes,
             [&](int64_t m) { return isTooLarge(info, m, plan->extraStride); });
    if (plan->sizes.empty())
      return false;
    if (Error error = checkRepeatedRows(device, *entry, *wanted, *plan))
      return error;
    return true;
  }
  if (isTooLarge(info, wanted->m, wanted->extraStride))
    return false;
  if (Error error = checkCase(device, *entry, *wanted))
    return error;
  return true;
}

class Suite {
public:
  explicit Suite(std::vector<Check> checks) : checks(std::move(checks)) {}

  /// The exit status.
  int run();

private:
  Error work(Send send) const;
  void receive(const json::Object &message);

  std::vector<Check> checks;
  size_t next = 0;
  bool hasDevice = false;
  /// Whether `checks[next]` has begun.
  bool running = false;
  int passed = 0, failed = 0, skipped = 0;
};

/// Ends early when a fault has taken the context.
Error Suite::work(Send send) const {
  Expected<Device> device = Device::open();
  if (!device)
    return device.takeError();
  std::string own = "sm_" + std::to_string(device->getCapability());
  if (!target.empty() && StringRef(target).rtrim("af") != own)
    return makeError("the suite is for {0}, and the GPU is {1}",
                     target.getValue(), own);
  send(json::Object{{"device", json::fixUTF8(device->getName())}}, 0);
  std::map<std::string, Bundle> bundles;
  for (const Check &check : drop_begin(checks, next)) {
    send(json::Object{{"begin", true}}, timeout);
    Expected<bool> ran = runCheck(*device, check, bundles);
    if (ran) {
      send(json::Object{{"ran", *ran}}, 0);
      continue;
    }
    send(json::Object{{"failure", json::fixUTF8(toString(ran.takeError()))}},
         timeout);
    if (errorToBool(device->synchronize()))
      break;
  }
  return Error::success();
}

void Suite::receive(const json::Object &message) {
  running = message.get("begin");
  if (std::optional<StringRef> name = message.getString("device")) {
    if (!std::exchange(hasDevice, true) && shard == 0)
      outs() << "on " << *name << '\n';
  } else if (std::optional<bool> ran = message.getBoolean("ran")) {
    ++(*ran ? passed : skipped);
    if (verbose)
      outs() << (*ran ? "ok " : "skipped ") << checks[next].name << '\n';
    ++next;
  } else if (std::optional<StringRef> failure = message.getString("failure")) {
    ++failed;
    outs() << "FAILED " << checks[next++].name << ": "
           << join(split(*failure, '\n'), "; ") << '\n';
  }
  outs().flush();
}

int Suite::run() {
  do {
    size_t before = next;
    Error error = sanitized
                      ? work([&](const json::Object &message, unsigned) {
                          receive(message);
                        })
                      : runIsolated([&](Send send) { return work(send); },
                                    [&](const json::Object &m) { receive(m); });
    std::string reason = toString(std::move(error));
    if (!hasDevice) {
      outs() << "skipped, and nothing was tested: " << reason << '\n';
      return kSkipped;
    }
    if (running)
      receive(json::Object{{"failure", json::fixUTF8(reason)}});
    if (next < checks.size() && (sanitized || next == before)) {
      outs() << "FAILED: the GPU was lost, with " << checks.size() - next
             << " checks to go. " << reason << '\n';
      failed += checks.size() - next;
      break;
    }
  } while (next < checks.size());
  if (!folder.empty())
    outs() << formatv("{0} passed, {1} failed, {2} skipped\n", passed, failed,
                      skipped);
  return failed ? 1 : 0;
}

} // namespace

int main(int argc, char **argv) {
  cl::ParseCommandLineOptions(
      argc, argv,
      "Runs the cases in FOLDER. With none, only looks for a GPU\n");
  std::vector<Check> checks;
  if (!folder.empty())
    checks = ExitOnError("kiln-gpu-suite: ")(findChecks());
  return Suite(std::move(checks)).run();
}
