#include "consumers.h"
#include "compiled_consumers.h"
#include "device.h"
#include "late.h"
#include "probe.h"

/* An arena is what the producer copies. It has a slot for each buffer of a
   call, with room to shift it. */
enum { Words = 16384, Bytes = 4 * Words, SlotBytes = 8192 + 256 };
enum { ResultBytes = 16 * 64 * 2, MostBuffers = 5, Consumers = 5 };

static const struct {
  kiln_status (*call)(const kiln_launch *, void *const *, const int64_t *);
  int arguments;
  /* The bytes to which each buffer must be aligned. */
  int alignments[MostBuffers];
} consumers[Consumers] = {{compiled_weighted_norm_packed, 2, {2, 2, 2}},
                          {compiled_mlp_packed, 4, {16, 16, 16, 16, 16}},
                          {compiled_linear_packed, 4, {16, 4, 16, 4, 16}},
                          {compiled_rescale_packed, 2, {1, 4, 2}},
                          {compiled_norm_linear_packed, 3, {2, 2, 16, 16}}};

/* Every byte is from 0x38 to 0x3F, so all types read a number near 1. */
static void fillBytes(void *device, size_t count, unsigned seed) {
  unsigned char *host = malloc(count);
  size_t i;
  for (i = 0; i < count; ++i) {
    seed = seed * 1103515245u + 12345u;
    host[i] = (unsigned char)(0x38 + (seed >> 29));
  }
  CU(cuMemcpyHtoD_v2(device, host, count));
  CU(cuCtxSynchronize());
  free(host);
}

static int sameBytes(const void *a, const void *b, size_t count) {
  float *first = download(a, count / 4), *second = download(b, count / 4);
  int same = memcmp(first, second, count) == 0;
  free(first);
  free(second);
  return same;
}

static char *getSlot(void *arena, int number) {
  return (char *)arena + (size_t)number * SlotBytes;
}

/* The arguments lie in `inputs`, and the result and the workspace in `outputs`.
   Buffer number `shifted` begins `shift` bytes into its slot. */
static kiln_status consume(int consumer, kiln_launch launch, void *inputs,
                           void *outputs, int shifted, int shift) {
  int arguments = consumers[consumer].arguments, i;
  void *buffers[MostBuffers];
  for (i = 0; i <= arguments; ++i)
    buffers[i] = (i < arguments ? getSlot(inputs, i) : getSlot(outputs, 0)) +
                 (i == shifted ? shift : 0);
  launch.workspace = getSlot(outputs, 1);
  launch.workspace_size = Bytes - SlotBytes;
  return consumers[consumer].call(&launch, buffers, NULL);
}

void aConsumerWaitsForALateProducer(void) {
  kiln_launch plain = {NULL, NULL, 0, 0, 0, {0, 0, 0, 0}}, early;
  float *late = allocate(Words), *inputs = allocate(Words);
  float *outputs = allocate(Words), *expected = allocate(Words);
  float *before = allocate(Words), *seen = allocate(Words);
  int consumer;
  CU(cuStreamCreate(&plain.stream, 1));
  early = plain;
  early.flags = KILN_DEPENDENT_LAUNCH;
  CHECK_OK(late, late_load());
  fillBytes(late, Bytes, 1);
  fillBytes(before, Bytes, 2);
  for (consumer = 0; consumer < Consumers; ++consumer) {
    CHECK_OK(compiled_consumers,
             consume(consumer, plain, late, expected, 0, 0));
    fillBytes(inputs, Bytes, 3);
    CHECK_OK(compiled_consumers,
             consume(consumer, plain, inputs, outputs, 0, 0));
    CHECK(!sameBytes(outputs, expected, ResultBytes));

    fillBytes(outputs, Bytes, 2);
    CHECK_OK(late, copy_late(&plain, late, outputs, inputs, seen));
    CHECK_OK(compiled_consumers,
             consume(consumer, early, inputs, outputs, 0, 0));
    CHECK(sameBytes(outputs, expected, ResultBytes));
    CHECK(sameBytes(seen, before, Bytes));
  }
  CU(cuStreamDestroy_v2(plain.stream));
  CU(cuMemFree_v2(late) | cuMemFree_v2(inputs) | cuMemFree_v2(outputs));
  CU(cuMemFree_v2(expected) | cuMemFree_v2(before) | cuMemFree_v2(seen));
}

