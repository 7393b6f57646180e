//===- Constants.h - The cost model's constants as a table ----------------===//

#ifndef KILN_BENCHMARKS_MODEL_CONSTANTS_H
#define KILN_BENCHMARKS_MODEL_CONSTANTS_H

#include "kiln/Schedule/Cost.h"

namespace kiln::model {

enum class Kind : uint8_t { Tiling, Pipeline };
enum class Unit : uint8_t { Share, Factor, Microseconds, Few, Tens, Hundreds };

struct Constant {
  Kind kind;
  llvm::StringLiteral name;
  Unit unit;
  double CostConstants::*member;
};

inline constexpr Constant kConstants[] = {
#define FITTED(kind, name, unit, value)                                        \
  {Kind::kind, #name, Unit::unit, &CostConstants::name},
#include "kiln/Schedule/Constants.def"
};

/// The values in a file like Constants.def.
llvm::Expected<CostConstants> readConstants(llvm::StringRef path);

/// Changes the values in such a file, and nothing else.
llvm::Error updateConstants(llvm::StringRef path,
                            const CostConstants &constants);

} // namespace kiln::model

#endif // KILN_BENCHMARKS_MODEL_CONSTANTS_H
