/* The unified attention operation, and the load from a paged cache that composite attention begins with. */
#include "base/integer.h"
#include "base/vec.h"
#include "tests/cudnn/fake/operation.h"

#include <math.h>

enum { BATCH, HEAD, SEQUENCE, FEATURE, RANK };

/* Keys or values: [batch, heads, sequence, features], or with a table [pages, heads, page size, features]. */
typedef struct {
    const tensor *container, *table;
} cache;

static void check_cache(const operation *op, cache c, int64_t batches, int64_t features) {
    const int64_t *dims = c.container->shape.dims;
    require_shape(op, c.container,
                  &(shape){RANK, {c.table ? dims[BATCH] : batches, dims[HEAD], dims[SEQUENCE], features}});
    if (!c.table) return;
    require_shape(op, c.table, &(shape){RANK, {batches, 1, c.table->shape.dims[SEQUENCE], 1}});
    REQUIRE(c.table->type == FW_I32, "page table %lld must be INT32", c.table->uid);
}

static int64_t capacity_of(cache c) {
    return c.container->shape.dims[SEQUENCE] * (c.table ? c.table->shape.dims[SEQUENCE] : 1);
}

/* The first `length` rows of one head. Nothing else is read, not even the table's entries for later pages. */
static const double *fetch_rows(fw_arena *arena, cache c, int64_t batch, int64_t head, int64_t length) {
    const int64_t *dims = c.container->shape.dims;
    double *rows = FW_NEW(arena, double, length *dims[FEATURE]);
    for (int64_t row = 0; row < length; row++) {
        int64_t page = c.table ? peek(c.table, (position){{batch, 0, row / dims[SEQUENCE]}}).integer : batch;
        REQUIRE(page >= 0 && page < dims[BATCH], "tensor %lld has no page %lld", c.container->uid, (long long)page);
        for (int64_t d = 0; d < dims[FEATURE]; d++)
            rows[row * dims[FEATURE] + d] = peek_real(c.container, (position){{page, head, row % dims[SEQUENCE], d}});
    }
    return rows;
}

/* Only its strides say that the result is transposed, as keys are. Its padding is undefined. */
static void load_pages(const operation *op, fw_arena *scratch) {
    cache c = {TENSOR(op, PAGED_CACHE_LOAD_CONTAINER_DESC), TENSOR(op, PAGED_CACHE_LOAD_PAGE_TABLE_DESC)};
    const tensor *y = TENSOR(op, PAGED_CACHE_LOAD_YDESC), *lengths = TENSOR(op, PAGED_CACHE_LOAD_SEQUENCE_DESC);
    bool is_transposed = y->strides[SEQUENCE] == 1;
    int64_t extent = y->shape.dims[is_transposed ? FEATURE : SEQUENCE];
    int64_t features = y->shape.dims[is_transposed ? SEQUENCE : FEATURE], heads = c.container->shape.dims[HEAD];
    REQUIRE(y->is_virtual && y->shape.rank == RANK && y->shape.dims[HEAD] == heads && extent <= capacity_of(c),
            "tensor %lld must be virtual, with the heads of its cache and no more rows than the table covers", y->uid);
    check_cache(op, c, y->shape.dims[BATCH], features);
    check_lengths(lengths, y);
    for (int64_t i = 0; i < y->shape.dims[BATCH] * heads; i++) {
        int64_t length = length_at(lengths, i / heads, extent);
        const double *rows = fetch_rows(scratch, c, i / heads, i % heads, length);
        double *matrix = &y->values[i * extent * features];
        for (int64_t j = 0; j < extent * features; j++)
            matrix[is_transposed ? j % features * extent + j / features : j] = j < length * features ? rows[j] : NAN;
    }
}

const operation_kind paged_load_kind = {
    .schema = {SCHEMA_OF(OPERATION_PAGED_CACHE_LOAD),
               {
                   IN_MEMORY(PAGED_CACHE_LOAD_CONTAINER_DESC, REQUIRED),
                   IN_MEMORY(PAGED_CACHE_LOAD_PAGE_TABLE_DESC, REQUIRED),
                   IN_MEMORY(PAGED_CACHE_LOAD_SEQUENCE_DESC, REQUIRED),
                   OUTPUT(PAGED_CACHE_LOAD_YDESC, REQUIRED),
               }},
    .evaluate = load_pages,
};

typedef struct {
    const double *keys, *values;
    int64_t length, key_size, value_size;
    double scale, *scores;
} attended_head;

/* Returns the logarithm of the sum of the exponentials. With no key, that is -inf and the result stays 0. */
static double attend_row(const attended_head *h, const double *query, double *result) {
    double largest = -INFINITY, sum = 0;
    for (int64_t j = 0; j < h->length; j++) {
        double product = 0;
        for (int64_t d = 0; d < h->key_size; d++) product += query[d] * h->keys[j * h->key_size + d];
        h->scores[j] = h->scale * product;
        largest = fmax(largest, h->scores[j]);
    }
    for (int64_t j = 0; j < h->length; j++) {
        double weight = h->scores[j] == -INFINITY ? 0 : exp(h->scores[j] - largest);
        for (int64_t d = 0; d < h->value_size; d++) result[d] += weight * h->values[j * h->value_size + d];
        sum += weight;
    }
    for (int64_t d = 0; d < h->value_size && sum != 0; d++) result[d] /= sum;
    return largest + log(sum);
}

