/*--- Loading the kernels into a context ------------------------------------*/

typedef struct {
  const char *name;
  /* Neighbouring kernels may share one. */
  const void *image;
  unsigned threads;
  unsigned cluster_size;
  unsigned shared_bytes;
} kstub_kernel;

/* The driver's libraries and kernels belong to no context, so each is made
   once. What a failed load has made is kept for the next try. */
typedef struct {
  void *library;
  void *kernel;
} kstub_handles;

typedef struct {
  int major, minor;
  /* Whether later minor versions cannot run the cubins. */
  int exact;
  int has_dependent_launch;
  int kernel_count;
  const kstub_kernel *kernels;
  kstub_handles *handles;
} kstub_target;

typedef struct {
  const char *target_names;
  int cuda_major;
  int target_count;
  const kstub_target *targets;
} kstub_bundle;

typedef struct {
  int target;
  int sms;
} kstub_device;

/* The contexts that hold every kernel, found by id because a new context may
   get the address of a destroyed one. A slot packs (id + 1, target, SMs) into
   one word, so reading needs no lock. Losing a slot only repeats the loading.
 */
#define KSTUB_CONTEXT_SLOTS 256
static uint64_t kstub_contexts[KSTUB_CONTEXT_SLOTS];

static int kstub_recall_context(unsigned long long id, kstub_device *device) {
  uint64_t slot = __atomic_load_n(&kstub_contexts[id % KSTUB_CONTEXT_SLOTS],
                                  __ATOMIC_ACQUIRE);
  device->target = (int)(slot >> 12 & 0xFF);
  device->sms = (int)(slot & 0xFFF);
  return slot != 0 && (slot >> 20) - 1 == id;
}

static void kstub_remember_context(unsigned long long id, kstub_device device) {
  uint64_t slot = ((uint64_t)id + 1) << 20 | (uint64_t)device.target << 12 |
                  (uint64_t)device.sms;
  if (id < 1ull << 43 && device.sms <= 0xFFF)
    __atomic_store_n(&kstub_contexts[id % KSTUB_CONTEXT_SLOTS], slot,
                     __ATOMIC_RELEASE);
}

/* The closest target that the GPU can run, or -1. */
static int kstub_pick_target(const kstub_bundle *bundle, int major, int minor) {
  int best = -1, best_rank = -1, i;
  for (i = 0; i < bundle->target_count; ++i) {
    const kstub_target *target = &bundle->targets[i];
    int runs = target->exact ? target->minor == minor : target->minor <= minor;
    int rank = 2 * target->minor + target->exact;
    if (target->major == major && runs && rank > best_rank) {
      best = i;
      best_rank = rank;
    }
  }
  return best;
}

/* A GPU of a later minor version runs the target's code, but may have less
   shared memory: sm_86 has less than sm_80. */
static kiln_status kstub_check_shared_memory(const char *who,
                                             const kstub_target *target,
                                             int ordinal, int minor) {
  int limit = 0, i;
  KSTUB_CU(who, cuDeviceGetAttribute,
           (&limit, KSTUB_CU_DEVICE_MAX_SHARED_BYTES, ordinal));
  for (i = 0; i < target->kernel_count; ++i)
    if (target->kernels[i].shared_bytes > (unsigned)limit)
      return kstub_fail(KILN_ERROR_DEVICE, who,
                        "a kernel for sm_%d%d needs %u bytes of shared memory, "
                        "but device %d has %d; add sm_%d%d to --target",
                        target->major, target->minor,
                        target->kernels[i].shared_bytes, ordinal, limit,
                        target->major, minor);
  return KILN_SUCCESS;
}

static kiln_status kstub_load_kernels(const char *who,
                                      const kstub_target *target, int ordinal) {
  void *library = NULL;
  int i;
  for (i = 0; i < target->kernel_count; ++i) {
    const kstub_kernel *kernel = &target->kernels[i];
    kstub_handles *handles = &target->handles[i];
    void *made = NULL;
    if (i == 0 || kernel->image != kernel[-1].image) {
      if (!handles->library) {
        KSTUB_CU(who, cuLibraryLoadData,
                 (&made, kernel->image, NULL, NULL, 0, NULL, NULL, 0));
        handles->library = made;
      }
      library = handles->library;
    }
    if (!handles->kernel) {
      KSTUB_CU(who, cuLibraryGetKernel, (&made, library, kernel->name));
      handles->kernel = made;
    }
    if (kernel->shared_bytes)
      KSTUB_CU(who, cuKernelSetAttribute,
               (KSTUB_CU_MAX_DYNAMIC_SHARED_BYTES, (int)kernel->shared_bytes,
                handles->kernel, ordinal));
    /* The driver would else load at the first launch, and may synchronise. */
    KSTUB_CU(who, cuKernelGetFunction, (&made, handles->kernel));
  }
  return KILN_SUCCESS;
}

