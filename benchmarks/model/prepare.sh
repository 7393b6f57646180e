#!/usr/bin/env bash
# Builds the searches that the cost model is fitted to, or those that it is judged by.
#   prepare.sh fit|held-out FOLDER [GLOB]
# Needs Kiln, but no GPU. FOLDER/measure.sh then times them all where the card is.
set -euo pipefail
if [ $# -lt 2 ] || [[ $1 != fit && $1 != held-out ]]; then
  sed -n '2,4s/^# //p' "$0" >&2
  exit 1
fi
root=$(cd "$(dirname "$0")/../.." && pwd)
bin=${KILN_BUILD_DIR:-$root/build}/bin
folder=$2
only=${3:-*}

# search NAME PROGRAM ENTRY ROWS SHAPE...: an empty ROWS leaves them to the tuner.
search() {
  local name=$1 program=$2 entry=$3 rows=$4
  shift 4
  # shellcheck disable=SC2053 # It is a glob.
  [[ $name == $only ]] || return 0
  echo "$name"
  "$bin/kernel-tune" "$root/$program" --target sm_90a --entry "$entry" --prepare "$folder/$name" \
    --candidates "$candidates" ${rows:+--rows "$rows"} "${@/#/--shape=}" >/dev/null
  mv "$folder/$name/kernel-tune-measure" "$folder"
  rm -f "$folder/$name"/candidates.[ch]
}

# Each of these takes a name, the values of m, and sizes.
block() {
  local d=$3 h=$4
  search "$1" examples/fp8_mlp_block.mlir mlp_block "$2" "x=?x$d" "norm=$d" w_{gate,up}="${d}x$h" \
    s_{gate,up}="$((d / 128))x$((h / 128))" "w_down=${h}x$d" "s_down=$((h / 128))x$((d / 128))"
}
swiglu() { search "$1" examples/swiglu.mlir swiglu "$2" "x=?x$3" w_{gate,up}="$3x$4"; }
linear() { search "$1" benchmarks/programs/linear.mlir linear "$2" "x=?x$3" "w=$3x$4"; }
product() {
  search "$1" benchmarks/programs/fp8_product.mlir product "$2" "a=?x$3" "sa=?x$(($3 / 128))" "b=$3x$4" \
    "sb=$(($3 / 128))x$(($4 / 128))"
}
norm() { search "$1" examples/rms_norm.mlir rms_norm "$2" "x=?x$3" "w=$3"; }
norm_quant() { search "$1" examples/fused_quant.mlir norm_quant "$2" "x=?x$3" "w=$3"; }
add_norm_quant() { search "$1" examples/fused_quant.mlir add_norm_quant "$2" {x,residual}"=?x$3" "w=$3"; }
silu_mul_quant() { search "$1" examples/fused_quant.mlir silu_mul_quant "$2" {gate,up}"=?x$3"; }
quant() { search "$1" examples/blockwise_quant.mlir act_quant_lhs "$2" "x=?x$3"; }
transposed() { search "$1" examples/blockwise_quant.mlir act_quant_transposed_lhs "$2" "x=?x$3"; }
squares() { search "$1" examples/blockwise_quant.mlir weight_quant_rhs "$2" "x=?x$3"; }
both() { search "$1" benchmarks/programs/both_orientations.mlir both_orientations "$2" "x=?x$3"; }
tensorwise() { search "$1" examples/fp8_linear.mlir linear_tensorwise "$2" "x=?x$3" "w=$3x16"; }
norm_backward() { search "$1" benchmarks/programs/norm_backward.mlir norm_backward "$2" {dy,x}"=?x$3" "w=$3"; }

prepare_fit() {
  local kind size sizes width large turn=0
  local staircases=(
    "1,16,32,64,100,128,192,256,330,384,512,768,1024,1536,2048,4096"
    "8,24,48,80,96,160,220,320,448,576,640,896,1280,1800,3072,8192"
    "4,16,40,64,112,128,144,208,280,400,512,660,850,1100,1400,2600"
  )
  candidates=15
  while read -r kind sizes; do
    for size in $sizes; do
      "$kind" "$kind-$size" "${staircases[turn++ % 3]}" "${size%x*}" "${size#*x}"
    done
  done <<'SIZES'
block 4096x14336 1024x3584 2816x7424 6144x1792 1792x12288 7680x4352 12288x5632 1280x5888 3328x8704 768x2560 4352x6144
swiglu 4096x14336 1024x2816 6144x1792 2816x7424 1792x12288 12288x5632 1280x5888 3328x8704 7680x3840 768x4352 1664x9472
swiglu 2176x1280 10240x7168
linear 14336x4096 4096x6144 1792x1024 8704x3328 2816x10752
product 7168x4096 2048x4096 4096x28672 9472x1792 1536x7680
SIZES
  candidates=6
  for size in 2048x8192 3072x8192 8192x3584 16384x6656 896x4864 1536x8960 2560x9728 5120x6400 1152x6912 \
    2304x9216 3840x7680 5376x5376 2048x1408 5120x6912 3584x9472 2048x6144 4608x4608 7168x2304; do
    for kind in block swiglu; do
      "$kind" "$kind-$size" 1,32,128,200,512,1500,4096 "${size%x*}" "${size#*x}"
    done
  done
  # Most values of m end inside a tile.
  staircases=("12,72,150,300,530,870,1700" "40,104,230,420,700,1200,2300")
  for size in 3072x4096 8192x7168 16384x3328 5120x8192 2048x11008 3584x4736 2304x4608 2560x10240 5376x10752 \
    5120x1536 7168x9216; do
    for kind in block swiglu; do
      "$kind" "$kind-$size" "${staircases[turn++ % 2]}" "${size%x*}" "${size#*x}"
    done
    turn=$((turn + 1))
  done
  search linear-backward examples/fp8_linear_backward.mlir linear_backward 512,4096,16384
  search rowwise examples/fp8_linear.mlir linear_rowwise 16,128,512,1024,4096
  for entry in forward backward_down; do
    search "training-$entry" benchmarks/programs/mlp_training.mlir "$entry" 512,4096
  done

  candidates=9
  while read -r kind sizes; do
    for width in $sizes; do
      # Tilings along m need whole blocks for their wide accesses.
      large=$((50000000 / width / 128 * 128))
      [[ $kind == @(transposed|squares|both) ]] && size=128 || size=4
      "$kind" "$kind-$width" "$size,$((large / 64 / size * size + size)),$((large / 8 / size * size + size)),$large" "$width"
    done
  done <<'SIZES'
norm 128 512 640 769 1024 1408 1792 2176 2816 3328 4096 4864 6144 7680 8704 12288 20480 32768 65536
norm_quant 512 640 768 1024 1280 1408 1792 2176 2432 2816 3328 4096 4864 6144 7680 8704 12288 20480
add_norm_quant 768 1024 1280 1792 2816 3328 4096 6144 8704 12288
silu_mul_quant 768 1792 4352 7424 14336
quant 769 1792 4096
transposed 1792 4096
squares 4096
both 1792 4096 7680
tensorwise 1792 4096
norm_backward 1024 2816 4096 8704
SIZES
}

prepare_held_out() {
  local name d h turn=0
  local staircases=("1,128,512,1500,16384" "32,200,700,2048" "16,90,300,4096")
  candidates=6
  while read -r name d h; do
    block "$name.block" "${staircases[turn % 3]}" "$d" "$h"
    swiglu "$name.swiglu" "${staircases[(turn + 1) % 3]}" "$d" "$h"
    for kind in norm norm_quant add_norm_quant; do
      "$kind" "$name.$kind" 1,100,1000,16384 "$d"
    done
    silu_mul_quant "$name.silu_mul_quant" 1,100,1000,16384 "$h"
    turn=$((turn + 1))
  done < <(grep -v '^#' "$root/benchmarks/model/models.txt")
}

mkdir -p "$folder"
"prepare_${1//-/_}"
cat >"$folder/measure.sh" <<'SCRIPT'
#!/usr/bin/env bash
# Times every search in this folder. Arguments go to kernel-tune-measure.
cd "$(dirname "$0")" || exit
for search in */; do
  ./kernel-tune-measure "$search" -o tuning.json "$@" | sed "/^\[/d; s|^|${search%/}: |"
done
SCRIPT
chmod +x "$folder/measure.sh"
