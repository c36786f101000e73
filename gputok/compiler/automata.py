"""A split on a regular expression as two automata, which give a backtracking matcher's result in linear time.

The expression becomes a graph of *steps*, which each take a character, and of forks and looks between them.
A backtracking matcher tries the options of a fork in order, and keeps the first that leads to a match.

1. The *backward* automaton reads a word from its end. Its state at a letter is the set of *live* steps: those
   that take this letter and from which a match can then be completed.
2. The *forward* automaton reads those states from the start. At each fork it takes the first option that
   leads to a live step, so it never has to go back. Its state is just one place in the graph.

The forward automaton also knows the split's behavior, so all that it says of a letter is whether a word
starts there and whether it is removed. kernels/tables.py has the layout.
"""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputok.compiler import unicode
from gputok.compiler.unicode import Bools
from gputok.definition.fields import unsupported
from gputok.definition.types import (
    Alternation,
    CharacterSet,
    Concatenation,
    Expression,
    Look,
    Repeat,
    SplitPattern,
)
from gputok.errors import UnsupportedTokenizerError
from gputok.kernels import tables as t
from gputok.kernels.tables import Int32s, Int64s

MOST_STATES = 4096
# States times the nodes of the graph. Building takes time in proportion, about a second for this many.
MOST_CELLS = 2**22
_MOST_SETS = 1024
_MATCHED, _FAILED = 0, -1  # The first is the node at which a match is complete.
# What the letter before belongs to.
_NOTHING, _GAP, _MATCH = range(3)


class CharacterClasses:
    """Characters that no set of some patterns tells apart share a class. They count from FIRST_CLASS."""

    def __init__(self, splits: list[SplitPattern]) -> None:
        self.sets = list(dict.fromkeys(found for split in splits for found in sets_in(split.expression)))
        if len(self.sets) > _MOST_SETS:
            raise unsupported(f"patterns with more than {_MOST_SETS:,} different characters or sets of them")
        edges = {0, *(edge for members in self.sets for edge in unicode.edges(members).tolist())}
        self._starts = np.array(sorted(edges - {unicode.CODE_SPACE}), np.int64)
        inside = np.zeros((len(self._starts), len(self.sets)), bool)
        for column, members in enumerate(self.sets):
            inside[:, column] = unicode.members(members, self._starts)
        numbers: dict[bytes, int] = {}
        self._classes = np.array(
            [numbers.setdefault(row.tobytes(), len(numbers)) for row in inside], np.int64
        )
        if t.FIRST_CLASS + len(numbers) > t.BYTE_CLASSES:
            raise unsupported(
                f"patterns that tell over {t.BYTE_CLASSES - t.FIRST_CLASS} kinds of characters apart"
            )
        self.count = len(numbers)
        self._inside = np.zeros((self.count, len(self.sets)), bool)
        self._inside[self._classes] = inside
        self._columns = {members: column for column, members in enumerate(self.sets)}

    def of_points(self, points: Int64s) -> Int64s:
        return t.FIRST_CLASS + self._classes[np.searchsorted(self._starts, points, "right") - 1]

    def of_every_point(self) -> t.UInt8s:
        sizes = np.diff(self._starts, append=unicode.CODE_SPACE)
        return np.repeat((t.FIRST_CLASS + self._classes).astype(np.uint8), sizes)

    def members(self, sets: list[CharacterSet]) -> Bools:
        """[count, len(sets)]"""
        return self._inside[:, [self._columns[members] for members in sets]]


def sets_in(expression: Expression) -> Iterator[CharacterSet]:
    match expression:
        case CharacterSet():
            yield expression
        case Concatenation(parts) | Alternation(parts):
            for part in parts:
                yield from sets_in(part)
        case Repeat(body) | Look(body):
            yield from sets_in(body)


class Automata(NamedTuple):
    backward: Int32s  # [classes, backward states]
    forward: Int32s  # [backward states, forward states]

    @property
    def removable(self) -> Bools:
        """For each class, whether one of its characters can be removed."""
        removes: Bools = (self.forward & t.REMOVES != 0).any(axis=1)[self.backward].any(axis=1)
        return removes

    def effects_on(self, classes: list[int]) -> set[int]:
        """The flags that letters can get in a word of only these classes, but for a cut before its first."""
        rows = _reachable(self.backward[classes])
        table = self.forward[rows]
        later = table[:, _reachable(table >> t.STATE_SHIFT)] & (t.CUTS | t.REMOVES)
        return {*later.ravel().tolist(), *[t.REMOVES] * bool((table[:, 0] & t.REMOVES).any())}


def _reachable(table: Int32s) -> list[int]:
    """The states after one or more of these rows, from state 0."""
    found: set[int] = set()
    new = {0}
    while new := set(table[:, list(new)].ravel().tolist()) - found:
        found |= new
    return sorted(found)


