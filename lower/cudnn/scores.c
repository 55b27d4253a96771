#include "lower/cudnn/scores.h"

#include "lower/cudnn/arithmetic.h"
#include "lower/cudnn/sweep.h"

#include <math.h>
#include <string.h>

enum { MOST_FEATURES = 256, HOPPER = 90, LONGEST_SAFE_WINDOW = 1024 };

typedef fw_cudnn_value value;

static const value none = {0};

static fw_tensor named(const fw_cudnn_attention *self, const char *name) { return fw_cudnn_named(self->fusion, name); }
static fw_band band_of(const fw_cudnn_attention *self) { return fw_band_of(self->fusion->body, self->fusion->anchor); }

static fw_graph *region_of(const fw_cudnn_attention *self, const char *name) {
    fw_attr region = fw_node_attr(self->fusion->body, self->fusion->anchor, name);
    return region.kind == FW_ATTR_REGION ? region.as.region : NULL;
}

/* Checking */

static void expect_features(const fw_cudnn_attention *self, const char *name) {
    const fw_cudnn_fusion *fusion = self->fusion;
    int64_t multiple = FW_CUDNN_FULL_ALIGNMENT * 8 / fw_dtype_bits(self->type);
    bool is_demanding =
        fw_cudnn_is_fp8(self->type) || fw_node_op(fusion->body, fusion->anchor) == FW_OP_ATTENTION_BACKWARD;
    int most =
        is_demanding && fusion->lowering->job->target->architecture != HOPPER ? MOST_FEATURES / 2 : MOST_FEATURES;
    fw_dim features = fw_type_of(fusion->body, named(self, name))->dims[FW_FEATURE_AXIS];
    fw_cudnn_expect(fusion, fw_cudnn_stored_type(fusion, named(self, name)) == self->type, "cuDNN does not convert %s",
                    name);
    fw_cudnn_expect(fusion,
                    fw_size_divisor(self->graph->sizes, features) % multiple == 0 &&
                        fw_size_most(self->graph->sizes, features) <= most,
                    "cuDNN needs a head size that is a multiple of %d, up to %d", (int)multiple, most);
}

/* How many more keys there are than rows. */
static fw_dim spare_keys(const fw_cudnn_attention *self) {
    return fw_size_sub(self->graph->sizes, self->keys.longest, self->queries.longest);
}

static fw_status check_band(const fw_cudnn_attention *self) {
    const fw_cudnn_fusion *fusion = self->fusion;
    fw_band band = band_of(self);
    if (!band.limits_before && !band.limits_after) return FW_OK;
    bool is_plain = !named(self, "bias").id && !named(self, "dropout").id;
    fw_cudnn_expect(fusion, is_plain || !(band.limits_before || band.ends_together),
                    "cuDNN takes a bias or dropout neither with `keys_before` nor with causal=bottom_right");
    fw_cudnn_expect(fusion,
                    fw_size_least(self->graph->sizes, spare_keys(self)) >= 0 || self->keys.lengths.id ||
                        !(band.limits_before || band.ends_together),
                    "with this band, cuDNN needs at least as many keys as rows");
    fw_cudnn_expect(fusion,
                    band.before >= 0 && band.after >= 0 && band.before < FW_CUDNN_LARGEST_EXACT &&
                        band.after < FW_CUDNN_LARGEST_EXACT,
                    "cuDNN needs the bounds of a band to be from 0 to 2^24");
    bool is_long = fw_size_most(self->graph->sizes, self->graph->dims[FW_KEY_AXIS]) > LONGEST_SAFE_WINDOW;
    if (band.limits_before && !(band.limits_after && band.after == 0) && is_long)
        return fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_LONG_SLIDING_WINDOW);
    return FW_OK;
}

/* Whether the band may hide a key from every row. */
static bool leaves_keys_unseen(const fw_cudnn_attention *self) {
    fw_band band = band_of(self);
    int64_t most_spare = fw_size_most(self->graph->sizes, spare_keys(self));
    return band.ends_together ? band.limits_before && most_spare > band.before
                              : band.limits_after && most_spare > band.after;
}

