#include "engine/learn/state_graph.h"

#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "engine/learn/moments.h"

/* Both are relative to the largest value. The iteration stops at changes of the first, and so
 * scores that differ by less than the second are equal. */
static const double TOLERANCE = 1e-14, EQUAL = 1e-9;

#define SINK SIZE_MAX

typedef struct {
    ModelCall *call;
    size_t node, edge, next;
    double reward;
} Visit;

typedef struct {
    double value;
    size_t n_edges;
    Moments scores;
} Node;

typedef struct {
    double value;
    size_t node, n_visits;
} Edge;

typedef struct {
    StringMap node_numbers, edge_numbers;
    VEC(Node) nodes;
    VEC(Edge) edges;
    VEC(Visit) visits; /* trajectory by trajectory, in order */
    double largest;    /* magnitude of an edge's value */
} StateGraph;

static void graph_free(StateGraph *graph) {
    string_map_free(&graph->node_numbers);
    string_map_free(&graph->edge_numbers);
    VEC_FREE(&graph->nodes);
    VEC_FREE(&graph->edges);
    VEC_FREE(&graph->visits);
}

static size_t number_of(StringMap *numbers, uint64_t key) {
    return string_map_number(numbers, (const char *)&key, sizeof key);
}

static void add_visit(StateGraph *graph, ModelCall *call) {
    size_t node = number_of(&graph->node_numbers, call->state);
    if (node == graph->nodes.n) VEC_PUSH(&graph->nodes, (Node){0});
    size_t edge = number_of(&graph->edge_numbers, rng_derive_text(call->state, call->action));
    if (edge == graph->edges.n) {
        VEC_PUSH(&graph->edges, (Edge){.node = node});
        graph->nodes.items[node].n_edges++;
    }
    graph->edges.items[edge].n_visits++;
    VEC_PUSH(&graph->visits, (Visit){call, node, edge, SINK, call->reward});
}

static bool is_in_graph(const Trajectory *trajectory) {
    return !trajectory->failed && trajectory->shortfall == 0;
}

/* The last call also earns the intrinsic reward, and pays what brings a forfeit's return down to
 * the cap. */
static void add_trajectory(StateGraph *graph, Trajectory *trajectory, double forfeit_cap) {
    if (!is_in_graph(trajectory) || trajectory->calls.n == 0) return;
    for (size_t c = 0; c < trajectory->calls.n; c++) {
        add_visit(graph, &trajectory->calls.items[c]);
        Visit *visit = &VEC_LAST(&graph->visits);
        if (c) visit[-1].next = visit->node;
    }
    Visit *last = &VEC_LAST(&graph->visits);
    last->reward += trajectory->intrinsic;
    if (trajectory->forfeit)
        last->reward += fmin(0, forfeit_cap - trajectory->reward - trajectory->intrinsic);
}

/* A group of forfeits alone gives no graph, since the shortest would seem the cheapest. */
static void add_rollouts(StateGraph *graph, TrajectoryGroup *group, double penalty) {
    double lowest = INFINITY;
    for (size_t i = 0; i < group->trajectories.n + group->twins.n; i++) {
        const Trajectory *trajectory = trajectory_group_at(group, i);
        if (is_in_graph(trajectory) && !trajectory->forfeit)
            lowest = fmin(lowest, trajectory->reward + trajectory->intrinsic);
    }
    for (size_t i = 0; isfinite(lowest) && i < group->trajectories.n + group->twins.n; i++)
        add_trajectory(graph, trajectory_group_at(group, i), lowest - penalty);
}

/* One step of value iteration. Returns the largest change of a node's value. */
static double sweep(StateGraph *graph, double gamma) {
    Node *nodes = graph->nodes.items;
    Edge *edges = graph->edges.items;
    for (size_t e = 0; e < graph->edges.n; e++) edges[e].value = 0;
    for (const Visit *visit = graph->visits.items; visit < graph->visits.items + graph->visits.n;
         visit++)
        edges[visit->edge].value +=
            visit->reward + (visit->next == SINK ? 0 : gamma * nodes[visit->next].value);
    AUTO_FREE double *sums = NEW_ARRAY(double, graph->nodes.n);
    graph->largest = 0;
    for (Edge *edge = edges; edge < edges + graph->edges.n; edge++) {
        edge->value /= (double)edge->n_visits;
        sums[edge->node] += edge->value;
        graph->largest = fmax(graph->largest, fabs(edge->value));
    }
    double change = 0;
    for (size_t n = 0; n < graph->nodes.n; n++) {
        double value = sums[n] / (double)nodes[n].n_edges;
        change = fmax(change, fabs(value - nodes[n].value));
        nodes[n].value = value;
    }
    return change;
}

