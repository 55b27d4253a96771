/* Fusion by measured time. It starts from the groups that the cost model chose, and looks at one window after another:
 * a group with one that reads it, and then a group alone. A window may run as one fusion, or as two that are cut after
 * any node. The model picks the most promising few of those, and the GPU decides among them. So a change is kept only
 * if it was seen to be faster. */
#include "passes/fuse/fuser.h"

#include "base/number.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_RIVALS = 3, MOST_RIVALS = 64 };

/* The model may be wrong, but hardly by more than this. */
static const double hopeless_ratio = 2.5;

typedef struct {
    fw_nodes parts[2]; /* the first is empty if it is not cut */
    double estimate;
} division;

typedef FW_VEC(division) divisions;

typedef struct {
    fw_fuser *f;
    size_t rival_count;
} searcher;

static fw_grouping grouping_of(const division *d) {
    return d->parts[0].count ? (fw_grouping){d->parts, 2} : (fw_grouping){&d->parts[1], 1};
}

/* Infinite if the backend refuses a part. */
static fw_status estimate(fw_fuser *f, division *d) {
    const fw_grouping grouping = grouping_of(d);
    FW_EACH (part, grouping) {
        double microseconds = 0;
        fw_status status = fw_estimate_fusion(f->context, f->graph, *part, FW_NO_TENSORS, &microseconds);
        if (status && fw_status_code(status) != FW_UNSUPPORTED) return status;
        d->estimate += status ? INFINITY : microseconds;
        fw_status_free(status);
    }
    return FW_OK;
}

/* Puts nodes[last] and all that it depends on in the first part. */
static division cut_after(const fw_fuser *f, fw_nodes nodes, size_t last) {
    fw_map needed = {0};
    fw_map_insert(f->scratch, &needed, &nodes.items[last], sizeof(fw_node), 1);
    for (size_t i = last + 1; i--;) {
        if (!fw_map_find(&needed, &nodes.items[i], sizeof(fw_node))) continue;
        fw_tensors inputs = fw_node_inputs(f->graph, nodes.items[i]);
        FW_EACH (input, inputs) {
            fw_node producer = fw_tensor_producer(f->graph, *input);
            fw_map_insert(f->scratch, &needed, &producer, sizeof producer, 1);
        }
    }
    FW_VEC(fw_node) parts[2] = {0};
    FW_EACH (node, nodes) {
        size_t side = !fw_map_find(&needed, node, sizeof *node);
        FW_PUSH(f->scratch, parts[side], *node);
    }
    return (division){{{parts[0].items, parts[0].count}, {parts[1].items, parts[1].count}}};
}

static int most_promising_first(const void *a, const void *b) {
    const division *x = a;
    const division *y = b;
    if (x->estimate != y->estimate) return x->estimate < y->estimate ? -1 : 1;
    return (x->parts[0].count > y->parts[0].count) - (x->parts[0].count < y->parts[0].count);
}

static bool is_same_cut(const division *a, const division *b) {
    return a->parts[0].count == b->parts[0].count &&
           (!a->parts[0].count || FW_LAST(a->parts[0]).id == FW_LAST(b->parts[0]).id);
}

/* The present division, then its rivals. */
static fw_status list_divisions(const searcher *s, fw_nodes nodes, division present, divisions *out) {
    fw_fuser *f = s->f;
    FW_TRY(estimate(f, &present));
    FW_PUSH(f->scratch, *out, present);
    for (size_t i = 0; i <= nodes.count && isfinite(present.estimate); i++) {
        division d = i < nodes.count ? cut_after(f, nodes, i) : (division){{{0}, nodes}};
        bool only_copies = i < nodes.count && fw_op_has(fw_node_op(f->graph, nodes.items[i]), FW_VIEW);
        if (!d.parts[1].count || only_copies || is_same_cut(&d, &present)) continue;
        FW_TRY(estimate(f, &d));
        if (d.estimate <= hopeless_ratio * present.estimate) FW_PUSH(f->scratch, *out, d);
    }
    qsort(out->items + 1, out->count - 1, sizeof *out->items, most_promising_first);
    if (out->count > 1 + s->rival_count) out->count = 1 + s->rival_count;
    return FW_OK;
}

/* A cut may change the order of the nodes, on which an output that is written in place depends. */
static bool may_reorder(const fw_graph *graph, fw_nodes nodes) {
    FW_EACH (node, nodes) {
        fw_tensors results = fw_node_results(graph, *node);
        FW_EACH (result, results)
            if (fw_tensor_overwrites(graph, *result).id) return false;
    }
    return true;
}

