"""The `ByteTokenizer` of Evo and Evo 2."""

from __future__ import annotations

from gputok.definition.byte_level import BYTE_CHARACTERS
from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.classes.python import python_source
from gputok.loading.documents.building import bpe_model, byte_level, new_document, numbered, special_tokens
from gputok.loading.files.config import CONFIG_FILE, Config
from gputok.loading.files.folder import MAIN_FILES, Folder
from gputok.loading.source import Source

EVO_VOCAB_SIZE = 512


def evo_tokenizer(name: str, config: Config) -> Source:
    """Each UTF-8 byte is its own id. Byte 0 ends a document and byte 1 pads."""
    config = config.with_defaults(eos_token="\x00", pad_token="\x01")
    for token in [*config.named_tokens, *config.extra, *config.added.values()]:
        if token["content"] not in ("\x00", "\x01"):
            raise UnsupportedTokenizerError(
                f"{name} declares the token {token['content']!r}, so its ByteTokenizer is not Evo's"
            )
    unused = [f"<unused{index}>" for index in range(256, EVO_VOCAB_SIZE)]
    document = new_document(
        bpe_model(numbered(["\x00", "\x01", *BYTE_CHARACTERS[2:], *unused]), None),
        special_tokens("\x00\x01"),
        pre_tokenizer=byte_level(add_prefix_space=False, use_regex=False),
        decoder=byte_level(add_prefix_space=False),
    )
    return python_source(name, document, config)


def _from_folder(folder: Folder) -> Source:
    """Many unrelated classes are called ByteTokenizer."""
    kind = str(folder.model_config.get("model_type", "evo")).lower()
    has_vocabulary = any((folder.path / name).exists() for name in MAIN_FILES if name != CONFIG_FILE)
    if has_vocabulary or not ("evo" in kind or "hyena" in kind):
        raise unknown_class(folder, "a ByteTokenizer that is not Evo's")
    return evo_tokenizer(folder.name, folder.config)


EVO = TokenizerClass(("ByteTokenizer",), _from_folder, is_model_code=True)
