#include "skillbank/fitting.h"

enum { SHORT_CHARACTERS = 100, LEAST_CHARACTERS = 25 };

/* False if nothing more can go. */
static bool lessen(Detail *detail, size_t n_turns) {
    n_turns = MIN(n_turns, detail->n_turns);
    if (detail->n_characters <= SHORT_CHARACTERS && n_turns > 1)
        detail->n_turns = n_turns * 3 / 4;
    else
        detail->n_characters /= 2;
    return detail->n_characters >= LEAST_CHARACTERS;
}

static bool fits(const char *message, const Fitting *fitting, ModelClient *client) {
    for (const char *const *begun = fitting->begun; *begun; begun++) {
        ChatRequest question = {.message = message, .begun = *begun};
        if (!client->fits(client, &question, fitting->max_tokens)) return false;
    }
    return true;
}

char *fitting_write(Detail *detail, const Fitting *fitting, ModelClient *client) {
    *detail = FULL_DETAIL;
    do {
        Text message = {0};
        fitting->write(&message, fitting->subject, *detail);
        if (fits(message.items, fitting, client)) return text_take(&message);
        VEC_FREE(&message);
    } while (lessen(detail, fitting->n_turns));
    return NULL;
}
