/* SDPA, SDPA_FP8_FWD and SDPA_MXFP8_FWD. */
#include "frontend/cudnn_json/sdpa.h"

/* These choose among cuDNN's kernels, or repeat what the tag and the ports say. */
static void pass_hints(fw_dumped_node *node) {
    static const fw_spelling implementations[] = {{"AUTO"}, {"COMPOSITE"}, {"UNIFIED"}, {NULL}};
    fw_record *keys = &node->keys;
    fw_word_field(keys, "implementation", implementations, 0);
    fw_word_field(keys, "mma_core_mode", fw_type_spellings, 0);
    FW_IGNORE(keys, "generate_stats", "is_inference", "is_mxfp8", "unfuse_fma", "rescale_threshold", "max_seq_len_kv");
}

/* Max and Sum_exp are the two parts of Stats: it is Max + log(Sum_exp). A sink counts as a key. */
static void write_softmax_parts(const fw_sdpa *self, fw_tensor scores, fw_tensor lse) {
    fw_graph *graph = self->graph;
    fw_dumped_node *node = self->node;
    bool wants_max = fw_wants_port(node, "Max");
    bool wants_sum = fw_wants_port(node, "Sum_exp");
    if (!wants_max && !wants_sum) return;
    fw_tensor greatest = fw_reduced(graph, FW_OP_REDUCE_MAX, scores, 1U << FW_KEY_AXIS, true);
    if (self->sink.id) greatest = fw_max(graph, greatest, self->sink);
    if (wants_sum) fw_write_sequences(node, "Sum_exp", self->queries, fw_shifted_exp(graph, lse, greatest));
    if (wants_max) fw_write_sequences(node, "Max", self->queries, greatest);
}

static bool wants_amax_of_weights(fw_dumped_node *node, fw_sdpa_scaling scaling) {
    return scaling != FW_UNSCALED && fw_wants_port(node, "Amax_S");
}

static bool needs_scores(fw_dumped_node *node, fw_sdpa_scaling scaling) {
    bool is_needed = fw_input_on(node, "Dropout_mask");
    is_needed |= fw_wants_port(node, "Max");
    is_needed |= fw_wants_port(node, "Sum_exp");
    return wants_amax_of_weights(node, scaling) || is_needed;
}

/* Writes the outputs that the attention op lacks. Returns O if the weights have to be masked, and else nothing. */
static fw_tensor use_scores(const fw_sdpa *self, fw_tensor lse) {
    fw_graph *graph = self->graph;
    fw_sdpa_scores scores = fw_score_keys(self);
    write_softmax_parts(self, scores.values, lse);
    bool wants_amax = wants_amax_of_weights(self->node, self->scaling);
    if (!wants_amax && !self->dropout_mask.id) return FW_NO_TENSOR;
    fw_tensor weights = fw_shifted_exp(graph, scores.values, lse);
    weights = fw_sdpa_dropped(self, weights, fw_sdpa_kept(self));
    if (wants_amax) fw_write_amax(self->node, "Amax_S", weights);
    if (!self->dropout_mask.id) return FW_NO_TENSOR;
    weights = fw_scaled(graph, weights, fw_read_fp8_factor(self, "Scale_S"));
    weights = fw_converted(graph, weights, fw_tensor_type(graph, self->v));
    return fw_matmul(graph, weights, fw_sdpa_factor(self, self->v, scores.live_keys));
}

/* The attention op rounds the weights under a scale of its own, so for its result Scale_S is just one more factor. */
static fw_tensor rescale_output(const fw_sdpa *self, fw_tensor o) {
    fw_graph *graph = self->graph;
    fw_tensor descale = self->dropout_mask.id ? FW_NO_TENSOR : fw_read_fp8_factor(self, "Scale_S");
    descale = fw_scaled(graph, descale, fw_read_fp8_factor(self, "Descale_S"));
    descale = fw_scaled(graph, descale, fw_read_fp8_factor(self, "Descale_V"));
    o = fw_scaled(graph, fw_as(graph, o, FW_F32), descale);
    fw_write_amax(self->node, "Amax_O", o);
    return fw_scaled(graph, o, fw_read_fp8_factor(self, "Scale_O"));
}

static void import_forward(fw_dumped_node *node, fw_sdpa_scaling scaling) {
    bool has_scores = needs_scores(node, scaling);
    fw_sdpa self;
    pass_hints(node);
    if (!fw_read_sdpa(node, scaling, has_scores || fw_wants_port(node, "RNG_DUMP"), &self)) return;
    bool wants_stats = fw_wants_port(node, "Stats");
    size_t count = wants_stats || has_scores ? 2 : 1;
    const fw_tensor *results = fw_attend(&self, FW_OP_ATTENTION, FW_TENSORS(self.q, self.k, self.v), count).items;
    fw_tensor masked = has_scores ? use_scores(&self, results[1]) : FW_NO_TENSOR;
    fw_tensor o = masked.id ? masked : results[0];
    fw_write_sequences(node, "O", self.queries, scaling == FW_UNSCALED ? o : rescale_output(&self, o));
    if (wants_stats) fw_write_sequences(node, "Stats", self.queries, results[1]);
    fw_write_rng_dump(&self);
}

void fw_import_sdpa(fw_dumped_node *node) { import_forward(node, FW_UNSCALED); }
void fw_import_fp8_sdpa(fw_dumped_node *node) { import_forward(node, FW_TENSOR_SCALED); }
void fw_import_mxfp8_sdpa(fw_dumped_node *node) { import_forward(node, FW_BLOCK_SCALED); }
