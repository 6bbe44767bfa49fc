#include "skillbank/transcript.h"

/* Excerpts */

size_t excerpt_bytes(const char *text, size_t n_characters) {
    size_t n_bytes = 0;
    for (; text[n_bytes]; n_bytes++) {
        bool starts_character = !is_continuation_byte(text[n_bytes]);
        if (starts_character && n_characters-- == 0) break;
    }
    return n_bytes;
}

void excerpt_add(Text *text, const char *string, size_t n_characters) {
    text_add_in_line(text, string, excerpt_bytes(string, n_characters));
}

static bool is_blank(char byte) { return (unsigned char)byte <= ' ' || byte == '\x7f'; }

char *excerpt_normalise(const char *string, size_t max_characters) {
    char *line = text_repair(string, strlen(string));
    size_t n = 0;
    for (const char *at = line; *at; at++) {
        if (!is_blank(*at))
            line[n++] = *at;
        else if (n > 0 && at[1] && !is_blank(at[1]))
            line[n++] = ' ';
    }
    line[n] = '\0';

    size_t end = excerpt_bytes(line, max_characters);
    const char *space = line[end] ? memrchr(line, ' ', end + 1) : NULL;
    if (space && (size_t)(space - line) >= end / 2) end = (size_t)(space - line);
    line[end] = '\0';
    return line;
}

/* Transcripts */

void transcript_add_observation(Transcript *transcript, const char *observation) {
    Text cut = {0};
    text_add_bytes(&cut, observation,
                   excerpt_bytes(observation, TRANSCRIPT_OBSERVATION_CHARACTERS));
    VEC_PUSH(&transcript->observations, text_take(&cut));
}

void transcript_add_turn(Transcript *transcript, const char *observation, const Strings *admissible,
                         const char *action, double reward) {
    transcript_add_observation(transcript, observation);
    VEC_PUSH(&transcript->admissible, admissible);
    strings_add(&transcript->actions, action);
    VEC_PUSH(&transcript->rewards, reward);
}

static size_t find_last_visit(const Episode *episode, size_t turn) {
    size_t last = episode->turns.n - 1;
    while (episode->turns.items[last].state != episode->turns.items[turn].state) last--;
    return last;
}

static Transcript transcribe(const Episode *episode, bool cuts_loops) {
    Transcript transcript = {0};
    if (!episode) return transcript;
    for (size_t t = 0; t < episode->turns.n; t++) {
        if (cuts_loops) t = find_last_visit(episode, t);
        const Turn *turn = &episode->turns.items[t];
        transcript_add_turn(&transcript, turn->observation, &turn->actions, turn->action,
                            turn->reward);
    }
    transcript_add_observation(&transcript, episode->last_observation
                                                ? episode->last_observation
                                                : "The action caused an error.");
    transcript.out_of_turns = episode->out_of_turns;
    return transcript;
}

Transcript transcript_of(const Episode *episode) { return transcribe(episode, false); }

Transcript transcript_without_loops(const Episode *episode) { return transcribe(episode, true); }

void transcript_free(Transcript *transcript) {
    strings_free(&transcript->actions);
    strings_free(&transcript->observations);
    VEC_FREE(&transcript->admissible);
    VEC_FREE(&transcript->rewards);
}

void transcript_write(Text *text, const Transcript *transcript, TranscriptDetail detail) {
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

/* Fitting a prompt to the model */

enum { SHORT_CHARACTERS = 100, LEAST_CHARACTERS = 25 };

/* False if nothing more can go. No admissible action is left by the time that turns go. */
static bool reduce_detail(TranscriptDetail *detail, size_t n_turns) {
    n_turns = MIN(n_turns, detail->n_turns);
    if (detail->n_characters <= SHORT_CHARACTERS && n_turns > 1) {
        detail->n_turns = n_turns * 3 / 4;
    } else {
        detail->n_characters /= 2;
        detail->n_admissible /= 3;
        detail->n_instruction_characters /= 3;
    }
    return detail->n_characters >= LEAST_CHARACTERS;
}

static bool fits(const char *message, const PromptSpec *spec, ModelClient *client) {
    for (const char *const *begun = spec->begun; *begun; begun++) {
        ChatRequest question = {.message = message, .begun = *begun};
        if (!client->fits(client, &question, spec->max_tokens)) return false;
    }
    return true;
}

char *prompt_fit(TranscriptDetail *detail, const PromptSpec *spec, ModelClient *client) {
    *detail = FULL_DETAIL;
    do {
        Text message = {0};
        spec->write(&message, spec->subject, *detail);
        if (fits(message.items, spec, client)) return text_take(&message);
        VEC_FREE(&message);
    } while (reduce_detail(detail, spec->n_turns));
    return NULL;
}
