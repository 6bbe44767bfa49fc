/* Question sets, corpora with their queries, and a retrieval server's replies. */
#include "engine/base/files.h"
#include "envs/search/exact_match.h"
#include "envs/search/index.h"
#include "envs/search/questions.h"
#include "envs/search/retriever.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/target.h"

enum { N_PASSAGES = 2 };

static bool read_questions(const Input *input, Error *err) {
    sandbox_write("questions/quiz/train.jsonl", input_find(input, ""));
    EnvOptions options = {.data = (char *)sandbox_path("questions"), .train_split = ""};
    Questions questions = {.options = &options, .folder = alloc_string(options.data)};
    Strings ids = {0};
    bool ok = questions_list(&questions, &ids, SPLIT_TRAIN, err);
    for (size_t i = 0; ok && i < ids.n; i++) {
        const Question *question = questions_find(&questions, ids.items[i], err);
        REQUIRE_OK(question, err);
        const char *golden = VEC_LAST(&question->golden_answers);
        char *folded = text_fold(golden, strlen(golden));
        REQUIRE(answer_matches(golden, &question->golden_answers) == (*folded != '\0'));
        free(folded);
    }
    strings_free(&ids);
    questions_free(&questions);
    return ok;
}

const FuzzTarget QUESTIONS_TARGET = {"questions", read_questions, 1000,
                                     "id question golden_answers 0 a:b"};

/* Whatever the query is, it must stay text to SQLite. */
static bool read_corpus(const Input *input, Error *err) {
    const char *folder = sandbox_path("index");
    REQUIRE_OK(path_remove(folder, err), err);
    sqlite3 *index = NULL;
    if (!index_file_open(&index, sandbox_write("corpus.jsonl", input_find(input, "")), folder, err))
        return false;
    Strings passages = {0};
    REQUIRE_OK(index_search(&passages, index, input_string(input, "query"), N_PASSAGES, err), err);
    REQUIRE(passages.n <= N_PASSAGES);
    strings_free(&passages);
    sqlite3_close(index);
    return true;
}

const FuzzTarget CORPUS_TARGET = {"corpus", read_corpus, 100,
                                  "contents OR NOT NEAR( title: * ^ the"};

static bool read_search_reply(const Input *input, Error *err) {
    enum { N_QUERIES = 2 };
    const Text *body = input_find(input, "");
    HttpReply reply = {
        .status = input_find(input, "failed") ? 500 : 200, .body = body->items, .n_bytes = body->n};
    cJSON *json = NULL;
    bool ok = remote_reply_read(&json, &reply, N_QUERIES, err);
    for (size_t query = 0; ok && query < N_QUERIES; query++) {
        Strings passages = {0};
        ok = remote_reply_passages(&passages, json, query, N_PASSAGES, err);
        REQUIRE(passages.n <= N_PASSAGES);
        for (size_t i = 0; i < passages.n; i++) require_utf8(passages.items[i]);
        strings_free(&passages);
    }
    cJSON_Delete(json);
    return ok;
}

const FuzzTarget SEARCH_REPLY_TARGET = {"search_reply", read_search_reply, 1000,
                                        "result document contents"};
