/* model_runner.h: runs the batches that the Scheduler forms: the forward pass over paged keys and
 * values, the head, and sampling. It knows tokens and pages, and nothing of requests.
 *
 * A launch does not wait. One batch may be launched behind another that is still pending, and take
 * that one's samples as its inputs without the host having seen them. */
#ifndef INFERENCE_MODEL_RUNNER_H
#define INFERENCE_MODEL_RUNNER_H
#include "engine/model/pass.h"

typedef struct {
    int batch_tokens;
    int max_sequences; /* running at once; more wait their turn */
    int n_pages;       /* of the KV cache; at least the decoder's n_positions */
    int n_slots;       /* of recurrent state, if the decoder has any; see state_cache.h */
    int rank;          /* of the adapter, or 0 */
} SchedulerSizes;

PassSizes model_runner_pass_sizes(const SchedulerSizes *sizes);

typedef struct ModelRunner ModelRunner;

/* Takes its device memory, the KV pages included, from `arena`. It samples ids below `n_vocab`. */
ModelRunner *model_runner_create(Arena *arena, const Decoder *decoder, int n_vocab,
                                 const SchedulerSizes *sizes);
void model_runner_destroy(ModelRunner *runner);

/* Forming a batch. What these are given is borrowed until the launch. */

/* How many more tokens fit. */
int model_runner_room(const ModelRunner *runner);

/* A sequence's part of a batch: the tokens of its last `n_tokens` pages. */
typedef struct {
    const Ids *ids, *pages;
    int n_tokens;
    int n_stored; /* the last so many fill their pages; the others' are filled already */
    /* The slots that its recurrent state comes from and goes to, or NO_SLOT. */
    int32_t from, to;
} SequenceRun;

/* A sequence may attend to pages that another fills in the same batch. */
void model_runner_add_tokens(ModelRunner *runner, SequenceRun run);
/* The recurrent state after the token of `page`, which is in the batch, also goes to `slot`. */
void model_runner_add_snapshot(ModelRunner *runner, int32_t page, int32_t slot);
bool model_runner_has_page(const ModelRunner *runner, int32_t page);
/* Whether one more draw from `allowed` can record its teacher. A batch's first always can. */
bool model_runner_has_teacher_room(const ModelRunner *runner, const Ids *allowed);
/* Asks for the token after that of `page`, which is in the batch, from among `allowed`, or from the
 * whole vocabulary if that is empty. `draw.row` is ignored. Returns the draw's index. */
int32_t model_runner_add_draw(ModelRunner *runner, int32_t page, const Ids *allowed, Draw draw,
                              bool records_teacher);
/* An id that stands, in the batch being formed, for the token of a draw of the batch that is due.
 */
int32_t model_runner_placeholder(const ModelRunner *runner, int32_t draw);

/* Running it. A collection follows each launch. */

/* Starts the batch, which may be empty, and returns how many tokens it has. */
int model_runner_launch(ModelRunner *runner, Model model);
/* Waits for the batch that is due, if there is one. The one launched after it then becomes due. So
 * after a launch, the first call yields the batch before, and a second that batch itself. */
bool model_runner_collect(ModelRunner *runner, Error *err);
/* Of a draw of the batch just collected. */
Sample model_runner_sample(const ModelRunner *runner, int32_t draw);
/* Likewise: the distribution that it was drawn from, as Device.top_logprobs lists it. *n_listed is
 * 0 if it recorded no teacher. It lasts until the next launch. */
const Sample *model_runner_teacher(const ModelRunner *runner, int32_t draw, size_t *n_listed);
/* Abandons the pending batches. */
void model_runner_drop_pending(ModelRunner *runner);

#endif
