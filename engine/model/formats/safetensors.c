/* A file is a little-endian 64-bit length, a JSON header of that length, and the data. */
#include "engine/model/formats/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "engine/base/heartbeat.h"
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "kernels/dtype.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

static const struct {
    const char *name;
    size_t n_bytes;
} DTYPES[] = {[DTYPE_F32] = {"F32", 4}, [DTYPE_F16] = {"F16", 2}, [DTYPE_BF16] = {"BF16", 2}};

typedef struct {
    void *map;
    size_t n_bytes;
    cJSON *header;
} File;

typedef struct {
    const cJSON *json;
    const char *data;
    size_t n_bytes;
    bool is_used;
} Entry;

struct Safetensors {
    VEC(File) files;
    VEC(Entry) entries;
    StringMap by_name;
};

static bool map_file(File *file, const char *path, Error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return error_set(err, "%s", strerror(errno));
    struct stat status;
    bool ok = (fstat(descriptor, &status) == 0 && status.st_size >= LENGTH_BYTES) ||
              error_set(err, "too short for a safetensors file");
    if (ok) {
        void *map = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        ok = map != MAP_FAILED || error_set(err, "%s", strerror(errno));
        if (ok) *file = (File){.map = map, .n_bytes = (size_t)status.st_size};
    }
    close(descriptor);
    return ok;
}

static bool add_entry(Safetensors *files, const cJSON *json, const char *data, size_t n_data_bytes,
                      Error *err) {
    const cJSON *offsets = json_get(json, "data_offsets");
    const cJSON *first = cJSON_GetArrayItem(offsets, 0), *end = cJSON_GetArrayItem(offsets, 1);
    if (!json_is_integer(first, 0, 0x1p53) || !json_is_integer(end, first->valuedouble, 0x1p53))
        return error_set(err, "the tensor %s has bad data_offsets", json->string);
    if (end->valuedouble > (double)n_data_bytes)
        return error_set(err, "the file is cut short, before the end of the tensor %s",
                         json->string);
    if (safetensors_has(files, json->string))
        return error_set(err, "the tensor %s is stored twice", json->string);
    string_map_put(&files->by_name, json->string, strlen(json->string), (int64_t)files->entries.n);
    VEC_PUSH(&files->entries, (Entry){.json = json,
                                      .data = data + (size_t)first->valuedouble,
                                      .n_bytes = (size_t)(end->valuedouble - first->valuedouble)});
    return true;
}

static bool read_header(Safetensors *files, File *file, Error *err) {
    const char *bytes = file->map;
    uint64_t n_header_bytes = 0;
    memcpy(&n_header_bytes, bytes, LENGTH_BYTES);
    if (n_header_bytes > file->n_bytes - LENGTH_BYTES)
        return error_set(err, "not a safetensors file, or cut short (or a Git LFS pointer)");
    if (n_header_bytes > MAX_HEADER_BYTES)
        return error_set(err, "its header is above the limit of %d bytes", MAX_HEADER_BYTES);
    if (!json_parse(&file->header, bytes + LENGTH_BYTES, n_header_bytes, err))
        return error_wrap(err, "its header");
    if (!cJSON_IsObject(file->header)) return error_set(err, "its header is not a JSON object");
    size_t start = LENGTH_BYTES + n_header_bytes;
    for (const cJSON *json = file->header->child; json; json = json->next)
        if (!text_equal(json->string, "__metadata__") &&
            !add_entry(files, json, bytes + start, file->n_bytes - start, err))
            return false;
    return true;
}

static bool add_file(Safetensors *files, const char *path, Error *err) {
    File file = {0};
    bool ok = map_file(&file, path, err) && read_header(files, &file, err);
    if (file.map) VEC_PUSH(&files->files, file);
    return ok || error_wrap(err, "%s", path);
}

static bool add_file_in(Safetensors *files, const char *folder, const char *name, Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    return add_file(files, path, err);
}

static bool add_shards(Safetensors *files, const char *folder, const char *index_name, Error *err) {
    AUTO_JSON cJSON *index = NULL;
    if (!json_read_in(&index, folder, index_name, err)) return false;
    const cJSON *map = json_get(index, "weight_map");
    bool ok = (map && map->child) || error_set(err, "%s/%s has no weight_map", folder, index_name);
    AUTO(string_map_free) StringMap opened = {0};
    for (const cJSON *item = ok ? map->child : NULL; ok && item; item = item->next) {
        const char *shard = cJSON_GetStringValue(item);
        if (!shard || strchr(shard, '/')) {
            ok = error_set(err, "%s/%s must name files in its own folder", folder, index_name);
        } else if (string_map_get(&opened, shard, strlen(shard)) < 0) {
            string_map_put(&opened, shard, strlen(shard), 0);
            ok = add_file_in(files, folder, shard, err);
        }
    }
    return ok;
}

static bool keep_if(bool ok, Safetensors **files) {
    if (ok) return true;
    safetensors_close(*files);
    *files = NULL;
    return false;
}

bool safetensors_open(Safetensors **out, const char *path, Error *err) {
    *out = NEW(Safetensors);
    return keep_if(add_file(*out, path, err), out);
}

