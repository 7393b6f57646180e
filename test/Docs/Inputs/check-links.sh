#!/usr/bin/env bash
# Checks that each relative link in these Markdown files leads to a file, and to a heading if it names one.
set -euo pipefail
[ $# -gt 0 ]

prose() { awk '/^ *```/ { inside = !inside; next } !inside' "$1"; }
anchors() { prose "$1" | sed -n 's/^#\+ //p' | tr '[:upper:]' '[:lower:]' | tr -cd '[:alnum:] _\n-' | tr ' ' -; }

status=0
for page; do
  while IFS= read -r link; do
    file=${link%%#*}
    file=$(dirname "$page")/${file:-$(basename "$page")}
    if [ ! -e "$file" ]; then
      echo "$page: $link does not exist"
      status=1
    elif [[ $link == *'#'* ]] && ! grep -qxF -- "${link#*#}" <<<"$(anchors "$file")"; then
      echo "$page: $link names no heading"
      status=1
    fi
  done < <(prose "$page" | sed 's/`[^`]*`//g' | grep -o '\]([^)]*)' | sed 's/^..//; s/.$//' | grep -v '^[a-z]*:')
done
exit $status
