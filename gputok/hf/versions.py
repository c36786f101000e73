"""Which transformers is installed. Importing this module raises if it is none that gputok works with."""

from __future__ import annotations

_NEED = "this needs transformers 4.48 or later: pip install 'gputok[transformers]'"

try:
    import transformers
except ImportError as error:
    raise ImportError(_NEED) from error

_VERSION = tuple(map(int, transformers.__version__.split(".")[:2]))
if _VERSION < (4, 48):
    raise ImportError(f"{_NEED}. gputok.Tokenizer works beside any version")

IS_TRANSFORMERS_4 = _VERSION < (5,)
