/* NVRTC compiles the function into a kernel that takes its operands from the registers fw_in0.. and leaves its result
 * in fw_out. That kernel's body becomes a block that declares them. */
#include "lower/ptx/custom/splice.h"

#include "base/map.h"
#include "base/text.h"
#include "ir/infer.h"
#include "lower/ptx/custom/function.h"

#include <inttypes.h>
#include <string.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$%."

typedef FW_VEC(const char *) tokens;

/* Words with their dots, runs of spaces, and single marks. Comments are left out. */
static tokens split(fw_arena *arena, const char *ptx) {
    tokens all = {0};
    for (size_t length = 0; *ptx; ptx += length) {
        bool is_comment = !strncmp(ptx, "//", 2);
        length = is_comment ? strcspn(ptx, "\n") : strspn(ptx, WORD_CHARACTERS);
        if (!length) length = strspn(ptx, " \t\r\n");
        if (!length) length = 1;
        if (!is_comment) FW_PUSH(arena, all, fw_copy_chars(arena, ptx, length));
    }
    return all;
}

static bool begins(const char *token, const char *start) { return !strncmp(token, start, strlen(start)); }

/* A kernel computes each element on whichever threads suit it, perhaps twice or not at all. */
static fw_status check_purity(tokens all) {
    static const struct {
        const char *starts[12], *offence;
    } rules[] = {
        {{".extern"}, "uses a function or variable that it does not define, as printf, assert and malloc are"},
        {{".shared", "bar.", "barrier.", "shfl.", "vote.", "match.", "redux.", "activemask.", "mma.", "wmma."},
         "works together with other threads"},
        {{"%tid", "%ntid", "%ctaid", "%nctaid", "%laneid", "%warpid", "%smid", "%clock", "%globaltimer"},
         "asks where or when it runs"},
        {{"st.global", "st.volatile", "atom.", "red.", "exit"}, "has an effect beside its result"},
    };
    FW_EACH (token, all)
        for (size_t i = 0; i < FW_COUNT(rules); i++)
            for (const char *const *start = rules[i].starts; *start; start++)
                if (begins(*token, *start))
                    return FW_FAIL(FW_INVALID, "its code %s (%s), and may depend only on its operands",
                                   rules[i].offence, *token);
    return FW_OK;
}

/* Positions among the tokens. */
typedef struct {
    size_t first_item;       /* after the module's header */
    size_t entry, body, end; /* the kernel's first word, its opening brace, and what follows its closing one */
    fw_map names;            /* that the module declares */
} outline;

static size_t find(tokens all, size_t from, const char *token) {
    while (from < all.count && strcmp(all.items[from], token) != 0) from++;
    return from;
}

static fw_status survey(fw_arena *arena, tokens all, outline *out) {
    *out = (outline){find(all, find(all, 0, ".address_size"), "64") + 1};
    size_t item = out->first_item, kernels = 0;
    for (size_t i = out->first_item, depth = 0; i < all.count; i++) {
        const char *token = all.items[i];
        depth += (*token == '{' || *token == '(') - (*token == '}' || *token == ')');
        kernels += !strcmp(token, ".entry");
        if (!depth && !strcmp(token, FW_CUSTOM_ENTRY)) out->entry = item, out->body = find(all, i, "{");
        if (!depth && (*token == '}' || *token == ';')) item = i + 1;
        if (out->body && !out->end && item > out->body) out->end = item;
        bool is_name = strspn(token, WORD_CHARACTERS) && !strchr(".0123456789", *token);
        if (!depth && is_name) fw_map_insert(arena, &out->names, token, strlen(token), 1);
    }
    if (kernels > 1) return FW_FAIL(FW_INVALID, "its code defines a __global__ function");
    return out->end ? FW_OK : FW_FAIL(FW_INTERNAL, "NVRTC's PTX lacks the kernel");
}

typedef struct {
    tokens all;
    outline parts;
    uint64_t suffix; /* keeps the module's names apart from those of libdevice and of other ops */
} rewriter;

