#include "envs/alfworld/sexpr.h"

#define SPACES " \t\r\n\f\v"

typedef struct {
    const char *start, *end;
    int line;
} Token;

static bool next_token(Token *token) {
    const char *at = token->end;
    for (;; at++) {
        if (*at == ';') at = strchrnul(at, '\n');
        if (*at != ' ' && (*at < '\t' || *at > '\r')) break;
        token->line += *at == '\n';
    }
    if (!*at) return false;
    token->start = at;
    token->end = at + 1 + (*at == '(' || *at == ')' ? 0 : strcspn(at + 1, SPACES "();?"));
    return true;
}

/* Gives the end of the copy. */
static char *copy_word(char *word, Token token) {
    for (const char *at = token.start; at < token.end; at++)
        *word++ = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    *word = '\0';
    return word + 1;
}

static bool build(Sexpr *nodes, char *words, const char *source, Error *err) {
    const Sexpr *root = NULL;
    const Sexpr **links[SEXPR_MAX_DEPTH + 1] = {&root}; /* where each open list's next item goes */
    int depth = 0;
    Token token = {.end = source, .line = 1};
    while (next_token(&token)) {
        if (depth == 0 && root) return sexpr_error(err, &token, "text after the last \")\"");
        if (depth == 0 && *token.start != '(') return sexpr_error(err, &token, "expected \"(\"");
        if (*token.start == ')') {
            depth--;
            continue;
        }
        Sexpr *node = nodes++;
        node->line = token.line;
        *links[depth] = node;
        links[depth] = &node->next;
        if (*token.start != '(') {
            node->word = words;
            words = copy_word(words, token);
        } else if (depth < SEXPR_MAX_DEPTH) {
            links[++depth] = &node->first;
        } else {
            return sexpr_error(err, node, "lists nest deeper than %d", SEXPR_MAX_DEPTH);
        }
    }
    if (!root) return error_set(err, "it is empty");
    return depth == 0 || sexpr_error(err, &token, "a \")\" is missing");
}

bool sexpr_read(Sexpr **out, const char *source, Error *err) {
    *out = NULL;
    size_t n_nodes = 0, n_bytes = 0;
    for (Token token = {.end = source}; next_token(&token);) {
        n_nodes += *token.start != ')';
        n_bytes += (size_t)(token.end - token.start) + 1;
    }
    if (n_nodes > SEXPR_MAX_NODES)
        return error_set(err, "more than %d words and lists", SEXPR_MAX_NODES);
    Sexpr *nodes = NEW_ARRAY(Sexpr, n_nodes + n_bytes / sizeof(Sexpr) + 1);
    if (build(nodes, (char *)(nodes + n_nodes), source, err))
        *out = nodes;
    else
        free(nodes);
    return *out != NULL;
}

const char *sexpr_head(const Sexpr *list) {
    return list && list->first && list->first->word ? list->first->word : "";
}

bool sexpr_is(const Sexpr *node, const char *word) {
    return node && node->word && text_equal(node->word, word);
}

size_t sexpr_length(const Sexpr *list) {
    size_t n_items = 0;
    for (const Sexpr *item = list->first; item; item = item->next) n_items++;
    return n_items;
}
