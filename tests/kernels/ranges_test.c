/* One plan for a wide range of named sizes: its variants are right, few, and by the cost model nearly as fast as a plan
 * for the exact size. */
#include "base/random.h"
#include "lower/compile.h"
#include "lower/harness.h"
#include "lower/ptx/family/sweep.h"
#include "lower/ptx/variants/partition.h"
#include "runtime/program.h"
#include "tests/support/kernel_test.h"

#include <math.h>
#include <stdlib.h>

static const struct {
    const char *graph;
    const char *checked; /* sizes that reach several variants, and are small enough for the emulator */
} cases[] = {
    {"size M in 1..65536 size N in 1..131072 graph softmax(x: bf16[M,N]) { y = softmax(x, axis=1) return y }",
     "M=1,N=1;M=3,N=64;M=70,N=65;M=5,N=1000;M=2,N=4096;M=1,N=4097;M=1,N=20000;M=1,N=131072"},
    {"size M in 1..65536 size N in 1..16384 graph norm(x: f16[M,N], g: f16[N], b: f16[N]) {"
     " y = layer_norm(x, g, b) return y }",
     "M=1,N=8;M=300,N=31;M=9,N=768;M=2,N=5001;M=1,N=16384"},
    {"size M in 0..65536 size N in 0..1048576 graph rows(x: f32[M,N]) { y = reduce_sum(x, axes=[1]) return y }",
     "M=0,N=4;M=4,N=0;M=1,N=100000;M=2000,N=4;M=33,N=515"},
    {"size M in 1..1048576 size N in 1..8192 graph columns(x: bf16[M,N]) { y: f32 = reduce_sum(x, axes=[0]) return y }",
     "M=1,N=8192;M=5000,N=8;M=100,N=33"},
    {"size M in 1..65536 size N in 1..8192 graph bias(x: bf16[M,N], b: bf16[N]) { y = add(x, b) return y }",
     "M=1,N=1;M=2000,N=8;M=7,N=1001;M=3,N=8192"},
    {"size L in 64..65536 size M in 1..65536 graph pitched(x: f16[M,64] strides[L,1]) { y = exp(x) return y }",
     "M=9,L=64;M=9,L=67;M=200,L=72"},
    {"size M in 1..65536 size N in 1..65536 graph scan(x: i32[M,N]) { y = scan(x, axis=1) return y }",
     "M=1,N=20000;M=3000,N=3;M=40,N=130"},
    {"size M in 1..65536 size N in 8..65536 graph top(x: f32[M,N]) { y, i = top_k(x, k=4) return y, i }",
     "M=300,N=8;M=5,N=257;M=1,N=20000"},
    {"size M in 1..65536 size N in 1..4096 size S in 1..4096 graph segments(x: bf16[M,N], o: i32[S+1]) {"
     " y = segment_reduce(x, o) return y }",
     "M=2000,N=8,S=2;M=50,N=33,S=40"},
    {"size M in 1..65536 graph gemm(a: bf16[M,4096], b: bf16[4096,4096] strides[1,4096]) { y = matmul(a, b) return y "
     "}"},
    {"size M in 1..16384 size N in 64..16384 size K in 64..16384"
     " graph gemm(a: f16[M,K], b: f16[K,N]) { y = matmul(a, b) return y }",
     "M=1,N=64,K=64;M=8,N=256,K=512;M=130,N=72,K=64;M=65,N=67,K=71"},
    {"size B in 1..256 size S in 1..16384 size T in 1..65536"
     " graph attend(q: bf16[B,8,S,64], k: bf16[B,2,T,64], v: bf16[B,2,T,64]) {"
     " o = attention(q, k, v, causal=bottom_right) return o }",
     "B=1,S=1,T=1;B=2,S=1,T=300;B=1,S=130,T=130"},
};

typedef struct {
    fw_subject subject;
    fw_survey survey;
    fw_partition partition;
} surveyed_unit;

typedef FW_VEC(surveyed_unit) surveyed_units;

