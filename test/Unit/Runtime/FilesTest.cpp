//===- FilesTest.cpp - Tensor files, manifests and cases ------------------===//

#include "Expect.h"

#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Routing.h"
#include "kiln/Runtime/Safetensors.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"

#include <csignal>
#include <filesystem>
#include <sys/resource.h>

using namespace llvm;
using namespace kiln::runtime;
using enum ElementType;

namespace {

Expected<TensorFile> parseBytes(StringRef bytes) {
  return TensorFile::parse(MemoryBuffer::getMemBufferCopy(bytes, "file"));
}

Expected<TensorFile> parseHeader(const std::string &header,
                                 StringRef data = "12345678") {
  std::string length(8, 0);
  support::endian::write64le(length.data(), header.size());
  return parseBytes(length + header + data.str());
}

Expected<TensorFile> parseTensor(StringRef shape, StringRef offsets) {
  return parseHeader((R"({"x": {"dtype": "F32", "shape": )" + shape +
                      R"(, "data_offsets": )" + offsets + "}}")
                         .str());
}

class Files : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_FALSE(sys::fs::createUniqueDirectory("kiln test", folder));
  }
  void TearDown() override { std::filesystem::remove_all(folder.c_str()); }

  std::string at(StringRef name) const { return (folder + "/" + name).str(); }
  void writeText(StringRef name, StringRef text) const {
    must(writeFile(at(name), [&](raw_ostream &out) { out << text; }));
  }

  SmallString<64> folder;
  Tensor codes = makeRandom(F8E4M3FN, {3, 5}, {});
  Tensor scalar = makeRandom(F32, {}, {});
};

TEST_F(Files, TensorsRoundTrip) {
  Tensor empty(BF16, {0, 4});
  must(writeSafetensors(at("100%.safetensors"),
                        {{"q", &codes}, {"\"é\"", &scalar}, {"", &empty}},
                        {{"key", "value"}}));
  TensorFile file = must(TensorFile::open(at("100%.safetensors")));
  EXPECT_EQ(must(file.read("q")), codes);
  EXPECT_EQ(must(file.read("\"é\"")), scalar);
  EXPECT_EQ(must(file.read("")), empty);
  EXPECT_EQ(file.getMetadata().at("key"), "value");
  EXPECT_TRUE(failsWith(file.read("Q"), "no tensor 'Q'; did you mean"));
}

TEST_F(Files, AFailedWriteLeavesTheOldFile) {
  must(writeSafetensors(at("out"), {{"q", &codes}}));
  EXPECT_TRUE(failsWith(
      writeSafetensors(at("out"), {{"q", &scalar}, {"q", &scalar}}), "two"));

  // A limit on file size stands in for a full disk.
  Tensor large(F32, {1 << 16});
  rlimit old{};
  getrlimit(RLIMIT_FSIZE, &old);
  rlimit small{4096, old.rlim_max};
  auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  Error error = writeSafetensors(at("out"), {{"q", &large}});
  setrlimit(RLIMIT_FSIZE, &old);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(failsWith(std::move(error), "out: cannot write it"));

  EXPECT_EQ(must(must(TensorFile::open(at("out"))).read("q")), codes);
  std::filesystem::directory_iterator files(folder.c_str());
  EXPECT_EQ(std::distance(begin(files), end(files)), 1);
}

TEST_F(Files, ShardsAreOpenedOnlyWhenNeeded) {
  must(writeSafetensors(at("one.safetensors"), {{"q", &codes}}));
  writeText("model.safetensors.index.json",
            "\xEF\xBB\xBF"
            R"({"weight_map": {"q": "one.safetensors", "s": "absent"}})");
  TensorFile file = must(TensorFile::open(folder));
  EXPECT_EQ(must(file.read("q")), codes);
  EXPECT_TRUE(failsWith(file.read("s"), "the shard of 's'"));

  writeText("outside.json", R"({"weight_map": {"q": "../one.safetensors"}})");
  EXPECT_TRUE(
      failsWith(TensorFile::open(at("outside.json")), "index's folder"));
}

