/* Seeded random configurations of attention, checked as the other random graphs are. */
#include "tests/random/runner.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_COUNT = 60 };

static recipe_focus chosen_focus(void) {
    const char *text = getenv("FW_RANDOM_FOCUS");
    if (!text || !*text) return FOCUS_ATTENTION;
    ck_assert_msg(!strcmp(text, "training"), "FW_RANDOM_FOCUS is \"%s\", not training", text);
    return FOCUS_TRAINING;
}

START_TEST(random_attention_agrees_with_the_reference) { assert_random_graphs_agree(chosen_focus(), DEFAULT_COUNT); }
END_TEST

START_TEST(the_generator_reaches_every_feature) {
    assert_focus_reaches(
        FOCUS_ATTENTION, 400,
        ": f16[|: bf16[|: f8e4m3[|: f8e5m2[|size M in| align |by_value|,0,|axis=1, start=|axis=3, start=|"
        "causal=top_left|causal=bottom_right|keys_before=|keys_after=|visible=|blocks=|block=[|intervals=|"
        "q_lengths=|kv_lengths=|q_offsets=|kv_offsets=|longest_q=|longest_kv=| pages=|v_pages=|= scan(|"
        "scale=-|scale=x|bias=|sink=|dropout=|softmax=false|= silu(|0.03125|= tanh(|= gather(|new = mul(s|-inf|"
        "prefix|= trunc_div(|a = remainder(|= logical_not(|= ne(|= sigmoid(|= cast(|= reshape(|"
        "attention_backward(|score_gradient(|tanh_backward(|silu_backward(| lse=|delta=|dlse=|half_sums=|,1024]");
}
END_TEST

TEST_SUITE(attention_random, tests) {
    tcase_set_timeout(tests, 0); /* each check has its own */
    tcase_add_test(tests, random_attention_agrees_with_the_reference);
    tcase_add_test(tests, the_generator_reaches_every_feature);
}
