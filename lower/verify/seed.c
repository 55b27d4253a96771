#include "lower/verify/seed.h"

#include "base/integer.h"

#include <math.h>
#include <string.h>

/* Twice a prime: whole bytes in every type, and an offset that is wrong by a power of two finds other values. */
enum { BLOCK_ELEMENTS = 2 * 131071 };

int64_t fw_stored_span(const fw_stored *layout) {
    int64_t span = 1;
    for (int axis = 0; axis < layout->rank; axis++) {
        if (!layout->dims[axis]) return 0;
        span += (layout->dims[axis] - 1) * layout->strides[axis];
    }
    return span;
}

bool fw_has_padding(const fw_stored *layout) {
    return fw_stored_span(layout) > fw_array_shape(layout->type, layout->rank, layout->dims).count;
}

static bool one_in(fw_random *random, int64_t count) { return fw_random_below(random, count) == 0; }

static double draw_normal(fw_random *random) {
    double radius = sqrt(-2 * log(1 - fw_random_fraction(random)));
    return radius * cos(2 * M_PI * fw_random_fraction(random));
}

static double draw_real(fw_random *random, fw_dtype type, fw_input_use use) {
    if (use.kind == FW_USE_FRACTION) return 0.1 + 0.8 * fw_random_fraction(random);
    double normal = draw_normal(random);
    if (use.kind == FW_USE_POSITIVE) return 0.3 + fabs(normal);
    bool is_scaled = use.kind == FW_USE_WEIGHTS && use.limit && !fw_is_storage_type(type);
    return is_scaled ? normal / sqrt((double)use.limit) : normal;
}

static int64_t draw_integer(fw_random *random, fw_dtype type, fw_input_use use) {
    if (use.kind == FW_USE_POSITIVE) return 1 + fw_random_below(random, fw_lesser(fw_highest(type).integer, 100));
    if (type == FW_BOOL) return one_in(random, 2);
    return fw_dtype_bits(type) <= 8 ? fw_random_below(random, 256) : fw_random_below(random, 128) - 32;
}

static int64_t draw_index(fw_seeder *seeder, int64_t limit) {
    if (limit && !(seeder->adds_stray_indices && one_in(&seeder->random, 16)))
        return fw_random_below(&seeder->random, limit);
    const int64_t strays[] = {-1, limit, -limit - 1, limit + 1, INT64_C(1) << 32, INT32_MAX};
    return strays[fw_random_below(&seeder->random, FW_COUNT(strays))];
}

/* Each offset is the least of those still to come, as if they were drawn at random and sorted. */
static int64_t draw_offset(fw_random *random, int64_t previous, int64_t remaining, int64_t limit) {
    if (remaining == 1) return limit;
    double share = 1 - pow(1 - fw_random_fraction(random), 1 / (double)(remaining - 1));
    return previous + (int64_t)(share * (double)(limit - previous) + fw_random_fraction(random));
}

static fw_scalar draw_special(fw_random *random, fw_dtype type) {
    const double reals[] = {NAN, INFINITY, -INFINITY};
    const int64_t integers[] = {fw_lowest(type).integer, fw_highest(type).integer, -1};
    int64_t choice = fw_random_below(random, 3);
    if (fw_is_float(type)) return fw_convert((fw_scalar){.real = reals[choice]}, FW_F64, type);
    return fw_convert((fw_scalar){.integer = integers[choice]}, FW_I64, type);
}

/* Few enough that most rows of a reduction stay finite. */
static void add_special_values(fw_random *random, fw_dtype type, void *block, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (one_in(random, 32)) fw_store_element(type, block, i, fw_zero_of(type));
        if (one_in(random, 4 + count / 3)) fw_store_element(type, block, i, draw_special(random, type));
        if (type == FW_BOOL && one_in(random, 4)) ((uint8_t *)block)[i] *= (uint8_t)(2 + fw_random_below(random, 254));
    }
}

fw_bytes fw_seed_block(fw_arena *arena, fw_seeder *seeder, const fw_stored *layout, fw_input_use use) {
    fw_dtype type = layout->type;
    int64_t count = fw_stored_span(layout);
    if (use.kind != FW_USE_OFFSETS) count = fw_lesser(count, BLOCK_ELEMENTS);
    if (use.kind >= FW_USE_INDICES && !fw_is_float(type)) use.limit = fw_lesser(use.limit, fw_highest(type).integer);
    void *block = FW_NEW(arena, char, fw_packed_bytes(type, count));
    fw_dtype drawn_as = fw_is_float(type) && use.kind < FW_USE_INDICES ? FW_F64 : FW_I64;
    fw_scalar value = {0};
    for (int64_t i = 0; i < count; i++) {
        if (use.kind == FW_USE_OFFSETS)
            value.integer = i ? draw_offset(&seeder->random, value.integer, count - i, use.limit) : 0;
        else if (use.kind == FW_USE_INDICES)
            value.integer = draw_index(seeder, use.limit);
        else if (drawn_as == FW_F64)
            value.real = draw_real(&seeder->random, type, use);
        else
            value.integer = draw_integer(&seeder->random, type, use);
        fw_store_element(type, block, i, fw_convert(value, drawn_as, type));
    }
    if (seeder->adds_special_values && use.kind != FW_USE_FINITE)
        add_special_values(&seeder->random, type, block, count);
    return (fw_bytes){block, (size_t)fw_packed_bytes(type, count)};
}

static void seed_image(fw_arena *arena, fw_seeder *seeder, fw_stored *image, fw_input_use use) {
    size_t size = (size_t)fw_packed_bytes(image->type, fw_stored_span(image));
    image->data = FW_NEW(arena, char, size);
    fw_arena *scratch = fw_arena_new(arena);
    fw_stored filled = *image;
    if (fw_has_padding(image)) filled.data = FW_NEW(scratch, char, size);
    fw_bytes block = fw_seed_block(scratch, seeder, image, use);
    for (size_t done = 0; done < size; done += block.size)
        memcpy((char *)filled.data + done, block.data, size - done < block.size ? size - done : block.size);
    if (filled.data != image->data) {
        memset(image->data, fw_poison_byte(image->type), size);
        fw_copy_stored(image, &filled);
    }
    fw_arena_free(scratch);
}

fw_stored *fw_seed_inputs(fw_arena *arena, fw_seeder *seeder, const fw_graph *graph, const fw_schedule *schedule) {
    const fw_input_use *uses = fw_find_input_uses(arena, schedule);
    fw_stored *inputs = FW_NEW(arena, fw_stored, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        inputs[i] = fw_stored_tensor(graph, graph->inputs.items[i], schedule->sizes, NULL);
        seed_image(arena, seeder, &inputs[i], uses[i]);
    }
    return inputs;
}
