/* Shrinking a failing recipe: any smaller one that is valid and still fails takes its place, until none is. */
#include "base/integer.h"
#include "tests/random/recipe.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
    fw_arena *arena;
    recipe best;
    time_t deadline;
    bool (*still_fails)(const recipe *, void *);
    void *context;
} shrinker;

static recipe copy_of_best(const shrinker *s) {
    recipe copy = s->best;
    copy.statements.items = FW_COPY(s->arena, recipe_statement, copy.statements.items, copy.statements.count);
    copy.statements.capacity = copy.statements.count;
    return copy;
}

static void remove_statement(recipe *self, size_t position) {
    recipe_statement *items = self->statements.items;
    memmove(items + position, items + position + 1, (--self->statements.count - position) * sizeof *items);
}

static void remove_unused(recipe *self) {
    for (size_t position = self->statements.count; position--;) {
        const recipe_statement *statement = &self->statements.items[position];
        bool is_used = false;
        for (size_t i = 0; i < statement->result_count; i++)
            is_used |= statement->results[i].is_output || recipe_reads(self, statement->results[i].name);
        if (!is_used) remove_statement(self, position);
    }
}

static bool attempt(shrinker *s, recipe candidate) {
    if (time(NULL) >= s->deadline) return false;
    fw_arena *scratch = fw_arena_new(s->arena);
    fw_graph *graph = NULL;
    fw_status status = recipe_graph(scratch, &candidate, &graph);
    bool is_kept = !status && s->still_fails(&candidate, s->context);
    fw_status_free(status);
    fw_arena_free(scratch);
    if (is_kept) s->best = candidate;
    return is_kept;
}

/* An edit changes one result of one statement, and says whether that made the recipe smaller. */
typedef bool (*edit)(fw_arena *arena, recipe *self, size_t position, size_t result);

static void stop_returning(recipe_tensor *tensor) {
    if (tensor->is_output) tensor->layout = NULL;
    tensor->is_output = false;
}

static bool return_only_this(fw_arena *arena, recipe *self, size_t position, size_t result) {
    (void)arena;
    recipe_tensor *kept = &self->statements.items[position].results[result];
    if (!self->statements.items[position].call) return false;
    bool has_others = false;
    FW_EACH (statement, self->statements)
        for (recipe_tensor *other = statement->results; other < statement->results + statement->result_count; other++) {
            if (other == kept) continue;
            has_others |= other->is_output;
            stop_returning(other);
        }
    kept->is_output = true;
    return has_others;
}

static bool drop_output(fw_arena *arena, recipe *self, size_t position, size_t result) {
    (void)arena;
    recipe_tensor *tensor = &self->statements.items[position].results[result];
    bool was_output = tensor->is_output;
    stop_returning(tensor);
    return was_output;
}

static bool turn_into_inputs(fw_arena *arena, recipe *self, size_t position, size_t result) {
    recipe_statement statement = self->statements.items[position];
    if (!statement.call || result) return false;
    remove_statement(self, position);
    for (size_t i = 0; i < statement.result_count; i++) {
        stop_returning(&statement.results[i]);
        FW_PUSH(arena, self->statements, (recipe_statement){.results = {statement.results[i]}, .result_count = 1});
    }
    return true;
}

recipe without_statement(fw_arena *arena, recipe self, size_t position) {
    recipe rest = copy_of_best(&(shrinker){arena, self});
    turn_into_inputs(arena, &rest, position, 0);
    FW_EACH (statement, rest.statements)
        for (recipe_tensor *result = statement->results;
             statement->call && result < statement->results + statement->result_count; result++)
            result->is_output |= recipe_reads(&self, result->name) && !recipe_reads(&rest, result->name);
    remove_unused(&rest);
    return rest;
}

static bool drop_layout(fw_arena *arena, recipe *self, size_t position, size_t result) {
    (void)arena;
    recipe_tensor *tensor = &self->statements.items[position].results[result];
    bool had_layout = tensor->layout;
    tensor->layout = NULL;
    return had_layout;
}

