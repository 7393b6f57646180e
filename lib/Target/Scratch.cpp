//===- Scratch.cpp - Folders and processes that never outlive a tool ------===//

#include "kiln/Target/Scratch.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/Support/thread.h"

#include <atomic>
#include <csignal>
#include <fcntl.h>
#include <mutex>
#include <semaphore.h>
#include <set>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;
using namespace kiln;

static constexpr StringLiteral kPrefix = ".kiln-";
/// These are not locked, since a bundle may be written into one. So they must
/// not pass for abandoned where TMPDIR is an output folder too.
static constexpr StringLiteral kTemporaryPrefix = "kiln-";
static constexpr StringLiteral kRandomPart = "%%%%%%%%%%";

//===----------------------------------------------------------------------===//
// Signals
//===----------------------------------------------------------------------===//

namespace {
/// A signal handler may not walk a folder, so it wakes a thread that does.
struct Janitor {
  /// Starts it on first use, and again after a fork.
  static Janitor &get();

  std::mutex mutex;
  std::set<std::string> folders;
  std::set<pid_t> children;

private:
  Janitor();
  static void handle(int number);
  void cleanUpAndDie();

  static inline std::atomic<Janitor *> current;
  const pid_t process = getpid();
  sem_t wakeUp;
  std::atomic<int> received = 0;
};
} // namespace

Janitor &Janitor::get() {
  static std::mutex starting;
  std::scoped_lock lock(starting);
  if (!current || current.load()->process != getpid())
    return *new Janitor();
  return *current;
}

Janitor::Janitor() {
  constexpr unsigned stackBytes = 256 << 10;
  sem_init(&wakeUp, /*pshared=*/0, 0);
  current = this;
  llvm::thread(std::optional(stackBytes), [this] { cleanUpAndDie(); }).detach();

  // These go beneath LLVM's handlers, which pass a signal on when they are
  // done. Only there does it show that one is to be ignored, as under nohup.
  auto onCpuLimit = std::signal(SIGXCPU, SIG_IGN);
  auto onFileLimit = std::signal(SIGXFSZ, SIG_IGN);
  sys::unregisterHandlers();
  for (int number : {SIGHUP, SIGINT, SIGTERM})
    if (auto previous = std::signal(number, handle); previous != SIG_DFL)
      std::signal(number, previous);
  sys::SetInterruptFunction(nullptr);
  // That put LLVM's back, also where a tool had replaced them.
  std::signal(SIGXCPU, onCpuLimit);
  std::signal(SIGXFSZ, onFileLimit);
}

void Janitor::handle(int number) {
  Janitor &janitor = *current;
  if (janitor.process != getpid()) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  janitor.received = number;
  sem_post(&janitor.wakeUp);
}

void Janitor::cleanUpAndDie() {
  sys::RetryAfterSignal(-1, sem_wait, &wakeUp);
  // It stays locked, so the other threads get no further.
  mutex.lock();
  for (pid_t child : children)
    kill(child, SIGKILL);
  for (pid_t child : children)
    sys::RetryAfterSignal(-1, waitpid, child, nullptr, 0);
  // Another thread may add a file while a folder is being emptied.
  for (const std::string &folder : folders)
    for (int tries = 0; tries < 10 && sys::fs::exists(folder); ++tries)
      std::ignore = sys::fs::remove_directories(folder);
  std::signal(received, SIG_DFL);
  std::raise(received);
}

Error kiln::runUninterrupted(function_ref<Error()> work) {
  std::scoped_lock lock(Janitor::get().mutex);
  return work();
}

Error kiln::runChild(ArrayRef<StringRef> command, StringRef log) {
  Janitor &janitor = Janitor::get();
  std::string reason;
  std::unique_lock lock(janitor.mutex);
  sys::ProcessInfo child =
      sys::ExecuteNoWait(command.front(), command, /*Env=*/std::nullopt,
                         {StringRef(), log, log}, /*MemoryLimit=*/0, &reason);
  if (child.Pid == sys::ProcessInfo::InvalidPid)
    return createStringError(reason);
  janitor.children.insert(child.Pid);
  lock.unlock();
  int status = sys::Wait(child, std::nullopt, &reason).ReturnCode;
  lock.lock();
  janitor.children.erase(child.Pid);
  if (status == 0)
    return Error::success();
  return createStringError(
      reason.empty() ? "exit status " + std::to_string(status) : reason);
}

//===----------------------------------------------------------------------===//
// Folders
//===----------------------------------------------------------------------===//

FolderLock::FolderLock(const std::string &path, bool wait)
    : descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (isHeld() && sys::RetryAfterSignal(-1, ::flock, descriptor,
                                        LOCK_EX | (wait ? 0 : LOCK_NB)) != 0)
    close(std::exchange(descriptor, -1));
}

FolderLock::~FolderLock() {
  if (isHeld())
    close(descriptor);
}

Expected<ScratchFolder> ScratchFolder::create(StringRef parent) {
  Janitor &janitor = Janitor::get();
  std::scoped_lock lock(janitor.mutex);
  SmallString<128> base(parent), path;
  if (parent.empty())
    sys::path::system_temp_directory(/*ErasedOnReboot=*/true, base);
  std::error_code code = sys::fs::make_absolute(base);
  // Not createUniqueDirectory, which takes a '%' in the parent for a pattern.
  for (int tries = 0; tries < 100; ++tries) {
    SmallString<32> name;
    sys::fs::createUniquePath(
        (parent.empty() ? kTemporaryPrefix : kPrefix) + kRandomPart, name,
        /*MakeAbsolute=*/false);
    path = base;
    sys::path::append(path, name);
    code = sys::fs::create_directory(path, /*IgnoreExisting=*/false,
                                     sys::fs::owner_all);
    if (code != std::errc::file_exists)
      break;
  }
  if (code)
    return createStringError(
        Twine("cannot write to ") +
        (parent.empty() ? "the temporary folder (TMPDIR) '" : "'") + base +
        "': " + code.message());
  janitor.folders.emplace(path);
  ScratchFolder folder(path.str().str());
  if (!parent.empty())
    folder.inUse.emplace(folder.path, /*wait=*/false);
  return folder;
}

ScratchFolder::~ScratchFolder() {
  if (path.empty())
    return;
  Janitor &janitor = Janitor::get();
  std::scoped_lock lock(janitor.mutex);
  std::ignore = sys::fs::remove_directories(path);
  janitor.folders.erase(path);
}

std::error_code ScratchFolder::write(StringRef name, StringRef bytes) const {
  std::error_code code;
  raw_fd_ostream stream(getPath(name), code);
  if (code)
    return code;
  stream << bytes;
  stream.close();
  code = stream.error();
  stream.clear_error();
  return code;
}

void ScratchFolder::removeAbandoned(StringRef parent) {
  std::error_code code;
  for (sys::fs::directory_iterator entry(parent, code), end;
       !code && entry != end; entry.increment(code)) {
    StringRef name = sys::path::filename(entry->path());
    if (name.consume_front(kPrefix) && name.size() == kRandomPart.size() &&
        all_of(name, isHexDigit) && !sys::fs::is_symlink_file(entry->path()) &&
        FolderLock(entry->path(), /*wait=*/false).isHeld())
      std::ignore = sys::fs::remove_directories(entry->path());
  }
}
