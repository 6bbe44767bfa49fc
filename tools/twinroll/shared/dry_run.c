#include "tools/twinroll/shared/dry_run.h"

#include <stdio.h>

#include "engine/run/recorder.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/wiring.h"

static void print_plan(const Wiring *wiring) {
    Config resolved =
        recorder_resolve_config(settings_config(wiring->settings), wiring->context.engine->adapter);
    cJSON *json = config_to_json(resolved);
    config_destroy(resolved);
    char *settings = json_print(json, true), *plan = plan_describe(&wiring->context.engine->plan);
    printf("%s\n\nMemory on %s: %s\n%s\n", settings, wiring->device->kind,
           wiring->device->description, plan);
    free(plan);
    free(settings);
    cJSON_Delete(json);
}

static bool print_prompt(const Wiring *wiring, Error *err) {
    const RolloutContext *context = &wiring->context;
    const Vocabulary *vocabulary = &context->engine->vocabulary;
    Ids ids = {0};
    Text prompt = {0};
    bool ok = wiring_first_prompt(wiring, vocabulary, &ids, err);
    if (ok) {
        tokenizer_decode(vocabulary->tokenizer, &prompt, ids.items, ids.n);
        printf("\nThe first prompt of %s, one of %zu training tasks, has %zu tokens:\n%s\n",
               context->train_tasks.items[0], context->train_tasks.n, ids.n, prompt.items);
    }
    VEC_FREE(&prompt);
    VEC_FREE(&ids);
    return ok;
}

int dry_run(const Settings *settings) {
    Wiring wiring = {0};
    Error err;
    bool ok = wiring_open(&wiring, settings, NULL, PURPOSE_PLAN, &err);
    if (ok) print_plan(&wiring);
    ok = ok && print_prompt(&wiring, &err);
    wiring_close(&wiring);
    if (!ok) return command_fail(STATUS_BAD_INPUT, &err);
    return flush_stdout(&err) ? STATUS_DONE : command_fail(STATUS_FAILED, &err);
}
