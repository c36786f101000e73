"""C and Python each state the layout of the tables, and must agree."""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path

from gputok.kernels import contract, tables
from gputok.kernels.native import _native

HEADER = (Path(__file__).parents[2] / "kernels" / "native" / "tables.h").read_text()


def integers_of(module):
    return {name: value for name, value in vars(module).items() if name.isupper() and type(value) is int}


def test_constants_are_equal():
    in_python = integers_of(tables) | integers_of(contract)
    # To C the first is a budget like any other, and only Triton hashes pairs of ranks.
    del in_python["UNLIMITED"], in_python["RANK_BITS"]
    # These do not fit a C enum. The tests of the objectives compare the draws themselves.
    del in_python["DRAW_STEP"], in_python["DRAW_FIRST_FACTOR"], in_python["DRAW_SECOND_FACTOR"]
    assert integers_of(_native) == in_python


def test_arrays_have_the_item_size_that_c_reads():
    annotations = {"int32_t": "Int32s", "int64_t": "Int64s", "Node": "Int32s", "BpeToken": "Int32s"}
    annotations |= {"uint8_t": "UInt8s", "double": "Float64s"}
    in_c = {name: annotations[kind] for kind, name in re.findall(r"ARRAY\((\w+), ([a-z_]+)\)", HEADER)}
    assert "byte_entries" in in_c
    parts = [part for part in vars(tables).values() if is_dataclass(part)]
    assert in_c.items() <= {(field.name, field.type) for part in parts for field in fields(part)}
