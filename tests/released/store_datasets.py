"""Wrote `datasets_2/`: what the second release added, as pickles with their files.

A release that adds more stores that in a new folder. The old ones are never written again.
"""

import os
import pickle
import sys
from pathlib import Path

from gputok import Tokenizer
from gputok.cli import main
from gputok.data import (
    Chunks,
    Collator,
    Intervals,
    Loader,
    MaskedLM,
    Mixture,
    Records,
    Table,
    Variants,
    Windows,
)

FILES = {
    "genome.fa": ">chr1\nACGTACGGTTacgtNNAC\n>chr2\nTTGACAGG\n",
    "uneven.fa": ">short\nACG\n>long\nGGA\nTTACAGG\nAC\n",
    "table.jsonl": '{"seq": "ACG", "label": 1, "id": "a", "track": [1]}\n'
    '{"seq": "GG", "label": 0, "id": "b", "track": [2, 3]}\n',
    "peaks.bed": "#chrom start end name strand\nchr1 2 6 a +\nchr2 0 3 b -\n",
    "variants.csv": "chrom,pos,ref,alt\nchr1,3,G,T\nchr2,2,TG,T\n",
}


class RelativePickler(pickle.Pickler):
    def reducer_override(self, value):
        return (Path, (os.path.relpath(value),)) if isinstance(value, Path) else NotImplemented


def store():
    for name, text in FILES.items():
        Path(name).write_text(text)
    # The first shard has no rows, which the manifest records in a key of its own.
    command = "encode -t dna uneven.fa -o corpus --window 5 --drop-short --shard-size 8 --quiet"
    assert main(command.split()) == 0
    manifest = Path("corpus/manifest.json")
    manifest.write_text(manifest.read_text().replace(f"{Path.cwd()}/", ""))

    windows = Windows(["genome.fa", "uneven.fa"], 4, exclude="chr2", max_shift=1, reverse_complement=0.5)
    datasets = {
        "genomes": windows,
        "named": Records("uneven.fa", names=True),
        "table": Table("table.jsonl"),
        "intervals": Intervals("genome.fa", "peaks.bed", 6),
        "variants": Variants("genome.fa", "variants.csv", 6),
        "mixture": Mixture([windows, ["AC", "GGT"]], [2, 1], samples=6),
        "chunks": Chunks("corpus", 4),
    }
    tok, objective = Tokenizer.from_pretrained("dna"), MaskedLM(0.5)
    loader = Loader(windows, tok, batch_size=2, objective=objective, shuffle=True)
    labels = [batch.labels.tolist() for batch in loader]
    loader.set_epoch(0)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    samples = {
        name: [sample.tolist() if name == "chunks" else sample for sample in dataset]
        for name, dataset in datasets.items()
    }
    stored = {"datasets": datasets, "samples": samples, "labels": labels, "loader": loader}
    with Path("objects.pickle").open("wb") as file:
        RelativePickler(file).dump(stored | {"collator": Collator(tok, objective, seed=0)})


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    store()