static surveyed_units survey_units(const fw_graph *graph, fw_size_values fixed, bool is_detour) {
    fw_compile_options options = {sizeof options, "ptx", "sm_90", .sizes = fixed};
    fw_request request;
    fw_job *job = NULL;
    ASSERT_OK(fw_request_start(test_arena(), graph, &options, FW_REQUIRE_TARGET, &request));
    ASSERT_OK(fw_job_start(test_arena(), graph, &request.options, &fw_ptx_backend, request.target, &job));
    job->circumstances.is_detour = is_detour;
    fw_note_typical_sizes(job->graph);
    ASSERT_OK(fw_job_run_passes(job));
    surveyed_units units = {0};
    FW_EACH_NODE (node, job->graph) {
        fw_tensors results = fw_node_results(job->graph, node);
        surveyed_unit unit = {
            {test_arena(), job,
             fw_graph_extract(test_arena(), job->graph, (fw_nodes){&node, 1}, results, &(fw_tensors){0})}};
        ASSERT_OK(fw_take_survey(&unit.subject, &unit.survey));
        if (unit.survey.candidates.count)
            fw_partition_range(test_arena(), job->plan.sizes, &unit.survey, &unit.partition);
        FW_PUSH(test_arena(), units, unit);
    }
    return units;
}

static int64_t evaluate(const fw_sizes *sizes, fw_dim dim, fw_size_values at) {
    int64_t values[FW_MAX_NAMED_SIZES];
    for (size_t i = 0; i < at.count; i++) values[i] = at.items[i].value;
    return fw_size_evaluate(sizes, dim, values);
}

static fw_sample sample_at(const surveyed_unit *unit, fw_size_values at) {
    const fw_range *range = &unit->survey.range;
    fw_sample sample = {.is_aligned = true};
    for (int i = 0; i < range->size_count; i++) {
        sample.corner[i] = at.items[range->numbers[i]].value;
        sample.is_aligned &= !range->multiples[i] || sample.corner[i] % range->multiples[i] == 0;
    }
    for (int i = 0; i < FW_MEASURES; i++)
        sample.corner[range->size_count + i] = evaluate(unit->subject.body->sizes, range->measures[i], at);
    return sample;
}

/* The variant that runs at those sizes, which become its typical ones. */
static fw_task task_at(const surveyed_unit *unit, fw_size_values at) {
    const fw_survey *survey = &unit->survey;
    fw_sample sample = sample_at(unit, at);
    fw_task task;
    if (!unit->partition.count) {
        ASSERT_OK(fw_analyse_body(test_arena(), unit->subject.job, unit->subject.body, NULL, &task));
    } else {
        const fw_box *box = unit->partition.boxes;
        while (!fw_box_holds(&survey->range, box, &sample)) box++;
        ASSERT_OK(fw_analyse_for(&unit->subject, &survey->range, &survey->candidates.items[box->candidate].brief, NULL,
                                 &task));
    }
    for (size_t i = 0; i < at.count; i++) fw_size_set_typical(task.body->sizes, i, at.items[i].value);
    return task;
}

static double time_of(surveyed_units units, fw_size_values at) {
    double total = 0;
    FW_EACH (unit, units) {
        fw_task task = task_at(unit, at);
        total += task.family->predict(&task);
    }
    return total;
}

static bool takes_detour(surveyed_units units, fw_size_values at) {
    FW_EACH (unit, units) {
        fw_sample sample = sample_at(unit, at);
        if (fw_takes_detour(&unit->survey, &sample)) return true;
    }
    return false;
}

/* Evenly on a log scale, and three times in four at multiples of 16. */
static fw_size_values draw_sizes(const fw_sizes *sizes, fw_random *random) {
    size_t count = fw_size_variable_count(sizes);
    fw_size_value *values = FW_NEW(test_arena(), fw_size_value, count);
    bool is_round = fw_random_below(random, 4) > 0;
    for (size_t i = 0; i < count; i++) {
        const fw_size_variable *size = fw_size_variable_at(sizes, i);
        double least = fmax((double)size->least, 2);
        int64_t value = (int64_t)(least * pow((double)size->most / least, fw_random_fraction(random)));
        values[i] = (fw_size_value){size->name, is_round && value > 16 ? value / 16 * 16 : value};
    }
    return (fw_size_values){values, count};
}

