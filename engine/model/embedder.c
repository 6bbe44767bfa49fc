#include "engine/model/embedder.h"

#include "engine/base/files.h"
#include "engine/model/families/bert.h"
#include "engine/model/formats/hub.h"
#include "engine/model/vocabulary.h"

enum { MIN_BATCH_TOKENS = 1024, MAX_BATCH_TEXTS = 256 };

typedef enum { POOL_MEAN, POOL_FIRST, POOL_LAST } Pooling;

struct Embedder {
    Tokenizer *tokenizer;
    Pooling pooling;
    int width, max_text_tokens, max_batch_tokens;

    Bert *bert; /* or else: */
    Decoder *decoder;
    Pass *pass;

    int32_t *firsts, *ends;
    float *vectors;
    Arena arena;
    size_t n_arena_bytes;
};

static bool parse_pooling(Pooling *pooling, const cJSON *config, Error *err) {
    static const struct {
        const char *mode, *flag;
    } MODES[] = {[POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
                 [POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
                 [POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"}};
    int n_flags = 0;
    for (const cJSON *item = cJSON_IsObject(config) ? config->child : NULL; item; item = item->next)
        n_flags += text_starts_with(item->string, "pooling_mode_") && cJSON_IsTrue(item);
    for (size_t i = 0; i < COUNT_OF(MODES); i++) {
        *pooling = (Pooling)i;
        if (text_equal(json_string(config, "pooling_mode", ""), MODES[i].mode) ||
            (n_flags == 1 && json_bool(config, MODES[i].flag, false)))
            return true;
    }
    return error_set(err,
                     "1_Pooling/config.json must pool by the mean, the first token or the last");
}

/* A plain transformers folder has no such file, and keeps the default of its kind of model. */
static bool read_pooling(Pooling *pooling, const char *folder, Error *err) {
    if (folder_has(folder, "2_Dense"))
        return error_set(err, "a Dense module after pooling is not supported");
    AUTO_JSON cJSON *config = NULL;
    return json_read_optional(&config, folder, "1_Pooling/config.json", err) &&
           (!config || parse_pooling(pooling, config, err));
}

/* Lowers `limit` to sentence-transformers' own or, without one, to the tokenizer's. */
static bool read_text_limit(int *limit, const char *folder, Error *err) {
    AUTO_JSON cJSON *sentence = NULL, *tokenizer = NULL;
    bool ok = json_read_optional(&sentence, folder, "sentence_bert_config.json", err) &&
              json_read_optional(&tokenizer, folder, "tokenizer_config.json", err);
    const cJSON *length = json_get(tokenizer, "model_max_length"); /* 1e30 if there is none */
    int stated = json_is_integer(length, 1, *limit) ? length->valueint : *limit;
    ok = ok && config_size(&stated, sentence, "max_seq_length", stated, 1, err);
    if (json_bool(sentence, "do_lower_case", false))
        ok = error_set(err, "do_lower_case in sentence_bert_config.json is not supported");
    *limit = MIN(MIN(stated, *limit), EMBEDDER_MAX_TEXT_TOKENS);
    return ok;
}

static void lay_out(Embedder *embedder) {
    Arena *arena = &embedder->arena;
    pass_destroy(embedder->pass);
    if (embedder->decoder)
        embedder->pass = pass_create(arena, embedder->decoder,
                                     &(PassSizes){.max_tokens = embedder->max_batch_tokens});
    embedder->firsts = ARENA_ARRAY(arena, int32_t, MAX_BATCH_TEXTS);
    embedder->ends = ARENA_ARRAY(arena, int32_t, MAX_BATCH_TEXTS);
    embedder->vectors = ARENA_ARRAY(arena, float, MAX_BATCH_TEXTS *(size_t)embedder->width);
    embedder->n_arena_bytes = arena->n_used;
}

static bool open_folder(Embedder *embedder, const char *folder, const cJSON *config, Error *err) {
    Device *device = embedder->arena.device;
    bool is_bert = text_equal(json_string(config, "model_type", ""), "bert");
    int n_vocab = 0;
    embedder->pooling = is_bert ? POOL_MEAN : POOL_LAST;
    if (!config_size(&embedder->width, config, "hidden_size", 0, 8, err) ||
        !config_size(&n_vocab, config, "vocab_size", 0, 1, err) ||
        !config_size(&embedder->max_text_tokens, config, "max_position_embeddings", 0, 1, err))
        return error_wrap(err, "%s/config.json", folder);
    if (!read_pooling(&embedder->pooling, folder, err) ||
        !read_text_limit(&embedder->max_text_tokens, folder, err))
        return error_wrap(err, "%s", folder);
    embedder->max_batch_tokens = MAX(embedder->max_text_tokens, MIN_BATCH_TOKENS);
    bool ok = is_bert ? bert_open(&embedder->bert, device, folder, config,
                                  embedder->max_batch_tokens, err)
                      : decoder_open(&embedder->decoder, device, folder, embedder->max_text_tokens,
                                     false, err);
    return ok && tokenizer_load(&embedder->tokenizer, folder, err) &&
           vocabulary_check_rows(embedder->tokenizer, n_vocab, folder, err);
}

/* A partial download would otherwise pass for a plain transformers model, and pool another way. */
static bool check_layout(const char *model, const char *folder, const cJSON *config, Error *err) {
    bool is_usual = text_equal(json_string(config, "model_type", ""), "bert");
    AUTO_JSON cJSON *modules = NULL;
    bool ok = hub_check_file(model, folder, "modules.json", is_usual, err) &&
              hub_check_file(model, folder, "sentence_bert_config.json", is_usual, err) &&
              json_read_optional(&modules, folder, "modules.json", err);
    const cJSON *module = NULL;
    cJSON_ArrayForEach (module, modules) {
        const char *type = json_string(module, "type", "");
        AUTO_FREE char *file = path_join(json_string(module, "path", ""), "config.json");
        if (ok && (text_ends_with(type, "Pooling") || text_ends_with(type, "Dense")))
            ok = hub_check_file(model, folder, file, true, err) &&
                 (folder_has(folder, file) ||
                  error_set(err, "%s lacks %s, which its modules.json names", folder, file));
    }
    return ok;
}

bool embedder_open(Embedder **out, Device *device, const char *model, Error *err) {
    Embedder *embedder = NEW(Embedder);
    embedder->arena.device = device;
    AUTO_JSON cJSON *config = NULL;
    AUTO_FREE char *folder = hub_locate(model, err);
    bool ok = folder && hub_check_no_adapter(folder, err) &&
              json_read_in(&config, folder, "config.json", err) &&
              check_layout(model, folder, config, err) &&
              open_folder(embedder, folder, config, err);
    ok ? lay_out(embedder) : embedder_destroy(embedder);
    *out = ok ? embedder : NULL;
    return ok;
}

bool embedder_load(Embedder *embedder, Error *err) {
    Workload workload = embedder_workload(embedder);
    if (!(embedder->bert ? bert_load(embedder->bert, err) : decoder_load(embedder->decoder, err)) ||
        !arena_open(&embedder->arena, embedder->n_arena_bytes, "the embedder's activations", err))
        return false;
    lay_out(embedder);
    return device_reserve(embedder->arena.device, &workload, err);
}

void embedder_destroy(Embedder *embedder) {
    if (!embedder) return;
    arena_close(&embedder->arena);
    pass_destroy(embedder->pass);
    decoder_destroy(embedder->decoder);
    bert_destroy(embedder->bert);
    tokenizer_destroy(embedder->tokenizer);
    free(embedder);
}

int embedder_width(const Embedder *embedder) { return embedder->width; }

size_t embedder_bytes(const Embedder *embedder) {
    return embedder->n_arena_bytes +
           (embedder->bert ? bert_bytes(embedder->bert) : embedder->decoder->n_bytes);
}

Workload embedder_workload(const Embedder *embedder) {
    if (embedder->bert) return bert_workload(embedder->bert);
    Workload workload = {0};
    pass_add_workload(&workload, embedder->decoder, &embedder->pass->sizes);
    return workload;
}

/* The tokens of each text that `pooling` averages. */
static Spans upload_spans(const Embedder *embedder, const Forest *texts, Pooling pooling) {
    int32_t firsts[MAX_BATCH_TEXTS], ends[MAX_BATCH_TEXTS];
    Spans spans = {.firsts = embedder->firsts, .ends = embedder->ends};
    for (int32_t first = 0; first < (int32_t)texts->ids.n; first = texts->ends.items[first]) {
        int32_t end = texts->ends.items[first];
        int s = spans.n_spans++;
        firsts[s] = pooling == POOL_LAST ? end - 1 : first;
        ends[s] = pooling == POOL_FIRST ? first + 1 : end;
        spans.max_length = MAX(spans.max_length, ends[s] - firsts[s]);
    }
    Device *device = embedder->arena.device;
    device->upload(device, embedder->firsts, firsts, (size_t)spans.n_spans * sizeof *firsts);
    device->upload(device, embedder->ends, ends, (size_t)spans.n_spans * sizeof *ends);
    return spans;
}

static void run_batch(Embedder *embedder, float *vectors, const Forest *texts) {
    Device *device = embedder->arena.device;
    const Act *hidden = NULL;
    device->queue.enter(device, PHASE_EMBED);
    if (embedder->bert) {
        Spans whole = upload_spans(embedder, texts, POOL_MEAN);
        hidden = bert_forward(embedder->bert, texts, &whole);
    } else {
        pass_forward_tree(embedder->pass, (Model){embedder->decoder, NULL}, texts);
        hidden = embedder->pass->hidden;
    }
    Spans pooled = upload_spans(embedder, texts, embedder->pooling);
    device->pool_forward(device, embedder->vectors, hidden, &pooled, embedder->width);
    device->queue.enter(device, PHASE_NONE);
    device->download(device, vectors, embedder->vectors,
                     (size_t)pooled.n_spans * (size_t)embedder->width * sizeof *vectors);
}

static bool encode(const Embedder *embedder, Ids *ids, const char *text, const char *mark,
                   Error *err) {
    const char *kept = NULL;
    for (const char *at = text; mark && (at = strstr(at, mark)); at++) kept = at;
    size_t max_tokens = (size_t)embedder->max_text_tokens;
    return kept ? tokenizer_encode_keeping(embedder->tokenizer, ids, text, kept, max_tokens, err)
                : tokenizer_encode_framed(embedder->tokenizer, ids, text, max_tokens, err);
}

bool embedder_run(Embedder *embedder, float *vectors, const char *const *texts, size_t n_texts,
                  const char *mark, Error *err) {
    Forest batch = {0};
    AUTO_FREE Ids ids = {0};
    size_t first = 0, width = (size_t)embedder->width, max_texts = MAX_BATCH_TEXTS;
    if (embedder->decoder)
        max_texts = MIN(max_texts, pass_max_leaves(embedder->decoder, embedder->max_batch_tokens));
    bool ok = true;
    for (size_t i = 0; i < n_texts; i++) {
        ids.n = 0;
        ok = encode(embedder, &ids, texts[i], mark, err) &&
             (ids.n > 0 || error_set(err, "cannot embed a text with no tokens"));
        if (!ok) break;
        if (batch.ids.n + ids.n > (size_t)embedder->max_batch_tokens || i - first == max_texts) {
            run_batch(embedder, vectors + first * width, &batch);
            forest_clear(&batch);
            first = i;
        }
        forest_add_chain(&batch, ids.items, ids.n);
    }
    if (ok && batch.ids.n) run_batch(embedder, vectors + first * width, &batch);
    forest_free(&batch);
    return ok && device_finish(embedder->arena.device, err) &&
           (floats_are_finite(vectors, n_texts * width) ||
            error_set(err, "an embedding is not finite: the embedder's weights are damaged"));
}