static void check_attention(const operation *op, cache k, cache v) {
    const tensor *q = TENSOR(op, SDPA_FWD_QDESC), *o = TENSOR(op, SDPA_FWD_ODESC);
    const int64_t *dims = q->shape.dims;
    require_shape(op, q, &(shape){RANK, {dims[BATCH], dims[HEAD], dims[SEQUENCE], dims[FEATURE]}});
    require_shape(op, o, &(shape){RANK, {dims[BATCH], dims[HEAD], dims[SEQUENCE], v.container->shape.dims[FEATURE]}});
    require_shape(op, TENSOR(op, SDPA_FWD_STATSDESC), &(shape){RANK, {dims[BATCH], dims[HEAD], dims[SEQUENCE], 1}});
    check_cache(op, k, dims[BATCH], dims[FEATURE]);
    check_cache(op, v, dims[BATCH], o->shape.dims[FEATURE]);
    REQUIRE(k.table || v.table || capacity_of(k) == capacity_of(v), "there must be as many keys as values");
    const tensor *key_lengths = TENSOR(op, SDPA_FWD_SEQ_LEN_KVDESC);
    check_lengths(key_lengths, q);
    REQUIRE(!key_lengths == !TENSOR(op, SDPA_FWD_SEQ_LEN_QDESC), "queries and keys must both have lengths, or neither");
    REQUIRE(key_lengths || !(k.table || v.table), "paged attention needs lengths");
    const tensor *matrices[] = {q, k.container, v.container, o};
    for (size_t i = 0; i < FW_COUNT(matrices); i++) {
        const tensor *t = matrices[i];
        REQUIRE(dims[HEAD] % t->shape.dims[HEAD] == 0, "the heads of tensor %lld do not divide the queries'", t->uid);
        REQUIRE(t->strides[FEATURE] == 1, "the features of tensor %lld must be adjacent", t->uid);
        REQUIRE(key_lengths || !t->ragged_offsets, "ragged attention needs lengths");
    }
}

static void attend(const operation *op, fw_arena *scratch) {
    cache k = {TENSOR(op, SDPA_FWD_KDESC), TENSOR(op, SDPA_FWD_PAGE_TABLE_KDESC)};
    cache v = {TENSOR(op, SDPA_FWD_VDESC), TENSOR(op, SDPA_FWD_PAGE_TABLE_VDESC)};
    check_attention(op, k, v);
    const tensor *q = TENSOR(op, SDPA_FWD_QDESC), *scale = TENSOR(op, SDPA_FWD_SCALEDESC);
    const tensor *o = TENSOR(op, SDPA_FWD_ODESC), *statistics = TENSOR(op, SDPA_FWD_STATSDESC);
    int64_t heads = q->shape.dims[HEAD], queries = q->shape.dims[SEQUENCE];
    int64_t capacity = fw_lesser(capacity_of(k), capacity_of(v));
    attended_head h = {
        .key_size = q->shape.dims[FEATURE],
        .value_size = o->shape.dims[FEATURE],
        .scale = scale ? only_value(scale) : 1,
        .scores = FW_NEW(scratch, double, capacity),
    };
    for (int64_t i = 0; i < q->shape.dims[BATCH] * heads; i++) {
        int64_t batch = i / heads, head = i % heads,
                end = i * queries + length_at(q->lengths[SEQUENCE], batch, queries);
        h.length = length_at(TENSOR(op, SDPA_FWD_SEQ_LEN_KVDESC), batch, capacity);
        h.keys = fetch_rows(scratch, k, batch, head * k.container->shape.dims[HEAD] / heads, h.length);
        h.values = fetch_rows(scratch, v, batch, head * v.container->shape.dims[HEAD] / heads, h.length);
        for (int64_t row = i * queries; row < end; row++) {
            double statistic = attend_row(&h, &q->values[row * h.key_size], &o->values[row * h.value_size]);
            if (statistics) statistics->values[row] = statistic;
        }
    }
}

static bool spread_query_lengths(const operation *op) {
    const tensor *lengths = TENSOR(op, SDPA_FWD_SEQ_LEN_QDESC);
    return give_lengths(TENSOR(op, SDPA_FWD_QDESC), SEQUENCE, lengths) +
           give_lengths(TENSOR(op, SDPA_FWD_ODESC), SEQUENCE, lengths) +
           give_lengths(TENSOR(op, SDPA_FWD_STATSDESC), SEQUENCE, lengths);
}

const operation_kind attention_kind = {
    .schema = {SCHEMA_OF(OPERATION_SDPA_FWD),
               {
                   INPUT(SDPA_FWD_QDESC, REQUIRED),
                   INPUT(SDPA_FWD_SCALEDESC, OPTIONAL),
                   IN_MEMORY(SDPA_FWD_KDESC, REQUIRED),
                   IN_MEMORY(SDPA_FWD_VDESC, REQUIRED),
                   IN_MEMORY(SDPA_FWD_SEQ_LEN_QDESC, OPTIONAL),
                   IN_MEMORY(SDPA_FWD_SEQ_LEN_KVDESC, OPTIONAL),
                   IN_MEMORY(SDPA_FWD_PAGE_TABLE_KDESC, OPTIONAL),
                   IN_MEMORY(SDPA_FWD_PAGE_TABLE_VDESC, OPTIONAL),
                   OUTPUT(SDPA_FWD_ODESC, REQUIRED),
                   OUTPUT(SDPA_FWD_STATSDESC, OPTIONAL),
               }},
    .evaluate = attend,
    .spread_lengths = spread_query_lengths,
};
