/* The self reflector: the loaded model, adapter off, fills in its skills a field at a time, in
 * three rounds. Each round starts with an empty prefix cache, so only the first reads the
 * transcripts.
 *
 *     1. the wrong turn, and the task skill's principle      from the transcripts
 *     2. the step skill's principle                          from that turn and the actions
 *     3. each skill's title and when_to_apply                from its principle
 */
#include <ctype.h>

#include "engine/base/rng.h"
#include "skillbank/reflectors/prompt_template.h"

enum {
    MAX_LABEL_TOKENS = 24, /* of a title or a when_to_apply */
    MAX_DRAWS = 3,         /* of a field that says nothing */
    MAX_FIELDS = 2,        /* that share a message */
};
static const float TEMPERATURE = 0.5F;
static const char *const STOPS[] = {"\n", ". ", NULL};
static const char *const LABEL_STOPS[] = {"\n", ". ", "\"", NULL};

typedef struct {
    Reflector reflector;
    const ReflectorOptions *options;
    ModelClient *client;
    PromptTemplate template;
} SelfReflector;

/* A skill in the making. */
typedef struct {
    const RolloutPair *pair;
    Reflection *reflection;
    PoolKind kind;
} SkillDraft;

/* A field to fill in. With no `text` it is the wrong turn. */
typedef struct {
    const char *begun;
    char **text;
    size_t max_characters;
} SkillField;

typedef struct {
    SkillDraft draft;
    SkillField field;
    char *message;
    Strings turns; /* the choices for the wrong turn */
    bool is_filled;
} FieldRequest;

typedef struct {
    ModelClient *client;
    const PromptTemplate *template;
    ChatRequestOptions options;
    VEC(FieldRequest) requests;
    bool has_failed; /* to render the template, */
    Error failure;   /* and then why */
} RequestBatch;

typedef struct {
    RequestBatch *batch;
    Question question;
} MessageSubject;

static void write_message(Text *message, const void *subject, TranscriptDetail detail) {
    const MessageSubject *self = subject;
    RequestBatch *batch = self->batch;
    AUTO_FREE char *text = NULL;
    batch->has_failed =
        batch->has_failed ||
        !prompt_template_render(&text, batch->template, &self->question, detail, &batch->failure);
    text_add(message, text ? text : "");
}

static void note_failure(Reflection *reflection, const char *cause) {
    if (!reflection->failure) reflection->failure = alloc_string(cause);
}

static Strings list_turns(const Transcript *failure, TranscriptDetail detail) {
    Strings numbers = {0};
    size_t n_turns = failure->actions.n;
    for (size_t t = n_turns - MIN(n_turns, detail.n_turns); t < n_turns; t++)
        VEC_PUSH(&numbers, text_format("%zu", t + 1));
    return numbers;
}

/* The fields share one message, so it is computed once. */
static void add_requests(RequestBatch *batch, SkillDraft draft, QuestionKind kind,
                         const SkillField *fields, size_t n_fields) {
    const char *begun[MAX_FIELDS + 1] = {0};
    for (size_t i = 0; i < n_fields; i++) begun[i] = fields[i].begun;
    const RolloutPair *pair = draft.pair;
    const Reflection *reflection = draft.reflection;
    MessageSubject subject = {
        batch, {pair, kind, reflection->wrong_turn, reflection->skills[draft.kind].principle}};
    PromptSpec spec = {.write = write_message,
                       .subject = &subject,
                       .n_turns = MAX(pair->failure.actions.n, pair->success.actions.n),
                       .begun = begun,
                       .max_tokens = batch->options.max_tokens};
    TranscriptDetail detail;
    AUTO_FREE char *message = prompt_fit(&detail, &spec, batch->client);
    if (!message)
        note_failure(draft.reflection, "the model has no room for the question: raise "
                                       "rollout.max_prompt_tokens, or lower skills.reflect_tokens");
    for (size_t i = 0; message && i < n_fields; i++) {
        FieldRequest request = {
            .draft = draft, .field = fields[i], .message = alloc_string(message)};
        if (!fields[i].text) request.turns = list_turns(&pair->failure, detail);
        VEC_PUSH(&batch->requests, request);
    }
}

/* Not so a line without a word, or one that only announces a list. */
static bool says_something(const char *text) {
    if (text_ends_with(text, ":")) return false;
    while (*text && isascii((unsigned char)*text) && !isalnum((unsigned char)*text)) text++;
    return *text;
}

static void fill(FieldRequest *request, const char *reply) {
    cJSON *call = reflection_add_call(request->draft.reflection, request->message);
    cJSON_AddStringToObject(call, "begun", request->field.begun);
    cJSON_AddStringToObject(call, "reply", reply);
    if (!request->field.text) {
        /* The limit on tokens can cut a number short, but not to one outside the failure. */
        request->draft.reflection->wrong_turn = (int)strtol(reply, NULL, 10) - 1;
        request->is_filled = true;
        return;
    }
    char *text = excerpt_normalise(reply, request->field.max_characters);
    request->is_filled = says_something(text);
    if (request->is_filled)
        *request->field.text = text;
    else
        free(text);
}

