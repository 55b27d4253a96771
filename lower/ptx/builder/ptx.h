/* One wrapper for each PTX instruction that LLVM's own operations do not give. */
#ifndef FW_LOWER_PTX_BUILDER_PTX_H
#define FW_LOWER_PTX_BUILDER_PTX_H

#include "lower/ptx/builder/builder.h"

/* Threads */

enum { PTX_WARP = 32, PTX_WARPGROUP = 128 };

/* "tid.x", "ctaid.x", "nctaid.x" or "cluster.ctarank". */
kb_value ptx_special_register(kb *k, const char *name);
/* `mode` is "bfly", "up" or "idx". All lanes take part, and the value may be of any 32-bit or 64-bit type. */
kb_value ptx_shuffle(kb *k, const char *mode, kb_value value, int lanes);
/* Whether the predicate holds in any lane of the warp, and a bit for each lane in which it does. */
kb_value ptx_any_lane(kb *k, kb_value predicate);
kb_value ptx_ballot(kb *k, kb_value predicate);
/* Combines an i32 from every lane of the warp. `operation` is "add", "min" or "umin". */
kb_value ptx_reduce_lanes(kb *k, const char *operation, kb_value value);
/* True in one lane of the warp, the same one each time. */
kb_value ptx_elect(kb *k);
void ptx_sync_warp(kb *k);
void ptx_barrier(kb *k, kb_value id, int threads);
void ptx_barrier_arrive(kb *k, kb_value id, int threads);
/* All threads of the cluster. It orders nothing but the barriers that ptx_mbarrier_init_fence published. */
void ptx_sync_cluster(kb *k);
void ptx_set_register_count(kb *k, int registers, bool grows);
/* Lets the next kernel start early, and waits until the one before has finished. */
void ptx_follow_previous_grid(kb *k);

/* Arithmetic */

/* A one-operand f32 instruction such as "ex2.approx.f32". */
kb_value ptx_approximate(kb *k, const char *instruction, kb_value x);
/* a - b in f32, which is never contracted with a product before it. */
kb_value ptx_subtract_rounded(kb *k, kb_value a, kb_value b);
/* Within two units in the last place, over the whole range. */
kb_value ptx_divide_full(kb *k, kb_value a, kb_value b);
/* Of a signed integer, by an i32 that may be its width or more. Given a shift under a range check, LLVM 22 would use
 * this instruction and drop the check, although it reads only the low half of a 64-bit count. */
kb_value ptx_shift(kb *k, kb_value a, kb_value bits, bool is_left);
/* Two f32 values as one "f16x2", "bf16x2", "e4m3x2" or "e5m2x2", in the low end of 32 bits. FP8 saturates. */
kb_value ptx_narrow_pair(kb *k, const char *type, kb_value low, kb_value high);
/* Two such pairs of FP8 as one word, which ptxas then joins at no cost. */
kb_value ptx_narrow_four(kb *k, const char *type, const kb_value values[4]);
/* An "e4m3x2" in the low end of 32 bits, as an f16x2. */
kb_value ptx_widen_e4m3_pair(kb *k, kb_value pair);
/* a * b + c on each half of an "f16x2" or "bf16x2", rounded once. */
kb_value ptx_fma_pairs(kb *k, const char *type, kb_value a, kb_value b, kb_value c);
/* (word & mask) ^ flips, which ptxas would otherwise make two instructions. */
kb_value ptx_mask_and_flip(kb *k, kb_value word, kb_value mask, kb_value flips);
/* Each of the four nibbles of `selector` picks one of the eight bytes. */
kb_value ptx_permute_bytes(kb *k, kb_value low, kb_value high, int selector);
kb_value ptx_count_bits(kb *k, kb_value word);
/* The upper half of the product of two unsigned 64-bit integers. */
kb_value ptx_multiply_high(kb *k, kb_value a, kb_value b);
/* The bits of an f32, rounded to the nearest TF32. */
kb_value ptx_round_tf32(kb *k, kb_value bits);
/* One half of an f16x2, as f32. */
kb_value ptx_widen_f16(kb *k, kb_value pair, int half);

/* Memory. Accesses move 1, 2, 4, 8 or 16 aligned bytes, in 32-bit words; a skipped load gives zeros. */

typedef enum { PTX_GLOBAL, PTX_SHARED, PTX_CLUSTER } ptx_space;

typedef struct {
    ptx_space space;
    kb_value base;
    int64_t offset;
    bool is_passing; /* what a load or store moves here should be the first to leave the caches */
} ptx_address;

static inline ptx_address ptx_shared(kb_value base, int64_t offset) { return (ptx_address){PTX_SHARED, base, offset}; }
static inline int ptx_word_count(int bytes) { return (bytes + 3) / 4; }

