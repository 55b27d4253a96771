#include "lower/ptx/variants/survey.h"

#include "base/integer.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES_PER_SIZE = 128, LARGEST_MULTIPLE = 16, VECTOR_BITS = 128, LEAST_BOUND = 16 };

static const int64_t largest_sample_bytes = INT64_C(1) << 35;
static const double unaligned_weight = 0.25;
/* A kernel must gain this much by an assumption, or over the candidates so far. */
static const double worthwhile = 1.01;
static const double worth_a_detour = 1.3;

typedef struct {
    fw_subject subject;
    fw_survey *survey;
    fw_range *range;
    fw_size_variable declared[FW_MOST_VARYING_SIZES]; /* with their typical values rounded */
    bool gains_by_bound[FW_MOST_VARYING_SIZES];
    fw_dim bytes;
} surveyor;

static int64_t common_multiple(int64_t a, int64_t b) { return a / fw_gcd(a, b) * b; }

/* Analysing and predicting */

static void plan_for(fw_sizes *sizes, const fw_range *range, const int64_t *values) {
    for (int i = 0; i < range->size_count; i++) fw_size_set_typical(sizes, range->numbers[i], fw_greater(values[i], 1));
}

fw_status fw_analyse_for(const fw_subject *subject, const fw_range *range, const fw_brief *brief, fw_unit *unit,
                         fw_task *task) {
    fw_sizes *sizes = fw_sizes_new(subject->arena);
    fw_dim values[FW_MAX_NAMED_SIZES];
    for (size_t number = 0; number < fw_size_variable_count(subject->body->sizes); number++) {
        fw_size_variable size = *fw_size_variable_at(subject->body->sizes, number);
        for (int i = 0; i < range->size_count; i++) {
            if (range->numbers[i] != number) continue;
            size.most = brief->most[i];
            if (brief->is_aligned && range->multiples[i]) size.multiple_of = range->multiples[i];
        }
        if (fw_round_up(fw_greater(size.least, size.most > 0), size.multiple_of) > size.most)
            return FW_FAIL(FW_UNSUPPORTED, "no value of %s is left", size.name);
        values[number] = fw_size_declare(sizes, size.name, size.least, size.most, size.multiple_of);
        fw_size_set_typical(sizes, number, size.typical);
    }
    plan_for(sizes, range, brief->planned);
    fw_graph *body = NULL;
    FW_TRY(fw_graph_clone_into(subject->arena, subject->body, sizes, values, &body));
    return fw_analyse_body(subject->arena, subject->job, body, unit, task);
}

/* `*time` is that at the sizes planned for. It is infinite if there is no such kernel, which may also be because the
 * type rules no longer see two sizes to be equal. */
static fw_status try_brief(const surveyor *s, fw_arena *arena, const fw_brief *brief, fw_task *task, double *time) {
    fw_subject subject = s->subject;
    subject.arena = arena;
    fw_status status = fw_analyse_for(&subject, s->range, brief, NULL, task);
    *time = INFINITY;
    if (!status) *time = task->family->predict ? task->family->predict(task) : task->microseconds;
    if (fw_status_code(status) != FW_UNSUPPORTED && fw_status_code(status) != FW_INVALID) return status;
    fw_status_free(status);
    return FW_OK;
}

static fw_status time_brief(const surveyor *s, const fw_brief *brief, double *time) {
    fw_arena *scratch = fw_arena_new(s->subject.arena);
    fw_task task;
    FW_TRY(try_brief(s, scratch, brief, &task, time));
    fw_arena_free(scratch);
    return FW_OK;
}

/* The axes, and which assumptions are worth making about them */

/* A stride moves no more bytes as it grows, but its alignment counts as much as a dim's. */
static bool is_stride_of(const fw_graph *body, fw_tensors tensors, size_t number) {
    FW_EACH (tensor, tensors) {
        const fw_tensor_data *data = fw_tensor_at(body, *tensor);
        for (int axis = 0; axis < data->type.rank; axis++)
            if (fw_depends_on(body->sizes, data->strides[axis], number)) return true;
    }
    return false;
}

