//===- Bundle.cpp - Loading and calling compiled kernels ------------------===//

#include "kiln/Runtime/Bundle.h"

#include "kiln/Runtime/Support.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>

using namespace llvm;

namespace kiln::runtime {

Expected<Bundle> Bundle::load(StringRef path) {
  Expected<Manifest> manifest = Manifest::read(path);
  if (!manifest)
    return manifest.takeError();
  // dlopen would search for a name that has no slash.
  SmallString<128> file = path;
  sys::path::replace_extension(file, "so");
  if (!file.str().contains('/'))
    file.insert(file.begin(), {'.', '/'});
  if (!sys::fs::exists(file))
    return makeError("{0}: there is no {1} beside it; compile with "
                     "--emit=shared",
                     path, sys::path::filename(file));
  void *library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return makeError("{0}: cannot load its library: {1}", path, dlerror());

  Bundle bundle;
  bundle.path = path;
  bundle.manifest = std::move(*manifest);
  void *unload = dlsym(library, bundle.manifest.unloadSymbol.c_str());
  bundle.library = OwnedHandle(library, [unload](void *library) {
    if (unload)
      reinterpret_cast<int (*)()>(unload)();
    dlclose(library);
  });
  return bundle;
}

Expected<Entry> Bundle::getEntry(StringRef name) const {
  Expected<const EntryInfo &> info = manifest.findEntry(name);
  if (!info)
    return inPlace(path, info.takeError());
  Entry entry;
  entry.info = *info;
  entry.library = library;
  std::string missing;
  auto resolve = [&]<typename Function>(Function &function,
                                        const std::string &symbol) {
    function = reinterpret_cast<Function>(dlsym(library.get(), symbol.c_str()));
    if (!function)
      missing = symbol;
  };
  resolve(entry.lastError, manifest.lastErrorSymbol);
  resolve(entry.workspaceSize, info->workspaceSizeSymbol);
  resolve(entry.packed, info->packedSymbol);
  if (!missing.empty())
    return makeError("{0}: its library lacks {1}; compile the two together "
                     "again",
                     path, missing);
  resolve(entry.observe, "kstub_observe");
  resolve(entry.locate, "kstub_locate");
  return entry;
}

Call Call::get(const EntryInfo &info, int64_t m, int64_t extraStride) {
  Call call;
  if (info.dynamic)
    call.sizes.push_back(m);
  for (const BufferInfo &buffer : info.buffers)
    if (buffer.layout.strided)
      call.sizes.push_back(buffer.getPlacement(m, extraStride).stride);
  return call;
}

Error Entry::launch(const LaunchOptions &options, const Call &call) const {
  int status = packed(&options, call.buffers.data(), call.sizes.data());
  if (status == 0)
    return Error::success();
  return makeError("{0} (status {1})", lastError(), status);
}

} // namespace kiln::runtime
