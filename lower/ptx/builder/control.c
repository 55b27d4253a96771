/* Variables, branches and loops. Variables are stack slots until LLVM turns them into phi nodes. */
#include "lower/ptx/builder/internal.h"

#include <assert.h>

kb_variable kb_variable_new(kb *k, kb_value initial) {
    kb_variable variable = {{LLVMBuildAlloca(k->entry_builder, kb_llvm_type(k, initial.type), "")}, initial.type};
    kb_set(k, variable, initial);
    return variable;
}

kb_value kb_get(kb *k, kb_variable variable) {
    return (kb_value){LLVMBuildLoad2(k->builder, kb_llvm_type(k, variable.type), variable.slot.ref, ""), variable.type};
}

void kb_set(kb *k, kb_variable variable, kb_value value) {
    assert(variable.type == value.type);
    LLVMBuildStore(k->builder, value.ref, variable.slot.ref);
}

kb_value kb_count_visits(kb *k) {
    if (!kb_is_in_loop(k)) return kb_i32(k, 0);
    kb_variable visits = {{LLVMBuildAlloca(k->entry_builder, kb_llvm_type(k, KB_I32), "")}, KB_I32};
    LLVMBuildStore(k->entry_builder, kb_i32(k, 0).ref, visits.slot.ref);
    kb_value count = kb_get(k, visits);
    kb_set(k, visits, kb_with(k, kb_add, count, 1));
    return count;
}

static LLVMBasicBlockRef new_block(kb *k) { return LLVMAppendBasicBlockInContext(k->context, k->function, ""); }

/* Blocks move to the end as they are entered, so the PTX reads in the order it was written. */
static void enter(kb *k, LLVMBasicBlockRef block) {
    if (block != LLVMGetLastBasicBlock(k->function)) LLVMMoveBasicBlockAfter(block, LLVMGetLastBasicBlock(k->function));
    LLVMPositionBuilderAtEnd(k->builder, block);
}

static void branch_into(kb *k, kb_value condition, LLVMBasicBlockRef otherwise, kb_construct construct) {
    assert(condition.type == KB_PRED);
    LLVMBasicBlockRef body = new_block(k);
    LLVMBuildCondBr(k->builder, condition.ref, body, otherwise);
    enter(k, body);
    construct.scope = ++k->scope_count;
    FW_PUSH(k->arena, k->open, construct);
}

bool kb_begin_if(kb *k, kb_value condition) {
    kb_construct construct = {.otherwise = new_block(k)};
    construct.after = new_block(k);
    branch_into(k, condition, construct.otherwise, construct);
    return true;
}

void kb_else(kb *k) {
    kb_construct *construct = &FW_LAST(k->open);
    LLVMBuildBr(k->builder, construct->after);
    enter(k, construct->otherwise);
    construct->otherwise = NULL;
    construct->scope = ++k->scope_count;
}

bool kb_end_if(kb *k) {
    if (FW_LAST(k->open).otherwise) kb_else(k);
    LLVMBuildBr(k->builder, FW_LAST(k->open).after);
    enter(k, k->open.items[--k->open.count].after);
    return false;
}

kb_value kb_begin_for(kb *k, kb_value first, kb_value limit, kb_value step) {
    kb_construct loop = {.counter = kb_variable_new(k, first), .step = step};
    loop.head = new_block(k);
    loop.after = new_block(k);
    LLVMBuildBr(k->builder, loop.head);
    enter(k, loop.head);
    kb_value counter = kb_get(k, loop.counter);
    branch_into(k, kb_lt(k, counter, limit), loop.after, loop);
    return counter;
}

void kb_continue_at(kb *k, kb_value next) {
    kb_construct *loop = &FW_LAST(k->open);
    loop->step = kb_sub(k, next, kb_get(k, loop->counter));
}

kb_value kb_end_for(kb *k) {
    kb_construct loop = k->open.items[--k->open.count];
    kb_set(k, loop.counter, kb_add(k, kb_get(k, loop.counter), loop.step));
    LLVMBuildBr(k->builder, loop.head);
    enter(k, loop.after);
    return (kb_value){0};
}

bool kb_is_in_loop(const kb *k) {
    FW_EACH (construct, k->open)
        if (construct->head) return true;
    return false;
}

kb_scope kb_current_scope(const kb *k) { return k->open.count ? FW_LAST(k->open).scope : 0; }

bool kb_is_open(const kb *k, kb_scope scope) {
    FW_EACH (construct, k->open)
        if (construct->scope == scope) return true;
    return scope == 0;
}