static void find_axes(surveyor *s) {
    fw_graph *body = s->subject.body;
    fw_range *range = s->range;
    if (!fw_size_variable_count(body->sizes)) return;
    fw_dim flops = fw_count_flops(body);
    s->bytes = fw_count_bytes(body);
    range->has_products = flops != 0;
    range->measures[FW_WORK] = flops ? flops : s->bytes;
    range->measures[FW_RESULTS] = body->outputs.count ? fw_element_count(body, body->outputs.items[0]) : 0;
    for (size_t i = 0; i < fw_size_variable_count(body->sizes) && range->size_count < FW_MOST_VARYING_SIZES; i++) {
        fw_size_variable size = *fw_size_variable_at(body->sizes, i);
        if (!fw_depends_on(body->sizes, flops, i) && !fw_depends_on(body->sizes, s->bytes, i) &&
            !is_stride_of(body, fw_graph_inputs(body), i) && !is_stride_of(body, fw_graph_outputs(body), i))
            continue;
        size.typical = fw_typical(body->sizes, size.value);
        s->declared[range->size_count] = size;
        range->numbers[range->size_count++] = i;
    }
}

static fw_brief general_brief(const surveyor *s, bool is_aligned) {
    fw_brief brief = {.is_aligned = is_aligned};
    for (int i = 0; i < s->range->size_count; i++) {
        brief.most[i] = s->declared[i].most;
        brief.planned[i] = s->declared[i].typical;
    }
    return brief;
}

/* Sets the largest multiples that the ranges allow, and gives the brief for the typical sizes under them. */
static fw_brief align_all(surveyor *s) {
    fw_brief brief = general_brief(s, true);
    for (int i = 0; i < s->range->size_count && !s->subject.job->circumstances.is_detour; i++) {
        fw_size_variable size = s->declared[i];
        if (size.multiple_of % LARGEST_MULTIPLE == 0 || size.multiple_of > INT32_MAX) continue;
        size.multiple_of = common_multiple(size.multiple_of, LARGEST_MULTIPLE);
        if (fw_size_nearest_value(&size, size.typical) < fw_greater(size.least, 1)) continue;
        brief.planned[i] = fw_size_nearest_value(&size, size.typical);
        s->range->multiples[i] = size.multiple_of;
    }
    return brief;
}

/* That makes whole vectors of the unit's largest tensor. The models hardly tell those from half ones, but GPUs do. */
static int64_t least_useful_multiple(fw_graph *body) {
    int64_t most_elements = -1, bits = VECTOR_BITS;
    FW_EACH (input, body->inputs) {
        int64_t elements = fw_typical(body->sizes, fw_element_count(body, *input));
        if (elements > most_elements) bits = fw_dtype_bits(fw_tensor_type(body, *input));
        most_elements = fw_greater(most_elements, elements);
    }
    return fw_lesser(fw_greater(VECTOR_BITS / bits, 2), LARGEST_MULTIPLE);
}

/* From the largest multiples, each is lowered for as long as that costs nothing. */
static fw_status find_multiples(surveyor *s) {
    int64_t *multiples = s->range->multiples, least = least_useful_multiple(s->subject.body);
    fw_brief brief = align_all(s);
    double best = 0, time = 0;
    FW_TRY(time_brief(s, &brief, &best));
    for (int i = 0; i < s->range->size_count; i++) {
        int64_t own = s->declared[i].multiple_of, largest = multiples[i];
        for (int64_t tried = 1; largest; tried = fw_greater(2 * tried, least)) {
            multiples[i] = common_multiple(own, tried);
            if (multiples[i] == largest) break;
            FW_TRY(time_brief(s, &brief, &time));
            if (time <= best * worthwhile) break;
        }
        if (multiples[i] == own) multiples[i] = 0;
    }
    brief.is_aligned = false;
    FW_TRY(time_brief(s, &brief, &time));
    /* Only an operand that is read many times is worth a padded copy. */
    s->survey->wants_detour = fw_has_multiples(s->range) && s->range->has_products && time > worth_a_detour * best;
    return FW_OK;
}

static fw_status find_bounds(surveyor *s) {
    static const int64_t probes[] = {64, 1024, 16384};
    for (int i = 0; i < s->range->size_count; i++) {
        for (size_t probe = 0; probe < FW_COUNT(probes) && !s->gains_by_bound[i]; probe++) {
            fw_brief brief = general_brief(s, true);
            brief.planned[i] = fw_size_nearest_value(&s->declared[i], probes[probe]);
            if (brief.planned[i] >= brief.most[i]) break;
            for (int other = 0; other < s->range->size_count; other++)
                if (other != i) brief.most[other] = brief.planned[other];
            double unbounded = 0, bounded = 0;
            FW_TRY(time_brief(s, &brief, &unbounded));
            brief.most[i] = brief.planned[i];
            FW_TRY(time_brief(s, &brief, &bounded));
            s->gains_by_bound[i] = bounded * worthwhile < unbounded;
        }
    }
    return FW_OK;
}

/* Samples */

