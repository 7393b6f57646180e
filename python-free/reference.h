/* layer.mlir on the CPU, to check the GPU's result. */

#ifndef FEED_FORWARD_REFERENCE_H
#define FEED_FORWARD_REFERENCE_H

#include <stdint.h>

/* All bf16. A matrix is [outputs, inputs], as in the checkpoint. */
typedef struct {
  uint16_t *norm, *gate, *up, *down;
} Weights;

uint16_t toBf16(double value);

/* The L2 error of one row `y`, as a share of what the block should add to `x`.
 */
double getRowError(const Weights *weights, const uint16_t *x,
                   const uint16_t *y);

#endif /* FEED_FORWARD_REFERENCE_H */