static ChatRequest question_of(const FieldRequest *request, int draw) {
    uint64_t key = rng_derive(request->draft.pair->key, request->draft.kind);
    return (ChatRequest){
        .message = request->message,
        .begun = request->field.begun,
        .options = request->field.text ? NULL : &request->turns,
        .key = rng_derive(rng_derive_text(key, request->field.begun), (uint64_t)draw)};
}

static bool draw_unfilled(RequestBatch *batch, int draw, Error *err) {
    AUTO_FREE ChatRequest *questions = NEW_ARRAY(ChatRequest, batch->requests.n);
    size_t n = 0;
    for (size_t i = 0; i < batch->requests.n; i++)
        if (!batch->requests.items[i].is_filled)
            questions[n++] = question_of(&batch->requests.items[i], draw);
    bool ok = n == 0 || batch->client->generate(batch->client, questions, n, &batch->options, err);
    for (size_t i = 0, q = 0; ok && i < batch->requests.n; i++) {
        if (batch->requests.items[i].is_filled) continue;
        fill(&batch->requests.items[i], questions[q].reply);
        free(questions[q++].reply);
    }
    return ok;
}

/* Leaves the batch empty. */
static bool run_batch(RequestBatch *batch, Error *err) {
    bool ok = !batch->has_failed;
    if (!ok) *err = batch->failure;
    for (int draw = 0; ok && draw < MAX_DRAWS; draw++) ok = draw_unfilled(batch, draw, err);
    for (size_t i = 0; i < batch->requests.n; i++) {
        FieldRequest *request = &batch->requests.items[i];
        if (!request->is_filled)
            note_failure(request->draft.reflection, "the model left a field empty");
        free(request->message);
        strings_free(&request->turns);
    }
    VEC_FREE(&batch->requests);
    return ok;
}

static void ask_for_turn_and_plan(RequestBatch *batch, SkillDraft draft) {
    SkillField fields[] = {{"In one sentence: in such a task, you should",
                            &draft.reflection->skills[POOL_TASK].principle,
                            MAX_PRINCIPLE_CHARACTERS},
                           {.begun = "The first wrong turn is turn "}};
    add_requests(batch, draft, QUESTION_REVIEW, fields, draft.pair->failure.actions.n ? 2 : 1);
}

static void ask_for_step(RequestBatch *batch, SkillDraft draft) {
    SkillField field = {"At such a point, you should",
                        &draft.reflection->skills[POOL_STEP].principle, MAX_PRINCIPLE_CHARACTERS};
    if (draft.reflection->wrong_turn >= 0) add_requests(batch, draft, QUESTION_STEP, &field, 1);
}

static void ask_for_labels(RequestBatch *batch, SkillDraft draft) {
    SkillText *skill_text = &draft.reflection->skills[draft.kind];
    SkillField fields[] = {
        {"Title: \"", &skill_text->title, MAX_TITLE_CHARACTERS},
        {"The advice applies when", &skill_text->when_to_apply, MAX_WHEN_CHARACTERS}};
    QuestionKind kind = draft.kind == POOL_TASK ? QUESTION_TASK_LABELS : QUESTION_STEP_LABELS;
    if (skill_text->principle) add_requests(batch, draft, kind, fields, COUNT_OF(fields));
}

static void drop_if_unfinished(SkillText *skill_text) {
    if (!skill_text->title || !skill_text->when_to_apply) skill_text_free(skill_text);
}

static bool reflect(Reflector *reflector, Reflection *reflections, const RolloutPair *pairs,
                    size_t n, Error *err) {
    const SelfReflector *self = (SelfReflector *)reflector;
    RequestBatch batch = {.client = self->client,
                          .template = &self->template,
                          .options = {.temperature = TEMPERATURE,
                                      .max_tokens = self->options->max_tokens,
                                      .stops = STOPS}};
    for (size_t i = 0; i < n; i++)
        ask_for_turn_and_plan(&batch, (SkillDraft){&pairs[i], &reflections[i], POOL_TASK});
    if (!run_batch(&batch, err)) return false;

    for (size_t i = 0; i < n; i++)
        ask_for_step(&batch, (SkillDraft){&pairs[i], &reflections[i], POOL_STEP});
    if (!run_batch(&batch, err)) return false;

    batch.options.max_tokens = MIN(batch.options.max_tokens, MAX_LABEL_TOKENS);
    batch.options.stops = LABEL_STOPS;
    for (size_t i = 0; i < n; i++)
        for (PoolKind kind = 0; kind < N_POOLS; kind++)
            ask_for_labels(&batch, (SkillDraft){&pairs[i], &reflections[i], kind});
    if (!run_batch(&batch, err)) return false;

    for (size_t i = 0; i < n; i++)
        for (PoolKind kind = 0; kind < N_POOLS; kind++)
            drop_if_unfinished(&reflections[i].skills[kind]);
    return true;
}

static void destroy(Reflector *reflector) {
    AUTO_FREE SelfReflector *self = (SelfReflector *)reflector;
    prompt_template_close(&self->template);
}

Reflector *self_reflector_create(const ReflectorOptions *options, ModelClient *client) {
    SelfReflector *self = NEW(SelfReflector);
    *self = (SelfReflector){
        .reflector = {.needs = "room for its questions, and a model that answers in words",
                      .reflect = reflect,
                      .destroy = destroy},
        .options = options,
        .client = client,
        .template = prompt_template_open(options),
    };
    return &self->reflector;
}
