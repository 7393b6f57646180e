/* Compiled kernels on shifted buffers, and behind a producer that signals early
   and writes late. They need a context on device 0, of sm_90 or later. */

#ifndef KILN_TEST_STUB_CONSUMERS_H
#define KILN_TEST_STUB_CONSUMERS_H

void aConsumerWaitsForALateProducer(void);
int theLateProducerCatchesAConsumerThatDoesNotWait(void);
void everyBufferWorksAtItsAlignment(void);
void theHalvesOfAJoinedBufferNeedNoCopy(void);

#endif /* KILN_TEST_STUB_CONSUMERS_H */
