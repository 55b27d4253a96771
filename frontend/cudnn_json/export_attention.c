/* Attention and its gradients. */
#include "frontend/cudnn_json/export_sequences.h"
#include "frontend/cudnn_json/spelling.h"
#include "ir/attention.h"
#include "passes/decompose/decomposition.h"
#include "passes/match.h"
#include "passes/products/precision.h"

#include <math.h>

typedef struct {
    fw_exporter *exporter;
    const fw_graph *graph;
    fw_node node;
    fw_type scores;
    fw_export_sequences queries, keys;
    bool is_backward, is_fp8;
    fw_draft_node *sdpa;
} sdpa_writer;

static fw_tensor given(const sdpa_writer *self, const char *name) {
    return fw_named_operand(self->graph, self->node, name);
}

static fw_tensor if_read(const sdpa_writer *self, fw_tensor result) {
    return fw_is_read(self->graph, result) ? result : FW_NO_TENSOR;
}

/* NULL if the node has none of that name. */
static const fw_graph *region_of(const sdpa_writer *self, const char *name) {
    fw_attr attr = fw_node_attr(self->graph, self->node, name);
    return attr.kind == FW_ATTR_REGION ? attr.as.region : NULL;
}

/* ALiBi, the one score modifier that the format has */

/* The other operand of the commutative op that makes `tensor`, in f32, of `known`; or an empty handle. */
static fw_tensor other_operand(const fw_graph *region, fw_tensor tensor, fw_op op, fw_tensor known) {
    fw_node node = fw_produced_by(region, tensor, op);
    for (size_t side = 0; node.id && fw_tensor_type(region, tensor) == FW_F32 && side < 2; side++)
        if (fw_node_input(region, node, side).id == known.id) return fw_node_input(region, node, 1 - side);
    return FW_NO_TENSOR;
}

static bool are_alibi_slopes(const sdpa_writer *self, const fw_graph *graph, fw_tensor slopes) {
    const fw_tensor_data *data = fw_tensor_at(graph, slopes);
    if (graph->outer && data->kind == FW_TENSOR_INPUT && data->outer_position >= 0)
        return are_alibi_slopes(self, self->graph,
                                fw_node_input(self->graph, self->node, (size_t)data->outer_position));
    fw_type by_head = fw_with_dtype(fw_with_unit_axes(self->scores, ~(1U << FW_HEAD_AXIS)), FW_F32);
    fw_attr values = fw_node_attr(graph, fw_produced_by(graph, slopes, FW_OP_CONSTANT), "values");
    int64_t heads = self->scores.dims[FW_HEAD_AXIS];
    if ((int64_t)values.count != heads || !fw_is_float(values.data_type) || data->type.rank > FW_ATTENTION_RANK)
        return false;
    fw_type type = fw_at_rank(data->type, FW_ATTENTION_RANK);
    for (int64_t head = 0; head < heads; head++)
        if ((float)fw_load_element(values.data_type, values.as.data, head).real != fw_alibi_slope(head, heads))
            return false;
    return fw_types_equal(&type, &by_head);
}

/* Whether the scores become s + slopes * (col - row), and their gradient passes through. */
static bool is_alibi(const sdpa_writer *self) {
    enum { SCORES = 0, ROW = 1 + FW_ROW_AXIS, COL = 1 + FW_KEY_AXIS };
    const fw_graph *score = region_of(self, "score");
    const fw_graph *gradient = region_of(self, "score_gradient");
    if (!score || (gradient && gradient->outputs.items[0].id != gradient->inputs.items[0].id)) return false;
    const fw_tensor *parameters = score->inputs.items;
    fw_tensor bias = other_operand(score, score->outputs.items[0], FW_OP_ADD, parameters[SCORES]);
    fw_nodes readers = fw_tensor_users(score, parameters[COL]);
    if (readers.count != 1 || fw_node_op(score, readers.items[0]) != FW_OP_SUB) return false;
    fw_tensor distance = fw_node_result(score, readers.items[0], 0);
    if (fw_node_input(score, readers.items[0], 1).id != parameters[ROW].id || fw_tensor_type(score, distance) != FW_I32)
        return false;
    fw_tensor slopes = other_operand(score, bias, FW_OP_MUL, distance);
    return slopes.id && are_alibi_slopes(self, score, slopes);
}

/* What the format lacks */

