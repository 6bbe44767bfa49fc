/* retrieval.h: finds the skills for a query, first by similarity and then by utility and a UCB
 * bonus. */
#ifndef SKILLBANK_D2SKILL_RETRIEVAL_H
#define SKILLBANK_D2SKILL_RETRIEVAL_H
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/d2skill.h"
#include "skillbank/retrieval/embedding.h"

/* That a skill was retrieved, or else the rule that cut it. They are in order of how near it came.
 */
typedef enum {
    MATCH_RETRIEVED,
    MATCH_TOP_K,
    MATCH_CANDIDATES,
    MATCH_THRESHOLD,
    MATCH_TOPIC,    /* the task's topic is another */
    MATCH_ONLY_FOR, /* it is for another task */
} MatchStatus;

typedef struct {
    size_t index; /* in the pool */
    double cosine, ucb_score, score;
    MatchStatus status;
} SkillMatch;

typedef struct {
    PoolKind pool;
    RetrievalKey key;
    RetrievalKey
        kind; /* of task, which helps to choose a topic in the task pool; its text may be NULL */
    const char *task_id; /* borrowed; or NULL */
    bool any_topic;      /* in the task pool, not only the nearest */
    Strings ids;         /* set by retrieval: what was found, the best first */
    double best_cosine;  /* likewise: the nearest key's, kept or not; -1 in an empty pool */
    /* If set, retrieval also lists every skill of the pool: the candidates by their rank, and then
     * the rest by status and nearness. That takes every cosine. */
    bool explains;
    VEC(SkillMatch) explanation;
} SkillQuery;

/* Owns its queries. */
typedef VEC(SkillQuery) SkillQueries;

/* Adds the query of a turn: by the task in the task pool, or else by the task and observation. */
void queries_add(SkillQueries *queries, PoolKind pool, const Episode *episode, size_t turn);
void queries_free(SkillQueries *queries);

/* By skills.pools. A pool that is off stays empty, so nothing else needs to know of it. */
bool pool_is_on(const SkillOptions *options, PoolKind kind);
void bank_empty_unused_pools(Bank *bank, const SkillOptions *options);

/* Alpha, in a score; the UCB score has the rest. */
double retrieval_similarity_weight(const SkillOptions *options);

/* Answers the queries, with one batch of embeddings for them and for keys that have none yet.
 * A query of an empty pool is not embedded. No skill changes. */
bool retrieval_answer(SkillQueries *queries, Bank *bank, EmbeddingCache *cache,
                      const SkillOptions *options, Error *err);

#endif
