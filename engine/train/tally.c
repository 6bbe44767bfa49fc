#include "engine/train/tally.h"

#include <stdio.h>

static void add_episode(Tally *tally, const Episode *episode) {
    if (episode->error) {
        tally->n_errors++;
        return;
    }
    tally->n_episodes++;
    tally->n_successes += episode->success;
    tally->reward += episode->reward;
    tally->n_scored += episode->has_score;
    tally->score += episode->score;
    tally->score_squares += episode->score * episode->score;
    tally->n_turns += episode->turns.n;
    for (size_t t = 0; t < episode->turns.n; t++) {
        const Turn *turn = &episode->turns.items[t];
        tally->n_invalid += !turn->valid;
        tally->n_cut_off += turn->sampled.cut_off;
        tally->n_shortened += turn->n_dropped > 0;
        tally->n_with_memory += turn->memory != NULL;
        tally->n_tokens += turn->prompt.n + turn->sampled.ids.n;
        tally->n_response_tokens += turn->sampled.ids.n;
    }
}

static bool rewards_differ(const Group *group) {
    const Episode *last = NULL;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        if (episode->error) continue;
        if (last && episode->reward != last->reward) return true;
        last = episode;
    }
    return false;
}

static cJSON *describe_error(const Group *group) {
    for (int e = 0; e < group->n_episodes; e++) {
        if (!group->episodes[e].error) continue;
        char *text = text_format("on %s: %s", group->task_id, group->episodes[e].error);
        cJSON *json = cJSON_CreateString(text);
        free(text);
        return json;
    }
    return cJSON_CreateNull();
}

static char *collect_first_error(Cluster *cluster, const Groups *groups) {
    cJSON *errors = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(errors, describe_error(&groups->items[g]));
    errors = cluster_collect_json(cluster, errors);
    const cJSON *error = errors->child;
    while (!cJSON_IsString(error)) error = error->next;
    char *first = alloc_string(error->valuestring);
    cJSON_Delete(errors);
    return first;
}

Tallies tallies_collect(Cluster *cluster, const Groups *groups) {
    GroupTally *own = NEW_ARRAY(GroupTally, groups->n);
    for (size_t g = 0; g < groups->n; g++) {
        own[g].rewards_differ = rewards_differ(&groups->items[g]);
        for (int e = 0; e < groups->items[g].n_episodes; e++) {
            const Episode *episode = &groups->items[g].episodes[e];
            add_episode(&own[g].arms[episode->arm], episode);
            if (episode->kind) snprintf(own[g].kind, KIND_BYTES, "%s", episode->kind);
        }
    }
    Tallies tallies = {0};
    tallies.groups = cluster_collect(cluster, own, groups->n, sizeof *own, &tallies.n_groups);
    if (tallies_sum(&tallies, BOTH_ARMS, NULL).n_errors)
        tallies.first_error = collect_first_error(cluster, groups);
    free(own);
    return tallies;
}

void tallies_free(Tallies *tallies) {
    free(tallies->groups);
    free(tallies->first_error);
    *tallies = (Tallies){0};
}

static void add_tally(Tally *sum, const Tally *part) {
    sum->n_episodes += part->n_episodes;
    sum->n_errors += part->n_errors;
    sum->n_successes += part->n_successes;
    sum->n_scored += part->n_scored;
    sum->n_turns += part->n_turns;
    sum->n_invalid += part->n_invalid;
    sum->n_cut_off += part->n_cut_off;
    sum->n_shortened += part->n_shortened;
    sum->n_with_memory += part->n_with_memory;
    sum->n_tokens += part->n_tokens;
    sum->n_response_tokens += part->n_response_tokens;
    sum->reward += part->reward;
    sum->score += part->score;
    sum->score_squares += part->score_squares;
}

Tally tallies_sum(const Tallies *tallies, int arm, const char *kind) {
    Tally sum = {0};
    for (size_t g = 0; g < tallies->n_groups; g++) {
        const GroupTally *group = &tallies->groups[g];
        if (kind && !text_equal(kind, group->kind)) continue;
        if (arm != ARM_SKILL) add_tally(&sum, &group->arms[ARM_BASELINE]);
        if (arm != ARM_BASELINE) add_tally(&sum, &group->arms[ARM_SKILL]);
    }
    return sum;
}
