/* Cutting a reshape into the smallest runs of axes that exchange elements only with each other. */
#ifndef FW_LOWER_PTX_EXPRESSION_RESHAPE_H
#define FW_LOWER_PTX_EXPRESSION_RESHAPE_H

#include "ir/graph.h"

/* Where the runs that start at axis `a_first` of one type and `b_first` of the other end. Either may be empty, if the
 * other holds only unit axes. */
static inline void fw_find_matching_runs(fw_sizes *sizes, const fw_type *a, const fw_type *b, int a_first, int b_first,
                                         int *a_end, int *b_end) {
    for (int length = 1; length <= a->rank - a_first + b->rank - b_first; length++) {
        for (*a_end = a_first; *a_end <= a->rank && *a_end <= a_first + length; ++*a_end) {
            *b_end = b_first + length - (*a_end - a_first);
            if (*b_end <= b->rank && fw_size_product(sizes, a->dims + a_first, (size_t)(*a_end - a_first)) ==
                                         fw_size_product(sizes, b->dims + b_first, (size_t)(*b_end - b_first)))
                return;
        }
    }
    *a_end = a->rank;
    *b_end = b->rank;
}

#endif
