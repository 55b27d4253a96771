/* Tensor-core instructions. */
#include "lower/ptx/builder/internal.h"
#include "lower/ptx/builder/ptx.h"

#include <string.h>

void ptx_mma(kb *k, const ptx_mma_kind *kind, kb_value c[4], const kb_value a[4], const kb_value b[2]) {
    kb_asm(k,
           (kb_statement){KB_COLLECTIVE, c->type, c, 4,
                          KB_OPERANDS(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0], b[1]), true},
           "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, $1, "
           "$2, $3};",
           kind->depth, kind->accumulator, kind->a, kind->b, kind->accumulator);
}

void ptx_mma_in_halves(kb *k, kb_value c[2], const kb_value a[4], const kb_value b[2]) {
    kb_asm(
        k,
        (kb_statement){KB_COLLECTIVE, KB_I32, c, 2, KB_OPERANDS(c[0], c[1], a[0], a[1], a[2], a[3], b[0], b[1]), true},
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {$0, $1}, {$4, $5, $6, $7}, {$8, $9}, {$0, $1};");
}

void ptx_wgmma(kb *k, const ptx_mma_kind *kind, kb_value *c, size_t count, ptx_wgmma_operand a, ptx_wgmma_operand b,
               kb_value accumulates) {
    k->uses_wgmma = true;
    size_t a_count = a.fragment ? 4 : 1;
    kb_value *operands = FW_NEW(k->arena, kb_value, count + 2 + a_count);
    memcpy(operands, c, count * sizeof *c);
    operands[count] = kb_convert(k, accumulates, KB_I32);
    operands[count + 1] = b.descriptor;
    memcpy(&operands[count + 2], a.fragment ? a.fragment : &a.descriptor, a_count * sizeof *c);
    const char *left = a.fragment ? kb_register_list(k, 2 * count + 2, 4) : fw_format(k->arena, "$%zu", 2 * count + 2);
    const char *scales = c->type == KB_F32 ? ", 1, 1" : "";
    const char *transposes = !kind->can_transpose ? ""
                             : a.fragment         ? fw_format(k->arena, ", %d", b.is_transposed)
                                                  : fw_format(k->arena, ", %d, %d", a.is_transposed, b.is_transposed);
    kb_asm(k, (kb_statement){KB_COLLECTIVE, c->type, c, count, operands, count + 2 + a_count, true},
           "{\n\t.reg .pred accumulates;\n\tsetp.ne.b32 accumulates, $%zu, 0;\n"
           "\twgmma.mma_async.sync.aligned.m64n%zuk%d.%s.%s.%s %s, %s, $%zu, accumulates%s%s;\n\t}",
           2 * count, 2 * count, kind->depth, kind->accumulator, kind->a, kind->b, kb_register_list(k, 0, count), left,
           2 * count + 1, scales, transposes);
}

static kb_statement passing_through(kb *k, kb_value *c, size_t count) {
    return (kb_statement){
        KB_COLLECTIVE, count ? c->type : KB_VOID, c, count, FW_COPY(k->arena, kb_value, c, count), count, true};
}

void ptx_wgmma_fence(kb *k, kb_value *c, size_t count) {
    kb_asm(k, passing_through(k, c, count), "wgmma.fence.sync.aligned;");
}
void ptx_wgmma_commit(kb *k) { kb_asm(k, (kb_statement){KB_COLLECTIVE}, "wgmma.commit_group.sync.aligned;"); }

void ptx_wgmma_wait(kb *k, int pending_groups, kb_value *c, size_t count) {
    kb_asm(k, passing_through(k, c, count), "wgmma.wait_group.sync.aligned %d;", pending_groups);
}

void ptx_pin(kb *k, kb_value *values, size_t count) { kb_asm(k, passing_through(k, values, count), "%s", ""); }
