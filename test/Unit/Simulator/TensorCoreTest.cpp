//===- TensorCoreTest.cpp - Products through TMA, wgmma and mma.sync ------===//
//
// Operands are small integers, so every sum is exact in any order. TMA lays
// them out and wgmma reads them, each by its own section of the manual.
//
//===----------------------------------------------------------------------===//

#include "DriverFixture.h"
#include "Simulator/Machine/Instructions.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <random>

using llvm::formatv;

namespace kiln::sim {
namespace {

/// `extent` rows of A or columns of B, with `depthBytes` of K.
struct Operand {
  Operand(llvm::StringRef type, unsigned extent, unsigned depthBytes)
      : type(type), size(type.starts_with("e") ? 1 : 2), extent(extent),
        depth(depthBytes / size), values(size_t{extent} * depth) {
    std::mt19937 random(extent);
    for (int &value : values)
      value = static_cast<int>(random() % 15) - 7;
  }

  int at(unsigned index, unsigned k) const { return values[index * depth + k]; }

  std::vector<uint8_t> pack(bool kMajor) const {
    Format format = llvm::StringSwitch<Format>(type)
                        .Case("f16", Format::F16)
                        .Case("bf16", Format::BF16)
                        .Case("e4m3", Format::E4M3)
                        .Default(Format::E5M2);
    std::vector<uint8_t> bytes;
    for (unsigned i = 0; i < values.size(); ++i) {
      uint32_t code =
          ptx::narrow(format, kMajor ? values[i] : at(i % extent, i / extent));
      for (unsigned byte = 0; byte < size; ++byte)
        bytes.push_back(code >> 8 * byte);
    }
    return bytes;
  }

  llvm::StringRef type;
  unsigned size, extent, depth;
  std::vector<int> values;
};

/// Writes the text of a kernel whose last parameter takes each thread's sums.
class KernelText {
public:
  /// Returns the name of the op's result.
  std::string value(const std::string &op) {
    std::string name = "%v" + std::to_string(count++);
    statement(name + " = " + op);
    return name;
  }
  void statement(const std::string &op) { body += op + "\n"; }

  std::string constant(uint64_t number, const char *type = "i32") {
    return value(formatv("llvm.mlir.constant({0} : {1}) : {1}",
                         static_cast<int64_t>(number), type));
  }

  static std::string getSumsType(unsigned count) {
    return "!llvm.struct<(" +
           llvm::join(std::vector<std::string>(count, "f32"), ", ") + ")>";
  }

  std::string finish(const std::string &parameters, const std::string &sums,
                     unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
      std::string sum = value(formatv("llvm.extractvalue {0}[{1}] : {2}", sums,
                                      i, getSumsType(count)));
      std::string to = value(
          formatv("llvm.getelementptr %out[%t, {0}] : (!llvm.ptr<1>, i32) -> "
                  "!llvm.ptr<1>, !llvm.array<{1} x f32>",
                  i, count));
      statement(formatv("llvm.store {0}, {1} : f32, !llvm.ptr<1>", sum, to));
    }
    return "!S = !llvm.ptr<3>\nllvm.mlir.global external @smem() {addr_space = "
           "3 : i32} : !llvm.array<0 x i8>\nllvm.func @k(" +
           parameters +
           ", %out: !llvm.ptr<1>) attributes {nvvm.kernel} {\n"
           "%t = nvvm.read.ptx.sreg.tid.x : i32\n" +
           body + "llvm.return\n}";
  }

private:
  std::string body;
  int count = 0;
};

class TensorCores : public DriverFixture {
protected:
  /// By the manual's figure of the accumulators.
  void expectProduct(Handle out, const Operand &a, const Operand &b) {
    unsigned perThread = b.extent / 2;
    std::vector<float> sums = download<float>(out, size_t{a.extent} * b.extent);
    for (unsigned index = 0; index < sums.size(); ++index) {
      unsigned thread = index / perThread, i = index % perThread;
      unsigned row = thread / 32 * 16 + thread % 32 / 4 + (i & 2 ? 8 : 0);
      unsigned column = i / 4 * 8 + thread % 4 * 2 + i % 2;
      int expected = 0;
      for (unsigned k = 0; k < a.depth; ++k)
        expected += a.at(row, k) * b.at(column, k);
      ASSERT_EQ(sums[index], expected) << row << ", " << column;
    }
  }

