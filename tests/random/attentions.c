/* Attention and its gradients as models use them: sizes, layouts, masks, forms of sequences, and what comes after.
 * Verification puts NaN in the padding, because q, k and v come from inputs through views alone. */
#include "base/integer.h"
#include "tests/random/generator.h"

#include <inttypes.h>
#include <stdlib.h>

enum { BATCH, HEADS, ROWS, FEATURES, RANK };
enum { KEYS = FEATURES };

/* Of scores times both head sizes; it keeps a graph to a second or two on the emulator. */
enum { MOST_WORK = 30000000 };

typedef enum { FULL, PADDED, PACKED, PAGED } form;

/* A backward node that is alone reads o and lse from inputs. */
typedef enum { FORWARD, BOTH, BACKWARD } direction;

typedef struct {
    direction direction;
    value scores;
    value q, k, v; /* their shapes, and then the tensors */
    form queries, keys;
    bool has_softmax, has_bias, has_sink;
    const char *score_gradient; /* the region; empty if there is none */
    fw_text arguments;
} attention;

static fw_dtype index_type(generator *g) { return one_in(g, 5) ? FW_I64 : FW_I32; }
static extent maybe_named(generator *g, int64_t size) { return one_in(g, 5) ? named_extent(g, size) : number(g, size); }

static FW_PRINTF(3, 4) void give(generator *g, attention *a, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fw_text_printf(&a->arguments, ", %s", fw_format_v(g->arena, format, arguments));
    va_end(arguments);
}

static value input_laid_out(generator *g, value shape, const char *layout) {
    value input = new_input(g, shape);
    FW_LAST(g->recipe.statements).results[0].layout = layout;
    return input;
}

/* The name of an input that is most often dense. */
static const char *table(generator *g, value shape, fw_dtype type) {
    shape.type = type;
    return (one_in(g, 6) ? new_input(g, shape) : input_laid_out(g, shape, NULL)).name;
}

/* Sizes */

static int64_t some_head_size(generator *g, bool is_large) {
    if (is_large) return one_in(g, 2) ? 8 * between(g, 33, 128) : number_among(g, "264|300|320|384|512|512|576|1024");
    if (one_in(g, 12)) return between(g, 1, 100);
    return one_in(g, 3) ? 8 * between(g, 1, 32) : number_among(g, "32|64|64|64|96|128|128|128|192|256");
}

static int64_t some_length(generator *g, int64_t most) {
    int64_t tiles = between(g, 1, most / 64);
    if (one_in(g, 3)) return 64 * tiles + number_among(g, "0|0|0|-1|1");
    return between(g, 1, one_in(g, 2) ? most : most / 4);
}

static void choose_sizes(generator *g, attention *a) {
    fw_dtype type = type_among(g, "bf16|bf16|bf16|bf16|bf16|f16|f16|f16|f16|f8e4m3|f8e4m3|f8e5m2|f32");
    if (!fw_is_storage_type(type) && one_in(g, 2)) a->direction = one_in(g, 2) ? BOTH : BACKWARD;
    if (g->trains) a->direction = BOTH;
    if (g->trains && fw_is_storage_type(type)) type = FW_BF16;
    bool has_large_heads = one_in(g, 8);
    int64_t rows = one_in(g, a->direction == FORWARD ? 3 : 8) ? number_among(g, "1|1|1|1|2|3|4|8|17")
                                                              : some_length(g, has_large_heads ? 140 : 300);
    bool is_square = rows > 1 && one_in(g, 3);
    int64_t keys = is_square ? rows : some_length(g, has_large_heads ? 200 : a->direction == FORWARD ? 700 : 400);
    int64_t features = some_head_size(g, has_large_heads);
    int64_t value_features = one_in(g, 5) ? some_head_size(g, has_large_heads && one_in(g, 2)) : features;
    /* A tile of rows costs the same however few it holds. */
    int64_t work = a->direction == FORWARD ? MOST_WORK : MOST_WORK / 2;
    int64_t heads_left = fw_greater(1, work / (fw_greater(rows, 16) * keys * (features + value_features + 32)));
    int64_t batch = fw_lesser(number_among(g, "1|2|2|3|3|5"), heads_left);
    int64_t group = fw_lesser(number_among(g, "1|1|1|2|2|3|4|4|7|8|16"), heads_left / batch);
    int64_t shared_heads = fw_lesser(between(g, 1, 3), heads_left / batch / group);
    a->scores = (value){NULL, type, RANK, {maybe_named(g, batch), number(g, shared_heads * group)}};
    a->scores.dims[ROWS] = maybe_named(g, rows);
    a->scores.dims[KEYS] = is_square ? a->scores.dims[ROWS] : maybe_named(g, keys);
    a->q = a->k = a->scores;
    a->q.dims[FEATURES] = a->k.dims[FEATURES] = number(g, features);
    a->k.dims[HEADS] = number(g, shared_heads);
    a->k.dims[ROWS] = a->scores.dims[KEYS];
    a->v = a->k;
    a->v.dims[FEATURES] = number(g, value_features);
    if (one_in(g, 12)) a->v.dims[HEADS] = number(g, one_in(g, 2) ? 1 : shared_heads * group);
}

