/*===- Control.h - Steers the stand-in CUDA driver ------------------*- C -*-===
 *
 * The stand-in exports these beside the driver's own functions. They are safe
 * from any thread. docs/simulator.md has the matching environment variables.
 *
 *===----------------------------------------------------------------------===*/

#ifndef KILN_SIMULATOR_CONTROL_H
#define KILN_SIMULATOR_CONTROL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets the devices, as "TARGET[:SMS],..." or "none", and the seed. Returns
 * null, or else the reason why not. Contexts that exist keep their old device.
 */
const char *kilnSimConfigure(const char *devices, uint64_t seed);

/* Makes the `nth` call of `function` from now, counted from 1, fail once
 * without any effect. "*" counts the calls of every function. An `nth` of 0
 * withdraws the request. */
void kilnSimFailCall(const char *function, int64_t nth);

/* Totals so far: "launches" (kernels run), "calls", or a function's name for
 * its calls. Live now: "allocations", "contexts", "events", "graphs",
 * "libraries", "streams". Anything else gives -1. */
int64_t kilnSimCount(const char *what);

/* Makes device memory count as never written. Returns 0, or a CUDA error if the
 * range is not within one allocation. */
int kilnSimMarkUninitialized(uint64_t address, uint64_t bytes);

/* The message of the latest fault or refusal, or "". It is this thread's copy,
 * and lasts until its next call. */
const char *kilnSimGetFault(void);

#ifdef __cplusplus
}
#endif

#endif /* KILN_SIMULATOR_CONTROL_H */
