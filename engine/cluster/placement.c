#include "engine/cluster/placement.h"

#include <errno.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/files.h"

#define OWN_LAUNCHER "twinroll"
enum { MAX_PROC_FILE_BYTES = 16 << 20 };

/* The names of a launcher's environment variables. */
typedef struct {
    const char *name;
    const char *marker; /* set by this launcher alone */
    const char *rank, *n_ranks, *local_rank;
    const char *n_local, *n_nodes; /* one of the two */
    const char *job[4];
} Launcher;

/* Innermost first, as srun may start the others, and they inherit its variables. A batch script has
 * SLURM_PROCID too, but only a step has SLURM_STEP_NUM_TASKS. */
/* clang-format off */
static const Launcher LAUNCHERS[] = {
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", NULL,
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", NULL,
     {"PMIX_NAMESPACE"}},
    {"mpirun", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", NULL,
     {"I_MPI_HYDRA_UUID"}},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", NULL,
     "SLURM_STEP_NUM_NODES", {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
};
/* clang-format on */

static bool read_number(int *out, const char *variable, int min, int max, Error *err) {
    const char *text = getenv(variable);
    if (!text) return error_set(err, "%s is not set", variable);
    char *end = NULL;
    long value = strtol(text, &end, 10);
    *out = (int)value;
    return (end != text && !*end && value >= min && value <= max) ||
           error_set(err, "%s is \"%s\", but must be a whole number from %d to %d", variable, text,
                     min, max);
}

static void read_job(Placement *placement, const Launcher *launcher) {
    AUTO_FREE Text job = {0};
    text_addf(&job, "%s -n %d", launcher->name, placement->n_ranks);
    for (const char *const *variable = launcher->job; *variable; variable++) {
        const char *value = getenv(*variable);
        text_addf(&job, " %s", value ? value : "-");
    }
    if (placement->is_one_node) text_addf(&job, " on %s", placement->host);
    snprintf(placement->job, sizeof placement->job, "%s", job.items);
}

/* Empty if it cannot be read. */
static Text read_process_file(long pid, const char *name) {
    Text text = {0};
    AUTO_FREE char *path = text_format("/proc/%ld/%s", pid, name);
    file_read(&text, path, MAX_PROC_FILE_BYTES, &(Error){0});
    text_add(&text, "");
    return text;
}

/* 0 if it cannot be read. */
static unsigned long long read_process_status(long pid, const char *label, int base) {
    AUTO_FREE Text status = read_process_file(pid, "status");
    const char *line = strstr(status.items, label);
    return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

static bool process_began_with(long pid, const char *assignment) {
    AUTO_FREE Text variables = read_process_file(pid, "environ");
    const char *at = variables.items, *end = at + variables.n;
    while (at < end && !text_starts_with(at, assignment)) at += strlen(at) + 1;
    return at < end;
}

/* The other shells of `srun -n 4 --pty bash` have ended, so what is typed in the first has no
 * peers. An srun that is typed there passes SLURM_PTY_PORT on, but its tasks have no terminal. A
 * task that has one may be a mere wrapper, but that does no job control: it neither ignores SIGTTOU
 * nor starts process groups. */
static bool is_typed_in_slurm_shell(void) {
    const char *number = getenv("SLURM_TASK_PID");
    long task = number ? strtol(number, NULL, 10) : 0;
    char input[64] = "", *path = text_format("/proc/%ld/fd/0", task);
    bool has_terminal =
        readlink(path, input, sizeof input - 1) > 0 && text_starts_with(input, "/dev/pts/");
    free(path);
    return has_terminal && task != getpid() &&
           (getpgid((pid_t)task) != getpgrp() ||
            read_process_status(task, "\nSigIgn:", 16) >> (SIGTTOU - 1) & 1);
}

static bool read_launcher(Placement *placement, const Launcher *launcher, Error *err) {
    bool has_pty = text_equal(launcher->name, "srun") && getenv("SLURM_PTY_PORT");
    if (has_pty && is_typed_in_slurm_shell()) return true;
    int count = 0;
    if (!read_number(&placement->n_ranks, launcher->n_ranks, 1, MAX_RANKS, err) ||
        !read_number(&placement->rank, launcher->rank, 0, placement->n_ranks - 1, err) ||
        !read_number(&placement->local_rank, launcher->local_rank, 0, placement->n_ranks - 1,
                     err) ||
        !read_number(&count, launcher->n_nodes ? launcher->n_nodes : launcher->n_local, 1,
                     placement->n_ranks, err))
        return error_wrap(err, "started by %s", launcher->name);
    placement->launcher = launcher->name;
    placement->may_be_typed = has_pty;
    placement->kills_soon = text_equal(launcher->name, "mpirun");
    placement->is_one_node = count == (launcher->n_nodes ? 1 : placement->n_ranks);
    placement->offers_mpi = !text_equal(launcher->name, "torchrun");
    read_job(placement, launcher);
    if (placement->offers_mpi) return true;
    /* torchrun's ids need not be unique, but it knows where this job's rank 0 is. If it is killed,
     * it leaves its ranks running. */
    if (!placement->is_one_node) placement->first_host = getenv("MASTER_ADDR");
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    return true;
}

bool placement_read(Placement *placement, Error *err) {
    *placement = (Placement){.n_ranks = 1, .is_one_node = true, .launcher = ""};
    gethostname(placement->host, sizeof placement->host - 1);
    for (size_t i = 0; i < COUNT_OF(LAUNCHERS); i++)
        if (getenv(LAUNCHERS[i].marker)) return read_launcher(placement, &LAUNCHERS[i], err);
    return true;
}

void placement_share_cores(const Placement *placement) {
    const char *n_threads = getenv("OMP_NUM_THREADS");
    if (!text_equal(placement->launcher, "torchrun") || !n_threads || !text_equal(n_threads, "1"))
        return;
    long torchrun = getppid(); /* above any wrappers */
    while (process_began_with(torchrun, "TORCHELASTIC_RUN_ID="))
        torchrun = (long)read_process_status(torchrun, "\nPPid:", 10);
    if (process_began_with(torchrun, "OMP_NUM_THREADS=")) return;
    int n_local = 1;
    read_number(&n_local, "LOCAL_WORLD_SIZE", 1, MAX_RANKS, &(Error){0});
    int share = MAX(1, omp_get_num_procs() / n_local);
    AUTO_FREE char *text = text_format("%d", share);
    setenv("OMP_NUM_THREADS", text, 1);
    omp_set_num_threads(share);
}

bool placement_fork(Placement *placement, int n_ranks, Error *err) {
    pid_t first = getpid();
    placement->n_ranks = n_ranks;
    placement->offers_mpi = false;
    placement->launcher = OWN_LAUNCHER;
    snprintf(placement->job, sizeof placement->job, "gpus=%d, process %d on %s", n_ranks, first,
             placement->host);
    for (int rank = 1; rank < n_ranks; rank++) {
        pid_t child = fork();
        if (child < 0) return error_set(err, "cannot start rank %d: %s", rank, strerror(errno));
        if (child > 0) continue;
        placement->rank = placement->local_rank = rank;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return getppid() == first || error_set(err, "rank 0 died as rank %d started", rank);
    }
    return true;
}

bool placement_reap(const Placement *placement) {
    if (placement->rank > 0 || !text_equal(placement->launcher, OWN_LAUNCHER)) return true;
    bool ok = true;
    int status = 0;
    for (int rank = 1; rank < placement->n_ranks && wait(&status) > 0; rank++) ok &= status == 0;
    return ok;
}
