/* The load from a paged cache that attention begins with. */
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
