/* command.c: `twinroll export`. */
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/model/formats/peft.h"
#include "engine/run/best_checkpoint.h"
#include "engine/run/checkpoint.h"
#include "tools/twinroll/export/copies.h"
#include "tools/twinroll/export/metadata.h"
#include "tools/twinroll/export/staging.h"
#include "tools/twinroll/shared/commands.h"

#define KEEPING "To keep all of the update, leave out --dtype."

static const double SERIOUS_ERROR = 0.1; /* as a share of the update */

typedef struct {
    const char *run, *folder;
    const char *model, *dtype_name; /* NULL unless given */
    Dtype dtype;
    bool merges;
} ExportArgs;

static bool read_options(ExportArgs *options, const Args *args, Error *err) {
    *options = (ExportArgs){.dtype = DTYPE_F32,
                            .merges = args_option(args, "--merge"),
                            .dtype_name = args_option(args, "--dtype"),
                            .model = args_option(args, "--model")};
    if (args->n_operands != 2)
        return error_set(err, "export takes a run and a new folder; see --help");
    options->run = args->operands[0];
    options->folder = args->operands[1];
    if (!options->dtype_name) return true;
    return merge_parse_dtype(&options->dtype, options->dtype_name, err) ||
           error_wrap(err, "--dtype");
}

/* All weights have no other form than a whole model. */
static bool choose_form(ExportArgs *options, const SavedRun *saved, Error *err) {
    options->merges |= !saved->policy.adapter;
    return options->merges || !options->dtype_name ||
           error_set(err, "--dtype needs --merge: an adapter stays float32");
}

static void announce(const SavedRun *saved, const ExportArgs *options) {
    log_info("Exporting step %d of %s.", saved->step, options->run);
    best_warn_of_no_gain(settings_config(&saved->settings), saved->run_dir, saved->step);
    if (!saved->best_step || saved->best_step == saved->step) return;
    AUTO_FREE char *best =
        path_join(checkpoint_is_one(options->run) ? saved->run_dir : options->run, "best");
    log_info("Step %d was the first with the best validation. For that one, export %s.",
             saved->best_step, best);
}

static bool write_adapter(const char *folder, const Adapter *adapter, Error *err) {
    AUTO_FREE float *params = adapter_download(adapter, adapter->params);
    return peft_save(adapter, params, folder, err);
}

static void report_loss(const cJSON *manifest, const Merge *merge) {
    char *loss = manifest_describe_merge(manifest);
    log_info("%s", loss);
    free(loss);
    if (merge->dtype == DTYPE_F32) {
        log_info("Load it as float32: in 16 bits much of the update rounds away.");
        return;
    }
    const char *advice =
        merge->dtype == DTYPE_BF16 ? " --dtype float16 loses less at this size." : "";
    if (merge->error > SERIOUS_ERROR)
        log_warning("the merged model differs from the one that was trained. " KEEPING "%s",
                    advice);
    else
        log_info(KEEPING);
}

/* Returns an exit status, as do the next two. */
static int write_merged(const char *folder, cJSON *manifest, const SavedRun *saved,
                        const ExportArgs *options, Error *err) {
    Merge merge;
    bool has_adapter = saved->policy.adapter;
    if (has_adapter) log_info("Merging the adapter into %s.", saved->settings.engine.policy.model);
    if (!merge_write(&merge, policy_model(&saved->policy), options->dtype, folder, err))
        return merge.overflowed ? STATUS_BAD_INPUT : STATUS_FAILED;
    Drift drift;
    log_info("Scoring with the %s weights.",
             has_adapter ? "adapter and with the merged" : "trained and with the exported");
    if (!copy_licences(folder, saved, err) || !drift_measure(&drift, saved, folder, err))
        return STATUS_FAILED;
    manifest_add_merge(manifest, &merge, &drift);
    report_loss(manifest, &merge);
    return STATUS_DONE;
}

static int write_folder(const char *folder, cJSON *manifest, const SavedRun *saved,
                        const ExportArgs *options, Error *err) {
    if (!copy_tokenizer(folder, saved, err) || !copy_memory(folder, saved, err))
        return STATUS_FAILED;
    int status = options->merges ? write_merged(folder, manifest, saved, options, err)
                 : write_adapter(folder, saved->policy.adapter, err) ? STATUS_DONE
                                                                     : STATUS_FAILED;
    if (status != STATUS_DONE) return status;
    return metadata_write(folder, manifest, saved, err) ? STATUS_DONE : STATUS_FAILED;
}

static int export_run(Staging *staging, const SavedRun *saved, const ExportArgs *options,
                      Error *err) {
    announce(saved, options);
    AUTO_JSON cJSON *manifest = manifest_create(saved);
    secret_hide_keys(manifest, saved->settings.method.skills.reflector.api.key_env);
    int status = write_folder(staging->scratch, manifest, saved, options, err);
    if (status == STATUS_DONE && !staging_commit(staging, err)) status = STATUS_FAILED;
    if (status == STATUS_DONE && !options->merges)
        log_info("For an adapter, transformers stops and samples as the base model says. Give it "
                 "the export's generation_config.json, as README.md shows.");
    if (status == STATUS_DONE) log_info("Wrote %s.", options->folder);
    return status;
}

static int command_export(const Args *args) {
    ExportArgs options;
    Error err;
    if (!read_options(&options, args, &err)) return command_fail(STATUS_BAD_INPUT, &err);
    SavedRun saved;
    Staging staging = {0};
    int status = saved_run_open(&saved, options.run, options.model, &err) &&
                         choose_form(&options, &saved, &err) &&
                         staging_open(&staging, options.folder, &err)
                     ? export_run(&staging, &saved, &options, &err)
                     : STATUS_BAD_INPUT;
    staging_close(&staging);
    saved_run_close(&saved);
    return status == STATUS_DONE ? status : command_fail(status, &err);
}

const Command COMMAND_EXPORT = {
    .name = "export",
    .arguments = "RUN|CHECKPOINT DIR [--merge] [--dtype TYPE] [--model M]",
    .summary = "Writes a trained agent, with its tokenizer and memory, for transformers to load.",
    .options =
        (const Option[]){
            {"--merge", "Write a whole model in place of the adapter, and report its rounding.",
             NULL},
            {"--dtype TYPE",
             "Of a whole model: float32, or bfloat16 or float16, which lose updates.", NULL},
            {"--model M", "Where the run's base model is now, if it has moved.", NULL},
            {0}},
    .example = "runs/quickstart/best agent --merge",
    .run = command_export,
};
