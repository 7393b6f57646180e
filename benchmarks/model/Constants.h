//===- Constants.h - The cost model's constants as a table ----------------===//

#ifndef KILN_BENCHMARKS_MODEL_CONSTANTS_H
#define KILN_BENCHMARKS_MODEL_CONSTANTS_H

#include "kiln/Schedule/Cost.h"

namespace kiln::model {

struct Constant {
  llvm::StringLiteral name;
  double CostConstants::*member;
};

inline constexpr Constant kConstants[] = {
#define CONSTANT(name, ...) {#name, &CostConstants::name},
#include "kiln/Schedule/Constants.def"
};

/// The values in a file like Constants.def.
llvm::Expected<CostConstants> readConstants(llvm::StringRef path);

/// Changes the values in such a file, and nothing else.
llvm::Error updateConstants(llvm::StringRef path,
                            const CostConstants &constants);

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_CONSTANTS_H
