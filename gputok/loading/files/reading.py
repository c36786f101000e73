"""Reading the files that tokenizers are kept in."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from gputok.loading.documents.building import Json
from gputok.loading.documents.checking import checked_document
from gputok.loading.source import Side, Source

# A vocabulary of 2^20 k-mers takes 26 MB. The limit stops a genome or model weights passed by mistake.
MAX_FILE_BYTES = 128 << 20
MAX_NESTING = 64


def load_file(path: str | os.PathLike[str]) -> Source:
    """The tokenizer of one tokenizer.json. No file beside it is read."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a tokenizer.json, not {type(path).__name__}")
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder: use from_pretrained, or name its tokenizer.json")
    if not file.exists():
        raise FileNotFoundError(f"there is no tokenizer file {file}: check the path")
    name = file.absolute().parent.name if file.name == "tokenizer.json" else file.stem
    return source_of(name, read_document(file))


def source_of(name: str, document: Json) -> Source:
    return Source(
        name,
        document,
        padding_side=stored_side(document, "padding"),
        truncation_side=stored_side(document, "truncation"),
    )


def stored_side(document: Json, block: str) -> Side:
    return "left" if (document.get(block) or {}).get("direction") == "Left" else "right"


def read_bytes(file: Path) -> bytes:
    content = b""
    size = file.stat().st_size
    if size <= MAX_FILE_BYTES:
        with file.open("rb") as stream:
            # A pipe has no size.
            content = stream.read(size or MAX_FILE_BYTES + 1)
    if max(size, len(content)) > MAX_FILE_BYTES:
        raise ValueError(f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB, too large for a tokenizer file")
    return content


def read_text(file: Path) -> str:
    try:
        return read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 text (byte {error.start}): save it as UTF-8") from error


def read_lines(file: Path) -> list[str]:
    lines = [line.removesuffix("\r") for line in read_text(file).removesuffix("\n").split("\n")]
    if len(lines) == 1 and "\r" in lines[0]:
        raise ValueError(f"{file} ends its lines with CR alone: save it with LF or CRLF")
    return lines


def read_json(file: Path) -> Json:
    try:
        content = json.loads(read_bytes(file))
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 text (byte {error.start}), so it is not JSON") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not valid JSON: {_explain(error, file)}") from error
    except RecursionError:
        raise _too_deep(file) from None
    if not isinstance(content, dict):
        raise ValueError(f"{file} must hold a JSON object, not a {type(content).__name__}")
    level: list[Any] = [content]
    for _ in range(MAX_NESTING):
        children = (child for node in level for child in (node.values() if type(node) is dict else node))
        level = [child for child in children if type(child) in (dict, list)]
    if level:
        raise _too_deep(file)
    return content


def _too_deep(file: Path) -> ValueError:
    return ValueError(f"{file} is nested more than {MAX_NESTING} levels deep, too deep for a tokenizer file")


def _explain(error: json.JSONDecodeError, file: Path) -> str:
    text = error.doc.lstrip()
    if not text:
        return "it is empty"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if file.name in ("vocab.txt", "merges.txt"):
        return "it is one part of a tokenizer; pass its folder to from_pretrained"
    first_line, _, rest = text.partition("\n")
    if not text.startswith("{") and "{" in rest:
        return f"the line {first_line.strip()[:60]!r} stands above the JSON; remove everything before the {{"
    return f"{error.msg} at line {error.lineno}, column {error.colno}"


def read_document(file: Path) -> Json:
    return checked_document(read_json(file), str(file))
