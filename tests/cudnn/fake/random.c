/* Bernoulli masks. The bits are not cuDNN's, but like those they depend only on the seed, the offset and the element.
 */
#include "base/random.h"
#include "tests/cudnn/fake/operation.h"

static uint64_t counter_in(const tensor *t, int64_t otherwise) {
    if (!t) return (uint64_t)otherwise;
    REQUIRE(fw_is_integer(t->type) && element_count(&t->shape) == 1, "tensor %lld must be one integer", t->uid);
    return (uint64_t)peek(t, (position){0}).integer;
}

static void draw(const operation *op, fw_arena *scratch) {
    (void)scratch;
    const descriptor *settings = SETTING(op, RNG_DESC)->other;
    double probability = GET(settings, RNG_BERNOULLI_DIST_PROBABILITY)->real;
    REQUIRE(GET(settings, RNG_DISTRIBUTION)->integer == CUDNN_RNG_DISTRIBUTION_BERNOULLI && probability >= 0 &&
                probability <= 1,
            "the distribution must be Bernoulli, with a probability from 0 to 1");
    fw_random seeded = {counter_in(TENSOR(op, RNG_SEED), SETTING(op, RNG_SEED)->integer)};
    fw_random stream = {fw_random_bits(&seeded) + counter_in(TENSOR(op, RNG_OFFSET_DESC), 0)};
    const tensor *y = TENSOR(op, RNG_YDESC);
    for (int64_t i = 0, count = element_count(&y->shape); i < count; i++)
        y->values[i] = fw_random_fraction(&stream) < probability;
}

static const schema distribution_schema = {
    SCHEMA_OF(RNG),
    {
        FIELD(RNG_DISTRIBUTION, RNG_DISTRIBUTION, REQUIRED),
        FIELD(RNG_BERNOULLI_DIST_PROBABILITY, DOUBLE, REQUIRED),
    },
};

const operation_kind random_kind = {
    .schema = {SCHEMA_OF(OPERATION_RNG),
               {
                   NESTED(OPERATION_RNG_DESC, distribution_schema, REQUIRED),
                   IN_MEMORY(RNG_SEED, REQUIRED | OR_INT64),
                   IN_MEMORY(RNG_OFFSET_DESC, OPTIONAL),
                   OUTPUT(RNG_YDESC, REQUIRED),
               }},
    .evaluate = draw,
};
