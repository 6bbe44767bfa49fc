/* chores.c: a small household game, and the template for environments written in C.
 *
 * A chore is to bring a thing, treated as the task says, to a place: take it, treat it, put it
 * down. Each of those steps pays 1, or with env.sparse only the last. A treatment that is not due
 * ruins the thing, and putting it down ends the episode, so each mistake has a skill that would
 * have prevented it. */
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "envs/envs.h"

static const char *const THINGS[] = {"apple", "bowl",  "carrot", "cup",   "egg", "glass",
                                     "jar",   "lemon", "mug",    "onion", "pan", "pear",
                                     "plate", "pot",   "spoon",  "tomato"};
static const char *const PLACES[] = {"bench", "cart",  "counter", "desk",
                                     "rack",  "shelf", "table",   "tray"};
static const char *const CONTAINERS[] = {"box", "cupboard"};

/* Those from STEAM on exist only at difficulty 4. */
typedef enum { WASH, HEAT, COOL, WIPE, STEAM, BUFF, TAG, SCENT, N_TREATMENTS } Treatment;
static const struct {
    const char *verb, *result;
} TREATMENTS[] = {{"wash", "clean"}, {"heat", "hot"},      {"cool", "cold"},
                  {"wipe", "dry"},   {"steam", "damp"},    {"buff", "gleaming"},
                  {"tag", "marked"}, {"scent", "fragrant"}};

typedef struct {
    const char *name;
    int min_difficulty, n_treatments;
    Treatment treatments[2]; /* in the order that they are due */
} ChoreKind;
static const ChoreKind KINDS[] = {
    {"fetch", 1, 0, {WASH}},
    {"clean", 1, 1, {WASH}},
    {"hot", 1, 1, {HEAT}},
    {"cold", 1, 1, {COOL}},
    {"dry", 1, 1, {WIPE}},
    {"clean_hot", 3, 2, {WASH, HEAT}},
    {"clean_cold", 3, 2, {WASH, COOL}},
    {"damp", 4, 1, {STEAM}},
    {"gleaming", 4, 1, {BUFF}},
    {"marked", 4, 1, {TAG}},
    {"fragrant", 4, 1, {SCENT}},
    {"dry_marked", 4, 2, {WIPE, TAG}},
    {"damp_fragrant", 4, 2, {STEAM, SCENT}},
};

enum {
    N_THINGS = COUNT_OF(THINGS),
    N_PLACES = COUNT_OF(PLACES),
    N_CONTAINERS = COUNT_OF(CONTAINERS),
    N_CHORES = COUNT_OF(KINDS) * N_THINGS * N_PLACES,
    ROOM_THINGS = 3,
    ROOM_PLACES = 2,
    VALIDATION_EVERY = 5,
    NOTHING = -1,
};

typedef struct {
    int kind, thing, place;
} Chore;

typedef enum { TAKE, DROP, OPEN, TREAT, PUT } Verb;
typedef struct {
    Verb verb;
    int target; /* a thing, container, treatment or place */
} ChoreMove;

typedef struct {
    Env env;
    int difficulty;
    bool is_sparse, validates_on_train;
    StringMap chores; /* task id to chore number */
} Chores;

struct EnvEpisode {
    EnvCallback *callback;
    void *user;
    Chore chore;
    int n_treatments; /* on offer */
    int things[ROOM_THINGS], places[ROOM_PLACES];
    bool closed[N_CONTAINERS];
    int hidden_in; /* the container that the things are in, or NOTHING */
    int held;
    int n_treated;
    bool was_taken;
    Strings actions;
    VEC(ChoreMove) moves; /* one for each action */
};

static Chore chore_at(int number) {
    return (Chore){number / (N_THINGS * N_PLACES), number / N_PLACES % N_THINGS, number % N_PLACES};
}

/* Validation holds out whole combinations, evenly over kinds, things and places. */
static Split split_of(Chore chore) {
    return (chore.kind + chore.thing + chore.place) % VALIDATION_EVERY ? SPLIT_TRAIN
                                                                       : SPLIT_VALIDATION;
}

static char *task_id_of(Chore chore) {
    return text_format("%s/%s-%s-%s", split_of(chore) == SPLIT_TRAIN ? "train" : "val",
                       KINDS[chore.kind].name, THINGS[chore.thing], PLACES[chore.place]);
}