/* Such a key's NaN would spread within a tile, so it is left out, unless something else counts the keys. */
static void trim_unseen_keys(fw_cudnn_attention *self) {
    fw_sizes *sizes = self->graph->sizes;
    fw_band band = band_of(self);
    bool counts_keys =
        self->keys.lengths.id || named(self, "bias").id || region_of(self, "score") || region_of(self, "mask");
    if (counts_keys || !leaves_keys_unseen(self)) return;
    fw_dim reach = fw_size_add(sizes, self->queries.longest, band.ends_together ? band.before : band.after);
    fw_dim seen = fw_size_min(sizes, self->keys.longest, reach);
    self->keys.first = band.ends_together ? fw_size_sub(sizes, self->keys.longest, seen) : 0;
    self->keys.longest = self->graph->dims[FW_KEY_AXIS] = seen;
    self->keys.is_trimmed = true;
}

static void note_deviations(const fw_cudnn_attention *self) {
    const fw_cudnn_fusion *fusion = self->fusion;
    const char *result = fw_cudnn_label(fusion, fw_cudnn_space_of(fusion));
    bool hides_freely = self->keys.lengths.id || region_of(self, "mask");
    if (self->keys.lengths.id)
        fw_cudnn_deviate(fusion, "cuDNN does not promise to leave the padding of %s as it was filled", result);
    if (hides_freely || (leaves_keys_unseen(self) && !self->keys.is_trimmed))
        fw_cudnn_deviate(fusion, "cuDNN may let NaN reach %s " FW_NOTE_OF_READ_PADDING, result);
    if (hides_freely || named(self, "bias").id || region_of(self, "score"))
        fw_cudnn_deviate(fusion, "cuDNN does not define %s for a row that sees no key", result);
    if (self->kept < 1)
        fw_cudnn_deviate(fusion, "cuDNN drops other weights of %s than the seed gives on the other backends", result);
}

static void read_dropout(fw_cudnn_attention *self) {
    const fw_cudnn_tensor *dropout = fw_cudnn_traced(self->fusion, named(self, "dropout"));
    self->kept = 1;
    if (named(self, "dropout").id &&
        fw_cudnn_expect(self->fusion,
                        dropout->origin == FW_CUDNN_LITERAL && dropout->number >= 0 && dropout->number < 1,
                        "cuDNN needs `dropout` to be a constant from 0 to below 1"))
        self->kept -= dropout->number;
}

static fw_status read_scale(fw_cudnn_attention *self) {
    fw_dim features = fw_type_of(self->fusion->body, named(self, "q"))->dims[FW_FEATURE_AXIS];
    fw_cudnn_expect(self->fusion, named(self, "scale").id || fw_dim_is_number(features),
                    "cuDNN needs a `scale` where the head size is named");
    fw_tensor scale = named(self, "scale");
    fw_cudnn_origin origin = fw_cudnn_traced(self->fusion, scale)->origin;
    if (scale.id && origin == FW_CUDNN_LITERAL && !(fw_cudnn_traced(self->fusion, scale)->number > 0))
        FW_TRY(fw_cudnn_meet_fault(self->fusion, FW_CUDNN_FAULT_ATTENTION_SCALE_NOT_POSITIVE));
    if (scale.id && origin != FW_CUDNN_LITERAL)
        fw_cudnn_deviate(self->fusion, "cuDNN may give NaN unless the scale %s is positive",
                         fw_cudnn_label(self->fusion, scale));
    if (scale.id && origin == FW_CUDNN_COMPUTED) FW_TRY(fw_cudnn_check_numerics(self->fusion));
    if (scale.id && (origin == FW_CUDNN_MEMORY || origin == FW_CUDNN_COMPUTED))
        self->scale = fw_cudnn_factor_in_memory(self->fusion, scale);
    else
        self->scale = fw_cudnn_by_value(self->fusion, scale, FW_F32,
                                        1 / sqrt((double)fw_size_most(self->graph->sizes, features)));
    return FW_OK;
}

/* Whether the calls are skipped wherever the dim is 0. They are for each dim of an operand. */
static bool is_guarded(const fw_cudnn_fusion *fusion, fw_dim dim) {
    bool is_covered = fw_dim_least(fusion->body, dim) > 0;
    for (size_t operand = 0; operand < 2; operand++)
        for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
            is_covered |=
                fw_type_of(fusion->body, fw_node_input(fusion->body, fusion->anchor, operand))->dims[axis] == dim;
    return is_covered;
}

