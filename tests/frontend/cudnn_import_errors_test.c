/* Dumps that are corrupt, or that say what the IR cannot. FW_EVERY_MUTATION=1 tries every replacement at every place.
 */
#include "base/vec.h"
#include "lower/json.h"
#include "tests/frontend/cudnn_import.h"
#include "tests/support/json.h"

#include <stdlib.h>
#include <string.h>

static const char *dump_text(const char *name) { return test_contents(test_dump_path(name, "json")).data; }

/* The first `old` in a dump is replaced. Single quotes stand for double ones. */
static const struct {
    const char *dump, *old, *replacement, *error;
} edits[] = {
    {"rope", "'ROPE'", "'ROPES'", "dump.json:4:108: node 'y' (ROPES): unknown tag 'ROPES'; did you mean 'ROPE'?"},
    {"rope", "'2.0'", "'3.0'", "dump.json:2:10: the graph: unknown json_version '3.0'"},
    {"rope", "'2.0'", "'1.0'", "'tensors' has [{"},
    {"rope", "'gid':1,", "'gid':1,,", "dump.json:2:10: bad JSON: "},
    {"rope", "'gid':1,", "'gid':1,'gid':2,", "bad JSON: duplicate object key"},
    {"rope", "'gid':1,", "'gid':1},", "dump.json:2:10: bad JSON: the graph has already ended"},
    {"rope", "'gid':1", "'gid':99999999999999999999", "bad JSON: the number does not fit"},
    {"rope", "'nodes'", "'modes'", "'nodes' must be a list of at least one node"},
    {"rope", "'FREQS':2", "'FREQS':77",
     "dump.json:4:14: node 'y' (ROPE): port FREQS refers to '77', which is not among"},
    {"rope", "'FREQS':2", "'FREQS':[2]", "port FREQS holds neither a UID nor a name"},
    {"rope", "'FREQS':2", "'FREQS':2,'BIAS':2", "unexpected input 'BIAS'"},
    {"rope", "'FREQS':2", "'FREQZ':2", "'FREQS' is missing"},
    {"rope", "'rope_dim':8", "'rope_dim':8,'interleaved':true", "unexpected key 'interleaved'"},
    {"rope", "'rope_dim':8", "'rope_dim':6", "FREQS is [5,1,1,8], but rotating 6 features needs [3,1,1,6]"},
    {"rope", "'3F000000'", "'3F00000'", "'output_scale' has '3F00000' where a number or the eight hex digits"},
    {"rope", "'INPUT':1", "'INPUT':4", "tensor 'y' is written after it is read"},
    {"rope", "'INPUT':1", "'INPUT':5", "tensor 'dx' is written after it is read"},
    {"rope", "'DX':5", "'DX':4", "tensor 'y' is written a second time"},
    {"rope", "'uid':2", "'uid':1", "tensor 'freqs': tensor 'x' has the same UID"},
    {"rope", "'is_virtual':false", "'is_virtual':true", "tensor 'x': it is virtual, but no node writes it"},
    {"rope", "'is_virtual':false", "'is_virtual':0", "'is_virtual' has 0 where true or false is expected"},
    {"rope", "'is_virtual':false", "'is_virtual':false,'vector_count':4", "tensor 'x': unexpected key 'vector_count'"},
    {"rope", "'data_type':'FLOAT'", "'data_type':'FLAOT'", "unknown data_type 'FLAOT'; did you mean 'FLOAT'?"},
    {"rope", "'data_type':'FLOAT'", "'data_type':'COMPLEX_FP32'", "Fusewright has no type for COMPLEX_FP32"},
    {"rope", "[2,2,3,12]", "[2,2,-3,12]", "'dim' has -3 where an integer from 1 to"},
    {"rope", "[2,2,3,12]", "[2,2,3]", "it has 3 dims but 4 strides"},
    {"rope", "[2,2,3,12]", "[4294967296,4294967296,3,12]", "it has too many elements"},
    {"rope", "[2,2,3,12]", "[1,1,1,1,1,1,1,1,1]", "where a list of up to 8 integers is expected"},
    {"rope", "[2,2,3,12]", "[]", "tensor 'x': an input needs its dim and stride"},
    {"rope", "'dim':[]", "'dim':[2,2,3,13]", "tensor 'y' is declared [2,2,3,13], but the node gives [2,2,3,12]"},
    {"rope", "'stride':[]", "'stride':[1,1,1,1]", "its elements may overlap"},
    {"rope", "'stride':[]", "'stride':[1]", "tensor 'y': it has 4 dims but 1 strides"},
    {"rope", "'name':'x'", "'name':'x','reordering_type':'INT8x32'", "tensor 'x' is reordered as INT8x32"},
    {"rope", "'name':'x'", "'name':'x','reordering_type':'F8_128x4'", "tensor 'x' is reordered as F8_128x4"},
    {"rope", "'name':'x'", "'name':'x','ragged_offset_uid':2", "tensor 'x' is ragged, which port INPUT cannot be"},
    {"rope", "'name':'x'", "'name':'x','ragged_offset_uid':9", "its ragged offsets, UID 9, are not among the tensors"},
    {"pointwise", "'RELU_FWD'", "'RELU'", "unknown mode 'RELU'"},
    {"pointwise", "'SWISH_BWD'", "'SWISH_FWD'", "unexpected input 'IN_1'"},
    {"pointwise", "'axis':1", "'axis':3", "node 'index' (POINTWISE): iota: "},
    {"pointwise", "'value':'00000000'", "'value':'zero'", "tensor 'zero': 'value' has 'zero' where a number"},
    {"reductions", "'dim':[1,3,1]", "'dim':[]", "the dims of Y say what is reduced"},
    {"views", "[12,1,4]", "[24,1,8]", "the strides of Y do not reach the same memory as those of X"},
    {"views", "[[0,2],[0,3],[1,4]]", "[[0,2],[0,3],[1,5]]", "1..5 does not ascend within axis 2"},
    {"views", "'10':1", "'11':1", "'10' is missing"},
    {"convolution", "'dilation':[2]", "'dilation':[2,2]", "'dilation' has 2 entries, for 1 spatial axes"},
    {"convolution", "'dim':[6,2,3],'is_virtual':false,'name':'dw'", "'is_virtual':false,'name':'dw'",
     "the dims of DW cannot be inferred"},
    {"resample", "[2,1,10,8]", "[2,1,15,12]", "the dump lacks the denominators"},
    {"pool_index", "'MAXPOOL'", "'AVGPOOL_INCLUDE_PADDING'", "an average cannot include padding of -inf"},
    {"pool_index", "'MAXPOOL'", "'AVGPOOL_EXCLUDE_PADDING'", "unexpected output 'Index'"},
    {"norm_gradients", "'peer_stats':[]", "'peer_stats':[{}]", "a plan runs on one GPU"},
    {"experts", "'dim':[4,1,1]", "'dim':[1,1,1]", "FirstTokenOffset is [1,1,1], which does not fit the experts"},
    {"block_scales", "'dim':[1,128,4]", "'dim':[1,100,4]", "F8_128x4 needs blocks along one of the last two axes"},
    {"scale_tiles", "[2048,1,8]", "[2048,256,1]", "F8_128x4 needs dense matrices"},
    {"attention_training", "'padding_mask':true", "'padding_mask':false", "so it had a score modifier"},
    {"attention_training", "'left_bound':30", "'left_bound':0", "'left_bound' has 0 where an integer from 1"},
    {"attention_training", "'BOTTOM_RIGHT'", "'BOTTOM_LEFT'", "unknown diagonal_alignment 'BOTTOM_LEFT'"},
    {"attention_ragged", "[6,1,2,1]", "[6,3,1,1]", "one head"},
    {"attention_ragged", "'o','ragged_offset_uid':6", "'o','ragged_offset_uid':10", "is written after it is read"},
    {"attention_ragged", "'dq','ragged_offset_uid':6", "'dq','ragged_offset_uid':13", "writes the ragged offsets of"},
};