/* Sequences */

static value each_sequence(generator *g, const attention *a, int64_t extra) {
    return (value){.rank = 1, .dims = {plus(g, a->scores.dims[BATCH], extra)}};
}

/* As they are, or made from the sequences' lengths. */
static const char *some_offsets(generator *g, const attention *a) {
    if (!one_in(g, 6)) return table(g, each_sequence(g, a, 1), index_type(g));
    value ends = append(g, FW_NO_TYPE, "scan(%s)", table(g, each_sequence(g, a, 0), FW_I32));
    return append(g, FW_NO_TYPE, "pad(%s, before=[1], after=[0])", ends.name).name;
}

/* Unless `longest` is given, a sequence has room for all the rows. */
static void pack(generator *g, const attention *a, value *x, bool has_longest) {
    int64_t room = x->dims[ROWS].value * a->scores.dims[BATCH].value;
    if (has_longest) x->dims[ROWS] = maybe_named(g, between(g, (room + 1) / 2, room));
    x->dims[BATCH] = number(g, 1);
}

static void pack_sequences(generator *g, attention *a) {
    bool has_longest = !one_in(g, 3);
    bool share_offsets = a->queries == a->keys && a->q.dims[ROWS].text == a->k.dims[ROWS].text && !one_in(g, 4);
    const char *offsets = NULL;
    if (a->queries == PACKED) {
        pack(g, a, &a->q, has_longest);
        offsets = some_offsets(g, a);
        give(g, a, "q_offsets=%s", offsets);
        if (has_longest) give(g, a, "longest_q=%s", a->scores.dims[ROWS].text);
    }
    if (a->keys != PACKED) return;
    pack(g, a, &a->k, has_longest);
    if (share_offsets) a->k.dims[ROWS] = a->q.dims[ROWS];
    give(g, a, "kv_offsets=%s", share_offsets ? offsets : some_offsets(g, a));
    if (has_longest) give(g, a, "longest_kv=%s", a->scores.dims[KEYS].text);
}

static void page_keys(generator *g, attention *a) {
    int64_t size = number_among(g, "1|8|16|16|16|32|64|64|128|256|3|7|24|100");
    extent pages = maybe_named(g, fw_divide_up(a->scores.dims[KEYS].value, size));
    a->scores.dims[KEYS] =
        is_number(pages) ? number(g, pages.value * size)
                         : (extent){fw_format(g->arena, "(%s*%" PRId64 ")", pages.text, size), pages.value * size};
    int64_t needed = pages.value * a->scores.dims[BATCH].value;
    a->k.dims[BATCH] = maybe_named(g, one_in(g, 6) ? between(g, 1, needed) : needed + below(g, 4));
    a->k.dims[ROWS] = number(g, size);
    const value shape = {.rank = 2, .dims = {a->scores.dims[BATCH], pages}};
    give(g, a, "pages=%s", table(g, shape, index_type(g)));
    if (one_in(g, 5)) give(g, a, "v_pages=%s", table(g, shape, index_type(g)));
}