  /// Loads the operand to `offset` as boxes one swizzle wide, and returns the
  /// descriptor of each 32 bytes of K.
  std::vector<uint64_t> stage(KernelText &text, const char *name, Map &map,
                              const Operand &operand, bool kMajor,
                              unsigned swizzle, unsigned offset) {
    uint32_t width = 16 << swizzle;
    uint32_t rows = kMajor ? operand.extent : operand.depth;
    uint32_t rowBytes = operand.values.size() * operand.size / rows;
    uint32_t boxBytes = width * rows;
    EXPECT_EQ(encode(&map, upload(operand.pack(kMajor)), {rowBytes, rows},
                     {width, rows}, swizzle),
              0);
    for (unsigned box = 0; box < rowBytes / width; ++box) {
      std::string to =
          text.value(formatv("llvm.getelementptr %smem[{0}] : (!S) -> !S, i8",
                             offset + box * boxBytes));
      text.statement(
          formatv("nvvm.cp.async.bulk.tensor.shared.cluster.global {0}, {1}, "
                  "%smem, box[{2}, %zero] {{isCTAOnly = true} : !S, !llvm.ptr",
                  to, name, text.constant(uint64_t{box} * width))
              .str());
    }

    uint64_t leading = boxBytes, stride = uint64_t{8} * width;
    if (!kMajor && !swizzle)
      std::swap(leading, stride);
    std::vector<uint64_t> descriptors;
    for (unsigned k = 0; k < 128; k += 32) {
      uint64_t start =
          1024 + offset +
          (kMajor ? k / width * boxBytes + k % width : k / 2 * width);
      descriptors.push_back(start >> 4 | leading >> 4 << 16 |
                            stride >> 4 << 32 |
                            uint64_t{(4 - swizzle) % 4} << 62);
    }
    return descriptors;
  }

  void checkWgmma(llvm::StringRef typeA, llvm::StringRef typeB, unsigned n,
                  bool kMajorA, bool kMajorB, unsigned swizzle) {
    SCOPED_TRACE(formatv("{0} {1} n{2} K-major {3} {4} swizzle {5}", typeA,
                         typeB, n, kMajorA, kMajorB, swizzle)
                     .str());
    Operand a(typeA, 64, 128), b(typeB, n, 128);
    unsigned bytes = (64 + n) * 128;
    KernelText text;
    text.statement(formatv(R"(
      %smem = llvm.mlir.addressof @smem : !S
      %zero = llvm.mlir.constant(0 : i32) : i32
      %one = llvm.mlir.constant(1 : i32) : i32
      %bytes = llvm.mlir.constant({0} : i32) : i32
      %first = llvm.icmp "eq" %t, %zero : i32
      llvm.cond_br %first, ^load, ^multiply
    ^load:
      nvvm.mbarrier.init %smem, %one : !S, i32
      nvvm.mbarrier.arrive.expect_tx %smem, %bytes : !S, i32)",
                           bytes));
    Map mapA, mapB;
    auto tilesA = stage(text, "%a", mapA, a, kMajorA, swizzle, 1024);
    auto tilesB = stage(text, "%b", mapB, b, kMajorB, swizzle, 1024 + 64 * 128);
    text.statement(R"(
      llvm.br ^multiply
    ^multiply:
      nvvm.barrier0
      nvvm.mbarrier.try_wait.parity %smem, %zero, %one : !S, i32, i32
      nvvm.wgmma.fence.aligned)");
    std::string type = KernelText::getSumsType(n / 2);
    std::string sums = text.value("llvm.mlir.poison : " + type);
    for (unsigned step = 0; step < 4; ++step)
      sums = text.value(formatv(
          "nvvm.wgmma.mma_async {0}, {1}, {2}, #nvvm.shape<m = 64, n = {3}, k "
          "= {4}>, D [<f32>, <{5}>], A [<{6}>, <one>, <{7}>], B [<{8}>, <one>, "
          "<{9}>] : {10} -> {10}",
          text.constant(tilesA[step], "i64"),
          text.constant(tilesB[step], "i64"), sums, n, 32 / a.size,
          step ? "one" : "zero", typeA, kMajorA ? "row" : "col", typeB,
          kMajorB ? "col" : "row", type));
    text.statement("nvvm.wgmma.commit.group.sync.aligned");
    text.statement("nvvm.wgmma.wait.group.sync.aligned 0");

    std::string map = ": !llvm.ptr {llvm.byval = !llvm.array<128 x i8>}";
    Handle kernel =
        loadKernel(text.finish("%a" + map + ", %b" + map, sums, n / 2));
    Handle out = create("cuMemAlloc_v2", size_t{64} * n * 4);
    ASSERT_EQ(launch(kernel, 1, 128, 1024 + bytes, 0, {&mapA, &mapB, &out}), 0);
    expectProduct(out, a, b);
  }

