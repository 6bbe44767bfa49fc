#include "engine/base/records.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/script.h"

enum { PEEKED_BYTES = 256, MAX_COMPLAINT_BYTES = 1 << 20 };

/* NAME.jsonl, or a shard as Hugging Face names them: NAME-00000-of-00002[-HASH].parquet. */
static bool is_of_split(const char *file, const char *name) {
    if (!text_starts_with(file, name)) return false;
    const char *rest = file + strlen(name);
    if (*rest == '-' && strstr(rest, "-of-")) rest += strspn(rest, "-0123456789abcdefo");
    return !*rest || text_equal(rest, ".jsonl.gz") || strrchr(rest, '.') == rest;
}

bool records_list_files(Strings *paths, const char *folder, const char *split, Error *err) {
    static const char *const KINDS[][2] = {
        {".jsonl", ".jsonl.gz"}, {".parquet", ".parquet"}, {".json", ".json"}};
    AUTO(strings_free) Strings names = {0};
    if (!folder_list(&names, folder, err)) return false;
    size_t n_before = paths->n;
    for (size_t k = 0; k < COUNT_OF(KINDS) && paths->n == n_before; k++)
        for (char **name = names.items; name < names.items + names.n; name++)
            if ((text_ends_with(*name, KINDS[k][0]) || text_ends_with(*name, KINDS[k][1])) &&
                (!split || is_of_split(*name, split)))
                VEC_PUSH(paths, path_join(folder, *name));
    return split || paths->n > n_before ||
           error_set(err, "%s holds no .jsonl, .jsonl.gz, .parquet or .json file", folder);
}

typedef enum { FORMAT_LINES, FORMAT_LIST, FORMAT_PARQUET } Format;

/* Both JSON formats go by the name .json, so the first bytes decide. A pipe can be read only once.
 */
static Format find_format(const char *path) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file) return FORMAT_LINES;
    char bytes[PEEKED_BYTES + 1] = "";
    size_t n_bytes = fread(bytes, 1, PEEKED_BYTES, file);
    fclose(file);
    const char *start = bytes + text_byte_order_mark(bytes, n_bytes);
    return text_starts_with(bytes, "PAR1") ? FORMAT_PARQUET
           : start[strspn(start, " \t\r\n")] == '[' && !text_ends_with(path, ".jsonl")
               ? FORMAT_LIST
               : FORMAT_LINES;
}

const char *records_unit(const char *path) {
    return find_format(path) == FORMAT_LINES ? "line" : "row";
}

bool records_are_padded(const char *path) { return find_format(path) == FORMAT_PARQUET; }

static bool read_list(const JsonLines *lines, Error *err) {
    AUTO_FREE Text text = {0};
    AUTO_JSON cJSON *list = NULL;
    if (!file_read(&text, lines->name, JSON_MAX_FILE_BYTES, err)) return false;
    if (!json_parse(&list, text.items, text.n, err)) return error_wrap(err, "%s", lines->name);
    json_keep_number_literals(list, text.items);
    size_t number = 1;
    for (const cJSON *row = list->child; row; row = row->next, number++)
        if (!lines->visit(lines->user, row, number, err))
            return error_wrap(err, "%s, row %zu", lines->name, number);
    return true;
}

/* The reader's last words say why it failed. */
static bool blame_reader(const char *path, FILE *complaints, Error *err) {
    AUTO_FREE Text text = {0};
    rewind(complaints);
    file_read_stream(&text, complaints, path, MAX_COMPLAINT_BYTES, err);
    AUTO_FREE char *all = text_trim(text.items, text.n);
    const char *last = strrchr(all, '\n');
    return error_set(err, "cannot read the Parquet file %s: %s", path,
                     last   ? last + 1
                     : *all ? all
                            : "its reader was killed");
}

static bool read_parquet(const JsonLines *lines, Error *err) {
    int ends[2];
    pid_t pid = 0;
    FILE *complaints = tmpfile();
    if (!complaints || pipe2(ends, O_CLOEXEC) != 0) {
        error_write(err, "cannot read %s: %s", lines->name, strerror(errno));
        if (complaints) fclose(complaints);
        return false;
    }
    bool has_started =
        script_start(&pid, "tools/lib/read_parquet.py", lines->name, ends[1], fileno(complaints),
                     err) ||
        error_wrap(err,
                   "%s is Parquet: install Python and pyarrow, or convert the file to JSON Lines",
                   lines->name);
    close(ends[1]);
    bool ok = json_lines_read_descriptor(lines, ends[0], err) && has_started;
    if (has_started && !ok) kill(pid, SIGKILL);
    bool has_succeeded = has_started && script_wait(pid);
    if (ok && !has_succeeded) ok = blame_reader(lines->name, complaints, err);
    fclose(complaints);
    return ok;
}

bool records_read(const char *path, JsonLineVisitor *visit, void *user, Error *err) {
    Format format = find_format(path);
    JsonLines lines = {path, format == FORMAT_LINES ? "line" : "row", visit, user, true};
    if (format == FORMAT_LIST) return read_list(&lines, err);
    if (format == FORMAT_PARQUET) return read_parquet(&lines, err);
    return json_lines_read_file(&lines, err);
}
