"""Where the trie of transformers' Python tokenizers is something other than leftmost-longest matching."""

from __future__ import annotations

from collections.abc import Collection

from gputok.errors import UnsupportedTokenizerError


def check_trie(tokens: Collection[str], class_name: str) -> None:
    """Refuses tokens on which the trie skips a character.

    While a partial match is open and a token ends inside it, the trie looks ahead from one character too far.
    So with "<H>" and "H", all of "<Hx>" comes out as one piece. A partial match is open only up to its
    shortest prefix that is a token.
    """
    known = set(tokens)
    sizes = sorted(set(map(len, known)))
    for token in tokens:
        inside = next(token[:size] for size in sizes if token[:size] in known)[1:-1]
        parts = (inside[start : start + size] for size in sizes for start in range(len(inside) - size + 1))
        inner = next((part for part in parts if part in known), None)
        if inner is not None:
            raise UnsupportedTokenizerError(
                f"{class_name} is not supported with the token {token!r}, which holds the token {inner!r}: "
                "transformers' trie then splits some texts in a way that gputok does not reproduce"
            )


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