static void choose_sequences(generator *g, attention *a) {
    static const form forms[][2] = {
        {FULL, FULL},     {FULL, FULL},     {FULL, FULL},   {FULL, FULL},     {FULL, FULL},     {FULL, FULL},
        {FULL, PADDED},   {PADDED, PADDED}, {PADDED, FULL}, {PACKED, PACKED}, {PACKED, PACKED}, {PACKED, PACKED},
        {PACKED, PADDED}, {FULL, PACKED},   {FULL, PAGED},  {FULL, PAGED},    {PACKED, PAGED},  {PADDED, PAGED}};
    const form *chosen = forms[below(g, FW_COUNT(forms))];
    a->queries = chosen[0];
    a->keys = chosen[1];
    pack_sequences(g, a);
    if (a->keys == PAGED) page_keys(g, a);
    a->v.dims[BATCH] = a->k.dims[BATCH];
    a->v.dims[ROWS] = a->k.dims[ROWS];
    if (a->queries == PADDED || (a->queries == PACKED && one_in(g, 8)))
        give(g, a, "q_lengths=%s", table(g, each_sequence(g, a, 0), index_type(g)));
    if (a->keys == PADDED || (a->keys == PAGED && !one_in(g, 6)) || (a->keys == PACKED && one_in(g, 8)))
        give(g, a, "kv_lengths=%s", table(g, each_sequence(g, a, 0), index_type(g)));
}

/* Layouts */

/* An input of [B,S,H,D], seen as `shape`. */
static value transposed_input(generator *g, value shape) {
    value stored = shape;
    stored.dims[HEADS] = shape.dims[ROWS];
    stored.dims[ROWS] = shape.dims[HEADS];
    return append(g, FW_NO_TYPE, "transpose(%s, order=[0,2,1,3])", input_laid_out(g, stored, NULL).name);
}

/* `may_turn` allows rows that are adjacent in memory, as FP8 products want of v. */
static value some_tensor(generator *g, value shape, bool may_turn) {
    static const int by_heads[] = {0, 1, 2, 3}, by_rows[] = {0, 2, 1, 3}, turned[] = {0, 1, 3, 2};
    const int *order = one_in(g, 2) ? by_heads : by_rows;
    if (may_turn && one_in(g, fw_dtype_bits(shape.type) == 8 ? 2 : 10)) order = turned;
    value padded = shape;
    switch (below(g, 24)) {
    case 0: return new_input(g, shape);
    case 1:
    case 2:
    case 3: return transposed_input(g, shape);
    case 4:
    case 5: padded.dims[order[3]] = plus(g, shape.dims[order[3]], number_among(g, "8|16|16|64|1|4")); break;
    case 6: {
        const char *rows = shape.dims[ROWS].text, *features = shape.dims[FEATURES].text;
        return input_laid_out(g, shape, fw_format(g->arena, "strides[%s*%s,0,%s,1]", rows, features, features));
    }
    case 7:
        return input_laid_out(g, shape,
                              fw_format(g->arena, "%s align %s", dense_layout(g, &shape, order), one_of(g, "4|4|8")));
    default: break;
    }
    return input_laid_out(g, shape, dense_layout(g, &padded, order));
}

/* The tensors as neighbours along one axis of a single input, if they agree on the others. */
static bool slice_from_one(generator *g, value *const *parts, size_t count, int axis) {
    value whole = *parts[0];
    for (size_t i = 1; i < count; i++) {
        value other = *parts[i];
        other.dims[axis] = whole.dims[axis];
        if (!same_dims(&whole, &other)) return false;
        whole.dims[axis] = plus(g, whole.dims[axis], parts[i]->dims[axis].value);
    }
    whole = transposed_input(g, whole);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t stop = start + parts[i]->dims[axis].value;
        parts[i]->name = append(g, FW_NO_TYPE, "slice(%s, axis=%d, start=%" PRId64 ", stop=%" PRId64 ")", whole.name,
                                axis, start, stop)
                             .name;
        start = stop;
    }
    return true;
}

static void make_tensors(generator *g, attention *a) {
    value *const parts[] = {&a->q, &a->k, &a->v};
    if (one_in(g, 3) && slice_from_one(g, parts, 3, HEADS)) return;
    a->q.name = some_tensor(g, a->q, false).name;
    if (one_in(g, 8) && slice_from_one(g, parts + 1, 2, one_in(g, 2) ? HEADS : FEATURES)) return;
    a->k.name = some_tensor(g, a->k, false).name;
    a->v.name = some_tensor(g, a->v, true).name;
}

