"""Loaders whose states and remaining samples are stored in `states_<format>.json`.

To store those of a new format, run this file with that version of gputok.
"""

import json
import random
import tempfile
import zlib
from pathlib import Path

import torch
from torch.utils.data import ConcatDataset, IterableDataset

from gputok import Tokenizer
from gputok.data import Loader, Windows

_LETTERS = random.Random(0)
TEXTS = ["".join("ACGT"[int(_LETTERS.random() * 4)] for _ in range(3 + at * 7 % 41)) for at in range(90)]


class Cropped:
    def __len__(self):
        return len(TEXTS)

    def __getitem__(self, index):
        return TEXTS[index][int(random.random() * 3) :]


class Sampled(IterableDataset):
    def __iter__(self):
        return (text for text in TEXTS if random.random() < 0.8)


def loaders(folder):
    path = Path(folder) / "genome.fa"
    path.write_text(">a\n" + "".join(TEXTS[:20]))
    windows = Windows(path, 9, max_shift=4, reverse_complement=0.5)
    settings = {
        "joined": (ConcatDataset([windows] * 2), {"batch_size": 4}),
        "evaluation": (windows, {"batch_size": 4, "evaluation": True}),
        "padded": (TEXTS, {"max_tokens": 120}),
        "packed": (TEXTS, {"max_tokens": 120, "packed": True}),
        "random": (Cropped(), {"batch_size": 4}),
        "stream": (Sampled(), {"batch_size": 4, "shuffle": False}),
        "bucketed stream": (Sampled(), {"max_tokens": 120}),
    }
    tok, shared = Tokenizer.from_pretrained("dna"), {"shuffle": True, "seed": 3, "rank": 1, "world_size": 3}
    return {name: Loader(dataset, tok, **shared | more) for name, (dataset, more) in settings.items()}


def checksums(batches):
    return [zlib.crc32(batch["input_ids"].to(torch.uint8).numpy().tobytes()) for batch in batches]


if __name__ == "__main__":
    stored = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, loader in loaders(folder).items():
            loader.set_epoch(2)
            batches = iter(loader)
            next(batches), next(batches)
            stored[name] = {"state": loader.state_dict(), "remaining": checksums(batches)}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(run)}" for name, run in stored.items())
    Path(__file__).with_name(f"states_{stored[name]['state']['format']}.json").write_text(
        f"{{\n{lines}\n}}\n"
    )
