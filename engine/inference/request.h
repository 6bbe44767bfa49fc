/* request.h: what the inference engine is asked for, and what it reports. */
#ifndef INFERENCE_REQUEST_H
#define INFERENCE_REQUEST_H
#include "engine/text/action_syntax.h"
#include "engine/trajectory/trajectory.h"

/* Temperature, then top-k, then top-p, as in transformers and vLLM. Tokens whose logits tie are
 * kept or dropped together.
 *
 * A token's log-probability is that of softmax(logits / temperature) over the allowed tokens,
 * before top-k and top-p, and at temperature 1 if greedy. Training scores the same distribution, so
 * the importance ratio starts at 1. vLLM's "raw_logprobs" come before the temperature too, and its
 * "processed_logprobs" after top-k and top-p. */
typedef struct {
    float temperature; /* 0 is greedy */
    float top_p;       /* 0 or 1 keeps all */
    int top_k;         /* 0 keeps all */
    int max_tokens;
    const char *const *stops; /* strings that end the response; NULL-terminated, or NULL */
    uint64_t key;             /* the seed: with a token's position, it decides the token's noise */
    bool records_teacher;     /* the response keeps each token's distribution, for distillation */
} SamplingParams;

/* Constrained decoding. All zeros is free text. */
typedef struct {
    /* If set, the tag that closes the first action ends the response, and inside a thought both
     * tags and stop strings are only text. */
    const ActionKind *kinds;
    /* If there are any, the response is one of these, or with `kinds` what stands between the tags
     * of the first kind. Stop strings do not apply within one. */
    const Strings *options;
    bool starts_with_tag;   /* the opening one of any of `kinds`; the rest is free */
    bool starts_in_thought; /* which the prompt has opened */
} ResponseRules;

/* What it points to is borrowed until its last RequestOutput. */
typedef struct {
    const Ids *prompt;
    SamplingParams params;
    ResponseRules rules;
    Response *response; /* starts empty, and gets every token, those of a stop included */
    /* If set, it gets the response's text as that becomes final: valid UTF-8, without a stop token,
     * and up to a stop string. */
    Text *text;
    void *user;
} Request;

typedef enum {
    FINISH_NONE, /* it goes on */
    FINISH_STOP, /* by a stop token, a stop string, a closing tag or the end of an option */
    FINISH_LENGTH,
    FINISH_CANCELLED,
    FINISH_ERROR,
} FinishReason;

/* What a request has gained since its last output. */
typedef struct {
    void *user;
    size_t n_new_tokens, n_new_bytes; /* at the ends of its `response` and `text` */
    FinishReason finish_reason;
    const char *error; /* the cause of FINISH_ERROR; otherwise NULL */
} RequestOutput;

typedef struct {
    const RequestOutput *items;
    size_t n;
} RequestOutputs;

/* Fails if a parameter is out of range. */
bool sampling_params_check(const SamplingParams *params, Error *err);
/* Likewise, and if the prompt is empty, has an unknown id, or leaves no room for max_tokens. */
bool request_check(const Request *request, int n_positions, int n_vocab, Error *err);
/* Fails with the first error among the outputs, for a caller that needs all its responses. */
bool request_outputs_check(const RequestOutputs *outputs, Error *err);

#endif
