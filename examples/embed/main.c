/* Normalises a few rows with ../rms_norm.mlir, and checks the result. */

#include "rms_norm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* cuda.h declares these too, but then the build would need the toolkit. */
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes);

enum { Rows = 4, Width = 5120 };

static void check(int result, const char *what) {
  if (result != 0) {
    fprintf(stderr, "error: cannot %s (CUDA error %d)\n", what, result);
    exit(1);
  }
}

static void *upload(const void *data, size_t bytes) {
  void *address = NULL;
  check(cuMemAlloc_v2(&address, bytes), "allocate");
  check(cuMemcpyHtoD_v2(address, data, bytes), "copy to the GPU");
  return address;
}

/* A bf16 is the upper half of a float. */
static float widen(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

int main(void) {
  static uint16_t x[Rows][Width], y[Rows][Width];
  static float w[Width];
  for (int i = 0; i < Width; ++i) {
    w[i] = 1.0f + (float)i / Width;
    for (int row = 0; row < Rows; ++row)
      x[row][i] = (uint16_t)(0x3E00 + 100 * row + i % 509);
  }

  void *context = NULL;
  check(cuInit(0), "start the driver");
  check(cuDevicePrimaryCtxRetain(&context, 0), "open the GPU");
  check(cuCtxSetCurrent(context), "use the GPU");
  void *deviceX = upload(x, sizeof x), *deviceY = upload(y, sizeof y);
  float *deviceW = upload(w, sizeof w);

  kiln_launch launch = {0};
  if (rms_norm(&launch, deviceX, deviceW, deviceY, Rows) != KILN_SUCCESS) {
    fprintf(stderr, "error: %s\n", rms_norm_last_error());
    return 1;
  }
  check(cuMemcpyDtoH_v2(y, deviceY, sizeof y), "copy the result");

  int wrong = 0;
  for (int row = 0; row < Rows; ++row) {
    double squares = 0;
    for (int i = 0; i < Width; ++i)
      squares += pow(widen(x[row][i]), 2);
    for (int i = 0; i < Width; ++i) {
      double exact = widen(x[row][i]) * w[i] / sqrt(squares / Width + 1e-6);
      /* Half a step of bf16, and a little for the f32 arithmetic. */
      wrong += !(fabs(widen(y[row][i]) - exact) <= exact * 1.001 / 256);
    }
  }
  printf("%d of %d values are wrong\n", wrong, Rows * Width);
  return wrong != 0;
}
