/* Convolution in its three directions, on the matmul kernel. */
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/kernel_test.h"

typedef struct {
    const char *x, *w, *y; /* types */
    const char *size, *window, *attributes;
    const char *methods[3]; /* forward, data gradient, weight gradient */
} layer;

#define ALL_IM2COL {"im2col", "im2col", "im2col"}

static const layer layers[] = {
    {"f16[3,64,9,7] strides[4032,1,448,64]", "f16[64,64,3,3] strides[576,1,192,64]",
     "f16[3,64,9,7] strides[4032,1,448,64]", "9,7", "3,3", "padding=[1,1]", ALL_IM2COL},
    {"bf16[2,64,10,8] strides[5120,1,512,64]",
     "bf16[128,64,3,3] strides[576,1,192,64]",
     "bf16[2,128,5,4] strides[2560,1,512,128]",
     "10,8",
     "3,3",
     "padding=[1,1], stride=[2,2]",
     {"im2col", "each phase", "im2col"}},
    {"f16[2,64,6,6] strides[2304,1,384,64]",
     "f16[56,64,1,1]",
     "f16[2,56,3,3] strides[504,1,168,56]",
     "6,6",
     "1,1",
     "stride=[2,2]",
     {"im2col", "each phase", "im2col"}},
    {"f16[2,72,6,6] strides[2592,1,432,72]",
     "f16[40,72,1,1]",
     "f16[2,40,6,6] strides[1440,1,240,40]",
     "6,6",
     "1,1",
     "groups=1",
     {"A by TMA, B by TMA", "A by TMA, B by TMA", "A by TMA, B by TMA"}},
    {"f16[1,128,12] strides[1536,1,128]", "f16[128,64,4] strides[256,1,64]", "f16[1,128,9] strides[1152,1,128]", "12",
     "4", "padding=[5], padding_after=[1], dilation=[3], groups=2, flip=true", ALL_IM2COL},
    {"f16[2,64,3,4,6] strides[4608,1,1536,384,64]", "f16[64,64,2,3,5] strides[1920,1,960,320,64]",
     "f16[2,64,2,4,2] strides[1024,1,512,128,64]", "3,4,6", "2,3,5", "padding=[0,1,1], stride=[1,1,3], flip=true",
     ALL_IM2COL},
    /* A group's channels fill no box. */
    {"f16[1,80,4,6] strides[1920,1,480,80]",
     "f16[80,40,3,1] strides[120,1,40,40]",
     "f16[1,80,2,3] strides[480,1,240,80]",
     "4,6",
     "3,1",
     "stride=[1,2], groups=2",
     {"wgmma", "wgmma", "wgmma"}},
    {"f32[2,32,5,5] strides[800,1,160,32]",
     "f32[32,32,2,2] strides[128,1,64,32]",
     "f32[2,32,4,4] strides[512,1,128,32]",
     "5,5",
     "2,2",
     "precision=tf32",
     {"im2col", "wgmma", "wgmma"}},
    {"f16[2,16,9,9] strides[1296,1,144,16]",
     "f16[24,16,3,3] strides[144,1,48,16]",
     "f16[2,24,5,5] strides[600,1,120,24]",
     "9,9",
     "3,3",
     "padding=[1,1], stride=[2,2]",
     {"cp.async", "cp.async", "cp.async"}},
    {"f16[2,3,11,9]", "f16[10,3,3,2]", "f16[2,10,5,8]", "11,9", "3,2", "stride=[2,1]"},
    {"f32[2,6,8,8]", "f32[6,1,3,3]", "f32[2,6,8,8]", "8,8", "3,3", "padding=[1,1], groups=6", {"stencil", "stencil"}},
    {"bf16[3,40,9,11] strides[3960,1,440,40]",
     "bf16[40,1,5,5]",
     "bf16[3,40,9,11] strides[3960,1,440,40]",
     "9,11",
     "5,5",
     "padding=[2,2], groups=40",
     {"filter in shared memory", "filter in shared memory"}},
    {"f16[2,72,10,10] strides[7200,1,720,72]",
     "f16[144,1,3,3]",
     "f16[2,144,5,5] strides[3600,1,720,144]",
     "10,10",
     "3,3",
     "padding=[1,1], stride=[2,2], groups=72, flip=true",
     {"stencil", "stencil"}},
    {"bf16[2,5,136]",
     "bf16[5,1,4]",
     "bf16[2,5,136]",
     "136",
     "4",
     "padding=[3], padding_after=[0], groups=5",
     {"stencil", "stencil"}},
    {"f32[1,3,140]", "f32[3,1,130]", "f32[1,3,11]", "140", "130", "groups=3", {"stencil", "stencil"}},
    {"i8[1,6,10]", "i8[4,3,3]", "i8[1,4,5]", "10", "3", "padding=[1], stride=[2], groups=2"},
};