/* Masks */

/* Some of the batch, head and row axes become 1. */
static value shared(generator *g, value shape) {
    for (int axis = 0; axis < KEYS; axis++)
        if (one_in(g, axis == ROWS ? 4 : 2)) shape.dims[axis] = number(g, 1);
    return shape;
}

static void choose_band(generator *g, attention *a) {
    int64_t keys = a->scores.dims[KEYS].value;
    if (one_in(g, 2)) give(g, a, "causal=%s", one_of(g, "top_left|bottom_right|bottom_right"));
    if (one_in(g, 5))
        give(g, a, "keys_before=%" PRId64, one_in(g, 3) ? number_among(g, "0|63|64|127") : below(g, keys));
    if (one_in(g, 10)) give(g, a, "keys_after=%" PRId64, below(g, keys));
}

static void give_blocks(generator *g, attention *a) {
    int64_t rows = number_among(g, "1|1|16|64|64|128|128|5");
    int64_t keys = number_among(g, "1|16|32|64|64|128|128|7");
    value map = a->scores;
    map.dims[ROWS] = divided_up(g, map.dims[ROWS], rows);
    map.dims[KEYS] = divided_up(g, map.dims[KEYS], keys);
    value list = shared(g, map);
    list.dims[KEYS] = number(g, between(g, 1, fw_lesser(map.dims[KEYS].value + 1, 12)));
    bool has_list = one_in(g, 2);
    if (has_list) give(g, a, "blocks=%s", table(g, list, index_type(g)));
    if (!has_list || one_in(g, 6)) give(g, a, "visible=%s", table(g, shared(g, map), FW_BOOL));
    give(g, a, "block=[%" PRId64 ",%" PRId64 "]", rows, keys);
}

static void choose_mask_tensors(generator *g, attention *a) {
    value shape = shared(g, a->scores);
    if (one_in(g, 6)) {
        give_blocks(g, a);
    } else if (one_in(g, 6)) {
        if (one_in(g, 2)) shape.dims[ROWS] = number(g, 1); /* padded keys */
        give(g, a, "visible=%s", table(g, shape, FW_BOOL));
    }
    shape.dims[KEYS] = number(g, 2 * number_among(g, "1|1|2|2|3|16"));
    if (one_in(g, 10)) give(g, a, "intervals=%s", table(g, shape, index_type(g)));
}

/* An input that varies along one axis of the scores. */
static const char *table_along(generator *g, const attention *a, int axis, fw_dtype type) {
    value shape = a->scores;
    for (int other = 0; other < RANK; other++)
        if (other != axis) shape.dims[other] = number(g, 1);
    return table(g, shape, type);
}

static const char *some_mask_statements(generator *g, const attention *a) {
    int64_t span = between(g, 1, a->scores.dims[KEYS].value);
    switch (below(g, 5)) {
    case 0: /* a prefix that every row sees */
        return fw_format(g->arena, "past = le(col, row) prefix = lt(col, %" PRId64 ") seen = logical_or(past, prefix)",
                         span);
    case 1: /* chunks */
        return fw_format(g->arena, "a = trunc_div(row, %" PRId64 ") b = trunc_div(col, %" PRId64 ") seen = eq(a, b)",
                         span, span);
    case 2: { /* documents */
        const char *of_rows = table_along(g, a, ROWS, FW_I32);
        return fw_format(g->arena, "a = remainder(%s, 3) b = remainder(%s, 3) seen = eq(a, b)", of_rows,
                         table_along(g, a, KEYS, FW_I32));
    }
    case 3: return fw_format(g->arena, "seen = logical_not(%s)", table(g, shared(g, a->scores), FW_BOOL));
    default: return "a = add(col, head) b = add(a, batch) c = remainder(b, 3) seen = ne(c, 0)";
    }
}

/* Scores and weights */

/* Statements that make `new` of s, and others that make `dx` of ds and s. */
typedef struct {
    const char *forward, *backward;
} score_statements;

