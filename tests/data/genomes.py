"""Sequences and genome files made on the spot."""

import itertools
import re
import struct
import zlib

import numpy as np

PAIRS = bytes.maketrans(b"ACGTNacgtn", b"TGCANtgcan")


def other_strand(sequence):
    return sequence.translate(PAIRS)[::-1]


def random_dna(length, seed=0):
    """Soft-masked in runs, with a few runs of N."""
    rng = np.random.default_rng(seed)
    bases = rng.choice(np.frombuffer(b"ACGT", np.uint8), length)
    for start in rng.integers(0, max(length, 1), length // 400):
        bases[start : start + rng.integers(1, 30)] = ord("N")
    for start in rng.integers(0, max(length, 1), length // 60):
        bases[start : start + rng.integers(1, 50)] |= 0x20
    return bases.tobytes()


CONTIGS = {
    "chr1": random_dna(5003, 1),
    "empty": b"",
    "chr2": random_dna(1200, 2),
    "tiny": random_dna(7, 3),
    "chrM": random_dna(333, 4),
}


def fasta(contigs=CONTIGS, width=60):
    lines = []
    for name, sequence in contigs.items():
        lines.append(f">{name} a description".encode())
        lines += [sequence[start : start + width] for start in range(0, len(sequence), width)]
    return b"\n".join(lines) + b"\n"


def bgzip(content, block_size=1000):
    blocks = []
    for piece in [content[start : start + block_size] for start in range(0, len(content), block_size)] + [
        b""
    ]:
        packed = zlib.compress(piece, wbits=-15)
        header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(packed) + 25)
        blocks.append(header + packed + struct.pack("<II", zlib.crc32(piece), len(piece)))
    return b"".join(blocks)


def twobit(contigs=CONTIGS, order="<", version=0):
    def runs(pattern, sequence):
        spans = [match.span() for match in re.finditer(pattern, sequence)]
        numbers = [len(spans), *(start for start, _ in spans), *(end - start for start, end in spans)]
        return struct.pack(f"{order}{len(numbers)}I", *numbers)

    records = []
    for sequence in contigs.values():
        codes = [max(b"TCAG".find(base), 0) for base in sequence.upper()] + [0] * (-len(sequence) % 4)
        packed = (np.array(codes, np.uint8).reshape(-1, 4) @ np.array([64, 16, 4, 1], np.uint8)).tobytes()
        size = struct.pack(f"{order}I", len(sequence))
        records.append(size + runs(b"[Nn]+", sequence) + runs(b"[a-z]+", sequence) + bytes(4) + packed)
    offset = struct.Struct(order + ("Q" if version else "I"))
    first = 16 + sum(1 + len(name) + offset.size for name in contigs)
    offsets = itertools.accumulate(map(len, records), initial=first)
    directory = [bytes([len(name)]) + name.encode() + offset.pack(next(offsets)) for name in contigs]
    return b"".join([struct.pack(f"{order}4I", 0x1A412743, version, len(contigs), 0), *directory, *records])


def tiles(length, stride, contigs=CONTIGS):
    return [
        sequence[start : start + length]
        for sequence in contigs.values()
        for start in range(0, len(sequence) - length + 1, stride)
    ]
