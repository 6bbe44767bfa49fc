#include "envs/agent/requests.h"

#include <inttypes.h>

#include "engine/base/rng.h"

/* The policy sees nothing but the request, so all of that is the state. */
void request_begin_turn(const AgentRequest *request, const char *row, EnvCallback *callback,
                        void *user) {
    AUTO_JSON cJSON *task = row ? cJSON_Parse(row) : NULL, *whole = agent_request_to_json(request);
    AUTO_FREE char *printed = json_print(whole, false);
    AUTO_FREE char *state = text_format("%016" PRIx64, rng_derive_text(0, printed));
    const char *instructions = agent_request_instructions(request);
    callback(user,
             &(EnvReply){.task = row ? agent_request_task(request) : NULL,
                         .kind = json_string(task, "kind", json_string(task, "data_source", NULL)),
                         .instructions = row && *instructions ? instructions : NULL,
                         .observation = agent_request_observation(request),
                         .request = request,
                         .state_id = state,
                         .success_unknown = true});
}

void request_answer_by_hand(Env *env, EnvEpisode *episode, const char *action) {
    env->respond(env, episode, &(AgentReply){.text = action, .may_think = true});
}