/* `twice` never waits. The simulator calls that a fault, which takes the
   context with it. A card is free to start it late, and then shows nothing. */
int theLateProducerCatchesAConsumerThatDoesNotWait(void) {
  kiln_launch launch = {NULL, NULL, 0, 0, 0, {0, 0, 0, 0}};
  void *previous = NULL, *context = NULL;
  float *late, *inputs, *outputs, *seen;
  int caught;
  CU(cuCtxGetCurrent(&previous));
  CU(cuCtxCreate_v2(&context, 0, 0));
  CU(cuStreamCreate(&launch.stream, 1));
  CU(late_load() | probe_load());
  late = allocate(Words), inputs = allocate(Words);
  outputs = allocate(Words), seen = allocate(Words);
  fill(late, Words, 1);
  fill(inputs, Words, 2);
  CHECK_OK(late, copy_late(&launch, late, late, inputs, seen));
  launch.flags = KILN_DEPENDENT_LAUNCH;
  caught = twice(&launch, inputs, outputs, 1, 64, 64) != KILN_SUCCESS ||
           cuCtxSynchronize() != 0 || !holds(outputs, 64, 1, 2);
  CU(cuCtxDestroy_v2(context));
  CU(cuCtxSetCurrent(previous));
  return caught;
}

void everyBufferWorksAtItsAlignment(void) {
  const kiln_launch launch = {NULL, NULL, 0, 0, 0, {0, 0, 0, 0}};
  float *inputs = allocate(Words), *outputs = allocate(Words);
  float *expected = allocate(Words);
  int consumer, buffer, shift, i;
  for (consumer = 0; consumer < Consumers; ++consumer) {
    int arguments = consumers[consumer].arguments;
    for (i = 0; i < arguments; ++i)
      fillBytes(getSlot(inputs, i), 8192, i);
    CHECK_OK(compiled_consumers,
             consume(consumer, launch, inputs, expected, 0, 0));
    for (buffer = 0; buffer <= arguments; ++buffer) {
      int isResult = buffer == arguments;
      for (shift = 1; shift <= 16; shift *= 2) {
        kiln_status status;
        fillBytes(outputs, SlotBytes, 9);
        if (!isResult)
          fillBytes(getSlot(inputs, buffer) + shift, 8192, buffer);
        status = consume(consumer, launch, inputs, outputs, buffer, shift);
        if (shift < consumers[consumer].alignments[buffer])
          CHECK(status == KILN_ERROR_ARGUMENT);
        else
          CHECK(status == KILN_SUCCESS &&
                sameBytes(getSlot(outputs, 0) + (isResult ? shift : 0),
                          expected, ResultBytes));
      }
      if (!isResult)
        fillBytes(getSlot(inputs, buffer), 8192, buffer);
    }
  }
  CU(cuMemFree_v2(inputs) | cuMemFree_v2(outputs) | cuMemFree_v2(expected));
}

/* The second half begins at an odd element, and so does every other row. */
void theHalvesOfAJoinedBufferNeedNoCopy(void) {
  enum { Rows = 3, Width = 1024, RowBytes = 2 * Width, Stride = 2 * Width + 1 };
  char *joined = (char *)allocate(Words), *apart = (char *)allocate(Words);
  char *up = joined + RowBytes + 2;
  float *outputs = allocate(Words), *expected = allocate(Words);
  int row;
  for (row = 0; row < Rows; ++row) {
    fillBytes(joined + row * 2 * Stride, RowBytes, row);
    fillBytes(up + row * 2 * Stride, RowBytes, Rows + row);
  }
  for (row = 0; row < 2 * Rows; ++row)
    fillBytes(apart + row * RowBytes, RowBytes, row);
  CHECK_OK(compiled_consumers,
           compiled_halves(NULL, apart, apart + Rows * RowBytes, expected, Rows,
                           Width, Width));
  CHECK_OK(compiled_consumers,
           compiled_halves(NULL, joined, up, outputs, Rows, Stride, Stride));
  CHECK(sameBytes(outputs, expected, Rows * RowBytes));
  CU(cuMemFree_v2(joined) | cuMemFree_v2(apart));
  CU(cuMemFree_v2(outputs) | cuMemFree_v2(expected));
}
