/* The pass `attention` on the ways that attention is written, against the graph as written. */
#include "ir/attention.h"
#include "passes/runner.h"
#include "tests/composites/support.h"
#include "tests/support/kernel_test.h"

#include <fusewright/verify.h>

#include <string.h>

/* `@` stands for each type in turn, and M and N are named sizes. The body makes `o`. */
typedef struct {
    const char *inputs, *body;
    const char *summary; /* of the node that it becomes, as summary_of gives it, or what the remark says */
} written_case;

#define QKV "q: @[2,4,M,16], k: @[2,4,N,16], v: @[2,4,N,8]"
#define SQUARE "q: @[2,4,N,16], k: @[2,4,N,16], v: @[2,4,N,8]"
#define GROUPED "q: @[2,4,M,16], k: @[2,2,N,16], v: @[2,2,N,8]"
#define LONG "q: @[2,40,4], k: @[2,48,4], v: @[2,48,3]"
#define KT "kt = transpose(k)\n"
#define PRODUCT KT "d = matmul(q, kt)\n"
#define SCALED PRODUCT "s = mul(d, 0.25)\n"
#define WIDE KT "d: f32 = matmul(q, kt)\n s = mul(d, 0.25)\n"
#define WEIGH(scores) "p: @ = softmax(" scores ")\n o = matmul(p, v)"
#define EXPONENTIALS "m = reduce_max(s, axes=[-1])\n c = sub(s, m)\n e = exp(c)\n"
#define POSITIONS(rows) "i = iota(shape=[" rows ",1], axis=0)\n j = iota(shape=[N])\n"
#define HIDE "t = select(c, s, -inf)\n" WEIGH("t")

