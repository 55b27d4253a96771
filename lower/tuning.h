/* The tuning file: each unit's best setting, and each graph's time on each backend. docs/tuning.md has the format. */
#ifndef FW_LOWER_TUNING_H
#define FW_LOWER_TUNING_H

#include "base/text.h"

#include <fusewright/types.h>

typedef struct fw_tuning fw_tuning;

/* What an entry says about itself, for people. */
typedef struct {
    const char *name, *device;
    fw_size_values sizes;
} fw_tuning_label;

fw_tuning *fw_tuning_new(fw_arena *arena);
FW_MUST_USE fw_status fw_tuning_parse(fw_arena *arena, fw_bytes text, fw_tuning **out);
fw_bytes fw_tuning_print(fw_arena *arena, const fw_tuning *tuning);
/* Under equal keys the newer entries win. */
void fw_tuning_add(fw_tuning *tuning, const fw_tuning *newer);
FW_MUST_USE fw_status fw_tuning_read(fw_arena *arena, const char *path, fw_tuning **out);
/* Adds the entries to those in the file, which need not exist; under equal keys ours win. Processes may share a file.
 * A file that is not a tuning file is left alone. */
FW_MUST_USE fw_status fw_tuning_merge_into(fw_arena *scratch, const fw_tuning *tuning, const char *path);
/* Finds out, before time is spent on tuning, whether that would fail. */
FW_MUST_USE fw_status fw_tuning_check_destination(fw_arena *scratch, const char *path);

void fw_tuning_set_unit(fw_tuning *tuning, const char *key, fw_tuning_label label, const char *setting,
                        double microseconds);
void fw_tuning_set_time(fw_tuning *tuning, const char *graph_key, fw_tuning_label label, const char *backend,
                        double microseconds);

/* NULL if there is none. `tuning` may be NULL, here and in the count. */
const char *fw_tuning_setting(const fw_tuning *tuning, const char *unit_key);
size_t fw_tuning_unit_count(const fw_tuning *tuning);
/* 0 if it was not measured. */
double fw_tuning_time(const fw_tuning *tuning, const char *graph_key, const char *backend);

#endif
