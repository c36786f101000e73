"""The content of a tokenizer.json as a `Definition`."""

from __future__ import annotations

from gputok.definition.decoders import parse_decoder
from gputok.definition.fields import Node, checked, checked_id, checked_token, field, unsupported
from gputok.definition.models import parse_model
from gputok.definition.normalizers import parse_normalizer
from gputok.definition.post_processors import parse_post_processor
from gputok.definition.pre_tokenizers import parse_pre_tokenizer
from gputok.definition.schema import TOKEN_FLAGS, checked_root
from gputok.definition.types import AddedToken, Definition

# In all tokens together. Loading takes time and memory in proportion.
_MOST_ADDED_CHARACTERS = 2**22


def parse_definition(document: object) -> Definition:
    """Raises ValueError for a malformed document, and UnsupportedTokenizerError for an unknown component."""
    root = checked_root(document)
    model = parse_model(root["model"])
    return Definition(
        added_tokens=_added_tokens(root.get("added_tokens", []), model.vocab),
        normalizer=parse_normalizer(root.get("normalizer")),
        pre_tokenizer=parse_pre_tokenizer(root.get("pre_tokenizer")),
        model=model,
        post_processor=parse_post_processor(root.get("post_processor")),
        decoder=parse_decoder(root.get("decoder")),
        pad_type_id=checked_id(field(root, "padding", dict, {}).get("pad_type_id", 0), "pad_type_id"),
    )


def _added_tokens(entries: list[Node], vocab: dict[str, int]) -> tuple[AddedToken, ...]:
    """The "id" fields do not count: a token has its vocabulary id, or else the next after the size."""
    tokens: dict[str, AddedToken] = {}
    next_id = len(vocab)
    for entry in entries:
        content = checked_token(checked(entry["content"], str, "an added token"))
        if not content:
            continue
        earlier = tokens.get(content)
        number = earlier.id if earlier else vocab.get(content)
        if number is None:
            number, next_id = checked_id(next_id, f"the id of {content!a:.60}"), next_id + 1
        flags = {flag: entry[flag] for flag in TOKEN_FLAGS}
        flags["special"] |= bool(earlier and earlier.special)
        tokens[content] = AddedToken(content, number, **flags)
    if sum(map(len, tokens)) > _MOST_ADDED_CHARACTERS:
        raise unsupported(f"added tokens of over {_MOST_ADDED_CHARACTERS:,} characters in all")
    if len({token.id for token in tokens.values()}) < len(tokens):
        raise unsupported("two added tokens that share one id")
    return tuple(tokens.values())
