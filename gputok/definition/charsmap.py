"""Reads the table of SentencePiece's Precompiled normalizer, as far as ASCII text needs it.

After base64, the table is a uint32 size, a double-array trie (Darts) of that many bytes, and the
replacements, each ended by a zero byte. A value in the trie is where a replacement starts.
"""

from __future__ import annotations

import base64
import struct


def ascii_replacements(encoded: str) -> dict[str, str]:
    """What each ASCII character becomes, and what CR LF does, the only grapheme of two."""
    try:
        table = base64.b64decode(encoded, validate=True)
        (size,) = struct.unpack_from("<I", table)
        trie, replacements = table[4 : 4 + size], table[4 + size :]
        starts = {key: _shortest_prefix(trie, key.encode()) for key in [*map(chr, range(1, 128)), "\r\n"]}
        return {
            key: replacements[start : replacements.index(0, start)].decode()
            for key, start in starts.items()
            if start is not None
        }
    except (ValueError, struct.error) as error:
        raise ValueError(f"the precompiled_charsmap of the normalizer is damaged ({error})") from None


def _shortest_prefix(trie: bytes, key: bytes) -> int | None:
    """`tokenizers` replaces a whole grapheme by the value of its shortest prefix that has one."""

    def unit(index: int) -> int:
        return int(struct.unpack_from("<I", trie, 4 * index)[0])

    def children_of(index: int) -> int:
        return index ^ unit(index) >> 10 << (8 if unit(index) & 1 << 9 else 0)

    node = 0
    for byte in key:
        node = children_of(node) ^ byte
        if unit(node) & (1 << 31 | 0xFF) != byte:
            return None
        if unit(node) & 1 << 8:
            return unit(children_of(node)) & ~(1 << 31)
    return None
