"""One launch of a decoded kernel, on tensors in the host's memory."""

import ctypes
from itertools import zip_longest
from typing import NamedTuple

from gpu.ptx.decode import GRID_REGISTERS
from gpu.ptx.library import enum, library, struct

Launch, Preset, RawRace, Region = map(struct, ("Launch", "Preset", "Race", "Region"))
ORDERS = enum("Order")
FAULTS, HAZARDS, SCOPES = ([m.replace("_", " ") for m in enum(name)] for name in ("Fault", "Hazard", "Scope"))
MOST_RACES = enum("Constant")["most_races"]
# Counted in instructions of a warp. This many take about a minute.
MOST_STEPS = 2**31


class KernelFault(RuntimeError):
    pass


class Race(NamedTuple):
    kernel: str
    memory: str  # "global" or "shared"
    hazard: str
    between: str  # "lanes", "warps" or "blocks"
    earlier: str  # lines of the Triton source
    later: str


class Outcome(NamedTuple):
    races: set[Race]
    # For each tensor that was passed.
    was_read: list[bool]
    was_written: list[bool]


def execute(program, grid, warps, shared_size, values, tensors, order="shuffled", seed=0):
    """`values` are the bits of the kernel's parameters, and `tensors` all that it may touch."""
    if grid[0] >= 2**31 or max(grid[1:]) >= 2**16:
        raise KernelFault(f"{program.name}: CUDA has no grid of {grid}")
    # The parameters after the kernel's own are Triton's scratch pointers, which stay null.
    known = dict(zip_longest(program.parameters, values, fillvalue=0)) | program.literals
    known |= dict(zip(GRID_REGISTERS, (*grid, warps * 32), strict=True))
    presets = [
        Preset(program.registers[name], bits) for name, bits in known.items() if name in program.registers
    ]
    presets, regions = (Preset * len(presets))(*presets), _regions(tensors)
    races = (RawRace * MOST_RACES)()
    launch = Launch(
        ops=ctypes.addressof(program.ops),
        regions=ctypes.addressof(regions),
        presets=ctypes.addressof(presets),
        races=ctypes.addressof(races),
        register_count=len(program.registers),
        region_count=len(regions),
        preset_count=len(presets),
        grid_x=grid[0],
        grid_y=grid[1],
        grid_z=grid[2],
        warp_count=warps,
        shared_size=shared_size,
        order=ORDERS[order],
        seed=seed,
        steps_left=MOST_STEPS,
    )
    if fault := library().execute(ctypes.byref(launch)):
        statement = program.statements[launch.fault_op]
        raise KernelFault(
            f"{FAULTS[fault]} in {program.name} at {statement.place}, block {launch.fault_block}, "
            f"thread {launch.fault_thread}, address {launch.fault_address % 2**64:#x}: {statement.text}"
        )
    homes = [[r for r in regions if 0 <= tensor.data_ptr() - r.base < r.size] for tensor in tensors]
    return Outcome(
        {_described(race, program) for race in races[: launch.race_count]},
        [any(region.was_read for region in home) for home in homes],
        [any(region.was_written for region in home) for home in homes],
    )


def _regions(tensors):
    """The memory from each tensor's first element to its last. Views that overlap share a region."""
    regions = []
    for tensor in sorted((tensor for tensor in tensors if tensor.numel()), key=lambda t: t.data_ptr()):
        last = sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
        region = Region(tensor.data_ptr(), (last + 1) * tensor.element_size(), tensor.element_size())
        if regions and region.base < regions[-1].base + regions[-1].size:
            before = regions[-1]
            before.size = max(before.size, region.base + region.size - before.base)
            before.element_size = min(before.element_size, region.element_size)
        else:
            regions.append(region)
    return (Region * len(regions))(*regions)


def _described(race, program):
    earlier, later = program.statements[race.earlier_op], program.statements[race.later_op]
    memory = "shared" if ".shared" in later.text else "global"
    return Race(program.name, memory, HAZARDS[race.hazard], SCOPES[race.scope], earlier.place, later.place)
