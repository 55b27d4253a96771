#include "tests/cudnn/fake/schema.h"

#include "tests/cudnn/fake/require.h"

static bool has_field(const schema *s, cudnnBackendAttributeName_t name) {
    for (const field *f = s->fields; f->text; f++)
        if (f->name == name) return true;
    return false;
}

static void check_attribute(const attribute *given, const field *f) {
    REQUIRE(given->count || !(f->traits & REQUIRED), "%s is not set", f->text);
    REQUIRE(given->count <= 1 || f->traits & LIST, "%s takes one element", f->text);
    bool is_alternative = (f->traits & OR_INT64 && given->type == CUDNN_TYPE_INT64) ||
                          (f->traits & OR_FLOAT && given->type == CUDNN_TYPE_FLOAT);
    if (!given->count || is_alternative) return;
    REQUIRE(given->type == f->type, "%s has attribute type %d in place of %d", f->text, given->type, f->type);
    if (f->nested) check_descriptor(given->elements->other, f->nested);
}

void check_descriptor(const descriptor *d, const schema *expected) {
    REQUIRE(d && d->type == expected->type && d->is_final, "a finalized %s descriptor is expected", expected->text);
    for (int i = 0; i < MOST_ATTRIBUTES && d->attributes[i]; i++)
        REQUIRE(!d->attributes[i]->count || has_field(expected, d->attributes[i]->name), "%s takes no attribute %d",
                expected->text, d->attributes[i]->name);
    for (const field *f = expected->fields; f->text; f++) check_attribute(find_attribute(d, f->name), f);
}