static bool apply_everywhere(shrinker *s, edit change) {
    bool has_shrunk = false;
    for (size_t position = 0; position < s->best.statements.count; position++)
        for (size_t i = 0; position < s->best.statements.count && i < s->best.statements.items[position].result_count;
             i++) {
            recipe candidate = copy_of_best(s);
            if (!change(s->arena, &candidate, position, i)) continue;
            remove_unused(&candidate);
            has_shrunk |= attempt(s, candidate);
        }
    return has_shrunk;
}

static void replace_in(fw_arena *arena, const char **text, const char *word, const char *replacement) {
    if (!*text) return;
    fw_text result = {.arena = arena};
    const char *rest = *text;
    for (const char *found; (found = find_word(rest, word)); rest = found + strlen(word))
        fw_text_printf(&result, "%.*s%s", (int)(found - rest), rest, replacement);
    fw_text_add(&result, rest);
    *text = fw_text_string(&result);
}

/* Replaces a named size, or a number wherever it is written, which mostly keeps dims that must agree in step. */
static recipe with_number(const shrinker *s, const char *word, int64_t number) {
    recipe candidate = copy_of_best(s);
    const char *replacement = fw_format(s->arena, "%" PRId64, number);
    FW_EACH (statement, candidate.statements) {
        replace_in(s->arena, &statement->call, word, replacement);
        replace_in(s->arena, &statement->callee, word, replacement);
        for (size_t i = 0; i < statement->result_count; i++) {
            replace_in(s->arena, &statement->results[i].dims, word, replacement);
            replace_in(s->arena, &statement->results[i].layout, word, replacement);
        }
    }
    return candidate;
}

static bool shrink_named_size(shrinker *s, size_t position) {
    recipe_size size = s->best.sizes[position];
    for (int run = 0; run < RUN_COUNT; run++) {
        recipe candidate = with_number(s, size.name, size.values[run]);
        candidate.sizes[position].name = NULL;
        if (attempt(s, candidate)) return true;
    }
    recipe candidate = s->best;
    int64_t half = fw_round_up(fw_greater(size.least, size.values[0] / 2), size.multiple_of);
    for (int run = 0; run < RUN_COUNT; run++) candidate.sizes[position].values[run] = fw_lesser(half, size.values[run]);
    return half < size.values[0] && attempt(s, candidate);
}

static bool shrink_number(shrinker *s, int64_t number) {
    const char *word = fw_format(s->arena, "%" PRId64, number);
    const int64_t smaller[] = {1, 2, 8, number / 16 * 8, number / 2 | 1};
    for (size_t i = 0; i < FW_COUNT(smaller); i++)
        if (smaller[i] > 0 && smaller[i] < number && attempt(s, with_number(s, word, smaller[i]))) return true;
    return false;
}

static bool shrink_dims(shrinker *s) {
    bool has_shrunk = false;
    for (size_t i = 0; i < MAX_SIZES; i++)
        if (s->best.sizes[i].name) has_shrunk |= shrink_named_size(s, i);
    for (size_t position = 0; position < s->best.statements.count; position++) {
        const recipe_statement *statement = &s->best.statements.items[position];
        for (char *cursor = statement->call ? NULL : fw_copy_string(s->arena, statement->results[0].dims);
             cursor && *cursor; cursor++) {
            if (!isdigit((unsigned char)*cursor) || !shrink_number(s, strtoll(cursor, &cursor, 10))) continue;
            has_shrunk = true;
            break;
        }
    }
    return has_shrunk;
}

static void drop_flags(shrinker *s) {
    recipe candidate = s->best;
    candidate.verify_flags = 0;
    if (s->best.verify_flags) attempt(s, candidate);
    candidate = s->best;
    candidate.compile_flags = 0;
    if (s->best.compile_flags) attempt(s, candidate);
}

recipe shrink_recipe(fw_arena *arena, recipe failing, int seconds, bool (*still_fails)(const recipe *, void *),
                     void *context) {
    shrinker s = {arena, failing, time(NULL) + seconds, still_fails, context};
    const edit edits[] = {return_only_this, drop_output, turn_into_inputs, drop_layout};
    for (bool has_shrunk = true; has_shrunk;) {
        has_shrunk = false;
        for (size_t i = 0; i < FW_COUNT(edits); i++) has_shrunk |= apply_everywhere(&s, edits[i]);
        has_shrunk |= shrink_dims(&s);
    }
    drop_flags(&s);
    return s.best;
}
