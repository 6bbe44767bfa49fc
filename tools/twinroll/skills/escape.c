#include "tools/twinroll/skills/escape.h"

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
    char *valid = text_repair(string, strlen(string));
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
    free(valid);
    return text_take(&text);
}
