#include "tools/twinroll/export/recorded.h"

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "engine/run/run_folder.h"

typedef struct {
    Recorded recorded;
    StringMap seen; /* hashes of turns */
} Reading;

static bool add_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)line, (void)err;
    Reading *reading = user;
    const cJSON *turn = NULL, *turns = json_get(episode, "turns");
    cJSON_ArrayForEach (turn, turns) {
        const char *prompt = json_string(turn, "prompt", "");
        const char *response = json_string(turn, "response", "");
        uint64_t hash = rng_derive_text(rng_derive_text(0, prompt), response);
        if (!*prompt || string_map_get(&reading->seen, (const char *)&hash, sizeof hash) >= 0)
            continue;
        string_map_put(&reading->seen, (const char *)&hash, sizeof hash, 0);
        if (!reading->recorded.prompts.n)
            reading->recorded.has_own_instructions = json_get(episode, "instructions");
        strings_add(&reading->recorded.prompts, prompt);
        strings_add(&reading->recorded.responses, response);
    }
    return true;
}

Recorded recorded_read(const Trained *trained) {
    Reading reading = {0};
    char *path = run_folder_step_path(trained->run_dir, "episodes", trained->step, ".jsonl");
    Error err;
    if (path_exists(path) && !json_lines_read(path, add_episode, &reading, &err))
        log_warning("%s", err.message);
    free(path);
    string_map_free(&reading.seen);
    return reading.recorded;
}

void recorded_free(Recorded *recorded) {
    strings_free(&recorded->prompts);
    strings_free(&recorded->responses);
}
