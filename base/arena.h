/* All memory comes from arenas, which form a tree and are freed whole.
 *
 * Allocation never returns NULL. When memory runs out it unwinds to the innermost FW_RETURN_GUARDED, which every public
 * function that allocates begins with, so no unwinding ever crosses a caller's frames. Whatever is not memory (a file,
 * a lock, an LLVM context) must therefore be handed to fw_arena_defer as soon as it is acquired. */
#ifndef FW_BASE_ARENA_H
#define FW_BASE_ARENA_H

#include "base/status.h"

#include <setjmp.h>
#include <stdbool.h>

typedef struct fw_arena fw_arena;

/* A child is freed with its parent, if not before. */
fw_arena *fw_arena_new(fw_arena *parent);
/* Lets an arena outlive its parent. Build a result in a child of the scratch arena and detach it on success. */
void fw_arena_detach(fw_arena *arena);
/* Makes it a child of another parent. */
void fw_arena_adopt(fw_arena *parent, fw_arena *arena);
/* Frees the children, runs the deferred calls (latest first), then frees the memory. NULL is allowed. */
void fw_arena_free(fw_arena *arena);
void fw_arena_defer(fw_arena *arena, void (*release)(void *), void *resource);

/* Zeroed and aligned for any type. */
__attribute__((returns_nonnull)) void *fw_allocate(fw_arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) void *fw_duplicate(fw_arena *arena, const void *items, size_t count, size_t size);
#define FW_NEW(arena, type, count) ((type *)fw_allocate((arena), (size_t)(count), sizeof(type)))
#define FW_COPY(arena, type, items, count) ((type *)fw_duplicate((arena), (items), (size_t)(count), sizeof(type)))
/* What has been asked of it, without its children. */
size_t fw_arena_bytes_used(const fw_arena *arena);

/* NULL stays NULL. */
char *fw_copy_string(fw_arena *arena, const char *text);
char *fw_copy_chars(fw_arena *arena, const char *text, size_t length);
FW_PRINTF(2, 3) char *fw_format(fw_arena *arena, const char *format, ...);
FW_PRINTF(2, 0) char *fw_format_v(fw_arena *arena, const char *format, va_list arguments);

/* Consumes `status` and returns its message, which lives as the arena does. The host's lack of memory unwinds instead,
 * so that it is never taken for an answer. */
const char *fw_keep_message(fw_arena *arena, fw_status status);

/* A copy, with a zero byte after it, that the library's caller releases with fw_free. */
void *fw_hand_over(const void *bytes, size_t size);

/* For when another library's allocation fails. */
_Noreturn void fw_unwind_out_of_memory(void);
/* Ends the innermost guarded call with that error, for code that has no other way to fail. */
_Noreturn void fw_unwind(fw_status error);
/* The error of the unwinding that has just arrived. */
fw_status fw_unwound_error(void);

typedef struct fw_guard {
    jmp_buf escape;
    struct fw_guard *outer;
    fw_arena *scratch;
    bool takes_all; /* see fw_guard_take_all */
} fw_guard;

/* Returns the status `call`, in which `scratch` names an arena that is freed afterwards. */
#define FW_RETURN_GUARDED(scratch, call)                                                                               \
    do {                                                                                                               \
        fw_guard fw_guard_;                                                                                            \
        fw_arena *const scratch = fw_guard_enter(&fw_guard_);                                                          \
        if (!(scratch)) return fw_out_of_memory();                                                                     \
        if (setjmp(fw_guard_.escape)) return fw_guard_leave(&fw_guard_, fw_unwound_error());                           \
        return fw_guard_leave(&fw_guard_, (call));                                                                     \
    } while (0)

fw_arena *fw_guard_enter(fw_guard *guard);
fw_status fw_guard_leave(fw_guard *guard, fw_status status);
/* From now on the guards inside the innermost one unwind to it when memory runs out, so that its code can use the
 * public functions without checking each result. That code calls the library's caller only through FW_CALL_OUT. */
void fw_guard_take_all(void);

/* Sets `status` to `call`, which runs the caller's own code: the public functions that it uses return to it. */
#define FW_CALL_OUT(status, call)                                                                                      \
    do {                                                                                                               \
        bool fw_took_all_ = fw_guard_swap_taking(false);                                                               \
        (status) = (call);                                                                                             \
        fw_guard_swap_taking(fw_took_all_);                                                                            \
    } while (0)
bool fw_guard_swap_taking(bool takes_all);

#endif
