#include "tools/twinroll/skills/print.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

bool escape_is_needed(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP ||
           character == 0xfffe || character == 0xffff;
}

static void add_escape(Text *text, uint32_t character) {
    if (character == '\n')
        text_add(text, "\\n");
    else if (character == '\t')
        text_add(text, "\\t");
    else if (character <= 0xffff)
        text_addf(text, "\\u%04x", character);
    else
        text_addf(text, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10), 0xdc00 + (character & 0x3ff));
}

char *escape_line(const char *string) {
    AUTO_FREE char *valid = text_repair(string, strlen(string));
    Text text = {0};
    for (const char *at = valid; *at;) {
        int32_t character = 0;
        size_t n_bytes = (size_t)utf8proc_iterate((const uint8_t *)at, -1, &character);
        if (escape_is_needed(character))
            add_escape(&text, (uint32_t)character);
        else
            text_add_bytes(&text, at, n_bytes);
        at += n_bytes;
    }
    return text_take(&text);
}

enum { LABEL_WIDTH = 11, LEAST_TERMINAL_WIDTH = 20, MAX_COLUMN_WIDTH = 40 };

static size_t terminal_width(void) {
    struct winsize size = {0};
    bool is_known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    return is_known ? (size_t)MAX(size.ws_col, LEAST_TERMINAL_WIDTH) : SIZE_MAX;
}

typedef struct {
    size_t n_bytes, width;
} Extent;

/* Of as much of an escaped text as fits. */
static Extent measure(const char *text, size_t max_width) {
    Extent extent = {0};
    while (text[extent.n_bytes]) {
        int32_t character = 0;
        utf8proc_ssize_t n_bytes =
            utf8proc_iterate((const uint8_t *)text + extent.n_bytes, -1, &character);
        size_t width = extent.width + (size_t)utf8proc_charwidth(character);
        if (width > max_width) break;
        extent = (Extent){extent.n_bytes + (size_t)n_bytes, width};
    }
    return extent;
}

static char *format_text(const char *format, va_list args) {
    char *text = NULL;
    return vasprintf(&text, format, args) < 0 ? alloc_string("") : text;
}

static char *escape_and_free(char *text) {
    char *escaped = escape_line(text);
    free(text);
    return escaped;
}

void print_line(const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *line = escape_and_free(format_text(format, args));
    va_end(args);
    puts(line);
}

void print_gap(void) { putchar('\n'); }

static void print_wrapped(const char *label, const char *text) {
    size_t room = terminal_width() - LABEL_WIDTH;
    do {
        size_t n_bytes = measure(text, room).n_bytes;
        const char *space = text[n_bytes] ? memrchr(text, ' ', n_bytes + 1) : NULL;
        if (space) n_bytes = (size_t)(space - text);
        printf("%-*s%.*s\n", n_bytes ? LABEL_WIDTH : 0, label, (int)n_bytes, text);
        text += n_bytes + (space != NULL);
        label = "";
    } while (*text);
}

void print_field(const char *label, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = format_text(format, args);
    va_end(args);
    for (char *rest = text; rest; label = "") {
        AUTO_FREE char *line = escape_line(strsep(&rest, "\n"));
        print_wrapped(label, line);
    }
}

void print_json(cJSON *json) {
    AUTO_FREE char *line = json_print(json, false);
    print_line("%s", line);
    cJSON_Delete(json);
}

void table_add_titles(TextTable *table, const char *const *titles) {
    for (size_t c = 0; table->alignments[c]; c++) strings_add(&table->cells, titles[c]);
}

void table_add(TextTable *table, const char *format, ...) {
    va_list args;
    va_start(args, format);
    VEC_PUSH(&table->cells, escape_and_free(format_text(format, args)));
    va_end(args);
}

static void print_row(char *const *cells, const size_t *widths, const char *alignments) {
    AUTO_FREE Text row = {0};
    text_add(&row, "");
    for (size_t c = 0; alignments[c]; c++) {
        int padding = (int)(widths[c] - measure(cells[c], widths[c]).width);
        bool is_right = alignments[c] == 'r';
        text_addf(&row, "  %*s%s%*s", is_right ? padding : 0, "", cells[c],
                  is_right || !alignments[c + 1] ? 0 : padding, "");
    }
    size_t room = terminal_width();
    if (measure(row.items, room).n_bytes == row.n)
        puts(row.items);
    else
        printf("%.*s...\n", (int)measure(row.items, room - 3).n_bytes, row.items);
}

void table_print(TextTable *table) {
    size_t n_columns = strlen(table->alignments), *widths = NEW_ARRAY(size_t, n_columns);
    for (size_t first = 0; first < table->cells.n; first += n_columns)
        for (size_t c = 0; c < n_columns; c++)
            widths[c] =
                MAX(widths[c], measure(table->cells.items[first + c], MAX_COLUMN_WIDTH).width);
    for (size_t first = 0; first < table->cells.n; first += n_columns)
        print_row(table->cells.items + first, widths, table->alignments);
    free(widths);
    strings_free(&table->cells);
}
