#include "engine/text/tokenizer/bpe.h"

enum {
    N_BYTES = 256,
    N_LETTERS = N_BYTES + 68, /* the 68 bytes that do not print map to U+0100 and up */
    CACHE_MAX_WORDS = 1 << 16,
    CACHE_MAX_WORD_BYTES = 64,
    NO_SYMBOL = -1,
};

/* A token of the word being merged, in a linked list. Its id is -1 once it is merged away. */
typedef struct {
    int32_t id, previous, next;
} Symbol;

/* A merge that was possible when it was queued. */
typedef struct {
    int32_t rank, left, merged_id;
} Candidate;

struct Bpe {
    const TokenTable *table;
    bool ignore_merges;        /* a word that is itself a token is taken whole */
    int32_t letters[N_BYTES];  /* the character that stands for each byte */
    int16_t bytes[N_LETTERS];  /* its inverse, or -1 */
    int32_t byte_ids[N_BYTES]; /* or -1 */
    StringMap merges;          /* two ids -> rank << 32 | merged id */
    StringMap cache;           /* a word -> where `cached_ids` holds its count, then its ids */
    Ids cached_ids;
    Text piece;
    VEC(Symbol) symbols;
    VEC(Candidate) queue; /* a binary heap */
};

static int32_t whole_word_id(Bpe *bpe, Slice word) {
    bpe->piece.n = 0;
    for (size_t i = 0; i < word.n; i++)
        text_add_character(&bpe->piece, bpe->letters[(uint8_t)word.bytes[i]]);
    return token_table_id(bpe->table, slice_of_text(&bpe->piece));
}

/* Returns whether every byte has a token. */
static bool build_alphabet(Bpe *bpe) {
    bool complete = true;
    int32_t next_stand_in = N_BYTES;
    memset(bpe->bytes, -1, sizeof bpe->bytes);
    for (int byte = 0; byte < N_BYTES; byte++) {
        bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        bpe->letters[byte] = prints ? byte : next_stand_in++;
        bpe->bytes[bpe->letters[byte]] = (int16_t)byte;
        bpe->byte_ids[byte] = whole_word_id(bpe, (Slice){&(char){(char)byte}, 1});
        complete = complete && bpe->byte_ids[byte] >= 0;
    }
    return complete;
}

static bool read_pair(Slice pair[2], const cJSON *merge) {
    if (cJSON_IsString(merge)) {
        Slice both = slice_of(merge->valuestring);
        size_t space = slice_find(both, slice_of(" "));
        if (space == both.n) return false;
        pair[0] = slice_before(both, space);
        pair[1] = slice_from(both, space + 1);
        return true;
    }
    if (!cJSON_IsArray(merge) || cJSON_GetArraySize(merge) != 2 || !cJSON_IsString(merge->child) ||
        !cJSON_IsString(merge->child->next))
        return false;
    pair[0] = slice_of(merge->child->valuestring);
    pair[1] = slice_of(merge->child->next->valuestring);
    return true;
}

static bool load_merges(Bpe *bpe, const cJSON *merges, Error *err) {
    if (!cJSON_IsArray(merges)) return error_set(err, "model.merges is not a list");
    int rank = 0;
    for (const cJSON *merge = merges->child; merge; merge = merge->next, rank++) {
        Slice pair[2];
        if (!read_pair(pair, merge)) return error_set(err, "merge %d is not two tokens", rank);
        int32_t key[2];
        bpe->piece.n = 0;
        for (int side = 0; side < 2; side++) {
            key[side] = token_table_id(bpe->table, pair[side]);
            slice_append(&bpe->piece, pair[side]);
        }
        int32_t merged_id = token_table_id(bpe->table, slice_of_text(&bpe->piece));
        if (key[0] < 0 || key[1] < 0 || merged_id < 0)
            return error_set(err, "merge %d, into \"%s\", needs a token that is not in model.vocab",
                             rank, bpe->piece.items);
        string_map_put(&bpe->merges, (const char *)key, sizeof key,
                       (int64_t)rank << 32 | merged_id);
    }
    return true;
}

static const char *unsupported_option(const cJSON *model, bool every_byte_has_a_token) {
    if (json_number(model, "dropout", 0) != 0) return "dropout";
    if (*json_string(model, "continuing_subword_prefix", "")) return "continuing_subword_prefix";
    if (*json_string(model, "end_of_word_suffix", "")) return "end_of_word_suffix";
    if (every_byte_has_a_token) return NULL;
    if (json_bool(model, "byte_fallback", false)) return "byte_fallback";
    return json_get(model, "unk_token") ? "unk_token" : NULL;
}

bool bpe_create(Bpe **out, const cJSON *model, const TokenTable *table, Error *err) {
    Bpe *bpe = NEW(Bpe);
    bpe->table = table;
    bpe->ignore_merges = json_bool(model, "ignore_merges", false);
    const char *option = unsupported_option(model, build_alphabet(bpe));
    bool ok = option ? error_set(err, "BPE with %s is not supported", option)
                     : load_merges(bpe, json_get(model, "merges"), err);
    if (!ok) bpe_destroy(bpe);
    *out = ok ? bpe : NULL;
    return ok;
}

