#!/bin/sh
# Runs the ptxas that the file `real-ptxas` names. If the file `spills` says `always` or `once`, it
# reports a spill for every kernel or for the next one, whose second try it also sees. The file
# `assembled` gets a line for each kernel. Those for shifted buffers always spill, and do not count.
report=$("$(cat real-ptxas)" "$@" 2>&1) || exit
if [ "$1" = --version ]; then
  echo "$report"
  exit
fi
mode=always
if echo "$report" | grep "Compiling entry" | grep -v _shifted >>assembled; then
  mode=$(cat spills)
fi
case $mode in
nothing) bytes=0 ;;
once) bytes=16 && echo again >spills ;;
again) bytes=16 && echo nothing >spills ;;
always) bytes=16 ;;
esac
echo "$report" | sed "s/ 0 bytes spill stores/ $bytes bytes spill stores/" >&2
