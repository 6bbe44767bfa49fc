#include "engine/text/reply_parser.h"

#include "engine/text/action_syntax.h"
#include "engine/text/slice.h"
#include "engine/text/tool_calls.h"

#define SPACES " \t\r\n"

/* Calls */

static void add_call(cJSON *calls, const char *name, cJSON *arguments) {
    if (arguments) json_fix_number_literals(arguments);
    AUTO_FREE char *printed = !arguments                  ? alloc_string("{}")
                              : cJSON_IsString(arguments) ? alloc_string(arguments->valuestring)
                                                          : json_print(arguments, false);
    cJSON *call = json_add_object(calls);
    cJSON_AddStringToObject(call, "name", name);
    cJSON_AddStringToObject(call, "arguments", printed);
}

static cJSON *parse_value(Slice text) {
    cJSON *json = NULL;
    if (json_parse(&json, text.bytes, text.n, &(Error){""}))
        json_keep_number_literals(json, text.bytes);
    return json;
}

/* Agents parse arguments as JSON, and some models write that JSON inside a string. */
static bool has_json_arguments(const cJSON *call) {
    const char *inner = json_string(call, "arguments", json_string(call, "parameters", "{}"));
    AUTO_JSON cJSON *json = parse_value(slice_of(inner));
    return json != NULL;
}

/* One call, or a list of them. With `tools`, only those may be called. */
static bool parse_json_calls(cJSON *calls, Slice text, const cJSON *tools) {
    AUTO_JSON cJSON *json = parse_value(text);
    cJSON *first = cJSON_IsArray(json) ? json->child : json;
    for (const cJSON *call = first; call; call = call->next) {
        const char *name = json_string(call, "name", "");
        if (!*name || !has_json_arguments(call) || (tools && !tools_find(tools, name)))
            return false;
    }
    for (const cJSON *call = first; call; call = call->next) {
        const cJSON *arguments = json_get(call, "arguments");
        add_call(calls, json_string(call, "name", ""),
                 (cJSON *)(arguments ? arguments : json_get(call, "parameters")));
    }
    return first != NULL;
}

/* Takes what stands between the next `open` and `close` off the front of `rest`. */
static bool take_between(Slice *inner, Slice *rest, const char *open, const char *close) {
    size_t start = slice_find(*rest, slice_of(open));
    if (start == rest->n) return false;
    *rest = slice_from(*rest, start + strlen(open));
    *inner = slice_before(*rest, slice_find(*rest, slice_of(close)));
    bool is_closed = inner->n < rest->n;
    *rest = slice_from(*rest, inner->n + (is_closed ? strlen(close) : 0));
    return is_closed;
}

/* A value is written bare, on lines of its own, so the tool's schema says whether it is a string.
 */
static cJSON *parse_parameter(Slice text, const cJSON *schema) {
    text = slice_from(text, slice_starts_with(text, "\n"));
    text.n -= text.n && text.bytes[text.n - 1] == '\n';
    bool is_string = !schema || text_equal(json_string(schema, "type", ""), "string");
    if (!is_string && (slice_equal(text, "True") || slice_equal(text, "False")))
        return cJSON_CreateBool(*text.bytes == 'T');
    cJSON *value = is_string ? NULL : parse_value(text);
    AUTO_FREE char *string = text_repair(text.bytes, text.n);
    return value ? value : cJSON_CreateString(string);
}

static bool parse_tagged_call(cJSON *calls, Slice rest, const cJSON *tools) {
    Slice name, key, value;
    if (!take_between(&name, &rest, FUNCTION_OPEN, ">") || !name.n) return false;
    AUTO_FREE char *function = text_repair(name.bytes, name.n);
    const cJSON *schemas = json_get(
        json_get(json_get(tools_find(tools, function), "function"), "parameters"), "properties");
    AUTO_JSON cJSON *arguments = cJSON_CreateObject();
    while (take_between(&key, &rest, "<parameter=", ">")) {
        if (!take_between(&value, &rest, "", "</parameter>")) return false;
        AUTO_FREE char *parameter = text_repair(key.bytes, key.n);
        cJSON_AddItemToObject(arguments, parameter,
                              parse_parameter(value, json_get(schemas, parameter)));
    }
    add_call(calls, function, arguments);
    return true;
}

static bool is_blank(Slice text) { return slice_trim_start(text, is_python_space).n == 0; }

