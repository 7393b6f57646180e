#!/usr/bin/env bash
# Disturbs compilations of $1 into the folder `out`, which must end as one whole bundle each time.
set -eu
program=$1
compile() { kernel-compile "$program" --target "$1" -o "$2" "${@:3}"; }
start_over() { rm -rf out && cp -r old out; }
disturbed() { LD_PRELOAD=$PWD/rename.so compile sm_80 out; }
mkdir 'tmp %s%'
export TMPDIR=$PWD/'tmp %s%'
compile sm_89 old
compile sm_80 new

# Five files leave and five arrive.
for nth in 1 4 6 10; do
  start_over
  if NTH=$nth disturbed 2>log; then exit 1; fi
  grep "cannot write 'out/probe.*Input/output error" log
  diff -r old out
done

# The second compilation starts while the first has moved some of its files.
start_over
NTH=8 PAUSE=1 disturbed &
for _ in {1..600}; do [ -e paused ] && break || sleep 0.1; done
compile sm_89 out
wait $!
diff -r old out

# A signal among the renames waits for the last. It may come too late to end the tool.
start_over
NTH=7 SIGNAL=15 disturbed || [ $? = 143 ]
diff -r new out

# After SIGKILL there, no manifest vouches for the rest, and the next compilation clears up.
start_over
if NTH=7 SIGNAL=9 disturbed; then exit 1; fi
[ ! -e out/probe.json ]
compile sm_80 out
diff -r new out

# Signals while ptxas and the C compiler run. Neither may be waited for.
cat >signal <<'SCRIPT'
#!/bin/sh
kill -"$SIGNAL" "$PPID"
exec sleep "600"
SCRIPT
chmod +x signal
interrupted() {
  local status=0
  CC=$PWD/signal env --default-signal kernel-compile "$program" --target sm_80 -o out "$@" || status=$?
  [ $status = $((128 + SIGNAL)) ]
  diff -r old out
}
start_over
SIGNAL=2 interrupted --emit=shared
SIGNAL=15 interrupted --emit=shared
SIGNAL=1 interrupted --ptxas ./signal
[ -z "$(ls -A "$TMPDIR")" ]

# A signal that the caller ignores changes nothing.
printf '#!/bin/sh\nkill -HUP $PPID\nexec %s "$@"\n' "$2" >hangs-up
chmod +x hangs-up
CC=$PWD/hangs-up nohup kernel-compile "$program" --target sm_80 -o out --emit=shared
[ -e out/probe.so ]