fw_status fw_cudnn_start_attention(const fw_cudnn_fusion *fusion, fw_cudnn_attention *out) {
    static const char *const masks[] = {"visible", "blocks", "intervals"};
    fw_cudnn_graph *graph = fusion->graph;
    const fw_type scores = fw_scores_type(fusion->body, fusion->anchor);
    graph->engine = FW_CUDNN_ATTENTION_ENGINE;
    graph->rank = FW_ATTENTION_RANK;
    memcpy(graph->dims, scores.dims, FW_ATTENTION_RANK * sizeof *scores.dims);
    *out = (fw_cudnn_attention){fusion, graph, fw_tensor_type(fusion->body, fw_cudnn_named(fusion, "q")),
                                .row_dims = {scores.dims[0], scores.dims[1], scores.dims[2], 1}};
    if (!fw_cudnn_is_half(out->type) && !(fw_cudnn_is_fp8(out->type) && fusion->lowering->job->target->has_fp8))
        return fw_cudnn_refuse(fusion, fusion->anchor, "cuDNN has no attention in %s on %s", fw_dtype_name(out->type),
                               fusion->lowering->job->target->name);
    for (size_t i = 0; i < FW_COUNT(masks); i++)
        fw_cudnn_expect(fusion, !named(out, masks[i]).id, "cuDNN has nothing like `%s`", masks[i]);
    fw_cudnn_expect(fusion, fw_node_attr(fusion->body, fusion->anchor, "softmax").as.flag,
                    "cuDNN has no attention without a softmax");
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        fw_cudnn_expect(fusion, is_guarded(fusion, graph->dims[axis]), "cuDNN takes no empty scores");
    fw_cudnn_expect(fusion,
                    fw_size_most(graph->sizes, scores.dims[FW_ROW_AXIS]) <= FW_CUDNN_LARGEST_EXACT &&
                        fw_size_most(graph->sizes, scores.dims[FW_KEY_AXIS]) <= FW_CUDNN_LARGEST_EXACT,
                    "cuDNN counts rows and keys exactly only up to 2^24");
    expect_features(out, "q");
    expect_features(out, "k");
    expect_features(out, "v");
    read_dropout(out);
    FW_TRY(fw_cudnn_check_expectations(fusion));
    FW_TRY(read_scale(out));
    fw_cudnn_measure_sequences(fusion, &out->queries, &out->keys);
    FW_TRY(check_band(out));
    trim_unseen_keys(out);
    note_deviations(out);
    return fw_cudnn_is_half(out->type) ? fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_HALF_ATTENTION) : FW_OK;
}

/* Operations */

static value typed(const fw_cudnn_attention *self, fw_cudnn_operation operation, fw_dtype type) {
    fw_dim dims[FW_CUDNN_MAX_RANK] = {0};
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++) {
        const value *second = &operation.operands[1];
        dims[axis] = second->id && second->dims[axis] != 1 ? second->dims[axis] : operation.operands[0].dims[axis];
    }
    return fw_cudnn_pointwise(self->graph, operation, type, fw_cudnn_virtual(self->graph, type, dims));
}

value fw_cudnn_apply(const fw_cudnn_attention *self, fw_cudnn_constant mode, value a, value b) {
    return typed(self, (fw_cudnn_operation){mode, {a, b}}, FW_F32);
}

value fw_cudnn_score_operand(const fw_cudnn_attention *self, const char *name) {
    const fw_cudnn_fusion *fusion = self->fusion;
    fw_tensor tensor = named(self, name);
    const fw_cudnn_view *view = fw_cudnn_expect_view(fusion, tensor);
    if (!view) return none;
    fw_cudnn_layout layout = fw_cudnn_broadcast_layout(self->graph, fw_type_of(fusion->body, tensor), view);
    fw_cudnn_expect(fusion, fw_cudnn_is_real(fw_cudnn_stored_type(fusion, tensor)) && layout.strides[FW_KEY_AXIS] == 1,
                    "cuDNN needs %s to be f32, f16 or bf16, with contiguous rows", fw_cudnn_label(fusion, tensor));
    fw_cudnn_expect_alignment(fusion, view);
    return fw_cudnn_in_memory(self->graph, fw_cudnn_place_of(fusion, view), layout);
}

value fw_cudnn_pair_up(const fw_cudnn_attention *self, value rows, value columns) {
    fw_cudnn_matmul product = {rows, columns, FW_F32, self->queries.lengths, self->keys.lengths};
    return fw_cudnn_multiply(self->graph, product, fw_cudnn_virtual(self->graph, FW_F32, self->graph->dims));
}

