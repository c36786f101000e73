"""gputok's own model: the longest entry at each position, as `EsmTokenizer` takes it."""

from __future__ import annotations

from dataclasses import replace

from gputok.definition.fields import Node
from gputok.definition.models.vocabulary import model_of
from gputok.definition.types import Model


def parse_greedy(node: Node) -> Model:
    return replace(model_of(node, "Greedy"), fuse_unk=True)
