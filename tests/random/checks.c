#include "tests/random/checks.h"

#include "base/owned.h"
#include "base/random.h"
#include "ir/attention.h"
#include "lower/compile.h"
#include "lower/verify/seed.h"
#include "lower/verify/sizes.h"
#include "runtime/device.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

size_t check_count(void) {
    size_t passes = 0;
    while (fw_pass_at(passes)) passes++;
    return passes + 2;
}

const char *check_name(fw_arena *arena, size_t check) {
    if (!check) return "sampling";
    return fw_pass_at(check - 1) ? fw_format(arena, "the pass %s", fw_pass_at(check - 1)->name) : "the backend";
}

static fw_array some_part(fw_arena *arena, fw_random *random, fw_array part) {
    for (int axis = 0; axis < part.rank; axis++) {
        FW_VEC(int64_t) positions = {0};
        for (int64_t i = fw_random_below(random, 2); i < part.dims[axis];
             i += 1 + fw_random_below(random, part.dims[axis]))
            FW_PUSH(arena, positions, i);
        if (positions.count && fw_random_below(random, 4))
            fw_select_positions(&part, axis, positions.items, (int64_t)positions.count);
    }
    return part;
}

static bool are_equal(fw_dtype type, fw_scalar a, fw_scalar b) {
    return fw_is_float(type) ? a.real == b.real || (isnan(a.real) && isnan(b.real)) : a.integer == b.integer;
}

static fw_status check_sampling(fw_arena *arena, const recipe *test, const fw_graph *graph) {
    fw_schedule *schedule = NULL;
    FW_TRY(fw_schedule_at(arena, graph, recipe_sizes(arena, test, graph, 0), &schedule));
    fw_seeder seeder = {{test->seed}, .adds_stray_indices = true};
    const fw_stored *inputs = fw_seed_inputs(arena, &seeder, graph, schedule);
    fw_demand everything = fw_find_demand(arena, schedule, NULL);
    const fw_array *wholes = fw_evaluate_demand(arena, &everything, inputs, 0);
    fw_array *wanted = FW_NEW(arena, fw_array, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!i || fw_random_below(&seeder.random, 2))
            wanted[i] = some_part(arena, &seeder.random, everything.wanted[i]);
    fw_demand sample = fw_find_demand(arena, schedule, wanted);
    const fw_array *parts = fw_evaluate_demand(arena, &sample, inputs, 0);
    for (size_t i = 0; i < graph->outputs.count; i++)
        FW_EACH_INDEX (at, &wanted[i])
            if (!are_equal(wanted[i].type, parts[i].values[at.offset],
                           wholes[i].values[fw_whole_offset(&wanted[i], at.index)]))
                return FW_FAIL(FW_MISMATCH, "a sample of %s differs from the whole",
                               fw_tensor_name(graph, graph->outputs.items[i]));
    return FW_OK;
}

/* Verifies the plan on the device, or without one the rewritten graph, at each set of sizes. */
static fw_status verify_runs(fw_arena *arena, const recipe *test, const fw_graph *graph, const fw_graph *rewritten,
                             const fw_plan *plan, fw_device *device) {
    for (int run = 0; run < RUN_COUNT; run++) {
        fw_verify_options options = {sizeof options, recipe_sizes(arena, test, graph, run), test->seed,
                                     test->verify_flags};
        if (run && !options.sizes.count) break;
        fw_text sizes = {.arena = arena};
        FW_EACH (size, options.sizes) fw_text_printf(&sizes, " %s=%" PRId64, size->name, size->value);
        fw_status status =
            plan ? fw_verify(graph, plan, device, &options, NULL) : fw_verify_rewrite(graph, rewritten, &options, NULL);
        FW_TRY(sizes.size ? fw_status_within(status, (fw_location){0}, "at%s", sizes.data) : status);
    }
    return FW_OK;
}

static fw_status print_graph(fw_arena *arena, const fw_graph *graph, char **text) {
    FW_TRY(fw_graph_print(graph, text));
    fw_arena_defer(arena, fw_free, *text);
    return FW_OK;
}

