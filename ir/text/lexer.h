/* The tokens of graph files, and how names are spelled so that they read back. */
#ifndef FW_IR_TEXT_LEXER_H
#define FW_IR_TEXT_LEXER_H

#include "base/cursor.h"

typedef enum {
    FW_TOKEN_END,
    FW_TOKEN_WORD,
    FW_TOKEN_STRING,
    FW_TOKEN_INTEGER, /* numbers have no sign */
    FW_TOKEN_REAL,
    FW_TOKEN_SYMBOL,
    FW_TOKEN_STRAY,     /* one character, or one byte of broken UTF-8, that starts no token */
    FW_TOKEN_MALFORMED, /* a number or string; `problem` says what is wrong */
} fw_token_kind;

typedef struct {
    fw_token_kind kind;
    const char *start;
    size_t length;
    fw_location location; /* columns count characters */
    const char *problem;
} fw_token;

/* A copy looks ahead without moving the original. */
typedef fw_cursor fw_lexer;

fw_token fw_next_token(fw_lexer *lexer);

/* Whether it is that word or symbol. */
bool fw_token_is(fw_token token, const char *spelling);
/* A word as it stands, or what a string holds. */
const char *fw_token_text(fw_arena *arena, fw_token token);
/* For messages: "'foo'", "the end of the file". */
const char *fw_token_label(fw_arena *arena, fw_token token);

/* Whether the text is one word that the grammar does not reserve. */
bool fw_is_plain_name(const char *text);
const char *fw_quote(fw_arena *arena, const char *text);
/* The name itself if it is plain, else quoted. */
const char *fw_spell_name(fw_arena *arena, const char *name);

#endif
