#include "runtime/timing.h"

#include "base/integer.h"
#include "base/number.h"
#include "runtime/program.h"

#include <math.h>
#include <time.h>

enum { DEFAULT_RUNS = 100, DEFAULT_BUDGET_MICROSECONDS = 50000, LEAST_RUNS = 3, MOST_FLUSHES = 256 };
enum { FLUSH_BYTES_PER_CACHE_BYTE = 3, LEAST_FLUSH_BYTES = 4096, HOST_TIME_MARGIN = 2 };

typedef struct {
    fw_arena *arena, *scratch;
    fw_timing_options options;
    fw_timing *result;

    const fw_run_state *run;
    FW_VEC(size_t) live_steps; /* their positions */
    const fw_driver *driver;
    void *flush_buffer;
    size_t flush_bytes;
    FW_VEC(CUevent) events;
    size_t marks; /* how many of the events are in use */
} stopwatch;

static void destroy_events(void *resource) {
    const stopwatch *watch = resource;
    FW_EACH (event, watch->events) {
        if (*event) watch->driver->cuEventDestroy(*event);
    }
}

/* Starts a series of up to `count` marks. Events are made ahead, since that is slow. */
static fw_status begin_marks(stopwatch *watch, size_t count) {
    watch->marks = 0;
    while (watch->events.count < count) {
        FW_PUSH(watch->scratch, watch->events, NULL);
        FW_TRY(FW_DRIVER_CALL(watch->driver, cuEventCreate, &FW_LAST(watch->events), CU_EVENT_DEFAULT));
    }
    return FW_OK;
}

static fw_status mark(stopwatch *watch) {
    return FW_DRIVER_CALL(watch->driver, cuEventRecord, watch->events.items[watch->marks++], watch->run->stream);
}

static fw_status wait_for_stream(const stopwatch *watch) {
    return FW_DRIVER_CALL(watch->driver, cuStreamSynchronize, watch->run->stream);
}

/* From one mark to the next. */
static fw_status elapsed(const stopwatch *watch, size_t first, double *microseconds) {
    float milliseconds = 0;
    FW_TRY(FW_DRIVER_CALL(watch->driver, cuEventElapsedTime, &milliseconds, watch->events.items[first],
                          watch->events.items[first + 1]));
    *microseconds = 1e3 * milliseconds;
    return FW_OK;
}

static fw_status make_flush_buffer(stopwatch *watch) {
    fw_device *device = watch->run->program->device;
    int cache_bytes = 0;
    if (device->kind == FW_DEVICE_CUDA) {
        CUdevice card = 0;
        FW_TRY(FW_DRIVER_CALL(watch->driver, cuCtxGetDevice, &card));
        FW_TRY(
            FW_DRIVER_CALL(watch->driver, cuDeviceGetAttribute, &cache_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, card));
    }
    watch->flush_bytes = (size_t)fw_greater((int64_t)cache_bytes * FLUSH_BYTES_PER_CACHE_BYTE, LEAST_FLUSH_BYTES);
    return fw_device_allocate_in(watch->scratch, device, watch->flush_bytes, &watch->flush_buffer);
}

static fw_status flush(const stopwatch *watch, int times) {
    for (int i = 0; i < times; i++)
        FW_TRY(FW_DRIVER_CALL(watch->driver, cuMemsetD32Async, (uintptr_t)watch->flush_buffer, 0,
                              watch->flush_bytes / sizeof(uint32_t), watch->run->stream));
    return FW_OK;
}

static double host_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

/* One run between two marks, with a mark between its live steps too if `by_step`. */
static fw_status queue_run(stopwatch *watch, bool by_step) {
    FW_TRY(mark(watch));
    if (!by_step) {
        FW_TRY(fw_queue_steps(watch->run));
        return mark(watch);
    }
    FW_EACH (position, watch->live_steps) {
        FW_TRY(fw_queue_step(watch->run, &watch->run->loaded->steps[*position], false));
        FW_TRY(mark(watch));
    }
    return FW_OK;
}

typedef struct {
    bool by_step;
    size_t intervals; /* of one run */
    int runs, flushes;
} schedule;

