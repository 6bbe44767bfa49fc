/* bert.h: a BERT encoder, such as all-MiniLM-L6-v2: its weights and its forward pass. */
#ifndef MODEL_FAMILIES_BERT_H
#define MODEL_FAMILIES_BERT_H
#include "engine/model/pass.h"

typedef struct Bert Bert;

/* Checks the config and every tensor, for batches of `max_tokens`, and allocates nothing on the
 * device. Borrows `device`. */
bool bert_open(Bert **out, Device *device, const char *folder, const cJSON *config, int max_tokens,
               Error *err);
bool bert_load(Bert *bert, Error *err);
/* Accepts NULL. */
void bert_destroy(Bert *bert);

/* Of weights and activations. */
size_t bert_bytes(const Bert *bert);
Workload bert_workload(const Bert *bert);

/* The last hidden states [n_tokens, hidden_size] of `texts`, chains that `spans` delimit. */
const Act *bert_forward(Bert *bert, const Forest *texts, const Spans *spans);

#endif
