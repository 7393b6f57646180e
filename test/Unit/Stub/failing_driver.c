/* Makes each of a first call's driver calls fail in turn, on the stand-in. */

#include "device.h"
#include "kiln/Simulator/Control.h"
#include "plans.h"
#include "probe.h"

#include <sys/wait.h>
#include <unistd.h>

enum { Rows = 3, Count = Rows * 64, NothingFailed = 42 };

/* The failing call, and then one that must work. Where the stream's context is
   not current, the stub makes every driver call that it has. */
static int failCall(int64_t nth, int withTensorMap) {
  kiln_launch launch = {NULL, NULL, 0, 0, 0, {0, 0, 0, 0}};
  const char *(*lastError)(void) =
      withTensorMap ? plans_last_error : probe_last_error;
  void *context = NULL, *current = NULL;
  float *x, *y;
  int attempt;
  CU(cuInit(0));
  CU(cuCtxCreate_v2(&context, 0, 0));
  CU(cuStreamCreate(&launch.stream, 0));
  launch.workspace_size = chain_workspace_size(Rows);
  launch.workspace = allocate(launch.workspace_size / sizeof(float));
  x = allocate(100 * 32);
  y = allocate(Count);
  fill(x, Count, 1);
  CU(cuCtxSetCurrent(NULL));

  kilnSimFailCall("*", nth);
  for (attempt = 0; attempt < 2; ++attempt) {
    kiln_status status = withTensorMap ? steps(&launch, x, y, 100, 64)
                                       : chain(&launch, x, y, Rows);
    kilnSimFailCall("*", 0);
    if (attempt == 1) {
      CHECK(status == KILN_SUCCESS);
    } else if (status == KILN_SUCCESS) {
      return NothingFailed;
    } else {
      printf("%s\n", lastError());
      CHECK(status == KILN_ERROR_DRIVER || status == KILN_ERROR_NO_DRIVER);
      CHECK(strstr(lastError(), " failed with CUDA_ERROR_"));
      CHECK(kilnSimCount("launches") == 0 ||
            strstr(lastError(), "cuLaunchKernelEx") ||
            strstr(lastError(), "cuCtxPopCurrent"));
      CU(cuCtxGetCurrent(&current));
      CHECK(!current || strstr(lastError(), "cuCtxPopCurrent"));
    }
  }
  CU(cuCtxSetCurrent(context));
  CHECK(withTensorMap || holds(y, Count, 1, 8));
  CU(cuCtxSynchronize());
  CHECK(kilnSimCount("libraries") == 1);

  kilnSimFailCall("cuLibraryUnload", 1);
  CHECK((withTensorMap ? plans_unload() : probe_unload()) == KILN_ERROR_DRIVER);
  CU(withTensorMap ? plans_unload() : probe_unload());
  CHECK(kilnSimCount("libraries") == 0 && kilnSimCount("allocations") == 3);
  return 0;
}

/* Only a new process has a stub that has not yet opened the driver. */
static int failCallInNewProcess(int64_t nth, int withTensorMap) {
  int status = 0;
  pid_t child = fork();
  if (child == 0)
    exit(failCall(nth, withTensorMap));
  CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

int main(void) {
  int withTensorMap, status;
  for (withTensorMap = 0; withTensorMap < 2; ++withTensorMap) {
    int64_t nth = 1;
    while ((status = failCallInNewProcess(nth, withTensorMap)) == 0)
      ++nth;
    CHECK(status == NothingFailed && nth > 19);
  }

  CHECK(kilnSimConfigure("none", 0) == NULL);
  CHECK_STATUS(probe, probe_load(), KILN_ERROR_NO_DRIVER,
               "cuInit failed with CUDA_ERROR_NO_DEVICE");
  return 0;
}
