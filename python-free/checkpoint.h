/* Reads bf16 tensors from safetensors files. */

#ifndef FEED_FORWARD_CHECKPOINT_H
#define FEED_FORWARD_CHECKPOINT_H

#include <stddef.h>
#include <stdint.h>

/* The tensor `name` of shape [rows, columns], or of shape [columns] if `rows`
   is 0, from the first of the files that has it. The caller frees it. Ends the
   program with the reason if there is no such tensor. */
uint16_t *readTensor(char *const *paths, int numPaths, const char *name,
                     size_t rows, size_t columns);

#endif /* FEED_FORWARD_CHECKPOINT_H */
