#include "probe.h"

#include <stdio.h>

int main(void) {
  kiln_status status = probe_load();
  puts(probe_last_error());
  return status != KILN_ERROR_NO_DRIVER;
}
