/* The self reflector: the loaded model, adapter off, fills in a lesson a field at a time, in three
 * rounds. Each round starts with an empty prefix cache, so only the first reads the transcripts.
 *
 *     1. the wrong turn, and the task skill's principle      from the transcripts
 *     2. the step skill's principle                          from that turn and the actions
 *     3. each skill's title and when_to_apply                from its principle
 */
#include <ctype.h>

#include "engine/base/rng.h"
#include "skillbank/reflectors/reflector.h"
#include "skillbank/transcript.h"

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
} SelfReflector;

/* A skill in the making. */
typedef struct {
    const Evidence *evidence;
    Lesson *lesson;
    PoolKind kind;
} Draft;

/* A field to fill in. With no `text` it is the wrong turn. */
typedef struct {
    const char *begun;
    char **text;
    size_t max_characters;
} Field;

typedef struct {
    Draft draft;
    Field field;
    char *message;
    Strings turns; /* the choices for the wrong turn */
    bool is_filled;
} Blank;

typedef struct {
    ModelClient *client;
    ChatRequestOptions options;
    VEC(Blank) blanks;
} Round;

static void write_transcripts(Text *message, const void *subject, Detail detail) {
    Draft draft = *(const Draft *)subject;
    wording_add_evidence(message, draft.evidence, detail);
    text_add(message, "Where did the failure go wrong, and how is such a task done?");
}

static void add_actions(Text *message, const char *label, const Strings *actions, size_t end,
                        Detail detail) {
    if (end == 0) return;
    Text list = {0};
    for (size_t t = end - MIN(end, detail.n_turns); t < end; t++)
        text_addf(&list, "%s%.*s", list.n ? ", " : "",
                  (int)excerpt_bytes(actions->items[t], detail.n_characters), actions->items[t]);
    wording_add_line(message, label, list.items, SIZE_MAX);
    VEC_FREE(&list);
}

static void write_wrong_turn(Text *message, const void *subject, Detail detail) {
    Draft draft = *(const Draft *)subject;
    const Transcript *failure = &draft.evidence->failure, *success = &draft.evidence->success;
    size_t turn = (size_t)draft.lesson->wrong_turn, n = detail.n_characters;
    const char *action = failure->actions.items[turn];
    wording_add_task(message, draft.evidence, detail);
    add_actions(message, "A success did: ", &success->actions, success->actions.n, detail);
    add_actions(message, "You did: ", &failure->actions, turn, detail);
    wording_add_line(message, "You saw: ", failure->observations.items[turn], n);
    wording_add_line(message, "Your mistake: ", *action ? action : "(no action)", n);
    wording_add_line(message, "Its result: ", failure->observations.items[turn + 1], n);
    text_add(message, "What should you do at such a point?");
}

static void write_principle(Text *message, const void *subject, Detail detail) {
    Draft draft = *(const Draft *)subject;
    wording_add_task(message, draft.evidence, detail);
    if (draft.kind == POOL_STEP)
        wording_add_line(message, "Situation: ",
                         draft.evidence->failure.observations.items[draft.lesson->wrong_turn],
                         detail.n_characters);
    wording_add_line(message, "Advice: ", draft.lesson->advice[draft.kind].principle,
                     detail.n_characters);
    text_add(message, "Give the advice a short title, and say when it applies.");
}

static void note_failure(Lesson *lesson, const char *cause) {
    if (!lesson->failure) lesson->failure = alloc_string(cause);
}

static Strings list_turns(const Transcript *failure, Detail detail) {
    Strings numbers = {0};
    size_t n_turns = failure->actions.n;
    for (size_t t = n_turns - MIN(n_turns, detail.n_turns); t < n_turns; t++)
        VEC_PUSH(&numbers, text_format("%zu", t + 1));
    return numbers;
}

/* The fields share one message, so it is computed once. */
static void add_blanks(Round *round, Draft draft, MessageWriter *write, const Field *fields,
                       size_t n_fields) {
    const char *begun[MAX_FIELDS + 1] = {0};
    for (size_t i = 0; i < n_fields; i++) begun[i] = fields[i].begun;
    const Evidence *evidence = draft.evidence;
    Fitting fitting = {.write = write,
                       .subject = &draft,
                       .n_turns = MAX(evidence->failure.actions.n, evidence->success.actions.n),
                       .begun = begun,
                       .max_tokens = round->options.max_tokens};
    Detail detail;
    char *message = fitting_write(&detail, &fitting, round->client);
    if (!message)
        note_failure(draft.lesson, "the model has no room for the question: raise "
                                   "rollout.max_prompt_tokens, or lower skills.reflect_tokens");
    for (size_t i = 0; message && i < n_fields; i++) {
        Blank blank = {.draft = draft, .field = fields[i], .message = alloc_string(message)};
        if (!fields[i].text) blank.turns = list_turns(&evidence->failure, detail);
        VEC_PUSH(&round->blanks, blank);
    }
    free(message);
}

/* Not so a line without a word, or one that only announces a list. */
static bool says_something(const char *text) {
    if (text_ends_with(text, ":")) return false;
    while (*text && isascii((unsigned char)*text) && !isalnum((unsigned char)*text)) text++;
    return *text;
}

