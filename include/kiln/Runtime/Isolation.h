//===- Isolation.h - Outliving a kernel that faults or hangs --------------===//
//
// After a fault, a process's CUDA context is lost for good, and a kernel that
// hangs can only be stopped with its process. So long runs use the card from a
// child, and start another when one is lost. The parent must not have opened a
// Device: the driver does not survive a fork.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_RUNTIME_ISOLATION_H
#define KILN_RUNTIME_ISOLATION_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

namespace kiln::runtime {

/// Tells the parent something, and promises that the next message or the end
/// of the work comes within `seconds`. With 0, there is no limit.
using Send = llvm::function_ref<void(llvm::json::Object, unsigned seconds)>;

/// Runs `work` in a copy of this process, and `receive` here on each message.
/// The error is that of `work`, or says that it crashed or broke its promise.
llvm::Error
runIsolated(llvm::function_ref<llvm::Error(Send)> work,
            llvm::function_ref<void(const llvm::json::Object &)> receive);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_ISOLATION_H
