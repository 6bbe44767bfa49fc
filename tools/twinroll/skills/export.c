/* export.c: `twinroll skills export`. It replaces nothing, and after a failure leaves no skill. */
#include <errno.h>
#include <sys/stat.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "skillbank/d2skill/bank_file.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/csv.h"
#include "tools/twinroll/skills/skill_md.h"

static int refuse_creation(const char *path, Error *err) {
    if (errno == EEXIST)
        error_write(err, "%s is already there, and stays; remove it, or name another place", path);
    else
        error_write(err, "cannot create %s: %s", path, strerror(errno));
    return errno == ENOSPC || errno == EDQUOT ? STATUS_FAILED : STATUS_BAD_INPUT;
}

/* Not file_write, which replaces. Takes over `text`. */
static int write_new_file(const char *path, char *text, Error *err) {
    FILE *file = fopen(path, "wbxe");
    int status = file ? STATUS_DONE : refuse_creation(path, err);
    bool is_written = file && fputs(text, file) >= 0;
    if (file && (fclose(file) != 0 || !is_written)) {
        error_write(err, "cannot write %s: %s", path, strerror(errno));
        status = STATUS_FAILED;
        remove(path);
    }
    free(text);
    return status;
}

static int write_json(const char *path, const Bank *bank, Error *err) {
    cJSON *json = bank_to_json(bank);
    char *printed = json_print(json, true);
    int status = write_new_file(path, text_format("%s\n", printed), err);
    free(printed);
    cJSON_Delete(json);
    return status;
}

static int write_csv(const char *path, const Bank *bank, Error *err) {
    Cards cards = cards_of(bank);
    cards_rank(&cards);
    int status = write_new_file(path, csv_write(&cards), err);
    VEC_FREE(&cards);
    return status;
}

/* Adds the folder to those `made`, and takes it over. */
static int write_folder(Strings *made, char *folder, const Card *card, const char *name,
                        Error *err) {
    if (mkdir(folder, 0777) != 0) {
        int status = refuse_creation(folder, err);
        free(folder);
        return status;
    }
    VEC_PUSH(made, folder);
    char *path = path_join(folder, SKILL_MD_FILE);
    int status = write_new_file(path, skill_md_write(card, name), err);
    free(path);
    return status;
}

/* `path` may hold other skills. */
static int write_folders(const char *path, const Bank *bank, Error *err) {
    if (!folder_make(path, err)) return STATUS_BAD_INPUT;
    Cards cards = cards_of(bank);
    Strings names = skill_md_names(&cards), made = {0};
    int status = STATUS_DONE;
    for (size_t i = 0; status == STATUS_DONE && i < cards.n; i++)
        status = write_folder(&made, path_join(path, names.items[i]), &cards.items[i],
                              names.items[i], err);
    for (size_t i = 0; status != STATUS_DONE && i < made.n; i++)
        path_remove(made.items[i], &(Error){0});
    strings_free(&made);
    strings_free(&names);
    VEC_FREE(&cards);
    return status;
}

static const struct {
    const char *name, *ending;
    int (*write)(const char *path, const Bank *bank, Error *err);
} FORMATS[] = {
    {"json", ".json", write_json},
    {"csv", ".csv", write_csv},
    {"skill-md", NULL, write_folders},
};

static bool is_chosen(size_t format, const Inquiry *inquiry) {
    if (inquiry->format) return text_equal(inquiry->format, FORMATS[format].name);
    return FORMATS[format].ending && text_ends_with(inquiry->operand, FORMATS[format].ending);
}

int skills_export(Source *source, const Inquiry *inquiry, Error *err) {
    const char *path = inquiry->operand;
    size_t format = 0;
    while (format < COUNT_OF(FORMATS) && !is_chosen(format, inquiry)) format++;
    if (format == COUNT_OF(FORMATS) || !*path) {
        error_write(err, "skills export needs a PATH and --format json, csv or skill-md; one that "
                         "ends in .json or .csv needs no --format");
        return STATUS_BAD_INPUT;
    }
    int status = FORMATS[format].write(path, &source->bank, err);
    if (status == STATUS_DONE)
        log_info("wrote %zu skill(s) to %s", bank_count_skills(&source->bank), path);
    return status;
}
