/* The sources as operands of products, and the loaders that bring them. */
#include "base/integer.h"
#include "lower/ptx/attention/problem.h"
#include "lower/ptx/expression/space.h"

/* FP8's accumulator cuts each product at 2^-13 of the sum so far, which loses about a percent over this many keys. */
enum { LONGEST_SHORT_SUM = 1024, MOST_PROMOTED_FEATURES = 128, MOST_TURNED_FEATURES = 256 };

typedef struct {
    fw_task *task;
    fw_attention *a;
    int which;
    fw_attention_source *source;
    fw_tensor tensor, pages;
} reader;

fw_dim fw_group_of_source(const fw_attention *a, int source) {
    fw_dim heads = fw_source_shape(a, source)->dims[FW_HEAD_AXIS];
    fw_dim query_heads = a->scores.dims[FW_HEAD_AXIS];
    return heads == query_heads ? 1 : fw_size_div(a->lookups->sizes, query_heads, heads);
}

int fw_most_packed_heads(const fw_attention *a) {
    const fw_sizes *sizes = a->lookups->sizes;
    if (a->gradients) return 1;
    int64_t shared = fw_gcd(fw_size_divisor(sizes, fw_group_of_source(a, FW_KEYS)),
                            fw_size_divisor(sizes, fw_group_of_source(a, FW_VALUES)));
    int pack = (int)fw_greater(fw_lesser(shared, FW_WARPGROUP_ROWS), 1);
    while (shared % pack) pack--;
    return pack;
}

/* Gives the source a new set over `shape`, and returns the subscript that its axes make. */
static fw_subscript open_set(const reader *r, const fw_type *shape) {
    fw_expressions *set = fw_expressions_new(r->task->arena, r->task->sizes, r->a->graph);
    fw_subscript index = {{0}};
    for (int axis = FW_DEPTH; axis <= FW_OUTER; axis++) {
        int own = axis == r->source->row_axis ? FW_ROW_AXIS : FW_FEATURE_AXIS;
        index.at[own] = fw_add_axis(set, shape->dims[own]);
    }
    fw_add_axis(set, 1);
    index.at[FW_HEAD_AXIS] = fw_add_axis(set, shape->dims[FW_HEAD_AXIS]);
    index.at[FW_BATCH_AXIS] = fw_add_axis(set, shape->dims[FW_BATCH_AXIS]);
    r->source->operand = (fw_operand){set, .side = 1};
    return index;
}

static void close_set(const reader *r, fw_expr *value, fw_dtype type) {
    fw_operand *operand = &r->source->operand;
    operand->value = fw_cast_expr(operand->set, value, type);
    fw_finish_expressions(operand->set, operand->value, r->task->is_strict);
    fw_forbid_overwritten_loads(operand->set);
}

/* As it lies: pages count as batches, and packed heads as rows. */
static void read_directly(const reader *r, fw_dtype type) {
    fw_sizes *sizes = r->task->sizes;
    int pack = r->which == FW_QUERIES ? r->a->pack : 1;
    fw_type shape = *fw_source_shape(r->a, r->which);
    bool has_one_row = shape.dims[FW_ROW_AXIS] == 1;
    shape.dims[FW_HEAD_AXIS] = fw_size_div(sizes, shape.dims[FW_HEAD_AXIS], pack);
    shape.dims[FW_ROW_AXIS] = fw_size_mul(sizes, shape.dims[FW_ROW_AXIS], pack);
    fw_subscript index = open_set(r, &shape);
    fw_dim *row = &index.at[FW_ROW_AXIS];
    fw_dim member = has_one_row && pack > 1 ? *row : fw_size_mod(sizes, *row, pack);
    index.at[FW_HEAD_AXIS] = fw_size_mul_add(sizes, index.at[FW_HEAD_AXIS], pack, member);
    *row = fw_size_div(sizes, *row, pack);
    close_set(r, fw_element(r->source->operand.set, r->tensor, &index), type);
}

static fw_expr *page_at(const reader *r, fw_expressions *set, const fw_dim *at) {
    fw_dim size = fw_size_max(set->sizes, fw_source_shape(r->a, r->which)->dims[FW_ROW_AXIS], 1);
    return fw_element(set, r->pages,
                      &(fw_subscript){{at[FW_BATCH_AXIS], fw_size_div(set->sizes, at[FW_ROW_AXIS], size)}});
}

