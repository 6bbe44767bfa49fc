/* head.h: logits only where a token is chosen or scored, a chunk of rows at a time. */
#ifndef MODEL_HEAD_H
#define MODEL_HEAD_H
#include "engine/model/pass.h"

/* One use of the distribution that follows a token of a pass. */
typedef struct {
    int32_t token;          /* its place in the pass */
    const int32_t *allowed; /* borrowed */
    size_t n_allowed;       /* 0 for the whole vocabulary */
    size_t owner;           /* the caller's index; no two requests have the same */
} LogitRequest;

/* Requests with the same token and allowed set share a row: row r is requests starts[r] and on. */
typedef struct {
    VEC(LogitRequest) requests;
    Ids starts; /* [n_rows + 1] */
} LogitRows;

/* Sorts the requests and fills `starts`. */
void logit_rows_group(LogitRows *rows);
/* Makes the pass's outputs just the tokens that these rows follow. */
void logit_rows_select(const LogitRows *rows, Pass *pass);
void logit_rows_free(LogitRows *rows);

/* Callers use the first three fields; the rest is private. */
typedef struct {
    AllowedTokens allowed_tokens; /* of the current chunk */
    float *logits;
    Act *dlogits;

    const Pass *pass;
    int max_rows, max_free_rows;
    size_t max_logits, max_allowed;
    int32_t *tokens, *starts, *allowed;
    Act *gathered;
} Head;

/* Ids from `n_vocab` up are never chosen and count in no softmax. Borrows `pass`. */
Head head_lay_out(Arena *arena, const Pass *pass, int n_vocab, int max_rows);

/* Room for the listed tokens of `n_rows` free rows' teachers, and for any one constrained row's. */
size_t head_teacher_capacity(int n_vocab, int n_rows);

/* Computes the logits of as many rows as fit, from `first_row` on. */
void head_forward(Head *head, const LogitRows *rows, size_t first_row);
/* Adds the current chunk's share to the pass's `dhidden` and, with no adapter, to `gradient`. */
void head_backward(const Head *head, const Gradient *gradient);

#endif
