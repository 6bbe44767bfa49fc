#include "engine/rollout/replay.h"

#include <math.h>

#include "engine/base/packing.h"
#include "engine/base/rng.h"

static uint64_t digest_turn(const Prompter *prompter, const Episode *episode, const Turn *turn) {
    uint64_t digest = rng_derive(turn->seen, episode->arm);
    digest = rng_derive(digest, (uint64_t)prompter->options->max_response_tokens);
    for (size_t i = 0; i < turn->actions.n; i++)
        digest += rng_derive_text(0, turn->actions.items[i]);
    return rng_derive_bytes(digest, turn->prompt.items, turn->prompt.n * sizeof(int32_t));
}

Text replay_record(const Prompter *prompter, const Episode *episode) {
    Text record = {0};
    for (size_t t = 0; t < episode->turns.n && episode->turns.items[t].sampled.ids.n; t++) {
        const Turn *turn = &episode->turns.items[t];
        pack_count(&record, digest_turn(prompter, episode, turn));
        pack_count(&record, (size_t)turn->sampled.versions.items[0]);
        pack_string(&record, turn->memory ? turn->memory : "");
        if (t == 0) pack_strings(&record, &episode->task_skills);
        pack_strings(&record, &turn->step_skills);
        PACK_VEC(&record, &turn->sampled.ids);
        PACK_VEC(&record, &turn->sampled.logprobs);
    }
    const Carry *carry = &episode->carry;
    if (replay_is_pending(episode))
        text_add_bytes(&record, carry->record.items + carry->n_replayed_bytes,
                       carry->record.n - carry->n_replayed_bytes);
    return record;
}

void replay_rewind(const Prompter *prompter, Episode *episode) {
    Episode empty = {.task_id = episode->task_id,
                     .arm = episode->arm,
                     .carry = {.record = replay_record(prompter, episode)}};
    episode_free(episode);
    *episode = empty;
}

static bool is_allowed(const Response *response, size_t i) {
    size_t n_allowed = 0;
    const int32_t *allowed = response_allowed(response, i, &n_allowed);
    for (size_t k = 0; k < n_allowed; k++)
        if (allowed[k] == response->ids.items[i]) return true;
    return n_allowed == 0;
}

/* The allowed sets are not recorded, as the turn's rules give them again. */
static bool restore_response(const Prompter *prompter, Turn *turn, const Response *recorded) {
    size_t n = recorded->ids.n;
    if (n == 0 || recorded->logprobs.n != n) return false;
    for (size_t i = 0; i < n; i++)
        if (recorded->ids.items[i] < 0 ||
            recorded->ids.items[i] >= tokenizer_size(prompter->vocabulary->tokenizer) ||
            !isfinite(recorded->logprobs.items[i]))
            return false;
    Request request = response_request(prompter, turn);
    if (!constraint_impose(prompter->vocabulary, &request, recorded, &(Error){""}) ||
        turn->sampled.ids.n != n)
        return false;
    for (size_t i = 0; i < n; i++) {
        if (!is_allowed(&turn->sampled, i)) return false;
        turn->sampled.logprobs.items[i] = recorded->logprobs.items[i];
    }
    return true;
}

static void forget_turn(Episode *episode, Turn *turn) {
    free(turn->memory);
    turn->memory = NULL;
    strings_free(&turn->step_skills);
    if (episode->turns.n == 1) strings_free(&episode->task_skills);
    response_free(&turn->sampled);
    turn->sampled.cut_off = false;
}

bool replay_turn(const Prompter *prompter, Episode *episode) {
    Carry *carry = &episode->carry;
    Unpacker in = {.next = carry->record.items + carry->n_replayed_bytes,
                   .n_left = carry->record.n - carry->n_replayed_bytes};
    size_t index = episode->turns.n - 1;
    Turn *turn = &episode->turns.items[index];
    AUTO(response_free) Response recorded = {0};
    uint64_t digest = unpack_count(&in);
    VEC_PUSH(&recorded.versions, (int32_t)unpack_count(&in));
    AUTO_FREE char *memory = unpack_string(&in);
    turn->memory = *memory ? alloc_string(memory) : NULL;
    if (index == 0) episode->task_skills = unpack_strings(&in);
    turn->step_skills = unpack_strings(&in);
    UNPACK_VEC(&in, &recorded.ids);
    UNPACK_VEC(&in, &recorded.logprobs);

    bool is_same = !in.broken &&
                   prompt_render(prompter, &turn->prompt, &turn->n_dropped, episode, index, true,
                                 &(Error){""}) &&
                   digest == digest_turn(prompter, episode, turn) &&
                   restore_response(prompter, turn, &recorded);
    carry->n_replayed_bytes = carry->record.n - (is_same ? in.n_left : 0);
    if (!is_same) forget_turn(episode, turn);
    return is_same;
}
