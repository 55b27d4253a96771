/* cuDNN's engines and their configurations, as descriptors and as plain values. */
#ifndef FW_RUNTIME_CUDNN_ENGINE_H
#define FW_RUNTIME_CUDNN_ENGINE_H

#include "runtime/cudnn/choice.h"
#include "runtime/cudnn/descriptor.h"

typedef struct {
    int type;
    int64_t least, most, step;
} fw_cudnn_knob_range;

typedef struct {
    int64_t number;
    fw_cudnn_notes notes;
    FW_VEC(fw_cudnn_knob_range) knobs;
} fw_cudnn_engine;

typedef FW_VEC(fw_cudnn_engine) fw_cudnn_engines;

/* The engines of the graph's family that this GPU has. Not all of them take the graph. */
FW_MUST_USE fw_status fw_cudnn_list_engines(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                                            fw_cudnn_engines *out);

/* Fails if the engine does not take the graph with those knobs. */
FW_MUST_USE fw_status fw_cudnn_configure(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                                         const fw_cudnn_configuration *configuration, cudnnBackendDescriptor_t *out);

enum { FW_CUDNN_NOT_STATED = -1 };

typedef struct {
    fw_cudnn_configuration configuration;
    fw_cudnn_notes notes;
    int64_t workspace, shared; /* in bytes; most engines do not state the latter */
} fw_cudnn_traits;

FW_MUST_USE fw_status fw_cudnn_read_traits(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                                           fw_cudnn_traits *out);

#endif
