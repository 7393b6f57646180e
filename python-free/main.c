/* Runs one layer's feed-forward block of a Llama-family checkpoint in a CUDA
   graph, checks the result, and prints the time. */

#include "checkpoint.h"
#include "driver.h"
#include "layer.h" /* kernel-compile writes this from layer.mlir. */
#include "reference.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* The rows that the CPU checks, spread from the first to the last. */
enum { CheckedRows = 16 };
/* Sums in another order move a few values by one step of bf16. */
static const double tolerance = 5e-3;

static long parseNumber(int option, long least) {
  char *end = NULL;
  long value = strtol(optarg, &end, 10);
  if (end == optarg || *end || value < least || value > 1 << 24)
    errx(1, "-%c takes a number from %ld to 2^24, not '%s'", option, least,
         optarg);
  return value;
}

static Weights readWeights(char *const *paths, int numPaths, long layer) {
  Weights weights;
  const struct {
    uint16_t **data;
    const char *name;
    size_t rows, columns;
  } tensors[] = {
      {&weights.norm, "post_attention_layernorm", 0, HIDDEN_SIZE},
      {&weights.gate, "mlp.gate_proj", INTERMEDIATE_SIZE, HIDDEN_SIZE},
      {&weights.up, "mlp.up_proj", INTERMEDIATE_SIZE, HIDDEN_SIZE},
      {&weights.down, "mlp.down_proj", HIDDEN_SIZE, INTERMEDIATE_SIZE}};
  for (size_t i = 0; i < sizeof tensors / sizeof *tensors; ++i) {
    char name[96];
    snprintf(name, sizeof name, "model.layers.%ld.%s.weight", layer,
             tensors[i].name);
    *tensors[i].data =
        readTensor(paths, numPaths, name, tensors[i].rows, tensors[i].columns);
  }
  return weights;
}

/* With NULL for `data`, only allocates. */
static void *toDevice(const void *data, size_t bytes) {
  void *address = NULL;
  if (bytes)
    CUDA(cuMemAlloc_v2(&address, bytes));
  if (data)
    CUDA(cuMemcpyHtoD_v2(address, data, bytes));
  return address;
}

/* Records one call of the block, ready to be replayed on `launch->stream`. */
static void *captureCall(const kiln_launch *launch, const Weights *weights,
                         const void *x, void *y, long rows) {
  size_t matrixBytes = sizeof(uint16_t) * HIDDEN_SIZE * INTERMEDIATE_SIZE;
  void *norm = toDevice(weights->norm, sizeof(uint16_t) * HIDDEN_SIZE);
  void *gate = toDevice(weights->gate, matrixBytes);
  void *up = toDevice(weights->up, matrixBytes);
  void *down = toDevice(weights->down, matrixBytes);

  void *graph = NULL, *ready = NULL;
  if (layer_load() != KILN_SUCCESS)
    errx(1, "%s", layer_last_error());
  CUDA(cuStreamBeginCapture_v2(launch->stream, 0));
  if (feed_forward(launch, x, norm, gate, up, down, y, rows) != KILN_SUCCESS)
    errx(1, "%s", layer_last_error());
  CUDA(cuStreamEndCapture(launch->stream, &graph));
  CUDA(cuGraphInstantiateWithFlags(&ready, graph, 0));
  return ready;
}

/* Microseconds a replay. */
static double replay(void *graph, struct CUstream_st *stream, long times) {
  struct timespec start, end;
  CUDA(cuCtxSynchronize());
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long i = 0; i < times; ++i)
    CUDA(cuGraphLaunch(graph, stream));
  CUDA(cuCtxSynchronize());
  clock_gettime(CLOCK_MONOTONIC, &end);
  return ((end.tv_sec - start.tv_sec) * 1e6 +
          (end.tv_nsec - start.tv_nsec) / 1e3) /
         times;
}

int main(int argc, char **argv) {
  long layer = 0, rows = 16, replays = 1000;
  int option;
  while ((option = getopt(argc, argv, "l:m:n:")) != -1 && option != '?')
    *(option == 'l'   ? &layer
      : option == 'm' ? &rows
                      : &replays) = parseNumber(option, option != 'l');
  if (option == '?' || optind == argc)
    errx(1, "usage: feed-forward [-l LAYER] [-m ROWS] [-n REPLAYS] "
            "FILE.safetensors...");
  Weights weights = readWeights(argv + optind, argc - optind, layer);

  size_t count = (size_t)rows * HIDDEN_SIZE, bytes = count * sizeof(uint16_t);
  uint16_t *x = malloc(bytes), *y = malloc(bytes);
  if (!x || !y)
    err(1, "%ld rows", rows);
  for (size_t i = 0; i < count; ++i)
    x[i] = toBf16(2 * drand48() - 1);

  const char *card = openDevice();
  kiln_launch launch = {0};
  CUDA(cuStreamCreate(&launch.stream, 0));
  launch.workspace_size = feed_forward_workspace_size(rows);
  launch.workspace = toDevice(NULL, launch.workspace_size);
  void *result = toDevice(NULL, bytes);
  void *graph =
      captureCall(&launch, &weights, toDevice(x, bytes), result, rows);
  replay(graph, launch.stream, 1);
  double microseconds = replay(graph, launch.stream, replays);
  CUDA(cuMemcpyDtoH_v2(y, result, bytes));

  long checked = rows < CheckedRows ? rows : CheckedRows;
  double worst = 0;
  for (long i = 0; i < checked; ++i) {
    long row = i ? (rows - 1) * i / (checked - 1) : 0;
    double error =
        getRowError(&weights, x + row * HIDDEN_SIZE, y + row * HIDDEN_SIZE);
    if (!(error <= tolerance))
      errx(1, "row %ld is off by %.1e, and %.0e is allowed", row, error,
           tolerance);
    worst = error > worst ? error : worst;
  }
  printf("layer %ld, %ld rows, on %s: %.1f us a replay\n", layer, rows, card,
         microseconds);
  printf("%ld rows agree with the CPU, the worst to %.1e\n", checked, worst);

  free(x);
  free(y);
  free(weights.norm);
  free(weights.gate);
  free(weights.up);
  free(weights.down);
  return 0;
}