static double score_of(const StateGraph *graph, const Visit *visit, double penalty) {
    return graph->edges.items[visit->edge].value - (visit->call->invalid ? penalty : 0);
}

/* Each sweep shrinks the error by gamma or more, which bounds their number. */
static void solve(StateGraph *graph, double gamma, double penalty) {
    int n_sweeps = 1 + (int)ceil(log(TOLERANCE) / log(fmax(gamma, TOLERANCE)));
    while (n_sweeps-- > 0 && sweep(graph, gamma) > TOLERANCE * graph->largest) continue;
    for (size_t v = 0; v < graph->visits.n; v++) {
        const Visit *visit = &graph->visits.items[v];
        moments_add(&graph->nodes.items[visit->node].scores, score_of(graph, visit, penalty));
    }
}

static float advantage_of(const StateGraph *graph, const Visit *visit, double penalty) {
    const Moments *scores = &graph->nodes.items[visit->node].scores;
    return moments_deviation(scores) <= EQUAL * graph->largest
               ? 0
               : (float)moments_normalise(scores, score_of(graph, visit, penalty));
}

void state_graph_credit(TrajectoryGroup *group, double gamma, double penalty) {
    AUTO(graph_free) StateGraph graph = {0};
    add_rollouts(&graph, group, penalty);
    solve(&graph, gamma, penalty);
    for (size_t v = 0; v < graph.visits.n; v++)
        graph.visits.items[v].call->advantage =
            advantage_of(&graph, &graph.visits.items[v], penalty);
}

static bool is_compared(const StateGraph *graph, const Visit *visit) {
    return graph->nodes.items[visit->node].scores.count > 1;
}

/* `visits` are the twin's own. */
static void credit_winner(const StateGraph *graph, const Visit *visits, size_t n_visits,
                          float least_lead, float distil_weight) {
    float lead = 0;
    for (const Visit *visit = visits; visit < visits + n_visits; visit++) {
        ModelCall *call = visit->call;
        if (is_compared(graph, visit)) {
            if (lead == 0 && call->advantage > 0)
                lead = call->advantage = fmaxf(call->advantage, least_lead);
        } else if (call->response->teacher.n && distil_weight > 0) {
            call->distil_weight = distil_weight;
        } else {
            call->advantage = lead;
        }
    }
}

/* The graph would still rank its wins by their length, which costs a backward pass for the sake of
 * what is often luck. */
static bool is_solved(const TrajectoryGroup *group) {
    for (size_t i = 0; i < group->trajectories.n; i++) {
        const Trajectory *trajectory = &group->trajectories.items[i];
        if (trajectory->failed) continue;
        if (trajectory->success < 1) return false;
        for (size_t c = 0; c < trajectory->calls.n; c++)
            if (trajectory->calls.items[c].advantage != 0) return false;
    }
    return group->twins.n == 0;
}

void state_graph_credit_twins(TrajectoryGroup *group, double gamma, double penalty,
                              double distil_weight) {
    AUTO(graph_free) StateGraph graph = {0};
    if (!is_solved(group)) add_rollouts(&graph, group, penalty);
    solve(&graph, gamma, penalty);
    for (const Visit *visit = graph.visits.items; visit < graph.visits.items + graph.visits.n;
         visit++)
        if (is_compared(&graph, visit))
            visit->call->advantage = advantage_of(&graph, visit, penalty);

    float least_lead = sqrtf((float)group->trajectories.n);
    size_t n_visited = 0;
    for (size_t i = 0; i < group->trajectories.n + group->twins.n; i++) {
        Trajectory *trajectory = trajectory_group_at(group, i);
        size_t n_visits = graph.visits.n && is_in_graph(trajectory) ? trajectory->calls.n : 0;
        if (trajectory->won && n_visits)
            credit_winner(&graph, graph.visits.items + n_visited, n_visits, least_lead,
                          (float)distil_weight);
        n_visited += n_visits;
        for (size_t c = 0; c < trajectory->calls.n; c++) {
            ModelCall *call = &trajectory->calls.items[c];
            if (call->steered) call->advantage = fmaxf(call->advantage, 0);
            if (c == 0 && trajectory->shortfall > 0)
                call->advantage = -least_lead * (float)trajectory->shortfall;
            call->skipped = call->advantage == 0 && call->distil_weight == 0;
        }
    }
}
