/* The instructions that touch only registers, as NVIDIA's "Parallel Thread Execution ISA" defines them. */
#include <math.h>

#include "machine.h"

/* The operations of atomics, reductions and packed halves. Both operands are extended already. */
u64 combine(i64 code, u64 a, u64 b, i64 sign) {
    int is_less = sign ? (i64)a < (i64)b : a < b;
    switch (code) {
    case ADD: return a + b;
    case MIN: return is_less ? a : b;
    case MAX: return is_less ? b : a;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    default: return b; /* EXCH */
    }
}

static u64 bit_field(u64 value, u64 start, u64 size, i64 bits, i64 sign) {
    if (!size) return 0;
    value = extend(value, bits, sign);
    value = sign ? (u64)((i64)value >> (start < 63 ? start : 63)) : start < 64 ? value >> start : 0;
    return extend(value, size < 64 ? size : 64, sign);
}

static u64 with_bit_field(u64 value, u64 field, u64 start, u64 size) {
    u64 mask = start < 64 ? low_bits(size) << start : 0;
    return (value & ~mask) | (field << (start & 63) & mask);
}

/* The highest bit that differs from the sign, or all ones if none does. */
static u64 highest_bit(const Op *op, u64 value) {
    if (op->sign && (i64)value < 0) value = ~value;
    if (!value) return ~0ull;
    int position = 63 - __builtin_clzll(value);
    return op->mode == SHIFTAMT ? op->bits - 1 - position : position;
}

static u64 funnel_shift(const Op *op, u64 pair, u32 amount) {
    amount = op->inner == WRAP ? amount & 31 : amount < 32 ? amount : 32;
    return op->mode == L ? pair << amount >> 32 : pair >> amount;
}

/* Each of four selectors picks a byte of `pair`; with its high bit set, that byte's sign. */
static u64 permute(u64 pair, u64 selectors) {
    u64 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        u64 byte = pair >> (selectors & 7) * 8 & 255;
        result |= (selectors & 8 ? (byte >> 7) * 255 : byte) << i * 8;
    }
    return result;
}

/* The lane whose value a shuffle gives to `lane`. `limits` may cut the warp into segments. */
static int shuffle_source(i64 mode, int lane, int operand, int limits) {
    int segment = limits >> 8 & 31, limit = (lane & segment) | (limits & 31 & ~segment);
    int source = mode == UP ? lane - operand
               : mode == DOWN ? lane + operand
               : mode == BFLY ? lane ^ operand
                              : (lane & segment) | (operand & ~segment);
    return (mode == UP ? source >= limit : source <= limit) ? source : lane;
}

static float as_float(u64 bits) { return (union { u32 bits; float value; }){.bits = bits}.value; }
static u64 as_bits(float value) { return (union { float value; u32 bits; }){.value = value}.bits; }

static int compare_floats(i64 mode, float a, float b) {
    if (isunordered(a, b)) return mode == NAN_ || (mode >= EQU && mode <= GEU);
    switch (mode) {
    case EQ: case EQU: return a == b;
    case NE: case NEU: return a != b;
    case LT: case LTU: return a < b;
    case LE: case LEU: return a <= b;
    case GT: case GTU: return a > b;
    case GE: case GEU: return a >= b;
    default: return mode == NUM;
    }
}

/* Division is rounded correctly here, while a GPU's `div.full` may be two units in the last place off. */
static u64 compute_float(const Op *op, float a, float b, float c) {
    switch (op->inner) {
    case ADD: return as_bits(a + b);
    case SUB: return as_bits(a - b);
    case MUL: return as_bits(a * b);
    case MAD: return as_bits(fmaf(a, b, c));
    case DIV: return as_bits(a / b);
    case MIN: return as_bits(fminf(a, b));
    case MAX: return as_bits(fmaxf(a, b));
    case NEG: return as_bits(-a);
    case ABS: return as_bits(fabsf(a));
    default: return compare_floats(op->mode, a, b); /* SETP */
    }
}

/* Rounds towards zero, saturates, and makes 0 of a NaN. */
static u64 float_to_integer(const Op *op, float value) {
    u64 largest = low_bits(op->to_bits - op->to_sign), smallest = op->to_sign ? ~largest : 0;
    double whole = truncf(value);
    if (isnan(whole)) return 0;
    if (whole >= (double)largest) return largest;
    if (whole <= (double)(i64)smallest) return smallest;
    return whole < 0 ? (u64)(i64)whole : (u64)whole;
}

