"""A folder of tokenizer files, read as `AutoTokenizer` reads it. Code in the folder is never run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gputok.errors import UnsupportedTokenizerError
from gputok.loading import fast_classes, python_classes
from gputok.loading.config import CONFIG_FILE, read_config, read_optional, with_options
from gputok.loading.documents import Json
from gputok.loading.fast_classes import Folder
from gputok.loading.files import read_document, read_text
from gputok.loading.model_types import (
    CLASS_OF_MODEL_TYPE,
    PLAIN,
    TYPES_THAT_OVERRULE,
    TYPES_WITH_ANOTHER_CLASS,
)
from gputok.loading.presets import PRESETS
from gputok.loading.saving import OWN_KEY, own_section, with_own_section
from gputok.loading.source import Source

# A folder with none of these holds no tokenizer.
MAIN_FILES = ("tokenizer.json", CONFIG_FILE, "vocab.txt", "vocab.json")
ALL_FILES = (*MAIN_FILES, "merges.txt", "special_tokens_map.json", "added_tokens.json", "config.json")


def _esm_tokenizer(folder: Folder) -> Source:
    entries = [line.strip() for line in read_text(folder.file("vocab.txt")).splitlines()]
    return python_classes.esm_tokenizer(folder.name, entries, folder.config)


def _glm2_tokenizer(folder: Folder) -> Source:
    """The class has a fixed vocabulary, and saves it as a tokenizer.json."""
    published = PRESETS["glm2"]().document
    if folder.document is not None and folder.document["model"]["vocab"] != published["model"]["vocab"]:
        raise _unknown_class(folder, "a gLM2Tokenizer whose vocabulary is not the published one")
    return fast_classes.plain_tokenizer(replace(folder, document=folder.document or published))


_BERT_NAMES = ("Bert", "ConvBert", "Electra", "MobileBert", "SqueezeBert")
_TRANSFORMERS_CLASSES: dict[str, Callable[[Folder], Source]] = {
    PLAIN: fast_classes.plain_tokenizer,
    "PreTrainedTokenizer": fast_classes.plain_tokenizer,
    **{f"{name}Tokenizer": fast_classes.bert_tokenizer for name in _BERT_NAMES},
    "DistilBertTokenizer": fast_classes.distilbert_tokenizer,
    "GPT2Tokenizer": fast_classes.gpt2_tokenizer,
    "RobertaTokenizer": fast_classes.roberta_tokenizer,
    "EsmcTokenizer": fast_classes.esmc_tokenizer,
    "EsmTokenizer": _esm_tokenizer,
}
# Classes that come as code with their model, and that gputok knows from their published source.
_PUBLISHED_CLASSES: dict[str, Callable[[Folder], Source]] = {
    "HyenaDNATokenizer": lambda folder: python_classes.hyenadna_tokenizer(folder.name, folder.config),
    "CaduceusTokenizer": lambda folder: python_classes.caduceus_tokenizer(folder.name, folder.config),
    "ByteTokenizer": lambda folder: python_classes.evo_tokenizer(folder.name, folder.config),
    "gLM2Tokenizer": _glm2_tokenizer,
}


def holds_tokenizer(path: Path) -> bool:
    return any((path / name).is_file() for name in MAIN_FILES)


def load_folder(path: Path, name: str) -> Source:
    options = read_optional(path / CONFIG_FILE)
    own = own_section(options, path)
    if "fast_tokenizer_files" in options:
        raise UnsupportedTokenizerError(f"{name} sets fast_tokenizer_files: pass one of them to from_file")
    document = read_document(path / "tokenizer.json") if (path / "tokenizer.json").exists() else None
    folder = Folder(name, path, read_config(path, options, document), document)
    source = with_options(_builder(folder)(folder), folder.config.options)
    if own is not None:
        return with_own_section(source, own)
    if (padding := source.document.get("padding")) and padding.get("pad_type_id"):
        # transformers pads type ids with 0, whatever the file says.
        return replace(source, document=source.document | {"padding": padding | {"pad_type_id": 0}})
    return source


def _builder(folder: Folder) -> Callable[[Folder], Source]:
    options = folder.config.options
    # What gputok saved does not depend on the model that was saved beside it.
    model = {} if OWN_KEY in options else read_optional(folder.path / "config.json")
    remote = _remote_class(options)
    class_name = remote or _class_name(folder, model)
    if class_name == "ByteTokenizer" and not _could_be_evo(folder, model):
        raise _unknown_class(folder, "a ByteTokenizer that is not Evo's")
    if class_name in _PUBLISHED_CLASSES:
        return _PUBLISHED_CLASSES[class_name]
    if remote:
        raise _unknown_class(folder, f"the class {remote} from its own code, which gputok never runs")
    if class_name.removesuffix("Fast") not in _TRANSFORMERS_CLASSES:
        raise _unknown_class(folder, f"the tokenizer class {class_name}, which gputok does not know")
    return _TRANSFORMERS_CLASSES[class_name.removesuffix("Fast")]


def _remote_class(options: Json) -> str | None:
    references = options.get("auto_map")
    if isinstance(references, dict):
        references = references.get("AutoTokenizer")
    # The list is the slow class and the fast one, which is preferred.
    named = [ref for ref in (references if isinstance(references, list) else [references]) if ref]
    return str(named[-1]).rpartition(".")[2] if named else None


def _class_name(folder: Folder, model: Json) -> str:
    declared = folder.config.options.get("tokenizer_class") or model.get("tokenizer_class")
    kind = str(model.get("model_type"))
    registered = CLASS_OF_MODEL_TYPE.get(kind)
    if registered == PLAIN:
        return PLAIN
    if declared and kind not in TYPES_THAT_OVERRULE:
        return str(declared)
    if registered:
        return registered
    if kind in TYPES_WITH_ANOTHER_CLASS:
        raise _unknown_class(
            folder, f"the tokenizer class of the model type {kind!r}, which is not supported"
        )
    if folder.document is not None:
        return PLAIN
    vocab_file = folder.path / "vocab.txt"
    if vocab_file.exists() and {"[CLS]", "[UNK]"} <= set(read_text(vocab_file).split()):
        return "BertTokenizer"
    raise UnsupportedTokenizerError(
        f"{folder.name} has no tokenizer.json and names no tokenizer class: set tokenizer_class in its "
        f"{CONFIG_FILE}, for example to EsmTokenizer or BertTokenizer"
    )


def _could_be_evo(folder: Folder, model: Json) -> bool:
    """Many unrelated classes are called ByteTokenizer."""
    kind = str(model.get("model_type", "evo")).lower()
    has_vocabulary = any((folder.path / name).exists() for name in MAIN_FILES if name != CONFIG_FILE)
    return ("evo" in kind or "hyena" in kind) and not has_vocabulary


def _unknown_class(folder: Folder, what: str) -> UnsupportedTokenizerError:
    if folder.document is None:
        advice = f"gputok reproduces {', '.join([*_TRANSFORMERS_CLASSES, *_PUBLISHED_CLASSES])}"
    else:
        advice = (
            "If that class runs on `tokenizers`, load it with transformers and pass it to from_hf. "
            f"To use the file as it stands, pass {folder.path / 'tokenizer.json'} to from_file"
        )
    return UnsupportedTokenizerError(f"{folder.name} uses {what}. {advice}")
