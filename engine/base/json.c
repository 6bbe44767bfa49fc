#include "engine/base/json.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>
#include <zlib.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"

/* Diagnostics: cJSON tells only the offset at which it gave up */

#define DIGITS_OF(macro) STRINGIFY(macro)
#define STRINGIFY(token) #token

static size_t line_at(const char *bytes, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++) line += bytes[i] == '\n';
    return line;
}

/* Writes "`cause` at line L, column C", without the line if there is only one; returns false. */
static bool error_at(const char *bytes, size_t n_bytes, size_t offset, const char *cause,
                     Error *err) {
    size_t column = 1;
    for (size_t i = offset; i > 0 && bytes[i - 1] != '\n'; i--)
        column += !is_continuation_byte(bytes[i - 1]);
    if (!memchr(bytes, '\n', n_bytes)) return error_set(err, "%s at column %zu", cause, column);
    return error_set(err, "%s at line %zu, column %zu", cause, line_at(bytes, offset), column);
}

static bool begins(const char *bytes, size_t n_bytes, const char *prefix) {
    return n_bytes >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

/* By its byte-order mark, or by the zeros beside its first two characters. */
static bool is_utf16(const char *bytes, size_t n_bytes) {
    if (begins(bytes, n_bytes, "\xff\xfe") || begins(bytes, n_bytes, "\xfe\xff")) return true;
    return n_bytes >= 4 && !bytes[0] != !bytes[1] && !bytes[0] == !bytes[2] &&
           !bytes[1] == !bytes[3];
}

/* What is wrong with the escape whose "u" is first, or NULL. */
static const char *check_code(const char *bytes, size_t n_bytes) {
    for (size_t i = 1; i <= 4; i++)
        if (i == n_bytes || !isxdigit((unsigned char)bytes[i]))
            return "a backslash that is not doubled, or \\u without four hexadecimal digits,";
    return begins(bytes, n_bytes, "u0000") ? "\\u0000 is not supported" : NULL;
}

/* Refuses what cJSON would misread: other encodings than UTF-8, and \u escapes that it takes for
 * the end of a string. */
static bool check_encoding(const char *bytes, size_t n_bytes, Error *err) {
    if (is_utf16(bytes, n_bytes)) return error_set(err, "not UTF-8 but UTF-16: save it as UTF-8");
    bool escaped = false;
    for (size_t at = 0; at < n_bytes;) {
        int32_t character = (uint8_t)bytes[at];
        utf8proc_ssize_t length =
            character < 0x80 ? 1
                             : utf8proc_iterate((const uint8_t *)bytes + at,
                                                (utf8proc_ssize_t)(n_bytes - at), &character);
        const char *fault = length < 0 || character == 0  ? "not UTF-8 text"
                            : escaped && character == 'u' ? check_code(bytes + at, n_bytes - at)
                                                          : NULL;
        if (fault) return error_at(bytes, n_bytes, at, fault, err);
        escaped = !escaped && character == '\\';
        at += (size_t)length;
    }
    return true;
}

/* The offset after the string or the byte at `at`; above n_bytes if a string is not closed. */
static size_t skip_token(const char *bytes, size_t n_bytes, size_t at) {
    if (bytes[at] != '"') return at + 1;
    for (at++; at < n_bytes && bytes[at] != '"'; at++) at += bytes[at] == '\\';
    return at + 1;
}

/* What people, or other languages, write outside strings and JSON does not allow; or NULL. */
static const char *name_mistake(const char *bytes, size_t n_bytes, char previous) {
    static const char *const MISTAKES[][2] = {
        {"/", "comments are not allowed"},        {"#", "comments are not allowed"},
        {"'", "quotes must be double"},           {"\u201c", "quotes must be straight"},
        {"\u201d", "quotes must be straight"},    {"\u00a0", "a no-break space is no space"},
        {"```", "a Markdown fence is around it"}, {"True", "write true in lower case"},
        {"False", "write false in lower case"},   {"NaN", "a number that is not finite"},
        {"Inf", "a number that is not finite"},   {"-Inf", "a number that is not finite"},
    };
    if (previous == ',' && (*bytes == '}' || *bytes == ']')) return "a comma follows the last item";
    for (size_t i = 0; i < COUNT_OF(MISTAKES); i++)
        if (*bytes == *MISTAKES[i][0] && begins(bytes, n_bytes, MISTAKES[i][0]))
            return MISTAKES[i][1];
    return NULL;
}

/* Moves *offset, where cJSON gave up, to the fault if it knows one, and returns that; or NULL. */
static const char *find_fault(const char *bytes, size_t n_bytes, size_t *offset) {
    int depth = 0;
    char previous = '\0';
    size_t at = 0;
    for (size_t end = 0; at < n_bytes && at <= *offset; at = end) {
        char sign = bytes[at];
        end = skip_token(bytes, n_bytes, at);
        depth += (sign == '[' || sign == '{') - (sign == ']' || sign == '}');
        const char *fault = end > n_bytes ? "a string is not closed"
                            : depth > CJSON_NESTING_LIMIT
                                ? "it nests deeper than " DIGITS_OF(CJSON_NESTING_LIMIT) " levels"
                                : name_mistake(bytes + at, n_bytes - at, previous);
        if (fault) {
            *offset = at;
            return fault;
        }
        if (sign == '"' && *offset < end && bytes[*offset] == '\\')
            return bytes[*offset + 1] == 'u' ? "half of a surrogate pair"
                                             : "a backslash must be doubled";
        if (!isspace((unsigned char)sign)) previous = sign;
    }
    if (at < n_bytes) return NULL;
    return !previous ? "it is empty" : depth > 0 ? "a bracket is not closed" : NULL;
}

/* Describes why cJSON gave up at `offset`, and returns false. */
static bool explain_failure(const char *bytes, size_t n_bytes, size_t offset, Error *err) {
    const char *fault = find_fault(bytes, n_bytes, &offset);
    error_at(bytes, n_bytes, offset, "not valid JSON", err);
    Error place = *err;
    return fault && error_set(err, "%s: %s", place.message, fault);
}

/* Adds the members of objects that come before `member` in the text, and returns if it met it. */
static bool count_members(size_t *n_before, const cJSON *json, const cJSON *member) {
    for (const cJSON *child = json->child; child; child = child->next) {
        if (child == member) return true;
        *n_before += cJSON_IsObject(json) != 0;
        if (count_members(n_before, child, member)) return true;
    }
    return false;
}

/* Outside strings, each member has one colon. */
size_t json_source_line(const char *bytes, size_t n_bytes, const cJSON *root, const cJSON *member) {
    size_t n_before = 0, at = 0;
    count_members(&n_before, root, member);
    while (at < n_bytes && (bytes[at] != ':' || n_before-- > 0))
        at = skip_token(bytes, n_bytes, at);
    return line_at(bytes, MIN(at, n_bytes));
}

/* Reading and writing */

bool json_parse(cJSON **out, const char *bytes, size_t n_bytes, Error *err) {
    *out = NULL;
    size_t n_mark_bytes = text_byte_order_mark(bytes, n_bytes);
    bytes += n_mark_bytes;
    n_bytes -= n_mark_bytes;
    if (!check_encoding(bytes, n_bytes, err)) return false;
    const char *end = bytes;
    cJSON *json = cJSON_ParseWithLengthOpts(bytes, n_bytes, &end, false);
    size_t at = (size_t)(end - bytes);
    if (!json) return explain_failure(bytes, n_bytes, at, err);
    while (at < n_bytes && strchr(" \t\r\n", bytes[at])) at++;
    if (at < n_bytes) {
        cJSON_Delete(json);
        return error_at(bytes, n_bytes, at, "text after the JSON value", err);
    }
    *out = json;
    return true;
}

bool json_read_within(cJSON **out, const char *path, size_t max_bytes, Error *err) {
    *out = NULL;
    AUTO_FREE Text text = {0};
    return file_read(&text, path, max_bytes, err) &&
           (json_parse(out, text.items, text.n, err) || error_wrap(err, "%s", path));
}

bool json_read(cJSON **out, const char *path, Error *err) {
    return json_read_within(out, path, JSON_MAX_FILE_BYTES, err);
}

bool json_read_in(cJSON **out, const char *folder, const char *name, Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    return json_read(out, path, err);
}

bool json_read_optional(cJSON **out, const char *folder, const char *name, Error *err) {
    *out = NULL;
    return !folder_has(folder, name) || json_read_in(out, folder, name, err);
}

const char *json_keep_number_literals(cJSON *json, const char *source) {
    for (cJSON *child = json->child; child; child = child->next)
        source = json_keep_number_literals(child, source);
    if (!cJSON_IsNumber(json)) return source;
    for (bool quoted = false; quoted || (*source != '-' && !isdigit((uint8_t)*source)); source++) {
        quoted ^= *source == '"';
        source += *source == '\\';
    }
    size_t n_bytes = strspn(source, "0123456789+-.eE");
    json->valuestring = text_repair(source, n_bytes);
    return source + n_bytes;
}

void json_fix_number_literals(cJSON *json) {
    if (cJSON_IsNumber(json) && json->valuestring)
        json->type = cJSON_Raw | (json->type & cJSON_StringIsConst);
    for (cJSON *child = json->child; child; child = child->next) json_fix_number_literals(child);
}

/* cJSON prints 15 digits whenever they come within an epsilon, which can lose the last bit. */
static void spell_out_numbers(cJSON *json) {
    if (cJSON_IsNumber(json) && isfinite(json->valuedouble)) {
        char digits[32];
        for (int precision = 15; precision <= 17; precision++) {
            snprintf(digits, sizeof digits, "%.*g", precision, json->valuedouble);
            if (strtod(digits, NULL) == json->valuedouble) break;
        }
        json->type = cJSON_Raw | (json->type & cJSON_StringIsConst);
        free(json->valuestring); /* the literal that it was read from, if that was kept */
        json->valuestring = alloc_string(digits);
    }
    for (cJSON *child = json->child; child; child = child->next) spell_out_numbers(child);
}

char *json_print(const cJSON *json, bool indented) {
    AUTO_JSON cJSON *copy = cJSON_Duplicate(json, true);
    spell_out_numbers(copy);
    char *printed = indented ? cJSON_Print(copy) : cJSON_PrintUnformatted(copy);
    char *repaired = text_repair(printed, strlen(printed));
    cJSON_free(printed);
    return repaired;
}

void json_add_line(Text *lines, const cJSON *json) {
    AUTO_FREE char *line = json_print(json, false);
    text_addf(lines, "%s\n", line);
}

bool json_write(const char *path, const cJSON *json, Error *err) {
    AUTO_FREE char *printed = json_print(json, true);
    AUTO_FREE char *text = text_format("%s\n", printed);
    return file_write(path, text, strlen(text), err);
}

bool json_write_in(const char *folder, const char *name, const cJSON *json, Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    return json_write(path, json, err);
}

const cJSON *json_get(const cJSON *object, const char *key) {
    if (!cJSON_IsObject(object)) return NULL;
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(member) ? NULL : member;
}

void json_set(cJSON *object, const char *key, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, value);
}

