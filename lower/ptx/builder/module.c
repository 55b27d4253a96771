/* One kernel's LLVM module, from an empty function to PTX. */
#include "base/integer.h"
#include "lower/ptx/builder/internal.h"
#include "lower/ptx/toolkit.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { SHARED_ADDRESS_SPACE = 3, SHARED_ALIGNMENT = 1024, MAP_BYTES = 128, MAP_ALIGNMENT = 64 };

static const char triple[] = "nvptx64-nvidia-cuda";

/* The generator has already unrolled and vectorised, and ptxas schedules, so a short pipeline loses nothing. */
static const char pipeline[] = "always-inline,globaldce,"
                               "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,early-cse,adce)";

const char *fw_llvm_version(void) { return LLVM_VERSION_STRING; }

static void initialise_llvm(void) {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
}

/* Without a handler, LLVM prints an error and exits. */
static void keep_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *builder) {
    kb *k = builder;
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError || k->diagnostic[0]) return;
    char *text = LLVMGetDiagInfoDescription(diagnostic);
    (void)snprintf(k->diagnostic, sizeof k->diagnostic, "%s", text);
    LLVMDisposeMessage(text);
}

static void dispose_builder(void *builder) {
    kb *k = builder;
    LLVMDisposeBuilder(k->builder);
    LLVMDisposeBuilder(k->entry_builder);
    LLVMContextDispose(k->context);
}

static void dispose_message(void *text) { LLVMDisposeMessage(text); }
static void dispose_buffer(void *buffer) { LLVMDisposeMemoryBuffer(buffer); }
static void dispose_machine(void *machine) { LLVMDisposeTargetMachine(machine); }

static const char *take_message(fw_arena *arena, const kb *k, char *text) {
    fw_arena_defer(k->arena, dispose_message, text);
    return fw_copy_string(arena, text ? text : "");
}

kb *kb_new(fw_arena *owner, const fw_target *target) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise_llvm);
    fw_arena *arena = fw_arena_new(owner);
    kb *k = FW_NEW(arena, kb, 1);
    *k = (kb){arena, target, LLVMContextCreate()};
    k->builder = LLVMCreateBuilderInContext(k->context);
    k->entry_builder = LLVMCreateBuilderInContext(k->context);
    fw_arena_defer(arena, dispose_builder, k);
    LLVMContextSetDiagnosticHandler(k->context, keep_diagnostic, k);
    k->module = LLVMModuleCreateWithNameInContext("fusewright", k->context);
    LLVMSetTarget(k->module, triple);
    k->function = LLVMAddFunction(k->module, "", LLVMFunctionType(kb_llvm_type(k, KB_VOID), NULL, 0, false));

    LLVMBasicBlockRef entry = LLVMAppendBasicBlockInContext(k->context, k->function, "");
    LLVMBasicBlockRef body = LLVMAppendBasicBlockInContext(k->context, k->function, "");
    LLVMPositionBuilderAtEnd(k->entry_builder, entry);
    LLVMPositionBuilderBefore(k->entry_builder, LLVMBuildBr(k->entry_builder, body));
    LLVMPositionBuilderAtEnd(k->builder, body);
    return k;
}

static kb_value add_parameter(kb *k, bool is_map) {
    LLVMValueRef stand_in = LLVMBuildFreeze(k->entry_builder, kb_undefined(k, KB_I64).ref, "");
    FW_PUSH(k->arena, k->parameters, (kb_pending_parameter){stand_in, is_map});
    return (kb_value){stand_in, KB_I64};
}

kb_value kb_parameter(kb *k) { return add_parameter(k, false); }
kb_value kb_map_parameter(kb *k) { return add_parameter(k, true); }
int kb_shared_bytes(const kb *k) { return k->shared_bytes; }

/* Barriers between aligned tiles share one gap, rather than each open its own. */
static int place_in_shared(kb *k, int bytes, int alignment) {
    int offset = (int)fw_round_up(k->gap_start, alignment);
    if (offset + bytes <= k->gap_end) {
        k->gap_start = offset + bytes;
        return offset;
    }
    offset = (int)fw_round_up(k->shared_bytes, alignment);
    if (offset - k->shared_bytes > k->gap_end - k->gap_start) {
        k->gap_start = k->shared_bytes;
        k->gap_end = offset;
    }
    k->shared_bytes = offset + bytes;
    return offset;
}

kb_value kb_shared(kb *k, int bytes, int alignment) {
    LLVMValueRef memory = LLVMGetNamedGlobal(k->module, "shared_memory");
    if (!memory) {
        LLVMTypeRef unsized = LLVMArrayType2(LLVMInt8TypeInContext(k->context), 0);
        memory = LLVMAddGlobalInAddressSpace(k->module, unsized, "shared_memory", SHARED_ADDRESS_SPACE);
        LLVMSetAlignment(memory, SHARED_ALIGNMENT);
    }
    int offset = place_in_shared(k, bytes, alignment);
    LLVMValueRef base = LLVMConstPtrToInt(memory, kb_llvm_type(k, KB_I32));
    return (kb_value){LLVMBuildAdd(k->entry_builder, base, kb_i32(k, offset).ref, ""), KB_I32};
}

