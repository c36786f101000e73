"""Lookup tables, written for each workload as a careful user would. They are right for that input alone."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from benchmarks.compare.task import CannotRun, Entry, Task
from benchmarks.compare.workloads import STRANDS

# Control characters stand for padding, the template and added tokens.
PAD, BEFORE, AFTER, FORWARD, REVERSE = map(chr, range(5))


def _table(task: Task) -> list[int]:
    if task.workload.tokenizer not in ("dna", "glm2", "chess", "raw prot-t5"):
        raise CannotRun("single characters only")
    facts = task.facts
    stand_ins = [facts.pad, *(facts.before or [0]), *(facts.after or [0])]
    stand_ins += [facts.vocab.get(strand, 0) for strand in STRANDS]
    return stand_ins + facts.ascii_ids[len(stand_ins) :] + [facts.unknown] * 128


def _encoder(task: Task, look_up: Callable[[bytes], np.ndarray]) -> Entry:
    before, after = BEFORE * len(task.facts.before), AFTER * len(task.facts.after)
    style, pad = task.workload.style, task.facts.pad

    def encode(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        if style == "wrapped":
            texts = [text.replace("\n", "") for text in texts]
        if style == "tagged":
            texts = [text.replace(STRANDS[0], FORWARD).replace(STRANDS[1], REVERSE) for text in texts]
        if style in ("proteins", "tagged"):
            width = max(map(len, texts)) + len(before + after)
            flat = "".join([(before + text + after).ljust(width, PAD) for text in texts])
            ids = look_up(flat.encode()).reshape(len(texts), -1)
            return ids.astype(np.int64, copy=False), (ids != pad).astype(np.int64)
        ids = look_up((before + (after + before).join(texts) + after).encode()).reshape(len(texts), -1)
        return ids.astype(np.int64, copy=False), np.ones(ids.shape, np.int64)

    return Entry(encode)


def _letters(task: Task) -> dict[str, int]:
    return {token: id for token, id in task.facts.vocab.items() if len(token) == 1}


def _spellings(task: Task) -> bytes:
    letters = {id: ord(letter) for letter, id in _letters(task).items()}
    return bytes(letters.get(id, 0) for id in range(256))


def _numpy_kmers(task: Task) -> Entry:
    facts, unknown = task.facts, 4**6
    digits = np.full(256, unknown, np.uint32)
    digits[list(b"ACGT")] = range(4)
    table = np.array([*(facts.vocab["".join(kmer)] for kmer in product("ACGT", repeat=6)), facts.unknown])

    def encode(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        bases = digits.take(np.frombuffer("".join(texts).encode(), np.uint8)).reshape(len(texts), -1, 6)
        codes = bases[..., 0].copy()
        for place in range(1, 6):
            codes <<= 2
            codes += bases[..., place]
        ids = np.empty((len(texts), codes.shape[1] + 2), np.int64)
        ids[:, 0], ids[:, 1:-1], ids[:, -1] = facts.before[0], table.take(codes, mode="clip"), facts.after[0]
        return ids, np.ones_like(ids)

    return Entry(encode)


def numpy_table(task: Task) -> Entry:
    if task.workload.decodes:
        letters = np.frombuffer(_spellings(task), np.uint8)
        return Entry(lambda ids: [letters.take(row[1:-1]).tobytes().decode() for row in ids], task.ids_of)
    if task.workload.tokenizer == "6-mers":
        return _numpy_kmers(task)
    table = np.array(_table(task), np.int64)
    return _encoder(task, lambda flat: table.take(np.frombuffer(flat, np.uint8), mode="wrap"))


def translate(task: Task) -> Entry:
    if task.workload.decodes:
        letters = _spellings(task)
        return Entry(
            lambda ids: [row.tobytes().translate(letters).decode() for row in ids[:, 1:-1].astype(np.uint8)],
            task.ids_of,
        )
    table = bytes(_table(task))
    return _encoder(task, lambda flat: np.frombuffer(flat.translate(table), np.uint8))


def seqpro(task: Task) -> Entry:
    import seqpro

    if task.workload.decodes:
        letters = _letters(task)
        return Entry(
            lambda ids: [row.tobytes().decode() for row in seqpro.decode_tokens(ids, letters)],
            lambda texts: task.ids_of(texts)[:, 1:-1].astype(np.int32),
        )
    unknown = task.facts.unknown
    known = {chr(byte): id for byte, id in enumerate(_table(task)) if id != unknown}
    return _encoder(task, lambda flat: seqpro.tokenize(np.frombuffer(flat, "S1"), known, unknown))
