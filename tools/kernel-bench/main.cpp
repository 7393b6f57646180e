//===- main.cpp - kernel-bench: times the entries of bundles --------------===//

#include "Report.h"

#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"
#include "kiln/Support/Tool.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <list>

using namespace llvm;
using namespace kiln::bench;
using namespace kiln::runtime;

namespace {

cl::OptionCategory category("kernel-bench options");
cl::list<std::string> manifests(cl::Positional, cl::OneOrMore,
                                cl::desc("BUNDLE.json..."), cl::cat(category));
cl::list<std::string> entryPatterns("entry", cl::value_desc("glob"),
                                    cl::desc("Time only these entries"),
                                    cl::cat(category));
cl::list<std::string> rowLists(
    "rows", cl::value_desc("[glob=]list"), cl::cat(category),
    cl::desc("Values of m, such as 1,100,512..4096, where a range doubles "
             "(default: 1..16384). An entry or group takes the first list "
             "whose glob matches it"));
cl::opt<bool> variants("variants", cl::cat(category),
                       cl::desc("Rank the entries named GROUP__VARIANT, and "
                                "compare their results with the first one's"));
cl::opt<unsigned> top("top", cl::init(~0u), cl::cat(category),
                      cl::desc("Print only so many variants of a group"));
cl::opt<bool> halfZeros("half-zeros", cl::cat(category),
                        cl::desc("Make half of the inputs zero"));
cl::opt<bool>
    skewed("skewed", cl::cat(category),
           cl::desc("Route about 70% of the tokens to the busiest expert"));
cl::opt<bool> dependentLaunch("dependent-launch", cl::cat(category),
                              cl::desc("Pass KILN_DEPENDENT_LAUNCH"));
cl::opt<unsigned> maxSms("max-sms", cl::desc("Pass this as max_sms"),
                         cl::cat(category));
cl::opt<bool> hostTime("host-time", cl::cat(category),
                       cl::desc("Also time the host's side of a call, beside "
                                "a bare cuLaunchKernelEx"));
cl::opt<unsigned> milliseconds(
    "milliseconds", cl::init(15), cl::cat(category),
    cl::desc("Time on the card for each entry and m (default: 15)"));
cl::opt<unsigned> timeout("timeout", cl::init(5), cl::cat(category),
                          cl::desc("Seconds after which an entry counts as "
                                   "hung (default: 5; 0 for never)"));
cl::opt<int> ordinal("device", cl::desc("Which GPU"), cl::cat(category));
cl::opt<std::string> jsonPath("json", cl::value_desc("file"), cl::cat(category),
                              cl::desc("Write every figure as JSON"));
cl::opt<std::string> svgPath("svg", cl::value_desc("file"), cl::cat(category),
                             cl::desc("Plot time against m"));

Expected<bool> matches(StringRef pattern, StringRef name) {
  Expected<GlobPattern> glob = GlobPattern::create(pattern);
  if (!glob)
    return inPlace("'" + pattern + "'", glob.takeError());
  return pattern == name || glob->match(name);
}

Expected<std::vector<int64_t>> parseRows(StringRef list) {
  constexpr int64_t kLimit = int64_t(1) << 40;
  std::vector<int64_t> rows;
  for (StringRef item : split(list, ',')) {
    auto [from, to] = item.split("..");
    int64_t first = 0, last = 0;
    if (!to_integer(from, first, 10) ||
        !to_integer(item.contains("..") ? to : from, last, 10) || first < 1 ||
        last < first || last > kLimit)
      return makeError("--rows: '{0}' is neither a number from 1 to 2^40 nor "
                       "a range such as 16..4096",
                       item);
    for (int64_t m = first; m < last; m *= 2)
      rows.push_back(m);
    rows.push_back(last);
  }
  return rows;
}

Expected<std::vector<int64_t>> getRows(const Group &group) {
  if (!group.entries.front().getInfo().dynamic)
    return std::vector<int64_t>{0};
  for (StringRef list : rowLists) {
    if (!list.contains('='))
      return parseRows(list);
    auto [pattern, rows] = list.rsplit('=');
    Expected<bool> applies = matches(pattern, group.name);
    if (!applies)
      return inPlace("--rows", applies.takeError());
    if (*applies)
      return parseRows(rows);
  }
  return parseRows("1..16384");
}

/// Whether two entries can be called on the same buffers.
bool haveOneSignature(const EntryInfo &lhs, const EntryInfo &rhs) {
  auto essentials = [](const BufferInfo &buffer) {
    return std::tie(buffer.type, buffer.dimensions, buffer.layout);
  };
  return lhs.numArguments == rhs.numArguments &&
         std::ranges::equal(lhs.buffers, rhs.buffers,
                            [&](auto &left, auto &right) {
                              return essentials(left) == essentials(right);
                            });
}

/// Everything to be timed, and how far that has come. It lives in the parent;
/// a child measures from `next` on, until it ends or a kernel takes it down.
class Session {
public:
  Error plan();
  Error measure();
  Error writeFiles() const;
  bool hasFailures() const;

private:
  Error addEntry(Entry entry);
  Error warnOfUnusedRows() const;
  Error work(Send send);
  void receive(const json::Object &message);
  void finishPoint();

