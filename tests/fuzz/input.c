#include "tests/fuzz/input.h"

#include "engine/base/files.h"
#include "tests/fuzz/target.h"

#define OPEN "==> "
#define CLOSE " <==\n"

static void add_part(Input *input, const char *name, size_t n_bytes) {
    VEC_PUSH(input, (Part){.name = text_format("%.*s", (int)n_bytes, name)});
    text_add(&VEC_LAST(input).bytes, "");
}

Input input_parse(const char *bytes, size_t n_bytes) {
    const size_t n_open = strlen(OPEN), n_close = strlen(CLOSE);
    Input input = {0};
    add_part(&input, "", 0);
    for (size_t at = 0, n = 0; at < n_bytes; at += n) {
        const char *line = bytes + at, *end = memchr(line, '\n', n_bytes - at);
        n = end ? (size_t)(end + 1 - line) : n_bytes - at;
        Text *part = &VEC_LAST(&input).bytes;
        if (n > n_open + n_close && memcmp(line, OPEN, n_open) == 0 &&
            memcmp(line + n - n_close, CLOSE, n_close) == 0) {
            if (part->n) part->items[--part->n] = '\0';
            add_part(&input, line + n_open, n - n_open - n_close);
        } else {
            text_add_bytes(part, line, n);
        }
    }
    return input;
}

Input input_read(const char *path) {
    Text text = {0};
    Error err;
    REQUIRE_OK(file_read(&text, path, SIZE_MAX, &err), &err);
    Input input = input_parse(text.items, text.n);
    VEC_FREE(&text);
    return input;
}

Text input_print(const Input *input) {
    Text text = {0};
    for (size_t i = 0; i < input->n; i++) {
        const Part *part = &input->items[i];
        if (i) text_addf(&text, "%s" OPEN "%s" CLOSE, text.n ? "\n" : "", part->name);
        text_add_bytes(&text, part->bytes.items, part->bytes.n);
    }
    return text;
}

void input_free(Input *input) {
    for (size_t i = 0; i < input->n; i++) {
        free(input->items[i].name);
        VEC_FREE(&input->items[i].bytes);
    }
    VEC_FREE(input);
}

const Text *input_find(const Input *input, const char *name) {
    for (size_t i = 0; i < input->n; i++)
        if (text_equal(input->items[i].name, name)) return &input->items[i].bytes;
    return NULL;
}

const char *input_string(const Input *input, const char *name) {
    const Text *bytes = input_find(input, name);
    return bytes ? bytes->items : "";
}

Strings input_lines(const Input *input, const char *name) {
    Strings lines = {0};
    for (const char *at = input_string(input, name); *at; at += *at == '\n') {
        size_t n_bytes = strcspn(at, "\n");
        VEC_PUSH(&lines, text_format("%.*s", (int)n_bytes, at));
        at += n_bytes;
    }
    return lines;
}
