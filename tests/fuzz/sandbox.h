/* sandbox.h: the folder in which harnesses put their files. It is made in $TMPDIR when first used,
 * and removed at exit, but not after a crash. Harnesses choose the names, and inputs never do. */
#ifndef TESTS_FUZZ_SANDBOX_H
#define TESTS_FUZZ_SANDBOX_H
#include "tests/fuzz/input.h"

/* Borrowed until exit. */
const char *sandbox_path(const char *name);
/* Makes missing folders, and returns the path. */
const char *sandbox_write(const char *name, const Text *bytes);

/* Writes the parts with these names, which end with NULL, into a folder and returns its path. The
 * files of missing parts are removed. A .safetensors part that starts with "{" is just a header,
 * which gets its length before it and TENSOR_DATA_BYTES of small numbers after. */
const char *sandbox_fill(const char *folder, const Input *input, const char *const *names);

enum { TENSOR_DATA_BYTES = 4096 };

#endif
