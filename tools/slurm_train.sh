#!/usr/bin/env bash
# Train under Slurm, in GPUS tasks. GPUS_PER_NODE=0 trains on CPUs.
set -euo pipefail

if [[ $# -lt 4 ]]; then
  echo "usage: $0 PARTITION JOB_NAME CONFIG RUN [options of mmpll train]" >&2
  exit 2
fi

tasks=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((tasks < 8 ? tasks : 8))}
options=(--partition="$1" --job-name="$2" --ntasks="$tasks" --cpus-per-task="${CPUS_PER_TASK:-5}")
if ((per_node)); then
  options+=(--gres="gpu:$per_node" --ntasks-per-node="$per_node")
fi
read -ra extra <<<"${SRUN_ARGS:-}"
[[ -z ${PORT:-} ]] || export MASTER_PORT=$PORT

exec srun "${options[@]}" --kill-on-bad-exit=1 "${extra[@]}" \
  "${PYTHON:-python}" -u "$(dirname "$0")/train.py" "$3" --work-dir "$4" --launcher slurm "${@:5}"
