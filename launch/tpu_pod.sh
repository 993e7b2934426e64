#!/usr/bin/env bash
# One sweep on every host of a TPU pod. Each needs the package, the data, and the same work directory mounted:
#   launch/tpu_pod.sh NAME ZONE --preset=fed-ecg --data=/mnt/shared/ecg --workdir=/mnt/shared/runs/ecg
set -euo pipefail
name=${1:?the name of the pod} zone=${2:?its zone}
shift 2
exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
    --command="python3 -m fedjax_cvd sweep --cluster=tpu $(printf '%q ' "$@")"
