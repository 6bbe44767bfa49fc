/* vocabulary.h: the text side of a language model: its tokenizer, chat template and stop tokens. */
#ifndef MODEL_VOCABULARY_H
#define MODEL_VOCABULARY_H
#include "engine/text/chat.h"

/* All zeros is closed. */
typedef struct {
    char *folder;
    Tokenizer *tokenizer;
    Chat *chat;         /* NULL until vocabulary_open_chat */
    Ids stop_ids;       /* each ends a response */
    bool opens_thought; /* the chat template's generation prompt does */
} Vocabulary;

/* `model` is a folder or a hub name. The caller closes the vocabulary, also after a failure. */
bool vocabulary_open(Vocabulary *vocabulary, const char *model, Error *err);
/* Loads the chat template, whose end of turn then also ends a response. `adapter_folder` may be
 * empty. */
bool vocabulary_open_chat(Vocabulary *vocabulary, const char *adapter_folder,
                          const ChatOptions *options, Error *err);
void vocabulary_close(Vocabulary *vocabulary);

bool vocabulary_is_stop(const Vocabulary *vocabulary, int32_t id);

/* Fails if the tokenizer has ids beyond the `n_rows` of a model's embedding table. */
bool vocabulary_check_rows(const Tokenizer *tokenizer, int n_rows, const char *model, Error *err);

#endif
