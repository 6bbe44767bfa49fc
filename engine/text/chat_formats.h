/* chat_formats.h: the templates that chat.format names, for a model whose own is missing or
 * unusable. Each writes plain conversations as its family's published template does. */
#ifndef TEXT_CHAT_FORMATS_H
#define TEXT_CHAT_FORMATS_H

typedef enum {
    CHAT_AUTO, /* the model's own template */
    CHAT_CHATML,
    CHAT_SMOLLM2,
    CHAT_QWEN2,
    CHAT_QWEN3,
    CHAT_LLAMA3,
    CHAT_LLAMA3_1
} ChatFormatId;

typedef struct {
    const char *source;
    const char *const *tokens; /* the added tokens that it needs, up to a NULL */
} ChatFormat;

/* Both by ChatFormatId. The names end with a NULL. */
extern const char *const CHAT_FORMAT_NAMES[];
extern const ChatFormat CHAT_FORMATS[];

#endif
