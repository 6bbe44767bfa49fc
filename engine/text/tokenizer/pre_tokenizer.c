#include "engine/text/tokenizer/pre_tokenizer.h"

#include <ctype.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_STAGES = 8 };

/* Oniguruma's \s, as the members of a class. PCRE2's also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
#define PUNCTUATION "\\p{P}$+<=>^`|~"

static const char BYTE_LEVEL_PATTERN[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
static const char BERT_PATTERN[] = "[" PUNCTUATION "]|[^\\s" PUNCTUATION "]+";

/* Each match is a word. So is the text between matches, if the stage keeps it. */
typedef struct {
    pcre2_code *pattern;
    pcre2_match_data *match;
    bool keeps_gaps;
} Stage;

struct PreTokenizer {
    Stage stages[MAX_STAGES];
    size_t n_stages;
    bool byte_level;
};

static bool translate_escape(Text *out, char letter, bool in_class) {
    if (letter == 's')
        text_add(out, in_class ? SPACES : "[" SPACES "]");
    else if (letter == 'S' && !in_class)
        text_add(out, "[^" SPACES "]");
    else if (letter && (strchr("pPrnt", letter) || ispunct((uint8_t)letter)))
        text_addf(out, "\\%c", letter);
    else
        return false;
    return true;
}

/* From Oniguruma's dialect to PCRE2's. Refuses what the two read differently: anchors, most
 * escapes, classes inside classes, verbs such as (*ACCEPT), and the counts {,n} and {n,m}+. */
static bool translate_pattern(Text *out, const char *pattern, Error *err) {
    bool in_class = false, in_count = false;
    for (const char *at = pattern; *at; at++) {
        bool same = in_class ? *at != '[' && !text_starts_with(at, "&&")
                             : !strchr("^$", *at) && !text_starts_with(at, "{,") &&
                                   !text_starts_with(at, "(*") &&
                                   !(in_count && text_starts_with(at, "}+"));
        if (!same || (*at == '\\' && !translate_escape(out, at[1], in_class)))
            return error_set(err, "the pattern is not supported at \"%s\"", at);
        if (*at == '\\') {
            at++;
            continue;
        }
        if (*at == '[' || *at == ']') in_class = *at == '[';
        if (*at == '{') in_count = isdigit((uint8_t)at[1]);
        text_add_bytes(out, at, 1);
    }
    return true;
}

static bool pcre2_failed(Error *err, int code) {
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(code, message, sizeof message);
    return error_set(err, "the pre-tokenizer's pattern failed: %s", (const char *)message);
}

static bool add_stage(PreTokenizer *pre_tokenizer, const char *pattern, bool keeps_gaps,
                      Error *err) {
    if (pre_tokenizer->n_stages == MAX_STAGES)
        return error_set(err, "more than %d pre-tokenizers are not supported", MAX_STAGES);
    AUTO_FREE Text translated = {0};
    bool ok = translate_pattern(&translated, pattern, err);
    int code = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *compiled = ok ? pcre2_compile((PCRE2_SPTR)slice_of_text(&translated).bytes,
                                              translated.n, PCRE2_UTF, &code, &offset, NULL)
                              : NULL;
    if (!compiled) return ok && pcre2_failed(err, code);
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE); /* pcre2_match interprets if this fails */
    pre_tokenizer->stages[pre_tokenizer->n_stages++] =
        (Stage){compiled, pcre2_match_data_create(1, NULL), keeps_gaps};
    return true;
}

static bool add_split(PreTokenizer *pre_tokenizer, const cJSON *json, Error *err) {
    const char *pattern = json_string(json_get(json, "pattern"), "Regex", NULL);
    if (!pattern || !text_equal(json_string(json, "behavior", ""), "Isolated") ||
        json_bool(json, "invert", false))
        return error_set(err, "Split is supported only with a Regex, Isolated and not inverted");
    return add_stage(pre_tokenizer, pattern, true, err);
}

