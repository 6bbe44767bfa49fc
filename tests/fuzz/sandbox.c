#include "tests/fuzz/sandbox.h"

#include <libgen.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "tests/fuzz/target.h"

static char *root;
static Strings paths;

static void remove_root(void) { path_remove(root, &(Error){0}); }

static void make_root(void) {
    const char *temporary = getenv("TMPDIR");
    root = path_join(temporary ? temporary : "/tmp", "twinroll-fuzz-XXXXXX");
    REQUIRE(mkdtemp(root));
    atexit(remove_root);
    setenv("HF_HUB_CACHE", root, 1); /* an adapter's config names a model */
}

const char *sandbox_path(const char *name) {
    if (!root) make_root();
    for (size_t i = 0; i < paths.n; i++)
        if (text_equal(paths.items[i] + strlen(root) + 1, name)) return paths.items[i];
    VEC_PUSH(&paths, path_join(root, name));
    char *copy = alloc_string(VEC_LAST(&paths));
    Error err;
    REQUIRE_OK(folder_make(dirname(copy), &err), &err);
    free(copy);
    return VEC_LAST(&paths);
}

/* Not file_write, which waits for the disk; and ext4 does so too for a file that is truncated. */
const char *sandbox_write(const char *name, const Text *bytes) {
    const char *path = sandbox_path(name);
    unlink(path);
    FILE *file = fopen(path, "wbe");
    REQUIRE(file && fwrite(bytes->items, 1, bytes->n, file) == bytes->n && fclose(file) == 0);
    return path;
}

static void write_tensors(const char *name, const Text *header) {
    Text file = {0};
    uint64_t length = header->n;
    char data[TENSOR_DATA_BYTES];
    memset(data, 0x3c, sizeof data); /* about 1 as fp16, and 0.01 as bf16 or fp32 */
    text_add_bytes(&file, (const char *)&length, sizeof length);
    text_add_bytes(&file, header->items, header->n);
    text_add_bytes(&file, data, sizeof data);
    sandbox_write(name, &file);
    VEC_FREE(&file);
}

const char *sandbox_fill(const char *folder, const Input *input, const char *const *names) {
    for (; *names; names++) {
        char *name = path_join(folder, *names);
        const Text *bytes = input_find(input, *names);
        if (!bytes)
            unlink(sandbox_path(name));
        else if (text_ends_with(name, ".safetensors") && bytes->items[0] == '{')
            write_tensors(name, bytes);
        else
            sandbox_write(name, bytes);
        free(name);
    }
    return sandbox_path(folder);
}
