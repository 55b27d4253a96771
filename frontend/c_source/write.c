/* A plan as a header and a source file. docs/deploying.md describes them. */
#include "base/dtype.h"
#include "base/file.h"
#include "frontend/c_source/spelling.h"
#include "frontend/plan_facts.h"
#include "runtime/loaded_plan.h"

#include <inttypes.h>
#include <string.h>

enum { WORDS_PER_LINE = 5 };

/* One member of the struct of arguments. */
typedef struct {
    const char *name;
    const fw_size_variable *size;
    const fw_plan_tensor_data *tensor;
} member;

typedef struct {
    fw_arena *arena;
    const fw_plan *plan;
    const char *prefix;
    FW_VEC(member) sizes, tensors;
    fw_text header, source;
} generator;

/* Appends `pattern`, with the prefix for each @. */
static void add(const generator *g, fw_text *text, const char *pattern) {
    for (const char *c = pattern; *c; c++) {
        if (*c == '@')
            fw_text_add(text, g->prefix);
        else
            fw_text_write(text, c, 1);
    }
}

/* A size that the plan does not ask for, and an output written over an input, need no member. */
static fw_status list_members(generator *g) {
    static const char *const fixed_members[] = {"workspace", "workspace_size", "stream"};
    const fw_plan_data *data = &g->plan->data;
    fw_map taken = {0};
    int64_t values[FW_MAX_PLAN_SIZES];
    FW_TRY(fw_plan_take_sizes(g->plan, (fw_size_values){0}, values));
    for (size_t i = 0; i < FW_COUNT(fixed_members); i++) fw_c_identifier(g->arena, &taken, fixed_members[i]);
    for (size_t i = 0; i < fw_plan_size_count(g->plan); i++) {
        const fw_size_variable *size = fw_size_variable_at(data->sizes, i);
        if (values[i] == FW_NO_SIZE)
            FW_PUSH(g->arena, g->sizes, (member){fw_c_identifier(g->arena, &taken, size->name), size});
    }
    FW_EACH (tensor, data->tensors)
        if (tensor->overwrites < 0)
            FW_PUSH(g->arena, g->tensors, (member){fw_c_identifier(g->arena, &taken, tensor->name), .tensor = tensor});
    return FW_OK;
}

/* The header */

/* Where C has no type, a pointer is void, so that CUDA's own types need no cast, and a scalar is given as its bits. */
static const char *element_type(const fw_plan_tensor_data *tensor) {
    static const char *const names[FW_DTYPE_COUNT] = {[FW_F64] = "double",  [FW_F32] = "float",   [FW_I64] = "int64_t",
                                                      [FW_I32] = "int32_t", [FW_I16] = "int16_t", [FW_I8] = "int8_t",
                                                      [FW_U8] = "uint8_t",  [FW_BOOL] = "bool"};
    if (names[tensor->type]) return names[tensor->type];
    if (tensor->role != FW_ROLE_SCALAR) return "void";
    return fw_dtype_bits(tensor->type) > 8 ? "uint16_t" : "uint8_t";
}

/* NULL if there is none. */
static const fw_plan_tensor_data *output_over(const fw_plan_data *plan, const fw_plan_tensor_data *input) {
    FW_EACH (tensor, plan->tensors)
        if (tensor->overwrites == input - plan->tensors.items) return tensor;
    return NULL;
}

static void declare_tensor(generator *g, const member *m) {
    const fw_plan_data *plan = &g->plan->data;
    const fw_plan_tensor_data *tensor = m->tensor, *output = output_over(plan, tensor);
    const char *remark = fw_plan_tensor_text(g->arena, plan, tensor);
    if (strcmp(m->name, tensor->name) != 0) remark = fw_format(g->arena, "%s: %s", tensor->name, remark);
    if (output) remark = fw_format(g->arena, "%s; receives %s", remark, output->name);
    fw_text_printf(&g->header, "    %s%s %s%s; /* %s */\n", tensor->role == FW_ROLE_INPUT && !output ? "const " : "",
                   element_type(tensor), tensor->role == FW_ROLE_SCALAR ? "" : "*", m->name,
                   fw_c_remark(g->arena, remark));
}

