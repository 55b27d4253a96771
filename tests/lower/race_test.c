#include "base/vec.h"
#include "lower/race.h"
#include "tests/support/test.h"

#include <math.h>

enum { ROUNDS = 9, MOST_RIVALS = 8 };

/* Each turn takes the rival's true time, slowed by `drift` for every turn before it, and off by up to `noise`. */
typedef struct {
    double times[MOST_RIVALS];
    double drift, noise;
    uint32_t random;
    int turns;
} clock_model;

static fw_status read_clock(void *context, size_t rival, double *microseconds) {
    clock_model *clock = context;
    clock->random = clock->random * 1664525 + 1013904223;
    double jitter = clock->noise * (ldexp(clock->random, -31) - 1);
    *microseconds = clock->times[rival] * pow(1 + clock->drift, clock->turns++) * (1 + jitter);
    return clock->times[rival] ? FW_OK : FW_FAIL(FW_DEVICE_ERROR, "the card fell off the bus");
}

static fw_standing *race(clock_model *clock, size_t count, fw_race_policy policy) {
    fw_standing *standings = FW_NEW(test_arena(), fw_standing, count);
    ASSERT_OK(fw_race(test_arena(), (fw_stopwatch){read_clock, clock}, count, ROUNDS, policy, standings));
    return standings;
}

START_TEST(finds_a_small_gain_under_a_large_drift) {
    fw_standing *standings = race(&(clock_model){{100, 101, 96}, .drift = 0.01}, 3, FW_DROP_LOSERS);
    ck_assert(!standings[0].beats_incumbent && !standings[1].beats_incumbent && standings[2].beats_incumbent);
    ck_assert_double_eq_tol(standings[2].microseconds / standings[0].microseconds, 0.96, 0.02);
}
END_TEST

START_TEST(drops_clear_losers_after_two_rounds_but_never_the_incumbent) {
    clock_model clock = {{200, 100, 150, 101}};
    fw_standing *standings = race(&clock, 4, FW_DROP_LOSERS);
    ck_assert(standings[2].was_dropped && !standings[2].beats_incumbent);
    ck_assert_double_eq(standings[2].microseconds, 150);
    ck_assert_int_eq(standings[2].rounds, 2);
    ck_assert_int_eq(clock.turns, 3 * ROUNDS + 2);
}
END_TEST

START_TEST(can_time_everyone_to_the_end) {
    ck_assert_int_eq(race(&(clock_model){{100, 900}}, 2, FW_TIME_ALL)[1].rounds, ROUNDS);
}
END_TEST

START_TEST(a_negligible_gain_does_not_count) {
    ck_assert(!race(&(clock_model){{100, 99.5}}, 2, FW_DROP_LOSERS)[1].beats_incumbent);
}
END_TEST

START_TEST(noise_seldom_passes_for_a_gain_or_hides_one) {
    int false_wins = 0;
    int true_wins = 0;
    for (uint32_t seed = 0; seed < 200; seed++) {
        false_wins += race(&(clock_model){{100, 100}, 0, 0.05, seed * 7919}, 2, FW_DROP_LOSERS)[1].beats_incumbent;
        true_wins += race(&(clock_model){{100, 90}, 0, 0.05, seed * 7919}, 2, FW_DROP_LOSERS)[1].beats_incumbent;
    }
    ck_assert_int_le(false_wins, 20);
    ck_assert_int_ge(true_wins, 190);
}
END_TEST

START_TEST(a_failed_turn_ends_the_race) {
    fw_standing standings[2];
    ASSERT_FAILS(
        fw_race(test_arena(), (fw_stopwatch){read_clock, &(clock_model){{100, 0}}}, 2, ROUNDS, FW_TIME_ALL, standings),
        FW_DEVICE_ERROR, "fell off");
}
END_TEST

TEST_SUITE(race, tests) {
    tcase_add_test(tests, finds_a_small_gain_under_a_large_drift);
    tcase_add_test(tests, drops_clear_losers_after_two_rounds_but_never_the_incumbent);
    tcase_add_test(tests, can_time_everyone_to_the_end);
    tcase_add_test(tests, a_negligible_gain_does_not_count);
    tcase_add_test(tests, noise_seldom_passes_for_a_gain_or_hides_one);
    tcase_add_test(tests, a_failed_turn_ends_the_race);
}