void json_copy_member(cJSON *to, const char *to_key, const cJSON *from, const char *from_key) {
    const cJSON *member = json_get(from, from_key);
    if (member) cJSON_AddItemToObject(to, to_key, cJSON_Duplicate(member, true));
}

const char *json_string(const cJSON *object, const char *key, const char *fallback) {
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsString(member) ? member->valuestring : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback) {
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsNumber(member) ? member->valuedouble : fallback;
}

bool json_bool(const cJSON *object, const char *key, bool fallback) {
    const cJSON *member = json_get(object, key);
    return cJSON_IsBool(member) ? cJSON_IsTrue(member) : fallback;
}

bool json_is_integer(const cJSON *json, double min, double max) {
    return json && cJSON_IsNumber(json) && json->valuedouble >= min && json->valuedouble <= max &&
           json->valuedouble == floor(json->valuedouble);
}

cJSON *json_add_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *json_from_strings(const Strings *strings) {
    cJSON *array = cJSON_CreateArray();
    for (size_t i = 0; i < strings->n; i++)
        cJSON_AddItemToArray(array, cJSON_CreateString(strings->items[i]));
    return array;
}

/* JSON Lines */

enum { BLOCK_BYTES = 1 << 16 };

typedef struct {
    JsonLines lines;
    Text text; /* of the current line, so far */
    size_t line, max_line_bytes;
} LineReader;