static kiln_status kstub_load_context_locked(const char *who,
                                             const kstub_bundle *bundle,
                                             unsigned long long id,
                                             kstub_device *device) {
  int ordinal = 0, major = 0, minor = 0;
  if (kstub_recall_context(id, device))
    return KILN_SUCCESS;
  KSTUB_CU(who, cuCtxGetDevice, (&ordinal));
  KSTUB_CU(who, cuDeviceGetAttribute, (&major, KSTUB_CU_DEVICE_MAJOR, ordinal));
  KSTUB_CU(who, cuDeviceGetAttribute, (&minor, KSTUB_CU_DEVICE_MINOR, ordinal));
  KSTUB_CU(who, cuDeviceGetAttribute,
           (&device->sms, KSTUB_CU_DEVICE_SM_COUNT, ordinal));
  device->target = kstub_pick_target(bundle, major, minor);
  if (device->target < 0)
    return kstub_fail(KILN_ERROR_DEVICE, who,
                      "device %d is sm_%d%d (compute capability %d.%d), but "
                      "the kernels were compiled for %s; add its target to "
                      "--target",
                      ordinal, major, minor, major, minor,
                      bundle->target_names);
  KSTUB_TRY(kstub_check_shared_memory(who, &bundle->targets[device->target],
                                      ordinal, minor));
  KSTUB_TRY(kstub_load_kernels(who, &bundle->targets[device->target], ordinal));
  kstub_remember_context(id, *device);
  return KILN_SUCCESS;
}

/* `context` must be current. */
static kiln_status kstub_load_context(const char *who,
                                      const kstub_bundle *bundle, void *context,
                                      kstub_device *device) {
  unsigned long long id = 0;
  kiln_status status;
  KSTUB_CU(who, cuCtxGetId, (context, &id));
  if (kstub_recall_context(id, device))
    return KILN_SUCCESS;
  pthread_mutex_lock(&kstub_lock);
  status = kstub_load_context_locked(who, bundle, id, device);
  pthread_mutex_unlock(&kstub_lock);
  return status;
}

/* Some drivers of CUDA 12 refuse the first question for a green context's
   stream. The second gives the device's primary context, whose kernels the
   green one shares. The stream still decides on which SMs they run. */
static kiln_status kstub_ask_stream(const char *who, struct CUstream_st *stream,
                                    void **context) {
  void *green = NULL;
  int answer = kstub_driver.cuStreamGetCtx(stream, context);
  if (answer == KSTUB_CU_NOT_SUPPORTED && kstub_driver.cuStreamGetCtx_v2)
    KSTUB_CU(who, cuStreamGetCtx_v2, (stream, context, &green));
  else if (answer != 0)
    return kstub_driver_failed(KILN_ERROR_DRIVER, who, "cuStreamGetCtx",
                               answer);
  return KILN_SUCCESS;
}

/* Finds the thread's context, which may be null, and the stream's. */
static kiln_status kstub_find_contexts(const char *who,
                                       const kstub_bundle *bundle,
                                       struct CUstream_st *stream,
                                       void **current, void **wanted) {
  /* CU_STREAM_LEGACY is 1 and CU_STREAM_PER_THREAD is 2. */
  int has_own_context = (uintptr_t)stream > 2;
  KSTUB_TRY(kstub_open_driver(who, bundle->cuda_major));
  KSTUB_CU(who, cuCtxGetCurrent, (current));
  *wanted = *current;
  if (has_own_context)
    KSTUB_TRY(kstub_ask_stream(who, stream, wanted));
  if (!*wanted)
    return kstub_fail(KILN_ERROR_NO_CONTEXT, who,
                      "this thread has no current CUDA context; call "
                      "cudaSetDevice or cuCtxSetCurrent, or pass a stream");
  return KILN_SUCCESS;
}

static kiln_status kstub_load(const char *who, const kstub_bundle *bundle) {
  void *current = NULL, *wanted = NULL;
  kstub_device device;
  KSTUB_TRY(kstub_find_contexts(who, bundle, NULL, &current, &wanted));
  return kstub_load_context(who, bundle, wanted, &device);
}

static kiln_status kstub_unload_locked(const char *who,
                                       const kstub_bundle *bundle) {
  int t, i;
  for (i = 0; i < KSTUB_CONTEXT_SLOTS; ++i)
    __atomic_store_n(&kstub_contexts[i], 0, __ATOMIC_RELAXED);
  for (t = 0; t < bundle->target_count; ++t) {
    const kstub_target *target = &bundle->targets[t];
    /* Backwards, so that no kernel outlives the library that it shares. */
    for (i = target->kernel_count - 1; i >= 0; --i) {
      kstub_handles *handles = &target->handles[i];
      handles->kernel = NULL;
      if (handles->library)
        KSTUB_CU(who, cuLibraryUnload, (handles->library));
      handles->library = NULL;
    }
  }
  return KILN_SUCCESS;
}

static kiln_status kstub_unload(const char *who, const kstub_bundle *bundle) {
  kiln_status status;
  pthread_mutex_lock(&kstub_lock);
  status = kstub_unload_locked(who, bundle);
  pthread_mutex_unlock(&kstub_lock);
  return status;
}
