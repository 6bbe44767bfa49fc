#include "tools/twinroll/export/metadata.h"

#include <ctype.h>

#include "engine/base/files.h"
#include "engine/model/formats/hub.h"
#include "engine/rollout/prompt.h"
#include "engine/text/jinja/jinja.h"
#include "tools/twinroll/export/prompt_format.h"
#include "tools/twinroll/shared/trained.h"

/* agent.json */

static void add_chat(cJSON *chat, const SavedRun *saved) {
    const Vocabulary *vocabulary = &saved->policy.vocabulary;
    cJSON *arguments = cJSON_AddObjectToObject(chat, "template_arguments");
    cJSON_AddBoolToObject(arguments, "enable_thinking",
                          saved->settings.engine.policy.chat.thinking);
    cJSON_AddStringToObject(arguments, "date_string", JINJA_TODAY);
    cJSON_AddNumberToObject(chat, "end_of_turn_id", chat_end_of_turn(vocabulary->chat));
    const Ids *stops = &vocabulary->stop_ids;
    cJSON *ids = cJSON_AddArrayToObject(chat, "stop_ids");
    for (size_t i = 0; i < stops->n; i++) {
        size_t first = 0;
        while (stops->items[first] != stops->items[i]) first++;
        if (first == i) cJSON_AddItemToArray(ids, cJSON_CreateNumber(stops->items[i]));
    }
}

static void add_prompt_format(cJSON *section, const SavedRun *saved) {
    static const char *const KEYS[] = {"how_to_answer", "action_tags", "keeps_tags", "stops",
                                       "system"};
    AUTO_JSON cJSON *format = prompt_format_of_run(saved);
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(format, KEYS[i]);
        cJSON_AddItemToObject(section, KEYS[i], value ? value : cJSON_CreateNull());
    }
}

/* Copies the settings that `keys` names, up to a NULL, from a section of the run's config. */
static cJSON *add_section(cJSON *manifest, const cJSON *config, const char *name,
                          const char *const *keys) {
    cJSON *section = cJSON_AddObjectToObject(manifest, name);
    for (const char *const *key = keys; *key; key++)
        json_copy_member(section, *key, json_get(config, name), *key);
    return section;
}

static void add_memory(cJSON *manifest, const cJSON *config, const SavedRun *saved) {
    static const char *const SKILLS[] = {
        "min_similarity", "candidates", "top_k", "similarity_weight", "ucb", "utility", NULL};
    static const char *const TIPS[] = {"buffer", "min_similarity", "top_k", NULL};
    const char *kind = saved_run_memory_kind(saved);
    if (!kind) return;
    cJSON *section = add_section(manifest, config, kind, text_equal(kind, "tips") ? TIPS : SKILLS);
    cJSON_AddStringToObject(section, "embedder", saved->settings.engine.embedder);
}

cJSON *manifest_create(const SavedRun *saved) {
    static const char *const ENV[] = {"name", "max_turns", NULL};
    static const char *const ROLLOUT[] = {
        "response",          "constrain",           "history", "window", "show_actions",
        "max_prompt_tokens", "max_response_tokens", NULL};
    static const char *const EVAL[] = {"temperature", NULL};

    const Settings *settings = &saved->settings;
    cJSON *manifest = cJSON_CreateObject(), *config = config_to_json(settings_config(settings));
    cJSON_AddNumberToObject(manifest, "format_version", EXPORT_FORMAT_VERSION);
    cJSON_AddStringToObject(manifest, "twinroll", TWINROLL_VERSION);
    cJSON_AddStringToObject(manifest, "method", METHOD_NAMES[settings->method.kind]);
    cJSON_AddNumberToObject(manifest, "step", saved->step);
    cJSON_AddStringToObject(manifest, "base_model", settings->engine.policy.model);
    if (!saved->policy.adapter) cJSON_AddStringToObject(manifest, "weights", "all");
    add_chat(cJSON_AddObjectToObject(manifest, "chat"), saved);
    add_prompt_format(add_section(manifest, config, "env", ENV), saved);
    cJSON *rollout = add_section(manifest, config, "rollout", ROLLOUT);
    cJSON_AddBoolToObject(
        rollout, "fold_actions",
        response_folds_actions(&settings->engine.rollout, env_is_users_own(&settings->env)));
    cJSON_AddTrueToObject(rollout, "task_once");
    cJSON_AddTrueToObject(rollout, "drops_blocks");
    add_section(manifest, config, "eval", EVAL);
    add_memory(manifest, config, saved);
    cJSON_Delete(config);
    return manifest;
}

void manifest_add_merge(cJSON *manifest, const Merge *merge, const Drift *drift) {
    cJSON *json = cJSON_AddObjectToObject(manifest, "merge");
    cJSON_AddStringToObject(json, "dtype", merge_dtype_name(merge->dtype));
    cJSON_AddNumberToObject(json, "unchanged", merge->unchanged);
    cJSON_AddNumberToObject(json, "error", merge->error);
    cJSON_AddNumberToObject(json, "turns", (double)drift->n_turns);
    cJSON_AddNumberToObject(json, "tokens", (double)drift->n_tokens);
    cJSON_AddNumberToObject(json, "mean_logprob_gap", drift->mean);
    cJSON_AddNumberToObject(json, "max_logprob_gap", drift->max);
}

