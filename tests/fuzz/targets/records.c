/* JSON itself, configs, and the records that runs write and read again. */
#include "engine/base/json.h"
#include "engine/run/run_folder.h"
#include "engine/train/sft.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/target.h"
#include "tools/twinroll/shared/settings.h"

static void check_lines(const Text *text, const cJSON *root, const cJSON *json, size_t *line) {
    for (const cJSON *child = json->child; child; child = child->next) {
        if (cJSON_IsObject(json)) {
            size_t own = json_source_line(text->items, text->n, root, child);
            REQUIRE(own >= *line);
            *line = own;
        }
        if (!child->next) check_lines(text, root, child, line);
    }
}

static bool read_json(const Input *input, Error *err) {
    const Text *text = input_find(input, "");
    /* With no NUL after it, as in a mapped file. */
    char *bytes = memcpy(NEW_ARRAY(char, text->n), text->items, text->n);
    cJSON *json = NULL, *again = NULL;
    bool ok = json_parse(&json, bytes, text->n, err);
    free(bytes);
    if (!ok) return false;
    check_lines(text, json, json, &(size_t){1});
    char *printed = json_print(json, false);
    REQUIRE_OK(json_parse(&again, printed, strlen(printed), err), err);
    require_same_json(json, again);
    free(printed);
    return true;
}

const FuzzTarget JSON_TARGET = {"json", read_json, 3000,
                                "NaN -Infinity True // # \u201c 1e-5 \\u \\udc00 \xff\xfe"};

static bool read_config(const Input *input, Error *err) {
    Settings settings, again;
    settings_init(&settings);
    settings_init(&again);
    Strings overrides = input_lines(input, "overrides");
    bool ok = config_read(settings_config(&settings),
                          sandbox_write("config.json", input_find(input, "")), err);
    for (size_t i = 0; ok && i < overrides.n; i++)
        ok = settings_override(&settings, overrides.items[i], err);
    if (ok) {
        cJSON *saved = config_to_json(settings_config(&settings));
        REQUIRE_OK(config_apply(settings_config(&again), saved, err), err);
        Strings differences =
            config_differences(settings_config(&settings), settings_config(&again));
        REQUIRE(differences.n == 0);
        cJSON_Delete(saved);
    }
    strings_free(&overrides);
    settings_free(&settings);
    settings_free(&again);
    return ok;
}

const FuzzTarget CONFIG_TARGET = {
    "config", read_config, 600,
    "version run run.dir env command options model seed lr grpo cuda ="};

static void count_metrics(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    REQUIRE(memchr(line, '\n', n_bytes) == line + n_bytes - 1);
    *(int *)user += json_get(metrics, "step") != NULL;
}

/* Damaged lines are passed over, so here a file that has lost one counts as refused. */
static bool read_metrics(const Input *input, Error *err) {
    int n_steps = 0;
    sandbox_write("run/" RUN_METRICS_FILE, input_find(input, ""));
    return run_folder_read_metrics(sandbox_path("run"), count_metrics, &n_steps, err) &&
           (n_steps >= 2 || error_set(err, "a step is lost"));
}

const FuzzTarget METRICS_TARGET = {"metrics", read_metrics, 500, "step val/success"};

static bool read_episodes(const Input *input, Error *err) {
    SftOptions options = {.successes_only = true, .data = (char *)sandbox_path("episodes")};
    sandbox_write("episodes/all.jsonl", input_find(input, ""));
    SftDataset all = {0};
    bool ok = sft_dataset_read(&all, &options, err);
    for (size_t i = 0; ok && i < all.items.n; i++) {
        const SftRecord *item = &all.items.items[i];
        REQUIRE(cJSON_GetArraySize(item->chat.messages) > 1 || item->episode.turns.n > 0);
        for (size_t t = 0; t < item->episode.turns.n; t++)
            require_utf8(item->episode.turns.items[t].response);
    }
    sft_dataset_free(&all);
    return ok;
}

const FuzzTarget EPISODES_TARGET = {"episodes", read_episodes, 1500,
                                    "messages turns error valid response actions system assistant"};
