#!/usr/bin/env bash
# Test in NPROC processes. It reads the same variables as dist_train.sh.
set -euo pipefail

if [[ $# -lt 3 || ! $3 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 CONFIG CHECKPOINT NPROC [options of mmpll test]" >&2
  exit 2
fi

exec "${PYTHON:-python}" "$(dirname "$0")/test.py" "$1" "$2" --nproc "$3" "${@:4}"
