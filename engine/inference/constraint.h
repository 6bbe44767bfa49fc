/* constraint.h: constrained decoding. It follows a response as that is sampled, and says which
 * tokens may come next and when the response ends. */
#ifndef INFERENCE_CONSTRAINT_H
#define INFERENCE_CONSTRAINT_H
#include "engine/inference/detokenizer.h"
#include "engine/inference/request.h"

/* Callers use the first three fields; the rest is private. */
typedef struct {
    Ids allowed; /* for the next token, ascending: at least two, or none for any */
    bool finished;
    Detokenizer detokenizer;

    const Vocabulary *vocabulary;
    ResponseRules rules;
    size_t max_tokens;
    Response *response;
    Thoughts thoughts;
    /* While an option or a tag is being matched: the tokens of each that is still possible, and how
     * many of them the response has. */
    VEC(Ids) candidates;
    size_t n_matched;
} TokenConstraint;

/* Both add forced tokens to the response themselves, so either may finish it. What the request
 * points to is borrowed until constraint_free, which is due after a failure too. */
bool constraint_start(TokenConstraint *constraint, const Vocabulary *vocabulary,
                      const Request *request, int32_t policy_version, Error *err);
bool constraint_accept(TokenConstraint *constraint, int32_t token, float logprob,
                       int32_t policy_version, Error *err);
void constraint_free(TokenConstraint *constraint);

/* Fills the request's response with tokens that were sampled under narrower rules, as if under its
 * own: each gets the allowed set that those give it. Their log-probabilities are not known. */
bool constraint_impose(const Vocabulary *vocabulary, const Request *request,
                       const Response *sampled, Error *err);

#endif
