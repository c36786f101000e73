"""Writes the texts and the tokenizer files that every contestant reads."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from support import specimens

from benchmarks.compare.task import Facts
from gputok import Tokenizer
from gputok.data import read_sequences
from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.loading.documents.building import byte_level, model_vocabulary, template


class Sources(NamedTuple):
    """Real data, in place of what is otherwise generated."""

    dna: Path | None = None
    proteins: Path | None = None
    protein_bpe: Path | None = None  # a tokenizer.json, such as ProtGPT2's


def _sequence(fasta: Path, size: int) -> bytes:
    letters = bytearray()
    for _, sequence in read_sequences(fasta):
        letters += sequence[: size - len(letters)]
        if len(letters) == size:
            break
    if not letters or not letters.isascii():
        raise ValueError(f"{fasta} must hold sequence, in ASCII")
    return bytes(letters)


def _protein_bpe(path: Path | None, merge_count: int) -> Tokenizer:
    """By default like ProtGPT2: GPT-2's pattern and bytes, with merges trained on generated protein."""
    if path:
        tokenizer = Tokenizer.from_file(path)
        return tokenizer if tokenizer.pad_token else Tokenizer.from_file(path, pad_token=tokenizer.eos_token)
    merges = specimens.trained_merges(merge_count, specimens.RESIDUES)
    model = {"type": "BPE", "merges": list(map(list, merges)), "unk_token": None}
    steps = dict.fromkeys(["pre_tokenizer", "decoder"], byte_level(add_prefix_space=False))
    return _load(specimens.document(model, [*BYTE_CHARACTERS, *map("".join, merges)], **steps))


def _load(document: specimens.Json, **settings: Any) -> Tokenizer:
    # As in DNABERT-2's file: tokie ignores BertProcessing, and believes the ids of the added tokens.
    vocab = model_vocabulary(document)
    added = [token | {"id": vocab[token["content"]]} for token in document["added_tokens"]]
    processor = template(vocab, ["[CLS]"], ["[SEP]"])
    return specimens.load(document | {"added_tokens": added, "post_processor": processor}, **settings)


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


def prepare(folder: Path, sources: Sources, size: int, merge_count: int) -> None:
    """`size` bases of DNA at most, and a quarter as much of the other texts."""
    rng = Random(0)
    squares = [file + rank for file in "abcdefgh" for rank in "12345678"]
    moves = [start + end for start in squares for end in squares]
    dna = _sequence(sources.dna, size) if sources.dna else specimens.generated_dna(size)
    proteins = (
        _sequence(sources.proteins, size // 4)
        if sources.proteins
        else specimens.generated_protein(size // 4, 1)
    )
    (folder / "dna.txt").write_bytes(dna)
    (folder / "proteins.txt").write_bytes(proteins)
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
        "smiles": _load(specimens.molformer_like()),
        "protein bpe": _protein_bpe(sources.protein_bpe, merge_count),
        "prot-t5": _load(specimens.prot_t5_like()),
        "raw prot-t5": _load(specimens.prot_t5_like(), split_every=1),
    }
    for name, tokenizer in tokenizers.items():
        tokenizer.save_pretrained(folder / name)
        (folder / name / "facts.json").write_text(json.dumps(_facts(tokenizer)._asdict()))
