/* Loads, stores, asynchronous copies and barriers in memory. */
#include "base/text.h"
#include "lower/ptx/builder/internal.h"
#include "lower/ptx/builder/ptx.h"

#include <inttypes.h>

enum { MAX_OPERANDS = 14 };

/* Gathers a statement's operands, giving each one's name in the text. */
typedef struct {
    kb *k;
    size_t result_count, count;
    kb_value values[MAX_OPERANDS];
} operands;

static const char *operand(operands *list, kb_value value) {
    list->values[list->count] = value;
    return fw_format(list->k->arena, "$%zu", list->result_count + list->count++);
}

static const char *vector(operands *list, const kb_value *values, size_t count) {
    const char *text = kb_register_list(list->k, list->result_count + list->count, count);
    for (size_t i = 0; i < count; i++) list->values[list->count++] = values[i];
    return text;
}

static const char *address(operands *list, ptx_address at) {
    enum { LARGEST_IMMEDIATE = (1 << 23) - 1 };
    if (at.offset < 0 || at.offset > LARGEST_IMMEDIATE)
        at = (ptx_address){at.space, kb_with(list->k, kb_add, at.base, at.offset)};
    const char *base = operand(list, at.base);
    return at.offset ? fw_format(list->k->arena, "[%s+%" PRId64 "]", base, at.offset)
                     : fw_format(list->k->arena, "[%s]", base);
}

static const char *predicate(operands *list, kb_value guard) {
    return kb_is_number(guard, 1) ? "" : fw_format(list->k->arena, "@%s ", operand(list, guard));
}

static kb_statement effect(const operands *list) {
    return (kb_statement){KB_EFFECT, .operands = list->values, .operand_count = list->count};
}

static const char *space_name(ptx_space space) {
    return space == PTX_GLOBAL ? "global" : space == PTX_SHARED ? "shared" : "shared::cluster";
}

static const char *cache_operator(ptx_address at) { return at.is_passing ? ".cs" : ""; }

static const char *access_type(int bytes) {
    return bytes == 16 ? "v4.b32" : bytes == 8 ? "v2.b32" : bytes == 4 ? "b32" : bytes == 2 ? "u16" : "u8";
}

void ptx_load(kb *k, ptx_address from, int bytes, kb_value guard, kb_value *words) {
    size_t count = (size_t)ptx_word_count(bytes);
    operands list = {k, count};
    const char *condition = predicate(&list, guard);
    const char *source = address(&list, from);
    fw_text zeros = {.arena = k->arena};
    for (size_t i = 0; i < count && *condition; i++) fw_text_printf(&zeros, "mov.b32 $%zu, 0;\n\t", i);
    kb_asm(k, (kb_statement){KB_EFFECT, KB_I32, words, count, list.values, list.count}, "%s%sld.%s%s.%s %s, %s;",
           fw_text_string(&zeros), condition, space_name(from.space), cache_operator(from), access_type(bytes),
           count > 1 ? kb_register_list(k, 0, count) : "$0", source);
}

void ptx_store(kb *k, ptx_address to, int bytes, kb_value guard, const kb_value *words) {
    operands list = {k};
    const char *condition = predicate(&list, guard);
    const char *destination = address(&list, to);
    const char *data = bytes > 4 ? vector(&list, words, (size_t)ptx_word_count(bytes)) : operand(&list, words[0]);
    kb_asm(k, effect(&list), "%sst.%s%s.%s %s, %s;", condition, space_name(to.space), cache_operator(to),
           access_type(bytes), destination, data);
}

void ptx_atomic(kb *k, const char *operation, ptx_address to, kb_value guard, kb_value value) {
    static const char *const types[] = {[KB_I32] = "s32", [KB_I64] = "s64", [KB_F32] = "f32", [KB_F64] = "f64"};
    operands list = {k};
    const char *condition = predicate(&list, guard);
    const char *destination = address(&list, to);
    const char *data = operand(&list, value);
    const char *type = value.type == KB_I64 && operation[0] == 'a' ? "u64" : types[value.type];
    kb_asm(k, effect(&list), "%sred.%s.%s.%s %s, %s;", condition, space_name(to.space), operation, type, destination,
           data);
}

