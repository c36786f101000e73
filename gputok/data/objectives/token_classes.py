"""Which ids stand for sequence, as tables that an objective looks up on the device."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gputok.definition.types import Definition
from gputok.kernels.device import upload_for_good
from gputok.loading.source import ROLES
from gputok.tokenizer import Tokenizer, compiled_of

_BRACKETED_NAME = re.compile(r"<.+>|\[.+\]", re.DOTALL)


@dataclass(frozen=True)
class TokenClasses:
    # bool [V]: the token is sequence, and made of the wanted letters.
    wanted: Tensor
    # int64: the ids for which that holds.
    wanted_ids: Tensor
    # float32 [V]: the share of the token that is in lower case. None if ids do not tell the cases apart.
    lower_case: Tensor | None


def classify(tok: Tokenizer, letters: str | None, device: torch.device) -> TokenClasses:
    definition = compiled_of(tok).definition
    reserved = _added_ids(definition) | {definition.model.unk_id}
    reserved |= {getattr(tok, f"{role}_id") for role in ROLES}
    for template in filter(None, (definition.post_processor.single, definition.post_processor.pair)):
        reserved |= {token_id for token_id, _ in template.fixed}
    texts = {
        token_id: token.removeprefix(definition.model.continuation_prefix) or token
        for token, token_id in definition.model.vocab.items()
        if token and token_id not in reserved and not _BRACKETED_NAME.fullmatch(token)
    }
    allowed = None if letters is None else set(letters.upper())
    wanted_ids = [i for i, text in texts.items() if allowed is None or allowed.issuperset(text.upper())]
    size = max([definition.largest_id, *filter(None, reserved)]) + 1
    wanted = np.zeros(size, np.bool_)
    wanted[wanted_ids] = True
    lower_case = None
    if _keeps_case(tok):
        shares = np.zeros(size, np.float32)
        shares[list(texts)] = [sum(map(str.islower, text)) / len(text) for text in texts.values()]
        lower_case = upload_for_good(shares, device)
    return TokenClasses(
        upload_for_good(wanted, device), upload_for_good(np.flatnonzero(wanted), device), lower_case
    )


def _added_ids(definition: Definition) -> set[int]:
    vocab = definition.model.vocab
    repeated = {token.id for token in definition.added_tokens if token.content in vocab and not token.special}
    added = {token.id for token in definition.added_tokens}
    # EsmTokenizer lists its whole vocabulary as added tokens, only to have them matched greedily.
    is_greedy = definition.model.kind == "WordLevel" and len(repeated) > len(set(vocab.values()) - added)
    return added - repeated if is_greedy else added


def _keeps_case(tok: Tokenizer) -> bool:
    vocab = compiled_of(tok).definition.model.vocab
    pair = next(
        ([token, token.upper()] for token in vocab if token.islower() and token.upper() in vocab), None
    )
    return pair is not None and tok.tokenize(pair[0]) != tok.tokenize(pair[1])
