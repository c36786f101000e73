"""`compile_definition`: the tables, and the host's way for the texts that they flag."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.added import build_added, scanned_tokens
from gputok.compiler.entries import BYTE_NAMES, Entries, EntryBuilder
from gputok.compiler.forms import Forms
from gputok.compiler.letters import ALONE, Characters, Letters, split_traits
from gputok.compiler.models import Joining, build_join, greedy_joining, joining_of, lone_letters
from gputok.compiler.rules import WORD, Match, Span, TextRules, normalized_tokens
from gputok.compiler.unicode import points_of
from gputok.definition.fields import unsupported
from gputok.definition.patterns import SPACE
from gputok.definition.types import (
    AddedToken,
    CharacterSet,
    Definition,
    Frames,
    ReplaceSet,
    SplitCharacters,
    SplitText,
)
from gputok.kernels import tables as t
from gputok.kernels.tables import Int32s, Int64s, Tables

_TAILS = {"word": t.TAIL_WORD, "letters": t.TAIL_LETTERS, "none": t.TAIL_NONE}
_WATCHABLE = t.UNKNOWN | t.LOST | t.MISCASED | t.HOST_RULE | t.HOST_OFFSETS | t.SEQUENTIAL


@dataclass(frozen=True)
class Compiled:
    tables: Tables
    # The rules that send a text to the host, in words.
    host_rules: tuple[str, ...]
    _text_rules: TextRules
    _letters: Letters | Characters

    def scan_on_host(self, data: bytes) -> tuple[Int32s, Int64s]:
        """The symbols of any text, and the span of bytes that each came from."""
        points: list[int] = []
        spans: list[Span] = []
        finished: dict[int, int] = {}
        for piece in self._text_rules.pieces(data):
            if isinstance(piece, Match):
                finished[len(points)] = self._letters.count + piece.id
                points.append(0)
                spans.append(piece.span)
                continue
            points += map(ord, piece.characters)
            spans += piece.spans
            if isinstance(self._letters, Letters) and not self.tables.split.frame_size:
                finished[len(points)] = self._letters.separator
                points.append(0)
                spans.append((0, 0))
        symbols = self._letters.symbols(np.array(points, np.int64))
        symbols[list(finished)] = list(finished.values())
        kept = symbols >= 0
        return symbols[kept].astype(np.int32), np.array(spans, np.int64).reshape(-1, 2)[kept]


def compile_definition(definition: Definition) -> Compiled:
    model, pre_tokenizer = definition.model, definition.pre_tokenizer
    splits = [split for split in pre_tokenizer.splits if isinstance(split, SplitCharacters)]
    frames = pre_tokenizer.frames
    normalized = normalized_tokens(definition)
    forms = _forms(definition, normalized, splits)
    joining = greedy_joining(definition, normalized, forms)
    if joining:
        normalized = {}
    joining = joining or joining_of(model)
    scanned = scanned_tokens(definition, normalized)
    if not any(token.normalized for token in scanned):
        forms.send_literals_to_host(normalized, "normalized added tokens")
    for split in pre_tokenizer.splits:
        if isinstance(split, SplitText):
            forms.send_literals_to_host([split.literal], f"Split on {split.literal!a}")

    traits = split_traits(forms.points, splits)
    letters = _letters(definition, joining, forms, traits, splits, frames)
    is_joined = isinstance(letters, Letters)
    known = joining.known_characters() if is_joined else "".join(joining.singles)
    rules_look_around = any(token.single_word or token.lstrip or token.rstrip for token in scanned)
    builder = EntryBuilder(letters, known, model.unk_id is not None, joining.algorithm == t.BPE)
    entries = builder.build(forms, traits & t.SEPARATOR != 0, pre_tokenizer.byte_level, rules_look_around)

    added = build_added(scanned, letters.count)
    byte_roles = np.zeros(256, np.int32)
    byte_roles[added.first_bytes] = t.STARTS_ADDED
    byte_roles[forms.run_bytes] = t.IN_RUN
    byte_entries = entries.of_bytes | t.CONTEXT * ((byte_roles != 0) | (np.arange(256) >= 128))
    stripping_flag = _stripping_flag(scanned, entries, letters, forms, frames)
    raised = [byte_entries, entries.of_ranges[entries.of_ranges != t.BYTEWISE], added.entries]
    possible = int(np.bitwise_or.reduce(np.concatenate([*raised, [entries.of_run, stripping_flag]])))
    if is_joined and model.unk_id is not None:
        possible |= t.UNKNOWN
    if frames and frames.tail == "none":
        possible |= t.LOST
    scan = t.ScanTables(
        byte_entries=byte_entries.astype(np.int32),
        byte_roles=byte_roles,
        direct_ids=_direct_ids(byte_entries, joining, letters, model.unk_id, frames),
        range_starts=entries.range_starts.astype(np.int32),
        range_entries=entries.of_ranges.astype(np.int32),
        range_kinds=entries.range_kinds.astype(np.int32),
        added_trie=added.trie,
        added_entries=added.entries,
        added_rules=added.rules,
        longest_added=added.longest,
        stripping_flag=stripping_flag,
        shortest_run=forms.shortest_run,
        run_entry=entries.of_run,
    )
    split_tables = t.SplitTables(
        traits=letters.traits,
        plain_letters=letters.plain,
        strip_left=is_joined and forms.strip.left,
        strip_right=is_joined and forms.strip.right,
        frame_size=frames.size if frames else 0,
        frame_stride=frames.stride if frames else 0,
        frame_tail=_TAILS[frames.tail] if frames else 0,
    )
    model_tables = t.ModelTables(
        longest_word=joining.longest_word,
        unk_id=-1 if model.unk_id is None else model.unk_id,
        fuse_unk=joining.fuse_unk,
        **build_join(joining, model, letters),
    )
    tables = Tables(scan, split_tables, model_tables, letters.count, possible & _WATCHABLE)
    host_rules = list(forms.host_rules)
    if stripping_flag == t.HOST_RULE:
        host_rules.append("added tokens that strip whitespace")
    if (added.entries & t.SEQUENTIAL).any():
        host_rules.append("overlapping added tokens")
    if (byte_entries & t.SEQUENTIAL).any():
        host_rules.append("merges across dropped characters")
    return Compiled(tables, tuple(dict.fromkeys(host_rules)), TextRules(definition, normalized), letters)


def _forms(definition: Definition, normalized: dict[str, AddedToken], splits: list[SplitCharacters]) -> Forms:
    literals = [split.literal for split in definition.pre_tokenizer.splits if isinstance(split, SplitText)]
    mentioned = CharacterSet("".join(set("".join([*definition.model.vocab, *normalized, *literals]))))
    sets = [mentioned, *(split.characters for split in splits)]
    if any(token.single_word for token in definition.added_tokens):
        sets.append(WORD)
    if any(
        isinstance(step, ReplaceSet) and step.characters.named == "nonspacing_mark"
        for step in definition.normalizer
    ):
        _require_no_reordering(definition, mentioned)
    raw = [token.content for token in definition.added_tokens if not token.normalized]
    return Forms(definition.normalizer, sets, {end for token in raw for end in (token[0], token[-1])})


def _require_no_reordering(definition: Definition, mentioned: CharacterSet) -> None:
    """BertNormalizer sorts a few spacing marks that it then keeps, so tokens must not tell them apart."""
    points = points_of(mentioned.listed)
    reordered = unicode.members(CharacterSet(named="reordered"), points)
    kept = ~unicode.members(CharacterSet(named="nonspacing_mark"), points)
    if definition.pre_tokenizer.byte_level or (reordered & kept).any():
        raise unsupported("BertNormalizer's strip_accents with tokens that can hold spacing combining marks")


def _letters(
    definition: Definition,
    joining: Joining,
    forms: Forms,
    traits: Int64s,
    splits: list[SplitCharacters],
    frames: Frames | None,
) -> Letters | Characters:
    """Characters if each one's ids do not depend on its neighbours, else letters for a join."""
    model, pre_tokenizer = definition.model, definition.pre_tokenizer
    characters = Characters(joining.singles, model.unk_id)
    # What the host's rules produce is not in `forms`, so ask about every kind of character.
    every_trait = split_traits(forms.starts, splits)
    isolated = not pre_tokenizer.byte_level and bool((every_trait & ALONE == ALONE).all())
    spaces = forms.starts[unicode.members(SPACE, forms.starts) & (every_trait & t.SEPARATOR == 0)]
    if pre_tokenizer.byte_level and len(spaces):
        spaces = BYTE_NAMES[[*range(9, 14), 32, *range(128, 256)]]
    strips = (forms.strip.left or forms.strip.right) and bool((characters.symbols(spaces) >= 0).any())
    per_character = (joining.ignores_neighbours or isolated) and not frames and not strips
    if pre_tokenizer.prefix_space and not (per_character and characters.symbols(BYTE_NAMES[32:33])[0] < 0):
        raise unsupported("ByteLevel with add_prefix_space, where the space changes the ids,")
    if per_character:
        return characters
    if pre_tokenizer.byte_level:
        if pre_tokenizer.splits or (pre_tokenizer.byte_level_regex and not joining.ignores_neighbours):
            raise unsupported("ByteLevel's regular-expression splitting before a model that joins characters")
        if forms.strip.left or forms.strip.right:
            wide_spaces = unicode.members(SPACE, forms.points) & (forms.points >= 128)
            forms.send_to_host(forms.count(wide_spaces) > 0, "Strip before ByteLevel")
    if frames and (forms.strip.left or forms.strip.right):
        # The kernels leave a separator for stripped whitespace, and it would count towards a frame.
        has_space = forms.count(unicode.members(SPACE, forms.points)) > 0
        forms.send_to_host(has_space, "Strip before fixed-length pieces")
    if frames and frames.stride < frames.size and joining.algorithm == t.BPE and model.unk_id is None:
        raise unsupported("overlapping pieces before BPE merges that drop unknown characters")
    every_kind = BYTE_NAMES if pre_tokenizer.byte_level else forms.starts
    undropped = "".join(joining.singles) if model.unk_id is None else None
    return Letters(
        [*joining.tokens, *joining.second], splits, every_kind, undropped, pre_tokenizer.byte_level
    )


