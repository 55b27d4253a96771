/* read_plan PLAN prints the plan's tensors at N = 4. It needs only libfusewright_rt. */
#include "check.h"

#include <fusewright/runtime.h>
#include <inttypes.h>

#if defined(PROJECT_STANDARD) && (__STDC_VERSION__ != PROJECT_STANDARD || defined(_GNU_SOURCE) || defined(FW_VERSION))
#error "Fusewright's own settings have reached this project"
#endif

int main(int argc, char **argv) {
    if (argc != 2) return EXIT_FAILURE;
    fw_plan *plan = NULL;
    check(fw_plan_read(argv[1], &plan));
    printf("%s for %s:", fw_plan_name(plan), fw_plan_target(plan, 0));
    for (size_t i = 0; i < fw_plan_tensor_count(plan); i++) {
        fw_tensor_info tensor = {.struct_size = sizeof tensor};
        check(fw_plan_tensor(plan, i, (fw_size_values){&(fw_size_value){"N", 4}, 1}, &tensor));
        printf(" %s %s[%" PRId64 "]", tensor.name, fw_dtype_name(tensor.type), tensor.dims[0]);
    }
    fw_plan_free(plan);
    return EXIT_SUCCESS;
}