bool safetensors_open_all(Safetensors **out, const char *folder, const Strings *names, Error *err) {
    *out = NEW(Safetensors);
    bool ok = true;
    for (size_t i = 0; ok && i < names->n; i++)
        ok = add_file_in(*out, folder, names->items[i], err);
    return keep_if(ok, out);
}

bool safetensors_open_model(Safetensors **out, const char *folder, Error *err) {
    const char *whole = "model.safetensors", *index = "model.safetensors.index.json";
    *out = NEW(Safetensors);
    return keep_if(folder_has(folder, whole) ? add_file_in(*out, folder, whole, err)
                   : folder_has(folder, index)
                       ? add_shards(*out, folder, index, err)
                       : error_set(err, "%s has neither %s nor %s", folder, whole, index),
                   out);
}

void safetensors_close(Safetensors *files) {
    if (!files) return;
    for (size_t i = 0; i < files->files.n; i++) {
        munmap(files->files.items[i].map, files->files.items[i].n_bytes);
        cJSON_Delete(files->files.items[i].header);
    }
    VEC_FREE(&files->files);
    VEC_FREE(&files->entries);
    string_map_free(&files->by_name);
    free(files);
}

static Entry *find_entry(const Safetensors *files, const char *name) {
    int64_t index = string_map_get(&files->by_name, name, strlen(name));
    return index < 0 ? NULL : &files->entries.items[index];
}

bool safetensors_has(const Safetensors *files, const char *name) {
    return find_entry(files, name) != NULL;
}

bool safetensors_same(const Safetensors *files, const char *name, const char *other_name) {
    const Entry *a = find_entry(files, name), *b = find_entry(files, other_name);
    return a && b && a->n_bytes == b->n_bytes && memcmp(a->data, b->data, a->n_bytes) == 0;
}

static cJSON *shape_to_json(const Tensor *tensor) {
    cJSON *sizes = cJSON_CreateArray();
    if (tensor->n_rows) cJSON_AddItemToArray(sizes, cJSON_CreateNumber(tensor->n_rows));
    if (tensor->is_depthwise) cJSON_AddItemToArray(sizes, cJSON_CreateNumber(1));
    cJSON_AddItemToArray(sizes, cJSON_CreateNumber(tensor->n_columns));
    return sizes;
}

static bool check_shape(const cJSON *json, const Tensor *tensor, Error *err) {
    const cJSON *shape = json_get(json, "shape");
    if (!shape) return error_set(err, "the tensor %s has no shape", json->string);
    AUTO_JSON cJSON *wanted = shape_to_json(tensor);
    bool ok = cJSON_Compare(shape, wanted, true);
    if (!ok) {
        AUTO_FREE char *has = json_print(shape, false), *needs = json_print(wanted, false);
        error_set(err, "the tensor %s has the shape %.100s, not %s", json->string, has, needs);
    }
    return ok;
}

/* COUNT_OF(DTYPES) for any other type. */
static size_t find_dtype(const char *name) {
    size_t dtype = 0;
    while (dtype < COUNT_OF(DTYPES) && !text_equal(name, DTYPES[dtype].name)) dtype++;
    return dtype;
}

bool safetensors_find(Safetensors *files, Tensor *out, const Tensor *wanted, Error *err) {
    const char *name = wanted->name;
    Entry *entry = find_entry(files, name);
    if (!entry) return error_set(err, "the tensor %s is missing", name);

    const char *type = json_string(entry->json, "dtype", "missing");
    size_t dtype = find_dtype(type);
    if (dtype == COUNT_OF(DTYPES))
        return error_set(err, "the type of the tensor %s is %s, not BF16, F16 or F32", name, type);
    if (!check_shape(entry->json, wanted, err)) return false;
    *out = *wanted;
    out->name = entry->json->string, out->dtype = (Dtype)dtype, out->data = entry->data;
    entry->is_used = true;
    return entry->n_bytes == tensor_bytes(out) ||
           error_set(err, "the size of the tensor %s does not fit its shape", name);
}

bool safetensors_get_vector(Safetensors *files, Tensor *out, const char *name, Error *err) {
    const Entry *entry = find_entry(files, name);
    const cJSON *length = cJSON_GetArrayItem(entry ? json_get(entry->json, "shape") : NULL, 0);
    Tensor wanted = {.name = name,
                     .n_columns = json_is_integer(length, 1, INT32_MAX) ? length->valueint : 1};
    return safetensors_find(files, out, &wanted, err);
}

void safetensors_ignore(Safetensors *files, const char *prefix) {
    for (size_t i = 0; i < files->entries.n; i++)
        files->entries.items[i].is_used |=
            text_starts_with(files->entries.items[i].json->string, prefix);
}

const char *safetensors_unused(const Safetensors *files) {
    for (size_t i = 0; i < files->entries.n; i++)
        if (!files->entries.items[i].is_used) return files->entries.items[i].json->string;
    return NULL;
}

const char *safetensors_metadata(const Safetensors *files, const char *key) {
    return json_string(json_get(files->files.items[0].header, "__metadata__"), key, NULL);
}

