/* Constants, arithmetic, calls and inline assembly. */
#include "base/text.h"
#include "lower/ptx/builder/internal.h"

#include <assert.h>
#include <string.h>

LLVMTypeRef kb_llvm_type(const kb *k, kb_type type) {
    static const unsigned bits[] = {[KB_PRED] = 1, [KB_I16] = 16, [KB_I32] = 32, [KB_I64] = 64};
    if (type == KB_VOID) return LLVMVoidTypeInContext(k->context);
    if (type == KB_F32) return LLVMFloatTypeInContext(k->context);
    return type == KB_F64 ? LLVMDoubleTypeInContext(k->context) : LLVMIntTypeInContext(k->context, bits[type]);
}

LLVMAttributeRef kb_attribute(const kb *k, const char *name, uint64_t value) {
    return LLVMCreateEnumAttribute(k->context, LLVMGetEnumAttributeKindForName(name, strlen(name)), value);
}

kb_value kb_real(kb *k, kb_type type, double value) {
    return (kb_value){LLVMConstReal(kb_llvm_type(k, type), value), type};
}
kb_value kb_undefined(kb *k, kb_type type) { return (kb_value){LLVMGetUndef(kb_llvm_type(k, type)), type}; }

kb_value kb_number(kb *k, kb_type type, int64_t value) {
    if (kb_is_float(type)) return kb_real(k, type, (double)value);
    LLVMValueRef wide = LLVMConstInt(kb_llvm_type(k, KB_I64), (unsigned long long)value, true);
    return (kb_value){LLVMConstTruncOrBitCast(wide, kb_llvm_type(k, type)), type};
}

bool kb_is_constant(kb_value value) { return LLVMIsConstant(value.ref); }

bool kb_is_number(kb_value value, int64_t number) {
    return LLVMIsAConstantInt(value.ref) && (int64_t)LLVMConstIntGetZExtValue(value.ref) == number;
}

static kb_value binary(kb *k, LLVMOpcode integer, LLVMOpcode real, kb_value a, kb_value b) {
    assert(a.type == b.type && (real || !kb_is_float(a.type)));
    LLVMValueRef result = LLVMBuildBinOp(k->builder, kb_is_float(a.type) ? real : integer, a.ref, b.ref, "");
    if (kb_is_float(a.type) && real != LLVMFDiv && LLVMIsAInstruction(result))
        LLVMSetFastMathFlags(result, LLVMFastMathAllowContract);
    return (kb_value){result, a.type};
}

static kb_value compare(kb *k, LLVMIntPredicate integer, LLVMRealPredicate real, kb_value a, kb_value b) {
    assert(a.type == b.type);
    if (kb_is_float(a.type)) return (kb_value){LLVMBuildFCmp(k->builder, real, a.ref, b.ref, ""), KB_PRED};
    return (kb_value){LLVMBuildICmp(k->builder, integer, a.ref, b.ref, ""), KB_PRED};
}

kb_value kb_add(kb *k, kb_value a, kb_value b) { return binary(k, LLVMAdd, LLVMFAdd, a, b); }
kb_value kb_sub(kb *k, kb_value a, kb_value b) { return binary(k, LLVMSub, LLVMFSub, a, b); }
kb_value kb_mul(kb *k, kb_value a, kb_value b) { return binary(k, LLVMMul, LLVMFMul, a, b); }
kb_value kb_div(kb *k, kb_value a, kb_value b) { return binary(k, LLVMSDiv, LLVMFDiv, a, b); }
kb_value kb_rem(kb *k, kb_value a, kb_value b) { return binary(k, LLVMSRem, 0, a, b); }
kb_value kb_div_unsigned(kb *k, kb_value a, kb_value b) { return binary(k, LLVMUDiv, 0, a, b); }
kb_value kb_rem_unsigned(kb *k, kb_value a, kb_value b) { return binary(k, LLVMURem, 0, a, b); }
kb_value kb_and(kb *k, kb_value a, kb_value b) { return binary(k, LLVMAnd, 0, a, b); }
kb_value kb_or(kb *k, kb_value a, kb_value b) { return binary(k, LLVMOr, 0, a, b); }
kb_value kb_xor(kb *k, kb_value a, kb_value b) { return binary(k, LLVMXor, 0, a, b); }
kb_value kb_shift_left(kb *k, kb_value a, kb_value bits) { return binary(k, LLVMShl, 0, a, bits); }
kb_value kb_shift_right(kb *k, kb_value a, kb_value bits) { return binary(k, LLVMAShr, 0, a, bits); }
kb_value kb_shift_right_unsigned(kb *k, kb_value a, kb_value bits) { return binary(k, LLVMLShr, 0, a, bits); }
kb_value kb_eq(kb *k, kb_value a, kb_value b) { return compare(k, LLVMIntEQ, LLVMRealOEQ, a, b); }
kb_value kb_ne(kb *k, kb_value a, kb_value b) { return compare(k, LLVMIntNE, LLVMRealUNE, a, b); }
kb_value kb_lt(kb *k, kb_value a, kb_value b) { return compare(k, LLVMIntSLT, LLVMRealOLT, a, b); }
kb_value kb_le(kb *k, kb_value a, kb_value b) { return compare(k, LLVMIntSLE, LLVMRealOLE, a, b); }
kb_value kb_gt(kb *k, kb_value a, kb_value b) { return kb_lt(k, b, a); }
kb_value kb_ge(kb *k, kb_value a, kb_value b) { return kb_le(k, b, a); }
kb_value kb_lt_unsigned(kb *k, kb_value a, kb_value b) { return compare(k, LLVMIntULT, LLVMRealOLT, a, b); }
kb_value kb_not(kb *k, kb_value a) { return (kb_value){LLVMBuildNot(k->builder, a.ref, ""), a.type}; }
kb_value kb_mul_add(kb *k, kb_value a, kb_value b, kb_value c) { return kb_add(k, kb_mul(k, a, b), c); }

