"""Generated sequences, and tokenizers of each kind, built with nothing but NumPy."""

from __future__ import annotations

import json
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gputok import Tokenizer

Json = dict[str, Any]
SPECIALS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
SMILES_PATTERN = r"\[[^\]]+]|Br?|Cl?|[NOSPFIbcnosp().=#\-+\\/:~@?*$]|>>?|%[0-9]{2}|[0-9]"
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
# With "dna", these few of `every_kind` launch every kernel, though not every variant of it.
REACHING_EVERY_KERNEL = ("whole words", "word pieces", "overlapping", "bpe with runs", "unigram")


def generated_dna(size: int, seed: int = 0) -> bytes:
    """Random bases at 41% GC with a tandem repeat in about every 2,000, as in a mammal."""
    rng = np.random.default_rng(seed)
    bases = np.frombuffer(b"A" * 76 + b"T" * 76 + b"C" * 52 + b"G" * 52, np.uint8)
    dna = bases[np.frombuffer(rng.bytes(size), np.uint8)]
    for start in rng.integers(size, size=size // 2000).tolist():
        repeat = dna[start : start + 20 + start % 61]
        repeat[:] = np.resize(repeat[: 1 + start % 4], len(repeat))
    return dna.tobytes()


def generated_protein(size: int, seed: int = 0) -> bytes:
    return np.random.default_rng(seed).choice(np.frombuffer(RESIDUES.encode(), np.uint8), size).tobytes()


@cache
def trained_merges(count: int, letters: str = "ACGT") -> tuple[tuple[str, str], ...]:
    """BPE training on generated DNA or protein. To be quick, a round takes many pairs that share no token."""
    tokens, text = list(letters), (generated_protein if letters == RESIDUES else generated_dna)(count * 150)
    ids = np.searchsorted(np.frombuffer(letters.encode(), np.uint8), np.frombuffer(text, np.uint8))
    merges: list[tuple[str, str]] = []
    while len(merges) < count:
        size = len(tokens)
        keys = ids[:-1] * size + ids[1:]
        pairs, counts = np.unique(keys, return_counts=True)
        used: set[int] = set()
        chosen: dict[int, int] = {}
        for pair in pairs[np.argsort(-counts, kind="stable")][: 1 + size // 4].tolist():
            left, right = divmod(pair, size)
            if used.isdisjoint((left, right)) and len(merges) < count:
                used |= {left, right}
                chosen[pair] = len(tokens)
                merges.append((tokens[left], tokens[right]))
                tokens.append(tokens[left] + tokens[right])
        hits = np.flatnonzero(np.isin(keys, list(chosen)))
        # In a run of one token, every other pair merges.
        run_starts = np.maximum.accumulate(np.where(np.diff(hits, prepend=-2) > 1, hits, 0))
        hits = hits[(hits - run_starts) % 2 == 0]
        ids[hits] = [chosen[key] for key in keys[hits].tolist()]
        ids = np.delete(ids, hits + 1)
    return tuple(merges)


def added(content: str, **flags: bool) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": 0, "content": content, "special": True} | plain | flags


def document(model: Json, tokens: list[str], more_added: tuple[Json, ...] = (), **components: Json) -> Json:
    vocab = {token: id for id, token in enumerate(dict.fromkeys(SPECIALS + tokens))}
    return {
        "added_tokens": [*map(added, SPECIALS), *more_added],
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"vocab": vocab, "unk_token": "[UNK]"} | model,
        **components,
    }


def bpe_document(
    merges: tuple[tuple[str, str], ...], more_added: tuple[Json, ...] = (), **components: Json
) -> Json:
    tokens = [*"ACGT", *(left + right for left, right in merges)]
    return document({"type": "BPE", "merges": list(map(list, merges))}, tokens, more_added, **components)


def dnabert2_like(merge_count: int = 4087) -> Json:
    return bpe_document(trained_merges(merge_count), pre_tokenizer={"type": "Whitespace"})


def nucleotide_transformer_like() -> Json:
    tokens = [*map("".join, product("ATCG", repeat=6)), *"ATCGN"]
    return document({"type": "gputok.Greedy"}, tokens, pre_tokenizer={"type": "WhitespaceSplit"})


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def molformer_like() -> Json:
    """Each atom or bond of a SMILES string is a word."""
    tokens = [*"CNOSPFIcnos()=#-+./\\123456789", "Cl", "Br", "[C@H]", "[C@@H]", "[nH]", "[N+]", "[O-]", "%10"]
    steps = [split(SMILES_PATTERN, "Removed", invert=True), split(SMILES_PATTERN)]
    return document({"type": "WordLevel"}, tokens, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})