void ptx_atomic_add_vector(kb *k, ptx_address to, kb_value guard, const kb_value *values, int count) {
    operands list = {k};
    const char *condition = predicate(&list, guard);
    const char *destination = address(&list, to);
    const char *data = vector(&list, values, (size_t)count);
    kb_asm(k, effect(&list), "%sred.global.add.v%d.f32 %s, %s;", condition, count, destination, data);
}

/* ptxas counts the lanes only for an unsigned type. */
void ptx_tally(kb *k, ptx_address counter) {
    operands list = {k};
    const char *destination = address(&list, counter);
    kb_asm(k, effect(&list), "red.%s.add.u32 %s, 1;", space_name(counter.space), destination);
}

kb_value ptx_count_up(kb *k, ptx_address counter) {
    return kb_asm_value(k, (kb_statement){KB_EFFECT, KB_I32, KB_OPERANDS(counter.base)},
                        "atom.%s.add.s32 $0, [$1+%lld], 1;", space_name(counter.space), (long long)counter.offset);
}

ptx_address ptx_in_block(kb *k, ptx_address address, kb_value rank) {
    kb_value base = kb_asm_value(k, (kb_statement){KB_PURE, KB_I32, KB_OPERANDS(address.base, rank)},
                                 "mapa.shared::cluster.u32 $0, $1, $2;");
    return (ptx_address){PTX_CLUSTER, base, address.offset};
}

void ptx_load_matrices(kb *k, ptx_address row, bool transposes, kb_value words[4]) {
    operands list = {k, 4};
    const char *source = address(&list, row);
    kb_asm(k, (kb_statement){KB_COLLECTIVE, KB_I32, words, 4, list.values, list.count},
           "ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 {$0, $1, $2, $3}, %s;", transposes ? ".trans" : "", source);
}

void ptx_store_matrices(kb *k, ptx_address row, bool transposes, const kb_value words[4]) {
    operands list = {k};
    const char *destination = address(&list, row);
    const char *data = vector(&list, words, 4);
    kb_asm(k, (kb_statement){KB_COLLECTIVE, .operands = list.values, .operand_count = list.count},
           "stmatrix.sync.aligned.m8n8.x4%s.shared.b16 %s, %s;", transposes ? ".trans" : "", destination, data);
}

void ptx_copy_async(kb *k, ptx_address to, ptx_address from, int bytes, kb_value source_bytes) {
    operands list = {k};
    const char *destination = address(&list, to);
    const char *source = address(&list, from);
    const char *size =
        kb_is_number(source_bytes, bytes) ? "" : fw_format(k->arena, ", %s", operand(&list, source_bytes));
    kb_asm(k, effect(&list), "cp.async.%s.shared.global %s, %s, %d%s;", bytes == 16 ? "cg" : "ca", destination, source,
           bytes, size);
}

void ptx_store_async(kb *k, ptx_address to, ptx_address barrier, kb_value guard, kb_value value) {
    bool is_wide = value.type == KB_I64 || value.type == KB_F64;
    operands list = {k};
    const char *condition = predicate(&list, guard);
    const char *destination = address(&list, to);
    const char *data = operand(&list, kb_bit_cast(k, value, is_wide ? KB_I64 : KB_I32));
    const char *counter = address(&list, barrier);
    kb_asm(k, effect(&list), "%sst.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b%d %s, %s, %s;", condition,
           is_wide ? 64 : 32, destination, data, counter);
}

void ptx_copy_commit(kb *k) { kb_asm(k, (kb_statement){KB_EFFECT}, "cp.async.commit_group;"); }
void ptx_copy_wait(kb *k, int pending_groups) {
    kb_asm(k, (kb_statement){KB_EFFECT}, "cp.async.wait_group %d;", pending_groups);
}

void ptx_copy_arrive(kb *k, kb_value barrier) {
    kb_asm(k, (kb_statement){KB_EFFECT, KB_OPERANDS(barrier)}, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];");
}

static const char *hint_name(const ptx_box *box) { return box->is_read_once ? ".L2::cache_hint" : ""; }

static const char *hint_operand(operands *list, const ptx_box *box) {
    const int64_t evict_first = 0x12F0000000000000;
    return box->is_read_once ? fw_format(list->k->arena, ", %s", operand(list, kb_number(list->k, KB_I64, evict_first)))
                             : "";
}

