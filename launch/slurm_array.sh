#!/usr/bin/env bash
# One grid as independent jobs, which need no connection to each other:
#   sbatch --array=1-8 --gpus=1 --time=12:00:00 launch/slurm_array.sh \
#       --flagfile=launch/fed_ecg_best.flags --data=prepared/ecg --workdir=runs/best
# Then `fedjax-cvd report --workdir=runs/best` joins them. To resume only some, set SHARDS to the full count.
#SBATCH --signal=B:TERM@600
#SBATCH --requeue
set -euo pipefail
exec fedjax-cvd sweep --shard="$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" "$@"
