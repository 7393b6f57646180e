/*--- A call: check, plan, launch -------------------------------------------*/

/* An entry as it was compiled for one target. */
typedef struct {
  void (*plan)(kstub_call *call, int64_t m, int64_t sms);
  int workspace_count;
  const kstub_buffer *workspace;
} kstub_body;

typedef struct {
  const char *name;
  int argument_count, result_count;
  /* Arguments, then results. */
  const kstub_buffer *buffers;
  int has_m;
  /* m and the strides. */
  int size_count;
  /* One for each of the bundle's targets. */
  const kstub_body *bodies;
} kstub_entry;

__attribute__((noinline)) static size_t
kstub_workspace_size(const kstub_bundle *bundle, const kstub_entry *entry,
                     int64_t m) {
  uint64_t most = 0;
  int i;
  if (m < 0 || !entry->has_m)
    m = 0;
  for (i = 0; i < bundle->target_count; ++i) {
    const kstub_body *body = &entry->bodies[i];
    if (body->workspace_count)
      most = kstub_max_unsigned(
          most, kstub_peak(body->workspace, body->workspace_count, m));
  }
  return (size_t)most;
}

static kiln_status kstub_check_options(const char *who,
                                       const kiln_launch *launch) {
  if (launch->flags & ~KILN_DEPENDENT_LAUNCH)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "flags has the unknown bits 0x%x",
                      (unsigned)(launch->flags & ~KILN_DEPENDENT_LAUNCH));
  if (launch->reserved[0] | launch->reserved[1] | launch->reserved[2] |
      launch->reserved[3])
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "the reserved fields of kiln_launch are not zero; "
                      "clear the struct before you fill it in");
  return KILN_SUCCESS;
}

static kiln_status kstub_check_buffers(const kstub_entry *entry,
                                       void *const *buffers, int64_t m,
                                       const int64_t *strides,
                                       kstub_view *views) {
  int i;
  for (i = 0; i < entry->argument_count + entry->result_count; ++i) {
    const kstub_buffer *buffer = &entry->buffers[i];
    if (!kstub_measure(buffer, m, buffer->strided ? *strides++ : 0, &views[i]))
      return kstub_fail(KILN_ERROR_ARGUMENT, entry->name,
                        "with m = %lld%s, '%s' spans more than 2^48 bytes",
                        (long long)m, buffer->strided ? " and this stride" : "",
                        buffer->name);
    views[i].address = (uintptr_t)buffers[i];
    KSTUB_TRY(kstub_check_buffer(entry->name, buffer, &views[i]));
  }
  return KILN_SUCCESS;
}

/* Buffer r is a result, and buffer i comes before it. */
static kiln_status kstub_check_pair(const kstub_entry *entry,
                                    const kstub_view *views, int r, int i) {
  const kstub_buffer *result = &entry->buffers[r];
  if (!kstub_overlap(&views[r], &views[i]))
    return KILN_SUCCESS;
  if (result->overwrites != i)
    return kstub_fail(
        KILN_ERROR_ARGUMENT, entry->name,
        "'%s' overlaps '%s'; give it a buffer of its own%s", result->name,
        entry->buffers[i].name,
        i < entry->argument_count ? ", or declare kernel.overwrites" : "");
  if (!kstub_coincide(&views[r], &views[i]))
    return kstub_fail(KILN_ERROR_ARGUMENT, entry->name,
                      "'%s' overlaps '%s' in part; in place they need the "
                      "same address and stride",
                      result->name, entry->buffers[i].name);
  return KILN_SUCCESS;
}

/* Shell's sort, since qsort may allocate. */
static void kstub_sort_by_address(const kstub_view *views, int *order,
                                  int count) {
  int gap = count, i, j;
  while (gap > 1) {
    gap = gap / 3 | 1;
    for (i = gap; i < count; ++i) {
      int moved = order[i];
      for (j = i;
           j >= gap && views[order[j - gap]].address > views[moved].address;
           j -= gap)
        order[j] = order[j - gap];
      order[j] = moved;
    }
  }
}

/* Arguments may overlap each other, since they are only read. An entry may have
   thousands of results, so each buffer meets only those near its address. */
static kiln_status kstub_check_results(const kstub_entry *entry,
                                       const kstub_view *views) {
  int order[KSTUB_MAX_BUFFERS];
  int first = entry->argument_count, count = 0, i;
  uint64_t longest = 0;
  for (i = first; i < first + entry->result_count; ++i) {
    order[count++] = i;
    longest = kstub_max_unsigned(longest, views[i].span);
  }
  kstub_sort_by_address(views, order, count);
  for (i = 0; i < first + count; ++i) {
    uint64_t begin = views[i].address, end = begin + views[i].span;
    /* Finds the first result that begins past this buffer. */
    int low = 0, high = count;
    while (low < high) {
      int middle = (low + high) / 2;
      if (views[order[middle]].address < end)
        low = middle + 1;
      else
        high = middle;
    }
    while (low-- > 0 && begin - kstub_min_unsigned(begin, longest) <=
                            views[order[low]].address)
      if (order[low] > i)
        KSTUB_TRY(kstub_check_pair(entry, views, order[low], i));
  }
  return KILN_SUCCESS;
}

