"""Random tokenizer files, texts and options, over so few characters that the rules keep meeting."""

from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

LETTERS = "ACGN"
ODDITIES = "acn5_-.<>| \t\n\x00\x1cé€İ한😀≠\xa0\u0301\u212a"
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
ADDED = ["[MASK]", "<+>", "~", "<|5|>", "AA", "ACA", "CA", "<a>", "<é>", "<+>A", "\n", "A C"]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]

flags = st.booleans()
rarely = st.sampled_from([False, False, False, True])
words = st.text(LETTERS, min_size=2, max_size=5)
characters = st.sampled_from(LETTERS + ODDITIES)

normalizer_steps = st.one_of(
    st.builds(n.Lowercase),
    st.builds(lambda: n.Sequence([n.NFD(), n.StripAccents()])),
    st.builds(n.StripAccents),
    st.sampled_from([n.NFD, n.Nmt]).map(lambda kind: kind()),
    st.builds(n.Replace, characters, st.sampled_from(["", "A", " ", "é", "CG"])),
    st.builds(n.Replace, st.sampled_from(["N{3,}", "N+", r"\s", "[^ACG]"]).map(Regex), st.sampled_from("-A")),
    st.builds(n.Replace, st.just("CG"), st.sampled_from(["", "N"])),
    st.builds(n.Strip, flags, flags),
    st.builds(n.BertNormalizer, flags, flags, st.none() | flags, flags),
)
atoms = st.sampled_from(
    [*LETTERS, *LETTERS, " ", "é", ".", r"\s", r"\S", r"\w", r"\d", "[AC]", "[^G]", r"\p{L}"]
)
quantifiers = st.sampled_from(["", "", "", "?", "*", "+", "??", "*?", "+?", "{2}", "{1,3}", "++"])
assertions = st.sampled_from(["^", "$", r"\b", "(?=A)", r"(?!\S)", "(?<=C)", "(?!CG)"])
terms = st.builds(str.__add__, atoms, quantifiers)
branches = st.lists(st.one_of(terms, terms, terms, terms, assertions), min_size=1, max_size=3).map("".join)
patterns = st.lists(branches, min_size=1, max_size=3).map("|".join) | st.sampled_from(
    [r"\[[^\]]+]|AC?|[GN]", r"<.*?>|\S", "(?:AC|G)+N?", "(?i:acg)|N"]
)
pattern_splits = st.builds(p.Split, patterns.map(Regex), st.sampled_from(BEHAVIORS), flags)
metaspaces = st.builds(
    p.Metaspace, st.just("▁"), st.sampled_from(["always", "always", "first", "never"]), flags
)
splits = st.one_of(
    st.builds(p.Digits, flags),
    st.builds(p.Punctuation, st.sampled_from(BEHAVIORS)),
    st.builds(p.CharDelimiterSplit, st.just("-")),
    st.builds(p.WhitespaceSplit),
    st.builds(p.Whitespace),
    st.builds(p.BertPreTokenizer),
    st.builds(p.Split, st.sampled_from(["N", " ", "-", "é", "CG"]), st.sampled_from(BEHAVIORS)),
    st.builds(p.Split, st.just(""), st.just("isolated")),
)
frames = st.builds(p.FixedLength, st.integers(1, 4))
byte_levels = st.builds(p.ByteLevel, add_prefix_space=rarely, use_regex=flags)
plain_byte_levels = st.builds(p.ByteLevel, add_prefix_space=st.just(False), use_regex=flags)
post_processors = st.one_of(
    st.none(),
    st.builds(processors.BertProcessing, st.just(("[SEP]", 3)), st.just(("[CLS]", 2))),
    st.builds(processors.RobertaProcessing, st.just(("[SEP]", 3)), st.just(("[CLS]", 2)), flags, flags),
    st.builds(processors.ByteLevel, trim_offsets=flags),
    st.builds(
        processors.TemplateProcessing,
        st.sampled_from(["[CLS] $A [SEP] [SEP]:1", "$A:1 [SEP]", "[CLS]:2 $A"]),
        st.sampled_from(["[CLS] $A [SEP] $B:1 [SEP]:1", "$B:2 [SEP] [SEP] $A", "$A $B"]),
        st.just([("[CLS]", 2), ("[SEP]", 3)]),
    ),
)
all_decoders = st.sampled_from(
    [
        None,
        decoders.Fuse(),
        decoders.ByteLevel(),
        decoders.BPEDecoder(),
        decoders.Metaspace(),
        decoders.Sequence([]),
        decoders.Sequence([decoders.WordPiece()]),
    ]
) | st.builds(decoders.WordPiece, cleanup=flags)
added_tokens = st.builds(
    AddedToken,
    st.sampled_from(ADDED),
    single_word=rarely,
    lstrip=rarely,
    rstrip=rarely,
    normalized=rarely,
    special=flags,
)


@st.composite
def merge_lists(draw):
    tokens, merges = list(LETTERS), []
    for left, right in draw(
        st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=25)
    ):
        pair = tokens[left % len(tokens)], tokens[right % len(tokens)]
        if "".join(pair) not in tokens and len("".join(pair)) < 20:
            merges.append(pair)
            tokens.append("".join(pair))
    return merges


