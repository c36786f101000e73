"""A tokenizer's rules, reduced to the few forms that gputok can compile."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal


@dataclass(frozen=True)
class CharacterSet:
    """All the characters of its fields together, or, if `negated`, all the others."""

    listed: str = ""
    named: str | None = None  # a set of compiler/unicode.json or properties.json
    negated: bool = False
    span: tuple[int, int] | None = None  # the first and the last of a range of code points
    parts: tuple[CharacterSet, ...] = ()

    @property
    def is_listed(self) -> bool:
        """Whether `listed` is the whole set."""
        return not (self.named or self.negated or self.span or self.parts)


@dataclass(frozen=True)
class Concatenation:
    parts: tuple[Expression, ...]


@dataclass(frozen=True)
class Alternation:
    """The first option with which the whole expression matches is taken."""

    options: tuple[Expression, ...]


@dataclass(frozen=True)
class Repeat:
    body: Expression
    least: int
    most: int | None
    lazy: bool = False


@dataclass(frozen=True)
class Look:
    """Matches no characters, where `body` follows. If it looks `behind`, its body is a `CharacterSet`."""

    body: Expression
    behind: bool = False
    negated: bool = False


# A regular expression.
Expression = CharacterSet | Concatenation | Alternation | Repeat | Look


@dataclass(frozen=True)
class MapUnicode:
    table: Literal["lowercase", "nfd"]


@dataclass(frozen=True)
class Substitute:
    """Each character that is a key becomes its value, all at once."""

    replacements: dict[str, str]


@dataclass(frozen=True)
class ReplaceSet:
    """Each character of the set becomes `content`, or, with `surround`, gets it on both sides."""

    characters: CharacterSet
    content: str
    surround: bool = False


@dataclass(frozen=True)
class ReplaceRun:
    """A run of `shortest` or more of one character becomes `content`."""

    character: str
    shortest: int
    content: str


@dataclass(frozen=True)
class ReplaceText:
    """A literal of several characters becomes `content`."""

    literal: str
    content: str


@dataclass(frozen=True)
class Strip:
    left: bool
    right: bool


@dataclass(frozen=True)
class Decompose:
    """The whole of NFD, which also sorts each run of combining marks."""


@dataclass(frozen=True)
class RequireAscii:
    """Stands for a normalizer that gputok knows only on ASCII. Any other text is an error."""

    normalizer: str


@dataclass(frozen=True)
class Charsmap:
    """SentencePiece's replacements. A key is one character, or CR LF."""

    replacements: dict[str, str]


NormalizerStep = (
    MapUnicode
    | Substitute
    | ReplaceSet
    | ReplaceRun
    | ReplaceText
    | Strip
    | Decompose
    | RequireAscii
    | Charsmap
)
SplitBehavior = Literal["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


@dataclass(frozen=True)
class SplitCharacters:
    characters: CharacterSet
    behavior: SplitBehavior


@dataclass(frozen=True)
class SplitPattern:
    expression: Expression
    behavior: SplitBehavior
    invert: bool = False
    name: str = field(default="a split", compare=False)  # for messages


@dataclass(frozen=True)
class Prefix:
    """Each space becomes `character`, which is then put before the words that do not start with it.

    The scheme "first" puts it only before a word at the very start of the text.
    """

    character: str
    scheme: Literal["always", "first", "never"]


SplitStep = SplitCharacters | SplitPattern | Prefix


@dataclass(frozen=True)
class Frames:
    """Words of `size` characters, one every `stride`. `tail` says what becomes of the uncovered rest."""

    size: int
    stride: int
    tail: Literal["word", "letters", "none", "error"]


@dataclass(frozen=True)
class PreTokenizer:
    """Frames are cut first, then each split applies in turn, then characters may become their bytes."""

    frames: Frames | None = None
    splits: tuple[SplitStep, ...] = ()
    byte_level: bool = False

    @property
    def prefix_space(self) -> bool:
        """Whether a text can get a character that it did not have."""
        return any(isinstance(split, Prefix) and split.scheme != "never" for split in self.splits)


@dataclass(frozen=True)
class Model:
    # Greedy takes the longest entry at each position, as EsmTokenizer does.
    kind: Literal["BPE", "WordPiece", "WordLevel", "Greedy", "Unigram"]
    vocab: dict[str, int]
    unk_id: int | None
    merges: tuple[tuple[str, str], ...] = ()
    fuse_unk: bool = False
    byte_fallback: bool = False
    ignore_merges: bool = False
    continuation_prefix: str = ""
    longest_word: int = 0
    scores: tuple[float, ...] = ()  # Unigram's, by id
    # Without `unk_id`, what the vocabulary lacks is dropped, unless this makes it an error.
    fails_on_unknown: bool = False


@dataclass(frozen=True)
class AddedToken:
    content: str
    id: int
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool


@dataclass(frozen=True)
class Template:
    """`before`, a text, `between`, the other text, `after`. Each fixed token is (id, type id)."""

    before: tuple[tuple[int, int], ...] = ()
    between: tuple[tuple[int, int], ...] = ()
    after: tuple[tuple[int, int], ...] = ()
    # The type ids of the texts, in the order in which they stand.
    text_types: tuple[int, int] = (0, 1)
    second_text_leads: bool = False

    @property
    def fixed(self) -> tuple[tuple[int, int], ...]:
        return self.before + self.between + self.after


@dataclass(frozen=True)
class PostProcessor:
    single: Template = Template()
    # None if the tokenizer takes no pairs.
    pair: Template | None = Template()
    trim_offsets: bool = False
    keeps_prefix_space: bool = False


@dataclass(frozen=True)
class Decoder:
    """One step from tokens to text. "Spaces" stands for no decoder, and "Refused" for one that cannot run."""

    kind: Literal[
        "Spaces",
        "Fuse",
        "BPEDecoder",
        "ByteLevel",
        "WordPiece",
        "Metaspace",
        "Replace",
        "Strip",
        "ByteFallback",
        "Refused",
    ]
    # What the step looks for in a token, or why it is refused.
    text: str = ""
    # WordPiece: whether spaces before punctuation go. Metaspace: whether those of the first token go.
    cleanup: bool = False
    content: str = ""  # what Replace writes
    counts: tuple[int, int] = (0, 0)  # the most characters that Strip takes from each end


@dataclass(frozen=True)
class Definition:
    added_tokens: tuple[AddedToken, ...]
    normalizer: tuple[NormalizerStep, ...]
    pre_tokenizer: PreTokenizer
    model: Model
    post_processor: PostProcessor
    decoder: tuple[Decoder, ...]
    pad_type_id: int

    @cached_property
    def vocab(self) -> dict[str, int]:
        """Every token's id, added tokens included."""
        return self.model.vocab | {token.content: token.id for token in self.added_tokens}

    @cached_property
    def largest_id(self) -> int:
        return max(self.vocab.values(), default=0)
