/* What the stub refuses and what it asks of the driver, seen on the recorder.
   No address here is ever read. */

#include "all_plans.h"
#include "check.h"
#include "plans.h"
#include "probe.h"
#include "recorder.h"

#include <pthread.h>

#define AT(offset) ((float *)(uintptr_t)((UINT64_C(1) << 52) + (offset)))
#define X AT(0)
#define Y ((void *)AT(UINT64_C(1) << 49))
#define WORKSPACE AT(UINT64_C(1) << 50)

#define REFUSED(bundle, call, status, text)                                    \
  do {                                                                         \
    int before = recording()->launchCount;                                     \
    CHECK_STATUS(bundle, call, status, text);                                  \
    CHECK(recording()->launchCount == before);                                 \
  } while (0)
#define BAD_ARGUMENT(call, text) REFUSED(probe, call, KILN_ERROR_ARGUMENT, text)

static RecorderContext hopper = {1, 9, 0, 132};
static const kiln_launch none;

/* Forgets what this thread has recorded. */
static Recording *start(RecorderContext *context) {
  memset(recording(), 0, sizeof(Recording));
  recording()->current = context;
  return recording();
}

static void oldDriverIsNamedAndNotRemembered(void) {
  start(&hopper);
  CHECK(strcmp(probe_last_error(), "") == 0);
  recorderVersion = 11080;
  CHECK_STATUS(probe, probe_load(), KILN_ERROR_NO_DRIVER,
               "supports CUDA 11.8, but the kernels need CUDA 12.0");
  recorderVersion = 12030;
  CHECK_OK(probe, probe_load());
}

static void noRowsNeedNoDriver(void) {
  Recording *seen = start(NULL);
  CHECK_OK(probe, twice(NULL, NULL, NULL, 0, 0, 0));
  CHECK_OK(probe, chain(&none, NULL, NULL, 0));
  CHECK_OK(plans, steps(&none, NULL, NULL, 0, 0));
  CHECK(seen->calls == 0);
  /* A result that is not empty is still written. */
  seen = start(&hopper);
  CHECK_OK(probe, facts(NULL, NULL, Y, 0));
  CHECK(seen->launchCount == 1);
}

static void badArguments(void) {
  void *buffers[] = {X, Y};
  kiln_launch launch = none;
  start(&hopper);
  BAD_ARGUMENT(twice(NULL, NULL, Y, 4, 64, 64), "twice: 'x' is null");
  BAD_ARGUMENT(twice(NULL, X, NULL, 4, 64, 64), "'y' is null");
  BAD_ARGUMENT(twice(NULL, AT(4), Y, 4, 64, 64), "aligned to 16 bytes");
  BAD_ARGUMENT(facts(NULL, AT(2), Y, 4), "aligned to 4 bytes");
  CHECK_OK(probe, facts(NULL, AT(4), Y, 4));
  BAD_ARGUMENT(twice(NULL, X, Y, -1, 64, 64), "m is -1");
  BAD_ARGUMENT(twice(NULL, X, Y, INT64_MAX, 64, 64), "from 0 to 2^48");
  BAD_ARGUMENT(twice(NULL, X, Y, INT64_C(1) << 46, 64, 64), "more than 2^48");
  BAD_ARGUMENT(twice(NULL, X, Y, 4, INT64_MAX, 64), "more than 2^48");
  BAD_ARGUMENT(twice(NULL, X, Y, 4, 63, 64), "must be at least 64");
  BAD_ARGUMENT(twice(NULL, X, Y, 4, 64, INT64_MIN), "must be at least 64");
  BAD_ARGUMENT(twice(NULL, (float *)(UINTPTR_MAX - 255), Y, 4, 64, 64),
               "end of the address space");
  BAD_ARGUMENT(narrow(NULL, X, Y, 4, 24), "multiple of 16 bytes");
  BAD_ARGUMENT(twice_packed(NULL, NULL, NULL), "'buffers' is null");
  BAD_ARGUMENT(twice_packed(NULL, buffers, NULL), "'sizes' is null");
  launch.flags = 6;
  BAD_ARGUMENT(twice(&launch, X, Y, 4, 64, 64), "unknown bits 0x6");
  launch = none;
  launch.reserved[3] = 1;
  BAD_ARGUMENT(twice(&launch, X, Y, 4, 64, 64), "reserved");
}

