#include "source.h"

#include <inttypes.h>
#include <string.h>

/* In terms of the operands a, b and c and of the op's attributes, all of the type T. */
static const char *const formulas[] = {
    [FW_OP_CAST] = "a",
    [FW_OP_ABS] = "fabs(a)",
    [FW_OP_NEG] = "-a",
    [FW_OP_CEIL] = "ceil(a)",
    [FW_OP_FLOOR] = "floor(a)",
    [FW_OP_ROUND] = "rint(a)",
    [FW_OP_SQRT] = "sqrt(a)",
    [FW_OP_RSQRT] = "1 / sqrt(a)",
    [FW_OP_RECIPROCAL] = "1 / a",
    [FW_OP_EXP] = "exp(a)",
    [FW_OP_EXPM1] = "expm1(a)",
    [FW_OP_LOG] = "log(a)",
    [FW_OP_LOG1P] = "log1p(a)",
    [FW_OP_SIN] = "sin(a)",
    [FW_OP_COS] = "cos(a)",
    [FW_OP_ERF] = "erf(a)",
    [FW_OP_TANH] = "tanh(a)",
    [FW_OP_SIGMOID] = "1 / (1 + exp(-a))",
    [FW_OP_RELU] = "a < lower ? (slope ? lower + slope * (a - lower) : lower) : a > upper ? upper : a",
    [FW_OP_ELU] = "a > 0 ? a : alpha * expm1(a)",
    [FW_OP_GELU] = "a * erfc(a * T(-0.70710678118654752)) / 2",
    [FW_OP_GELU_TANH] = "a / (1 + exp(T(-1.5957691216057308) * (a + T(0.044715) * a * a * a)))",
    [FW_OP_SILU] = "a / (1 + exp(-beta * a))",
    [FW_OP_LOGICAL_NOT] = "!a",
    [FW_OP_ADD] = "a + b",
    [FW_OP_SUB] = "a - b",
    [FW_OP_MUL] = "a * b",
    [FW_OP_DIV] = "a / b",
    [FW_OP_POW] = "pow(a, b)",
    [FW_OP_MIN] = "a < b || a != a ? a : b",
    [FW_OP_MAX] = "a > b || a != a ? a : b",
    [FW_OP_EQ] = "a == b",
    [FW_OP_NE] = "a != b",
    [FW_OP_LT] = "a < b",
    [FW_OP_LE] = "a <= b",
    [FW_OP_GT] = "a > b",
    [FW_OP_GE] = "a >= b",
    [FW_OP_LOGICAL_AND] = "a && b",
    [FW_OP_LOGICAL_OR] = "a || b",
    [FW_OP_SELECT] = "a ? b : c",
};

/* A tensor's element is a variable of its own type, so that making one is the rounding that the graph asks for. */
static const char *const types[] = {
    [FW_F64] = "double", [FW_F32] = "float", [FW_F16] = "f16", [FW_BF16] = "bf16", [FW_BOOL] = "truth"};

static const char prelude[] =
    "#define HALF(name) struct name { unsigned short bits; \\\n"
    "  name(float x) { asm(\"cvt.rn.\" #name \".f32 %0, %1;\" : \"=h\"(bits) : \"f\"(x)); } \\\n"
    "  operator float() const; };\n"
    "HALF(f16) HALF(bf16)\n"
    "struct truth { unsigned char byte; truth(double x) : byte(x != 0) {} operator float() const { return byte != 0; } "
    "};\n"
    "f16::operator float() const { float x; asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(x) : \"h\"(bits)); return x; }\n"
    "bf16::operator float() const { return __uint_as_float((unsigned)bits << 16); }\n";

#define ENTRY(table, position) ((size_t)(position) < sizeof(table) / sizeof *(table) ? (table)[position] : NULL)

static const char *type_of(const fw_graph *body, fw_tensor tensor) {
    return ENTRY(types, fw_tensor_type(body, tensor));
}

static const char *obstacle_in(const fw_graph *body, fw_node node) {
    const fw_tensors inputs = fw_node_inputs(body, node);
    const fw_dtype compute = fw_compute_type(body, node), result = fw_tensor_type(body, fw_node_result(body, node, 0));
    if (!ENTRY(formulas, fw_node_op(body, node))) return "there is no formula for it";
    bool has_types = ENTRY(types, result), has_only_truths = result == FW_BOOL;
    for (size_t i = 0; i < inputs.count; i++) {
        has_types &= fw_tensor_is_literal(body, inputs.items[i], NULL) || type_of(body, inputs.items[i]);
        has_only_truths &= fw_tensor_type(body, inputs.items[i]) == FW_BOOL;
    }
    if (!has_types) return "only f64, f32, f16, bf16 and bool are taken";
    if (compute == FW_I64 && !has_only_truths && fw_node_op(body, node) != FW_OP_CAST) return "it computes on integers";
    return compute == FW_F64 && (result == FW_F16 || result == FW_BF16) ? "f64 would be rounded twice" : NULL;
}

