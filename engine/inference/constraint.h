/* constraint.h: follows a response as it is sampled, and says what may come next and when it ends.
 */
#ifndef INFERENCE_CONSTRAINT_H
#define INFERENCE_CONSTRAINT_H
#include "engine/model/vocabulary.h"
#include "engine/text/thoughts.h"
#include "engine/trajectory/trajectory.h"

/* A response ends at a stop token, at `syntax`'s stop strings or the tag that closes its action, or
 * at the limit. Inside a thought, strings and tags are only text. */
typedef struct {
    int max_tokens;
    const ActionSyntax *syntax; /* NULL if the response has no tags */
    /* If there are any, a bare response, or what stands between the tags, is one of these. */
    const Strings *options;
    bool starts_with_tag;   /* the opening one of any of `syntax`'s kinds; the rest is free */
    bool starts_in_thought; /* which the prompt has opened */
} ResponseRules;

/* Callers read `allowed` and `finished`; the rest is private. */
typedef struct {
    Ids allowed; /* for the next token, ascending: at least two, or none for any */
    bool finished;

    const Vocabulary *vocabulary;
    ResponseRules rules;
    Response *response;
    Text text;
    Thoughts thoughts;
    VEC(Ids) spellings; /* of the options still possible, while one is being spelt */
    size_t n_spelt;
} TokenConstraint;

/* Both add forced tokens to the response themselves, so either may finish it. All that the
 * speller is given is borrowed until constraint_free. */
bool constraint_start(TokenConstraint *constraint, const Vocabulary *vocabulary,
                      const ResponseRules *rules, Response *response, Error *err);
bool constraint_accept(TokenConstraint *constraint, int32_t token, float logprob, Error *err);
void constraint_free(TokenConstraint *constraint);

/* A finished response as valid UTF-8, without its stop token, for the caller to free. */
char *response_to_text(const Response *response, const Vocabulary *vocabulary);

#endif
