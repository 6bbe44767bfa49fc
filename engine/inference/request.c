#include "engine/inference/request.h"

#include <math.h>

bool sampling_params_check(const SamplingParams *params, Error *err) {
    if (!isfinite(params->temperature) || params->temperature < 0)
        return error_set(err, "temperature must be 0 or more, not %g", params->temperature);
    if (!(params->top_p >= 0 && params->top_p <= 1))
        return error_set(err, "top_p must be from 0 to 1, not %g", params->top_p);
    if (params->top_k < 0) return error_set(err, "top_k must be 0 or more, not %d", params->top_k);
    if (params->max_tokens < 0)
        return error_set(err, "max_tokens must be 0 or more, not %d", params->max_tokens);
    for (const char *const *stop = params->stops; stop && *stop; stop++) {
        AUTO_FREE char *repaired = text_repair(*stop, strlen(*stop));
        bool is_text = **stop && text_equal(repaired, *stop);
        if (!is_text) return error_set(err, "a stop string must be UTF-8, and not empty");
    }
    return true;
}

bool request_check(const Request *request, int n_positions, int n_vocab, Error *err) {
    const Ids *prompt = request->prompt;
    if (!sampling_params_check(&request->params, err)) return false;
    if (prompt->n == 0) return error_set(err, "the prompt is empty");
    if (prompt->n + (size_t)request->params.max_tokens > (size_t)n_positions)
        return error_set(err,
                         "a prompt of %zu tokens and a response of up to %d exceed the context "
                         "length, %d",
                         prompt->n, request->params.max_tokens, n_positions);
    for (size_t i = 0; i < prompt->n; i++)
        if (prompt->items[i] < 0 || prompt->items[i] >= n_vocab)
            return error_set(err, "the prompt has token id %d, and the model's are from 0 to %d",
                             prompt->items[i], n_vocab - 1);
    return true;
}

bool request_outputs_check(const RequestOutputs *outputs, Error *err) {
    for (size_t i = 0; i < outputs->n; i++)
        if (outputs->items[i].error) return error_set(err, "%s", outputs->items[i].error);
    return true;
}