static void fill(Blank *blank, const char *reply) {
    if (!blank->field.text) {
        /* The limit on tokens can cut a number short, but not to one outside the failure. */
        blank->draft.lesson->wrong_turn = (int)strtol(reply, NULL, 10) - 1;
        blank->is_filled = true;
        return;
    }
    char *text = excerpt_tidy(reply, blank->field.max_characters);
    blank->is_filled = says_something(text);
    if (blank->is_filled)
        *blank->field.text = text;
    else
        free(text);
}

static ChatRequest question_of(const Blank *blank, int draw) {
    uint64_t key = rng_derive(blank->draft.evidence->key, blank->draft.kind);
    return (ChatRequest){.message = blank->message,
                         .begun = blank->field.begun,
                         .options = blank->field.text ? NULL : &blank->turns,
                         .key =
                             rng_derive(rng_derive_text(key, blank->field.begun), (uint64_t)draw)};
}

static bool draw_unfilled(Round *round, int draw, Error *err) {
    ChatRequest *questions = NEW_ARRAY(ChatRequest, round->blanks.n);
    size_t n = 0;
    for (size_t i = 0; i < round->blanks.n; i++)
        if (!round->blanks.items[i].is_filled)
            questions[n++] = question_of(&round->blanks.items[i], draw);
    bool ok = n == 0 || round->client->generate(round->client, questions, n, &round->options, err);
    for (size_t i = 0, q = 0; ok && i < round->blanks.n; i++) {
        if (round->blanks.items[i].is_filled) continue;
        fill(&round->blanks.items[i], questions[q].reply);
        free(questions[q++].reply);
    }
    free(questions);
    return ok;
}

/* Leaves the round with no blanks. */
static bool play(Round *round, Error *err) {
    bool ok = true;
    for (int draw = 0; ok && draw < MAX_DRAWS; draw++) ok = draw_unfilled(round, draw, err);
    for (size_t i = 0; i < round->blanks.n; i++) {
        Blank *blank = &round->blanks.items[i];
        if (!blank->is_filled) note_failure(blank->draft.lesson, "the model left a field empty");
        free(blank->message);
        strings_free(&blank->turns);
    }
    VEC_FREE(&round->blanks);
    return ok;
}

static void ask_for_turn_and_plan(Round *round, Draft draft) {
    Field fields[] = {{"In one sentence: in such a task, you should",
                       &draft.lesson->advice[POOL_TASK].principle, MAX_PRINCIPLE_CHARACTERS},
                      {.begun = "The first wrong turn is turn "}};
    add_blanks(round, draft, write_transcripts, fields, draft.evidence->failure.actions.n ? 2 : 1);
}

static void ask_for_step(Round *round, Draft draft) {
    Field field = {"At such a point, you should", &draft.lesson->advice[POOL_STEP].principle,
                   MAX_PRINCIPLE_CHARACTERS};
    if (draft.lesson->wrong_turn >= 0) add_blanks(round, draft, write_wrong_turn, &field, 1);
}

static void ask_for_labels(Round *round, Draft draft) {
    Advice *advice = &draft.lesson->advice[draft.kind];
    Field fields[] = {{"Title: \"", &advice->title, MAX_TITLE_CHARACTERS},
                      {"The advice applies when", &advice->when_to_apply, MAX_WHEN_CHARACTERS}};
    if (advice->principle) add_blanks(round, draft, write_principle, fields, COUNT_OF(fields));
}

static void drop_if_unfinished(Advice *advice) {
    if (!advice->title || !advice->when_to_apply) advice_free(advice);
}

static bool reflect(Reflector *reflector, Lesson *lessons, const Evidence *evidence, size_t n,
                    Error *err) {
    const SelfReflector *self = (SelfReflector *)reflector;
    Round round = {.client = self->client,
                   .options = {.temperature = TEMPERATURE,
                               .max_tokens = self->options->max_tokens,
                               .stops = STOPS}};
    for (size_t i = 0; i < n; i++)
        ask_for_turn_and_plan(&round, (Draft){&evidence[i], &lessons[i], POOL_TASK});
    if (!play(&round, err)) return false;

    for (size_t i = 0; i < n; i++)
        ask_for_step(&round, (Draft){&evidence[i], &lessons[i], POOL_STEP});
    if (!play(&round, err)) return false;

    round.options.max_tokens = MIN(round.options.max_tokens, MAX_LABEL_TOKENS);
    round.options.stops = LABEL_STOPS;
    for (size_t i = 0; i < n; i++)
        for (PoolKind kind = 0; kind < N_POOLS; kind++)
            ask_for_labels(&round, (Draft){&evidence[i], &lessons[i], kind});
    if (!play(&round, err)) return false;

    for (size_t i = 0; i < n; i++)
        for (PoolKind kind = 0; kind < N_POOLS; kind++)
            drop_if_unfinished(&lessons[i].advice[kind]);
    return true;
}

static void destroy(Reflector *reflector) { free(reflector); }

Reflector *self_reflector_create(const ReflectorOptions *options, ModelClient *client) {
    SelfReflector *self = NEW(SelfReflector);
    *self = (SelfReflector){
        .reflector = {.needs = "room for its questions, and a model that answers in words",
                      .reflect = reflect,
                      .destroy = destroy},
        .options = options,
        .client = client,
    };
    return &self->reflector;
}