value fw_cudnn_add_bias(const fw_cudnn_attention *self, value scores) {
    value bias = fw_cudnn_score_operand(self, "bias");
    return bias.id ? FW_CUDNN_APPLY(self, ADD, scores, bias) : scores;
}

/* Masks */

static value index_along(const fw_cudnn_attention *self, value scores, int axis) {
    self->graph->anchor = scores;
    return fw_cudnn_count_along(self->graph, axis);
}

static value hidden_unless(const fw_cudnn_attention *self, value scores, value is_seen) {
    return typed(self, FW_CUDNN_OPERATION(BINARY_SELECT, scores, fw_cudnn_literal(self->graph, -INFINITY), is_seen),
                 FW_F32);
}

static value hide_padding(const fw_cudnn_attention *self, value scores) {
    if (!self->keys.lengths.id) return scores;
    value is_row = typed(
        self, FW_CUDNN_OPERATION(CMP_LT, index_along(self, scores, FW_ROW_AXIS), self->queries.lengths), FW_CUDNN_BIT);
    value is_key = typed(self, FW_CUDNN_OPERATION(CMP_LT, index_along(self, scores, FW_KEY_AXIS), self->keys.lengths),
                         FW_CUDNN_BIT);
    return hidden_unless(self, scores, typed(self, FW_CUDNN_OPERATION(LOGICAL_AND, is_row, is_key), FW_CUDNN_BIT));
}

static value length_of(const fw_cudnn_attention *self, const fw_cudnn_sequences *sequences) {
    return sequences->lengths.id ? sequences->lengths : fw_cudnn_size(self->graph, FW_I32, sequences->longest);
}

/* row + (keys - rows) + after >= column */
static value hide_after(const fw_cudnn_attention *self, value scores, fw_band band) {
    value row = index_along(self, scores, FW_ROW_AXIS);
    value column = index_along(self, scores, FW_KEY_AXIS);
    if (band.ends_together) {
        row = typed(self, FW_CUDNN_OPERATION(ADD, row, length_of(self, &self->keys)), FW_I32);
        row = typed(self, FW_CUDNN_OPERATION(SUB, row, length_of(self, &self->queries)), FW_I32);
    }
    if (band.after)
        row = typed(self, FW_CUDNN_OPERATION(ADD, row, fw_cudnn_size(self->graph, FW_I32, band.after)), FW_I32);
    return hidden_unless(self, scores, typed(self, FW_CUDNN_OPERATION(CMP_GE, row, column), FW_CUDNN_BIT));
}

/* column + (before + 1) - (keys - rows) > row */
static value hide_before(const fw_cudnn_attention *self, value scores, fw_band band) {
    fw_cudnn_graph *graph = self->graph;
    value row = index_along(self, scores, FW_ROW_AXIS);
    value column = index_along(self, scores, FW_KEY_AXIS);
    if (band.ends_together && self->keys.lengths.id) {
        column = typed(self, FW_CUDNN_OPERATION(ADD, column, fw_cudnn_size(graph, FW_I32, band.before + 1)), FW_I32);
        column = typed(self, FW_CUDNN_OPERATION(SUB, column, self->keys.lengths), FW_I32);
        column = typed(self, FW_CUDNN_OPERATION(ADD, column, self->queries.lengths), FW_I32);
    } else {
        fw_dim spare = band.ends_together ? spare_keys(self) : 0;
        column = FW_CUDNN_APPLY(self, ADD, column,
                                fw_cudnn_size(graph, FW_F32, fw_size_sub(graph->sizes, band.before + 1, spare)));
    }
    return hidden_unless(self, scores, typed(self, FW_CUDNN_OPERATION(CMP_GT, column, row), FW_CUDNN_BIT));
}

value fw_cudnn_hide_outside_band(const fw_cudnn_attention *self, value scores) {
    fw_band band = band_of(self);
    if (band.limits_after) scores = hide_after(self, scores, band);
    return band.limits_before ? hide_before(self, scores, band) : scores;
}

/* Regions */

