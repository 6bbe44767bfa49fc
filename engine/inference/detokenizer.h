/* detokenizer.h: a response's text as its tokens arrive, and where a stop string ends it. */
#ifndef INFERENCE_DETOKENIZER_H
#define INFERENCE_DETOKENIZER_H
#include "engine/model/vocabulary.h"
#include "engine/trajectory/trajectory.h"

/* Starts as all zeros, but for the first two fields. The owner frees `bytes`. */
typedef struct {
    const Tokenizer *tokenizer;
    const char *const *stops; /* as in SamplingParams */
    Text bytes;               /* need not be valid UTF-8 */
    size_t n_old;             /* of them, before the newest token */
    size_t n_streamed;
} Detokenizer;

void detokenizer_add(Detokenizer *detokenizer, int32_t token);
/* Whether the newest token completes a stop string that starts at `earliest` or later. If so, the
 * text is cut before the first such string. */
bool detokenizer_cut_at_stop(Detokenizer *detokenizer, size_t earliest);
/* Appends the text that no later token can change, as valid UTF-8. Until `is_finished`, that holds
 * back an incomplete character, and what may be the start of a stop string. */
void detokenizer_stream(Detokenizer *detokenizer, Text *text, bool is_finished);

/* A whole response as valid UTF-8, without its stop token, for the caller to free. */
char *response_to_text(const Response *response, const Vocabulary *vocabulary);

#endif
