"""`BertTokenizer` and its aliases: DNABERT, ProtBert."""

from __future__ import annotations

from dataclasses import replace

from gputok.loading.classes.base import TokenizerClass
from gputok.loading.classes.fast import fast_source, with_declared_tokens
from gputok.loading.documents.building import (
    model_vocabulary,
    new_document,
    numbered,
    template,
    vocabulary,
    word_piece_decoder,
    word_piece_model,
)
from gputok.loading.files.folder import Folder
from gputok.loading.files.reading import read_lines, read_text
from gputok.loading.source import Source

# `str.rstrip` would also take U+001C to U+001F, which the reader of `tokenizers` keeps.
_WHITESPACE = "".join(chr(code) for code in range(0x3001) if chr(code).isspace() and not 0x1C <= code <= 0x1F)


def bert_tokenizer(folder: Folder) -> Source:
    """Only the vocabulary of a tokenizer.json is used: the class builds its own pipeline around it."""
    config = folder.config.with_defaults(
        unk_token="[UNK]", sep_token="[SEP]", pad_token="[PAD]", cls_token="[CLS]", mask_token="[MASK]"
    )
    if folder.document is None:
        vocab = numbered(line.rstrip(_WHITESPACE) for line in read_lines(folder.file("vocab.txt")))
    else:
        vocab = model_vocabulary(folder.document)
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
    document = with_declared_tokens(document, config)
    ends = template(vocabulary(document), [config.required("cls_token")], [config.required("sep_token")])
    source = fast_source(folder, document | {"post_processor": ends}, config)
    return replace(source, model_input_names=("input_ids", "token_type_ids", "attention_mask"))


def lost_to_lower_case(folder: Folder) -> str | None:
    """An entry of the vocab.txt that no text could reach, if the class lowered the case by default."""
    if "do_lower_case" in folder.config.options:
        return None
    whole = {*folder.config.special_contents, *(token["content"] for token in folder.config.added.values())}
    entries = (entry for entry in read_text(folder.file("vocab.txt")).split() if entry not in whole)
    # Names in brackets, such as [CLS] or [UNUSED1], are not meant to be reached by splitting.
    return next((entry for entry in entries if entry != entry.lower() and entry[0] not in "[<"), None)


def distilbert_tokenizer(folder: Folder) -> Source:
    return replace(bert_tokenizer(folder), model_input_names=("input_ids", "attention_mask"))


BERT = TokenizerClass(
    tuple(f"{name}Tokenizer" for name in ("Bert", "ConvBert", "Electra", "MobileBert", "SqueezeBert")),
    bert_tokenizer,
    model_types=("bert", "convbert", "distilbert", "electra", "megatron-bert"),
)
DISTILBERT = TokenizerClass(("DistilBertTokenizer",), distilbert_tokenizer)
