/* agent_request.h: what an outside agent asks of the model: a prompt that twinroll did not write.
 */
#ifndef TEXT_AGENT_REQUEST_H
#define TEXT_AGENT_REQUEST_H
#include "engine/text/chat.h"
#include "engine/text/conversation.h"

/* Owns all that it points to. All zeros is empty. */
typedef struct {
    Conversation conversation;
    bool is_raw;       /* its one message is text to be continued, with no chat template */
    char *forced_tool; /* the reply must call it, or any tool if this is empty; or NULL */
    Strings stops;     /* NULL-terminated, unless it has none */
    int max_tokens;    /* 0 for no limit of its own */
} AgentRequest;

/* The model's answer to one, borrowed. */
typedef struct {
    const char *text;   /* up to any stop string, after what the prompt began for it */
    bool may_think;     /* a thought at its start is not meant for the agent */
    bool is_cut_off;    /* by the token limit */
    const int32_t *ids; /* that were sampled */
    size_t n_ids, n_prompt_ids;
} AgentReply;

AgentRequest *agent_request_copy(const AgentRequest *request);
void agent_request_free(AgentRequest *request);
/* As an episode log has it. */
cJSON *agent_request_to_json(const AgentRequest *request);
bool agent_request_from_json(AgentRequest *request, const cJSON *json, Error *err);

/* Borrowed, and empty if there is none: the system message, the user's first message, and the
 * newest that is not the assistant's. They stand for an environment's texts in retrieval. */
const char *agent_request_instructions(const AgentRequest *request);
const char *agent_request_task(const AgentRequest *request);
const char *agent_request_observation(const AgentRequest *request);

/* Appends the prompt. `memory`, if not NULL, goes at the end of the observation. */
bool agent_request_encode(const AgentRequest *request, const char *memory, Chat *chat,
                          Tokenizer *tokenizer, Ids *ids, Error *err);
/* The start of the reply that the prompt has already written, for the caller to free. */
char *agent_request_begun(const AgentRequest *request, const Chat *chat);

#endif
