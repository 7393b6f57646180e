/* Preloaded, it disturbs rename number $NTH, counted from 1: it sends the
   process the signal $SIGNAL, or pauses if $PAUSE is set, or else fails. */

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int rename(const char *from, const char *to) {
  static int count;
  if (++count == atoi(getenv("NTH"))) {
    if (getenv("SIGNAL")) {
      kill(getpid(), atoi(getenv("SIGNAL")));
    } else if (getenv("PAUSE")) {
      close(creat("paused", 0600));
      sleep(1);
    } else {
      errno = EIO;
      return -1;
    }
  }
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
