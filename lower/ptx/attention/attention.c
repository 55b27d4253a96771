/* The families of attention and of its gradients. */
#include "base/integer.h"
#include "lower/ptx/attention/launches.h"
#include "lower/ptx/family/sweep.h"

#include <math.h>

enum { MOST_KERNELS = 3, MOST_PART_BYTES = 1 << 30 };

typedef struct {
    int count;
    fw_attention *kernels;
    fw_flash_shape shapes[MOST_KERNELS];
} flash_plan;

/* Of the average sequence. */
static int64_t planned_rows(const fw_task *task, const fw_attention *a) {
    return fw_divide_up(fw_planned(task, fw_own_dims(a)[FW_ROW_AXIS]),
                        a->offsets[FW_OWN].id ? fw_planned_sequences(task, a) : 1);
}

static fw_status read_kernels(fw_task *task, const fw_attention_graph *g, const unsigned *gradients, int count) {
    flash_plan *plan = task->analysis = FW_NEW(task->arena, flash_plan, 1);
    plan->count = count;
    plan->kernels = FW_NEW(task->arena, fw_attention, count);
    for (int i = 0; i < count; i++) FW_TRY(fw_read_attention(task, g, gradients[i], &plan->kernels[i]));
    return fw_check_attention_outputs(task, plan->kernels, count);
}

static fw_status choose_shapes(fw_task *task) {
    flash_plan *plan = task->analysis;
    for (int i = 0; i < plan->count; i++) {
        fw_attention *a = &plan->kernels[i];
        FW_TRY(fw_choose_flash_shape(task, a, planned_rows(task, a), &plan->shapes[i]));
        task->microseconds += plan->shapes[i].microseconds;
    }
    return FW_OK;
}

static fw_knobs knobs_with_only(const fw_task *task, fw_pins *pins) {
    return (fw_knobs){.unit = task->unit->knobs->unit, .pins = pins};
}

/* A pin leaves the unit no other variant for the larger sizes. */
static bool serves_every_size(const fw_task *task, const fw_attention *a) {
    if (!task->unit) return false;
    const fw_knobs users = knobs_with_only(task, task->unit->knobs->pins);
    return fw_has_pinned_flash_knobs(task, &users, a);
}

static bool has_too_many_parts(const fw_task *task, const fw_attention *a) {
    return a->dq && fw_part_bytes(task, a, serves_every_size(task, a) ? fw_size_most : fw_typical) > MOST_PART_BYTES;
}

static double predict(fw_task *task) {
    /* Sizes at which a kernel takes too much workspace must go to another variant, though that is slower. */
    const double deterrent = 16;
    const flash_plan *plan = task->analysis;
    double microseconds = 0;
    for (int i = 0; i < plan->count; i++)
        microseconds +=
            fw_rate_flash_shape(task, &plan->kernels[i], &plan->shapes[i], planned_rows(task, &plan->kernels[i]));
    return has_too_many_parts(task, plan->kernels) ? deterrent * microseconds : microseconds;
}

/* Forward */

static fw_status analyse_forward(fw_task *task) {
    fw_attention_graph g;
    FW_TRY(fw_open_attention(task, &g));
    FW_TRY(read_kernels(task, &g, (unsigned[]){FW_FORWARD}, 1));
    return choose_shapes(task);
}

static fw_status emit_forward(fw_task *task) {
    const flash_plan *plan = task->analysis;
    return fw_emit_attention(task, plan->kernels, plan->shapes, NULL);
}

const fw_family fw_attention_family = {FW_OP_ATTENTION, analyse_forward, emit_forward, predict};

/* Backward */

/* Empty unless it is written. */
static fw_tensor bias_gradient_of(const fw_graph *graph, fw_node node) {
    fw_tensor gradient = fw_gradient_for(graph, node, "bias");
    return fw_tensor_is_output(graph, gradient) ? gradient : FW_NO_TENSOR;
}

