/*--- Errors and the CUDA driver --------------------------------------------*/

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifdef KSTUB_SIMULATED
#include <stdlib.h>
#endif

/* For helpers that only some bundles call. */
#define KSTUB_OPTIONAL static inline __attribute__((unused))

#define KSTUB_TRY(expression)                                                  \
  do {                                                                         \
    kiln_status tried = (expression);                                          \
    if (tried != KILN_SUCCESS)                                                 \
      return tried;                                                            \
  } while (0)

static __thread char kstub_reason[512];

/* Records "who: reason" for this thread, and returns the status. */
__attribute__((cold, format(printf, 3, 4))) static kiln_status
kstub_fail(kiln_status status, const char *who, const char *format, ...) {
  int used = snprintf(kstub_reason, sizeof kstub_reason, "%.128s: ", who);
  va_list values;
  va_start(values, format);
  vsnprintf(kstub_reason + used, sizeof kstub_reason - (size_t)used, format,
            values);
  va_end(values);
  return status;
}

/* The part of the driver's ABI that the stub needs, in place of cuda.h. */
enum {
  KSTUB_CU_NOT_SUPPORTED = 801,
  KSTUB_CU_DEVICE_SM_COUNT = 16,
  KSTUB_CU_DEVICE_MAJOR = 75,
  KSTUB_CU_DEVICE_MINOR = 76,
  KSTUB_CU_DEVICE_MAX_SHARED_BYTES = 97,
  KSTUB_CU_MAX_DYNAMIC_SHARED_BYTES = 8,
  KSTUB_CU_PROGRAMMATIC_SERIALIZATION = 6
};

typedef struct {
  int id;
  int padding;
  union {
    int flag;
    uint64_t room[8];
  } value;
} kstub_cu_attribute;

typedef struct {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  struct CUstream_st *stream;
  kstub_cu_attribute *attributes;
  unsigned attribute_count;
} kstub_cu_config;

typedef struct {
  uint64_t opaque[16];
} __attribute__((aligned(128))) kstub_tensor_map;

#define KSTUB_DRIVER_FUNCTIONS(X)                                              \
  X(cuInit, (unsigned))                                                        \
  X(cuCtxGetCurrent, (void **))                                                \
  X(cuStreamGetCtx, (struct CUstream_st *, void **))                           \
  X(cuCtxGetId, (void *, unsigned long long *))                                \
  X(cuCtxPushCurrent_v2, (void *))                                             \
  X(cuCtxPopCurrent_v2, (void **))                                             \
  X(cuCtxGetDevice, (int *))                                                   \
  X(cuDeviceGetAttribute, (int *, int, int))                                   \
  X(cuLibraryLoadData, (void **, const void *, int *, void **, unsigned,       \
                        int *, void **, unsigned))                             \
  X(cuLibraryUnload, (void *))                                                 \
  X(cuLibraryGetKernel, (void **, void *, const char *))                       \
  X(cuKernelSetAttribute, (int, int, void *, int))                             \
  X(cuKernelGetFunction, (void **, void *))                                    \
  X(cuTensorMapEncodeTiled,                                                    \
    (kstub_tensor_map *, int, uint32_t, void *, const uint64_t *,              \
     const uint64_t *, const uint32_t *, const uint32_t *, int, int, int,      \
     int))                                                                     \
  X(cuLaunchKernelEx, (const kstub_cu_config *, void *, void **, void **))

/* Written under the lock, and constant once `ready` is set. */
static struct {
  int ready;
  int has_dependent_launch;
  void *library;
  /* Even a driver that is too old has these two. */
  int (*cuGetErrorName)(int, const char **);
  int (*cuDriverGetVersion)(int *);
  /* Null before CUDA 12.5. */
  int (*cuStreamGetCtx_v2)(struct CUstream_st *, void **, void **);
#define KSTUB_DECLARE(name, parameters) int(*name) parameters;
  KSTUB_DRIVER_FUNCTIONS(KSTUB_DECLARE)
#undef KSTUB_DECLARE
} kstub_driver;

/* Guards all loading. A call that finds everything loaded never takes it. */
static pthread_mutex_t kstub_lock = PTHREAD_MUTEX_INITIALIZER;

