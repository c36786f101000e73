/* A GPU as far as PTX describes one. It executes one launch of a kernel that decode.py has decoded.
 *
 * A grid has blocks (Triton's "programs"), a block has warps, and a warp has 32 lanes (threads) that run
 * one instruction together.
 *
 *   schedule.c    which block, warp and lanes run next; branches and barriers
 *   arithmetic.c  instructions that touch only registers
 *   memory.c      loads, stores and atomics, each checked for bounds and alignment
 *   races.c       pairs of accesses that nothing orders
 */
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t u64;
typedef int64_t i64;
typedef uint32_t u32;

/* library.py reads the names in these enums, and the fields of the structs up to Launch. */

/* PTX's own names, but for: PACK and UNPACK (mov with braces), HALVES (an operation on two 16-bit halves),
 * FLOAT (any operation on f32), TO_FLOAT and FROM_FLOAT (cvt). LDMATRIX to BARRIER need the whole warp. */
enum Code {
    MOV, PACK, UNPACK, CVT, ADD, SUB, MUL, MAD, MULHI, DIV, REM, MIN, MAX, NEG, ABS, AND, OR, XOR, NOT, SHL,
    SHR, SHF, BFE, BFI, BFIND, PRMT, LOP3, POPC, CLZ, BREV, SETP, SELP, HALVES, EXCH, CAS, FLOAT, TO_FLOAT,
    FROM_FLOAT, LD, ST, ATOM, LDMATRIX, STMATRIX, SHFL, REDUX, VOTE, WARP_BARRIER, BARRIER, BRA, RET, TRAP
};
enum Mode {
    PLAIN,
    EQ, NE, LT, LE, GT, GE, EQU, NEU, LTU, LEU, GTU, GEU, NUM, NAN_, /* comparisons; U is "or a NaN" */
    UP, DOWN, BFLY, IDX,                                             /* shuffles */
    ALL, ANY, BALLOT,                                                /* votes */
    L, R, WRAP, CLAMP, SHIFTAMT,                                     /* shf and bfind */
    GLOBAL, SHARED
};
enum Fault {
    NO_FAULT, MISALIGNED_ACCESS, ACCESS_OUT_OF_BOUNDS, DEADLOCK, TRAP_INSTRUCTION, TOO_MANY_STEPS,
    PARTIAL_MEMBER_MASK, DIVERGENT_BARRIER
};
/* The first registers of every program. */
enum Special { TID_X, LANEID, CTAID_X, CTAID_Y, CTAID_Z };
enum Order { FORWARD, REVERSE, SHUFFLED };
/* Whose accesses nothing orders: those of two lanes of a warp, two warps of a block, or two blocks. */
enum Scope { ORDERED, LANES, WARPS, BLOCKS };
enum Hazard { READ_AFTER_WRITE, WRITE_AFTER_READ, WRITE_AFTER_WRITE };
/* Shared memory does not start at address 0, so that a forgotten base shows. */
enum Constant { SHARED_BASE = 1024, MOST_RACES = 64 };

/* One instruction. Every operand is a register: a launch presets those of literals and parameters. */
typedef struct {
    i64 code, mode;
    i64 inner;            /* the operation of ATOM, REDUX, HALVES or FLOAT; WRAP or CLAMP for SHF */
    i64 bits, sign;       /* the sources' type */
    i64 to_bits, to_sign; /* a conversion's result */
    i64 guard, negated;   /* the predicate's register, or -1 */
    i64 count;            /* elements of a vector */
    i64 offset;           /* added to an address; a branch's target */
    i64 members;          /* the register with the mask of lanes that must take part */
    i64 targets[4], sources[5];
} Op;

/* The memory of one argument. The launch sets `was_read` and `was_written`. */
typedef struct { i64 base, size, element_size, was_read, was_written; } Region;
typedef struct { i64 number, value; } Preset;
typedef struct { i64 hazard, scope, earlier_op, later_op; } Race;

typedef struct {
    Op *ops;
    Region *regions;
    Preset *presets;
    Race *races;
    i64 register_count, region_count, preset_count;
    i64 grid_x, grid_y, grid_z, warp_count, shared_size;
    i64 order, seed, steps_left;
    i64 race_count, fault_op, fault_block, fault_thread, fault_address; /* results */
} Launch;

/* One register of one warp. The bits above an instruction's type are arbitrary. */
typedef u64 Lanes[32];

#define FULL_WARP 0xFFFFFFFFu
#define EACH_LANE for (int lane = 0; lane < 32; lane++)
#define EACH_ACTIVE_LANE EACH_LANE if (active >> lane & 1)

/* Time counts the barriers passed so far, from 1. An Access at time 0 never happened. */
typedef struct { u32 block, thread, time, op; } Access;
/* What races.c remembers of one element of memory. */
typedef struct { Access write, reads[2]; } History;

/* Lanes that stand at the same instruction. A warp has several paths after its lanes branch apart. */
typedef struct { u32 pc, lanes; } Path;

typedef struct {
    Lanes *registers;
    Path paths[32];
    int path_count;
    int resumes_at; /* the instruction after the barrier at which it waits, or 0 */
    u32 barrier_time;
} Warp;

typedef struct {
    Warp warps[32];
    i64 number; /* -1 once no block is left to take this one's place */
    uint8_t *shared;
    History *histories; /* one for each byte of shared memory */
    u32 barrier_time;
} Block;

typedef struct {
    Launch *launch;
    History **histories; /* for each region, one for each element; NULL for a huge region */
    u64 random_state;
    u32 time;
    Block *block; /* what is running now */
    int warp;
    u32 pc;
    jmp_buf on_fault;
} Machine;

void compute(Machine *machine, const Op *op, Lanes *registers, u32 active);
u64 combine(i64 code, u64 a, u64 b, i64 sign);
void access_memory(Machine *machine, const Op *op, Lanes *registers, u32 active);
void access_matrices(Machine *machine, const Op *op, Lanes *registers);
void look_for_races(Machine *machine, History *history, int lane, int writes);
_Noreturn void fault(Machine *machine, enum Fault kind, int lane, u64 address);

/* SplitMix64. */
static inline u64 random_bits(Machine *machine) {
    u64 z = machine->random_state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static inline u64 low_bits(i64 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

/* The low `bits` of `value`, extended to 64 with its sign or with zeros. */
static inline u64 extend(u64 value, i64 bits, i64 sign) {
    u64 sign_bit = (u64)sign << (bits - 1);
    return ((value & low_bits(bits)) ^ sign_bit) - sign_bit;
}
