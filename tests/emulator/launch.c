#include "tests/emulator/launch.h"

#include "base/vec.h"

#include <stdalign.h>
#include <string.h>

static const char prelude[] =
    ".extern .shared .align 1024 .b8 smem[];\n"
    ".visible .entry test(.param .u64 input, .param .u64 output, .param .align 64 .b8 map0[128], "
    ".param .align 64 .b8 map1[128], .param .align 64 .b8 map2[128]) {\n"
    ".reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<160>, %t, %b, %s; .reg .b64 %d<16>, %map<3>, %in, %out, %mine; "
    "ld.param.u64 %in, [input]; ld.param.u64 %out, [output]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; "
    "mov.u32 %s, %ntid.x; mad.lo.u32 %s, %b, %s, %t; mad.wide.u32 %mine, %s, 4, %out; mov.u32 %s, smem; "
    "cvta.param.u64 %map0, map0; cvta.param.u64 %map1, map1; cvta.param.u64 %map2, map2;\n";

static void destroy(void *context) { fw_emulator_destroy(context); }

CUcontext test_context(int architecture, uint64_t seed) {
    CUcontext context = NULL;
    ASSERT_OK(fw_emulator_create(&(fw_emulator_options){architecture, 2, seed}, &context));
    fw_arena_defer(test_arena(), destroy, context);
    ASSERT_OK(EMULATOR_CALL(cuCtxPushCurrent, context));
    return context;
}

static test_launch with_defaults(test_launch launch) {
    if (!launch.architecture) launch.architecture = 90;
    if (!launch.threads) launch.threads = 32;
    if (!launch.blocks) launch.blocks = 1;
    if (!launch.output_size) launch.output_size = sizeof(uint32_t) * launch.threads * launch.blocks;
    return launch;
}

static fw_status load(const test_launch *launch, CUfunction *function) {
    const char *text = fw_format(test_arena(), ".version 8.7\n.target sm_%d%s\n.address_size 64\n%s%s%s\n}\n",
                                 launch->architecture, launch->architecture == 90 ? "a" : "",
                                 launch->declarations ? launch->declarations : "", prelude, launch->body);
    CUmodule module = NULL;
    FW_TRY(EMULATOR_CALL(cuModuleLoadData, &module, text));
    return EMULATOR_CALL(cuModuleGetFunction, function, module, "test");
}

static fw_status encode(const test_map *map, CUdeviceptr buffer, CUtensorMap *out) {
    void *base = NULL;
    buffer += (CUdeviceptr)map->offset;
    memcpy((void *)&base, &buffer, sizeof base);
    cuuint32_t rank = 1;
    while (rank <= FW_COUNT(map->pitches) && map->pitches[rank - 1]) rank++;
    if (map->is_im2col)
        return EMULATOR_CALL(cuTensorMapEncodeIm2col, out, map->type, rank, base, map->sizes, map->pitches,
                             map->lower_corner, map->upper_corner, map->box[0], map->box[1], map->steps,
                             CU_TENSOR_MAP_INTERLEAVE_NONE, map->swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return EMULATOR_CALL(cuTensorMapEncodeTiled, out, map->type, rank, base, map->sizes, map->pitches, map->box,
                         (cuuint32_t[]){1, 1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE, map->swizzle,
                         CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static fw_status emulate(test_launch launch, const void **output) {
    CUfunction function = NULL;
    FW_TRY(load(&launch, &function));

    CUdeviceptr in = 0, out = 0;
    if (launch.input_size) FW_TRY(EMULATOR_CALL(cuMemAlloc, &in, launch.input_size));
    if (launch.input) FW_TRY(EMULATOR_CALL(cuMemcpyHtoD, in, launch.input, launch.input_size));
    FW_TRY(EMULATOR_CALL(cuMemAlloc, &out, launch.output_size));
    alignas(128) CUtensorMap maps[TEST_MAPS] = {0};
    for (int i = 0; i < TEST_MAPS && launch.maps[i].pitches[0]; i++)
        FW_TRY(encode(&launch.maps[i], launch.maps[i].in_output ? out : in, &maps[i]));

    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {launch.cluster, 1, 1}};
    CUlaunchConfig config = {launch.blocks,    1,    1,        launch.threads,    1, 1,
                             TEST_SHARED_SIZE, NULL, &cluster, launch.cluster > 0};
    FW_TRY(
        EMULATOR_CALL(cuLaunchKernelEx, &config, function, (void *[]){&in, &out, &maps[0], &maps[1], &maps[2]}, NULL));
    void *bytes = fw_allocate(test_arena(), launch.output_size, 1);
    *output = bytes;
    return EMULATOR_CALL(cuMemcpyDtoH, bytes, out, launch.output_size);
}

fw_status test_emulate(const test_launch *given, const void **output) {
    test_launch launch = with_defaults(*given);
    test_context(launch.architecture, launch.seed);
    fw_status status = emulate(launch, output);
    ASSERT_OK(EMULATOR_CALL(cuCtxPopCurrent, NULL));
    return status;
}

const void *test_output(test_launch launch) {
    const void *first = NULL, *output = NULL;
    for (launch.seed = 0; launch.seed < TEST_SEEDS; launch.seed++) {
        ASSERT_OK(test_emulate(&launch, &output));
        if (!first) first = output;
        ck_assert_mem_eq(output, first, with_defaults(launch).output_size);
    }
    return output;
}

void test_expect_report(test_launch launch, const char *fragment) {
    const void *output = NULL;
    for (launch.seed = 0; launch.seed < TEST_SEEDS; launch.seed++)
        ASSERT_FAILS(test_emulate(&launch, &output), FW_DEVICE_ERROR, fragment);
}

const char *test_replace(const char *text, const char *old, const char *replacement) {
    const char *found = strstr(text, old);
    ck_assert_msg(found, "the text lacks \"%s\"", old);
    return fw_format(test_arena(), "%.*s%s%s", (int)(found - text), text, replacement, found + strlen(old));
}
