#!/usr/bin/env bash
# Times what these files lack, and writes the times into them. Run it from the repository's root, where the GPU is.
#   time.sh TIMINGS... [-- FLAGS OF kiln-model]
# The processor builds the next programs' candidates while the card times those that are ready.
set -euo pipefail
files=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  files+=("$1")
  shift
done
if [ ${#files[@]} -eq 0 ]; then
  sed -n '2,4s/^# //p' "$0" >&2
  exit 1
fi
model=${KILN_BUILD_DIR:-build}/bin/kiln-model
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

seq "$(cat "${files[@]}" | grep -c '^program ')" |
  xargs -P "$(nproc)" -I{} nice "$model" prepare "${files[@]}" --program={} -o "$folder" "${@:2}" |
  "$model" time "${files[@]}" "${@:2}"
