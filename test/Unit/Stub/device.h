/* The driver as the tests call it, so that they build without cuda.h. */

#ifndef KILN_TEST_STUB_DEVICE_H
#define KILN_TEST_STUB_DEVICE_H

#include "check.h"

#include <stdint.h>

struct CUstream_st;

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuCtxDestroy_v2(void *context);
int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemFree_v2(void *address);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes);
int cuMemsetD8_v2(void *address, unsigned char value, size_t bytes);
int cuStreamCreate(struct CUstream_st **stream, unsigned flags);
int cuStreamDestroy_v2(struct CUstream_st *stream);
int cuStreamSynchronize(struct CUstream_st *stream);
int cuStreamBeginCapture_v2(struct CUstream_st *stream, int mode);
int cuStreamEndCapture(struct CUstream_st *stream, void **graph);
int cuGraphInstantiateWithFlags(void **exec, void *graph,
                                unsigned long long flags);
int cuGraphLaunch(void *exec, struct CUstream_st *stream);
int cuGraphDestroy(void *graph);
int cuGraphExecDestroy(void *exec);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);

/* From CUDA 12.5 on. They are weak, so that the tests start on an older driver.
 */
typedef struct {
  uint64_t opaque[18];
} DeviceResource;
#define RECENT __attribute__((weak)) int
RECENT cuDeviceGetDevResource(int device, DeviceResource *resource, int type);
RECENT cuDevSmResourceSplitByCount(DeviceResource *groups, unsigned *count,
                                   const DeviceResource *all,
                                   DeviceResource *remaining, unsigned flags,
                                   unsigned least);
RECENT cuDevResourceGenerateDesc(void **description, DeviceResource *resources,
                                 unsigned count);
RECENT cuGreenCtxCreate(void **green, void *description, int device,
                        unsigned flags);
RECENT cuGreenCtxDestroy(void *green);
RECENT cuCtxFromGreenCtx(void **context, void *green);
RECENT cuGreenCtxStreamCreate(struct CUstream_st **stream, void *green,
                              unsigned flags, int priority);

#define CU(call) CHECK((call) == 0)

static inline float *allocate(size_t floats) {
  void *address = NULL;
  CU(cuMemAlloc_v2(&address, floats * sizeof(float)));
  return address;
}

/* Element i becomes first + i % 1000. */
static inline void fill(float *device, size_t count, float first) {
  float *host = malloc(count * sizeof(float));
  size_t i;
  for (i = 0; i < count; ++i)
    host[i] = first + (float)(i % 1000);
  CU(cuMemcpyHtoD_v2(device, host, count * sizeof(float)));
  CU(cuCtxSynchronize());
  free(host);
}

/* The caller frees it. */
static inline float *download(const float *device, size_t count) {
  float *host = malloc(count * sizeof(float));
  CU(cuCtxSynchronize());
  CU(cuMemcpyDtoH_v2(host, device, count * sizeof(float)));
  return host;
}

/* Whether it holds `factor` times what `fill` writes. */
static inline int holds(const float *device, size_t count, float first,
                        float factor) {
  float *host = download(device, count);
  size_t i = 0;
  while (i < count && host[i] == factor * (first + (float)(i % 1000)))
    ++i;
  free(host);
  return i == count;
}

#endif /* KILN_TEST_STUB_DEVICE_H */