static score_statements some_score_statements(generator *g, const attention *a) {
    static const char *const unchanged = "dx = cast(ds)";
    if (!a->has_softmax)
        return (score_statements){"t = silu(s) new = mul(t, 0.125)", "t = mul(ds, 0.125) dx = silu_backward(t, s)"};
    /* The last two make scores far above an lse that is seeded. */
    switch (below(g, a->direction == BACKWARD ? 3 : 5)) {
    case 0: { /* a soft cap */
        const char *cap = one_of(g, "2.0|30.0|50.0");
        return (score_statements){fw_format(g->arena, "a = div(s, %s) b = tanh(a) new = mul(b, %s)", cap, cap),
                                  fw_format(g->arena, "a = div(s, %s) dx = tanh_backward(ds, a)", cap)};
    }
    case 1: { /* a bias for each distance */
        value biases = {.rank = 4, .dims = {number(g, 1), a->scores.dims[HEADS], number(g, 1), number(g, 32)}};
        return (score_statements){
            fw_format(g->arena, "d = sub(row, col) e = abs(d) i = min(e, 31) b = gather(%s, i, axis=3) new = add(s, b)",
                      table(g, biases, type_among(g, "f32|bf16"))),
            unchanged};
    }
    case 2:
        return (score_statements){"d = sub(col, row) far = gt(d, 40) new = select(far, -inf, s)",
                                  "d = sub(col, row) far = gt(d, 40) dx = select(far, 0.0, ds)"};
    case 3: /* ALiBi */
        return (score_statements){fw_format(g->arena,
                                            "d = sub(col, row) b = mul(%s, d) c = mul(b, 0.03125) new = add(s, c)",
                                            table_along(g, a, HEADS, FW_F32)),
                                  unchanged};
    default: {
        const char *factors = table_along(g, a, one_in(g, 2) ? ROWS : KEYS, FW_F32);
        return (score_statements){fw_format(g->arena, "new = mul(s, %s)", factors),
                                  fw_format(g->arena, "dx = mul(ds, %s)", factors)};
    }
    }
}

static const char *some_regions(generator *g, attention *a) {
    fw_text text = {.arena = g->arena};
    a->score_gradient = "";
    if (one_in(g, a->has_softmax ? 4 : 2)) {
        const score_statements score = some_score_statements(g, a);
        fw_text_printf(&text, "\n    score(s, batch, head, row, col) { %s yield new }", score.forward);
        a->score_gradient =
            fw_format(g->arena, "\n    score_gradient(ds, s, batch, head, row, col) { %s yield dx }", score.backward);
    }
    if (one_in(g, 6))
        fw_text_printf(&text, "\n    mask(batch, head, row, col) { %s yield seen }", some_mask_statements(g, a));
    return fw_text_string(&text);
}

/* A literal, a tensor in memory, or a value passed at launch. */
static const char *some_scalar(generator *g, fw_dtype type, const char *literals) {
    if (one_in(g, 2)) return one_of(g, literals);
    return input_laid_out(g, (value){.type = type}, one_in(g, 2) ? "by_value" : NULL).name;
}

static void choose_weights(generator *g, attention *a) {
    a->has_softmax = !one_in(g, 12);
    if (!a->has_softmax) give(g, a, "softmax=false");
    const char *scales =
        a->direction == BACKWARD ? "0.0625|0.0441942|-0.05|0.0" : "0.125|0.125|0.0883883|0.3|1.0|-0.125|-0.2|0.0";
    if (one_in(g, 2)) give(g, a, "scale=%s", some_scalar(g, FW_F32, scales));
    if (a->q.type == FW_F16 && one_in(g, 4)) give(g, a, "half_sums=%s", one_of(g, "scores|values|both"));
    a->has_bias = one_in(g, a->direction == FORWARD ? 6 : 4);
    a->has_sink = a->has_softmax && one_in(g, 7);
    if (a->has_bias) {
        value shape = shared(g, a->scores);
        give(g, a, "bias=%s", table(g, shape, type_among(g, "f32|bf16|f16")));
    }
    if (a->has_sink)
        give(g, a, "sink=%s",
             one_in(g, 4) ? one_of(g, "0.0|4.5") : table_along(g, a, one_in(g, 4) ? ROWS : HEADS, FW_F32));
    if (!one_in(g, 8)) return;
    give(g, a, "dropout=%s", some_scalar(g, FW_F32, "0.1|0.1|0.5|0.0"));
    give(g, a, "seed=%s", some_scalar(g, FW_I64, "42|81985529216486895"));
    give(g, a, "offset=%s", some_scalar(g, FW_I64, "0|4294967299"));
}