static void annotate(const kb *k, LLVMValueRef function, int position, const char *name, const char *value) {
    LLVMAttributeRef attribute =
        LLVMCreateStringAttribute(k->context, name, (unsigned)strlen(name), value, (unsigned)strlen(value));
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)position, attribute);
}

/* Without grid_constant, LLVM would copy the map to local memory, where TMA cannot read it. */
static void declare_map(const kb *k, LLVMValueRef function, int position) {
    LLVMTypeRef bytes = LLVMArrayType2(LLVMInt8TypeInContext(k->context), MAP_BYTES);
    unsigned by_value = LLVMGetEnumAttributeKindForName("byval", strlen("byval"));
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)position,
                            LLVMCreateTypeAttribute(k->context, by_value, bytes));
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)position, kb_attribute(k, "align", MAP_ALIGNMENT));
    annotate(k, function, position, "nvvm.grid_constant", "");
}

static void move_body_to_entry(kb *k, kb_entry entry) {
    LLVMTypeRef *types = FW_NEW(k->arena, LLVMTypeRef, k->parameters.count);
    for (size_t i = 0; i < k->parameters.count; i++)
        types[i] = k->parameters.items[i].is_map ? LLVMPointerTypeInContext(k->context, 0) : kb_llvm_type(k, KB_I64);
    LLVMTypeRef signature = LLVMFunctionType(kb_llvm_type(k, KB_VOID), types, (unsigned)k->parameters.count, false);
    LLVMValueRef function = LLVMAddFunction(k->module, "kernel", signature);
    LLVMSetFunctionCallConv(function, LLVMPTXKernelCallConv);
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, kb_attribute(k, "convergent", 0));
    annotate(k, function, LLVMAttributeFunctionIndex, "nvvm.reqntid", fw_format(k->arena, "%d", entry.threads));
    if (entry.least_blocks)
        annotate(k, function, LLVMAttributeFunctionIndex, "nvvm.minctasm",
                 fw_format(k->arena, "%d", entry.least_blocks));

    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(k->function));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(function, block);
    }
    LLVMDeleteFunction(k->function);
    k->function = function;
    for (size_t i = 0; i < k->parameters.count; i++) {
        LLVMValueRef parameter = LLVMGetParam(function, (unsigned)i);
        if (k->parameters.items[i].is_map) {
            declare_map(k, function, (int)i + 1);
            parameter = LLVMBuildPtrToInt(k->entry_builder, parameter, kb_llvm_type(k, KB_I64), "");
        }
        LLVMReplaceAllUsesWith(k->parameters.items[i].stand_in, parameter);
        LLVMInstructionEraseFromParent(k->parameters.items[i].stand_in);
    }
}

static void set_inlining(const kb *k, LLVMValueRef function, bool inlines) {
    static const char *const names[] = {"noinline", "alwaysinline"};
    const LLVMAttributeIndex position = (LLVMAttributeIndex)LLVMAttributeFunctionIndex;
    LLVMRemoveEnumAttributeAtIndex(function, position,
                                   LLVMGetEnumAttributeKindForName(names[!inlines], strlen(names[!inlines])));
    LLVMAddAttributeAtIndex(function, position, kb_attribute(k, names[inlines], 0));
}

/* Long functions are called, since a copy for each register would take seconds to compile. But any call at all makes
 * ptxas serialise wgmma. */
static void choose_inlining(const kb *k) {
    enum { MOST_INLINED_BLOCKS = 12 };
    for (LLVMValueRef function = LLVMGetFirstFunction(k->module); function; function = LLVMGetNextFunction(function)) {
        if (function == k->function || LLVMIsDeclaration(function)) continue;
        LLVMSetLinkage(function, LLVMInternalLinkage);
        bool is_single = LLVMGetReturnType(LLVMGlobalGetValueType(function)) == kb_llvm_type(k, KB_F32);
        set_inlining(k, function,
                     k->uses_wgmma || (is_single && LLVMCountBasicBlocks(function) <= MOST_INLINED_BLOCKS));
    }
}

