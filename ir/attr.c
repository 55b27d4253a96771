#include "ir/graph.h"

#include <string.h>

fw_attr fw_int_attr(const char *name, fw_dim value) { return (fw_attr){name, FW_ATTR_INT, .as.integer = value}; }
fw_attr fw_real_attr(const char *name, double value) { return (fw_attr){name, FW_ATTR_REAL, .as.real = value}; }
fw_attr fw_flag_attr(const char *name, bool value) { return (fw_attr){name, FW_ATTR_FLAG, .as.flag = value}; }
fw_attr fw_text_attr(const char *name, const char *value) { return (fw_attr){name, FW_ATTR_TEXT, .as.text = value}; }

fw_attr fw_ints_attr(const char *name, fw_dims values) {
    return (fw_attr){name, FW_ATTR_INTS, .count = values.count, .as.integers = values.items};
}

fw_attr fw_data_attr(const char *name, fw_dtype type, const void *elements, size_t count) {
    return (fw_attr){name, FW_ATTR_DATA, type, count, .as.data = elements};
}

fw_attr fw_operand_attr(const char *name, fw_tensor operand) {
    return (fw_attr){name, FW_ATTR_OPERAND, .as.operand = operand};
}

static bool bytes_equal(const void *a, const void *b, size_t size) { return !size || !memcmp(a, b, size); }

bool fw_attrs_equal(const fw_attr *a, const fw_attr *b) {
    if (a->kind != b->kind || a->count != b->count || a->data_type != b->data_type) return false;
    switch (a->kind) {
    case FW_ATTR_UNSET: return true;
    case FW_ATTR_INT:
    case FW_ATTR_REAL: return a->as.integer == b->as.integer; /* by bits, so that NaN equals itself */
    case FW_ATTR_FLAG: return a->as.flag == b->as.flag;
    case FW_ATTR_TEXT: return !strcmp(a->as.text, b->as.text);
    case FW_ATTR_INTS: return bytes_equal(a->as.integers, b->as.integers, a->count * sizeof(fw_dim));
    case FW_ATTR_DATA:
        return bytes_equal(a->as.data, b->as.data, (size_t)fw_packed_bytes(a->data_type, (int64_t)a->count));
    case FW_ATTR_REGION: return a->as.region == b->as.region;
    case FW_ATTR_OPERAND: return a->as.operand.id == b->as.operand.id;
    }
    return false;
}