def unigram_document(scores: dict[str, float], **components: Json) -> Json:
    vocab = [*([token, 0.0] for token in SPECIALS), *map(list, scores.items())]
    return document({}, [], **components) | {"model": {"type": "Unigram", "unk_id": 0, "vocab": vocab}}


def prot_t5_like() -> Json:
    """A token for each residue that follows a space."""
    scores = {f"▁{residue}": -2 - rank / 8 for rank, residue in enumerate("ALGVSREDTIPKFQNYMHWCXBOUZ")}
    steps = [{"type": "WhitespaceSplit"}, METASPACE]
    return unigram_document(
        scores, pre_tokenizer={"type": "Sequence", "pretokenizers": steps}, decoder=METASPACE
    )


def load(content: Json, **settings: Any) -> Tokenizer:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        path.write_text(json.dumps(content))
        return Tokenizer.from_file(path, **settings)


def every_kind(backend: str) -> dict[str, Tokenizer]:
    """Between them they run every kernel and every host rule. The torch back end has only the first few."""
    letters: Json = {"type": "BPE", "merges": []}
    run = {"type": "Replace", "pattern": {"Regex": "N{10,}"}, "content": "-"}
    characters = {
        "bytes": document(
            letters | {"unk_token": None},
            [*"ACGT5ĠÃ©"],
            (added("<|5|>", single_word=True), added("~")),
            pre_tokenizer={"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        ),
        "host rules": document(
            letters,
            [*"acgt -"],
            (added("AA"), added("<+>", lstrip=True), added("<X>", normalized=True)),
            normalizer={"type": "Sequence", "normalizers": [run, {"type": "Lowercase"}]},
        ),
    }
    found = {name: Tokenizer.from_pretrained(name, backend=backend) for name in ("dna", "glm2", "chess")}
    found |= {name: load(content, backend=backend) for name, content in characters.items()}
    if backend == "torch":
        return found
    doubling = tuple(("A" * 2**power,) * 2 for power in range(10))
    word_pieces = {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    joined = {
        "6-mers": nucleotide_transformer_like(),
        "bpe": dnabert2_like(500),
        "bpe with runs": bpe_document(
            trained_merges(100), normalizer={"type": "Sequence", "normalizers": [strip, run]}
        ),
        "long tokens": bpe_document((*doubling, ("C", "A"), ("CA", "CA"), ("CACA", "CACA"))),
        "whole words": document(
            letters | {"ignore_merges": True, "fuse_unk": True}, [*"ACGT", "<null>", "AC"]
        ),
        "smiles": molformer_like(),
        "unigram": prot_t5_like(),
        "gpt-2": bpe_document(
            trained_merges(40),
            pre_tokenizer={"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True},
        ),
        "word pieces": document(
            word_pieces,
            [*"ACG", "ACG", "##A", "##C", "##G", "##T", "##GT"],
            pre_tokenizer={"type": "BertPreTokenizer"},
        ),
    }
    return found | {
        **{name: load(content, backend=backend) for name, content in joined.items()},
        "esm2": Tokenizer.from_pretrained("esm2", backend=backend),
        "codons": Tokenizer.from_alphabet("ACGT", 3, backend=backend),
        "overlapping": Tokenizer.from_alphabet("ACGT", 5, 2, backend=backend),
    }
