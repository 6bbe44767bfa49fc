#include "envs/search/questions.h"

#include <sys/stat.h>

#include "engine/base/files.h"
#include "engine/base/records.h"
#include "engine/base/string_map.h"

/* Which files make up a split */

#define PARQUET ".parquet"

static const char *const EXTENSIONS[] = {".jsonl", ".jsonl.gz", PARQUET};
static const char *const PARTS[] = {"train", "test", "dev"};

/* The setting that lists a split's files. */
static const char *split_key(Split split) {
    return split == SPLIT_TRAIN ? "env.train_split" : "env.val_split";
}

char *data_file_find(const char *folder, const char *name, Error *err) {
    for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++) {
        char *path = text_format("%s/%s%s", folder, name, EXTENSIONS[i]);
        if (path_exists(path)) return path;
        free(path);
    }
    error_write(err, "%s holds neither %s.jsonl nor %s.jsonl.gz nor %s" PARQUET, folder, name, name,
                name);
    return NULL;
}

/* Whether the name is `part`, or ends in /part or _part. */
static bool is_part(const char *name, const char *part) {
    if (!text_ends_with(name, part)) return false;
    size_t n_before = strlen(name) - strlen(part);
    return n_before == 0 || strchr("/_", name[n_before - 1]);
}

/* "nq" for nq/test and for nq_test. The caller frees it. */
static char *data_file_dataset(const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(PARTS); i++)
        if (is_part(name, PARTS[i]) && length > strlen(PARTS[i]) + 1)
            return text_repair(name, length - strlen(PARTS[i]) - 1);
    return text_repair(name, length);
}

static bool holds(const Strings *names, const char *name) {
    for (size_t i = 0; i < names->n; i++)
        if (text_equal(names->items[i], name)) return true;
    return false;
}

static void cut_extension(char *name) {
    for (size_t i = 0; i < COUNT_OF(EXTENSIONS); i++)
        if (text_ends_with(name, EXTENSIONS[i])) name[strlen(name) - strlen(EXTENSIONS[i])] = '\0';
}

static void add_if_present(Strings *names, const char *folder, const char *name, bool is_parquet) {
    Error absent;
    AUTO_FREE char *path = data_file_find(folder, name, &absent);
    if (path && text_ends_with(path, PARQUET) == is_parquet && !holds(names, name))
        strings_add(names, name);
}

/* The train, test and dev files in the folder and in the folders that it holds. */
static bool list_parts(Strings *names, const char *folder, bool are_parquet, Error *err) {
    AUTO(strings_free) Strings entries = {0};
    bool ok = folder_list(&entries, folder, err);
    for (size_t i = 0; i < entries.n; i++) {
        char *entry = entries.items[i];
        cut_extension(entry);
        for (size_t p = 0; p < COUNT_OF(PARTS); p++) {
            AUTO_FREE char *inner = path_join(entry, PARTS[p]);
            add_if_present(names, folder, inner, are_parquet);
            if (is_part(entry, PARTS[p])) add_if_present(names, folder, entry, are_parquet);
        }
    }
    return ok;
}

static bool is_for_validation(const char *name, const Strings *all) {
    if (!is_part(name, "dev")) return is_part(name, "test");
    AUTO_FREE char *test = text_format("%.*stest", (int)(strlen(name) - strlen("dev")), name);
    bool has_test = holds(all, test);
    return !has_test;
}

static bool list_defaults(Strings *names, const char *folder, Split split, Error *err) {
    AUTO(strings_free) Strings all = {0};
    /* Parquet files beside JSON Lines are usually made from them. */
    bool ok =
        list_parts(&all, folder, false, err) && (all.n || list_parts(&all, folder, true, err));
    for (size_t i = 0; i < all.n; i++) {
        const char *name = all.items[i];
        if (split == SPLIT_TRAIN ? is_part(name, "train") : is_for_validation(name, &all))
            strings_add(names, name);
    }
    return ok;
}

