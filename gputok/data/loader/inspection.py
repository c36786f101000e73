"""A close look at the first batch, for the mistakes that would otherwise train a model on nonsense."""

from __future__ import annotations

import re

import numpy as np

from gputok.data.raw_batch import RawBatch, Sequences
from gputok.encoding.compiled_tokenizer import CompiledTokenizer
from gputok.encoding.fixes import has_capitals
from gputok.errors import warn

_ENCODED_BYTES = 1 << 20
# Counting lost characters is far slower than encoding.
_AUDITED_BYTES = 1 << 16
_LIKE_A_SEQUENCE = re.compile(r"[A-Z][A-Z*.\- ]*|[ACGTUNacgtun]+|[A-Za-z*.-]{30,}")


def inspect_letters(compiled: CompiledTokenizer, sequences: Sequences) -> None:
    """Encodes the batch as text too, since bytes are never watched for lost letters."""
    options = {"packed": True, "truncation": True, "max_length": 2**40}
    compiled.encoder.encode_on_host(
        _first_texts(sequences, _ENCODED_BYTES), compiled.encoder.request(options, False)
    )
    texts = _first_texts(sequences, _AUDITED_BYTES)
    unknown = compiled.audit(texts).unknown
    characters = sum(len(b"".join(text.split())) for text in texts)
    if 2 * unknown.total() > characters:
        ((commonest, _),) = unknown.most_common(1)
        fix = compiled.auditor.fixes.for_character(commonest, has_capitals(b"".join(texts)))
        remedy = f"Load the tokenizer with {fix.describe()}" if fix else "Is this the data's tokenizer?"
        warn(
            f"{unknown.total() / characters:.0%} of the characters in the first batch become the unknown "
            f"token, most often {commonest!r}. {remedy}"
        )


def inspect_tuples(raw: RawBatch) -> None:
    """Warns if the position that was taken for the sequence looks more like its name."""
    ((position, sequences),) = raw.sequences.items()
    taken = sequences.take(slice(1)).values(False)[0].decode(errors="replace")
    for other, column in raw.fields.items():
        text = column[0].decode(errors="replace") if isinstance(column[0], bytes) else column[0]
        is_rival = other > position and isinstance(text, str) and _LIKE_A_SEQUENCE.fullmatch(text)
        if is_rival and (len(text) > len(taken) or (len(text) > 3 and not _LIKE_A_SEQUENCE.fullmatch(taken))):
            warn(
                f"position {position} of each sample is tokenized, as {taken[:20]!r} is, but position "
                f"{other} looks like the sequence: pass sequence={other}, or sequence={position} to confirm"
            )
            return


def _first_texts(sequences: Sequences, size: int) -> tuple[bytes, ...]:
    count = int(np.cumsum(sequences.lengths).searchsorted(size)) + 1
    return tuple(text[:size] for text in sequences.take(slice(count)).values(False))
