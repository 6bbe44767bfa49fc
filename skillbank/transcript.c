#include "skillbank/transcript.h"

#include "skillbank/excerpt.h"

static void add_observation(Transcript *transcript, const char *observation) {
    Text cut = {0};
    text_add_bytes(&cut, observation,
                   excerpt_bytes(observation, TRANSCRIPT_OBSERVATION_CHARACTERS));
    VEC_PUSH(&transcript->observations, text_take(&cut));
}

Transcript transcript_of(const Episode *episode) {
    Transcript transcript = {0};
    if (!episode) return transcript;
    for (size_t t = 0; t < episode->turns.n; t++) {
        add_observation(&transcript, episode->turns.items[t].observation);
        strings_add(&transcript.actions, episode->turns.items[t].action);
    }
    add_observation(&transcript, episode->last_observation ? episode->last_observation
                                                           : "The action caused an error.");
    transcript.out_of_turns = episode->out_of_turns;
    return transcript;
}

void transcript_free(Transcript *transcript) {
    strings_free(&transcript->actions);
    strings_free(&transcript->observations);
}

void transcript_write(Text *text, const Transcript *transcript, Detail detail) {
    size_t n_turns = transcript->actions.n;
    for (size_t t = n_turns - MIN(n_turns, detail.n_turns); t < n_turns; t++) {
        const char *action = transcript->actions.items[t];
        text_addf(text, "%zu. ", t + 1);
        excerpt_add(text, transcript->observations.items[t], detail.n_characters);
        text_add(text, " -> ");
        excerpt_add(text, *action ? action : "(no action)", detail.n_characters);
        text_add(text, "\n");
    }
    text_add(text, "End: ");
    excerpt_add(text, transcript->observations.items[n_turns], detail.n_characters);
    text_add(text, "\n");
}