kb_value kb_with(kb *k, kb_value (*operation)(kb *, kb_value, kb_value), kb_value a, int64_t number) {
    return operation(k, a, kb_number(k, a.type, number));
}

kb_value kb_select(kb *k, kb_value condition, kb_value a, kb_value b) {
    assert(condition.type == KB_PRED && a.type == b.type);
    if (LLVMIsAConstantInt(condition.ref)) return kb_is_number(condition, 1) ? a : b;
    return (kb_value){LLVMBuildSelect(k->builder, condition.ref, a.ref, b.ref, ""), a.type};
}

kb_value kb_neg(kb *k, kb_value a) {
    return (kb_value){kb_is_float(a.type) ? LLVMBuildFNeg(k->builder, a.ref, "") : LLVMBuildNeg(k->builder, a.ref, ""),
                      a.type};
}

kb_value kb_abs(kb *k, kb_value a) {
    return kb_is_float(a.type) ? kb_math(k, "fabs", &a, 1) : kb_max(k, a, kb_neg(k, a));
}

kb_value kb_min(kb *k, kb_value a, kb_value b) {
    return kb_is_float(a.type) ? kb_math(k, "minimum", (kb_value[]){a, b}, 2) : kb_select(k, kb_lt(k, a, b), a, b);
}

kb_value kb_max(kb *k, kb_value a, kb_value b) {
    return kb_is_float(a.type) ? kb_math(k, "maximum", (kb_value[]){a, b}, 2) : kb_select(k, kb_gt(k, a, b), a, b);
}

static const char *suffix_of(kb_type type) {
    static const char *const suffixes[] = {
        [KB_I16] = "i16", [KB_I32] = "i32", [KB_I64] = "i64", [KB_F32] = "f32", [KB_F64] = "f64"};
    return suffixes[type];
}

static kb_value cast(kb *k, LLVMOpcode opcode, kb_value value, kb_type type) {
    return value.type == type
               ? value
               : (kb_value){LLVMBuildCast(k->builder, opcode, value.ref, kb_llvm_type(k, type), ""), type};
}

kb_value kb_zero_extend(kb *k, kb_value value, kb_type type) { return cast(k, LLVMZExt, value, type); }
kb_value kb_bit_cast(kb *k, kb_value value, kb_type type) { return cast(k, LLVMBitCast, value, type); }

kb_value kb_convert(kb *k, kb_value value, kb_type type) {
    if (value.type == type) return value;
    if (type == KB_PRED) return kb_with(k, kb_ne, value, 0);
    if (value.type == KB_PRED) return kb_select(k, value, kb_number(k, type, 1), kb_number(k, type, 0));
    if (!kb_is_float(value.type))
        return cast(k, kb_is_float(type) ? LLVMSIToFP : type > value.type ? LLVMSExt : LLVMTrunc, value, type);
    if (kb_is_float(type)) return cast(k, type == KB_F64 ? LLVMFPExt : LLVMFPTrunc, value, type);
    return kb_call(k, fw_format(k->arena, "llvm.fptosi.sat.%s.%s", suffix_of(type), suffix_of(value.type)), type,
                   &value, 1);
}

/* The signature of a call with these operands, and its arguments. */
static LLVMTypeRef prepare_call(kb *k, LLVMTypeRef result, const kb_value *operands, size_t count,
                                LLVMValueRef **arguments) {
    LLVMTypeRef *types = FW_NEW(k->arena, LLVMTypeRef, count);
    *arguments = FW_NEW(k->arena, LLVMValueRef, count);
    for (size_t i = 0; i < count; i++) {
        types[i] = kb_llvm_type(k, operands[i].type);
        (*arguments)[i] = operands[i].ref;
    }
    return LLVMFunctionType(result, types, (unsigned)count, false);
}

