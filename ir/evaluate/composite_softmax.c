#include "ir/evaluate/composite.h"

#include <math.h>

static fw_groups rows_of(const fw_evaluation *evaluation, const fw_array *array) {
    return fw_group_elements(evaluation->scratch, array, 1U << fw_int_value(evaluation, "axis"));
}

void fw_evaluate_softmax(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    fw_array *y = result(evaluation, "y");
    bool takes_logarithm = op_of(evaluation) == FW_OP_LOG_SOFTMAX;
    fw_groups rows = rows_of(evaluation, x);
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t start = rows.starts[row];
        double greatest = -INFINITY;
        double total = 0;
        for (int64_t i = 0; i < rows.length; i++) greatest = fmax(greatest, fw_real_at(x, start + rows.members[i]));
        for (int64_t i = 0; i < rows.length; i++) total += exp(fw_real_at(x, start + rows.members[i]) - greatest);
        for (int64_t i = 0; i < rows.length; i++) {
            double shifted = fw_real_at(x, start + rows.members[i]) - greatest;
            set_real(y, start + rows.members[i], takes_logarithm ? shifted - log(total) : exp(shifted) / total);
        }
    }
}

void fw_evaluate_softmax_backward(fw_evaluation *evaluation) {
    const fw_array *dy = operand(evaluation, "dy");
    const fw_array *y = operand(evaluation, "y");
    fw_array *dx = result(evaluation, "dx");
    bool takes_logarithm = op_of(evaluation) == FW_OP_LOG_SOFTMAX_BACKWARD;
    fw_groups rows = rows_of(evaluation, y);
    for (int64_t row = 0; row < rows.count; row++) {
        double total = 0;
        for (int64_t i = 0; i < rows.length; i++) {
            int64_t at = rows.starts[row] + rows.members[i];
            total += fw_real_at(dy, at) * (takes_logarithm ? 1 : fw_real_at(y, at));
        }
        for (int64_t i = 0; i < rows.length; i++) {
            int64_t at = rows.starts[row] + rows.members[i];
            double gradient = fw_real_at(dy, at);
            double value = fw_real_at(y, at);
            set_real(dx, at, takes_logarithm ? gradient - exp(value) * total : (gradient - total) * value);
        }
    }
}
