/* The calls of the CUDA driver that this program makes itself. They are found
   at run time, so that it builds without a CUDA toolkit. An engine would
   include cuda.h or cuda_runtime.h instead. */

#ifndef GENERATE_DRIVER_H
#define GENERATE_DRIVER_H

#include <stddef.h>

#define DRIVER_CALLS(X)                                                        \
  X(cuInit, (unsigned flags))                                                  \
  X(cuGetErrorName, (int status, const char **name))                           \
  X(cuDeviceGet, (int *device, int ordinal))                                   \
  X(cuDeviceGetName, (char *name, int size, int device))                       \
  X(cuDevicePrimaryCtxRetain, (void **context, int device))                    \
  X(cuCtxSetCurrent, (void *context))                                          \
  X(cuMemAlloc_v2, (void **address, size_t size))                              \
  X(cuMemcpyHtoD_v2, (void *to, const void *from, size_t size))                \
  X(cuMemcpyDtoH_v2, (void *to, const void *from, size_t size))

#define DECLARE_CALL(name, parameters) extern int(*name) parameters;
DRIVER_CALLS(DECLARE_CALL)

/* Makes the first card's context current, and gives the card's name. */
const char *openDevice(void);

/* Device memory, or NULL for a size of 0. */
void *allocate(size_t size);

/* Ends the program with the reason if the call failed. */
#define CUDA(call) checkCall(call, #call)
void checkCall(int status, const char *call);

#endif /* GENERATE_DRIVER_H */
