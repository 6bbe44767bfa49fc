#include "tools/twinroll/doctor/environment.h"

#include "engine/base/files.h"
#include "envs/search/questions.h"
#include "tools/twinroll/shared/wiring.h"

static bool find_corpus(Text *summary, const Settings *settings, Error *err) {
    char *data = *settings->env.data ? alloc_string(settings->env.data) : path_cache("data/search");
    char *corpus = *settings->env.search_corpus ? alloc_string(settings->env.search_corpus)
                                                : data_file_find(data, "corpus", err);
    bool ok = corpus
                  ? path_exists(corpus) || error_set(err, "search.corpus: there is no %s", corpus)
                  : error_wrap(err, "search.corpus and search.url are not set");
    if (ok)
        text_addf(summary, "\nThe corpus %s is not read here; its first use indexes it.", corpus);
    free(corpus);
    free(data);
    return ok;
}

void environment_check(Findings *findings, Verdict if_broken, const Settings *settings,
                       const Vocabulary *vocabulary) {
    bool searches = text_equal(settings->env.name, "search");
    bool indexes = searches && !*settings->env.search_url;
    /* An index can take hours to build, but a server hears nothing before the first search. */
    Settings tried = *settings;
    char no_server[] = "http://unused.invalid";
    if (indexes) tried.env.search_url = no_server;

    Wiring wiring = {0};
    const RolloutContext *context = &wiring.context;
    Text summary = {0};
    Ids prompt = {0};
    Error err;
    bool ok = wiring_open_environment(&wiring, &tried, &err) &&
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
