/* Runs a grid. A GPU promises no order among blocks, nor among warps between barriers, so this takes them
 * first to last, last to first, or shuffled: four blocks at a time, switching after a few memory accesses. */
#include "machine.h"

enum { SHUFFLED_BLOCKS = 4, LONGEST_TURN = 12, MOST_ELEMENTS_WITH_HISTORY = 1 << 24 };

_Noreturn void fault(Machine *machine, enum Fault kind, int lane, u64 address) {
    Launch *launch = machine->launch;
    launch->fault_op = machine->pc;
    launch->fault_block = machine->block->number;
    launch->fault_thread = machine->warp * 32 + lane;
    launch->fault_address = address;
    longjmp(machine->on_fault, kind);
}

/* Lanes that come to the same instruction go on together. */
static void add_path(Warp *warp, u32 pc, u32 lanes) {
    if (!lanes) return;
    int i = 0;
    while (i < warp->path_count && warp->paths[i].pc != pc) i++;
    if (i == warp->path_count) warp->paths[warp->path_count++] = (Path){pc, 0};
    warp->paths[i].lanes |= lanes;
}

static int needs_whole_warp(const Op *op) { return op->code >= LDMATRIX && op->code <= BARRIER; }

/* Removes and returns the path that is furthest behind, among those that do not wait for other lanes. */
static Path take_path(Machine *machine, Warp *warp) {
    Path *chosen = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (path->lanes == FULL_WARP || !needs_whole_warp(machine->launch->ops + path->pc))
            if (!chosen || path->pc < chosen->pc) chosen = path;
    machine->pc = (chosen ? chosen : warp->paths)->pc;
    if (!chosen) fault(machine, DEADLOCK, __builtin_ctz(warp->paths[0].lanes), 0);
    Path taken = *chosen;
    *chosen = warp->paths[--warp->path_count];
    return taken;
}

static u32 lanes_that_pass_guard(const Op *op, const Warp *warp) {
    if (op->guard < 0) return FULL_WARP;
    u32 holds = 0;
    EACH_LANE holds |= (u32)(warp->registers[op->guard][lane] & 1) << lane;
    return op->negated ? ~holds : holds;
}

/* Runs until a barrier, the kernel's end, or this many memory accesses. */
static void run_warp(Machine *machine, Warp *warp, i64 accesses) {
    while (warp->path_count && !warp->resumes_at && accesses > 0) {
        Path path = take_path(machine, warp);
        if (--machine->launch->steps_left < 0) fault(machine, TOO_MANY_STEPS, 0, 0);
        const Op *op = machine->launch->ops + path.pc;
        const u32 active = path.lanes & lanes_that_pass_guard(op, warp);
        if (active && needs_whole_warp(op) && (active & warp->registers[op->members][0]) != FULL_WARP)
            fault(machine, PARTIAL_MEMBER_MASK, 0, 0);
        if (active) switch (op->code) {
        case BRA: add_path(warp, op->offset, active); /* fall through */
        case RET: path.lanes &= ~active; break;
        case TRAP: fault(machine, TRAP_INSTRUCTION, __builtin_ctz(active), 0);
        case BARRIER: warp->resumes_at = path.pc + 1; break;
        case WARP_BARRIER: warp->barrier_time = ++machine->time; break;
        case LDMATRIX: case STMATRIX: access_matrices(machine, op, warp->registers), accesses--; break;
        case LD: case ST: case ATOM: access_memory(machine, op, warp->registers, active), accesses--; break;
        default: compute(machine, op, warp->registers, active);
        }
        add_path(warp, path.pc + 1, path.lanes);
    }
}

/* Gives one warp a turn or, if none can run, opens their barrier. Returns 0 once the block has finished. */
static int advance_block(Machine *machine, Block *block) {
    const int count = machine->launch->warp_count, order = machine->launch->order;
    int first = order == SHUFFLED ? random_bits(machine) % count : 0, resumes_at = 0;
    machine->block = block;
    for (int i = 0; i < count; i++) {
        machine->warp = order == REVERSE ? count - 1 - i : (first + i) % count;
        Warp *warp = block->warps + machine->warp;
        if (warp->path_count && !warp->resumes_at) {
            run_warp(machine, warp, order == SHUFFLED ? 1 + (i64)(random_bits(machine) % LONGEST_TURN) : INT64_MAX);
            return 1;
        }
        if (warp->resumes_at) resumes_at = warp->resumes_at;
    }
    machine->pc = resumes_at - 1;
    for (machine->warp = 0; machine->warp < count; machine->warp++) {
        if (block->warps[machine->warp].resumes_at != resumes_at) fault(machine, DIVERGENT_BARRIER, 0, 0);
        block->warps[machine->warp].resumes_at = 0;
    }
    block->barrier_time = ++machine->time;
    return resumes_at != 0;
}

