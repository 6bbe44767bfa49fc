#include "engine/model/formats/peft.h"

#include <math.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/model/formats/hub.h"

#define CONFIG_FILE "adapter_config.json"
#define WEIGHTS_FILE "adapter_model.safetensors"

enum { MAX_ALPHA = 1000000 }; /* as lora.alpha, where a run records it */

/* An adapter on a whole multimodal model has a longer root than one on its decoder alone. */
#define ROOT "base_model.model.model."

static char *lengthen_name(const char *name) {
    return text_format(ROOT "language_model.%s", name + strlen(ROOT));
}

/* PEFT passes over names that it does not know without failing. So for a multimodal base the
 * adapter's own file has both, and works on whichever class has loaded that base. */
static Parameters list_stored(const Adapter *adapter, bool has_both_names) {
    Parameters stored = {0};
    for (size_t i = 0; i < adapter->parameters.list.n; i++) {
        Parameter parameter = adapter->parameters.list.items[i];
        parameters_add(&stored, parameter.tensor, parameter.offset);
        if (!has_both_names) continue;
        AUTO_FREE char *longer = lengthen_name(parameter.tensor.name);
        parameter.tensor.name = longer;
        parameters_add(&stored, parameter.tensor, parameter.offset);
    }
    return stored;
}

bool peft_write_values(const Adapter *adapter, const float *values, const char *folder,
                       const char *name, Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_JSON cJSON *metadata = cJSON_CreateObject();
    cJSON_AddStringToObject(metadata, "format", "pt");
    parameters_stamp_base(metadata, adapter->decoder->fingerprint);
    AUTO(parameters_free)
    Parameters stored =
        list_stored(adapter, text_equal(name, WEIGHTS_FILE) && adapter->decoder->is_multimodal);
    return parameters_write(&stored, values, path, metadata, err);
}

static char *spell_name(Safetensors *files, const Parameter *parameter) {
    const char *name = parameter->tensor.name;
    AUTO_FREE char *longer = lengthen_name(name);
    if (safetensors_same(files, name, longer)) safetensors_ignore(files, name);
    return alloc_string(safetensors_has(files, longer) ? longer : name);
}

static bool read_tensor(Safetensors *files, float *values, const Parameter *parameter,
                        const char *name, Error *err) {
    Tensor wanted = parameter->tensor, stored;
    wanted.name = name;
    if (!safetensors_find(files, &stored, &wanted, err)) return false;
    tensor_read(values + parameter->offset, &stored, 0, tensor_count(&stored));
    return floats_are_finite(values + parameter->offset, tensor_count(&stored)) ||
           error_set(err, "the tensor %s is not finite", name);
}

/* Whether the config adapts the module whose A matrix is `name`. PEFT matches a list against the
 * ends of module names. Where a regular expression or a choice of layers decides, `guess` holds. */
static bool is_targeted(const cJSON *config, const char *name, bool guess) {
    const cJSON *targets = json_get(config, "target_modules");
    if (!targets || !cJSON_IsArray(targets) || json_get(config, "exclude_modules") ||
        json_get(config, "layers_to_transform"))
        return guess;
    bool found = false;
    for (const cJSON *target = targets->child; target && !found; target = target->next) {
        if (!cJSON_IsString(target)) continue;
        AUTO_FREE char *ending = text_format(".%s.lora_A.weight", target->valuestring);
        found = text_ends_with(name, ending);
    }
    return found;
}

static bool read_values(const Adapter *adapter, float *values, Safetensors *files,
                        const cJSON *config, Error *err) {
    AUTO_FREE float *host = adapter_download(adapter, values);
    size_t n_read = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < adapter->parameters.list.n; i += 2) {
        const Parameter *a = &adapter->parameters.list.items[i], *b = a + 1;
        AUTO_FREE char *a_name = spell_name(files, a), *b_name = spell_name(files, b);
        bool is_stored = safetensors_has(files, a_name) || safetensors_has(files, b_name);
        if (!is_targeted(config, a_name, is_stored)) continue;
        ok = read_tensor(files, host, a, a_name, err) && read_tensor(files, host, b, b_name, err);
        n_read++;
    }
    safetensors_ignore(files, ROOT "visual."); /* which no text passes through */
    const char *unknown = safetensors_unused(files);
    if (ok && unknown) ok = error_set(err, "the tensor %s is unknown", unknown);
    if (ok && n_read == 0) ok = error_set(err, "it holds no tensors");
    Device *device = adapter->decoder->device;
    if (ok) device->upload(device, values, host, adapter->parameters.n_values * sizeof *values);
    return ok;
}

