#include "engine/train/tally.h"

#include <math.h>
#include <stdio.h>

static void add_value(Sums *sums, double value) {
    sums->sum += value;
    sums->squares += value * value;
}

static void add_episode(Tally *tally, const Episode *episode, const Verdicts *verdicts) {
    tally->n_episodes++;
    tally->n_successes += episode->success;
    tally->n_errors += episode->error != NULL;
    tally->n_forfeits += episode->forfeit;
    add_value(&tally->reward,
              episode->error ? fmin(episode->reward, verdicts->lowest_reward) : episode->reward);
    add_value(&tally->score, episode->error || !episode->has_score
                                 ? fmin(episode->score, verdicts->lowest_score)
                                 : episode->score);
    tally->n_turns += episode->turns.n;
    for (size_t t = 0; t < episode->turns.n; t++) {
        const Turn *turn = &episode->turns.items[t];
        tally->n_invalid += !turn->valid;
        tally->n_inadmissible += turn->inadmissible;
        tally->n_with_actions += turn->actions.n > 0;
        tally->n_with_info += turn->info != NULL;
        tally->n_cut_off += turn->sampled.cut_off;
        tally->n_shortened += turn->n_dropped > 0;
        tally->n_with_memory += turn->memory != NULL;
        if (!episode_counts(episode)) continue;
        tally->n_tokens += turn->prompt.n + turn->sampled.ids.n;
        tally->n_response_tokens += turn->sampled.ids.n;
    }
}

/* A forfeit ranks below any episode that finished. */
static bool rewards_differ(const Group *group) {
    const Episode *last = NULL;
    bool has_forfeit = false;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        has_forfeit |= episode->forfeit;
        if (episode->error) continue;
        if (last && episode->reward != last->reward) return true;
        last = episode;
    }
    return last && has_forfeit;
}

static bool starts_differ(const Group *group) {
    const Episode *last = NULL;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        if (episode->turns.n == 0) continue;
        if (last &&
            !(text_equal(episode->task, last->task) &&
              text_equal(episode->turns.items->observation, last->turns.items->observation)))
            return true;
        last = episode;
    }
    return false;
}

/* `totals` has [sum, count] for each name, and takes no more names than a chart could show. */
static void add_info(cJSON *totals, const char *name, double sum, double count) {
    cJSON *total = cJSON_GetObjectItemCaseSensitive(totals, name);
    if (total) {
        cJSON_SetNumberHelper(total->child, total->child->valuedouble + sum);
        cJSON_SetNumberHelper(total->child->next, total->child->next->valuedouble + count);
    } else if (cJSON_GetArraySize(totals) < MAX_INFO_NAMES) {
        cJSON_AddItemToObject(totals, name, cJSON_CreateDoubleArray((double[]){sum, count}, 2));
    }
}

static cJSON *total_info(const Group *group) {
    cJSON *totals = cJSON_CreateObject();
    const cJSON *member = NULL;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++)
        for (size_t t = 0; t < episode->turns.n; t++)
            cJSON_ArrayForEach (member, episode->turns.items[t].info)
                add_info(totals, member->string, member->valuedouble, 1);
    return totals;
}

static cJSON *collect_info(Cluster *cluster, const Groups *groups) {
    cJSON *of_groups = cJSON_CreateArray(), *totals = cJSON_CreateObject();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(of_groups, total_info(&groups->items[g]));
    of_groups = cluster_collect_json(cluster, of_groups);
    const cJSON *of_group = NULL, *total = NULL;
    cJSON_ArrayForEach (of_group, of_groups)
        cJSON_ArrayForEach (total, of_group)
            add_info(totals, total->string, total->child->valuedouble,
                     total->child->next->valuedouble);
    cJSON *means = cJSON_CreateObject();
    cJSON_ArrayForEach (total, totals)
        cJSON_AddNumberToObject(means, total->string,
                                total->child->valuedouble / total->child->next->valuedouble);
    cJSON_Delete(totals);
    cJSON_Delete(of_groups);
    return means;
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

Tallies tallies_collect(Cluster *cluster, Groups *groups, Habits *habits) {
    Tallies tallies = {.verdicts = verdicts_settle(cluster, groups, habits)};
    GroupTally *own = NEW_ARRAY(GroupTally, groups->n);
    for (size_t g = 0; g < groups->n; g++) {
        own[g].rewards_differ = rewards_differ(&groups->items[g]);
        own[g].starts_differ = starts_differ(&groups->items[g]);
        for (int e = 0; e < groups->items[g].n_episodes; e++) {
            const Episode *episode = &groups->items[g].episodes[e];
            add_episode(&own[g].arms[episode->arm], episode, &tallies.verdicts);
            if (episode->kind) snprintf(own[g].kind, KIND_BYTES, "%s", episode->kind);
        }
    }
    tallies.groups = cluster_collect(cluster, own, groups->n, sizeof *own, &tallies.n_groups);
    Tally all = tallies_sum(&tallies, BOTH_ARMS, NULL);
    if (all.n_errors) tallies.first_error = collect_first_error(cluster, groups);
    if (all.n_with_info) tallies.info = collect_info(cluster, groups);
    free(own);
    return tallies;
}

void tallies_free(Tallies *tallies) {
    free(tallies->groups);
    free(tallies->first_error);
    cJSON_Delete(tallies->info);
    *tallies = (Tallies){0};
}

static void add_tally(Tally *sum, const Tally *part) {
    sum->n_episodes += part->n_episodes;
    sum->n_errors += part->n_errors;
    sum->n_successes += part->n_successes;
    sum->n_forfeits += part->n_forfeits;
    sum->n_turns += part->n_turns;
    sum->n_invalid += part->n_invalid;
    sum->n_inadmissible += part->n_inadmissible;
    sum->n_with_actions += part->n_with_actions;
    sum->n_with_info += part->n_with_info;
    sum->n_cut_off += part->n_cut_off;
    sum->n_shortened += part->n_shortened;
    sum->n_with_memory += part->n_with_memory;
    sum->n_tokens += part->n_tokens;
    sum->n_response_tokens += part->n_response_tokens;
    sum->reward.sum += part->reward.sum;
    sum->reward.squares += part->reward.squares;
    sum->score.sum += part->score.sum;
    sum->score.squares += part->score.squares;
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
