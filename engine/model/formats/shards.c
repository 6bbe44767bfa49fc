#include "engine/model/formats/shards.h"

#include "engine/base/checksums.h"
#include "engine/base/heartbeat.h"

enum {
    SLICE_GRAIN = 64,   /* values, so that slices are aligned for wide loads */
    MAX_BUCKETS = 4096, /* each is a call to a collective, and a tensor in every file */
    MAX_PIECE = 1 << 24,
};

Sharding sharding_make(size_t n_values, size_t bucket_size, int rank, int n_ranks) {
    size_t n_buckets = MIN(howmany(n_values, bucket_size), (size_t)MAX_BUCKETS);
    size_t slice = roundup(howmany(n_values, n_buckets * (size_t)n_ranks), SLICE_GRAIN);
    return (Sharding){slice, howmany(n_values, slice * (size_t)n_ranks), rank, n_ranks};
}

/* Consecutive values, both in the whole array and in a shard. */
typedef struct {
    size_t first, n, in_shard;
} Run;

/* The first run of this rank's in [first, end) of the whole array. It is empty if there is none. */
static Run find_run(const Sharding *sharding, size_t first, size_t end) {
    size_t bucket = first / sharding_bucket_size(sharding);
    if (first >= sharding_slice_start(sharding, bucket) + sharding->slice) bucket++;
    size_t start = sharding_slice_start(sharding, bucket);
    first = MAX(first, start);
    if (sharding->n_ranks > 1) end = MIN(end, start + sharding->slice);
    return (Run){first, end > first ? MIN(end - first, (size_t)MAX_PIECE) : 0,
                 bucket * sharding->slice + first - start};
}

#define FOR_EACH_RUN(run, sharding, from, end)                                                     \
    for (Run(run) = find_run(sharding, from, end); (run).n;                                        \
         (run) = find_run(sharding, (run).first + (run).n, end))

/* Uploads what is this rank's of a tensor that lies at `offset` in the whole array. */
static void upload_own(const Shard *shard, const Tensor *tensor, size_t offset) {
    FOR_EACH_RUN(run, shard->sharding, offset, offset + tensor_count(tensor)) {
        AUTO_FREE float *host = NEW_ARRAY(float, run.n);
        tensor_read(host, tensor, run.first - offset, run.n);
        shard->device->upload(shard->device, shard->values + run.in_shard, host,
                              run.n * sizeof *host);
        heartbeat();
    }
}

void shard_fill(const Shard *shard) {
    for (size_t i = 0; i < shard->parameters->list.n; i++)
        upload_own(shard, &shard->parameters->list.items[i].tensor,
                   shard->parameters->list.items[i].offset);
}

static char *name_file(const char *kind, int rank) {
    return text_format("%s-%d.safetensors", kind, rank);
}

static char *name_piece(const Tensor *tensor, size_t first) {
    return text_format("%s:%zu", tensor->name, first);
}

/* The pieces' `data` is device memory. */
static bool append_pieces(const char *path, Device *device, const Tensors *pieces, Error *err) {
    AUTO_FREE VEC(char) pending = {0};
    for (size_t i = 0; i < pieces->n; i++) {
        size_t n_bytes = tensor_bytes(&pieces->items[i]);
        VEC_RESERVE(&pending, pending.n + n_bytes);
        if (!device->peek(device, pending.items + pending.n, pieces->items[i].data, n_bytes))
            return error_set(err, "cannot read the %s device's memory", device->kind);
        pending.n += n_bytes;
        if (pending.n < MAX_PIECE * sizeof(float) && i + 1 < pieces->n) continue;
        if (!file_append(path, pending.items, pending.n, err)) return false;
        pending.n = 0;
        heartbeat();
    }
    return true;
}

bool shard_write(const Shard *shard, const char *folder, const char *kind, uint64_t fingerprint,
                 Error *err) {
    AUTO(strings_free) Strings names = {0};
    AUTO_FREE Tensors pieces = {0};
    for (size_t i = 0; i < shard->parameters->list.n; i++) {
        const Parameter *parameter = &shard->parameters->list.items[i];
        size_t offset = parameter->offset;
        FOR_EACH_RUN(run, shard->sharding, offset, offset + tensor_count(&parameter->tensor)) {
            VEC_PUSH(&names, name_piece(&parameter->tensor, run.first - offset));
            VEC_PUSH(&pieces, (Tensor){.name = VEC_LAST(&names),
                                       .dtype = DTYPE_F32,
                                       .n_columns = (int)run.n,
                                       .data = shard->values + run.in_shard});
        }
    }
    AUTO_FREE char *name = name_file(kind, shard->sharding->rank), *path = path_join(folder, name);
    AUTO_JSON cJSON *metadata = cJSON_CreateObject();
    parameters_stamp_base(metadata, fingerprint);
    return safetensors_write_header(path, pieces.items, pieces.n, metadata, err) &&
           append_pieces(path, shard->device, &pieces, err) && checksums_note(folder, name, err);
}

bool shards_are_in(const char *folder) {
    AUTO_FREE char *name = name_file(SHARDS_OF_WEIGHTS, 0);
    return *folder && folder_has(folder, name);
}

bool shards_open(Safetensors **out, const char *folder, const char *kind, uint64_t fingerprint,
                 Error *err) {
    AUTO(strings_free) Strings names = {0};
    for (int rank = 0;; rank++) {
        AUTO_FREE char *name = name_file(kind, rank);
        if (rank > 0 && !folder_has(folder, name)) break;
        strings_add(&names, name);
    }
    if (!safetensors_open_all(out, folder, &names, err)) return false;
    if (parameters_have_base(*out, fingerprint)) return true;
    safetensors_close(*out);
    *out = NULL;
    return error_set(err, "%s was made from another base model; check the key model", folder);
}

/* The piece of `tensor` that begins at element `first`. */
static bool find_piece(Safetensors *files, Tensor *piece, const Tensor *tensor, size_t first,
                       Error *err) {
    AUTO_FREE char *name = name_piece(tensor, first);
    return safetensors_get_vector(files, piece, name, err) &&
           (first + tensor_count(piece) <= tensor_count(tensor) ||
            error_set(err, "the tensor %s is too long", name));
}

bool shards_join(Safetensors *files, float *values, const Tensor *tensor, Error *err) {
    Tensor piece;
    for (size_t first = 0; first < tensor_count(tensor); first += tensor_count(&piece)) {
        if (!find_piece(files, &piece, tensor, first, err)) return false;
        if (values) tensor_read(values + first, &piece, 0, tensor_count(&piece));
    }
    return true;
}

static bool read_own(const Shard *shard, Safetensors *files, Error *err) {
    for (size_t i = 0; i < shard->parameters->list.n; i++) {
        const Parameter *parameter = &shard->parameters->list.items[i];
        Tensor piece;
        for (size_t first = 0; first < tensor_count(&parameter->tensor);
             first += tensor_count(&piece)) {
            if (!find_piece(files, &piece, &parameter->tensor, first, err)) return false;
            upload_own(shard, &piece, parameter->offset + first);
        }
    }
    const char *unknown = safetensors_unused(files);
    return !unknown || error_set(err, "the tensor %s is unknown", unknown);
}

bool shard_read(const Shard *shard, const char *folder, const char *kind, uint64_t fingerprint,
                Error *err) {
    Safetensors *files = NULL;
    bool ok = shards_open(&files, folder, kind, fingerprint, err) &&
              (read_own(shard, files, err) || error_wrap(err, "the %s in %s", kind, folder));
    safetensors_close(files);
    return ok;
}
