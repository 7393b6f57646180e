//===- Report.cpp - kernel-bench's tables, JSON and plot ------------------===//

#include "Report.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>
#include <cmath>

using namespace llvm;
using namespace kiln::runtime;

namespace kiln::bench {

static constexpr int kReportVersion = 1;

static constexpr std::pair<StringLiteral, double Timing::*> kFields[] = {
    {"median_us", &Timing::median},
    {"fastest_us", &Timing::fastest},
    {"spread", &Timing::spread},
    {"differing", &Timing::differing},
    {"largest_error", &Timing::largestError},
    {"host_us", &Timing::host},
    {"bare_host_us", &Timing::bareHost}};

json::Object toJson(const Timing &timing) {
  if (!timing.error.empty())
    return json::Object{{"error", json::fixUTF8(timing.error)}};
  json::Object object;
  // JSON has no infinity.
  for (auto [key, field] : kFields)
    object[key] = std::min(timing.*field, DBL_MAX);
  return object;
}

Timing parseTiming(const json::Object &object) {
  Timing timing;
  timing.error = object.getString("error").value_or("");
  for (auto [key, field] : kFields) {
    double value = object.getNumber(key).value_or(0);
    timing.*field = value == DBL_MAX ? INFINITY : value;
  }
  return timing;
}

static const EntryInfo &getSignature(const Point &point) {
  return point.group->entries.front().getInfo();
}

static std::string formatSize(const Point &point) {
  return getSignature(point).dynamic ? std::to_string(point.m) : "-";
}

static std::string formatTime(double microseconds) {
  return formatv(microseconds < 20 ? "{0:f2}" : "{0:f1}", microseconds);
}

void printHeading(raw_ostream &out, size_t nameWidth, bool hostTime) {
  out << left_justify("entry", nameWidth)
      << "        m        us  spread  floor us  of floor    GB/s  TFLOP/s"
      << (hostTime ? "  host us  bare us\n" : "\n");
}

void printRow(raw_ostream &out, const Point &point, size_t nameWidth) {
  const Timing &timing = point.times.entries.front();
  out << left_justify(point.group->name, nameWidth)
      << right_justify(formatSize(point), 9);
  if (!timing.error.empty()) {
    out << "  failed: " << timing.error << '\n';
    return;
  }
  double flops = point.work.flops;
  out << formatv(
      "{0,10}{1,8:p1}{2,10}{3,10:f2}{4,8:f0}{5,9}", formatTime(timing.median),
      timing.spread, formatTime(point.times.floor.median),
      point.times.floor.median / timing.median,
      point.work.bytes / timing.median / 1e3,
      flops ? formatv("{0:f0}", flops / timing.median / 1e6).str() : "-");
  if (timing.host)
    out << formatv("{0,9:f2}{1,9:f2}", timing.host, timing.bareHost);
  out << '\n';
}

void printRanking(raw_ostream &out, const Point &point, size_t top) {
  std::vector<std::pair<StringRef, const Timing *>> ranked, failed;
  for (auto [entry, timing] : zip(point.group->entries, point.times.entries)) {
    StringRef name = entry.getInfo().name;
    name.consume_front(point.group->name + "__");
    (timing.error.empty() ? ranked : failed).emplace_back(name, &timing);
  }
  sort(ranked, [](auto lhs, auto rhs) {
    return lhs.second->median < rhs.second->median;
  });

  out << point.group->name << " m=" << formatSize(point);
  if (!ranked.empty())
    out << formatv(
        " (floor {0}, spread {1:p1}):", formatTime(point.times.floor.median),
        ranked.front().second->spread);
  for (auto [place, variant] : enumerate(ranked)) {
    auto [name, timing] = variant;
    // A NaN on one side only is a fault, and worth showing at any rank.
    if (place >= top && !std::isinf(timing->largestError))
      continue;
    out << (place ? ", " : " ") << name << ' ' << formatTime(timing->median);
    if (timing->differing)
      out << format(" [%.3g%% differ by %.2g]", 100 * timing->differing,
                    timing->largestError);
  }
  out << '\n';
  for (auto [name, timing] : failed)
    out << "  " << name << " failed: " << timing->error << '\n';
}

void writeJson(raw_ostream &out, StringRef device, const TimingOptions &options,
               ArrayRef<Point> points) {
  json::Array rows;
  for (const Point &point : points)
    for (auto [entry, timing] :
         zip(point.group->entries, point.times.entries)) {
      json::Object row = toJson(timing);
      row["entry"] = entry.getInfo().name;
      row["group"] = point.group->name;
      row["m"] = point.m;
      if (timing.error.empty()) {
        row["bytes"] = point.work.bytes;
        row["flops"] = point.work.flops;
        row["floor_us"] = point.times.floor.median;
      }
      rows.push_back(std::move(row));
    }
  out << json::Value(json::Object{{"version", kReportVersion},
                                  {"device", json::fixUTF8(device)},
                                  {"half_zeros", options.halfZeros},
                                  {"skewed", options.skewed},
                                  {"dependent_launch", options.flags != 0},
                                  {"points", std::move(rows)}})
      << '\n';
}

//===----------------------------------------------------------------------===//
// The plot
//===----------------------------------------------------------------------===//

namespace {

struct Curve {
  std::string name;
  bool isFloor = false;
  size_t colour = 0;
  /// m and microseconds.
  std::vector<std::pair<double, double>> points;
};

/// Maps values to pixels, from one whole power of `base` to another.
struct LogAxis {
  double base, firstPixel, lastPixel;
  double low = INFINITY, high = -INFINITY;

