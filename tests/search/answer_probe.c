/* answer_probe FILE: prints each JSON string in the file as exact match normalises it. */
#include <stdio.h>

#include "engine/base/json.h"
#include "envs/search/exact_match.h"

static bool print_normalised(void *user, const cJSON *json, size_t line, Error *err) {
    (void)user, (void)line;
    if (!cJSON_IsString(json)) return error_set(err, "not a string");
    char *normal = answer_normalise(json->valuestring);
    puts(normal);
    free(normal);
    return true;
}

int main(int argc, char **argv) {
    Error error = {"usage: answer_probe FILE"};
    if (argc == 2 && json_lines_read(argv[1], print_normalised, NULL, &error)) return 0;
    fprintf(stderr, "%s\n", error.message);
    return 2;
}
