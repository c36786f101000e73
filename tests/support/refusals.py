"""Which random definitions gputok may refuse: the "Refused" rows of docs/tokenizers.md that they can reach.

The rules read the tokenizer.json document and ask `tokenizers`, never gputok, so a needless refusal fails.
When `strategies.py` learns to draw something that is refused, add its rule here. When gputok learns to run
something, delete its rule.
"""

from support.kit import reference_of

# (words of the refusal's message, a function that says whether a document deserves it)
RULES = []


def refused_with(words):
    def register(applies):
        RULES.append((words, applies))
        return applies

    return register


def is_justified(document, error):
    return any(words in str(error) and applies(document) for words, applies in RULES)


def steps(component, kind=None):
    """The steps of a normalizer or a pre-tokenizer, out of their Sequences: all, or those of one `kind`."""
    if component is None:
        return []
    if component["type"] != "Sequence":
        return [component] if kind in (None, component["type"]) else []
    inner = component.get("normalizers", []) + component.get("pretokenizers", [])
    return [step for part in inner for step in steps(part, kind)]


def normalized_added_tokens(document):
    normalizer = reference_of(document).normalizer
    contents = [token["content"] for token in document["added_tokens"] if token["normalized"]]
    return [normalizer.normalize_str(content) for content in contents] if normalizer else contents


@refused_with("spacing combining marks")
def bert_strips_accents_before_byte_level(document):
    """Byte-level tokens can spell any character, and so the marks that stripping reorders."""
    strips = any(
        step["lowercase"] if step["strip_accents"] is None else step["strip_accents"]
        for step in steps(document["normalizer"], "BertNormalizer")
    )
    return strips and steps(document["pre_tokenizer"], "ByteLevel")


@refused_with("normalizes to nothing")
def an_added_token_normalizes_to_nothing(document):
    return "" in normalized_added_tokens(document)


@refused_with("normalize to the same text")
def two_added_tokens_normalize_alike(document):
    forms = normalized_added_tokens(document)
    return len(set(forms)) < len(forms)


@refused_with("two added tokens that share one id")
def two_added_tokens_share_an_id(document):
    core = reference_of(document)
    contents = {token["content"] for token in document["added_tokens"]}
    return len(set(map(core.token_to_id, contents))) < len(contents)


@refused_with("backend='torch' covers only")
def strip_makes_whitespace_depend_on_its_place(document):
    """The torch back end is given only vocabularies of characters, so nothing else may make it refuse."""
    return any(step["strip_left"] or step["strip_right"] for step in steps(document["normalizer"], "Strip"))
