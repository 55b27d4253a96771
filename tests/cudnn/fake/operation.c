#include "tests/cudnn/fake/operation.h"

tensor *find_tensor(const operation *op, cudnnBackendAttributeName_t name) {
    const field *fields = op->kind->schema.fields;
    for (int i = 0; fields[i].text; i++)
        if (fields[i].name == name) return op->tensors[i];
    return NULL;
}

static const char *dims_text(fw_arena *arena, const shape *s) {
    const char *text = "";
    for (int axis = 0; axis < s->rank; axis++)
        text = fw_format(arena, "%s%s%lld", text, axis ? "," : "", (long long)s->dims[axis]);
    return text;
}

_Noreturn static void refuse_dims(const operation *op, const tensor *t, const char *relation, const shape *other) {
    fw_arena *arena = fw_arena_new(NULL);
    REFUSE("%s: tensor %lld is [%s], but must %s [%s]", op->kind->schema.text, t->uid, dims_text(arena, &t->shape),
           relation, dims_text(arena, other));
}

void require_shape(const operation *op, const tensor *t, const shape *expected) {
    if (t && !same_shape(&t->shape, expected)) refuse_dims(op, t, "be", expected);
}

void require_broadcast(const operation *op, const tensor *t, const shape *whole) {
    if (!broadcasts_to(&t->shape, whole)) refuse_dims(op, t, "broadcast to", whole);
}
