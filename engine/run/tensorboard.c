#include "engine/run/tensorboard.h"

#include <time.h>

#include "engine/base/files.h"

/* Protocol Buffers' wire types, and the field numbers of event.proto and summary.proto. */
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_NUMBER = 2, SESSION_STATUS = 1, STATUS_START = 1 };

#define FILE_VERSION "brain.Event:2"
#define FOLDER "tensorboard"
#define FILE_PREFIX "events.out.tfevents."

static void add_varint(Text *out, uint64_t number) {
    for (; number >= 0x80; number >>= 7) text_add_bytes(out, &(char){(char)(number | 0x80)}, 1);
    text_add_bytes(out, &(char){(char)number}, 1);
}

static void add_integer(Text *out, int field, int number) {
    add_varint(out, (uint64_t)field << 3 | WIRE_VARINT);
    add_varint(out, (uint64_t)number);
}

/* Numbers of a fixed size are little-endian, as the host is. */
static void add_field(Text *out, int field, int wire_type, const void *bytes, size_t n_bytes) {
    add_varint(out, (uint64_t)(field << 3 | wire_type));
    if (wire_type == WIRE_BYTES) add_varint(out, n_bytes);
    text_add_bytes(out, bytes, n_bytes);
}

/* The bytes' CRC-32C, rotated and offset as TFRecord has it. */
static uint32_t masked_crc(const void *bytes, size_t n_bytes) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < n_bytes; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}

static void add_checked(Text *out, const void *bytes, size_t n_bytes) {
    uint32_t crc = masked_crc(bytes, n_bytes);
    text_add_bytes(out, bytes, n_bytes);
    text_add_bytes(out, (const char *)&crc, sizeof crc);
}

/* A record that holds an event of this moment, with `bytes` as its `field`. */
static void add_event(Text *records, int step, int field, const char *bytes, size_t n_bytes) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    AUTO_FREE Text event = {0};
    add_field(&event, EVENT_TIME, WIRE_64_BITS, &seconds, sizeof seconds);
    add_integer(&event, EVENT_STEP, step);
    add_field(&event, field, WIRE_BYTES, bytes, n_bytes);
    add_checked(records, &(uint64_t){event.n}, sizeof(uint64_t));
    add_checked(records, event.items, event.n);
}

bool tensorboard_begin(char **path, const char *run_dir, int first_step, Error *err) {
    AUTO_FREE char *folder = path_join(run_dir, FOLDER);
    /* Readers take the files in the order of their names. */
    *path =
        text_format("%s/" FILE_PREFIX "%010lld.%06d", folder, (long long)time(NULL), first_step);
    AUTO_FREE Text records = {0}, session = {0};
    add_event(&records, first_step, EVENT_VERSION, FILE_VERSION, strlen(FILE_VERSION));
    add_integer(&session, SESSION_STATUS, STATUS_START);
    add_event(&records, first_step, EVENT_SESSION, session.items, session.n);
    return folder_make(folder, err) && file_write(*path, records.items, records.n, err);
}

bool tensorboard_list(Strings *paths, const char *run_dir, int first_step, Error *err) {
    AUTO_FREE char *folder = path_join(run_dir, FOLDER);
    AUTO(strings_free) Strings names = {0};
    bool ok = !folder_has(run_dir, FOLDER) || folder_list(&names, folder, err);
    for (size_t i = 0; i < names.n; i++) {
        if (!text_starts_with(names.items[i], FILE_PREFIX)) continue;
        const char *digits = strrchr(names.items[i], '.') + 1;
        char *end = NULL;
        if (strtol(digits, &end, 10) >= first_step && end - digits == 6 && !*end)
            VEC_PUSH(paths, path_join(FOLDER, names.items[i]));
    }
    return ok;
}

static void add_scalar(Text *summary, const cJSON *metric) {
    AUTO_FREE char *tag = text_repair(metric->string, strlen(metric->string));
    AUTO_FREE Text value = {0};
    add_field(&value, VALUE_TAG, WIRE_BYTES, tag, strlen(tag));
    add_field(&value, VALUE_NUMBER, WIRE_32_BITS, &(float){(float)metric->valuedouble},
              sizeof(float));
    add_field(summary, SUMMARY_VALUE, WIRE_BYTES, value.items, value.n);
}

bool tensorboard_add(const char *path, int step, const cJSON *metrics, Error *err) {
    AUTO_FREE Text summary = {0}, record = {0};
    for (const cJSON *metric = metrics->child; metric; metric = metric->next)
        if (!text_equal(metric->string, "step")) add_scalar(&summary, metric);
    add_event(&record, step, EVENT_SUMMARY, summary.items, summary.n);
    return file_append(path, record.items, record.n, err);
}