/* Whether several blocks add to one element of it. */
static bool shares_bias_gradient(fw_graph *graph, fw_node node) {
    fw_tensor gradient = bias_gradient_of(graph, node);
    const fw_type scores = fw_scores_type(graph, node);
    return gradient.id &&
           fw_element_count(graph, gradient) != fw_size_product(graph->sizes, scores.dims, FW_ATTENTION_RANK);
}

/* One kernel takes dk and dv together if they have the same heads, and its registers hold both or neither. */
static bool joins_dk_and_dv(const fw_task *task, const fw_attention_graph *g) {
    enum { MOST_HELD_FEATURES = 256 };
    const fw_dim *k = fw_type_of(g->graph, fw_node_input(g->graph, g->node, FW_KEYS))->dims;
    const fw_dim *v = fw_type_of(g->graph, fw_node_input(g->graph, g->node, FW_VALUES))->dims;
    int64_t features = fw_size_most(task->sizes, fw_size_add(task->sizes, k[FW_FEATURE_AXIS], v[FW_FEATURE_AXIS]));
    return k[FW_HEAD_AXIS] == v[FW_HEAD_AXIS] &&
           (features <= MOST_HELD_FEATURES || features > (int64_t)2 * MOST_HELD_FEATURES);
}

static const fw_knob atomics_knob = {"atomics", "Whether the kernel for dk and dv also adds up dq, by atomics.", 0, 1,
                                     1};

/* NULL if there is none. Under a mask the kernel could not tell which of its keys are dead. */
static const char *find_obstacle_to_atomics(const fw_task *task, const fw_attention *dk) {
    if (task->job->options.flags & FW_DETERMINISTIC) return "`deterministic` rules it out";
    if (dk->engine != FW_MMA_WARPGROUP || fw_dtype_bits(dk->weights.type) != 16)
        return "it needs wgmma and 16-bit inputs";
    return dk->mask || bias_gradient_of(task->body, task->chief).id ? "it takes no mask and gives no dbias" : NULL;
}

/* What those pins ask for, or -1. One on the kernel for dq asks for that kernel. */
static int pinned_atomics(const fw_task *task, const fw_knobs *knobs, const fw_attention *dq) {
    int pinned = fw_pinned_value(knobs, &atomics_knob);
    return pinned < 0 && fw_has_pinned_flash_knobs(task, knobs, dq) ? 0 : pinned;
}

/* A setting that was tuned for one form does not fit the other. */
static void drop_overruled_tuning(const fw_task *task, const fw_attention *dq) {
    fw_knobs *knobs = task->unit->knobs;
    const fw_knobs users = knobs_with_only(task, knobs->pins), tuned = knobs_with_only(task, &knobs->tuned);
    int by_user = pinned_atomics(task, &users, dq);
    int by_tuning = pinned_atomics(task, &tuned, dq);
    if (by_user >= 0 && by_tuning >= 0 && by_user != by_tuning) knobs->tuned = (fw_pins){0};
}

static fw_status rate(fw_task *task, fw_attention *a, double *microseconds) {
    return fw_rate_flash_kernel(task, a, planned_rows(task, a), microseconds);
}

/* Decides whether the second of two kernels takes over the first's work. */
static fw_status choose_atomics(fw_task *task) {
    flash_plan *plan = task->analysis;
    fw_attention *dq = &plan->kernels[0];
    fw_attention *dk = &plan->kernels[1];
    const char *obstacle = find_obstacle_to_atomics(task, dk);
    if (obstacle) {
        fw_task_withhold(task, atomics_knob.name, obstacle);
        return FW_OK;
    }
    if (task->unit) drop_overruled_tuning(task, dq);
    double apart[2];
    double together = 0;
    FW_TRY(rate(task, dq, &apart[0]));
    FW_TRY(rate(task, dk, &apart[1]));
    dk->dq = dq->results;
    FW_TRY(rate(task, dk, &together));
    bool is_offered = together < INFINITY && !has_too_many_parts(task, dk);
    int atomics = is_offered && together < apart[0] + apart[1];
    if (task->unit && pinned_atomics(task, task->unit->knobs, dq) == 0) atomics = false;
    FW_TRY(fw_task_knob(task, &atomics_knob, &atomics));
    if (task->unit && is_offered) fw_suggest_knobs(task->unit->knobs, "%s=%d", atomics_knob.name, !atomics);
    if (atomics) {
        *plan = (flash_plan){1, dk};
        fw_task_withhold(task, "dq_*", "atomics=1 leaves no kernel for dq");
    } else {
        dk->dq = NULL;
    }
    return FW_OK;
}

