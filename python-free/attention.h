/* Causal attention with grouped heads, on the CPU. An engine would call its own
   kernel here, and keep its cache on the GPU. */

#ifndef GENERATE_ATTENTION_H
#define GENERATE_ATTENTION_H

#include <stdint.h>

enum { QSize = HEADS * HEAD_SIZE, KvSize = KV_HEADS * HEAD_SIZE };

/* Replaces a token's `q` by what it attends to among `count` rows of keys and
   values. All are bf16. */
void attend(uint16_t *q, const uint16_t *keys, const uint16_t *values,
            long count);

#endif /* GENERATE_ATTENTION_H */
