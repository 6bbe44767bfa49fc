#include "engine/learn/train_pass.h"

struct Scorer {
    Pass *pass;
    Head head;
    TokenScore *host_scores[2]; /* which trees take in turn */
    size_t n_started;
    int32_t *starts;
    Target *targets;
    TokenScore *scores, *reference_scores;
};

Scorer *scorer_create(Arena *arena, const Decoder *decoder, const ScorerSizes *sizes) {
    int n = sizes->max_tokens;
    Scorer *scorer = NEW(Scorer);
    scorer->pass = pass_create(arena, decoder, n, sizes->rank, sizes->n_kept);
    scorer->head = head_lay_out(arena, scorer->pass, sizes->n_vocab, n);
    for (int i = 0; i < 2; i++) scorer->host_scores[i] = NEW_ARRAY(TokenScore, n);
    scorer->starts = ARENA_ARRAY(arena, int32_t, n + 1);
    scorer->targets = ARENA_ARRAY(arena, Target, n);
    scorer->scores = ARENA_ARRAY(arena, TokenScore, n);
    scorer->reference_scores = ARENA_ARRAY(arena, TokenScore, n);
    return scorer;
}

void scorer_destroy(Scorer *scorer) {
    if (!scorer) return;
    pass_destroy(scorer->pass);
    for (int i = 0; i < 2; i++) free(scorer->host_scores[i]);
    free(scorer);
}

size_t scorer_build_tree(const Scorer *scorer, Tree *tree, const Example *examples,
                         size_t n_examples) {
    return tree_build(tree, examples, n_examples, (size_t)scorer->pass->max_tokens);
}

/* Scores the pass just made. With an objective, this also gives the pass its `dhidden`. */
static void score_rows(Scorer *scorer, TokenScore *scores, const Rows *rows, float temperature,
                       const Objective *objective) {
    const Pass *pass = scorer->pass;
    Device *device = pass->decoder->device;
    Head *head = &scorer->head;
    Targets targets = {.items = scorer->targets};
    if (objective) {
        if (objective->kl_weight > 0) targets.reference = scorer->reference_scores;
        device->zero(device, pass->dhidden,
                     (size_t)pass->n_tokens * (size_t)pass->decoder->shape.d_model *
                         device->act_bytes);
    }
    for (size_t row = 0; row + 1 < rows->starts.n; row += (size_t)head->choices.n_rows) {
        head_forward(head, rows, row, temperature);
        targets.starts = scorer->starts + row;
        device->score(device, scores, objective ? head->dlogits : NULL, head->logits,
                      &head->choices, &targets, objective);
        if (objective) head_backward(head);
    }
}

Scoring scorer_start(Scorer *scorer, const Tree *tree, const Adapter *adapter, float temperature,
                     const Loss *loss) {
    Device *device = scorer->pass->decoder->device;
    UPLOAD_VEC(device, scorer->starts, &tree->rows.starts);
    UPLOAD_VEC(device, scorer->targets, &tree->targets);
    if (loss && loss->objective.kl_weight > 0) {
        device->queue.enter(device, PHASE_REFERENCE);
        pass_forward_tree(scorer->pass, loss->reference, &tree->forest);
        score_rows(scorer, scorer->reference_scores, &tree->rows, temperature, NULL);
    }
    device->queue.enter(device, PHASE_TRAIN);
    pass_forward_tree(scorer->pass, adapter, &tree->forest);
    score_rows(scorer, scorer->scores, &tree->rows, temperature, loss ? &loss->objective : NULL);
    if (loss) pass_backward(scorer->pass, adapter, &loss->gradient);
    device->queue.enter(device, PHASE_NONE);
    TokenScore *scores = scorer->host_scores[scorer->n_started++ % 2];
    return (Scoring){scores, device->queue.fetch(device, scores, scorer->scores,
                                                 tree->targets.n * sizeof *scores)};
}

const TokenScore *scorer_collect(const Scorer *scorer, Scoring scoring, Error *err) {
    return device_collect(scorer->pass->decoder->device, scoring.ticket, err) ? scoring.scores
                                                                              : NULL;
}