/* For a line that failed because the file is not JSON Lines at all. */
static void add_advice(const char *line, Error *err) {
    line += strspn(line, " \t");
    Error cause = *err;
    if (strstr(line, "}\r{"))
        error_write(err, "%s; lines must end in LF or CRLF, not in CR alone", cause.message);
    else if (*line == '[' || (*line == '{' && !strchr(line, '"')))
        error_write(err, "%s; JSON Lines has one whole object on each line", cause.message);
}

static bool visit_line(const LineReader *reader, Error *err) {
    const char *start = reader->text.items, *end = start + reader->text.n;
    start += text_byte_order_mark(start, reader->text.n);
    if (start + strspn(start, " \t\r") == end) return true;

    AUTO_JSON cJSON *json = NULL;
    const JsonLines *lines = &reader->lines;
    bool ok = json_parse(&json, start, (size_t)(end - start), err);
    if (ok && lines->keeps_literals) json_keep_number_literals(json, start);
    ok = ok && lines->visit(lines->user, json, reader->line, err);
    if (!ok) add_advice(start, err);
    return ok || error_wrap(err, "%s, %s %zu", lines->name, lines->unit, reader->line);
}

static bool split_block(LineReader *reader, const char *block, size_t n_bytes, Error *err) {
    for (const char *end = block + n_bytes;;) {
        const char *newline = memchr(block, '\n', (size_t)(end - block));
        text_add_bytes(&reader->text, block, (size_t)((newline ? newline : end) - block));
        if (reader->text.n > reader->max_line_bytes)
            return error_set(err, "%s, %s %zu: longer than the limit of %zu bytes",
                             reader->lines.name, reader->lines.unit, reader->line,
                             reader->max_line_bytes);
        if (!newline) return true;
        if (!visit_line(reader, err)) return false;
        reader->text.n = 0;
        reader->line++;
        block = newline + 1;
    }
}

