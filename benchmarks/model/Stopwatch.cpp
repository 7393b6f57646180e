//===- Stopwatch.cpp - Timing prepared searches into the files ------------===//

#include "Stopwatch.h"

#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Runtime/Timing.h"
#include "kiln/Tuner/Search.h"

#include <chrono>
#include <iostream>

using namespace llvm;
using namespace kiln;
using namespace kiln::model;
using namespace kiln::runtime;
using tuning::Contest;
using tuning::Search;

static double getSeconds() {
  using namespace std::chrono;
  return duration<double>(steady_clock::now().time_since_epoch()).count();
}

namespace {
/// A quick heat of all schedules, and then a longer final of the fastest.
struct Stopwatch {
  static Expected<Stopwatch> create(const Device &device, bool rehearses) {
    auto create = [&](double milliseconds) {
      return Timer::create(device, {.milliseconds = milliseconds,
                                    .comparesResults = false,
                                    .rests = true});
    };
    Expected<Timer> heat = create(2);
    if (!heat)
      return heat.takeError();
    Expected<Timer> final = create(9);
    if (!final)
      return final.takeError();
    return Stopwatch{device, rehearses, std::move(*heat), std::move(*final)};
  }

  Error time(const Bundle &bundle, const Contest &contest,
             tuning::Point &point);
  Expected<Race> run(Timer &timer, const Bundle &bundle, const Contest &contest,
                     ArrayRef<unsigned> runners, int64_t m);

  Device device;
  bool rehearses;
  Timer heat, final;
};
} // namespace

/// One call of each by the host's clock. Graphs of hundreds would take the
/// stand-in driver minutes.
static Expected<Comparison>
rehearse(const Device &device, ArrayRef<const Entry *> entries, int64_t m) {
  RandomFiller filler(device);
  Expected<Workload> workload = Workload::create(
      device, filler, entries[0]->getInfo(),
      {.m = m, .workspaceSize = entries[0]->getWorkspaceSize(m)});
  if (!workload)
    return workload.takeError();
  Comparison comparison;
  for (const Entry *entry : entries) {
    double start = getSeconds();
    if (Error error =
            entry->launch(workload->getLaunchOptions(0), workload->getCall(0)))
      return error;
    if (Error error = device.synchronize())
      return error;
    comparison.entries.emplace_back().median = (getSeconds() - start) * 1e6;
  }
  return comparison;
}

/// In a race of one search's candidates, stands for the baseline.
static constexpr unsigned kBaseline = 1 << 30;

Expected<Race> Stopwatch::run(Timer &timer, const Bundle &bundle,
                              const Contest &contest,
                              ArrayRef<unsigned> runners, int64_t m) {
  std::vector<Entry> entries;
  for (unsigned runner : runners) {
    Expected<Entry> entry =
        bundle.getEntry(runner == kBaseline ? contest.baseline
                                            : contest.candidates[runner].entry);
    if (!entry)
      return entry.takeError();
    entries.push_back(std::move(*entry));
  }
  auto racing = to_vector_of<const Entry *>(make_pointer_range(entries));
  Expected<Comparison> comparison =
      rehearses ? rehearse(device, racing, m)
                : timer.compare(racing, m, [](std::optional<size_t>) {});
  if (!comparison)
    return comparison.takeError();
  Race race;
  for (auto [runner, timing] : zip_equal(runners, comparison->entries)) {
    if (!timing.error.empty())
      return createStringError(timing.error);
    if (!(timing.median > 0))
      return makeError("the driver's clock gave no time");
    race[runner] = timing.median;
  }
  return race;
}

static const std::string &getBase(const Contest &contest, int64_t m) {
  auto range = find_if(contest.model, [&](tuning::Range range) {
    return range.maxM == 0 || m <= range.maxM;
  });
  return contest.candidates[range->candidate].schedule;
}

Error Stopwatch::time(const Bundle &bundle, const Contest &contest,
                      tuning::Point &point) {
  constexpr size_t finalists = 5;
  // Shorter calls have had several graphs each, which a final would repeat.
  constexpr double leastMicroseconds = 8;
  SmallVector<unsigned> runners = {kBaseline};
  for (auto [index, candidate] : enumerate(contest.candidates))
    if (candidate.failure.empty() && is_contained(candidate.rows, point.m) &&
        candidate.schedule != getBase(contest, point.m))
      runners.push_back(index);

  bool needsHeat = runners.size() > finalists + 1;
  Expected<Race> race =
      run(needsHeat ? heat : final, bundle, contest, runners, point.m);
  if (!race)
    return race.takeError();
  if (needsHeat && race->lookup(kBaseline) > leastMicroseconds) {
    sort(drop_begin(runners), [&](unsigned a, unsigned b) {
      return race->lookup(a) < race->lookup(b);
    });
    runners.truncate(finalists + 1);
    Expected<Race> later = run(final, bundle, contest, runners, point.m);
    if (!later)
      return later.takeError();
    merge(*race, *later);
  }
  point.measured = true;
  point.model = race->lookup(kBaseline);
  for (size_t index = 0; index < contest.candidates.size(); ++index)
    point.times.push_back(race->lookup(index));
  return Error::success();
}

