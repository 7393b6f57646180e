/*--- What an entry's body calls to plan its launches -----------------------*/

typedef struct {
  /* Among the entry's launches, of which those without blocks are not made. */
  int number;
  /* How many of those before it run within it. */
  int absorbed;
  int kernel;
  unsigned blocks;
  int dependent;
  int first_parameter;
} kstub_step;

/* One call. Its launches are all planned before the first is made, so that a
   refusal never leaves part of the work on the stream. They need not all fit
   here: a long call is planned once to check it, and again batch by batch. */
typedef struct {
  kstub_tensor_map maps[KSTUB_MAX_TENSOR_MAPS];
  kstub_view views[KSTUB_MAX_BUFFERS];
  /* The address from which each result is first filled, or 0. */
  uint64_t sources[KSTUB_MAX_BUFFERS];
  kstub_step steps[KSTUB_MAX_LAUNCHES];
  void *parameters[KSTUB_MAX_PARAMETERS];
  union {
    uint64_t wide;
    int32_t narrow;
  } values[KSTUB_MAX_PARAMETERS];
  /* In this batch. */
  int routine_count, map_count, step_count, parameter_count;
  /* In the whole call: planned, with or without blocks, and made. */
  int launch_count, made_count;
  /* Whether a batch has been dropped, and whether this is the second pass. */
  int is_long, is_checked;
  /* Whether the last launch has done the work of the next. */
  int is_replaced;
  /* Where the parameters of the next launch begin. */
  int first_parameter;
  /* The first failure. The body runs on after it, but nothing is launched. */
  kiln_status status;
  const char *who;
  const kstub_target *target;
  const kiln_launch *launch;
} kstub_call;

KSTUB_OPTIONAL int64_t kstub_min(int64_t a, int64_t b) { return a < b ? a : b; }

KSTUB_OPTIONAL int64_t kstub_max(int64_t a, int64_t b) { return a > b ? a : b; }

