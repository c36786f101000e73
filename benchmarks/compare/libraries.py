"""gputok, the floor and the tokenizer libraries, each called in the quickest way that we found."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from benchmarks.compare.task import CannotRun, Entry, Task, padded


def gputok(task: Task) -> Entry:
    import torch

    from gputok import Tokenizer

    tokenizer = Tokenizer.from_pretrained(task.file.parent)
    if task.workload.decodes:
        return Entry(
            lambda ids: tokenizer.batch_decode(ids, skip_special_tokens=True),
            lambda texts: torch.from_numpy(task.ids_of(texts)),
        )
    return Entry(lambda texts: tokenizer(texts).values())


def floor(task: Task) -> Entry:
    """Only fills two tensors of the outputs' shape, which exist already."""
    if task.workload.decodes:
        raise CannotRun("encoding only")
    outputs = [tensor.clone() for tensor in gputok(task).run(task.sample)]
    return Entry(lambda _: [tensor.fill_(1) for tensor in outputs])


def _from_lists(rows: Iterable[list[int]], pad: int) -> tuple[np.ndarray, np.ndarray]:
    # This is quicker than the libraries' own padding and masks, which pass through more lists.
    rows = list(rows)
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return padded(np.fromiter(chain.from_iterable(rows), np.int64, lengths.sum()), lengths, pad)


def _decoding_lists(task: Task, decode: Any) -> Entry:
    return Entry(decode, lambda texts: task.ids_of(texts).tolist())


def transformers(task: Task) -> Entry:
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(task.file))
    if task.workload.decodes:
        return _decoding_lists(task, lambda ids: tokenizer.batch_decode(ids, skip_special_tokens=True))
    options = {"return_attention_mask": False, "return_token_type_ids": False}
    return Entry(lambda texts: _from_lists(tokenizer(texts, **options)["input_ids"], task.facts.pad))


def tokenizers_0(task: Task) -> Entry:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(task.file))
    if task.workload.decodes:
        return _decoding_lists(task, tokenizer.decode_batch)
    encode = tokenizer.encode_batch_fast
    return Entry(lambda texts: _from_lists((row.ids for row in encode(texts)), task.facts.pad))


def tokenizers_1(task: Task) -> Entry:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(task.file)).compile()
    except ValueError as error:
        raise CannotRun(f"refuses the file ({error})") from error
    if task.workload.decodes:
        return Entry(lambda ids: [tokenizer.decode(row) for row in ids], task.ids_of)

    def encode(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = [np.from_dlpack(row.ids_dlpack) for row in tokenizer.encode_batch(texts)]
        return padded(np.concatenate(rows), np.fromiter(map(len, rows), np.int64, len(rows)), task.facts.pad)

    return Entry(encode)


def tokie(task: Task) -> Entry:
    from tokie import Tokenizer, TokieError

    try:
        tokenizer = Tokenizer.from_json(str(task.file))
    except TokieError as error:
        raise CannotRun(f"refuses the file ({error})") from error
    if task.workload.decodes:
        # It cannot skip special tokens.
        return Entry(tokenizer.decode_batch, lambda texts: task.ids_of(texts)[:, 1:-1].tolist())
    return Entry(lambda texts: padded(*tokenizer.encode_batch_flat(texts), task.facts.pad))


def gigatoken(task: Task) -> Entry:
    from gigatoken import Tokenizer

    if task.workload.decodes:
        raise CannotRun("encoding only")
    try:
        tokenizer = Tokenizer(task.file)
    except (ValueError, RuntimeError) as error:
        raise CannotRun("refuses the file") from error
    facts = task.facts

    def encode(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = tokenizer.encode_batch_padded(
            texts, facts.pad, prefix=facts.before, suffix=facts.after
        )
        return ids.astype(np.int64), (np.arange(ids.shape[1]) < lengths[:, None]).astype(np.int64)

    return Entry(encode)


def kitoken(task: Task) -> Entry:
    from kitoken import Kitoken

    if task.workload.decodes:
        raise CannotRun("encoding only")
    try:
        tokenizer = Kitoken.from_tokenizers_file(str(task.file))
        tokenizer.encode_all(task.sample[:1], True)
    except ValueError as error:
        raise CannotRun("refuses the file") from error
    before, after, pad = task.facts.before, task.facts.after, task.facts.pad
    # It applies no template.
    return Entry(
        lambda texts: _from_lists((before + row + after for row in tokenizer.encode_all(texts, True)), pad)
    )
