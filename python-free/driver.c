#include "driver.h"

#include <dlfcn.h>
#include <err.h>

#define DEFINE_CALL(name, parameters) int(*name) parameters;
DRIVER_CALLS(DEFINE_CALL)

void checkCall(int status, const char *call) {
  const char *name = NULL;
  if (status == 0)
    return;
  cuGetErrorName(status, &name);
  errx(1, "%s failed with %s", call, name ? name : "an unknown error");
}

const char *openDevice(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    errx(1, "there is no CUDA driver (%s); install NVIDIA's", dlerror());
#define FIND_CALL(name, parameters)                                            \
  if (!(*(void **)&name = dlsym(library, #name)))                              \
    errx(1, "the CUDA driver lacks " #name "; install a newer one");
  DRIVER_CALLS(FIND_CALL)

  static char name[256];
  int device = 0;
  void *context = NULL;
  CUDA(cuInit(0));
  CUDA(cuDeviceGet(&device, 0));
  CUDA(cuDeviceGetName(name, sizeof name - 1, device));
  CUDA(cuDevicePrimaryCtxRetain(&context, device));
  CUDA(cuCtxSetCurrent(context));
  return name;
}

void *allocate(size_t size) {
  void *address = NULL;
  if (size)
    CUDA(cuMemAlloc_v2(&address, size));
  return address;
}
