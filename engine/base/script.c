#include "engine/base/script.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"

enum { POLL_US = 5000 };

const char *script_python(void) {
    const char *named = getenv("TWINROLL_PYTHON");
    return named && *named ? named : "python3";
}

bool script_start(pid_t *pid, const char *name, const char *argument, int output, int errors,
                  Error *err) {
    AUTO_FREE char *script = path_resource(name, err);
    if (!script) return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    char *command[] = {(char *)script_python(), script, (char *)argument, NULL};
    int status = posix_spawnp(pid, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 || error_set(err, "cannot run %s: %s", command[0], strerror(status));
}

bool script_wait(pid_t pid) {
    int status = -1;
    for (; waitpid(pid, &status, WNOHANG) == 0; heartbeat()) usleep(POLL_US);
    return status == 0;
}
