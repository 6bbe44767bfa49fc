#include "engine/base/json_lines.h"

#include <errno.h>
#include <zlib.h>

#include "engine/base/heartbeat.h"

enum { BLOCK_BYTES = 1 << 16 };

typedef struct {
    const char *path;
    JsonLineVisitor *visit;
    void *user;
    Text text; /* of the current line, so far */
    size_t line;
} Reader;

/* For a line that failed because the file is not JSON Lines at all. */
static void add_advice(const char *line, Error *err) {
    line += strspn(line, " \t");
    Error cause = *err;
    if (strstr(line, "}\r{"))
        error_write(err, "%s; lines must end in LF or CRLF, not in CR alone", cause.message);
    else if (*line == '[' || (*line == '{' && !strchr(line, '"')))
        error_write(err, "%s; JSON Lines has one whole object on each line", cause.message);
}

static bool visit_line(const Reader *reader, Error *err) {
    const char *start = reader->text.items, *end = start + reader->text.n;
    start += text_byte_order_mark(start, reader->text.n);
    if (start + strspn(start, " \t\r") == end) return true;

    cJSON *json = NULL;
    bool ok = json_parse(&json, start, (size_t)(end - start), err) &&
              reader->visit(reader->user, json, reader->line, err);
    cJSON_Delete(json);
    if (!ok) add_advice(start, err);
    return ok || error_wrap(err, "%s, line %zu", reader->path, reader->line);
}

static bool split_block(Reader *reader, const char *block, size_t n_bytes, Error *err) {
    for (const char *end = block + n_bytes;;) {
        const char *newline = memchr(block, '\n', (size_t)(end - block));
        text_add_bytes(&reader->text, block, (size_t)((newline ? newline : end) - block));
        if (reader->text.n > JSON_LINES_MAX_LINE_BYTES)
            return error_set(err, "%s, line %zu: longer than the limit of %d bytes", reader->path,
                             reader->line, JSON_LINES_MAX_LINE_BYTES);
        if (!newline) return true;
        if (!visit_line(reader, err)) return false;
        reader->text.n = 0;
        reader->line++;
        block = newline + 1;
    }
}

static bool read_blocks(Reader *reader, gzFile file, Error *err) {
    char block[BLOCK_BYTES];
    for (int n_read = BLOCK_BYTES; n_read == BLOCK_BYTES; heartbeat()) {
        n_read = gzread(file, block, BLOCK_BYTES);
        int status = Z_OK;
        gzerror(file, &status);
        if (status != Z_OK)
            return error_set(err, "cannot read %s: %s", reader->path,
                             status == Z_ERRNO       ? strerror(errno)
                             : status == Z_BUF_ERROR ? "the gzip data is cut short"
                                                     : "the gzip data is damaged");
        if (!split_block(reader, block, (size_t)n_read, err)) return false;
    }
    return visit_line(reader, err);
}

bool json_lines_read(const char *path, JsonLineVisitor *visit, void *user, Error *err) {
    gzFile file = gzopen(path, "rbe");
    if (!file) return error_set(err, "cannot read %s: %s", path, strerror(errno));
    Reader reader = {.path = path, .visit = visit, .user = user, .line = 1};
    bool ok = read_blocks(&reader, file, err);
    VEC_FREE(&reader.text);
    gzclose(file);
    return ok;
}
