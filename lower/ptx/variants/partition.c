/* Greedily, as a decision tree grows: each round makes the cut that most lowers the loss over the samples. */
#include "lower/ptx/variants/partition.h"

#include "base/integer.h"

#include <math.h>
#include <string.h>

/* A sample loses nothing by running this much slower than it could. */
static const double tolerated_loss = 1.03;
static const double negligible_microseconds = 1;
/* What another box and another kernel must each save, of the mean loss. */
static const double price_of_box = 1e-5, price_of_kernel = 1e-4;

typedef struct {
    const fw_survey *survey;
    const fw_sizes *sizes;
    fw_partition *partition;
    size_t candidate_count;
    double *losses; /* for each sample, a row over the candidates */
    int *uses;      /* the boxes that each candidate serves */
    double *totals; /* scratch, over the candidates */
} cutter;

typedef struct {
    size_t box;
    fw_box halves[2];
    double gain;
} cut;

/* Squaring makes one size that is far too slow count for more than many that are a little. The typical sizes get their
 * best kernel, since that is the one that has the unit's knobs. */
static void tabulate_losses(cutter *c) {
    const fw_survey *survey = c->survey;
    double total_weight = 0;
    FW_EACH (sample, survey->samples) total_weight += sample->weight;
    for (size_t at = 0; at < survey->samples.count; at++) {
        double best = INFINITY;
        FW_EACH (candidate, survey->candidates) best = fmin(best, candidate->times[at]);
        for (size_t i = 0; i < c->candidate_count; i++) {
            double time = survey->candidates.items[i].times[at];
            double ratio = (time + negligible_microseconds) / (best + negligible_microseconds);
            double loss =
                pow(log(fmax(ratio / tolerated_loss, 1)), 2) * survey->samples.items[at].weight / total_weight;
            c->losses[at * c->candidate_count + i] = loss + (!at && time > best ? 10 * price_of_kernel : 0);
        }
    }
}

fw_box fw_whole_range(void) {
    fw_box box = {.alignment = FW_EITHER};
    for (int axis = 0; axis < FW_RANGE_AXES; axis++) {
        box.after[axis] = -1;
        box.most[axis] = INT64_MAX;
    }
    return box;
}

bool fw_box_holds(const fw_range *range, const fw_box *box, const fw_sample *sample) {
    for (int axis = 0; axis < range->size_count + FW_MEASURES; axis++)
        if (sample->corner[axis] <= box->after[axis] || sample->corner[axis] > box->most[axis]) return false;
    return box->alignment != (sample->is_aligned ? FW_UNALIGNED : FW_ALIGNED);
}

static bool may_serve(const cutter *c, size_t candidate, const fw_box *box) {
    const fw_range *range = &c->survey->range;
    int64_t corner[FW_MOST_VARYING_SIZES];
    for (int i = 0; i < range->size_count; i++)
        corner[i] = fw_lesser(box->most[i], fw_size_variable_at(c->sizes, range->numbers[i])->most);
    return fw_brief_holds(range, &c->survey->candidates.items[candidate].brief, corner,
                          box->alignment == FW_ALIGNED || !fw_has_multiples(range));
}

static int count_kernels(const cutter *c) {
    int count = 0;
    for (size_t i = 0; i < c->candidate_count; i++) count += c->uses[i] > 0;
    return count;
}

/* Leaves each candidate's loss in `totals`. False if the box has no sample. */
static bool add_up(const cutter *c, const fw_box *box) {
    bool has_sample = false;
    for (size_t i = 0; i < c->candidate_count; i++) c->totals[i] = 0;
    for (size_t at = 0; at < c->survey->samples.count; at++) {
        if (!fw_box_holds(&c->survey->range, box, &c->survey->samples.items[at])) continue;
        has_sample = true;
        for (size_t i = 0; i < c->candidate_count; i++) c->totals[i] += c->losses[at * c->candidate_count + i];
    }
    return has_sample;
}