/* Adds "a hot egg": the thing with the first n_treated of the chore's treatments. */
static void add_thing(Text *text, Chore chore, int thing, int n_treated) {
    AUTO_FREE Text name = {0};
    for (int i = 0; thing == chore.thing && i < n_treated; i++)
        text_addf(&name, "%s ", TREATMENTS[KINDS[chore.kind].treatments[i]].result);
    text_add(&name, THINGS[thing]);
    text_addf(text, "%s %s", strchr("aeiou", name.items[0]) ? "an" : "a", name.items);
}

static void offer(EnvEpisode *game, Verb verb, int target, char *action) {
    VEC_PUSH(&game->moves, (ChoreMove){verb, target});
    VEC_PUSH(&game->actions, action);
}

static void describe_holding(EnvEpisode *game, Text *view) {
    const char *held = THINGS[game->held];
    text_addf(view, "You hold the %s.", held);
    bool is_done[N_TREATMENTS] = {false};
    for (int i = 0; game->held == game->chore.thing && i < game->n_treated; i++) {
        Treatment done = KINDS[game->chore.kind].treatments[i];
        is_done[done] = true;
        text_addf(view, " It is %s now.", TREATMENTS[done].result);
    }
    for (int t = 0; t < game->n_treatments; t++)
        if (!is_done[t]) offer(game, TREAT, t, text_format("%s %s", TREATMENTS[t].verb, held));
    for (int i = 0; i < ROOM_PLACES; i++)
        offer(game, PUT, game->places[i],
              text_format("put %s on %s", held, PLACES[game->places[i]]));
    offer(game, DROP, game->held, text_format("drop %s", held));
}

static void describe_containers(EnvEpisode *game, Text *view) {
    for (int c = 0; c < N_CONTAINERS; c++) {
        text_addf(view, "%sThe %s is %s.", c ? " " : "", CONTAINERS[c],
                  game->closed[c] ? "closed" : "empty");
        offer(game, OPEN, c, text_format("open %s", CONTAINERS[c]));
    }
}

static void describe_things(EnvEpisode *game, Text *view) {
    text_add(view, "You see ");
    for (int i = 0; i < ROOM_THINGS; i++) {
        add_thing(view, game->chore, game->things[i], game->n_treated);
        text_add(view, i + 1 == ROOM_THINGS ? "." : i + 2 == ROOM_THINGS ? " and " : ", ");
        offer(game, TAKE, game->things[i], text_format("take %s", THINGS[game->things[i]]));
    }
}

/* Sends `reply`, adding the view and the actions unless the episode is over. */
static void answer(EnvEpisode *game, EnvReply reply) {
    strings_free(&game->actions);
    game->moves.n = 0;
    AUTO_FREE Text view = {0};
    text_add(&view, reply.observation ? reply.observation : "");
    if (!reply.done) {
        if (game->held != NOTHING)
            describe_holding(game, &view);
        else if (game->hidden_in != NOTHING && game->closed[game->hidden_in])
            describe_containers(game, &view);
        else
            describe_things(game, &view);
    }
    reply.observation = view.items;
    reply.actions = (const char *const *)game->actions.items;
    reply.n_actions = game->actions.n;
    game->callback(game->user, &reply);
}

static EnvReply make_move(EnvEpisode *game, ChoreMove move) {
    const ChoreKind *kind = &KINDS[game->chore.kind];
    bool holds_wanted = game->held == game->chore.thing;
    bool is_ready = holds_wanted && game->n_treated == kind->n_treatments;
    switch (move.verb) {
    case OPEN:
        game->closed[move.target] = false;
        break;
    case DROP:
        game->held = NOTHING;
        break;
    case TAKE:
        game->held = move.target;
        if (game->held != game->chore.thing || game->was_taken) break;
        game->was_taken = true;
        return (EnvReply){.reward = 1};
    case TREAT:
        if (!holds_wanted || is_ready || (int)kind->treatments[game->n_treated] != move.target)
            return (EnvReply){.observation = "You ruined it.", .done = true};
        game->n_treated++;
        return (EnvReply){.reward = 1};
    case PUT:
        if (!is_ready || move.target != game->chore.place)
            return (EnvReply){.observation = "That is not what was needed.", .done = true};
        return (EnvReply){.observation = "Well done.", .reward = 1, .done = true, .success = true};
    }
    return (EnvReply){0};
}