static int64_t evaluate_at(const surveyor *s, fw_dim dim, const int64_t *at) {
    const fw_sizes *sizes = s->subject.body->sizes;
    int64_t values[FW_MAX_NAMED_SIZES];
    for (size_t i = 0; i < fw_size_variable_count(sizes); i++)
        values[i] = fw_typical(sizes, fw_size_variable_at(sizes, i)->value);
    for (int i = 0; i < s->range->size_count; i++) values[s->range->numbers[i]] = at[i];
    int64_t value = fw_size_evaluate(sizes, dim, values);
    return value == FW_NO_SIZE ? INT64_MAX : value;
}

static bool are_aligned(const fw_range *range, const int64_t *values) {
    for (int i = 0; i < range->size_count; i++)
        if (range->multiples[i] && values[i] % range->multiples[i]) return false;
    return true;
}

bool fw_takes_detour(const fw_survey *survey, const fw_sample *sample) {
    return survey->wants_detour && !sample->is_aligned &&
           sample->corner[survey->range.size_count + FW_WORK] > FW_LEAST_DETOUR_FLOPS;
}

static void add_sample(surveyor *s, fw_sample sample) {
    sample.is_aligned = are_aligned(s->range, sample.values);
    sample.weight = sample.is_aligned ? 1 : unaligned_weight;
    if (fw_takes_detour(s->survey, &sample) && s->survey->samples.count > 1) return;
    FW_EACH (earlier, s->survey->samples)
        if (!memcmp(earlier->values, sample.values, sizeof sample.values)) return;
    FW_PUSH(s->subject.arena, s->survey->samples, sample);
}

/* At that corner, and just inside it where that is on the other side of being aligned. */
static void add_samples_at(surveyor *s, const int64_t *wanted) {
    const fw_range *range = s->range;
    fw_sample sample = {0};
    for (int i = 0; i < range->size_count; i++)
        sample.values[i] = sample.corner[i] = fw_size_nearest_value(&s->declared[i], wanted[i]);
    for (int i = 0; i < FW_MEASURES; i++)
        sample.corner[range->size_count + i] = evaluate_at(s, range->measures[i], sample.values);
    if (s->survey->samples.count && evaluate_at(s, s->bytes, sample.values) > largest_sample_bytes) return;
    add_sample(s, sample);
    bool is_aligned = are_aligned(range, sample.values);
    for (int i = 0; i < range->size_count; i++) {
        if (!range->multiples[i]) continue;
        int64_t value =
            sample.values[i] - (is_aligned ? s->declared[i].multiple_of : sample.values[i] % range->multiples[i]);
        if (value >= fw_greater(s->declared[i].least, 1)) sample.values[i] = value;
    }
    add_sample(s, sample);
}

/* Samples end where tiles do. A product's time jumps with each wave, until there are a few. */
static int64_t next_value(int64_t value, bool has_products) {
    if (value < 32 || value >= 16384) return 2 * value;
    if (value < 64 || !has_products) return value + fw_power_of_two_above(value + 1) / 4;
    return value + (value < 512 ? 64 : fw_greater(128, fw_power_of_two_above(value + 1) / 32));
}

static int least_work_last(const void *first, const void *second, void *axis) {
    const fw_sample *a = first, *b = second;
    int64_t work_a = a->corner[*(int *)axis], work_b = b->corner[*(int *)axis];
    return work_a == work_b ? memcmp(a->values, b->values, sizeof a->values) : work_a < work_b ? 1 : -1;
}

/* One size is walked from end to end. Several take powers of two at random, the same on every run, and more of
 * the large ones. */
static void take_samples(surveyor *s) {
    int count = s->range->size_count;
    int64_t values[FW_MOST_VARYING_SIZES];
    add_samples_at(s, general_brief(s, false).planned);
    if (count == 1) {
        for (values[0] = 1; values[0] / 2 < fw_lesser(s->declared->most, largest_sample_bytes);
             values[0] = next_value(values[0], s->range->has_products))
            add_samples_at(s, values);
    }
    fw_random random = {0};
    size_t wanted = SAMPLES_PER_SIZE * (size_t)fw_lesser(count, 3);
    for (size_t n = 0; count > 1 && n < 4 * wanted && s->survey->samples.count < wanted; n++) {
        for (int i = 0; i < count; i++) {
            int low = __builtin_ctzll((uint64_t)fw_power_of_two_above(s->declared[i].least));
            int high = __builtin_ctzll((uint64_t)fw_power_of_two_above(s->declared[i].most));
            int64_t step = fw_random_below(&random, high - low + 1);
            if (n % 2) step = fw_greater(step, fw_random_below(&random, high - low + 1));
            values[i] = INT64_C(1) << (low + step);
        }
        add_samples_at(s, values);
    }
    qsort_r(s->survey->samples.items + 1, s->survey->samples.count - 1, sizeof(fw_sample), least_work_last, &count);
}