static const char *graph_of(const layer *l, int direction) {
    fw_arena *arena = test_arena();
    if (direction == 0)
        return fw_format(arena, "graph f(x: %s, w: %s) { y: %s = convolution(x, w, %s) return y }", l->x, l->w, l->y,
                         l->attributes);
    if (direction == 1)
        return fw_format(arena,
                         "graph f(d: %s, w: %s) { y: %s = convolution_backward_data(d, w, size=[%s], %s) return y }",
                         l->y, l->w, l->x, l->size, l->attributes);
    return fw_format(arena,
                     "graph f(d: %s, x: %s) { y: %s = convolution_backward_weight(d, x, window=[%s], %s) return y }",
                     l->y, l->x, l->w, l->window, l->attributes);
}

START_TEST(every_direction_agrees) {
    const layer *l = &layers[_i / 3];
    ASSERT_AGREES(.graph = graph_of(l, _i % 3), .passes = "fuse", .target = "sm_90", .method = l->methods[_i % 3],
                  .seed = (uint64_t)_i);
    ASSERT_AGREES(.graph = graph_of(l, _i % 3), .target = "sm_80");
}
END_TEST

static const char *const settings[] = {
    "swap=0,tile_m=64,tile_n=64,cluster_m=2,cluster_n=2,pingpong=1,stages=2,splits=1",
    "swap=1,tile_m=64,tile_n=128,cluster_m=2,cluster_n=1", "swap=0,tile_m=128,tile_n=64,tile_k=128"};

START_TEST(every_setting_agrees) {
    ASSERT_AGREES(.graph = graph_of(&layers[_i % 2], _i / 2 % 3), .target = "sm_90", .knobs = settings[_i / 6]);
}
END_TEST

static const char *const haloed[] = {
    "graph f(x: f16[3,64,9,7] strides[4032,1,448,64], w: f16[64,64,3,3] strides[576,1,192,64]) { y: f16 "
    "strides[4032,1,448,64] = convolution(x, w, padding=[1,1]) return y }",
    "graph f(x: f16[3,64,9,7] strides[4032,1,448,64], w: f16[64,64,3,3] strides[576,1,192,64]) { y = "
    "convolution_backward_data(x, w, padding=[1,0], flip=true) return y }",
    "size B in 1..3 graph f(x: f16[B,128,70] strides[8960,1,128], w: f16[128,64,4] strides[256,1,64]) {"
    " y = convolution(x, w, padding=[5], padding_after=[1], dilation=[2], groups=2, flip=true) return y }",
    "graph f(x: bf16[1,56,3,5,6] strides[5040,1,1680,336,56], w: bf16[32,56,2,3,2] strides[672,1,336,112,56]) { y, m = "
    "fusion(x, w) body(x, w) {"
    " p: f32 = convolution(x, w, stride=[1,2,1]) y = rms_norm(p, axes=[1]) m = reduce_mean(p, axes=[0,2,3,4]) yield y, "
    "m } return y, m }",
};

START_TEST(a_row_of_taps_may_share_a_tile) {
    const char *tile = _i & 1 ? "halo=1,tile_m=64,tile_n=32,pingpong=1,cluster_m=2" : "halo=1,tile_m=256,tile_n=64";
    ASSERT_AGREES(.graph = haloed[_i / 2], .sizes = _i / 2 == 2 ? "B=1;B=3" : NULL, .target = "sm_90", .knobs = tile,
                  .method = "taps share each tile", .seed = (uint64_t)_i);
}
END_TEST

