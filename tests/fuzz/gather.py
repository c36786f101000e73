"""The C that copies windows and rows out of mapped files, judged by slices of Python's bytes.

A sound layout must give the contig's bases. With a changed byte or number, it must only stay in its buffers.
"""

import struct

import numpy as np

from gputok.bases import COMPLEMENT
from gputok.io import gather
from gputok.io.genome import base

# Around the vectors of `unwrap`, and the widths for which it has a loop of their own.
WIDTHS = [1, 3, 15, 16, 17, 48, 49, 50, 60, 64, 65, 70, 80, 81, 200]
EXTREMES = [-(2**63), -1, 0, 1, 2**31, 2**32, 2**60 - 1, 2**60, 2**62, 2**63 - 1]
HEADER = b">c d\n"


def _own(content):
    """A copy of its own ends where the sanitizer's red zone begins."""
    return np.frombuffer(content, np.uint8).copy()


def _columns(*columns):
    return [np.array(column, np.int64) for column in columns]


def _in_lines(choices, bases):
    width, end = choices.pick(WIDTHS), choices.pick([b"\n", b"\n", b"\r\n"])
    lines = end.join(bases[at : at + width] for at in range(0, len(bases), width))
    layout = [len(bases), base.LINES, len(HEADER), width, width + len(end)]
    return bases, HEADER + lines + end * choices.flag(), layout


def _in_two_bits(choices, bases):
    kind, order = choices.pick([(base.TWO_BIT, "<"), (base.TWO_BIT_BIG_ENDIAN, ">")])
    codes = np.frombuffer(bases + bytes(-len(bases) % 4), np.uint8) >> 1 & 3
    letters, tables = bytearray(np.frombuffer(b"TCAG", np.uint8)[codes[: len(bases)]]), []
    for change in (lambda run: b"N" * len(run), bytearray.lower):
        bounds = sorted(choices.below(len(bases) + 1) for _ in range(2 * choices.below(4)))
        starts, sizes = bounds[::2], np.diff(bounds)[::2].tolist()
        for start, size in zip(starts, sizes, strict=True):
            letters[start : start + size] = change(letters[start : start + size])
        tables.append(struct.pack(f"{order}{1 + len(bounds)}I", len(starts), *starts, *sizes))
    packed = (codes.reshape(-1, 4) @ [64, 16, 4, 1]).astype(np.uint8).tobytes()
    content = b"".join(tables) + packed
    return bytes(letters), content, [len(bases), kind, len(content) - len(packed), 0, len(tables[0])]


def _plain(choices, bases):
    return bases, bases, [len(bases), base.PLAIN, 0, 0, 0]


def _check_windows(choices, bases):
    bases, content, layout = choices.pick([_in_lines, _in_lines, _in_two_bits, _plain])(choices, bases)
    source, start, length = _own(content), choices.below(len(bases) + 40) - 20, choices.below(600)
    is_sound = choices.flag()
    if not is_sound:
        for _ in range(choices.below(3) if len(source) else 0):
            source[choices.below(len(source))] = choices.below(256)
        for _ in range(choices.below(3)):
            layout[choices.below(5)] = choices.pick([*EXTREMES, *[choices.below(300)] * 10])
        source = source[: len(source) - choices.below(3)].copy()
        start = choices.pick([*[start] * 20, *EXTREMES])
    out, is_tidy = np.zeros(length, np.uint8), np.zeros(1, np.bool_)
    done = gather.copy_windows([source], *_columns([start], [length]), out, *_columns([layout]))
    is_minus = np.array([choices.flag()])
    cut = gather.cut_rows([source], *_columns([start], [length], [layout]), is_minus, COMPLEMENT)
    assert cut == [out.tobytes()[::-1].translate(COMPLEMENT) if is_minus[0] else out.tobytes()] * done
    gather.find_tidy_contigs(source, *_columns([0], [layout]), b"c", *_columns([0], [1]), is_tidy)
    if is_sound:
        assert done and out.tobytes() == (b"N" * 20 + bases + b"N" * 640)[20 + start :][:length]
        if layout[base.KIND] == base.LINES:
            assert is_tidy[0] == (bool(bases) and content.endswith(b"\n"))


def _check_spans(choices, content):
    places = [
        [choices.pick([*[choices.below(len(content) + 2)] * 60, *EXTREMES]) for _ in "ab"] for _ in "abc"
    ]
    inside = [start >= 0 and length >= 0 and start + length <= len(content) for start, length in places]
    count = [*inside, False].index(False)
    spans = [content[start : start + length] for start, length in places[:count]]
    starts, lengths = _columns(*zip(*places, strict=True))
    out, data = np.zeros(sum(map(len, spans)), np.uint8), _own(content)
    assert gather.copy_spans([data], starts, lengths, out) == count and out.tobytes() == b"".join(spans)

    letters = [span.upper() for span in spans]
    molecules = [gather.DNA if b"T" in s else gather.RNA if b"U" in s else gather.UNKNOWN for s in letters]
    assert gather.find_molecules(data, starts[:count], lengths[:count]).tolist() == molecules
    assert gather.find_byte(data, b"T", places[0][0]) == (
        (content + b"T").find(b"T", min(places[0][0], len(content))) if places[0][0] >= 0 else len(content)
    )
    minus = np.array([choices.below(2) for _ in spans], np.bool_)
    assert gather.cut_rows([data], starts[:count], lengths[:count], None, minus, COMPLEMENT) == [
        span[::-1].translate(COMPLEMENT) if is_minus else span
        for span, is_minus in zip(spans, minus, strict=True)
    ]
    gather.reverse_spans(out, lengths[:count].cumsum() - lengths[:count], lengths[:count], COMPLEMENT)
    assert out.tobytes() == b"".join(span[::-1].translate(COMPLEMENT) for span in spans)

    table, skipped, value = np.cumsum(data[:40], dtype=np.int64), choices.below(8), choices.below(3000)
    source, below = _own(bytes(skipped) + table.tobytes()), np.zeros(1, np.int64)
    gather.search_tables([source], *_columns([skipped], [table.nbytes]), below, *_columns([value]))
    assert below[0] == table.searchsorted(value)


def check(choices):
    unit = bytes(choices.pick(b"ACGTNacgtuU-*") for _ in range(1 + choices.below(7)))
    choices.pick([_check_windows, _check_windows, _check_spans])(choices, (unit * 700)[: choices.below(700)])
