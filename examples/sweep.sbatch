#!/usr/bin/env bash
# sbatch examples/sweep.sbatch routine=bmm_bf16 shapes=llama70b out=outputs/llama70b
#
# Starts Ray on every node of the allocation, and runs one sweep. Submit the same line again to resume.
# The environment that has sweep must be active, and on every node. This has not run on a real SLURM cluster.
#
#SBATCH --job-name=sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=01:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail

# Ray runs code for whoever reaches its ports, so the job has a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port

# Ray sees the GPUs that SLURM puts in CUDA_VISIBLE_DEVICES. SLURM ends these steps with the job.
start_ray() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false
for _ in {1..60}; do
  ray health-check --address="$address" 2>/dev/null && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$address"
done

# With exec, the signal before the time limit reaches the driver. Nodes that are still starting join mid-run.
exec python -m sweep device=cuda cluster.address="$address" "$@"
