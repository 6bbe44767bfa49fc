#include "tools/twinroll/commands/dry_run.h"

#include <stdio.h>

#include "engine/rollout/solo.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/wiring.h"

static void print_plan(const Wiring *wiring) {
    cJSON *json = settings_to_json(wiring->agent.settings);
    char *settings = json_print(json, true), *plan = plan_describe(&wiring->agent.engine->plan);
    printf("%s\n\nMemory on %s: %s\n%s\n", settings, wiring->device->kind,
           wiring->device->description, plan);
    free(plan);
    free(settings);
    cJSON_Delete(json);
}

static bool print_prompt(const Agent *agent, Error *err) {
    Groups groups = {0};
    const Group *group = groups_add(&groups, agent->train_tasks.items[0], 0, 1);
    Prompter prompter = agent_prompter(agent);
    Solo solo = {.loop = agent->loop, .env = agent->env, .max_turns = 1};
    Ids ids = {0};
    bool ok = ((solo_start(&solo, group) || error_set(err, "%s", group->episodes->error)) &&
               prompt_render(&prompter, &ids, &(int){0}, group->episodes, 0, false, err)) ||
              error_wrap(err, "%s", group->task_id);
    solo_end(&solo);
    Text prompt = {0};
    if (ok) {
        tokenizer_decode(agent->engine->vocabulary.tokenizer, &prompt, ids.items, ids.n);
        printf("\nThe first prompt of %s, one of %zu training tasks, has %zu tokens:\n%s\n",
               group->task_id, agent->train_tasks.n, ids.n, prompt.items);
    }
    VEC_FREE(&prompt);
    VEC_FREE(&ids);
    groups_free(&groups);
    return ok;
}

int dry_run(const Settings *settings) {
    Wiring wiring = {0};
    Error err;
    bool ok = wiring_open(&wiring, settings, NULL, PURPOSE_PLAN, &err);
    if (ok) print_plan(&wiring);
    ok = ok && print_prompt(&wiring.agent, &err);
    wiring_close(&wiring);
    return ok ? STATUS_DONE : command_fail(STATUS_BAD_INPUT, &err);
}
