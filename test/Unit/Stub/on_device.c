/* Stubs that really launch: on the stand-in driver, or on a card. */

#include "consumers.h"
#include "device.h"
#include "narrow_norm.h"
#include "probe.h"
#include "wide_norm.h"

#include <math.h>
#include <pthread.h>

enum { Width = 64, Threads = 16, Skipped = 77 };
static const kiln_launch none;
static void *mainContext;
static pthread_barrier_t barrier;

typedef struct {
  kiln_launch launch;
  float *x, *y;
} Job;

/* Buffers for `rows` rows, and a stream, in the current context. */
static Job makeJob(int64_t rows) {
  Job job = {none, allocate(rows * Width), allocate(rows * Width)};
  job.launch.workspace_size = chain_workspace_size(rows);
  job.launch.workspace = allocate(job.launch.workspace_size / sizeof(float));
  CU(cuStreamCreate(&job.launch.stream, 1));
  fill(job.x, rows * Width, 1);
  return job;
}

static void freeJob(Job job) {
  CU(cuStreamDestroy_v2(job.launch.stream));
  CU(cuMemFree_v2(job.launch.workspace));
  CU(cuMemFree_v2(job.x));
  CU(cuMemFree_v2(job.y));
}

/* The thread has no context, so its stream must give one. */
static void *callOnce(void *argument) {
  Job *job = argument;
  pthread_barrier_wait(&barrier);
  CHECK_OK(probe, chain(&job->launch, job->x, job->y, 3));
  return NULL;
}

static void threadsMakeTheFirstCallTogether(void) {
  pthread_t threads[Threads];
  Job jobs[Threads];
  int i;
  CHECK(pthread_barrier_init(&barrier, NULL, Threads) == 0);
  for (i = 0; i < Threads; ++i) {
    jobs[i] = makeJob(3);
    CHECK(pthread_create(&threads[i], NULL, callOnce, &jobs[i]) == 0);
  }
  for (i = 0; i < Threads; ++i)
    CHECK(pthread_join(threads[i], NULL) == 0);
  for (i = 0; i < Threads; ++i) {
    CHECK(holds(jobs[i].y, 3 * Width, 1, 8));
    freeJob(jobs[i]);
  }
}

static void viewsAndInPlace(void) {
  float *joined = allocate(4 * 2 * Width), *host;
  int i;
  fill(joined, 4 * 2 * Width, 0);
  CHECK_OK(probe, twice(NULL, joined, joined + Width, 4, 2 * Width, 2 * Width));
  CHECK_OK(probe, twice(NULL, joined, joined, 4, 2 * Width, 2 * Width));
  host = download(joined, 4 * 2 * Width);
  for (i = 0; i < 4 * 2 * Width; ++i)
    CHECK(host[i] == 2 * (i - i / Width % 2 * Width));
  free(host);
  CU(cuMemFree_v2(joined));
}

static void parametersArrive(void) {
  void *out = allocate(4);
  float *scales = allocate(24);
  kiln_launch launch = none;
  int64_t seen[2];
  int sms = 0;
  CU(cuDeviceGetAttribute(&sms, 16, 0));
  CHECK_OK(probe, facts(&launch, scales, out, 640));
  CU(cuMemcpyDtoH_v2(seen, out, sizeof seen));
  CHECK(seen[0] == 8 && seen[1] == sms);
  launch.max_sms = 2;
  CHECK_OK(probe, facts(&launch, NULL, out, 0));
  CU(cuMemcpyDtoH_v2(seen, out, sizeof seen));
  CHECK(seen[0] == 0 && seen[1] == 2);
  CU(cuMemFree_v2(out));
  CU(cuMemFree_v2(scales));
}