KSTUB_OPTIONAL int64_t kstub_floor_div(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

KSTUB_OPTIONAL uint64_t kstub_min_unsigned(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

KSTUB_OPTIONAL uint64_t kstub_max_unsigned(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

KSTUB_OPTIONAL uint64_t kstub_ceil_div_unsigned(uint64_t a, uint64_t b) {
  return a / b + (a % b != 0);
}

KSTUB_OPTIONAL uint64_t kstub_address(const kstub_call *call, int buffer) {
  return call->views[buffer].address;
}

KSTUB_OPTIONAL int64_t kstub_leading(const kstub_call *call, int buffer) {
  return call->views[buffer].leading;
}

KSTUB_OPTIONAL int kstub_is_aligned(const kstub_call *call, int buffer,
                                    uint64_t bytes) {
  return (call->views[buffer].address & (bytes - 1)) == 0;
}

KSTUB_OPTIONAL void kstub_preserve(kstub_call *call, int argument, int result) {
  if (call->views[argument].address != call->views[result].address)
    call->sources[result] = call->views[argument].address;
}

KSTUB_OPTIONAL void kstub_too_large(kstub_call *call, const char *what,
                                    int64_t value, int64_t limit) {
  if (call->status == KILN_SUCCESS)
    call->status = kstub_fail(KILN_ERROR_ARGUMENT, call->who,
                              "the call needs %s of %lld, but the limit is "
                              "%lld; split it into calls on fewer rows",
                              what, (long long)value, (long long)limit);
}

/* `type`, `swizzle` and `promotion` are values of the driver's enums. A single
   matrix has no `layers`. */
KSTUB_OPTIONAL kstub_tensor_map *
kstub_encode(kstub_call *call, uint64_t address, int64_t inner, int64_t outer,
             int64_t stride, int64_t layer_stride, int64_t layers, int type,
             uint32_t box_inner, uint32_t box_outer, int swizzle,
             int promotion) {
  const int64_t max_stride = (INT64_C(1) << 40) - 16;
  const uint64_t extents[3] = {(uint64_t)inner, (uint64_t)outer,
                               (uint64_t)layers};
  const uint64_t strides[2] = {(uint64_t)stride, (uint64_t)layer_stride};
  const uint32_t box[3] = {box_inner, box_outer, 1}, steps[3] = {1, 1, 1};
  kstub_tensor_map *map = &call->maps[call->map_count++];
  int result;
  if (inner == 0 || outer == 0) {
    memset(map, 0, sizeof *map);
    return map;
  }
  /* A kernel gives its coordinates as signed 32-bit numbers. */
  if (kstub_max(inner, outer) > INT32_MAX)
    kstub_too_large(call, "a tensor map with an extent",
                    kstub_max(inner, outer), INT32_MAX);
  if (kstub_max(stride, layer_stride) > max_stride)
    kstub_too_large(call, "a tensor map with a byte stride",
                    kstub_max(stride, layer_stride), max_stride);
  if (call->status != KILN_SUCCESS || (call->is_long && !call->is_checked))
    return map;
  result = kstub_driver.cuTensorMapEncodeTiled(
      map, type, layers ? 3 : 2, (void *)(uintptr_t)address, extents, strides,
      box, steps, 0, swizzle, promotion, 0);
  if (result != 0)
    call->status = kstub_driver_failed(KILN_ERROR_DRIVER, call->who,
                                       "cuTensorMapEncodeTiled", result);
  return map;
}

KSTUB_OPTIONAL void kstub_pass_map(kstub_call *call, kstub_tensor_map *map) {
  call->parameters[call->parameter_count++] = map;
}

KSTUB_OPTIONAL void kstub_pass_address(kstub_call *call, uint64_t address) {
  int i = call->parameter_count++;
  call->values[i].wide = address;
  call->parameters[i] = &call->values[i];
}

KSTUB_OPTIONAL void kstub_pass_i64(kstub_call *call, int64_t value) {
  kstub_pass_address(call, (uint64_t)value);
}

KSTUB_OPTIONAL void kstub_pass_i32(kstub_call *call, int64_t value) {
  int i = call->parameter_count++;
  if (value < INT32_MIN || value > INT32_MAX)
    kstub_too_large(call, "a 32-bit size", value, INT32_MAX);
  call->values[i].narrow = (int32_t)value;
  call->parameters[i] = &call->values[i];
}

/* Plans a launch with the parameters that were passed since the last. */
KSTUB_OPTIONAL void kstub_add_launch(kstub_call *call, int kernel,
                                     int64_t blocks, int dependent) {
  unsigned cluster_size = call->target->kernels[kernel].cluster_size;
  if (blocks < 0 || blocks > INT32_MAX) {
    kstub_too_large(call, "a grid", blocks, INT32_MAX);
  } else if (cluster_size != 1 && (unsigned)blocks % cluster_size != 0) {
    if (call->status == KILN_SUCCESS)
      call->status = kstub_fail(KILN_ERROR_ARGUMENT, call->who,
                                "a grid of %u blocks does not divide into "
                                "clusters of %u",
                                (unsigned)blocks, cluster_size);
  } else if (blocks != 0 && !call->is_replaced) {
    kstub_step *step = &call->steps[call->step_count++];
    step->number = call->launch_count;
    step->absorbed = 0;
    step->kernel = kernel;
    step->blocks = (unsigned)blocks;
    step->dependent = dependent;
    step->first_parameter = call->first_parameter;
  }
  call->first_parameter = call->parameter_count;
  call->is_replaced = 0;
  ++call->launch_count;
}

/* The launch that was just planned takes the place and number of the next. */
KSTUB_OPTIONAL void kstub_replace_next(kstub_call *call) {
  call->is_replaced = 1;
  if (call->status == KILN_SUCCESS)
    ++call->steps[call->step_count - 1].number;
}

/* The launch that was just planned does the work of the `count` before it. Any
   of them in an earlier batch have been made, which does no harm. */
KSTUB_OPTIONAL void kstub_replace_previous(kstub_call *call, int count) {
  kstub_step own;
  if (call->status != KILN_SUCCESS)
    return;
  own = call->steps[--call->step_count];
  own.absorbed = count;
  while (call->step_count > 0 &&
         call->steps[call->step_count - 1].number >= own.number - count)
    --call->step_count;
  call->steps[call->step_count++] = own;
}