  double getPower(double value) const {
    return std::log2(value) / std::log2(base);
  }
  void include(double value) {
    low = std::min(low, std::floor(getPower(value)));
    high = std::max({high, std::ceil(getPower(value)), low + 1});
  }
  double getPixel(double value) const {
    return std::lerp(firstPixel, lastPixel,
                     (getPower(value) - low) / (high - low));
  }
};

} // namespace

static std::vector<Curve> getCurves(ArrayRef<Point> points) {
  MapVector<const void *, Curve> curves;
  size_t colours = 0;
  for (const Point &point : points) {
    // A logarithmic axis has no 0, so entries without m stand at 1.
    auto add = [&](Curve &curve, const Timing &timing) {
      if (timing.median > 0)
        curve.points.emplace_back(std::max<int64_t>(point.m, 1), timing.median);
    };
    for (auto [entry, timing] :
         zip(point.group->entries, point.times.entries)) {
      if (!curves.contains(&entry))
        curves[&entry] = {entry.getInfo().name, false, colours++, {}};
      add(curves[&entry], timing);
    }
    if (!curves.contains(point.group))
      curves[point.group] = {"copy of the same bytes", true, colours - 1, {}};
    add(curves[point.group], point.times.floor);
  }
  auto values = make_second_range(curves);
  return {values.begin(), values.end()};
}

static void writeText(raw_ostream &out, double x, double y, StringRef anchor,
                      StringRef text) {
  std::string printable = json::fixUTF8(text);
  // XML has no way to write control characters.
  for (char &character : printable)
    if (uint8_t(character) < ' ')
      character = '?';
  out << formatv(R"(<text x="{0:f1}" y="{1:f1}" text-anchor="{2}">)", x, y,
                 anchor);
  printHTMLEscaped(printable, out);
  out << "</text>\n";
}

void writePlot(raw_ostream &out, StringRef device, ArrayRef<Point> points) {
  static constexpr StringLiteral kColours[] = {
      "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"};
  constexpr double kLeft = 70, kRight = 650, kTop = 40, kBottom = 400;
  constexpr double kLegendLine = 18;
  std::vector<Curve> curves = getCurves(points);
  LogAxis sizes{4, kLeft, kRight}, times{10, kBottom, kTop};
  for (Curve &curve : curves) {
    sort(curve.points);
    for (auto [m, time] : curve.points) {
      sizes.include(m);
      times.include(time);
    }
  }

  out << formatv(R"(<svg xmlns="http://www.w3.org/2000/svg" width="960" )"
                 R"(height="{0:f0}" font-family="sans-serif" font-size="12">)"
                 "\n"
                 R"(<rect width="100%" height="100%" fill="white"/>)"
                 "\n",
                 std::max(kBottom, kTop + kLegendLine * curves.size()) + 50);
  writeText(out, kLeft, kTop - 16, "start",
            ("Microseconds a call, cold in L2: " + device).str());
  writeText(out, (kLeft + kRight) / 2, kBottom + 38, "middle", "m");
  auto writeLine = [&](double x1, double y1, double x2, double y2,
                       StringRef style) {
    out << formatv(R"(<path d="M{0:f1} {1:f1}L{2:f1} {3:f1}" {4}/>)", x1, y1,
                   x2, y2, style)
        << '\n';
  };
  constexpr StringLiteral kGrid = R"(stroke="#ddd")";
  for (int step = 0; sizes.low + step <= sizes.high; ++step) {
    double m = std::pow(sizes.base, sizes.low + step), x = sizes.getPixel(m);
    writeLine(x, kTop, x, kBottom, kGrid);
    writeText(out, x, kBottom + 18, "middle", formatv("{0:f0}", m).str());
  }
  for (int step = 0; times.low + step <= times.high; ++step)
    for (int multiple : {1, 2, 5}) {
      if (multiple > 1 && times.low + step == times.high)
        break;
      double time = multiple * std::pow(times.base, times.low + step);
      double y = times.getPixel(time);
      writeLine(kLeft, y, kRight, y, kGrid);
      writeText(out, kLeft - 8, y + 4, "end",
                formatv(time < 1 ? "{0:f2}" : "{0:f0}", time).str());
    }

  for (auto [index, curve] : enumerate(curves)) {
    StringRef colour = kColours[curve.colour % std::size(kColours)];
    std::string style = formatv(R"(fill="none" stroke="{0}" {1})", colour,
                                curve.isFloor ? R"(stroke-dasharray="4 4")"
                                              : R"(stroke-width="2")");
    out << "<polyline " << style << " points=\"";
    for (auto [m, time] : curve.points)
      out << formatv("{0:f1},{1:f1} ", sizes.getPixel(m), times.getPixel(time));
    out << "\"/>\n";
    for (auto [m, time] : curve.points)
      out << formatv(R"(<circle cx="{0:f1}" cy="{1:f1}" r="{2}" fill="{3}"/>)",
                     sizes.getPixel(m), times.getPixel(time),
                     curve.isFloor ? 1 : 3, colour)
          << '\n';
    double y = kTop + kLegendLine * index;
    writeLine(kRight + 20, y, kRight + 44, y, style);
    writeText(out, kRight + 52, y + 4, "start", curve.name);
  }
  out << "</svg>\n";
}

} // namespace kiln::bench