static const char *requoted(const char *text) {
    char *copy = fw_copy_string(test_arena(), text);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\'')) *quote = '"';
    return copy;
}

START_TEST(an_error_names_its_place_and_cause) {
    const char *text = dump_text(edits[_i].dump);
    const char *old = strstr(text, requoted(edits[_i].old));
    ck_assert_ptr_nonnull(old);
    const char *edited = fw_format(test_arena(), "%.*s%s%s", (int)(old - text), text, requoted(edits[_i].replacement),
                                   old + strlen(edits[_i].old));
    fw_status status = test_import_status(test_bytes_of(edited), NULL);
    const char *message = requoted(fw_status_message(status));
    ASSERT_FAILS(status, FW_INVALID, "dump.json:");
    ck_assert_msg(strstr(message, requoted(edits[_i].error)), "%s", message);
}
END_TEST

START_TEST(columns_count_characters) {
    ASSERT_FAILS(test_import_status(
                     test_bytes_of("\xEF\xBB\xBF{\"context\":{\"name\":\"\xC3\xA9\\\"}\",\"io_data_type\":1}}"), NULL),
                 FW_INVALID, "dump.json:1:27: the context: \"io_data_type\" has 1 where a string is expected");
}
END_TEST

/* Whatever it holds, a source gives a graph or an error that names the file. */
static bool is_accepted(fw_bytes source) {
    fw_status status = test_import_status(source, NULL);
    if (!status) return true;
    if (fw_status_code(status) != FW_INVALID ||
        strncmp(fw_status_message(status), "dump.json:", strlen("dump.json:")) != 0)
        ck_abort_msg("%s", fw_status_message(status));
    fw_status_free(status);
    return false;
}

