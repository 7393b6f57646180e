//===- SimulateNVVM.cpp - Runs hand-written kernels in the simulator ------===//
//
//   simulate-nvvm FILE [--seed=S] [--target=T] [--sms=N] STEP...
//
// The steps run in order:
//
//   x=words(64)           64 words that were never written
//   x=iota(64)            the words 0 to 63
//   x=data(7,0x3f800000)  these words
//   m=map(x,64,8,32,4,0)  a tensor map of x as words: width, height, the box's
//                         width and height, and the swizzle's bytes
//   k<2,64,128>(x,5)      a launch with 2 blocks of 64 threads and 128 bytes of
//                         shared memory; `+k<...` is a dependent launch, and
//                         `*k<...` a cooperative one
//   print(x)  hex(x)      the words, eight to a line
//
//===----------------------------------------------------------------------===//

#include "kiln/Simulator/Module.h"
#include "kiln/Simulator/TensorMap.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstring>
#include <numeric>

using namespace kiln::sim;
using namespace llvm;

static const ExitOnError exitOnError;

static void require(bool condition, const Twine &message) {
  if (!condition)
    exitOnError(createStringError(message));
}

namespace {
class Script {
public:
  Script(kiln::sim::Module &module, const kiln::Gpu &gpu, int64_t sms,
         uint64_t seed)
      : module(module), gpu(gpu), sms(sms), seed(seed) {}

  void run(StringRef step) {
    auto [head, list] = step.rtrim(')').split('(');
    auto [name, maker] = head.split('=');
    if (maker == "map")
      defineMap(name, evaluate(list));
    else if (!maker.empty())
      defineBuffer(name, maker, evaluate(list));
    else if (head == "print" || head == "hex")
      print(evaluate(list).front(), head == "hex");
    else
      launch(head, list);
  }

private:
  std::vector<uint64_t> evaluate(StringRef list) const {
    std::vector<uint64_t> numbers;
    for (StringRef item : split(list, ',')) {
      uint64_t number = buffers.lookup(item);
      require(number || !item.getAsInteger(0, number),
              "'" + item + "' is neither a buffer nor a number");
      numbers.push_back(number);
    }
    return numbers;
  }

  void defineBuffer(StringRef name, StringRef maker, ArrayRef<uint64_t> list) {
    require(is_contained({"words", "iota", "data"}, maker),
            "unknown kind of buffer '" + maker + "'");
    std::vector<uint32_t> words(list.begin(), list.end());
    if (maker != "data") {
      words.resize(list.front());
      std::iota(words.begin(), words.end(), 0);
    }
    size_t bytes = 4 * words.size();
    buffers[name] = memory.allocate(bytes);
    if (maker != "words")
      std::memcpy(memory.findNearest(buffers[name])->prepareWrite(0, bytes),
                  words.data(), bytes);
  }

  void defineMap(StringRef name, ArrayRef<uint64_t> list) {
    require(list.size() == 6, "a map takes six arguments");
    TensorMap &map = maps[name];
    map.address = list[0];
    map.rank = 2;
    map.sizes = {list[1], list[2]};
    map.strides = {4, 4 * list[1]};
    map.box = {static_cast<uint16_t>(list[3]), static_cast<uint16_t>(list[4])};
    map.swizzleBytes = list[5];
  }

  void print(uint64_t address, bool inHex) const {
    const Allocation *buffer = memory.findNearest(address);
    require(buffer, "only a buffer can be printed");
    std::vector<int32_t> words(buffer->bytes / 4);
    buffer->read(0, words.data(), buffer->bytes);
    for (auto [index, word] : enumerate(words))
      outs() << format(inHex ? "%08x" : "%d", word)
             << (index % 8 == 7 || index + 1 == words.size() ? "\n" : " ");
  }

  void launch(StringRef head, StringRef list) {
    Launch launch;
    launch.seed = seed;
    launch.dependent = head.consume_front("+");
    launch.cooperative = head.consume_front("*");
    auto [name, shapeText] = head.rtrim('>').split('<');
    const Signature *kernel = module.findKernel(name);
    require(kernel, "there is no kernel '" + name + "'");
    std::vector<uint64_t> shape = evaluate(shapeText);
    require(shape.size() == 3, "a launch takes <blocks,threads,shared>");
    launch.blocks = shape[0];
    launch.threadsPerBlock = shape[1];
    launch.sharedBytes = shape[2];
    launch.blocksPerCluster = std::max(kernel->blocksPerCluster, 1U);
    launch.placeOn(gpu, sms);

    launch.parameters.resize(kernel->parameterBytes);
    for (auto [offset, bytes] : kernel->parameters) {
      StringRef item;
      std::tie(item, list) = list.split(',');
      bool isMap = bytes == sizeof(TensorMap);
      require(!isMap || maps.contains(item), "'" + item + "' is not a map");
      if (isMap)
        std::memcpy(&launch.parameters[offset], &maps[item], bytes);
      else
        std::memcpy(&launch.parameters[offset], evaluate(item).data(), bytes);
    }
    const HostKernel &code = exitOnError(module.compile(*kernel, gpu));
    if (std::optional<Fault> fault = runKernel(code, launch, memory, running))
      require(false, fault->message);
  }

  kiln::sim::Module &module;
  const kiln::Gpu &gpu;
  int64_t sms;
  uint64_t seed;
  GlobalMemory memory;
  RunningLaunches running;
  StringMap<uint64_t> buffers;
  StringMap<TensorMap> maps;
};
} // namespace

int main(int argc, char **argv) {
  cl::opt<std::string> path(cl::Positional, cl::Required, cl::desc("FILE"));
  cl::list<std::string> steps(cl::Positional, cl::desc("STEP..."));
  cl::opt<uint64_t> seed("seed", cl::desc("Decides the order of threads"));
  cl::opt<std::string> target("target", cl::init("sm_90a"),
                              cl::desc("The GPU to play"));
  cl::opt<int64_t> sms("sms", cl::init(4), cl::desc("Its multiprocessors"));
  cl::ParseCommandLineOptions(argc, argv);

  auto file =
      exitOnError(errorOrToExpected(MemoryBuffer::getFileOrSTDIN(path)));
  auto module = exitOnError(kiln::sim::Module::parse(file->getBuffer(), path));
  Script script(*module, exitOnError(kiln::findGpu(target)), sms, seed);
  for (StringRef group : steps)
    for (StringRef step : split(group, ' '))
      script.run(step);
}
