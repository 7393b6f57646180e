// A header compiles after any macro that has one of its names, and leaves the macro as it was.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: kernel-compile %s --target sm_90a --simulate -o . 2>&1 | count 0
// RUN: printf '#include <%%s.h>\n' errno inttypes math signal sys/param sys/stat sys/sysmacros termios > system.h
// RUN: printf '#define scale 3\n#define m 4\n#include "macros.h"\nint kept[EINVAL + scale + m + MIN(1, 2)];\n' > user.c
// RUN: %cc -std=gnu99 -Wall -Wextra -Werror -fsyntax-only -include system.h user.c macros.c
// RUN: %cxx -x c++ -Wall -Wextra -Werror -fsyntax-only -include system.h user.c macros.c

// Its functions are exported whatever the default is, unless the user says otherwise.
// RUN: %cc -fvisibility=hidden -shared -fPIC macros.c -o shown.so
// RUN: llvm-nm -D --defined-only shown.so | grep -E ' (macros_|EDOM|major)' | count 9
// RUN: %cc -fvisibility=hidden -DKILN_INHERIT_VISIBILITY -shared -fPIC macros.c -o hidden.so
// RUN: llvm-nm -D --defined-only hidden.so | not grep macros_

!x = tensor<4xf32>

func.func @EDOM(%EINVAL: !x, %st_mtime: !x, %M_PI: !x, %B0: !x, %PRId64: !x, %sa_handler: !x, %scale: !x,
                %defined: !x) -> !x {
  %y = arith.negf %EINVAL : !x
  return %y : !x
}

func.func @major(%x: !x) -> !x {
  %y = arith.negf %x : !x
  return %y : !x
}
