#include "attention.h"

#include <math.h>
#include <string.h>

static float widen(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* To the nearest even. */
static uint16_t narrow(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

void attend(uint16_t *q, const uint16_t *keys, const uint16_t *values,
            long count) {
  for (int head = 0; head < HEADS; ++head, q += HEAD_SIZE) {
    long offset = head / (HEADS / KV_HEADS) * HEAD_SIZE;
    /* The softmax in one pass: the sums are relative to the largest score. */
    float largest = -INFINITY, total = 0, sums[HEAD_SIZE] = {0};
    for (long token = 0; token < count; ++token, offset += KvSize) {
      float score = 0;
      for (int i = 0; i < HEAD_SIZE; ++i)
        score += widen(q[i]) * widen(keys[offset + i]);
      score /= sqrtf(HEAD_SIZE);
      float decay = expf(largest - fmaxf(largest, score));
      largest = fmaxf(largest, score);
      float weight = expf(score - largest);
      total = total * decay + weight;
      for (int i = 0; i < HEAD_SIZE; ++i)
        sums[i] = sums[i] * decay + weight * widen(values[offset + i]);
    }
    for (int i = 0; i < HEAD_SIZE; ++i)
      q[i] = narrow(sums[i] / total);
  }
}
