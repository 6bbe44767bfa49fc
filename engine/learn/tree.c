#include "engine/learn/tree.h"

#include <assert.h>
#include <math.h>

Example example_make(const Ids *prompt, const Response *response, LossKind loss) {
    return (Example){.prompt = prompt,
                     .response = response,
                     .loss = loss,
                     .weight = 1,
                     .min_logprob = -INFINITY};
}

size_t example_count_targets(const Example *example) {
    size_t n_targets = 0;
    for (size_t i = 0; i < example->response->ids.n; i++)
        n_targets += !response_is_forced(example->response, i);
    return n_targets;
}

size_t example_count_listed(const Example *example) {
    return example->loss == LOSS_DISTILLATION ? example->response->teacher.n : 0;
}

/* Only the tokens before the last target go through the model. */
static size_t count_inputs(const Example *example) {
    size_t last = example->response->ids.n - 1;
    while (response_is_forced(example->response, last)) last--;
    return example->prompt->n + last;
}

static int32_t input_at(const Example *example, size_t i) {
    const Ids *prompt = example->prompt;
    return i < prompt->n ? prompt->items[i] : example->response->ids.items[i - prompt->n];
}

static size_t count_common(const Example *a, const Example *b) {
    size_t n = 0, limit = MIN(count_inputs(a), count_inputs(b));
    while (n < limit && input_at(a, n) == input_at(b, n)) n++;
    return n;
}

static int compare_examples(const void *left, const void *right) {
    const Example *a = left, *b = right;
    size_t n = count_common(a, b);
    int32_t next_a = n < count_inputs(a) ? input_at(a, n) : -1;
    int32_t next_b = n < count_inputs(b) ? input_at(b, n) : -1;
    return next_a != next_b ? next_a - next_b : COMPARE(a->order, b->order);
}

void examples_sort(Examples *examples) {
    size_t n_kept = 0;
    for (size_t i = 0; i < examples->n; i++) {
        examples->items[i].order = i;
        examples->items[i].n_targets = example_count_targets(&examples->items[i]);
        if (examples->items[i].n_targets) examples->items[n_kept++] = examples->items[i];
    }
    examples->n = n_kept;
    VEC_SORT(examples, compare_examples);
}

NodeCounts examples_count_at(const Examples *examples, size_t i) {
    size_t n_shared = i ? count_common(&examples->items[i - 1], &examples->items[i]) : 0;
    return (NodeCounts){n_shared, count_inputs(&examples->items[i]) - n_shared};
}

size_t examples_count_nodes(const Examples *examples) {
    size_t n_nodes = 0;
    for (size_t i = 0; i < examples->n; i++) n_nodes += examples_count_at(examples, i).own;
    return n_nodes;
}

/* Ends the subtrees of the path's nodes from `depth` down. */
static void close_path(Forest *forest, Ids *path, size_t depth) {
    while (path->n > depth) forest->ends.items[path->items[--path->n]] = (int32_t)forest->ids.n;
}

/* `path` holds the nodes of the example before, with which this one has `n_common` in common. */
static void add_example(Tree *tree, Ids *path, const Example *example, size_t n_common) {
    Forest *forest = &tree->forest;
    close_path(forest, path, n_common);
    for (size_t i = n_common, n = count_inputs(example); i < n; i++) {
        VEC_PUSH(path, (int32_t)forest->ids.n);
        VEC_PUSH(&forest->ids, input_at(example, i));
        VEC_PUSH(&forest->positions, (int32_t)i);
        VEC_PUSH(&forest->ends, 0);
    }
    for (size_t i = 0; i < example->response->ids.n; i++) {
        if (response_is_forced(example->response, i)) continue;
        assert(example->prompt->n + i <= path->n && path->n > 0);
        LogitRequest request = {.token = path->items[example->prompt->n + i - 1],
                                .owner = tree->sources.n};
        request.allowed = response_allowed(example->response, i, &request.n_allowed);
        VEC_PUSH(&tree->rows.requests, request);
        VEC_PUSH(&tree->sources, (TargetSource){example, i});
    }
}

static Teacher add_teacher(Tree *tree, TargetSource source, size_t n_allowed) {
    size_t n_listed = 0;
    const TeacherToken *listed =
        response_teacher(source.example->response, source.index, &n_listed);
    assert(n_allowed ? n_listed == n_allowed : n_listed > 0);
    Teacher teacher = {(int32_t)tree->teachers.n, (int32_t)n_listed, -INFINITY};
    double rest = 1;
    for (size_t i = 0; i < n_listed; i++) {
        VEC_PUSH(&tree->teachers,
                 (TeacherChoice){n_allowed ? (int32_t)i : listed[i].id, listed[i].logprob});
        rest -= exp((double)listed[i].logprob);
    }
    if (n_allowed == 0 && rest > 0) teacher.rest_logprob = (float)log(rest);
    return teacher;
}

static TokenTarget make_target(Tree *tree, const LogitRequest *request, TargetSource source) {
    const Example *example = source.example;
    const Response *response = example->response;
    int32_t token = response->ids.items[source.index];
    TokenTarget target = {.choice = token,
                          .loss = example->loss,
                          .weight = example->weight,
                          .bonus_scale = 1,
                          .advantage = example->advantage,
                          .behaviour_logprob = response->logprobs.items[source.index],
                          .min_logprob = example->min_logprob,
                          .unit_ratio = example->unit_ratio};
    if (example->anchors) {
        /* Every policy term is linear in a positive factor of its advantage. */
        target.advantage *= example->stale_weights[source.index];
        target.behaviour_logprob = example->anchors[source.index];
    }
    for (size_t i = 0; i < request->n_allowed; i++)
        if (request->allowed[i] == token) target.choice = (int32_t)i;
    if (example->loss == LOSS_DISTILLATION)
        target.teacher = add_teacher(tree, source, request->n_allowed);
    return target;
}

size_t tree_build(Tree *tree, const Example *examples, size_t n_examples, TreeLimits limits) {
    forest_clear(&tree->forest);
    tree->rows.requests.n = tree->sources.n = tree->targets.n = tree->teachers.n = 0;
    Ids path = {0};
    size_t n = 0;
    for (size_t n_listed = 0, n_leaves = 1; n < n_examples; n++) {
        n_listed += example_count_listed(&examples[n]);
        size_t n_common = n ? count_common(&examples[n - 1], &examples[n]) : 0;
        n_leaves += n_common < path.n;
        if (tree->forest.ids.n + count_inputs(&examples[n]) - n_common > limits.max_tokens ||
            tree->sources.n + examples[n].n_targets > limits.max_tokens ||
            n_listed > limits.max_listed || n_leaves > limits.max_leaves)
            break;
        add_example(tree, &path, &examples[n], n_common);
    }
    assert(n > 0);
    close_path(&tree->forest, &path, 0);
    VEC_FREE(&path);

    logit_rows_group(&tree->rows);
    for (size_t i = 0; i < tree->rows.requests.n; i++)
        VEC_PUSH(&tree->targets,
                 make_target(tree, &tree->rows.requests.items[i], tree_target_source(tree, i)));
    return n;
}

TargetSource tree_target_source(const Tree *tree, size_t i) {
    return tree->sources.items[tree->rows.requests.items[i].owner];
}

void tree_free(Tree *tree) {
    forest_free(&tree->forest);
    logit_rows_free(&tree->rows);
    VEC_FREE(&tree->sources);
    VEC_FREE(&tree->targets);
    VEC_FREE(&tree->teachers);
}