TEST_F(Files, AFolderGivesWhatTransformersTakes) {
  Tensor stale(F32, {1}), single(F32, {2}), named(F32, {3});
  auto read = [&] { return must(must(TensorFile::open(folder)).read("w")); };
  must(writeSafetensors(at("shard"), {{"w", &stale}}));
  writeText("model.safetensors.index.json",
            R"({"weight_map": {"w": "shard"}})");
  writeText("config.json", R"({"time_step_limit": [0.0, Infinity]})");
  EXPECT_EQ(read(), stale);
  must(writeSafetensors(at("model.safetensors"), {{"w", &single}}));
  EXPECT_EQ(read(), single);

  must(writeSafetensors(at("other.safetensors"), {{"w", &named}}));
  writeText("config.json", R"({"transformers_weights": "other.safetensors"})");
  EXPECT_EQ(read(), named);
  writeText("config.json", R"({"transformers_weights": "../w.safetensors"})");
  EXPECT_TRUE(failsWith(TensorFile::open(folder), "a file in its folder"));

  writeText("twice.json", R"({"weight_map": {"w": "shard", "w": "other"}})");
  EXPECT_TRUE(failsWith(TensorFile::open(at("twice.json")), "two shards"));
}

TEST_F(Files, ReadingOneTensorCostsThatTensorAlone) {
  // A sparse file of 64 GiB.
  std::string header =
      R"({"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}, "huge":)"
      R"({"dtype": "F32", "shape": [17179869184], )"
      R"("data_offsets": [4, 68719476740]}})";
  std::string length(8, 0);
  support::endian::write64le(length.data(), header.size());
  writeText("huge", length + header);
  std::filesystem::resize_file(at("huge"), 8 + header.size() + 68719476740);
  rusage before{}, after{};
  getrusage(RUSAGE_SELF, &before);
  EXPECT_EQ(must(must(TensorFile::open(at("huge"))).read("x")).get(0), 0);
  getrusage(RUSAGE_SELF, &after);
  EXPECT_LT(after.ru_maxrss - before.ru_maxrss, 32 << 10);
}

TEST_F(Files, AFileThatShrinksIsAnError) {
  must(writeSafetensors(at("in"), {{"q", &codes}}));
  TensorFile file = must(TensorFile::open(at("in")));
  std::filesystem::resize_file(at("in"), 8);
  EXPECT_TRUE(failsWith(file.read("q"), "tensor 'q': the file has shrunk"));
}

TEST(Safetensors, OtherTypesAreAnErrorOnlyWhenRead) {
  TensorFile file = must(parseHeader(
      R"({"ids": {"dtype": "U32", "shape": [1], "data_offsets": [0, 4]},
          "x": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}}  )"));
  EXPECT_EQ(must(file.read("x")).getBits(0), 0x38373635u);
  EXPECT_TRUE(failsWith(file.read("ids"), "has type U32; convert it to one of "
                                          "F32, F16, BF16, F8_E4M3, F8_E5M2"));
}

TEST(Safetensors, DamageIsNamed) {
  EXPECT_TRUE(failsWith(parseBytes(""), "file: it has 0 bytes"));
  EXPECT_TRUE(
      failsWith(parseBytes("func.func @f()"), "the limit is 100000000"));
  EXPECT_TRUE(failsWith(parseBytes("version https://git-lfs.example"), "LFS"));
  EXPECT_TRUE(failsWith(parseBytes(StringRef("\x09\0\0\0\0\0\0\0{}", 10)),
                        "ends after 2 of its header's 9 bytes"));
  EXPECT_TRUE(failsWith(parseHeader("{"), "its JSON is damaged"));
  EXPECT_TRUE(failsWith(parseHeader("[]"), "not an object"));
  EXPECT_TRUE(failsWith(parseHeader(std::string(1 << 20, '[')), "64 levels"));
  EXPECT_TRUE(failsWith(parseHeader(R"({"x": 1})"), "'x' is damaged"));
  EXPECT_TRUE(failsWith(parseTensor("[-2]", "[0, 8]"), "not a list of sizes"));
  EXPECT_TRUE(
      failsWith(parseTensor("[2]", "[8, 0]"), "not a start and an end"));
  EXPECT_TRUE(failsWith(parseTensor("[3]", "[0, 12]"), "there are only 8"));
  EXPECT_TRUE(failsWith(parseTensor("[1]", "[0, 8]"), "takes 4 bytes"));
  EXPECT_TRUE(
      failsWith(parseTensor("[4294967296, 4294967296]", "[0, 0]"), "2^48"));
  EXPECT_TRUE(failsWith(
      parseHeader(
          R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
                      "b": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}})"),
      "'a' and 'b' overlap"));
}