def _stripping_flag(
    tokens: list[AddedToken],
    entries: Entries,
    letters: Letters | Characters,
    forms: Forms,
    frames: Frames | None,
) -> int:
    """Whitespace beside a token that strips it changes only offsets, unless whitespace can give ids."""
    if not any(token.lstrip or token.rstrip for token in tokens):
        return 0
    spaces = entries.of_ranges[entries.range_kinds & t.SPACE_CHARACTER != 0]
    symbols = spaces[spaces & t.SILENT == 0] & t.SYMBOL
    only_separate = (letters.traits[np.minimum(symbols, letters.count)] & t.SEPARATOR != 0).all()
    harmless = (
        (not len(symbols) or (only_separate and not frames))
        and not unicode.members(SPACE, forms.run_bytes).any()
        and not any(unicode.contains(SPACE, token.content[0]) for token in tokens)
    )
    return t.HOST_OFFSETS if harmless else t.HOST_RULE


def _direct_ids(
    byte_entries: Int64s,
    joining: Joining,
    letters: Letters | Characters,
    unk_id: int | None,
    frames: Frames | None,
) -> Int32s:
    simple = byte_entries & (t.CONTEXT | t.SILENT | t.HOST_RULE | t.SEQUENTIAL) == 0
    symbols = np.where(simple, byte_entries & t.SYMBOL, -1)
    if isinstance(letters, Characters):
        return symbols.astype(np.int32)
    ids = np.full(letters.count + 1, -1, np.int32)
    if not frames:
        usable = letters.traits & (t.SEPARATOR | t.STRIPPABLE | t.DROPPED) == 0
        candidates = {letter for letter, number in letters.numbers.items() if usable[number]}
        singles = joining.singles
        for letter in lone_letters(joining, candidates):
            ids[letters.numbers[letter]] = singles.get(letter, -1 if unk_id is None else unk_id)
    return ids[symbols]
