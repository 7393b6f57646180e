#include <stddef.h>
#include <stdint.h>

/* What all bundles share. */
#ifndef KILN_ABI_VERSION
#define KILN_ABI_VERSION 1

typedef int kiln_status;

#define KILN_SUCCESS 0
/* A pointer, size, stride or flag is wrong, or two buffers overlap. */
#define KILN_ERROR_ARGUMENT 1
/* The workspace is missing, misaligned or too small. */
#define KILN_ERROR_WORKSPACE 2
/* The CUDA driver is missing or too old, or does not start. */
#define KILN_ERROR_NO_DRIVER 3
/* The stream has no context of its own, and none is current. */
#define KILN_ERROR_NO_CONTEXT 4
/* The bundle has no kernels for this GPU. */
#define KILN_ERROR_DEVICE 5
/* A call into the driver failed. */
#define KILN_ERROR_DRIVER 6

/* Lets the call start while the stream's previous kernel still runs. It waits
   for that kernel before it touches what the kernel may read or write. */
#define KILN_DEPENDENT_LAUNCH 1u

struct CUstream_st;

/* All zero, or a null pointer in its place, means the defaults. */
typedef struct {
  /* A CUstream or cudaStream_t. */
  struct CUstream_st *stream;
  /* Device memory, aligned to 256 bytes. It may be dirty. */
  void *workspace;
  size_t workspace_size;
  uint32_t flags;
  /* The most SMs that a persistent kernel takes; 0 means all. */
  uint32_t max_sms;
  /* Must be zero. */
  uint64_t reserved[4];
} kiln_launch;

#endif /* KILN_ABI_VERSION */
