#!/bin/sh
# Plays a ptxas of release $RELEASE that prints $REPORT, writes $CUBIN and ends with $STATUS.
if [ "$1" = --version ]; then
  echo "Cuda compilation tools, release ${RELEASE:-13.0}, V0"
  exit 0
fi
while [ "$1" != -o ]; do shift; done
cp "${CUBIN:-/dev/null}" "$2"
cat "${REPORT:-/dev/null}" >&2
exit "${STATUS:-0}"