/* These agree at NaN and the infinities too. */
static const written_case unmasked[] = {
    {QKV, SCALED WEIGH("s"), "[2,4,M,N] k=4 v=4"},
    {"q: @[M,16], kt: @[16,N], v: @[N,8]", "d = matmul(q, kt)\n s = div(d, 4)\n" WEIGH("s"), "[1,1,M,N] k=1 v=1"},
    {"q: @[3,M,16], k: @[3,N,16], v: @[N,8]", SCALED WEIGH("s"), "[1,3,M,N] k=3 v=1"},
    {"q: @[M,16], k: @[1,3,N,16], v: @[1,3,N,8]", SCALED WEIGH("s"), "[1,3,M,N] k=3 v=3"},
    {"q: @[2,4,M,16], k: @[4,N,16], v: @[1,1,N,8]", SCALED WEIGH("s"), "[2,4,M,N] k=4 v=1"},
    {"q: @[2,4,1,16], k: @[2,4,1,16], v: @[2,4,1,8]", SCALED WEIGH("s"), "[2,4,1,1] k=4 v=4"},
    {"q: @[2,2,3,M,16], k: @[2,2,1,N,16], v: @[2,1,1,N,8]", SCALED WEIGH("s"), "[2,6,M,N] k=2 v=1"},
    {"q: @[2,2,3,M,16], k: @[2,1,3,N,16], v: @[2,2,3,N,8]", SCALED WEIGH("s"), "[2,6,M,N] k=6 v=6"},
    {"q: @[2,1,2,1,2,2,M,16], k: @[2,1,1,1,2,1,N,16], v: @[N,8]", SCALED WEIGH("s"), "[4,4,M,N] k=2 v=1"},

    /* Scales */
    {QKV, KT "a = mul(q, 0.25)\n s = matmul(a, kt)\n" WEIGH("s"), "[2,4,M,N] k=4 v=4"},
    {QKV, KT "r = pow(0.24, 0.5)\n a = mul(r, q)\n b = mul(kt, r)\n s = matmul(a, b)\n" WEIGH("s"),
     "[2,4,M,N] k=4 v=4"},
    {QKV, PRODUCT "n = size_value(size=16)\n r: @ = sqrt(n)\n s = div(d, r)\n" WEIGH("s"), "[2,4,M,N] k=4 v=4"},
    {QKV ", x: f32[] by_value", WIDE "t = div(s, x)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4"},
    {QKV, KT "d: f32 = matmul(q, kt)\n s = mul(d, -0.25)\n" WEIGH("s"), "[2,4,M,N] k=4 v=4"},

    /* Casts */
    {QKV, SCALED "w: f32 = cast(s)\n x = softmax(w)\n p: @ = cast(x)\n o = matmul(p, v)", "[2,4,M,N] k=4 v=4"},
    {QKV,
     "a: f32 = cast(q)\n b: f32 = cast(k)\n c: f32 = cast(v)\n bt = transpose(b)\n d = matmul(a, bt)\n"
     "s = mul(d, 0.25)\n p = softmax(s)\n w = matmul(p, c)\n o: @ = cast(w)",
     "[2,4,M,N] k=4 v=4"},

    /* Grouped heads, and other cuts of the axes */
    {GROUPED,
     "k5 = reshape(k, shape=[2,2,1,N,16])\n kb = broadcast(k5, shape=[2,2,2,N,16])\n kr = reshape(kb, "
     "shape=[2,4,N,16])\n"
     "v5 = reshape(v, shape=[2,2,1,N,8])\n vb = broadcast(v5, shape=[2,2,2,N,8])\n vr = reshape(vb, shape=[8,N,8])\n"
     "kt = transpose(kr)\n ks = mul(kt, 0.25)\n k3 = reshape(ks, shape=[8,16,N])\n q3 = reshape(q, shape=[8,M,16])\n"
     "d = matmul(q3, k3)\n s = reshape(d, shape=[2,4,M,N])\n p = softmax(s)\n p3 = reshape(p, shape=[8,M,N])\n"
     "o = matmul(p3, vr)",
     "[2,4,M,N] k=2 v=2"},
    {"q: @[2,4,M,16], x: @[2,1,2,N,16], v: @[2,4,N,8]",
     "b = broadcast(x, shape=[2,2,2,N,16])\n k = reshape(b, shape=[2,4,N,16])\n" SCALED WEIGH("s"),
     "[2,4,M,N] k=4 v=4"},
    {"q: @[2,6,M,16], x: @[2,N,2,1,16], v: @[2,6,N,8]",
     "b = broadcast(x, shape=[2,N,2,3,16])\n r = reshape(b, shape=[2,N,6,16])\n kt = transpose(r, order=[0,2,3,1])\n"
     "d = matmul(q, kt)\n s = mul(d, 0.25)\n" WEIGH("s"),
     "[2,6,M,N] k=2 v=6"},
    {GROUPED ", b: f32[4,1,N]",
     KT
     "a = reshape(q, shape=[2,2,2*M,16])\n d: f32 = matmul(a, kt)\n r = reshape(d, shape=[2,4,M,N])\n s = add(r, b)\n"
     "p: @ = softmax(s)\n u = reshape(p, shape=[2,2,2*M,N])\n o = matmul(u, v)",
     "[2,4,M,N] k=2 v=2 bias"},
    {"q: @[6,M,16], k: @[6,N,16], v: @[6,N,8], a: f32[6,1,N], b: f32[3,M,1], c: f32[6*M,1]",
     WIDE "t = add(s, a)\n r = reshape(t, shape=[2,3,M,N])\n u = mul(r, b)\n f = reshape(u, shape=[6*M,N])\n"
          "g = mul(f, c)\n p: @ = softmax(g)\n p3 = reshape(p, shape=[6,M,N])\n o = matmul(p3, v)",
     "[2,3,M,N] k=3 v=3 bias score"},
    {"q: @[2,2,3,M,16], k: @[2,2,1,N,16], v: @[2,2,1,N,8], b: @[3,1,N]", WIDE "t = add(b, s)\n" WEIGH("t"),
     "[2,6,M,N] k=2 v=2 bias"},

    /* Other steps */
    {QKV ", b: f32[M,N]", SCALED "t = add(s, b)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 bias"},
    {QKV, SCALED "a = div(s, 0.5)\n h = tanh(a)\n t = mul(h, 5.0)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 score finite"},
    {QKV, WIDE "g = sigmoid(s)\n h = mul(g, s)\n t = clamp(h, max=0.1)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 score"},
    {QKV ", slopes: f32[4,1,1]",
     SCALED POSITIONS("M") "x = sub(j, i)\n b = mul(slopes, x)\n t: @ = add(s, b)\n" WEIGH("t"),
     "[2,4,M,N] k=4 v=4 score"},
    {QKV ", r: @[16,N]", WIDE "b = matmul(q, r)\n t = add(s, b)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 bias"},
    {QKV ", c: bool[M,1]", SCALED "t = select(c, s, -1e4)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 score"},
    {SQUARE, SCALED POSITIONS("N") "c = le(j, i)\n t = select(c, s, -5.0)\n" WEIGH("t"), "[2,4,N,N] k=4 v=4 score"},
    {QKV, SCALED "c = gt(s, 0)\n t = select(c, s, -inf)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 score"},

    /* The softmax written out */
    {QKV, SCALED EXPONENTIALS "z = reduce_sum(e, axes=[-1])\n p = div(e, z)\n o = matmul(p, v)", "[2,4,M,N] k=4 v=4"},
    {QKV,
     WIDE "m = reduce_max(s, axes=[3], keep_dims=false)\n m4 = reshape(m, shape=[2,4,M,1])\n"
          "mb = broadcast(m4, shape=[2,4,M,N])\n c = sub(s, mb)\n e = exp(c)\n z = reduce_sum(e, axes=[3])\n"
          "r = reciprocal(z)\n p: @ = mul(r, e)\n o = matmul(p, v)",
     "[2,4,M,N] k=4 v=4"},
    {QKV, WIDE EXPONENTIALS "p: @ = cast(e)\n w: f32 = matmul(p, v)\n z = reduce_sum(e, axes=[-1])\n o: @ = div(w, z)",
     "[2,4,M,N] k=4 v=4"},
    {QKV, SCALED EXPONENTIALS "z = reduce_sum(e, axes=[-1])\n r = div(1, z)\n w = matmul(e, v)\n o = mul(r, w)",
     "[2,4,M,N] k=4 v=4"},

    /* No softmax */
    {LONG, PRODUCT "a = silu(d)\n p = div(a, 48)\n o = matmul(p, v)", "[1,2,40,48] k=2 v=2 score finite"},
};

