#include "skillbank/reflectors/wording.h"

#include "skillbank/excerpt.h"

enum { LEAST_TASK_CHARACTERS = 200 };

void wording_add_line(Text *text, const char *label, const char *string, size_t n_characters) {
    text_add(text, label);
    excerpt_add(text, string, n_characters);
    text_add(text, "\n");
}

void wording_add_task(Text *text, const Evidence *evidence, Detail detail) {
    wording_add_line(text, "Task: ", evidence->task,
                     MAX(detail.n_characters, LEAST_TASK_CHARACTERS));
}

void wording_add_evidence(Text *text, const Evidence *evidence, Detail detail) {
    wording_add_task(text, evidence, detail);
    text_add(text, evidence->failure.out_of_turns ? "Failure (out of turns):\n" : "Failure:\n");
    transcript_write(text, &evidence->failure, detail);
    if (evidence->success.actions.n == 0) return;
    text_add(text, "Success:\n");
    transcript_write(text, &evidence->success, detail);
}
