#include "tools/twinroll/export/card.h"

#include <ctype.h>

#include "engine/base/files.h"
#include "engine/model/formats/hub.h"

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
        char *quoted = json_print(json_get(manifest, "base_model"), false);
        text_addf(card, "base_model: %s\n", quoted);
        free(quoted);
    }
    text_add(card, "---\n\n");
}

static void add_origin(Text *card, const cJSON *manifest) {
    const char *method = json_string(manifest, "method", "");
    text_addf(card, "# An agent trained with twinroll\n\n%s ",
              json_get(manifest, "merge") ? "A LoRA adapter merged into" : "A LoRA adapter for");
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
    text_addf(card,
              "```python\n"
              "import json\n"
              "from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig\n\n"
              "tokenizer = AutoTokenizer.from_pretrained(folder)\n"
              "model = AutoModelForCausalLM.from_pretrained(folder)%s\n\n"
              "with open(f\"{folder}/agent.json\", \"rb\") as file:\n"
              "    agent = json.load(file)\n"
              "env, options = agent[\"env\"], agent[\"chat\"][\"template_arguments\"]\n"
              "messages = [{\"role\": \"system\", \"content\": env[\"system\"]}, "
              "{\"role\": \"user\", \"content\": text}]\n"
              "inputs = tokenizer.apply_chat_template(\n"
              "    messages, add_generation_prompt=True, return_dict=True, return_tensors=\"pt\", "
              "**options\n"
              ")\n"
              "stops = [closing for _, closing in env[\"action_tags\"]] + env[\"stops\"]\n"
              "output = model.generate(**inputs, stop_strings=stops or None, tokenizer=tokenizer)\n"
              "```\n\n"
              "`agent.json` has the system message and the settings that it was trained with, and "
              "twinroll's\n`examples/agent.py` runs it with them.",
              json_get(manifest, "merge")
                  ? ""
                  : "  # needs peft\n"
                    "model.generation_config = GenerationConfig.from_pretrained(folder)  "
                    "# in place of the base's");
    const char *kind = json_get(manifest, "skills") ? "skills" : "tips";
    const cJSON *memory = json_get(manifest, kind);
    if (memory) {
        text_addf(card, " `%s.json` holds its %s, which are retrieved with\n", kind, kind);
        add_code(card, json_string(memory, "embedder", ""));
        text_add(card, ".");
    }
    text_add(card, "\n");
}

char *card_describe_merge(const cJSON *merge) {
    double n_turns = json_number(merge, "turns", 0);
    char *scored = n_turns > 0 ? text_format("%.0f of the run's turns", n_turns)
                               : alloc_string("a fixed text");
    char *lines = text_format(
        "Rounding to %s left %.3g%% of the updated weights unchanged, and its error is %.3g%% of "
        "the update's norm.\nOn %.0f tokens of %s, log-probabilities moved by %.2g on average and "
        "%.2g at most.",
        json_string(merge, "dtype", ""), 100 * json_number(merge, "unchanged", 0),
        100 * json_number(merge, "error", 0), json_number(merge, "tokens", 0), scored,
        json_number(merge, "mean_logprob_gap", 0), json_number(merge, "max_logprob_gap", 0));
    free(scored);
    return lines;
}

bool card_write(const char *folder, const cJSON *manifest, Error *err) {
    Text card = {0};
    add_front_matter(&card, manifest);
    add_origin(&card, manifest);
    add_usage(&card, manifest);
    if (json_get(manifest, "merge")) {
        char *loss = card_describe_merge(json_get(manifest, "merge"));
        text_addf(&card, "\n%s\n", loss);
        free(loss);
    }
    bool ok = file_write_in(folder, "README.md", &card, err);
    VEC_FREE(&card);
    return ok;
}
