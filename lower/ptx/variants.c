#include "lower/ptx/variants.h"

#include "base/integer.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_VARIANTS = 12, LARGEST_SAMPLE = 1 << 20 };

/* Another variant is added only while some size would run this much slower than it could. */
static const double tolerated_loss = 1.03;
static const double negligible_microseconds = 1;

/* The named sizes that the work grows with, all at one value or as near to it as their ranges allow. */
typedef struct {
    int64_t value; /* 0 for the typical sizes */
    int64_t work;
    fw_task task;  /* analysed at these sizes */
    double *times; /* of that analysis, at each sample */
    size_t served_by;
    bool is_chosen;
} sample;

typedef struct {
    fw_arena *arena;
    fw_job *job;
    fw_unit *unit;
    fw_analyser *analyse;
    fw_sizes *sizes;
    fw_dim work;
    uint64_t varying; /* a bit for each named size */
    int64_t typical[FW_MAX_NAMED_SIZES];
    FW_VEC(sample) samples; /* by their work */
    size_t primary;
} planner;

static void find_varying_sizes(planner *p) {
    int64_t values[FW_MAX_NAMED_SIZES];
    size_t count = fw_size_variable_count(p->sizes);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < count; j++)
            values[j] = j == i ? FW_NO_SIZE : fw_size_variable_at(p->sizes, j)->multiple_of;
        p->varying |= (uint64_t)(fw_size_evaluate(p->sizes, p->work, values) == FW_NO_SIZE) << i;
        p->typical[i] = fw_size_variable_at(p->sizes, i)->typical;
    }
}

static void plan_for(const planner *p, int64_t value) {
    for (size_t i = 0; i < fw_size_variable_count(p->sizes); i++)
        fw_size_set_typical(p->sizes, i, value && p->varying >> i & 1 ? value : p->typical[i]);
}

/* Samples end where tiles do, since each stands for the sizes below it. Past a few waves the best tile hardly changes.
 */
static int64_t next_value(int64_t value) {
    if (value < 32 || value >= 16384) return 2 * value;
    if (value < 64) return value + 16;
    return value + (value < 512 ? 64 : fw_greater(128, fw_power_of_two_above(value + 1) / 32));
}

static fw_status add_sample(planner *p, int64_t value) {
    plan_for(p, value);
    sample next = {value, fw_typical(p->sizes, p->work)};
    if (next.work >= INT64_C(1) << 60 || (p->samples.count && next.work <= FW_LAST(p->samples).work)) return FW_OK;
    fw_status status = p->analyse(p->arena, p->job, p->unit->body, NULL, &next.task);
    if (!status && next.task.family->predict) FW_PUSH(p->arena, p->samples, next);
    if (fw_status_code(status) != FW_UNSUPPORTED) return status;
    fw_status_free(status);
    return FW_OK;
}

static fw_status take_samples(planner *p) {
    int64_t typical_work = fw_typical(p->sizes, p->work);
    p->primary = SIZE_MAX;
    for (int64_t value = 8; value <= LARGEST_SAMPLE; value = next_value(value)) {
        plan_for(p, value);
        size_t before = p->samples.count;
        if (p->primary == SIZE_MAX && fw_typical(p->sizes, p->work) >= typical_work) {
            FW_TRY(add_sample(p, 0));
            if (p->samples.count > before) p->primary = before;
        }
        FW_TRY(add_sample(p, value));
    }
    FW_EACH (candidate, p->samples) candidate->times = FW_NEW(p->arena, double, p->samples.count);
    for (size_t at = 0; at < p->samples.count; at++) {
        plan_for(p, p->samples.items[at].value);
        FW_EACH (candidate, p->samples)
            candidate->times[at] = candidate->task.family->predict(&candidate->task) + negligible_microseconds;
    }
    return FW_OK;
}

static double loss_at(const planner *p, const sample *candidate, size_t at) {
    return candidate->times[at] / p->samples.items[at].times[at];
}

/* What is lost over all samples, beyond the tolerance, once `added` is chosen too. */
static double total_loss(const planner *p, const sample *added) {
    double total = 0;
    for (size_t at = 0; at < p->samples.count; at++) {
        double loss = loss_at(p, added, at);
        FW_EACH (candidate, p->samples)
            if (candidate->is_chosen) loss = fmin(loss, loss_at(p, candidate, at));
        total += pow(log(fmax(loss / tolerated_loss, 1)), 2);
    }
    return total;
}

