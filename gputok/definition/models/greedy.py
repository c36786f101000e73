"""gputok's own model: the longest entry at each position, as `EsmTokenizer` takes it."""

from __future__ import annotations

from gputok.definition.fields import Node
from gputok.definition.models.vocabulary import unk_id_of, vocab_of
from gputok.definition.types import Model


def parse_greedy(node: Node) -> Model:
    vocab = vocab_of(node)
    return Model("Greedy", vocab, unk_id_of(node, vocab, "gputok.Greedy"), fuse_unk=True)
