/* The configurations that could run an operation graph, in the order in which they are tried. */
#ifndef FW_RUNTIME_CUDNN_OFFERS_H
#define FW_RUNTIME_CUDNN_OFFERS_H

#include "runtime/cudnn/engine.h"

typedef struct {
    cudnnBackendDescriptor_t descriptor;
    fw_cudnn_traits traits;
    const char *source;    /* "stored", or the first heuristic that offers it: "a", "b" or "fallback" */
    const char *exclusion; /* why the choice does not admit it, such as "has the note fft"; NULL if it does */
} fw_cudnn_offer;

typedef FW_VEC(fw_cudnn_offer) fw_cudnn_offers;

/* Lists each once, those that the choice excludes too. Fails unless it admits one: with FW_INVALID if an engine is
 * pinned, and otherwise with FW_UNSUPPORTED. */
FW_MUST_USE fw_status fw_cudnn_find_offers(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                                           const fw_cudnn_choice *choice, fw_cudnn_offers *out);

#endif
