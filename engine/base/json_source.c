#include "engine/base/json_source.h"

#include <ctype.h>
#include <utf8proc.h>

#define DIGITS_OF(macro) SPELT(macro)
#define SPELT(token) #token

static size_t line_at(const char *bytes, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++) line += bytes[i] == '\n';
    return line;
}

bool json_source_error(const char *bytes, size_t n_bytes, size_t offset, const char *cause,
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

bool json_source_check(const char *bytes, size_t n_bytes, Error *err) {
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
        if (fault) return json_source_error(bytes, n_bytes, at, fault, err);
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
static const char *name_habit(const char *bytes, size_t n_bytes, char previous) {
    static const char *const HABITS[][2] = {
        {"/", "comments are not allowed"},        {"#", "comments are not allowed"},
        {"'", "quotes must be double"},           {"\u201c", "quotes must be straight"},
        {"\u201d", "quotes must be straight"},    {"\u00a0", "a no-break space is no space"},
        {"```", "a Markdown fence is around it"}, {"True", "write true in lower case"},
        {"False", "write false in lower case"},   {"NaN", "a number that is not finite"},
        {"Inf", "a number that is not finite"},   {"-Inf", "a number that is not finite"},
    };
    if (previous == ',' && (*bytes == '}' || *bytes == ']')) return "a comma follows the last item";
    for (size_t i = 0; i < COUNT_OF(HABITS); i++)
        if (*bytes == *HABITS[i][0] && begins(bytes, n_bytes, HABITS[i][0])) return HABITS[i][1];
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
                                : name_habit(bytes + at, n_bytes - at, previous);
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

bool json_source_explain(const char *bytes, size_t n_bytes, size_t offset, Error *err) {
    const char *fault = find_fault(bytes, n_bytes, &offset);
    json_source_error(bytes, n_bytes, offset, "not valid JSON", err);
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
