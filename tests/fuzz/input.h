/* input.h: a fuzz input, which holds several files or texts. Each but the first follows a line
 * "==> NAME <==", as head and tail print them. The first has the name "". Any bytes are an input.
 */
#ifndef TESTS_FUZZ_INPUT_H
#define TESTS_FUZZ_INPUT_H
#include "engine/base/text.h"

#define SEEDS_FOLDER "tests/fuzz/seeds"

typedef struct {
    char *name;
    Text bytes; /* without the line break before the next heading; `items` is never NULL */
} Part;

/* Has at least one part. */
typedef VEC(Part) Input;

Input input_parse(const char *bytes, size_t n_bytes);
/* Aborts if the file cannot be read. */
Input input_read(const char *path);
/* For the caller to free. */
Text input_print(const Input *input);
void input_free(Input *input);

/* The first part of that name, or NULL. */
const Text *input_find(const Input *input, const char *name);
/* The same up to its first NUL, or "". */
const char *input_string(const Input *input, const char *name);
/* That string's lines, for the caller to free. */
Strings input_lines(const Input *input, const char *name);

#endif
