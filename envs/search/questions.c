#include "envs/search/questions.h"

#include "engine/base/json_lines.h"
#include "engine/base/string_map.h"
#include "envs/search/splits.h"

typedef struct QuestionFile {
    char *name, *dataset;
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
    VEC_PUSH(&file->questions, (Question){.id = read_id(json_get(json, "id"), place),
                                          .text = alloc_string(json_string(json, "question", "")),
                                          .dataset = file->dataset});
    Question *question = &VEC_LAST(&file->questions);
    if (!*question->text) return error_set(err, "\"question\" must be a string that is not empty");
    if (!read_answers(&question->golden_answers, json_get(json, "golden_answers")))
        return error_set(err, "\"golden_answers\" must be a list of one or more strings");
    if (string_map_get(&file->places, question->id, strlen(question->id)) >= 0)
        return error_set(err, "an earlier question has the id \"%s\" too", question->id);
    string_map_put(&file->places, question->id, strlen(question->id), (int64_t)place);
    return true;
}

static const QuestionFile *get_file(Questions *questions, const char *name, Error *err) {
    for (size_t i = 0; i < questions->files.n; i++)
        if (text_equal(questions->files.items[i]->name, name)) return questions->files.items[i];

    QuestionFile *file = NEW(QuestionFile);
    *file = (QuestionFile){.name = alloc_string(name), .dataset = data_file_dataset(name)};
    char *path = data_file_find(questions->options->data, name, err);
    bool ok = path && json_lines_read(path, add_question, file, err) &&
              (file->questions.n || error_set(err, "%s holds no questions", path));
    free(path);
    if (!ok) {
        file_destroy(file);
        return NULL;
    }
    VEC_PUSH(&questions->files, file);
    return file;
}

bool questions_list(Questions *questions, Strings *task_ids, Split split, Error *err) {
    Strings names = {0};
    bool ok = split_list_files(&names, questions->options, split, err);
    if (ok && names.n == 0)
        ok = error_set(err, "%s holds no file such as nq/%s.jsonl; name the question files in %s",
                       questions->options->data, split == SPLIT_TRAIN ? "train" : "test",
                       split_key(split));
    for (size_t i = 0; ok && i < names.n; i++) {
        const QuestionFile *file = get_file(questions, names.items[i], err);
        ok = file || error_wrap(err, "%s", split_key(split));
        for (size_t q = 0; ok && q < file->questions.n; q++)
            VEC_PUSH(task_ids, text_format("%s:%s", file->name, file->questions.items[q].id));
    }
    strings_free(&names);
    return ok;
}

const Question *questions_find(Questions *questions, const char *task_id, Error *err) {
    const char *colon = strchr(task_id, ':');
    if (!colon) {
        error_write(err, "unknown task \"%s\": an id is FILE:ID, such as nq/test:test_0", task_id);
        return NULL;
    }
    char *name = text_format("%.*s", (int)(colon - task_id), task_id);
    const QuestionFile *file = get_file(questions, name, err);
    free(name);
    if (!file) return NULL;
    int64_t place = string_map_get(&file->places, colon + 1, strlen(colon + 1));
    if (place >= 0) return &file->questions.items[place];
    error_write(err, "unknown task \"%s\": %s has no question with that id", task_id, file->name);
    return NULL;
}

void questions_free(Questions *questions) {
    for (size_t i = 0; i < questions->files.n; i++) file_destroy(questions->files.items[i]);
    VEC_FREE(&questions->files);
}
