/* The file that kernel-import --weights writes. */

#ifndef GENERATE_WEIGHTS_H
#define GENERATE_WEIGHTS_H

#include <stddef.h>

typedef struct {
  const char *path, *data;
  char *header;
  size_t dataSize;
} Weights;

/* These end the program with the reason if they fail. */

/* Refuses weights that were made for another program. */
Weights openWeights(const char *path);

int hasWeight(const Weights *weights, const char *name);

/* Copies a tensor to the GPU as it is. `name` may have a %d for the layer. */
void *loadWeight(const Weights *weights, const char *name, int layer);

/* A tensor's bytes in the file. */
const void *findWeight(const Weights *weights, const char *name, size_t *size);

#endif /* GENERATE_WEIGHTS_H */
