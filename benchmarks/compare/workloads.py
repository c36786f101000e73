"""What is measured. Peers' processes import this too, so it needs neither torch nor gputok."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random

LINE = 60
STRANDS = ("<+>", "<->")
# Pieces of drug-like molecules. Strung together they have the tokens of SMILES, though not its chemistry.
FRAGMENTS = (
    *(
        "c1ccccc1",
        "c2ccc(Cl)cc2",
        "c3cc(Br)cnc3",
        "c1c[nH]cn1",
        "C(=O)N",
        "C(=O)[O-]",
        "S(=O)(=O)",
        "C(F)(F)F",
    ),
    *("N2CCOCC2", "[C@@H](C)", "[C@H](O)", "CC", "CO", "C#N", "/C=C/", "[N+](=O)[O-]", "N(C)C", "C1CCCC1"),
)


@dataclass(frozen=True)
class Workload:
    name: str
    tokenizer: str  # a folder that `materials.prepare` writes
    style: str  # a text that `materials.prepare` writes, or one of the forms in `draw`
    rows: int
    length: int
    decodes: bool = False
    unit: str = ""  # what the style "repeat" repeats

    def shrunk(self, factor: int) -> Workload:
        if self.rows >= factor:
            return replace(self, rows=self.rows // factor)
        return replace(self, length=max(self.length // factor, min(self.length, 150)))


WINDOWS = Workload("8 kb windows", "dna", "dna", 64, 8192)
MEGABASES = Workload("megabase rows", "dna", "dna", 4, 1 << 20)
CLEAN = (
    Workload("short reads", "dna", "dna", 4096, 150),
    WINDOWS,
    MEGABASES,
    Workload("ragged proteins", "glm2", "proteins", 256, 1022),
    Workload("chess", "chess", "moves", 1024, 400),
)
IRREGULAR = (
    Workload("line breaks", "dna", "wrapped", 64, 8192),
    Workload("added tokens", "glm2", "tagged", 64, 1022),
)
KMERS = Workload("6-mers", "6-mers", "upper-case dna", 64, 8190)
BPE = Workload("BPE", "bpe", "upper-case dna", 64, 8192)
SMILES = Workload("SMILES", "smiles", "molecules", 2048, 60)
PROTEIN_BPE = Workload("protein BPE", "protein bpe", "proteins", 256, 1022)
UNIGRAM = (
    Workload("ProtT5, raw", "raw prot-t5", "proteins", 256, 1022),
    Workload("ProtT5, spaced", "prot-t5", "spaced", 256, 1022),
)
DECODE = replace(WINDOWS, name="decode", decodes=True)
ONE_CALL = Workload("one short call", "dna", "dna", 1, 150)
WORKLOADS = (*CLEAN, *IRREGULAR, KMERS, BPE, SMILES, PROTEIN_BPE, *UNIGRAM, DECODE, ONE_CALL)


def sweep(largest_power: int) -> list[Workload]:
    sizes = (10**power for power in range(2, largest_power + 1))
    return [Workload(f"{size:,}", "dna", "dna", max(size // 1000, 1), min(size, 1000)) for size in sizes]


def growth(size: int) -> list[tuple[Workload, Workload]]:
    """Ordinary and awkward input, each at one size and at ten times that."""
    awkward = {
        "all `<`": ("glm2", "<"),
        "all combining marks": ("chess", "\u0301"),
        "all line breaks": ("dna", "\n"),
        "all N, 6-mers": ("6-mers", "N"),
        "all N, BPE": ("bpe", "N"),
        "one tandem repeat, BPE": ("bpe", "CAG"),
        "one homopolymer, BPE": ("bpe", "A"),
        "unclosed `[`, SMILES": ("smiles", "[C"),
    }
    small = [
        Workload("DNA", "dna", "dna", 4, size // 2),
        Workload("DNA, BPE", "bpe", "upper-case dna", 4, size // 4),
        *(Workload(name, kind, "repeat", 1, size, unit=unit) for name, (kind, unit) in awkward.items()),
    ]
    return [(workload, replace(workload, length=10 * workload.length)) for workload in small]


@cache
def _text(folder: Path, name: str, least: int) -> str:
    if name == "upper-case dna":
        return _text(folder, "dna", least).upper()
    text = (folder / f"{name}.txt").read_text()
    return text * -(-least // len(text))


def draw(workload: Workload, folder: Path, seed: int) -> list[str]:
    """Each seed gives other text of the same lengths. Some peers remember the words that they have seen."""
    rng, shapes = Random(seed), Random(0)
    rows, length = range(workload.rows), workload.length

    def window(name: str, size: int) -> str:
        text = _text(folder, name, 1 << (2 * length).bit_length() if length > 10**5 else 1 << 18)
        start = int(rng.random() * (len(text) - size))
        return text[start : start + size]

    def protein() -> str:
        return window("proteins", min(length, 1 + int(shapes.lognormvariate(5.8, 0.65))))

    def gene() -> str:
        return rng.choice(STRANDS) + protein() + STRANDS[0] + window("dna", 120).lower()

    def molecule(size: int) -> str:
        """Carbons fill it up, since cutting a fragment could leave a bracket open."""
        text = ""
        while len(longer := text + rng.choice(FRAGMENTS)) <= size:
            text = longer
        return text.ljust(size, "C")

    def wrapped(text: str) -> str:
        return "\n".join([text[start : start + LINE] for start in range(0, len(text), LINE)])

    match workload.style:
        case "repeat":
            return [workload.unit * (length // len(workload.unit)) for _ in rows]
        case "proteins":
            return [protein() for _ in rows]
        case "spaced":
            return [" ".join(protein()) for _ in rows]
        case "molecules":
            return [molecule(shapes.randrange(length // 2, length)) for _ in rows]
        case "tagged":
            return ["".join(gene() for _ in range(8)) for _ in rows]
        case "wrapped":
            return [wrapped(window("dna", length)) for _ in rows]
    return [window(workload.style, length) for _ in rows]
