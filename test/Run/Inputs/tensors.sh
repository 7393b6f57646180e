#!/usr/bin/env bash
# Prints a safetensors file. Each tensor is NAME:DTYPE:SHAPE:BYTES:REPEATS, with its bytes as printf's escapes.
set -eu
data=$(mktemp) header='' comma=''
for tensor; do
  IFS=: read -r name type shape bytes repeats <<<"$tensor"
  begin=$(wc -c <"$data")
  for _ in $(seq "$repeats"); do printf '%b' "$bytes"; done >>"$data"
  header+="$comma\"$name\":{\"dtype\":\"$type\",\"shape\":[$shape],\"data_offsets\":[$begin,$(wc -c <"$data")]}"
  comma=,
done
printf '\0\4\0\0\0\0\0\0%-1024s' "{$header}"
cat "$data"
rm "$data"