/* Sharing the tile would spare plain arithmetic loads too, but it cannot start at a later row. */
START_TEST(without_tensor_cores_each_tap_has_its_own_tile) {
    const char *graph =
        fw_format(test_arena(),
                  "graph f(x: %s[2,32,2,3] strides[192,1,96,32], w: %s[8,32,2,2] strides[128,1,64,32]) {"
                  "  y = convolution(x, w) return y }",
                  _i ? "f64" : "f32", _i ? "f64" : "f32");
    ASSERT_COMPUTES(.graph = graph, .target = "sm_90", .method = "A by im2col TMA",
                    .inputs = TENSORS({"x", VALUES(1, 2, 4)}, {"w", VALUES(1)}),
                    .outputs = TENSORS({"y", VALUES(192, 384)}));
    ck_assert_int_eq(test_count_matches(test_listing(graph, (fw_compile_options){0}, "explain"), "halo="), 0);
}
END_TEST

START_TEST(windows_over_an_empty_image_give_zeros) {
    ASSERT_COMPUTES(.graph =
                        fw_format(test_arena(),
                                  "size W in 0..64 graph f(x: f16[2,64,4,W] strides[256*W,1,64*W,64],"
                                  "  w: f16[64,64,3,3] strides[576,1,192,64]) { y = convolution(x, w, %s) return y }",
                                  _i ? "stride=[3,3], padding=[3,3], padding_after=[3,0]" : "padding=[1,2]"),
                    .sizes = "W=0", .target = "sm_90", .inputs = TENSORS({"x", VALUES(1)}, {"w", VALUES(1)}),
                    .outputs = TENSORS({"y", VALUES(0)}));
}
END_TEST

#define SEVENTY_TWO "graph f(x: f16[2,72,5,7] strides[2520,1,504,72], w: f16[72,72,3,3] strides[648,1,216,72]) { y = "

/* Their channels fill from half to three quarters of whole steps. */
static const char *const loosely_filled[] = {
    SEVENTY_TWO "convolution(x, w, padding=[1,1]) return y }",
    SEVENTY_TWO "convolution_backward_data(x, w, padding=[1,0]) return y }",
    ("graph f(x: bf16[3,32,40] strides[1280,1,32], w: bf16[24,32,3] strides[96,1,32]) {"
     " y = convolution(x, w, dilation=[2]) return y }"),
};

START_TEST(channels_may_be_padded_to_whole_steps) {
    static const char *const forms[][2] = {{"pad_channels=0,swap=0", "A by cp.async"},
                                           {"pad_channels=1,halo=0", "A by im2col TMA"},
                                           {"halo=1", "taps share each tile"}};
    ASSERT_AGREES(.graph = loosely_filled[_i / 3], .passes = "fuse", .target = "sm_90", .knobs = forms[_i % 3][0],
                  .method = forms[_i % 3][1], .seed = (uint64_t)_i);
}
END_TEST

START_TEST(padded_channels_are_never_swapped) {
    fw_plan *plan = NULL;
    const fw_compile_options options = {sizeof options, "ptx", "sm_90", FW_NO_ASSEMBLY,
                                        .knobs = "pad_channels=1,swap=1"};
    ASSERT_FAILS(fw_compile(test_graph(loosely_filled[0]), &options, &plan), FW_INVALID,
                 "no tile can have pad_channels=1");
}
END_TEST

START_TEST(work_fuses_on_the_way_in_and_out) {
    ASSERT_AGREES(.graph = "size B in 1..9 graph f(x: f16[B,64,7,7] strides[3136,1,448,64], s: f16[64,1,1], w: "
                           "f16[48,64,3,3] strides[576,1,192,64], b: f32[48,1,1]) {"
                           "  y, m = fusion(x, s, w, b) body(x, s, w, b) { t = add(x, s) r = relu(t) p: f32 = "
                           "convolution(r, w, padding=[1,1])"
                           "  y: f16 = add(p, b) m: f32 = reduce_sum(y, axes=[0,2,3]) yield y, m } return y, m }",
                  .sizes = "B=1;B=5", .target = _i ? "sm_80" : "sm_90", .knobs = "swap=0", .launches = 2,
                  .method = "computed in registers");
}
END_TEST