static void read_through_pages(const reader *r, fw_dtype type) {
    const fw_type *pool = fw_source_shape(r->a, r->which);
    fw_type shape = *pool;
    shape.dims[FW_BATCH_AXIS] = r->a->scores.dims[FW_BATCH_AXIS];
    shape.dims[FW_ROW_AXIS] = r->a->scores.dims[FW_KEY_AXIS];
    fw_subscript index = open_set(r, &shape);
    fw_expressions *set = r->source->operand.set;
    fw_expr *exists = NULL;
    index.at[FW_BATCH_AXIS] = fw_checked_index(set, page_at(r, set, index.at), pool->dims[FW_BATCH_AXIS], &exists);
    index.at[FW_ROW_AXIS] =
        fw_size_mod(set->sizes, index.at[FW_ROW_AXIS], fw_size_max(set->sizes, pool->dims[FW_ROW_AXIS], 1));
    close_set(r, fw_zero_unless_valid(set, exists, fw_element(set, r->tensor, &index)), type);
}

/* A map cannot name the NULL that an empty tensor may be bound to. */
static bool may_be_empty(const reader *r) {
    const fw_type *shape = fw_source_shape(r->a, r->which);
    return fw_size_least(r->task->sizes, fw_size_product(r->task->sizes, shape->dims, FW_ATTENTION_RANK)) < 1;
}

/* The load that casts and factors make into `value`, if that is all they do: zeros then stay zeros. No factor may vary
 * along the `fixed` axes. */
static const fw_expr *load_under(const fw_expressions *set, const fw_expr *value, fw_axes fixed) {
    if (value->kind == FW_EXPR_CAST)
        return value->type == FW_F8E8M0 ? NULL : load_under(set, value->operands[0], fixed);
    if (value->kind != FW_EXPR_POINTWISE || fw_node_op(set->body, value->node) != FW_OP_MUL) {
        int bits = fw_dtype_bits(value->type);
        return value->kind == FW_EXPR_LOAD && (bits == 8 || bits == 16) && value->type != FW_F8E8M0 ? value : NULL;
    }
    int factor = value->operands[0]->axes & fixed ? 1 : 0;
    return value->operands[factor]->axes & fixed ? NULL : load_under(set, value->operands[1 - factor], fixed);
}

/* Feeds the source by TMA, whatever its type, if its features lie side by side and its pages are whole boxes. */
static bool feed_rows_by_tma(const reader *r, fw_dtype type, bool may_convert) {
    enum { LEAST_BOX_ROWS = 8 };
    fw_attention_source *source = r->source;
    fw_dim page_size = r->pages.id ? fw_source_shape(r->a, r->which)->dims[FW_ROW_AXIS] : 0;
    if (may_be_empty(r) || !fw_dim_is_number(page_size) || page_size % LEAST_BOX_ROWS) return false;
    read_directly(r, type);
    const fw_expr *load = source->operand.value;
    if (may_convert)
        load =
            load_under(source->operand.set, load, 1U << source->row_axis | (fw_axes)(page_size > 0) << FW_SOURCE_BATCH);
    if (!load || load->kind != FW_EXPR_LOAD || !load->is_certain) return false;
    const fw_strided strided = fw_find_strided(r->task, source->operand.set, load->source, load->index);
    if (!strided.source || strided.axes[0] == source->row_axis) return false;
    /* A page that does not exist must fall outside the map. */
    if (r->pages.id && strided.axes[strided.rank - 1] != FW_SOURCE_BATCH) return false;
    source->feed = (fw_feed){&source->operand, load, FW_LOAD_BY_TMA, .is_transposed = source->row_axis == FW_DEPTH,
                             .strided = strided};
    source->page_size = page_size;
    source->preparation = load == source->operand.value ? FW_AS_LANDED : FW_CONVERTED;
    if (!r->pages.id) return true;
    fw_expressions *lookups = r->a->lookups;
    const fw_dim at[] = {[FW_BATCH_AXIS] = lookups->coordinates[FW_BATCH_AXIS],
                         [FW_ROW_AXIS] = lookups->coordinates[FW_KEY_AXIS]};
    source->page = fw_cast_expr(lookups, page_at(r, lookups, at), FW_I64);
    fw_forbid_overwritten_loads(lookups);
    return true;
}

