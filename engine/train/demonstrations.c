#include "engine/train/demonstrations.h"

#include "engine/base/files.h"
#include "engine/base/json_lines.h"
#include "engine/base/rng.h"
#include "engine/run/episode_log.h"
#include "engine/run/run_folder.h"

typedef struct {
    Demonstrations *all;
    const SftOptions *options;
    const char *path;
} Reader;

static void demonstration_free(Demonstration *demonstration) {
    VEC_FREE(&demonstration->messages);
    cJSON_Delete(demonstration->json);
    episode_free(&demonstration->episode);
    free(demonstration->task_id);
}

static bool read_chat(Demonstration *chat, const cJSON *list, Error *err) {
    chat->json = cJSON_Duplicate(list, true);
    if (!messages_from_json(&chat->messages, chat->json, err)) return false;
    if (chat->messages.items[0].role == ROLE_ASSISTANT)
        return error_set(err, "a chat cannot begin with the assistant");
    for (size_t i = 1; i < chat->messages.n; i++)
        if (chat->messages.items[i].role == ROLE_ASSISTANT) return true;
    return error_set(err, "the chat has no message of the assistant to train on");
}

static bool is_wanted(const Episode *episode, const SftOptions *options) {
    if (episode->error || (options->successes_only && !episode->success)) return false;
    for (size_t t = 0; t < episode->turns.n; t++)
        if (episode->turns.items[t].valid) return true;
    return false;
}

static bool read_line(void *user, const cJSON *json, size_t line, Error *err) {
    const Reader *reader = user;
    const cJSON *messages = json_get(json, "messages");
    if (!messages && !json_get(json, "turns"))
        return error_set(err, "expected a chat, with \"messages\", or an episode, with \"turns\"");
    Demonstration item = {.task_id = alloc_string(json_string(json, "task_id", "")),
                          .path = reader->path,
                          .line = line};
    bool ok =
        messages ? read_chat(&item, messages, err) : episode_log_read(&item.episode, json, err);
    if (!ok || (!messages && !is_wanted(&item.episode, reader->options))) {
        reader->all->n_left_out++;
        demonstration_free(&item);
        return ok;
    }
    VEC_PUSH(&reader->all->items, item);
    reader->all->n_episodes += !messages;
    char *text = cJSON_PrintUnformatted(json);
    reader->all->digest = rng_derive_text(reader->all->digest, text);
    cJSON_free(text);
    return true;
}

static bool list_files(Strings *paths, const char *data, Error *err) {
    if (!path_is_folder(data)) {
        strings_add(paths, data);
        return true;
    }
    bool is_run = folder_has(data, RUN_METRICS_FILE) && folder_has(data, RUN_CONFIG_FILE);
    if (is_run && !run_folder_check_version(data, err)) return false;
    char *folder = is_run ? path_join(data, "episodes") : alloc_string(data);
    Strings names = {0};
    bool ok = folder_list(&names, folder, err);
    for (size_t i = 0; i < names.n; i++)
        if (text_ends_with(names.items[i], ".jsonl") || text_ends_with(names.items[i], ".jsonl.gz"))
            VEC_PUSH(paths, path_join(folder, names.items[i]));
    ok = ok && (paths->n || error_set(err, "%s holds no .jsonl or .jsonl.gz file", folder));
    strings_free(&names);
    free(folder);
    return ok;
}

bool demonstrations_read(Demonstrations *demonstrations, const SftOptions *options, Error *err) {
    const char *data = options->data;
    if (!*data) return error_set(err, "sft.data must name the episodes or chats to learn from");
    if (!list_files(&demonstrations->paths, data, err)) return error_wrap(err, "sft.data");
    for (size_t i = 0; i < demonstrations->paths.n; i++) {
        Reader reader = {demonstrations, options, demonstrations->paths.items[i]};
        if (!json_lines_read(reader.path, read_line, &reader, err))
            return error_wrap(err, "sft.data");
    }
    if (demonstrations->items.n) return true;
    if (demonstrations->n_left_out == 0) return error_set(err, "sft.data: %s is empty", data);
    return error_set(err, "sft.data: none of the %zu episodes in %s has a valid turn%s",
                     demonstrations->n_left_out, data,
                     options->successes_only ? " and was won; see sft.successes_only" : "");
}

void demonstrations_free(Demonstrations *demonstrations) {
    for (size_t i = 0; i < demonstrations->items.n; i++)
        demonstration_free(&demonstrations->items.items[i]);
    VEC_FREE(&demonstrations->items);
    strings_free(&demonstrations->paths);
}
