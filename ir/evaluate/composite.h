/* Operands and results by name, so that one evaluation can serve a family of composites. */
#ifndef FW_IR_EVALUATE_COMPOSITE_H
#define FW_IR_EVALUATE_COMPOSITE_H

#include "ir/composite.h"
#include "ir/evaluate/evaluator.h"

static inline fw_op op_of(const fw_evaluation *evaluation) { return fw_node_op(evaluation->graph, evaluation->node); }

/* NULL if the node lacks it, or the op has none of that name. */
static inline const fw_array *operand(const fw_evaluation *evaluation, const char *name) {
    int position = fw_find_port(fw_op_info_of(op_of(evaluation))->operands, name);
    return position < 0 ? NULL : fw_operand(evaluation, (size_t)position);
}

static inline fw_array *result(const fw_evaluation *evaluation, const char *name) {
    int position = fw_find_port(fw_op_info_of(op_of(evaluation))->results, name);
    return position < 0 ? NULL : fw_result(evaluation, (size_t)position);
}

/* The type that a result will be rounded to. */
static inline fw_dtype written_type(const fw_evaluation *evaluation, const char *name) {
    return fw_tensor_type(evaluation->graph, fw_named_result(evaluation->graph, evaluation->node, name));
}

static inline double real_or(const fw_array *array, int64_t offset, double if_absent) {
    return array ? fw_real_at(array, offset) : if_absent;
}

/* Does nothing for an absent result. */
static inline void set_real(fw_array *array, int64_t offset, double value) {
    if (array) array->values[offset].real = value;
}

/* `type` is a float type. */
static inline double rounded_to(fw_dtype type, double value) {
    return fw_convert((fw_scalar){.real = value}, FW_F64, type).real;
}

#endif
