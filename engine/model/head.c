#include "engine/model/head.h"

/* Free rows come first, and tokens ascend within each kind. */
static int compare_rows(const LogitRequest *a, const LogitRequest *b) {
    int order = COMPARE(a->n_allowed > 0, b->n_allowed > 0);
    if (!order) order = a->token - b->token;
    if (!order) order = COMPARE(a->n_allowed, b->n_allowed);
    if (!order && a->n_allowed)
        order = memcmp(a->allowed, b->allowed, a->n_allowed * sizeof *a->allowed);
    return order;
}

static int compare_requests(const void *left, const void *right) {
    const LogitRequest *a = left, *b = right;
    int order = compare_rows(a, b);
    return order ? order : COMPARE(a->owner, b->owner);
}

void logit_rows_group(LogitRows *rows) {
    LogitRequest *requests = rows->requests.items;
    VEC_SORT(&rows->requests, compare_requests);
    rows->starts.n = 0;
    for (size_t i = 0; requests && i < rows->requests.n; i++)
        if (i == 0 || compare_rows(&requests[i - 1], &requests[i]))
            VEC_PUSH(&rows->starts, (int32_t)i);
    VEC_PUSH(&rows->starts, (int32_t)rows->requests.n);
}

void logit_rows_select(const LogitRows *rows, Pass *pass) {
    AUTO_FREE bool *is_wanted = NEW_ARRAY(bool, pass->sizes.max_tokens);
    for (size_t i = 0; i < rows->requests.n; i++) is_wanted[rows->requests.items[i].token] = true;
    AUTO_FREE Ids tokens = {0};
    for (int32_t token = 0; token < pass->sizes.max_tokens; token++)
        if (is_wanted[token]) VEC_PUSH(&tokens, token);
    pass_select_outputs(pass, &tokens);
}

void logit_rows_free(LogitRows *rows) {
    VEC_FREE(&rows->requests);
    VEC_FREE(&rows->starts);
}

Head head_lay_out(Arena *arena, const Pass *pass, int n_vocab, int max_rows) {
    Head head = {.allowed_tokens = {.n_vocab = n_vocab}, .pass = pass, .max_rows = max_rows};
    head.max_free_rows = MIN(max_rows, arena->device->caps.logit_rows);
    head.max_logits = (size_t)head.max_free_rows * (size_t)logits_stride(&head.allowed_tokens);
    head.max_allowed = MIN(head.max_logits, (size_t)n_vocab + 16 * (size_t)max_rows);
    head.logits = ARENA_ARRAY(arena, float, head.max_logits);
    if (pass->sizes.n_kept)
        head.dlogits = arena_take(arena, head.max_logits, arena->device->act_bytes);
    head.tokens = ARENA_ARRAY(arena, int32_t, max_rows);
    head.starts = ARENA_ARRAY(arena, int32_t, max_rows + 1);
    head.allowed = ARENA_ARRAY(arena, int32_t, head.max_allowed);
    head.gathered = arena_acts(arena, max_rows, pass->model.decoder->shape.d_model);
    return head;
}

size_t head_teacher_capacity(int n_vocab, int n_rows) {
    return (size_t)n_vocab + TEACHER_TOP_K * (size_t)n_rows;
}

static void upload_chunk(Head *head, const LogitRows *rows, size_t first_row) {
    Device *device = head->pass->model.decoder->device;
    bool is_free = rows->requests.items[rows->starts.items[first_row]].n_allowed == 0;
    size_t max_rows = (size_t)(is_free ? head->max_free_rows : head->max_rows);
    AUTO_FREE Ids tokens = {0}, starts = {0}, allowed = {0};
    VEC_PUSH(&starts, 0);
    for (size_t r = first_row; r + 1 < rows->starts.n && tokens.n < max_rows; r++) {
        const LogitRequest *request = &rows->requests.items[rows->starts.items[r]];
        if ((request->n_allowed == 0) != is_free ||
            allowed.n + request->n_allowed > head->max_allowed)
            break;
        VEC_PUSH(&tokens, pass_output_row(head->pass, request->token));
        ids_append(&allowed, request->allowed, request->n_allowed);
        VEC_PUSH(&starts, (int32_t)allowed.n);
    }
    UPLOAD_VEC(device, head->tokens, &tokens);
    if (!is_free) {
        UPLOAD_VEC(device, head->starts, &starts);
        UPLOAD_VEC(device, head->allowed, &allowed);
    }
    head->allowed_tokens.n_rows = (int)tokens.n;
    head->allowed_tokens.starts = is_free ? NULL : head->starts;
    head->allowed_tokens.ids = is_free ? NULL : head->allowed;
}

void head_forward(Head *head, const LogitRows *rows, size_t first_row) {
    const Decoder *decoder = head->pass->model.decoder;
    Device *device = decoder->device;
    upload_chunk(head, rows, first_row);
    device->gather_forward(device, head->gathered, head->pass->hidden, head->tokens,
                           head->allowed_tokens.n_rows, decoder->shape.d_model);
    device->head_forward(device, head->logits, head->gathered, &decoder->head,
                         &head->allowed_tokens);
}

void head_backward(const Head *head, const Gradient *gradient) {
    const Decoder *decoder = head->pass->model.decoder;
    Device *device = decoder->device;
    if (!head->pass->model.adapter)
        device->head_gradient(device, gradient->values + decoder->head_offset, head->dlogits,
                              head->gathered, &decoder->head, &head->allowed_tokens);
    device->head_backward(device, head->gathered, head->dlogits, &decoder->head,
                          &head->allowed_tokens);
    device->gather_backward(device, head->pass->dhidden, head->gathered, head->tokens,
                            head->allowed_tokens.n_rows, decoder->shape.d_model);
}