/* A hidden key's NaN no longer reaches a result, so these are given none. Some have rows that see no key. */
static const written_case masked[] = {
    {QKV ", c: bool[2,1,M,1]", SCALED HIDE, "[2,4,M,N] k=4 v=4 visible"},
    {QKV ", c: bool[M,N]", SCALED "t = select(c, -inf, s)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 mask"},
    {QKV ", x: i32[2,1,1,N]", SCALED "c = gt(x, 0)\n" HIDE, "[2,4,M,N] k=4 v=4 mask"},
    {QKV ", c: bool[N], b: @[N]", WIDE "t = select(c, s, -inf)\n u = add(t, b)\n" WEIGH("u"),
     "[2,4,M,N] k=4 v=4 bias visible"},
    {QKV ", c: bool[N]", SCALED "b: @ = select(c, 0, -inf)\n t = add(s, b)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 visible"},
    {QKV ", c: bool[N]", SCALED "t = select(c, s, -inf)\n u = tanh(t)\n" WEIGH("u"), "[2,4,M,N] k=4 v=4 score finite"},

    {QKV, SCALED POSITIONS("M") "c = ge(i, j)\n" HIDE, "[2,4,M,N] k=4 v=4 top_left ..0"},
    {QKV, PRODUCT POSITIONS("M") "c = gt(j, i)\n t = select(c, -inf, d)\n s = mul(t, 0.25)\n" WEIGH("s"),
     "[2,4,M,N] k=4 v=4 top_left ..0"},
    {QKV, SCALED POSITIONS("M") "n = size_value(size=N-M)\n x = add(i, n)\n c = le(j, x)\n" HIDE,
     "[2,4,M,N] k=4 v=4 bottom_right ..0"},
    {QKV, SCALED POSITIONS("M") "n = size_value(size=N-M-2)\n x = add(i, n)\n c = ge(j, x)\n" HIDE,
     "[2,4,M,N] k=4 v=4 bottom_right -2..40"},
    {QKV, SCALED POSITIONS("M") "c = lt(j, i)\n" HIDE, "[2,4,M,N] k=4 v=4 mask"},
    {QKV, SCALED POSITIONS("M") "c = ge(j, i)\n" HIDE, "[2,4,M,N] k=4 v=4 0.."},
    {QKV, SCALED POSITIONS("M") "x = sub(i, j)\n a = abs(x)\n c = lt(a, 3)\n" HIDE, "[2,4,M,N] k=4 v=4 -2..2"},
    {QKV, SCALED POSITIONS("M") "x = sub(i, j)\n a = abs(x)\n c = gt(a, 3)\n" HIDE, "[2,4,M,N] k=4 v=4 mask"},
    {QKV, SCALED POSITIONS("M") "x: i8 = sub(j, i)\n y = add(x, 120)\n c = le(y, 120)\n" HIDE,
     "[2,4,M,N] k=4 v=4 mask"},
    {QKV ", keep: bool[2,1,1,N]",
     SCALED POSITIONS("M") "x = sub(i, j)\n a = ge(x, 0)\n b = lt(x, 4)\n w = logical_and(a, b)\n"
                           "c = bitwise_and(w, keep)\n" HIDE,
     "[2,4,M,N] k=4 v=4 visible top_left -3..0"},
    {QKV,
     SCALED POSITIONS(
         "M") "x = sub(i, j)\n a = lt(x, 0)\n b = gt(x, 4)\n w = logical_or(a, b)\n c = logical_not(w)\n" HIDE,
     "[2,4,M,N] k=4 v=4 top_left -4..0"},
    {QKV, SCALED POSITIONS("M") "x = sub(i, j)\n a = lt(x, 0)\n b = gt(x, 4)\n c = logical_or(a, b)\n" HIDE,
     "[2,4,M,N] k=4 v=4 mask"},
    {SQUARE,
     SCALED "j = iota(shape=[1,N])\n i = transpose(j)\n x = le(j, i)\n ones: @ = select(x, 1, 0)\n"
            "four = reshape(ones, shape=[1,1,N,N])\n c = eq(four, 0)\n t = select(c, -inf, s)\n" WEIGH("t"),
     "[2,4,N,N] k=4 v=4 top_left ..0"},
    {SQUARE, SCALED "j = iota(shape=[N])\n i = reshape(j, shape=[N,1])\n x = le(j, i)\n c = transpose(x)\n" HIDE,
     "[2,4,N,N] k=4 v=4 visible"},
    {"q: @[N,N,16], k: @[N,N,16], v: @[N,N,8]",
     SCALED "j = iota(shape=[N])\n h = reshape(j, shape=[N,1,1])\n c = le(j, h)\n" HIDE, "[1,N,N,N] k=N v=N mask"},

    /* Finite fills */
    {SQUARE, SCALED POSITIONS("N") "c = le(j, i)\n t = select(c, s, -1e4)\n" WEIGH("t"),
     "[2,4,N,N] k=4 v=4 top_left ..0"},
    {SQUARE, SCALED POSITIONS("N") "c = le(j, i)\n x: @ = sub(1.0, c)\n b = mul(x, -1e4)\n t = add(s, b)\n" WEIGH("t"),
     "[2,4,N,N] k=4 v=4 top_left ..0"},
    {QKV, SCALED POSITIONS("M") "c = ge(j, i)\n t = select(c, s, -1e4)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 score"},
    {SQUARE ", keep: bool[N]",
     SCALED POSITIONS("N") "a = le(j, i)\n c = logical_and(a, keep)\n t = select(c, s, -1e4)\n" WEIGH("t"),
     "[2,4,N,N] k=4 v=4 score"},

    {LONG,
     PRODUCT "a = silu(d)\n i = iota(shape=[40,1], axis=0)\n j = iota(shape=[48])\n c = le(j, i)\n p = mul(a, c)\n"
             "o = matmul(p, v)",
     "[1,2,40,48] k=2 v=2 top_left ..0 score finite"},
};

