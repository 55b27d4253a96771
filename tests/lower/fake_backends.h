/* Two backends, "first" and "second", that stand in for the GPU backends where choosing and tuning are tested. Their
 * plans run on the CPU, a unit for each node, and the fake clock reads their times off them.
 *
 *   op     first                                              second
 *   exp    has the knob `tile`, 2 by default; see the table   30 us
 *   neg    10 us                                              5 us
 *   sin    refuses                                            30 us
 *   cos    refuses                                            refuses
 *   log    fails                                              30 us
 *   abs    unrepeatable, and with a note                      30 us
 *   tanh   as exp, but two steps of 3 us where M <= 8         30 us
 *   erf    gains by the knobs `left` and `right`, each alone   30 us
 *   sqrt   as exp, but the tiles above 3 are suggested too    30 us */
#ifndef FW_TESTS_LOWER_FAKE_BACKENDS_H
#define FW_TESTS_LOWER_FAKE_BACKENDS_H

#include "lower/compile.h"
#include "lower/contest.h"

/* Tile 1 takes 90 us, 2 takes 40 and 3 takes 20. Tile 4 does not fit, 5 takes 10 but is wrong, and 6 fails to compile.
 */

/* For a graph with that body, which reads `x: f32[M]` and makes `y`. Its backends are the two. */
fw_request fake_request(const char *body, fw_compile_options options);
/* The CPU, with the fake clock. */
fw_testbed fake_testbed(void);

#endif
