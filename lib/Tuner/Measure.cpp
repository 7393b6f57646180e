//===- Measure.cpp - Checking and timing a search's candidates ------------===//

#include "kiln/Tuner/Measure.h"

#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Runtime/Timing.h"
#include "kiln/Tuner/Search.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"

#include <chrono>
#include <cmath>

using namespace llvm;
using namespace kiln::runtime;

namespace kiln::tuning {

/// Of each result, spread over all of it.
static constexpr size_t kCheckedBytes = 256 << 10;

bool isClose(const Tensor &got, const Tensor &expected) {
  if (got == expected)
    return true;
  int64_t count = expected.getNumElements(), finite = 0;
  double squares = 0, errorSquares = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (double value = expected.get(i); std::isfinite(value)) {
      squares += value * value;
      ++finite;
    }
  }
  double typical = finite ? std::sqrt(squares / finite) : 0;
  double step = std::max(getInfo(expected.getElementType()).getEpsilon(), 0.02);
  for (int64_t i = 0; i < count; ++i) {
    double a = got.get(i), b = expected.get(i), error = std::abs(a - b);
    if (a == b || (std::isnan(a) && std::isnan(b)))
      continue;
    if (!std::isfinite(error) || error > step * std::abs(b) + 0.1 * typical)
      return false;
    errorSquares += error * error;
  }
  return errorSquares <= 0.02 * 0.02 * squares;
}

namespace {

using Clock = std::chrono::steady_clock;

/// The parent keeps the search. A child works through `pending` until it ends
/// or a candidate takes it down, and then the next one goes on.
class Session {
public:
  Session(const MeasureOptions &options, raw_ostream &progress)
      : options(options), progress(progress) {}

  Error run();

private:
  struct Task {
    size_t contest, point;
  };

