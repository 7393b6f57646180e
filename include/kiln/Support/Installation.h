//===- Installation.h - Where the running tool's other files are ----------===//

#ifndef KILN_SUPPORT_INSTALLATION_H
#define KILN_SUPPORT_INSTALLATION_H

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <string>

namespace kiln {

/// The folder above the running tool's: a build, an installation, or the Python
/// environment that has the wheel.
inline std::string getInstallPrefix() {
  using llvm::sys::path::parent_path;
  std::string tool = llvm::sys::fs::getMainExecutable(
      nullptr, reinterpret_cast<void *>(&getInstallPrefix));
  return parent_path(parent_path(tool)).str();
}

/// Where that folder has the simulator's stand-in driver. Only the wheel uses
/// libexec.
inline std::string getSimulatorPath() {
  std::string usual = getInstallPrefix() + "/lib/kiln/sim/libcuda.so.1";
  std::string packed = getInstallPrefix() + "/libexec/kiln/sim/libcuda.so.1";
  return llvm::sys::fs::exists(packed) ? packed : usual;
}

} // namespace kiln

#endif // KILN_SUPPORT_INSTALLATION_H
