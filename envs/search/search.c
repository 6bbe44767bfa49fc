/* search.c: question answering with a search engine, in Search-R1's protocol. */
#include "envs/search/exact_match.h"
#include "envs/search/questions.h"
#include "envs/search/retriever.h"

#define ROWS_OF SearchOptions
const ConfigRow SEARCH_ROWS[] = {
    PATH_ROW(corpus, "search.corpus", "", KEY_FIXED,
             "The passages. Empty takes corpus.jsonl or corpus.jsonl.gz in env.data."),
    PATH_ROW(index, "search.index", "", 0,
             "The folder for the corpus's index. Empty takes twinroll's cache."),
    STRING_ROW(url, "search.url", "", 0,
               "A Search-R1 retrieval server to ask in place of the corpus."),
    INTEGER_ROW(passages, "search.passages", 3, 1, 100, KEY_FIXED | KEY_VALIDATION,
                "Passages that a search returns."),
    INTEGER_ROW(retries, "search.retries", 3, 0, 100, 0,
                "Further tries after the server fails or times out."),
    {0},
};

enum { MAX_QUERY_BYTES = 1024 };
enum { KIND_SEARCH, KIND_ANSWER };

static const ActionSyntax SYNTAX = {.kinds = {[KIND_SEARCH] = {"<search>", "</search>", "query"},
                                              [KIND_ANSWER] = {"<answer>", "</answer>", "answer"}},
                                    .keeps_tags = true};

typedef struct {
    Env env;
    char *instructions;
    char *content; /* the last that task_content gave */
    Questions questions;
    Retriever *retriever;
} SearchEnv;

struct EnvEpisode {
    Lookup lookup; /* first, so that it leads back here */
    const Question *question;
    EnvCallback *callback;
    void *user;
};

static void observe(const EnvEpisode *episode, const char *observation) {
    episode->callback(episode->user, &(EnvReply){.observation = observation});
}

/* In Search-R1's layout, so that models trained there feel at home. */
static char *describe_passages(const Strings *passages) {
    Text text = {0};
    text_add(&text, passages->n ? "<information>" : "<information>Nothing was found.");
    for (size_t i = 0; i < passages->n; i++) {
        const char *title = passages->items[i], *end = strchrnul(title, '\n');
        text_addf(&text, "%sDoc %zu(Title: %.*s)%s%s", i ? "\n" : "", i + 1, (int)(end - title),
                  title, *end ? " " : "", *end ? end + 1 : "");
    }
    text_add(&text, "</information>");
    return text_take(&text);
}

static void fail(const EnvEpisode *episode, const char *cause, bool is_fault) {
    AUTO_FREE char *text = text_repair(cause, strlen(cause));
    episode->callback(episode->user, &(EnvReply){.error = text, .is_fault = is_fault});
}

static void on_passages(Lookup *lookup, const Strings *passages, const char *error) {
    const EnvEpisode *episode = (EnvEpisode *)lookup;
    if (error) {
        fail(episode, error, true);
        return;
    }
    AUTO_FREE char *text = describe_passages(passages);
    observe(episode, text);
}

/* Trimmed, and cut to the limit between two characters. */
static char *read_query(const char *bytes, size_t n_bytes) {
    static const char SPACES[] = " \t\r\n";
    while (n_bytes && strchr(SPACES, *bytes)) bytes++, n_bytes--;
    if (n_bytes > MAX_QUERY_BYTES) {
        n_bytes = MAX_QUERY_BYTES;
        while (n_bytes && is_continuation_byte(bytes[n_bytes])) n_bytes--;
    }
    while (n_bytes && strchr(SPACES, bytes[n_bytes - 1])) n_bytes--;
    return text_repair(bytes, n_bytes);
}

static void look_up(SearchEnv *search, EnvEpisode *episode, const TaggedAction *action) {
    free(episode->lookup.query);
    episode->lookup.query = read_query(action->content, action->n_content_bytes);
    if (*episode->lookup.query)
        search->retriever->start(search->retriever, &episode->lookup);
    else
        on_passages(&episode->lookup, &(Strings){0}, NULL);
}

static void grade(const EnvEpisode *episode, const TaggedAction *action) {
    AUTO_FREE char *answer = text_repair(action->content, action->n_content_bytes);
    bool is_right = answer_matches(answer, &episode->question->golden_answers);
    EnvReply reply = {.observation = is_right ? "The answer is right." : "The answer is wrong.",
                      .reward = is_right,
                      .done = true,
                      .success = is_right};
    episode->callback(episode->user, &reply);
}

static void step(Env *env, EnvEpisode *episode, const char *text) {
    TaggedAction action = action_kinds_find(SYNTAX.kinds, text);
    if (action.kind == &SYNTAX.kinds[KIND_SEARCH])
        look_up((SearchEnv *)env, episode, &action);
    else if (action.kind == &SYNTAX.kinds[KIND_ANSWER])
        grade(episode, &action);
    else
        observe(episode, "That was neither <search>query</search> nor <answer>answer</answer>.");
}

static EnvEpisode *reset(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                         void *user) {
    (void)seed;
    Error cause;
    const Question *question = questions_find(&((SearchEnv *)env)->questions, task_id, &cause);
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){{.answer = on_passages}, question, callback, user};
    if (question)
        callback(user, &(EnvReply){.task = question->text,
                                   .kind = question->dataset,
                                   .observation = "You have not searched yet."});
    else
        fail(episode, cause.message, false);
    return episode;
}

static void release(Env *env, EnvEpisode *episode) {
    Retriever *retriever = ((SearchEnv *)env)->retriever;
    retriever->cancel(retriever, &episode->lookup);
    free(episode->lookup.query);
    free(episode);
}

static bool list_tasks(Env *env, Strings *task_ids, Split split, Error *err) {
    return questions_list(&((SearchEnv *)env)->questions, task_ids, split, err);
}

/* The question, whatever its case, its spacing and its question mark. */
static const char *task_content(Env *env, const char *task_id) {
    SearchEnv *search = (SearchEnv *)env;
    const Question *question = questions_find(&search->questions, task_id, &(Error){""});
    if (!question) return NULL;
    free(search->content);
    char *text = search->content = text_fold(question->text, strlen(question->text));
    static const char *const ENDINGS[] = {"?", "？", " "};
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++)
        if (text_ends_with(text, ENDINGS[i])) text[strlen(text) - strlen(ENDINGS[i])] = '\0';
    return text;
}

static void destroy(Env *env) {
    AUTO_FREE SearchEnv *search = (SearchEnv *)env;
    if (search->retriever) search->retriever->destroy(search->retriever);
    questions_free(&search->questions);
    free(search->instructions);
    free(search->content);
}

bool search_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                   Error *err) {
    *out = NULL;
    SearchEnv *search = NEW(SearchEnv);
    if (!questions_open(&search->questions, options, err) ||
        !(*options->search.url ? remote_retriever_create
                               : local_retriever_create)(&search->retriever, options, loop, err)) {
        destroy(&search->env);
        return false;
    }
    search->instructions = text_format(
        "Answer the question by turn %d. Until then you may search, and the passages found come "
        "back between <information> and </information>. Your first answer is final: give just the "
        "name, date or few words asked for.",
        run->max_turns);
    search->env = (Env){.instructions = search->instructions,
                        .syntax = SYNTAX,
                        .list_tasks = list_tasks,
                        .task_content = task_content,
                        .reset = reset,
                        .step = step,
                        .release = release,
                        .destroy = destroy};
    *out = &search->env;
    return true;
}