static void parse_calls(ReplyParser *parser, Slice rest) {
    const char *words = rest.bytes, *end = rest.bytes + rest.n;
    if (parse_json_calls(parser->calls, rest, parser->tools)) return;
    for (const char *open; (open = strstr(rest.bytes, TOOL_CALL_OPEN));) {
        Slice inner = {0};
        take_between(&inner, &rest, TOOL_CALL_OPEN, TOOL_CALL_CLOSE);
        if (!parse_json_calls(parser->calls, inner, NULL) &&
            !parse_tagged_call(parser->calls, inner, parser->tools))
            continue;
        slice_append(&parser->content,
                     slice_trim_end((Slice){words, (size_t)(open - words)}, is_python_space));
        words = rest.bytes;
    }
    Slice last = {words, (size_t)(end - words)};
    if (!parser->calls->child || !is_blank(last)) slice_append(&parser->content, last);
}

/* Parts */

static bool may_become(const char *text, const char *tag) {
    return strnlen(text, strlen(tag)) < strlen(tag) && text_starts_with(tag, text);
}

/* Moves text to `part`, up to the white space before `tag` or before what may become it. Returns
 * where the tag is, or NULL. */
static const char *take_until(ReplyParser *parser, Text *part, const char *tag, bool is_last) {
    const char *rest = parser->text.items + parser->n_taken, *found = strstr(rest, tag);
    size_t n_bytes = found ? (size_t)(found - rest) : strlen(rest);
    const char *bracket = strrchr(rest, '<');
    if (!found && !is_last && bracket && may_become(bracket, tag))
        n_bytes = (size_t)(bracket - rest);
    while ((found || !is_last) && n_bytes && strchr(SPACES, rest[n_bytes - 1])) n_bytes--;
    text_add_bytes(part, rest, n_bytes);
    parser->n_taken += n_bytes;
    return found;
}

static const char *skip_spaces(const ReplyParser *parser) {
    const char *rest = parser->text.items + parser->n_taken;
    return rest + strspn(rest, SPACES);
}

static void move_to(ReplyParser *parser, const char *place) {
    parser->n_taken = (size_t)(place - parser->text.items);
}

static void follow_start(ReplyParser *parser, bool is_last) {
    const char *start = skip_spaces(parser);
    if (parser->may_think && text_starts_with(start, THOUGHT_OPEN)) {
        move_to(parser, start + strlen(THOUGHT_OPEN));
        parser->part = PART_THOUGHT;
    } else if (!parser->may_think || is_last || !may_become(start, THOUGHT_OPEN)) {
        parser->part = PART_ANSWER;
    }
}

static void follow_thought(ReplyParser *parser, bool is_last) {
    if (!parser->thought.n) move_to(parser, skip_spaces(parser));
    const char *close = take_until(parser, &parser->thought, THOUGHT_CLOSE, is_last);
    if (!close) return;
    move_to(parser, close + strlen(THOUGHT_CLOSE));
    parser->part = PART_ANSWER;
}

/* Its first character says whether it may be a bare call. */
static void follow_answer(ReplyParser *parser, bool is_last) {
    const char *start = skip_spaces(parser);
    if (parser->n_taken) move_to(parser, start);
    if (*start || is_last) parser->part = parser->tools && *start == '{' ? PART_CALLS : PART_WORDS;
}

static void follow_words(ReplyParser *parser, bool is_last) {
    if (!parser->tools) {
        text_add(&parser->content, parser->text.items + parser->n_taken);
        parser->n_taken = parser->text.n;
    } else if (take_until(parser, &parser->content, TOOL_CALL_OPEN, is_last)) {
        parser->part = PART_CALLS;
    }
}

void reply_parser_add(ReplyParser *parser, const char *piece, bool is_last) {
    text_add(&parser->text, piece);
    text_add(&parser->thought, "");
    text_add(&parser->content, "");
    if (parser->part == PART_START) follow_start(parser, is_last);
    if (parser->part == PART_THOUGHT) follow_thought(parser, is_last);
    if (parser->part == PART_ANSWER) follow_answer(parser, is_last);
    if (parser->part == PART_WORDS) follow_words(parser, is_last);
    if (!is_last) return;
    parser->calls = cJSON_CreateArray();
    if (parser->part == PART_CALLS)
        parse_calls(parser, slice_from(slice_of_text(&parser->text), parser->n_taken));
}

void reply_parser_free(ReplyParser *parser) {
    VEC_FREE(&parser->thought);
    VEC_FREE(&parser->content);
    VEC_FREE(&parser->text);
    cJSON_Delete(parser->calls);
}
