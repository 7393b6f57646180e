//===- Timings.cpp - The files that the cost model is fitted to -----------===//

#include "Timings.h"

#include "kiln/Runtime/Support.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace llvm;
using namespace kiln;
using namespace kiln::model;

void model::merge(Race &race, const Race &later) {
  constexpr double laterWeight = 0.7;
  double logRatios = 0, common = 0;
  for (auto [schedule, time] : later) {
    if (race.contains(schedule)) {
      logRatios += std::log(race[schedule] / time);
      ++common;
    }
  }
  double scale = common > 0 ? std::exp(logRatios / common) : 1;
  for (auto [schedule, time] : later) {
    double &merged = race.try_emplace(schedule, scale * time).first->second;
    merged = std::lerp(merged, scale * time, laterWeight);
  }
}

std::string Program::getName() const {
  return source + " " + entry + (shapes.empty() ? "" : " ") + join(shapes, " ");
}

unsigned Timings::getNumber(StringRef schedule) {
  size_t number = find(schedules, schedule) - schedules.begin();
  if (number == schedules.size())
    schedules.emplace_back(schedule);
  return number;
}

namespace {
class Reader {
public:
  explicit Reader(Timings &timings) : timings(timings) {}

  /// Returns what is wrong with the line, if anything is.
  StringRef read(StringRef line);
  /// Whether every schedule that has been named has been defined.
  bool isComplete() const { return named <= timings.schedules.size(); }

private:
  using Words = ArrayRef<StringRef>;
  StringRef readRow(Words words, Program &program);
  StringRef readRace(Words words, Row &row);
  bool readSchedule(StringRef word, unsigned &number) {
    if (!to_integer(word, number, 10))
      return false;
    named = std::max<size_t>(named, size_t{number} + 1);
    return true;
  }
  template <typename Numbers>
  bool readSchedules(Words words, Numbers &numbers) {
    return all_of(words, [&](StringRef word) {
      unsigned number = 0;
      bool isRead = readSchedule(word, number);
      numbers.insert(numbers.end(), number);
      return isRead;
    });
  }
  static bool readLaunch(Words words, size_t &launch) {
    if (words.empty() || !to_integer(words[0], launch, 10) || launch == 0)
      return false;
    --launch;
    return true;
  }

  Timings &timings;
  std::string comment;
  size_t named = 0;
};
} // namespace

StringRef Reader::readRow(Words words, Program &program) {
  Row row = {.isBenchmark = words.size() == 2 && words[1] == "benchmark"};
  if (words.size() != 1U + row.isBenchmark || !to_integer(words[0], row.m, 10))
    return "expected 'm NUMBER' or 'm NUMBER benchmark'";
  if (row.m <= (program.rows.empty() ? 0 : program.rows.back().m))
    return "a program's values of m must rise from 1";
  program.rows.push_back(row);
  return {};
}

StringRef Reader::readRace(Words words, Row &row) {
  size_t launch = 0;
  if (!readLaunch(words, launch) || launch >= row.base.size())
    return "expected the number of a launch that the row's 'base' has";
  Race &race = row.races[launch];
  for (StringRef word : words.drop_front()) {
    auto [schedule, microseconds] = word.split('=');
    unsigned number = 0;
    double time = 0;
    if (!readSchedule(schedule, number) || !to_float(microseconds, time) ||
        !std::isnormal(time) || time < 0)
      return "expected times as SCHEDULE=MICROSECONDS";
    race[number] = time;
  }
  if (!race.contains(row.base[launch]))
    return "the launch's base has no time";
  return {};
}

StringRef Reader::read(StringRef line) {
  if (line.starts_with("#")) {
    comment += line.str() + "\n";
    return {};
  }
  SmallVector<StringRef> all;
  SplitString(line, all);
  StringRef key = all.front();
  Words words = Words(all).drop_front();
  if (key == "card") {
    timings.card = join(words, " ");
    timings.comment += std::exchange(comment, {});
    return {};
  }
  if (key == "schedule") {
    if (words.size() < 2 || words[0] != utostr(timings.schedules.size()))
      return "expected 'schedule NUMBER ATTRIBUTE', counting up from 0";
    timings.schedules.push_back(join(words.drop_front(), " "));
    return {};
  }
  if (key == "program") {
    if (words.size() < 2)
      return "expected 'program FILE ENTRY SHAPE...'";
    Program &program = timings.programs.emplace_back();
    program.comment = std::exchange(comment, {});
    program.source = words[0];
    program.entry = words[1];
    program.shapes = {words.begin() + 2, words.end()};
    return {};
  }
  if (!is_contained({"spills", "m", "base", "launch"}, key))
    return "expected card, program, spills, m, base, launch or schedule";
  if (timings.programs.empty())
    return "this line belongs after a 'program'";
  Program &program = timings.programs.back();
  if (key == "m")
    return readRow(words, program);
  if (size_t launch = 0; key == "spills")
    return readLaunch(words, launch) &&
                   readSchedules(words.drop_front(), program.spills[launch])
               ? ""
               : "expected 'spills LAUNCH SCHEDULE...'";
  if (program.rows.empty())
    return "this line belongs after an 'm'";
  if (key == "launch")
    return readRace(words, program.rows.back());
  return readSchedules(words, program.rows.back().base)
             ? ""
             : "expected 'base SCHEDULE...'";
}

Expected<Timings> Timings::read(StringRef path) {
  auto file = runtime::mapFile(path);
  if (!file)
    return file.takeError();
  Timings timings;
  timings.path = path;
  Reader reader(timings);
  size_t number = 0;
  for (StringRef line : split((*file)->getBuffer(), '\n')) {
    ++number;
    if (line.trim().empty())
      continue;
    if (StringRef why = reader.read(line.trim()); !why.empty())
      return runtime::makeError("{0}:{1}: {2}", path, number, why);
  }
  if (!reader.isComplete())
    return runtime::makeError("{0}: it names a schedule past the {1} that it "
                              "defines",
                              path, timings.schedules.size());
  return timings;
}

static void writeProgram(const Program &program, raw_ostream &os) {
  auto writeNumbers = [&](const auto &numbers) {
    for (unsigned number : numbers)
      os << " " << number;
    os << "\n";
  };
  os << "\n" << program.comment << "program " << program.getName() << "\n";
  for (const auto &[launch, schedules] : program.spills) {
    os << "spills " << launch + 1;
    writeNumbers(schedules);
  }
  for (const Row &row : program.rows) {
    os << "m " << row.m << (row.isBenchmark ? " benchmark\n" : "\n");
    if (!row.base.empty()) {
      os << "  base";
      writeNumbers(row.base);
    }
    for (const auto &[launch, race] : row.races) {
      os << "  launch " << launch + 1;
      for (auto [schedule, time] : race)
        os << " " << schedule << "="
           << format(time < 1e3 ? "%.4g" : "%.0f", time);
      os << "\n";
    }
  }
}

Error Timings::write() const {
  return runtime::writeFile(path, [&](raw_ostream &os) {
    os << comment << "card" << (card.empty() ? "" : " ") << card << "\n";
    for (const Program &program : programs)
      writeProgram(program, os);
    os << "\n";
    for (auto [number, schedule] : enumerate(schedules))
      os << "schedule " << number << " " << schedule << "\n";
  });
}
