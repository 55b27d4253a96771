/* Kernel families. A family first analyses a body, which is cheap and tells the passes what it would cost, and then
 * emits the launches for it. */
#ifndef FW_LOWER_PTX_FAMILY_FAMILY_H
#define FW_LOWER_PTX_FAMILY_FAMILY_H

#include "lower/backend.h"
#include "lower/ptx/expression/batch.h"

/* What every launch costs, in microseconds, beyond its work. */
#define FW_LAUNCH_MICROSECONDS 2.0
/* Of all the threads of one multiprocessor. */
#define FW_INSTRUCTIONS_PER_MICROSECOND 180e3

/* One body on its way through a family. */
typedef struct {
    fw_arena *arena;
    fw_job *job;
    fw_graph *body; /* the unit's, or a copy whose named sizes have narrower ranges or larger multiples */
    fw_unit *unit;  /* NULL while the passes are only asking */
    const struct fw_family *family; /* its analysis may hand the body to another */
    fw_node chief;                  /* the node that picked the family, if any */
    fw_sizes *sizes;                /* extends the body's pool with the kernels' variables */
    const fw_target *target;
    bool is_strict;
    const char *variant; /* what tells its launches from those of the unit's other variants, if it has any */
    double microseconds;
    void *analysis;
} fw_task;

typedef struct fw_family {
    fw_op op; /* a body with this op belongs to the family; matmul stands for every product */
    /* Sets `microseconds` and `analysis`, or refuses with FW_UNSUPPORTED. */
    fw_status (*analyse)(fw_task *task);
    fw_status (*emit)(fw_task *task);
    /* The time of the analysed kernel once the typical sizes have changed, which is what variants are chosen by. If it
     * is NULL, the kernel is taken to be as good as one made for those sizes. */
    double (*predict)(fw_task *task);
} fw_family;

extern const fw_family fw_sweep_family, fw_matmul_family, fw_scan_family, fw_top_k_family, fw_scatter_family,
    fw_segment_family, fw_attention_family, fw_attention_backward_family;

/* Makes a task for the sizes that are typical at the moment, and has its family analyse it. */
FW_MUST_USE fw_status fw_analyse_body(fw_arena *arena, fw_job *job, fw_graph *body, fw_unit *unit, fw_task *task);

/* fw_choose_knob, which leaves the heuristic's value while the passes are only asking. */
FW_MUST_USE fw_status fw_task_knob(fw_task *task, const fw_knob *knob, int *value);
/* The same, unless there is an obstacle, which the error for a pin then gives. */
FW_MUST_USE fw_status fw_task_knob_unless(fw_task *task, const char *obstacle, const fw_knob *knob, int *value);
/* fw_withhold_knobs, which does nothing while the passes are only asking. */
void fw_task_withhold(const fw_task *task, const char *pattern, const char *obstacle);
/* What ends the names of launches that have that suffix, which may be NULL. */
const char *fw_task_suffix(const fw_task *task, const char *suffix);
/* The set's refusal as a status. */
FW_MUST_USE fw_status fw_refusal_of(const fw_expressions *set);
/* Refuses unless the body's outputs are the chief's own results. */
FW_MUST_USE fw_status fw_expect_no_epilogue(const fw_task *task);
/* The value that heuristics plan for, of a size in the task's pool. */
int64_t fw_planned(const fw_task *task, fw_dim dim);
/* The time to move the body's inputs and outputs once. */
double fw_transfer_microseconds(const fw_task *task);
fw_buffer fw_task_scratch(fw_task *task, fw_dim bytes);
void fw_task_clear(fw_task *task, fw_buffer buffer, fw_dim bytes, const char *suffix);

/* Finds where the set's inputs, outputs and tables lie, which is known only once the unit is being lowered. */
void fw_look_up_buffers(fw_task *task, const fw_expressions *set);
/* Starts a kernel that evaluates the set, and looks up its buffers. */
fw_kernel *fw_task_kernel(fw_task *task, const fw_expressions *set, int threads, fw_dim blocks);
/* Ends the kernel, and adds its launch. */
FW_MUST_USE fw_status fw_task_launch(fw_task *task, fw_kernel *kernel, const char *suffix);

#endif