  TimingOptions options{double(milliseconds),
                        halfZeros,
                        dependentLaunch ? LaunchOptions::kDependentLaunch : 0,
                        maxSms,
                        hostTime,
                        /*comparesResults=*/true,
                        skewed};
  std::list<Group> groups;
  std::vector<Point> points;
  size_t nameWidth = 5;

  std::string deviceName;
  size_t next = 0;
  /// Whether the child got as far as a point, and which entry it runs alone.
  bool started = false;
  std::optional<int64_t> running;
};

Error Session::addEntry(Entry entry) {
  StringRef name = entry.getInfo().name;
  if (variants)
    name = name.split("__").first;
  auto group =
      find_if(groups, [&](Group &g) { return variants && g.name == name; });
  if (group == groups.end())
    group = groups.insert(group, {name.str(), {}});
  else if (!haveOneSignature(group->entries.front().getInfo(), entry.getInfo()))
    return makeError("'{0}' and '{1}' are variants of one group, but their "
                     "arguments or results differ; rename one",
                     group->entries.front().getInfo().name,
                     entry.getInfo().name);
  nameWidth = std::max(nameWidth, name.size());
  group->entries.push_back(std::move(entry));
  return Error::success();
}

Error Session::warnOfUnusedRows() const {
  for (StringRef list : rowLists) {
    if (!list.contains('='))
      continue;
    StringRef pattern = list.rsplit('=').first;
    bool isUsed = false;
    for (const Group &group : groups) {
      Expected<bool> applies = matches(pattern, group.name);
      if (!applies)
        return inPlace("--rows", applies.takeError());
      isUsed |= *applies;
    }
    if (!isUsed)
      WithColor::warning(errs(), kiln::getToolName())
          << "--rows: '" << pattern << "' matches no "
          << (variants ? "group, whose name ends before '__'" : "timed entry")
          << "\n";
  }
  return Error::success();
}

Error Session::plan() {
  std::vector<std::string> names;
  std::vector<bool> used(entryPatterns.size());
  for (const std::string &path : manifests) {
    Expected<Bundle> bundle = Bundle::load(path);
    if (!bundle)
      return bundle.takeError();
    for (const EntryInfo &info : bundle->getManifest().entries) {
      names.push_back(info.name);
      bool wanted = entryPatterns.empty();
      for (auto [index, pattern] : enumerate(entryPatterns)) {
        Expected<bool> match = matches(pattern, info.name);
        if (!match)
          return inPlace("--entry", match.takeError());
        if (*match)
          wanted = used[index] = true;
      }
      if (!wanted)
        continue;
      Expected<Entry> entry = bundle->getEntry(info.name);
      if (!entry)
        return entry.takeError();
      if (Error error = addEntry(std::move(*entry)))
        return error;
    }
  }
  for (auto [index, pattern] : enumerate(entryPatterns))
    if (!used[index])
      return makeError("--entry: no entry matches '{0}'; {1}", pattern,
                       kiln::suggest(pattern, names));

  if (Error error = warnOfUnusedRows())
    return error;

  for (const Group &group : groups) {
    Expected<std::vector<int64_t>> rows = getRows(group);
    if (!rows)
      return rows.takeError();
    for (int64_t m : *rows)
      points.push_back({&group,
                        m,
                        getWork(group.entries.front().getInfo(), m, skewed),
                        {{}, std::vector<Timing>(group.entries.size())}});
  }
  return Error::success();
}

Error Session::work(Send send) {
  Expected<Device> device = Device::open(ordinal);
  if (!device)
    return device.takeError();
  Expected<Timer> timer = Timer::create(*device, options);
  if (!timer)
    return timer.takeError();
  send(json::Object{{"device", json::fixUTF8(device->getName())}}, 0);

  for (Point &point : drop_begin(points, next)) {
    std::vector<const Entry *> entries;
    std::vector<size_t> indices;
    for (auto [index, entry] : enumerate(point.group->entries))
      if (point.times.entries[index].error.empty()) {
        entries.push_back(&entry);
        indices.push_back(index);
      }
    if (!entries.empty()) {
      auto onStep = [&](std::optional<size_t> index) {
        unsigned all = timeout + (entries.size() + 1) * milliseconds / 100 + 10;
        if (index)
          send(json::Object{{"running", indices[*index]}}, timeout);
        else
          send({}, timeout ? all : 0);
      };
      Expected<Comparison> times = timer->compare(entries, point.m, onStep);
      if (!times)
        return times.takeError();
      point.times.floor = times->floor;
      for (auto [index, timing] : zip(indices, times->entries))
        point.times.entries[index] = timing;
    }
    json::Array timings;
    for (const Timing &timing : point.times.entries)
      timings.push_back(toJson(timing));
    send(json::Object{{"floor", toJson(point.times.floor)},
                      {"entries", std::move(timings)}},
         0);
  }
  return Error::success();
}

void Session::receive(const json::Object &message) {
  running = message.getInteger("running");
  if (std::optional<StringRef> name = message.getString("device")) {
    started = true;
    if (!deviceName.empty())
      return;
    deviceName = *name;
    outs() << deviceName << ": microseconds a call, cold in L2\n";
    if (!variants)
      printHeading(outs(), nameWidth, hostTime);
  } else if (const json::Array *entries = message.getArray("entries")) {
    Comparison &times = points[next].times;
    times.floor = parseTiming(*message.getObject("floor"));
    for (auto [timing, value] : zip(times.entries, *entries))
      timing = parseTiming(*value.getAsObject());
    finishPoint();
  }
}

void Session::finishPoint() {
  if (variants)
    printRanking(outs(), points[next], top);
  else
    printRow(outs(), points[next], nameWidth);
  outs().flush();
  ++next;
}

Error Session::measure() {
  while (next < points.size()) {
    started = false;
    Error error =
        runIsolated([&](Send send) { return work(send); },
                    [&](const json::Object &message) { receive(message); });
    if (!error || !started || next == points.size())
      return error;
    std::string reason = toString(std::move(error));
    Point &failed = points[next];
    if (!running) {
      for (Timing &timing : failed.times.entries)
        if (timing.error.empty())
          timing.error = reason;
      finishPoint();
      continue;
    }
    // Each fault costs a new process, so the entry gets no second chance.
    for (Point &point : drop_begin(points, next))
      if (point.group == failed.group)
        point.times.entries[*running].error =
            &point == &failed ? reason
                              : "skipped after m = " + std::to_string(failed.m);
  }
  return Error::success();
}

Error Session::writeFiles() const {
  if (!jsonPath.empty())
    if (Error error = writeFile(jsonPath, [&](raw_ostream &out) {
          writeJson(out, deviceName, options, points);
        }))
      return error;
  if (svgPath.empty())
    return Error::success();
  return writeFile(
      svgPath, [&](raw_ostream &out) { writePlot(out, deviceName, points); });
}

bool Session::hasFailures() const {
  return any_of(points, [](const Point &point) {
    return any_of(point.times.entries,
                  [](const Timing &timing) { return !timing.error.empty(); });
  });
}

Error benchmark() {
  Session session;
  if (Error error = session.plan())
    return error;
  if (Error error = session.measure())
    return error;
  if (Error error = session.writeFiles())
    return error;
  if (session.hasFailures())
    return makeError("some entries failed; their rows say why");
  return Error::success();
}

} // namespace

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  kiln::setUpTool("kernel-bench");
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Times the entries of bundles from 'kernel-compile --emit=shared'\n");
  if (Error error = benchmark())
    return kiln::refuse(toString(std::move(error)));
  return 0;
}