/* A trial run shows how many runs fit the budget, and how many flushes keep the GPU busy while the host queues one. */
static fw_status calibrate(stopwatch *watch, schedule *s) {
    FW_TRY(begin_marks(watch, s->intervals + 2));
    FW_TRY(flush(watch, 1));
    FW_TRY(mark(watch));
    FW_TRY(flush(watch, 1));
    double start = host_microseconds();
    FW_TRY(queue_run(watch, s->by_step));
    double queueing = host_microseconds() - start;
    FW_TRY(wait_for_stream(watch));

    double flushing = 0, running = 0;
    FW_TRY(elapsed(watch, 0, &flushing));
    for (size_t i = 0; i < s->intervals; i++) {
        double interval = 0;
        FW_TRY(elapsed(watch, 1 + i, &interval));
        running += interval;
    }
    s->flushes = (int)fmin(1 + HOST_TIME_MARGIN * queueing / fmax(flushing, 1), MOST_FLUSHES);
    double fitting = watch->options.budget_microseconds / fmax(running + s->flushes * flushing, 1);
    s->runs = (int)fmin(fmax(fitting, LEAST_RUNS), watch->options.most_runs);
    return FW_OK;
}

/* Gives the median of each of a run's intervals. */
static fw_status measure(stopwatch *watch, schedule *s, double *medians) {
    FW_TRY(calibrate(watch, s));
    size_t runs = (size_t)s->runs, marks_per_run = s->intervals + 1;
    FW_TRY(begin_marks(watch, runs * marks_per_run));
    for (size_t run = 0; run < runs; run++) {
        FW_TRY(flush(watch, s->flushes));
        FW_TRY(queue_run(watch, s->by_step));
    }
    FW_TRY(wait_for_stream(watch));

    double *times = FW_NEW(watch->scratch, double, runs);
    for (size_t i = 0; i < s->intervals; i++) {
        for (size_t run = 0; run < runs; run++) FW_TRY(elapsed(watch, run * marks_per_run + i, &times[run]));
        medians[i] = fw_median(times, runs);
    }
    return FW_OK;
}

static fw_status measure_steps(stopwatch *watch) {
    const fw_variant *variant = watch->run->loaded->variant;
    for (size_t i = 0; i < variant->steps.count; i++)
        if (fw_step_is_live(watch->run, &variant->steps.items[i])) FW_PUSH(watch->scratch, watch->live_steps, i);
    size_t count = watch->live_steps.count;
    double *medians = FW_NEW(watch->scratch, double, count);
    FW_TRY(measure(watch, &(schedule){.by_step = true, .intervals = count}, medians));
    watch->result->step_microseconds = FW_NEW(watch->arena, double, variant->steps.count);
    for (size_t i = 0; i < count; i++) watch->result->step_microseconds[watch->live_steps.items[i]] = medians[i];
    return FW_OK;
}

static fw_status time_run(const fw_run_state *run, void *context) {
    stopwatch *watch = context;
    watch->run = run;
    watch->result->variant = run->loaded->variant;
    watch->result->sizes = FW_COPY(watch->arena, int64_t, run->sizes->values, fw_plan_size_count(run->program->plan));
    FW_TRY(make_flush_buffer(watch));
    FW_TRY(fw_queue_steps(run)); /* The first run may load code. */
    FW_TRY(wait_for_stream(watch));

    schedule whole = {.intervals = 1};
    FW_TRY(measure(watch, &whole, &watch->result->microseconds));
    watch->result->runs = whole.runs;
    return watch->options.times_steps ? measure_steps(watch) : FW_OK;
}

static fw_status time_in(fw_arena *scratch, stopwatch *watch, const fw_program *program,
                         const fw_execution *execution) {
    watch->scratch = scratch;
    FW_TRY(fw_device_enter_for(scratch, program->device));
    fw_arena_defer(scratch, destroy_events, watch);
    return fw_with_run(program, execution, time_run, watch);
}

fw_status fw_time_program(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                          fw_timing_options options, fw_timing *out) {
    *out = (fw_timing){0};
    if (!program->device->driver) return FW_FAIL(FW_INVALID, "only a program on a GPU can be timed");
    if (options.most_runs <= 0) options.most_runs = DEFAULT_RUNS;
    if (options.budget_microseconds <= 0) options.budget_microseconds = DEFAULT_BUDGET_MICROSECONDS;
    stopwatch watch = {.arena = arena, .options = options, .result = out, .driver = program->device->driver};
    FW_RETURN_GUARDED(scratch, time_in(scratch, &watch, program, execution));
}
