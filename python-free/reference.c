#include "reference.h"

#include <math.h>
#include <string.h>

static double fromBf16(uint16_t code) {
  uint32_t bits = (uint32_t)code << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

uint16_t toBf16(double value) {
  float single = (float)value;
  uint32_t bits;
  memcpy(&bits, &single, sizeof bits);
  return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static double rounded(double value) { return fromBf16(toBf16(value)); }

static double dot(const double *x, const uint16_t *matrix, size_t row,
                  size_t size) {
  double sum = 0;
  for (size_t i = 0; i < size; ++i)
    sum += x[i] * fromBf16(matrix[row * size + i]);
  return rounded(sum);
}

double getRowError(const Weights *weights, const uint16_t *x,
                   const uint16_t *y) {
  double normed[HIDDEN_SIZE], hidden[INTERMEDIATE_SIZE], squares = 0;
  for (size_t i = 0; i < HIDDEN_SIZE; ++i)
    squares += fromBf16(x[i]) * fromBf16(x[i]);
  double r = 1 / sqrt(squares / HIDDEN_SIZE + 1e-5);
  for (size_t i = 0; i < HIDDEN_SIZE; ++i)
    normed[i] =
        rounded(rounded(fromBf16(x[i]) * r) * fromBf16(weights->norm[i]));

  for (size_t i = 0; i < INTERMEDIATE_SIZE; ++i) {
    double gate = dot(normed, weights->gate, i, HIDDEN_SIZE);
    double up = dot(normed, weights->up, i, HIDDEN_SIZE);
    hidden[i] = rounded(rounded(gate / (1 + exp(-gate))) * up);
  }

  double error = 0, size = 0;
  for (size_t i = 0; i < HIDDEN_SIZE; ++i) {
    double change = dot(hidden, weights->down, i, INTERMEDIATE_SIZE);
    double off = fromBf16(y[i]) - rounded(fromBf16(x[i]) + change);
    error += off * off;
    size += change * change;
  }
  return error == 0 ? 0 : sqrt(error / size);
}