kb_value kb_call(kb *k, const char *name, kb_type result, const kb_value *operands, size_t count) {
    LLVMValueRef *arguments = NULL;
    LLVMTypeRef signature = prepare_call(k, kb_llvm_type(k, result), operands, count, &arguments);
    LLVMValueRef function = LLVMGetNamedFunction(k->module, name);
    if (!function) function = LLVMAddFunction(k->module, name, signature);
    return (kb_value){LLVMBuildCall2(k->builder, signature, function, arguments, (unsigned)count, ""), result};
}

kb_value kb_math(kb *k, const char *name, const kb_value *operands, size_t count) {
    return kb_call(k, fw_format(k->arena, "llvm.%s.%s", name, suffix_of(operands->type)), operands->type, operands,
                   count);
}

static void declare_pure(const kb *k, LLVMValueRef call) {
    static const char *const attributes[] = {"memory", "nounwind", "willreturn"};
    for (size_t i = 0; i < FW_COUNT(attributes); i++)
        LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                                 kb_attribute(k, attributes[i], 0));
}

kb_value kb_libdevice(kb *k, const char *name, const kb_value *operands, size_t count) {
    k->uses_libdevice = true;
    kb_value result = kb_call(k, fw_format(k->arena, "__nv_%s%s", name, operands->type == KB_F32 ? "f" : ""),
                              operands->type, operands, count);
    declare_pure(k, result.ref);
    return result;
}

static const char *constraints_of(kb *k, const kb_statement *statement) {
    static const char letters[] = {[KB_PRED] = 'b', [KB_I16] = 'h', [KB_I32] = 'r',
                                   [KB_I64] = 'l',  [KB_F32] = 'f', [KB_F64] = 'd'};
    fw_text text = {.arena = k->arena};
    for (size_t i = 0; i < statement->result_count; i++) fw_text_printf(&text, ",=%c", letters[statement->result_type]);
    for (size_t i = 0; i < statement->operand_count; i++) {
        if (statement->updates && i < statement->result_count)
            fw_text_printf(&text, ",%zu", i);
        else
            fw_text_printf(&text, ",%c", letters[statement->operands[i].type]);
    }
    if (statement->effect != KB_PURE) fw_text_add(&text, ",~{memory}");
    return text.size ? text.data + 1 : "";
}

static void emit_asm(kb *k, const kb_statement *statement, const char *text) {
    size_t count = statement->result_count;
    LLVMTypeRef result = kb_llvm_type(k, count ? statement->result_type : KB_VOID);
    if (count > 1) {
        LLVMTypeRef *fields = FW_NEW(k->arena, LLVMTypeRef, count);
        for (size_t i = 0; i < count; i++) fields[i] = result;
        result = LLVMStructTypeInContext(k->context, fields, (unsigned)count, false);
    }
    LLVMValueRef *arguments = NULL;
    LLVMTypeRef signature = prepare_call(k, result, statement->operands, statement->operand_count, &arguments);
    const char *constraints = constraints_of(k, statement);
    LLVMValueRef code = LLVMGetInlineAsm(signature, text, strlen(text), constraints, strlen(constraints),
                                         statement->effect != KB_PURE, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(k->builder, signature, code, arguments, (unsigned)statement->operand_count, "");
    if (statement->effect == KB_PURE) declare_pure(k, call);
    if (statement->effect == KB_COLLECTIVE)
        LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                                 kb_attribute(k, "convergent", 0));
    for (size_t i = 0; i < count; i++)
        statement->results[i] = (kb_value){count > 1 ? LLVMBuildExtractValue(k->builder, call, (unsigned)i, "") : call,
                                           statement->result_type};
}

void kb_asm(kb *k, kb_statement statement, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = fw_format_v(k->arena, format, arguments);
    va_end(arguments);
    emit_asm(k, &statement, text);
}

kb_value kb_asm_value(kb *k, kb_statement statement, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = fw_format_v(k->arena, format, arguments);
    va_end(arguments);
    kb_value result = {0};
    statement.results = &result;
    statement.result_count = 1;
    emit_asm(k, &statement, text);
    return result;
}

kb_value kb_foreign_block(kb *k, const char *text, kb_type type, const kb_value *operands, size_t count) {
    return kb_asm_value(k, (kb_statement){KB_PURE, type, .operands = operands, .operand_count = count}, "%s", text);
}

void kb_foreign_declarations(kb *k, const char *text) {
    size_t length = 0;
    const char *known = LLVMGetModuleInlineAsm(k->module, &length);
    if (*text && !memmem(known, length, text, strlen(text))) LLVMAppendModuleInlineAsm(k->module, text, strlen(text));
}

const char *kb_register_list(kb *k, size_t first, size_t count) {
    fw_text text = {.arena = k->arena};
    for (size_t i = 0; i < count; i++) fw_text_printf(&text, "%s$%zu", i ? ", " : "{", first + i);
    fw_text_add(&text, "}");
    return fw_text_string(&text);
}
