"""The manual's pages, their Python examples, and the files that those read."""

import gzip
import re
from pathlib import Path

import gputok
from support.fine_tuning import write_labelled_files, write_models, write_signal
from support.specimens import generated_dna

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def program_of(page, without=()):
    """The page's examples in order, but for those that name something in `without`."""
    examples = EXAMPLE.findall(page.read_text())
    return "\n".join(code for code in examples if not any(word in code for word in without))


def write_inputs(folder, program=""):
    """Models and a bigWig are slow to make, so only a `program` that reads them gets them."""

    def fasta(records):
        lines = ([f">{name}", *re.findall(".{1,60}", text)] for name, text in records.items())
        return "".join(f"{line}\n" for record in lines for line in record)

    genome = {f"chr{number}": generated_dna(100_000, number).decode() for number in (1, 2)}
    reads = (f"@read{at}\n{genome['chr1'][at : at + 150]}\n+\n{'I' * 150}\n" for at in range(0, 20_000, 100))
    (folder / "hg38.fa").write_text(fasta(genome))
    (folder / "bacteria").mkdir()
    for name in ("a", "b"):
        bacterium = fasta({"contig_1": generated_dna(20_000, ord(name)).decode()})
        (folder / "bacteria" / f"{name}.fna.gz").write_bytes(gzip.compress(bacterium.encode()))
    (folder / "train.bed").write_text("chr1\t0\t50000\nchr2\t1000\t60000\n")
    (folder / "reads.fq.gz").write_bytes(gzip.compress("".join(reads).encode()))
    (folder / "proteins.fasta").write_text(fasta({f"p{n}": "MKTAYIAKQR" * n for n in range(1, 40)}))
    gputok.Tokenizer.from_pretrained("dna").save_pretrained(folder)
    write_labelled_files(folder, genome)
    write_models(folder, program)
    if "signal.bw" in program:
        write_signal(folder, genome)
