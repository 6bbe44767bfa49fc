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
    int64_t settled_clock; /* later visits are new since buffers_settle */
} VisitedStates;

typedef struct {
    char *name;
    VEC(Tip) tips; /* the oldest first */
    StringMap folded_tips;
    VisitedStates states;
    bool is_touched;   /* by buffers_find_or_add, since buffers_settle */
    size_t n_new_tips; /* likewise since then */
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

/* Returns the state's index. */
size_t states_visit(VisitedStates *states, const char *text, int64_t n_visits);

enum { TIPS_FILE_VERSION = 1 };
/* Only a file of tips has it. */
#define TIPS_MEMBER "tip_buffers"

/* Adds its members to `object`. */
void tip_to_json(cJSON *object, const Tip *tip);
/* For the caller to delete. */
cJSON *buffers_to_json(const TipBuffers *buffers);
/* Ends a step: in each buffer, drops the oldest tips and the longest unvisited states, and sorts
 * the states by their last visits. Adds the tips that went to *n_dropped. Returns what has changed
 * since the last call or the loading, as json_changes.h has it, for the caller to delete. */
cJSON *buffers_settle(TipBuffers *buffers, size_t *n_dropped, size_t max_tips, size_t max_states);
/* Replaces the buffers, or on failure leaves them as they were. */
bool buffers_from_json(TipBuffers *buffers, const cJSON *json, Error *err);

#endif
