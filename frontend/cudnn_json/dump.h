/* A dump's tensors and nodes as the frontend declares them, linked to each other and checked for corruption. */
#ifndef FW_FRONTEND_CUDNN_JSON_DUMP_H
#define FW_FRONTEND_CUDNN_JSON_DUMP_H

#include "frontend/cudnn_json/record.h"

/* Bounds on the numbers in a dump, which keep arithmetic on any two of them from overflowing. */
#define FW_MOST_EXTENT (INT64_C(1) << 48)
#define FW_MOST_COUNT INT32_MAX

typedef enum { FW_NOT_REORDERED, FW_IN_SCALE_TILES, FW_OTHERWISE_REORDERED } fw_reordering;

typedef struct fw_dump fw_dump;
typedef struct fw_dumped_tensor fw_dumped_tensor;

typedef struct {
    fw_record keys, inputs, outputs;
    fw_dump *dump;
    fw_graph *graph;
    const char *tag;
    fw_op op;         /* where several tags share one function, the op that this one becomes */
    fw_dtype compute; /* the type of its arithmetic */
    size_t first_id;  /* of the tensors that are made for it */
} fw_dumped_node;

struct fw_dumped_tensor {
    fw_record keys;
    const char *name;
    int64_t uid;
    bool has_uid, is_virtual, is_by_value;
    /* Before validation, results may lack a type, dims (the rank is 0) and strides. Importing their writer fills them.
     */
    fw_type type;
    int stride_count;
    fw_dim strides[FW_MAX_RANK];
    size_t alignment;
    fw_reordering reordering;  /* a virtual tensor has no memory to reorder, but may be padded for it */
    fw_dumped_tensor *offsets; /* of a ragged tensor */
    int64_t offset_unit;       /* in elements */

    const fw_dumped_node *writer;
    size_t readers;
    fw_tensor value; /* empty until it is first read or written */
};

struct fw_dump {
    fw_reading reading;
    fw_record root;
    fw_dtype io_type, intermediate_type, compute_type; /* the defaults; the first two may be missing */
    FW_VEC(fw_dumped_tensor *) tensors;
    fw_map by_key;
    FW_VEC(fw_dumped_node *) nodes;
};

/* `dump->reading` must be set. */
void fw_read_dump(fw_dump *dump);
/* Adds the table of tensors, once the defaults are known. */
void fw_read_tensors(fw_dump *dump, bool is_keyed_by_uid);
/* Gives the inputs and outputs the names by which they are bound. */
void fw_name_tensors(fw_dump *dump);
/* Takes back what build_operation_graph does to the user's tensors, so that every stage gives the same graph. */
void fw_undo_build(fw_dump *dump);

/* The tensor at a port of `node->inputs` or `node->outputs`; NULL if there is none. */
fw_dumped_tensor *fw_tensor_on(const fw_dump *dump, fw_record *ports, const char *port);
/* The same from a node. The port counts as understood. */
static inline fw_dumped_tensor *fw_input_on(fw_dumped_node *node, const char *port) {
    return fw_tensor_on(node->dump, &node->inputs, port);
}
static inline fw_dumped_tensor *fw_output_on(fw_dumped_node *node, const char *port) {
    return fw_tensor_on(node->dump, &node->outputs, port);
}

/* From the keys "dim" and "stride". */
void fw_read_shape(fw_record *keys, fw_dumped_tensor *tensor);
/* A key that holds a type, for tensors. */
fw_dtype fw_type_field(fw_record *record, const char *key, fw_dtype otherwise);

#endif