static fw_type bias_shape(const sdpa_writer *self) {
    fw_type shape = fw_at_rank(*fw_type_of(self->graph, given(self, "bias")), FW_ATTENTION_RANK);
    shape.dims[FW_ROW_AXIS] = self->scores.dims[FW_ROW_AXIS];
    shape.dims[FW_KEY_AXIS] = self->scores.dims[FW_KEY_AXIS];
    return fw_with_dtype(shape, FW_NO_TYPE);
}

static fw_type sink_shape(const sdpa_writer *self) {
    return fw_with_dtype(fw_with_unit_axes(self->scores, ~(1U << FW_HEAD_AXIS)), FW_F32);
}

static bool is_gradient_summed(const sdpa_writer *self, const char *operand, fw_type shape) {
    fw_tensor gradient = if_read(self, fw_gradient_for(self->graph, self->node, operand));
    return gradient.id && fw_count_of(*fw_type_of(self->graph, gradient)) != fw_count_of(shape);
}

static const char *weights_obstacle(const sdpa_writer *self) {
    if (!fw_node_attr(self->graph, self->node, "softmax").as.flag) return "SDPA always has a softmax";
    if (region_of(self, "score") && !is_alibi(self))
        return "the format holds no score modifier but ALiBi with its standard slopes";
    if (region_of(self, "mask") || given(self, "visible").id || given(self, "blocks").id || given(self, "intervals").id)
        return "the format's only masks are a band and lengths; a bias of -inf can hide other keys";
    if (given(self, "bias").id && is_gradient_summed(self, "bias", bias_shape(self)))
        return "SDPA_BWD sums dbias only over the batch and the heads";
    if (given(self, "sink").id) {
        fw_type sink = fw_at_rank(*fw_type_of(self->graph, given(self, "sink")), FW_ATTENTION_RANK);
        if (fw_count_of(sink) != sink.dims[FW_HEAD_AXIS] || is_gradient_summed(self, "sink", sink_shape(self)))
            return "the format has one sink for each head";
    }
    double dropout = 0;
    if (given(self, "dropout").id && !fw_exported_number(self->exporter, given(self, "dropout"), &dropout))
        return "the format holds the probability of dropout only as a constant";
    return dropout >= 0 && (float)dropout < 1 ? NULL : "the probability of dropout must be from 0 to below 1";
}

static const char *rows_obstacle(const sdpa_writer *self) {
    static const char *const by_query[] = {"q", "do", "o", "lse", "dq"};
    static const char *const by_key[] = {"k", "v", "dk", "dv"};
    const char *obstacle = NULL;
    for (size_t i = 0; !obstacle && i < FW_COUNT(by_query) + FW_COUNT(by_key); i++) {
        bool is_key = i >= FW_COUNT(by_query);
        const char *name = is_key ? by_key[i - FW_COUNT(by_query)] : by_query[i];
        fw_tensor tensor = given(self, name).id ? given(self, name) : fw_named_result(self->graph, self->node, name);
        obstacle = fw_sequences_obstacle(is_key ? &self->keys : &self->queries, tensor);
    }
    return obstacle;
}

static const char *attention_obstacle(const sdpa_writer *self) {
    fw_dtype type = fw_tensor_type(self->graph, given(self, "q"));
    if (!fw_is_half(type) && !self->is_fp8)
        return fw_format(self->exporter->draft->arena, "SDPA takes f16, bf16 or f8e4m3, and would round %s otherwise",
                         fw_dtype_name(type));
    if (given(self, "dlse").id || given(self, "delta").id) return "SDPA_BWD takes neither dlse nor delta";
    if (self->is_backward && given(self, "pages").id) return "SDPA_BWD takes no pages";
    if (!fw_count_of(self->scores)) return "the format has no empty tensors";
    if (fw_working_type(self->graph, self->node) == FW_F64) return "SDPA states no compute type, so it has no f64";
    const char *obstacle = weights_obstacle(self);
    if (!obstacle) obstacle = rows_obstacle(self);
    return obstacle ? obstacle : fw_rounding_obstacle(self->exporter, self->node);
}

/* Keys and ports that both directions have */

static void add_input(const sdpa_writer *self, const char *port, fw_draft_tensor *tensor) {
    fw_draft_input(self->exporter->draft, self->sdpa, port, tensor);
}

static void add_scalar(const sdpa_writer *self, const char *port, const char *operand, fw_dtype type) {
    add_input(self, port, fw_export_scalar(self->exporter, given(self, operand), FW_ATTENTION_RANK, type));
}