/* generation_config.json */

/* Takes the value. A file that the folder lacks stays absent. */
static bool set_in_file(const char *folder, const char *name, const char *key, cJSON *value,
                        Error *err) {
    AUTO_JSON cJSON *json = NULL;
    bool ok = json_read_optional(&json, folder, name, err);
    if (cJSON_IsObject(json) && !cJSON_Compare(json_get(json, key), value, true)) {
        cJSON_DeleteItemFromObjectCaseSensitive(json, key);
        cJSON_AddItemReferenceToObject(json, key, value);
        ok = json_write_in(folder, name, json, err);
    }
    cJSON_Delete(value);
    return ok;
}

/* Servers and converters take the end of a sequence from one or another of these. */
static bool name_end_of_turn(const char *folder, const Vocabulary *vocabulary, Error *err) {
    int32_t id = chat_end_of_turn(vocabulary->chat);
    AUTO_FREE Text token = {0};
    tokenizer_decode(vocabulary->tokenizer, &token, &id, 1);
    return set_in_file(folder, "config.json", "eos_token_id", cJSON_CreateNumber(id), err) &&
           set_in_file(folder, "tokenizer_config.json", "eos_token",
                       cJSON_CreateString(token.items), err) &&
           set_in_file(folder, "special_tokens_map.json", "eos_token",
                       cJSON_CreateString(token.items), err);
}

/* An export may lack the config that made transformers overrule the named one. */
static bool name_tokenizer_class(const char *folder, const Tokenizer *tokenizer, Error *err) {
    const char *name = tokenizer_forced_class(tokenizer);
    return !name || set_in_file(folder, "tokenizer_config.json", "tokenizer_class",
                                cJSON_CreateString(name), err);
}

static void add_stops(cJSON *config, const Vocabulary *vocabulary) {
    int32_t end = chat_end_of_turn(vocabulary->chat);
    cJSON *ids = cJSON_CreateIntArray(&end, 1);
    cJSON_AddItemToObject(config, "eos_token_id", ids);
    for (size_t i = 0; i < vocabulary->stop_ids.n; i++)
        if (vocabulary->stop_ids.items[i] != end)
            cJSON_AddItemToArray(ids, cJSON_CreateNumber(vocabulary->stop_ids.items[i]));
}

/* Left unset, top_k is 50. Stop strings are not here, since `generate` would then fail unless it is
 * given the tokenizer. */
static void add_sampling(cJSON *config, const SavedRun *saved, int n_rows) {
    const Settings *settings = &saved->settings;
    cJSON_AddNumberToObject(config, "max_new_tokens", settings->engine.rollout.max_response_tokens);
    cJSON_AddBoolToObject(config, "do_sample", settings->engine.eval.temperature > 0);
    if (settings->engine.eval.temperature > 0) {
        cJSON_AddNumberToObject(config, "temperature", settings->engine.eval.temperature);
        cJSON_AddNumberToObject(config, "top_k", 0);
    }
    int n_tokens = tokenizer_size(saved->policy.vocabulary.tokenizer);
    cJSON *padding = n_tokens < n_rows ? cJSON_AddArrayToObject(config, "suppress_tokens") : NULL;
    for (int id = n_tokens; id < n_rows; id++)
        cJSON_AddItemToArray(padding, cJSON_CreateNumber(id));
}

/* Also makes the end of a turn the end-of-sequence token in the folder's other files. */
static bool write_generation_config(const char *folder, const SavedRun *saved, Error *err) {
    int n_rows = saved->policy.decoder->shape.n_vocab;
    static const char NAME[] = "generation_config.json";
    static const char *const KEPT[] = {"bos_token_id", "pad_token_id"};
    AUTO_JSON cJSON *base = NULL, *config = cJSON_CreateObject();
    bool ok = json_read_optional(&base, saved->policy.vocabulary.folder, NAME, err);
    for (size_t i = 0; i < COUNT_OF(KEPT); i++)
        if (json_is_integer(json_get(base, KEPT[i]), 0, n_rows - 1))
            cJSON_AddNumberToObject(config, KEPT[i], json_number(base, KEPT[i], 0));
    add_stops(config, &saved->policy.vocabulary);
    add_sampling(config, saved, n_rows);
    return ok && json_write_in(folder, NAME, config, err) &&
           name_end_of_turn(folder, &saved->policy.vocabulary, err) &&
           name_tokenizer_class(folder, saved->policy.vocabulary.tokenizer, err);
}

/* The model card */

/* A name from the config, as Markdown code that nothing in it can end. */
static void add_code(Text *card, const char *name) {
    text_add(card, "`");
    for (const char *at = name; *at; at++)
        text_add_bytes(card, *at == '`' || iscntrl((unsigned char)*at) ? "?" : at, 1);
    text_add(card, "`");
}

