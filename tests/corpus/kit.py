"""Sequences, files and ways to run the command, for the tests of the corpus and the command line."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import gputok
from gputok.cli import main

COMMAND = [sys.executable, "-m", "gputok"]
ENVIRONMENT = {"PYTHONPATH": str(Path(gputok.__file__).parents[1])}
DNA_IDS = {"A": 5, "C": 6, "G": 7, "T": 8, "N": 9}


def random_records(count, longest=300, letters="ACGT", seed=0):
    rng = random.Random(seed)
    texts = ("".join(rng.choices(letters, k=rng.randrange(longest))) for _ in range(count))
    return [(f"r{number} sample é", text) for number, text in enumerate(texts)]


def fasta(records, width=None):
    def wrapped(text):
        return "\n".join(text[at : at + width] for at in range(0, len(text), width)) if width else text

    return "".join(f">{name}\n{wrapped(text)}\n" for name, text in records)


def write_fasta(path, records):
    path.write_text(fasta(records, 60), "utf-8")
    return path


def dna_ids(text):
    """The ids of the `dna` preset, from its documented table."""
    return [2, *(DNA_IDS[letter] for letter in text), 3]


def letters_tokenizer(path, letters="ACGT", unknown="[UNK]", lowercase=False):
    """Saves a tokenizer of single letters, and gives the reference."""
    special = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "<+>"]
    vocab = {token: number for number, token in enumerate([*special, *letters])}
    reference = Tokenizer(models.BPE(vocab, [], unk_token=unknown))
    reference.add_special_tokens(special)
    if lowercase:
        reference.normalizer = normalizers.Lowercase()
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    reference.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
    )
    reference.save(str(path))
    return reference


def run(*words):
    """Runs the command in this process, and gives its exit status."""
    try:
        return main([str(word) for word in words])
    except SystemExit as stop:
        return stop.code


def start(*words, **options):
    return subprocess.Popen([*COMMAND, *map(str, words)], env=os.environ | ENVIRONMENT, **options)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def contents(folder):
    """Every file under the folder, hidden ones included."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)
    return found