typedef struct {
    json_t *root, *replacements;
    size_t turn, step, refused;
} mutator;

static void try_document(mutator *self) {
    char *text = json_dumps(self->root, JSON_COMPACT);
    self->refused += !is_accepted(test_bytes_of(text));
    free(text);
}

static void put(json_t *parent, const char *key, size_t position, json_t *value) {
    ck_assert_int_eq(key ? json_object_set(parent, key, value) : json_array_set(parent, position, value), 0);
}

static void mutate_within(mutator *self, json_t *parent) {
    void *member = json_object_iter(parent);
    for (size_t i = 0; member || i < json_array_size(parent); i++, member = json_object_iter_next(parent, member)) {
        const char *key = json_object_iter_key(member);
        json_t *original = json_incref(key ? json_object_iter_value(member) : json_array_get(parent, i));
        for (size_t j = self->turn++ % self->step; j < json_array_size(self->replacements); j += self->step) {
            put(parent, key, i, json_array_get(self->replacements, j));
            try_document(self);
        }
        put(parent, key, i, original);
        mutate_within(self, original);
        json_decref(original);
    }
}

/* A null stands for a missing key, and the small integers rewire ports into cycles and mismatches. */
START_TEST(no_value_anywhere_breaks_the_importer) {
    json_t *replacements =
        test_json("[null, true, 0, 1, 2, 3, 5, -1, 2147483647, 281474976710656, 9223372036854775807, "
                  "-9223372036854775808, 1e300, \"\", \"7FC00000\", \"INT4\", \"BOOLEAN\", [], [1], "
                  "[2,3], [1,1,1,1,1,1,1,2], [[]], {}]");
    mutator self = {test_json(dump_text(test_dump_name(_i))), replacements,
                    .step = getenv("FW_EVERY_MUTATION") ? 1 : 13};
    mutate_within(&self, self.root);
    ck_assert_uint_gt(self.refused, 0);
}
END_TEST

START_TEST(a_file_that_is_cut_short_is_refused) {
    fw_bytes whole = test_contents(_i ? test_dump_path("convolution_plan", "ubjson") : test_dump_path("rope", "json"));
    for (size_t size = 1; size < whole.size - 1; size++) {
        void *part = memcpy(malloc(size), whole.data, size);
        if (is_accepted((fw_bytes){part, size})) ck_abort_msg("%zu bytes are taken for a graph", size);
        free(part);
    }
}
END_TEST

START_TEST(no_byte_of_a_plan_breaks_the_importer) {
    static const char markers[] = "{}[]ZTSHdDiULl#\xFF";
    fw_bytes plan = test_contents(test_dump_path("convolution_plan", "ubjson"));
    char *copy = FW_COPY(test_arena(), char, plan.data, plan.size);
    size_t refused = 0;
    for (size_t i = 0; i < plan.size; i++) {
        copy[i] = markers[i % sizeof markers];
        refused += !is_accepted((fw_bytes){copy, plan.size});
        copy[i] = ((const char *)plan.data)[i];
    }
    ck_assert_uint_gt(refused, 0);
}
END_TEST

START_TEST(deep_nesting_is_refused) {
    enum { DEPTH = 100000 };
    const char *start = _i ? "{i\x01x" : "{\"context\":";
    char *text = memset(FW_NEW(test_arena(), char, DEPTH), '[', DEPTH);
    memcpy(text, start, strlen(start) + 1);
    text[strlen(start)] = '[';
    ASSERT_FAILS(test_import_status((fw_bytes){text, DEPTH}, NULL), FW_INVALID, "nest more than 64 deep");
}
END_TEST

TEST_SUITE(cudnn_import_errors, tests) {
    tcase_add_loop_test(tests, an_error_names_its_place_and_cause, 0, FW_COUNT(edits));
    tcase_add_test(tests, columns_count_characters);
    tcase_add_loop_test(tests, no_value_anywhere_breaks_the_importer, 0, TEST_DUMP_COUNT);
    tcase_add_loop_test(tests, a_file_that_is_cut_short_is_refused, 0, 2);
    tcase_add_test(tests, no_byte_of_a_plan_breaks_the_importer);
    tcase_add_loop_test(tests, deep_nesting_is_refused, 0, 2);
}
