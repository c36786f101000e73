"""The errors that gputok adds to Python's own."""

from __future__ import annotations


class UnsupportedTokenizerError(ValueError):
    """The tokenizer has a component that gputok cannot reproduce exactly."""


class UnknownCharacterError(ValueError):
    """With `strict=True`, a text holds a character that would be unknown or dropped."""

    def __init__(self, message: str, row: int = 0, position: int = 0, value: str = "") -> None:
        # The defaults let a DataLoader rebuild the error from a worker's message alone.
        super().__init__(message)
        self.row = row
        self.position = position
        self.value = value
