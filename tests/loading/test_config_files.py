"""Random config files: the loaded document must give the ids of `AutoTokenizer`."""

import random

import pytest
import tokenizers
from loading.kit import (
    CODONS,
    ESM_ENTRIES,
    IS_TRANSFORMERS_4,
    KMER_ENTRIES,
    as_tokenizers,
    ids,
    letters_tokenizer,
    needs_transformers_5,
    texts_for,
    write,
)
from transformers import AutoTokenizer

from gputok import Tokenizer, UnsupportedTokenizerError
from gputok.loading import apply_settings, load_live, load_pretrained, save_source
from gputok.loading.source import ROLES

NEW_TOKENS = ["<x>", "<y>", "<z>", "<new>", "<sep>", "<s>", "qq", "|"]


class RandomFolder:
    def __init__(self, kind, seed):
        self.kind, self.rng = kind, random.Random(seed)
        self.files = {}
        self.config = {"tokenizer_class": kind}
        self.entries = self.add_vocabulary()
        self.known = [entry for entry in self.entries if not entry.isalpha() and len(entry) > 1]
        self.add_numbered_tokens()
        self.config |= self.declarations(typed=True)
        if self.maybe():
            self.files["special_tokens_map"] = self.declarations(typed=False)
        for key in ("do_lower_case", "strip_accents", "add_bos_token", "add_eos_token", "add_prefix_space"):
            if self.maybe(0.3) and not (kind == "EsmTokenizer" and key == "do_lower_case"):
                self.config[key] = self.maybe()
        self.config["clean_up_tokenization_spaces"] = self.maybe()
        self.files["tokenizer_config"] = self.config

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def add_vocabulary(self):
        if self.kind == "EsmTokenizer":
            self.files["vocab"] = self.rng.choice([ESM_ENTRIES, KMER_ENTRIES, [*ESM_ENTRIES, "", "A", "MK"]])
            return self.files["vocab"]
        if self.kind == "EsmcTokenizer":
            return [*ESM_ENTRIES[:31], "|", "<mask>"]
        if self.kind == "BertTokenizer" and self.maybe():
            self.files["vocab"] = [*CODONS, "a", "##c", "##A ", "", "A", "e", "."]
            return [entry.strip() for entry in self.files["vocab"]]
        core = letters_tokenizer("ACGTacgtĠ", special=["[PAD]", "[MASK]"])
        core.add_tokens([tokenizers.AddedToken(**self.flagged(self.rng.choice(NEW_TOKENS)))])
        if self.maybe(0.3):
            core.enable_padding(direction="left", pad_token=self.rng.choice(["[PAD]", "[UNK]", "<absent>"]))
        if self.maybe(0.3):
            core.post_processor = None
        if self.maybe(0.3):
            core.enable_truncation(5, direction="left")
        if self.kind in ("GPT2Tokenizer", "RobertaTokenizer") and self.maybe():
            self.files["vocab"] = core.get_vocab(with_added_tokens=False) | {"AC": 14}
            self.files["merges"] = ["#version: 0.2", "A C", ""]
            return list(self.files["vocab"])
        self.files["tokenizer"] = core
        return sorted(core.get_vocab(), key=core.token_to_id)

    def flagged(self, content):
        flags = ["lstrip", "rstrip", "normalized", "special"]
        if self.kind != "EsmTokenizer":
            flags.append("single_word")
        return {"content": content} | {flag: self.maybe(0.3) for flag in flags if self.maybe(0.8)}

    def add_numbered_tokens(self):
        new = [token for token in self.rng.sample(NEW_TOKENS, 2) if token not in self.entries]
        numbered = dict(enumerate(new, len(self.entries)))
        if self.maybe(0.4):
            self.files["added_tokens"] = {token: index for index, token in numbered.items()}
        if self.maybe(0.4):
            numbered |= {self.entries.index(token): token for token in self.rng.sample(self.known, 2)}
            self.config["added_tokens_decoder"] = {i: self.flagged(token) for i, token in numbered.items()}

    def declarations(self, typed):
        def token(as_object=True):
            content = self.rng.choice(self.known + NEW_TOKENS)
            if not as_object or self.maybe(0.7):
                return content
            return self.flagged(content) | ({"__type": "AddedToken"} if typed else {})

        keys = ["bos_token", "sep_token", "pad_token", "mask_token", "strand_token"]
        declared = {key: token() for key in keys if self.maybe(0.25)}
        extras = self.rng.choice(["additional_special_tokens", "extra_special_tokens", None, None])
        if extras == "extra_special_tokens" and self.maybe():
            declared[extras] = {"gap_token": token(as_object=False)}
        elif extras:
            declared[extras] = [token(as_object=typed) for _ in range(self.rng.randrange(3))]
        return declared


