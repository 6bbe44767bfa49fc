/* command.c: `twinroll skills`. It reads the arguments, and skills/ does the rest. */
#include "skillbank/reflectors/prompt_template.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"

#define LIST_USAGE "list RUN [--json]"
#define SHOW_USAGE "show RUN ID [--json]"
#define QUERY_USAGE "query RUN --task TEXT [key=value...]"
#define EXPORT_USAGE "export RUN PATH [--format F]"
#define PROMPT_USAGE "prompt self|api"

typedef struct {
    const char *name;
    const char *usage; /* it takes the options that this names, and --step */
    int n_operands;
    int (*run)(BankSource *source, const SkillsArgs *args, Error *err);
} SkillsAction;

static const SkillsAction ACTIONS[] = {
    {"list", LIST_USAGE, 1, skills_list},
    {"show", SHOW_USAGE, 2, skills_show},
    {"query", QUERY_USAGE " [--observation TEXT] [--kind TEXT] [--id TASK] [--all] [--json]", 1,
     skills_query},
    {"export", EXPORT_USAGE, 2, skills_export},
};

static bool read_step(int *step, const char *digits, Error *err) {
    if (!digits) return true;
    char *end = NULL;
    long number = strtol(digits, &end, 10);
    if (*end || number < 1 || number > INT32_MAX)
        return error_set(err, "--step must be a whole number from 1, and is \"%s\"", digits);
    *step = (int)number;
    return true;
}

static bool check_usage(const SkillsAction *action, const Args *args, Error *err) {
    for (const Option *option = args->options; option->usage; option++) {
        size_t n_bytes = strcspn(option->usage, " ");
        if (args->values[option - args->options] && !text_starts_with(option->usage, "--step") &&
            !memmem(action->usage, strlen(action->usage), option->usage, n_bytes))
            return error_set(err, "skills %s has no option %.*s; see --help", action->name,
                             (int)n_bytes, option->usage);
    }
    int n_extra = args->n_operands - 1 - action->n_operands;
    return n_extra == 0 || (n_extra > 0 && strstr(action->usage, "key=value")) ||
           error_set(err, "usage: twinroll skills %s [--step N]", action->usage);
}

/* The first operand is the action's name. */
static int run_action(const SkillsAction *action, const Args *args, Error *err) {
    int step = 0;
    if (!read_step(&step, args_option(args, "--step"), err) || !check_usage(action, args, err))
        return STATUS_BAD_INPUT;
    SkillsArgs given = {.operand = args->operands[action->n_operands],
                        .task = args_option(args, "--task"),
                        .observation = args_option(args, "--observation"),
                        .task_id = args_option(args, "--id"),
                        .kind = args_option(args, "--kind"),
                        .format = args_option(args, "--format"),
                        .json = args_option(args, "--json"),
                        .all = args_option(args, "--all")};
    BankSource source;
    bool ok = source_open(&source, args->operands[1], step, err) &&
              args_apply(&source.settings, args, 1 + action->n_operands, err);
    if (ok && source.has_tips && action->run != skills_list && action->run != skills_export)
        ok = error_set(err,
                       "%s holds EMPO²'s tips, and skills %s needs a skill bank; skills list "
                       "prints tips",
                       source.file, action->name);
    int status = ok ? action->run(&source, &given, err) : STATUS_BAD_INPUT;
    source_close(&source);
    return status == STATUS_DONE && !flush_stdout(err) ? STATUS_FAILED : status;
}

/* The one action that reads no bank. */
static int print_prompt(const Args *args, Error *err) {
    bool is_plain = args->n_operands == 2;
    for (const Option *option = args->options; option->usage; option++)
        is_plain &= !args->values[option - args->options];
    int kind = is_plain ? config_find_name(REFLECTOR_NAMES, args->operands[1]) : -1;
    const char *source = kind < 0 ? NULL : prompt_template_builtin((ReflectorKind)kind);
    if (!source) {
        error_write(err, "usage: twinroll skills " PROMPT_USAGE);
        return STATUS_BAD_INPUT;
    }
    fputs(source, stdout);
    return flush_stdout(err) ? STATUS_DONE : STATUS_FAILED;
}

static int command_skills(const Args *args) {
    Error err = {
        "name one of list, show, query, export and prompt first; see twinroll skills --help"};
    int status = STATUS_BAD_INPUT;
    for (const SkillsAction *action = ACTIONS; action < ACTIONS + COUNT_OF(ACTIONS); action++)
        if (args->n_operands > 0 && text_equal(args->operands[0], action->name))
            status = run_action(action, args, &err);
    if (args->n_operands > 0 && text_equal(args->operands[0], "prompt"))
        status = print_prompt(args, &err);
    if (status == STATUS_DONE) return status;
    AUTO_FREE char *message = escape_line(err.message); /* it may quote the bank */
    error_write(&err, "%s", message);
    return command_fail(status, &err);
}

static const Option OPTIONS[] = {
    {LIST_USAGE, "The skills, by pool and utility. RUN may be a checkpoint or any bank", NULL},
    {SHOW_USAGE, "A skill, where it came from, and how its utility moved", NULL},
    {QUERY_USAGE, "What that task would retrieve, and why", NULL},
    {EXPORT_USAGE, "Writes the bank or tips to PATH, and replaces nothing", NULL},
    {PROMPT_USAGE, "That reflector's prompt, to edit for skills.reflect_prompt", NULL},
    {"--step N", "The bank after that step of the run, in place of the newest", NULL},
    {"--json", "Prints JSON: for list, a skill a line", NULL},
    {"--task TEXT", "For query: the task's sentence", NULL},
    {"--observation TEXT", "For query: searches the step pool too", NULL},
    {"--kind TEXT", "For query: the kind of task, which helps to choose a SkillRL category", NULL},
    {"--id TASK", "For query: the task's id, which skills that are only for it need", NULL},
    {"--all", "For query: every skill, and not only the nearest misses", NULL},
    {"--format F", "For export: json, csv or skill-md. A PATH in .json or .csv needs none", NULL},
    {0},
};

const Command COMMAND_SKILLS = {
    .name = "skills",
    .arguments = "list|show|query|export|prompt ...",
    .summary = "Looks into a skill bank, or prints a reflector's prompt.",
    .options = OPTIONS,
    .example = "query runs/quickstart --task \"The shelf needs a hot egg.\"",
    .run = command_skills,
};
