"""Where the trie of transformers' Python tokenizers is something other than leftmost-longest matching."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.documents.building import escaped


class Slip(NamedTuple):
    """Where transformers' trie skips a character: it takes `head`, any wrong character, `tail` as one piece.

    While a partial match is open and a token ends inside it, the trie looks ahead from one character too far.
    So with "<H>" and "H", all of "<Hx>" comes out as one piece.
    """

    head: str
    tail: str
    # The token that ends `head`.
    inner: str


def find_slips(tokens: Collection[str]) -> list[Slip]:
    known = set(tokens)
    sizes = sorted(set(map(len, known)))
    slips = []
    for token in tokens:
        # A partial match stays open only until some token has ended in it.
        for end in range(1, len(token)):
            ended = [token[end - size : end] for size in sizes if size <= end]
            if ended := [part for part in ended if part in known]:
                if token[:end] not in known:
                    slips.append(Slip(token[:end], token[end:], ended[-1]))
                break
    return slips


def check_trie(tokens: Collection[str], class_name: str) -> None:
    """Refuses tokens on which the trie skips a character."""
    for head, tail, inner in find_slips(tokens)[:1]:
        raise UnsupportedTokenizerError(
            f"{class_name} is not supported with the token {head + tail!r}, which holds the token {inner!r}: "
            "transformers' trie then splits some texts in a way that gputok does not reproduce"
        )


def trie_pattern(tokens: Collection[str]) -> str:
    """A regular expression whose matches are the pieces that the trie finds, slips included."""
    slips = sorted(find_slips(tokens), key=lambda slip: (-len(slip.head + slip.tail), slip))
    choices = []
    for head, tail, _ in slips:
        right = {token[len(head)] for token in tokens if token.startswith(head)}
        choices.append(f"{escaped(head)}[^{_members(right)}]{escaped(tail)}")
    return "|".join([*choices, _longest_token(set(tokens))])


def _longest_token(tokens: set[str]) -> str:
    """Characters that the same endings follow share a class, so that all k-mers take only a few bytes."""
    # For each prefix: from the pattern of what may follow a next character, to those characters.
    branches: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    def choices(prefix: str) -> str:
        return "|".join(sorted(f"[{_members(nexts)}]{rest}" for rest, nexts in branches[prefix].items()))

    prefixes = {token[:end] for token in tokens for end in range(1, len(token) + 1)}
    for prefix in sorted(prefixes, key=len, reverse=True):
        rest = choices(prefix)
        if rest and (prefix in tokens or len(branches[prefix]) > 1):
            rest = f"(?:{rest})" + "?" * (prefix in tokens)
        branches[prefix[:-1]][rest].add(prefix[-1])
    return choices("")


def _members(characters: set[str]) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):X}}}" for each in sorted(characters))


def check_two_passes(special: Collection[str], entries: Collection[str], class_name: str) -> None:
    """Refuses tokens for which matching the special ones first differs from the trie's single pass."""
    openers = {token[0] for token in special}
    for entry in entries:
        for start in (index for index, character in enumerate(entry) if character in openers):
            rest = entry[start:]
            for token in special:
                if rest.startswith(token) or (start > 0 and token.startswith(rest)):
                    raise UnsupportedTokenizerError(
                        f"{class_name} is not supported with the entry {entry!r}, which can overlap the "
                        f"special token {token!r}"
                    )
