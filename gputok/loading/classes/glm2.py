"""`gLM2Tokenizer`: amino acids in upper case, bases in lower case, and a token for each strand."""

from __future__ import annotations

from dataclasses import replace

from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.classes.esm import ESM_START
from gputok.loading.classes.fast import plain_tokenizer
from gputok.loading.documents.building import bpe_model, new_document, numbered, special_tokens
from gputok.loading.files.folder import Folder
from gputok.loading.source import Source


def glm2_tokenizer() -> Source:
    tokens = [*ESM_START, *"atcg", "<+>", "<->", "<mask>", "<sep>"]
    special = special_tokens(token for token in tokens if len(token) > 1)
    return Source("glm2", new_document(bpe_model(numbered(tokens), "<unk>"), special))


def _from_folder(folder: Folder) -> Source:
    """The class has a fixed vocabulary, and saves it as a tokenizer.json."""
    published = glm2_tokenizer().document
    if folder.document is not None and folder.document["model"]["vocab"] != published["model"]["vocab"]:
        raise unknown_class(folder, "a gLM2Tokenizer whose vocabulary is not the published one")
    return plain_tokenizer(replace(folder, document=folder.document or published))


GLM2 = TokenizerClass(("gLM2Tokenizer",), _from_folder, is_model_code=True)
