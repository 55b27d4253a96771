/* Reading JSON text, with Jansson's own parser as the judge. */
#include "base/vec.h"
#include "tests/support/json.h"
#include "tests/support/test.h"

#include <string.h>

static fw_status parse(const char *text, size_t size, json_t **out) {
    return fw_json_parse(test_arena(), (fw_bytes){text, size}, out);
}

static void assert_same_verdict(const char *text, size_t size) {
    json_t *ours = NULL, *theirs = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
    fw_status status = parse(FW_COPY(test_arena(), char, text, size), size, &ours);
    if (theirs ? status || !json_equal(ours, theirs) : fw_status_code(status) != FW_INVALID)
        ck_abort_msg("%.*s: %s", (int)size, text, fw_status_message(status));
    fw_status_free(status);
    json_decref(theirs);
}

static const char *const documents[] = {
    " {\"a\" :\t[true,false,null,{}],\r\n\"b\":{\"\":[]}}\n",
    "[0,-0,10,-9223372036854775808,9223372036854775807,0.5,-1.25e-3,1E+308,1e-400]",
    "[\"\\\"\\\\\\/\\b\\f\\n\\r\\t\",\"\\u0041\\u00e9\\u884C\\ud83d\\ude00\",\"\xC3\xA9\xF0\x9F\x98\x80\"]",
};

START_TEST(every_cut_and_changed_byte_is_judged_as_jansson_does) {
    static const char replacements[] = "{}[],:\"\\ \n-+.089aedu\x7f\xC3\xA9";
    size_t size = strlen(documents[_i]);
    char *text = fw_copy_string(test_arena(), documents[_i]);
    test_json(text);
    for (size_t i = 0; i < size; i++) {
        assert_same_verdict(text, i + 1);
        for (const char *replacement = replacements; *replacement; replacement++) {
            text[i] = *replacement;
            assert_same_verdict(text, size);
        }
        text[i] = documents[_i][i];
    }
}
END_TEST

static const struct {
    const char *text, *error;
} faults[] = {
    {"\xEF\xBB\xBF[1 2]", "line 1, column 4: expected ',' or ']'"},
    {"{\r\n\t\"\xC3\xA9\" 1}", "line 2, column 6: expected ':'"},
    {"[1,\r\r]", "line 3, column 1: expected a value"},
    {"{\"a\":1,\n\"a\":2}", "line 2, column 1: duplicate object key"},
    {"[\"ab\\u0000\"]", "line 1, column 5: the escape is unknown"},
    {"[\"caf\xE9\"]", "line 1, column 2: the string is not UTF-8"},
    {"[1e999]", "line 1, column 2: the number does not fit"},
    {"[\"a", "line 1, column 4: expected a closing quote or a printable character, but the text ends"},
    {"[] []", "line 1, column 4: expected the end of the text"},
};

START_TEST(an_error_gives_its_line_and_column) {
    ASSERT_FAILS(parse(faults[_i].text, strlen(faults[_i].text), &(json_t *){NULL}), FW_INVALID, faults[_i].error);
}
END_TEST

TEST_SUITE(json, tests) {
    tcase_add_loop_test(tests, every_cut_and_changed_byte_is_judged_as_jansson_does, 0, FW_COUNT(documents));
    tcase_add_loop_test(tests, an_error_gives_its_line_and_column, 0, FW_COUNT(faults));
}
