"""Runs every Python example of the manual, and follows its links."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.specimens import generated_dna

import gputok

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def write_inputs(folder):
    def fasta(records):
        lines = ([f">{name}", *re.findall(".{1,60}", text)] for name, text in records.items())
        return "".join(f"{line}\n" for record in lines for line in record)

    genome = {f"chr{number}": generated_dna(100_000, number).decode() for number in (1, 2)}
    reads = (f"@read{at}\n{genome['chr1'][at : at + 150]}\n+\n{'I' * 150}\n" for at in range(0, 20_000, 100))
    (folder / "hg38.fa").write_text(fasta(genome))
    (folder / "train.bed").write_text("chr1\t0\t50000\nchr2\t1000\t60000\n")
    (folder / "reads.fq.gz").write_bytes(gzip.compress("".join(reads).encode()))
    (folder / "proteins.fasta").write_text(fasta({f"p{n}": "MKTAYIAKQR" * n for n in range(1, 40)}))
    gputok.Tokenizer.from_pretrained("dna").save_pretrained(folder)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name
)
def test_examples(page, tmp_path):
    write_inputs(tmp_path)
    program = "\n".join(EXAMPLE.findall(page.read_text()))
    (tmp_path / "example.py").write_text(
        program if torch.cuda.is_available() else program.replace('"cuda"', '"cpu"')
    )
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