@st.composite
def definitions(draw, joins):
    """A `tokenizers.Tokenizer`. Unless `joins`, its model looks at one character at a time."""
    singles = [*SPECIALS, *LETTERS, *draw(st.lists(st.sampled_from(ODDITIES + "gĠÃ©"), max_size=8))]
    first_id = draw(st.sampled_from([0, 0, 250, 70_000]))

    def vocab(more=()):
        tokens = dict.fromkeys([*singles, *more])
        return {token: id + first_id * (id >= len(SPECIALS)) for id, token in enumerate(tokens)}

    steps = draw(st.lists(splits | pattern_splits if joins else splits, max_size=2))
    kind = draw(st.sampled_from(["BPE", "BPE", "WordPiece", "WordLevel", *["Unigram"] * 2 * joins]))
    entries = draw(st.lists(words, max_size=12)) if joins else []
    has_metaspace = joins and draw(flags if kind == "Unigram" else rarely)
    if has_metaspace:
        entries += draw(st.lists(st.sampled_from(["▁", "▁A", "▁C", "▁G"]), max_size=4))
        steps.insert(draw(st.integers(0, len(steps))), draw(metaspaces))
    if kind == "BPE":
        merges = draw(st.just([]) | merge_lists() | merge_lists()) if joins else []
        model = models.BPE(
            vocab([*map("".join, merges), *entries]),
            merges,
            **draw(st.sampled_from([{}, {"unk_token": "[UNK]"}, {"unk_token": "[UNK]"}])),
            fuse_unk=joins and draw(flags),
            ignore_merges=joins and draw(rarely),
        )
        if not has_metaspace and draw(rarely):
            steps.append(draw(byte_levels if joins else plain_byte_levels))
    elif kind == "Unigram":
        # Without the longer entries, it mostly needs no search.
        kept = [entry for entry in entries if "▁" in entry] if draw(flags) else entries
        scores = st.sampled_from([-1.0, -2.0, -3.0]) | st.floats(-12, -0.125, width=32)
        model = models.Unigram([(token, draw(scores) * (token not in SPECIALS)) for token in vocab(kept)], 1)
    elif kind == "WordLevel":
        model = models.WordLevel(vocab(entries), unk_token="[UNK]")
    else:
        continuations = [f"##{word}" for word in draw(st.lists(words | st.sampled_from(LETTERS), max_size=8))]
        longest = draw(st.sampled_from([100, 6]))
        model = models.WordPiece(
            vocab(entries + continuations), unk_token="[UNK]", max_input_chars_per_word=longest
        )
    if kind != "BPE" and not joins:
        steps.append(p.Split("", "isolated"))
    if joins and draw(rarely):
        steps.insert(0, draw(frames))

    core = Tokenizer(model)
    core.normalizer = n.Sequence(draw(st.just([]) | st.lists(normalizer_steps, max_size=3)))
    core.pre_tokenizer = p.Sequence(steps)
    core.post_processor, core.decoder = draw(post_processors), draw(all_decoders)
    if kind == "Unigram" and getattr(core.post_processor, "trim_offsets", False):
        # gputok refuses the offsets of this pair, which test_unigram.py checks.
        core.post_processor.trim_offsets = False
    core.add_special_tokens(SPECIALS)
    core.add_tokens(draw(st.lists(added_tokens, max_size=3, unique_by=str)))
    return core


pieces = st.one_of(
    st.text(LETTERS, max_size=12),
    st.text(LETTERS, max_size=12),
    characters,
    characters,
    st.sampled_from([*ADDED, *SPECIALS, " ", "  ", "▁", "\u0323\u0301\u0334", "[MAS", "[mask]", "<A>", "+>"]),
    st.builds(lambda unit, count: unit * count, st.text(LETTERS, min_size=1, max_size=3), st.integers(2, 45)),
    st.characters(exclude_categories=["Cs"]),
)
texts = st.lists(pieces, max_size=10).map("".join)


@st.composite
def options(draw, core, is_pair):
    sides = st.sampled_from(["right", "left"])
    chosen = {"add_special_tokens": not draw(rarely), "padding": "longest", "padding_side": draw(sides)}
    if draw(flags):
        return chosen | {"pad_to_multiple_of": draw(st.sampled_from([None, None, 8]))}
    budget = draw(st.sampled_from([1, 2, 5, 16, 70]))
    chosen |= {
        "truncation": draw(
            st.sampled_from(["longest_first", "only_first", "only_second"][: 3 if is_pair else 2])
        ),
        "truncation_side": draw(sides),
        "max_length": budget + core.num_special_tokens_to_add(is_pair) * chosen["add_special_tokens"],
        "padding": draw(st.sampled_from(["longest", "max_length"])),
    }
    if not is_pair and chosen["add_special_tokens"] and draw(flags):
        chosen |= {"return_overflowing_tokens": True, "stride": draw(st.integers(0, budget - 1))}
    return chosen
