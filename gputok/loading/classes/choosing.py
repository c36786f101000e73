"""Which class reads a folder, as `AutoTokenizer` decides it. Code in the folder is never run."""

from __future__ import annotations

import warnings
from importlib import import_module
from importlib.util import find_spec

from gputok.errors import UnsupportedTokenizerError
from gputok.loading.classes import bert, esm, evo, fast, glm2, gpt2, hyenadna
from gputok.loading.classes.base import TokenizerClass, unknown_class
from gputok.loading.files.config import CONFIG_FILE
from gputok.loading.files.folder import Folder
from gputok.loading.files.reading import read_text

CLASSES = (
    fast.PLAIN,
    bert.BERT,
    bert.DISTILBERT,
    gpt2.GPT2,
    gpt2.ROBERTA,
    esm.ESM,
    esm.ESMC,
    hyenadna.HYENADNA,
    hyenadna.CADUCEUS,
    evo.EVO,
    glm2.GLM2,
)
CLASS_BY_NAME = {name: known for known in CLASSES for name in known.names}
CLASS_BY_MODEL_TYPE = {kind: known for known in CLASSES for kind in known.model_types}
_PLAIN = fast.PLAIN.names[0]


def class_of(folder: Folder) -> TokenizerClass:
    if own_code := class_in_own_code(folder):
        known = CLASS_BY_NAME.get(own_code)
        if known is None or not known.is_model_code:
            raise unknown_class(folder, f"the class {own_code} from its own code, which gputok never runs")
        return known
    declared = folder.config.options.get("tokenizer_class") or folder.model_config.get("tokenizer_class")
    declared = str(declared).removesuffix("Fast") if declared else None
    registered, overrules = _class_of_model_type(folder, declared)
    if registered and (overrules or not declared):
        kind = folder.model_config["model_type"]
        return _known(folder, registered, f"{registered}, the tokenizer class of the model type {kind!r}")
    if declared:
        return _known(folder, declared, f"the tokenizer class {declared}")
    return fast.PLAIN if folder.document is not None else _class_of_bare_vocabulary(folder)


def class_in_own_code(folder: Folder) -> str | None:
    """The name of the class that the folder brings as code, if it does."""
    references = folder.config.options.get("auto_map")
    if isinstance(references, dict):
        references = references.get("AutoTokenizer")
    # The list is the slow class and the fast one, which is preferred.
    named = [ref for ref in (references if isinstance(references, list) else [references]) if ref]
    return str(named[-1]).rpartition(".")[2] if named else None


def _known(folder: Folder, name: str, description: str) -> TokenizerClass:
    if name not in CLASS_BY_NAME:
        raise unknown_class(folder, f"{description}, which gputok does not know")
    return CLASS_BY_NAME[name]


def _class_of_model_type(folder: Folder, declared: str | None) -> tuple[str | None, bool]:
    """The class that transformers takes for the model type, and whether it does so against a declared one.

    gputok knows only the model types that are common in biology. The installed transformers knows the rest.
    """
    kind = str(folder.model_config.get("model_type") or "")
    if not kind:
        return None, False
    if known := CLASS_BY_MODEL_TYPE.get(kind):
        return known.names[0], known is fast.PLAIN
    if not find_spec("transformers"):
        # A model that comes as code is not in transformers' table, and a plain class leaves no doubt.
        is_in_doubt = "auto_map" not in folder.model_config and declared not in fast.PLAIN.names
        if is_in_doubt and folder.document is not None:
            warnings.warn(
                f"{folder.name} is read with {declared or 'its tokenizer.json as it stands'}. For the model "
                f"type {kind!r}, transformers may take another class: install it, and gputok checks that",
                stacklevel=2,
            )
        return None, False
    auto = import_module("transformers.models.auto.tokenization_auto")
    registered = auto.TOKENIZER_MAPPING_NAMES.get(kind)
    if isinstance(registered, tuple):
        # transformers 4 lists a slow and a fast class, and neither overrules.
        return str(registered[1] or registered[0]).removesuffix("Fast"), False
    if registered in (_PLAIN, "MistralCommonBackend"):
        return _PLAIN, True
    return registered, kind in getattr(auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ())


def _class_of_bare_vocabulary(folder: Folder) -> TokenizerClass:
    vocab_file = folder.path / "vocab.txt"
    if vocab_file.exists() and {"[CLS]", "[UNK]"} <= set(read_text(vocab_file).split()):
        return bert.BERT
    raise UnsupportedTokenizerError(
        f"{folder.name} has no tokenizer.json and names no tokenizer class: set tokenizer_class in its "
        f"{CONFIG_FILE}, for example to EsmTokenizer or BertTokenizer"
    )
