/* An operation graph's descriptors, checked and connected by their UIDs. */
#ifndef FW_TESTS_CUDNN_FAKE_GRAPH_H
#define FW_TESTS_CUDNN_FAKE_GRAPH_H

#include "tests/cudnn/fake/operation.h"

typedef struct {
    operation *operations; /* writers before readers */
    tensor *tensors;
    int operation_count, tensor_count;
} operation_graph;

operation_graph read_graph(fw_arena *arena, const descriptor *d);

/* Whether a field of the operation with one of these traits holds the tensor. */
bool uses_as(const operation *op, const tensor *t, field_traits traits);

#endif
