"""Keeps old pickles opening. A pickle names each class by its module, and these have since moved."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# From the name in a release to today's. The old module must be gone: one that remains keeps the name itself.
MOVED = {
    "gputok.corpus.counts.Counts": "gputok.io.shards.counts.Counts",
    "gputok.corpus.formats.megatron.Index": "gputok.io.shards.megatron.Index",
    "gputok.corpus.manifest.Corpus": "gputok.io.shards.manifest.Corpus",
    "gputok.corpus.manifest.Manifest": "gputok.io.shards.manifest.Manifest",
    "gputok.corpus.manifest.Receipt": "gputok.io.shards.manifest.Receipt",
    "gputok.corpus.manifest.TokenizerEntry": "gputok.io.shards.manifest.TokenizerEntry",
    "gputok.corpus.options.Options": "gputok.io.shards.options.ShardOptions",
    "gputok.data.bed.Intervals": "gputok.io.intervals.regions.Regions",
    "gputok.data.genome.bgzf.Bgzf": "gputok.io.genome.bgzf.Bgzf",
    "gputok.data.genome.fasta.IndexedFasta": "gputok.io.genome.fasta.IndexedFasta",
    "gputok.data.genome.fasta.UntidyFasta": "gputok.io.genome.fasta.UntidyFasta",
    "gputok.data.genome.twobit.TwoBit": "gputok.io.genome.twobit.TwoBit",
    "gputok.data.mapped.MappedFile": "gputok.io.mapped.MappedFile",
    "gputok.data.masking.Recipe": "gputok.data.objectives.masking.Recipe",
    "gputok.data.records.Records": "gputok.data.datasets.records.Records",
    "gputok.data.shards.Shards": "gputok.data.datasets.shards.Shards",
    "gputok.data.tiling.Tiling": "gputok.data.datasets.tiling.Tiling",
    "gputok.data.windows.Interval": "gputok.data.datasets.windows.Interval",
    "gputok.data.windows.Windows": "gputok.data.datasets.windows.Windows",
    "gputok.data.spool.Spool": "gputok.io.sequences.spool.Spool",
    "gputok.files.reading.read_sequences": "gputok.io.sequences.reading.read_sequences",
}


class _OldModules(MetaPathFinder, Loader):
    """Makes an old module when something imports it, with nothing in it but its moved names."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        was_a_module = any(old.startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=True) if was_a_module else None

    def exec_module(self, module: ModuleType) -> None:
        for old, new in MOVED.items():
            old_module, _, old_name = old.rpartition(".")
            if old_module == module.__name__:
                new_module, _, new_name = new.rpartition(".")
                setattr(module, old_name, getattr(import_module(new_module), new_name))


def serve_old_modules() -> None:
    # Last in the list, so it is asked only for modules that do not exist.
    sys.meta_path.append(_OldModules())
