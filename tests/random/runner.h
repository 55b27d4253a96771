/* Checks seeded random graphs, and shrinks those that fail. docs/verifying.md lists the environment variables. */
#ifndef FW_TESTS_RANDOM_RUNNER_H
#define FW_TESTS_RANDOM_RUNNER_H

#include "tests/random/recipe.h"

enum { DEFAULT_SHRINK_SECONDS = 30 };

/* The number in an environment variable, or `otherwise` if that is unset. */
uint64_t random_setting(const char *name, uint64_t otherwise);
/* Prints each failure with its seed and its graph, and fails the test at the end if there was one. */
void assert_random_graphs_agree(recipe_focus focus, uint64_t default_count);

/* What graphs are checked for in the place of checks.h. */
typedef struct {
    const char *name;
    recipe (*adapt)(fw_arena *arena, recipe generated); /* may be NULL */
    fw_status (*check)(fw_arena *arena, const recipe *test, const fw_graph *graph);
} random_subject;

void assert_random_graphs_suit(const random_subject *subject, recipe_focus focus, uint64_t default_count);
/* That each of the pieces of text, which have `|` between them, is in at least two of the first graphs. A part of a
 * pattern whose statements were always refused would otherwise go missing unseen. */
void assert_focus_reaches(recipe_focus focus, uint64_t count, const char *marks);

#endif
