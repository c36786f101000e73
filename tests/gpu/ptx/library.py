"""Builds the C in this folder, and gives Python the enums and structs of machine.h."""

import ctypes
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from triton.runtime.cache import get_cache_manager

FOLDER = Path(__file__).parent
HEADER = re.sub(r"(?s)/\*.*?\*/", "", (FOLDER / "machine.h").read_text())


def enum(name):
    """The members' values, by their names in lower case."""
    body = re.search(rf"enum {name} {{([^}}]*)}}", HEADER)[1]
    members = enumerate(re.findall(r"(\w+)(?: = (\d+))?", body))
    return {member.lower().rstrip("_"): int(value or place) for place, (member, value) in members}


def struct(name):
    """Every field is an i64, an array of them or a pointer."""
    body = re.search(rf"typedef struct {{([^}}]*)}} {name};", HEADER)[1]
    fields = [
        (field, ctypes.c_void_p if star else ctypes.c_int64 * int(count) if count else ctypes.c_int64)
        for star, field, count in re.findall(r"(\*?)(\w+)(?:\[(\d+)])?[,;]", body)
    ]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


@cache
def library():
    """Built for this machine's CPU, and kept in Triton's cache."""
    sources = sorted(FOLDER.glob("*.c"))
    texts = [platform.node(), HEADER, *(source.read_text() for source in sources)]
    store = get_cache_manager(hashlib.sha256("".join(texts).encode()).hexdigest())
    if not store.get_file("executor.so"):
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "executor.so")
            flags = ["-O3", "-march=native", "-ffp-contract=off", "-Wall", "-shared", "-fPIC"]
            subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-lm", "-o", built], check=True)
            store.put(built.read_bytes(), built.name, binary=True)
    return ctypes.CDLL(store.get_file("executor.so"))