static void limitsAreFoundBeforeTheFirstLaunch(void) {
  const int64_t tooMany = INT64_C(1) << 31;
  start(&hopper);
  CHECK_OK(probe, twice(NULL, X, Y, tooMany - 1, 64, 64));
  BAD_ARGUMENT(twice(NULL, X, Y, tooMany, 64, 64), "a grid of 2147483648");
  CHECK_OK(probe, narrow(NULL, X, Y, tooMany - 1, 32));
  BAD_ARGUMENT(narrow(NULL, X, Y, tooMany, 32), "a 32-bit size of 2147483648");
  REFUSED(plans, steps(NULL, X, Y, tooMany, 64), KILN_ERROR_ARGUMENT,
          "tensor map with an extent of 2147483648");
  REFUSED(plans, steps(NULL, X, Y, 100, INT64_C(1) << 39), KILN_ERROR_ARGUMENT,
          "tensor map with a byte stride");
}

static void inPlaceOnlyWhereDeclared(void) {
  start(&hopper);
  CHECK_OK(probe, twice(NULL, X, X, 4, 80, 80));
  CHECK_OK(probe, twice(NULL, X, X, 1, 80, 64));
  BAD_ARGUMENT(twice(NULL, X, X, 4, 80, 64), "same address and stride");
  BAD_ARGUMENT(twice(NULL, X, AT(256), 4, 64, 64), "same address and stride");
  BAD_ARGUMENT(narrow(NULL, X, (void *)X, 4, 32), "'out' overlaps 'w'");
  /* The halves of a joined buffer. */
  CHECK_OK(probe, twice(NULL, X, AT(256), 1000000, 128, 128));
}

/* Rows of 16 cells of 16 bytes, against a plain comparison of every pair. */
static void overlapIsExact(void) {
  int rows, xPitch, yPitch, shift, i, j, clear = 0;
  start(&hopper);
  for (rows = 1; rows <= 7; rows += 2)
    for (xPitch = 16; xPitch <= 70; xPitch += 3)
      for (yPitch = 16; yPitch <= 70; yPitch += 2)
        for (shift = -150; shift <= 150; ++shift) {
          int shared = 0;
          int same = shift == 0 && (xPitch == yPitch || rows == 1);
          for (i = 0; i < rows; ++i)
            for (j = 0; j < rows; ++j)
              shared |= abs(i * xPitch - (shift + j * yPitch)) < 16;
          CHECK((twice(NULL, X, AT(shift * 16), rows, xPitch * 4, yPitch * 4) ==
                 KILN_SUCCESS) == (!shared || same));
          clear += !shared && rows == 7 && abs(shift) < 64;
        }
  /* Interleaved buffers were among them. */
  CHECK(clear > 100);
}

static void workspace(void) {
  kiln_launch launch = none;
  int64_t m;
  start(&hopper);
  CHECK(twice_workspace_size(1000) == 0);
  CHECK(chain_workspace_size(0) == 0 && chain_workspace_size(-1) == 0);
  CHECK(chain_workspace_size(INT64_MAX) == SIZE_MAX);
  /* 768 bytes a row up to 16 rows, and 256 after that. */
  for (m = 1; m < 100; ++m)
    CHECK(chain_workspace_size(m) == (size_t)(m <= 16   ? 768 * m
                                              : m <= 48 ? 768 * 16
                                                        : 256 * m));

  REFUSED(probe, chain(&launch, X, Y, 2), KILN_ERROR_WORKSPACE, "is null");
  launch.workspace = WORKSPACE;
  launch.workspace_size = 1535;
  REFUSED(probe, chain(&launch, X, Y, 2), KILN_ERROR_WORKSPACE,
          "has 1535 bytes, but the call needs 1536");
  launch.workspace_size = 1536;
  CHECK_OK(probe, chain(&launch, X, Y, 2));
  launch.workspace = WORKSPACE + 32;
  REFUSED(probe, chain(&launch, X, Y, 2), KILN_ERROR_WORKSPACE,
          "aligned to 256");
  launch.workspace = AT(-1280);
  REFUSED(probe, chain(&launch, X, Y, 2), KILN_ERROR_WORKSPACE, "overlaps 'x'");
  launch.workspace = AT(-1536);
  CHECK_OK(probe, chain(&launch, X, Y, 2));
}

