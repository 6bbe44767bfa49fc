/* jinja.h: the Jinja of chat templates, as transformers sets it up: trim_blocks, lstrip_blocks,
 * loop controls, {% generation %}, its own tojson, raise_exception and strftime_now.
 *
 * The output says of each byte whether the template wrote it or it came from a variable, so that
 * the tokenizer can keep control strings in the latter as text. */
#ifndef TEXT_JINJA_JINJA_H
#define TEXT_JINJA_JINJA_H
#include "engine/base/json.h"

/* What strftime_now takes for today, so that runs repeat. Llama 3's templates fall back on it. */
#define JINJA_TODAY "26 Jul 2024"

typedef struct JinjaTemplate JinjaTemplate;

/* The caller frees it with jinja_output_free, also after a failure. */
typedef struct {
    Text text;
    bool *from_template; /* [text.n] */
    bool raised;         /* the failure was the template's own raise_exception */
} JinjaOutput;

/* Fails on bad syntax, naming the line. A statement, filter, test or method that is not supported
 * fails only the rendering that reaches it. On failure *out is NULL. */
bool jinja_parse(JinjaTemplate **out, const char *source, Error *err);
/* Accepts NULL. */
void jinja_destroy(JinjaTemplate *template);

/* `variables` is an object whose strings are valid UTF-8. A cJSON_Raw in it is a string that counts
 * as the template's own text. Time and memory are limited in proportion to the variables' size. */
bool jinja_render(const JinjaTemplate *template, JinjaOutput *out, const cJSON *variables,
                  Error *err);
/* Likewise, but a name, member or item that is undefined is an error, except where it is given to
 * `default` or tested by `defined` or `undefined`. */
bool jinja_render_strict(const JinjaTemplate *template, JinjaOutput *out, const cJSON *variables,
                         Error *err);
void jinja_output_free(JinjaOutput *out);

/* A string for `variables`, of which only the bytes in `marks` count as the template's own. */
cJSON *jinja_marked_string(const char *text, const bool *marks);

#endif
