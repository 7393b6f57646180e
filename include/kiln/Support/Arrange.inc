/*--- Arranging weights -----------------------------------------------------*/

/* This is C, which bundles and Kiln's own tools share. It produces version 1 of
   the arranged layouts, from lines that lie one after another and each start on
   a byte. */

/* A slab has this many lines, and lines of codes are padded to a multiple. */
#define KSTUB_SLAB 64

/* The types that are arranged, or bounded, in a way of their own. */
enum { KSTUB_OTHER_TYPE, KSTUB_E2M1, KSTUB_E8M0, KSTUB_BF16 };

typedef struct {
  /* Whether it is arranged_codes, and not arranged_scales. */
  int is_codes;
  int type;
  int64_t bits;
  /* One matrix for each expert. A line of `length` elements runs along K. */
  int64_t matrices, lines, length;
} kstub_weight;

static inline int64_t kstub_line_bytes(const kstub_weight *w) {
  return (w->length * w->bits + 7) / 8;
}

static inline int64_t kstub_whole_slabs(int64_t count) {
  return (count + KSTUB_SLAB - 1) / KSTUB_SLAB * KSTUB_SLAB;
}

static inline int64_t kstub_slab_bytes(const kstub_weight *w) {
  return KSTUB_SLAB * (w->is_codes ? kstub_whole_slabs(w->length) * w->bits / 8
                                   : kstub_line_bytes(w));
}

static inline int64_t kstub_arranged_bytes(const kstub_weight *w) {
  return w->matrices * kstub_whole_slabs(w->lines) / KSTUB_SLAB *
         kstub_slab_bytes(w);
}

/* The rule that the scales must keep, or null if there is none. */
static inline const char *kstub_scale_rule(const kstub_weight *w) {
  if (!w->is_codes && w->type == KSTUB_BF16)
    return "arranged scales of bf16 must be 0, NaN, or from 2^-110 to below "
           "2^11 in magnitude";
  if (!w->is_codes && w->type == KSTUB_E8M0)
    return "arranged scales of f8E8M0FNU must be from 2^-116 to 2^17, or "
           "2^-127 "
           "for a block of zeros";
  return NULL;
}

/* The number of the first element that breaks that rule, or -1. */
static inline int64_t kstub_find_refused(const kstub_weight *w,
                                         const uint8_t *plain) {
  int64_t i,
      count = kstub_scale_rule(w) ? w->matrices * w->lines * w->length : 0;
  for (i = 0; i < count; ++i) {
    if (w->type == KSTUB_BF16) {
      int magnitude = (plain[2 * i] | plain[2 * i + 1] << 8) & 0x7FFF;
      int exponent = (magnitude >> 7) - 127;
      if (magnitude && magnitude <= 0x7F80 &&
          (exponent < -110 || exponent >= 11))
        return i;
    } else if (plain[i] && (plain[i] < 127 - 116 || plain[i] > 127 + 17)) {
      return i;
    }
  }
  return -1;
}

/* A slab of the plain tensor. Beyond its lines and their ends, all is zero. */
typedef struct {
  const uint8_t *start;
  int64_t lines, line_bytes;
} kstub_slab;

static inline uint32_t kstub_slab_byte(const kstub_slab *slab, int64_t line,
                                       int64_t byte) {
  return line < slab->lines && byte < slab->line_bytes
             ? slab->start[line * slab->line_bytes + byte]
             : 0;
}

/* Where the two codes in `byte` go in a word, if they are its `i`th pair. */
static inline uint32_t kstub_place_pair(int type, uint32_t byte, int i) {
  uint32_t pair = (byte & 15) | (byte >> 4) << 16;
  uint32_t field = (pair << 12 | pair << 6) & 0x81C081C0U;
  if (type != KSTUB_E2M1)
    return pair << 4 * i;
  if (i < 2)
    return field >> (6 - 4 * i);
  if (i == 2)
    return field << 4 | field >> 28;
  return (field & 0x81808180U) | (field & 0x00400040U) << 8;
}

/* Chunks of 2048 bytes follow each other along K. Each has 16 bytes for each of
   128 threads, which hold four pairs of codes for each step of 16. */
static inline void kstub_arrange_codes(const kstub_weight *w,
                                       const kstub_slab *slab, uint8_t *to) {
  int64_t steps = 16 / w->bits, first, thread, step;
  int i;
  for (first = 0; first < kstub_whole_slabs(w->length); first += 16 * steps) {
    for (thread = 0; thread < 128; ++thread) {
      for (step = 0; step < steps; ++step) {
        uint32_t word = 0;
        for (i = 0; i < 4; ++i) {
          int64_t line = thread / 4 * 2 + i % 2;
          int64_t k = first + 16 * step + i / 2 * 8 + thread % 4 * 2;
          if (w->bits == 4) {
            word |= kstub_place_pair(w->type,
                                     kstub_slab_byte(slab, line, k / 2), i);
          } else {
            *to++ = (uint8_t)kstub_slab_byte(slab, line, k);
            *to++ = (uint8_t)kstub_slab_byte(slab, line, k + 1);
          }
        }
        for (i = 0; w->bits == 4 && i < 4; ++i)
          *to++ = (uint8_t)(word >> 8 * i);
      }
    }
  }
}

/* Each group has the elements of the slab's lines, one after another. */
static inline void kstub_arrange_scales(const kstub_weight *w,
                                        const kstub_slab *slab, uint8_t *to) {
  int64_t width = w->bits / 8, group, line, byte;
  for (group = 0; group < slab->line_bytes * 8 / w->bits; ++group) {
    int shift = (int)(group % 2 * 4);
    for (line = 0; line < KSTUB_SLAB; ++line) {
      for (byte = 0; byte < width; ++byte)
        *to++ = (uint8_t)kstub_slab_byte(slab, line, group * width + byte);
      if (w->bits == 4 && line % 2 == 0) {
        uint32_t low = kstub_slab_byte(slab, line, group / 2) >> shift & 15;
        uint32_t high =
            kstub_slab_byte(slab, line + 1, group / 2) >> shift & 15;
        *to++ = (uint8_t)(group < w->length ? low | high << 4 : 0);
      }
    }
  }
}

static inline void kstub_arrange(const kstub_weight *w, const uint8_t *plain,
                                 uint8_t *arranged) {
  int64_t matrix, line;
  for (matrix = 0; matrix < w->matrices; ++matrix) {
    for (line = 0; line < w->lines; line += KSTUB_SLAB) {
      kstub_slab slab;
      slab.line_bytes = kstub_line_bytes(w);
      slab.start = plain + (matrix * w->lines + line) * slab.line_bytes;
      slab.lines = w->lines - line;
      if (w->is_codes)
        kstub_arrange_codes(w, &slab, arranged);
      else
        kstub_arrange_scales(w, &slab, arranged);
      arranged += kstub_slab_bytes(w);
    }
  }
}
