#include "frontend/measure.h"
#include "runtime/device.h"

#include <math.h>

/* The least that a computation must do. */
typedef struct {
    double flops, bytes;
} work;

typedef struct {
    fw_writeup *out;
    fw_table table;
    const fw_target *card;
} benchmark_writer;

void fw_write_setup(fw_writeup *writeup, const fw_testbed *testbed, const char *graph_name, fw_size_values sizes) {
    const char *device = testbed->device ? fw_device_description(testbed->device) : "no GPU";
    fw_text_printf(&writeup->text, "%s on %s%s%s\n", fw_printable(writeup->arena, graph_name), device,
                   sizes.count ? ", at " : "", fw_sizes_text(writeup->arena, sizes));
    fw_json_put_text(writeup->json, "graph", graph_name);
    fw_json_put_text(writeup->json, "device", device);
    fw_json_put_sizes(writeup->json, "sizes", sizes);
}

/* `done` took `spent` microseconds, which for a unit of several steps is more than this row's own. */
static void write_row(benchmark_writer *w, json_t *json, const char *name, double microseconds, work done,
                      double spent) {
    fw_arena *arena = w->out->arena;
    fw_json_put_real(json, "microseconds", microseconds);
    if (!done.flops && !done.bytes) {
        FW_ROW(&w->table, name, fw_decimal(arena, microseconds, 1));
        return;
    }
    double least = fmax(done.flops / w->card->flops_per_microsecond, done.bytes / w->card->bytes_per_microsecond);
    double teraflops = done.flops / spent / 1e6;
    double terabytes = done.bytes / spent / 1e6;
    fw_json_put_real(json, "tflops", teraflops);
    fw_json_put_real(json, "terabytes_per_second", terabytes);
    fw_json_put_real(json, "floor_microseconds", least);
    fw_json_put_real(json, "share_of_floor", least / spent);
    FW_ROW(&w->table, name, fw_decimal(arena, microseconds, 1), fw_decimal(arena, teraflops, 1),
           fw_decimal(arena, terabytes, 2), fw_decimal(arena, least, 1),
           fw_format(arena, "%s%%", fw_decimal(arena, 100 * least / spent, 0)));
}

static double evaluate(const fw_rival *rival, fw_dim size) {
    return fmax((double)fw_size_evaluate(fw_plan_contents(rival->plan)->sizes, size, rival->steps.sizes), 0);
}

/* Bytes between kernels are a plan's own doing, so its floor counts only its inputs and outputs. */
static work work_of_plan(const fw_rival *rival) {
    work total = {0};
    double boundary_bytes = 0;
    FW_EACH (step, rival->steps.variant->steps) {
        if (!evaluate(rival, step->guard)) continue;
        total.flops += evaluate(rival, step->flops);
        total.bytes += evaluate(rival, step->bytes);
    }
    FW_EACH (tensor, fw_plan_contents(rival->plan)->tensors) boundary_bytes += evaluate(rival, tensor->bytes);
    return (work){total.flops, fmin(total.bytes, boundary_bytes)};
}

/* The first step of a unit, or of each of its variants, carries all its work. The rates are over the time of all those
 * steps, and go on the longest. Skipped steps get no row. Returns where the next unit or variant begins. */
static size_t write_unit(benchmark_writer *w, json_t *kernels, const fw_rival *rival, size_t first) {
    const fw_step *steps = rival->steps.variant->steps.items;
    const double *times = rival->steps.step_microseconds;
    size_t end = first + 1;
    size_t longest = first;
    double spent = times[first];
    for (; end < rival->steps.variant->steps.count && !steps[end].flops && !steps[end].bytes; end++) {
        spent += times[end];
        if (times[end] > times[longest]) longest = end;
    }
    work done = {evaluate(rival, steps[first].flops), evaluate(rival, steps[first].bytes)};
    for (size_t i = first; i < end; i++) {
        if (times[i] <= 0) continue;
        json_t *kernel = fw_json_put_object(kernels, NULL);
        fw_json_put_text(kernel, "name", steps[i].name);
        write_row(w, kernel, fw_format(w->out->arena, "  %s", steps[i].name), times[i], i == longest ? done : (work){0},
                  spent);
    }
    return end;
}

