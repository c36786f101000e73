"""`Tokenizer.to_hf()`: a transformers tokenizer whose encoding runs on gputok."""

from gputok.hf.versions import require_transformers

require_transformers()

from gputok.hf.tokenizer import GputokTokenizer, to_hf  # noqa: E402

__all__ = ["GputokTokenizer", "to_hf"]
