#include "engine/cluster/liveness.h"

void liveness_update(Liveness *liveness, Vitals vitals, double now) {
    if (vitals.n_beats != liveness->vitals.n_beats) liveness->advanced_at = now;
    liveness->heard_at = now;
    liveness->vitals = vitals;
}

bool liveness_check_each(const Liveness *ranks, const Link *links, int n_ranks, double now,
                         double timeout_s, Error *err) {
    for (int r = 0; r < n_ranks; r++) {
        const Liveness *rank = &ranks[r];
        if (now - (rank->vitals.is_waiting ? rank->heard_at : rank->advanced_at) <= timeout_s)
            continue;
        if (rank->is_cut_off)
            return error_set(err,
                             "rank %d on %s is cut off: the network or that node has been down "
                             "for %g s (cluster.timeout_s)",
                             r, links[r].host, timeout_s);
        bool is_silent = now - rank->heard_at > timeout_s / 2;
        return error_set(err, "rank %d on %s hangs: %s for %g s (cluster.timeout_s)", r,
                         links[r].host, is_silent ? "no answer" : "no progress", timeout_s);
    }
    return true;
}

bool liveness_check_all(const Liveness *ranks, int n_ranks, double now, double timeout_s,
                        Error *err) {
    for (int r = 0; r < n_ranks; r++)
        if (!ranks[r].vitals.is_waiting || now - ranks[r].advanced_at <= timeout_s ||
            now - ranks[r].heard_at > timeout_s / 2)
            return true;
    return error_set(err,
                     "all ranks have waited for each other for %g s (cluster.timeout_s): check the "
                     "network between them, on GPUs with NCCL_DEBUG=INFO",
                     timeout_s);
}
