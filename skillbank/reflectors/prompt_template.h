/* prompt_template.h: a reflector's prompt, as a Jinja template: the one in prompts/, or the user's
 * in skills.reflect_prompt. */
#ifndef SKILLBANK_REFLECTORS_PROMPT_TEMPLATE_H
#define SKILLBANK_REFLECTORS_PROMPT_TEMPLATE_H
#include "engine/text/jinja/jinja.h"
#include "skillbank/reflectors/prompt_variables.h"

/* The source in prompts/, or NULL for a reflector with no prompt. */
const char *prompt_template_builtin(ReflectorKind kind);

typedef struct {
    const char *path;    /* borrowed; empty for a built-in one */
    JinjaTemplate *tree; /* NULL if it is unusable, */
    Error failure;       /* and then why */
} PromptTemplate;

/* Reads the template, and tries it on made-up episodes. A bad one fails only when it is rendered,
 * since a job that does not reflect can do without it. */
PromptTemplate prompt_template_open(const ReflectorOptions *options);
void prompt_template_close(PromptTemplate *template);

/* *out is a new string with no white space at either end, or NULL on failure. */
bool prompt_template_render(char **out, const PromptTemplate *template, const Question *question,
                            TranscriptDetail detail, Error *err);
/* Likewise for the review of a short made-up pair. */
bool prompt_template_render_sample(char **out, const PromptTemplate *template, Error *err);

#endif
