//===- HardInputTest.cpp - Inputs on which other kernels have failed ------===//
//
// Each program goes through the whole compiler and its stub, and runs in the
// simulator. The right values are stated here, not taken from the reference.
//
//===----------------------------------------------------------------------===//

#include "Program.h"

using namespace kiln::hard;
using kiln::ElementType;
using llvm::ArrayRef;
using llvm::formatv;
using enum ElementType;

namespace {

/// RMSNorm, with the 1x128 quantization of its result.
std::string getNormAndQuantize(int64_t width, const char *layoutOfX) {
  return formatv(R"(
    !x = tensor<?x{0}xbf16>
    !q = tensor<?x{0}xf8E4M3FN>
    !s = tensor<?x{1}xf32>
    func.func @f(%x: !x {{kernel.layout = #kernel.layout<{2}>},
                 %w: tensor<{0}xbf16>) -> (!x, !q, !s) {{
      %y = kernel.rms_norm %x, %w eps(1.0e-6) : (!x, tensor<{0}xbf16>) -> !x
      %q, %s = kernel.quantize %y block(1, 128) : (!x) -> (!q, !s)
      return %y, %q, %s : !x, !q, !s
    })",
                 width, width / 128, layoutOfX);
}

/// `scales` is the shape of the scales.
std::string getQuantize(int64_t width, const char *block, const char *scales,
                        const char *layout = "row_major") {
  return formatv(R"(
    !x = tensor<?x{0}xbf16>
    !q = tensor<?x{0}xf8E4M3FN>
    !s = tensor<{2}xf32>
    func.func @f(%x: !x) -> (!q, !s {{kernel.layout = #kernel.layout<{3}>}) {{
      %q, %s = kernel.quantize %x block({1}) : (!x) -> (!q, !s)
      return %q, %s : !q, !s
    })",
                 width, block, scales, layout);
}

/// Multiplies codes that are all 1, so that the result shows which scales each
/// element met. All the sums are whole numbers below 2^24.
void checkScalesOfProduct(ArrayRef<int64_t> rows, int64_t k, int64_t n,
                          const char *layoutA, const char *layoutB) {
  int64_t kBlocks = k / 128, nBlocks = (n + 127) / 128;
  Program program(formatv(R"(
    !a = tensor<?x{0}xf8E4M3FN>
    !b = tensor<{0}x{1}xf8E4M3FN>
    !sa = tensor<?x{2}xf32>
    !sb = tensor<{2}x{3}xf32>
    func.func @f(%a: !a, %sa: !sa {{kernel.layout = #kernel.layout<{4}>},
                 %b: !b {{kernel.layout = #kernel.layout<col_major>},
                 %sb: !sb {{kernel.layout = #kernel.layout<{5}>})
        -> tensor<?x{1}xf32> {{
      %y = kernel.scaled_matmul %a scale(%sa) block(1, 128),
          %b scale(%sb) block(128, 128) : (!a, !sa, !b, !sb) -> tensor<?x{1}xf32>
      return %y : tensor<?x{1}xf32>
    })",
                          k, n, kBlocks, nBlocks, layoutA, layoutB));
  auto scaleA = [](int64_t row, int64_t kb) { return 1 + 2 * row + kb % 5; };
  auto scaleB = [](int64_t kb, int64_t nb) { return 1 + 3 * nb + kb % 7; };
  auto makeOnes = [](int64_t height, int64_t width) {
    Tensor ones(F8E4M3FN, {height, width});
    llvm::fill(ones.getBytes(), kiln::runtime::encode(F8E4M3FN, 1));
    return ones;
  };
  for (int64_t m : rows) {
    RunResult run = program.runAndSave(
        {makeOnes(m, k), makeMatrix(F32, m, kBlocks, scaleA), makeOnes(k, n),
         makeMatrix(F32, kBlocks, nBlocks, scaleB)});
    Tensor expected = makeMatrix(F32, m, n, [&](int64_t row, int64_t column) {
      int64_t sum = 0;
      for (int64_t kb = 0; kb < kBlocks; ++kb)
        sum += 128 * scaleA(row, kb) * scaleB(kb, column / 128);
      return sum;
    });
    EXPECT_TRUE(sameBits(run.results[0], expected))
        << "m = " << m << ", n = " << n << ", " << layoutA;
  }
}

constexpr const char *kScaleLayouts[] = {"row_major", "col_major",
                                         "col_major, pad = 4"};

TEST(Addresses, RowsThatAre2To30ElementsApart) {
  constexpr int64_t rows = 3, width = 512, stride = 1 << 30;
  Program program(getNormAndQuantize(width, "row_major, strided"));
  Tensor x = makeRandom({rows, width}), w = makeRandom({width}, 2);
  std::vector<Tensor> expected = program.run({x, w}).results;

  auto device = unwrap(kiln::runtime::Device::open());
  std::vector<kiln::runtime::DeviceMemory> buffers;
  kiln::runtime::Call call{{}, {rows, stride}};
  auto allocate = [&](size_t bytes) {
    buffers.push_back(unwrap(device.allocate(bytes)));
    return call.buffers.emplace_back(buffers.back().getAddress());
  };
  uint64_t first = allocate(2 * ((rows - 1) * stride + width));
  for (int64_t row = 0; row < rows; ++row)
    unwrap(device.upload(first + 2 * row * stride,
                         takeRows(x, row, 1).getBytes()));
  unwrap(device.upload(allocate(w.getBytes().size()), w.getBytes()));
  for (const Tensor &result : expected)
    allocate(result.getBytes().size());

  unwrap(program.getEntry().launch({}, call));
  for (auto [index, result] : llvm::enumerate(expected)) {
    Tensor got(result.getElementType(), result.getShape());
    unwrap(device.download(got.getBytes(), call.buffers[2 + index]));
    EXPECT_TRUE(sameBits(got, result));
  }
}

TEST(Addresses, MoreRowsThanAGridsSecondDimensionHolds) {
  Program program(getQuantize(128, "1, 128", "?x1"));
  // The rows repeat with a prime period, which no wrapped index would keep.
  constexpr int64_t period = 251;
  Tensor piece = makeRandom({period, 128});
  auto repeat = [](const Tensor &matrix, int64_t rows) {
    Tensor all(matrix.getElementType(), {rows, matrix.getShape()[1]});
    for (auto rest = all.getBytes(); !rest.empty();) {
      auto part = matrix.getBytes().take_front(rest.size());
      llvm::copy(part, rest.begin());
      rest = rest.drop_front(part.size());
    }
    return all;
  };
  std::vector<Tensor> expected = program.run({piece}).results;
  for (int64_t rows : {65536, 262141}) {
    std::vector<Tensor> got = program.run({repeat(piece, rows)}).results;
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(sameBits(got[i], repeat(expected[i], rows))) << rows;
  }
}

TEST(Addresses, AViewGivesTheBytesOfAPackedCopy) {
  std::vector arguments{makeRandom({4, 1536}), makeRandom({1536}, 2)};
  RunOptions options;
  options.extraStride = 2112 - 1536;
  EXPECT_EQ(Program(getNormAndQuantize(1536, "row_major, strided"))
                .run(arguments, options)
                .raw,
            Program(getNormAndQuantize(1536, "row_major")).run(arguments).raw);
}

// The runtime gives an empty buffer a null pointer, and fills results with NaN.
TEST(NoRows, TheGradientsOfWeightsAreZeros) {
  Program program(R"(
    !x = tensor<?x128xbf16>
    !w = tensor<128xf32>
    !dw = tensor<128x128xf32>
    func.func @f(%dy: !x, %x: !x, %w: !w, %rstd: tensor<?xf32>)
        -> (!x, !w, !w, !dw) {
      %dx, %dw = kernel.rms_norm_backward %dy, %x, %w, %rstd
          : (!x, !x, !w, tensor<?xf32>) -> (!x, !w)
      %db = kernel.sum_rows %dy : (!x) -> !w
      %dyt = kernel.transpose %dy : (!x) -> tensor<128x?xbf16>
      %dlinear = kernel.matmul %dyt, %x : (tensor<128x?xbf16>, !x) -> !dw
      return %dx, %dw, %db, %dlinear : !x, !w, !w, !dw
    })");
  Tensor none(BF16, {0, 128}), row(F32, {128});
  RunResult run =
      program.runAndSave({none, none, kiln::runtime::makeRandom(F32, {128}, {}),
                          Tensor(F32, {0})});
  EXPECT_TRUE(sameBits(run.results[1], row));
  EXPECT_TRUE(sameBits(run.results[2], row));
  EXPECT_TRUE(sameBits(run.results[3], Tensor(F32, {128, 128})));
}

TEST(Quantizers, EmptyBlocksHaveAFiniteScale) {
  auto oneAt = [](float value) {
    return [=](int64_t row, int64_t column) {
      return row == 200 && column == 3 ? value : 0;
    };
  };
  RunResult run = Program(getQuantize(256, "128, 128", "?x2"))
                      .runAndSave({makeMatrix(BF16, 256, 256, oneAt(1))});
  EXPECT_TRUE(
      sameBits(run.results[0], makeMatrix(F8E4M3FN, 256, 256, oneAt(448))));
  EXPECT_TRUE(sameBits(
      run.results[1], makeMatrix(F32, 2, 2, [](int64_t row, int64_t column) {
        return 1 / (448 / (row == 1 && column == 0 ? 1 : 1e-12F));
      })));
}

TEST(Quantizers, StaticCastsSaturateAndKeepNaNAndTheSignOfZero) {
  Program program(R"(
    !x = tensor<?x6xf32>
    !s = tensor<1x1xf32>
    func.func @f(%x: !x, %s: !s) -> (tensor<?x6xf8E4M3FN>, tensor<?x6xf8E5M2>) {
      %a = kernel.quantize_static %x, %s : (!x, !s) -> tensor<?x6xf8E4M3FN>
      %b = kernel.quantize_static %x, %s : (!x, !s) -> tensor<?x6xf8E5M2>
      return %a, %b : tensor<?x6xf8E4M3FN>, tensor<?x6xf8E5M2>
    })");
  using Bytes = std::vector<uint8_t>;
  Tensor x = makeRow(F32, {1024, -1024, NAN, -0.0F, INFINITY, 3e38F});
  RunResult run = program.runAndSave({x, makeRow(F32, {1})});
  EXPECT_EQ(run.raw[0], (Bytes{0x7E, 0xFE, 0x7F, 0x80, 0x7E, 0x7E}));
  EXPECT_EQ(run.raw[1], (Bytes{0x64, 0xE4, 0x7F, 0x80, 0x7B, 0x7B}));
  // The last quotient overflows f32.
  run = program.runAndSave({x, makeRow(F32, {0.01F})});
  EXPECT_EQ(run.raw[0], (Bytes{0x7E, 0xFE, 0x7F, 0x80, 0x7E, 0x7E}));
  EXPECT_EQ(run.raw[1], (Bytes{0x7B, 0xFB, 0x7F, 0x80, 0x7B, 0x7B}));
}

// 1.063 is just above the tie between the codes 1 and 1.125, and its bf16 is
// the tie itself.
TEST(Fusion, KeepsTheRoundingBeforeACast) {
  for (bool fuse : {true, false}) {
    Program program(R"(
      !q = tensor<?x1xf8E4M3FN>
      func.func @f(%x: tensor<?x1xf32>, %s: tensor<1x1xf32>) -> !q {
        %h = arith.truncf %x : tensor<?x1xf32> to tensor<?x1xbf16>
        %q = kernel.quantize_static %h, %s
            : (tensor<?x1xbf16>, tensor<1x1xf32>) -> !q
        return %q : !q
      })",
                    fuse);
    RunResult run =
        program.runAndSave({makeRow(F32, {1.063F}), makeRow(F32, {1})});
    EXPECT_EQ(run.results[0].get(0), 1) << "fuse = " << fuse;
  }
}

// Unrounded, the sum would give an rstd of 0.9961.
TEST(Fusion, KeepsTheRoundingOfAResidualSum) {
  for (bool fuse : {true, false}) {
    Program program(R"(
      !x = tensor<?x256xbf16>
      func.func @f(%x: !x, %residual: !x) -> (!x, tensor<?xf32>) {
        %sum = arith.addf %x, %residual : !x
        %y, %rstd = kernel.rms_norm %sum eps(1.0e-12)
            : (!x) -> (!x, tensor<?xf32>)
        return %y, %rstd : !x, tensor<?xf32>
      })",
                    fuse);
    RunResult run =
        program.runAndSave({makeRow(BF16, std::vector(256, 1.0F)),
                            makeRow(BF16, std::vector(256, 0x1p-8F))},
                           2e-6F);
    EXPECT_TRUE(
        sameBits(run.results[0], makeRow(BF16, std::vector(256, 1.0F))));
    EXPECT_NEAR(run.results[1].get(0), 1, 1e-6) << "fuse = " << fuse;
  }
}

TEST(Quantizers, PaddedScalesHaveTheRoundedLeadingDimension) {
  RunResult run =
      Program(getQuantize(640, "128, 128", "?x5", "row_major, pad = 4"))
          .runAndSave(
              {makeMatrix(BF16, 256, 640, [](int64_t row, int64_t column) {
                return 448 << (row / 128 * 5 + column / 128);
              })});
  ASSERT_GE(run.raw[1].size(), (8 + 5) * sizeof(float));
  for (int block = 0; block < 10; ++block) {
    float scale = 0;
    std::memcpy(&scale, &run.raw[1][(block / 5 * 8 + block % 5) * sizeof scale],
                sizeof scale);
    EXPECT_EQ(scale, 1 << block);
  }
}

TEST(Quantizers, EveryLayoutGivesTheSameScales) {
  auto scale = [](int64_t row, int64_t block) {
    return 1 << (2 * row + block);
  };
  for (const char *layout : kScaleLayouts) {
    Program program(getQuantize(256, "1, 128", "?x2", layout));
    for (int64_t m : {2, 3}) {
      RunResult run = program.runAndSave(
          {makeMatrix(BF16, m, 256, [&](int64_t row, int64_t column) {
            return 448 * scale(row, column / 128);
          })});
      EXPECT_TRUE(sameBits(run.results[1], makeMatrix(F32, m, 2, scale)))
          << layout;
    }
  }
}

TEST(Batches, ARowHasTheSameBitsAtAnySizeAndPlace) {
  constexpr int64_t width = 1024;
  Program program(getNormAndQuantize(width, "row_major"));
  Tensor x = makeRandom({4096, width}), w = makeRandom({width}, 2);
  std::vector<Tensor> all = program.run({x, w}).results;
  for (int64_t rows : {1, 255, 256}) {
    constexpr int64_t first = 1001;
    RunResult part = program.run({takeRows(x, first, rows), w});
    for (size_t i = 0; i < all.size(); ++i)
      EXPECT_TRUE(sameBits(part.results[i], takeRows(all[i], first, rows)))
          << rows << " rows";
  }
}

TEST(Products, ARaggedLastBlockOfColumnsUsesItsOwnScale) {
  for (int64_t n : {576, 2112})
    checkScalesOfProduct({32}, 7168, n, "row_major", "col_major");
}

// The runtime fills padding with NaN.
TEST(Products, ThePaddingOfScalesIsNeverUsed) {
  checkScalesOfProduct({5, 130}, 640, 256, "row_major, pad = 4",
                       "col_major, pad = 4");
}

TEST(Products, EveryLayoutGivesTheSameScales) {
  for (const char *layout : kScaleLayouts)
    checkScalesOfProduct({2, 3}, 256, 256, layout, layout);
}

} // namespace
