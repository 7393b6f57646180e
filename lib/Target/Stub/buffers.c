/*--- Sizes, alignment and overlap of buffers -------------------------------*/

/* Bounds m and each buffer's bytes: far above any GPU's memory, and so far
   below 2^63 that the arithmetic of a launch cannot overflow. */
#define KSTUB_MAX_SIZE (INT64_C(1) << 48)
#define KSTUB_WORKSPACE_ALIGNMENT 256

enum { KSTUB_STATIC, KSTUB_LINES, KSTUB_LENGTH };

/* A buffer as the program declares it. In memory every tensor is some lines
   (rows, or columns if column-major) of adjacent elements. */
typedef struct {
  const char *name;
  int64_t element_bits;
  int64_t lines, length;
  /* Which of the two is multiplied by ceil(m / divisor). */
  int dynamic;
  int64_t divisor;
  int64_t pad;
  int strided;
  /* The lines, with their padding, fill whole groups of this many. */
  int64_t line_group;
  uint64_t align, leading_align;
  /* The number of the argument whose place a result may take, or of the earlier
     workspace buffer whose place a later one takes; else -1. */
  int overwrites;
  /* A workspace buffer takes room only for m in this range. */
  int64_t min_m, max_m;
} kstub_buffer;

/* A buffer in one call. */
typedef struct {
  uint64_t address;
  /* In elements. */
  int64_t leading;
  /* In bytes: of one line, from one line to the next, and from the first
     element to the end of the last. `span` is 0 for an empty buffer. */
  uint64_t width, pitch, span;
} kstub_view;

KSTUB_OPTIONAL int64_t kstub_ceil_div(int64_t a, int64_t b) {
  return a / b + (a % b != 0 && (a < 0) == (b < 0));
}

static int kstub_multiply(int64_t a, int64_t b, int64_t *product) {
  return !__builtin_mul_overflow(a, b, product) && *product <= KSTUB_MAX_SIZE;
}

/* Fills in all but the address; `stride` counts only for a strided buffer.
   Returns 0 if the buffer is too large. */
static int kstub_measure(const kstub_buffer *buffer, int64_t m, int64_t stride,
                         kstub_view *view) {
  int64_t lines = buffer->lines, length = buffer->length, pitch, skipped;
  if (buffer->dynamic != KSTUB_STATIC) {
    int64_t *scaled = buffer->dynamic == KSTUB_LINES ? &lines : &length;
    int64_t size, n = m;
    if (buffer->divisor != 1)
      n = kstub_ceil_div(m, buffer->divisor);
    if (!kstub_multiply(*scaled, n, &size))
      return 0;
    *scaled = size;
  }
  /* The last byte of a line is its own. */
  if (buffer->element_bits == 4)
    length += length % 2;
  if (buffer->line_group != 1) {
    lines = kstub_ceil_div(lines, buffer->line_group) * buffer->line_group;
    length = kstub_ceil_div(length, buffer->pad) * buffer->pad;
  }
  view->leading = buffer->strided ? stride : length;
  if (!buffer->strided && buffer->pad != 1)
    view->leading = kstub_ceil_div(length, buffer->pad) * buffer->pad;
  view->width = view->pitch = view->span = 0;
  if (lines == 0 || length == 0)
    return 1;
  if (view->leading > KSTUB_MAX_SIZE)
    return 0;
  pitch = view->leading < 0 ? 0 : view->leading * buffer->element_bits / 8;
  if (pitch > KSTUB_MAX_SIZE || !kstub_multiply(pitch, lines - 1, &skipped))
    return 0;
  view->width = (uint64_t)length * (uint64_t)buffer->element_bits / 8;
  view->pitch = (uint64_t)pitch;
  view->span = (uint64_t)skipped + view->width;
  return 1;
}