def build_automata(split: SplitPattern, classes: CharacterClasses, byte_level: bool) -> Automata:
    """With `byte_level`, the later bytes of a character pass through both automata without a trace."""
    graph = _Graph(split)
    backward = _Backward(graph, classes, byte_level)
    return Automata(backward.table, _forward_table(graph, backward, split))


class _Step(NamedTuple):
    characters: CharacterSet
    then: int


class _Fork(NamedTuple):
    options: tuple[int, ...]


class _Ahead(NamedTuple):
    body: int
    negated: bool
    then: int


class _Behind(NamedTuple):
    column: int  # of `_Graph.behind_sets`
    negated: bool
    then: int


_Node = _Step | _Fork | _Ahead | _Behind


class _Graph:
    """Each node says what is left to match. Equal nodes are one, so options share their endings."""

    def __init__(self, split: SplitPattern) -> None:
        self._name, self._visits = split.name, 0
        self.nodes: list[_Node] = [_Fork(())]
        self._numbers: dict[tuple[type, _Node], int] = {}
        self.behind_sets: list[CharacterSet] = []
        self.root = self._add(split.expression, _MATCHED)
        self.steps = np.flatnonzero([isinstance(node, _Step) for node in self.nodes])
        self.step_nodes = [node for node in self.nodes if isinstance(node, _Step)]
        # The parser allows no loop that can go round without a step, so this order exists.
        needs = {number: _needed_by(node) for number, node in enumerate(self.nodes)}
        order = TopologicalSorter(needs).static_order()
        self._between_steps = [(number, self.nodes[number]) for number in order if needs[number]]

    def too_large(self) -> UnsupportedTokenizerError:
        return unsupported(
            f"{self._name}, whose automaton would be too large (over {MOST_STATES:,} states or nodes, "
            f"or over {MOST_CELLS:,} states times nodes),"
        )

    def _new(self, node: _Node) -> int:
        if len(self.nodes) > MOST_STATES:
            raise self.too_large()
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _shared(self, node: _Node) -> int:
        key = (type(node), node)
        if key not in self._numbers:
            self._numbers[key] = self._new(node)
        return self._numbers[key]

    def _add(self, expression: Expression, then: int) -> int:
        """The node that matches the expression and goes on at `then`."""
        # Repeats can multiply the work without adding a node.
        self._visits += 1
        if self._visits > 16 * MOST_STATES:
            raise self.too_large()
        match expression:
            case CharacterSet():
                return self._shared(_Step(expression, then))
            case Concatenation(parts):
                for part in reversed(parts):
                    then = self._add(part, then)
                return then
            case Alternation(options):
                return self._shared(_Fork(tuple(self._add(option, then) for option in options)))
            case Look(CharacterSet() as characters, True, negated):
                if characters not in self.behind_sets:
                    self.behind_sets.append(characters)
                return self._shared(_Behind(self.behind_sets.index(characters), negated, then))
            case Look(body, _, negated):
                return self._shared(_Ahead(self._add(body, _MATCHED), negated, then))
            case Repeat():
                return self._add_repeat(expression, then)

    def _add_repeat(self, repeat: Repeat, then: int) -> int:
        def fork(again: int) -> _Fork:
            return _Fork((then, again) if repeat.lazy else (again, then))

        node, least = then, repeat.least
        if repeat.most is None:
            node = self._new(_Fork(()))
            body = self._add(repeat.body, node)
            self.nodes[node] = fork(body)
            if least:
                node, least = body, least - 1
        else:
            for _ in range(repeat.most - least):
                node = self._shared(fork(self._add(repeat.body, node)))
        for _ in range(least):
            node = self._add(repeat.body, node)
        return node

    def choices(self, live: Bools, behind: tuple[bool, ...]) -> Int32s:
        """For each node, the step that a backtracking matcher would keep from there, _MATCHED or _FAILED.

        `live` marks the steps that are live at the next letter, and `behind` the sets that hold the last.
        """
        initial = np.full(len(self.nodes), _FAILED)
        initial[_MATCHED], initial[self.steps[live]] = _MATCHED, self.steps[live]
        chosen: list[int] = initial.tolist()
        for number, node in self._between_steps:
            if isinstance(node, _Fork):
                for option in node.options:
                    if chosen[option] != _FAILED:
                        chosen[number] = chosen[option]
                        break
            elif isinstance(node, _Ahead | _Behind):
                holds = chosen[node.body] != _FAILED if isinstance(node, _Ahead) else behind[node.column]
                chosen[number] = chosen[node.then] if holds != node.negated else _FAILED
        return np.array(chosen, np.int32)


