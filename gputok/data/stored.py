"""Ids that are already tokenized, placed by the same plan as any others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from gputok.data.parcel import Parcel
from gputok.data.shards import Shards
from gputok.definition.types import Template
from gputok.encoding.batch import Batch
from gputok.encoding.options import resolve
from gputok.encoding.outputs import as_numpy, assemble
from gputok.encoding.planning import plan_layout
from gputok.kernels.device import STORED, upload
from gputok.kernels.torch_ops import TorchTokens
from gputok.tokenizer import Tokenizer, compiled_of


def stored_template(dataset: Any, tok: Tokenizer) -> Template | None:
    """The ids around each row of `Shards`, or of a part or a chain of them. None for any other dataset."""
    if isinstance(dataset, Subset):
        return stored_template(dataset.dataset, tok)
    if isinstance(dataset, ConcatDataset):
        templates = {stored_template(part, tok) for part in dataset.datasets}
        if len(templates) > 1:
            raise ValueError(
                "Shards can be joined only to Shards with the same special and end-of-document tokens"
            )
        return templates.pop()
    if not isinstance(dataset, Shards):
        return None
    dataset.check_tokenizer(tok)
    before, after = dataset._corpus.manifest.options.row_ends(compiled_of(tok).template_ends)
    single = compiled_of(tok).definition.post_processor.single
    text_type = single.text_types[0]
    return Template(
        before=tuple((token, text_type) for token in before),
        after=tuple((token, text_type) for token in after),
        text_types=single.text_types,
    )


class StoredPlacer:
    """Takes the ends off each row and puts them back as a template, so that truncation keeps them."""

    def __init__(self, tok: Tokenizer, template: Template, options: dict[str, Any]) -> None:
        self.ends = len(template.fixed)
        self._before = len(template.before)
        definition = replace(
            compiled_of(tok).definition,
            post_processor=replace(compiled_of(tok).definition.post_processor, single=template),
        )
        self.request = resolve(options, False, compiled_of(tok).source, definition)
        if self.request.offsets:
            _no_offsets()

    def place(self, parcel: Parcel) -> Batch:
        counts = parcel.lengths - self.ends
        header = np.stack([counts, parcel.starts + self._before, np.full_like(counts, STORED)])
        # Cells that hold no token still look one up.
        ids = parcel.data.int() if len(parcel.data) else parcel.data.new_zeros(1, dtype=torch.int32)
        tokens = TorchTokens(upload(header, ids.device), ids, None)
        tokens.assume_counts(counts)
        batch = assemble(self.request, tokens, plan_layout(self.request, tokens, len(counts)), _no_offsets)
        return as_numpy(batch) if self.request.numpy else batch


def _no_offsets(*_: object) -> NoReturn:
    raise ValueError("Shards hold ids and no text, so they have no offsets: leave out return_offsets_mapping")