/* In the strictest mode, in which any thread's synchronising call fails. */
static void *capture(const Job *job, int64_t rows) {
  void *graph = NULL, *exec = NULL;
  CU(cuStreamBeginCapture_v2(job->launch.stream, 0));
  CHECK_OK(probe, chain(&job->launch, job->x, job->y, rows));
  CU(cuStreamEndCapture(job->launch.stream, &graph));
  CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
  CU(cuGraphDestroy(graph));
  return exec;
}

static void aGraphReadsNewInputs(void) {
  Job warm = makeJob(8), job = makeJob(8);
  void *exec;
  CHECK_OK(probe, chain(&warm.launch, warm.x, warm.y, 8));
  exec = capture(&job, 8);
  fill(job.x, 8 * Width, 7);
  CU(cuGraphLaunch(exec, warm.launch.stream));
  CHECK(holds(job.y, 8 * Width, 7, 8));
  CU(cuGraphExecDestroy(exec));
  freeJob(warm);
  freeJob(job);
}

static void theFirstCallMayBeCaptured(void) {
  Job job = makeJob(8);
  void *exec;
  CHECK_OK(probe, probe_unload());
  exec = capture(&job, 8);
  CU(cuGraphLaunch(exec, job.launch.stream));
  CHECK(holds(job.y, 8 * Width, 1, 8));
  CU(cuGraphExecDestroy(exec));
  freeJob(job);
}

static void aGraphOutlivesALargerCall(void) {
  Job job = makeJob(8192);
  void *exec = capture(&job, 8);
  int replay;
  CHECK_OK(probe, chain(&job.launch, job.x, job.y, 8192));
  CHECK(holds(job.y, 8192 * Width, 1, 4));
  for (replay = 0; replay < 2; ++replay) {
    CU(cuMemsetD8_v2(job.launch.workspace, 0xFF, job.launch.workspace_size));
    fill(job.y, 8 * Width, -1);
    CU(cuGraphLaunch(exec, job.launch.stream));
    CHECK(holds(job.y, 8 * Width, 1, 8));
  }
  CU(cuGraphExecDestroy(exec));
  freeJob(job);
}

/* Each new context may get the address of the one before it. */
static void otherContextsAndDevices(void) {
  int devices = 0, round;
  CU(cuDeviceGetCount(&devices));
  for (round = 0; round < 3; ++round) {
    void *context = NULL, *current = NULL;
    Job job;
    CU(cuCtxCreate_v2(&context, 0, round % devices));
    job = makeJob(20);
    CU(cuCtxSetCurrent(mainContext));
    CHECK_OK(probe, chain(&job.launch, job.x, job.y, 20));
    CU(cuCtxGetCurrent(&current));
    CHECK(current == mainContext);
    CU(cuCtxSetCurrent(context));
    CHECK(holds(job.y, 20 * Width, 1, 4));
    /* This kernel needs its limit on shared memory raised on each device. */
    CHECK_OK(probe, facts(NULL, NULL, (void *)job.y, 0));
    CU(cuCtxSynchronize());
    freeJob(job);
    CU(cuCtxDestroy_v2(context));
    CU(cuCtxSetCurrent(mainContext));
    viewsAndInPlace();
  }
}

/* With the primary context current, then the green one, then none. The first
   call loads the kernels. */
