#include "engine/learn/train_pass.h"

struct TrainPass {
    Pass *pass;
    Head head;
    TokenScore *host_scores[2]; /* which trees take in turn */
    size_t n_started;
    int32_t *starts;
    TokenTarget *targets;
    size_t max_listed;
    TeacherChoice *teachers;
    TokenScore *scores, *reference_scores;
};

PassSizes train_pass_sizes(const TrainPassSizes *sizes) {
    return (PassSizes){
        .max_tokens = sizes->max_tokens, .rank = sizes->rank, .n_kept = sizes->n_kept};
}

TrainPass *train_pass_create(Arena *arena, const Decoder *decoder, const TrainPassSizes *sizes) {
    int n = sizes->max_tokens;
    TrainPass *train_pass = NEW(TrainPass);
    PassSizes pass_sizes = train_pass_sizes(sizes);
    train_pass->pass = pass_create(arena, decoder, &pass_sizes);
    train_pass->head = head_lay_out(arena, train_pass->pass, sizes->n_vocab, n);
    for (int i = 0; i < 2; i++) train_pass->host_scores[i] = NEW_ARRAY(TokenScore, n);
    train_pass->starts = ARENA_ARRAY(arena, int32_t, n + 1);
    train_pass->targets = ARENA_ARRAY(arena, TokenTarget, n);
    train_pass->max_listed = sizes->n_kept ? head_teacher_capacity(sizes->n_vocab, n) : 0;
    train_pass->teachers = ARENA_ARRAY(arena, TeacherChoice, train_pass->max_listed);
    train_pass->scores = ARENA_ARRAY(arena, TokenScore, n);
    train_pass->reference_scores = ARENA_ARRAY(arena, TokenScore, n);
    return train_pass;
}

void train_pass_destroy(TrainPass *train_pass) {
    if (!train_pass) return;
    pass_destroy(train_pass->pass);
    for (int i = 0; i < 2; i++) free(train_pass->host_scores[i]);
    free(train_pass);
}

bool train_pass_check_teachers(const TrainPass *train_pass, const Examples *examples, Error *err) {
    for (size_t i = 0; i < examples->n; i++) {
        size_t n_listed = example_count_listed(&examples->items[i]);
        if (n_listed > train_pass->max_listed)
            return error_set(err,
                             "a distilled response chose among %zu tokens in all, and a token tree "
                             "has room for %zu: raise train.microbatch_tokens",
                             n_listed, train_pass->max_listed);
    }
    return true;
}

size_t train_pass_build_tree(const TrainPass *train_pass, Tree *tree, const Example *examples,
                             size_t n_examples) {
    const Pass *pass = train_pass->pass;
    TreeLimits limits = {(size_t)pass->sizes.max_tokens, train_pass->max_listed,
                         pass_max_leaves(pass->model.decoder, pass->sizes.max_tokens)};
    return tree_build(tree, examples, n_examples, limits);
}

/* Scores the pass just made. With a loss, this also gives the pass its `dhidden`. */
static void score_rows(TrainPass *train_pass, TokenScore *scores, const Tree *tree,
                       float temperature, const Loss *loss) {
    const Objective *objective = loss ? &loss->objective : NULL;
    const LogitRows *rows = &tree->rows;
    const Pass *pass = train_pass->pass;
    Device *device = pass->model.decoder->device;
    Head *head = &train_pass->head;
    head->allowed_tokens.temperature = temperature;
    TokenTargets targets = {.items = train_pass->targets};
    if (objective) {
        if (objective->kl_weight > 0) targets.reference = train_pass->reference_scores;
        if (tree->teachers.n) targets.teachers = train_pass->teachers;
        device->zero(device, pass->dhidden,
                     (size_t)pass_count_outputs(pass) * (size_t)pass->model.decoder->shape.d_model *
                         device->act_bytes);
    }
    for (size_t row = 0; row + 1 < rows->starts.n; row += (size_t)head->allowed_tokens.n_rows) {
        head_forward(head, rows, row);
        targets.starts = train_pass->starts + row;
        device->score(device, scores, objective ? head->dlogits : NULL, head->logits,
                      &head->allowed_tokens, &targets, objective);
        if (loss) head_backward(head, &loss->gradient);
    }
}

/* A response's ratio needs all its scores before any gradient, so the head runs once more. */
static void upload_sequence_ratios(TrainPass *train_pass, const Tree *tree, float temperature,
                                   RatioLevel level) {
    Device *device = train_pass->pass->model.decoder->device;
    size_t n = tree->targets.n;
    score_rows(train_pass, train_pass->scores, tree, temperature, NULL);
    AUTO_FREE TokenScore *scores = NEW_ARRAY(TokenScore, n);
    device->download(device, scores, train_pass->scores, n * sizeof *scores);
    AUTO_FREE TokenTarget *targets = sequence_ratio_targets(tree, scores, level);
    device->upload(device, train_pass->targets, targets, n * sizeof *targets);
}

PendingScores train_pass_start(TrainPass *train_pass, const Tree *tree, Model model,
                               float temperature, const Loss *loss) {
    Device *device = train_pass->pass->model.decoder->device;
    UPLOAD_VEC(device, train_pass->starts, &tree->rows.starts);
    UPLOAD_VEC(device, train_pass->targets, &tree->targets);
    if (tree->teachers.n) UPLOAD_VEC(device, train_pass->teachers, &tree->teachers);
    logit_rows_select(&tree->rows, train_pass->pass);
    if (loss && loss->objective.kl_weight > 0) {
        device->queue.enter(device, PHASE_REFERENCE);
        pass_forward_tree(train_pass->pass, loss->reference, &tree->forest);
        score_rows(train_pass, train_pass->reference_scores, tree, temperature, NULL);
    }
    device->queue.enter(device, PHASE_TRAIN);
    (loss ? pass_forward_keeping : pass_forward_tree)(train_pass->pass, model, &tree->forest);
    if (loss && loss->ratio_level != RATIO_OF_TOKEN)
        upload_sequence_ratios(train_pass, tree, temperature, loss->ratio_level);
    score_rows(train_pass, train_pass->scores, tree, temperature, loss);
    if (loss) pass_backward(train_pass->pass, &loss->gradient);
    device->queue.enter(device, PHASE_NONE);
    TokenScore *scores = train_pass->host_scores[train_pass->n_started++ % 2];
    return (PendingScores){scores, device->queue.fetch(device, scores, train_pass->scores,
                                                       tree->targets.n * sizeof *scores)};
}

const TokenScore *train_pass_collect(const TrainPass *train_pass, PendingScores pending,
                                     Error *err) {
    return device_collect(train_pass->pass->model.decoder->device, pending.ticket, err)
               ? pending.scores
               : NULL;
}
