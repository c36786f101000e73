"""Tokenizer files in the styles of real ones, built with the `tokenizers` API."""

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from support.kit import document_of


def numbered(tokens):
    return {token: id for id, token in enumerate(tokens)}


def lowercase_dna():
    specials = ["[UNK]", "[MASK]", "[PAD]", "[CLS]", "[SEP]"]
    core = Tokenizer(models.BPE(numbered([*"atgc", *specials]), [], unk_token="[UNK]"))
    core.normalizer, core.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP] [MASK]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 7), ("[SEP]", 8), ("[MASK]", 5)]
    )
    core.decoder = decoders.BPEDecoder()
    core.add_special_tokens(specials)
    return document_of(core)


def byte_level_rna():
    """Has T but no U, and no unknown token."""
    specials = ["<|pad|>", "<|bos|>", "<|eos|>", "<|mask|>", "<|unk|>", "<|5|>", "<|3|>"]
    core = Tokenizer(models.BPE(numbered([*specials, *"0123456789ATCG"]), []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(
        [AddedToken(name, single_word=name[2].isdigit(), normalized=False) for name in specials]
    )
    return document_of(core)


def trained_bpe(texts, size, **trainer):
    core = Tokenizer(models.BPE(unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["[UNK]", "[PAD]"], show_progress=False, **trainer
    )
    core.train_from_iterator(texts, trainer)
    return document_of(core)