static void add_banner(const generator *g, fw_text *text) {
    const fw_plan_data *plan = &g->plan->data;
    fw_text banner = {.arena = g->arena};
    fw_text_printf(&banner, "The graph %s, compiled by Fusewright %s for the %s backend", plan->name,
                   plan->compiler_version, plan->backend);
    for (size_t i = 0; fw_plan_target(g->plan, i); i++)
        fw_text_printf(&banner, "%s %s", i ? "," : " on", fw_plan_target(g->plan, i));
    fw_text_printf(text, "/* %s. Generated: do not edit. */\n", fw_c_remark(g->arena, banner.data));
}

#define LOAD "fw_status @_load(fw_device *device, @_program **out)"
#define FREE "void @_free(@_program *program)"
#define WORKSPACE_SIZE                                                                                                 \
    "fw_status @_workspace_size(const @_program *program, const @_arguments *arguments, size_t *bytes)"
#define LAUNCH "fw_status @_launch(const @_program *program, const @_arguments *arguments)"

static void write_header(generator *g) {
    fw_text *text = &g->header;
    add_banner(g, text);
    add(g, text,
        "#ifndef FUSEWRIGHT_GRAPH_@_H\n"
        "#define FUSEWRIGHT_GRAPH_@_H\n\n"
        "#include <fusewright/runtime.h>\n\n"
        "FW_BEGIN_DECLARATIONS\n\n"
        "typedef struct @_program @_program;\n\n"
        "/* Tensors are in device memory, with the strides that their comments give, in elements. */\n"
        "typedef struct {\n");
    FW_EACH (m, g->sizes)
        fw_text_printf(text, "    int64_t %s; /* %s */\n", m->name,
                       fw_c_remark(g->arena, fw_size_range_text(g->arena, m->size)));
    FW_EACH (m, g->tensors) declare_tensor(g, m);
    add(g, text,
        "    void *workspace; /* aligned to 256 bytes; one for each launch that may be running */\n"
        "    size_t workspace_size;\n"
        "    void *stream; /* a CUstream or cudaStream_t; NULL is the default stream */\n"
        "} @_arguments;\n\n"
        "FW_MUST_USE " LOAD ";\n" FREE ";\n"
        "/* Reads only the sizes of `arguments`. */\n"
        "FW_MUST_USE " WORKSPACE_SIZE ";\n"
        "/* Checks the arguments and queues the work, as fw_execute does. */\n"
        "FW_MUST_USE " LAUNCH ";\n\n"
        "FW_END_DECLARATIONS\n"
        "#endif\n");
}

/* The source */

static void embed_plan(generator *g) {
    add(g, &g->source, "static const uint64_t @_words[] = {");
    for (size_t i = 0; i < g->plan->bytes.size / sizeof(uint64_t); i++) {
        uint64_t word = 0;
        memcpy(&word, (const char *)g->plan->bytes.data + i * sizeof word, sizeof word);
        fw_text_printf(&g->source, "%s0x%" PRIx64 ",", i % WORDS_PER_LINE ? " " : "\n    ", word);
    }
    fw_text_add(&g->source, "\n};\n\n");
}

/* Begins a function's body, and leaves `sizes` defined. */
static void open_function(generator *g, const char *signature) {
    fw_text *text = &g->source;
    add(g, text, signature);
    add(g, text, " {\n    if (!arguments) return fw_status_new(FW_INVALID, \"@: `arguments` is NULL\");\n");
    if (g->sizes.count) fw_text_add(text, "    const fw_size_value values[] = {\n");
    FW_EACH (m, g->sizes)
        fw_text_printf(text, "        {%s, arguments->%s},\n", fw_c_string(g->arena, m->size->name), m->name);
    if (g->sizes.count) fw_text_add(text, "    };\n");
    fw_text_printf(text, "    const fw_size_values sizes = {%s, %zu};\n", g->sizes.count ? "values" : "NULL",
                   g->sizes.count);
}