static fw_status check_pass(fw_arena *arena, const recipe *test, const fw_graph *graph, const char *pass) {
    fw_graph *rewritten = NULL;
    char *before = NULL;
    char *after = NULL;
    FW_TRY(recipe_graph(arena, test, &rewritten));
    FW_TRY(fw_run_passes(rewritten, &(fw_compile_options){sizeof(fw_compile_options), "ptx", test->target,
                                                          test->compile_flags | FW_CHECK_PASSES, .passes = pass}));
    FW_TRY(print_graph(arena, graph, &before));
    FW_TRY(print_graph(arena, rewritten, &after));
    return strcmp(before, after) ? verify_runs(arena, test, graph, rewritten, NULL, NULL) : FW_OK;
}

static fw_status open_device(fw_arena *arena, const recipe *test, const char *name, fw_device **out) {
    static fw_device *gpu; /* opening one takes longer than checking a graph */
    if (!strncmp(name, "cuda", strlen("cuda"))) {
        if (!gpu) FW_TRY(fw_device_open(name, &gpu));
        *out = gpu;
        return FW_OK;
    }
    if (!strcmp(name, "emulator"))
        name = fw_format(arena, "emulator,target=%s,seed=%" PRIu64, test->target, test->seed);
    FW_TRY(fw_device_open(name, out));
    fw_own_device(arena, *out);
    return FW_OK;
}

typedef FW_VEC(const char *) pin_list;

/* A knob with many values, such as a count of splits or stages, takes one of its first. */
static int draw_setting(fw_random *random, const fw_knob *knob) {
    enum { FEW = 4 };
    int count = 1;
    for (int value = knob->least; (value += knob->step ? knob->step : value) <= knob->most;) count++;
    int number = (int)fw_random_below(random, knob->step == 1 && count > FEW ? FEW : count);
    return knob->step ? knob->least + number * knob->step : knob->least << number;
}

static bool multiplies(const fw_unit *unit) {
    FW_EACH_NODE (node, unit->body)
        if (fw_is_attention(fw_node_op(unit->body, node)) || fw_op_has(fw_node_op(unit->body, node), FW_PRODUCT))
            return true;
    return false;
}

/* Small graphs never get the forms that pay at large sizes, unless those are pinned. Many pins seldom fit together, so
 * they go to the products, if there are any. */
static pin_list draw_pins(fw_arena *arena, fw_random *random, const fw_job *job) {
    pin_list pins = {0};
    bool has_product = false;
    FW_EACH (unit, job->units) has_product |= multiplies(*unit);
    FW_EACH (unit, job->units) {
        if (has_product && !multiplies(*unit)) continue;
        FW_EACH (value, (*unit)->knobs->values)
            if (fw_random_below(random, 4) && strcmp(value->knob->name, "atomics") != 0)
                FW_PUSH(
                    arena, pins,
                    fw_format(arena, "%s.%s=%d", (*unit)->name, value->knob->name, draw_setting(random, value->knob)));
    }
    return pins;
}

/* For a graph that compiles without pins. Some knobs exist only under certain values of others. */
static bool is_misfit(fw_status status) {
    return fw_status_code(status) == FW_INVALID && (strstr(fw_status_message(status), "with these knobs") ||
                                                    strstr(fw_status_message(status), "has a knob named"));
}

static fw_status choose_with(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                             fw_choice *out) {
    fw_request *request = FW_NEW(arena, fw_request, 1);
    FW_TRY(fw_request_start(arena, graph, options, FW_REQUIRE_TARGET, request));
    return fw_request_choose(request, out);
}

/* Compiles with random pins, of which it drops some for as long as they do not fit. Graphs this small seldom gain by
 * atomics, and few random tiles can take them, so three in four pin those first, where they can. */