/* In bf16, with "" where no remark is due. */
static const written_case left_alone[] = {
    {QKV, SCALED "p = softmax(s)\n w = matmul(p, v)\n x = reduce_max(d)\n o = add(w, x)", "d is also read elsewhere"},
    {QKV, SCALED "p = softmax(s)\n w = matmul(p, v)\n x = reduce_max(p)\n o = add(w, x)", "p is also read elsewhere"},
    {QKV, SCALED "x = reduce_mean(s)\n t = sub(s, x)\n" WEIGH("t"), "s is also read elsewhere"},
    {SQUARE, SCALED "p = softmax(s)\n o = matmul(p, s)", "s is also read elsewhere"},
    {QKV, SCALED EXPONENTIALS "z = reduce_sum(e, axes=[-1])\n p = div(e, z)\n w = matmul(p, v)\n o = add(w, z)",
     "z is also read elsewhere"},
    {QKV, SCALED "p = softmax(s, axis=2)\n o = matmul(p, v)", "not along the keys"},
    {QKV ", keep: bool[M,N]", SCALED "p = softmax(s)\n w = mul(p, keep)\n o = matmul(w, v)",
     "change after the softmax"},
    {QKV, WIDE "p = softmax(s)\n o = matmul(p, v)", "round the weights to bf16"},
    {QKV, WIDE "p: f8e4m3 = softmax(s)\n o = matmul(p, v)", "a step in f8e4m3"},
    {"q: f32[M,16], k: f32[N,16], v: f32[N,8]", SCALED WEIGH("s"), "a step in bf16"},
    {"q: f16[M,16], k: f16[N,16], v: @[N,8]", SCALED WEIGH("s"), "not all f16"},
    {"q: f64[M,16], k: f64[N,16], v: f64[N,8]", SCALED WEIGH("s"), "in f64"},
    {"q: i8[M,16], k: i8[N,16], v: @[N,8]", SCALED WEIGH("s"), "in i8"},
    {"q: f32[M,16], kt: f32[16,N], v: f32[N,8]",
     "s = matmul(q, kt, precision=tf32)\n p = softmax(s)\n o = matmul(p, v)", "TF32"},
    {QKV ", x: f32[1,1]", KT "s = matmul(q, kt, x)\n" WEIGH("s"), "has scales"},
    {"q: @[M,264], k: @[N,264], v: @[N,8]", SCALED WEIGH("s"), "above 256"},
    {"q: @[M,16], k: @[N-1,16], v: @[N-1,8]", SCALED WEIGH("s"), "may be empty"},
    {"q: @[M,16], k: @[N,16], v: @[3,N,8]", SCALED WEIGH("s"), "broadcast over v"},
    {SQUARE, SCALED EXPONENTIALS "z = reduce_sum(e, axes=[-2])\n p = div(e, z)\n o = matmul(p, v)", ""},
    {SQUARE, SCALED EXPONENTIALS "z = reduce_sum(e, axes=[-1])\n p = mul(e, z)\n o = matmul(p, v)", ""},
    {"q: @[N,16], k: @[N,16], v: @[N,8]",
     SCALED EXPONENTIALS "z = reduce_sum(e, axes=[-1], keep_dims=false)\n p = div(e, z)\n o = matmul(p, v)", ""},
    {"q: @[2,40,4], k: @[48,4], v: @[48,4]", PRODUCT "p = gelu(d)\n o = matmul(p, v)", ""},
    {"q: @[2,40,16], k: @[2,64,16], v: @[2,64,16]", PRODUCT "p = gelu(d)\n o = matmul(p, v)", ""},
};

