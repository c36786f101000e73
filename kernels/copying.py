"""The back end for devices without kernels: it encodes on the CPU in a narrow type, and copies."""

from __future__ import annotations

import torch

from gputok.kernels.contract import OFFSETS, Layout, Outputs, Placed, Spans, Texts
from gputok.kernels.device import require_no_capture
from gputok.kernels.native.backend import NativeBackend, NativeTokens


class CopiedTokens:
    def __init__(self, tokens: NativeTokens, device: torch.device, largest_id: int) -> None:
        self._tokens, self._device, self._largest_id = tokens, device, largest_id
        self.extremes, self.counts, self.flagged = tokens.extremes, tokens.counts, tokens.flagged

    def place(self, layout: Layout, outputs: Outputs) -> Placed:
        channel = outputs.channel
        if channel.kind != OFFSETS:
            largest = max(self._largest_id, *channel.values)
            narrow = torch.uint8 if largest < 2**8 else torch.int16 if largest < 2**15 else torch.int32
            outputs = outputs._replace(channel=channel._replace(dtype=narrow))
        values, mask, *rest = (
            None if tensor is None else tensor.to(self._device)
            for tensor in self._tokens.place(layout, outputs)
        )
        assert values is not None
        return Placed(values.to(channel.dtype), None if mask is None else mask.to(channel.dtype), *rest)


class CopyingBackend:
    writes_on_host = True

    def __init__(self, host: NativeBackend, device: torch.device, largest_id: int) -> None:
        self.device, self._host, self._largest_id = device, host, largest_id

    def tokenize(self, texts: Texts, watch: int, offsets: bool) -> CopiedTokens:
        if self.device.type == "cuda":
            require_no_capture()
        return CopiedTokens(self._host.tokenize(texts, watch, offsets), self.device, self._largest_id)

    def adopt(self, ids: Spans) -> CopiedTokens:
        return CopiedTokens(self._host.adopt(ids), self.device, self._largest_id)

    def may_wait(self, has_starts: bool, watch: int, offsets: bool) -> bool:
        return True