/* Shared memory starts as garbage, and the registers keep what the block before left in them. */
static void start_block(Machine *machine, Block *block, i64 number) {
    const Launch *launch = machine->launch;
    block->number = number;
    block->barrier_time = 0;
    for (i64 i = 0; i < launch->shared_size; i++) block->shared[i] = random_bits(machine);
    memset(block->histories, 0, launch->shared_size * sizeof(History));
    for (int i = 0; i < launch->warp_count; i++) {
        Lanes *registers = block->warps[i].registers;
        block->warps[i] = (Warp){.registers = registers, .paths = {{0, FULL_WARP}}, .path_count = 1};
        EACH_LANE {
            registers[TID_X][lane] = i * 32 + lane;
            registers[LANEID][lane] = lane;
            registers[CTAID_X][lane] = number % launch->grid_x;
            registers[CTAID_Y][lane] = number / launch->grid_x % launch->grid_y;
            registers[CTAID_Z][lane] = number / launch->grid_x / launch->grid_y;
        }
    }
}

static void run_grid(Machine *machine, Block *slots, i64 slot_count, const i64 *queue, i64 block_count) {
    i64 started = 0, running = slot_count;
    for (; started < slot_count; started++) start_block(machine, slots + started, queue[started]);
    while (running) {
        Block *block = slots + random_bits(machine) % slot_count;
        if (block->number < 0 || advance_block(machine, block)) continue;
        if (started < block_count) start_block(machine, block, queue[started++]);
        else block->number = -1, running--;
    }
}

/* The blocks' numbers, in the order in which they start. */
static i64 *new_queue(Machine *machine, i64 count) {
    i64 *queue = calloc(count, sizeof(i64)), order = machine->launch->order;
    for (i64 i = 0; i < count; i++) {
        i64 place = order == SHUFFLED ? (i64)(random_bits(machine) % (i + 1)) : i;
        queue[i] = queue[place];
        queue[place] = order == REVERSE ? count - 1 - i : i;
    }
    return queue;
}

static void allocate_block(Machine *machine, Block *block) {
    const Launch *launch = machine->launch;
    const size_t size = launch->register_count * sizeof(Lanes);
    block->shared = malloc(launch->shared_size + 1);
    block->histories = malloc((launch->shared_size + 1) * sizeof(History));
    for (int i = 0; i < launch->warp_count; i++) {
        Lanes *registers = block->warps[i].registers = memset(malloc(size), 1 + random_bits(machine) % 255, size);
        for (const Preset *preset = launch->presets; preset < launch->presets + launch->preset_count; preset++)
            EACH_LANE registers[preset->number][lane] = preset->value;
    }
}

static void free_block(const Launch *launch, Block *block) {
    for (int i = 0; i < launch->warp_count; i++) free(block->warps[i].registers);
    free(block->shared);
    free(block->histories);
}

/* Returns an enum Fault. */
int execute(Launch *launch) {
    const i64 block_count = launch->grid_x * launch->grid_y * launch->grid_z;
    const i64 wanted = launch->order == SHUFFLED ? SHUFFLED_BLOCKS : 1;
    const i64 slot_count = block_count < wanted ? block_count : wanted;
    History *histories[launch->region_count + 1];
    Block slots[SHUFFLED_BLOCKS];
    Machine machine = {.launch = launch, .histories = histories, .random_state = launch->seed, .time = 1};

    for (i64 i = 0; i < launch->region_count; i++) {
        i64 elements = launch->regions[i].size / launch->regions[i].element_size;
        histories[i] = elements <= MOST_ELEMENTS_WITH_HISTORY ? calloc(elements + 1, sizeof(History)) : NULL;
    }
    for (i64 i = 0; i < slot_count; i++) allocate_block(&machine, slots + i);
    i64 *queue = new_queue(&machine, block_count);

    int outcome = setjmp(machine.on_fault);
    if (outcome == NO_FAULT) run_grid(&machine, slots, slot_count, queue, block_count);

    free(queue);
    for (i64 i = 0; i < slot_count; i++) free_block(launch, slots + i);
    for (i64 i = 0; i < launch->region_count; i++) free(histories[i]);
    return outcome;
}
