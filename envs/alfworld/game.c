#include "envs/alfworld/game.h"

#include "engine/base/rng.h"
#include "envs/alfworld/narrator.h"

/* Loading */

enum { MAX_FILE_BYTES = 8 << 20 };

bool game_read_json(cJSON **out, const char *path, Error *err) {
    bool ok = json_read_within(out, path, MAX_FILE_BYTES, err) &&
              (cJSON_IsObject(*out) || error_set(err, "%s is not a JSON object", path));
    if (!ok) {
        cJSON_Delete(*out);
        *out = NULL;
    }
    return ok;
}

static bool compile(Game *game, const cJSON *json, Error *err) {
    const char *keys[] = {"pddl_domain", "pddl_problem", "grammar"}, *texts[COUNT_OF(keys)];
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        texts[i] = json_string(json, keys[i], NULL);
        if (!texts[i]) return error_set(err, "\"%s\" is missing or is not a string", keys[i]);
    }
    return world_read(&game->world, texts[0], texts[1], err) &&
           grammar_read(&game->grammar, &game->world, texts[2], err);
}

bool game_load(Game **out, const char *path, Error *err) {
    Game *game = NEW(Game);
    game->path = alloc_string(path);
    game->n_owners = 1;
    AUTO_JSON cJSON *json = NULL;
    bool ok = game_read_json(&json, path, err) &&
              (compile(game, json, err) || error_wrap(err, "%s", path));
    if (!ok) game_release(game);
    *out = ok ? game : NULL;
    return ok;
}

Game *game_share(Game *game) {
    game->n_owners++;
    return game;
}

void game_release(Game *game) {
    if (!game || --game->n_owners > 0) return;
    grammar_free(&game->grammar);
    world_free(&game->world);
    free(game->path);
    free(game);
}

/* Playing */

/* Work is counted in facts and symbols looked at. An official game needs a few thousand a turn. */
enum { MAX_TURN_WORK = 1 << 22, MAX_ADMISSIBLE = 4096 };

typedef struct {
    GameState *play;
    Narrator narrator;
    int action;
    bool has_failed;
} MoveListing;

static Narrator narrator_of(const Game *game, const Facts *facts, long *work_left, Error *err) {
    return (Narrator){{&game->world, facts, work_left}, &game->grammar, err};
}

static bool has_literal(const Literals *literals, const Assignment *binding, Fact fact,
                        bool is_negated) {
    for (int i = 0; i < literals->n; i++)
        if (literals->items[i].is_negated == is_negated &&
            matcher_ground(&literals->items[i], binding) == fact)
            return true;
    return false;
}

typedef enum { DROPPED, UNDECIDED, KEPT } MoveEffect;

/* The planner drops a move whose precondition already states all its effects, such as going to
 * where one is. Deleting a false fact counts as an effect only if the planner finds it reachable.
 */
static MoveEffect effect_of(const PddlAction *action, const Facts *facts, const Literals *clause,
                            const Assignment *binding) {
    MoveEffect effect = action->whens.n ? UNDECIDED : DROPPED;
    for (int i = 0; i < action->effects.n; i++) {
        bool deletes = action->effects.items[i].is_negated;
        Fact fact = matcher_ground(&action->effects.items[i], binding);
        if (has_literal(clause, binding, fact, deletes) ||
            (deletes && has_literal(&action->effects, binding, fact, false)))
            continue;
        if (!deletes || facts_have(facts, fact)) return KEPT;
        effect = UNDECIDED;
    }
    return effect;
}

static bool add_admissible(MoveListing *listing, const Literals *clause,
                           const Assignment *binding) {
    GameState *play = listing->play;
    const World *world = &play->game->world;
    Error *err = listing->narrator.err;
    const PddlAction *action = &world->actions.items[listing->action];
    *listing->narrator.state.work_left -= action->effects.n * (action->effects.n + clause->n);
    MoveEffect effect = effect_of(action, &play->facts, clause, binding);
    if (effect == DROPPED) return true;
    if (effect == UNDECIDED)
        return error_set(err, "an action whose effects may all be idle is not supported");
    if (play->moves.n == MAX_ADMISSIBLE)
        return error_set(err, "more than %d moves are possible at once", MAX_ADMISSIBLE);
    VEC_PUSH(&play->moves, (AdmissibleMove){{listing->action, *binding}, play->texts.n});
    bool ok = narrator_command(&listing->narrator, &play->texts, listing->action, binding);
    text_add_bytes(&play->texts, "", 1);
    return ok;
}

static bool visit_match(void *user, const Literals *clause, const Assignment *binding) {
    MoveListing *listing = user;
    listing->has_failed = !add_admissible(listing, clause, binding);
    return !listing->has_failed;
}

static void list_commands(GameState *play) {
    VEC_RESERVE(&play->commands, play->moves.n);
    const char **commands = play->commands.items;
    for (size_t i = 0; i < play->moves.n; i++)
        commands[i] = play->texts.items + play->moves.items[i].offset;
    qsort(commands, play->moves.n, sizeof *commands, compare_strings);
    play->commands.n = 0;
    for (size_t i = 0; i < play->moves.n; i++)
        if (i == 0 || !text_equal(commands[i], VEC_LAST(&play->commands)))
            commands[play->commands.n++] = commands[i];
}