static const char *const types[] = {"f32", "f16", "bf16"};

static const char *graph_text(const written_case *test, const char *type) {
    fw_text text = {.arena = test_arena()};
    const char *pattern = fw_format(test_arena(), "size M in 1..40\nsize N in 1..600\ngraph f(%s) {\n%s\nreturn o\n}",
                                    test->inputs, test->body);
    for (; *pattern; pattern++) *pattern == '@' ? fw_text_add(&text, type) : fw_text_write(&text, pattern, 1);
    return fw_text_string(&text);
}

static fw_pass_context run_pass(fw_graph *graph) {
    fw_pass_context context = {.arena = test_arena(), .checks_each_pass = true};
    ASSERT_OK(fw_run_pipeline(&context, graph, "attention"));
    return context;
}

static fw_node attention_in(const fw_graph *graph) {
    FW_EACH_NODE (node, graph)
        if (fw_node_op(graph, node) == FW_OP_ATTENTION) return node;
    return (fw_node){0};
}

static void add_if(fw_text *text, bool holds, const char *word) {
    if (holds) fw_text_printf(text, " %s", word);
}

/* The scores' dims, the heads of k and v, and what else the node has. It is finite if no NaN has to be restored. */
static const char *summary_of(const fw_graph *graph, fw_node node) {
    fw_text text = {.arena = test_arena()};
    fw_type scores = fw_scores_type(graph, node);
    fw_band band = fw_band_of(graph, node);
    fw_text_add(&text, fw_size_list_text(test_arena(), graph->sizes, scores.dims, FW_ATTENTION_RANK));
    for (const char *const *name = (const char *const[]){"k", "v", NULL}; *name; name++) {
        fw_dim heads = fw_type_of(graph, fw_named_operand(graph, node, *name))->dims[FW_HEAD_AXIS];
        fw_text_printf(&text, " %s=%s", *name, fw_size_text(test_arena(), graph->sizes, heads));
    }
    add_if(&text, fw_named_operand(graph, node, "bias").id, "bias");
    add_if(&text, fw_named_operand(graph, node, "visible").id, "visible");
    add_if(&text, !fw_node_chose(graph, node, "causal", "none"), fw_node_attr(graph, node, "causal").as.text);
    add_if(&text, band.limits_before || band.limits_after,
           fw_format(test_arena(), "%s..%s", band.limits_before ? fw_size_text(test_arena(), NULL, -band.before) : "",
                     band.limits_after ? fw_size_text(test_arena(), NULL, band.after) : ""));
    add_if(&text, fw_node_attr(graph, node, "score").kind, "score");
    add_if(&text, fw_node_attr(graph, node, "mask").kind, "mask");
    add_if(&text, !fw_named_result(graph, node, "lse").id, "finite");
    return fw_text_string(&text);
}

