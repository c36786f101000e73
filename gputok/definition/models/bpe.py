"""Byte-pair encoding, with or without merges."""

from __future__ import annotations

from dataclasses import replace

from gputok.definition.fields import Node, field, unsupported
from gputok.definition.models.vocabulary import model_of
from gputok.definition.types import Model


def parse_bpe(node: Node) -> Model:
    model = model_of(node, "BPE")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if node.get(option):
            raise unsupported(f"BPE with {option}={node[option]!a:.40}")
    return replace(
        model,
        merges=_merges(field(node, "merges", list), model.vocab),
        fuse_unk=field(node, "fuse_unk", bool, False) and model.unk_id is not None,
        byte_fallback=field(node, "byte_fallback", bool, False),
        ignore_merges=field(node, "ignore_merges", bool, False),
    )


def _merges(entries: list[object], vocab: dict[str, int]) -> tuple[tuple[str, str], ...]:
    if len(set(map(type, entries))) > 1:
        raise ValueError("the merges must be all strings or all pairs of tokens")
    merges = []
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, str) and entry.startswith("#version"):
            continue
        match entry.split(" ") if isinstance(entry, str) else entry:
            case [str(left), str(right)]:
                for token in (left, right, left + right):
                    if token not in vocab:
                        raise ValueError(
                            f"merge {number} ({left!a:.40} + {right!a:.40}) needs the token "
                            f"{token!a:.80}, which is not in the vocabulary"
                        )
                merges.append((left, right))
            case _:
                raise ValueError(f"merge {number} must be two tokens, not {entry!a:.80}")
    return tuple(merges)