/* The hub refuses a card whose base_model is a path. A JSON string is a YAML one too. */
static void add_front_matter(Text *card, const cJSON *manifest) {
    bool is_merged = json_get(manifest, "merge");
    text_addf(card, "---\nlibrary_name: %s\npipeline_tag: text-generation\ntags: [twinroll]\n",
              is_merged ? "transformers" : "peft");
    if (hub_is_name(json_string(manifest, "base_model", ""))) {
        AUTO_FREE char *quoted = json_print(json_get(manifest, "base_model"), false);
        text_addf(card, "base_model: %s\n", quoted);
    }
    text_add(card, "---\n\n");
}

static void add_summary(Text *card, const cJSON *manifest) {
    const char *method = json_string(manifest, "method", "");
    text_addf(card, "# An agent trained with twinroll\n\n%s ",
              json_get(manifest, "weights") ? "A full fine-tune of"
              : json_get(manifest, "merge") ? "A LoRA adapter merged into"
                                            : "A LoRA adapter for");
    add_code(card, json_string(manifest, "base_model", ""));
    text_addf(card, ", after step %.0f of `%s`", json_number(manifest, "step", 0), method);
    if (!text_equal(method, "sft")) {
        text_add(card, " on ");
        add_code(card, json_string(json_get(manifest, "env"), "name", ""));
    }
    text_add(card, ". The base model's licence applies.\n\n");
}

/* Given an adapter, transformers would take the base model's generation config. What the user's
 * environment wrote stays in agent.json, and is never spelt out as code. */
static void add_usage(Text *card, const cJSON *manifest) {
    const cJSON *env = json_get(manifest, "env");
    bool has_own_prompts = json_get(env, "action_tags") && !json_get(env, "system");
    text_addf(
        card,
        "```python\n"
        "import json\n"
        "from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig\n\n"
        "tokenizer = AutoTokenizer.from_pretrained(folder)\n"
        "model = AutoModelForCausalLM.from_pretrained(folder)%s\n\n"
        "with open(f\"{folder}/agent.json\", \"rb\") as file:\n"
        "    agent = json.load(file)\n"
        "env, options = agent[\"env\"], agent[\"chat\"][\"template_arguments\"]\n"
        "messages = [%s{\"role\": \"user\", \"content\": text}]\n"
        "inputs = tokenizer.apply_chat_template(\n"
        "    messages, add_generation_prompt=True, return_dict=True, return_tensors=\"pt\", "
        "**options\n"
        ")\n"
        "stops = [closing for _, closing in env[\"action_tags\"]] + env[\"stops\"]\n"
        "output = model.generate(**inputs, stop_strings=stops or None, tokenizer=tokenizer)\n"
        "```\n\n%s",
        json_get(manifest, "merge")
            ? ""
            : "  # needs peft\n"
              "model.generation_config = GenerationConfig.from_pretrained(folder)  "
              "# in place of the base's",
        has_own_prompts ? "" : "{\"role\": \"system\", \"content\": env[\"system\"]}, ",
        has_own_prompts
            ? "It was trained on the prompts of your own agent or data set, so use the same. A "
              "prompt that was\ntext had no chat template."
            : "`agent.json` has the system message and the settings that it was trained with, and "
              "twinroll's\n`examples/agent.py` runs it with them.");
    const char *kind = json_get(manifest, "skills") ? "skills" : "tips";
    const cJSON *memory = json_get(manifest, kind);
    if (memory) {
        text_addf(card, " `%s.json` holds its %s, which are retrieved with\n", kind, kind);
        add_code(card, json_string(memory, "embedder", ""));
        text_add(card, ".");
    }
    text_add(card, "\n");
}

char *manifest_describe_merge(const cJSON *manifest) {
    const cJSON *merge = json_get(manifest, "merge");
    double n_turns = json_number(merge, "turns", 0);
    AUTO_FREE char *scored = n_turns > 0 ? text_format("%.0f of the run's turns", n_turns)
                                         : alloc_string("a fixed text");
    return text_format(
        "Rounding to %s left %.3g%% of the updated weights unchanged, and its error is %.3g%% of "
        "the update's norm.\nOn %.0f tokens of %s, log-probabilities moved by %.2g on average and "
        "%.2g at most.",
        json_string(merge, "dtype", ""), 100 * json_number(merge, "unchanged", 0),
        100 * json_number(merge, "error", 0), json_number(merge, "tokens", 0), scored,
        json_number(merge, "mean_logprob_gap", 0), json_number(merge, "max_logprob_gap", 0));
}

static bool write_card(const char *folder, const cJSON *manifest, Error *err) {
    AUTO_FREE Text card = {0};
    add_front_matter(&card, manifest);
    add_summary(&card, manifest);
    add_usage(&card, manifest);
    if (json_get(manifest, "merge")) {
        AUTO_FREE char *loss = manifest_describe_merge(manifest);
        text_addf(&card, "\n%s\n", loss);
    }
    return file_write_in(folder, "README.md", &card, err);
}

bool metadata_write(const char *folder, const cJSON *manifest, const SavedRun *saved, Error *err) {
    return write_generation_config(folder, saved, err) &&
           json_write_in(folder, EXPORT_MANIFEST_FILE, manifest, err) &&
           write_card(folder, manifest, err);
}
