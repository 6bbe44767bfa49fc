#!/usr/bin/env bash
# Trains on several nodes:  sbatch tools/slurm/many-nodes.sbatch CONFIG [key=value...]
# For another number of GPUs, change --nodes, or --gpus-per-node and --ntasks-per-node alike.
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=twinroll
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --output=twinroll-%j.log
#SBATCH --open-mode=append
set -euo pipefail
trap 'warned=1' USR1

# This is Slurm's copy of the script, so ask where the original is.
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n '0,/^ *Command=/s///p')
# shellcheck source=job.sh
source "${TWINROLL_SLURM:-$(dirname "${submitted%%.sbatch *}")}/job.sh"
train "$@"