  /// ldmatrix gives the fragments from K-major rows, as in any real kernel.
  /// `op` is a format of the registers of A, those of B, and the four sums.
  void checkMma(llvm::StringRef typeA, llvm::StringRef typeB,
                const char *registerType, const char *op) {
    SCOPED_TRACE((typeA + " " + typeB).str());
    Operand a(typeA, 16, 32), b(typeB, 8, 32);
    // Thread t brings the row of 16 bytes whose address it gives to ldmatrix.
    std::vector<uint8_t> rows;
    for (const Operand *operand : {&a, &b}) {
      std::vector<uint8_t> packed = operand->pack(true);
      for (unsigned t = 0; t < 32; ++t)
        llvm::append_range(
            rows,
            llvm::ArrayRef(packed).slice(
                t % operand->extent * 32 + t / operand->extent % 2 * 16, 16));
    }
    KernelText text;
    text.statement("%smem = llvm.mlir.addressof @smem : !S");
    std::array<std::vector<std::string>, 2> fragments;
    for (unsigned which : {0, 1}) {
      auto locate = [&](const char *base, const char *type) {
        return text.value(
            formatv("llvm.getelementptr {0}[{1}, %t] : ({2}, i32) -> {2}, "
                    "!llvm.array<32 x vector<4xi32>>",
                    base, which, type));
      };
      std::string row = locate("%smem", "!S");
      text.statement(
          formatv("nvvm.cp.async.shared.global {0}, {1}, 16, cache = cg : !S, "
                  "!llvm.ptr<1>\nnvvm.cp.async.commit.group\n"
                  "nvvm.cp.async.wait.group 0\nnvvm.barrier0",
                  row, locate("%rows", "!llvm.ptr<1>")));
      const char *type = "!llvm.struct<(i32, i32, i32, i32)>";
      std::string loaded = text.value(
          formatv("nvvm.ldmatrix {0} {{num = 4 : i32, layout = "
                  "#nvvm.mma_layout<row>, shape = #nvvm.ld_st_matrix_shape<m = "
                  "8, n = 8>, eltType = #nvvm.ld_st_matrix_elt_type<b16>} : "
                  "(!S) -> {1}",
                  row, type));
      for (unsigned i = 0; i < (which ? 2 : 4); ++i)
        fragments[which].push_back(text.value(
            formatv("llvm.bitcast {0} : i32 to {1}",
                    text.value(formatv("llvm.extractvalue {0}[{1}] : {2}",
                                       loaded, i, type)),
                    registerType)));
    }
    std::vector zeros(4, text.value("llvm.mlir.zero : f32"));
    std::string sums = text.value(formatv(op, llvm::join(fragments[0], ", "),
                                          llvm::join(fragments[1], ", "),
                                          llvm::join(zeros, ", "))
                                      .str() +
                                  " -> " + KernelText::getSumsType(4));

    Handle kernel = loadKernel(text.finish("%rows: !llvm.ptr<1>", sums, 4));
    Handle in = upload(rows), out = create("cuMemAlloc_v2", size_t{16} * 8 * 4);
    ASSERT_EQ(launch(kernel, 1, 32, 1024, 0, {&in, &out}), 0);
    expectProduct(out, a, b);
  }
};

TEST_F(TensorCores, WgmmaReadsEveryLayout) {
  for (unsigned swizzle = 0; swizzle < 4; ++swizzle)
    for (bool kMajorA : {false, true})
      for (bool kMajorB : {false, true})
        checkWgmma("bf16", "bf16", 128, kMajorA, kMajorB, swizzle);
}

TEST_F(TensorCores, WgmmaTakesEveryTypeAndWidth) {
  checkWgmma("f16", "f16", 256, true, false, 3);
  checkWgmma("e4m3", "e4m3", 8, true, true, 3);
  checkWgmma("e4m3", "e5m2", 24, true, true, 2);
  checkWgmma("e5m2", "e4m3", 136, true, true, 1);
  checkWgmma("e5m2", "e5m2", 256, true, true, 0);
}

TEST_F(TensorCores, MmaTakesEveryType) {
  checkMma("f16", "f16", "vector<2xf16>",
           "nvvm.mma.sync A[{0}] B[{1}] C[{2}] {{layoutA = "
           "#nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, shape = "
           "#nvvm.shape<m = 16, n = 8, k = 16>} : (vector<2xf16>, "
           "vector<2xf16>, f32)");
  checkMma("bf16", "bf16", "i32",
           "nvvm.mma.sync A[{0}] B[{1}] C[{2}] {{layoutA = "
           "#nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, "
           "multiplicandAPtxType = #nvvm.mma_type<bf16>, multiplicandBPtxType "
           "= #nvvm.mma_type<bf16>, shape = #nvvm.shape<m = 16, n = 8, k = "
           "16>} : (i32, i32, f32)");
  checkMma("e4m3", "e5m2", "i32",
           "llvm.call_intrinsic "
           "\"llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e5m2.f32\"({0}, {1}, "
           "{2}) : (i32, i32, i32, i32, i32, i32, f32, f32, f32, f32)");
}

} // namespace
} // namespace kiln::sim
