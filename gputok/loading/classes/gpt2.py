"""`GPT2Tokenizer` and `RobertaTokenizer`: BPE over bytes."""

from __future__ import annotations

from gputok.loading.classes.base import TokenizerClass
from gputok.loading.classes.fast import fast_source, with_declared_tokens
from gputok.loading.documents.building import (
    Json,
    bpe_model,
    byte_level,
    model_vocabulary,
    new_document,
    roberta_template,
    template,
    vocabulary,
)
from gputok.loading.files.config import Config
from gputok.loading.files.folder import Folder
from gputok.loading.files.reading import read_json, read_lines
from gputok.loading.source import Source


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
    return fast_source(folder, document | {"post_processor": ends}, config)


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
    return fast_source(folder, document | {"post_processor": ends}, config)


def _byte_level_bpe(folder: Folder, config: Config) -> Json:
    if folder.document is None:
        vocab = read_json(folder.file("vocab.json"))
        lines = read_lines(folder.file("merges.txt"))
        merges = [line for line in lines if line and not line.startswith("#version")]
    else:
        vocab, merges = model_vocabulary(folder.document), folder.document["model"].get("merges") or []
    document = new_document(
        bpe_model(vocab, None, merges),
        pre_tokenizer=byte_level(add_prefix_space=config.flag("add_prefix_space", False)),
        decoder=byte_level(add_prefix_space=True),
    )
    return with_declared_tokens(document, config)


GPT2 = TokenizerClass(("GPT2Tokenizer",), gpt2_tokenizer, model_types=("gpt2", "gpt_neo", "gptj", "opt"))
ROBERTA = TokenizerClass(
    ("RobertaTokenizer",), roberta_tokenizer, model_types=("roberta", "bart", "longformer")
)
