#include "runtime/cudnn/choice.h"

#include "base/text.h"

#include <cudnn_graph.h>
#include <inttypes.h>

static const char *const note_names[FW_CUDNN_NOTE_BITS] = {
    [CUDNN_NUMERICAL_NOTE_TENSOR_CORE] = "tensor_core",
    [CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS] = "down_convert_inputs",
    [CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION] = "reduced_precision_reduction",
    [CUDNN_NUMERICAL_NOTE_FFT] = "fft",
    [CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC] = "nondeterministic",
    [CUDNN_NUMERICAL_NOTE_WINOGRAD] = "winograd",
    [CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4] = "winograd_tile_4x4",
    [CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6] = "winograd_tile_6x6",
    [CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13] = "winograd_tile_13x13",
    [CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP] = "strict_nan_prop",
    [FW_CUDNN_FIRST_BEHAVIOR + CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION] = "runtime_compilation",
    [FW_CUDNN_FIRST_BEHAVIOR + CUDNN_BEHAVIOR_NOTE_REQUIRES_FILTER_INT8x32_REORDER] = "requires_filter_int8x32_reorder",
    [FW_CUDNN_FIRST_BEHAVIOR + CUDNN_BEHAVIOR_NOTE_REQUIRES_BIAS_INT8x32_REORDER] = "requires_bias_int8x32_reorder",
    [FW_CUDNN_FIRST_BEHAVIOR + CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API] = "supports_cuda_graph_native_api",
    [FW_CUDNN_FIRST_BEHAVIOR + CUDNN_BEHAVIOR_NOTE_CUBLASLT_DEPENDENCY] = "cublaslt_dependency",
};

/* In the order of cudnnBackendKnobType_t, many of whose names are deprecated although engines still have them. */
static const char *const knob_names[FW_CUDNN_KNOB_TYPES] = {"split_k",
                                                            "swizzle",
                                                            "tile_size",
                                                            "use_tex",
                                                            "edge",
                                                            "kblock",
                                                            "ldga",
                                                            "ldgb",
                                                            "chunk_k",
                                                            "split_h",
                                                            "wino_tile",
                                                            "multiply",
                                                            "split_k_buf",
                                                            "tilek",
                                                            "stages",
                                                            "reduction_mode",
                                                            "cta_split_k_mode",
                                                            "split_k_slc",
                                                            "idx_mode",
                                                            "sliced",
                                                            "split_rs",
                                                            "singlebuffer",
                                                            "ldgc",
                                                            "specfilt",
                                                            "kernel_cfg",
                                                            "workspace",
                                                            "tile_cga",
                                                            "tile_cga_m",
                                                            "tile_cga_n",
                                                            "block_size",
                                                            "occupancy",
                                                            "array_size_per_thread",
                                                            "num_c_per_block",
                                                            "split_cols",
                                                            "tile_rows",
                                                            "tile_cols",
                                                            "load_size",
                                                            "cta_count",
                                                            "stream_k",
                                                            "split_p_slc",
                                                            "tile_m",
                                                            "tile_n",
                                                            "warp_spec_cfg",
                                                            "swap_ab"};

bool fw_cudnn_fits(const fw_cudnn_configuration *configuration, const fw_cudnn_configuration *pattern) {
    if (pattern->engine == FW_CUDNN_ANY_ENGINE) return true;
    if (configuration->engine != pattern->engine || pattern->knobs & ~configuration->knobs) return false;
    for (int type = 0; type < FW_CUDNN_KNOB_TYPES; type++)
        if (fw_cudnn_has_bit(pattern->knobs, type) && configuration->values[type] != pattern->values[type])
            return false;
    return true;
}

fw_cudnn_choice fw_cudnn_free_choice(void) {
    return (fw_cudnn_choice){.most_workspace = FW_CUDNN_NO_LIMIT,
                             .most_shared = FW_CUDNN_NO_LIMIT,
                             .stored.engine = FW_CUDNN_ANY_ENGINE,
                             .pinned.engine = FW_CUDNN_ANY_ENGINE};
}

const char *fw_cudnn_note_name(fw_arena *arena, int bit) {
    return note_names[bit] ? note_names[bit] : fw_format(arena, "note_%d", bit);
}

const char *fw_cudnn_knob_name(fw_arena *arena, int type) {
    return knob_names[type] ? knob_names[type] : fw_format(arena, "knob_%d", type);
}

const char *fw_cudnn_notes_text(fw_arena *arena, fw_cudnn_notes notes) {
    fw_text text = {.arena = arena};
    for (int bit = 0; bit < FW_CUDNN_NOTE_BITS; bit++)
        if (fw_cudnn_has_bit(notes, bit))
            fw_text_printf(&text, "%s%s", text.size ? " " : "", fw_cudnn_note_name(arena, bit));
    return fw_text_string(&text);
}

const char *fw_cudnn_configuration_text(fw_arena *arena, const fw_cudnn_configuration *configuration,
                                        const char *prefix) {
    fw_text text = {.arena = arena};
    fw_text_printf(&text, "%sengine=%" PRId64, prefix, configuration->engine);
    for (int type = 0; type < FW_CUDNN_KNOB_TYPES; type++)
        if (fw_cudnn_has_bit(configuration->knobs, type))
            fw_text_printf(&text, ",%s%s=%" PRId64, prefix, fw_cudnn_knob_name(arena, type),
                           configuration->values[type]);
    return fw_text_string(&text);
}
