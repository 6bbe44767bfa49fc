# shellcheck shell=bash
# What the batch scripts share: chooses the run folder, starts a rank for each task, and requeues
# the job if a time limit or a pre-emption stops it. docs/cluster.md is the manual.
#
# A batch script sets `warned` on SIGUSR1 from its first line, so that no warning is lost.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..") # a checkout, or PREFIX/share/twinroll
STATUS_BAD_INPUT=2 STATUS_STOPPED=75
MAX_STALLS=3 # starts in a row that are stopped before they finish a step
: "${warned:=0}" "${SLURM_RESTART_COUNT:=0}"

# As it ends a job, Slurm sends SIGTERM to the ranks too. This shell must outlast their save.
trap 'terminated=1' TERM
trap 'warned=1' HUP INT QUIT USR2 ALRM XCPU # other warnings that --signal may ask for
terminated=0 how_to_resume='' next_look=0 ends_at=0

# The bare number of an array's last task would name the whole array.
JOB=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID-} ]] || JOB=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

say() { echo "== job $JOB: $*" >&2; }

finish() {
    say "${*:2}"
    exit "$1"
}

# setting KEY DEFAULT [key=value...]: prints the last value that is given to the key.
setting() {
    local value=$2 argument
    for argument in "${@:3}"; do
        if [[ $argument == "$1="* ]]; then value=${argument#*=}; fi
    done
    printf '%s\n' "$value"
}

check_config() {
    [[ -f ${1-} ]] || finish $STATUS_BAD_INPUT "there is no config file \"${1-}\" in $PWD." \
        "Usage: sbatch SCRIPT CONFIG [key=value...]"
}

# A requeued job keeps its number, and so its folder.
own_run_dir() { echo "runs/$(basename -- "$1" .json)-${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"; }

newest_checkpoint() {
    local paths=("$run_dir"/checkpoints/step-??????)
    echo "${paths[-1]}"
}

# Succeeds once the time limit is so near that a run of all weights must stop. Such a run notes how
# long its update and its save have taken. This allows half as much again, and a minute.
is_time_to_stop() {
    local seconds record end
    read -r seconds _ 2>/dev/null <"${run_dir-}/.stop-seconds" && [[ $seconds =~ ^[0-9]+$ ]] || return
    if ((SECONDS >= next_look)); then # the limit can change, but Slurm is not asked often
        record=$(SLURM_TIME_FORMAT=%s scontrol show job "$JOB") && end=$(field EndTime) || end=
        [[ $end =~ ^[0-9]+$ ]] && ends_at=$end
        next_look=$((SECONDS + 60))
    fi
    ((ends_at > 0 && $(date +%s) + seconds * 3 / 2 + 60 >= ends_at))
}

# Sets `status` to srun's. A rank that fails must not take rank 0 with it before that has saved, but
# one that is frozen must be killed in the end.
#
# NVLink needs each rank to see all the job's GPUs on its node, which --gpus-per-node alone gives.
# With --gpu-bind=none, Slurm 22.05 unsets CUDA_VISIBLE_DEVICES and may show other jobs' GPUs too.
#
# srun answers a SIGTERM by killing the ranks outright, so it is kept out of this shell's process
# group, which scancel --full signals.
run_ranks() {
    status=$STATUS_STOPPED
    ((warned || terminated)) && return
    setsid srun --export=ALL --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 \
        --wait="${SLURM_WAIT:-60}" "$@" &
    local srun=$!
    while kill -0 $srun 2>/dev/null; do
        if ((!warned)) && is_time_to_stop; then
            say "stopping early, since a stop may take long"
            warned=1
        fi
        # Again and again, since srun drops a signal that comes before its ranks have started.
        if ((warned || terminated)); then kill -USR1 $srun 2>/dev/null || true; fi
        sleep 1 &
        wait $! || true
    done
    # From here on signals would only kill the commands that requeue the job.
    trap '' TERM USR1 HUP INT QUIT USR2 ALRM XCPU
    status=0
    wait $srun || status=$?
}

# field NAME: prints one of the fields in `record`, which scontrol wrote.
field() { [[ $record =~ [[:space:]]$1=([^[:space:]]*) ]] && echo "${BASH_REMATCH[1]}"; }

# Sets `cause` to why the ranks ended. Any job that Slurm is ending shows as COMPLETING.
find_cause() {
    local record preempted_at
    record=$(SLURM_TIME_FORMAT=%s scontrol show job "$JOB")
    preempted_at=$(field PreemptTime) || preempted_at=None # absent where Slurm pre-empts nothing
    if (($(field Restarts) > SLURM_RESTART_COUNT)); then
        cause=requeued
    elif [[ $(field JobState) == RUNNING && $preempted_at != None ]]; then
        cause=preempted # and in its GraceTime
    elif [[ $(field JobState) == RUNNING ]]; then
        if ((warned || status == STATUS_STOPPED)); then cause=signal; else cause=failed; fi
    elif [[ $(field Reason) == TimeLimit ]]; then
        cause=signal
    elif [[ $preempted_at != None ]] && (($(field EndTime) <= preempted_at + 1)); then
        cause=preempted # a later end is scancel's, within the GraceTime
    else
        cause=cancelled
    fi
}

# Ends a job that gets nowhere. The file has a line for each start since the last finished step.
count_stall() {
    local stalls=$run_dir/.slurm-stalls-$JOB
    mkdir -p -- "$run_dir"
    echo "$SLURM_RESTART_COUNT" >>"$stalls"
    (($(wc -l <"$stalls") < MAX_STALLS)) ||
        finish 1 "stopped $MAX_STALLS times in a row before it finished a step, so not requeued." \
            "--time must cover the start, a step with its validation, its save, and 3 minutes more"
}

requeue() {
    say "$1; requeueing"
    scontrol requeue "$JOB" || finish 1 "could not requeue. $how_to_resume"
    exit $STATUS_STOPPED
}

# Sets `program`.
find_program() {
    program=${TWINROLL_BUILD:-$ROOT/build}/twinroll
    [[ -x $program ]] || program=${ROOT%/share/twinroll}/bin/twinroll
    [[ -x $program ]] || finish $STATUS_BAD_INPUT "twinroll is not built: run $ROOT/tools/build"
}

# bench [PART...] [key=value...] [--json]
bench() {
    local program status
    find_program
    say "$(date '+%F %T'), on $SLURM_JOB_NODELIST"
    run_ranks "$program" bench device=cuda "$@"
    ((status == 0)) || finish "$status" "failed with status $status"
    finish 0 "done"
}

# train CONFIG [key=value...]
train() {
    check_config "$@"
    local program run_dir before status cause
    find_program

    run_dir=$(dirname -- "$1") # a run's own config goes on where it lies
    [[ ${1##*/} == config.json && -e $run_dir/metrics.jsonl ]] || run_dir=$(own_run_dir "$1")
    run_dir=$(setting run.dir "$run_dir" "${@:2}")
    [[ $run_dir != \~/* ]] || run_dir=$HOME${run_dir#\~} # as the program reads it
    : "${how_to_resume:="To carry on, submit it again with run.dir=${run_dir@Q}"}"
    before=$(newest_checkpoint)

    say "start $((SLURM_RESTART_COUNT + 1)), $(date '+%F %T'), on $SLURM_JOB_NODELIST, in $run_dir"
    ((${SLURM_GPUS_ON_NODE:-0} <= ${SLURM_NTASKS_PER_NODE:-1})) ||
        say "warning: GPUs will stand idle unless --ntasks-per-node is $SLURM_GPUS_ON_NODE"
    # device=auto would spend the allocation on the CPU if the GPU did not work.
    run_ranks "$program" train "$1" device=cuda "${@:2}" "run.dir=$run_dir"

    [[ $(newest_checkpoint) == "$before" ]] || rm -f -- "$run_dir/.slurm-stalls-$JOB"
    ((status != 0)) || finish 0 "done"
    find_cause
    case $cause in
    signal)
        [[ $(newest_checkpoint) != "$before" ]] || count_stall
        requeue stopped
        ;;
    preempted) requeue pre-empted ;;
    requeued) finish $STATUS_STOPPED "Slurm has requeued it" ;;
    cancelled) finish "$status" "cancelled. $how_to_resume" ;;
    failed)
        ((status != STATUS_BAD_INPUT)) || finish "$status" "refused, for the reason above"
        finish "$status" "failed with status $status. $how_to_resume"
        ;;
    esac
}

# train_array_task CONFIG [method=A,B...] [seed=FIRST] [run.dir=PARENT] [key=value...]
train_array_task() {
    check_config "$@"
    local methods method seed parent
    IFS=, read -ra methods <<<"$(setting method grpo,d2skill "${@:2}")"
    seed=$(setting seed 0 "${@:2}")
    [[ ${#methods[@]} -gt 0 && $seed =~ ^[0-9]{1,10}$ ]] ||
        finish $STATUS_BAD_INPUT "method must be a list such as grpo,d2skill, and seed a number"
    method=${methods[SLURM_ARRAY_TASK_ID % ${#methods[@]}]}
    seed=$((10#$seed + SLURM_ARRAY_TASK_ID / ${#methods[@]}))
    parent=$(setting run.dir "$(own_run_dir "$1")" "${@:2}")
    how_to_resume="To carry on, submit it again with --array=$SLURM_ARRAY_TASK_ID and"
    how_to_resume+=" run.dir=${parent@Q}"

    local arguments=() argument
    for argument in "${@:2}"; do [[ $argument == method=* ]] || arguments+=("$argument"); done
    train "$1" "${arguments[@]}" "method=$method" "seed=$seed" "run.dir=$parent/$method-seed$seed"
}