static fw_status compile_with_pins(fw_arena *arena, const recipe *test, const fw_graph *graph,
                                   fw_compile_options options, pinned_knobs *pinned, fw_plan **out) {
    fw_choice unpinned;
    const char *first = options.knobs = test->seed % 4 ? "atomics=1" : "";
    fw_status choice = choose_with(arena, graph, &options, &unpinned);
    if (is_misfit(choice)) {
        fw_status_free(choice);
        first = options.knobs = "";
        choice = choose_with(arena, graph, &options, &unpinned);
    }
    FW_TRY(choice);
    fw_random random = {test->seed};
    for (pin_list pins = draw_pins(arena, &random, unpinned.job); pins.count;) {
        fw_text setting = {.arena = arena};
        fw_text_add(&setting, first);
        FW_EACH (pin, pins) fw_text_printf(&setting, "%s%s", setting.size ? "," : "", *pin);
        options.knobs = fw_text_string(&setting);
        (void)snprintf(pinned->text, sizeof pinned->text, "%s", options.knobs);
        fw_status status = fw_compile(graph, &options, out);
        if (!is_misfit(status)) return status;
        fw_status_free(status);
        for (size_t dropped = (pins.count + 4) / 5; dropped && pins.count; dropped--) {
            int64_t position = fw_random_below(&random, (int64_t)pins.count);
            pins.items[position] = pins.items[--pins.count];
        }
    }
    (void)snprintf(pinned->text, sizeof pinned->text, "%s", first);
    return fw_job_plan(unpinned.job, out);
}

static fw_status check_backend(fw_arena *arena, const recipe *test, const fw_graph *graph, const char *device_name,
                               pinned_knobs *pinned) {
    fw_device *device = NULL;
    const fw_target *target = NULL;
    FW_TRY(open_device(arena, test, device_name, &device));
    FW_TRY(fw_target_find(test->target, &target));
    /* On a GPU, code for another target is left to the driver. */
    if (device->target && !fw_target_runs_on(target, device->architecture)) target = device->target;
    bool needs_cubin = device->kind == FW_DEVICE_CUDA && target->architecture == device->architecture;
    fw_compile_options options = {sizeof options, device->target ? "ptx" : "reference", target->name,
                                  test->compile_flags | FW_CHECK_PASSES | (needs_cubin ? 0 : FW_NO_ASSEMBLY)};
    fw_plan *plan = NULL;
    FW_TRY(test->pins_knobs ? compile_with_pins(arena, test, graph, options, pinned, &plan)
                            : fw_compile(graph, &options, &plan));
    fw_own_plan(arena, plan);
    return verify_runs(arena, test, graph, NULL, plan, device);
}

static fw_status check_graph(fw_arena *arena, const recipe *test, size_t check, const char *device,
                             pinned_knobs *pinned) {
    fw_graph *graph = NULL;
    FW_TRY(recipe_graph(arena, test, &graph));
    if (!check) return check_sampling(arena, test, graph);
    const fw_pass *pass = fw_pass_at(check - 1);
    /* One changes the outputs and the other needs a clock, so each has tests of its own. */
    if (pass && (!strcmp(pass->name, "gradient") || !strcmp(pass->name, "fuse-search"))) return FW_OK;
    return pass ? check_pass(arena, test, graph, pass->name) : check_backend(arena, test, graph, device, pinned);
}

static fw_status find_moved_scale(void *is_found, const fw_pass_report *report) {
    for (size_t i = 0; i < report->rule_use_count; i++)
        *(bool *)is_found |= !strcmp(report->pass, "products") && strstr(report->rule_uses[i].rule, "scale");
    return FW_OK;
}

/* Moving a scale out of a product changes what infinite and extreme scales give, as docs/numerics.md allows. So a graph
 * that disagrees on such values, and in which a scale moves, must agree under `strict` instead. */
static fw_status check_within_promises(fw_arena *arena, recipe test, size_t check, const char *device,
                                       pinned_knobs *pinned) {
    fw_status status = check_graph(arena, &test, check, device, pinned);
    if (fw_status_code(status) != FW_MISMATCH || !(test.verify_flags & FW_VERIFY_SPECIAL_VALUES)) return status;
    fw_graph *graph = NULL;
    bool moves_scale = false;
    const fw_compile_options options = {sizeof options,
                                        "ptx",
                                        test.target,
                                        test.compile_flags,
                                        .after_pass = find_moved_scale,
                                        .after_pass_context = &moves_scale};
    fw_status search = recipe_graph(arena, &test, &graph);
    fw_status_free(search ? search : fw_run_passes(graph, &options));
    if (!moves_scale) return status;
    fw_status_free(status);
    test.compile_flags |= FW_STRICT;
    return check_graph(arena, &test, check, device, pinned);
}

fw_status run_check(const recipe *test, size_t check, const char *device, pinned_knobs *pinned) {
    FW_RETURN_GUARDED(scratch, check_within_promises(scratch, *test, check, device, pinned));
}
