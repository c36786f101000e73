"""GENERator's `DNAKmerTokenizer`: runs of capital letters in pieces of k, and one <oov> for anything else."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.classes.python import config_of, python_source, require_published_ids, whole_tokens
from gputok.loading.classes.trie import check_trie
from gputok.loading.documents.building import (
    Json,
    added_token,
    isolate,
    new_document,
    numbered,
    template,
    word_level_model,
)
from gputok.loading.files.config import Config
from gputok.loading.files.folder import Folder
from gputok.loading.files.reading import read_text
from gputok.loading.source import Source

_NAME = "DNAKmerTokenizer"
_WORDS = """
    oov s /s pad mask bog eog bok eok + - cds pseudo tRNA rRNA ncRNA miscRNA
    mam vrt inv pln fng prt arc bct mit plt plm vir sp0 sp1 sp2
    """
# These are found in the text whether or not the config declares them as special.
_MARKERS = [f"<{word}>" for word in _WORDS.split()]
_LARGEST_K = 10


def _entries(k: int) -> list[str]:
    return [*_MARKERS, *map("".join, product("ATCG", repeat=k))]


def _k_of(size: object) -> int | None:
    return next((k for k in range(1, _LARGEST_K + 1) if size == len(_MARKERS) + 4**k), None)


def _tokenizer(name: str, k: int, config: Config) -> Source:
    # The class sets these two itself, whatever it is given.
    ends: dict[str, Json | None] = {"bos_token": {"content": "<s>"}, "eos_token": {"content": "</s>"}}
    config = replace(config, named=config.named | ends)
    listed = numbered(_entries(k))
    vocab, declared = whole_tokens(listed, config, _NAME)
    whole = {token["content"] for token in declared}
    check_trie(whole.union(_MARKERS), _NAME)
    document = new_document(
        word_level_model(vocab, "<oov>"),
        declared + [added_token(marker, normalized=False) for marker in _MARKERS if marker not in whole],
        pre_tokenizer=isolate({"Regex": rf"[A-Z]{{1,{k}}}|[\s\S]"}),
        post_processor=template(vocab, ["<s>"], ["</s>"]),
        decoder={"type": "Fuse"},
    )
    return replace(python_source(name, document, config, len(listed)), roles_are_final=False)


def _from_folder(folder: Folder) -> Source:
    """The name is a common one, so the vocabulary, or else its size, has to be the published one."""
    if (folder.path / "vocab.txt").exists():
        entries = read_text(folder.path / "vocab.txt").split()
        k = _k_of(len(entries))
        is_published = k is not None and entries == _entries(k) and folder.config.options.get("k", k) == k
    else:
        k = _k_of(folder.model_config.get("vocab_size"))
        is_published = folder.config.options.get("k") == k
    if k is None or not is_published or folder.document is not None:
        raise unknown_class(folder, f"a {_NAME} that is not GENERator's")
    return _tokenizer(folder.name, k, folder.config)


def _from_object(name: str, tokenizer: Any) -> Source:
    k = _k_of(tokenizer.vocab_size)
    if k is None:
        raise UnsupportedTokenizerError(f"this {_NAME} is not GENERator's")
    source = _tokenizer(name, k, config_of(tokenizer))
    pieces = ["A" * k, "N" * k, "C" * k, "G", "a", "c", " ", "<cds>", "T" * k]
    expected = [piece if piece in source.document["model"]["vocab"] else "<oov>" for piece in pieces]
    require_published_ids(tokenizer, source, "".join(pieces), ["<s>", *expected, "</s>"])
    return source


GENERATOR = TokenizerClass((_NAME,), _from_folder, from_object=_from_object, is_model_code=True)