static fw_status analyse_backward(fw_task *task) {
    bool is_shared = shares_bias_gradient(task->body, task->chief);
    if (is_shared && task->job->options.flags & FW_DETERMINISTIC)
        return FW_FAIL(FW_UNSUPPORTED,
                       "the kernel would add up the gradient of a bias that broadcasts in no fixed order");
    fw_tensor bias_gradient = bias_gradient_of(task->body, task->chief);
    if (bias_gradient.id && fw_dtype_bits(fw_tensor_type(task->body, bias_gradient)) < 8)
        return FW_FAIL(FW_UNSUPPORTED, "the attention kernel cannot write a four-bit gradient");
    fw_attention_graph g;
    FW_TRY(fw_open_attention(task, &g));
    if (joins_dk_and_dv(task, &g)) {
        FW_TRY(read_kernels(task, &g, (unsigned[]){FW_DQ, FW_DK | FW_DV}, 2));
        FW_TRY(choose_atomics(task));
    } else {
        FW_TRY(read_kernels(task, &g, (unsigned[]){FW_DQ, FW_DK, FW_DV}, 3));
        fw_task_withhold(task, atomics_knob.name, "it needs one kernel for dk and dv, which these heads do not allow");
    }
    return choose_shapes(task);
}

/* The kernel for dq adds into f32 zeros. Returns the set that then writes those out. */
static fw_expressions *start_bias_gradient(fw_task *task, fw_tensor gradient, fw_global *sums) {
    const fw_type *type = fw_type_of(task->body, gradient);
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, task->body);
    const fw_subscript index = fw_add_axes_of(set, type);
    fw_dim strides[FW_MAX_RANK];
    fw_row_major_strides(task->sizes, type, strides);
    fw_dim count = fw_size_product(task->sizes, type->dims, (size_t)type->rank);
    fw_dim bytes = fw_size_mul(task->sizes, count, sizeof(float));
    fw_source *source = fw_scratch_source(set, fw_task_scratch(task, bytes), FW_F32, count);
    *sums = source->array;
    fw_task_clear(task, sums->buffer, bytes, "clear_dbias");
    fw_add_store(set, gradient, &index,
                 fw_intern_expr(set, (fw_expr){FW_EXPR_LOAD, FW_F32, .source = source,
                                               .index = fw_offset_of(set, strides, &index, type->rank), .guard = 1}));
    fw_finish_expressions(set, NULL, true);
    return set;
}

static fw_status emit_backward(fw_task *task) {
    const flash_plan *plan = task->analysis;
    fw_tensor gradient = bias_gradient_of(task->body, task->chief);
    if (plan->kernels->dq || shares_bias_gradient(task->body, task->chief)) task->job->plan.is_repeatable = false;
    fw_global sums;
    fw_expressions *bias = gradient.id ? start_bias_gradient(task, gradient, &sums) : NULL;
    fw_text methods = {.arena = task->job->arena};
    fw_text_add(&methods, "flash attention backward");
    for (int i = 0; i < plan->count; i++) {
        fw_task labelled = *task;
        labelled.variant = fw_task_suffix(task, fw_kernel_label(&plan->kernels[i]));
        FW_TRY(fw_emit_attention(&labelled, &plan->kernels[i], &plan->shapes[i], bias && i == 0 ? &sums : NULL));
        fw_text_printf(&methods, "%s %s", i ? ". Then" : ":", task->unit->method);
    }
    if (bias) FW_TRY(fw_run_sweep(task, bias, 0, "dbias"));
    task->unit->method = fw_text_string(&methods);
    return FW_OK;
}

const fw_family fw_attention_backward_family = {FW_OP_ATTENTION_BACKWARD, analyse_backward, emit_backward, predict};