/* Candidates */

bool fw_brief_holds(const fw_range *range, const fw_brief *brief, const int64_t *corner, bool is_aligned) {
    for (int i = 0; i < range->size_count; i++)
        if (corner[i] > brief->most[i]) return false;
    return is_aligned || !brief->is_aligned;
}

static fw_status predict_all(const surveyor *s, fw_task *task, fw_candidate *candidate) {
    candidate->times = FW_NEW(s->subject.arena, double, s->survey->samples.count);
    double *time = candidate->times;
    FW_EACH (sample, s->survey->samples) {
        fw_brief there = candidate->brief;
        memcpy(there.planned, sample->values, sizeof there.planned);
        plan_for(task->body->sizes, s->range, sample->values);
        if (!fw_brief_holds(s->range, &there, sample->corner, sample->is_aligned))
            *time = INFINITY;
        else if (task->family->predict)
            *time = task->family->predict(task);
        else
            FW_TRY(time_brief(s, &there, time));
        time++;
    }
    return FW_OK;
}

/* It is kept if, at the sample that it is made for, it beats those that would serve wherever it does. */
static fw_status consider(surveyor *s, fw_brief brief, size_t at) {
    fw_arena *scratch = fw_arena_new(s->subject.arena);
    fw_task task;
    double time = 0, rival_time = INFINITY;
    FW_TRY(try_brief(s, scratch, &brief, &task, &time));
    FW_EACH (rival, s->survey->candidates)
        if (fw_brief_holds(s->range, &rival->brief, brief.most, brief.is_aligned))
            rival_time = fmin(rival_time, rival->times[at]);
    if (time * worthwhile < rival_time) {
        fw_candidate candidate = {brief};
        FW_TRY(predict_all(s, &task, &candidate));
        FW_PUSH(s->subject.arena, s->survey->candidates, candidate);
    }
    fw_arena_free(scratch);
    return FW_OK;
}

static fw_brief brief_at(const surveyor *s, const fw_sample *sample, bool is_bounded) {
    fw_brief brief = general_brief(s, sample->is_aligned);
    for (int i = 0; i < s->range->size_count; i++) {
        brief.planned[i] = sample->values[i];
        if (is_bounded && s->gains_by_bound[i])
            brief.most[i] = fw_lesser(brief.most[i], fw_greater(sample->corner[i], LEAST_BOUND));
    }
    return brief;
}

static fw_status make_candidates(surveyor *s) {
    const fw_sample *samples = s->survey->samples.items;
    bool has_bounds = false;
    for (int i = 0; i < s->range->size_count; i++) has_bounds |= s->gains_by_bound[i];
    FW_TRY(consider(s, general_brief(s, false), 0));
    for (size_t at = 0; s->survey->candidates.count && at < s->survey->samples.count; at++) {
        FW_TRY(consider(s, brief_at(s, &samples[at], false), at));
        if (has_bounds) FW_TRY(consider(s, brief_at(s, &samples[at], true), at));
    }
    return FW_OK;
}

/* Where even the largest sizes take little more than a launch, there is nothing to gain. */
static fw_status is_worth_surveying(const surveyor *s, bool *is_worth) {
    fw_brief largest = general_brief(s, false);
    double time = 0;
    memcpy(largest.planned, largest.most, sizeof largest.planned);
    if (s->range->size_count) FW_TRY(time_brief(s, &largest, &time));
    *is_worth = time > 1.5 * FW_LAUNCH_MICROSECONDS;
    return FW_OK;
}

fw_status fw_estimate_typical_variant(const fw_subject *subject, double *microseconds) {
    fw_survey survey = {0};
    surveyor s = {*subject, &survey, &survey.range};
    *microseconds = INFINITY;
    find_axes(&s);
    if (!survey.range.size_count) return FW_OK;
    fw_brief brief = align_all(&s);
    memcpy(brief.most, brief.planned, sizeof brief.most);
    fw_task task = {0};
    double time = 0;
    FW_TRY(try_brief(&s, subject->arena, &brief, &task, &time));
    if (isfinite(time)) *microseconds = task.microseconds;
    return FW_OK;
}

fw_status fw_take_survey(const fw_subject *subject, fw_survey *out) {
    *out = (fw_survey){0};
    surveyor s = {*subject, out, &out->range};
    bool is_worth = false;
    find_axes(&s);
    FW_TRY(is_worth_surveying(&s, &is_worth));
    if (!is_worth) return FW_OK;
    FW_TRY(find_multiples(&s));
    FW_TRY(find_bounds(&s));
    take_samples(&s);
    return make_candidates(&s);
}