static void chores_step(Env *env, EnvEpisode *game, const char *action) {
    size_t i = 0;
    while (i < game->actions.n && !text_equal(action, game->actions.items[i])) i++;
    EnvReply reply = i < game->actions.n ? make_move(game, game->moves.items[i])
                                         : (EnvReply){.observation = "Nothing happens. "};
    if (((const Chores *)env)->is_sparse) reply.reward = reply.success;
    answer(game, reply);
}

/* Fills `chosen` with different numbers below n_all, `wanted` among them. */
static void choose_with(Rng *rng, int *chosen, int n_chosen, int n_all, int wanted) {
    int32_t order[N_THINGS + N_PLACES];
    rng_permutation(rng, order, (size_t)n_all - 1);
    for (int i = 0; i < n_chosen; i++) chosen[i] = order[i] + (order[i] >= wanted);
    chosen[rng_below(rng, (size_t)n_chosen)] = wanted;
}

static EnvEpisode *chores_reset(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                                void *user) {
    const Chores *chores = (const Chores *)env;
    EnvEpisode *game = NEW(EnvEpisode);
    *game = (EnvEpisode){.callback = callback, .user = user, .held = NOTHING, .hidden_in = NOTHING};
    int64_t number = string_map_get(&chores->chores, task_id, strlen(task_id));
    if (number < 0) {
        callback(user, &(EnvReply){.error = "no such chore at this env.difficulty; an id looks "
                                            "like train/hot-egg-shelf"});
        return game;
    }

    Chore chore = game->chore = chore_at((int)number);
    game->n_treatments = chores->difficulty >= 4 ? N_TREATMENTS : STEAM;
    Rng rng = {.key = rng_derive(seed, (uint64_t)number)};
    choose_with(&rng, game->things, ROOM_THINGS, N_THINGS, chore.thing);
    choose_with(&rng, game->places, ROOM_PLACES, N_PLACES, chore.place);
    if (chores->difficulty >= 2) game->hidden_in = (int)rng_below(&rng, N_CONTAINERS);
    for (int c = 0; c < N_CONTAINERS; c++) game->closed[c] = true;

    AUTO_FREE Text task = {0};
    text_addf(&task, "The %s needs ", PLACES[chore.place]);
    add_thing(&task, chore, chore.thing, KINDS[chore.kind].n_treatments);
    text_add(&task, ".");
    answer(game, (EnvReply){.task = task.items, .kind = KINDS[chore.kind].name});
    return game;
}

static void chores_release(Env *env, EnvEpisode *game) {
    (void)env;
    strings_free(&game->actions);
    VEC_FREE(&game->moves);
    free(game);
}

static bool chores_list_tasks(Env *env, Strings *task_ids, Split split, Error *err) {
    (void)err;
    if (((Chores *)env)->validates_on_train) split = SPLIT_TRAIN;
    for (int number = 0; number < N_CHORES; number++) {
        Chore chore = chore_at(number);
        if (KINDS[chore.kind].min_difficulty <= ((Chores *)env)->difficulty &&
            split_of(chore) == split)
            VEC_PUSH(task_ids, task_id_of(chore));
    }
    return true;
}

static void chores_destroy(Env *env) {
    string_map_free(&((Chores *)env)->chores);
    free(env);
}

bool chores_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                   Error *err) {
    (void)run, (void)loop;
    *out = NULL;
    if (*options->train_split || (*options->val_split && !text_equal(options->val_split, "train")))
        return error_set(err, "chores has fixed splits: leave env.train_split empty, and "
                              "env.val_split empty or, for tuning, train");
    Chores *chores = NEW(Chores);
    chores->difficulty = options->difficulty;
    chores->is_sparse = options->sparse;
    chores->validates_on_train = *options->val_split;
    chores->env = (Env){.instructions = "You do household chores, one step at a time.",
                        .syntax = DEFAULT_ACTION_SYNTAX,
                        .list_tasks = chores_list_tasks,
                        .reset = chores_reset,
                        .step = chores_step,
                        .release = chores_release,
                        .destroy = chores_destroy};
    for (int number = 0; number < N_CHORES; number++) {
        if (KINDS[chore_at(number).kind].min_difficulty > chores->difficulty) continue;
        AUTO_FREE char *id = task_id_of(chore_at(number));
        string_map_put(&chores->chores, id, strlen(id), number);
    }
    *out = &chores->env;
    return true;
}
