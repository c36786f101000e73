"""The vocabularies in which ordinary text is a run of k-mers, so that token i starts at byte i * k.

With k = 1 these are the characters and ESM-2. With a larger k they are the Nucleotide Transformer's 6-mers,
and words of a fixed frame such as codons. A text is *clean* if the tables here give all the tokens that its
row keeps, whatever follows them. clean.py writes such rows, and repair.py the others.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputok.kernels import tables as t
from gputok.kernels.tables import Int32s, Tables

# A larger table of k-mers would not stay in the cache.
_MOST_CODE_BITS = 16
_IRREGULAR = t.CONTEXT | t.SILENT | t.HOST_RULE | t.SEQUENTIAL


class Kmers(NamedTuple):
    """In both arrays, -1 makes a text unclean."""

    size: int
    bits: int
    # [256]: each byte's id if `size` is 1, and else its letter, which has `bits` bits.
    of_bytes: Int32s
    # If `size` is more than 1: the id of each k-mer, by its letters with the first in the low bits. Then the
    # id of each letter after the last whole k-mer.
    ids: Int32s | None
    trie: t.Trie | None  # the model's, which repair.py walks; None for characters


def kmers_of(tables: Tables) -> Kmers | None:
    """None for any other vocabulary, and for a split or a model that repair.py does not know."""
    split, model = tables.split, tables.model
    if tables.scan_gives_ids:
        return Kmers(1, 0, tables.scan.direct_ids, None, None)
    if split.strip_left or split.strip_right or split.patterns or split.prefix or model.whole_words:
        return None
    if isinstance(model, t.GreedyTables) and not split.frame_size:
        trie, size = model.id_trie, model.id_trie.jump_depth
        if size == 1:
            return Kmers(1, 0, _unextended_ids(tables, trie), None, trie)
    elif isinstance(model, t.WordPieceTables) and _has_plain_frames(tables, model):
        trie, size = model.first_pieces, split.frame_size
    else:
        return None
    bits = trie.jump_bits
    if bits * size > _MOST_CODE_BITS:
        return None
    levels = _levels(trie.nodes, bits, size)
    singles, *shorter, ids = (np.where(nodes < 0, -1, trie.nodes[nodes, 3]) for nodes in levels)
    if split.frame_size:
        has_letter_tail = split.frame_tail == t.TAIL_LETTERS
    else:
        ids = np.where(_has_children(trie.nodes, levels[-1]), -1, ids)
        if not _is_complete(ids, bits, size):
            return None
        has_letter_tail = all((values < 0).all() for values in shorter)
    entries = tables.scan.byte_entries
    is_usable = (entries & _IRREGULAR == 0) & (entries & t.SYMBOL < min(1 << bits, split.plain_letters))
    ids = np.concatenate([ids, np.where(has_letter_tail, singles, -1)])
    return Kmers(size, bits, np.where(is_usable, entries & t.SYMBOL, -1), ids, trie)


def _is_complete(ids: Int32s, bits: int, size: int) -> bool:
    """Whether there is every k-mer of some alphabet. If not, nearly all rows would need repair."""
    homopolymers = np.arange(1 << bits) * sum(1 << bits * place for place in range(size))
    letters = int((ids[homopolymers] >= 0).sum())
    return letters > 1 and int((ids >= 0).sum()) >= letters**size


def _has_plain_frames(tables: Tables, model: t.WordPieceTables) -> bool:
    """Whether frames follow one another, and each is one word that gives one token."""
    split = tables.split
    # The last two letters are the separator and the edge.
    is_unsplit = not (split.traits[: tables.letter_count - 2] & ~t.STRIPPABLE).any()
    is_whole = model.later_pieces is None and 1 < split.frame_size <= model.longest_word
    return is_unsplit and is_whole and split.frame_stride == split.frame_size


def _unextended_ids(tables: Tables, trie: t.Trie) -> Int32s:
    """`direct_ids`, but for letters that start a longer token, which a cut row would hide."""
    letters = tables.scan.byte_entries & t.SYMBOL
    is_extended = _has_children(trie.nodes, _children(trie.nodes, np.zeros_like(letters), letters))
    return np.where(is_extended, -1, tables.scan.direct_ids)


def _levels(trie: Int32s, bits: int, depth: int) -> list[Int32s]:
    """For each length up to `depth`, the node that each run of so many letters leads to, or -1."""
    levels, letters = [np.zeros(1, np.int32)], np.arange(1 << bits, dtype=np.int32)[:, None]
    for _ in range(depth):
        levels.append(_children(trie, levels[-1], letters).ravel())
    return levels[1:]


def _children(trie: Int32s, nodes: Int32s, letters: Int32s) -> Int32s:
    base, low, high, _ = trie[nodes].T
    return np.where((nodes >= 0) & (low <= letters) & (letters <= high), base + letters, -1)


def _has_children(trie: Int32s, nodes: Int32s) -> np.ndarray:
    return np.asarray((nodes >= 0) & (trie[nodes, 1] <= trie[nodes, 2]))
