"""Which ids stand for sequence, as tables that an objective looks up."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from gputok.definition.types import Definition
from gputok.errors import warn
from gputok.kernels.device import Mirrored
from gputok.loading.source import ROLES
from gputok.tokenizer import Tokenizer, compiled_of

_BRACKETED_NAME = re.compile(r"<.+>|\[.+\]", re.DOTALL)
# Not a name: an atom of SMILES or SELFIES (bond, isotope, element, chirality, hydrogens, charge, number), or
# a branch or ring of SELFIES.
_BRACKETED_CHEMISTRY = re.compile(
    r"\[[-=#/\\]*\d*([A-Z][a-z]?|[bcnops*]|a[ls]|s[ei]|te)(@@?([A-Z]{2}\d+)?)?(H\d*)?([-+]+\d*)?(:\d+)?(expl)?\]"
    r"|\[(Expl)?[-=#/\\]*(Branch|Ring)[\d_]+\]"
)


@dataclass(frozen=True)
class TokenClasses:
    """Tables by id end in an entry for all ids that the vocabulary lacks."""

    # uint8: 1 if the token is sequence, and made of the wanted letters.
    wanted: Mirrored
    # int32: the ids for which that holds.
    wanted_ids: Mirrored
    # float32: the share of the token that is in lower case. None if ids do not tell the cases apart.
    lower_case: Mirrored | None


def classify(tok: Tokenizer, letters: str | None) -> TokenClasses:
    definition = compiled_of(tok).definition
    reserved = _added_ids(definition) | {definition.model.unk_id}
    reserved |= {getattr(tok, f"{role}_id") for role in ROLES}
    for template in filter(None, (definition.post_processor.single, definition.post_processor.pair)):
        reserved |= {token_id for token_id, _ in template.fixed}
    texts = {
        token_id: token.removeprefix(definition.model.continuation_prefix) or token
        for token, token_id in definition.model.vocab.items()
        if token and token_id not in reserved and not _is_name(token)
    }
    allowed = None if letters is None else set(letters.upper())
    wanted_ids = [i for i, text in texts.items() if allowed is None or allowed.issuperset(text.upper())]
    if allowed is not None:
        _check_molecule(allowed, set("".join(texts.values()).upper()))
    size = max([definition.largest_id, *filter(None, reserved)]) + 2
    wanted = np.zeros(size, np.uint8)
    wanted[wanted_ids] = 1
    lower_case = None
    if _keeps_case(tok):
        shares = np.zeros(size, np.float32)
        shares[list(texts)] = [sum(map(str.islower, text)) / len(text) for text in texts.values()]
        lower_case = Mirrored(shares)
    return TokenClasses(Mirrored(wanted), Mirrored(np.flatnonzero(wanted).astype(np.int32)), lower_case)


def _is_name(token: str) -> bool:
    return bool(_BRACKETED_NAME.fullmatch(token)) and not _BRACKETED_CHEMISTRY.fullmatch(token)


def _added_ids(definition: Definition) -> set[int]:
    vocab = definition.model.vocab
    repeated = {token.id for token in definition.added_tokens if token.content in vocab and not token.special}
    added = {token.id for token in definition.added_tokens}
    # EsmTokenizer lists its whole vocabulary as added tokens, only to have them matched greedily.
    is_greedy = definition.model.kind == "WordLevel" and len(repeated) > len(set(vocab.values()) - added)
    return added - repeated if is_greedy else added


def _check_molecule(allowed: set[str], known: set[str]) -> None:
    for given, own in ("TU", "UT"):
        if given in allowed - known and own in known - allowed:
            warn(f"letters= has {given}, but the vocabulary has {own} for it, which stays out of the loss")


def _keeps_case(tok: Tokenizer) -> bool:
    vocab = compiled_of(tok).definition.model.vocab
    # Only ASCII counts: a byte-level vocabulary spells other bytes with letters such as à and À.
    lower = (token for token in vocab if token.isascii() and token.islower() and token.upper() in vocab)
    token = next(lower, None)
    return token is not None and tok.tokenize(token) != tok.tokenize(token.upper())
