/* "Agreeing with the reference" of docs/numerics.md, for one output. */
#ifndef FW_LOWER_VERIFY_COMPARE_H
#define FW_LOWER_VERIFY_COMPARE_H

#include "ir/evaluate/schedule.h"

#include <fusewright/verify.h>

/* For each output, the tolerance of the narrowest type that was rounded to on the way; 0 if it must match exactly. */
double *fw_find_tolerances(fw_arena *arena, const fw_schedule *schedule);

typedef struct {
    fw_array got, expected; /* the same part */
    double tolerance;
    struct fw_movement *movements; /* of each element over the varied runs so far; NULL before the first */
    int64_t worst;                 /* the element that disagrees most */
} fw_comparison;

/* The least part that holds every element for which a disagreeing output needs an excuse. */
fw_array fw_disputed_part(fw_arena *arena, const fw_comparison *comparison);
/* Notes how far a varied run moved each element of a part from where the same graph has it unvaried. */
void fw_note_movement(fw_arena *arena, fw_comparison *comparison, const fw_array *unvaried, const fw_array *varied);
/* Fills in the report's figures and verdict. */
void fw_compare(fw_comparison *comparison, fw_output_report *report);
/* FW_MISMATCH, naming the worst element. */
FW_MUST_USE fw_status fw_describe_mismatch(fw_arena *scratch, const fw_comparison *comparison,
                                           const fw_output_report *report);

#endif
