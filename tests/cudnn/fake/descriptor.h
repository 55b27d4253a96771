/* The stand-in's descriptors, which keep whatever they are given. */
#ifndef FW_TESTS_CUDNN_FAKE_DESCRIPTOR_H
#define FW_TESTS_CUDNN_FAKE_DESCRIPTOR_H

#include <stdatomic.h>
#include <stdbool.h>

#pragma GCC visibility push(default)
#include <cudnn_graph.h>
#pragma GCC visibility pop

enum { MOST_ATTRIBUTES = 24 };

typedef struct descriptor descriptor;

typedef union {
    int64_t integer; /* or an enum, a bool or a character */
    double real;     /* given as a float or as a double */
    cudnnFraction_t fraction;
    void *pointer;
    descriptor *other;
} attribute_element;

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    attribute_element *elements; /* in the attribute's own allocation */
} attribute;

struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool is_final;
    attribute *attributes[MOST_ATTRIBUTES];
    descriptor *graph; /* of a configuration */
    int number;        /* of a configuration or its engine */
    atomic_flag is_in_use;
};

/* An attribute that is not set has no elements, and reads as zero. */
const attribute *find_attribute(const descriptor *d, cudnnBackendAttributeName_t name);
#define GET(d, name) (find_attribute((d), CUDNN_ATTR_##name)->elements)
#define COUNT(d, name) (find_attribute((d), CUDNN_ATTR_##name)->count)

void evaluate_graph(const descriptor *graph, const descriptor *pack);

#endif
