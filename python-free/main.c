/* Continues a list of tokens with a Llama model, greedily. Kiln's entries do
   all but attention. */

#include "attention.h"
#include "driver.h"
#include "model.h" /* kernel-compile writes this from the imported folder. */
#include "text.h"
#include "weights.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KILN(call)                                                             \
  ((call) == KILN_SUCCESS ? (void)0 : errx(1, "%s", model_last_error()))

enum { Bf16 = sizeof(uint16_t) };

typedef struct {
  /* On the GPU. */
  void *attentionNorm, *q, *k, *v, *o, *mlpNorm, *gate, *up, *down;
  /* The cache, on the host, with a row for each position. */
  uint16_t *keys, *values;
} Layer;

static Layer layers[LAYERS];
static void *rope, *lastNorm, *head;
static const uint16_t *embedding;

static kiln_launch launch;
/* On the GPU, with a row for each token of a step. */
static char *x, *middle, *q, *k, *v;
static int64_t *positions;
static float *scores;

static void *allocateOnHost(size_t size) {
  void *address = malloc(size);
  if (!address)
    err(1, "%zu bytes", size);
  return address;
}

static void loadModel(const Weights *file, long context) {
  for (int i = 0; i < LAYERS; ++i)
    layers[i] = (Layer){loadWeight(file, "layers.%d.qkv.norm", i),
                        loadWeight(file, "layers.%d.qkv.q_proj", i),
                        loadWeight(file, "layers.%d.qkv.k_proj", i),
                        loadWeight(file, "layers.%d.qkv.v_proj", i),
                        loadWeight(file, "layers.%d.attention_out.o_proj", i),
                        loadWeight(file, "layers.%d.mlp.norm", i),
                        loadWeight(file, "layers.%d.mlp.gate_proj", i),
                        loadWeight(file, "layers.%d.mlp.up_proj", i),
                        loadWeight(file, "layers.%d.mlp.down_proj", i),
                        allocateOnHost(context * KvSize * Bf16),
                        allocateOnHost(context * KvSize * Bf16)};
  rope = loadWeight(file, "rope", 0);
  lastNorm = loadWeight(file, "logits.norm", 0);
  head = loadWeight(
      file, hasWeight(file, "logits.head") ? "logits.head" : "embedding", 0);
  size_t size = 0;
  embedding = findWeight(file, "embedding", &size);
}

static void allocateBuffers(long rows) {
  x = allocate(rows * HIDDEN_SIZE * Bf16);
  middle = allocate(rows * HIDDEN_SIZE * Bf16);
  q = allocate(rows * QSize * Bf16);
  k = allocate(rows * KvSize * Bf16);
  v = allocate(rows * KvSize * Bf16);
  positions = allocate(rows * sizeof *positions);
  scores = allocate(VOCABULARY * sizeof *scores);
  /* Calls on one stream can share a workspace. */
  size_t sizes[] = {qkv_workspace_size(rows),
                    attention_out_workspace_size(rows),
                    mlp_workspace_size(rows), logits_workspace_size(1)};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i)
    if (sizes[i] > launch.workspace_size)
      launch.workspace_size = sizes[i];
  launch.workspace = allocate(launch.workspace_size);
}

/* Takes q, k and v of the tokens from position `first` on, and leaves the
   result in q. */
static void runAttention(Layer *layer, long first, long rows) {
  uint16_t *queries = allocateOnHost(rows * QSize * Bf16);
  CUDA(cuMemcpyDtoH_v2(queries, q, rows * QSize * Bf16));
  CUDA(cuMemcpyDtoH_v2(layer->keys + first * KvSize, k, rows * KvSize * Bf16));
  CUDA(
      cuMemcpyDtoH_v2(layer->values + first * KvSize, v, rows * KvSize * Bf16));
  for (long row = 0; row < rows; ++row)
    attend(queries + row * QSize, layer->keys, layer->values, first + row + 1);
  CUDA(cuMemcpyHtoD_v2(q, queries, rows * QSize * Bf16));
  free(queries);
}

/* Feeds tokens from position `first` on, and gives the likeliest next one. */
static long step(const long *tokens, long first, long rows) {
  for (long row = 0; row < rows; ++row) {
    int64_t position = first + row;
    CUDA(cuMemcpyHtoD_v2(positions + row, &position, sizeof position));
    CUDA(cuMemcpyHtoD_v2(x + row * HIDDEN_SIZE * Bf16,
                         embedding + tokens[row] * HIDDEN_SIZE,
                         HIDDEN_SIZE * Bf16));
  }
  for (Layer *layer = layers; layer < layers + LAYERS; ++layer) {
    KILN(qkv(&launch, x, positions, layer->attentionNorm, layer->q, layer->k,
             layer->v, rope, q, k, v, rows));
    runAttention(layer, first, rows);
    KILN(attention_out(&launch, x, q, layer->o, middle, rows));
    KILN(mlp(&launch, middle, layer->mlpNorm, layer->gate, layer->up,
             layer->down, x, rows));
  }
  KILN(logits(&launch, x + (rows - 1) * HIDDEN_SIZE * Bf16, lastNorm, head,
              scores, 1));

  static float all[VOCABULARY];
  CUDA(cuMemcpyDtoH_v2(all, scores, sizeof all));
  long best = 0;
  for (long token = 1; token < VOCABULARY; ++token)
    if (all[token] > all[best])
      best = token;
  return best;
}

static long parseNumber(const char *text, const char *what, long least,
                        long most) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  if (end == text || *end || value < least || value > most)
    errx(1, "%s is a number from %ld to %ld, and not '%s'", what, least, most,
         text);
  return value;
}

int main(int argc, char **argv) {
  long count = 16, last = -1;
  int option;
  while ((option = getopt(argc, argv, "e:n:v:")) != -1 && option != '?')
    if (option == 'e')
      last = parseNumber(optarg, "a token", 0, VOCABULARY - 1);
    else if (option == 'n')
      count = parseNumber(optarg, "-n", 1, POSITIONS);
    else
      readVocabulary(optarg);
  if (option == '?' || argc - optind < 2)
    errx(1, "usage: generate [-n TOKENS] [-e LAST_TOKEN] [-v vocab.json] "
            "weights.safetensors TOKEN...");
  Weights file = openWeights(argv[optind++]);
  long rows = argc - optind, *tokens = allocateOnHost(rows * sizeof *tokens);
  for (long row = 0; row < rows; ++row)
    tokens[row] = parseNumber(argv[optind + row], "a token", 0, VOCABULARY - 1);
  if (rows + count > POSITIONS)
    errx(1, "%ld tokens and %ld more are past the model's context of %d", rows,
         count, POSITIONS);

  fprintf(stderr, "on %s\n", openDevice());
  loadModel(&file, rows + count);
  allocateBuffers(rows);
  for (long first = 0; count > 0; --count, first += rows, rows = 1) {
    tokens[0] = step(tokens, first, rows);
    if (tokens[0] == last)
      break;
    printToken(tokens[0]);
  }
  printf("\n");
  free(tokens);
  return 0;
}
