/* empo2.h: EMPO² (arXiv 2602.23008) as a Memory, and its options. docs/tips.md gives the method. */
#ifndef SKILLBANK_EMPO2_EMPO2_H
#define SKILLBANK_EMPO2_EMPO2_H
#include "engine/config/config.h"

typedef enum { BUFFER_PER_KIND, BUFFER_PER_TASK } BufferScope;

typedef struct {
    double share;
    BufferScope buffer;
    int capacity;
    double min_similarity;
    int top_k, max_tokens;
    double temperature, novelty_weight, novelty_similarity;
    int novelty_capacity;
} TipOptions;

extern const ConfigRow TIP_ROWS[];
extern const struct MemoryKind EMPO2_MEMORY;

#endif
