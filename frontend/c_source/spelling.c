#include "frontend/c_source/spelling.h"

#include "base/text.h"
#include "base/vec.h"
#include "lower/json.h"

#include <string.h>

/* The keywords of both languages, and the macros that compilers and the usual headers define in plain words. */
static const char reserved_words[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield"
    " compl concept const const_cast consteval constexpr constinit continue decltype default delete do double"
    " dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace"
    " new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof static static_assert static_cast struct switch template this thread_local"
    " throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor"
    " xor_eq complex errno i386 imaginary linux noreturn stderr stdin stdout unix BUFSIZ EOF I INFINITY NAN NULL ";

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
static bool is_letter_or_digit(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }

static bool is_reserved(fw_arena *arena, const char *word) {
    static const char *const endings[] = {"_t", "_MIN", "_MAX", "_WIDTH"};
    const char *ending = strrchr(word, '_');
    for (size_t i = 0; ending && i < FW_COUNT(endings); i++)
        if (!strcmp(ending, endings[i])) return true;
    return strstr(reserved_words, fw_format(arena, " %s ", word));
}

static bool is_ours(const char *word) {
    size_t length = strcspn(word, "_");
    return (length == strlen("fw") && !strncasecmp(word, "fw", length)) || !strncmp(word, "FUSEWRIGHT_", length + 1);
}

const char *fw_c_identifier(fw_arena *arena, fw_map *taken, const char *name) {
    fw_text plain = {.arena = arena};
    for (const char *c = name; *c; c++) {
        if (is_letter_or_digit(*c))
            fw_text_write(&plain, c, 1);
        else if (plain.size && plain.data[plain.size - 1] != '_')
            fw_text_add(&plain, "_");
    }
    if (plain.size && plain.data[plain.size - 1] == '_') plain.data[--plain.size] = 0;
    const char *stem = plain.size ? plain.data : "x";
    if (!is_letter(*stem) || is_ours(stem)) stem = fw_format(arena, "x_%s", stem);

    const char *word = is_reserved(arena, stem) ? fw_format(arena, "%s_", stem) : stem;
    int *uses = fw_map_insert(arena, taken, word, strlen(word), sizeof *uses);
    while (*(int *)fw_map_insert(arena, taken, word, strlen(word), sizeof *uses))
        word = fw_format(arena, "%s_%d", stem, ++*uses);
    *(int *)fw_map_find(taken, word, strlen(word)) = 1;
    return word;
}

const char *fw_c_string(fw_arena *arena, const char *text) {
    fw_text quoted = {.arena = arena};
    for (const char *c = text; *c; c++) {
        if (is_letter_or_digit(*c) || *c == '_')
            fw_text_write(&quoted, c, 1);
        else
            fw_text_printf(&quoted, "\\%03o", (unsigned char)*c);
    }
    return fw_format(arena, "\"%s\"", fw_text_string(&quoted));
}

/* With no line break there is no splice, so only the comment's own marks and trigraphs need parting. */
const char *fw_c_remark(fw_arena *arena, const char *text) {
    bool is_unicode = fw_json_accepts(text);
    fw_text safe = {.arena = arena};
    for (const char *c = text; *c; c++) {
        unsigned char byte = (unsigned char)*c;
        fw_text_write(&safe, byte < ' ' || (byte > '~' && !is_unicode) ? " " : c, 1);
        if (!strncmp(c, "*/", 2) || !strncmp(c, "/*", 2) || !strncmp(c, "??", 2)) fw_text_add(&safe, " ");
    }
    return fw_text_string(&safe);
}