static void check_rewrite(const written_case *test, const char *type, uint64_t flags) {
    static const int64_t sizes[][2] = {{1, 1}, {9, 23}, {21, 6}};
    const char *text = graph_text(test, type);
    fw_graph *graph = composites_parse(text);
    fw_graph *rewritten = composites_parse(text);
    fw_pass_context context = run_pass(rewritten);
    fw_node node = attention_in(rewritten);
    ck_assert_msg(node.id, "%s\n%s", text, context.remarks.count ? context.remarks.items[0].text : "no remark");
    const char *summary = summary_of(rewritten, node);
    ck_assert_msg(!strcmp(summary, test->summary), "%s\ngives %s", text, summary);
    ck_assert_int_eq(fw_tensor_type(rewritten, fw_node_input(rewritten, node, 0)), fw_dtype_from_name(type));
    for (size_t i = 0; i < 2 * FW_COUNT(sizes); i++) {
        fw_size_value values[] = {{"M", sizes[i / 2][0]}, {"N", sizes[i / 2][1]}};
        fw_verify_options options = {sizeof options, {values, FW_COUNT(values)}, .seed = i, .flags = i % 2 ? flags : 0};
        fw_status status = fw_verify_rewrite(graph, rewritten, &options, NULL);
        ASSERT_OK(fw_status_within(status, (fw_location){0}, "%s\nrun %zu", text, i));
    }
}

