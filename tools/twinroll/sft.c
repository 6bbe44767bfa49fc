/* sft.c: `twinroll sft`. */
#include "engine/train/sft.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/training.h"

static int train(const Launch *launch, const Settings *settings, SftDataset *dataset) {
    RunMode mode = dataset->n_episodes ? MODE_SFT_EPISODES : MODE_SFT_CHATS;
    AUTO(runtime_close) Runtime runtime = {0};
    Sft sft;
    Error err;
    bool ok = runtime_open(&runtime, settings, launch->cluster, mode, &err) &&
              sft_prepare(&sft, &runtime.context, dataset, &err);
    return ok ? training_run(launch, &runtime, &sft.algorithm)
              : launch_fail(launch, STATUS_BAD_INPUT, &err);
}

static int command_sft(const Args *args) {
    AUTO(settings_free) Settings settings;
    SftDataset dataset = {0};
    Launch launch = {0};
    Error err;
    bool ok = training_read_settings(&settings, args, &err) &&
              sft_dataset_read(&dataset, &settings.engine.sft, &err) &&
              sft_adapt_settings(settings_config(&settings), &settings.engine.sft, &dataset, &err);
    int status = ok ? launch_open(&launch, &settings, true) : command_fail(STATUS_BAD_INPUT, &err);
    if (status == STATUS_DONE) status = train(&launch, &settings, &dataset);
    status = launch_close(&launch, status);
    sft_dataset_free(&dataset);
    return status;
}

const Command COMMAND_SFT = {
    .name = "sft",
    .arguments = "CONFIG sft.data=PATH [key=value...]",
    .summary = "Trains on episodes or chats, as a warm start for train.",
    .example = "configs/alfworld-warm-start.json env.data=DATA sft.data=expert.jsonl",
    .run = command_sft,
};
