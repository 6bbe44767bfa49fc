#include "engine/text/tokenizer/wordpiece.h"

/* A word costs the square of its length, so the file's own limit is limited in turn. */
enum { MAX_WORD_CHARACTERS = 1000 };

struct WordPiece {
    const TokenTable *table;
    char *prefix; /* marks a token that continues a word */
    int32_t unknown_id;
    size_t max_word_characters;
    Text piece;
};

bool wordpiece_create(WordPiece **out, const cJSON *model, const TokenTable *table, Error *err) {
    *out = NULL;
    const char *unknown = json_string(model, "unk_token", "[UNK]");
    int32_t unknown_id = token_table_id(table, slice_of(unknown));
    if (unknown_id < 0) return error_set(err, "unk_token \"%s\" is not in model.vocab", unknown);
    const cJSON *limit = json_get(model, "max_input_chars_per_word");
    if (!json_is_integer(limit, 1, MAX_WORD_CHARACTERS))
        return error_set(err, "max_input_chars_per_word is not a whole number from 1 to %d",
                         MAX_WORD_CHARACTERS);
    *out = NEW(WordPiece);
    **out = (WordPiece){
        .table = table,
        .prefix = alloc_string(json_string(model, "continuing_subword_prefix", "##")),
        .unknown_id = unknown_id,
        .max_word_characters = (size_t)limit->valueint,
    };
    return true;
}

void wordpiece_destroy(WordPiece *wordpiece) {
    if (!wordpiece) return;
    free(wordpiece->prefix);
    VEC_FREE(&wordpiece->piece);
    free(wordpiece);
}

/* Takes the longest token off the front of `rest`; -1 if there is none. */
static int32_t take_token(WordPiece *wordpiece, Slice *rest, const char *prefix) {
    Text *piece = &wordpiece->piece;
    piece->n = 0;
    text_add(piece, prefix);
    size_t n_prefix_bytes = piece->n;
    slice_append(piece, *rest);
    for (size_t end = rest->n; end > 0; end--) {
        if (end < rest->n && is_continuation_byte(rest->bytes[end])) continue;
        int32_t id = token_table_id(wordpiece->table, (Slice){piece->items, n_prefix_bytes + end});
        if (id < 0) continue;
        *rest = slice_from(*rest, end);
        return id;
    }
    return -1;
}

void wordpiece_encode(WordPiece *wordpiece, Ids *ids, Slice word) {
    size_t n_characters = 0, start = ids->n;
    for (size_t i = 0; i < word.n; i++) n_characters += !is_continuation_byte(word.bytes[i]);
    bool known = n_characters <= wordpiece->max_word_characters;
    while (known && word.n > 0) {
        int32_t id = take_token(wordpiece, &word, ids->n > start ? wordpiece->prefix : "");
        known = id >= 0;
        VEC_PUSH(ids, id);
    }
    if (known) return;
    ids->n = start;
    VEC_PUSH(ids, wordpiece->unknown_id);
}

void wordpiece_decode(const WordPiece *wordpiece, Text *bytes, Slice piece) {
    if (slice_starts_with(piece, wordpiece->prefix))
        piece = slice_from(piece, strlen(wordpiece->prefix));
    else if (bytes->n > 0 && piece.n > 0)
        text_add(bytes, " ");
    slice_append(bytes, piece);
}
