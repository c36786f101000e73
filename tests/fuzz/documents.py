"""Well-formed tokenizer files in which every component can meet every other."""

from itertools import product

from support.specimens import added, document

CHARACTERS = [*"ACGTN", *"acn5_-.<>| \t\n\0é€İ한😀\xa0\u0301ĠÃ©"]
ADDED = ["<+>", "~", "AA", "ACA", "CA", "<a>", "<é>", "<+>A", "\n", "A C", "<" * 70]
FLAGS = ["single_word", "lstrip", "rstrip", "normalized", "special"]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}


def replace(kind, pattern, content):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def split(kind, pattern, behavior):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": False}


def template(*pieces):
    return [{"Sequence" if id in "AB" else "SpecialToken": {"id": id, "type_id": 1}} for id in pieces]


NORMALIZERS = [
    {"type": "Lowercase"},
    {"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "StripAccents"}]},
    {"type": "Strip", "strip_left": True, "strip_right": True},
    {"type": "Strip", "strip_left": False, "strip_right": True},
    {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": False},
    {"type": "gputok.Substitute", "replacements": {"A": "T", "T": "A"}},
    *(replace("String", old, new) for old, new in product(["n", "é", "CG"], ["", " ", "CGT"])),
    *(replace("Regex", old, new) for old, new in product(["N{3,}", r"\s", "[^ACG]"], ["", "-"])),
]
SPLITS = [
    *({"type": kind} for kind in ("WhitespaceSplit", "Whitespace", "BertPreTokenizer")),
    *({"type": "FixedLength", "length": length} for length in (1, 3, 6)),
    {"type": "gputok.Frames", "size": 3, "stride": 1, "tail": "none"},
    {"type": "gputok.Frames", "size": 6, "stride": 4, "tail": "letters"},
    split("Regex", r"[\s\S]{3}|[\s\S]", "Isolated"),
    split("String", "", "Isolated"),
    BYTE_LEVEL,
    BYTE_LEVEL | {"add_prefix_space": True, "use_regex": True},
    *({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme} for scheme in ("always", "first")),
    split("Regex", r"<.*?>|AC?|\p{L}(?!G)", "Removed") | {"invert": True},
    split("Regex", r"[ACGT]{1,3}|\s*", "MergedWithNext"),
    *(split("String", pattern, behavior) for pattern, behavior in product(["N", "CG"], BEHAVIORS)),
]
POST_PROCESSORS = [
    {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    None,
    BYTE_LEVEL | {"type": "RobertaProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    {
        "type": "TemplateProcessing",
        "single": template("long", "A", "long"),
        "pair": template("B", "long", "long", "A"),
        "special_tokens": {"long": {"id": "long", "ids": [1, 2] * 16, "tokens": ["[CLS]", "[SEP]"] * 16}},
    },
]
DECODERS = [
    None,
    {"type": "Fuse"},
    BYTE_LEVEL,
    {"type": "BPEDecoder", "suffix": "A"},
    {"type": "WordPiece", "prefix": "##", "cleanup": True},
]


def _merges(choices):
    tokens, merges = list("ACGT"), []
    for _ in range(choices.below(24)):
        pair = [choices.pick(tokens[::-1]), choices.pick(tokens[::-1])]
        if "".join(pair) not in tokens and len("".join(pair)) <= 300:
            merges.append(pair)
            tokens.append("".join(pair))
    return merges


def _model(choices):
    merges = _merges(choices)
    tokens = [*"ACGT", *map("".join, merges), *choices.several(CHARACTERS, 6)]
    kind = choices.pick(["BPE", "BPE", "WordPiece", "WordLevel", "gputok.Greedy"])
    if kind == "BPE":
        options = {"fuse_unk": choices.flag(), "ignore_merges": choices.flag()}
        return {"type": kind, "merges": merges, "unk_token": choices.pick(["[UNK]", None])} | options, tokens
    tokens += map("".join, product(*choices.pick([["A"], ["ACGT"] * 3, ["AC"] * 6, ["ACGT", *["AC"] * 5]])))
    if kind != "WordPiece":
        return {"type": kind}, tokens
    options = {"continuing_subword_prefix": "##", "max_input_chars_per_word": choices.pick([100, 6, 0])}
    return {"type": kind} | options, tokens + [f"##{token}" for token in tokens[::2]]


def chosen_document(choices):
    """gputok either loads it or refuses it as unsupported."""
    first_id = choices.pick([0, 0, 250, 70_000])
    components = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": choices.several(SPLITS, 2)},
        "normalizer": {"type": "Sequence", "normalizers": choices.several(NORMALIZERS, 2)},
        "post_processor": choices.pick(POST_PROCESSORS),
        "decoder": choices.pick(DECODERS),
    }
    more_added = tuple(
        added(content, **dict.fromkeys(choices.several(FLAGS, 2), True))
        for content in dict.fromkeys(choices.several(ADDED, 3))
    )
    content = document(*_model(choices), more_added, **components)
    vocab = content["model"]["vocab"]
    if choices.below(6) == 5:
        scored = [[token, -1 - choices.below(8) / 3] for token in [*vocab, "▁", "▁A"]]
        content["post_processor"] = POST_PROCESSORS[0]
        return content | {"model": {"type": "Unigram", "unk_id": 0, "vocab": scored}}
    vocab.update({token: id + first_id for token, id in vocab.items() if id > 4})
    return content
