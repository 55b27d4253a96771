#include "base/suggest.h"

#include "base/integer.h"

#include <string.h>

enum { LONGEST_COMPARED = 63 };

static int fold_case(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static bool same_letter(char a, char b) { return fold_case(a) == fold_case(b); }

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`, ignoring case. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    uint8_t table[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1];
    for (size_t i = 0; i <= a_length; i++) table[i][0] = (uint8_t)i;
    for (size_t j = 0; j <= b_length; j++) table[0][j] = (uint8_t)j;
    for (size_t i = 1; i <= a_length; i++) {
        for (size_t j = 1; j <= b_length; j++) {
            int64_t best = table[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
            best = fw_lesser(best, fw_lesser(table[i - 1][j], table[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                best = fw_lesser(best, table[i - 2][j - 2] + 1);
            table[i][j] = (uint8_t)best;
        }
    }
    return table[a_length][b_length];
}

void fw_suggestion_consider(fw_suggestion *suggestion, const char *candidate) {
    size_t written_length = strnlen(suggestion->written, LONGEST_COMPARED + 1);
    size_t candidate_length = strnlen(candidate, LONGEST_COMPARED + 1);
    if (written_length > LONGEST_COMPARED || candidate_length > LONGEST_COMPARED) return;
    size_t distance = edit_distance(suggestion->written, written_length, candidate, candidate_length);
    bool is_near = distance <= (written_length + 1) / 3;
    if (is_near && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

const char *fw_suggestion_text(fw_arena *arena, const fw_suggestion *suggestion) {
    return suggestion->best ? fw_format(arena, "; did you mean '%s'?", suggestion->best) : "";
}