START_TEST(the_model_puts_a_range_within_15_percent_of_exact_plans) {
    enum { DRAWS = 60 };
    fw_graph *graph = test_graph(cases[_i].graph);
    const fw_size_values none = {0};
    const surveyed_units ways[] = {survey_units(graph, none, false), survey_units(graph, none, true)};
    fw_random random = {1};
    double mean = 0;
    for (int drawn = 0; drawn < DRAWS;) {
        fw_size_values at = draw_sizes(graph->sizes, &random);
        if (evaluate(graph->sizes, fw_count_bytes(graph), at) > INT64_C(1) << 33) continue;
        double loss = log(time_of(ways[takes_detour(ways[0], at)], at) / time_of(survey_units(graph, at, false), at));
        mean += loss / DRAWS;
        drawn++;
    }
    ck_assert_double_lt(exp(mean), 1.15);
}
END_TEST

START_TEST(one_variant_runs_at_any_size_and_is_right) {
    fw_compile_options options = {sizeof options, "ptx", "sm_90", FW_NO_ASSEMBLY};
    fw_request request;
    fw_job *job = NULL;
    ASSERT_OK(fw_request_start(test_arena(), test_graph(cases[_i].graph), &options, FW_REQUIRE_TARGET, &request));
    ASSERT_OK(fw_request_lower(&request, &fw_ptx_backend, &job));
    const fw_unit *unit = job->units.items[0];
    ck_assert_uint_le(unit->variants.count, FW_MOST_VARIANTS);
    ck_assert_uint_gt(unit->variants.count, 1);
    fw_random random = {2};
    for (int drawn = 0; drawn < 1000; drawn++) {
        fw_size_values at = draw_sizes(job->plan.sizes, &random);
        int64_t running = 0;
        FW_EACH (variant, unit->variants) running += llabs(evaluate(job->plan.sizes, variant->guard, at));
        ck_assert_int_eq(running, 1);
    }
    if (cases[_i].checked) ASSERT_AGREES(.graph = cases[_i].graph, .sizes = cases[_i].checked);
}
END_TEST

START_TEST(long_rows_fill_their_tiles_and_keep_their_vectors) {
    const surveyed_units units = survey_units(test_graph(cases[0].graph), (fw_size_values){0}, false);
    ck_assert_uint_eq(units.count, 1);
    for (int length = 1024; length <= 131072; length *= 2) {
        const fw_task task = task_at(units.items, test_sizes(fw_format(test_arena(), "M=4096,N=%d", length)));
        const fw_sweep *sweep = task.analysis;
        ck_assert_int_eq(sweep->layout.shape[0], length);
        ck_assert_int_eq(fw_vector_width(&sweep->tiling, sweep->tiling.accesses.items, 0), 8);
    }
}
END_TEST

START_TEST(a_split_reduction_makes_one_wave_at_any_size) {
    const char *graph = "size B in 1..64 graph f(x: bf16[B,100000,64]) { y: f32 = reduce_sum(x, axes=[1]) return y }";
    const fw_plan_data *plan = fw_plan_contents(test_plan(
        test_graph(graph),
        (fw_compile_options){.backend = "ptx", .flags = FW_NO_ASSEMBLY, .target = "sm_90", .knobs = "occupancy=2"}));
    const int64_t wave = 2 * (int64_t)plan->variants.items->target->multiprocessors;
    for (int64_t batch = 1; batch <= 64; batch *= 4) {
        int64_t blocks = fw_size_evaluate(plan->sizes, plan->variants.items->steps.items->launch.blocks, &batch);
        ck_assert_int_le(blocks, wave);
        ck_assert_int_gt(blocks, wave - batch);
    }
}
END_TEST

/* The second has indices of 64 bits. */
START_TEST(kernels_multiply_rather_than_divide_by_named_sizes) {
    const char *graph = fw_format(test_arena(),
                                  "size A in 0..%d size B in 0..999 size C in 1..999 graph f(x: i32[A,B,C]) {"
                                  " t = transpose(x, order=[2,0,1]) y = reshape(t, shape=[A*B*C]) return y }",
                                  _i ? 1 << 20 : 99);
    const char *ptx = test_listing(graph, (fw_compile_options){0}, "ptx");
    ck_assert_int_eq(test_count_matches(ptx, "div.") + test_count_matches(ptx, "rem."), 0);
    ASSERT_AGREES(.graph = graph, .sizes = "A=1,B=1,C=1;A=5,B=0,C=3;A=3,B=64,C=7;A=2,B=7,C=999");
}
END_TEST

