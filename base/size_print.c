#include "base/integer.h"
#include "base/size_pool.h"

#include <inttypes.h>

static void print_operand(fw_text *text, const fw_sizes *sizes, fw_dim dim) {
    fw_text inner = {.arena = text->arena};
    fw_size_print(&inner, sizes, dim);
    bool is_one_word = true;
    for (size_t i = 0; i < inner.size; i++)
        for (const char *sign = " */%-"; *sign; sign++) is_one_word &= inner.data[i] != *sign;
    fw_text_printf(text, is_one_word ? "%s" : "(%s)", fw_text_string(&inner));
}

/* `share` is what a variable must still be divided by. */
static void print_factor(fw_text *text, const fw_sizes *sizes, fw_dim factor, int64_t share, bool stands_alone) {
    fw_size_node node = fw_size_inspect(sizes, factor);
    if (node.op == FW_SIZE_VARIABLE) {
        const char *name = fw_size_variable_at(sizes, (size_t)node.a)->name;
        if (share == 1)
            fw_text_add(text, name);
        else
            fw_text_printf(text, stands_alone ? "%s/%" PRId64 : "(%s/%" PRId64 ")", name, share);
        return;
    }
    if (node.op == FW_SIZE_MIN || node.op == FW_SIZE_MAX) {
        fw_text_add(text, node.op == FW_SIZE_MIN ? "min(" : "max(");
        fw_size_print(text, sizes, node.a);
        fw_text_add(text, ", ");
        fw_size_print(text, sizes, node.b);
        fw_text_add(text, ")");
        return;
    }
    bool needs_parentheses = !stands_alone || node.op == FW_SIZE_AT_LEAST; /* which binds less tightly than a sum */
    if (needs_parentheses) fw_text_add(text, "(");
    print_operand(text, sizes, node.a);
    fw_text_add(text, node.op == FW_SIZE_DIV ? "/" : node.op == FW_SIZE_MOD ? "%" : " >= ");
    print_operand(text, sizes, node.b);
    if (needs_parentheses) fw_text_add(text, ")");
}

static void print_term(fw_text *text, const fw_sizes *sizes, fw_term term, bool is_first) {
    bool is_negative = term.coefficient < 0;
    fw_text_add(text, is_first ? (is_negative ? "-" : "") : (is_negative ? " - " : " + "));
    int64_t magnitude = is_negative ? -term.coefficient : term.coefficient;

    /* A variable stands for its value over its multiple; the coefficient pays that back as far as it can. */
    fw_dim factors[FW_MAX_FACTORS];
    int64_t shares[FW_MAX_FACTORS];
    int count = fw_factors_of(sizes, term.monomial, factors);
    for (int i = 0; i < count; i++) {
        fw_size_node node = fw_size_inspect(sizes, factors[i]);
        int64_t multiple = node.op == FW_SIZE_VARIABLE ? fw_size_variable_at(sizes, (size_t)node.a)->multiple_of : 1;
        int64_t paid = fw_gcd(magnitude, multiple);
        magnitude /= paid;
        shares[i] = multiple / paid;
    }
    bool has_number = magnitude != 1 || !count;
    if (has_number) fw_text_printf(text, "%" PRId64, magnitude);
    for (int i = 0; i < count; i++) {
        if (i || has_number) fw_text_add(text, "*");
        print_factor(text, sizes, factors[i], shares[i], count == 1 && !has_number && !(is_first && is_negative));
    }
}

void fw_size_print(fw_text *text, const fw_sizes *sizes, fw_dim dim) {
    if (dim == 0 || !fw_size_is_valid(sizes, dim)) {
        fw_text_add(text, dim ? "?" : "0");
        return;
    }
    int64_t constant = 0;
    fw_polynomial sum;
    fw_polynomial_of(sizes, fw_size_split(sizes, dim, &constant), &sum);
    for (int i = 0; i < sum.count; i++) print_term(text, sizes, sum.terms[i], i == 0);
    if (constant) print_term(text, sizes, (fw_term){constant, 1}, !sum.count);
}

const char *fw_size_text(fw_arena *arena, const fw_sizes *sizes, fw_dim dim) {
    fw_text text = {.arena = arena};
    fw_size_print(&text, sizes, dim);
    return fw_text_string(&text);
}

const char *fw_size_list_text(fw_arena *arena, const fw_sizes *sizes, const fw_dim *dims, size_t count) {
    fw_text text = {.arena = arena};
    fw_text_add(&text, "[");
    for (size_t i = 0; i < count; i++) {
        if (i) fw_text_add(&text, ",");
        fw_size_print(&text, sizes, dims[i]);
    }
    fw_text_add(&text, "]");
    return fw_text_string(&text);
}

const char *fw_size_range_text(fw_arena *arena, const fw_size_variable *size) {
    const char *range = fw_format(arena, "%s in %" PRId64 "..%" PRId64, size->name, size->least, size->most);
    return size->multiple_of == 1 ? range : fw_format(arena, "%s multiple of %" PRId64, range, size->multiple_of);
}
