#!/usr/bin/env bash
# Trains each method with each seed, a GPU to a run:
#     sbatch tools/slurm/array.sbatch CONFIG [method=grpo,d2skill] [seed=FIRST] [key=value...]
# The tasks take the methods in turn, so six tasks are three seeds of two methods.
#SBATCH --account=CHANGE_ME
#SBATCH --partition=CHANGE_ME
#SBATCH --job-name=twinroll
#SBATCH --array=0-5
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --output=twinroll-%A_%a.log
#SBATCH --open-mode=append
set -euo pipefail
trap 'warned=1' USR1

# This is Slurm's copy of the script, so ask where the original is.
submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n '0,/^ *Command=/s///p')
# shellcheck source=job.sh
source "${TWINROLL_SLURM:-$(dirname "${submitted%%.sbatch *}")}/job.sh"
train_array_task "$@"