/* Greedily, from the kernel for the typical sizes on. */
static int choose(planner *p) {
    sample *best = &p->samples.items[p->primary];
    for (int count = 1;; count++) {
        best->is_chosen = true;
        double least = total_loss(p, best);
        best = NULL;
        FW_EACH (candidate, p->samples) {
            double loss = total_loss(p, candidate);
            if (loss < least) least = loss, best = candidate;
        }
        if (!best || count == MOST_VARIANTS) return count;
    }
}

/* A sample stays with its neighbour's variant unless another is clearly better, which keeps the guards short. */
static void assign(planner *p) {
    size_t current = p->primary;
    for (size_t at = 0; at < p->samples.count; at++) {
        size_t best = current;
        for (size_t i = 0; i < p->samples.count; i++)
            if (p->samples.items[i].is_chosen && p->samples.items[i].times[at] < p->samples.items[best].times[at])
                best = i;
        if (!at || p->samples.items[current].times[at] > 1.02 * p->samples.items[best].times[at]) current = best;
        if (at == p->primary) current = at;
        p->samples.items[at].served_by = current;
    }
}

static void describe_end(const planner *p, fw_text *text, const sample *end) {
    plan_for(p, end->value);
    bool is_lone = fw_is_power_of_two((int64_t)p->varying);
    fw_text_printf(text, "%" PRId64,
                   is_lone
                       ? fw_typical(p->sizes, fw_size_variable_at(p->sizes, (size_t)__builtin_ctzll(p->varying))->value)
                       : end->work);
}

static fw_dim guard_of(const planner *p, size_t variant, fw_text *when) {
    const sample *samples = p->samples.items;
    const char *name = fw_is_power_of_two((int64_t)p->varying)
                           ? fw_size_variable_at(p->sizes, (size_t)__builtin_ctzll(p->varying))->name
                           : "flops";
    fw_dim guard = 0;
    for (size_t first = 0, last = 0; first < p->samples.count; first = ++last) {
        if (samples[first].served_by != variant) continue;
        while (last + 1 < p->samples.count && samples[last + 1].served_by == variant) last++;
        bool is_open_ended = last + 1 == p->samples.count;
        fw_dim reaches = first ? fw_size_less(p->sizes, samples[first - 1].work, p->work) : 1;
        guard = fw_size_add(
            p->sizes, guard,
            fw_size_sub(p->sizes, reaches, is_open_ended ? 0 : fw_size_less(p->sizes, samples[last].work, p->work)));
        if (when->size) fw_text_add(when, " or ");
        if (first) describe_end(p, when, &samples[first - 1]);
        fw_text_printf(when, "%s%s%s", first ? " < " : "", name, is_open_ended ? "" : " <= ");
        if (!is_open_ended) describe_end(p, when, &samples[last]);
    }
    return guard;
}

/* `typical` is the analysis that declared the unit's knobs. The others take their heuristics' values. */
static fw_status emit_variants(planner *p, fw_task *typical) {
    fw_unit *unit = p->unit;
    const char *method = NULL;
    for (size_t i = 0; i < p->samples.count; i++) {
        fw_text when = {.arena = p->job->arena};
        fw_dim guard = guard_of(p, i, &when);
        if (!when.size) continue;
        plan_for(p, p->samples.items[i].value);
        fw_task *task = i == p->primary ? typical : &p->samples.items[i].task;
        task->unit = unit;
        task->variant = i == p->primary ? NULL : fw_format(p->arena, "v%zu", unit->variants.count);
        fw_unit_begin_variant(p->job, unit, guard, fw_text_string(&when));
        FW_TRY(task->family->emit(task));
        FW_LAST(unit->variants).method = unit->method;
        if (i == p->primary) method = unit->method;
    }
    unit->method = method;
    return FW_OK;
}

static fw_status lower_range(planner *p, fw_task *typical) {
    FW_TRY(take_samples(p));
    if (p->primary != SIZE_MAX && choose(p) > 1) {
        assign(p);
        return emit_variants(p, typical);
    }
    plan_for(p, 0);
    return typical->family->emit(typical);
}

fw_status fw_lower_variants(fw_arena *scratch, fw_job *job, fw_unit *unit, fw_analyser *analyse) {
    planner p = {scratch, job, unit, analyse, job->plan.sizes, fw_count_flops(unit->body)};
    fw_task typical;
    FW_TRY(analyse(scratch, job, unit->body, unit, &typical));
    if (fw_dim_is_number(p.work) || !typical.family->predict || fw_has_pinned_knob(unit->knobs))
        return typical.family->emit(&typical);
    find_varying_sizes(&p);
    fw_status status = lower_range(&p, &typical);
    plan_for(&p, 0);
    return status;
}
