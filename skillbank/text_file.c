#include "skillbank/text_file.h"

#include "engine/base/files.h"
#include "engine/text/slice.h"

bool text_file_read(char **out, const char *path, size_t max_bytes, Error *err) {
    *out = NULL;
    AUTO_FREE Text file = {0};
    if (!file_read(&file, path, max_bytes, err)) return false;
    text_add(&file, "");
    if (strlen(file.items) < file.n)
        return error_set(err, "%s holds a NUL byte, as UTF-16 does: save it as UTF-8", path);
    if (!utf8_check(file.items, err)) return error_wrap(err, "%s", path);
    char *end = file.items;
    for (const char *at = file.items + text_byte_order_mark(file.items, file.n); *at; at++)
        if (at[0] != '\r' || at[1] != '\n') *end++ = *at == '\r' ? '\n' : *at;
    *end = '\0';
    *out = text_take(&file);
    return true;
}
