/* run_embedded DEVICE prints what scale.fwg, compiled into this program, makes of x = 1, 2, 3, 4. */
#include "check.h"
#include "scale.h"

int main(int argc, char **argv) {
    if (argc != 2) return EXIT_FAILURE;
    fw_device *device = NULL;
    scale_program *program = NULL;
    check(fw_device_open(argv[1], &device));
    check(scale_load(device, &program));

    float values[] = {1, 2, 3, 4};
    void *x = NULL, *y = NULL;
    check(fw_device_allocate(device, sizeof values, &x));
    check(fw_device_allocate(device, sizeof values, &y));
    check(fw_device_write(device, x, values, sizeof values));
    check(scale_launch(program, &(scale_arguments){.N = 4, .x = x, .y = y}));
    check(fw_device_read(device, values, y, sizeof values));
    printf("%g %g %g %g", values[0], values[1], values[2], values[3]);

    fw_device_free(device, x);
    fw_device_free(device, y);
    scale_free(program);
    fw_device_close(device);
    return EXIT_SUCCESS;
}
