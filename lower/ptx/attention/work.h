/* A piece of work is some rows of some heads, with the tiles of keys that they see, or a share of those.
 * Here and in the files that build on this one, rows are the own side's and keys the walked side's. */
#ifndef FW_LOWER_PTX_ATTENTION_WORK_H
#define FW_LOWER_PTX_ATTENTION_WORK_H

#include "lower/ptx/attention/shape.h"
#include "lower/ptx/matmul/groups.h"

/* What a mask leaves of each tile. survey.h fills it in. */
typedef struct {
    fw_dim batches, head_groups; /* 1 where nothing depends on that axis */
    fw_dim rows;                 /* of the tables: one for each row of tiles of those */
    fw_global counts, entries;   /* the tiles that each row must walk */
    fw_global seen;              /* a bit for each key, set if any row of its tile sees it */
} fw_survey;

/* An entry is its tile's number, above these bits. */
enum { FW_HAS_HIDDEN_SCORES = 1, FW_HAS_UNSEEN_KEYS = 2, FW_ENTRY_FLAGS = 4 };

/* What all the launches of one attention share. */
typedef struct {
    fw_task *task;
    const fw_attention *a;
    const fw_flash_shape *shape;
    fw_flash_grid grid;
    fw_group_table sequences[2]; /* if packed: the tiles of the queries, and the spans of the keys */
    fw_survey survey;
    fw_global partial_sums[2], partial_statistics[2]; /* of each result, if the keys may be split */
    fw_buffer weights;                                /* of a wide kernel */
    fw_global bias_gradient;                          /* in f32, row-major */
    fw_global dq_sums;                                /* in f32, as dq.c lays them out */
    bool has_queue;
    fw_buffer counter; /* of the queue */
} fw_flash;

/* A bound on the pieces of work. The keys are split by the sizes only while there are few. */
int64_t fw_most_pieces(const fw_flash *f);

typedef struct {
    fw_dim batch, head; /* the sequence, and the first of the packed heads */
    fw_dim result_head;
    fw_dim split, splits, part, survey_row;
    fw_dim first_row;         /* of the cluster, counted within the sequence as the following are */
    fw_dim own_row;           /* of this block */
    fw_dim room;              /* the rows of o that the sequence owns */
    fw_dim lengths[2];        /* the live rows and keys */
    fw_dim starts[2];         /* of the sequence, in packed tensors */
    fw_dim first_tile, tiles; /* that the band leaves */
    fw_dim first_step, steps; /* among those tiles, or among the survey's entries */
} fw_flash_work;

/* The work for a row of tiles, before any survey or split. */
fw_flash_work fw_work_of_rows(fw_kernel *kernel, const fw_flash *f, fw_dim batch, fw_dim head_group, fw_dim row_tile);
fw_flash_work fw_locate_flash_work(fw_kernel *kernel, const fw_flash *f, fw_dim number, fw_dim splits);

/* Where a result's head sums over several query heads, each of those has steps of its own. */
fw_flash_work fw_work_of_member(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, kb_value member);

/* Whether a key is live, and lies neither before the band of one row nor after that of another. */
fw_dim fw_is_in_band(const fw_flash *f, const fw_flash_work *work, fw_dim key, fw_dim early_row, fw_dim late_row);

typedef struct {
    fw_dim tile;
    fw_dim hides_scores;  /* some are hidden from a live row */
    fw_dim has_dead_keys; /* which no row sees, and whose values may be anything */
    fw_dim number;
} fw_flash_step;

fw_flash_step fw_step_of(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, fw_dim number);
/* Whether a key of that tile is one of those. */
kb_value fw_is_dead_key(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, fw_dim tile, fw_dim key);
/* Whether any row from `first` to `last` is padding, or has no key in its band. */
fw_dim fw_has_dead_rows(const fw_flash *f, const fw_flash_work *work, fw_dim first, fw_dim last);

/* The same value as a variable, which keeps what is built on it short. It must not be negative. */
fw_dim fw_settle_index(fw_kernel *kernel, fw_dim index);
/* Of one i32. */
kb_value fw_load_word(fw_kernel *kernel, const fw_global *array, fw_dim offset, fw_dim guard);

#endif