def assert_same(source, reference, texts):
    ours = as_tokenizers(source)
    assert ours.get_vocab() == reference.get_vocab()
    expected = reference(texts)["input_ids"]
    assert [row.ids for row in ours.encode_batch(texts)] == expected
    pairs = ours.encode_batch(list(zip(texts, reversed(texts), strict=True)))
    theirs = reference(texts, texts[::-1], return_token_type_ids=True)
    assert [row.ids for row in pairs] == theirs["input_ids"]
    assert [row.type_ids for row in pairs] == theirs["token_type_ids"]
    for skip in (False, True):
        decoded = reference.batch_decode(
            expected, skip_special_tokens=skip, clean_up_tokenization_spaces=False
        )
        assert ours.decode_batch(expected, skip_special_tokens=skip) == decoded
    for role in ROLES:
        assert getattr(reference, role) in (None, source.roles.get(role))
    assert (source.padding_side, source.truncation_side) == (
        reference.padding_side,
        reference.truncation_side,
    )


def is_refused_by_the_compiler(document):
    return document["model"].get("merges") or (document["pre_tokenizer"] or {}).get("add_prefix_space")


CLASSES = [
    "PreTrainedTokenizerFast",
    *(f"{name}Tokenizer" for name in ("Bert", "Esm", "Esmc", "GPT2", "Roberta")),
]


@needs_transformers_5
@pytest.mark.parametrize("kind", CLASSES)
def test_random_config_files_give_the_ids_of_auto_tokenizer(kind, tmp_path, seeds=range(40)):
    compared = 0
    for seed in seeds:
        folder = write(tmp_path / str(seed), **RandomFolder(kind, seed).files)
        try:
            source = apply_settings(load_pretrained(folder))
        except UnsupportedTokenizerError:
            assert kind == "EsmTokenizer"
            continue
        reference = AutoTokenizer.from_pretrained(folder)
        texts = texts_for([*reference.get_vocab(), *NEW_TOKENS], count=20, seed=seed)
        assert_same(source, reference, texts)
        if not is_refused_by_the_compiler(source.document):
            assert ids(Tokenizer(source), texts) == reference(texts)["input_ids"]
        assert set(source.declared_special) == set(reference.all_special_tokens)
        assert_same(apply_settings(load_live(reference)), reference, texts)

        # Over the folder itself, so that what is left of the old files would show.
        save_source(source, folder)
        reloaded = apply_settings(load_pretrained(folder))
        assert (reloaded.document, reloaded.roles) == (source.document, source.roles)
        assert_same(source, AutoTokenizer.from_pretrained(folder), texts)
        compared += 1
    assert compared > len(seeds) // 2


@pytest.mark.skipif(not IS_TRANSFORMERS_4, reason="the test above does this on transformers 5")
@pytest.mark.parametrize("kind", CLASSES)
def test_transformers_4_reads_what_gputok_saved_and_gputok_reads_its_objects(kind, tmp_path, seeds=range(40)):
    compared = 0
    for seed in seeds:
        folder = write(tmp_path / str(seed), **RandomFolder(kind, seed).files)
        try:
            source = apply_settings(load_pretrained(folder))
        except UnsupportedTokenizerError:
            assert kind == "EsmTokenizer"
            continue
        save_source(source, folder)
        reference = AutoTokenizer.from_pretrained(folder)
        texts = texts_for([*reference.get_vocab(), *NEW_TOKENS], count=20, seed=seed)
        expected = reference(texts)["input_ids"]
        for each in (source, apply_settings(load_live(reference))):
            assert [row.ids for row in as_tokenizers(each).encode_batch(texts)] == expected
        compared += 1
    assert compared > len(seeds) // 2
