/* What a call says about the engines that may run it, and the names by which users know cuDNN's notes and knobs. */
#ifndef FW_RUNTIME_CUDNN_CHOICE_H
#define FW_RUNTIME_CUDNN_CHOICE_H

#include "base/arena.h"
#include "runtime/cudnn/faults.h"

/* A bit for each of cuDNN's numerical notes, and from FW_CUDNN_FIRST_BEHAVIOR on for each of its behaviour notes. */
typedef uint64_t fw_cudnn_notes;

enum { FW_CUDNN_FIRST_BEHAVIOR = 32, FW_CUDNN_NOTE_BITS = 64, FW_CUDNN_KNOB_TYPES = 64 };

#define FW_CUDNN_NUMERICAL(name) ((fw_cudnn_notes)1 << CUDNN_NUMERICAL_NOTE_##name)
#define FW_CUDNN_BEHAVIOR(name) ((fw_cudnn_notes)1 << (FW_CUDNN_FIRST_BEHAVIOR + CUDNN_BEHAVIOR_NOTE_##name))

static inline bool fw_cudnn_has_bit(uint64_t set, int bit) { return set >> bit & 1; }

enum { FW_CUDNN_NO_LIMIT = -1 };

/* An engine, numbered as cuDNN does within a family of graphs, and values for some of its knobs. */
typedef struct {
    int64_t engine;
    uint64_t knobs; /* a bit for each type that has a value */
    int64_t values[FW_CUDNN_KNOB_TYPES];
} fw_cudnn_configuration;

static inline void fw_cudnn_set_knob(fw_cudnn_configuration *configuration, int type, int64_t value) {
    configuration->knobs |= (uint64_t)1 << type;
    configuration->values[type] = value;
}

/* Whether `configuration` has the engine and the knobs' values of `pattern`. Any fits FW_CUDNN_ANY_ENGINE. */
bool fw_cudnn_fits(const fw_cudnn_configuration *configuration, const fw_cudnn_configuration *pattern);

static inline bool fw_cudnn_are_equal(const fw_cudnn_configuration *a, const fw_cudnn_configuration *b) {
    return a->engine == b->engine && a->knobs == b->knobs && fw_cudnn_fits(a, b);
}

/* Which of cuDNN's heuristics are asked. The fallback always is, last. The numbers are stored in plan files. */
typedef enum {
    FW_CUDNN_ASK_A,
    FW_CUDNN_ASK_B,
    FW_CUDNN_ASK_FALLBACK,
    FW_CUDNN_ASK_ALL,
} fw_cudnn_heuristics;

typedef struct {
    fw_cudnn_heuristics heuristics;
    fw_cudnn_notes avoided, required;
    int64_t most_workspace, most_shared; /* in bytes */
    fw_cudnn_configuration stored;       /* tried before what the heuristics offer */
    fw_cudnn_configuration pinned;       /* the part of `stored` that no other configuration may depart from */
    bool caches_kernels;                 /* so that one compiled kernel serves many sizes */
    fw_cudnn_faults faults;              /* those that the call is exposed to */
} fw_cudnn_choice;

/* Heuristic A, and every engine. */
fw_cudnn_choice fw_cudnn_free_choice(void);

/* cuDNN's names in lower case. What a later cuDNN has added is "note_12" or "knob_44". */
const char *fw_cudnn_note_name(fw_arena *arena, int bit);
const char *fw_cudnn_knob_name(fw_arena *arena, int type);
/* With spaces between. */
const char *fw_cudnn_notes_text(fw_arena *arena, fw_cudnn_notes notes);
/* "engine=7,kernel_cfg=21", which is the setting that pins it, with `prefix` before each name. */
const char *fw_cudnn_configuration_text(fw_arena *arena, const fw_cudnn_configuration *configuration,
                                        const char *prefix);

#endif