static void copy_tokens(const rewriter *r, size_t from, size_t to, bool is_block, fw_text *out) {
    for (size_t i = from; i < to; i++) {
        const char *token = r->all.items[i];
        if (is_block && !strcmp(token, "ret")) token = "bra fw_done";
        for (const char *c = token; *c; c++)
            fw_text_write(out, is_block && *c == '$' ? "$$" : c, is_block && *c == '$' ? 2 : 1);
        if (fw_map_find(&r->parts.names, token, strlen(token))) fw_text_printf(out, "_%" PRIx64, r->suffix);
    }
}

/* The body's registers may have the very names of the operands', so those are read and written outside its scope. */
static const char *write_block(fw_arena *arena, const rewriter *r, int bits, size_t operand_count) {
    fw_text block = {.arena = arena};
    fw_text_printf(&block, "{\n.reg .b%d fw_out;\n", bits);
    for (size_t i = 0; i < operand_count; i++)
        fw_text_printf(&block, ".reg .b%d fw_in%zu;\nmov.b%d fw_in%zu, $%zu;\n", bits, i, bits, i, i + 1);
    copy_tokens(r, r->parts.body, r->parts.end, true, &block);
    fw_text_printf(&block, "\nfw_done:\nmov.b%d $0, fw_out;\n}", bits);
    return fw_text_string(&block);
}

static fw_status make_splice(fw_arena *arena, const fw_graph *graph, fw_node node, const fw_target *target,
                             fw_splice *out) {
    const fw_dtype type = fw_compute_type(graph, node);
    const int bits = fw_dtype_bits(type), kind = type == FW_F32 ? 'f' : type == FW_F64 ? 'd' : 'l';
    const size_t count = fw_node_inputs(graph, node).count;
    fw_text before = {.arena = arena};
    for (size_t i = 0; i < count; i++)
        fw_text_printf(&before, "asm volatile(\"mov.b%d %%0, fw_in%zu;\" : \"=%c\"(fw_x[%zu]));", bits, i, kind, i);
    const char *after = fw_format(arena, "asm volatile(\"mov.b%d fw_out, %%0;\" :: \"%c\"(fw_y));", bits, kind);
    const char *ptx = NULL;
    FW_TRY(fw_compile_custom(arena, graph, node, (fw_custom_caller){"", before.data, after}, target, &ptx));

    rewriter r = {split(arena, ptx), .suffix = fw_hash(ptx, strlen(ptx))};
    FW_TRY(survey(arena, r.all, &r.parts));
    FW_TRY(check_purity(r.all));
    fw_text declarations = {.arena = arena};
    copy_tokens(&r, r.parts.first_item, r.parts.entry, false, &declarations);
    copy_tokens(&r, r.parts.end, r.all.count, false, &declarations);
    *out = (fw_splice){write_block(arena, &r, bits, count), r.parts.names.count > 1 ? declarations.data : ""};
    return FW_OK;
}

fw_status fw_make_splice(fw_arena *arena, const fw_graph *graph, fw_node node, const fw_target *target,
                         fw_splice *out) {
    return fw_within_custom(make_splice(arena, graph, node, target, out), arena, graph, node);
}

kb_value fw_emit_custom(fw_kernel *kernel, const fw_graph *graph, fw_node node, const kb_value *operands) {
    const uintptr_t key = (uintptr_t)fw_node_at(graph, node);
    fw_splice *splice = fw_map_insert(kernel->arena, &kernel->custom_code, &key, sizeof key, sizeof *splice);
    if (!splice->block) {
        fw_status status = fw_make_splice(kernel->arena, graph, node, kernel->target, splice);
        if (status) fw_unwind(status);
        kb_foreign_declarations(kernel->k, splice->declarations);
    }
    return kb_foreign_block(kernel->k, splice->block, operands[0].type, operands, fw_node_inputs(graph, node).count);
}
