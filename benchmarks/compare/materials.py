"""Writes the texts and the tokenizer files that every contestant reads."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from random import Random

from support import specimens

from benchmarks.compare.task import Facts
from gputok import Tokenizer
from gputok.data import read_sequences
from gputok.loading.documents.building import template


def _dna(fasta: Path | None, size: int) -> bytes:
    if fasta is None:
        return specimens.generated_dna(size)
    dna = bytearray()
    for _, sequence in read_sequences(fasta):
        dna += sequence[: size - len(dna)]
        if len(dna) == size:
            break
    if not dna or not dna.isascii():
        raise ValueError(f"{fasta} must hold sequence, in ASCII")
    return bytes(dna)


def _load(document: specimens.Json) -> Tokenizer:
    # As in DNABERT-2's file: tokie ignores BertProcessing, and believes the ids of the added tokens.
    vocab = document["model"]["vocab"]
    added = [token | {"id": vocab[token["content"]]} for token in document["added_tokens"]]
    processor = template(vocab, ["[CLS]"], ["[SEP]"])
    return specimens.load(document | {"added_tokens": added, "post_processor": processor})


def _facts(tokenizer: Tokenizer) -> Facts:
    """What a user would look up before writing an encoder by hand."""
    vocab, template = tokenizer.get_vocab(), tokenizer("").input_ids[0].tolist()
    characters = [chr(byte) for byte in range(128)]
    with warnings.catch_warnings(action="ignore"):
        rows = [tokenizer.convert_tokens_to_ids(tokenizer.tokenize(character)) for character in characters]
    unknown, pad = tokenizer.unk_token_id, tokenizer.pad_token_id
    return Facts(
        vocab, [row[0] if row else unknown for row in rows], template[:1], template[1:], pad, unknown
    )


def prepare(folder: Path, fasta: Path | None, size: int, merge_count: int) -> None:
    """`size` bases of DNA at most, and a quarter as much of the other texts."""
    rng = Random(0)
    squares = [file + rank for file in "abcdefgh" for rank in "12345678"]
    moves = [start + end for start in squares for end in squares]
    (folder / "dna.txt").write_bytes(_dna(fasta, size))
    (folder / "proteins.txt").write_text("".join(rng.choices("ACDEFGHIKLMNPQRSTVWY", k=size // 4)))
    (folder / "moves.txt").write_text(" ".join(rng.choices(moves, k=size // 20)))

    # BPE without merges is the usual file for single bases, and the quickest for the peers.
    single_bases = specimens.document(
        {"type": "BPE", "merges": []},
        [*"acgtn"],
        normalizer={"type": "Lowercase"},
        pre_tokenizer={"type": "WhitespaceSplit"},
        decoder={"type": "Fuse"},
    )
    tokenizers = {
        "dna": _load(single_bases),
        "glm2": Tokenizer.from_pretrained("glm2"),
        "chess": Tokenizer.from_pretrained("chess"),
        "6-mers": Tokenizer.from_alphabet("ACGT", 6),
        "bpe": _load(specimens.dnabert2_like(merge_count)),
    }
    for name, tokenizer in tokenizers.items():
        tokenizer.save_pretrained(folder / name)
        (folder / name / "facts.json").write_text(json.dumps(_facts(tokenizer)._asdict()))
