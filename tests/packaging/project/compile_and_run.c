/* compile_and_run GRAPH prints what the graph makes of x = 1, 2, 3, 4 on the emulator. */
#include "check.h"

#include <fusewright/fusewright.h>

int main(int argc, char **argv) {
    if (argc != 2) return EXIT_FAILURE;
    fw_graph *graph = NULL;
    fw_device *device = NULL;
    fw_plan *plan = NULL;
    check(fw_graph_read(argv[1], &graph));
    check(fw_device_open("emulator", &device));
    fw_compile_options options = {.struct_size = sizeof options, .backend = "ptx", .target = fw_device_target(device)};
    check(fw_compile(graph, &options, &plan));

    const float x[] = {1, 2, 3, 4};
    fw_host_tensor input = {.name = "x", .type = FW_F32, .rank = 1, .dims = {4}, .data = x, .bytes = sizeof x};
    fw_run_options run = {.struct_size = sizeof run, .inputs = &input, .input_count = 1};
    fw_host_tensor *outputs = NULL;
    size_t output_count = 0;
    check(fw_run(plan, device, &run, &outputs, &output_count));
    const float *y = outputs[0].data;
    for (int64_t i = 0; i < outputs[0].dims[0]; i++) printf("%s%g", i ? " " : "", y[i]);

    fw_free(outputs);
    fw_plan_free(plan);
    fw_device_close(device);
    fw_graph_free(graph);
    return EXIT_SUCCESS;
}
