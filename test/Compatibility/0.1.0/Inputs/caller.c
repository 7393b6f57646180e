/* A caller written against 0.1.0, which uses all of the stub's interface. */

#include "my_engine.h"

#include "device.h"

enum { Rows = 600, Width = 64, Stride = 80 };

/* The ABI, which bundles of different releases share in one program. */
_Static_assert(KILN_ABI_VERSION == 1, "");
_Static_assert(KILN_SUCCESS == 0 && KILN_ERROR_ARGUMENT == 1 &&
                   KILN_ERROR_WORKSPACE == 2 && KILN_ERROR_NO_DRIVER == 3 &&
                   KILN_ERROR_NO_CONTEXT == 4 && KILN_ERROR_DEVICE == 5 &&
                   KILN_ERROR_DRIVER == 6 && KILN_DEPENDENT_LAUNCH == 1,
               "");
_Static_assert(offsetof(kiln_launch, stream) == 0 &&
                   offsetof(kiln_launch, workspace) == 8 &&
                   offsetof(kiln_launch, workspace_size) == 16 &&
                   offsetof(kiln_launch, flags) == 24 &&
                   offsetof(kiln_launch, max_sms) == 28 &&
                   offsetof(kiln_launch, reserved) == 32 &&
                   sizeof(kiln_launch) == 64,
               "");

static kiln_launch launch = {.flags = KILN_DEPENDENT_LAUNCH, .max_sms = 2};

static float at(const float *device, size_t index) {
  float *host = download(device + index, 1), value = *host;
  free(host);
  return value;
}

static void strides_and_in_place(void) {
  kiln_status (*call)(const kiln_launch *, const float *, float *, int64_t,
                      int64_t, int64_t) = my_twice;
  float *x = allocate(3 * Stride), *y = allocate(3 * Width);
  fill(x, 3 * Stride, 1);
  CHECK_OK(my_engine, call(NULL, x, y, 3, Stride, Width));
  CHECK(at(y, 2 * Width + 5) == 2 * (2 * Stride + 6));

  void *buffers[] = {x, x};
  int64_t sizes[] = {3, Stride, Stride};
  CHECK_OK(my_engine, my_twice_packed(&launch, buffers, sizes));
  CHECK(at(x, Stride) == 2 * (Stride + 1) && at(x, Width) == Width + 1);

  CHECK_OK(my_engine, call(&launch, NULL, NULL, 0, Width, Width));
  CHECK(call(&launch, x, y, -1, Stride, Width) == KILN_ERROR_ARGUMENT);
  CHECK(call(&launch, x, y, 3, Width - 1, Width) == KILN_ERROR_ARGUMENT);
  CHECK(*my_engine_last_error());
}

static void workspace_and_graph(void) {
  float *x = allocate(Rows * Width), *y = allocate(Width), sum = 0;
  void *graph, *exec;
  fill(x, Rows * Width, 0);
  for (int row = 0; row < Rows; ++row)
    sum += (float)((row * Width + 7) % 1000);

  size_t bytes = my_column_sums_workspace_size(Rows);
  if (bytes != 0) {
    CHECK(my_column_sums(&launch, x, y, Rows) == KILN_ERROR_WORKSPACE);
    CU(cuMemAlloc_v2(&launch.workspace, bytes));
    CU(cuMemsetD8_v2(launch.workspace, 0xFF, bytes));
    CU(cuCtxSynchronize());
    launch.workspace_size = bytes;
  }
  CU(cuStreamBeginCapture_v2(launch.stream, 0));
  CHECK_OK(my_engine, my_column_sums(&launch, x, y, Rows));
  CU(cuStreamEndCapture(launch.stream, &graph));
  CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
  CU(cuGraphLaunch(exec, launch.stream));
  CHECK(at(y, 7) == sum);
  CU(cuGraphExecDestroy(exec));
  CU(cuGraphDestroy(graph));
}

static void static_sizes_after_an_unload(void) {
  kiln_status (*call)(const kiln_launch *, const void *, float *) = my_free;
  float *x = allocate(2 * Width), *y = allocate(4 * Width);
  CU(cuMemsetD8_v2(x, 0x40, 2 * Width * sizeof(float)));
  CU(cuCtxSynchronize());
  CHECK_OK(my_engine, my_engine_unload());
  CHECK_OK(my_engine, call(&launch, x, y));
  CHECK(at(y, 4 * Width - 1) == 3);
  CHECK(my_free_workspace_size(0) == 0);
}

int main(void) {
  void *context;
  CU(cuInit(0));
  CHECK(my_engine_load() == KILN_ERROR_NO_CONTEXT);
  CU(cuCtxCreate_v2(&context, 0, 0));
  CU(cuStreamCreate(&launch.stream, 1));
  CHECK_OK(my_engine, my_engine_load());
  RUN(strides_and_in_place);
  RUN(workspace_and_graph);
  RUN(static_sizes_after_an_unload);
  CHECK_OK(my_engine, my_engine_unload());
  return 0;
}
