#include "tools/twinroll/doctor/environment.h"

#include "engine/base/files.h"
#include "envs/search/retriever.h"
#include "tools/twinroll/shared/wiring.h"

static bool find_corpus(Text *summary, const Settings *settings, Error *err) {
    char *corpus = retriever_find_corpus(&settings->env, err);
    bool ok =
        corpus && (path_exists(corpus) || error_set(err, "search.corpus: there is no %s", corpus));
    if (ok)
        text_addf(summary, "\nThe corpus %s is not read here; its first use indexes it.", corpus);
    free(corpus);
    return ok;
}

void environment_check(Findings *findings, Verdict if_broken, const Settings *settings,
                       const Vocabulary *vocabulary) {
    bool searches = text_equal(settings->env.name, "search");
    bool indexes = searches && !*settings->env.search.url;
    /* An index can take hours to build, but a server hears nothing before the first search. */
    Settings tried = *settings;
    char no_server[] = "http://unused.invalid";
    if (indexes) tried.env.search.url = no_server;

    Wiring wiring = {0};
    const RolloutContext *context = &wiring.context;
    Text summary = {0};
    Ids prompt = {0};
    Error err;
    bool ok = wiring_open_environment(&wiring, &tried, &tried.env, &err) &&
              wiring_first_prompt(&wiring, vocabulary, &prompt, &err);
    text_addf(&summary, "%zu tasks to train on", context->train_tasks.n);
    if (settings->engine.eval.every)
        text_addf(&summary, " and %zu to validate", context->validation_tasks.n);
    ok = ok && (!indexes || find_corpus(&summary, settings, &err));
    wiring_close(&wiring);
    findings_add(findings, ok ? VERDICT_OK : if_broken, "environment", "%s: %s", settings->env.name,
                 ok ? summary.items : err.message);
    VEC_FREE(&prompt);
    VEC_FREE(&summary);
}
