"""What a binary assumes about its arguments. Triton checks that only when it picks the binary, so a launch
cache with too short a key gives wrong results in silence on a GPU. Here every launch is checked.
"""

import struct

import torch
from triton.runtime.jit import mangle_type

LARGEST_32_BIT_STORAGE = 2**31 - 1


class WrongBinary(RuntimeError):
    pass


def leaves(values, path=()):
    """Each member of nested tuples, with the indices that lead to it."""
    for index, value in enumerate(values):
        if isinstance(value, tuple):
            yield from leaves(value, (*path, index))
        else:
            yield (*path, index), value


def _plain(constant):
    return getattr(constant, "value", constant) if type(constant).__name__ == "constexpr" else constant


class Signature:
    """Read from the `ASTSource` that Triton compiled."""

    def __init__(self, source):
        self.kernel, self._names = source.name, list(source.signature)
        self._types = dict(leaves(source.signature.values()))
        self._constants = {path: _plain(value) for path, value in source.constants.items()}
        self._hints = {path: dict(map(tuple, hints)) for path, hints in source.attrs.items()}
        self._declared_constant = [parameter.is_constexpr for parameter in source.fn.params]

    def variant(self):
        """Describes what the kernel's author chose to compile it for, and nothing that depends on sizes."""
        # Triton also makes constants of absent tensors, and of any integer that happens to be 1.
        chosen = {path: value for path, value in self._constants.items() if self._declared_constant[path[0]]}
        constants = [f"{self._names[path[0]]}={value}" for path, value in chosen.items()]
        tensors = [
            f"{'.'.join([self._names[path[0]], *map(str, path[1:])])}:{kind[1:]}"
            for path, kind in self._types.items()
            if kind.startswith("*") and self._names[path[0]] != "tables"
        ]
        return f"{self.kernel}({', '.join(constants)}) on {' '.join(tensors)}"

    def parameter_bits(self, arguments):
        """Checks the arguments, and gives the bits of those that are passed at run time."""
        if len(arguments) != len(self._names):
            raise WrongBinary(f"{self.kernel} takes {len(self._names)} arguments, not {len(arguments)}")
        bits = []
        for path, kind in self._types.items():
            argument = arguments
            for index in path:
                argument = argument[index]
            if problem := self._problem(path, kind, _plain(argument)):
                raise WrongBinary(f"{self.kernel} was compiled for {self._names[path[0]]} {problem}")
            if kind != "constexpr":
                bits.append(_bits(kind, argument))
        return bits

    def _problem(self, path, kind, argument):
        if kind == "constexpr":
            constant = self._constants[path]
            return (torch.is_tensor(argument) or argument != constant) and f"equal to {constant}"
        if not _fits(kind, argument):
            return f"of the type {kind}"
        hints = self._hints.get(path, {})
        if _bits(kind, argument) % hints.get("tt.divisibility", 1):
            return f"with an alignment of {hints['tt.divisibility']}"
        if "tt.pointer_range" in hints and argument.untyped_storage().size() > LARGEST_32_BIT_STORAGE:
            return "with 32-bit offsets"
        return None


def _fits(kind, argument):
    if kind.startswith("*"):
        return torch.is_tensor(argument) and mangle_type(argument) == kind
    if kind == "fp32":
        return isinstance(argument, float | int)
    size, is_signed = int(kind[1:]), kind[0] == "i" and kind != "i1"
    return isinstance(argument, int) and 0 <= argument + is_signed * 2 ** (size - 1) < 2**size


def _bits(kind, argument):
    if kind == "fp32":
        return struct.unpack("I", struct.pack("f", argument))[0]
    return argument.data_ptr() if kind.startswith("*") else int(argument)