static Error timeSearch(StringRef folder, Stopwatch &stopwatch, Send send) {
  unsigned patientSeconds = stopwatch.rehearses ? 0 : 15;
  Expected<Search> search = Search::read(folder);
  if (!search)
    return search.takeError();
  Expected<Bundle> bundle =
      Bundle::load((folder + "/" + Search::kBundleStem + ".json").str());
  if (!bundle)
    return bundle.takeError();
  for (Contest &contest : search->contests) {
    for (tuning::Point &point : contest.points) {
      send(json::Object{{"begun", json::fixUTF8(folder)}}, patientSeconds);
      if (Error error = stopwatch.time(*bundle, contest, point))
        return error;
    }
  }
  search->device = json::fixUTF8(stopwatch.device.getName());
  return search->write(folder);
}

static void addTimes(const Search &search, Program &program, Timings &file) {
  for (auto [launch, contest] : enumerate(search.contests)) {
    for (const tuning::Candidate &candidate : contest.candidates)
      if (!candidate.failure.empty())
        program.spills[launch].insert(file.getNumber(candidate.schedule));
    for (Row &row : program.rows) {
      if (row.base.size() == launch)
        row.base.push_back(file.getNumber(getBase(contest, row.m)));
      for (const tuning::Point &point : contest.points) {
        if (point.m != row.m)
          continue;
        Race race;
        race[file.getNumber(getBase(contest, row.m))] = point.model;
        for (auto [candidate, time] : zip(contest.candidates, point.times))
          if (time > 0)
            race[file.getNumber(candidate.schedule)] = time;
        merge(row.races[launch], race);
      }
    }
  }
}

/// Returns the program's name.
static Expected<std::string> record(StringRef folder,
                                    MutableArrayRef<Timings> files) {
  Expected<Search> search = Search::read(folder);
  if (!search)
    return search.takeError();
  for (Timings &file : files) {
    for (Program &program : file.programs) {
      if (program.getName() != search->key)
        continue;
      if (!file.card.empty() && file.card != search->device)
        return makeError("{0} has the times of {1}, but this card is {2}",
                         file.path, file.card, search->device);
      file.card = search->device;
      addTimes(*search, program, file);
      if (Error error = file.write())
        return error;
      return search->key;
    }
  }
  return makeError("none of the files has its program");
}

Error model::timeSearches(MutableArrayRef<Timings> files, double seconds,
                          bool rehearses, raw_ostream &progress) {
  auto getElapsed = [start = getSeconds()] { return getSeconds() - start; };
  // A child that a kernel takes down must not have read ahead.
  std::setvbuf(stdin, nullptr, _IONBF, 0);
  auto work = [&](Send send) -> Error {
    Expected<Device> device = Device::open();
    if (!device)
      return device.takeError();
    Expected<Stopwatch> stopwatch = Stopwatch::create(*device, rehearses);
    if (!stopwatch)
      return stopwatch.takeError();
    for (std::string folder;
         getElapsed() < seconds && std::getline(std::cin, folder);) {
      send(json::Object{{"begun", json::fixUTF8(folder)}}, 0);
      if (Error error = timeSearch(folder, *stopwatch, send))
        return error;
      send(json::Object{{"done", true}}, 0);
    }
    return Error::success();
  };

  std::string current;
  unsigned failures = 0;
  auto fail = [&](Error error) {
    progress << current << ": " << toString(std::move(error)) << "\n";
    ++failures;
  };
  auto receive = [&](const json::Object &message) {
    if (std::optional<StringRef> folder = message.getString("begun")) {
      current = *folder;
      return;
    }
    if (Expected<std::string> name = record(current, files))
      progress << formatv("{0,5:f1} s: {1}\n", getElapsed(), *name);
    else
      fail(name.takeError());
    progress.flush();
    current.clear();
  };
  while (Error error = runIsolated(work, receive)) {
    if (current.empty())
      return error;
    fail(std::move(error));
    current.clear();
  }
  return failures ? makeError("{0} searches failed", failures)
                  : Error::success();
}
