/* This follows chat_format_write. */
#include "tools/twinroll/export/template.h"

#include <assert.h>

#include "engine/base/json.h"
#include "engine/text/chat_format.h"

static const char FIND_LAST_QUERY[] =
    "{%- set last = namespace(query=messages | length) %}\n"
    "{%- for message in messages %}\n"
    "{%- if message.role == 'user' and not (message.content.startswith('<tool_response>') and "
    "message.content.endswith('</tool_response>')) %}\n"
    "{%- set last.query = loop.index0 %}\n"
    "{%- endif %}\n"
    "{%- endfor %}\n";

static const char DROP_THOUGHT[] =
    "{%- if message.role == 'assistant' %}\n"
    "{%- set thought = '' %}\n"
    "{%- if '</think>' in content %}\n"
    "{%- set thought = content.split('</think>')[0].split('<think>')[-1].strip('\\n') %}\n"
    "{%- set content = content.split('</think>')[-1].lstrip('\\n') %}\n"
    "{%- endif %}\n"
    "{%- if loop.index0 > last.query and (loop.last or thought) %}\n"
    "{%- set content = '<think>\\n' + thought + '\\n</think>\\n\\n' + content.lstrip('\\n') %}\n"
    "{%- endif %}\n"
    "{%- endif %}\n";

static const char SKIP_THOUGHT[] = "{%- if enable_thinking is false %}\n"
                                   "{{- '<think>\\n\\n</think>\\n\\n' }}\n"
                                   "{%- endif %}\n";

/* Jinja reads a JSON string. */
static void print_text(Text *out, const char *text) {
    if (!text || !*text) return;
    cJSON *string = cJSON_CreateString(text);
    char *quoted = json_print(string, false);
    text_addf(out, "{{- %s }}\n", quoted);
    free(quoted);
    cJSON_Delete(string);
}

static void open_message(Text *out, const ChatMarkup *markup, const char *role_expression) {
    print_text(out, markup->header_start);
    text_addf(out, "{{- %s }}\n", role_expression);
    print_text(out, markup->header_end);
    print_text(out, markup->gap);
}

static void close_message(Text *out, const ChatMarkup *markup) {
    print_text(out, markup->end);
    print_text(out, markup->after_end);
}

static void add_default_system(Text *out, const ChatFormat *format) {
    text_add(out, "{%- if messages[0].role != 'system' %}\n");
    open_message(out, format->markup, "'system'");
    print_text(out, format->system_header);
    print_text(out, format->default_system);
    close_message(out, format->markup);
    text_add(out, "{%- endif %}\n");
}

static void add_messages(Text *out, const ChatFormat *format) {
    if (format->drops_thoughts) text_add(out, FIND_LAST_QUERY);
    text_add(out, "{%- for message in messages %}\n{%- set content = message.content %}\n");
    if (format->drops_thoughts) text_add(out, DROP_THOUGHT);
    open_message(out, format->markup, "message.role");
    if (format->system_header) {
        text_add(out, "{%- if loop.first and message.role == 'system' %}\n");
        print_text(out, format->system_header);
        text_add(out, "{%- endif %}\n");
    }
    text_add(out, format->markup->trims ? "{{- content | trim }}\n" : "{{- content }}\n");
    close_message(out, format->markup);
    text_add(out, "{%- endfor %}\n");
}

char *template_of_format(const char *format_name) {
    const ChatFormat *format = CHAT_FORMATS;
    while (!format->name || !text_equal(format->name, format_name)) format++;
    assert(format->reply != REPLY_OPENS_THOUGHT); /* such a format has no name */
    Text out = {0};
    print_text(&out, format->markup->start_of_text);
    if (format->default_system) add_default_system(&out, format);
    add_messages(&out, format);
    text_add(&out, "{%- if add_generation_prompt %}\n");
    open_message(&out, format->markup, "'assistant'");
    if (format->reply == REPLY_SKIPS_THOUGHT) text_add(&out, SKIP_THOUGHT);
    text_add(&out, "{%- endif %}\n");
    return text_take(&out);
}