/* Each case is one loop over all 32 lanes, so that the C compiler can vectorise it. */
void compute(Machine *machine, const Op *op, Lanes *registers, u32 active) {
    const u64 *a = registers[op->sources[0]], *b = registers[op->sources[1]];
    const u64 *c = registers[op->sources[2]], *d = registers[op->sources[3]];
    const i64 bits = op->bits, sign = op->sign;
    const u64 mask = low_bits(bits), sign_bit = (u64)sign << (bits - 1), flip = sign ? 0 : 1ull << 63;
    Lanes result;
/* This lane's first two operands, extended to 64 bits. */
#define A (((a[lane] & mask) ^ sign_bit) - sign_bit)
#define B (((b[lane] & mask) ^ sign_bit) - sign_bit)
#define IS_LESS(x, y) ((i64)(x ^ flip) < (i64)(y ^ flip))
#define GIVE(value) EACH_LANE result[lane] = (value); break
    switch (op->code) {
    case MOV: GIVE(a[lane]);
    case CVT: GIVE(extend(A, op->to_bits, op->to_sign));
    case PACK:
        EACH_LANE result[lane] = 0;
        for (int i = 0, size = bits / op->count; i < op->count; i++)
            EACH_LANE result[lane] |= (registers[op->sources[i]][lane] & low_bits(size)) << i * size;
        break;
    case UNPACK:
        EACH_LANE result[lane] = a[lane];
        for (int i = 0, size = bits / op->count; i < op->count; i++)
            EACH_ACTIVE_LANE registers[op->targets[i]][lane] = result[lane] >> i * size & low_bits(size);
        return;
    case ADD: GIVE(a[lane] + b[lane]);
    case SUB: GIVE(a[lane] - b[lane]);
    case MAD: GIVE(A * B + c[lane]);
    case MULHI:
        GIVE(c[lane] + (sign ? (u64)((__int128)(i64)A * (i64)B >> bits) : (u64)((unsigned __int128)A * B >> bits)));
    /* A GPU divides by zero without a fault, and the result is unspecified. */
    case DIV: GIVE(!B ? random_bits(machine) : !sign ? A / B : B == ~0ull ? -A : (u64)((i64)A / (i64)B));
    case REM: GIVE(!B ? random_bits(machine) : !sign ? A % B : B == ~0ull ? 0 : (u64)((i64)A % (i64)B));
    case MIN: GIVE(IS_LESS(A, B) ? A : B);
    case MAX: GIVE(IS_LESS(A, B) ? B : A);
    case NEG: GIVE(-a[lane]);
    case ABS: GIVE((i64)A < 0 ? -A : A);
    case AND: GIVE(a[lane] & b[lane]);
    case OR: GIVE(a[lane] | b[lane]);
    case XOR: GIVE(a[lane] ^ b[lane]);
    case NOT: GIVE(~a[lane]);
    case SHL: GIVE((u32)b[lane] < 64 ? a[lane] << (b[lane] & 63) : 0);
    case SHR: GIVE(bit_field(a[lane], (u32)b[lane], 64, bits, sign));
    case SHF: GIVE(funnel_shift(op, b[lane] << 32 | (u32)a[lane], c[lane]));
    case BFE: GIVE(bit_field(a[lane], b[lane] & 255, c[lane] & 255, bits, sign));
    case BFI: GIVE(with_bit_field(b[lane], a[lane], c[lane] & 255, d[lane] & 255));
    case BFIND: GIVE(highest_bit(op, A));
    case PRMT: GIVE(permute(b[lane] << 32 | (u32)a[lane], c[lane]));
    case LOP3: /* d is the truth table of a function of three bits */
        EACH_LANE result[lane] = 0;
        for (int row = 0; row < 8; row++)
            if (d[0] >> row & 1)
                EACH_LANE result[lane] |= (row & 4 ? a[lane] : ~a[lane]) & (row & 2 ? b[lane] : ~b[lane])
                                        & (row & 1 ? c[lane] : ~c[lane]);
        break;
    case POPC: GIVE(__builtin_popcountll(A));
    case CLZ: GIVE(A ? __builtin_clzll(A) - (64 - bits) : bits);
    case BREV:
        EACH_LANE result[lane] = 0;
        for (int i = 0; i < bits; i++) EACH_LANE result[lane] |= (a[lane] >> i & 1) << (bits - 1 - i);
        break;
    case SETP:
        switch (op->mode) {
        case EQ: GIVE(A == B);
        case NE: GIVE(A != B);
        case LT: GIVE(IS_LESS(A, B));
        case LE: GIVE(!IS_LESS(B, A));
        case GT: GIVE(IS_LESS(B, A));
        default: GIVE(!IS_LESS(A, B));
        }
        break;
    case SELP: GIVE(c[lane] & 1 ? a[lane] : b[lane]);
    case HALVES:
        GIVE((combine(op->inner, A, B, sign) & mask)
             | combine(op->inner, extend(a[lane] >> 16, 16, sign), extend(b[lane] >> 16, 16, sign), sign) << 16);
    case FLOAT: GIVE(compute_float(op, as_float(a[lane]), as_float(b[lane]), as_float(c[lane])));
    case TO_FLOAT: GIVE(as_bits(sign ? (float)(i64)A : (float)A));
    case FROM_FLOAT: GIVE(float_to_integer(op, as_float(a[lane])));
    case SHFL: GIVE(a[shuffle_source(op->mode, lane, b[lane] & 31, c[lane])]);
    case REDUX: {
        u64 total = extend(a[0], bits, sign);
        for (int lane = 1; lane < 32; lane++) total = combine(op->inner, total, A, sign);
        GIVE(total);
    }
    case VOTE: {
        u32 votes = 0;
        EACH_LANE votes |= (a[lane] & 1) << lane;
        GIVE(op->mode == BALLOT ? votes : op->mode == ANY ? votes != 0 : votes == FULL_WARP);
    }
    default: fault(machine, TRAP_INSTRUCTION, 0, 0);
    }
    u64 *target = registers[op->targets[0]];
    if (active == FULL_WARP) memcpy(target, result, sizeof result);
    else EACH_ACTIVE_LANE target[lane] = result[lane];
}
