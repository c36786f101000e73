"""The "decoder" of a tokenizer file."""

from __future__ import annotations

from gputok.definition.fields import Node, field
from gputok.definition.schema import checked_steps
from gputok.definition.types import Decoder

_MOST_STEPS = 16


def parse_decoder(component: object) -> tuple[Decoder, ...]:
    """Never raises: a decoder has no part in the ids, so its faults wait until something is decoded."""
    if component is None:
        return (Decoder("Spaces"),)
    try:
        steps = tuple(map(_step, checked_steps(component, "decoder")))
    except ValueError as error:
        return (Decoder("Refused", str(error)),)
    if len(steps) > _MOST_STEPS:
        return (Decoder("Refused", f"the decoder has more than {_MOST_STEPS} steps"),)
    # An empty Sequence joins the tokens with nothing between them.
    return steps or (Decoder("Fuse"),)


def _step(node: Node) -> Decoder:
    match node["type"]:
        case "Fuse" | "ByteLevel" | "ByteFallback":
            return Decoder(node["type"])
        case "BPEDecoder":
            return Decoder("BPEDecoder", field(node, "suffix", str))
        case "WordPiece":
            return Decoder("WordPiece", field(node, "prefix", str), cleanup=node["cleanup"])
        case "Metaspace":
            strips = node.get("prepend_scheme") != "never"
            return Decoder("Metaspace", field(node, "replacement", str), cleanup=strips)
        case "Strip":
            return Decoder("Strip", field(node, "content", str), counts=(node["start"], node["stop"]))
        case "Replace" if node["pattern"].get("String"):
            literal = field(node["pattern"], "String", str)
            return Decoder("Replace", literal, content=field(node, "content", str))
        case "Replace":
            raise ValueError("gputok has no decoder Replace for a regular expression")
    raise ValueError(f"gputok has no decoder {node['type']!a:.60}")