/* Asks for what ENTRY_workspace_size says, even if this GPU needs less, so
   that a call which works on one GPU works on all. */
static kiln_status kstub_check_workspace(const kstub_bundle *bundle,
                                         const kstub_entry *entry,
                                         const kiln_launch *launch, int64_t m,
                                         const kstub_view *views) {
  size_t needed = kstub_workspace_size(bundle, entry, m);
  kstub_view view = {(uintptr_t)launch->workspace, 0, needed, needed, needed};
  int i;
  if (needed == 0)
    return KILN_SUCCESS;
  if (needed == SIZE_MAX)
    return kstub_fail(KILN_ERROR_ARGUMENT, entry->name,
                      "with m = %lld, the workspace exceeds 2^48 bytes",
                      (long long)m);
  if (!launch->workspace)
    return kstub_fail(KILN_ERROR_WORKSPACE, entry->name,
                      "the workspace is null, but the call needs %zu bytes",
                      needed);
  if (launch->workspace_size < needed)
    return kstub_fail(KILN_ERROR_WORKSPACE, entry->name,
                      "the workspace has %zu bytes, but the call needs %zu",
                      launch->workspace_size, needed);
  if (view.address % KSTUB_WORKSPACE_ALIGNMENT != 0)
    return kstub_fail(KILN_ERROR_WORKSPACE, entry->name,
                      "the workspace is at 0x%llx, but must be aligned to %d "
                      "bytes",
                      (unsigned long long)view.address,
                      KSTUB_WORKSPACE_ALIGNMENT);
  if (view.address + needed < view.address)
    return kstub_fail(KILN_ERROR_WORKSPACE, entry->name,
                      "the workspace runs past the end of the address space");
  for (i = 0; i < entry->argument_count + entry->result_count; ++i)
    if (kstub_overlap(&view, &views[i]))
      return kstub_fail(KILN_ERROR_WORKSPACE, entry->name,
                        "the workspace overlaps '%s'", entry->buffers[i].name);
  return KILN_SUCCESS;
}

#ifdef KSTUB_OBSERVABLE
/* For Kiln's own checks, which look into the workspace. This thread's calls
   tell `observer` of each launch before they make it, and before that of the
   complement of each launch that runs within it. */
static __thread void (*kstub_observer)(void *user, const void *call,
                                       int launch);
static __thread void *kstub_observer_user;

void kstub_observe(void (*observer)(void *, const void *, int), void *user) {
  kstub_observer = observer;
  kstub_observer_user = user;
}

/* Workspace buffers are numbered after the arguments and results. */
uint64_t kstub_locate(const void *call, int buffer, int64_t *leading) {
  *leading = kstub_leading((const kstub_call *)call, buffer);
  return kstub_address((const kstub_call *)call, buffer);
}
#endif

static kiln_status kstub_launch_steps(kstub_call *call) {
  const kiln_launch *launch = call->launch;
  kstub_cu_attribute early = {KSTUB_CU_PROGRAMMATIC_SERIALIZATION, 0, {1}};
  kstub_cu_config config = {{1, 1, 1}, {1, 1, 1}, 0, NULL, NULL, 0};
  int i;
  config.stream = launch->stream;
  config.attributes = &early;
  for (i = 0; i < call->step_count; ++i) {
    const kstub_step *step = &call->steps[i];
    const kstub_kernel *kernel = &call->target->kernels[step->kernel];
    /* What comes before the first launch is the caller's to vouch for. */
    int dependent = (launch->flags & KILN_DEPENDENT_LAUNCH) ||
                    (call->made_count > 0 && step->dependent);
#ifdef KSTUB_OBSERVABLE
    int absorbed;
    for (absorbed = step->absorbed; kstub_observer && absorbed > 0; --absorbed)
      kstub_observer(kstub_observer_user, call, ~(step->number - absorbed));
    if (kstub_observer)
      kstub_observer(kstub_observer_user, call, step->number);
#endif
    config.grid[0] = step->blocks;
    config.block[0] = kernel->threads;
    config.shared_bytes = kernel->shared_bytes;
    config.attribute_count = dependent && call->target->has_dependent_launch &&
                             kstub_driver.has_dependent_launch;
    KSTUB_CU(call->who, cuLaunchKernelEx,
             (&config, call->target->handles[step->kernel].kernel,
              call->parameters + step->first_parameter, NULL));
    ++call->made_count;
  }
  return KILN_SUCCESS;
}

static void kstub_begin_batch(kstub_call *call) {
  call->routine_count = call->map_count = call->step_count = 0;
  call->parameter_count = call->first_parameter = 0;
}