/* With and without padding, of which only the first checks the image's bounds by itself. */
START_TEST(a_patch_that_may_overhang_still_shares_its_loads) {
    const char *graph = fw_format(test_arena(),
                                  "size B in 1..4 size H in 3..64 size W in 3..64"
                                  " graph f(x: bf16[B,16,H,W] strides[65536,1,1024,16], w: bf16[16,1,3,3]) {"
                                  " y: bf16 strides[65536,1,1024,16] = convolution(x, w, padding=[%d,%d], groups=16)"
                                  " return y }",
                                  _i, _i);
    const char *patch = "patch_0=4,patch_1=4,patch_2=2";
    ASSERT_AGREES(.graph = graph, .sizes = "B=1,H=3,W=3;B=2,H=11,W=7", .knobs = patch, .method = "stencil");
    const char *ptx = test_listing(graph, (fw_compile_options){.knobs = patch}, "ptx");
    ck_assert_int_eq(test_count_matches(ptx, "ld.global.v2.b32"), 24); /* 6 by 4 pixels */
}
END_TEST

/* Large enough that the copies pay. */
START_TEST(few_channels_are_padded_and_chains_stay_channels_last) {
    const char *report =
        test_listing("graph f(x: f16[32,3,224,224], u: f16[64,3,7,7], v: f16[64,64,3,3], w: f16[128,64,3,3]) {"
                     "  p = convolution(x, u, stride=[2,2], padding=[3,3]) r = relu(p) q = convolution(r, v, "
                     "padding=[1,1]) s = relu(q)"
                     "  y = convolution(s, w, padding=[1,1]) return y }",
                     (fw_compile_options){0}, "explain");
    ck_assert_int_eq(test_count_matches(report, "the general way"), 0);
    ck_assert_int_eq(test_count_matches(report, "by im2col TMA"), 2);
    ck_assert_int_le(test_count_matches(report, "method: map"), 4); /* the four inputs */
}
END_TEST

START_TEST(an_image_that_is_copied_takes_its_border) {
    ASSERT_AGREES(.graph = "size H in 24..40 graph f(x: f16[2,3,H,27], w: f16[48,3,7,7], d: f16[2,48,(H+1)/2,13]) {"
                           "  y = convolution(x, w, stride=[2,2], padding=[3,3], padding_after=[3,2])"
                           "  dw: f32 = convolution_backward_weight(d, x, window=[7,7], stride=[2,2], padding=[3,3],"
                           "    padding_after=[3,2]) return y, dw }",
                  .sizes = "H=24;H=37", .target = _i ? "sm_80" : "sm_90");
}
END_TEST

/* TMA is slow over rows of 144 bytes, so each block should load only half of them. */
START_TEST(a_cluster_shares_a_filter_whose_rows_split_sectors) {
    const char *report = test_listing("graph f(x: f16[64,72,60,60] strides[259200,1,4320,72], w: f16[80,72,3,3] "
                                      "strides[648,1,216,72]) { y: f16 strides[288000,1,4800,80] ="
                                      "  convolution(x, w, padding=[1,1]) return y }",
                                      (fw_compile_options){0}, "explain");
    ck_assert_int_eq(test_count_matches(report, "cluster_m=2"), 1);
}
END_TEST

TEST_SUITE(convolution, tests) {
    tcase_add_loop_test(tests, every_direction_agrees, 0, 3 * FW_COUNT(layers));
    tcase_add_loop_test(tests, every_setting_agrees, 0, 6 * FW_COUNT(settings));
    tcase_add_loop_test(tests, a_patch_that_may_overhang_still_shares_its_loads, 0, 2);
    tcase_add_test(tests, few_channels_are_padded_and_chains_stay_channels_last);
    tcase_add_loop_test(tests, an_image_that_is_copied_takes_its_border, 0, 2);
    tcase_add_test(tests, a_cluster_shares_a_filter_whose_rows_split_sectors);
    tcase_add_loop_test(tests, a_row_of_taps_may_share_a_tile, 0, 2 * FW_COUNT(haloed));
    tcase_add_loop_test(tests, without_tensor_cores_each_tap_has_its_own_tile, 0, 2);
    tcase_add_loop_test(tests, windows_over_an_empty_image_give_zeros, 0, 2);
    tcase_add_loop_test(tests, channels_may_be_padded_to_whole_steps, 0, 3 * FW_COUNT(loosely_filled));
    tcase_add_test(tests, padded_channels_are_never_swapped);
    tcase_add_loop_test(tests, work_fuses_on_the_way_in_and_out, 0, 2);
}