/* Finds what follows from the facts: the admissible moves, and whether the game is won. */
static bool update_admissible(GameState *play, long *work_left, Error *err) {
    const World *world = &play->game->world;
    MoveListing listing = {play, narrator_of(play->game, &play->facts, work_left, err), 0, false};
    const Matcher *state = &listing.narrator.state;
    play->moves.n = play->texts.n = 0;
    for (; (size_t)listing.action < world->actions.n; listing.action++) {
        matcher_each(state, &world->actions.items[listing.action].precondition, matcher_unbound(),
                     visit_match, &listing);
        if (listing.has_failed)
            return error_wrap(err, "action %s", world->action_names.list.items[listing.action]);
    }
    list_commands(play);
    play->is_won = matcher_holds(state, &world->goal, matcher_unbound());
    return *work_left >= 0 || error_set(err, "a turn takes more work than the limit allows");
}

static void apply_effects(Facts *facts, const Literals *effects, const Assignment *arguments,
                          bool deletions) {
    for (int i = 0; i < effects->n; i++) {
        if (effects->items[i].is_negated != deletions) continue;
        Fact fact = matcher_ground(&effects->items[i], arguments);
        facts_set(facts, fact, !deletions);
        facts_set(facts, fact + fact_of(DELETED), deletions);
    }
}

typedef struct {
    Facts facts;
    Text feedback;
} MoveResult;

/* Conditions see the state before the move, and an addition beats a deletion. */
static bool try_move(MoveResult *outcome, const GameState *play, const Move *move, long *work_left,
                     Error *err) {
    const PddlAction *action = &play->game->world.actions.items[move->action];
    Matcher before = {&play->game->world, &play->facts, work_left};
    Assignment arguments = matcher_unbound();
    memcpy(arguments.values, move->arguments.values, action->parameters.list.n * sizeof(EntityId));
    facts_copy(&outcome->facts, &play->facts);
    *work_left -= (long)play->facts.n;
    for (int deletions = 1; deletions >= 0; deletions--) {
        apply_effects(&outcome->facts, &action->effects, &arguments, deletions);
        for (size_t i = 0; i < action->whens.n; i++) {
            const When *when = &action->whens.items[i];
            if (matcher_holds(&before, &when->condition, arguments))
                apply_effects(&outcome->facts, &when->effects, &arguments, deletions);
        }
    }
    Narrator narrator = narrator_of(play->game, &outcome->facts, work_left, err);
    return narrator_feedback(&narrator, &outcome->feedback, move->action, &arguments);
}

static void free_outcome(MoveResult *outcome) {
    VEC_FREE(&outcome->facts);
    VEC_FREE(&outcome->feedback);
}

/* Of the moves that share a command, the official engine takes the one that its planner happens to
 * list first. So they must agree. */
static bool find_outcome(MoveResult *outcome, GameState *play, const char *command, size_t n_bytes,
                         long *work_left, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < play->moves.n; i++) {
        const AdmissibleMove *admissible = &play->moves.items[i];
        const char *text = play->texts.items + admissible->offset;
        if (strncmp(text, command, n_bytes) != 0 || text[n_bytes]) continue;
        if (play->last_move.action < 0) {
            play->last_move = admissible->move;
            ok = try_move(outcome, play, &admissible->move, work_left, err);
            continue;
        }
        MoveResult other = {0};
        ok = try_move(&other, play, &admissible->move, work_left, err);
        if (ok && !(facts_equal(&other.facts, &outcome->facts) &&
                    text_equal(other.feedback.items, outcome->feedback.items)))
            ok = error_set(err, "\"%s\" has several meanings, which is not supported", text);
        free_outcome(&other);
    }
    return ok;
}

bool game_state_start(GameState *play, const Game *game, Error *err) {
    *play = (GameState){.game = game, .last_move.action = -1};
    facts_copy(&play->facts, &game->world.start);
    long work_left = MAX_TURN_WORK;
    Narrator narrator = narrator_of(game, &play->facts, &work_left, err);
    return (narrator_intro(&narrator, &play->observation) &&
            update_admissible(play, &work_left, err)) ||
           error_wrap(err, "%s", game->path);
}

bool game_state_step(GameState *play, const char *command, Error *err) {
    command = spaces_skip(command);
    play->last_move.action = -1;
    long work_left = MAX_TURN_WORK;
    MoveResult outcome = {0};
    bool ok =
        find_outcome(&outcome, play, command, spaces_trimmed_length(command), &work_left, err);
    bool has_moved = ok && play->last_move.action >= 0;
    play->observation.n = 0;
    text_add(&play->observation, has_moved ? outcome.feedback.items : "Nothing happens.");
    if (has_moved) {
        facts_copy(&play->facts, &outcome.facts);
        ok = update_admissible(play, &work_left, err);
    }
    free_outcome(&outcome);
    return ok || error_wrap(err, "%s", play->game->path);
}

uint64_t game_state_hash(const GameState *play) {
    int checked = names_find(&play->game->world.predicates, "checked");
    uint64_t hash = 0;
    for (size_t i = 0; i < play->facts.n; i++) {
        Fact fact = play->facts.items[i];
        int predicate = fact_predicate(fact);
        if (predicate != checked && predicate < DELETED) hash = rng_derive(hash, fact);
    }
    return hash;
}

void game_state_free(GameState *play) {
    VEC_FREE(&play->facts);
    VEC_FREE(&play->observation);
    VEC_FREE(&play->moves);
    VEC_FREE(&play->texts);
    VEC_FREE(&play->commands);
}
