/* The ops whose elements depend only on their position. */
#include "ir/evaluate/primitives.h"

#include <string.h>

void fw_link_source(fw_evaluation *evaluation) {
    fw_array *y = fw_result(evaluation, 0);
    for (int axis = 0; axis < y->rank; axis++) y->links[axis] = axis + 1;
}

void fw_evaluate_constant(fw_evaluation *evaluation) {
    fw_attr values = fw_node_attr(evaluation->graph, evaluation->node, "values");
    fw_array *y = fw_result(evaluation, 0);
    y->type = values.data_type;
    FW_EACH_INDEX (at, y)
        y->values[at.offset] =
            fw_load_element(y->type, values.as.data, values.count == 1 ? 0 : fw_whole_offset(y, at.index));
}

void fw_evaluate_iota(fw_evaluation *evaluation) {
    int axis = (int)fw_int_value(evaluation, "axis");
    fw_array *y = fw_result(evaluation, 0);
    y->type = FW_I64;
    FW_EACH_INDEX (at, y) y->values[at.offset].integer = fw_position(y, axis, at.index[axis]);
}

void fw_evaluate_size_value(fw_evaluation *evaluation) {
    fw_array *y = fw_result(evaluation, 0);
    y->type = FW_I64;
    y->values[0].integer = fw_int_value(evaluation, "size");
}

/* Philox 4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). */
uint32_t fw_philox_word(uint64_t seed, uint64_t offset, uint64_t position) {
    uint64_t block = position / 4;
    uint32_t words[4] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)offset, (uint32_t)(offset >> 32)};
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    for (int round = 0; round < 10; round++) {
        uint64_t low = UINT64_C(0xD2511F53) * words[0];
        uint64_t high = UINT64_C(0xCD9E8D57) * words[2];
        uint32_t next[4] = {(uint32_t)(high >> 32) ^ words[1] ^ key[0], (uint32_t)high,
                            (uint32_t)(low >> 32) ^ words[3] ^ key[1], (uint32_t)low};
        memcpy(words, next, sizeof words);
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    return words[position % 4];
}

void fw_evaluate_random_bits(fw_evaluation *evaluation) {
    uint64_t seed = (uint64_t)fw_operand(evaluation, 0)->values[0].integer;
    uint64_t offset = (uint64_t)fw_operand(evaluation, 1)->values[0].integer;
    fw_array *y = fw_result(evaluation, 0);
    y->type = FW_I32;
    FW_EACH_INDEX (at, y)
        y->values[at.offset] = fw_decode(FW_I32, fw_philox_word(seed, offset, (uint64_t)fw_whole_offset(y, at.index)));
}
