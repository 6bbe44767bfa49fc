#include "tests/search/scratch.h"

#include <libgen.h>

Error failure;

void expect_ok(bool ok) {
    if (!ok) fail_msg("%s", failure.message);
}

void expect_text(const char *text, const char *part) {
    if (!text || !strstr(text, part)) fail_msg("no \"%s\" in \"%s\"", part, text ? text : "(null)");
}

int scratch_set_up(void **state) {
    char folder[] = "/tmp/twinroll-test-XXXXXX";
    if (!mkdtemp(folder)) return -1;
    *state = path_join(folder, "my data é");
    return 0;
}

int scratch_tear_down(void **state) {
    bool ok = path_remove(dirname(*state), &failure);
    free(*state);
    return ok ? 0 : -1;
}
