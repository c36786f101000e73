"""Vocabularies made from an alphabet. Their ids end up in checkpoints, so they never change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import product

from gputok.loading.documents.building import (
    bpe_model,
    frames,
    isolate,
    new_document,
    numbered,
    replace_regex,
    special_tokens,
    template,
    word_level_model,
)
from gputok.loading.settings import checked_count
from gputok.loading.source import Source

SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
MAX_K = 20
MAX_KMERS = 1 << MAX_K


def load_alphabet(alphabet: str | Iterable[str], k: int = 1, stride: int | None = None) -> Source:
    letters = _checked_letters(alphabet)
    k = checked_count("k", k)
    stride = k if stride is None else checked_count("stride", stride)
    if stride > k:
        raise ValueError(f"stride={stride} would skip letters: it can be at most k={k}")
    if k > MAX_K or len(letters) ** k > MAX_KMERS:
        raise ValueError(
            f"k={k} is too large for {len(letters)} letters: gputok takes at most {MAX_KMERS:,} k-mers, "
            f"and k up to {MAX_K}"
        )
    tokens = [*SPECIALS, *map("".join, product(letters, repeat=k)), *(letters if k > 1 else "")]
    vocab = numbered(tokens)
    if len(vocab) < len(tokens):
        raise ValueError(f"the {k}-mers of {letters!r} include one of the special tokens {SPECIALS}")
    if k == 1:
        model, normalizer, split = bpe_model(vocab, "[UNK]"), None, {"type": "WhitespaceSplit"}
    else:
        # Whitespace goes first, so that a line break does not move the frame.
        model, normalizer = word_level_model(vocab, "[UNK]"), replace_regex(r"\s", "")
        split = isolate({"Regex": rf"[\s\S]{{{k}}}|[\s\S]"}) if stride == k else frames(k, stride, "letters")
    document = new_document(
        model,
        special_tokens(SPECIALS),
        normalizer=normalizer,
        pre_tokenizer=split,
        post_processor=template(vocab, ["[CLS]"], ["[SEP]"]),
        decoder={"type": "Fuse"},
    )
    return Source(letters if k == 1 else f"{letters} {k}-mers", document)


def _checked_letters(alphabet: object) -> str:
    if not isinstance(alphabet, str | list | tuple):
        # A set has no order, and the order decides the ids.
        raise TypeError(f"the alphabet must be a string such as 'ACGT', not {type(alphabet).__name__}")
    if not alphabet:
        raise ValueError("the alphabet is empty: pass its letters, as in 'ACGT'")
    for letter in alphabet:
        if not isinstance(letter, str) or len(letter) != 1:
            raise ValueError(f"each letter of the alphabet must be one character, not {letter!r}")
        if letter.isspace():
            raise ValueError(
                f"the alphabet holds the whitespace {letter!r}, which is dropped from every text"
            )
    letter, times = Counter(alphabet).most_common(1)[0]
    if times > 1:
        raise ValueError(f"the alphabet holds {letter!r} more than once")
    return "".join(alphabet)
