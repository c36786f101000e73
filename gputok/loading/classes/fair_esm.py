"""The `Alphabet` of the fair-esm package, with the ends that its batch converter adds."""

from __future__ import annotations

from itertools import product
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.documents.building import (
    NO_UNKNOWN,
    added_token,
    bpe_model,
    new_document,
    numbered,
    python_whitespace_steps,
    sequence,
    template,
)
from gputok.loading.source import Source

_ATTRIBUTES = ("all_toks", "prepend_bos", "append_eos", "encode")
_ROLES = ("cls", "pad", "eos", "unk", "mask")


def is_alphabet(candidate: object) -> bool:
    return all(hasattr(candidate, name) for name in _ATTRIBUTES)


def load_fair_esm(alphabet: Any) -> Source:
    """Whitespace is dropped, and any other character outside the alphabet raises, as it does there."""
    entries = list(alphabet.all_toks)
    vocab, words = numbered(entries), [entry for entry in entries if len(entry) > 1]
    _require_unambiguous(words, entries)
    roles = {f"{word}_token": f"<{word}>" for word in _ROLES if f"<{word}>" in vocab}
    before, after = (
        [roles.get(role, "<unk>")] if is_added else []
        for role, is_added in (("cls_token", alphabet.prepend_bos), ("eos_token", alphabet.append_eos))
    )
    if alphabet.encode("".join(entries) + " \n" + entries[0]) != [
        vocab[token] for token in (*entries, entries[0])
    ]:
        raise UnsupportedTokenizerError("this Alphabet gives other ids than that of fair-esm")
    document = new_document(
        bpe_model(vocab, NO_UNKNOWN),
        [added_token(word, normalized=False, special=word in roles.values()) for word in words],
        normalizer=sequence("normalizer", python_whitespace_steps()),
        pre_tokenizer={"type": "WhitespaceSplit"},
        post_processor=template(vocab, before, after, pairs=False),
    )
    return Source("fair-esm", document, roles, roles_are_final=True)


def _require_unambiguous(words: list[str], entries: list[str]) -> None:
    """The class splits on one entry after another, so the order would matter for two that can overlap."""
    for word, other in product(words, entries):
        holds = other != word and other in word
        if holds or any(other.startswith(word[start:]) for start in range(1, len(word))):
            raise UnsupportedTokenizerError(
                f"fair-esm's Alphabet is not supported with the entries {word!r} and {other!r}, which overlap"
            )
