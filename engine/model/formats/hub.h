/* hub.h: finds a model's folder. Downloading is left to Hugging Face's own client. */
#ifndef MODEL_FORMATS_HUB_H
#define MODEL_FORMATS_HUB_H
#include "engine/base/error.h"

/* `model` is a folder, or a hub name whose main branch is in the standard cache. Returns a path
 * for the caller to free, or NULL with an error. */
char *hub_locate(const char *model, Error *err);

/* Has that client download a hub name that the cache lacks, if $TWINROLL_DOWNLOADS is on, as the
 * pip package has it, and the client is not set offline. A model of an unsupported family gets no
 * weights. Opening the model then reports any failure. */
void hub_download(const char *model);

/* Fails if `model` is a hub name, and its `folder` lacks a file that the hub has. Where the cache
 * does not say whether the hub has it, `is_usual` decides. */
bool hub_check_file(const char *model, const char *folder, const char *file, bool is_usual,
                    Error *err);

/* Whether `model` has the form owner/name and is not a path here. */
bool hub_is_name(const char *model);

/* A model's folder may hold a PEFT adapter beside its weights, as verl's merger leaves one in
 * lora_adapter/. To load the weights alone would silently drop what was trained. So this fails,
 * naming the adapter, unless `applied`, the adapter that the caller will use, is not empty. */
bool hub_check_adapter(const char *model, const char *applied, Error *err);
/* The same for the folder of a model that takes no adapter. */
bool hub_check_no_adapter(const char *folder, Error *err);

#endif