/// A member of a header.
std::string describe(StringRef name, StringRef type, StringRef shape, int begin,
                     int end) {
  return formatv(R"("{0}": {{"dtype": "{1}", "shape": [{2}], )"
                 R"("data_offsets": [{3}, {4}]})",
                 name, type, shape, begin, end);
}

TEST(Safetensors, RefusesWhatItsLibraryDoes) {
  std::string whole = describe("x", "F32", "2", 0, 8);
  const std::pair<std::string, StringRef> cases[] = {
      {describe("x", "F32", "1", 0, 4), "4 bytes longer than its header says"},
      {"", "8 bytes longer"},
      {describe("x", "F32", "1", 4, 8), "4 bytes before tensor 'x' belong"},
      {describe("a", "U8", "2", 0, 2) + "," + describe("b", "F32", "1", 4, 8),
       "2 bytes before tensor 'b' belong"},
      {whole + "," + describe("e", "F32", "0", 4, 4), "'x' and 'e' overlap"},
      {whole + "," + describe("x", "F16", "4", 0, 8), "has 'x' twice"},
      {whole + "," + describe("\\u0078", "F32", "2", 0, 8), "has 'x' twice"},
      {describe("x", "I32", "1", 0, 8), "takes 4 bytes"},
      {describe("x", "F64", "2", 0, 8), "takes 16 bytes"},
      {describe("x", "F4", "15", 0, 8), "end inside a byte"},
      {describe("x", "Q4", "16", 0, 8), "has no type 'Q4'"},
      {describe("x", "F32", "2.0", 0, 8), "not a list of sizes"},
      {describe("x", "F32", "02", 0, 8), "not a list of sizes"},
      {describe("x", "F32", "2], \"shape\": [2", 0, 8), "\"shape\" twice"},
      {whole + R"(, "__metadata__": {"a": 1})", "an object of strings"},
      {whole + R"(, "__metadata__": [])", "an object of strings"},
      {whole + R"(, "__metadata__": {}, "__metadata__": {})", "twice"}};
  for (const auto &[members, complaint] : cases)
    EXPECT_TRUE(failsWith(parseHeader("{" + members + "}"), complaint))
        << members;
  EXPECT_TRUE(failsWith(parseHeader("\xEF\xBB\xBF{" + whole + "}"), "JSON"));
}

TEST(Safetensors, TakesWhatItsLibraryDoes) {
  std::string whole = describe("x", "F32", "2", 0, 8);
  for (const std::string &members :
       {describe("x", "F4", "16", 0, 8), describe("x", "F8_E8M0", "8", 0, 8),
        describe("x", "F32", "2], \"other\": [{}", 0, 8),
        whole + R"(, "__metadata__": null)",
        whole + "," + describe("e", "F32", "0", 8, 8),
        whole + "," + describe("e", "BOOL", "3, 0", 0, 0)})
    EXPECT_TRUE(must(parseHeader(" {" + members + "}\n")).contains("x"));
}

TEST(Json, ItemsAreFoundWhateverTheirStringsHold) {
  Json object = must(Json::readObject(
      R"( {"a\\": [ "],\":{" , {"b": [1, 2]} ,[ ] ], "\u0062" : { } } )"));
  std::vector<StringRef> items;
  object.find("a\\")->forEachElement([&](Json element) {
    items.push_back(element.getText());
    return true;
  });
  EXPECT_EQ(join(items, "|"), R"("],\":{"|{"b": [1, 2]}|[ ])");
  EXPECT_TRUE(
      object.find("b")->forEachMember([](Json, Json) { return false; }));
  EXPECT_FALSE(object.find("c"));
}

TEST(Json, AgreesWithLLVMOnEveryChangeOfOneByte) {
  const std::string valid = R"({"a": [1, -2.5e3, "\"", {}], "b": {"c": null}})";
  for (size_t index = 0; index < valid.size(); ++index)
    for (StringRef with : {"", " ", ",", ":", "[", "]", "{", "}", "\"", "\\",
                           "0", "e", "\n", "\v", "\xFF"}) {
      std::string text = std::string(valid).replace(index, 1, with);
      EXPECT_EQ(errorToBool(Json::readObject(text).takeError()),
                errorToBool(json::parse(text).takeError()))
          << text;
    }
}

