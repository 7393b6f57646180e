//===- Passes.h - The rules of a whole program ----------------------------===//

#ifndef KILN_FRONTEND_PASSES_H
#define KILN_FRONTEND_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

#include <memory>

namespace kiln {

/// Whether any pass of `--kernel-fuse` has run on the function, which was
/// checked before.
bool isFused(mlir::func::FuncOp function);

/// Whether a user may write the op in a program.
bool isWritable(mlir::RegisteredOperationName op);

/// Checks what no single op can: the ops and types that an entry may hold, its
/// names, and that each `?` can be derived. The function has no calls.
mlir::LogicalResult verifyEntry(mlir::func::FuncOp function);

/// Checks that `function`, which `experts` maps, computes each row of its
/// result from the same row of its arguments alone. It has no calls.
mlir::LogicalResult verifyRowsApart(mlir::func::FuncOp function,
                                    mlir::Operation *experts);

/// Points `experts` at a private function whose rows are a `?`. That is a copy
/// if its own, which has no calls, is public or has static rows.
mlir::LogicalResult adoptFunction(mlir::Operation *experts,
                                  mlir::SymbolTable &symbols);

/// Erases the private functions that no `experts` of an entry maps.
void eraseUnmappedFunctions(mlir::ModuleOp program);

/// Rewrites the long chains of transposes, broadcasts and scalar ops in a valid
/// entry, which later passes could not follow in linear time. No value changes.
void shortenChains(mlir::func::FuncOp function);

/// Inlines all calls, checks the entries and shortens their chains. Of the
/// private functions, it does the same for those that `experts` maps, and drops
/// the rest. A module that is already lowered stays as it is.
mlir::LogicalResult verifyProgram(mlir::ModuleOp program);

/// `--kernel-verify-program`
std::unique_ptr<mlir::Pass> createVerifyProgramPass();

} // namespace kiln

#endif // KILN_FRONTEND_PASSES_H
