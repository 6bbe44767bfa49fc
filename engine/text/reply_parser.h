/* reply_parser.h: a reply's text, as it grows, split into its thought, its words and its tool
 * calls. The parts are the same however the text is cut into pieces.
 *
 * A call is JSON or <function=NAME> inside <tool_call>, as Qwen writes it, or a reply that is bare
 * JSON, as Llama 3's is. What does not parse as one stays words. */
#ifndef TEXT_REPLY_PARSER_H
#define TEXT_REPLY_PARSER_H
#include "engine/base/json.h"

/* Set the first two. The next three only grow, and the rest is private. */
typedef struct {
    const cJSON *tools; /* borrowed; with NULL, nothing is a call */
    bool may_think;

    Text thought, content;
    cJSON *calls; /* each has a "name", and "arguments" as a string; NULL until the end */

    Text text;
    size_t n_taken;
    enum { PART_START, PART_THOUGHT, PART_ANSWER, PART_WORDS, PART_CALLS } part;
} ReplyParser;

void reply_parser_add(ReplyParser *parser, const char *piece, bool is_last);
void reply_parser_free(ReplyParser *parser);

#endif
