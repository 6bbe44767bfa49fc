/* tokenize.c: `twinroll tokenize`. */
#include "tools/twinroll/shared/offline_batch.h"

static int command_tokenize(const Args *args) {
    AUTO(offline_close) OfflineBatch batch;
    offline_init(&batch);
    Error err;
    if (!offline_open(&batch, args, &err) || !offline_tokenize(&batch, &err))
        return command_fail(STATUS_BAD_INPUT, &err);
    for (size_t i = 0; i < batch.lines.n; i++)
        if (!offline_print("ids", json_from_ids(&batch.lines.items[i].ids), NULL, NULL, &err))
            return command_fail(STATUS_FAILED, &err);
    return STATUS_DONE;
}

static const Option OPTIONS[] = {
    OFFLINE_MODEL_OPTION,
    OFFLINE_CHAT_OPTIONS,
    {0},
};

const Command COMMAND_TOKENIZE = {
    .name = "tokenize",
    .arguments = "--model M [OPTION...]",
    .summary = "Reads JSON Lines of {\"text\"} or {\"messages\"}, and writes {\"ids\"}.",
    .options = OPTIONS,
    .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct <texts.jsonl",
    .run = command_tokenize,
};
