/* advantages.cu: baselines, credits and advantages, as Outcomes defines them. A warp takes a group,
 * and its lanes take the episodes in turn. */
#include "kernels/cuda/threads.cuh"

constexpr double STD_EPS = 1e-6;

/* Of this block's group. */
static __device__ int count_episodes(const Outcomes &outcomes) {
    return outcomes.starts[blockIdx.x + 1] - outcomes.starts[blockIdx.x];
}

static __device__ GroupCredit credit_group(const Outcome *episodes, int n_episodes) {
    int n_baseline = 0, n_skill = 0;
    double baseline_wins = 0.0, skill_wins = 0.0;
    for (int i = threadIdx.x; i < n_episodes; i += WARP_LANES) {
        Outcome episode = episodes[i];
        if (episode.failed) continue;
        n_skill += episode.skill_arm;
        n_baseline += !episode.skill_arm;
        skill_wins += episode.skill_arm ? episode.success : 0.0;
        baseline_wins += episode.skill_arm ? 0.0 : episode.success;
    }
    n_baseline = over_lanes<Sum>(n_baseline);
    n_skill = over_lanes<Sum>(n_skill);
    if (n_baseline == 0 || n_skill == 0) return {0.0, 0.0, false};
    double baseline = over_lanes<Sum>(baseline_wins) / n_baseline;
    return {baseline, over_lanes<Sum>(skill_wins) / n_skill - baseline, true};
}

static __device__ double credit_episode(const Outcome &episode, const GroupCredit &group) {
    bool credited = group.paired && episode.skill_arm && !episode.failed;
    return credited ? episode.success - group.baseline : 0.0;
}

/* Calls visit(score, first_turn, n_turns, forfeit) for each score of this lane's episodes. A
 * forfeit's is at most `cap`, or 0 if that is infinite. */
template <typename Visit>
static __device__ __forceinline__ void
visit_scores(const Outcomes &outcomes, const Outcome *episodes, const GroupCredit &group,
             double cap, Visit visit) {
    for (int i = threadIdx.x, n = count_episodes(outcomes); i < n; i += WARP_LANES) {
        Outcome episode = episodes[i];
        if (episode.failed) continue;
        auto offer = [&](double score, int first_turn, int n_turns) {
            visit(!episode.forfeit ? score
                  : cap < INFINITY ? Least::of(score, cap)
                                   : 0.0,
                  first_turn, n_turns, episode.forfeit);
        };
        double reward = episode.reward + outcomes.credit_weight * credit_episode(episode, group);
        int n_invalid = 0;
        for (int turn = episode.first_turn; turn < episode.first_turn + episode.n_turns; turn++) {
            bool invalid = outcomes.turn_invalid[turn];
            n_invalid += invalid;
            if (outcomes.per_turn) offer(invalid ? reward - outcomes.penalty : reward, turn, 1);
        }
        if (outcomes.per_turn) continue;
        double share = n_invalid ? static_cast<double>(n_invalid) / episode.n_turns : 0.0;
        offer(reward - outcomes.penalty * share, episode.first_turn, episode.n_turns);
    }
}

static __device__ void fill_turns(float *turn_advantages, int first, int count, double advantage) {
    for (int i = 0; i < count; i++) turn_advantages[first + i] = static_cast<float>(advantage);
}

static __device__ void standardise(float *turn_advantages, const Outcomes &outcomes,
                                   const Outcome *episodes, const GroupCredit &group) {
    double finished = INFINITY;
    visit_scores(outcomes, episodes, group, INFINITY, [&](double score, int, int, bool forfeit) {
        if (!forfeit) finished = Least::of(finished, score);
    });
    double cap = over_lanes<Least>(finished) - outcomes.penalty;

    int count = 0;
    double sum = 0.0, lowest = INFINITY, highest = -INFINITY, squares = 0.0;
    visit_scores(outcomes, episodes, group, cap, [&](double score, int, int, bool) {
        count++;
        sum += score;
        lowest = Least::of(lowest, score);
        highest = Greatest::of(highest, score);
    });
    count = over_lanes<Sum>(count);
    double mean = over_lanes<Sum>(sum) / count;
    bool varied = over_lanes<Least>(lowest) < over_lanes<Greatest>(highest);

    visit_scores(outcomes, episodes, group, cap,
                 [&](double score, int, int, bool) { squares += (score - mean) * (score - mean); });
    double spread =
        outcomes.unscaled ? 1.0 : sqrt(over_lanes<Sum>(squares) / (count - 1)) + STD_EPS;
    visit_scores(outcomes, episodes, group, cap,
                 [&](double score, int first_turn, int n_turns, bool) {
                     fill_turns(turn_advantages, first_turn, n_turns,
                                varied ? (score - mean) / spread : 0.0);
                 });
}

static __global__ void advantages_kernel(GroupCredit *groups, EpisodeCredit *credits,
                                         float *turn_advantages, Outcomes outcomes) {
    int first = outcomes.starts[blockIdx.x];
    const Outcome *episodes = outcomes.episodes + first;
    GroupCredit group = credit_group(episodes, count_episodes(outcomes));
    if (threadIdx.x == 0) groups[blockIdx.x] = group;
    for (int i = threadIdx.x, n = count_episodes(outcomes); i < n; i += WARP_LANES) {
        Outcome episode = episodes[i];
        double credit = credit_episode(episode, group);
        credits[first + i] = {credit, outcomes.credit_weight * credit};
        if (episode.failed) fill_turns(turn_advantages, episode.first_turn, episode.n_turns, 0.0);
    }
    standardise(turn_advantages, outcomes, episodes, group);
}

static void advantages(Device *device, GroupCredit *groups, EpisodeCredit *episodes,
                       float *turn_advantages, const Outcomes *outcomes) {
    CUDA_RUN(cuda_of(device), advantages_kernel, outcomes->n_groups, WARP_LANES, 0, groups,
             episodes, turn_advantages, *outcomes);
}

void cuda_install_advantages(Device *device) { device->advantages = advantages; }
