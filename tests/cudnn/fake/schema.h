/* Which attributes a descriptor takes, of which types, and what each is for. */
#ifndef FW_TESTS_CUDNN_FAKE_SCHEMA_H
#define FW_TESTS_CUDNN_FAKE_SCHEMA_H

#include "tests/cudnn/fake/descriptor.h"

typedef enum {
    OPTIONAL = 0,
    REQUIRED = 1 << 0,
    LIST = 1 << 1,     /* has any number of elements */
    READ = 1 << 2,     /* a tensor whose values are loaded for the operation */
    PEEKED = 1 << 3,   /* a tensor of which the operation fetches single elements from memory */
    WRITTEN = 1 << 4,  /* a tensor that the operation computes */
    OR_INT64 = 1 << 5, /* a number may stand in the tensor's place */
    OR_FLOAT = 1 << 6, /* a double may be given as a float */
    ALPHA = 1 << 7,    /* the factor of the result */
    BETA = 1 << 8,     /* the factor of what the output held before, which is added */
} field_traits;

typedef struct schema schema;

typedef struct {
    const char *text;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    field_traits traits;
    const schema *nested; /* of an attribute that is a descriptor */
} field;

struct schema {
    const char *text;
    cudnnBackendDescriptorType_t type;
    field fields[MOST_ATTRIBUTES]; /* ended by one with no text */
};

/* clang-format off */
#define SCHEMA_OF(type) #type, CUDNN_BACKEND_##type##_DESCRIPTOR
#define FIELD(name, type, traits) {#name, CUDNN_ATTR_##name, CUDNN_TYPE_##type, (traits), NULL}
#define NESTED(name, nested, traits) {#name, CUDNN_ATTR_##name, CUDNN_TYPE_BACKEND_DESCRIPTOR, (traits), &(nested)}
/* clang-format on */

/* Refuses a descriptor that, with those it refers to, is not final or not as the schema says. */
void check_descriptor(const descriptor *d, const schema *expected);

#define REAL_OR(d, name, otherwise) (COUNT(d, name) ? GET(d, name)->real : (otherwise))

#endif