static fw_status note_variant(const fw_run_state *run, void *position) {
    *(ptrdiff_t *)position = run->loaded - run->program->variants.items;
    return FW_OK;
}

static const char any_depth[] = "size K in 64..16384 graph f(a: f16[512,K], b: f16[K,512], x: f32[9999]) { y = "
                                "matmul(a, b) z = exp(x) return y, z }";

START_TEST(a_large_product_of_unaligned_rows_takes_the_detour) {
    const fw_plan *plan = test_plan(test_graph(any_depth), (fw_compile_options){.backend = "ptx", .target = "sm_90"});
    ck_assert_uint_eq(fw_plan_contents(plan)->variants.count, 2);
    const struct {
        const char *sizes;
        bool is_detour;
    } points[] = {{"K=511", false}, {"K=513", true}, {"K=520", false}};
    for (size_t i = 0; i < FW_COUNT(points); i++) {
        fw_harness *harness = NULL;
        ptrdiff_t variant = -1;
        fw_device *device = test_device("emulator");
        ASSERT_OK(fw_harness_new(fw_arena_new(test_arena()), plan, device,
                                 &(fw_harness_options){test_sizes(points[i].sizes)}, &harness));
        ASSERT_OK(fw_with_run(harness->program, &harness->execution, note_variant, &variant));
        ck_assert_int_eq(variant, !points[i].is_detour);
    }
    ASSERT_AGREES(.graph = any_depth, .sizes = "K=513", .method = "The detour for unaligned sizes");
    ck_assert_int_eq(test_count_matches(test_listing(any_depth, (fw_compile_options){0}, "ptx"), ".entry "),
                     (int)fw_plan_contents(plan)->modules.count);
}
END_TEST

START_TEST(a_pin_holds_at_every_size) {
    fw_compile_options options = {
        .backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY, .knobs = "exp_1.threads=512"};
    const fw_plan_data *plan = fw_plan_contents(test_plan(test_graph(any_depth), options));
    FW_EACH (variant, plan->variants) ck_assert_int_eq(FW_LAST(variant->steps).launch.threads, 512);
}
END_TEST

START_TEST(named_sizes_that_a_window_has_shrunk_can_be_merged) {
    ASSERT_AGREES(.graph = "size H in 3..64 size W in 3..64 graph flat(x: f32[2,4,H,W], w: f32[8,4,3,3]) {"
                           " y = convolution(x, w) z = reshape(y, shape=[2,8,(H-2)*(W-2)]) s = softmax(z) return s }",
                  .sizes = "H=3,W=3;H=9,W=14");
    ASSERT_AGREES(.graph = "size N in 1..4 graph pool(x: f32[N-1,N,1,N,3]) {"
                           " y = avg_pool(x, window=[2], stride=[1]) return y }",
                  .sizes = "N=1;N=3");
}
END_TEST

TEST_SUITE(ranges, tests) {
    tcase_add_test(tests, long_rows_fill_their_tiles_and_keep_their_vectors);
    tcase_add_test(tests, a_split_reduction_makes_one_wave_at_any_size);
    tcase_add_loop_test(tests, kernels_multiply_rather_than_divide_by_named_sizes, 0, 2);
    tcase_add_test(tests, named_sizes_that_a_window_has_shrunk_can_be_merged);
    tcase_add_test(tests, a_pin_holds_at_every_size);
    tcase_add_test(tests, a_large_product_of_unaligned_rows_takes_the_detour);
    tcase_add_loop_test(tests, the_model_puts_a_range_within_15_percent_of_exact_plans, 0, FW_COUNT(cases));
    tcase_add_loop_test(tests, one_variant_runs_at_any_size_and_is_right, 0, FW_COUNT(cases));
}
