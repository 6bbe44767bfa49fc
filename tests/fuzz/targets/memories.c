/* Banks, tips, their changes, and the lessons that a chat endpoint sends. */
#include "tests/fuzz/targets/memories.h"

#include "engine/base/json_changes.h"
#include "engine/base/rng.h"
#include "skillbank/methods.h"
#include "skillbank/reflectors/api_messages.h"
#include "tests/fuzz/sandbox.h"

enum { WIDTH = 16 };

static bool embed(ModelClient *client, float *vectors, const char *const *texts, size_t n_texts,
                  Error *err) {
    (void)client, (void)err;
    for (size_t i = 0; i < n_texts; i++) {
        uint64_t signs = rng_derive_text(0, texts[i]);
        for (int d = 0; d < WIDTH; d++) *vectors++ = signs >> d & 1 ? 0.25f : -0.25f;
    }
    return true;
}

static bool create(Memory **out, const char *method, const char *path, Error *err) {
    static ModelClient client = {.embedding_width = WIDTH, .embed = embed};
    static MethodOptions options;
    static const RunInfo RUN = {
        .n_steps = 160, .group_size = 8, .max_turns = 50, .max_tokens = 4608, .key_env = ""};
    if (!options.memory.init) config_init(CONFIG_OF(METHOD_ROWS, &options));
    options.skills.min_similarity = options.tips.min_similarity = -1;
    options.skills.capacity = options.tips.capacity = options.skills.prune_every = 1;
    free(options.memory.init);
    options.kind = config_find_name(METHOD_NAMES, method);
    options.memory.init = alloc_string(path);
    return method_create(out, &options, &RUN, &client, err);
}

Memory *fuzz_memory_create(const char *method) {
    Memory *memory = NULL;
    Error err;
    REQUIRE_OK(create(&memory, method, "", &err), &err);
    return memory;
}

static void recall_and_prune(Memory *memory, Error *err) {
    Episode episode = {.task_id = "task", .arm = ARM_SKILL};
    REQUIRE(episode_add_reply(&episode, &(EnvReply){.task = "task", .observation = "room"}, 1));
    REQUIRE_OK(memory->recall(memory, (Episode *[]){&episode}, 1, err), err);
    if (episode.turns.items[0].memory) require_utf8(episode.turns.items[0].memory);
    episode_free(&episode);
    cJSON *none = cJSON_CreateArray();
    REQUIRE_OK(memory->apply(memory, none, 1000, err), err);
    cJSON_Delete(none);
}

/* As skills.init. What a run then saves, it must be able to resume from. */
static bool read_memory(const char *method, const char *file, const Input *input, Error *err) {
    Memory *memory = NULL;
    if (!create(&memory, method, sandbox_write(file, input_find(input, "")), err)) return false;
    cJSON *saved = memory->save(memory);
    REQUIRE_OK(memory->load(memory, saved, err), err);
    require_same_json(saved, memory->save(memory));
    AUTO(json_document_free) JsonDocument recorded = {0};
    json_document_set(&recorded, memory->save(memory));
    recall_and_prune(memory, err);
    REQUIRE_OK(json_document_change(&recorded, memory->changes, err), err);
    require_same_json(cJSON_Duplicate(recorded.json, true), memory->save(memory));
    memory->destroy(memory);
    return true;
}

static bool read_bank(const Input *input, Error *err) {
    return read_memory("d2skill", "memory.json", input, err);
}
static bool read_skill_md(const Input *input, Error *err) {
    return read_memory("d2skill", "SKILL.md", input, err);
}
static bool read_tips(const Input *input, Error *err) {
    return read_memory("empo2", "memory.json", input, err);
}

const FuzzTarget BANK_TARGET = {
    "bank", read_bank, 1500,
    "version next_id task_skills step_skills general_skills query_type_skills retrieval_topic "
    "retrieval_obs utility skill_id task_001 task_999999999999 step_ #2"};
const FuzzTarget SKILL_MD_TARGET = {
    "skill_md", read_skill_md, 1000,
    "--- name: description: metadata: twinroll-version: **Topic:** &a *a ~ | >- ? \\0"};
const FuzzTarget TIPS_TARGET = {"tips", read_tips, 1000, "tips states name task visits"};

static bool parse_part(cJSON **out, const Input *input, const char *name, Error *err) {
    const char *text = input_string(input, name);
    return json_parse(out, text, strlen(text), err);
}

static bool read_changes(const Input *input, Error *err) {
    AUTO(json_document_free) JsonDocument document = {0}, fresh = {0};
    AUTO_JSON cJSON *first = NULL, *second = NULL;
    cJSON *whole = NULL;
    if (!parse_part(&whole, input, "", err)) return false;
    json_document_set(&document, whole);
    if (!parse_part(&first, input, "first", err) || !parse_part(&second, input, "second", err) ||
        !json_document_change(&document, first, err) ||
        !json_document_change(&document, second, err))
        return false;
    json_document_set(&fresh, cJSON_Duplicate(document.json, true));
    REQUIRE(document.n_bytes == fresh.n_bytes);
    return true;
}

const FuzzTarget CHANGES_TARGET = {"changes", read_changes, 2000, "by remove put append edit"};

static bool read_api_answer(const Input *input, Error *err) {
    static const char KEY[] = "made-up-key-0123456789";
    const Text *body = input_find(input, "");
    HttpReply reply = {
        .status = input_find(input, "failed") ? 500 : 200, .body = body->items, .n_bytes = body->n};
    Reflection lesson = {.wrong_turn = -1};
    api_answer_read(&lesson, &reply, KEY);
    AUTO_JSON cJSON *call = cJSON_CreateObject();
    api_answer_record(call, &reply, KEY);
    REQUIRE(!strstr(json_string(call, "reply", KEY), KEY));
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        SkillText *skill_text = &lesson.skills[kind];
        const char *texts[] = {skill_text->title, skill_text->principle, skill_text->when_to_apply,
                               lesson.failure};
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            if (!texts[i]) continue;
            require_utf8(texts[i]);
            REQUIRE(!strstr(texts[i], KEY));
        }
        skill_text_free(skill_text);
    }
    bool ok = !lesson.failure || error_set(err, "%s", lesson.failure);
    free(lesson.failure);
    return ok;
}

const FuzzTarget API_ANSWER_TARGET = {
    "api_answer", read_api_answer, 2000,
    "<think> </think> error message length text task_skill step_skill made-up-key-0123456789"};
