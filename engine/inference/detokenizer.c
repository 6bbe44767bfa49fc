#include "engine/inference/detokenizer.h"

#include "engine/text/action_syntax.h"

void detokenizer_add(Detokenizer *detokenizer, int32_t token) {
    detokenizer->n_old = detokenizer->bytes.n;
    text_add(&detokenizer->bytes, "");
    tokenizer_decode(detokenizer->tokenizer, &detokenizer->bytes, &token, 1);
}

bool detokenizer_cut_at_stop(Detokenizer *detokenizer, size_t earliest) {
    Text *bytes = &detokenizer->bytes;
    size_t end = bytes->n;
    for (const char *const *stop = detokenizer->stops; stop && *stop; stop++) {
        const char *found =
            find_new(bytes->items, bytes->n, earliest, detokenizer->n_old, *stop, strlen(*stop));
        if (found) end = MIN(end, (size_t)(found - bytes->items));
    }
    if (end == bytes->n) return false;
    bytes->items[bytes->n = end] = '\0';
    return true;
}

static bool may_start_stop(const Detokenizer *detokenizer, size_t at) {
    size_t n_left = detokenizer->bytes.n - at;
    for (const char *const *stop = detokenizer->stops; stop && *stop; stop++)
        if (strlen(*stop) > n_left && memcmp(*stop, detokenizer->bytes.items + at, n_left) == 0)
            return true;
    return false;
}

static bool starts_incomplete_character(const Text *bytes, size_t at) {
    uint8_t lead = (uint8_t)bytes->items[at];
    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 1;
    return at + length > bytes->n;
}

void detokenizer_stream(Detokenizer *detokenizer, Text *text, bool is_finished) {
    const Text *bytes = &detokenizer->bytes;
    size_t start = detokenizer->n_streamed, end = is_finished ? bytes->n : start;
    while (end < bytes->n && !may_start_stop(detokenizer, end) &&
           !starts_incomplete_character(bytes, end))
        end++;
    AUTO_FREE char *repaired = text_repair(end > start ? bytes->items + start : "", end - start);
    text_add(text, repaired);
    detokenizer->n_streamed = end;
}

char *response_to_text(const Response *response, const Vocabulary *vocabulary) {
    size_t n_ids = response->ids.n;
    if (n_ids && vocabulary_is_stop(vocabulary, response->ids.items[n_ids - 1])) n_ids--;
    AUTO_FREE Text bytes = {0};
    tokenizer_decode(vocabulary->tokenizer, &bytes, response->ids.items, n_ids);
    return text_repair(bytes.items, bytes.n);
}
