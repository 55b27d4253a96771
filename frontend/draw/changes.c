/* What a pass changed. Fusing and inlining copy nodes, so handles cannot tell: nodes are paired by what they are. */
#include "frontend/draw/drawing.h"

#include <string.h>

/* Hashes, by position. Equal `origins` are the same op at the same place; equal `states` also agree in their
 * attributes, results and where their operands come from. */
typedef struct {
    uint64_t *origins, *states, *boxes;
} fingerprints;

static uint64_t mix(uint64_t a, uint64_t b) { return fw_hash((const uint64_t[]){a, b}, 2 * sizeof a); }
static uint64_t mix_text(uint64_t hash, const char *text) { return mix(hash, text ? fw_hash(text, strlen(text)) : 0); }

static fingerprints take_fingerprints(fw_arena *scratch, const fw_picture *picture) {
    fingerprints f = {FW_NEW(scratch, uint64_t, picture->nodes.count), FW_NEW(scratch, uint64_t, picture->nodes.count),
                      FW_NEW(scratch, uint64_t, picture->boxes.count)};
    for (size_t i = 0; i < picture->nodes.count; i++) {
        const fw_drawn_node *node = &picture->nodes.items[i];
        f.origins[i] = mix_text(mix_text(node->kind, node->op), node->op && node->place ? node->place : node->label);
        f.states[i] = mix_text(f.origins[i], node->detail);
        for (int box = node->box; box != FW_NO_PART; box = picture->boxes.items[box].parent)
            f.boxes[box] += mix(picture->boxes.items[box].kind, f.origins[i]);
    }
    FW_EACH (tensor, picture->tensors)
        f.states[tensor->node] = mix_text(mix_text(f.states[tensor->node], tensor->type), tensor->strides);
    FW_EACH (edge, picture->edges)
        f.states[edge->reader] = mix(f.states[edge->reader], f.origins[picture->tensors.items[edge->tensor].node]);
    return f;
}

/* One side of a pairing. */
typedef struct {
    const uint64_t *hashes;
    bool *is_paired;
    size_t count;
} side;

/* Pairs off the parts with equal hashes, among those that are not paired yet. */
static void pair_off(fw_arena *scratch, side before, side after) {
    typedef FW_VEC(size_t) positions;
    fw_map waiting = {0};
    for (size_t i = before.count; i-- > 0;) {
        if (before.is_paired[i]) continue;
        positions *equals = fw_map_insert(scratch, &waiting, &before.hashes[i], sizeof(uint64_t), sizeof *equals);
        FW_PUSH(scratch, *equals, i);
    }
    for (size_t i = 0; i < after.count; i++) {
        positions *equals = fw_map_find(&waiting, &after.hashes[i], sizeof(uint64_t));
        if (after.is_paired[i] || !equals || !equals->count) continue;
        after.is_paired[i] = before.is_paired[equals->items[--equals->count]] = true;
    }
}

static side side_of(fw_arena *scratch, const uint64_t *hashes, size_t count) {
    return (side){hashes, FW_NEW(scratch, bool, count), count};
}

void fw_mark_changes(fw_arena *arena, const fw_picture *before, fw_stage *stage) {
    fw_arena *scratch = fw_arena_new(arena);
    const fw_picture *after = &stage->picture;
    fingerprints was = take_fingerprints(scratch, before), is = take_fingerprints(scratch, after);

    side old = side_of(scratch, was.states, before->nodes.count), new = side_of(scratch, is.states, after->nodes.count);
    pair_off(scratch, old, new);
    for (size_t i = 0; i < new.count; i++) after->nodes.items[i].change = new.is_paired[i] ? FW_AS_BEFORE : FW_ALTERED;
    old.hashes = was.origins;
    new.hashes = is.origins;
    pair_off(scratch, old, new);
    for (size_t i = 0; i < new.count; i++)
        if (!new.is_paired[i]) after->nodes.items[i].change = FW_ADDED;
    for (size_t i = 0; i < old.count; i++)
        if (!old.is_paired[i])
            FW_PUSH(arena, stage->removed,
                    (fw_mention){NULL, before->nodes.items[i].label, before->nodes.items[i].place});

    side boxes = side_of(scratch, is.boxes, after->boxes.count);
    pair_off(scratch, side_of(scratch, was.boxes, before->boxes.count), boxes);
    for (size_t i = 0; i < boxes.count; i++)
        if (!boxes.is_paired[i] && after->boxes.items[i].kind != FW_BOX_UNIT) after->boxes.items[i].change = FW_ADDED;
    fw_arena_free(scratch);
}
