//===- TuningFile.cpp - Schedules that were chosen by measurement ---------===//

#include "kiln/TuningFile/TuningFile.h"

#include "kiln/Runtime/Json.h"
#include "kiln/Runtime/Support.h"
#include "llvm/ADT/StringSet.h"

using namespace llvm;
using namespace kiln::runtime;

namespace kiln::tuning {

/// Several times the longest schedule, and too short to nest deeply.
static constexpr size_t kMaxScheduleBytes = 512;

// Unknown keys are refused, since a misspelt one would be passed over.
static bool fromJSON(Json value, TunedVariant &variant, json::Path path) {
  JsonMapper object(value, path);
  if (!object ||
      !object.hasOnly({"schedule", "max_m"}, "expected schedule or max_m") ||
      !object.map("schedule", variant.schedule) ||
      !object.mapOptional("max_m", variant.maxM))
    return false;
  variant.schedule = StringRef(variant.schedule).trim().str();
  if (variant.schedule.size() <= kMaxScheduleBytes &&
      StringRef(variant.schedule).starts_with("#kernel."))
    return true;
  path.field("schedule")
      .report("expected a #kernel.tiling or #kernel.pipeline");
  return false;
}

static bool fromJSON(Json value, Tuning &tuning, json::Path path) {
  JsonMapper object(value, path);
  if (!object ||
      !object.hasOnly(
          {"fusion", "target", "variants", "entry", "launch", "device"},
          "expected fusion, target, variants, entry, launch or device") ||
      !object.map("fusion", tuning.fusion) ||
      !object.map("target", tuning.target) ||
      !object.map("variants", tuning.variants) ||
      !object.mapOptional("entry", tuning.entry) ||
      !object.mapOptional("launch", tuning.launch) ||
      !object.mapOptional("device", tuning.device))
    return false;

  ArrayRef<TunedVariant> variants = tuning.variants;
  bool rises = !variants.empty() && variants.back().maxM == 0;
  for (size_t i = 0; rises && i + 1 < variants.size(); ++i)
    rises = variants[i].maxM > (i ? variants[i - 1].maxM : 0);
  if (!rises)
    path.field("variants")
        .report("expected a rising max_m in each but the last variant");
  return rises;
}

Expected<TuningFile> TuningFile::parse(StringRef text) {
  if (text.size() > kMaxBytes)
    return makeError("it is past the limit of {0} MiB", kMaxBytes >> 20);
  std::string storage;
  Expected<Json> object = Json::readObject(decodeText(text, storage));
  if (!object)
    return object.takeError();
  std::optional<Json> tunings = object->find("tunings");
  std::optional<int64_t> version;
  if (std::optional<Json> stated = object->find("version"))
    version = stated->getScalar().getAsInteger();
  if (!version || *version < 1 || !tunings || !tunings->isArray())
    return makeError(
        "a tuning file has a number \"version\" and a list \"tunings\"; "
        "make one with kernel-tune");
  if (*version > kVersion)
    return makeError("it has version {0}, but this Kiln reads up to version "
                     "{1}; update Kiln, or run kernel-tune again",
                     *version, kVersion);

  TuningFile file;
  json::Path::Root root("tunings");
  if (!JsonMapper(*object, root) || !fromJSON(*tunings, file.tunings, root))
    return root.getError();
  StringSet<> seen;
  for (auto [index, tuning] : enumerate(file.tunings))
    if (!seen.insert(tuning.fusion + " " + tuning.target).second)
      return makeError("tunings[{0}] repeats an earlier fusion and target; "
                       "remove one",
                       index);
  return file;
}

Expected<TuningFile> TuningFile::read(StringRef path) {
  Expected<std::unique_ptr<MemoryBuffer>> buffer =
      mapFile(path, kMaxBytes >> 20);
  if (!buffer)
    return buffer.takeError();
  Expected<TuningFile> file = parse((*buffer)->getBuffer());
  if (!file)
    return inPlace(path, file.takeError());
  return file;
}

static void writeTuning(json::OStream &out, const Tuning &tuning) {
  out.attribute("entry", tuning.entry);
  out.attribute("launch", tuning.launch);
  out.attribute("fusion", tuning.fusion);
  out.attribute("target", tuning.target);
  out.attribute("device", tuning.device);
  out.attributeArray("variants", [&] {
    for (const TunedVariant &variant : tuning.variants)
      out.object([&] {
        if (variant.maxM)
          out.attribute("max_m", variant.maxM);
        out.attribute("schedule", variant.schedule);
      });
  });
}

Error TuningFile::write(StringRef path) const {
  return writeFile(path, [&](raw_ostream &os) {
    json::OStream out(os, /*IndentSize=*/2);
    out.object([&] {
      out.attribute("version", kVersion);
      out.attributeArray("tunings", [&] {
        for (const Tuning &tuning : tunings)
          out.object([&] { writeTuning(out, tuning); });
      });
    });
    os << '\n';
  });
}

void TuningFile::set(Tuning tuning) {
  auto old = find_if(tunings, [&](const Tuning &other) {
    return other.fusion == tuning.fusion && other.target == tuning.target;
  });
  (old == tunings.end() ? tunings.emplace_back() : *old) = std::move(tuning);
}

} // namespace kiln::tuning