/* Comes before each routine. */
__attribute__((noinline, unused)) static void
kstub_make_room(kstub_call *call) {
  if (call->routine_count == KSTUB_MAX_ROUTINES) {
    call->is_long = 1;
    if (call->is_checked && call->status == KILN_SUCCESS)
      call->status = kstub_launch_steps(call);
    kstub_begin_batch(call);
  }
  ++call->routine_count;
}

static kiln_status kstub_plan(const kstub_body *body, kstub_call *call,
                              int64_t m, int64_t sms) {
  kstub_begin_batch(call);
  call->launch_count = call->is_replaced = 0;
  body->plan(call, m, sms);
  return call->status;
}

/* Fills a result from its source. Few calls do, so only they ask the driver for
   the function. */
static kiln_status kstub_copy(const kstub_call *call, int result) {
  const char *name = "cuMemcpyDtoDAsync_v2";
  int (*copy)(uint64_t, uint64_t, size_t, struct CUstream_st *);
  int failure;
  KSTUB_TRY(kstub_find(call->who, name, &copy));
  failure = copy(call->views[result].address, call->sources[result],
                 (size_t)call->views[result].span, call->launch->stream);
  return failure
             ? kstub_driver_failed(KILN_ERROR_DRIVER, call->who, name, failure)
             : KILN_SUCCESS;
}

/* `context` must be current. */
static kiln_status kstub_plan_and_launch(const kstub_bundle *bundle,
                                         const kstub_entry *entry,
                                         const kiln_launch *launch, int64_t m,
                                         void *context, kstub_call *call) {
  const kstub_body *body;
  kstub_device device;
  int64_t sms;
  int end = entry->argument_count + entry->result_count, i;
  KSTUB_TRY(kstub_load_context(entry->name, bundle, context, &device));
  body = &entry->bodies[device.target];
  kstub_lay_out(body->workspace, body->workspace_count, m,
                (uintptr_t)launch->workspace,
                call->views + entry->argument_count + entry->result_count);
  call->made_count = call->is_long = call->is_checked = 0;
  call->launch = launch;
  call->status = KILN_SUCCESS;
  call->who = entry->name;
  call->target = &bundle->targets[device.target];
  sms = launch->max_sms ? kstub_min(launch->max_sms, device.sms) : device.sms;
  for (i = entry->argument_count; i < end; ++i)
    call->sources[i] = 0;
  KSTUB_TRY(kstub_plan(body, call, m, sms));
  for (i = entry->argument_count; i < end; ++i)
    if (call->sources[i])
      KSTUB_TRY(kstub_copy(call, i));
  if (call->is_long) {
    call->is_checked = 1;
    KSTUB_TRY(kstub_plan(body, call, m, sms));
  }
  return kstub_launch_steps(call);
}

/* Not inlined, since every entry calls it twice. */
__attribute__((noinline)) static kiln_status
kstub_run(const kstub_bundle *bundle, const kstub_entry *entry,
          const kiln_launch *launch, void *const *buffers,
          const int64_t *sizes) {
  static const kiln_launch defaults = {NULL, NULL, 0, 0, 0, {0, 0, 0, 0}};
  const char *who = entry->name;
  void *current = NULL, *wanted = NULL;
  uint64_t written = 0;
  int64_t m = 0;
  kiln_status status;
  kstub_call call;
  int i, popped;

  if (!launch)
    launch = &defaults;
  KSTUB_TRY(kstub_check_options(who, launch));
  if (!buffers && entry->argument_count + entry->result_count != 0)
    return kstub_fail(KILN_ERROR_ARGUMENT, who, "'buffers' is null");
  if (!sizes && entry->size_count != 0)
    return kstub_fail(KILN_ERROR_ARGUMENT, who, "'sizes' is null");
  if (entry->has_m)
    m = *sizes++;
  if (m < 0 || m > KSTUB_MAX_SIZE)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "m is %lld, but must be from 0 to 2^48", (long long)m);
  KSTUB_TRY(kstub_check_buffers(entry, buffers, m, sizes, call.views));
  for (i = 0; i < entry->result_count; ++i)
    written |= call.views[entry->argument_count + i].span;
  if (!written)
    return KILN_SUCCESS;
  KSTUB_TRY(kstub_check_results(entry, call.views));
  KSTUB_TRY(kstub_check_workspace(bundle, entry, launch, m, call.views));

  KSTUB_TRY(
      kstub_find_contexts(who, bundle, launch->stream, &current, &wanted));
  if (wanted == current)
    return kstub_plan_and_launch(bundle, entry, launch, m, wanted, &call);
  KSTUB_CU(who, cuCtxPushCurrent_v2, (wanted));
  status = kstub_plan_and_launch(bundle, entry, launch, m, wanted, &call);
  popped = kstub_driver.cuCtxPopCurrent_v2(&wanted);
  if (status == KILN_SUCCESS && popped != 0)
    return kstub_driver_failed(KILN_ERROR_DRIVER, who, "cuCtxPopCurrent_v2",
                               popped);
  return status;
}
