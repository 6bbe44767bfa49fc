#include "engine/model/digest.h"

#include "engine/base/rng.h"
#include "engine/model/families/family.h"
#include "engine/model/formats/hub.h"
#include "engine/model/vocabulary.h"

static uint64_t add_json(uint64_t digest, const cJSON *json) {
    if (!json) return rng_derive(digest, 0);
    AUTO_FREE char *text = json_print(json, false);
    digest = rng_derive_text(digest, text);
    return digest;
}

/* What the tensors' shapes leave open. RoPE's frequencies are rounded, as powf differs among
 * machines in the last bit. */
static bool digest_decoder(uint64_t *digest, const cJSON *config, Error *err) {
    DecoderShape shape = {0};
    if (!decoder_shape_parse(&shape, config, err)) return false;
    AUTO_FREE Text text = {0};
    text_addf(&text, "%d %d %d %d %g", shape.n_layers, shape.heads.n_query, shape.heads.n_kv,
              shape.has_head_norms, (double)shape.eps);
    for (int i = 0; i < shape.rotary_dim / 2; i++)
        text_addf(&text, " %.3g", (double)shape.frequencies[i]);
    if (shape.rope_scale != 1) text_addf(&text, " %.3g", (double)shape.rope_scale);
    if (shape.delta_heads.n_key) text_addf(&text, " %d", shape.delta_heads.n_key);
    *digest = rng_derive_text(0, text.items);
    return true;
}

static bool digest_config(uint64_t *digest, const char *folder, Error *err) {
    static const char *const BERT_KEYS[] = {"num_hidden_layers", "num_attention_heads",
                                            "layer_norm_eps"};
    AUTO_JSON cJSON *config = NULL;
    bool ok = json_read_in(&config, folder, "config.json", err);
    if (text_equal(json_string(config, "model_type", ""), "bert"))
        for (size_t i = 0; i < COUNT_OF(BERT_KEYS); i++)
            *digest = add_json(*digest, json_get(config, BERT_KEYS[i]));
    else
        ok = ok && digest_decoder(digest, config, err);
    return ok;
}

static bool add_pooling(uint64_t *digest, const char *folder, Error *err) {
    AUTO_JSON cJSON *pooling = NULL, *sentence = NULL;
    bool ok = json_read_optional(&pooling, folder, "1_Pooling/config.json", err) &&
              json_read_optional(&sentence, folder, "sentence_bert_config.json", err);
    *digest = add_json(add_json(*digest, pooling), json_get(sentence, "max_seq_length"));
    return ok;
}

/* Every token's text, and the ids of all of them in one text, which tries the merges. */
static bool digest_tokens(uint64_t *digest, Tokenizer *tokenizer, Error *err) {
    AUTO_FREE Text all = {0};
    text_add(&all, "Café DÉJÀ vu, 12345 cafe\xcc\x81s!\n\n  It's 漢字.");
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        size_t start = all.n;
        tokenizer_decode(tokenizer, &all, &id, 1);
        *digest = rng_derive_bytes(*digest, all.items + start, all.n - start);
        text_add(&all, "\n");
    }
    AUTO_FREE char *text = text_repair(all.items, all.n);
    AUTO_FREE Ids ids = {0};
    bool ok = tokenizer_encode(tokenizer, &ids, text, err);
    *digest = rng_derive_bytes(*digest, ids.items, ids.n * sizeof *ids.items);
    return ok;
}

static bool add_chat(uint64_t *digest, const Vocabulary *vocabulary, Error *err) {
    static const Message CHAT[] = {
        {ROLE_SYSTEM, "a"}, {ROLE_USER, "b"}, {ROLE_ASSISTANT, "c"}, {ROLE_USER, "d"}};
    AUTO_FREE Ids ids = {0};
    bool ok = chat_encode(vocabulary->chat, &ids, CHAT, COUNT_OF(CHAT), true, err);
    for (int32_t id = 0; id < tokenizer_size(vocabulary->tokenizer); id++)
        if (vocabulary_is_stop(vocabulary, id)) VEC_PUSH(&ids, id);
    *digest = rng_derive_bytes(*digest, ids.items, ids.n * sizeof *ids.items);
    return ok;
}

static bool digest_policy(ModelDigest *digest, const char *folder, const char *chat_format,
                          Error *err) {
    int format = config_find_name(CHAT_FORMAT_NAMES, chat_format);
    if (format < 0) return error_set(err, "unknown chat format \"%.100s\"", chat_format);
    Vocabulary vocabulary;
    bool ok = vocabulary_open(&vocabulary, folder, err) &&
              digest_tokens(&digest->tokenizer, vocabulary.tokenizer, err);
    /* A base model may have no template, where its adapter brings one. */
    if (ok && vocabulary_open_chat(&vocabulary, "", &(ChatOptions){.format = format}, err))
        ok = add_chat(&digest->tokenizer, &vocabulary, err);
    vocabulary_close(&vocabulary);
    return ok;
}

static bool digest_embedder(ModelDigest *digest, const char *folder, Error *err) {
    Tokenizer *tokenizer = NULL;
    bool ok = tokenizer_load(&tokenizer, folder, err) &&
              digest_tokens(&digest->tokenizer, tokenizer, err) &&
              add_pooling(&digest->config, folder, err);
    tokenizer_destroy(tokenizer);
    return ok;
}

bool model_digest(ModelDigest *digest, const char *model, const char *chat_format, Error *err) {
    *digest = (ModelDigest){0};
    AUTO_FREE char *folder = hub_locate(model, err);
    Safetensors *files = NULL;
    bool ok = folder && digest_config(&digest->config, folder, err) &&
              (chat_format ? digest_policy(digest, folder, chat_format, err)
                           : digest_embedder(digest, folder, err)) &&
              safetensors_open_model(&files, folder, err);
    /* A tied head may be stored or not. */
    const char *head = "lm_head.weight";
    if (ok)
        digest->weights = safetensors_digest(
            files, safetensors_same(files, head, "model.embed_tokens.weight") ? head : "");
    safetensors_close(files);
    return ok;
}