static kiln_status kstub_check_buffer(const char *who,
                                      const kstub_buffer *buffer,
                                      const kstub_view *view) {
  if (view->span == 0)
    return KILN_SUCCESS;
  if (view->address == 0)
    return kstub_fail(KILN_ERROR_ARGUMENT, who, "'%s' is null", buffer->name);
  if (view->address & (buffer->align - 1))
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "'%s' is at 0x%llx, but must be aligned to %d bytes",
                      buffer->name, (unsigned long long)view->address,
                      (int)buffer->align);
  if (view->address + view->span < view->address)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "'%s' runs past the end of the address space",
                      buffer->name);
  if (view->pitch < view->width)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "the stride of '%s' is %lld elements, but must be at "
                      "least %lld",
                      buffer->name, (long long)view->leading,
                      (long long)view->width * 8 / buffer->element_bits);
  if (buffer->strided && buffer->pad != 1 && view->leading % buffer->pad != 0)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "the stride of '%s' is %lld elements, but must be a "
                      "multiple of %lld",
                      buffer->name, (long long)view->leading,
                      (long long)buffer->pad);
  if (view->pitch & (buffer->leading_align - 1))
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "the %s of '%s' is %lld elements (%llu bytes), but a "
                      "product needs a multiple of %d bytes",
                      buffer->strided ? "stride" : "leading dimension",
                      buffer->name, (long long)view->leading,
                      (unsigned long long)view->pitch,
                      (int)buffer->leading_align);
  return KILN_SUCCESS;
}

/* Whether two buffers share a byte. Their spans may cross without that, as
   those of the halves of a joined buffer do. */
static int kstub_overlap(const kstub_view *a, const kstub_view *b) {
  uint64_t a_end = a->address + a->span, b_end = b->address + b->span;
  /* Lines with no gaps between them count as one. */
  uint64_t width = a->pitch == a->width ? a->span : a->width;
  uint64_t line = a->address, first_phase, phase;
  if (!a->span || !b->span || a_end <= b->address || b_end <= a->address)
    return 0;
  /* Skip the lines of a that end before b starts. */
  if (line + width <= b->address)
    line += ((b->address - line - width) / a->pitch + 1) * a->pitch;
  if (line < b->address)
    return 1;
  /* A line inside b's span is clear only if it lies in one of b's gaps. That
     depends on its phase alone, and phases repeat: at once for equal pitches.
   */
  first_phase = phase = (line - b->address) % b->pitch;
  while (line < b_end) {
    if (phase < b->width || phase + width > b->pitch)
      return 1;
    if (a_end - line == width)
      break;
    line += a->pitch;
    phase = (phase + a->pitch) % b->pitch;
    if (phase == first_phase)
      break;
  }
  return 0;
}

/* Whether the two have every element in the same place. */
static int kstub_coincide(const kstub_view *a, const kstub_view *b) {
  return a->address == b->address && a->width == b->width &&
         a->span == b->span && (a->pitch == b->pitch || a->span == a->width);
}

/* Places the workspace buffers that m needs one after another from `base`, and
   returns their bytes, or UINT64_MAX if too many. `views` may be null. */
static uint64_t kstub_lay_out(const kstub_buffer *buffers, int count, int64_t m,
                              uint64_t base, kstub_view *views) {
  uint64_t used = 0;
  int i;
  for (i = 0; i < count; ++i) {
    kstub_view view = {0, 0, 0, 0, 0};
    if (buffers[i].overwrites >= 0) {
      if (views)
        view = views[buffers[i].overwrites];
    } else if (m >= buffers[i].min_m && m <= buffers[i].max_m) {
      if (!kstub_measure(&buffers[i], m, 0, &view))
        return UINT64_MAX;
      view.address = base + used;
      /* The last line gets its padding too. */
      used += view.span - view.width + view.pitch;
      used += -used % KSTUB_WORKSPACE_ALIGNMENT;
      if (used > (uint64_t)KSTUB_MAX_SIZE)
        return UINT64_MAX;
    }
    if (views)
      views[i] = view;
  }
  return used;
}

/* The most that any size up to m needs. The need grows with m, but for where a
   buffer's range ends. */
static uint64_t kstub_peak(const kstub_buffer *buffers, int count, int64_t m) {
  uint64_t peak = kstub_lay_out(buffers, count, m, 0, NULL);
  int64_t tried = m;
  int i;
  for (i = 0; i < count; ++i) {
    if (buffers[i].max_m < m && buffers[i].max_m != tried) {
      uint64_t bytes = kstub_lay_out(buffers, count, buffers[i].max_m, 0, NULL);
      peak = bytes > peak ? bytes : peak;
      tried = buffers[i].max_m;
    }
  }
  return peak;
}
