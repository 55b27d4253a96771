/* classify PLAN IMAGE [DEVICE] runs an exported image classifier, and prints the five likeliest classes.
 * IMAGE holds the input's raw f32 elements. With a GPU's plan it needs only libfusewright_rt. */
#include <fusewright/runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 5 };

static void fail(const char *message) {
    (void)fprintf(stderr, "classify: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(fw_status status) {
    if (status) fail(fw_status_message(status));
}

static float *read_image(const char *path, size_t bytes) {
    float *image = malloc(bytes + 1);
    FILE *file = fopen(path, "rb");
    if (!image || !file || fread(image, 1, bytes + 1, file) != bytes) fail("cannot read an image of the input's size");
    (void)fclose(file);
    return image;
}

static void print_best(const float *scores, size_t count) {
    size_t shown[SHOWN];
    for (size_t rank = 0; rank < SHOWN && rank < count; rank++) {
        size_t best = count;
        for (size_t i = 0; i < count; i++) {
            bool is_new = true;
            for (size_t earlier = 0; earlier < rank; earlier++) is_new &= shown[earlier] != i;
            if (is_new && (best == count || scores[i] > scores[best])) best = i;
        }
        shown[rank] = best;
        printf("%zu %.4f\n", best, scores[best]);
    }
}

int main(int argc, char **argv) {
    if (argc < 3) fail("usage: classify PLAN IMAGE [DEVICE]");
    fw_plan *plan;
    fw_device *device;
    fw_program *program;
    check(fw_plan_read(argv[1], &plan));
    check(fw_device_open(argv[3], &device));
    check(fw_program_load(plan, device, &program));

    /* The weights are in the plan, so its tensors are the image and the scores. */
    fw_tensor_info tensors[2] = {{sizeof *tensors}, {sizeof *tensors}};
    fw_binding bindings[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        check(fw_plan_tensor(plan, i, (fw_size_values){0}, &tensors[i]));
        if (tensors[i].type != FW_F32 || !tensors[i].bytes) fail("the plan's tensors must be f32, of fixed sizes");
        bindings[i].uid = tensors[i].uid;
        check(fw_device_allocate(device, tensors[i].bytes, &bindings[i].data));
    }
    fw_execution run = {sizeof run, bindings, 2};
    check(fw_workspace_size(program, run.sizes, &run.workspace_size));
    check(fw_device_allocate(device, run.workspace_size, &run.workspace));

    float *image = read_image(argv[2], tensors[0].bytes), *scores = malloc(tensors[1].bytes);
    if (!scores) fail("out of memory");
    check(fw_device_write(device, bindings[0].data, image, tensors[0].bytes));
    check(fw_execute(program, &run));
    check(fw_device_read(device, scores, bindings[1].data, tensors[1].bytes));
    print_best(scores, tensors[1].bytes / sizeof *scores);

    free(image), free(scores);
    fw_device_free(device, run.workspace);
    for (size_t i = 0; i < 2; i++) fw_device_free(device, bindings[i].data);
    fw_program_free(program);
    fw_device_close(device);
    fw_plan_free(plan);
}
