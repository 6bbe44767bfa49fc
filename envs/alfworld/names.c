#include "envs/alfworld/names.h"

int names_find(const Names *names, const char *name) {
    return (int)string_map_get(&names->numbers, name, strlen(name));
}

int names_add(Names *names, const char *name) {
    int number = names_find(names, name);
    if (number >= 0) return number;
    string_map_put(&names->numbers, name, strlen(name), (int64_t)names->list.n);
    strings_add(&names->list, name);
    return (int)names->list.n - 1;
}

void names_free(Names *names) {
    strings_free(&names->list);
    string_map_free(&names->numbers);
}
