#!/usr/bin/env bash
# Train in NPROC processes on this machine: one for each GPU (NCCL), or on the CPU (gloo).
# For several machines, run it on each, with NNODES, NODE_RANK, MASTER_ADDR and PORT set.
set -euo pipefail

if [[ $# -lt 2 || ! $2 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 CONFIG NPROC [options of mmpll train]" >&2
  exit 2
fi

exec "${PYTHON:-python}" "$(dirname "$0")/train.py" "$1" --nproc "$2" "${@:3}"
