//===- Progress.cpp - One line that says what a long compilation is at ----===//

#include "Progress.h"

#include "llvm/Support/Process.h"

using namespace kiln::target;
using namespace std::chrono_literals;

Progress::Progress(mlir::MLIRContext &context)
    : nextDrawing(start + 2s), makeWay(&context, [this](mlir::Diagnostic &) {
        std::scoped_lock lock(mutex);
        replaceLine("");
        nextDrawing = std::max(nextDrawing, Clock::now() + 500ms);
        return mlir::failure();
      }) {
  if (llvm::sys::Process::StandardErrIsDisplayed())
    drawer = llvm::thread([this] { keepDrawing(); });
}

Progress::~Progress() {
  if (!drawer.joinable())
    return;
  {
    std::scoped_lock lock(mutex);
    hasEnded = true;
    replaceLine("");
  }
  ending.notify_one();
  drawer.join();
}

void Progress::begin(const llvm::Twine &what, size_t total) {
  std::scoped_lock lock(mutex);
  activity = what.str();
  done = 0;
  steps = total;
}

void Progress::advance() {
  std::scoped_lock lock(mutex);
  ++done;
}

void Progress::keepDrawing() {
  std::unique_lock lock(mutex);
  while (!ending.wait_for(lock, 250ms, [&] { return hasEnded; })) {
    if (Clock::now() < nextDrawing)
      continue;
    std::string text =
        "[" + std::to_string((Clock::now() - start) / 1s) + " s] " + activity;
    if (steps)
      text += ", " + std::to_string(done) + " of " + std::to_string(steps);
    replaceLine(text);
  }
}

/// With no escape codes, so that any terminal will do.
void Progress::replaceLine(llvm::StringRef text) {
  if (drawn > text.size())
    llvm::errs() << "\r" + std::string(drawn, ' ') + "\r" + text.str();
  else if (!text.empty())
    llvm::errs() << "\r" + text.str();
  drawn = text.size();
}