static void put_optional_integer(const sdpa_writer *self, const char *key, bool is_set, int64_t value) {
    fw_draft_put_null(self->sdpa->keys, key);
    if (is_set) fw_json_put_integer(self->sdpa->keys, key, value);
}

static void put_optional_float(const sdpa_writer *self, const char *key, bool is_set, double value) {
    fw_json_put_text(self->sdpa->keys, key, is_set ? fw_spell_float(self->exporter->draft->arena, (float)value) : NULL);
}

/* The format's left bound counts the diagonal too. */
static void write_band(const sdpa_writer *self) {
    fw_band band = fw_band_of(self->graph, self->node);
    put_optional_integer(self, "left_bound", band.limits_before && band.before < INT32_MAX, band.before + 1);
    put_optional_integer(self, "right_bound", band.limits_after && band.after < INT32_MAX, band.after);
    fw_json_put_text(self->sdpa->keys, "diagonal_alignment", band.ends_together ? "BOTTOM_RIGHT" : "TOP_LEFT");
}

/* The format's default scale is 1, so one is always given. */
static void write_weights(const sdpa_writer *self) {
    fw_exporter *exporter = self->exporter;
    double scale = 1 / sqrt((double)fw_type_of(self->graph, given(self, "q"))->dims[FW_FEATURE_AXIS]);
    bool is_scale_known = !given(self, "scale").id || fw_exported_number(exporter, given(self, "scale"), &scale);
    put_optional_float(self, "attn_scale_value", is_scale_known, scale);
    if (!is_scale_known) add_scalar(self, "Attn_scale", "scale", FW_F32);
    fw_json_put_flag(self->sdpa->keys, "alibi_mask", region_of(self, "score"));
    if (given(self, "bias").id)
        add_input(self, "Bias", fw_export_broadcast_to(exporter, given(self, "bias"), bias_shape(self)));
    if (given(self, "sink").id)
        add_input(self, "SINK_TOKEN", fw_export_broadcast_to(exporter, given(self, "sink"), sink_shape(self)));

    double dropout = 0;
    if (given(self, "dropout").id) fw_exported_number(exporter, given(self, "dropout"), &dropout);
    put_optional_float(self, "dropout_probability", dropout > 0, dropout);
    if (dropout == 0) return;
    add_scalar(self, "Seed", "seed", FW_I64);
    add_scalar(self, "Offset", "offset", FW_I64);
}

/* The format takes both lengths or neither, and needs them beside ragged or paged tensors. */
static void write_sequences(const sdpa_writer *self) {
    add_input(self, "Q", fw_export_rows(&self->queries, given(self, "q")));
    add_input(self, "K", fw_export_rows(&self->keys, given(self, "k")));
    add_input(self, "V", fw_export_rows(&self->keys, given(self, "v")));
    bool is_padded = self->queries.lengths.id || self->queries.offsets.id || self->keys.lengths.id ||
                     self->keys.offsets.id || given(self, "pages").id;
    fw_json_put_flag(self->sdpa->keys, "padding_mask", is_padded);
    if (!is_padded) return;
    bool are_keys_first = self->keys.lengths.id; /* lengths that are given lend their dims to those that are not */
    for (int i = 0; i < 2; i++) {
        bool are_keys = i != are_keys_first;
        add_input(self, are_keys ? "SEQ_LEN_KV" : "SEQ_LEN_Q",
                  fw_export_lengths(are_keys ? &self->keys : &self->queries));
    }
}

/* The two directions */

static void write_pages(const sdpa_writer *self) {
    fw_tensor pages = given(self, "pages");
    put_optional_integer(self, "max_seq_len_kv", pages.id, self->scores.dims[FW_KEY_AXIS]);
    if (!pages.id) return;
    const fw_dim *dims = fw_type_of(self->graph, pages)->dims;
    fw_type table = {FW_I32, FW_ATTENTION_RANK, {dims[0], 1, dims[1], 1}};
    fw_draft_tensor *k_table = fw_export_indices(self->exporter, pages, table);
    fw_tensor own = given(self, "v_pages");
    add_input(self, "Page_table_K", k_table);
    add_input(self, "Page_table_V", own.id ? fw_export_indices(self->exporter, own, table) : k_table);
}

