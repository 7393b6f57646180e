/* The assertions of the stub's tests, which are C as the stub's callers are. */

#ifndef KILN_TEST_STUB_CHECK_H
#define KILN_TEST_STUB_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);  \
      exit(1);                                                                 \
    }                                                                          \
  } while (0)

/* `call` gives `expected`, and then the bundle's last error holds `text`. */
#define CHECK_STATUS(bundle, call, expected, text)                             \
  do {                                                                         \
    int got = (call);                                                          \
    if (got != (expected) || !strstr(bundle##_last_error(), text)) {           \
      fprintf(stderr, "%s:%d: %s gave %d, and the last error is \"%s\"\n",     \
              __FILE__, __LINE__, #call, got, bundle##_last_error());          \
      exit(1);                                                                 \
    }                                                                          \
  } while (0)

#define CHECK_OK(bundle, call) CHECK_STATUS(bundle, call, KILN_SUCCESS, "")

#define RUN(test)                                                              \
  do {                                                                         \
    test();                                                                    \
    printf("passed: %s\n", #test);                                             \
  } while (0)

#endif /* KILN_TEST_STUB_CHECK_H */
