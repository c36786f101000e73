"""`T5Tokenizer`, `AlbertTokenizer` and `XLNetTokenizer`: Unigram over SentencePiece's words, as in ProtTrans.

Each takes only the pieces and the character map from its files, and builds its own pipeline around them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gputok.definition.models.unigram import EXACT_SCORES
from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.classes.fast import fast_source, with_declared_tokens
from gputok.loading.documents.building import (
    Json,
    new_document,
    replace_text,
    sequence,
    steps_of,
    template,
    template_of,
    vocabulary,
)
from gputok.loading.files.config import Config
from gputok.loading.files.folder import Folder
from gputok.loading.files.sentencepiece import SentencePieceModel, read_sentencepiece
from gputok.loading.source import Source

_QUOTES = [replace_text("``", '"'), replace_text("''", '"')]
_NO_ACCENTS: list[Json] = [{"type": "NFKD"}, {"type": "StripAccents"}]
_LOWERCASE: list[Json] = [{"type": "Lowercase"}]


def t5_tokenizer(folder: Folder) -> Source:
    config = folder.config.with_defaults(eos_token="</s>", unk_token="<unk>", pad_token="<pad>")
    count = config.options.get("extra_ids", 100)
    if type(count) is not int or not 0 <= count <= 100_000:
        raise ValueError(f"extra_ids in the config of {folder.name} must be from 0 to 100,000, not {count!r}")
    sentinels = [f"<extra_id_{number}>" for number in range(count)]
    model = _model(folder)
    if folder.document is None:
        model = model._replace(pieces=model.pieces + [[token, 0.0] for token in reversed(sentinels)])
    extra = _extra_tokens(folder, model)
    if not any("<extra_id_" in token for token in extra):
        extra += sentinels
    config = _with_extra(config, extra)
    document = _document(model._replace(unk_id=2), [], config)
    # The class names this token itself, and gives it the id of whichever one has the role.
    end = {"</s>": vocabulary(document)[config.required("eos_token")]}
    single = [("$A", 0), ("</s>", 0)]
    ends = template_of(end, single, [*single, ("$B", 0), ("</s>", 0)])
    return fast_source(folder, document | {"post_processor": ends}, config)


def albert_tokenizer(folder: Folder) -> Source:
    config = folder.config.with_defaults(bos_token="[CLS]", cls_token="[CLS]", eos_token="[SEP]")
    config = config.with_defaults(
        sep_token="[SEP]", unk_token="<unk>", pad_token="<pad>", mask_token="[MASK]"
    )
    model = _model(folder)
    config = _with_extra(config, _extra_tokens(folder, model))
    steps = _QUOTES + _NO_ACCENTS * (not config.flag("keep_accents", False))
    steps += _LOWERCASE * config.flag("do_lower_case", True)
    document = _document(model._replace(unk_id=1), steps, config, config.flag("add_prefix_space", True))
    vocab = vocabulary(document)
    ids = {"[CLS]": vocab[config.required("cls_token")], "[SEP]": vocab[config.required("sep_token")]}
    return fast_source(folder, document | {"post_processor": template(ids, ["[CLS]"], ["[SEP]"])}, config)


def xlnet_tokenizer(folder: Folder) -> Source:
    config = folder.config.with_defaults(
        bos_token="<s>", eos_token="</s>", unk_token="<unk>", sep_token="<sep>"
    )
    config = config.with_defaults(pad_token="<pad>", cls_token="<cls>", mask_token="<mask>")
    mask = config.named["mask_token"]
    if mask and "lstrip" not in mask:
        config = replace(
            config, named=config.named | {"mask_token": mask | {"lstrip": True, "normalized": True}}
        )
    model = _model(folder)
    config = _with_extra(config, _extra_tokens(folder, model, default=("<eop>", "<eod>")))
    if folder.document is not None:
        model = model._replace(unk_id=config.options.get("unk_id", 0))
    document = _document(
        model, _QUOTES + _NO_ACCENTS + _LOWERCASE * config.flag("do_lower_case", False), config
    )
    sep, cls = config.required("sep_token"), config.required("cls_token")
    first = [("$A", 0), (sep, 0)]
    ends = template_of(vocabulary(document), [*first, (cls, 2)], [*first, ("$B", 1), (sep, 1), (cls, 2)])
    return replace(fast_source(folder, document | {"post_processor": ends}, config), padding_side="left")


def has_pieces_of_t5(folder: Folder) -> bool:
    """Whether its spiece.model starts with the three pieces whose ids the class takes for granted."""
    file = folder.path / "spiece.model"
    pieces = read_sentencepiece(file).pieces if file.exists() else []
    return [text for text, _ in pieces[:3]] == ["<pad>", "</s>", "<unk>"]


def _model(folder: Folder) -> SentencePieceModel:
    if folder.document is None:
        model = read_sentencepiece(folder.file("spiece.model"))
        if model.is_bpe:
            # transformers 5 takes the ranks of its merges for Unigram's scores, which gives other ids.
            raise UnsupportedTokenizerError(
                f"the spiece.model of {folder.name} was trained as BPE, and gputok reads such a file only as "
                "Unigram. If the model also has a tokenizer.json, pass that to from_file"
            )
        return model
    pieces = folder.document["model"]["vocab"]
    if not isinstance(pieces, list):
        kind = folder.model_config.get("model_type")
        reason = f", as the model type {kind!r} does" if kind else ""
        raise unknown_class(folder, f"a class for Unigram{reason}, but its tokenizer.json has another model")
    maps = (step.get("precompiled_charsmap") for step in steps_of(folder.document, "normalizer"))
    return SentencePieceModel(pieces, [], 0, next(filter(None, maps), ""))


def _extra_tokens(folder: Folder, model: SentencePieceModel, default: Sequence[str] = ()) -> list[str]:
    """The control pieces of a spiece.model take the place of those in special_tokens_map.json."""
    if folder.document is None:
        return list(model.control_pieces)
    declared = "additional_special_tokens" in folder.config.options
    return [token["content"] for token in folder.config.extra] if declared else list(default)


def _with_extra(config: Config, tokens: list[str]) -> Config:
    """The class's own extra special tokens count only where tokenizer_config.json lists none."""
    if "extra_special_tokens" in config.options:
        return config
    return replace(config, extra=[{"content": token, "special": True} for token in tokens])


def _document(model: SentencePieceModel, steps: list[Json], config: Config, marks_first: bool = True) -> Json:
    if model.character_map:
        steps = [*steps, {"type": "Precompiled", "precompiled_charsmap": model.character_map}]
    scheme = "always" if marks_first else "never"
    metaspace = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": True}
    unigram = {"type": "Unigram", "unk_id": model.unk_id, "vocab": model.pieces, "byte_fallback": False}
    document = new_document(
        unigram | {EXACT_SCORES: True},
        normalizer=sequence("normalizer", steps),
        pre_tokenizer=sequence("pre_tokenizer", [{"type": "WhitespaceSplit"}, metaspace]),
        decoder=metaspace,
    )
    return with_declared_tokens(document, config)


T5 = TokenizerClass(("T5Tokenizer", "MT5Tokenizer"), t5_tokenizer, model_types=("t5", "mt5"))
ALBERT = TokenizerClass(("AlbertTokenizer",), albert_tokenizer, model_types=("albert",))
XLNET = TokenizerClass(("XLNetTokenizer",), xlnet_tokenizer, model_types=("xlnet",))
