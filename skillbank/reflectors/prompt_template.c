#include "skillbank/reflectors/prompt_template.h"

#include "engine/base/embedded.h"
#include "skillbank/text_file.h"

#define SETTING "skills.reflect_prompt"

EMBEDDED_TEXT(API_REFLECTOR_PROMPT, "skillbank/reflectors/prompts/api.jinja");
EMBEDDED_TEXT(SELF_REFLECTOR_PROMPT, "skillbank/reflectors/prompts/self.jinja");

enum { MAX_TEMPLATE_BYTES = 1 << 20 };

const char *prompt_template_builtin(ReflectorKind kind) {
    return kind == REFLECTOR_API    ? API_REFLECTOR_PROMPT
           : kind == REFLECTOR_SELF ? SELF_REFLECTOR_PROMPT
                                    : NULL;
}

/* Says whose fault the error in `err` is. */
static bool blame(const PromptTemplate *template, Error *err) {
    return *template->path ? error_wrap(err, SETTING ": %s", template->path)
                           : error_wrap(err, "the reflector's prompt");
}

bool prompt_template_render(char **out, const PromptTemplate *template, const Question *question,
                            TranscriptDetail detail, Error *err) {
    *out = NULL;
    if (!template->tree) {
        *err = template->failure;
        return false;
    }
    AUTO_JSON cJSON *variables = prompt_variables(question, detail);
    AUTO(jinja_output_free) JinjaOutput rendered;
    if (!jinja_render_strict(template->tree, &rendered, variables, err))
        return blame(template, err);
    *out = text_trim(rendered.text.items, rendered.text.n);
    return true;
}

/* Made-up episodes */

#define SAMPLE_OBSERVATION "The door is shut."
#define SAMPLE_MISTAKE "walk on"

static void sample_free(RolloutPair *pair) {
    transcript_free(&pair->failure);
    transcript_free(&pair->success);
}

/* A full one has all that a pair may have, and a bare one none of it. */
static RolloutPair sample_make(bool is_full) {
    static char *names[] = {"open door", SAMPLE_MISTAKE};
    static const Strings LISTED = {.items = names, .n = COUNT_OF(names)}, UNLISTED = {0};
    RolloutPair pair = {.instructions = is_full ? "You move about a house." : "",
                        .task = "Leave the room.",
                        .failure = {.out_of_turns = is_full}};
    transcript_add_turn(&pair.failure, SAMPLE_OBSERVATION, is_full ? &LISTED : &UNLISTED,
                        SAMPLE_MISTAKE, is_full ? -0.5 : 0);
    if (is_full) {
        transcript_add_turn(&pair.failure, "You hit the door.", &LISTED, "", 0);
        transcript_add_turn(&pair.success, SAMPLE_OBSERVATION, &LISTED, "open door", 0);
        transcript_add_turn(&pair.success, "The door is open.", &LISTED, SAMPLE_MISTAKE, 1);
        transcript_add_observation(&pair.success, "You are outside.");
    }
    transcript_add_observation(&pair.failure, "You are still in the room.");
    return pair;
}

bool prompt_template_render_sample(char **out, const PromptTemplate *template, Error *err) {
    AUTO(sample_free) RolloutPair pair = sample_make(true);
    return prompt_template_render(out, template, &(Question){.pair = &pair}, FULL_DETAIL, err);
}

/* The first check catches a file that is no template, such as one with Python's {placeholders}. */
static bool try_question(const PromptTemplate *template, const RolloutPair *pair, QuestionKind kind,
                         Error *err) {
    bool labels = kind == QUESTION_TASK_LABELS || kind == QUESTION_STEP_LABELS;
    Question question = {.pair = pair, .kind = kind, .advice = labels ? "Open doors." : NULL};
    AUTO_FREE char *prompt = NULL;
    if (!prompt_template_render(&prompt, template, &question, FULL_DETAIL, err)) return false;
    if (kind == QUESTION_REVIEW && !strstr(prompt, SAMPLE_OBSERVATION) &&
        !strstr(prompt, SAMPLE_MISTAKE))
        error_write(err, "it shows nothing of failure.turns; `twinroll skills prompt` gives a "
                         "template to start from");
    else if (labels && !strstr(prompt, question.advice))
        error_write(err, "it does not show `advice` in the questions task_labels and step_labels");
    else if (!*prompt)
        error_write(err, "it is empty in the question step");
    else
        return true;
    return blame(template, err);
}

static bool try_samples(const PromptTemplate *template, ReflectorKind reflector, Error *err) {
    QuestionKind end = reflector == REFLECTOR_SELF ? N_QUESTIONS : QUESTION_REVIEW + 1;
    AUTO(sample_free) RolloutPair full = sample_make(true), bare = sample_make(false);
    for (QuestionKind kind = 0; kind < end; kind++)
        if (!try_question(template, &full, kind, err) || !try_question(template, &bare, kind, err))
            return false;
    return true;
}

/* Opening */

static bool parse(PromptTemplate *template, ReflectorKind reflector, Error *err) {
    AUTO_FREE char *own = NULL;
    if (*template->path && !text_file_read(&own, template->path, MAX_TEMPLATE_BYTES, err))
        return error_wrap(err, SETTING);
    return jinja_parse(&template->tree, own ? own : prompt_template_builtin(reflector), err) ||
           blame(template, err);
}

PromptTemplate prompt_template_open(const ReflectorOptions *options) {
    PromptTemplate template = {.path = options->prompt};
    Error *err = &template.failure;
    if (!parse(&template, options->kind, err) || !try_samples(&template, options->kind, err))
        prompt_template_close(&template);
    return template;
}

void prompt_template_close(PromptTemplate *template) {
    jinja_destroy(template->tree);
    template->tree = NULL;
}
