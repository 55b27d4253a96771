/* Exchanges between the lanes of a warp. The scheduler has already gathered the members. */
#include "runtime/emulator/instructions/set.h"

typedef enum { UP, DOWN, BUTTERFLY, INDEX } shuffle_mode;

/* Negative if it falls outside the lane's segment. */
static int source_lane(shuffle_mode mode, int lane, int operand, uint64_t control) {
    int segment_mask = (int)(control >> 8 & 31), first = lane & segment_mask;
    int limit = first | ((int)(control & 31) & ~segment_mask);
    if (mode == UP) return lane - operand >= limit ? lane - operand : -1;
    int source = mode == DOWN ? lane + operand : lane ^ operand;
    if (mode == INDEX) source = first | (operand & ~segment_mask);
    return source <= limit ? source : -1;
}

/* What comes from a lane that takes no part is undefined. Here it is all ones, which is a NaN. */
static void shuffle(emu_warp *warp, emu_mask lanes, shuffle_mode mode) {
    const emu_operand *results = &warp->instruction->operands[0];
    emu_row values;
    memcpy(values, emu_source(warp, &warp->instruction->operands[1]), sizeof values);
    EMU_EACH_LANE (lane, lanes) {
        int source = source_lane(mode, (int)lane, (int)(emu_value(warp, 2, lane) & 31), emu_value(warp, 3, lane));
        unsigned giver = source < 0 ? lane : (unsigned)source;
        emu_destination(warp, emu_element(results, 0))[lane] = lanes >> giver & 1 ? values[giver] : UINT32_MAX;
        if (results->count > 1) emu_destination(warp, &results->elements[1])[lane] = source >= 0;
    }
}

#define SHUFFLE(name, mode)                                                                                            \
    static void name(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {                             \
        (void)instruction;                                                                                             \
        shuffle(warp, lanes, mode);                                                                                    \
    }

SHUFFLE(shuffle_up, UP)
SHUFFLE(shuffle_down, DOWN)
SHUFFLE(shuffle_butterfly, BUTTERFLY)
SHUFFLE(shuffle_index, INDEX)

static emu_mask members_of(const emu_warp *warp, unsigned lane, emu_mask lanes) {
    return (emu_mask)emu_value(warp, warp->instruction->operand_count - 1, lane) & lanes;
}

/* Defines a handler from a block that turns the members, and those of them that say yes, into the result. */
#define VOTE(name, members, ayes)                                                                                      \
    static uint64_t name##_result(emu_mask members, emu_mask ayes);                                                    \
    static void name(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {                             \
        emu_mask truth = emu_truth(warp, &instruction->operands[1]);                                                   \
        EMU_EACH_LANE (lane, lanes) {                                                                                  \
            emu_mask voters = members_of(warp, lane, lanes);                                                           \
            emu_destination(warp, &instruction->operands[0])[lane] = name##_result(voters, voters & truth);            \
        }                                                                                                              \
    }                                                                                                                  \
    static uint64_t name##_result(emu_mask members, emu_mask ayes)

VOTE(vote_all, members, ayes) { return ayes == members; }
VOTE(vote_any, members, ayes) { return (ayes & members) != 0; }
VOTE(vote_uniform, members, ayes) { return !ayes || ayes == members; }
VOTE(ballot, members, ayes) { return ayes & members; }

static void reduce(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_form *form = &instruction->form;
    for (emu_mask rest = lanes, members = 0; rest; rest &= ~members) {
        members = members_of(warp, emu_first_lane(rest), lanes);
        uint64_t total = emu_value(warp, 1, emu_first_lane(members));
        EMU_EACH_LANE (lane, members & (members - 1))
            total = emu_combine(form->operation, form->types[0], total, emu_value(warp, 1, lane));
        EMU_EACH_LANE (lane, members) emu_destination(warp, &instruction->operands[0])[lane] = total;
    }
}

static void match_any(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    emu_row values, matches = {0};
    EMU_EACH_LANE (lane, lanes) values[lane] = emu_unsigned(emu_value(warp, 1, lane), instruction->form.bits);
    EMU_EACH_LANE (lane, lanes)
        EMU_EACH_LANE (other, members_of(warp, lane, lanes))
            matches[lane] |= (uint64_t)(values[other] == values[lane]) << other;
    EMU_EACH_LANE (lane, lanes) emu_destination(warp, &instruction->operands[0])[lane] = matches[lane];
}

static void elect(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_operand *results = instruction->operands[0].elements;
    EMU_EACH_LANE (lane, lanes) {
        unsigned leader = emu_first_lane(members_of(warp, lane, lanes));
        emu_destination(warp, &results[0])[lane] = leader;
        emu_destination(warp, &results[1])[lane] = lane == leader;
    }
}

static const char *check_elect(const emu_instruction *instruction) {
    return instruction->operands[0].count == 2 ? NULL : "the results are written lane|elected";
}

static void active_mask(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    EMU_EACH_LANE (lane, lanes) emu_destination(warp, &instruction->operands[0])[lane] = lanes;
}

const emu_definition emu_warp_instructions[] = {
    {"shfl.sync.up", "Dssss", "b32", shuffle_up, 0, EMU_MEMBER_MASK},
    {"shfl.sync.down", "Dssss", "b32", shuffle_down, 0, EMU_MEMBER_MASK},
    {"shfl.sync.bfly", "Dssss", "b32", shuffle_butterfly, 0, EMU_MEMBER_MASK},
    {"shfl.sync.idx", "Dssss", "b32", shuffle_index, 0, EMU_MEMBER_MASK},
    {"vote.sync.all", "dss", "pred", vote_all, 0, EMU_MEMBER_MASK},
    {"vote.sync.any", "dss", "pred", vote_any, 0, EMU_MEMBER_MASK},
    {"vote.sync.uni", "dss", "pred", vote_uniform, 0, EMU_MEMBER_MASK},
    {"vote.sync.ballot", "dss", "b32", ballot, 0, EMU_MEMBER_MASK},
    {"redux.sync", "dss", "add min max and or xor u32 s32 b32", reduce, 0, EMU_MEMBER_MASK},
    {"match.any.sync", "dss", "b32 b64", match_any, 0, EMU_MEMBER_MASK},
    {"elect.sync", "Ds", "", elect, 90, EMU_MEMBER_MASK, check_elect},
    {"bar.warp.sync", "s", "", emu_do_nothing, 0, EMU_MEMBER_MASK},
    {"activemask", "d", "b32", active_mask},
    {0},
};