/* A group that is cut is settled, since it stands for two. */
static void adopt(fw_fuser *f, fw_groups window, const division *winner) {
    fw_group *group = window.count > 1 ? fw_merge_groups(&f->partition, f->scratch, window) : window.items[0];
    size_t count = 0;
    for (size_t i = 0; i < FW_COUNT(winner->parts); i++)
        FW_EACH (node, winner->parts[i]) group->nodes.items[count++] = *node;
    group->cut = winner->parts[0].count;
    group->is_closed = group->cut != 0;
}

static void remark_on_change(fw_fuser *f, const division *winner, double microseconds, double before) {
    const char *times =
        fw_format(f->scratch, "measured at %.0f us, against %.0f for the cost model's choice", microseconds, before);
    fw_node last = FW_LAST(winner->parts[!winner->parts[0].count]);
    fw_trace(f->context, f->graph, last, winner->parts[0].count ? "cut" : "merge");
    fw_remark(f->context, f->graph, last, winner->parts[0].count ? "its fusion ends here: %s" : "fused further: %s",
              times);
}

static fw_status search_window(const searcher *s, fw_groups window) {
    fw_fuser *f = s->f;
    const fw_nodes nodes = fw_nodes_of(f->scratch, window);
    if (!may_reorder(f->graph, nodes)) return FW_OK;
    size_t cut = window.count > 1 ? window.items[0]->nodes.count : 0;
    divisions all = {0};
    FW_TRY(list_divisions(s, nodes, (division){{{nodes.items, cut}, {nodes.items + cut, nodes.count - cut}}}, &all));
    if (all.count < 2) return FW_OK;

    fw_grouping *groupings = FW_NEW(f->scratch, fw_grouping, all.count);
    double *times = FW_NEW(f->scratch, double, all.count);
    for (size_t i = 0; i < all.count; i++) groupings[i] = grouping_of(&all.items[i]);
    FW_TRY(fw_time_groupings(f->context, f->graph, groupings, all.count, times));
    size_t best = 0;
    for (size_t i = 1; i < all.count; i++)
        if (times[i] < times[best]) best = i;
    for (size_t i = 1; i < all.count && !best; i++)
        if (!all.items[i].parts[0].count && isfinite(times[i]))
            *fw_reason_apart(f, window.items[0], window.items[1]) = fw_format(
                f->context->scratch, "together they were measured at %.0f us, and apart at %.0f", times[i], times[0]);
    if (!best) return FW_OK;
    remark_on_change(f, &all.items[best], times[best], times[0]);
    adopt(f, window, &all.items[best]);
    return FW_OK;
}

static bool is_open(const fw_group *group) { return group->nodes.count && !group->is_closed; }

/* A group that has taken in a reader is a new group, with new readers. */
static fw_status search_with_readers(const searcher *s, fw_group *group) {
    fw_fuser *f = s->f;
    const fw_node member = group->nodes.items[0];
    const size_t id = group->id;
    const fw_groups readers = fw_consumers_of(&f->partition, f->context->scratch, group);
    FW_EACH (reader, readers) {
        fw_groups pair = {(fw_group *[]){group, *reader}, 2};
        fw_renew_scratch(f);
        if (is_open(*reader) && fw_can_merge(&f->partition, f->scratch, pair)) FW_TRY(search_window(s, pair));
        fw_group *now = fw_group_of(&f->partition, member);
        if (now->id != id) return is_open(now) ? search_with_readers(s, now) : FW_OK;
    }
    return FW_OK;
}

fw_status fw_pass_fuse_search(fw_pass_context *context, fw_graph *graph) {
    fw_fuser f = {context, graph};
    uint64_t rival_count = DEFAULT_RIVALS;
    const char *given = fw_pass_option(context, "rivals");
    if (given && !fw_read_number(given, 1, MOST_RIVALS, &rival_count))
        return FW_FAIL(FW_INVALID, "fuse-search: `rivals` is from 1 to %d, not \"%s\"", MOST_RIVALS, given);
    const searcher s = {&f, rival_count};
    FW_TRY(fw_group_by_cost(&f));
    FW_EACH (group, f.partition.all)
        if (is_open(*group)) FW_TRY(search_with_readers(&s, *group));
    FW_EACH (group, f.partition.all) {
        fw_renew_scratch(&f);
        if (is_open(*group)) FW_TRY(search_window(&s, (fw_groups){group, 1}));
    }
    return fw_fuse_groups(&f);
}
