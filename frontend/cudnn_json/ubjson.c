#include "frontend/cudnn_json/ubjson.h"

#include "base/dtype.h"
#include "frontend/cudnn_json/spelling.h"

#include <math.h>

typedef struct {
    fw_arena *arena;
    const unsigned char *bytes;
    size_t size, position, container_count;
} reader;

#define REJECT(self, problem) FW_FAIL(FW_INVALID, "%s at byte %zu", (problem), (self)->position)

bool fw_is_ubjson(fw_bytes source) {
    const char *bytes = source.data;
    return source.size > 2 && bytes[0] == '{' && (bytes[1] == 'i' || bytes[1] == 'U');
}

static bool accept(reader *self, unsigned char marker) {
    bool is_there = self->position < self->size && self->bytes[self->position] == marker;
    self->position += is_there;
    return is_there;
}

/* Numbers are big-endian. */
static fw_status read_bits(reader *self, size_t bytes, uint64_t *bits) {
    if (bytes > self->size - self->position) return REJECT(self, "the file ends early");
    for (*bits = 0; bytes; bytes--) *bits = *bits << 8 | self->bytes[self->position++];
    return FW_OK;
}

static fw_status read_integer(reader *self, int64_t *value) {
    uint64_t marker = 0;
    uint64_t bits = 0;
    FW_TRY(read_bits(self, 1, &marker));
    size_t bytes = marker == 'i' || marker == 'U' ? 1 : marker == 'I' ? 2 : marker == 'l' ? 4 : marker == 'L' ? 8 : 0;
    if (!bytes)
        return FW_FAIL(FW_INVALID, "unexpected marker 0x%02X at byte %zu", (unsigned)marker, self->position - 1);
    FW_TRY(read_bits(self, bytes, &bits));
    uint64_t sign = marker == 'U' ? 0 : UINT64_C(1) << (8 * bytes - 1);
    *value = (int64_t)((bits ^ sign) - sign);
    return FW_OK;
}

static fw_status read_text(reader *self, const char **text) {
    int64_t length = 0;
    FW_TRY(read_integer(self, &length));
    if ((uint64_t)length > self->size - self->position) return REJECT(self, "a string runs past the end");
    *text = fw_copy_chars(self->arena, (const char *)self->bytes + self->position, (size_t)length);
    self->position += (size_t)length;
    return FW_OK;
}

static fw_status read_real(reader *self, bool is_double, double *value) {
    uint64_t bits = 0;
    FW_TRY(read_bits(self, is_double ? sizeof(double) : sizeof(float), &bits));
    *value = fw_decode(is_double ? FW_F64 : FW_F32, bits).real;
    return FW_OK;
}

static fw_status read_members(reader *self, json_t *container, int depth);

/* Sets `key` in the parent, or appends to it if `key` is NULL. */
static fw_status read_value(reader *self, json_t *parent, const char *key, int depth) {
    if (accept(self, '{')) return read_members(self, fw_json_put_object(parent, key), depth + 1);
    if (accept(self, '[')) return read_members(self, fw_json_put_array(parent, key), depth + 1);
    if (accept(self, 'Z')) {
        fw_json_put_text(parent, key, NULL);
    } else if (accept(self, 'T') || accept(self, 'F')) {
        fw_json_put_flag(parent, key, self->bytes[self->position - 1] == 'T');
    } else if (accept(self, 'S') || accept(self, 'H')) {
        const char *text = NULL;
        FW_TRY(read_text(self, &text));
        fw_json_put_text(parent, key, text);
    } else if (accept(self, 'd') || accept(self, 'D')) {
        double real = 0;
        FW_TRY(read_real(self, self->bytes[self->position - 1] == 'D', &real));
        if (isfinite(real))
            fw_json_put_real(parent, key, real);
        else /* JSON has no such number, but the frontend's spelling of floats does. */
            fw_json_put_text(parent, key, fw_spell_float(self->arena, (float)real));
    } else {
        int64_t integer = 0;
        FW_TRY(read_integer(self, &integer));
        fw_json_put_integer(parent, key, integer);
    }
    return FW_OK;
}

static fw_status read_members(reader *self, json_t *container, int depth) {
    FW_TRY(fw_status_within(fw_json_admit_container(depth, &self->container_count), (fw_location){0}, "at byte %zu",
                            self->position));
    while (!accept(self, json_is_object(container) ? '}' : ']')) {
        const char *key = NULL;
        if (json_is_object(container)) FW_TRY(read_text(self, &key));
        if (key && json_object_get(container, key)) return REJECT(self, "a key is repeated");
        FW_TRY(read_value(self, container, key, depth));
    }
    return FW_OK;
}

fw_status fw_parse_ubjson(fw_arena *arena, fw_bytes source, json_t **out) {
    reader self = {arena, source.data, source.size, .position = 1};
    *out = fw_json_new(arena);
    FW_TRY(read_members(&self, *out, 1));
    return self.position == self.size ? FW_OK : REJECT(&self, "there is more after the plan");
}