/* A hub name in lower case, less its owner and the words that mark a quantised copy. */
static char *name_original(const char *name) {
    static const char *const MARKS[] = {"-4bit", "-8bit", "-int4", "-int8", "-nf4",    "-fp8",
                                        "-bf16", "-bnb",  "-awq",  "-gptq", "-unsloth"};
    const char *own = strchr(name, '/') + 1;
    char *folded = text_fold(own, strlen(own));
    for (size_t i = 0; i < COUNT_OF(MARKS); i++)
        if (text_ends_with(folded, MARKS[i])) folded[strlen(folded) - strlen(MARKS[i])] = '\0';
    return folded;
}

/* Copies of a model keep its name, though Meta's own begin with "Meta-". */
static bool may_be_copies(const char *name, const char *other_name) {
    AUTO_FREE char *one = name_original(name), *other = name_original(other_name);
    return text_equal(one + (text_starts_with(one, "meta-") ? strlen("meta-") : 0),
                      other + (text_starts_with(other, "meta-") ? strlen("meta-") : 0));
}

/* Our files hold their base model's fingerprint. Others only name it in their config. */
static bool check_base(const Decoder *decoder, const Safetensors *files, const cJSON *config,
                       const char *folder, Error *err) {
    const char *base = json_string(config, "base_model_name_or_path", "");
    Decoder *named = NULL;
    bool same = true;
    if (parameters_are_stamped(files))
        same = parameters_have_base(files, decoder->fingerprint);
    else if (decoder_open(&named, decoder->device, base, 1, false, err))
        same = named->fingerprint == decoder->fingerprint;
    else if (hub_is_name(base) && hub_is_name(decoder->name) && !may_be_copies(base, decoder->name))
        same = false;
    else
        log_warning("%s was made for \"%s\", which is not here to compare with %s", folder, base,
                    decoder->name);
    if (!same)
        error_set(err, "it was made for another base model, \"%s\"; check the key model", base);
    decoder_destroy(named);
    return same;
}

bool peft_read_values(const Adapter *adapter, float *values, const char *folder, const char *name,
                      Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    Safetensors *files = NULL;
    AUTO_JSON cJSON *config = NULL;
    bool ok = json_read_in(&config, folder, CONFIG_FILE, err) &&
              safetensors_open(&files, path, err) &&
              ((check_base(adapter->decoder, files, config, folder, err) &&
                read_values(adapter, values, files, config, err)) ||
               error_wrap(err, "%s does not fit %s", path, adapter->decoder->name));
    safetensors_close(files);
    return ok;
}

/* Other ways to start, such as PiSSA's, change the base weights whenever PEFT loads the adapter. */
static bool check_start(const cJSON *config, Error *err) {
    static const char *const PLAIN[] = {"gaussian", "orthogonal", "eva", "mica", "nora"};
    const char *start = json_string(config, "init_lora_weights", PLAIN[0]);
    for (size_t i = 0; i < COUNT_OF(PLAIN); i++)
        if (text_equal(start, PLAIN[i])) return true;
    return error_set(err, "init_lora_weights \"%s\" is not supported: convert it to plain LoRA",
                     start);
}

/* As plain LoRA has it, whose scale is alpha / r. */
static double alpha_of(const cJSON *config) {
    return json_number(config, "lora_alpha", 0) *
           (json_bool(config, "use_rslora", false) ? sqrt(json_number(config, "r", 0)) : 1);
}

