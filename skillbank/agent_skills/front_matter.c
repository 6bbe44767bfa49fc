#include "skillbank/agent_skills/front_matter.h"

#include <yaml.h>

#define FENCE "---"

/* libyaml's time is quadratic in the depth of nesting. */
enum { MAX_YAML_BYTES = 16 << 10 };

/* The start of the next line if this one is a fence, or else NULL. */
static const char *skip_fence(const char *line) {
    if (!text_starts_with(line, FENCE)) return NULL;
    const char *end = line + strlen(FENCE);
    end += strspn(end, " \t");
    return *end == '\n' ? end + 1 : *end ? NULL : end;
}

static const char *next_line(const char *line) {
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

static char *scalar_text(const yaml_node_t *node) {
    return text_repair((const char *)node->data.scalar.value, node->data.scalar.length);
}

static cJSON *value_to_json(const yaml_node_t *node) {
    if (node->type != YAML_SCALAR_NODE) return cJSON_CreateArray();
    AUTO_FREE char *text = scalar_text(node);
    bool is_null = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                   (!*text || text_equal(text, "~") || strcasecmp(text, "null") == 0);
    return is_null ? cJSON_CreateNull() : cJSON_CreateString(text);
}

/* Goes no deeper than the second level, and reads a mapping only where it is written, since aliases
 * can make a document endless. */
static bool read_mapping(cJSON *object, yaml_document_t *document, const yaml_node_t *mapping,
                         bool is_top, Error *err) {
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(document, pair->value);
        if (key->type != YAML_SCALAR_NODE) continue;
        AUTO_FREE char *name = scalar_text(key);
        if (cJSON_GetObjectItemCaseSensitive(object, name))
            return error_set(err, "line %zu: %.100s comes twice", key->start_mark.line + 1, name);
        if (!is_top || value->type != YAML_MAPPING_NODE || pair->value < pair->key)
            cJSON_AddItemToObject(object, name, value_to_json(value));
        else if (!read_mapping(cJSON_AddObjectToObject(object, name), document, value, false, err))
            return false;
    }
    return true;
}

static bool explain(const yaml_parser_t *parser, Error *err) {
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR)
        return error_set(err, "byte %zu: the front matter is not YAML: %s", parser->problem_offset,
                         problem);
    return error_set(
        err, "line %zu: the front matter is not YAML: %s%s", parser->problem_mark.line + 1, problem,
        strstr(problem, "mapping values") ? "; put a text that holds \": \" in quotes" : "");
}

static bool read_yaml(cJSON *object, const char *yaml, size_t n_bytes, Error *err) {
    AUTO(yaml_parser_delete) yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) return explain(&parser, err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)yaml, n_bytes);
    yaml_document_t document;
    if (!yaml_parser_load(&parser, &document)) return explain(&parser, err);
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    bool ok = root && root->type == YAML_MAPPING_NODE
                  ? read_mapping(object, &document, root, true, err)
                  : error_set(err, "the front matter must be lines of \"key: value\"");
    yaml_document_delete(&document);
    return ok;
}

/* The opening fence is YAML's too, so that libyaml's line numbers are the file's. */
bool front_matter_parse(cJSON **out, const char **body, const char *markdown, Error *err) {
    *out = cJSON_CreateObject();
    const char *line = skip_fence(markdown + strspn(markdown, "\n"));
    if (!line)
        return error_set(err, "it must start with YAML front matter, between two lines of " FENCE);
    while (*line && !skip_fence(line)) line = next_line(line);
    if (!*line) return error_set(err, "no line of " FENCE " ends the front matter");
    if (line - markdown > MAX_YAML_BYTES)
        return error_set(err, "the front matter has more than %d bytes", MAX_YAML_BYTES);
    *body = skip_fence(line);
    return read_yaml(*out, markdown, (size_t)(line - markdown), err);
}
