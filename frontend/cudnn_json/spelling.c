#include "frontend/cudnn_json/spelling.h"

#include "base/integer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const fw_spelling fw_type_spellings[] = {
    {"FLOAT", FW_F32},
    {"DOUBLE", FW_F64},
    {"HALF", FW_F16},
    {"BFLOAT16", FW_BF16},
    {"FP8_E4M3", FW_F8E4M3},
    {"FP8_E5M2", FW_F8E5M2},
    {"FP8_E8M0", FW_F8E8M0},
    {"FP4_E2M1", FW_F4E2M1},
    {"INT64", FW_I64},
    {"INT32", FW_I32},
    {"INT8", FW_I8},
    {"UINT8", FW_U8},
    {"INT4", FW_I4},
    {"BOOLEAN", FW_BOOL},
    {"INT8x4", FW_NO_TYPE},
    {"UINT8x4", FW_NO_TYPE},
    {"INT8x32", FW_NO_TYPE},
    {"FAST_FLOAT_FOR_FP8", FW_NO_TYPE},
    {"COMPLEX_FP32", FW_NO_TYPE},
    {"COMPLEX_FP64", FW_NO_TYPE},
    {NULL},
};

const fw_spelling fw_pointwise_spellings[] = {
    {"IDENTITY", FW_OP_CAST},
    {"GEN_INDEX", FW_OP_IOTA},
    {"BINARY_SELECT", FW_OP_SELECT},
    {"ABS", FW_OP_ABS},
    {"NEG", FW_OP_NEG},
    {"CEIL", FW_OP_CEIL},
    {"FLOOR", FW_OP_FLOOR},
    {"SQRT", FW_OP_SQRT},
    {"RSQRT", FW_OP_RSQRT},
    {"RECIPROCAL", FW_OP_RECIPROCAL},
    {"EXP", FW_OP_EXP},
    {"LOG", FW_OP_LOG},
    {"SIN", FW_OP_SIN},
    {"COS", FW_OP_COS},
    {"TAN", FW_OP_TAN},
    {"ERF", FW_OP_ERF},
    {"LOGICAL_NOT", FW_OP_LOGICAL_NOT},
    {"ADD", FW_OP_ADD},
    {"SUB", FW_OP_SUB},
    {"MUL", FW_OP_MUL},
    {"DIV", FW_OP_DIV},
    {"MOD", FW_OP_MOD},
    {"POW", FW_OP_POW},
    {"MIN", FW_OP_MIN},
    {"MAX", FW_OP_MAX},
    {"ADD_SQUARE", FW_OP_ADD_SQUARE},
    {"LOGICAL_AND", FW_OP_LOGICAL_AND},
    {"LOGICAL_OR", FW_OP_LOGICAL_OR},
    {"CMP_EQ", FW_OP_EQ},
    {"CMP_NEQ", FW_OP_NE},
    {"CMP_GT", FW_OP_GT},
    {"CMP_GE", FW_OP_GE},
    {"CMP_LT", FW_OP_LT},
    {"CMP_LE", FW_OP_LE},
    {"RELU_FWD", FW_OP_RELU},
    {"RELU_BWD", FW_OP_RELU_BACKWARD},
    {"TANH_FWD", FW_OP_TANH},
    {"TANH_BWD", FW_OP_TANH_BACKWARD},
    {"SIGMOID_FWD", FW_OP_SIGMOID},
    {"SIGMOID_BWD", FW_OP_SIGMOID_BACKWARD},
    {"ELU_FWD", FW_OP_ELU},
    {"ELU_BWD", FW_OP_ELU_BACKWARD},
    {"GELU_FWD", FW_OP_GELU},
    {"GELU_BWD", FW_OP_GELU_BACKWARD},
    {"GELU_APPROX_TANH_FWD", FW_OP_GELU_TANH},
    {"GELU_APPROX_TANH_BWD", FW_OP_GELU_TANH_BACKWARD},
    {"SOFTPLUS_FWD", FW_OP_SOFTPLUS},
    {"SOFTPLUS_BWD", FW_OP_SOFTPLUS_BACKWARD},
    {"SWISH_FWD", FW_OP_SILU},
    {"SWISH_BWD", FW_OP_SILU_BACKWARD},
    {NULL},
};

const fw_spelling fw_reduction_spellings[] = {
    {"ADD", FW_OP_REDUCE_SUM},
    {"MUL", FW_OP_REDUCE_PROD},
    {"MUL_NO_ZEROS", FW_OP_REDUCE_PROD_NONZERO},
    {"MIN", FW_OP_REDUCE_MIN},
    {"MAX", FW_OP_REDUCE_MAX},
    {"AMAX", FW_OP_REDUCE_AMAX},
    {"AVG", FW_OP_REDUCE_MEAN},
    {"NORM1", FW_OP_REDUCE_NORM1},
    {"NORM2", FW_OP_REDUCE_NORM2},
    {NULL},
};

const fw_pointwise_parameter fw_pointwise_parameters[] = {
    {"relu_lower_clip", "lower", FW_OP_RELU, FW_OP_RELU_BACKWARD},
    {"relu_upper_clip", "upper", FW_OP_RELU, FW_OP_RELU_BACKWARD},
    {"relu_lower_clip_slope", "slope", FW_OP_RELU, FW_OP_RELU_BACKWARD},
    {"swish_beta", "beta", FW_OP_SILU, FW_OP_SILU_BACKWARD},
    {"elu_alpha", "alpha", FW_OP_ELU, FW_OP_ELU_BACKWARD},
    {"softplus_beta", "beta", FW_OP_SOFTPLUS, FW_OP_SOFTPLUS_BACKWARD},
    {NULL},
};

const fw_spelling *fw_find_spelling(const fw_spelling *table, const char *word) {
    for (; table->word; table++)
        if (!strcmp(table->word, word)) return table;
    return NULL;
}

const char *fw_spell(const fw_spelling *table, int meaning) {
    for (; meaning && table->word; table++)
        if (table->meaning == meaning) return table->word;
    return NULL;
}

const char *fw_spell_float(fw_arena *arena, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return fw_format(arena, "%08" PRIX32, bits);
}

bool fw_read_spelt_float(const char *text, float *value) {
    enum { DIGITS = 8 };
    if (strspn(text, "0123456789ABCDEFabcdef") != DIGITS || text[DIGITS]) return false;
    uint32_t bits = (uint32_t)strtoul(text, NULL, 16);
    memcpy(value, &bits, sizeof bits);
    return true;
}

/* A geometric series over the largest power of two of the heads. The other heads take the values between its first. */
float fw_alibi_slope(int64_t head, int64_t heads) {
    int64_t series = fw_power_of_two_above(heads + 1) / 2;
    double step = head < series ? (double)head + 1 : (double)(head - series) + 0.5;
    return (float)exp2(-8 * step / (double)series);
}