static void aStreamOfAGreenContext(void) {
  void *currents[] = {NULL, NULL, NULL};
  void *description = NULL, *green = NULL, *after = NULL;
  struct CUstream_st *plain;
  DeviceResource all, part;
  unsigned groups = 1;
  Job job;
  int i;
  CU(cuDevicePrimaryCtxRetain(&currents[0], 0));
  CU(cuCtxSetCurrent(currents[0]));
  job = makeJob(20);
  plain = job.launch.stream;
  CU(cuDeviceGetDevResource(0, &all, 1 /* SMs */));
  CU(cuDevSmResourceSplitByCount(&part, &groups, &all, NULL, 0, 2));
  CU(cuDevResourceGenerateDesc(&description, &part, 1));
  CU(cuGreenCtxCreate(&green, description, 0, 1 /* with a default stream */));
  CU(cuCtxFromGreenCtx(&currents[1], green));
  CU(cuGreenCtxStreamCreate(&job.launch.stream, green, 1, 0));
  CHECK_OK(probe, probe_unload());
  for (i = 0; i < 3; ++i) {
    fill(job.x, 20 * Width, (float)i);
    CU(cuCtxSetCurrent(currents[i]));
    CHECK_OK(probe, chain(&job.launch, job.x, job.y, 20));
    CU(cuCtxGetCurrent(&after));
    CHECK(after == currents[i]);
    CU(cuCtxSetCurrent(currents[0]));
    CU(cuStreamSynchronize(job.launch.stream));
    CHECK(holds(job.y, 20 * Width, (float)i, 4));
  }
  CU(cuStreamDestroy_v2(job.launch.stream));
  CU(cuGreenCtxDestroy(green));
  job.launch.stream = plain;
  freeJob(job);
  CU(cuCtxSetCurrent(mainContext));
  CU(cuDevicePrimaryCtxRelease_v2(0));
}

/* Whether y is the norm of what `fill` writes from 1. */
static int isNormalised(const float *y, int rows, int width) {
  float *host = download(y, (size_t)rows * width);
  int right = 1, row, i;
  for (row = 0; row < rows; ++row) {
    double squares = 0;
    for (i = row * width; i < (row + 1) * width; ++i)
      squares += pow(1 + i % 1000, 2);
    for (i = row * width; i < (row + 1) * width; ++i)
      right &= fabs(host[i] - (1 + i % 1000) / sqrt(squares / width)) < 1e-5;
  }
  free(host);
  return right;
}

static void twoWidthsInBothLoadOrders(void) {
  Job job = makeJob(12);
  int order;
  for (order = 0; order < 2; ++order) {
    CU(order ? wide_norm_load() : narrow_norm_load());
    CU(order ? narrow_norm_load() : wide_norm_load());
    CHECK_OK(narrow_norm, narrow_norm(&job.launch, job.x, job.y, 3));
    CHECK(isNormalised(job.y, 3, 64));
    CHECK_OK(wide_norm, wide_norm(&job.launch, job.x, job.y, 3));
    CHECK(isNormalised(job.y, 3, 256));
    CU(narrow_norm_unload());
    CU(wide_norm_unload());
  }
  freeJob(job);
}

int main(void) {
  int devices = 0, major = 0;
  if (cuInit(0) != 0 || cuDeviceGetCount(&devices) != 0 || devices == 0) {
    puts("skipped: there is no GPU");
    return Skipped;
  }
  CU(cuCtxCreate_v2(&mainContext, 0, 0));
  RUN(threadsMakeTheFirstCallTogether);
  RUN(viewsAndInPlace);
  RUN(parametersArrive);
  RUN(aGraphReadsNewInputs);
  RUN(theFirstCallMayBeCaptured);
  RUN(aGraphOutlivesALargerCall);
  RUN(otherContextsAndDevices);
  if (cuGreenCtxStreamCreate)
    RUN(aStreamOfAGreenContext);
  else
    puts("note: the driver has no green contexts");
  RUN(twoWidthsInBothLoadOrders);
  CHECK_OK(narrow_norm, narrow_norm(NULL, NULL, NULL, 0));
  CU(cuDeviceGetAttribute(&major, 75, 0));
  if (major >= 9) {
    RUN(everyBufferWorksAtItsAlignment);
    RUN(theHalvesOfAJoinedBufferNeedNoCopy);
    RUN(aConsumerWaitsForALateProducer);
    puts(theLateProducerCatchesAConsumerThatDoesNotWait()
             ? "passed: theLateProducerCatchesAConsumerThatDoesNotWait"
             : "note: the GPU started no kernel early, so the test of the late "
               "producer shows nothing");
  }
  CHECK_OK(probe, probe_unload());
  CU(cuCtxDestroy_v2(mainContext));
  return 0;
}
