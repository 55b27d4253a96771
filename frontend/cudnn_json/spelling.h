/* How cudnn-frontend's JSON spells element types, pointwise modes, reduction modes and floats, in both directions. */
#ifndef FW_FRONTEND_CUDNN_JSON_SPELLING_H
#define FW_FRONTEND_CUDNN_JSON_SPELLING_H

#include "base/arena.h"

#include <fusewright/graph.h>

/* A word of the frontend's, and the fw_dtype or fw_op that it means. */
typedef struct {
    const char *word;
    int meaning;
} fw_spelling;

/* Each table ends with a NULL word. A meaning of 0 marks a word that has no counterpart in the IR. */
extern const fw_spelling fw_type_spellings[];
/* IDENTITY is `cast` and GEN_INDEX is `iota`. BINARY_SELECT is `select`, but has its condition last. */
extern const fw_spelling fw_pointwise_spellings[];
extern const fw_spelling fw_reduction_spellings[];

/* NULL if the table lacks the word. */
const fw_spelling *fw_find_spelling(const fw_spelling *table, const char *word);
/* NULL if the frontend has no word for it. */
const char *fw_spell(const fw_spelling *table, int meaning);

/* A real attribute of a pointwise op, and the node's key for it. The frontend's defaults are the op's. */
typedef struct {
    const char *key, *attribute;
    fw_op forward, backward;
} fw_pointwise_parameter;

/* Ends with a NULL key. */
extern const fw_pointwise_parameter fw_pointwise_parameters[];

/* A float is written as the eight hex digits of its bits. */
const char *fw_spell_float(fw_arena *arena, float value);
bool fw_read_spelt_float(const char *text, float *value);

/* The slope that `alibi_mask` stands for, which no key gives. */
float fw_alibi_slope(int64_t head, int64_t heads);

#endif
