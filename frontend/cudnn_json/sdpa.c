#include "frontend/cudnn_json/sdpa.h"

#include "base/integer.h"
#include "frontend/cudnn_json/block_scales.h"

enum { MX_BLOCK = 32, MOST_ALIBI_HEADS = 1 << 16 };

fw_tensor fw_read_sdpa_operand(const fw_sdpa *self, const char *port, fw_packing packing, int axis) {
    fw_dumped_node *node = self->node;
    fw_tensor x = fw_read_sequences(node, port, packing);
    if (self->scaling != FW_BLOCK_SCALED) return x;
    const char *scale_port = fw_format(node->dump->reading.arena, "Descale_%s", port);
    fw_dims block = axis == FW_ROW_AXIS ? FW_DIMS(MX_BLOCK, 1) : FW_DIMS(MX_BLOCK);
    return fw_as(self->graph, fw_dequantized(node, x, scale_port, block), FW_BF16);
}

fw_tensor fw_read_fp8_factor(const fw_sdpa *self, const char *port) {
    if (self->scaling != FW_TENSOR_SCALED) return FW_NO_TENSOR;
    fw_tensor factor = fw_read_port(self->node, port);
    if (fw_element_count(self->graph, factor) != 1)
        fw_complain(&self->node->inputs, port, "%s must have one element", port);
    return factor;
}

/* Releases before 1.10 have flags and a window's length in the place of the bounds. */
static void read_band(fw_sdpa *self) {
    static const fw_spelling alignments[] = {{"TOP_LEFT", false}, {"BOTTOM_RIGHT", true}, {NULL}};
    fw_record *keys = &self->node->keys;
    bool is_causal_from_end = fw_flag_field(keys, "causal_mask_bottom_right");
    bool is_causal = fw_flag_field(keys, "causal_mask") || is_causal_from_end;
    self->is_bottom_right = fw_word_field(keys, "diagonal_alignment", alignments, is_causal_from_end);
    self->keys_after = fw_integer_field(keys, "right_bound", 0, INT64_MAX, is_causal ? 0 : FW_UNBOUNDED);
    int64_t window = fw_integer_field(keys, "sliding_window_length", 1, INT64_MAX, 0);
    window = fw_integer_field(keys, "left_bound", 1, INT64_MAX, window);
    self->keys_before = window ? window - 1 : FW_UNBOUNDED;
    if (self->keys_before >= INT32_MAX) self->keys_before = FW_UNBOUNDED;
    if (self->keys_after >= INT32_MAX) self->keys_after = FW_UNBOUNDED;
}

/* Newer releases may give the lengths' running sums, from 0, at a port of their own. */
static fw_tensor read_lengths(const fw_sdpa *self, const char *port, bool is_padded) {
    fw_graph *graph = self->graph;
    fw_dumped_node *node = self->node;
    const char *sums_port = fw_format(node->dump->reading.arena, "CU_%s", port);
    bool has_sums = !fw_input_on(node, port) && fw_input_on(node, sums_port);
    if (has_sums) port = sums_port;
    if (!is_padded && fw_input_on(node, port))
        fw_complain(&node->inputs, port,
                    "it has %s but no padding_mask, so it had a score modifier, which the frontend does not write",
                    port);
    if (!is_padded) return FW_NO_TENSOR;
    fw_tensor lengths = fw_read_port(node, port);
    fw_dim count = fw_element_count(graph, lengths);
    lengths = fw_reshaped(graph, lengths, FW_SHAPE(count));
    if (!has_sums) return lengths;
    fw_tensor ends = fw_sliced(graph, lengths, 0, 1, count);
    return fw_sub(graph, ends, fw_sliced(graph, lengths, 0, 0, count - 1));
}

/* Building the graph adds ports for the keys' values, so where there are both, the key counts. */
static void read_factors(fw_sdpa *self) {
    fw_dumped_node *node = self->node;
    fw_record *keys = &node->keys;
    self->attn_scale = fw_read_optional_port(node, "Attn_scale");
    if (fw_field(keys, "attn_scale_value") || !self->attn_scale.id)
        self->attn_scale = fw_real(self->graph, fw_real_field(keys, "attn_scale_value", 1));
    self->scale = fw_scaled(self->graph, self->attn_scale, fw_read_fp8_factor(self, "Descale_Q"));
    self->scale = fw_scaled(self->graph, self->scale, fw_read_fp8_factor(self, "Descale_K"));

    self->dropout = fw_real_field(keys, "dropout_probability", 0);
    if (!(self->dropout >= 0 && self->dropout < 1))
        fw_complain(keys, "dropout_probability", "\"dropout_probability\" must be from 0 to below 1");
    self->dropout_mask = fw_read_optional_port(node, "Dropout_mask");
    if (self->dropout_mask.id) {
        self->dropout = 0;
        self->dropout_scale = fw_read_port(node, "Dropout_scale");
    } else if (self->dropout > 0) {
        self->seed = fw_read_port(node, "Seed");
        self->offset = fw_read_port(node, "Offset");
    }
    if (fw_field(keys, "dropout_probability"))
        FW_IGNORE(&node->inputs, "Seed", "Offset", "Dropout_scale", "Dropout_scale_inv");
}