/* The graph's FP8 operands have no scales of their own, and its weights have a fixed one. */
static void write_fp8_factors(const sdpa_writer *self) {
    double weights = fw_weight_format_of(self->graph, self->node).scale;
    const struct {
        const char *port;
        double value;
    } factors[] = {{"Descale_Q", 1},     {"Descale_K", 1},           {"Descale_V", 1},
                   {"Scale_S", weights}, {"Descale_S", 1 / weights}, {"Scale_O", 1}};
    for (size_t i = 0; i < FW_COUNT(factors); i++)
        add_input(self, factors[i].port,
                  fw_draft_number(self->exporter->draft, FW_F32, factors[i].value, FW_ATTENTION_RANK));
}

static void write_forward(const sdpa_writer *self) {
    json_t *keys = self->sdpa->keys;
    fw_tensor lse = if_read(self, fw_named_result(self->graph, self->node, "lse"));
    fw_json_put_flag(keys, "generate_stats", lse.id);
    fw_json_put_text(keys, "mma_core_mode", self->is_fp8 ? "FP8_E4M3" : "HALF");
    fw_json_put_text(keys, "implementation", "COMPOSITE");
    fw_json_put_flag(keys, "is_mxfp8", false);
    fw_json_put_flag(keys, "unfuse_fma", false);
    write_pages(self);
    if (self->is_fp8) write_fp8_factors(self);
    const fw_row_output outputs[] = {{"O", fw_named_result(self->graph, self->node, "o"), &self->queries},
                                     {"Stats", lse, &self->queries}};
    fw_export_row_outputs(self->sdpa, outputs, FW_COUNT(outputs));
    if (!self->is_fp8) return;
    fw_type amax = fw_at_rank((fw_type){FW_F32}, FW_ATTENTION_RANK);
    fw_draft_output(self->exporter->draft, self->sdpa, "Amax_S", amax, NULL);
    fw_draft_output(self->exporter->draft, self->sdpa, "Amax_O", amax, NULL);
}

static void write_backward(const sdpa_writer *self) {
    fw_json_put_flag(self->sdpa->keys, "is_deterministic_algorithm", self->exporter->draft->is_deterministic);
    fw_draft_put_null(self->sdpa->keys, "max_total_seq_len_q");
    fw_draft_put_null(self->sdpa->keys, "max_total_seq_len_kv");
    add_input(self, "O", fw_export_rows(&self->queries, given(self, "o")));
    add_input(self, "dO", fw_export_rows(&self->queries, given(self, "do")));
    add_input(self, "Stats", fw_export_rows(&self->queries, given(self, "lse")));
    const fw_tensor *results = fw_node_results(self->graph, self->node).items;
    const fw_row_output outputs[] = {
        {"dQ", results[0], &self->queries}, {"dK", results[1], &self->keys}, {"dV", results[2], &self->keys}};
    fw_export_row_outputs(self->sdpa, outputs, FW_COUNT(outputs));
    fw_tensor dbias = if_read(self, fw_gradient_for(self->graph, self->node, "bias"));
    fw_tensor dsink = if_read(self, fw_gradient_for(self->graph, self->node, "sink"));
    if (dbias.id) fw_export_output(self->exporter, self->sdpa, "dBias", dbias, bias_shape(self), NULL);
    if (dsink.id) fw_export_output(self->exporter, self->sdpa, "DSINK_TOKEN", dsink, sink_shape(self), NULL);
}

const char *fw_export_attention(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    sdpa_writer writer = {self,
                          graph,
                          node,
                          fw_scores_type(graph, node),
                          fw_export_sequences_of(self, node, FW_QUERY_ROWS),
                          fw_export_sequences_of(self, node, FW_KEY_ROWS),
                          .is_backward = fw_node_op(graph, node) == FW_OP_ATTENTION_BACKWARD,
                          .is_fp8 = fw_tensor_type(graph, fw_node_input(graph, node, 0)) == FW_F8E4M3};
    const char *obstacle = attention_obstacle(&writer);
    if (obstacle) return obstacle;
    fw_export_offsets(&writer.queries);
    fw_export_offsets(&writer.keys);
    writer.sdpa = fw_draft_begin(self->draft,
                                 writer.is_backward ? "SDPA_BWD"
                                 : writer.is_fp8    ? "SDPA_FP8_FWD"
                                                    : "SDPA",
                                 FW_NO_TYPE);
    write_sequences(&writer);
    write_band(&writer);
    write_weights(&writer);
    (writer.is_backward ? write_backward : write_forward)(&writer);
    return NULL;
}
