/* buffers.h: what EMPO² remembers of each task or kind of task, tips and visited states, and its
 * file (docs/tips.md). Other modules read the structs freely, and may give keys their vectors. */
#ifndef SKILLBANK_EMPO2_BUFFERS_H
#define SKILLBANK_EMPO2_BUFFERS_H
#include "engine/base/json.h"
#include "engine/base/string_map.h"
#include "skillbank/retrieval/embedding.h"

typedef struct {
    int64_t id;
    char *text;
    RetrievalKey key;
    double score; /* of its episode */
    int64_t created_at_step;
} Tip;

typedef struct {
    RetrievalKey key;
    int64_t n_visits;
    int64_t last_visit; /* in the order of the buffer's visits; not stored */
} VisitedState;

/* All zeros is empty. */
typedef struct {
    VEC(VisitedState) items;
    StringMap by_text;
    int64_t clock;
} VisitedStates;

typedef struct {
    char *name;
    VEC(Tip) tips; /* the oldest first */
    StringMap folded_tips;
    VisitedStates states;
} TipBuffer;

/* All zeros is empty. */
typedef struct {
    VEC(TipBuffer) items;
    StringMap by_name;
    int64_t last_id;
} TipBuffers;

/* A new string: its id as the episode log has it. */
char *tip_name(const Tip *tip);

/* NULL if there is none. Both pointers hold until a buffer is added. */
TipBuffer *buffers_find(const TipBuffers *buffers, const char *name);
TipBuffer *buffers_find_or_add(TipBuffers *buffers, const char *name);
size_t buffers_count_tips(const TipBuffers *buffers);
void buffers_free(TipBuffers *buffers);

/* Takes over the tip. Returns false, having added nothing, if the buffer has its text, ignoring
 * case and whitespace. */
bool buffer_add_tip(TipBuffer *buffer, Tip tip);
/* Drops the oldest tips and the longest unvisited states, and sorts the states by their last
 * visits. Returns how many tips went. */
size_t buffer_trim(TipBuffer *buffer, size_t max_tips, size_t max_states);

/* Returns the state's index. */
size_t states_visit(VisitedStates *states, const char *text, int64_t n_visits);

enum { TIPS_FILE_VERSION = 1 };
/* Only a file of tips has it. */
#define TIPS_MEMBER "tip_buffers"

/* Adds its members to `object`. */
void tip_to_json(cJSON *object, const Tip *tip);
/* For the caller to delete. */
cJSON *buffers_to_json(const TipBuffers *buffers);
/* Replaces the buffers, or on failure leaves them as they were. */
bool buffers_from_json(TipBuffers *buffers, const cJSON *json, Error *err);

#endif
