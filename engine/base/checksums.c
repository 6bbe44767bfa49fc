#include "engine/base/checksums.h"

#include <errno.h>
#include <zlib.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"
#include "engine/base/string_map.h"

typedef struct {
    double n_bytes, crc32;
} Checksum;

static bool measure(Checksum *sum, const char *folder, const char *name, Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    FILE *file = fopen(path, "rbe");
    unsigned char block[1 << 16];
    *sum = (Checksum){0};
    for (size_t n = 0; file && (n = fread(block, 1, sizeof block, file)) > 0; heartbeat()) {
        sum->crc32 = (double)crc32((uLong)sum->crc32, block, (uInt)n);
        sum->n_bytes += (double)n;
    }
    bool ok =
        (file && !ferror(file)) || error_set(err, "cannot read %s: %s", name, strerror(errno));
    if (file) fclose(file);
    return ok;
}

static bool make_entry(cJSON **entry, const char *folder, const char *name, Error *err) {
    Checksum sum;
    if (!measure(&sum, folder, name, err)) return false;
    *entry = cJSON_CreateObject();
    cJSON_AddNumberToObject(*entry, "bytes", sum.n_bytes);
    cJSON_AddNumberToObject(*entry, "crc32", sum.crc32);
    return true;
}

/* A hidden file, which no list of the folder shows. */
static char *note_path(const char *folder, const char *name) {
    return text_format("%s/.%s.sum", folder, name);
}

bool checksums_note(const char *folder, const char *name, Error *err) {
    AUTO_JSON cJSON *entry = NULL;
    AUTO_FREE char *path = note_path(folder, name);
    return make_entry(&entry, folder, name, err) && json_write(path, entry, err);
}

bool checksums_write(const char *folder, Error *err) {
    AUTO(strings_free) Strings names = {0};
    AUTO_JSON cJSON *sums = cJSON_CreateObject();
    bool ok = folder_list(&names, folder, err);
    for (size_t i = 0; ok && i < names.n; i++) {
        AUTO_FREE char *note = note_path(folder, names.items[i]);
        cJSON *entry = NULL;
        ok = path_exists(note) ? json_read(&entry, note, err) && path_remove(note, err)
                               : make_entry(&entry, folder, names.items[i], err);
        cJSON_AddItemToObject(sums, names.items[i], entry);
    }
    return ok && json_write_in(folder, CHECKSUMS_FILE, sums, err);
}

static bool verify_file(const char *folder, const cJSON *entry, StringMap *seen, bool *is_damaged,
                        Error *err) {
    const char *name = entry->string;
    if (string_map_get(seen, name, strlen(name)) >= 0)
        return error_set(err, CHECKSUMS_FILE " lists %s twice", name);
    string_map_put(seen, name, strlen(name), 0);
    if (strchr(name, '/')) return error_set(err, CHECKSUMS_FILE " names a file in another folder");
    Checksum sum;
    if (!measure(&sum, folder, name, err)) {
        *is_damaged = !folder_has(folder, name);
        return false;
    }
    if (sum.n_bytes != json_number(entry, "bytes", -1))
        return error_set(err, "%s has %.0f bytes, but " CHECKSUMS_FILE " says %.0f", name,
                         sum.n_bytes, json_number(entry, "bytes", -1));
    return sum.crc32 == json_number(entry, "crc32", -1) ||
           error_set(err, "%s does not match its checksum in " CHECKSUMS_FILE, name);
}

static bool read_sums(cJSON **sums, const char *folder, bool *is_damaged, Error *err) {
    AUTO_FREE char *path = path_join(folder, CHECKSUMS_FILE);
    AUTO_FREE Text text = {0};
    bool ok = file_read(&text, path, JSON_MAX_FILE_BYTES, err);
    *is_damaged = ok || !folder_has(folder, CHECKSUMS_FILE);
    return ok && (json_parse(sums, text.items, text.n, err) || error_wrap(err, "%s", path));
}

bool checksums_verify(const char *folder, bool *is_damaged, Error *err) {
    AUTO_JSON cJSON *sums = NULL;
    bool ok =
        read_sums(&sums, folder, is_damaged, err) &&
        ((cJSON_IsObject(sums) && sums->child) || error_set(err, CHECKSUMS_FILE " lists no files"));
    AUTO(string_map_free) StringMap seen = {0};
    for (const cJSON *entry = ok ? sums->child : NULL; ok && entry; entry = entry->next)
        ok = verify_file(folder, entry, &seen, is_damaged, err);
    if (ok) *is_damaged = false;
    return ok;
}
