#!/usr/bin/env bash
# Times the simulator through kernel-run, compilation included, and checks the
# figures against their limits. Times are of the CPU, so other load matters little.
#
#   benchmarks/simulator/run.sh [BUILD]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tool=${1:-$here/../../build}/bin/kernel-run
report=$(mktemp)
trap 'rm -f "$report"' EXIT
if ! command time -o "$report" true 2>/dev/null; then
  echo "This benchmark needs GNU time; on Debian, install the package time" >&2
  exit 1
fi

# measure ENTRY ROWS: sets `seconds` and `mib` from the fastest of three runs.
measure() {
  : >"$report"
  for _ in 1 2 3; do
    command time -a -o "$report" -f '%U %S %M' "$tool" "$here/programs.mlir" --entry "$1" \
      --backend sim --random --rows "$2" >/dev/null
  done
  read -r seconds mib < <(awk '{ print $1 + $2, $3 / 1024 }' "$report" | sort -n)
}

# row TEXT FORMULA LIMIT
status=0
row() {
  awk -v text="$1" -v limit="$3" "BEGIN { value = $2
    printf \"| %s | %.2f | %s |%s\\n\", text, value, limit, value < limit ? \"\" : \" too high\"
    exit value >= limit }" || status=1
}

echo '| Work | Measured | Limit |'
echo '|---|---|---|'
measure norm_quant 256
row 'Norm + quantize, 256×4096: seconds' "$seconds" 2
base_seconds=$seconds base_mib=$mib
measure product 128
row 'FP8 product, 128×1024×512: seconds' "$seconds" 5

measure norm_quant 4096
first="($seconds - $base_seconds) / (4096 - 256)"
row 'Norm + quantize: milliseconds a row, up to 4096 rows' "1000 * $first" 2
measure norm_quant 16384
row 'Time a row up to 16384 rows, over that' "($seconds - $base_seconds) / (16384 - 256) / ($first)" 1.3
# A row is 4096 bf16 values in, and as many codes and 32 scales out. Each tensor
# is held on the host, packed for the copy, and held on the device.
row "Memory added by those rows, over their tensors' size" \
  "($mib - $base_mib) * 2^20 / ((16384 - 256) * (3 * 4096 + 128))" 3.5
exit $status
