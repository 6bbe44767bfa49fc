#include "engine/model/vocabulary.h"

#include "engine/model/formats/hub.h"

bool vocabulary_open(Vocabulary *vocabulary, const char *model, Error *err) {
    hub_download(model);
    *vocabulary = (Vocabulary){.folder = hub_locate(model, err)};
    return vocabulary->folder && tokenizer_load(&vocabulary->tokenizer, vocabulary->folder, err) &&
           chat_read_stop_ids(&vocabulary->stop_ids, vocabulary->folder, vocabulary->tokenizer,
                              err);
}

bool vocabulary_open_chat(Vocabulary *vocabulary, const char *adapter_folder,
                          const ChatOptions *options, Error *err) {
    const Ids *stops = &vocabulary->stop_ids;
    ChatSource source = {vocabulary->folder, adapter_folder, vocabulary->tokenizer,
                         stops->n ? stops->items[0] : -1};
    if (!chat_load(&vocabulary->chat, &source, options, err)) return false;
    vocabulary->opens_thought = chat_opens_thought(vocabulary->chat);
    VEC_PUSH(&vocabulary->stop_ids, chat_end_of_turn(vocabulary->chat));
    return true;
}

void vocabulary_close(Vocabulary *vocabulary) {
    VEC_FREE(&vocabulary->stop_ids);
    chat_destroy(vocabulary->chat);
    tokenizer_destroy(vocabulary->tokenizer);
    free(vocabulary->folder);
    *vocabulary = (Vocabulary){0};
}

bool vocabulary_is_stop(const Vocabulary *vocabulary, int32_t id) {
    for (size_t i = 0; i < vocabulary->stop_ids.n; i++)
        if (vocabulary->stop_ids.items[i] == id) return true;
    return false;
}

bool vocabulary_check_rows(const Tokenizer *tokenizer, int n_rows, const char *model, Error *err) {
    return tokenizer_size(tokenizer) <= n_rows ||
           error_set(err, "%s: the tokenizer has %d ids, but vocab_size is only %d", model,
                     tokenizer_size(tokenizer), n_rows);
}
