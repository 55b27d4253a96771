/* The bytes of a plan, which docs/plans.md describes. Each transfer_ function both writes and reads its part, so the
 * two directions cannot drift apart. Reading checks every value, and after the first fault yields only the least
 * allowed, so lists come out empty. */
#include "runtime/loaded_plan.h"

#include "base/dtype.h"
#include "base/integer.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

enum { FORMAT_VERSION = 1, WORD = 8, MAX_EXPRESSION_DEPTH = 1024, MAX_THREADS = 1024, MAX_CLUSTER = 16, MAX_BOX = 256 };
/* A repeat takes two words however large its expression is. These keep evaluating and printing in step with the bytes.
 */
enum { FREE_TREE_SIZE = 1 << 20, TREE_SIZE_PER_WORD = 256, MAX_SIZE_NAME_BYTES = 1024 };
enum { VERSION_AT = 8, LENGTH_AT = 16, CHECKSUM_AT = 24, HEADER_SIZE = 32 };
/* An expression's first word. Those from FIRST_OPERATION up are a fw_size_op. */
enum { NUMBER, REPEAT, FIRST_OPERATION };

static const char magic[WORD] = {'\x89', 'F', 'W', 'P', '\r', '\n', '\x1a', '\n'};
static const int64_t largest_number = INT64_C(1) << 62;

typedef struct {
    fw_arena *arena;
    fw_plan_data *plan; /* not changed while writing */
    bool is_reading;

    fw_text output;
    fw_map written; /* from an expression to its place among those written */

    fw_bytes input;
    size_t cursor;
    const char *fault;
    bool *uses_size;
    FW_VEC(fw_dim) expressions;
    size_t tree_size; /* of all the expressions so far */
} coder;

static uint64_t load_word(const void *bytes, size_t offset) {
    uint64_t word = 0;
    memcpy(&word, (const char *)bytes + offset, WORD);
    return le64toh(word);
}

static void store_word(void *bytes, size_t offset, uint64_t word) {
    word = htole64(word);
    memcpy((char *)bytes + offset, &word, WORD);
}

static void require(coder *c, bool condition, const char *fault) {
    if (c->is_reading && !condition && !c->fault) c->fault = fw_format(c->arena, "near byte %zu, %s", c->cursor, fault);
}

static int64_t bytes_left(const coder *c) { return (int64_t)(c->input.size - c->cursor); }

/* Writes `value` and returns it, or returns the value read. */
static int64_t transfer_word(coder *c, int64_t value, int64_t least, int64_t most, const char *what) {
    if (!c->is_reading) {
        uint64_t word = htole64((uint64_t)value);
        fw_text_write(&c->output, &word, WORD);
        return value;
    }
    require(c, bytes_left(c) >= WORD, "it ends too soon");
    if (c->fault) return least;
    value = (int64_t)load_word(c->input.data, c->cursor);
    if (value < least || value > most)
        require(c, false,
                fw_format(c->arena, "%s is %" PRId64 ", outside %" PRId64 "..%" PRId64, what, value, least, most));
    c->cursor += WORD;
    return c->fault ? least : value;
}

