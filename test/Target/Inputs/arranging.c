/* Puts each element where the manual says, and compares that with the bundle's
   bytes. */

#include "arranging.h"

#include <stdio.h>
#include <string.h>

enum { K = 96, N = 70, GROUPS = 3, ROOM = 16384 };

static uint8_t plain[ROOM], arranged[ROOM], expected[ROOM];

static int get_bit(int bit) { return plain[bit / 8] >> bit % 8 & 1; }
static void set_bit(int bit, int value) {
  expected[bit / 8] |= (uint8_t)(value << bit % 8);
}

/* Of bit b of the code of pair i whose element is odd or not. */
static int place_in_word(int is_fp4, int i, int odd, int b) {
  int f = (b == 3 ? 15 : 6 + b) + 16 * odd;
  if (!is_fp4)
    return 4 * i + 16 * odd + b;
  return i == 0 ? f - 6 : i == 1 ? f - 2 : i == 2 ? (f + 4) % 32 : f + 8 * !b;
}

static void expect_codes(int bits, int is_fp4) {
  int n, k, b, per_chunk = 256 / bits;
  for (n = 0; n < N; ++n)
    for (k = 0; k < K; ++k) {
      int t = n % 64 / 2 * 4 + k % 8 / 2, i = k % 16 / 8 * 2 + n % 2;
      int chunk = n / 64 * (128 / per_chunk) + k / per_chunk;
      int step = (chunk * 2048 + t * 16) * 8 + k % per_chunk / 16 * 8 * bits;
      for (b = 0; b < bits; ++b)
        set_bit(step + (bits == 8 ? 16 * i + k % 2 * 8 + b
                                  : place_in_word(is_fp4, i, k % 2, b)),
                get_bit((n * K + k) * bits + b));
    }
}

static void expect_scales(int bits) {
  int n, g, b, groups = bits == 4 ? GROUPS + 1 : GROUPS;
  for (n = 0; n < N; ++n)
    for (g = 0; g < GROUPS; ++g)
      for (b = 0; b < bits; ++b)
        set_bit(((n / 64 * groups + g) * 64 + n % 64) * bits + b,
                get_bit((n * groups + g) * bits + b));
}

static kiln_status arrange(const char *name, size_t bytes) {
  return arranging_arrange("f", name, plain, bytes, arranged,
                           arranging_arranged_size("f", name));
}

static int count_differences(const char *name, size_t bytes) {
  size_t i;
  int count = 0;
  memset(arranged, 0xFF, ROOM);
  if (arrange(name, bytes) != KILN_SUCCESS)
    return ROOM;
  for (i = 0; i < ROOM; ++i)
    count += arranged[i] !=
             (i < arranging_arranged_size("f", name) ? expected[i] : 0xFF);
  memset(expected, 0, ROOM);
  return count;
}

static void report(kiln_status status) {
  printf("%d: %s\n", status, arranging_last_error());
}

int main(void) {
  unsigned i;
  int differences = 0;
  for (i = 0; i < ROOM; ++i)
    plain[i] = (uint8_t)(i * i * 2654435761U >> 24);
  expect_codes(4, 0);
  differences += count_differences("q", N * K / 2);
  expect_codes(4, 1);
  differences += count_differences("fp4", N * K / 2);
  expect_codes(8, 0);
  differences += count_differences("fp8", N * K);
  expect_scales(4);
  differences += count_differences("z", N * (GROUPS + 1) / 2);
  /* Such bytes are within the bounds of both types. */
  for (i = 0; i < ROOM; ++i)
    plain[i] = 16 + plain[i] % 48;
  expect_scales(16);
  differences += count_differences("s", N * GROUPS * 2);
  expect_scales(8);
  differences += count_differences("e", N * GROUPS);
  printf("%d bytes differ\n", differences);

  report(arrange("x", 0));
  report(arranging_arrange("f", "s", plain, 420, arranged, 420));
  report(arranging_arrange("f", "s", plain, 420, plain + 419, 768));
  plain[11] = 0x45;
  report(arrange("s", N * GROUPS * 2));
  plain[69 * GROUPS] = 127 + 18;
  report(arrange("e", N * GROUPS));
  return 0;
}
