/* Value numbering: two nodes with the same key compute the same results. */
#include "passes/runner.h"

#include <string.h>

typedef struct {
    int64_t kind, value;
} operand_key;

static operand_key key_of_operand(const fw_graph *graph, fw_tensor tensor) {
    if (!fw_tensor_is_literal(graph, tensor, NULL)) return (operand_key){FW_NO_TYPE, tensor.id};
    return (operand_key){fw_tensor_type(graph, tensor), fw_tensor_at(graph, tensor)->literal.integer};
}

static void add_attr(fw_text *key, const fw_attr *attr) {
    const int64_t header[] = {attr->kind, attr->data_type, (int64_t)attr->count};
    fw_text_write(key, header, sizeof header);
    if (attr->kind == FW_ATTR_TEXT) {
        fw_text_write(key, attr->as.text, strlen(attr->as.text) + 1);
    } else if (attr->kind == FW_ATTR_INTS) {
        fw_text_write(key, attr->as.integers, attr->count * sizeof(fw_dim));
    } else if (attr->kind == FW_ATTR_DATA) {
        uint64_t hash = fw_hash(attr->as.data, (size_t)fw_packed_bytes(attr->data_type, (int64_t)attr->count));
        fw_text_write(key, &hash, sizeof hash);
    } else if (attr->kind) {
        fw_text_write(key, &attr->as, attr->kind == FW_ATTR_FLAG ? sizeof(bool) : sizeof attr->as);
    }
}

static void make_key(fw_text *key, const fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    fw_tensors inputs = fw_node_inputs(graph, node);
    fw_tensors results = fw_node_results(graph, node);
    const int64_t header[] = {op, (int64_t)inputs.count, (int64_t)results.count};
    key->size = 0;
    fw_text_write(key, header, sizeof header);
    bool swaps = false;
    if (fw_op_has(op, FW_COMMUTES)) {
        const operand_key pair[] = {key_of_operand(graph, inputs.items[0]), key_of_operand(graph, inputs.items[1])};
        swaps = memcmp(&pair[0], &pair[1], sizeof *pair) > 0;
    }
    for (size_t i = 0; i < inputs.count; i++) {
        operand_key operand = key_of_operand(graph, inputs.items[swaps ? 1 - i : i]);
        fw_text_write(key, &operand, sizeof operand);
    }
    FW_EACH (result, results) fw_text_write(key, &(fw_dtype){fw_tensor_type(graph, *result)}, sizeof(fw_dtype));
    fw_attrs attrs = fw_node_attrs(graph, node);
    FW_EACH (attr, attrs) add_attr(key, attr);
}

/* The key holds only a hash of a constant's values. */
static bool have_equal_attrs(const fw_graph *graph, fw_node a, fw_node b) {
    fw_attrs attrs = fw_node_attrs(graph, a);
    for (size_t i = 0; i < attrs.count; i++)
        if (!fw_attrs_equal(&attrs.items[i], &fw_node_attrs(graph, b).items[i])) return false;
    return true;
}

void fw_number_values(fw_arena *scratch, fw_graph *graph) {
    fw_map first_with_key = {0};
    fw_text key = {.arena = scratch};
    FW_EACH_NODE (node, graph) {
        fw_attrs attrs = fw_node_attrs(graph, node);
        FW_EACH (attr, attrs)
            if (attr->kind == FW_ATTR_REGION) fw_number_values(scratch, attr->as.region);
        make_key(&key, graph, node);
        fw_node *first = fw_map_insert(scratch, &first_with_key, key.data, key.size, sizeof node);
        if (!first->id) {
            *first = node;
        } else if (have_equal_attrs(graph, *first, node)) {
            for (size_t i = 0; i < fw_node_results(graph, node).count; i++)
                fw_replace(graph, fw_node_result(graph, node, i), fw_node_result(graph, *first, i));
            fw_erase(graph, node);
        }
    }
}

fw_status fw_pass_common_subexpressions(fw_pass_context *context, fw_graph *graph) {
    fw_number_values(context->scratch, graph);
    return FW_OK;
}
