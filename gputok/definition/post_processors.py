"""The "post_processor" of a tokenizer file."""

from __future__ import annotations

from dataclasses import replace

from gputok.definition.fields import Node, checked_id, field, unsupported
from gputok.definition.schema import checked_steps
from gputok.definition.types import PostProcessor, Template

_LONGEST_TEMPLATE = 64


def parse_post_processor(component: object) -> PostProcessor:
    result = PostProcessor()
    templated = False
    for node in checked_steps(component, "post_processor"):
        if node["type"] != "ByteLevel":
            if templated:
                raise unsupported("a post-processor Sequence with two templates")
            single, pair = _templates(node)
            result, templated = replace(result, single=single, pair=pair), True
        if node["type"] in ("ByteLevel", "RobertaProcessing") and node["trim_offsets"]:
            if result.trim_offsets:
                raise unsupported("a post-processor Sequence that trims offsets twice")
            result = replace(result, trim_offsets=True, keeps_prefix_space=node["add_prefix_space"])
    return result


def _templates(node: Node) -> tuple[Template, Template | None]:
    if node["type"] == "TemplateProcessing":
        return _template(node, "single"), _template(node, "pair") if node["pair"] else None
    if node["type"] not in ("BertProcessing", "RobertaProcessing"):
        raise unsupported(f"the post-processor {node['type']!a:.60}")
    cls, sep = ((_named_id(node, role), 0) for role in ("cls", "sep"))
    single = Template((cls,), (), (sep,))
    if node["type"] == "RobertaProcessing":
        return single, Template((cls,), (sep, sep), (sep,), text_types=(0, 0))
    return single, Template((cls,), (sep,), ((sep[0], 1),))


def _named_id(node: Node, role: str) -> int:
    return checked_id(node[role][1], f'the id of "{role}" in {node["type"]}')


def _template(node: Node, name: str) -> Template:
    runs: list[list[tuple[int, int]]] = [[]]
    texts: list[str] = []
    types: list[int] = []
    for piece in node[name]:
        ((kind, entry),) = piece.items()
        label, type_id = field(entry, "id", str), checked_id(entry["type_id"], "a template's type id")
        if kind == "Sequence":
            texts.append(label)
            types.append(type_id)
            runs.append([])
            continue
        token = node["special_tokens"].get(label)
        if token is None:
            raise ValueError(f"the template names {label!a:.60}, which its special_tokens lack")
        runs[-1] += [(checked_id(number, f"the id of {label!a:.60}"), type_id) for number in token["ids"]]
        if sum(map(len, runs)) > _LONGEST_TEMPLATE:
            raise unsupported(f"a template of more than {_LONGEST_TEMPLATE} tokens")
    if sorted(texts) != (["A"] if name == "single" else ["A", "B"]):
        raise unsupported(f"a {name} TemplateProcessing that does not hold each text exactly once")
    between = tuple(runs[1]) if name == "pair" else ()
    return Template(tuple(runs[0]), between, tuple(runs[-1]), (types[0], types[-1]), texts[0] == "B")