static void write_plan(benchmark_writer *w, json_t *json, const fw_rival *rival) {
    fw_json_put_text(json, "backend", rival->name);
    if (rival->failure) {
        fw_json_put_text(json, "error", rival->reason);
        return;
    }
    double microseconds = rival->standing.microseconds;
    write_row(w, json, rival->name, microseconds, work_of_plan(rival), microseconds);
    json_t *kernels = fw_json_put_array(json, "kernels");
    for (size_t step = 0; step < rival->steps.variant->steps.count;) step = write_unit(w, kernels, rival, step);
}

static void write_plans(fw_writeup *writeup, const fw_target *card, fw_rivals rivals) {
    benchmark_writer w = {writeup, {writeup->arena, "lrrrrr"}, card};
    FW_ROW(&w.table, "", "us", "TFLOP/s", "TB/s", "floor us", "of floor");
    json_t *plans = fw_json_put_array(writeup->json, "plans");
    FW_EACH (rival, rivals) write_plan(&w, fw_json_put_object(plans, NULL), rival);
    fw_table_print(&writeup->text, &w.table, 2);
    FW_EACH (rival, rivals)
        if (rival->failure) fw_text_printf(&writeup->text, "  %s was not timed: %s\n", rival->name, rival->reason);
    fw_text_printf(&writeup->text, "The floor is that of a typical %s card: %s TFLOP/s and %s TB/s.\n", card->name,
                   fw_decimal(writeup->arena, card->flops_per_microsecond / 1e6, 0),
                   fw_decimal(writeup->arena, card->bytes_per_microsecond / 1e6, 1));
}

fw_status fw_benchmark_on(const fw_testbed *testbed, const fw_graph *graph, const fw_plan *const *plans,
                          size_t plan_count, fw_writeup *writeup) {
    fw_arena *arena = writeup->arena;
    if (!plans || !plan_count) return FW_FAIL(FW_INVALID, "there is no plan to time");
    fw_rivals rivals = {0};
    for (size_t i = 0; i < plan_count; i++) {
        if (!plans[i]) return FW_FAIL(FW_INVALID, "plan %zu is NULL", i);
        FW_PUSH(arena, rivals, (fw_rival){fw_plan_backend(plans[i]), plans[i]});
    }
    fw_contest contest = {.graph = graph, .policy = FW_TIME_ALL, .times_steps = true};
    FW_TRY(fw_testbed_sizes(arena, testbed, fw_plan_contents(plans[0])->sizes, &contest.sizes));
    FW_TRY(fw_hold_contest(arena, arena, testbed, contest, rivals));
    FW_TRY(fw_expect_only_excuses(rivals));

    fw_write_setup(writeup, testbed, fw_plan_name(plans[0]), contest.sizes);
    write_plans(writeup, testbed->device->target, rivals);
    return FW_OK;
}

static fw_status benchmark(fw_arena *scratch, const fw_graph *graph, const fw_plan *const *plans, size_t plan_count,
                           fw_device *device, const fw_measure_options *options, fw_output_format format,
                           char **report) {
    fw_writeup writeup;
    fw_testbed testbed;
    FW_TRY(fw_writeup_start(scratch, format, report, &writeup));
    FW_TRY(fw_testbed_start(device, options, &testbed));
    FW_TRY(fw_benchmark_on(&testbed, graph, plans, plan_count, &writeup));
    *report = fw_writeup_finish(&writeup);
    return FW_OK;
}

fw_status fw_benchmark(const fw_graph *graph, const fw_plan *const *plans, size_t plan_count, fw_device *device,
                       const fw_measure_options *options, fw_output_format format, char **report) {
    FW_RETURN_GUARDED(scratch, benchmark(scratch, graph, plans, plan_count, device, options, format, report));
}
