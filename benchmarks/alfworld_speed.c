/* alfworld_speed DATA STEPS TASK...: the native side of alfworld_compare.py, which describes the
 * work. Prints one JSON object. Times are this process's CPU time. */
#include <malloc.h>
#include <stdio.h>
#include <zlib.h>

#include "engine/base/log.h"
#include "envs/envs.h"

enum { N_PASSES = 50 };

typedef struct {
    uLong checksum;
    Text action;
    bool is_over, has_failed;
} Client;

typedef struct {
    double cold_s, warm_s, steps_s;
    long n_steps;
} Totals;

static void absorb(Client *client, const char *text) {
    client->checksum = crc32(client->checksum, (const Bytef *)text, (uInt)strlen(text));
}

static void on_reply(void *user, const EnvReply *reply) {
    Client *client = user;
    client->is_over = reply->error || reply->done || reply->n_actions == 0;
    if (reply->error) {
        fprintf(stderr, "%s\n", reply->error);
        client->has_failed = true;
        return;
    }
    absorb(client, reply->observation);
    for (size_t i = 0; i < reply->n_actions; i++) absorb(client, reply->actions[i]);
    client->action.n = 0;
    if (!client->is_over)
        text_add(&client->action, reply->actions[client->checksum % reply->n_actions]);
}

static void time_task(Totals *totals, Client *client, Env *env, const char *task, long n_steps) {
    double start = clock_cpu_seconds();
    EnvEpisode *first = env->reset(env, task, 0, on_reply, client);
    double loaded = clock_cpu_seconds();
    EnvEpisode *second = env->reset(env, task, 0, on_reply, client);
    double restarted = clock_cpu_seconds();
    for (long i = 0; i < n_steps && !client->is_over; i++, totals->n_steps++)
        env->step(env, second, client->action.items);
    totals->steps_s += clock_cpu_seconds() - restarted;
    totals->warm_s += restarted - loaded;
    totals->cold_s += loaded - start;
    env->release(env, second);
    env->release(env, first);
}

static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* The most that a live episode adds to the heap, with a game of its own. */
static size_t measure_memory(Env *env, Client *client, char **tasks, int n_tasks, long n_steps) {
    EnvEpisode **episodes = NEW_ARRAY(EnvEpisode *, n_tasks);
    size_t most = 0;
    for (int t = 0; t < n_tasks; t++) {
        size_t before = heap_bytes();
        episodes[t] = env->reset(env, tasks[t], 0, on_reply, client);
        for (long i = 0; i < n_steps && !client->is_over; i++)
            env->step(env, episodes[t], client->action.items);
        size_t added = heap_bytes() - before;
        most = MAX(most, added);
    }
    for (int t = 0; t < n_tasks; t++) env->release(env, episodes[t]);
    free(episodes);
    return most;
}

static bool measure(Env *env, char **tasks, int n_tasks, long n_steps) {
    Client client = {0};
    size_t episode_bytes = measure_memory(env, &client, tasks, n_tasks, n_steps);
    Totals totals = {0};
    for (int pass = 0; pass < N_PASSES && !client.has_failed; pass++) {
        client.checksum = 0;
        for (int t = 0; t < n_tasks; t++) time_task(&totals, &client, env, tasks[t], n_steps);
    }
    double n_resets = N_PASSES * n_tasks;
    if (!client.has_failed)
        printf("{\"checksum\": %lu, \"cold\": %g, \"warm\": %g, \"steps\": %g, \"bytes\": %zu}\n",
               client.checksum, n_resets / totals.cold_s, n_resets / totals.warm_s,
               (double)totals.n_steps / totals.steps_s, episode_bytes);
    VEC_FREE(&client.action);
    return !client.has_failed;
}

int main(int argc, char **argv) {
    /* With one task, every reset would find its game loaded. */
    if (argc < 5) {
        fputs("usage: alfworld_speed DATA STEPS TASK TASK...\n", stderr);
        return 2;
    }
    EnvOptions options;
    config_init(CONFIG_OF(ENV_ROWS, &options));
    char *data = text_format("env.data=%s", argv[1]);
    Error err;
    Env *env = NULL;
    bool ok = config_override(CONFIG_OF(ENV_ROWS, &options), data, &err) &&
              alfworld_create(&env, &options, &(RunInfo){.max_turns = 50}, NULL, &err);
    if (ok) {
        ok = measure(env, argv + 3, argc - 3, strtol(argv[2], NULL, 10));
        env->destroy(env);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    free(data);
    config_free(CONFIG_OF(ENV_ROWS, &options));
    return ok ? 0 : 1;
}
