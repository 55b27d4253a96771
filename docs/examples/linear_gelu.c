/* linear_gelu [BACKEND [DEVICE [M...]]] compiles y = gelu(x w + b) once, then runs and checks it at several sizes. */
#include <fusewright/fusewright.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { K = 768, N = 3072, ROWS = 4096, X = 0, W = X + ROWS * K, B = W + N * K, Y = B + N, END = Y + ROWS * N };
static uint16_t host[END]; /* x, w, b and y as bf16, at those offsets */
static double at(long i) { return ldexp(128 + (host[i] & 127), (host[i] >> 7 & 255) - 134) * (host[i] >> 15 ? -1 : 1); }
static void check(fw_status status) {
    if (status) (void)fprintf(stderr, "%s\n", fw_status_message(status)), exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    fw_graph *g;
    check(fw_graph_new("linear_gelu", &g));
    fw_tensor x = fw_input(g, "x", FW_BF16, FW_DIMS(fw_named_size(g, "M", 1, ROWS, 1), K));
    fw_tensor w = fw_input(g, "w", FW_BF16, FW_DIMS(K, N));
    fw_tensor b = fw_input(g, "b", FW_BF16, FW_DIMS(N));
    fw_set_strides(g, w, FW_DIMS(1, K));
    fw_output(g, fw_as(g, fw_gelu_tanh(g, fw_add(g, fw_as(g, fw_matmul(g, x, w), FW_F32), b)), FW_BF16), "y");

    fw_device *device;
    fw_plan *plan;
    fw_program *program;
    check(fw_device_open(argc > 2 ? argv[2] : NULL, &device));
    check(fw_compile(g, &(fw_compile_options){sizeof(fw_compile_options), argv[1], fw_device_target(device)}, &plan));
    check(fw_program_load(plan, device, &program));
    fw_graph_free(g), fw_plan_free(plan);

    uint16_t *data;
    for (uint32_t i = 0, r = 1; i < Y; i++) host[i] = 0x3e00 | ((r = r * 1664525 + 1013904223) >> 16 & 0x80ff);
    check(fw_device_allocate(device, sizeof host, (void **)&data));
    check(fw_device_write(device, data, host, sizeof host));
    fw_binding by_uid[] = {{1, .data = data + X}, {2, .data = data + W}, {3, .data = data + B}, {4, .data = data + Y}};

    int wrong = 0;
    for (char **size = argc > 3 ? argv + 3 : (char *[]){"1", "100", "4096", NULL}; *size; size++) {
        long rows = strtol(*size, NULL, 10);
        fw_execution run = {sizeof run, by_uid, 4, {&(fw_size_value){"M", rows}, 1}};
        check(fw_workspace_size(program, run.sizes, &run.workspace_size));
        check(fw_device_allocate(device, run.workspace_size, &run.workspace));
        check(fw_execute(program, &run));
        check(fw_device_read(device, host + Y, data + Y, rows * N * sizeof *host));
        fw_device_free(device, run.workspace);
        for (long i = rows * N - 1; i >= 0; i -= 97) { /* a sample, against float64 */
            double s = at(B + i % N);
            for (long k = 0; k < K; k++) s += at(X + i / N * K + k) * at(W + i % N * K + k);
            double y = s / 2 * (1 + tanh(0.7978845608 * s * (1 + 0.044715 * s * s)));
            wrong += !(fabs(at(Y + i) - y) < 0.008 * (1 + fabs(y)));
        }
        printf("%s, M = %ld: %s\n", fw_device_description(device), rows, wrong ? "WRONG" : "right");
    }
    fw_device_free(device, data);
    fw_program_free(program);
    fw_device_close(device);
    return wrong != 0;
}