void ptx_tma_load(kb *k, kb_value to, kb_value map, const ptx_box *box, kb_value barrier, kb_value blocks) {
    operands list = {k, 0, 3, {to, map, barrier}};
    const char *corner = vector(&list, box->coordinates, (size_t)box->rank);
    const char *taps =
        box->tap_count ? fw_format(k->arena, ", %s", vector(&list, box->taps, (size_t)box->tap_count)) : "";
    const char *mask = blocks.ref ? fw_format(k->arena, ", %s", operand(&list, blocks)) : "";
    const char *hint = hint_operand(&list, box);
    kb_asm(k, effect(&list),
           "cp.async.bulk.tensor.%dd.shared::cluster.global.%s.mbarrier::complete_tx::bytes%s%s [$0], [$1, %s], "
           "[$2]%s%s%s;",
           box->rank, box->tap_count ? "im2col" : "tile", blocks.ref ? ".multicast::cluster" : "", hint_name(box),
           corner, taps, mask, hint);
}

void ptx_tma_prefetch(kb *k, kb_value map, const ptx_box *box) {
    operands list = {k, 0, 1, {map}};
    const char *corner = vector(&list, box->coordinates, (size_t)box->rank);
    const char *hint = hint_operand(&list, box);
    kb_asm(k, effect(&list), "cp.async.bulk.prefetch.tensor.%dd.L2.global.tile%s [$0, %s]%s;", box->rank,
           hint_name(box), corner, hint);
}

static void send_box(kb *k, const char *instruction, const char *operation, kb_value map, const ptx_box *box,
                     kb_value from) {
    operands list = {k, 0, 2, {map, from}};
    const char *corner = vector(&list, box->coordinates, (size_t)box->rank);
    kb_asm(k, effect(&list), "%s.async.bulk.tensor.%dd.global.shared::cta%s.tile.bulk_group [$0, %s], [$1];",
           instruction, box->rank, operation, corner);
}

void ptx_tma_store(kb *k, kb_value map, const ptx_box *box, kb_value from) { send_box(k, "cp", "", map, box, from); }
void ptx_tma_add(kb *k, kb_value map, const ptx_box *box, kb_value from) {
    send_box(k, "cp.reduce", ".add", map, box, from);
}

void ptx_tma_commit(kb *k) { kb_asm(k, (kb_statement){KB_EFFECT}, "cp.async.bulk.commit_group;"); }
void ptx_tma_wait_read(kb *k, int pending_groups) {
    kb_asm(k, (kb_statement){KB_EFFECT}, "cp.async.bulk.wait_group.read %d;", pending_groups);
}
void ptx_prefetch_map(kb *k, kb_value map) {
    kb_asm(k, (kb_statement){KB_EFFECT, KB_OPERANDS(map)}, "prefetch.tensormap [$0];");
}
void ptx_fence_proxy(kb *k) { kb_asm(k, (kb_statement){KB_EFFECT}, "fence.proxy.async.shared::cta;"); }

void ptx_mbarrier_init(kb *k, kb_value barrier, int arrivals) {
    kb_asm(k, (kb_statement){KB_EFFECT, KB_OPERANDS(barrier)}, "mbarrier.init.shared.b64 [$0], %d;", arrivals);
}

void ptx_mbarrier_init_fence(kb *k) { kb_asm(k, (kb_statement){KB_EFFECT}, "fence.mbarrier_init.release.cluster;"); }

void ptx_mbarrier_arrive(kb *k, ptx_address barrier, kb_value guard) {
    operands list = {k};
    const char *condition = predicate(&list, guard);
    const char *destination = address(&list, barrier);
    kb_asm(k, effect(&list), "%smbarrier.arrive.%s.b64 _, %s;", condition, space_name(barrier.space), destination);
}

void ptx_mbarrier_arrive_expecting(kb *k, kb_value barrier, int bytes) {
    kb_asm(k, (kb_statement){KB_EFFECT, KB_OPERANDS(barrier)}, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], %d;",
           bytes);
}

/* try_wait, which sleeps, came with clusters; older targets can only poll. */
void ptx_mbarrier_wait(kb *k, kb_value barrier, kb_value parity) {
    kb_asm(k, (kb_statement){KB_COLLECTIVE, KB_OPERANDS(barrier, parity)},
           "{\n\t.reg .pred over;\nwait_${:uid}:\n\tmbarrier.%s.parity.shared.b64 over, [$0], $1;\n\t@!over bra "
           "wait_${:uid};\n\t}",
           k->target->has_clusters ? "try_wait" : "test_wait");
}
