/* A race is two accesses to one element, by two threads, with no barrier between them, one of which changes
 * it. Each element remembers its last write, its last read, and the earlier read that was furthest apart. */
#include "machine.h"

static enum Scope scope_between(const Machine *machine, Access earlier, Access now) {
    if (!earlier.time) return ORDERED;
    if (earlier.block != now.block) return BLOCKS;
    if (earlier.thread == now.thread || earlier.time < machine->block->barrier_time) return ORDERED;
    if (earlier.thread / 32 != now.thread / 32) return WARPS;
    return earlier.time < machine->block->warps[machine->warp].barrier_time ? ORDERED : LANES;
}

static void report_if_unordered(Machine *machine, enum Hazard hazard, Access earlier, Access now) {
    Launch *launch = machine->launch;
    Race race = {hazard, scope_between(machine, earlier, now), earlier.op, now.op};
    if (race.scope == ORDERED) return;
    if (launch->ops[earlier.op].code == ATOM && launch->ops[now.op].code == ATOM) return;
    for (i64 i = 0; i < launch->race_count; i++)
        if (!memcmp(launch->races + i, &race, sizeof race)) return;
    if (launch->race_count < MOST_RACES) launch->races[launch->race_count++] = race;
}

void look_for_races(Machine *machine, History *history, int lane, int writes) {
    Access now = {machine->block->number, machine->warp * 32 + lane, machine->time, machine->pc};
    Access *reads = history->reads;
    report_if_unordered(machine, writes ? WRITE_AFTER_WRITE : READ_AFTER_WRITE, history->write, now);
    if (writes) {
        report_if_unordered(machine, WRITE_AFTER_READ, reads[0], now);
        report_if_unordered(machine, WRITE_AFTER_READ, reads[1], now);
        history->write = now;
    } else {
        if (scope_between(machine, reads[0], now) >= scope_between(machine, reads[1], now)) reads[1] = reads[0];
        reads[0] = now;
    }
}