START_TEST(agrees_with_what_was_written) {
    for (size_t i = 0; i < FW_COUNT(types); i++) check_rewrite(&unmasked[_i], types[i], FW_VERIFY_SPECIAL_VALUES);
}
END_TEST

START_TEST(hides_the_same_keys) {
    for (size_t i = 0; i < FW_COUNT(types); i++) check_rewrite(&masked[_i], types[i], 0);
}
END_TEST

/* Each would leave the tolerance if its scores were no longer rounded. */
static const written_case large_scores[] = {
    {QKV, PRODUCT "s = mul(d, 37.3)\n" WEIGH("s"), "[2,4,M,N] k=4 v=4 score"},
    {QKV, KT "a = mul(q, 37.3)\n s = matmul(a, kt)\n" WEIGH("s"), "[2,4,M,N] k=4 v=4 score"},
    {QKV, SCALED "t = add(s, 300)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 score"},
    {QKV, WIDE "t: @ = add(s, 300.0)\n" WEIGH("t"), "[2,4,M,N] k=4 v=4 bias score"},
};

START_TEST(keeps_the_rounding_of_large_scores) {
    check_rewrite(&large_scores[_i], "f16", 0);
    check_rewrite(&large_scores[_i], "bf16", 0);
}
END_TEST

START_TEST(runs_as_it_was_written) {
    const written_case *test = (size_t)_i < FW_COUNT(masked) ? &masked[_i] : &unmasked[(size_t)_i - FW_COUNT(masked)];
    ASSERT_AGREES(.graph = graph_text(test, _i % 2 ? "f16" : "bf16"), .sizes = "M=21,N=6;M=9,N=23");
}
END_TEST

START_TEST(leaves_the_rest_alone) {
    const char *text = graph_text(&left_alone[_i], "bf16");
    fw_graph *graph = composites_parse(text);
    fw_pass_context context = run_pass(graph);
    const char *remark = context.remarks.count ? context.remarks.items[0].text : "";
    const char *wanted = left_alone[_i].summary;
    ck_assert_msg(!attention_in(graph).id, "%s\nwas rewritten", text);
    ck_assert_msg(*wanted ? strstr(remark, wanted) != NULL : !*remark, "%s\nhas the remark \"%s\"", text, remark);
}
END_TEST

TEST_SUITE(written_attention, tests) {
    tcase_add_loop_test(tests, agrees_with_what_was_written, 0, FW_COUNT(unmasked));
    tcase_add_loop_test(tests, hides_the_same_keys, 0, FW_COUNT(masked));
    tcase_add_loop_test(tests, keeps_the_rounding_of_large_scores, 0, FW_COUNT(large_scores));
    tcase_add_loop_test(tests, runs_as_it_was_written, 0, FW_COUNT(masked) + FW_COUNT(unmasked));
    tcase_add_loop_test(tests, leaves_the_rest_alone, 0, FW_COUNT(left_alone));
}