static void feed_any_way(const reader *r, fw_dtype type) {
    fw_attention_source *source = r->source;
    bool is_own = source->side == FW_OWN;
    bool starts_anywhere = r->a->offsets[source->side].id || (is_own && r->a->pack > 1);
    (r->pages.id ? read_through_pages : read_directly)(r, type);
    const fw_feeding how = {r->task, r->a->engine, (fw_axes)starts_anywhere << source->row_axis,
                            !is_own && may_be_empty(r)};
    fw_feeds feeds = {0};
    fw_feed_operand(&how, &source->operand, &feeds);
    source->feed = feeds.items[0];
    source->page_size = 0;
    source->preparation = FW_AS_LANDED;
}

static bool turn_over(const reader *r, fw_dtype type) {
    fw_attention *a = r->a;
    bool is_long = fw_size_most(r->task->sizes, a->scores.dims[FW_KEY_AXIS]) > LONGEST_SHORT_SUM;
    if (fw_size_most(r->task->sizes, r->source->features) > (is_long ? MOST_PROMOTED_FEATURES : MOST_TURNED_FEATURES) ||
        !feed_rows_by_tma(r, type, false))
        return false;
    r->source->preparation = FW_TURNED_OVER;
    a->promotes = is_long;
    return true;
}

/* FP8 meets the tensor cores as it is only under wgmma, and its values only if the producer can turn them over. */
static void feed_source(const reader *r, bool may_prepare) {
    fw_attention *a = r->a;
    fw_dtype type = fw_tensor_type(a->graph, r->tensor);
    bool has_tma = a->engine == FW_MMA_WARPGROUP;
    bool keeps_fp8 = has_tma && !a->is_wide && !r->task->is_strict;
    may_prepare &= has_tma && !a->is_wide && !a->gradients && r->source->side == FW_WALKED;
    if (fw_dtype_bits(type) == 8 && r->which == FW_VALUES && keeps_fp8 && may_prepare && turn_over(r, type)) return;
    if (fw_dtype_bits(type) == 8 && (r->which == FW_VALUES || !keeps_fp8)) type = FW_F16;
    bool may_convert = may_prepare && fw_dtype_bits(type) == 16;
    if (!has_tma || (!r->pages.id && !may_convert) || !feed_rows_by_tma(r, type, may_convert)) feed_any_way(r, type);
}

static fw_status feed_sources(fw_task *task, fw_attention *a, bool may_prepare) {
    a->promotes = false;
    for (int which = 0; which < FW_SOURCES; which++) {
        fw_attention_source *source = &a->sources[which];
        bool is_walked = which == a->walked[0] || which == a->walked[1];
        bool is_own = which == a->products[0][FW_OWN] || which == a->products[a->product_count - 1][FW_OWN];
        *source = (fw_attention_source){is_walked || is_own, is_walked ? FW_WALKED : FW_OWN};
        if (!source->is_used) continue;
        source->row_axis = which == FW_VALUES && !a->gradients ? FW_DEPTH : FW_OUTER;
        source->features = fw_source_shape(a, which)->dims[FW_FEATURE_AXIS];
        source->group = which == FW_QUERIES ? a->pack : fw_group_of_source(a, which);
        fw_tensor pages = which == FW_KEYS || which == FW_VALUES
                              ? fw_pages_of(a->graph, a->node, which == FW_KEYS ? "k" : "v")
                              : FW_NO_TENSOR;
        feed_source(&(reader){task, a, which, source, fw_node_input(a->graph, a->node, (size_t)which), pages},
                    may_prepare);
        FW_TRY(fw_refusal_of(source->operand.set));
    }
    return fw_refusal_of(a->lookups);
}

/* Tiles can be prepared only if TMA leaves the producer's warps free for it. */
fw_status fw_feed_attention(fw_task *task, fw_attention *a, int pack, bool is_wide) {
    a->pack = pack;
    a->is_wide = is_wide;
    FW_TRY(feed_sources(task, a, true));
    return fw_prepares_tiles(a) && !fw_streams_by_tma(a) ? feed_sources(task, a, false) : FW_OK;
}

unsigned fw_producer_loaders(const fw_attention *a) {
    unsigned loaders = 0;
    for (const fw_attention_source *source = a->sources; source < a->sources + FW_SOURCES; source++)
        if (source->is_used && (source->side == FW_WALKED || a->is_wide)) loaders |= 1U << source->feed.loader;
    return loaders;
}
