"""Small datasets, and batches in forms that compare."""

import numpy as np
import torch
from data.genomes import random_dna
from torch.utils.data import IterableDataset, get_worker_info

from gputok.data.datasets.base import SequenceDataset
from gputok.data.raw_batch import RawBatch, Sequences

TEXTS = [random_dna(5 + number * 7 % 40, number) for number in range(50)]
NUMBERED = [{"sequence": text, "number": number} for number, text in enumerate(TEXTS)]
AUGMENTED = {"edge": "pad", "max_shift": 5, "reverse_complement": 0.5}


def plain(batches):
    return [{name: torch.as_tensor(value).tolist() for name, value in batch.items()} for batch in batches]


def numbers(loader):
    return [batch["number"].tolist() for batch in loader]


def flat(batches):
    return [number for batch in batches for number in batch]


class Stream(IterableDataset):
    def __init__(self, splits_itself=False):
        self.splits_itself = splits_itself

    def __iter__(self):
        worker = get_worker_info()
        return iter(NUMBERED[worker.id :: worker.num_workers] if worker and self.splits_itself else NUMBERED)


class Computed:
    def __init__(self, make, size=50):
        self.make, self.size = make, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


class Marked(SequenceDataset):
    """Two sequences a sample, with one position marked in both."""

    fingerprint = "marked"

    def __init__(self, firsts, seconds, marks):
        self.columns, self.marks = {"ref": firsts, "alt": seconds}, np.array(marks)

    def __len__(self):
        return len(self.marks)

    def read(self, indices, draws):
        spans = {
            name: Sequences.of_bytes([rows[at] for at in indices]) for name, rows in self.columns.items()
        }
        return RawBatch(spans, {"row": indices}, "dict", marks=dict.fromkeys(spans, self.marks[indices]))