static fw_status link_libdevice(kb *k) {
    const char *path = fw_find_libdevice(k->arena);
    if (!path)
        return FW_FAIL(FW_UNAVAILABLE,
                       "the graph needs libdevice.10.bc from the CUDA toolkit; set CUDA_HOME or FUSEWRIGHT_LIBDEVICE");
    LLVMMemoryBufferRef bitcode = NULL;
    char *error = NULL;
    if (LLVMCreateMemoryBufferWithContentsOfFile(path, &bitcode, &error))
        return FW_FAIL(FW_IO_ERROR, "cannot read %s: %s", path, take_message(k->arena, k, error));
    LLVMModuleRef library = NULL;
    if (LLVMGetBitcodeModuleInContext2(k->context, bitcode, &library))
        return FW_FAIL(FW_INVALID, "%s is not libdevice: %s", path, k->diagnostic);
    LLVMSetTarget(library, triple);
    LLVMSetDataLayout(library, LLVMGetDataLayoutStr(k->module));
    /* With this linkage, only the functions in use are read. */
    for (LLVMValueRef function = LLVMGetFirstFunction(library); function; function = LLVMGetNextFunction(function))
        if (!LLVMIsDeclaration(function) && LLVMGetLinkage(function) == LLVMExternalLinkage)
            LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
    if (LLVMLinkModules2(k->module, library)) return FW_FAIL(FW_INTERNAL, "cannot link %s: %s", path, k->diagnostic);
    return FW_OK;
}

static fw_status make_machine(kb *k, LLVMTargetMachineRef *out) {
    LLVMTargetRef target = NULL;
    char *error = NULL;
    if (LLVMGetTargetFromTriple(triple, &target, &error))
        return FW_FAIL(FW_INTERNAL, "LLVM: %s", take_message(k->arena, k, error));
    *out = LLVMCreateTargetMachine(target, triple, k->target->ptx_name, "+ptx87", LLVMCodeGenLevelDefault,
                                   LLVMRelocDefault, LLVMCodeModelDefault);
    fw_arena_defer(k->arena, dispose_machine, *out);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(*out);
    LLVMSetModuleDataLayout(k->module, layout);
    LLVMDisposeTargetData(layout);
    return FW_OK;
}

static fw_status run_passes(kb *k, LLVMTargetMachineRef machine, const char *passes) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(k->module, passes, machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (!error) return FW_OK;
    char *text = LLVMGetErrorMessage(error);
    fw_status status = FW_FAIL(FW_INTERNAL, "LLVM: %s", text);
    LLVMDisposeErrorMessage(text);
    return status;
}

fw_status kb_seal(kb *k, kb_entry entry, fw_bytes *fingerprint) {
    LLVMBuildRetVoid(k->builder);
    move_body_to_entry(k, entry);
    /* LLVM's code generator ends the process on a malformed module. */
    char *error = NULL;
    bool is_broken = LLVMVerifyModule(k->module, LLVMReturnStatusAction, &error);
    const char *complaint = take_message(k->arena, k, error);
    if (is_broken) return FW_FAIL(FW_INTERNAL, "malformed LLVM IR: %.1000s", complaint);
    LLVMMemoryBufferRef bitcode = LLVMWriteBitcodeToMemoryBuffer(k->module);
    fw_arena_defer(k->arena, dispose_buffer, bitcode);
    *fingerprint = (fw_bytes){LLVMGetBufferStart(bitcode), LLVMGetBufferSize(bitcode)};
    return FW_OK;
}

void kb_move(kb *k, fw_arena *owner) { fw_arena_adopt(owner, k->arena); }

fw_status kb_translate(kb *k, const char *name, fw_arena *arena, const char **ptx, const char **llvm) {
    LLVMSetValueName2(k->function, name, strlen(name));
    LLVMTargetMachineRef machine = NULL;
    FW_TRY(make_machine(k, &machine));
    if (k->uses_libdevice) {
        FW_TRY(link_libdevice(k));
        FW_TRY(run_passes(k, machine, "nvvm-reflect,function(simplifycfg)"));
        choose_inlining(k);
    }
    FW_TRY(run_passes(k, machine, pipeline));
    if (llvm) *llvm = take_message(arena, k, LLVMPrintModuleToString(k->module));

    LLVMMemoryBufferRef text = NULL;
    char *error = NULL;
    if (LLVMTargetMachineEmitToMemoryBuffer(machine, k->module, LLVMAssemblyFile, &error, &text))
        return FW_FAIL(FW_INTERNAL, "LLVM: %s", take_message(k->arena, k, error));
    fw_arena_defer(k->arena, dispose_buffer, text);
    if (k->diagnostic[0]) return FW_FAIL(FW_INTERNAL, "LLVM: %s", k->diagnostic);
    *ptx = fw_copy_chars(arena, LLVMGetBufferStart(text), LLVMGetBufferSize(text));
    return FW_OK;
}

const char *kb_with_least_blocks(fw_arena *arena, const char *ptx, int least_blocks) {
    const char *directive = strstr(ptx, ".minnctapersm");
    return fw_format(arena, "%.*s.minnctapersm %d%s", (int)(directive - ptx), ptx, least_blocks,
                     strchr(directive, '\n'));
}