static fw_tensor make_slopes(const fw_sdpa *self) {
    fw_dim heads = fw_type_in(self->node, self->q).dims[FW_HEAD_AXIS];
    if (heads > MOST_ALIBI_HEADS) {
        fw_complain(&self->node->keys, "alibi_mask", "ALiBi takes up to %d heads", MOST_ALIBI_HEADS);
        return FW_NO_TENSOR;
    }
    float *slopes = FW_NEW(self->node->dump->reading.arena, float, heads);
    for (fw_dim head = 0; head < heads; head++) slopes[head] = fw_alibi_slope(head, heads);
    return fw_apply(self->graph, FW_OP_CONSTANT, FW_NO_TENSORS,
                    FW_ATTRS(fw_ints_attr("shape", FW_DIMS(1, heads, 1, 1)),
                             fw_data_attr("values", FW_F32, slopes, (size_t)heads)));
}

/* [B,1,P,1] as [B,P]; empty if the port is absent. */
static fw_tensor read_page_table(fw_dumped_node *node, const char *port) {
    if (!fw_input_on(node, port)) return FW_NO_TENSOR;
    fw_tensor table = fw_read_sequences(node, port, (fw_packing){0});
    fw_type shape = fw_type_in(node, table);
    return fw_reshaped(node->graph, table, FW_SHAPE(shape.dims[FW_BATCH_AXIS], shape.dims[FW_ROW_AXIS]));
}

static fw_dim key_capacity(const fw_sdpa *self, fw_tensor memory, fw_tensor table) {
    fw_dim rows = fw_type_in(self->node, memory).dims[FW_ROW_AXIS];
    return table.id ? fw_dim_mul(self->graph, rows, fw_type_in(self->node, table).dims[1]) : rows;
}

/* The first `length` keys of each sequence, as [B,H,S,D]. */
static fw_tensor without_pages(const fw_sdpa *self, fw_tensor memory, fw_tensor table, fw_dim length) {
    fw_graph *graph = self->graph;
    if (table.id) {
        fw_type pool = fw_type_in(self->node, memory);
        fw_type joined = FW_SHAPE(fw_type_in(self->node, table).dims[0], pool.dims[FW_HEAD_AXIS],
                                  key_capacity(self, memory, table), pool.dims[FW_FEATURE_AXIS]);
        fw_tensor pages = fw_apply(graph, FW_OP_TAKE, FW_TENSORS(memory, table), FW_NO_ATTRS);
        memory = fw_reshaped(graph, fw_permuted(graph, pages, FW_ORDER(0, 2, 1, 3, 4)), joined);
    }
    return fw_sliced(graph, memory, FW_ROW_AXIS, 0, length);
}

/* The attention op takes pages only if k and v have the same geometry, and its scores then span all of them. */
static void settle_pages(fw_sdpa *self, bool is_written_out) {
    fw_dumped_node *node = self->node;
    fw_dim k_capacity = key_capacity(self, self->k, self->pages);
    fw_dim v_capacity = key_capacity(self, self->v, self->v_pages);
    fw_dim length = fw_lesser(k_capacity, v_capacity);
    fw_type bias = fw_type_in(node, self->bias);
    if (bias.rank && bias.dims[bias.rank - 1] > 1) length = fw_lesser(length, bias.dims[bias.rank - 1]);
    length = fw_lesser(length, fw_integer_field(&node->keys, "max_seq_len_kv", 1, FW_MOST_COUNT, length));
    bool are_alike = self->pages.id && self->v_pages.id && k_capacity == v_capacity &&
                     fw_type_in(node, self->pages).dims[1] == fw_type_in(node, self->v_pages).dims[1];
    if (are_alike && !is_written_out && (length == k_capacity || (self->kv_lengths.id && !self->bias.id))) return;
    self->k = without_pages(self, self->k, self->pages, length);
    self->v = without_pages(self, self->v, self->v_pages, length);
    self->pages = self->v_pages = FW_NO_TENSOR;
}

static void read_tensors(fw_sdpa *self, bool is_written_out) {
    fw_dumped_node *node = self->node;
    bool is_backward = json_object_get(node->inputs.json, "dO");
    if (!is_backward) {
        self->pages = read_page_table(node, "Page_table_K");
        self->v_pages = read_page_table(node, "Page_table_V");
    }
    bool is_paged = self->pages.id || self->v_pages.id;
    for (const char *const *port = FW_PORTS("Q", "K", "V"); *port && !self->kv_lengths.id; port++) {
        const fw_dumped_tensor *tensor = fw_input_on(node, *port);
        if (tensor && tensor->offsets)
            fw_complain(&node->keys, "padding_mask", "%s is ragged, so it needs a padding_mask", *port);
    }
    bool may_pack = !is_written_out && self->scaling != FW_BLOCK_SCALED;
    if (may_pack) self->queries = fw_packing_of(node, "Q");
    if (may_pack && !is_paged) self->keys = fw_packing_of(node, "K");
    self->q = fw_read_sdpa_operand(self, "Q", self->queries, FW_FEATURE_AXIS);
    self->k = fw_read_sdpa_operand(self, "K", self->keys, FW_FEATURE_AXIS);
    self->v = fw_read_sdpa_operand(self, "V", self->keys, is_backward ? FW_FEATURE_AXIS : FW_ROW_AXIS);
    fw_tensor narrowest = fw_is_half_type(fw_tensor_type(self->graph, self->v))   ? self->v
                          : fw_is_half_type(fw_tensor_type(self->graph, self->k)) ? self->k
                                                                                  : self->q;
    self->q = fw_beside(node, "Q", self->q, narrowest);
    self->k = fw_beside(node, "K", self->k, narrowest);
    self->v = fw_beside(node, "V", self->v, narrowest);
    if (is_paged && !fw_has_failed(&node->keys)) settle_pages(self, is_written_out);
}

