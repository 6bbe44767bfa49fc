#include "engine/trajectory/trajectory.h"

#include <assert.h>

void response_add(Response *response, int32_t token, float logprob, int32_t policy_version,
                  const int32_t *allowed, size_t n_allowed) {
    VEC_PUSH(&response->ids, token);
    VEC_PUSH(&response->logprobs, logprob);
    VEC_PUSH(&response->versions, policy_version);
    ids_append(&response->allowed, allowed, n_allowed);
    VEC_PUSH(&response->allowed_ends, (int32_t)response->allowed.n);
}

const int32_t *response_allowed(const Response *response, size_t i, size_t *n_allowed) {
    int32_t first = i ? response->allowed_ends.items[i - 1] : 0;
    *n_allowed = (size_t)(response->allowed_ends.items[i] - first);
    return *n_allowed ? response->allowed.items + first : NULL;
}

bool response_is_forced(const Response *response, size_t i) {
    size_t n_allowed = 0;
    response_allowed(response, i, &n_allowed);
    return n_allowed == 1;
}

void response_add_teacher(Response *response, size_t i, TeacherToken listed) {
    Ids *ends = &response->teacher_ends;
    while (ends->n <= i) VEC_PUSH(ends, (int32_t)response->teacher.n);
    assert(ends->n == i + 1);
    VEC_PUSH(&response->teacher, listed);
    ends->items[i]++;
}

const TeacherToken *response_teacher(const Response *response, size_t i, size_t *n_listed) {
    *n_listed = 0;
    if (i >= response->teacher_ends.n) return NULL;
    int32_t first = i ? response->teacher_ends.items[i - 1] : 0;
    *n_listed = (size_t)(response->teacher_ends.items[i] - first);
    return response->teacher.items + first;
}

void response_free(Response *response) {
    VEC_FREE(&response->ids);
    VEC_FREE(&response->logprobs);
    VEC_FREE(&response->versions);
    VEC_FREE(&response->allowed);
    VEC_FREE(&response->allowed_ends);
    VEC_FREE(&response->teacher);
    VEC_FREE(&response->teacher_ends);
}

void trajectory_groups_free(TrajectoryGroups *groups) {
    for (TrajectoryGroup *group = groups->items; group < groups->items + groups->n; group++) {
        for (size_t i = 0; i < group->trajectories.n + group->twins.n; i++)
            VEC_FREE(&trajectory_group_at(group, i)->calls);
        VEC_FREE(&group->trajectories);
        VEC_FREE(&group->twins);
    }
    VEC_FREE(groups);
}