TEST(Json, SaysWhatPeopleWriteAndJsonDoesNotAllow) {
  EXPECT_TRUE(failsWith(parseJsonObject(" \n"), "it is empty"));
  EXPECT_TRUE(failsWith(parseJsonObject("{\"a\": [1,\n]}"),
                        "line 2, column 1: remove the comma"));
  EXPECT_TRUE(failsWith(parseJsonObject("// a\n{}"), "has no comments"));
  EXPECT_TRUE(failsWith(parseJsonObject("```json\n{}\n```"), "Markdown"));
  EXPECT_EQ(toString(parseJsonObject(R"({"\"#,]": x})").takeError()).find(';'),
            std::string::npos);
}

TEST(Names, TheNearestOfManyIsSuggested) {
  std::vector<std::string> names(30);
  for (auto [index, name] : enumerate(names))
    name = formatv("layers.{0}.weight", index);
  for (StringRef word : {"layer.27.weight", "27.weight"})
    EXPECT_TRUE(StringRef(kiln::suggest(word, names))
                    .starts_with("did you mean 'layers.27.weight'?"));
}

Expected<Manifest> parseArgument(StringRef fields) {
  return Manifest::parse(
      (R"({"version": 1, "unload_symbol": "", "last_error_symbol": "",
           "entries": [{"name": "f", "packed_symbol": "", "launches": 1,
             "workspace_size_symbol": "", "dynamic": true, "results": [],
             "arguments": [{"name": "s", )" +
       fields + "}]}]}")
          .str());
}

TEST(Manifest, GivesShapesAndStrides) {
  Manifest manifest = must(parseArgument(
      R"("type": "f32", "shape": [-1, 3], "divisor": 128, "pad": 4,
         "layout": "col_major")"));
  const EntryInfo &entry = must(manifest.findEntry("f"));
  EXPECT_EQ(entry.buffers[0].getShape(513), (Shape{5, 3}));
  EXPECT_EQ(entry.buffers[0].getPlacement(513).stride, 8);
  EXPECT_EQ(getWork(entry, 513, false).bytes, 60);
  EXPECT_TRUE(failsWith(manifest.findEntry("g"), "did you mean 'f'?"));
}

TEST(Manifest, DamageIsNamed) {
  EXPECT_TRUE(failsWith(Manifest::parse("{}"), "no \"version\""));
  EXPECT_TRUE(failsWith(Manifest::parse(R"({"version": 2})"),
                        "version 2 and this program reads up to 1"));
  EXPECT_TRUE(failsWith(
      parseArgument(R"("type": "f64", "shape": [], "layout": "row_major")"),
      "manifest.entries[0].arguments[0].type"));
  EXPECT_TRUE(failsWith(
      parseArgument(R"("type": "f32", "shape": [2], "layout": "col_major")"),
      "rank 2"));
  EXPECT_TRUE(failsWith(parseArgument(R"("type": "f32", "shape": [-1],
                            "divisor": 0, "layout": "row_major")"),
                        "between 1 and 2^24"));
}

TEST_F(Files, ACaseMakesItsSeededArgumentsAgain) {
  RandomOptions options{UINT64_MAX, 1.0f / 3, true, true};
  Case made;
  made.m = 300;
  made.seeded["s"] = options;
  made.expected["y.0"] = codes;
  must(made.write(at("case")));

  Case read = must(Case::read(at("case")));
  Manifest manifest = must(parseArgument(
      R"("type": "f32", "shape": [-1, 3], "layout": "row_major")"));
  EXPECT_EQ(must(read.getArguments(manifest.entries[0]))[0],
            makeRandom(F32, {300, 3}, options));
  EXPECT_EQ(read.expected.at("y.0"), codes);

  read.stored["s"] = scalar;
  Tensor repeated = must(read.getArguments(manifest.entries[0]))[0];
  EXPECT_EQ(repeated.formatType(), "300x3xf32");
  EXPECT_EQ(repeated.getBits(899), scalar.getBits(0));

  must(writeSafetensors(at("newer"), {}, {{"version", "2"}}));
  EXPECT_TRUE(failsWith(Case::read(at("newer")), "version '2'"));
}

} // namespace
