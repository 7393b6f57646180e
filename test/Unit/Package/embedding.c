/* Runs the code of docs/embedding.md on two simulated GPUs. */

#include "device.h"

#include <math.h>

enum { Gpus = 2, Rows = 3, Width = 128, Hidden = 256 };

static float widen(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A mock of NCCL, which adds up each shard's last element on the host. */
typedef void *ncclComm_t;
enum { ncclSuccess, ncclSum, ncclBfloat16 };
static float total;
static int ncclGroupStart(void) { return ncclSuccess; }
static int ncclGroupEnd(void) { return ncclSuccess; }
static int ncclAllReduce(const void *from, void *to, size_t count, int type,
                         int op, ncclComm_t context,
                         struct CUstream_st *stream) {
  uint16_t last;
  CU(cuCtxSetCurrent(context));
  CU(cuStreamSynchronize(stream));
  CU(cuMemcpyDtoH_v2(&last, (const uint16_t *)from + count - 1, sizeof last));
  total += widen(last);
  return ncclSuccess;
}

#include "engine.c"

/* bf16 elements whose two bytes are both `byte`. */
static void *makeFilled(size_t count, unsigned char byte) {
  void *address = allocate(count / 2);
  CU(cuMemsetD8_v2(address, byte, count * 2));
  return address;
}

int main(void) {
  const float x = widen(0x3F3F), w = widen(0x3C3C), gate = Width * x * w;
  const float y = Hidden * w * gate * gate / (1 + expf(-gate));
  Shard shards[Gpus] = {0};
  ncclComm_t contexts[Gpus];
  void *exec;
  uint16_t first;

  CHECK(setenv("KILN_SIM_DEVICES", "sm_90a:4,sm_90a:4", 1) == 0);
  CU(cuInit(0));
  for (int i = 0; i < Gpus; ++i) {
    CU(cuCtxCreate_v2(&contexts[i], 0, i));
    CHECK(prepare(&shards[i], Rows));
    shards[i].x = makeFilled(Rows * Width, 0x3F);
    shards[i].gate = shards[i].up = makeFilled(Width * Hidden, 0x3C);
    shards[i].down = makeFilled(Hidden * Width, 0x3C);
    shards[i].y = makeFilled(Rows * Width, 0);
    CU(cuCtxSynchronize());
  }

  CHECK((exec = capture(&shards[Gpus - 1], 1)) != NULL);
  CU(cuGraphLaunch(exec, shards[Gpus - 1].launch.stream));
  CU(cuCtxSynchronize());
  CU(cuMemcpyDtoH_v2(&first, shards[Gpus - 1].y, sizeof first));
  CHECK(fabsf(widen(first) / y - 1) < 0.02f);

  CHECK(forward_all(shards, contexts, Gpus, Rows, 2));
  CHECK(fabsf(total / (Gpus * y) - 1) < 0.02f);
  CHECK(!forward(&shards[0], -1));
  return 0;
}
