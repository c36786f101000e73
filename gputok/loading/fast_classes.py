"""The transformers classes that run on `tokenizers`, as the documents that they build."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from gputok.loading.config import Config
from gputok.loading.documents import (
    Json,
    added_token,
    added_tokens,
    bpe_model,
    byte_level,
    new_document,
    numbered,
    roberta_template,
    template,
    vocabulary,
    with_added_tokens,
    word_piece_decoder,
    word_piece_model,
)
from gputok.loading.files import read_json, read_text, source_of
from gputok.loading.presets import ESM_START
from gputok.loading.source import Source

# `str.rstrip` would also take U+001C to U+001F, which the reader of `tokenizers` keeps.
_WHITESPACE = "".join(chr(code) for code in range(0x3001) if chr(code).isspace() and not 0x1C <= code <= 0x1F)


@dataclass(frozen=True)
class Folder:
    name: str
    path: Path
    config: Config
    # The content of its tokenizer.json, if it has one.
    document: Json | None

    def file(self, name: str) -> Path:
        if not (self.path / name).exists():
            raise FileNotFoundError(f"{self.name} has no {name}, which its tokenizer class needs")
        return self.path / name


def plain_tokenizer(folder: Folder) -> Source:
    """`PreTrainedTokenizerFast`: the tokenizer.json as it stands, and the tokens that the config declares."""
    if folder.document is None:
        raise FileNotFoundError(f"{folder.name} has no tokenizer.json, which its tokenizer class needs")
    config = folder.config
    if pad_token := (folder.document.get("padding") or {}).get("pad_token"):
        config = config.with_defaults(pad_token=str(pad_token))
    return _source(folder, _with_declared_tokens(folder.document, config), config)


def bert_tokenizer(folder: Folder) -> Source:
    """Only the vocabulary of a tokenizer.json is used: the class builds its own pipeline around it."""
    config = folder.config.with_defaults(
        unk_token="[UNK]", sep_token="[SEP]", pad_token="[PAD]", cls_token="[CLS]", mask_token="[MASK]"
    )
    if folder.document is None:
        vocab = numbered(line.rstrip(_WHITESPACE) for line in _lines(folder.file("vocab.txt")))
    else:
        vocab = folder.document["model"]["vocab"]
    accents_stated = config.options.get("strip_accents") is not None
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.flag("tokenize_chinese_chars", True),
        "strip_accents": config.flag("strip_accents", False) if accents_stated else None,
        "lowercase": config.flag("do_lower_case", True),
    }
    document = new_document(
        word_piece_model(vocab, config.required("unk_token")),
        normalizer=normalizer,
        pre_tokenizer={"type": "BertPreTokenizer"},
        decoder=word_piece_decoder(),
    )
    document = _with_declared_tokens(document, config)
    ends = template(vocabulary(document), [config.required("cls_token")], [config.required("sep_token")])
    source = _source(folder, document | {"post_processor": ends}, config)
    return replace(source, model_input_names=("input_ids", "token_type_ids", "attention_mask"))


def distilbert_tokenizer(folder: Folder) -> Source:
    return replace(bert_tokenizer(folder), model_input_names=("input_ids", "attention_mask"))


def gpt2_tokenizer(folder: Folder) -> Source:
    end = "<|endoftext|>"
    config = folder.config.with_defaults(unk_token=end, bos_token=end, eos_token=end)
    document = _byte_level_bpe(folder, config)
    if folder.document is not None:
        ends = folder.document.get("post_processor")
    else:
        before, after = (
            [config.roles[role]] if config.options.get(f"add_{role}") and role in config.roles else []
            for role in ("bos_token", "eos_token")
        )
        ends = template(vocabulary(document), before, after, before_second=before)
    return _source(folder, document | {"post_processor": ends}, config)


def roberta_tokenizer(folder: Folder) -> Source:
    config = folder.config.with_defaults(bos_token="<s>", cls_token="<s>", eos_token="</s>", sep_token="</s>")
    config = config.with_defaults(unk_token="<unk>", pad_token="<pad>", mask_token="<mask>")
    document = _byte_level_bpe(folder, config)
    ends = roberta_template(
        vocabulary(document),
        config.required("cls_token"),
        config.required("sep_token"),
        trim_offsets=config.flag("trim_offsets", True),
        add_prefix_space=config.flag("add_prefix_space", False),
    )
    return _source(folder, document | {"post_processor": ends}, config)


def esmc_tokenizer(folder: Folder) -> Source:
    """The class has a fixed vocabulary, and adds nothing around the second text of a pair."""
    config = folder.config.with_defaults(unk_token="<unk>", cls_token="<cls>", pad_token="<pad>")
    config = config.with_defaults(mask_token="<mask>", eos_token="<eos>", chain_break_token="|")
    cls, eos = config.required("cls_token"), config.required("eos_token")
    if "bos_token" not in config.roles:
        config = replace(config, named=config.named | {"bos_token": config.named["cls_token"]})
    if "extra_special_tokens" not in config.options:
        # The class passes its own default on, which hides the older name in special_tokens_map.json.
        config = replace(config, extra=[])
    vocab = numbered([*ESM_START, ".", "-", "|", "<mask>"])
    document = _with_declared_tokens(new_document(bpe_model(vocab, config.required("unk_token"))), config)
    ends = template(vocabulary(document), [cls], [eos]) | {"pair": template(vocab, [], [])["pair"]}
    return _source(folder, document | {"post_processor": ends}, config)


def _byte_level_bpe(folder: Folder, config: Config) -> Json:
    if folder.document is None:
        vocab = read_json(folder.file("vocab.json"))
        merges = [line for line in _lines(folder.file("merges.txt")) if not line.startswith("#version")]
    else:
        vocab, merges = folder.document["model"]["vocab"], folder.document["model"].get("merges") or []
    document = new_document(
        bpe_model(vocab, None, merges),
        pre_tokenizer=byte_level(add_prefix_space=config.flag("add_prefix_space", False)),
        decoder=byte_level(add_prefix_space=True),
    )
    return _with_declared_tokens(document, config)


def _lines(file: Path) -> list[str]:
    lines = [line.removesuffix("\r") for line in read_text(file).removesuffix("\n").split("\n")]
    if len(lines) == 1 and "\r" in lines[0]:
        raise ValueError(f"{file} ends its lines with CR alone: save it with LF or CRLF")
    return lines


def _with_declared_tokens(document: Json, config: Config) -> Json:
    """Numbered tokens come first and replace the file's flags. Their numbers only give the order."""
    listed = [token for _, token in sorted(config.added.items())]
    present = {token["content"] for token in added_tokens(document) + listed}
    missing = [token for token in config.named_tokens + config.extra if token["content"] not in present]
    named = {token["content"] for token in config.named_tokens}
    tokens = [token | {"special": True} if token["content"] in named else token for token in listed + missing]
    # A repeat of the same declaration is skipped, so it does not undo other flags declared in between.
    distinct: dict[object, Json] = {tuple(token.items()): token for token in tokens}
    return with_added_tokens(document, [added_token(**token) for token in distinct.values()])


def _source(folder: Folder, document: Json, config: Config) -> Source:
    stored = source_of(folder.name, folder.document or document)
    return replace(stored, document=document, roles=config.roles, declared_special=config.special_contents)