static void launchesAndTensorMaps(void) {
  kiln_launch launch = none;
  Recording *seen = start(&hopper);
  const RecordedLaunch *made = seen->launches;
  const RecordedMap *map = &made[2].map;
  CHECK_OK(plans, steps(NULL, X, Y, 99, 72));
  CHECK(seen->launchCount == 2 && seen->encodings == 0);
  CHECK(made[0].blocks == 24 && made[1].blocks == 132);
  CHECK(made[0].threads == 96 && made[0].sharedBytes == 4096);

  start(&hopper);
  launch.max_sms = 100;
  CHECK_OK(plans, steps(&launch, X, Y, 100, 72));
  CHECK(seen->launchCount == 3 && seen->encodings == 1);
  CHECK(made[1].blocks == 100);
  CHECK(map->address == (uintptr_t)X && map->stride == 144);
  CHECK(map->extents[0] == 64 && map->extents[1] == 100);
  CHECK(map->box[0] == 32 && map->box[1] == 8);
  /* BFLOAT16, SWIZZLE_64B and L2_256B. */
  CHECK(map->type == 9 && map->swizzle == 2 && map->promotion == 3);

  start(&hopper);
  launch.max_sms = UINT32_MAX;
  CHECK_OK(plans, steps(&launch, X, Y, 1, 72));
  CHECK(seen->launchCount == 1 && made[0].blocks == 132);
}

static void aLongCallIsCheckedWholeAndLaunchedInBatches(void) {
  Recording *seen = start(&hopper);
  int i;
  REFUSED(plans, batches(NULL, X, Y, INT64_C(1) << 31), KILN_ERROR_ARGUMENT,
          "a grid of");
  CHECK_OK(plans, batches(NULL, X, Y, 7));
  CHECK(seen->launchCount == 36 && seen->launches[35 % 8].blocks == 7);
  /* The last batch begins with launch 32. */
  for (i = 28; i < 35; ++i) {
    const RecordedLaunch *made = &seen->launches[i % 8];
    CHECK(made->dependent && made->map.address == (uintptr_t)(i % 2 ? Y : X));
  }
}

/* At random places, against a plain comparison of every pair. */
static void overlapAmongManyResults(void) {
  enum { Count = 7, Trials = 5000 };
  static const int lengths[Count] = {8, 1, 16, 2, 4, 1, 3};
  int trial, i, j, clear = 0;
  start(&hopper);
  for (trial = 0; trial < Trials; ++trial) {
    void *buffers[Count];
    int starts[Count], shared = 0;
    for (i = 0; i < Count; ++i) {
      starts[i] = rand() % 200;
      buffers[i] = X + starts[i];
      for (j = 0; j < i; ++j)
        shared |= starts[i] < starts[j] + lengths[j] &&
                  starts[j] < starts[i] + lengths[i];
    }
    CHECK((results_packed(NULL, buffers, NULL) == KILN_SUCCESS) == !shared);
    clear += !shared;
  }
  CHECK(clear > Trials / 10 && clear < Trials - Trials / 10);
}

/* One digit for each launch, 1 if it may start early. */
static int isDependent(RecorderContext *context, uint32_t flags, int64_t m,
                       const char *digits) {
  kiln_launch launch = none;
  Recording *seen = start(context);
  char found[8] = "";
  int i;
  launch.flags = flags;
  CHECK_OK(plans, steps(&launch, X, Y, m, 64));
  for (i = 0; i < seen->launchCount; ++i)
    found[i] = seen->launches[i].dependent ? '1' : '0';
  return strcmp(found, digits) == 0;
}

static void dependentLaunch(void) {
  RecorderContext ampere = {2, 8, 0, 108};
  CHECK(isDependent(&hopper, 0, 100, "010"));
  CHECK(isDependent(&hopper, KILN_DEPENDENT_LAUNCH, 100, "111"));
  /* The marked launch is the call's first here, and follows the caller's. */
  CHECK(isDependent(&hopper, 0, 1, "0"));
  CHECK(isDependent(&ampere, KILN_DEPENDENT_LAUNCH, 100, "000"));
}