fw_status check_body(const fw_graph *body) {
    FW_EACH_NODE (node, body)
        if (obstacle_in(body, node)) return fw_refuse_node(body, node, obstacle_in(body, node));
    const fw_tensors outputs = fw_graph_outputs(body);
    const fw_dims space = fw_tensor_dims(body, outputs.items[0]);
    for (size_t i = 1; i < outputs.count; i++) {
        const fw_dims dims = fw_tensor_dims(body, outputs.items[i]);
        if (dims.count != space.count || memcmp(dims.items, space.items, dims.count * sizeof *dims.items) != 0)
            return fw_refuse_node(body, fw_tensor_producer(body, outputs.items[i]), "the outputs differ in their dims");
    }
    /* Each tensor may need its address and every stride, and the space its dims and their product. */
    if ((fw_graph_inputs(body).count + outputs.count + 1) * (space.count + 1) <= MOST_ARGUMENTS) return FW_OK;
    return fw_refuse_node(body, fw_last_node(body), "the kernel would have too many parameters");
}

typedef struct {
    FILE *out;
    fw_graph *body;
    fw_dims space;
    argument_list *arguments;
} writer;

static void write_argument(const writer *w, fw_kernel_argument argument) {
    (void)fprintf(w->out, "p%zu", w->arguments->count);
    w->arguments->items[w->arguments->count++] = argument;
}

static void write_size(const writer *w, fw_dim size) {
    if (fw_dim_least(w->body, size) == fw_dim_most(w->body, size))
        (void)fprintf(w->out, "%" PRId64 "LL", fw_dim_least(w->body, size));
    else
        write_argument(w, (fw_kernel_argument){.size = size});
}

/* The element of an input or output that lines up with this thread's, as in broadcasting. */
static void write_element(const writer *w, fw_tensor tensor) {
    const fw_dims dims = fw_tensor_dims(w->body, tensor), strides = fw_tensor_strides(w->body, tensor);
    (void)fprintf(w->out, "((%s *)%s", type_of(w->body, tensor), fw_tensor_is_by_value(w->body, tensor) ? "&" : "");
    write_argument(w, (fw_kernel_argument){.tensor = tensor});
    (void)fputs(")[0", w->out);
    for (size_t axis = 0; axis < dims.count; axis++) {
        if (dims.items[axis] == 1) continue;
        (void)fprintf(w->out, " + i%zu * ", axis + w->space.count - dims.count);
        write_size(w, strides.items[axis]);
    }
    (void)fputs("]", w->out);
}

static void write_real(FILE *out, const char *name, double value) {
    int64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    (void)fprintf(out, "const T %s = __longlong_as_double(0x%" PRIx64 "); ", name, (uint64_t)bits);
}

static void write_node(const writer *w, fw_node node) {
    static const char *const names[] = {"a", "b", "c"};
    const fw_tensor result = fw_node_result(w->body, node, 0);
    const fw_attrs attrs = fw_node_attrs(w->body, node);
    (void)fprintf(w->out, "  const %s t%u = [&] { using T = %s; ", type_of(w->body, result), result.id,
                  fw_compute_type(w->body, node) == FW_F64 ? "double" : "float");
    for (size_t i = 0; i < attrs.count; i++) write_real(w->out, attrs.items[i].name, attrs.items[i].as.real);
    for (size_t i = 0; i < sizeof names / sizeof *names && i < fw_node_inputs(w->body, node).count; i++) {
        double literal = 0;
        if (fw_node_literal(w->body, node, i, &literal, NULL))
            write_real(w->out, names[i], literal);
        else
            (void)fprintf(w->out, "const %s %s = t%u; ", !i && fw_node_op(w->body, node) == FW_OP_SELECT ? "bool" : "T",
                          names[i], fw_node_input(w->body, node, i).id);
    }
    (void)fprintf(w->out, "return T(%s); }();\n", formulas[fw_node_op(w->body, node)]);
}

static void write_coordinates(const writer *w) {
    (void)fputs("  long long rest = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n  if (rest >= ", w->out);
    write_size(w, fw_element_count(w->body, fw_graph_outputs(w->body).items[0]));
    (void)fputs(") return;\n", w->out);
    for (size_t axis = w->space.count; axis--;) {
        (void)fprintf(w->out, "  const long long n%zu = max(1LL, ", axis);
        write_size(w, w->space.items[axis]);
        (void)fprintf(w->out, "), i%zu = rest %% n%zu; rest /= n%zu;\n", axis, axis, axis);
    }
}

/* Every load comes before the first store, so an output may be written over an input. */
void write_statements(FILE *out, fw_graph *body, argument_list *arguments) {
    const fw_tensors inputs = fw_graph_inputs(body), outputs = fw_graph_outputs(body);
    const writer w = {out, body, fw_tensor_dims(body, outputs.items[0]), arguments};
    write_coordinates(&w);
    for (size_t i = 0; i < inputs.count; i++) {
        (void)fprintf(out, "  const auto t%u = ", inputs.items[i].id);
        write_element(&w, inputs.items[i]);
        (void)fputs(";\n", out);
    }
    FW_EACH_NODE (node, body) write_node(&w, node);
    for (size_t i = 0; i < outputs.count; i++) {
        (void)fputs("  ", out);
        write_element(&w, outputs.items[i]);
        (void)fprintf(out, " = t%u;\n", outputs.items[i].id);
    }
}

void write_heading(FILE *out, const argument_list *arguments) {
    (void)fprintf(out, "%sextern \"C\" __global__ void kernel(", prelude);
    for (size_t i = 0; i < arguments->count; i++) (void)fprintf(out, "%slong long p%zu", i ? ", " : "", i);
    (void)fputs(")", out);
}