/* For an integer, enum or bool of any width. */
#define TRANSFER(c, field, least, most)                                                                                \
    do {                                                                                                               \
        int64_t value_ = transfer_word((c), (int64_t)(field), (least), (most), #field);                                \
        if ((c)->is_reading) (field) = (__typeof__(field))value_;                                                      \
    } while (0)

/* Transfers a list's length and makes room for its items, each of which takes at least a word. */
#define TRANSFER_LENGTH(c, list, most)                                                                                 \
    do {                                                                                                               \
        TRANSFER(c, (list).count, 0, fw_lesser((most), bytes_left(c) / WORD));                                         \
        if ((c)->is_reading) {                                                                                         \
            (list).capacity = (list).count;                                                                            \
            (list).items = FW_NEW((c)->arena, __typeof__(*(list).items), (list).count);                                \
        }                                                                                                              \
    } while (0)

/* At least one zero byte follows, up to a whole word, so text can be used where it lies. */
static void transfer_bytes(coder *c, fw_bytes *bytes) {
    static const char zeros[WORD] = {0};
    size_t size = (size_t)transfer_word(c, (int64_t)bytes->size, 0, bytes_left(c), "a length");
    size_t padding = WORD - size % WORD;
    if (!c->is_reading) {
        fw_text_write(&c->output, bytes->data, size);
        fw_text_write(&c->output, zeros, padding);
        return;
    }
    const char *start = (const char *)c->input.data + c->cursor;
    require(c, (int64_t)(size + padding) <= bytes_left(c) && !memcmp(start + size, zeros, padding),
            "a run of bytes has no end");
    *bytes = c->fault ? (fw_bytes){"", 0} : (fw_bytes){start, size};
    if (!c->fault) c->cursor += size + padding;
}

/* NULL is read back as "". */
static void transfer_string(coder *c, const char **string) {
    fw_bytes bytes = {*string, *string ? strlen(*string) : 0};
    transfer_bytes(c, &bytes);
    if (c->is_reading) *string = bytes.data;
}

static int64_t transfer_index(coder *c, int64_t index, size_t count, const char *what) {
    return transfer_word(c, index, 0, (int64_t)count - 1, what);
}

static fw_dim transfer_expression(coder *c, fw_dim dim, int depth);

static fw_dim transfer_variable(coder *c, int64_t number) {
    fw_sizes *sizes = c->plan->sizes;
    number = transfer_index(c, number, fw_size_variable_count(sizes), "a size's number");
    if (!c->is_reading || c->fault) return 0;
    c->uses_size[number] = true;
    const fw_size_variable *variable = fw_size_variable_at(sizes, (size_t)number);
    return fw_size_div(sizes, variable->value, variable->multiple_of);
}

static fw_dim transfer_operation(coder *c, fw_size_node node, int depth) {
    fw_dim a = transfer_expression(c, node.a, depth + 1);
    fw_dim b = transfer_expression(c, node.b, depth + 1);
    if (!c->is_reading) return 0;
    if (node.op == FW_SIZE_DIV || node.op == FW_SIZE_MOD)
        require(c, !fw_dim_is_number(b) || b > 0, "a divisor is not positive");
    return c->fault ? 0 : fw_size_apply(c->plan->sizes, node.op, a, b);
}

/* In prefix order. An expression is written out once, and later named by its place in the order of completion. */
static fw_dim transfer_expression(coder *c, fw_dim dim, int depth) {
    require(c, depth < MAX_EXPRESSION_DEPTH, "an expression is nested too deeply");
    int64_t tag = NUMBER, place = 0;
    fw_size_node node = {0};
    if (!c->is_reading && !fw_dim_is_number(dim) && dim != FW_NO_SIZE) {
        const int64_t *earlier = fw_map_find(&c->written, &dim, sizeof dim);
        node = fw_size_inspect(c->plan->sizes, dim);
        tag = earlier ? REPEAT : FIRST_OPERATION + (int64_t)node.op;
        place = earlier ? *earlier : 0;
    }
    tag = transfer_word(c, tag, NUMBER, FIRST_OPERATION + FW_SIZE_AT_LEAST, "an expression's tag");
    if (tag == NUMBER) return transfer_word(c, dim, -largest_number, INT64_MAX, "a size");
    if (tag == REPEAT) {
        place = transfer_index(c, place, c->expressions.count, "an earlier expression's number");
        return c->is_reading && !c->fault ? c->expressions.items[place] : 0;
    }
    node.op = (fw_size_op)(tag - FIRST_OPERATION);
    fw_dim result = node.op == FW_SIZE_VARIABLE ? transfer_variable(c, node.a) : transfer_operation(c, node, depth);
    require(c, result != FW_NO_SIZE, "an expression is too large");
    if (c->is_reading) {
        FW_PUSH(c->arena, c->expressions, result);
    } else {
        place = (int64_t)c->written.count;
        *(int64_t *)fw_map_insert(c->arena, &c->written, &dim, sizeof dim, sizeof place) = place;
    }
    return result;
}

static void transfer_dims(coder *c, fw_dim *dims, size_t count) {
    for (size_t i = 0; i < count; i++) {
        fw_dim dim = transfer_expression(c, dims[i], 0);
        if (!c->is_reading) continue;
        dims[i] = dim;
        c->tree_size += (size_t)fw_size_tree_size(c->plan->sizes, dim);
        require(c, c->tree_size <= FREE_TREE_SIZE + c->input.size / WORD * TREE_SIZE_PER_WORD,
                "its expressions are too large when written out");
    }
}

static void transfer_dim(coder *c, fw_dim *dim) { transfer_dims(c, dim, 1); }

static void transfer_sizes(coder *c, fw_sizes *sizes) {
    size_t size_count = fw_size_variable_count(sizes);
    TRANSFER(c, size_count, 0, FW_MAX_PLAN_SIZES);
    for (size_t i = 0; i < size_count; i++) {
        fw_size_variable size = c->is_reading ? (fw_size_variable){""} : *fw_size_variable_at(sizes, i);
        transfer_string(c, &size.name);
        TRANSFER(c, size.least, 0, largest_number);
        TRANSFER(c, size.most, size.least, largest_number);
        TRANSFER(c, size.multiple_of, 1, largest_number);
        if (!c->is_reading) continue;
        require(c, size.multiple_of > 0 && fw_round_up(size.least, size.multiple_of) <= size.most,
                "a size has no value");
        require(c, strlen(size.name) <= MAX_SIZE_NAME_BYTES, "a size's name is too long");
        require(c, fw_size_find(sizes, size.name) < 0, "two sizes have one name");
        if (c->fault) return;
        fw_dim value = fw_size_declare(sizes, size.name, size.least, size.most, size.multiple_of);
        require(c, value != FW_NO_SIZE, "a size is too large");
    }
}

static void transfer_tensor(coder *c, fw_plan_tensor_data *tensor) {
    const fw_plan_tensor_data *tensors = c->plan->tensors.items;
    transfer_string(c, &tensor->name);
    TRANSFER(c, tensor->uid, INT64_MIN, INT64_MAX);
    TRANSFER(c, tensor->type, FW_NO_TYPE + 1, FW_DTYPE_COUNT - 1);
    TRANSFER(c, tensor->role, FW_ROLE_INPUT, FW_ROLE_OUTPUT);
    TRANSFER(c, tensor->rank, 0, FW_MAX_RANK);
    transfer_dims(c, tensor->dims, (size_t)tensor->rank);
    transfer_dims(c, tensor->strides, (size_t)tensor->rank);
    transfer_dim(c, &tensor->bytes);
    TRANSFER(c, tensor->alignment, 1, INT_MAX);
    require(c, fw_is_power_of_two(tensor->alignment), "an alignment is not a power of two");
    TRANSFER(c, tensor->overwrites, -1, tensor - tensors - 1);
    if (tensor->overwrites >= 0)
        require(c, tensor->role == FW_ROLE_OUTPUT && tensors[tensor->overwrites].role == FW_ROLE_INPUT,
                "only an output can be written over an input");
}

/* Returns whether it is a by-value scalar. */
static bool transfer_buffer(coder *c, const fw_variant *variant, fw_buffer *buffer) {
    TRANSFER(c, buffer->kind, FW_BUFFER_TENSOR, FW_BUFFER_CONSTANT);
    size_t count = buffer->kind == FW_BUFFER_SLOT ? variant->slots.count : c->plan->tensors.count;
    if (buffer->kind == FW_BUFFER_CONSTANT) count = c->plan->constants.count;
    TRANSFER(c, buffer->position, 0, (int64_t)count - 1);
    transfer_dim(c, &buffer->offset);
    bool is_scalar = c->is_reading && !c->fault && buffer->kind == FW_BUFFER_TENSOR &&
                     c->plan->tensors.items[buffer->position].role == FW_ROLE_SCALAR;
    require(c, !is_scalar || buffer->offset == 0, "a by-value scalar has an offset");
    return is_scalar;
}

static void transfer_im2col(coder *c, fw_tensor_map *map) {
    int64_t reach = INT64_C(1) << (fw_im2col_bits(map->rank) - 1);
    TRANSFER(c, map->box[0], 1, MAX_BOX);
    TRANSFER(c, map->box[1], 1, FW_MAX_IM2COL_PIXELS);
    for (int i = 0; i < map->rank - 2; i++) {
        TRANSFER(c, map->lower_corner[i], -reach, reach - 1);
        TRANSFER(c, map->upper_corner[i], -reach, reach - 1);
        TRANSFER(c, map->steps[i], 1, FW_MAX_IM2COL_STEP);
    }
}

static void transfer_tensor_map(coder *c, fw_tensor_map *map) {
    TRANSFER(c, map->type, FW_NO_TYPE + 1, FW_DTYPE_COUNT - 1);
    require(c, fw_dtype_bits(map->type) >= CHAR_BIT, "a tensor map's elements are not whole bytes");
    TRANSFER(c, map->is_im2col, false, true);
    TRANSFER(c, map->rank, map->is_im2col ? 3 : 1, FW_MAX_MAP_RANK);
    transfer_dims(c, map->dims, (size_t)map->rank);
    for (int i = 1; i < map->rank; i++) transfer_dim(c, &map->strides[i]);
    for (int i = 0; i < map->rank && !map->is_im2col; i++) TRANSFER(c, map->box[i], 1, MAX_BOX);
    if (map->is_im2col && map->rank > 2) transfer_im2col(c, map);
    TRANSFER(c, map->swizzle_bytes, 0, 128);
    require(c, map->swizzle_bytes % 32 == 0 && map->swizzle_bytes != 96, "a tensor map's swizzle is unknown");
    TRANSFER(c, map->l2_promotion_bytes, 0, 256);
    require(c, map->l2_promotion_bytes % 64 == 0 && map->l2_promotion_bytes != 192, "an L2 promotion is unknown");
    TRANSFER(c, map->rounds_to_tf32, false, true);
    require(c, !map->rounds_to_tf32 || map->type == FW_F32, "a tensor map rounds to TF32 what is not f32");
}

static void transfer_argument(coder *c, const fw_variant *variant, fw_argument *argument) {
    TRANSFER(c, argument->kind, FW_ARGUMENT_POINTER, FW_ARGUMENT_TENSOR_MAP);
    if (argument->kind == FW_ARGUMENT_SIZE) {
        transfer_dim(c, &argument->size);
        return;
    }
    bool is_scalar = transfer_buffer(c, variant, &argument->buffer);
    require(c, is_scalar == (argument->kind == FW_ARGUMENT_SCALAR), "an argument mistakes host and device memory");
    if (argument->kind == FW_ARGUMENT_TENSOR_MAP) transfer_tensor_map(c, &argument->map);
}

static void transfer_launch(coder *c, const fw_variant *variant, fw_launch *launch) {
    TRANSFER(c, launch->module, 0, (int64_t)c->plan->modules.count - 1);
    transfer_string(c, &launch->entry);
    transfer_dim(c, &launch->blocks);
    TRANSFER(c, launch->threads, 1, MAX_THREADS);
    TRANSFER(c, launch->shared_bytes, 0, INT_MAX);
    TRANSFER(c, launch->cluster, 0, MAX_CLUSTER);
    TRANSFER(c, launch->is_persistent, false, true);
    TRANSFER(c, launch->overlaps_previous, false, true);
    TRANSFER_LENGTH(c, launch->arguments, FW_MAX_KERNEL_ARGUMENTS);
    size_t bytes = 0;
    FW_EACH (argument, launch->arguments) {
        transfer_argument(c, variant, argument);
        bytes += argument->kind == FW_ARGUMENT_TENSOR_MAP ? FW_TENSOR_MAP_BYTES : WORD;
    }
    require(c, bytes <= FW_MAX_ARGUMENT_BYTES, "a kernel's arguments are too large");
}

static void transfer_fill(coder *c, const fw_variant *variant, fw_fill *fill) {
    require(c, !transfer_buffer(c, variant, &fill->buffer), "a by-value scalar is filled");
    transfer_dim(c, &fill->bytes);
    TRANSFER(c, fill->pattern, 0, UINT32_MAX);
}

static void transfer_call(coder *c, const fw_variant *variant, fw_library_call *call) {
    transfer_bytes(c, &call->code);
    TRANSFER_LENGTH(c, call->buffers, FW_MAX_CALL_OPERANDS);
    FW_EACH (buffer, call->buffers) transfer_buffer(c, variant, buffer);
    TRANSFER_LENGTH(c, call->sizes, FW_MAX_CALL_OPERANDS);
    transfer_dims(c, call->sizes.items, call->sizes.count);
}

/* A plan is one backend's work: two make calls of a library, and the PTX backend and plug-ins launch kernels. */
static bool has_kernels(const fw_plan_data *plan) {
    return strcmp(plan->backend, "cudnn") != 0 && strcmp(plan->backend, "reference") != 0;
}

static void transfer_step(coder *c, const fw_variant *variant, fw_step *step) {
    TRANSFER(c, step->kind, FW_STEP_LAUNCH, FW_STEP_CALL);
    require(c, variant->target || step->kind == FW_STEP_CALL, "a step for a GPU has no target");
    require(c, step->kind != (has_kernels(c->plan) ? FW_STEP_CALL : FW_STEP_LAUNCH), "it mixes two backends");
    transfer_string(c, &step->name);
    transfer_dim(c, &step->guard);
    transfer_dim(c, &step->flops);
    transfer_dim(c, &step->bytes);
    switch (step->kind) {
    case FW_STEP_LAUNCH: transfer_launch(c, variant, &step->launch); break;
    case FW_STEP_FILL: transfer_fill(c, variant, &step->fill); break;
    case FW_STEP_CALL: transfer_call(c, variant, &step->call); break;
    }
}

static void transfer_variant(coder *c, fw_variant *variant) {
    const char *target = variant->target ? variant->target->name : "";
    transfer_string(c, &target);
    if (c->is_reading && *target) {
        fw_status_free(fw_target_find(target, &variant->target));
        require(c, variant->target, "the target is unknown");
    }
    transfer_dim(c, &variant->guard);
    TRANSFER_LENGTH(c, variant->slots, FW_MAX_PLAN_SLOTS);
    transfer_dims(c, variant->slots.items, variant->slots.count);
    TRANSFER_LENGTH(c, variant->steps, INT_MAX);
    FW_EACH (step, variant->steps) transfer_step(c, variant, step);
}

static void transfer_plan(coder *c, fw_plan_data *plan) {
    transfer_string(c, &plan->compiler_version);
    transfer_string(c, &plan->name);
    transfer_string(c, &plan->backend);
    TRANSFER(c, plan->is_repeatable, false, true);
    TRANSFER_LENGTH(c, plan->notes, INT_MAX);
    FW_EACH (note, plan->notes) transfer_string(c, note);
    transfer_sizes(c, plan->sizes);
    TRANSFER_LENGTH(c, plan->tensors, FW_MAX_PLAN_TENSORS);
    FW_EACH (tensor, plan->tensors) transfer_tensor(c, tensor);
    TRANSFER_LENGTH(c, plan->constants, INT_MAX);
    FW_EACH (constant, plan->constants) transfer_bytes(c, constant);
    TRANSFER_LENGTH(c, plan->modules, INT_MAX);
    require(c, has_kernels(plan) || !plan->modules.count, "it mixes two backends");
    FW_EACH (module, plan->modules) {
        transfer_string(c, &module->ptx);
        transfer_bytes(c, &module->cubin);
    }
    TRANSFER_LENGTH(c, plan->variants, INT_MAX);
    require(c, plan->variants.count > 0, "it has no variant");
    FW_EACH (variant, plan->variants) transfer_variant(c, variant);
}

static uint64_t checksum(fw_bytes plan) {
    return fw_hash((const char *)plan.data + HEADER_SIZE, plan.size - HEADER_SIZE);
}

fw_bytes fw_plan_encode(fw_arena *arena, const fw_plan_data *data) {
    coder c = {.arena = arena, .plan = (fw_plan_data *)data, .output = {.arena = arena}};
    fw_text_write(&c.output, (char[HEADER_SIZE]){0}, HEADER_SIZE);
    transfer_plan(&c, c.plan);

    fw_bytes bytes = {c.output.data, c.output.size};
    memcpy(c.output.data, magic, sizeof magic);
    store_word(c.output.data, VERSION_AT, FORMAT_VERSION);
    store_word(c.output.data, LENGTH_AT, bytes.size);
    store_word(c.output.data, CHECKSUM_AT, checksum(bytes));
    return bytes;
}

bool fw_is_plan(const void *bytes, size_t size) {
    return bytes && size >= sizeof magic && !memcmp(bytes, magic, sizeof magic);
}

static fw_status check_header(fw_bytes bytes) {
    if (!fw_is_plan(bytes.data, bytes.size)) return FW_FAIL(FW_INVALID, "this is not a Fusewright plan");
    if (bytes.size < HEADER_SIZE) return FW_FAIL(FW_INVALID, "the plan is damaged: it ends inside its header");
    uint64_t version = load_word(bytes.data, VERSION_AT), length = load_word(bytes.data, LENGTH_AT);
    if (version != FORMAT_VERSION)
        return FW_FAIL(FW_INVALID,
                       "the plan has format version %" PRIu64 " and Fusewright %s reads version %d; compile it again",
                       version, FW_VERSION, FORMAT_VERSION);
    if (length != bytes.size)
        return FW_FAIL(FW_INVALID, "the plan is damaged: it has %zu bytes and should have %" PRIu64, bytes.size,
                       length);
    if (load_word(bytes.data, CHECKSUM_AT) != checksum(bytes))
        return FW_FAIL(FW_INVALID, "the plan is damaged: its checksum does not match");
    return FW_OK;
}

fw_status fw_plan_decode(fw_plan *plan) {
    FW_TRY(check_header(plan->bytes));
    plan->data.sizes = fw_sizes_new(plan->arena);
    coder c = {.arena = plan->arena,
               .plan = &plan->data,
               .is_reading = true,
               .input = plan->bytes,
               .cursor = HEADER_SIZE,
               .uses_size = plan->uses_size};
    transfer_plan(&c, c.plan);
    require(&c, bytes_left(&c) == 0, "bytes are left over");
    return c.fault ? FW_FAIL(FW_INVALID, "the plan is not valid: %s", c.fault) : FW_OK;
}
