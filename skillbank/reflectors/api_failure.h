/* api_failure.h: what a chat endpoint means when it gives no completion. */
#ifndef SKILLBANK_REFLECTORS_API_FAILURE_H
#define SKILLBANK_REFLECTORS_API_FAILURE_H
#include "engine/base/http.h"

typedef enum {
    API_SERVED,       /* status 2xx, whatever the body */
    API_REJECTED,     /* this one transcript is too long, or its content is filtered */
    API_UNAVAILABLE,  /* busy, broken or out of credit */
    API_MISCONFIGURED /* the address, the model or the key is wrong */
} ApiOutcome;

ApiOutcome api_outcome(const HttpReply *reply);

/* Waits as long as the server asks, unless that is too long, or another try cannot help. */
HttpWaitRule api_choose_wait;

#endif