static bool add_byte_level(PreTokenizer *pre_tokenizer, const cJSON *json, Error *err) {
    if (json_bool(json, "add_prefix_space", false))
        return error_set(err, "ByteLevel with add_prefix_space is not supported");
    pre_tokenizer->byte_level = true;
    return !json_bool(json, "use_regex", true) ||
           add_stage(pre_tokenizer, BYTE_LEVEL_PATTERN, true, err);
}

static bool add_pre_tokenizer(PreTokenizer *pre_tokenizer, const cJSON *json, Error *err) {
    const char *type = json_string(json, "type", "");
    if (pre_tokenizer->byte_level)
        return error_set(err, "\"%s\" after ByteLevel is not supported", type);
    if (text_equal(type, "Split")) return add_split(pre_tokenizer, json, err);
    if (text_equal(type, "ByteLevel")) return add_byte_level(pre_tokenizer, json, err);
    if (text_equal(type, "BertPreTokenizer"))
        return add_stage(pre_tokenizer, BERT_PATTERN, false, err);
    if (text_equal(type, "Digits")) {
        bool individual = json_bool(json, "individual_digits", false);
        return add_stage(pre_tokenizer, individual ? "\\p{N}" : "\\p{N}+", true, err);
    }
    return error_set(err, "the pre-tokenizer \"%s\" is not supported", type);
}

bool pre_tokenizer_create(PreTokenizer **out, const cJSON *json, Error *err) {
    PreTokenizer *pre_tokenizer = NEW(PreTokenizer);
    bool ok = true;
    if (text_equal(json_string(json, "type", ""), "Sequence")) {
        const cJSON *part, *parts = json_get(json, "pretokenizers");
        cJSON_ArrayForEach (part, parts) ok = ok && add_pre_tokenizer(pre_tokenizer, part, err);
    } else if (json) {
        ok = add_pre_tokenizer(pre_tokenizer, json, err);
    }
    if (!ok) pre_tokenizer_destroy(pre_tokenizer);
    *out = ok ? pre_tokenizer : NULL;
    return ok;
}

void pre_tokenizer_destroy(PreTokenizer *pre_tokenizer) {
    if (!pre_tokenizer) return;
    for (size_t i = 0; i < pre_tokenizer->n_stages; i++) {
        pcre2_match_data_free(pre_tokenizer->stages[i].match);
        pcre2_code_free(pre_tokenizer->stages[i].pattern);
    }
    free(pre_tokenizer);
}

bool pre_tokenizer_is_byte_level(const PreTokenizer *pre_tokenizer) {
    return pre_tokenizer->byte_level;
}

/* Cuts with one stage, and hands each piece to the next. */
static bool split_from(PreTokenizer *pre_tokenizer, size_t index, Slices *words, Slice text,
                       Error *err) {
    if (text.n == 0) return true;
    if (index == pre_tokenizer->n_stages) {
        VEC_PUSH(words, text);
        return true;
    }
    const Stage *stage = &pre_tokenizer->stages[index];
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(stage->match);
    for (size_t at = 0; at < text.n;) {
        int code = pcre2_match(stage->pattern, (PCRE2_SPTR)text.bytes, text.n, at,
                               PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, stage->match, NULL);
        if (code < 0 && code != PCRE2_ERROR_NOMATCH) return pcre2_failed(err, code);
        size_t start = code < 0 ? text.n : bounds[0], end = code < 0 ? text.n : bounds[1];
        Slice gap = {text.bytes + at, stage->keeps_gaps ? start - at : 0};
        Slice match = {text.bytes + start, end - start};
        if (!split_from(pre_tokenizer, index + 1, words, gap, err) ||
            !split_from(pre_tokenizer, index + 1, words, match, err))
            return false;
        at = end;
    }
    return true;
}

bool pre_tokenizer_split(PreTokenizer *pre_tokenizer, Slices *words, Slice text, Error *err) {
    return split_from(pre_tokenizer, 0, words, text, err);
}
