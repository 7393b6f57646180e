//===- Cases.h - Calls, saved for a machine with a card -------------------===//

#ifndef KILN_RUNNER_CASES_H
#define KILN_RUNNER_CASES_H

#include "kiln/Reference/Reference.h"
#include "kiln/Runner/Trace.h"
#include "kiln/Runtime/Case.h"

namespace kiln::runner {

/// A case that lies beside `manifest`. It stores the arguments that are not
/// `seeded`, and has an expectation for each result.
runtime::Case
makeCase(const reference::Call &call, llvm::StringRef manifest,
         std::vector<reference::Expectation> results,
         std::map<std::string, runtime::RandomOptions> seeded = {});

/// Adds the steps that hold each launch to tight bounds, if the case has bounds
/// and several launches. They expect what `run` watched, or else the specified
/// values. The bundle must be observable.
llvm::Error addSteps(runtime::Case &saved, const reference::Call &call,
                     const Trace &trace,
                     const runtime::RunResult *run = nullptr);

/// The bound of `expectation`, moved to lie around `centre`.
runtime::Tensor recentre(const reference::Expectation &expectation,
                         const runtime::Tensor &centre);

/// Removes a bundle's files but for the manifest and the library. A case needs
/// no more, and space is short on the way to a GPU machine.
void trimBundle(llvm::StringRef manifest);

} // namespace kiln::runner

#endif // KILN_RUNNER_CASES_H