bool fw_read_sdpa(fw_dumped_node *node, fw_sdpa_scaling scaling, bool is_written_out, fw_sdpa *out) {
    fw_record *keys = &node->keys;
    *out = (fw_sdpa){node, node->graph, scaling};
    bool is_padded = fw_flag_field(keys, "padding_mask");
    out->q_lengths = read_lengths(out, "SEQ_LEN_Q", is_padded);
    out->kv_lengths = read_lengths(out, "SEQ_LEN_KV", is_padded);
    out->bias = fw_read_optional_port(node, "Bias");
    out->sink = fw_read_optional_port(node, "SINK_TOKEN");
    read_tensors(out, is_written_out);
    read_band(out);
    read_factors(out);
    if (fw_flag_field(keys, "alibi_mask")) out->slopes = make_slopes(out);
    return !fw_has_failed(keys);
}

fw_tensor fw_with_alibi(fw_graph *graph, fw_tensor scores, fw_tensor slopes, fw_tensor row, fw_tensor col) {
    return fw_add(graph, scores, fw_mul(graph, slopes, fw_sub(graph, col, row)));
}

static void add_alibi_regions(const fw_sdpa *self, fw_node attention, fw_op op) {
    enum { SCORES = 0, ROW = 1 + FW_ROW_AXIS, COL = 1 + FW_KEY_AXIS };
    fw_graph *score = fw_add_region(self->graph, attention, "score");
    if (!score) return;
    fw_tensor slopes = fw_capture(score, self->slopes);
    const fw_tensor *given = fw_graph_inputs(score).items;
    fw_output(score, fw_with_alibi(score, given[SCORES], slopes, given[ROW], given[COL]), NULL);
    fw_graph *gradient = op == FW_OP_ATTENTION ? NULL : fw_add_region(self->graph, attention, "score_gradient");
    if (gradient) fw_output(gradient, fw_graph_inputs(gradient).items[0], NULL);
}

static fw_attr count_attr(const char *name, int64_t value, bool is_given) {
    return is_given ? fw_int_attr(name, value) : (fw_attr){name};
}

fw_tensors fw_attend(const fw_sdpa *self, fw_op op, fw_tensors operands, size_t result_count) {
    fw_graph *graph = self->graph;
    /* `causal` both places the diagonal and bounds the keys after it, unless `keys_after` does. */
    bool is_causal = self->is_bottom_right ? self->keys_before != FW_UNBOUNDED || self->keys_after != FW_UNBOUNDED
                                           : self->keys_after == 0;
    int64_t keys_after = is_causal && self->keys_after == FW_UNBOUNDED ? INT32_MAX : self->keys_after;
    fw_tensor dropout = self->seed.id ? fw_real(graph, self->dropout) : FW_NO_TENSOR;
    fw_attrs attrs =
        FW_ATTRS(fw_operand_attr("scale", self->scale), fw_operand_attr("bias", self->bias),
                 fw_operand_attr("sink", self->sink), fw_operand_attr("q_lengths", self->q_lengths),
                 fw_operand_attr("kv_lengths", self->kv_lengths), fw_operand_attr("q_offsets", self->queries.offsets),
                 fw_operand_attr("kv_offsets", self->keys.offsets), fw_operand_attr("pages", self->pages),
                 fw_operand_attr("v_pages", self->v_pages), fw_operand_attr("dropout", dropout),
                 fw_operand_attr("seed", self->seed), fw_operand_attr("offset", self->offset),
                 fw_text_attr("causal", !is_causal              ? "none"
                                        : self->is_bottom_right ? "bottom_right"
                                                                : "top_left"),
                 count_attr("keys_before", self->keys_before, self->keys_before != FW_UNBOUNDED),
                 count_attr("keys_after", keys_after, keys_after > 0),
                 count_attr("longest_q", self->queries.longest, self->queries.offsets.id),
                 count_attr("longest_kv", self->keys.longest, self->keys.offsets.id));
    fw_node attention = fw_begin_node(graph, op, operands, attrs);
    if (self->slopes.id) add_alibi_regions(self, attention, op);
    return fw_finish_node(graph, attention, result_count);
}
