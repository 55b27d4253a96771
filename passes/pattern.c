/* Matching a tensor against a pattern that is written as text. */
#include "base/real.h"
#include "ir/mutate.h"

#include <string.h>

enum { MOST_TERMS = 64, MOST_OPERANDS = 8 };

typedef struct term {
    int capture; /* or -1 */
    fw_op op;
    bool is_number;
    double number;
    const struct term *operands[MOST_OPERANDS];
    size_t operand_count;
} term;

/* Reading */

typedef struct {
    fw_arena *arena;
    const char *cursor;
    size_t count;
} reader;

static bool take(reader *r, char mark) {
    r->cursor += strspn(r->cursor, " \t\n");
    if (*r->cursor != mark) return false;
    r->cursor++;
    return true;
}

static bool read_number(reader *r, double *value) {
    bool is_negative = take(r, '-');
    size_t length = strspn(r->cursor, "0123456789.");
    if (!length || memchr(r->cursor, '.', length) != memrchr(r->cursor, '.', length)) return false;
    *value = fw_real_from_decimal(r->arena, r->cursor, length) * (is_negative ? -1 : 1);
    r->cursor += length;
    return true;
}

static const term *read_term(reader *r);

static bool read_operands(reader *r, term *t) {
    if (!take(r, '(')) return false;
    if (take(r, ')')) return true;
    do {
        if (t->operand_count == MOST_OPERANDS) return false;
        t->operands[t->operand_count] = read_term(r);
        if (!t->operands[t->operand_count++]) return false;
    } while (take(r, ','));
    return take(r, ')');
}

/* NULL if it is not well formed. */
static const term *read_term(reader *r) {
    if (++r->count > MOST_TERMS) return NULL;
    term *t = FW_NEW(r->arena, term, 1);
    t->capture = -1;
    if (take(r, '$')) {
        if (*r->cursor < '0' || *r->cursor > '9') return NULL;
        t->capture = *r->cursor++ - '0';
        if (!take(r, '=')) return t;
    }
    if (take(r, '_')) return t;
    t->is_number = read_number(r, &t->number);
    if (t->is_number) return t;
    size_t length = strcspn(r->cursor, "(), \t\n");
    t->op = fw_op_from_name(fw_copy_chars(r->arena, r->cursor, length));
    if (!t->op) return NULL;
    r->cursor += length;
    return read_operands(r, t) ? t : NULL;
}

/* Matching. What is left to match is a list, so that a later failure can come back and swap operands that commute. */

typedef struct goal {
    const term *term;
    fw_tensor tensor;
    const struct goal *next;
} goal;

static bool solve(const fw_graph *graph, const goal *first, fw_captures captures, fw_captures *out);

static bool solve_operands(const fw_graph *graph, const goal *first, fw_captures captures, fw_captures *out) {
    const term *t = first->term;
    fw_node node = fw_produced_by(graph, first->tensor, t->op);
    if (!node.id || fw_node_result(graph, node, 0).id != first->tensor.id) return false;
    const fw_node_data *data = fw_node_at(graph, node);
    size_t count = data->operand_count;
    while (count && !data->inputs.items[count - 1].id) count--;
    if (count != t->operand_count) return false;
    goal goals[MOST_OPERANDS];
    for (size_t swap = 0; swap <= fw_op_has(t->op, FW_COMMUTES); swap++) {
        for (size_t i = 0; i < count; i++)
            goals[i] =
                (goal){t->operands[i], data->inputs.items[i ^ swap], i + 1 < count ? &goals[i + 1] : first->next};
        if (solve(graph, count ? goals : first->next, captures, out)) return true;
    }
    return false;
}

static bool solve(const fw_graph *graph, const goal *first, fw_captures captures, fw_captures *out) {
    if (!first) {
        if (out) *out = captures;
        return true;
    }
    const term *t = first->term;
    if (t->capture >= 0) {
        fw_tensor *captured = &captures.at[t->capture];
        if (!first->tensor.id || (captured->id && captured->id != first->tensor.id)) return false;
        *captured = first->tensor;
    }
    if (t->op) return solve_operands(graph, first, captures, out);
    double value = 0;
    if (t->is_number && !(fw_is_uniform(graph, first->tensor, &value) && value == t->number)) return false;
    return solve(graph, first->next, captures, out);
}

static fw_status match(fw_arena *scratch, const fw_graph *graph, fw_tensor tensor, const char *pattern,
                       fw_captures *captures, bool *matches) {
    if (!pattern) return FW_FAIL(FW_INVALID, "fw_match: the pattern is NULL");
    reader r = {scratch, pattern};
    const term *root = read_term(&r);
    if (!root || !take(&r, 0))
        return FW_FAIL(FW_INVALID, "fw_match: cannot read the pattern \"%s\" at column %td", pattern,
                       r.cursor - pattern + 1);
    *matches = solve(graph, &(goal){root, tensor}, (fw_captures){0}, captures);
    return FW_OK;
}

bool fw_match(fw_graph *graph, fw_tensor tensor, const char *pattern, fw_captures *captures) {
    bool matches = false;
    FW_BUILD(graph, scratch, match(scratch, graph, tensor, pattern, captures, &matches));
    return matches;
}
