#include "tests/kernels/attention_edges.h"

#include "base/text.h"
#include "lower/harness.h"

#include <stdlib.h>
#include <string.h>

double row_number(int64_t offset) {
    int64_t row = offset / D;
    return (double)row;
}

test_tensor filled_rows(const char *name, size_t width, const double *values, size_t count) {
    double *elements = FW_NEW(test_arena(), double, count *width);
    for (size_t i = 0; i < count * width; i++) elements[i] = values[i / width];
    return (test_tensor){name, elements, count * width};
}

const char *every_length(int first, int last) {
    fw_text text = {.arena = test_arena()};
    for (int length = first; length <= last; length++) fw_text_printf(&text, "%sS=%d", text.size ? ";" : "", length);
    return fw_text_string(&text);
}

void assert_graph_repeats(const char *text, fw_device *device, const char *target, int runs) {
    const fw_graph *graph = test_graph(text);
    fw_plan *plan =
        test_plan(graph, (fw_compile_options){.backend = "ptx", .target = target, .flags = FW_DETERMINISTIC});
    fw_arena *arena = fw_arena_new(test_arena());
    fw_harness *harness = NULL;
    ASSERT_OK(fw_harness_new(arena, plan, device, &(fw_harness_options){.graph = graph}, &harness));
    fw_stored *first = FW_NEW(arena, fw_stored, harness->tensor_count);
    fw_stored *latest = FW_NEW(arena, fw_stored, harness->tensor_count);
    for (int run = 0; run < test_repetitions(runs); run++) {
        ASSERT_OK(fw_harness_run(harness));
        for (size_t i = fw_graph_inputs(graph).count; i < harness->tensor_count; i++) {
            fw_stored *image = run ? &latest[i] : &first[i];
            if (run < 2) *image = fw_harness_new_image(arena, harness, i);
            ASSERT_OK(fw_harness_read(harness, i, image));
            ck_assert(!run || !memcmp(image->data, first[i].data, harness->tensors[i].bytes));
        }
    }
    fw_arena_free(arena);
}