static void arithmeticOfAPlan(void) {
  static const int64_t expected[2][8] = {{-1, -2, 1, 4, 1, 8000000000, 0, 10},
                                         {1, 0, 3, 3, 3, 8000000000, 1, 3}};
  int run, i;
  for (run = 0; run < 2; ++run) {
    Recording *seen = start(&hopper);
    CHECK_OK(plans, arithmetic(NULL, X, Y, run ? 13 : 3));
    for (i = 0; i < 8; ++i)
      CHECK(seen->launches[i].note == expected[run][i]);
  }
}

static void aPlanSeesAlignment(void) {
  int offset;
  for (offset = 0; offset <= 16; offset += 4) {
    Recording *seen = start(&hopper);
    CHECK_OK(plans, when_aligned(NULL, AT(offset), Y));
    CHECK(seen->launchCount == (offset % 16 == 0));
  }
}

/* Every context here has one address, as a new one may have an old one's. */
static const void *getImage(int major, int minor) {
  static RecorderContext context = {100, 0, 0, 1};
  Recording *seen = start(&context);
  ++context.id;
  context.major = major;
  context.minor = minor;
  return steps(NULL, X, Y, 1, 64) ? NULL : seen->launches[0].image;
}

static void theClosestTargetRuns(void) {
  const void *sm80 = getImage(8, 0), *sm86 = getImage(8, 6);
  CHECK(sm80 && sm86 && sm80 != sm86);
  CHECK(getImage(8, 9) == sm86);
  CHECK(getImage(9, 0) && getImage(9, 0) != sm86);
  CHECK(!getImage(9, 1) && !getImage(7, 5) && !getImage(12, 0));
  CHECK_STATUS(plans, plans_load(), KILN_ERROR_DEVICE,
               "is sm_120 (compute capability 12.0), but the kernels were "
               "compiled for sm_86, sm_90a, sm_80");
}

/* The bundle has more targets than four bits count, but none for 8.9.
   The second call finds its target remembered. */
static const void *getImageAmongAll(int major, int minor) {
  static RecorderContext context = {300, 0, 0, 1};
  Recording *seen = start(&context);
  ++context.id;
  context.major = major;
  context.minor = minor;
  if (all_steps(NULL, X, Y, 1, 64) || all_steps(NULL, X, Y, 1, 64))
    return NULL;
  CHECK(seen->launches[0].image == seen->launches[1].image);
  return seen->launches[0].image;
}

static void everyGpuGetsCodeThatRunsOnIt(void) {
  static const int known[] = {80, 86, 87, 88, 90, 100, 103, 110, 120, 121};
  const void *images[sizeof known / sizeof *known];
  size_t i, j;
  for (i = 0; i < sizeof known / sizeof *known; ++i) {
    images[i] = getImageAmongAll(known[i] / 10, known[i] % 10);
    CHECK(images[i]);
    for (j = 0; j < i; ++j)
      CHECK(images[i] != images[j]);
  }
  /* Not an embedded GPU's, and not that of one exact version. */
  CHECK(getImageAmongAll(8, 9) == getImageAmongAll(8, 6));
  CHECK(getImageAmongAll(10, 7) &&
        getImageAmongAll(10, 7) != getImageAmongAll(10, 3));
  CHECK(!getImageAmongAll(13, 0));
  CHECK_OK(all_plans, all_plans_unload());
}

static void aLaterGpuMayHaveLessSharedMemory(void) {
  RecorderContext context = {200, 8, 9, 1};
  int usual = recorderSharedBytes;
  start(&context);
  recorderSharedBytes = 65535;
  REFUSED(probe, facts(NULL, NULL, Y, 0), KILN_ERROR_DEVICE,
          "a kernel for sm_86 needs 65536 bytes of shared memory, but device 0 "
          "has 65535; add sm_89 to --target");
  recorderSharedBytes = 65536;
  CHECK_OK(probe, facts(NULL, NULL, Y, 0));
  recorderSharedBytes = usual;
}

/* The graphs of such a driver cannot hold one. */
static void noDependentLaunchBeforeCuda12Point3(void) {
  recorderVersion = 12020;
  CHECK(isDependent(&hopper, KILN_DEPENDENT_LAUNCH, 100, "000"));
}

