/* command.c: `twinroll doctor`. */
#include <stdio.h>

#include "tools/twinroll/doctor/preflight.h"
#include "tools/twinroll/doctor/survey.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/training.h"

static bool check_config(Findings *findings, const Args *args, Error *err) {
    Settings settings;
    bool ok = training_read_settings(&settings, args, err) &&
              (settings.method.kind != METHOD_SFT ||
               error_set(err, "method is sft, but doctor checks what `train` needs"));
    if (ok) preflight_check(findings, &settings);
    settings_free(&settings);
    return ok;
}

static int command_doctor(const Args *args) {
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1); /* for the workers that are tried */
    Findings findings = {0};
    Error err;
    if (args->n_operands == 0)
        survey_machine(&findings);
    else if (!check_config(&findings, args, &err))
        return command_fail(STATUS_BAD_INPUT, &err);

    if (findings.n_problems)
        printf("\n%d problem%s.\n", findings.n_problems, findings.n_problems == 1 ? "" : "s");
    else
        printf("\nNo problems. %s\n", args->n_operands
                                          ? "This run can start."
                                          : "`twinroll doctor CONFIG` checks what a run needs.");
    if (!flush_stdout(&err)) return command_fail(STATUS_FAILED, &err);
    return findings.n_problems ? STATUS_FAILED : STATUS_DONE;
}

const Command COMMAND_DOCTOR = {
    .name = "doctor",
    .arguments = "[CONFIG [key=value...]]",
    .summary = "Checks this machine, or what a run needs of it.",
    .example = "configs/quickstart.json device=cuda gpus=2",
    .run = command_doctor,
};
