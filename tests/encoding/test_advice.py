"""The setting that a message advises must fit the tokenizer's alphabet."""

import re

import pytest
from support import specimens
from support.kit import NATIVE

import gputok
from gputok.cli import main

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def advice(letters, text):
    tok = NATIVE.load(specimens.document({"type": "BPE", "merges": []}, [*letters]), strict=True)
    with pytest.raises(gputok.UnknownCharacterError) as caught:
        tok(text)
    found = re.search("with (.*) to keep it", str(caught.value))
    return found and found[1].replace("'", '"')


@pytest.mark.parametrize(
    ("letters", "text", "expected"),
    [
        (AMINO_ACIDS + "X", "MKJ", 'translate={"J": "X"}'),
        # Selenocysteine is no threonine.
        (AMINO_ACIDS + "X", "MKU", 'translate={"U": "X"}'),
        (AMINO_ACIDS, "MKJ", None),
        (AMINO_ACIDS + "X", "mkv", 'case="upper"'),
        (AMINO_ACIDS + "X-", "MK-tayV", None),
        (AMINO_ACIDS + "Xacgt", "acgu", 'translate={"u": "t"}'),
        ("ACGTN", "ACR", 'translate={"R": "N"}'),
        ("ACGTN", "ACU", 'translate={"U": "T"}'),
        ("ACGUN", "ACT", 'translate={"T": "U"}'),
        ("ACGTN", "ACgt", 'case="upper"'),
        # Insertions in an alignment of RNA or DNA.
        ("ACGUN-", "ACguA", None),
        ("ACGTUN", "AUgcA", None),
        ("ACGTN-", "A-gtA", None),
        ("ACGTUN", "AUgtA", 'case="upper"'),
        ("ACGUN", "acgu", 'case="upper"'),
        # N is a knight here.
        ("KQRBN", "KJ", None),
    ],
)
def test_advice_fits_the_alphabet(letters, text, expected):
    assert advice(letters, text) == expected


@pytest.mark.parametrize(("hit", "is_advised"), [("MK-AyyYIAK", False), ("mktayiak" * 20, True)])
def test_the_command_advises_no_capitals_for_insertions(write, capsys, hit, is_advised):
    path = write("hits.a3m", f"#8\t1\n>query\nMKTAYIAK\n>hit\n{hit}\n")
    assert main(["inspect", "-t", "esm2", str(path)]) == 0
    shown = capsys.readouterr().out
    assert "'y' is unknown" in shown
    assert ("--case upper" in shown) == is_advised


@pytest.mark.parametrize(
    ("letters", "name", "hit", "is_advised"),
    [
        ("ACGU-", "hits.txt", "AC-ggU", False),
        ("ACGT", "hits.txt", "AC-ggU", False),
        ("ACGTU-", "hits.a3m", "AC-ggU", False),
        ("ACGT", "genome.fa", "ACggT", True),
    ],
)
def test_nor_for_those_of_rna(write, capsys, tmp_path, letters, name, hit, is_advised):
    NATIVE.load(specimens.document({"type": "BPE", "merges": []}, [*letters])).save_pretrained(tmp_path)
    assert main(["inspect", "-t", str(tmp_path), str(write(name, f">query\nACGA\n>hit\n{hit}\n"))]) == 0
    shown = capsys.readouterr().out
    assert "'g' is " in shown
    assert ("--case upper" in shown) == is_advised
