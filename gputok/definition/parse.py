"""The content of a tokenizer.json as a `Definition`."""

from __future__ import annotations

from gputok.definition.fields import (
    LARGEST_ID,
    Node,
    checked,
    checked_id,
    field,
    flattened,
    require_text,
    unsupported,
)
from gputok.definition.normalizers import parse_normalizer
from gputok.definition.post_processors import parse_post_processor
from gputok.definition.pre_tokenizers import parse_pre_tokenizer
from gputok.definition.types import AddedToken, Decoder, Definition, Model

_LONGEST_TOKEN = 4096
# In all tokens together. Loading takes time and memory in proportion.
_MOST_VOCABULARY_CHARACTERS = 2**25
_MOST_ADDED_CHARACTERS = 2**22


def parse_definition(document: object) -> Definition:
    """Raises ValueError for a malformed document, and UnsupportedTokenizerError for an unknown component."""
    root = checked(document, dict, "a tokenizer file")
    model = _model(field(root, "model", dict))
    return Definition(
        added_tokens=_added_tokens(field(root, "added_tokens", list, []), model.vocab),
        normalizer=parse_normalizer(root.get("normalizer")),
        pre_tokenizer=parse_pre_tokenizer(root.get("pre_tokenizer")),
        model=model,
        post_processor=parse_post_processor(root.get("post_processor")),
        decoder=_decoder(root.get("decoder")),
        pad_type_id=checked_id(field(root, "padding", dict, {}).get("pad_type_id", 0), "pad_type_id"),
    )


def _model_kind(node: Node) -> str:
    """Old files have no "type", and `tokenizers` then goes by the fields."""
    if "type" in node:
        return field(node, "type", str)
    if "merges" in node:
        return "BPE"
    if "max_input_chars_per_word" in node:
        return "WordPiece"
    return "Unigram" if isinstance(node.get("vocab"), list) else "WordLevel"


def _model(node: Node) -> Model:
    kind = _model_kind(node)
    if kind not in ("BPE", "WordPiece", "WordLevel", "gputok.Greedy"):
        raise unsupported(f"the model {kind!a:.60}")
    vocab = _vocab(node)
    unk_token = None if kind == "BPE" and node.get("unk_token") is None else field(node, "unk_token", str)
    if unk_token is not None and unk_token not in vocab:
        raise unsupported(f"a {kind} model whose unknown token {unk_token!a:.60} is not in its vocabulary")
    unk_id = None if unk_token is None else vocab[unk_token]
    if kind == "WordLevel":
        return Model("WordLevel", vocab, unk_id)
    if kind == "gputok.Greedy":
        return Model("Greedy", vocab, unk_id, fuse_unk=True)
    if kind == "WordPiece":
        prefix = field(node, "continuing_subword_prefix", str)
        longest = max(0, min(field(node, "max_input_chars_per_word", int), 2**31 - 1))
        return Model("WordPiece", vocab, unk_id, continuation_prefix=prefix, longest_word=longest)
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if node.get(option):
            raise unsupported(f"BPE with {option}={node[option]!a:.40}")
    return Model(
        "BPE",
        vocab,
        unk_id,
        merges=_merges(field(node, "merges", list), vocab),
        fuse_unk=field(node, "fuse_unk", bool, False) and unk_id is not None,
        byte_fallback=field(node, "byte_fallback", bool, False),
        ignore_merges=field(node, "ignore_merges", bool, False),
    )


def _vocab(node: Node) -> dict[str, int]:
    vocab: dict[str, int] = dict(field(node, "vocab", dict))
    for token, number in vocab.items():
        if type(number) is not int or not 0 <= number <= LARGEST_ID or len(token) > _LONGEST_TOKEN:
            checked_id(number, f"the id of {_short(token)!a:.60}")
    if sum(map(len, vocab)) > _MOST_VOCABULARY_CHARACTERS:
        raise unsupported(f"a vocabulary of over {_MOST_VOCABULARY_CHARACTERS:,} characters in all")
    require_text("".join(vocab), "the vocabulary")
    return vocab


def _short(token: str) -> str:
    if len(token) > _LONGEST_TOKEN:
        raise unsupported(f"a token of more than {_LONGEST_TOKEN} characters ({token!a:.30}...)")
    return token


def _merges(entries: list[object], vocab: dict[str, int]) -> tuple[tuple[str, str], ...]:
    merges = []
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, str) and entry.startswith("#version"):
            continue
        match entry.split(" ") if isinstance(entry, str) else entry:
            case [str(left), str(right)]:
                for token in (left, right, left + right):
                    if token not in vocab:
                        raise ValueError(
                            f"merge {number} ({left!a:.40} + {right!a:.40}) needs the token "
                            f"{token!a:.80}, which is not in the vocabulary"
                        )
                merges.append((left, right))
            case _:
                raise ValueError(f"merge {number} must be two tokens, not {entry!a:.80}")
    return tuple(merges)


def _added_tokens(entries: list[object], vocab: dict[str, int]) -> tuple[AddedToken, ...]:
    """The "id" fields do not count: a token has its vocabulary id, or else the next after the size."""
    tokens: dict[str, AddedToken] = {}
    next_id = len(vocab)
    for entry in entries:
        node = checked(entry, dict, "an added token") | {"type": "an added token"}
        content = _short(field(node, "content", str))
        if not content:
            continue
        earlier = tokens.get(content)
        number = earlier.id if earlier else vocab.get(content)
        if number is None:
            number, next_id = checked_id(next_id, f"the id of {content!a:.60}"), next_id + 1
        single_word, lstrip, rstrip, normalized, special = (
            field(node, flag, bool) for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")
        )
        special = special or bool(earlier and earlier.special)
        tokens[content] = AddedToken(content, number, single_word, lstrip, rstrip, normalized, special)
    if sum(map(len, tokens)) > _MOST_ADDED_CHARACTERS:
        raise unsupported(f"added tokens of over {_MOST_ADDED_CHARACTERS:,} characters in all")
    if len({token.id for token in tokens.values()}) < len(tokens):
        raise unsupported("two added tokens that share one id")
    return tuple(tokens.values())


def _decoder(component: object) -> Decoder:
    if component is None:
        return Decoder("Spaces")
    # An empty Sequence joins the tokens with nothing between them.
    node, *more = list(flattened(component, "decoders")) or [{"type": "Fuse"}]
    if more:
        raise unsupported(f"a decoder Sequence of several steps ({node['type']!a:.60}, ...)")
    match node["type"]:
        case "Fuse":
            return Decoder("Fuse")
        case "ByteLevel":
            return Decoder("ByteLevel")
        case "BPEDecoder":
            return Decoder("BPEDecoder", field(node, "suffix", str))
        case "WordPiece":
            return Decoder("WordPiece", field(node, "prefix", str), field(node, "cleanup", bool))
    raise unsupported(f"the decoder {node['type']!a:.60}")
