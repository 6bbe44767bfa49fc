#include "engine/model/hub.h"

#include "engine/base/files.h"
#include "engine/base/remedy.h"

/* A folder that a variable names, or NULL. Hugging Face's client expands a leading ~. */
static char *folder_in(const char *variable) {
    const char *value = getenv(variable), *home = getenv("HOME");
    if (!value || !*value) return NULL;
    return home && text_starts_with(value, "~/") ? path_join(home, value + 2) : alloc_string(value);
}

/* Where that client downloads to. */
static char *cache_folder(void) {
    char *cache = folder_in("HF_HUB_CACHE");
    if (!cache) cache = folder_in("HUGGINGFACE_HUB_CACHE");
    if (cache) return cache;
    char *home = folder_in("HF_HOME");
    cache = home ? path_join(home, "hub") : path_user_cache("huggingface/hub");
    free(home);
    return cache;
}

bool hub_is_name(const char *model) {
    const char *slash = strchr(model, '/');
    return slash && !strchr("./~", model[0]) && slash[1] && !strchr(slash + 1, '/') &&
           !path_exists(model);
}

static char *locate_cached(const char *name, Error *err) {
    const char *slash = strchr(name, '/');
    char *cache = cache_folder();
    char *repository =
        text_format("%s/models--%.*s--%s", cache, (int)(slash - name), name, slash + 1);
    char *reference = path_join(repository, "refs/main"), *folder = NULL;
    Text commit = {0};
    if (file_read(&commit, reference, 256, err))
        folder = text_format("%s/snapshots/%.*s", repository, (int)strcspn(commit.items, "\r\n"),
                             commit.items);
    else
        error_write(err, "the model %s is neither a folder nor in the cache %s", name, cache);
    if (!folder) remedy_suggest(err, "fetch-model", name);
    VEC_FREE(&commit);
    free(reference);
    free(repository);
    free(cache);
    return folder;
}

char *hub_locate(const char *model, Error *err) {
    if (hub_is_name(model)) return locate_cached(model, err);
    if (path_is_folder(model)) return alloc_string(model);
    if (*model)
        error_set(err, "the model %s is neither a folder nor a hub name such as owner/name", model);
    else
        error_set(err, "no model is named: give a folder or a hub name");
    return NULL;
}