/* Gives the box its best candidate and counts that use. Returns the loss and the price of a new kernel. */
static double serve(const cutter *c, fw_box *box) {
    double least = INFINITY,
           price = count_kernels(c) < fw_most_variants(&c->survey->range) ? price_of_kernel : INFINITY;
    bool has_sample = add_up(c, box);
    for (size_t i = 0; i < c->candidate_count && has_sample; i++) {
        double cost = c->totals[i] + (c->uses[i] ? 0 : price);
        if (cost >= least || !may_serve(c, i, box)) continue;
        least = cost;
        box->candidate = i;
    }
    c->uses[box->candidate]++;
    return least;
}

static void try_cut(const cutter *c, cut trial, double cost_before, cut *best) {
    trial.gain = cost_before - price_of_box - serve(c, &trial.halves[0]);
    trial.gain -= serve(c, &trial.halves[1]);
    for (int half = 0; half < 2; half++) c->uses[trial.halves[half].candidate]--;
    if (trial.gain > best->gain) *best = trial;
}

/* Whether a sample before this one offers the same cut. */
static bool is_repeated(const cutter *c, const fw_box *box, const fw_sample *sample, int axis) {
    for (const fw_sample *earlier = c->survey->samples.items; earlier < sample; earlier++)
        if (earlier->corner[axis] == sample->corner[axis] && fw_box_holds(&c->survey->range, box, earlier)) return true;
    return false;
}

static void try_cuts_of(const cutter *c, size_t position, cut *best) {
    const fw_range *range = &c->survey->range;
    const fw_box *box = &c->partition->boxes[position];
    add_up(c, box);
    double loss = c->totals[box->candidate];
    if (loss - price_of_box <= best->gain) return;
    double cost = loss + (--c->uses[box->candidate] ? 0 : price_of_kernel);
    const cut whole = {position, {*box, *box}};
    if (box->alignment == FW_EITHER) {
        cut trial = whole;
        trial.halves[0].alignment = FW_ALIGNED;
        trial.halves[1].alignment = FW_UNALIGNED;
        try_cut(c, trial, cost, best);
    }
    int axes = range->size_count + (range->size_count > 1 ? FW_MEASURES : 0); /* of one size, they tell nothing more */
    for (int axis = 0; axis < axes; axis++) {
        FW_EACH (sample, c->survey->samples) {
            if (!fw_box_holds(range, box, sample) || is_repeated(c, box, sample, axis)) continue;
            cut trial = whole;
            trial.halves[0].most[axis] = trial.halves[1].after[axis] = sample->corner[axis];
            try_cut(c, trial, cost, best);
        }
    }
    c->uses[box->candidate]++;
}

static void make_cut(const cutter *c, const cut *chosen) {
    fw_partition *partition = c->partition;
    c->uses[partition->boxes[chosen->box].candidate]--;
    fw_box *box = &partition->boxes[chosen->box];
    memmove(box + 1, box, (partition->count++ - chosen->box) * sizeof *box);
    for (size_t half = 0; half < 2; half++) {
        box[half] = chosen->halves[half];
        c->uses[chosen->halves[half].candidate]++;
    }
}

static bool has_room_for(const cutter *c, size_t cuts) {
    return c->partition->count + cuts <= (size_t)FW_BOXES_PER_VARIANT * fw_most_variants(&c->survey->range);
}

static bool make_best_cut(const cutter *c) {
    if (!has_room_for(c, 1)) return false;
    cut best = {0};
    for (size_t i = 0; i < c->partition->count; i++) try_cuts_of(c, i, &best);
    if (best.gain > 0) make_cut(c, &best);
    return best.gain > 0;
}

/* The cut at the most results of any sample that the candidate would serve better, and what those would gain. */
static cut fence_in(const cutter *c, size_t position, size_t candidate) {
    const fw_range *range = &c->survey->range;
    int axis = range->size_count > 1 ? range->size_count + FW_RESULTS : 0;
    const fw_box *box = &c->partition->boxes[position];
    cut fence = {position, {*box, *box}};
    int64_t last = -1;
    for (size_t at = 0; at < c->survey->samples.count; at++) {
        const fw_sample *sample = &c->survey->samples.items[at];
        const double *losses = &c->losses[at * c->candidate_count];
        if (!fw_box_holds(range, box, sample) || losses[candidate] >= losses[box->candidate]) continue;
        fence.gain += losses[box->candidate] - losses[candidate];
        last = fw_greater(last, sample->corner[axis]);
    }
    fence.halves[0].most[axis] = fence.halves[1].after[axis] = last;
    return fence;
}