static void theStreamGivesTheContext(void) {
  RecorderContext other = {3, 9, 0, 20};
  kiln_launch launch = none;
  Recording *seen = start(NULL);
  REFUSED(plans, steps(NULL, X, Y, 1, 64), KILN_ERROR_NO_CONTEXT,
          "no current CUDA context");
  launch.stream = (struct CUstream_st *)2;
  REFUSED(plans, steps(&launch, X, Y, 1, 64), KILN_ERROR_NO_CONTEXT, "");
  launch.stream = (struct CUstream_st *)&other;
  CHECK_OK(plans, steps(&launch, X, Y, 1, 64));
  CHECK(seen->launches[0].context == &other && seen->launches[0].blocks == 20);
  CHECK(seen->current == NULL);
  start(&hopper);
  REFUSED(plans, steps(&launch, X, Y, INT64_C(1) << 31, 64),
          KILN_ERROR_ARGUMENT, "");
  CHECK(seen->current == &hopper);
}

static void aWarmCallAsksLittleOfTheDriver(void) {
  Recording *seen = start(&hopper);
  CHECK_OK(probe, probe_load());
  start(&hopper);
  CHECK_OK(probe, twice(NULL, X, Y, 4, 64, 64));
  /* The context, its id, and the launch. */
  CHECK(seen->calls == 3);
}

enum { Threads = 16 };
static pthread_barrier_t barrier;

static void *makeFirstCall(void *context) {
  int i;
  start(context);
  pthread_barrier_wait(&barrier);
  CHECK(strcmp(probe_last_error(), "") == 0);
  for (i = 0; i < 50; ++i) {
    CHECK_OK(probe, twice(NULL, X, Y, 4, 64, 64));
    BAD_ARGUMENT(twice(NULL, NULL, Y, 4, 64, 64), "'x' is null");
  }
  return NULL;
}

static void threadsMakeTheFirstCallTogether(void) {
  static RecorderContext contexts[] = {{7, 9, 0, 132}, {8, 9, 0, 132}};
  pthread_t threads[Threads];
  int i;
  CHECK(pthread_barrier_init(&barrier, NULL, Threads) == 0);
  for (i = 0; i < Threads; ++i)
    CHECK(pthread_create(&threads[i], NULL, makeFirstCall, &contexts[i % 2]) ==
          0);
  for (i = 0; i < Threads; ++i)
    CHECK(pthread_join(threads[i], NULL) == 0);
  /* One image, and its two kernels in each context. */
  CHECK(recorderLibraries == 1 && recorderFunctionLoads == 4);
}

static void unloadingFreesEverything(void) {
  CHECK(recorderLibraries > 0);
  CHECK_OK(probe, probe_unload());
  CHECK_OK(plans, plans_unload());
  CHECK(recorderLibraries == 0);
  start(&hopper);
  CHECK_OK(probe, twice(NULL, X, Y, 4, 64, 64));
  CHECK(recorderLibraries == 1);
}

/* Two tests get a process of their own, in which nothing is loaded yet. */
int main(int argc, char **argv) {
  if (argc > 1) {
    if (strcmp(argv[1], "threads") == 0)
      RUN(threadsMakeTheFirstCallTogether);
    else
      RUN(noDependentLaunchBeforeCuda12Point3);
    return 0;
  }
  RUN(oldDriverIsNamedAndNotRemembered);
  RUN(noRowsNeedNoDriver);
  RUN(badArguments);
  RUN(limitsAreFoundBeforeTheFirstLaunch);
  RUN(inPlaceOnlyWhereDeclared);
  RUN(overlapIsExact);
  RUN(workspace);
  RUN(launchesAndTensorMaps);
  RUN(aLongCallIsCheckedWholeAndLaunchedInBatches);
  RUN(overlapAmongManyResults);
  RUN(dependentLaunch);
  RUN(arithmeticOfAPlan);
  RUN(aPlanSeesAlignment);
  RUN(theClosestTargetRuns);
  RUN(everyGpuGetsCodeThatRunsOnIt);
  RUN(aLaterGpuMayHaveLessSharedMemory);
  RUN(theStreamGivesTheContext);
  RUN(aWarmCallAsksLittleOfTheDriver);
  RUN(unloadingFreesEverything);
  return 0;
}
