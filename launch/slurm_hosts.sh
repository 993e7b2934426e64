#!/usr/bin/env bash
# One sweep over all GPUs of several nodes, with a task for each GPU and the work directory on a shared disk:
#   sbatch --nodes=2 --ntasks-per-node=4 --gres=gpu:4 --time=12:00:00 launch/slurm_hosts.sh \
#       --flagfile=launch/fed_ecg_best.flags --data=prepared/ecg --workdir=runs/best
#SBATCH --signal=TERM@600
#SBATCH --requeue
set -euo pipefail
exec srun --kill-on-bad-exit fedjax-cvd sweep --cluster=slurm "$@"