  Error load();
  void listPending();
  double getElapsed() const {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  // In the child.
  Error work(Send send);
  Error check(Contest &contest, Point &point, const Device &device,
              RandomFiller &filler, Send send);
  Error time(Contest &contest, Point &point, Timer &timer, Send send);
  void disqualify(Contest &contest, size_t candidate, std::string why,
                  Send send);

  // In the parent.
  void receive(const json::Object &message);
  void noteFailure(size_t candidate, StringRef why);
  void notePoint(const json::Object &message);
  Error save();
  void summarize();

  const MeasureOptions &options;
  raw_ostream &progress;
  Clock::time_point start = Clock::now();
  Search search;
  TuningFile file;
  StringMap<Entry> entries;
  std::vector<Task> pending;
  size_t next = 0, total = 0;
  /// The candidate that the child runs alone.
  std::optional<int64_t> running;
};

} // namespace

static SmallVector<size_t> getRunners(const Contest &contest, int64_t m) {
  SmallVector<size_t> runners;
  for (auto [index, candidate] : enumerate(contest.candidates))
    if (candidate.failure.empty() && is_contained(candidate.rows, m))
      runners.push_back(index);
  return runners;
}

Error Session::load() {
  if (Error error = Search::read(options.directory).moveInto(search))
    return error;
  if (sys::fs::exists(options.output))
    if (Error error = TuningFile::read(options.output).moveInto(file))
      return joinErrors(std::move(error),
                        makeError("remove that file, or write to another"));
  Expected<Bundle> bundle = Bundle::load(options.directory + "/" +
                                         Search::kBundleStem.str() + ".json");
  if (!bundle)
    return bundle.takeError();
  for (const Contest &contest : search.contests) {
    SmallVector<StringRef> names = {contest.baseline};
    for (const Candidate &candidate : contest.candidates)
      if (!candidate.rows.empty())
        names.push_back(candidate.entry);
    for (StringRef name : names) {
      Expected<Entry> entry = bundle->getEntry(name);
      if (!entry)
        return entry.takeError();
      entries.try_emplace(name, std::move(*entry));
    }
  }
  return Error::success();
}

/// Takes turns among the fusions, so that a short budget leaves none out.
void Session::listPending() {
  for (auto [c, contest] : enumerate(search.contests)) {
    total += contest.points.size();
    for (auto [p, point] : enumerate(contest.points))
      if (!point.measured)
        pending.push_back({c, p});
  }
  llvm::sort(pending, [](Task a, Task b) {
    return std::tie(a.point, a.contest) < std::tie(b.point, b.contest);
  });
}

//===----------------------------------------------------------------------===//
// The child
//===----------------------------------------------------------------------===//

void Session::disqualify(Contest &contest, size_t candidate, std::string why,
                         Send send) {
  send(json::Object{{"failed", candidate}, {"why", json::fixUTF8(why)}}, 0);
  contest.candidates[candidate].failure = std::move(why);
}

/// Also leaves rough times in `point`, of one call each by the host's clock.
Error Session::check(Contest &contest, Point &point, const Device &device,
                     RandomFiller &filler, Send send) {
  int64_t m = point.m;
  point.times.assign(contest.candidates.size(), 0);
  const Entry &baseline = entries.at(contest.baseline);
  Expected<Workload> workload =
      Workload::create(device, filler, baseline.getInfo(),
                       {.m = m,
                        .workspaceSize = baseline.getWorkspaceSize(m),
                        .skewed = options.skewed});
  if (!workload)
    return workload.takeError();
  auto call = [&](const Entry &entry,
                  double &microseconds) -> Expected<std::vector<Tensor>> {
    if (Error error = workload->poison())
      return error;
    double before = getElapsed();
    if (Error error =
            entry.launch(workload->getLaunchOptions(0), workload->getCall(0)))
      return error;
    if (Error error = device.synchronize())
      return error;
    microseconds = (getElapsed() - before) * 1e6;
    return workload->sampleResults(kCheckedBytes);
  };

  // The first call also loads every kernel.
  send({}, 12 * options.timeout);
  Expected<std::vector<Tensor>> expected = call(baseline, point.model);
  if (!expected)
    return expected.takeError();
  for (size_t index : getRunners(contest, m)) {
    const Candidate &candidate = contest.candidates[index];
    send(json::Object{{"running", index}}, options.timeout);
    Expected<std::vector<Tensor>> got =
        call(entries.at(candidate.entry), point.times[index]);
    if (!got)
      return got.takeError();
    bool sumsAlike = !contest.ordersDiffer && candidate.order == 0;
    if (sumsAlike ? *got != *expected : !llvm::equal(*got, *expected, isClose))
      disqualify(contest, index, "its results differ from the model's choice's",
                 send);
  }
  return Error::success();
}

Error Session::time(Contest &contest, Point &point, Timer &timer, Send send) {
  SmallVector<size_t> runners = getRunners(contest, point.m);
  std::vector<const Entry *> racing = {&entries.at(contest.baseline)};
  for (size_t index : runners)
    racing.push_back(&entries.at(contest.candidates[index].entry));
  auto onStep = [&](std::optional<size_t> index) {
    if (index > 0)
      send(json::Object{{"running", runners[*index - 1]}}, options.timeout);
    else
      send({}, options.timeout * (racing.size() + 2));
  };
  Expected<Comparison> comparison = timer.compare(racing, point.m, onStep);
  if (!comparison)
    return comparison.takeError();

  const Timing &model = comparison->entries.front();
  if (!model.error.empty())
    return createStringError(model.error);
  if (!(model.median > 0))
    return makeError("the driver's clock gave no time");
  point.model = model.median;
  point.noise = model.spread;
  for (auto [index, timing] : zip(runners, drop_begin(comparison->entries))) {
    point.times[index] = timing.median;
    if (!timing.error.empty())
      disqualify(contest, index, timing.error, send);
  }
  return Error::success();
}

Error Session::work(Send send) {
  Expected<Device> device = Device::open(options.device);
  if (!device)
    return device.takeError();
  std::string name = json::fixUTF8(device->getName());
  if (!search.device.empty() && search.device != name)
    return makeError("this search was begun on {0}, but this card is {1}; "
                     "prepare it in a new folder",
                     search.device, name);
  Expected<Timer> timer =
      Timer::create(*device, {.milliseconds = options.milliseconds,
                              .comparesResults = false,
                              .skewed = options.skewed});
  if (!timer)
    return timer.takeError();
  RandomFiller filler(*device);
  send(json::Object{{"device", name}}, 0);

  double lastTook = 0;
  for (Task task : drop_begin(pending, next)) {
    // Every run measures something, so that repeating it comes to an end.
    double before = getElapsed();
    if ((lastTook > 0 || next > 0) && before + lastTook > options.seconds)
      break;
    Contest &contest = search.contests[task.contest];
    Point &point = contest.points[task.point];
    send({}, 0);
    if (Error error = check(contest, point, *device, filler, send))
      return error;
    if (options.milliseconds > 0)
      if (Error error = time(contest, point, *timer, send))
        return error;
    for (auto [candidate, time] : zip_equal(contest.candidates, point.times))
      if (!candidate.failure.empty())
        time = 0;
    send(json::Object{{"model", point.model},
                      {"noise", point.noise},
                      {"times", point.times}},
         0);
    lastTook = getElapsed() - before;
  }
  return Error::success();
}

//===----------------------------------------------------------------------===//
// The parent
//===----------------------------------------------------------------------===//

static std::string describe(const Contest &contest) {
  return formatv("{0}, launch {1}", contest.entry, contest.launch);
}

void Session::noteFailure(size_t candidate, StringRef why) {
  Contest &contest = search.contests[pending[next].contest];
  contest.candidates[candidate].failure = json::fixUTF8(why);
  progress << formatv("warning: {0}, m = {1}: {2} is left out: {3}\n",
                      describe(contest), contest.points[pending[next].point].m,
                      contest.candidates[candidate].schedule, why);
}

void Session::notePoint(const json::Object &message) {
  Task task = pending[next++];
  Contest &contest = search.contests[task.contest];
  Point &point = contest.points[task.point];
  point.measured = true;
  point.model = *message.getNumber("model");
  point.noise = *message.getNumber("noise");
  point.times.clear();
  double best = point.model;
  size_t timed = 0;
  for (const json::Value &value : *message.getArray("times")) {
    double time = point.times.emplace_back(*value.getAsNumber());
    timed += time > 0;
    best = time > 0 ? std::min(best, time) : best;
  }
  progress << formatv("[{0}/{1}] {2}, m = {3}: {4:f2} µs by the model, {5:f2} "
                      "µs at best with {6} others\n",
                      total - pending.size() + next, total, describe(contest),
                      point.m, point.model, best, timed);
  // A write that fails is tried again after the next point, and at the end.
  consumeError(save());
  progress.flush();
}

void Session::receive(const json::Object &message) {
  running = message.getInteger("running");
  if (std::optional<StringRef> name = message.getString("device"))
    search.device = *name;
  else if (std::optional<int64_t> candidate = message.getInteger("failed"))
    noteFailure(*candidate, *message.getString("why"));
  else if (message.get("times"))
    notePoint(message);
}

Error Session::save() {
  bool isBegun = false;
  for (const Contest &contest : search.contests) {
    if (none_of(contest.points, std::mem_fn(&Point::measured)))
      continue;
    isBegun = true;
    file.set({contest.fusion, search.target, choose(contest).variants,
              contest.entry, contest.launch, search.device});
  }
  if (!isBegun)
    return Error::success();
  if (Error error = search.write(options.directory))
    return error;
  return file.write(options.output);
}

void Session::summarize() {
  for (const Contest &contest : search.contests) {
    std::vector<double> speedups = choose(contest).speedups;
    erase(speedups, 0.0);
    if (speedups.empty())
      continue;
    double sum = 0;
    for (double speedup : speedups)
      sum += std::log(speedup);
    progress << formatv("{0}: {1:f3}× the model's speed in geometric mean, "
                        "and at most {2:f3}×\n",
                        describe(contest), std::exp(sum / speedups.size()),
                        *max_element(speedups));
  }
  progress << formatv("wrote {0} after {1:f1} s", options.output, getElapsed());
  if (next < pending.size())
    progress << formatv("; {0} of {1} points are left, and the same command "
                        "goes on with them",
                        pending.size() - next, total);
  progress << "\n";
}

Error Session::run() {
  if (Error error = load())
    return error;
  // Better to learn now than after the measuring that it cannot be written.
  if (!sys::fs::exists(options.output)) {
    if (Error error = file.write(options.output))
      return error;
    std::ignore = sys::fs::remove(options.output);
  }
  listPending();
  while (next < pending.size()) {
    running.reset();
    Error error =
        runIsolated([&](Send send) { return work(send); },
                    [&](const json::Object &message) { receive(message); });
    if (!error)
      break;
    if (!running)
      return error;
    noteFailure(*running, toString(std::move(error)));
  }
  if (Error error = save())
    return error;
  summarize();
  return Error::success();
}

Error measure(const MeasureOptions &options, raw_ostream &progress) {
  return Session(options, progress).run();
}

} // namespace kiln::tuning