/* The engine ends the process on a load of bytes, and takes integers only as lengths are given. */
static fw_status lay_out_loads(const fw_cudnn_attention *self, const fw_cudnn_fusion *region) {
    const fw_cudnn_accesses accesses = fw_cudnn_accesses_of(region);
    FW_EACH (access, accesses) {
        const fw_cudnn_tensor *traced = fw_cudnn_traced(region, access->tensor);
        const fw_cudnn_layout layout = access->view->layout =
            fw_cudnn_broadcast_layout(self->graph, &traced->type, access->view);
        if (traced->origin == FW_CUDNN_INDEX) continue;
        fw_dtype type = fw_cudnn_stored_type(region, access->tensor);
        bool is_by_sequence =
            type == FW_I32 && fw_size_product(self->graph->sizes, &layout.dims[1], FW_ATTENTION_RANK - 1) == 1;
        fw_cudnn_expect(
            region, (fw_cudnn_is_real(type) || is_by_sequence) && layout.strides[FW_KEY_AXIS] == 1,
            "cuDNN's regions read only floats with contiguous rows, or an i32 for each sequence, and %s is neither",
            fw_cudnn_label(region, access->tensor));
        fw_cudnn_expect_alignment(region, access->view);
    }
    FW_TRY(fw_cudnn_check_indices(region));
    return fw_cudnn_check_expectations(region);
}

fw_status fw_cudnn_write_region(const fw_cudnn_attention *self, const char *name, const value *parameters, size_t count,
                                value *out) {
    fw_graph *body = region_of(self, name);
    *out = none;
    if (!body) return FW_OK;
    fw_cudnn_fusion region;
    FW_TRY(fw_cudnn_trace_region(self->fusion, body, count, &region));
    FW_TRY(fw_cudnn_check_numerics(&region));
    FW_TRY(lay_out_loads(self, &region));
    for (size_t i = 0; i < count; i++) fw_cudnn_traced(&region, body->inputs.items[i])->value = parameters[i];
    value yielded = fw_cudnn_value_of(&region, body->outputs.items[0]);
    *out = yielded.follows_anchor ? yielded : fw_cudnn_compute(self->graph, fw_cudnn_copy(yielded));
    return FW_OK;
}

fw_status fw_cudnn_modify_scores(const fw_cudnn_attention *self, value *scores) {
    value modified, is_seen;
    self->graph->anchor = *scores;
    FW_TRY(fw_cudnn_write_region(self, "score", scores, 1, &modified));
    if (modified.id) self->graph->anchor = *scores = modified;
    FW_TRY(fw_cudnn_write_region(self, "mask", NULL, 0, &is_seen));
    if (is_seen.id) *scores = hidden_unless(self, *scores, is_seen);
    *scores = hide_padding(self, *scores);
    return FW_OK;
}

/* Dropout */

static value read_counter(const fw_cudnn_attention *self, const char *name) {
    const fw_cudnn_tensor *traced = fw_cudnn_traced(self->fusion, named(self, name));
    if (traced->origin == FW_CUDNN_LITERAL)
        return fw_cudnn_embedded(self->fusion, FW_I64, fw_convert((fw_scalar){.real = traced->number}, FW_F64, FW_I64));
    return fw_cudnn_one_element(self->fusion, named(self, name), FW_I64);
}

value fw_cudnn_draw_kept(const fw_cudnn_attention *self) {
    if (self->kept == 1) return none;
    fw_cudnn_writer *writer = &self->graph->writer;
    value seed = read_counter(self, "seed");
    value offset = read_counter(self, "offset");
    value kept = fw_cudnn_virtual(self->graph, FW_F32, self->graph->dims);
    fw_cudnn_id settings = fw_cudnn_begin(writer, FW_CUDNN_KIND(RNG));
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, RNG_DISTRIBUTION), CUDNN_TYPE_RNG_DISTRIBUTION,
                      FW_CUDNN(RNG_DISTRIBUTION, BERNOULLI));
    fw_cudnn_set_real(writer, FW_CUDNN(ATTR, RNG_BERNOULLI_DIST_PROBABILITY), FW_F64, self->kept);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(RNG_DESC, settings), FW_CUDNN_PORT(RNG_SEED, seed.id),
                                   FW_CUDNN_PORT(RNG_OFFSET_DESC, offset.id), FW_CUDNN_PORT(RNG_YDESC, kept.id)};
    fw_cudnn_add_operation(self->graph, FW_CUDNN_KIND(OPERATION_RNG), ports, FW_COUNT(ports));
    return kept;
}
