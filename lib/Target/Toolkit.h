//===- Toolkit.h - Finding and running ptxas and the C compiler -----------===//

#ifndef KILN_LIB_TARGET_TOOLKIT_H
#define KILN_LIB_TARGET_TOOLKIT_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::target {

/// One kernel's cubin, and what ptxas said of it.
struct Assembly {
  std::string cubin;
  int64_t registers = 0;
  int64_t staticSharedBytes = 0;
  int64_t spillBytes = 0;
  int64_t stackBytes = 0;
  /// Its warnings, and the notes in which it reports lost performance.
  std::vector<std::string> messages;
};

class Ptxas {
public:
  /// Takes `path` or else $KILN_PTXAS if given, and else the first ptxas in the
  /// usual places that is new enough.
  static llvm::Expected<Ptxas> find(llvm::StringRef path);

  /// Safe to call from several threads.
  llvm::Expected<Assembly> assemble(llvm::StringRef ptx,
                                    llvm::StringRef target) const;

  /// NVIDIA's bitcode of the `__nv_*` functions.
  llvm::Expected<std::string> findLibdevice() const;

  int getCudaMajor() const { return major; }

private:
  static llvm::Expected<Ptxas> probe(llvm::StringRef path);

  std::string path;
  int major = 0;
};

/// Builds a stub with $CC, or else the system's C compiler. Leaves an object
/// file beside `library`.
llvm::Error buildSharedLibrary(llvm::StringRef source, llvm::StringRef library,
                               bool optimize);

} // namespace kiln::target

#endif // KILN_LIB_TARGET_TOOLKIT_H