static bool make_cut_within(const cutter *c, const cut *fence) {
    const fw_partition before = *c->partition;
    cut best = {.gain = price_of_box};
    make_cut(c, fence);
    try_cuts_of(c, fence->box, &best);
    if (best.gain > price_of_box) {
        make_cut(c, &best);
        return true;
    }
    *c->partition = before;
    c->uses[before.boxes[fence->box].candidate]--; /* both of the fence's halves had it */
    return false;
}

/* No single cut finds a candidate that is the best for middling sizes, and bad on either side of them. */
static bool make_two_cuts(const cutter *c) {
    for (size_t position = 0; position < c->partition->count && has_room_for(c, 2); position++) {
        for (size_t candidate = 0; candidate < c->candidate_count; candidate++) {
            if (c->uses[candidate]) continue;
            const cut fence = fence_in(c, position, candidate);
            if (fence.gain > price_of_kernel && make_cut_within(c, &fence)) return true;
        }
    }
    return false;
}

/* Makes `box` their union, if that is a box too. */
static bool absorb(fw_box *box, const fw_box *other) {
    fw_box whole = *box;
    int differences = box->alignment != other->alignment;
    if (differences && (box->alignment == FW_EITHER || other->alignment == FW_EITHER)) return false;
    if (differences) whole.alignment = FW_EITHER;
    for (int axis = 0; axis < FW_RANGE_AXES; axis++) {
        if (box->after[axis] == other->after[axis] && box->most[axis] == other->most[axis]) continue;
        if (box->most[axis] != other->after[axis] && other->most[axis] != box->after[axis]) return false;
        whole.after[axis] = fw_lesser(box->after[axis], other->after[axis]);
        whole.most[axis] = fw_greater(box->most[axis], other->most[axis]);
        differences++;
    }
    if (differences == 1) *box = whole;
    return differences == 1;
}

/* An early cut often parts neighbours that end up with one candidate, and every box is a guard to evaluate. */
static bool join_two_boxes(fw_partition *partition) {
    fw_box *boxes = partition->boxes;
    for (size_t later = 1; later < partition->count; later++) {
        for (size_t i = 0; i < later; i++) {
            if (boxes[i].candidate != boxes[later].candidate || !absorb(&boxes[i], &boxes[later])) continue;
            memmove(&boxes[later], &boxes[later + 1], (--partition->count - later) * sizeof *boxes);
            return true;
        }
    }
    return false;
}

void fw_partition_range(fw_arena *scratch, const fw_sizes *sizes, const fw_survey *survey, fw_partition *out) {
    size_t count = survey->candidates.count;
    cutter c = {survey,
                sizes,
                out,
                count,
                FW_NEW(scratch, double, count * survey->samples.count),
                FW_NEW(scratch, int, count),
                FW_NEW(scratch, double, count)};
    *out = (fw_partition){{fw_whole_range()}, 1};
    tabulate_losses(&c);
    /* Alignment often pays only after a second cut, which a greedy search would not foresee. */
    if (fw_has_multiples(&survey->range) && !survey->range.has_products) {
        out->boxes[out->count++] = fw_whole_range();
        out->boxes[0].alignment = FW_ALIGNED;
        out->boxes[1].alignment = FW_UNALIGNED;
    }
    for (size_t i = 0; i < out->count; i++) serve(&c, &out->boxes[i]);
    while (make_best_cut(&c) || make_two_cuts(&c)) continue;
    while (join_two_boxes(out)) continue;
    for (size_t i = 0; i < out->count; i++)
        if (fw_box_holds(&survey->range, &out->boxes[i], survey->samples.items))
            out->typical_candidate = out->boxes[i].candidate;
}
