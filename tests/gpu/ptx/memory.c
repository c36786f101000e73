/* Loads, stores and atomics. A global address is the host's own, and must lie in an argument's region. */
#include "machine.h"

/* Checked memory, and the histories of its elements. */
typedef struct { uint8_t *bytes; History *histories; u64 element_size; } Place;

static Place locate(Machine *machine, i64 space, int lane, u64 address, u64 size, int writes) {
    Launch *launch = machine->launch;
    if (address & (size - 1)) fault(machine, MISALIGNED_ACCESS, lane, address);
    if (space == SHARED) {
        u64 at = (u32)(address - SHARED_BASE);
        if (at + size > (u64)launch->shared_size) fault(machine, ACCESS_OUT_OF_BOUNDS, lane, (u32)address);
        return (Place){machine->block->shared + at, machine->block->histories + at, 1};
    }
    for (i64 i = 0; i < launch->region_count; i++) {
        Region *region = launch->regions + i;
        u64 at = address - region->base;
        if (at >= (u64)region->size || at + size > (u64)region->size) continue;
        *(writes ? &region->was_written : &region->was_read) = 1;
        History *histories = machine->histories[i];
        if (histories) histories += at >> __builtin_ctzll(region->element_size);
        return (Place){(uint8_t *)address, histories, region->element_size};
    }
    fault(machine, ACCESS_OUT_OF_BOUNDS, lane, address);
}

/* One lane's load into `value`, or its store of it. */
static void transfer(Machine *machine, i64 space, int lane, u64 address, u64 size, void *value, int writes) {
    Place place = locate(machine, space, lane, address, size, writes);
    u64 step = place.element_size < size ? place.element_size : size;
    for (u64 at = 0; place.histories && at < size; at += step, place.histories++)
        /* A store that changes nothing is no race: Triton lets many threads store one scalar. */
        if (!writes || memcmp(place.bytes + at, (uint8_t *)value + at, step))
            look_for_races(machine, place.histories, lane, writes);
    writes ? memcpy(place.bytes, value, size) : memcpy(value, place.bytes, size);
}

static void update_atomically(Machine *machine, const Op *op, Lanes *registers, int lane, u64 address) {
    u64 size = op->bits / 8, old = 0;
    memcpy(&old, locate(machine, op->mode, lane, address, size, 0).bytes, size);
    old = extend(old, op->bits, op->sign);
    u64 operand = extend(registers[op->sources[1]][lane], op->bits, op->sign);
    u64 updated = op->inner != CAS ? combine(op->inner, old, operand, op->sign)
                : old == operand   ? registers[op->sources[2]][lane]
                                   : old;
    transfer(machine, op->mode, lane, address, size, &updated, 1);
    registers[op->targets[0]][lane] = old;
}

/* sources[0] is the address, and a store's values follow it. */
void access_memory(Machine *machine, const Op *op, Lanes *registers, u32 active) {
    const u64 width = op->bits / 8;
    EACH_ACTIVE_LANE {
        u64 address = registers[op->sources[0]][lane] + op->offset;
        uint8_t vector[32];
        if (op->code == ATOM) {
            update_atomically(machine, op, registers, lane, address);
        } else if (op->code == ST) {
            for (int i = 0; i < op->count; i++)
                memcpy(vector + i * width, &registers[op->sources[1 + i]][lane], width);
            transfer(machine, op->mode, lane, address, width * op->count, vector, 1);
        } else {
            transfer(machine, op->mode, lane, address, width * op->count, vector, 0);
            for (int i = 0; i < op->count; i++) {
                u64 element = 0;
                memcpy(&element, vector + i * width, width);
                registers[op->targets[i]][lane] = extend(element, op->bits, op->sign);
            }
        }
    }
}

/* ldmatrix and stmatrix, with which Triton moves values between lanes. A matrix has 8 rows of four 32-bit
 * words. Lane 8 * i + j holds the address of row j of matrix i, whose words belong to lanes 4 * j and on. */
void access_matrices(Machine *machine, const Op *op, Lanes *registers) {
    const int writes = op->code == STMATRIX;
    Lanes rows;
    EACH_LANE rows[lane] = registers[op->sources[0]][lane] + op->offset;
    for (int i = 0; i < op->count; i++) EACH_LANE {
        u64 row = rows[8 * i + lane / 4], *word = &registers[writes ? op->sources[1 + i] : op->targets[i]][lane];
        if (row & 15) fault(machine, MISALIGNED_ACCESS, 8 * i + lane / 4, row);
        transfer(machine, SHARED, lane, row + lane % 4 * 4, 4, word, writes);
    }
}