void ptx_load(kb *k, ptx_address from, int bytes, kb_value guard, kb_value *words);
void ptx_store(kb *k, ptx_address to, int bytes, kb_value guard, const kb_value *words);
/* `operation` is "add" or "max". */
void ptx_atomic(kb *k, const char *operation, ptx_address to, kb_value guard, kb_value value);
/* Adds two or four f32 values to an aligned vector in global memory, each atomically. From sm_90. */
void ptx_atomic_add_vector(kb *k, ptx_address to, kb_value guard, const kb_value *values, int count);
/* Adds one to an i32 atomically. In shared memory, lanes that name the same counter do not wait for each other. */
void ptx_tally(kb *k, ptx_address counter);
/* Adds one to an i32 atomically, and returns what it held. */
kb_value ptx_count_up(kb *k, ptx_address counter);
/* The same shared address in another block of the cluster. */
ptx_address ptx_in_block(kb *k, ptx_address address, kb_value rank);
/* Four 8x8 matrices of 16-bit elements; each lane gives the address of one row. */
void ptx_load_matrices(kb *k, ptx_address row, bool transposes, kb_value words[4]);
void ptx_store_matrices(kb *k, ptx_address row, bool transposes, const kb_value words[4]);

/* Asynchronous copies. cp.async reads `source_bytes` and fills the rest of `bytes` with zeros. */

void ptx_copy_async(kb *k, ptx_address to, ptx_address from, int bytes, kb_value source_bytes);
/* Writes a register to another block of the cluster, and counts its bytes at a barrier of that block. */
void ptx_store_async(kb *k, ptx_address to, ptx_address barrier, kb_value guard, kb_value value);
void ptx_copy_commit(kb *k);
void ptx_copy_wait(kb *k, int pending_groups);
/* Arrives at the barrier once this thread's earlier copies have landed. */
void ptx_copy_arrive(kb *k, kb_value barrier);

/* Where a copy starts in a tensor map. An im2col copy also names a tap, by 16-bit offsets. */
typedef struct {
    int rank;
    kb_value coordinates[5];
    int tap_count;
    kb_value taps[3];
    bool is_read_once; /* so it should be the first to leave L2 */
} ptx_box;

/* `blocks` is a 16-bit mask of the cluster's blocks that receive the box, or empty for this one alone. */
void ptx_tma_load(kb *k, kb_value to, kb_value map, const ptx_box *box, kb_value barrier, kb_value blocks);
/* Brings a box into L2. */
void ptx_tma_prefetch(kb *k, kb_value map, const ptx_box *box);
void ptx_tma_store(kb *k, kb_value map, const ptx_box *box, kb_value from);
/* The same, but adds each element to the one that is there, atomically. */
void ptx_tma_add(kb *k, kb_value map, const ptx_box *box, kb_value from);
void ptx_tma_commit(kb *k);
/* Waits until all but the latest groups of stores have read their shared memory. */
void ptx_tma_wait_read(kb *k, int pending_groups);
void ptx_prefetch_map(kb *k, kb_value map);
/* Orders ordinary accesses to shared memory before those of TMA and wgmma. */
void ptx_fence_proxy(kb *k);

/* Barriers in shared memory */

enum { PTX_MBARRIER_BYTES = 8 };

void ptx_mbarrier_init(kb *k, kb_value barrier, int arrivals);
void ptx_mbarrier_init_fence(kb *k);
void ptx_mbarrier_arrive(kb *k, ptx_address barrier, kb_value guard);
void ptx_mbarrier_arrive_expecting(kb *k, kb_value barrier, int bytes);
/* Returns once the phase of that parity is over. */
void ptx_mbarrier_wait(kb *k, kb_value barrier, kb_value parity);

/* Tensor cores */

/* An instruction's types as PTX spells them, such as "f32", "bf16", "bf16", and the depth of one step. */
typedef struct {
    const char *accumulator, *a, *b;
    int depth;
    bool can_transpose;
} ptx_mma_kind;

/* c += a * b for a 16x8 block. */
void ptx_mma(kb *k, const ptx_mma_kind *kind, kb_value c[4], const kb_value a[4], const kb_value b[2]);
/* The same for f16 operands, with the sums in two words of f16 pairs. */
void ptx_mma_in_halves(kb *k, kb_value c[2], const kb_value a[4], const kb_value b[2]);

typedef struct {
    kb_value descriptor;
    bool is_transposed;
    const kb_value *fragment; /* four registers, which A may be instead */
} ptx_wgmma_operand;

/* c = a * b, plus c if `accumulates`, for a block of 64 rows and twice `count` columns. */
void ptx_wgmma(kb *k, const ptx_mma_kind *kind, kb_value *c, size_t count, ptx_wgmma_operand a, ptx_wgmma_operand b,
               kb_value accumulates);
/* Registers pass through the fence and the wait, so that LLVM moves no use of them across. */
void ptx_wgmma_fence(kb *k, kb_value *c, size_t count);
void ptx_wgmma_commit(kb *k);
void ptx_wgmma_wait(kb *k, int pending_groups, kb_value *c, size_t count);
/* No instruction: the values are computed before this point among the effects, and used after it. */
void ptx_pin(kb *k, kb_value *values, size_t count);

#endif
