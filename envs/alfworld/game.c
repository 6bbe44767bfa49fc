#include "envs/alfworld/game.h"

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
    cJSON *json = NULL;
    bool ok = game_read_json(&json, path, err) &&
              (compile(game, json, err) || error_wrap(err, "%s", path));
    cJSON_Delete(json);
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