/* Appends the names of a split's files, which need not exist. There may be none. */
static bool split_list_files(Strings *names, const Questions *questions, Split split, Error *err) {
    const EnvOptions *options = questions->options;
    const char *list = split == SPLIT_TRAIN ? options->train_split : options->val_split;
    if (!*list) return list_defaults(names, questions->folder, split, err);
    for (const char *at = list;; at++) {
        at += strspn(at, " ");
        size_t n_listed = strcspn(at, ","), length = n_listed;
        while (length && at[length - 1] == ' ') length--;
        if (length == 0)
            return error_set(err, "%s: \"%s\" has an empty name", split_key(split), list);
        VEC_PUSH(names, text_format("%.*s", (int)length, at));
        cut_extension(VEC_LAST(names));
        at += n_listed;
        if (!*at) return true;
    }
}

static bool read_status(struct stat *status, const char *folder, const char *name) {
    Error absent;
    AUTO_FREE char *path = data_file_find(folder, name, &absent);
    return path && stat(path, status) == 0;
}

static bool is_same_file(const char *folder, const char *name, const char *other_name) {
    struct stat one, other;
    return read_status(&one, folder, name) && read_status(&other, folder, other_name) &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* The first `n_train` names are the training split's. */
static bool check_distinct(const Strings *names, size_t n_train, const char *folder, Error *err) {
    for (size_t i = 0; i < names->n; i++) {
        const char *name = names->items[i],
                   *key = split_key(i < n_train ? SPLIT_TRAIN : SPLIT_VALIDATION);
        if (strchr(name, ':'))
            return error_set(err, "%s: the name %s holds a colon, which task ids use", key, name);
        for (size_t j = 0; j < i; j++) {
            if (!is_same_file(folder, name, names->items[j])) continue;
            if (j < n_train && i >= n_train)
                return error_set(err,
                                 "env.train_split's %s and env.val_split's %s are one file, which "
                                 "must not be both trained and validated on",
                                 names->items[j], name);
            return error_set(err, "%s: %s and %s are one file", key, names->items[j], name);
        }
    }
    return true;
}

bool questions_open(Questions *questions, const EnvOptions *options, Error *err) {
    *questions = (Questions){.options = options, .folder = env_data_folder(options)};
    if (!path_is_folder(questions->folder)) {
        error_write(err,
                    "env.data must be a folder of question files, and there is none at %s. "
                    "For the official ones",
                    questions->folder);
        return error_suggest_tool(err, "setup-env", "search");
    }
    AUTO(strings_free) Strings names = {0};
    bool ok = split_list_files(&names, questions, SPLIT_TRAIN, err);
    size_t n_train = names.n;
    return ok && split_list_files(&names, questions, SPLIT_VALIDATION, err) &&
           check_distinct(&names, n_train, questions->folder, err);
}

/* Reading them */

enum { MAX_SOURCES = 1024 };

typedef struct QuestionFile {
    char *name, *dataset;
    bool is_parquet;
    Strings sources; /* of its rows, if it is */
    VEC(Question) questions;
    StringMap places; /* in `questions`, by id */
} QuestionFile;

static void file_destroy(QuestionFile *file) {
    for (size_t i = 0; i < file->questions.n; i++) {
        Question *question = &file->questions.items[i];
        free(question->id);
        free(question->text);
        strings_free(&question->golden_answers);
    }
    VEC_FREE(&file->questions);
    string_map_free(&file->places);
    strings_free(&file->sources);
    free(file->name);
    free(file->dataset);
    free(file);
}

static bool read_answers(Strings *answers, const cJSON *json) {
    if (!json) return false;
    if (cJSON_IsString(json)) strings_add(answers, json->valuestring);
    for (const cJSON *item = cJSON_IsArray(json) ? json->child : NULL; item; item = item->next) {
        if (!cJSON_IsString(item)) return false;
        strings_add(answers, item->valuestring);
    }
    return answers->n > 0;
}

/* A question without an id goes by its place in the file, from 0. */
static char *read_id(const cJSON *json, size_t place) {
    if (!json) return text_format("%zu", place);
    return cJSON_IsString(json) ? alloc_string(json->valuestring) : json_print(json, false);
}

static bool add_question(void *user, const cJSON *json, size_t line, Error *err) {
    (void)line;
    QuestionFile *file = user;
    size_t place = file->questions.n;
    /* verl's files mix data sets, each with its own ids. */
    const char *source = file->is_parquet ? json_string(json, "data_source", NULL) : NULL;
    size_t known = source ? strings_intern(&file->sources, source) : 0;
    if (known == MAX_SOURCES)
        return error_set(err, "\"data_source\" has more than %d values", MAX_SOURCES);
    AUTO_FREE char *id = read_id(json_get(json, "id"), place);
    const char *text =
        json_string(json, "question", json_string(json_get(json, "extra_info"), "question", ""));
    const cJSON *truth = json_get(json_get(json, "reward_model"), "ground_truth");
    const cJSON *answers = json_get(json, "golden_answers") ? json_get(json, "golden_answers")
                           : json_get(truth, "target")      ? json_get(truth, "target")
                                                            : truth;
    VEC_PUSH(&file->questions,
             (Question){.id = source ? text_format("%s/%s", source, id) : alloc_string(id),
                        .text = alloc_string(text),
                        .dataset = source ? file->sources.items[known] : file->dataset});
    Question *question = &VEC_LAST(&file->questions);
    if (!*question->text) return error_set(err, "\"question\" must be a string that is not empty");
    if (!read_answers(&question->golden_answers, answers))
        return error_set(err, "\"golden_answers\" must be a list of one or more strings");
    return string_map_number(&file->places, question->id, strlen(question->id)) == place ||
           error_set(err, "an earlier question has the id \"%s\" too", question->id);
}

static const QuestionFile *get_file(Questions *questions, const char *name, Error *err) {
    for (size_t i = 0; i < questions->files.n; i++)
        if (text_equal(questions->files.items[i]->name, name)) return questions->files.items[i];

    QuestionFile *file = NEW(QuestionFile);
    *file = (QuestionFile){.name = alloc_string(name), .dataset = data_file_dataset(name)};
    AUTO_FREE char *path = data_file_find(questions->folder, name, err);
    file->is_parquet = path && text_ends_with(path, PARQUET);
    bool ok = path && records_read(path, add_question, file, err) &&
              (file->questions.n || error_set(err, "%s holds no questions", path));
    if (!ok) {
        file_destroy(file);
        return NULL;
    }
    VEC_PUSH(&questions->files, file);
    return file;
}

bool questions_list(Questions *questions, Strings *task_ids, Split split, Error *err) {
    AUTO(strings_free) Strings names = {0};
    bool ok = split_list_files(&names, questions, split, err);
    if (ok && names.n == 0)
        ok =
            error_set(err, "%s holds no file such as nq/%s.jsonl; name the question files in %s",
                      questions->folder, split == SPLIT_TRAIN ? "train" : "test", split_key(split));
    for (size_t i = 0; ok && i < names.n; i++) {
        const QuestionFile *file = get_file(questions, names.items[i], err);
        ok = file || error_wrap(err, "%s", split_key(split));
        for (size_t q = 0; ok && q < file->questions.n; q++)
            VEC_PUSH(task_ids, text_format("%s:%s", file->name, file->questions.items[q].id));
    }
    return ok;
}

const Question *questions_find(Questions *questions, const char *task_id, Error *err) {
    const char *colon = strchr(task_id, ':');
    if (!colon) {
        error_write(err, "unknown task \"%s\": an id is FILE:ID, such as nq/test:test_0", task_id);
        return NULL;
    }
    AUTO_FREE char *name = text_format("%.*s", (int)(colon - task_id), task_id);
    const QuestionFile *file = get_file(questions, name, err);
    if (!file) return NULL;
    int64_t place = string_map_get(&file->places, colon + 1, strlen(colon + 1));
    if (place >= 0) return &file->questions.items[place];
    error_write(err, "unknown task \"%s\": %s has no question with that id", task_id, file->name);
    return NULL;
}

void questions_free(Questions *questions) {
    for (size_t i = 0; i < questions->files.n; i++) file_destroy(questions->files.items[i]);
    VEC_FREE(&questions->files);
    free(questions->folder);
}
