#include "base/arena.h"

#include "base/heap.h"

#include <assert.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
/* A block for each allocation, so that the sanitizer sees overruns. */
enum { FIRST_BLOCK_SIZE = 0, LARGEST_BLOCK_SIZE = 0 };
#else
enum { FIRST_BLOCK_SIZE = 2048, LARGEST_BLOCK_SIZE = 1 << 20 };
#endif

typedef struct block {
    struct block *next;
    alignas(max_align_t) char bytes[];
} block;

typedef struct deferred {
    struct deferred *next;
    void (*release)(void *);
    void *resource;
} deferred;

struct fw_arena {
    block *blocks;
    char *cursor;
    size_t room, next_block_size, bytes_used;
    deferred *deferred;
    fw_arena *parent, *first_child, *previous, *next;
};

static _Thread_local fw_guard *innermost_guard;
static _Thread_local fw_status unwinding_error;

_Noreturn void fw_unwind(fw_status error) {
    assert(innermost_guard && "allocation outside FW_RETURN_GUARDED");
    unwinding_error = error;
    longjmp(innermost_guard->escape, 1);
}

_Noreturn void fw_unwind_out_of_memory(void) { fw_unwind(fw_out_of_memory()); }
fw_status fw_unwound_error(void) { return unwinding_error; }

static fw_arena *try_new_arena(void) {
    fw_arena *arena = fw_heap_allocate(sizeof *arena);
    if (arena) arena->next_block_size = FIRST_BLOCK_SIZE;
    return arena;
}

fw_arena *fw_guard_enter(fw_guard *guard) {
    guard->scratch = try_new_arena();
    guard->outer = innermost_guard;
    guard->takes_all = guard->outer && guard->outer->takes_all;
    if (guard->scratch)
        innermost_guard = guard;
    else if (guard->takes_all)
        fw_unwind_out_of_memory();
    return guard->scratch;
}

fw_status fw_guard_leave(fw_guard *guard, fw_status status) {
    innermost_guard = guard->outer;
    fw_arena_free(guard->scratch);
    if (status == fw_out_of_memory() && guard->outer && guard->outer->takes_all) fw_unwind_out_of_memory();
    return status;
}

void fw_guard_take_all(void) { innermost_guard->takes_all = true; }

bool fw_guard_swap_taking(bool takes_all) {
    bool took_all = innermost_guard && innermost_guard->takes_all;
    if (innermost_guard) innermost_guard->takes_all = takes_all;
    return took_all;
}

fw_arena *fw_arena_new(fw_arena *parent) {
    fw_arena *arena = try_new_arena();
    if (!arena) fw_unwind_out_of_memory();
    if (parent) fw_arena_adopt(parent, arena);
    return arena;
}

void fw_arena_adopt(fw_arena *parent, fw_arena *arena) {
    fw_arena_detach(arena);
    arena->parent = parent;
    arena->next = parent->first_child;
    if (arena->next) arena->next->previous = arena;
    parent->first_child = arena;
}

void fw_arena_detach(fw_arena *arena) {
    if (!arena->parent) return;
    if (arena->next) arena->next->previous = arena->previous;
    *(arena->previous ? &arena->previous->next : &arena->parent->first_child) = arena->next;
    arena->parent = arena->previous = arena->next = NULL;
}

void fw_arena_free(fw_arena *arena) {
    if (!arena) return;
    fw_arena_detach(arena);
    for (fw_arena *child = arena->first_child, *next; child; child = next) {
        next = child->next;
        child->parent = NULL;
        fw_arena_free(child);
    }
    for (deferred *call = arena->deferred, *next; call; call = next) {
        next = call->next;
        call->release(call->resource);
        free(call);
    }
    for (block *b = arena->blocks, *next; b; b = next) {
        next = b->next;
        free(b);
    }
    free(arena);
}

void fw_arena_defer(fw_arena *arena, void (*release)(void *), void *resource) {
    deferred *call = fw_heap_allocate(sizeof *call);
    if (!call) {
        release(resource);
        fw_unwind_out_of_memory();
    }
    *call = (deferred){arena->deferred, release, resource};
    arena->deferred = call;
}

static char *add_block(fw_arena *arena, size_t size) {
    block *b = fw_heap_allocate(sizeof *b + size);
    if (!b) fw_unwind_out_of_memory();
    b->next = arena->blocks;
    arena->blocks = b;
    return b->bytes;
}

void *fw_allocate(fw_arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) fw_unwind_out_of_memory();
    arena->bytes_used += bytes;
    if (bytes >= arena->next_block_size / 2) return add_block(arena, bytes);
    bytes = (bytes + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    if (bytes >= arena->room) {
        arena->cursor = add_block(arena, arena->next_block_size);
        arena->room = arena->next_block_size;
        if (arena->next_block_size != LARGEST_BLOCK_SIZE) arena->next_block_size *= 2;
    }
    char *memory = arena->cursor;
    arena->cursor += bytes;
    arena->room -= bytes;
    return memory;
}

size_t fw_arena_bytes_used(const fw_arena *arena) { return arena->bytes_used; }

void *fw_duplicate(fw_arena *arena, const void *items, size_t count, size_t size) {
    void *copy = fw_allocate(arena, count, size);
    if (count) memcpy(copy, items, count * size);
    return copy;
}

char *fw_copy_chars(fw_arena *arena, const char *text, size_t length) {
    char *copy = FW_NEW(arena, char, length + 1);
    if (length) memcpy(copy, text, length);
    return copy;
}

char *fw_copy_string(fw_arena *arena, const char *text) {
    return text ? fw_copy_chars(arena, text, strlen(text)) : NULL;
}

char *fw_format_v(fw_arena *arena, const char *format, va_list arguments) {
    va_list measuring;
    va_copy(measuring, arguments);
    int length = vsnprintf(NULL, 0, format, measuring);
    va_end(measuring);
    if (length < 0) fw_unwind_out_of_memory();
    char *text = FW_NEW(arena, char, (size_t)length + 1);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    return text;
}

char *fw_format(fw_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = fw_format_v(arena, format, arguments);
    va_end(arguments);
    return text;
}

static void release_status(void *status) { fw_status_free(status); }

const char *fw_keep_message(fw_arena *arena, fw_status status) {
    if (status == fw_out_of_memory()) fw_unwind_out_of_memory();
    fw_arena_defer(arena, release_status, status);
    return fw_status_message(status);
}

void *fw_hand_over(const void *bytes, size_t size) {
    char *copy = fw_heap_allocate(size + 1);
    if (!copy) fw_unwind_out_of_memory();
    if (size) memcpy(copy, bytes, size);
    copy[size] = 0;
    return copy;
}
