# shellcheck shell=bash
# Sourced by each test, whose first argument is the folder that it works in.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export here
rm -rf "$1"
mkdir -p "$1"
cd "$1"
shift

fail() {
  echo "failed: $*"
  exit 1
}

need() {
  for tool in "$@"; do
    command -v "$tool" >/dev/null || {
      echo "skipped: there is no $tool"
      exit 77
    }
  done
}

# Shows a command's output only if it fails; the file "log" keeps it.
quietly() {
  "$@" >log 2>&1 || {
    cat log
    fail "$*"
  }
}
