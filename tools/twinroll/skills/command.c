/* command.c: `twinroll skills`. It reads the arguments, and skills/ does the rest. */
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"

#define LIST_USAGE "list RUN [--json]"
#define SHOW_USAGE "show RUN ID [--json]"
#define QUERY_USAGE "query RUN --task TEXT [key=value...]"
#define EXPORT_USAGE "export RUN PATH [--format F]"

typedef struct {
    const char *name;
    const char *usage; /* it takes the options that this names, and --step */
    int n_operands;
    int (*run)(BankSource *source, const SkillsArgs *args, Error *err);
} SkillsAction;

static const SkillsAction ACTIONS[] = {
    {"list", LIST_USAGE, 1, skills_list},
    {"show", SHOW_USAGE, 2, skills_show},
    {"query", QUERY_USAGE " [--observation TEXT] [--kind TEXT] [--all] [--json]", 1, skills_query},
    {"export", EXPORT_USAGE, 2, skills_export},
};

static bool take_step(int *step, int *argc, char **argv, Error *err) {
    const char *digits = NULL;
    if (!args_take_value(&digits, argc, argv, "--step", err)) return false;
    if (!digits) return true;
    char *end = NULL;
    long number = strtol(digits, &end, 10);
    if (*end || number < 1 || number > INT32_MAX)
        return error_set(err, "--step must be a whole number from 1, and is \"%s\"", digits);
    *step = (int)number;
    return true;
}

static bool take_options(SkillsArgs *args, const SkillsAction *action, int *argc, char **argv,
                         Error *err) {
    const struct {
        const char *name, **value;
    } values[] = {{"--task", &args->task},
                  {"--observation", &args->observation},
                  {"--kind", &args->kind},
                  {"--format", &args->format}};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (strstr(action->usage, values[i].name) &&
            !args_take_value(values[i].value, argc, argv, values[i].name, err))
            return false;
    args->json = strstr(action->usage, "--json") && args_take_flag(argc, argv, "--json");
    args->all = strstr(action->usage, "--all") && args_take_flag(argc, argv, "--all");
    return true;
}

static bool check_operands(const SkillsAction *action, int argc, char **argv, Error *err) {
    bool fits = strstr(action->usage, "key=value") ? argc >= action->n_operands
                                                   : argc == action->n_operands;
    if (!fits) error_write(err, "usage: twinroll skills %s [--step N]", action->usage);
    for (int i = 0; i < argc; i++)
        if (text_starts_with(argv[i], "--"))
            return error_set(err, "skills %s has no option %s; see --help", action->name, argv[i]);
    return fits;
}

static int run_action(const SkillsAction *action, int argc, char **argv, Error *err) {
    SkillsArgs args = {0};
    int step = 0;
    if (!take_options(&args, action, &argc, argv, err) || !take_step(&step, &argc, argv, err) ||
        !check_operands(action, argc, argv, err))
        return STATUS_BAD_INPUT;
    args.operand = argv[action->n_operands - 1];
    BankSource source;
    bool ok =
        source_open(&source, argv[0], step, err) &&
        args_override(&source.settings, argc - action->n_operands, argv + action->n_operands, err);
    if (ok && source.has_tips && action->run != skills_list)
        ok = error_set(err,
                       "%s holds EMPO²'s tips, and skills %s needs a skill bank; skills list "
                       "prints tips",
                       source.file, action->name);
    int status = ok ? action->run(&source, &args, err) : STATUS_BAD_INPUT;
    source_close(&source);
    return status == STATUS_DONE && !flush_stdout(err) ? STATUS_FAILED : status;
}

static int command_skills(int argc, char **argv) {
    Error err = {"name one of list, show, query and export first; see twinroll skills --help"};
    int status = STATUS_BAD_INPUT;
    for (const SkillsAction *action = ACTIONS; action < ACTIONS + COUNT_OF(ACTIONS); action++)
        if (argc > 0 && text_equal(argv[0], action->name))
            status = run_action(action, argc - 1, argv + 1, &err);
    if (status == STATUS_DONE) return status;
    char *message = escape_line(err.message); /* it may quote the bank */
    error_write(&err, "%s", message);
    free(message);
    return command_fail(status, &err);
}

static const Option OPTIONS[] = {
    {LIST_USAGE, "The skills, by pool and utility. RUN may be a checkpoint or a bank file"},
    {SHOW_USAGE, "A skill, where it came from, and how its utility moved"},
    {QUERY_USAGE, "What that task would retrieve, and why"},
    {EXPORT_USAGE, "Writes the bank to PATH, and replaces nothing"},
    {"--step N", "The bank after that step of the run, in place of the newest"},
    {"--json", "Prints JSON: for list, a skill a line"},
    {"--task TEXT", "For query: the task's sentence"},
    {"--observation TEXT", "For query: searches the step pool too"},
    {"--kind TEXT", "For query: the kind of task, which helps to choose a SkillRL category"},
    {"--all", "For query: every skill, and not only the nearest misses"},
    {"--format F", "For export: json, csv or skill-md. A PATH in .json or .csv needs none"},
    {0},
};

const Command COMMAND_SKILLS = {
    .name = "skills",
    .arguments = "list|show|query|export RUN|BANK ...",
    .summary = "Looks into a skill bank.",
    .options = OPTIONS,
    .example = "query runs/quickstart --task \"The shelf needs a hot egg.\"",
    .run = command_skills,
};