static uint64_t digest_values(const Entry *entry, Dtype dtype) {
    uint16_t block[1 << 14];
    uLong crc = 0;
    size_t n_values = entry->n_bytes / DTYPES[dtype].n_bytes;
    for (size_t first = 0; first < n_values; first += COUNT_OF(block)) {
        size_t n = MIN(COUNT_OF(block), n_values - first);
        for (size_t i = 0; dtype != DTYPE_BF16 && i < n; i++) {
            uint32_t bits = 0;
            memcpy(&bits, &(float){dtype_read(entry->data, dtype, first + i)}, sizeof bits);
            block[i] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
        }
        const void *rounded = entry->data + first * sizeof *block;
        crc = crc32_z(crc, dtype == DTYPE_BF16 ? rounded : block, n * sizeof *block);
        heartbeat();
    }
    return crc;
}

uint64_t safetensors_digest(const Safetensors *files, const char *skipped) {
    uint64_t digest = 0;
    for (size_t i = 0; i < files->entries.n; i++) {
        const Entry *entry = &files->entries.items[i];
        size_t dtype = find_dtype(json_string(entry->json, "dtype", ""));
        if (dtype < COUNT_OF(DTYPES) && !text_equal(entry->json->string, skipped))
            digest += rng_derive_text(digest_values(entry, (Dtype)dtype), entry->json->string);
    }
    return digest;
}

size_t tensor_count(const Tensor *tensor) {
    return (size_t)MAX(tensor->n_rows, 1) * (size_t)tensor->n_columns;
}

size_t tensor_bytes(const Tensor *tensor) {
    return tensor_count(tensor) * DTYPES[tensor->dtype].n_bytes;
}

void tensor_read(float *out, const Tensor *tensor, size_t first, size_t n) {
    if (tensor->dtype == DTYPE_F32)
        memcpy(out, (const char *)tensor->data + first * sizeof *out, n * sizeof *out);
    else
        for (size_t i = 0; i < n; i++) out[i] = dtype_read(tensor->data, tensor->dtype, first + i);
}

bool floats_are_finite(const float *values, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (!isfinite(values[i])) return false;
    return true;
}

/* With a `block` the tensors are views on it; without, each follows the last. The header is padded
 * so that the data is aligned. */
static char *print_header(const Tensor *tensors, size_t n_tensors, const char *block,
                          const cJSON *metadata) {
    AUTO_JSON cJSON *header = cJSON_CreateObject();
    cJSON_AddItemToObject(header, "__metadata__", cJSON_Duplicate(metadata, true));
    double offsets[2] = {0, 0};
    for (const Tensor *tensor = tensors; tensor < tensors + n_tensors; tensor++) {
        offsets[0] = block ? (double)((const char *)tensor->data - block) : offsets[1];
        offsets[1] = offsets[0] + (double)tensor_bytes(tensor);
        cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
        cJSON_AddStringToObject(entry, "dtype", DTYPES[tensor->dtype].name);
        cJSON_AddItemToObject(entry, "shape", shape_to_json(tensor));
        cJSON_AddItemToObject(entry, "data_offsets", cJSON_CreateDoubleArray(offsets, 2));
    }
    AUTO_FREE char *printed = json_print(header, false);
    return text_format("%-*s", round_up((int)strlen(printed), sizeof(uint64_t)), printed);
}

/* Takes `header`. Its length and its text go in the first two pieces. */
static bool write_file(const char *path, char *header, Piece *pieces, size_t n_pieces, Error *err) {
    uint64_t n_header_bytes = strlen(header);
    pieces[0] = (Piece){&n_header_bytes, sizeof n_header_bytes};
    pieces[1] = (Piece){header, n_header_bytes};
    bool ok = file_write_pieces(path, pieces, n_pieces, err);
    pieces[0] = pieces[1] = (Piece){0};
    free(header);
    return ok;
}

bool safetensors_write(const char *path, const Tensor *tensors, size_t n_tensors,
                       const cJSON *metadata, Error *err) {
    AUTO_FREE Piece *pieces = NEW_ARRAY(Piece, 2 + n_tensors);
    for (size_t i = 0; i < n_tensors; i++)
        pieces[2 + i] = (Piece){tensors[i].data, tensor_bytes(&tensors[i])};
    char *header = print_header(tensors, n_tensors, NULL, metadata);
    return write_file(path, header, pieces, 2 + n_tensors, err);
}

bool safetensors_write_views(const char *path, const Tensor *tensors, size_t n_tensors, Piece block,
                             const cJSON *metadata, Error *err) {
    Piece pieces[] = {[2] = block};
    char *header = print_header(tensors, n_tensors, block.bytes, metadata);
    return write_file(path, header, pieces, COUNT_OF(pieces), err);
}

bool safetensors_write_header(const char *path, const Tensor *tensors, size_t n_tensors,
                              const cJSON *metadata, Error *err) {
    Piece pieces[2];
    char *header = print_header(tensors, n_tensors, NULL, metadata);
    return write_file(path, header, pieces, COUNT_OF(pieces), err);
}