/* Results */

static void append_what_follows(generator *g, value o) {
    if (one_in(g, 8)) {
        value gate = o;
        gate.type = type_among(g, "bf16|f16");
        if (one_in(g, 3)) gate.dims[FEATURES] = number(g, 1);
        gate = append(g, FW_NO_TYPE, "sigmoid(%s)", some_tensor(g, gate, false).name);
        o.name = append(g, o.type, "mul(%s, %s)", o.name, gate.name).name;
    }
    if (one_in(g, 8)) o.name = append(g, type_among(g, "f32|f16|bf16|f8e4m3"), "cast(%s)", o.name).name;
    if (!one_in(g, 4)) return;
    value by_rows = append(g, FW_NO_TYPE, "transpose(%s, order=[0,2,1,3])", o.name);
    append(g, FW_NO_TYPE, "reshape(%s, shape=[%s,%s,%s*%s])", by_rows.name, o.dims[BATCH].text, o.dims[ROWS].text,
           o.dims[HEADS].text, o.dims[FEATURES].text);
}

/* The names of o and lse, with a comma before each. */
static const char *append_forward(generator *g, const attention *a, const char *regions) {
    const char *call = fw_format(g->arena, "attention(%s, %s, %s%s)%s", a->q.name, a->k.name, a->v.name,
                                 fw_text_string(&a->arguments), regions);
    fw_dtype type = fw_is_storage_type(a->q.type) ? type_among(g, "bf16|bf16|f16|f32") : a->q.type;
    if (one_in(g, 16)) type = FW_F32;
    bool has_lse = a->has_softmax && (a->direction == BOTH || one_in(g, 2));
    append_many(g, (fw_dtype[]){type, FW_F32}, 1 + has_lse, call);
    if (g->is_pattern_refused) return "";
    const value o = g->values.items[g->values.count - 1 - has_lse];
    const char *saved = has_lse ? fw_format(g->arena, ", %s, %s", o.name, FW_LAST(g->values).name) : "";
    append_what_follows(g, o);
    return saved;
}

/* Without `saved`, what the forward would have given comes from inputs. */
static void append_backward(generator *g, attention *a, const char *regions, const char *saved) {
    value o = a->q;
    o.dims[FEATURES] = a->v.dims[FEATURES];
    value lse = o;
    lse.dims[FEATURES] = number(g, 1);
    const char *d_o = some_tensor(g, o, false).name;
    bool has_delta = a->has_softmax && !saved && one_in(g, 3);
    if (a->has_softmax && !saved) {
        give(g, a, "lse=%s", table(g, lse, FW_F32));
        if (has_delta)
            give(g, a, "delta=%s", table(g, lse, FW_F32));
        else
            give(g, a, "o=%s", some_tensor(g, o, false).name);
    }
    if (a->has_softmax && !has_delta && one_in(g, 5)) give(g, a, "dlse=%s", table(g, lse, FW_F32));
    fw_dtype types[MAX_RESULTS] = {0};
    size_t count = 3 + (one_in(g, 4) ? 0 : (size_t)a->has_bias + a->has_sink);
    for (size_t i = 0; i < count; i++) types[i] = one_in(g, 12) ? FW_F32 : FW_NO_TYPE;
    append_many(g, types, count,
                fw_format(g->arena, "attention_backward(%s, %s, %s, %s%s%s)%s%s", a->q.name, a->k.name, a->v.name, d_o,
                          saved ? saved : "", fw_text_string(&a->arguments), regions, a->score_gradient));
    if (!g->is_pattern_refused) append_what_follows(g, g->values.items[g->values.count - count + (size_t)below(g, 3)]);
}

void append_attention(generator *g) {
    attention a = {.arguments = {.arena = g->arena}};
    choose_sizes(g, &a);
    choose_sequences(g, &a);
    make_tensors(g, &a);
    choose_band(g, &a);
    choose_mask_tensors(g, &a);
    choose_weights(g, &a);
    const char *regions = some_regions(g, &a);
    const char *saved = a.direction == BACKWARD ? NULL : append_forward(g, &a, regions);
    if (a.direction != FORWARD) append_backward(g, &a, regions, saved);
}
