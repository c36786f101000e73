"""How kernels are defined and launched.

Triton compiles a kernel again whenever an integer or a pointer changes its alignment, and looks at every
argument on every launch. Here a kernel compiles once for all shapes, and later launches go straight to its
binary.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import triton
import triton.language as tl
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

Function = TypeVar("Function", bound=Callable[..., Any])
INTERPRETED: bool = triton.knobs.runtime.interpret
# On AMD, Triton addresses a tensor with 32-bit offsets if its storage is no larger than this.
_LARGEST_SMALL_STORAGE = 2**31 - 1


@dataclass(frozen=True)
class Tile:
    """How many items one program takes, and with how many warps of 32 threads."""

    size: int
    warps: int
    # A cap for NVIDIA's assembler, which may otherwise spill a little to fit more warps.
    registers: int | None = None


class _Binary(NamedTuple):
    run: Callable[..., None]
    function: Any
    metadata: Any
    owner: Any  # The function is unloaded when this dies.


def device_function(function: Function) -> Function:
    """A function that kernels can call."""
    return cast(Function, triton.jit(function))


class Kernel:
    """A Triton kernel, launched by keyword: `kernel(items, out=..., width=...)`.

    The annotation of each parameter says what it takes:

    - `tl.tensor`: a tensor, or None, which the kernel can test with `is None`. The first is never None.
    - `tl.tuple`: a named tuple of tensors. Each is a whole allocation, or None.
    - `tl.int64`: any integer.
    - `tl.constexpr`: a value that the kernel is compiled for. The last is `TILE`, which the launch fills in.
    """

    def __init__(self, function: Callable[..., None], tile: Tile, aligned: tuple[str, ...]) -> None:
        kinds = {name: value.annotation for name, value in inspect.signature(function).parameters.items()}

        def names_of(wanted: object) -> list[str]:
            return [name for name, kind in kinds.items() if kind is wanted]

        self.tile = tile
        self._tensors, self._constants = names_of(tl.tensor), names_of(tl.constexpr)
        self._tuples = names_of(tl.tuple)
        self.jitted = triton.jit(
            function,
            do_not_specialize=names_of(tl.int64),
            do_not_specialize_on_alignment=[name for name in self._tensors if name not in aligned],
        )
        self._names = list(kinds)
        self._in_order = itemgetter(*kinds)
        self._binaries: dict[tuple[Any, ...], _Binary] = {}
        self._targets: dict[tuple[Any, int], GPUTarget] = {}

    def __call__(self, items: int, /, **arguments: Any) -> None:
        """Runs one program for each tile of `items`, on the current stream."""
        arguments["TILE"] = self.tile.size
        values = self._in_order(arguments)
        if len(values) != len(arguments):
            raise TypeError(f"{self.jitted.__name__} has no parameter {arguments.keys() - self._names}")
        programs = -(-items // self.tile.size)
        if not programs:
            return
        if INTERPRETED:
            self.jitted[(programs,)](*values)
            return
        tensors: list[Tensor | None] = [arguments[name] for name in self._tensors]
        for name in self._tuples:
            tensors += arguments[name]
        active, device = driver.active, arguments[self._tensors[0]].get_device()
        target = self._targets.get((active, device)) or self._targets.setdefault(
            (active, device), active.get_current_target()
        )
        # Everything that Triton specialises a binary on.
        key = (
            active,
            device,
            self.tile.warps,
            *[arguments[name] for name in self._constants],
            *[None if tensor is None else tensor.dtype for tensor in tensors],
            *(map(_is_small, tensors) if target.backend == "hip" else ()),
        )
        if binary := self._binaries.get(key):
            # The launcher as torch's compiler calls it. The Nones are a profiler's metadata and hooks.
            stream = active.get_current_stream(device)
            binary.run(programs, 1, 1, stream, binary.function, binary.metadata, None, None, None, *values)
        else:
            compiled = self.jitted[(programs,)](*values, **self._options(target))
            self._binaries[key] = _Binary(compiled.run, compiled.function, compiled.packed_metadata, compiled)

    def _options(self, target: GPUTarget) -> dict[str, Any]:
        # AMD's warps can have 64 threads. With more threads than items, Triton gives each item to several
        # warps, and in a kernel that works in place one would read what another has already replaced.
        warps = max(self.tile.warps * 32 // target.warp_size, 1)
        # Fused multiply-adds would round loss weights differently from the CPU.
        options = {"num_warps": warps, "enable_fp_fusion": False}
        if self.tile.registers and target.backend == "cuda":
            options["maxnreg"] = self.tile.registers
        return options


def _is_small(tensor: Tensor | None) -> bool:
    return tensor is None or tensor.untyped_storage().size() <= _LARGEST_SMALL_STORAGE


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