static bool check_config(const cJSON *config, Error *err) {
    static const char *const VARIANTS[] = {"use_dora",          "use_qalora",
                                           "use_bdlora",        "fan_in_fan_out",
                                           "lora_bias",         "rank_pattern",
                                           "alpha_pattern",     "modules_to_save",
                                           "layer_replication", "alora_invocation_tokens",
                                           "target_parameters", "trainable_token_indices",
                                           "arrow_config",      "kasa_config",
                                           "monteclora_config"};
    const char *type = json_string(config, "peft_type", "missing");
    if (!text_equal(type, "LORA")) return error_set(err, "peft_type is %s, not LORA", type);
    for (size_t i = 0; i < COUNT_OF(VARIANTS); i++) {
        const cJSON *value = json_get(config, VARIANTS[i]);
        if (value && (cJSON_IsTrue(value) || cJSON_IsNumber(value) || value->child))
            return error_set(err, "%s is not supported", VARIANTS[i]);
    }
    if (!check_start(config, err)) return false;
    if (!json_is_integer(json_get(config, "r"), 1, LORA_MAX_RANK))
        return error_set(err, "r must be a whole number from 1 to %d", LORA_MAX_RANK);
    double alpha = alpha_of(config);
    return (alpha > 0 && alpha <= MAX_ALPHA) ||
           error_set(err, "lora_alpha must be positive, and at most %d", MAX_ALPHA);
}

static bool read_config(int *rank, double *alpha, const char *folder, Error *err) {
    AUTO_JSON cJSON *config = NULL;
    bool ok = json_read_in(&config, folder, CONFIG_FILE, err) &&
              (check_config(config, err) || error_wrap(err, "%s/" CONFIG_FILE, folder));
    if (ok) {
        *rank = (int)json_number(config, "r", 0);
        *alpha = alpha_of(config);
    }
    return ok;
}

/* A pickle can run any code, so only PyTorch's guarded loader should open one. */
static bool check_not_pickled(const char *folder, Error *err) {
    return folder_has(folder, WEIGHTS_FILE) || !folder_has(folder, "adapter_model.bin") ||
           error_set(err,
                     "%s has only adapter_model.bin, a pickle. Convert it in that folder with "
                     "python3 -c 'import torch, safetensors.torch as s; s.save_file(torch.load("
                     "\"adapter_model.bin\", \"cpu\", weights_only=True), \"" WEIGHTS_FILE "\")'",
                     folder);
}

bool peft_open(Adapter **out, const Decoder *decoder, const char *folder, Error *err) {
    int rank = 0;
    double alpha = 0;
    *out = read_config(&rank, &alpha, folder, err) && check_not_pickled(folder, err)
               ? adapter_create(decoder, rank, alpha)
               : NULL;
    return *out != NULL;
}

bool peft_load(Adapter *adapter, const char *folder, Error *err) {
    int rank = 0;
    double alpha = 0;
    if (!read_config(&rank, &alpha, folder, err)) return false;
    if (rank != adapter->rank || alpha != adapter->alpha)
        return error_set(err, "%s has rank %d and alpha %g, but lora.rank is %d and lora.alpha %g",
                         folder, rank, alpha, adapter->rank, adapter->alpha);
    if ((!adapter->params && !adapter_initialise(adapter, 0, err)) ||
        !peft_read_values(adapter, adapter->params, folder, WEIGHTS_FILE, err))
        return false;
    adapter_commit(adapter);
    return true;
}

static Strings list_modules(const Decoder *decoder) {
    Strings modules = {0};
    for (int b = 0; b < shape_count_blocks(&decoder->shape); b++) {
        const BlockShape *block = decoder->blocks[b].shape;
        for (int l = 0; l < block->n_linears; l++)
            for (int p = 0; p < block->linears[l].n_parts; p++)
                strings_intern(&modules, strchr(block->linears[l].names[p], '.') + 1);
    }
    return modules;
}

bool peft_save(const Adapter *adapter, const float *params, const char *folder, Error *err) {
    AUTO_JSON cJSON *config = cJSON_CreateObject();
    cJSON_AddStringToObject(config, "peft_type", "LORA");
    cJSON_AddStringToObject(config, "task_type", "CAUSAL_LM");
    cJSON_AddStringToObject(config, "base_model_name_or_path", adapter->decoder->name);
    cJSON_AddNumberToObject(config, "r", adapter->rank);
    cJSON_AddNumberToObject(config, "lora_alpha", adapter->alpha);
    cJSON_AddNumberToObject(config, "lora_dropout", 0);
    AUTO(strings_free) Strings modules = list_modules(adapter->decoder);
    cJSON_AddItemToObject(config, "target_modules", json_from_strings(&modules));
    const cJSON *carried = adapter->tokenizer_config;
    return json_write_in(folder, CONFIG_FILE, config, err) &&
           (!carried || json_write_in(folder, "tokenizer_config.json", carried, err)) &&
           peft_write_values(adapter, params, folder, WEIGHTS_FILE, err);
}
