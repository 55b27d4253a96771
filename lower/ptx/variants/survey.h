/* A unit's candidate kernels, and their predicted times over the range of its named sizes. */
#ifndef FW_LOWER_PTX_VARIANTS_SURVEY_H
#define FW_LOWER_PTX_VARIANTS_SURVEY_H

#include "lower/ptx/family/family.h"

/* The range has an axis for each named size that the unit's work grows with, and after them one for each measure. */
enum { FW_WORK, FW_RESULTS, FW_MEASURES };
enum { FW_MOST_VARYING_SIZES = 6, FW_RANGE_AXES = FW_MOST_VARYING_SIZES + FW_MEASURES };

/* Below this many flops, the launches that pad the operands cost more than they save. */
#define FW_LEAST_DETOUR_FLOPS (INT64_C(1) << 28)

typedef struct {
    int size_count;
    size_t numbers[FW_MOST_VARYING_SIZES];
    /* Of each size that a kernel gains by knowing to be a multiple of something; 0 for the others. Sizes count as
     * aligned only if all of those are. */
    int64_t multiples[FW_MOST_VARYING_SIZES];
    fw_dim measures[FW_MEASURES]; /* its flops or else its bytes, and the elements of its first result */
    bool has_products;
} fw_range;

static inline bool fw_has_multiples(const fw_range *range) {
    for (int i = 0; i < range->size_count; i++)
        if (range->multiples[i]) return true;
    return false;
}

/* What a kernel may take for granted, and what it is made for. */
typedef struct {
    int64_t most[FW_MOST_VARYING_SIZES];
    bool is_aligned;
    int64_t planned[FW_MOST_VARYING_SIZES];
} fw_brief;

typedef struct {
    int64_t values[FW_MOST_VARYING_SIZES];
    int64_t corner[FW_RANGE_AXES]; /* it stands for the sizes up to here, from the next sample's corner below */
    bool is_aligned;
    double weight;
} fw_sample;

typedef struct {
    fw_brief brief;
    double *times; /* at each sample; infinite where the brief does not hold */
} fw_candidate;

typedef struct {
    fw_range range;
    FW_VEC(fw_sample) samples;       /* the first is at the typical sizes */
    FW_VEC(fw_candidate) candidates; /* the first takes nothing for granted; none if there is nothing to choose */
    bool wants_detour;               /* unaligned sizes are so slow that the passes should get to plan for them */
} fw_survey;

typedef struct {
    fw_arena *arena;
    fw_job *job;
    fw_graph *body;
} fw_subject;

FW_MUST_USE fw_status fw_take_survey(const fw_subject *subject, fw_survey *out);
/* The time at the typical sizes of a kernel that is made for just those, or infinity. */
FW_MUST_USE fw_status fw_estimate_typical_variant(const fw_subject *subject, double *microseconds);
bool fw_takes_detour(const fw_survey *survey, const fw_sample *sample);
/* Whether it holds for all sizes up to that corner. */
bool fw_brief_holds(const fw_range *range, const fw_brief *brief, const int64_t *corner, bool is_aligned);
/* Analyses a copy of the body whose sizes are declared as the brief says. `unit` may be NULL. */
FW_MUST_USE fw_status fw_analyse_for(const fw_subject *subject, const fw_range *range, const fw_brief *brief,
                                     fw_unit *unit, fw_task *task);

#endif
