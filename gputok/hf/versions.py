"""Which transformers is installed."""

from __future__ import annotations

_LOWEST = (4, 48)


def transformers_version() -> tuple[int, ...]:
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2]))


def require_transformers() -> None:
    need = "this needs transformers 4.48 or later: pip install 'gputok[transformers]'"
    try:
        version = transformers_version()
    except ImportError as error:
        raise ImportError(need) from error
    if version < _LOWEST:
        raise ImportError(f"{need}. gputok.Tokenizer works beside any version")