void bpe_destroy(Bpe *bpe) {
    if (!bpe) return;
    string_map_free(&bpe->merges);
    string_map_free(&bpe->cache);
    VEC_FREE(&bpe->cached_ids);
    VEC_FREE(&bpe->piece);
    VEC_FREE(&bpe->symbols);
    VEC_FREE(&bpe->queue);
    free(bpe);
}

/* The merge of a symbol with the next; its merged_id is -1 if there is none. */
static Candidate find_merge(const Bpe *bpe, int32_t left) {
    const Symbol *symbols = bpe->symbols.items;
    Candidate none = {.merged_id = -1};
    if (left == NO_SYMBOL || symbols[left].next == NO_SYMBOL) return none;
    int32_t key[2] = {symbols[left].id, symbols[symbols[left].next].id};
    int64_t merge = string_map_get(&bpe->merges, (const char *)key, sizeof key);
    if (merge < 0) return none;
    return (Candidate){(int32_t)(merge >> 32), left, (int32_t)(merge & INT32_MAX)};
}

static bool goes_before(Candidate a, Candidate b) {
    return a.rank != b.rank ? a.rank < b.rank : a.left < b.left;
}

static void queue_merge(Bpe *bpe, int32_t left) {
    Candidate candidate = find_merge(bpe, left);
    if (candidate.merged_id < 0) return;
    VEC_PUSH(&bpe->queue, candidate);
    Candidate *heap = bpe->queue.items;
    size_t at = bpe->queue.n - 1;
    for (; at > 0 && goes_before(candidate, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = candidate;
}

static Candidate pop_merge(Bpe *bpe) {
    Candidate *heap = bpe->queue.items;
    size_t n = --bpe->queue.n, at = 0;
    Candidate first = heap[0], last = heap[n];
    for (size_t child = 1; child < n; at = child, child = 2 * at + 1) {
        if (child + 1 < n && goes_before(heap[child + 1], heap[child])) child++;
        if (!goes_before(heap[child], last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void merge_word(Bpe *bpe, Ids *ids, Slice word) {
    VEC_RESERVE(&bpe->symbols, word.n);
    Symbol *symbols = bpe->symbols.items;
    int32_t n_symbols = 0;
    for (size_t i = 0; i < word.n; i++) {
        int32_t id = bpe->byte_ids[(uint8_t)word.bytes[i]];
        if (id < 0) continue;
        symbols[n_symbols] = (Symbol){id, n_symbols - 1, n_symbols + 1};
        n_symbols++;
    }
    if (n_symbols == 0) return;
    symbols[n_symbols - 1].next = NO_SYMBOL;

    for (int32_t i = 0; i < n_symbols; i++) queue_merge(bpe, i);
    while (bpe->queue.n > 0) {
        Candidate merge = pop_merge(bpe);
        if (find_merge(bpe, merge.left).merged_id != merge.merged_id) continue;
        Symbol *left = &symbols[merge.left], *right = &symbols[left->next];
        left->id = merge.merged_id;
        left->next = right->next;
        right->id = -1;
        if (left->next != NO_SYMBOL) symbols[left->next].previous = merge.left;
        queue_merge(bpe, left->previous);
        queue_merge(bpe, merge.left);
    }
    for (int32_t i = 0; i != NO_SYMBOL; i = symbols[i].next) VEC_PUSH(ids, symbols[i].id);
}

static void remember(Bpe *bpe, Slice word, const int32_t *ids, size_t n_ids) {
    if (bpe->cache.n == CACHE_MAX_WORDS) {
        string_map_free(&bpe->cache);
        bpe->cached_ids.n = 0;
    }
    string_map_put(&bpe->cache, word.bytes, word.n, (int64_t)bpe->cached_ids.n);
    VEC_PUSH(&bpe->cached_ids, (int32_t)n_ids);
    ids_append(&bpe->cached_ids, ids, n_ids);
}

void bpe_encode(Bpe *bpe, Ids *ids, Slice word) {
    int64_t cached = string_map_get(&bpe->cache, word.bytes, word.n);
    if (cached >= 0) {
        const int32_t *entry = bpe->cached_ids.items + cached;
        ids_append(ids, entry + 1, (size_t)entry[0]);
        return;
    }
    size_t start = ids->n;
    int32_t whole = bpe->ignore_merges ? whole_word_id(bpe, word) : -1;
    if (whole >= 0)
        VEC_PUSH(ids, whole);
    else
        merge_word(bpe, ids, word);
    if (word.n <= CACHE_MAX_WORD_BYTES && ids->n > start)
        remember(bpe, word, ids->items + start, ids->n - start);
}

void bpe_decode(const Bpe *bpe, Text *bytes, Slice piece) {
    while (piece.n > 0) {
        int32_t letter = slice_next(&piece);
        if (letter < N_LETTERS && bpe->bytes[letter] >= 0)
            text_add_bytes(bytes, &(char){(char)bpe->bytes[letter]}, 1);
        else
            text_add_character(bytes, letter);
    }
}
