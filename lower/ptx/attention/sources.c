/* Q, K and V as the operands of two products, and the loaders that bring them. */
#include "base/integer.h"
#include "lower/ptx/attention/problem.h"
#include "lower/ptx/expression/space.h"

/* Each addition to FP8's accumulator drops up to 2^-13 of it, which must not go on for more keys than this. */
enum { LONGEST_SHORT_SUM = 16384, MOST_PROMOTED_FEATURES = 128 };

static const char *const names[FW_SOURCES] = {"q", "k", "v"};

typedef struct {
    fw_task *task;
    fw_attention *a;
    int which;
    fw_attention_source *source;
    fw_tensor tensor, pages;
} reader;

static const fw_type *source_shape(const fw_attention *a, int which) {
    return fw_type_of(a->graph, fw_named_operand(a->graph, a->node, names[which]));
}

static fw_dim group_of(const fw_attention *a, int which) {
    fw_dim heads = source_shape(a, which)->dims[FW_HEAD_AXIS];
    return heads == a->o.dims[FW_HEAD_AXIS] ? 1 : fw_size_div(a->lookups->sizes, a->o.dims[FW_HEAD_AXIS], heads);
}

int fw_most_packed_heads(const fw_attention *a) {
    const fw_sizes *sizes = a->lookups->sizes;
    int64_t shared =
        fw_gcd(fw_size_divisor(sizes, group_of(a, FW_KEYS)), fw_size_divisor(sizes, group_of(a, FW_VALUES)));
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
    fw_type shape = *source_shape(r->a, r->which);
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
    fw_dim size = fw_size_max(set->sizes, source_shape(r->a, r->which)->dims[FW_ROW_AXIS], 1);
    return fw_element(set, r->pages,
                      &(fw_subscript){{at[FW_BATCH_AXIS], fw_size_div(set->sizes, at[FW_ROW_AXIS], size)}});
}

static void read_through_pages(const reader *r, fw_dtype type) {
    const fw_type *pool = source_shape(r->a, r->which);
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
    const fw_type *shape = source_shape(r->a, r->which);
    return fw_size_least(r->task->sizes, fw_size_product(r->task->sizes, shape->dims, FW_ATTENTION_RANK)) < 1;
}

/* Feeds the source by TMA, whatever its type, if its features lie side by side and its pages are whole boxes. */
static bool feed_rows_by_tma(const reader *r, fw_dtype type) {
    enum { LEAST_BOX_ROWS = 8 };
    fw_attention_source *source = r->source;
    fw_dim page_size = r->pages.id ? source_shape(r->a, r->which)->dims[FW_ROW_AXIS] : 0;
    if (may_be_empty(r) || !fw_dim_is_number(page_size) || page_size % LEAST_BOX_ROWS) return false;
    read_directly(r, type);
    const fw_expr *load = source->operand.value;
    if (load->kind != FW_EXPR_LOAD || !load->is_certain) return false;
    const fw_strided strided = fw_find_strided(r->task, source->operand.set, load->source, load->index);
    if (!strided.source || strided.axes[0] == source->row_axis) return false;
    /* A page that does not exist must fall outside the map. */
    if (r->pages.id && strided.axes[strided.rank - 1] != FW_SOURCE_BATCH) return false;
    source->feed = (fw_feed){&source->operand, load, FW_LOAD_BY_TMA, .is_transposed = source->row_axis == FW_DEPTH,
                             .strided = strided};
    source->page_size = page_size;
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
    bool is_query = r->which == FW_QUERIES;
    bool starts_anywhere = r->a->offsets[!is_query].id || (is_query && r->a->pack > 1);
    (r->pages.id ? read_through_pages : read_directly)(r, type);
    const fw_feeding how = {r->task, r->a->engine, (fw_axes)starts_anywhere << source->row_axis,
                            !is_query && may_be_empty(r)};
    fw_feeds feeds = {0};
    fw_feed_operand(&how, &source->operand, &feeds);
    source->feed = feeds.items[0];
}

/* FP8 meets the tensor cores as it is only under wgmma, and its values only if the producer can turn them over. */
static void feed_source(const reader *r) {
    fw_attention *a = r->a;
    fw_dtype type = fw_tensor_type(a->graph, r->tensor);
    bool is_fp8 = fw_dtype_bits(type) == 8;
    if (is_fp8 && (a->engine != FW_MMA_WARPGROUP || r->task->is_strict)) type = FW_F16;
    if (r->which == FW_VALUES && fw_dtype_bits(type) == 8) {
        bool is_long = fw_size_most(r->task->sizes, a->scores.dims[FW_KEY_AXIS]) > LONGEST_SHORT_SUM;
        bool can_sum = !is_long || fw_size_most(r->task->sizes, a->o.dims[FW_FEATURE_AXIS]) <= MOST_PROMOTED_FEATURES;
        r->source->is_turned_over = can_sum && fw_is_loaded_by_tma(a, FW_KEYS) && feed_rows_by_tma(r, type);
        a->promotes = is_long && r->source->is_turned_over;
        if (!r->source->is_turned_over) feed_any_way(r, FW_F16);
    } else if (!r->pages.id || a->engine != FW_MMA_WARPGROUP || !feed_rows_by_tma(r, type)) {
        feed_any_way(r, type);
    }
}

fw_status fw_feed_attention(fw_task *task, fw_attention *a, int pack) {
    a->pack = pack;
    for (int which = 0; which < FW_SOURCES; which++) {
        fw_attention_source *source = &a->sources[which];
        *source = (fw_attention_source){.row_axis = which == FW_VALUES ? FW_DEPTH : FW_OUTER,
                                        .group = which == FW_QUERIES ? pack : group_of(a, which)};
        feed_source(&(reader){task, a, which, source, fw_named_operand(a->graph, a->node, names[which]),
                              which == FW_QUERIES ? FW_NO_TENSOR : fw_pages_of(a->graph, a->node, names[which])});
        FW_TRY(fw_refusal_of(source->operand.set));
    }
    return fw_refusal_of(a->lookups);
}
