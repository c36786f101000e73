"""Kernels that compile once whatever the shapes, and launch without Triton's per-call dispatch."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import triton
import triton.language as tl
from triton.runtime import driver

Function = TypeVar("Function", bound=Callable[..., Any])
INTERPRETED: bool = triton.knobs.runtime.interpret


@dataclass(frozen=True)
class Tile:
    size: int
    warps: int
    # Left to itself, ptxas may spill a little to fit more warps.
    registers: int | None = None

    def options(self) -> dict[str, int]:
        if self.registers and not INTERPRETED and driver.active.get_current_target().backend == "cuda":
            return {"num_warps": self.warps, "maxnreg": self.registers}
        return {"num_warps": self.warps}


def device_function(function: Function) -> Function:
    return cast(Function, triton.jit(function))


class Kernel:
    """Arguments are tensors, then `tl.int64`s, then constants. Only the first tensor's type may vary."""

    def __init__(self, function: Callable[..., None], tile: Tile, aligned: tuple[str, ...]) -> None:
        kinds = {
            name: parameter.annotation for name, parameter in inspect.signature(function).parameters.items()
        }
        self.tile = tile
        self.jitted = triton.jit(
            function,
            do_not_specialize=[name for name, kind in kinds.items() if kind is tl.int64],
            do_not_specialize_on_alignment=[
                n for n, kind in kinds.items() if kind is tl.tensor and n not in aligned
            ],
        )
        self._first_constant = list(kinds.values()).index(tl.constexpr)
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, items: int, *arguments: Any) -> None:
        """Runs a program for each tile of `items`. The kernel's last parameter gets the tile's size."""
        tile, first = self.tile, arguments[0]
        programs = -(-items // tile.size)
        if not programs:
            return
        device = first.get_device()
        key = (device, first.dtype, tile.size, tile.warps, *arguments[self._first_constant :])
        if known := self._compiled.get(key):
            # The launcher as torch's compiler calls it. The Nones are a profiler's metadata and hooks.
            run, stream_of, function, metadata, _ = known
            run(
                programs, 1, 1, stream_of(device), function, metadata, None, None, None, *arguments, tile.size
            )
            return
        binary = self.jitted[(programs,)](*arguments, tile.size, **tile.options())
        if not INTERPRETED:
            stream_of = driver.active.get_current_stream
            # The function is unloaded when its binary dies.
            self._compiled[key] = binary.run, stream_of, binary.function, binary.packed_metadata, binary


def kernel(
    size: int,
    warps: int,
    interpreted_size: int | None = None,
    aligned: tuple[str, ...] = (),
    registers: int | None = None,
) -> Callable[[Callable[..., None]], Kernel]:
    """`aligned` names the tensors that are always whole allocations, which lets their accesses be 16 bytes.

    The interpreter's time goes by programs rather than by elements, so it may have a larger tile.
    """
    tile = Tile(interpreted_size or size if INTERPRETED else size, warps, registers)
    return lambda function: Kernel(function, tile, aligned)
