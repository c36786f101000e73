"""Two launches from bytes to rows, for the vocabularies of kmers.py.

If the width is known, clean.py writes the rows and repair.py mends them, with no wait. Otherwise
whole_text.py tokenizes, and place follows once the host has the counts.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gputok.kernels.contract import Layout, Outputs, Placed, Spans
from gputok.kernels.device import constant, upload_for_good, upload_together
from gputok.kernels.tables import Tables
from gputok.kernels.triton.cells import output_arguments
from gputok.kernels.triton.clean import write_clean_rows
from gputok.kernels.triton.kmers import Kmers
from gputok.kernels.triton.repair import repair_rows
from gputok.kernels.triton.scan import Scanner, span_arguments
from gputok.kernels.triton.whole_text import KmerTensors, tokenize_texts

# One program scans a row. Longer rows go through the general kernels, which spread each over the device.
_LONGEST_ROW = 2**15
# For so few and so short rows, a launch takes longer than repairing them all.
_SHORT_ROW, _SMALL_BATCH = 2**9, 2**18
# Short rows share a program up to this many cells, as most programs only find that they have nothing to do.
_CELLS_A_PROGRAM = 2**11
# Scratch memory for this many symbols is never a reason to take the general kernels.
_FREE_SCRATCH = 2**24


class RowWriter:
    def __init__(self, tables: Tables, kmers: Kmers, scanner: Scanner, device: torch.device) -> None:
        self._kmers, self._scanner, self._device = kmers, scanner, device
        split, model = tables.split, tables.model
        numbers = (tables.letter_count, model.unk_id, int(model.fuse_unk), split.frame_size, split.frame_tail)
        of_model = (kmers.trie.nodes, split.traits, np.array(numbers)) if kmers.trie else (None,) * 3
        self._tensors = KmerTensors._make(
            None if array is None else upload_for_good(array.astype(np.int32), device)
            for array in (kmers.of_bytes, kmers.ids, *of_model)
        )

    def takes(self, spans: Spans, layout: Layout) -> bool:
        """The end of a text that is cut on the left could be the end of an added token, and look clean."""
        if layout.plan is not None or layout.keep_tail or layout.width > _LONGEST_ROW:
            return False
        return _suits_one_program_a_text(spans, self._room(spans, layout), layout.rows * layout.width)

    def tokenize(self, spans: Spans) -> tuple[Tensor, Tensor, None] | None:
        """A header and the ids, for a vocabulary with a model. None if the general kernels do better."""
        if not _suits_one_program_a_text(spans, spans.longest, 0):
            return None
        texts = spans.lengths.shape[0]
        header = spans.lengths.new_empty((3, texts))
        ids = header.new_empty(texts * spans.longest + 1, dtype=torch.int32)
        arguments = span_arguments(spans) | self._scanner.tokenizer_arguments
        tokenize_texts(texts, header=header, ids=ids, kmers=self._tensors, **arguments)
        return header, ids, None

    def write(self, spans: Spans, layout: Layout, outputs: Outputs) -> Placed:
        rows, width, room = layout.rows, layout.width, self._room(spans, layout)
        arguments = output_arguments(layout, outputs, self._device)
        placed = Placed(*arguments["targets"])
        arguments |= {
            "keys": upload_together([outputs.keys], self._device)[0],
            "data": spans.data,
            "starts": spans.starts,
            "lengths": spans.lengths,
            "kmers": self._tensors,
            "data_size": spans.data.shape[0],
            "longest": spans.longest,
            "budget": min(layout.budget, width),
        }
        if not width:
            return placed
        longest, tile = max(spans.longest, width), write_clean_rows.tile.size
        if longest <= _SHORT_ROW and rows * longest <= _SMALL_BATCH:
            flags, flag_bits, group = constant((0,), self._device, np.int8), 0, 1
        else:
            flags = spans.data.new_empty(-(-rows * width // tile), dtype=torch.int8)
            flag_bits, group = tile.bit_length() - 1, max(_CELLS_A_PROGRAM // longest, 1)
            write_clean_rows(
                rows * width, flags=flags, SIZE=self._kmers.size, BITS=self._kmers.bits, **arguments
            )
        repair_rows(
            -(-rows // group),
            flags=flags,
            scratch=spans.data.new_empty(rows * room + 1, dtype=torch.int32),
            room=room,
            flag_bits=flag_bits,
            group=group,
            **self._scanner.tokenizer_arguments,
            **arguments,
        )
        return placed

    def _room(self, spans: Spans, layout: Layout) -> int:
        """The symbols to keep of a text: all that the model may need, or else all that a row can hold."""
        return spans.longest if self._kmers.trie else min(layout.budget, layout.width)


def _suits_one_program_a_text(spans: Spans, room: int, cells: int) -> bool:
    """One long text must not keep the device waiting, nor set the scratch memory of many short ones."""
    scratch = spans.lengths.shape[0] * room
    return spans.longest <= _LONGEST_ROW and scratch <= max(4 * spans.capacity, 4 * cells, _FREE_SCRATCH)