static void bind_tensors(generator *g) {
    if (!g->tensors.count) return;
    fw_text_add(&g->source, "    const fw_binding bindings[] = {\n");
    FW_EACH (m, g->tensors) {
        int64_t uid = m->tensor->uid;
        fw_text_printf(&g->source, "        {%s, NULL, (void *)(uintptr_t)%sarguments->%s},\n",
                       uid == INT64_MIN ? "INT64_MIN" : fw_format(g->arena, "%" PRId64, uid),
                       m->tensor->role == FW_ROLE_SCALAR ? "&" : "", m->name);
    }
    fw_text_add(&g->source, "    };\n");
}

static void write_source(generator *g, const char *header_name) {
    fw_text *text = &g->source;
    add_banner(g, text);
    fw_text_printf(text, "#include \"%s\"\n\n", header_name);
    embed_plan(g);
    add(g, text,
        LOAD " {\n"
             "    if (!out) return fw_status_new(FW_INVALID, \"@_load: `out` is NULL\");\n"
             "    fw_plan *plan = NULL;\n"
             "    fw_program *program = NULL;\n"
             "    fw_status status = fw_plan_from_bytes(@_words, sizeof @_words, &plan);\n"
             "    if (!status) status = fw_program_load(plan, device, &program);\n"
             "    fw_plan_free(plan);\n"
             "    *out = (@_program *)program;\n"
             "    return status;\n"
             "}\n\n" FREE " { fw_program_free((fw_program *)program); }\n\n");
    open_function(g, WORKSPACE_SIZE);
    fw_text_add(text, "    return fw_workspace_size((const fw_program *)program, sizes, bytes);\n}\n\n");
    open_function(g, LAUNCH);
    bind_tensors(g);
    fw_text_printf(text,
                   "    const fw_execution execution = {\n"
                   "        .struct_size = sizeof execution,\n"
                   "        .bindings = %s,\n"
                   "        .binding_count = %zu,\n"
                   "        .sizes = sizes,\n"
                   "        .workspace = arguments->workspace,\n"
                   "        .workspace_size = arguments->workspace_size,\n"
                   "        .stream = arguments->stream,\n"
                   "    };\n"
                   "    return fw_execute((const fw_program *)program, &execution);\n"
                   "}\n",
                   g->tensors.count ? "bindings" : "NULL", g->tensors.count);
}

/* An #include has no way to escape anything. */
static bool can_be_included(const char *name) {
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || strchr("\"\\?", *c)) return false;
    return *name && strcmp(name, "-") != 0;
}

static fw_status write_files(fw_arena *scratch, const fw_plan *plan, const char *path) {
    char *stem = fw_copy_string(scratch, path), *ending = strrchr(stem, '.');
    if (ending && (!strcmp(ending, ".c") || !strcmp(ending, ".h"))) *ending = 0;
    const char *slash = strrchr(stem, '/'), *name = slash ? slash + 1 : stem;
    if (!can_be_included(name))
        return FW_FAIL_AT(FW_INVALID, (fw_location){path}, "C needs a file name that it can #include, such as model.c");

    generator g = {scratch, plan, fw_c_identifier(scratch, &(fw_map){0}, name), .header = {.arena = scratch},
                   .source = {.arena = scratch}};
    FW_TRY(list_members(&g));
    write_header(&g);
    write_source(&g, fw_format(scratch, "%s.h", name));
    const fw_file files[] = {{fw_format(scratch, "%s.h", stem), {g.header.data, g.header.size}},
                             {fw_format(scratch, "%s.c", stem), {g.source.data, g.source.size}}};
    return fw_write_files(files, FW_COUNT(files));
}

fw_status fw_plan_write_c(const fw_plan *plan, const char *path) {
    if (!plan || !path) return FW_FAIL(FW_INVALID, "fw_plan_write_c: an argument is NULL");
    FW_RETURN_GUARDED(scratch, write_files(scratch, plan, path));
}