static kiln_status kstub_driver_failed(kiln_status status, const char *who,
                                       const char *function, int result) {
  const char *name = NULL;
  if (kstub_driver.cuGetErrorName(result, &name) != 0 || !name)
    name = "an error";
  return kstub_fail(status, who, "%s failed with %s (%d)", function, name,
                    result);
}

#define KSTUB_CU(who, function, arguments)                                     \
  do {                                                                         \
    int result = kstub_driver.function arguments;                              \
    if (result != 0)                                                           \
      return kstub_driver_failed(KILN_ERROR_DRIVER, who, #function, result);   \
  } while (0)

/* ISO C has no cast from dlsym's result to a function pointer. */
static kiln_status kstub_find(const char *who, const char *name, void *slot) {
  void *address = dlsym(kstub_driver.library, name);
  if (!address)
    return kstub_fail(KILN_ERROR_NO_DRIVER, who,
                      "libcuda.so.1 has no %s; update the NVIDIA driver", name);
  memcpy(slot, &address, sizeof address);
  return KILN_SUCCESS;
}

/* Where NVIDIA's driver has taken the name, only a path finds the simulator. */
static const char *kstub_name_driver(void) {
#ifdef KSTUB_SIMULATED
  const char *path = getenv("KILN_SIM_LIBRARY");
  if (path && *path)
    return path;
#endif
  return "libcuda.so.1";
}

static kiln_status kstub_open_driver_locked(const char *who, int needed) {
  int version = 0, result;
  if (kstub_driver.ready)
    return KILN_SUCCESS;
  if (!kstub_driver.library)
    kstub_driver.library = dlopen(kstub_name_driver(), RTLD_NOW | RTLD_LOCAL);
  if (!kstub_driver.library)
    return kstub_fail(KILN_ERROR_NO_DRIVER, who,
                      "no CUDA driver (%.256s); the kernels need an NVIDIA "
                      "driver for CUDA %d.0 or later",
                      dlerror(), needed);

  KSTUB_TRY(kstub_find(who, "cuGetErrorName", &kstub_driver.cuGetErrorName));
  KSTUB_TRY(
      kstub_find(who, "cuDriverGetVersion", &kstub_driver.cuDriverGetVersion));
  result = kstub_driver.cuDriverGetVersion(&version);
  if (result != 0)
    return kstub_driver_failed(KILN_ERROR_NO_DRIVER, who, "cuDriverGetVersion",
                               result);
  if (version < needed * 1000)
    return kstub_fail(KILN_ERROR_NO_DRIVER, who,
                      "the driver supports CUDA %d.%d, but the kernels need "
                      "CUDA %d.0 or later; update the NVIDIA driver",
                      version / 1000, version % 1000 / 10, needed);

#define KSTUB_FIND(name, parameters)                                           \
  KSTUB_TRY(kstub_find(who, #name, &kstub_driver.name));
  KSTUB_DRIVER_FUNCTIONS(KSTUB_FIND)
#undef KSTUB_FIND
  if (dlsym(kstub_driver.library, "cuStreamGetCtx_v2"))
    KSTUB_TRY(
        kstub_find(who, "cuStreamGetCtx_v2", &kstub_driver.cuStreamGetCtx_v2));
  result = kstub_driver.cuInit(0);
  if (result != 0)
    return kstub_driver_failed(KILN_ERROR_NO_DRIVER, who, "cuInit", result);
  /* Only from CUDA 12.3 on can a graph hold one, and any call may be captured.
   */
  kstub_driver.has_dependent_launch = version >= 12030;
  __atomic_store_n(&kstub_driver.ready, 1, __ATOMIC_RELEASE);
  return KILN_SUCCESS;
}

/* `needed` is a major version of CUDA. A failure is not remembered. */
static kiln_status kstub_open_driver(const char *who, int needed) {
  kiln_status status;
  if (__atomic_load_n(&kstub_driver.ready, __ATOMIC_ACQUIRE))
    return KILN_SUCCESS;
  pthread_mutex_lock(&kstub_lock);
  status = kstub_open_driver_locked(who, needed);
  pthread_mutex_unlock(&kstub_lock);
  return status;
}
