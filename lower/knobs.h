/* The choices that a backend leaves open for one unit. A setting is text such as "tile_n=128,stages=4". */
#ifndef FW_LOWER_KNOBS_H
#define FW_LOWER_KNOBS_H

#include "base/vec.h"

#include <fusewright/backend.h>

typedef struct {
    const fw_knob *knob;
    int value;
    bool is_pinned;
} fw_knob_value;

typedef struct {
    const char *unit; /* NULL for all */
    const char *name;
    int value;
    const char *word; /* in place of `value`, or NULL */
    bool is_used;
    const char *obstacle; /* why some unit has no such knob, or NULL */
} fw_pin;

typedef FW_VEC(fw_pin) fw_pins;

typedef struct {
    fw_arena *arena;
    const char *unit;
    fw_pins *pins; /* the user's, shared by all units; they win over `tuned` */
    fw_pins tuned;
    FW_VEC(fw_knob_value) values;
    FW_VEC(const char *) candidates; /* settings for the tuner to measure, most promising first */
} fw_knobs;

/* Appends the pins of a setting, which may be NULL. */
FW_MUST_USE fw_status fw_parse_pins(fw_arena *arena, const char *setting, fw_pins *pins);

/* Declares a knob. `*value` holds the heuristic's choice, and is replaced if the knob is pinned or tuned. */
FW_MUST_USE fw_status fw_choose_knob(fw_knobs *knobs, const fw_knob *knob, int *value);
/* Notes why the unit has no knob that matches, as "dq_*", for the error that a pin gets if no unit has. */
void fw_withhold_knobs(const fw_knobs *knobs, const char *pattern, const char *obstacle);
/* The value that a knob is pinned or tuned to, or -1. This declares nothing. */
int fw_pinned_value(const fw_knobs *knobs, const fw_knob *knob);

typedef enum { FW_FROM_HEURISTIC, FW_FROM_TUNING, FW_FROM_PIN } fw_knob_source;

/* Where a knob of that name takes its value from. This declares nothing. */
fw_knob_source fw_knob_source_of(const fw_knobs *knobs, const char *name);
/* A setting that turns out not to fit makes lowering fail with FW_INVALID, and the tuner passes over it. */
FW_PRINTF(2, 3) void fw_suggest_knobs(fw_knobs *knobs, const char *format, ...);
/* "stages=4" */
const char *fw_knob_value_text(fw_arena *arena, const fw_knob_value *value);
/* "a, b, c" for a knob that has words. */
const char *fw_knob_words_text(fw_arena *arena, const fw_knob *knob);
/* The declared knobs' values. */
const char *fw_knob_setting(fw_arena *arena, const fw_knobs *knobs);
/* Those that are pinned or tuned; NULL if none is. */
const char *fw_pinned_setting(fw_arena *arena, const fw_knobs *knobs);

#endif
