/* Expected text that lives in the repository. With FW_BLESS=1 in the environment, tests rewrite it instead of failing.
 */
#ifndef FW_TESTS_SUPPORT_GOLDEN_H
#define FW_TESTS_SUPPORT_GOLDEN_H

/* Fails at the first line in which the file differs from `text`. */
void assert_file_holds(const char *path, const char *text);
/* The same for two texts. `label` names them in the failure. */
void assert_same_text(const char *label, const char *expected, const char *actual);

#endif
