"""A damaged tokenizer file or folder loads, or raises ValueError. What loads can encode and decode."""

import json
import random
import warnings

from fuzz import documents
from fuzz.choices import Choices, folder_holding

import gputok
from gputok.tokenizer import compiled_of

LONGEST_INPUT = 4096
TEXTS = ["ACGTNNNNacgt CGé<+>AA\n[MASK]", "", "A" * 70]
CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "pad_token": "[PAD]",
    "mask_token": {"content": "[MASK]", "lstrip": True},
    "additional_special_tokens": ["<extra>"],
    "added_tokens_decoder": {"3": {"content": "[PAD]", "special": True}},
    "model_max_length": 512,
    "padding_side": "left",
    "do_lower_case": True,
    "add_prefix_space": False,
    "clean_up_tokenization_spaces": True,
}
CLASSES = ["PreTrained", "Bert", "GPT2", "Roberta", "Esm", "Esmc", "HyenaDNA", "Caduceus", "Byte", "gLM2"]
KEYS = [
    *CONFIG,
    *("type", "dropout", "byte_fallback", "end_of_word_suffix", "unk_id", "String", "Regex", "", "\ud800"),
    *("padding", "truncation", "direction", "pad_id", "pad_token", "pad_type_id", "max_length", "gputok"),
    *("auto_map", "extra_special_tokens", "unk_token", "eos_token", "add_bos_token", "characters"),
]
VALUES = [
    *(None, True, False, 0, 1, -1, 1.5, float("nan"), float("inf"), 2**22, 2**31, 2**64, 10**30, [], {}),
    *("", " ", "A", "[UNK]", "\ud800", "\0", "A" * 257, "Left", "Sequence", "BPE", "Unigram", [[]], [None]),
    *("[A-", "[z-A]", "A{0,}", "(A+)+", {"type": "Sequence"}, {"content": ""}, ["A", "C"], "A C"),
    *documents.NORMALIZERS[:8],
    *documents.SPLITS[:12],
    *documents.POST_PROCESSORS,
]


def seeds():
    rng = random.Random(0)
    files = [json.dumps(documents.chosen_document(Choices(rng.randbytes(60)))) for _ in range(8)]
    return [*(b"\0" + file.encode() for file in files), *(rng.randbytes(150) for _ in range(60))]


def _damage(root, choices):
    """Replaces, removes or adds one value, somewhere below the root."""
    parent, key = root, choices.pick(list(root))
    while isinstance(parent[key], dict | list) and parent[key] and choices.below(5):
        parent = parent[key]
        key = choices.pick(list(parent) if isinstance(parent, dict) else range(len(parent)))
    action = choices.below(6)
    value = choices.take(choices.below(12)).decode(errors="replace") if action == 3 else choices.pick(VALUES)
    if action == 4 and len(parent) > 1:
        del parent[key]
    else:
        parent[choices.pick(KEYS) if action == 5 and isinstance(parent, dict) else key] = _copy(value)


def _copy(value):
    return json.loads(json.dumps(value))


def _files(choices):
    kind = choices.pick(["raw", "file", "file", "folder"])
    if kind == "raw":
        return {"tokenizer.json": choices.rest()}
    contents = {"tokenizer.json": _copy(documents.chosen_document(choices))}
    vocabulary = "\n".join(dict(contents["tokenizer.json"]["model"]["vocab"])).encode()
    if kind == "folder":
        name = choices.pick(CLASSES) + "Tokenizer"
        contents["tokenizer_config.json"] = _copy(CONFIG) | {"tokenizer_class": name}
        if choices.flag():
            del contents["tokenizer_config.json"]["added_tokens_decoder"]
            contents["special_tokens_map.json"] = {"cls_token": "[CLS]", "eos_token": {"content": "[SEP]"}}
            contents["added_tokens.json"] = {"<new>": 99}
            contents["config.json"] = {"model_type": "esm"}
    for _ in range(1 + choices.below(3)):
        _damage(choices.pick(list(contents.values())), choices)
    files = {name: json.dumps(content).encode() for name, content in contents.items()}
    return files | {"vocab.txt": vocabulary} if kind == "folder" else files


def check(data):
    files = _files(Choices(data))
    folder = folder_holding(files)
    try:
        tok = gputok.Tokenizer.from_pretrained(folder if len(files) > 1 else folder / "tokenizer.json")
    except ValueError as error:
        # Its subclasses, such as UnicodeError, come from a check that is missing.
        if type(error) not in (ValueError, gputok.UnsupportedTokenizerError):
            raise
        return False
    with warnings.catch_warnings(action="ignore"):
        cuts = (tok.model_max_length or 0) > 64
        rows = tok(TEXTS, padding=False, truncation=cuts, return_offsets_mapping=True).input_ids
    if compiled_of(tok).definition.decoder[0].kind != "Refused":
        assert len(tok.batch_decode(rows)) == len(TEXTS)
    return True