def _needed_by(node: _Node) -> tuple[int, ...]:
    """The nodes at the same letter whose choices decide this one's."""
    if isinstance(node, _Step):
        return ()
    if isinstance(node, _Fork):
        return node.options
    return (node.body, node.then) if isinstance(node, _Ahead) else (node.then,)


class _BackwardState(NamedTuple):
    live: bytes  # a bool for each step
    context: int  # what look-behinds will make of this letter; -1 past the end of the word
    is_later_byte: bool = False


class _Backward:
    def __init__(self, graph: _Graph, classes: CharacterClasses, byte_level: bool) -> None:
        takes = classes.members([step.characters for step in graph.step_nodes])
        thens = np.array([step.then for step in graph.step_nodes], np.int64)
        # A context says which look-behind sets hold a letter. Context 0 is also that of the word's start.
        numbers = {(False,) * len(graph.behind_sets): 0}
        rows = classes.members(graph.behind_sets).tolist()
        contexts = [numbers.setdefault(tuple(row), len(numbers)) for row in rows]
        self.states = [_BackwardState(bytes(len(thens)), -1)]
        self._numbers = {self.states[0]: 0}
        choices, columns = [], []
        for state in self.states:
            if len(self.states) > min(MOST_STATES, MOST_CELLS // len(graph.nodes) // len(numbers)):
                raise graph.too_large()
            live = np.frombuffer(state.live, bool)
            choices.append(np.stack([graph.choices(live, behind) for behind in numbers]))
            earlier = takes & (choices[-1][:, thens] != _FAILED)[contexts]
            successors = map(_BackwardState, (row.tobytes() for row in earlier), contexts)
            later_byte = self._number(state._replace(is_later_byte=True)) if byte_level else 0
            columns.append([0, later_byte, *map(self._number, successors)])
        self.table = np.array(columns, np.int32).T
        self.choices = np.stack(choices)  # [states, contexts, nodes]

    def _number(self, state: _BackwardState) -> int:
        number = self._numbers.setdefault(state, len(self.states))
        if number == len(self.states):
            self.states.append(state)
        return number


def _forward_table(graph: _Graph, backward: _Backward, split: SplitPattern) -> Int32s:
    """A state is (what the last letter belongs to, its context, the node after it), as one number."""
    shape = (3, *backward.choices.shape[1:])
    thens = np.zeros(len(graph.nodes), np.int64)
    thens[graph.steps] = [step.then for step in graph.step_nodes]
    contexts = np.array([max(state.context, 0) for state in backward.states])
    is_later_byte = np.array([state.is_later_byte for state in backward.states])
    removes = [split.behavior == "Removed" and is_match != split.invert for is_match in (False, True)]
    states, numbers, columns = [0], {0: 0}, []
    for state in states:
        if len(states) > MOST_STATES:
            raise graph.too_large()
        last, context, node = map(int, np.unravel_index(state, shape))
        onward, fresh = backward.choices[:, context, node], backward.choices[:, context, graph.root]
        goes_on = (onward > _MATCHED) & (last == _MATCH)
        step = np.where(goes_on, onward, np.maximum(fresh, _MATCHED))
        in_match = step > _MATCHED
        following = np.ravel_multi_index((np.where(in_match, _MATCH, _GAP), contexts, thens[step]), shape)
        cuts = np.array([_cuts(split, last, found) for found in ("none", "empty", "letters")])
        flags = t.CUTS * (cuts[np.sign(fresh) + 1] & ~goes_on) | t.REMOVES * np.take(removes, in_match)
        following[is_later_byte] = state
        flags[is_later_byte] = t.REMOVES * (last != _NOTHING and removes[last == _MATCH])
        following[0] = flags[0] = 0
        for new in sorted(set(following.tolist()) - numbers.keys()):
            numbers[new] = len(states)
            states.append(new)
        columns.append(np.array([numbers[new] for new in following.tolist()]) << t.STATE_SHIFT | flags)
    return np.array(columns, np.int32).T


def _cuts(split: SplitPattern, last: int, found: str) -> bool:
    """Whether a word starts at a letter that continues no match, given the match that is found there."""
    # The segments that meet there: True for a match. As in the reference, a match that is empty counts
    # unless another has just ended.
    if found == "letters":
        segments = [last == _MATCH, True]
    elif last == _GAP:
        segments = [False, True, False] if found == "empty" else []
    else:
        segments = [True, False]
    joined = {
        "Contiguous": [(False, False), (True, True)],
        "MergedWithPrevious": [(False, True)],
        "MergedWithNext": [(True, False)],
    }.get(split.behavior, [])
    return any(pair not in joined for pair in pairwise(is_match != split.invert for is_match in segments))
