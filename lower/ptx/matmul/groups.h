/* The offsets of a grouped matmul or of packed sequences, which only the device knows. A small launch turns them into a
 * table with an entry for each row of tiles, so that a kernel finds any tile's group by one load. */
#ifndef FW_LOWER_PTX_MATMUL_GROUPS_H
#define FW_LOWER_PTX_MATMUL_GROUPS_H

#include "lower/ptx/family/family.h"

typedef struct {
    fw_global entries;
    fw_dim count; /* enough for any offsets; those left over are empty */
    fw_dim groups, length;
    fw_global counter; /* for a queue of the tiles; the launch sets it to zero */
} fw_group_table;

typedef struct {
    fw_dim first, end;  /* the entry starts at `first`, and its group ends before `end` */
    fw_dim is_in_group; /* the rows before the first group and after the last have entries too */
    fw_dim group;
    fw_dim start; /* of the group */
} fw_group_span;

/* Refuses offsets that cannot be computed where they are read. */
FW_MUST_USE fw_status fw_check_offsets(const fw_task *task, fw_tensor offsets);
/* `length` is what the offsets are clamped to. With a `height` of 0 the entries are the groups themselves. */
FW_MUST_USE fw_status fw_tabulate_groups(fw_task *task, fw_tensor offsets, fw_dim length, int height,
                                         const char *suffix, fw_group_table *out);
fw_group_span fw_read_group_span(fw_kernel *kernel, const fw_group_table *table, fw_dim entry);

#endif