static bool read_blocks(LineReader *reader, gzFile file, Error *err) {
    char block[BLOCK_BYTES];
    for (int n_read = BLOCK_BYTES; n_read == BLOCK_BYTES; heartbeat()) {
        n_read = gzread(file, block, BLOCK_BYTES);
        int status = Z_OK;
        gzerror(file, &status);
        if (status != Z_OK)
            return error_set(err, "cannot read %s: %s", reader->lines.name,
                             status == Z_ERRNO       ? strerror(errno)
                             : status == Z_BUF_ERROR ? "the gzip data is cut short"
                                                     : "the gzip data is damaged");
        if (!split_block(reader, block, (size_t)n_read, err)) return false;
    }
    return visit_line(reader, err);
}

bool json_lines_read_descriptor(const JsonLines *lines, int descriptor, Error *err) {
    gzFile file = gzdopen(descriptor, "rb");
    if (!file) return error_set(err, "cannot read %s: %s", lines->name, strerror(errno));
    LineReader reader = {.lines = *lines, .line = 1, .max_line_bytes = JSON_LINES_MAX_LINE_BYTES};
    bool ok = read_blocks(&reader, file, err);
    VEC_FREE(&reader.text);
    gzclose(file);
    return ok;
}

bool json_lines_read_file(const JsonLines *lines, Error *err) {
    int descriptor = open(lines->name, O_RDONLY | O_CLOEXEC);
    return descriptor < 0 ? error_set(err, "cannot read %s: %s", lines->name, strerror(errno))
                          : json_lines_read_descriptor(lines, descriptor, err);
}

bool json_lines_read(const char *path, JsonLineVisitor *visit, void *user, Error *err) {
    return json_lines_read_file(&(JsonLines){path, "line", visit, user, false}, err);
}

bool json_lines_parse(const Text *text, const char *name, JsonLineVisitor *visit, void *user,
                      Error *err) {
    LineReader reader = {
        .lines = {name, "line", visit, user, false}, .line = 1, .max_line_bytes = SIZE_MAX};
    bool ok =
        !text->n || (split_block(&reader, text->items, text->n, err) && visit_line(&reader, err));
    VEC_FREE(&reader.text);
    return ok;
}
