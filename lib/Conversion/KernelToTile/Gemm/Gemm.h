//===- Gemm.h - What the parts of a GEMM kernel share ---------------------===//
//
// A kernel with products is put together from four parts. Each knows this file,
// and none knows which kind of the others it has been given.
//
//   Work.h       which tile comes next
//   Sources.h    how an operand reaches a stage; Formats.h says what it means
//   MainLoop.h   how the tensor cores multiply the stages into sums
//   Epilogue.h   what becomes of the sums
//
// For a few rows there is a fifth, Prologue.h, which makes the left operand.
//
// They meet in the stages of shared memory (Stages.h), whose contents
// kiln/Schedule/Stage.h has planned. Gemm.cpp deals them out to the warps.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_GEMM_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_GEMM_H

#include "../Body.h"
#include "kiln/Schedule/MainLoop.h"

namespace kiln::lowering {

/// The left operand, or one product's right one.
struct Operand {
  /// As Products::getOperand counts.
  unsigned number;
  /// Its dimension of the domain: 0 for the left operand, 1 for a right one.
  int side;
  const Multiplicand &facts;
  /// Buffers in global memory. The scales' may be null.
  kernel::View codes, scales;
  /// Those that only a decoder reads, and which may be null too.
  kernel::View zeros = {}, globalScale = {};
};

struct Gemm {
  Gemm(KernelBuilder &kernel, const Pipeline &pipeline,
       PipelineContext context);

  const Operand &getWeights(unsigned product) const {
    return operands[1 + product];
  }

  KernelBuilder &kernel;
  Builder &b;
  /// The plan's, as a prologue changes it.
  const Problem problem;
  const Products &products;
  const Pipeline &pipeline;
  const PipelineContext context;
  const GemmPlan plan;
  llvm::SmallVector<Operand, 3> operands;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_GEMM_H
