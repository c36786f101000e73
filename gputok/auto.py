"""The stand-in for transformers' `AutoTokenizer`. It imports transformers only when it is used."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class AutoTokenizer:
    """In place of `transformers.AutoTokenizer`: change the import, and the encoding runs on gputok.

    >>> tok = AutoTokenizer.from_pretrained("esm2", padding_side="left")
    >>> tok(["MKV", "M"], padding=True)["input_ids"]
    [[0, 20, 15, 7, 2], [1, 1, 0, 20, 2]]
    """

    def __init__(self) -> None:
        raise TypeError("load a tokenizer with AutoTokenizer.from_pretrained(name)")

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any
    ) -> PreTrainedTokenizerBase:
        """A transformers tokenizer, as `Tokenizer.to_hf` gives, with the results of the original.

        Args:
            pretrained_model_name_or_path: A folder, a Hub id, a tokenizer.json or one of gputok's presets.
            **options: Those of transformers' call, such as `revision`, `subfolder`, `cache_dir`, `token`,
                `local_files_only`, `padding_side`, `do_lower_case` or `pad_token`; and those of
                `Tokenizer.from_pretrained`, such as `case` or `tokenizer_class`. `use_fast` makes no
                difference, and a repository's code is never run, whatever `trust_remote_code` says.

        Raises:
            UnsupportedTokenizerError: gputok cannot give exactly the same ids. It names the cause.
            ImportError: transformers 4.48 or later is not installed.
            ValueError, TypeError, OSError: As for `Tokenizer.from_pretrained`.
        """
        from gputok.hf.auto import load_like_transformers

        return load_like_transformers(pretrained_model_name_or_path, options)
