/* Branches, calls, exits, fences and the instructions that manage a block. */
#include "runtime/emulator/instructions/set.h"

void emu_do_nothing(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)warp, (void)instruction, (void)lanes;
}

static void branch(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    emu_branch(warp, lanes, (uint32_t)instruction->operands[0].offset);
}

static void branch_by_index(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const uint64_t *indices = emu_source(warp, &instruction->operands[0]);
    const emu_operand *labels = &instruction->operands[1];
    for (emu_mask alike = 0; lanes; lanes &= ~alike) {
        alike = emu_lanes_like_first(indices, lanes);
        uint32_t index = (uint32_t)indices[emu_first_lane(lanes)];
        if (index >= labels->count)
            emu_fault(warp, emu_first_lane(lanes), "index %u is past the %u targets", index, labels->count);
        emu_branch(warp, alike, (uint32_t)labels->elements[index].offset);
    }
}

/* Copies between a call's variables and the slots of the function that it calls. */
static void pass(emu_warp *warp, emu_mask lanes, const emu_operand *variables, const emu_slot *slots, bool inward) {
    EMU_EACH_LANE (lane, lanes) {
        uint8_t *local = warp->local + (size_t)lane * warp->cluster->launch->kernel->frame.local_size;
        for (unsigned i = 0; i < variables->count; i++) {
            uint8_t *variable = local + *variables->elements[i].constant, *slot = local + slots[i].offset;
            memmove(inward ? slot : variable, inward ? variable : slot, slots[i].size);
        }
    }
}

static void call(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_function *callee = instruction->callee;
    uint64_t *returns = warp->rows[callee->return_row];
    EMU_EACH_LANE (lane, lanes) {
        if (returns[lane]) emu_fault(warp, lane, "recursion into %s is not emulated", callee->name);
        returns[lane] = warp->next;
    }
    pass(warp, lanes, &instruction->operands[1], callee->parameters.items, true);
    emu_branch(warp, lanes, callee->entry);
}

static void exit_threads(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_exit(warp, lanes);
}

static void return_to_caller(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_function *function = instruction->function;
    if (function->is_kernel) {
        emu_exit(warp, lanes);
        return;
    }
    uint64_t *returns = warp->rows[function->return_row];
    for (emu_mask alike = 0; lanes; lanes &= ~alike) {
        alike = emu_lanes_like_first(returns, lanes);
        uint32_t place = (uint32_t)returns[emu_first_lane(lanes)];
        pass(warp, alike, &function->module->code.items[place - 1].operands[0], function->results.items, false);
        EMU_EACH_LANE (lane, alike) returns[lane] = 0;
        emu_branch(warp, alike, place);
    }
}

static void trap(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_fault(warp, emu_first_lane(lanes), "the kernel trapped");
}

static void fence_proxy(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)lanes;
    if (instruction->form.spaces[0] == EMU_GLOBAL) return;
    for (uint32_t agent = 0; agent < warp->cluster->agent_count; agent++)
        warp->clock[agent].fenced = warp->clock[agent].seen;
    warp->clock[warp->agent].seen++;
}

static void await_earlier_grid(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction, (void)lanes;
    if (!warp->awaited_earlier_grid) warp->awaited_earlier_grid = warp->clock[warp->agent].seen;
}

static void set_register_limit(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_block *block = warp->block;
    uint32_t wanted = (uint32_t)emu_value(warp, 0, 0);
    if (wanted > warp->register_limit + block->free_registers) {
        emu_retry(warp, lanes,
                  (emu_wait){.counter = &block->free_registers, .cause = "registers that the block's pool lacks"});
        return;
    }
    block->free_registers += warp->register_limit - wanted;
    warp->register_limit = wanted;
}

static void give_up_registers(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    if (emu_value(warp, 0, 0) > warp->register_limit)
        emu_fault(warp, 0, "the warp has only %u registers a thread to begin with", warp->register_limit);
    set_register_limit(warp, instruction, lanes);
}

static const char *check_register_limit(const emu_instruction *instruction) {
    uint64_t count = *instruction->operands[0].constant;
    return count >= 24 && count <= 256 && count % 8 == 0 ? NULL : "the count must be a multiple of 8 from 24 to 256";
}

const emu_definition emu_control_instructions[] = {
    {"bra", "l", "uni", branch},
    {"brx.idx", "st", "uni", branch_by_index},
    {"call", "f", "uni", call},
    {"ret", "", "uni", return_to_caller},
    {"exit", "", "", exit_threads},
    {"trap", "", "", trap},
    {"nanosleep", "s", "u32", emu_do_nothing},
    {"membar", "", "cta gl sys", emu_do_nothing},
    {"fence", "", "sc sync_restrict::shared::cta sync_restrict::shared::cluster" EMU_ORDERS, emu_do_nothing},
    {"fence.mbarrier_init.release.cluster", "", "", emu_do_nothing, 90},
    {"fence.proxy.async", "", "global" EMU_ANY_SHARED, fence_proxy, 90},
    {"griddepcontrol.launch_dependents", "", "", emu_do_nothing, 90},
    {"griddepcontrol.wait", "", "", await_earlier_grid, 90},
    {"setmaxnreg.inc.sync.aligned", "c", "u32", set_register_limit, 90, EMU_FULL_WARP | EMU_SPECIFIC,
     check_register_limit},
    {"setmaxnreg.dec.sync.aligned", "c", "u32", give_up_registers, 90, EMU_FULL_WARP | EMU_SPECIFIC,
     check_register_limit},
    {0},
};
