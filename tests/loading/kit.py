"""Small tokenizer folders, and the comparisons that the loading tests share."""

import json
import random
from itertools import product

import pytest
import tokenizers
import transformers
from tokenizers import models, pre_tokenizers, processors

from gputok.loading.documents.portable import to_portable

IS_TRANSFORMERS_4 = transformers.__version__.startswith("4.")
needs_transformers_5 = pytest.mark.skipif(
    IS_TRANSFORMERS_4, reason="folders follow the rules of transformers 5"
)

ESM_ENTRIES = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-", "<null_1>", "<mask>"]
KMER_ENTRIES = ["<unk>", "<pad>", "<mask>", "<cls>", *map("".join, product("ATCG", repeat=3)), *"ATCGN"]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CODONS = [*BERT_SPECIALS, *map("".join, product("ACGT", repeat=3))]
NOISE = [*"acgtuJUN<>[]| \t\n\x1c\x00éß한\ue000\ue001", "  "]


def write(folder, **files):
    """`vocab=[...]` is a vocab.txt, and any other name is a JSON file."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, list):
            (folder / f"{name}.txt").write_text("\n".join(content), encoding="utf-8")
        else:
            text = content.to_str() if hasattr(content, "to_str") else json.dumps(content)
            (folder / f"{name}.json").write_text(text, encoding="utf-8")
    return folder


def esm_folder(folder, entries=ESM_ENTRIES, **config):
    return write(folder, vocab=entries, tokenizer_config={"tokenizer_class": "EsmTokenizer", **config})


def bert_folder(folder, entries=CODONS, **config):
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, **config}
    return write(folder, vocab=entries, tokenizer_config=config)


def letters_tokenizer(letters="ACGT", special=BERT_SPECIALS):
    vocab = {token: index for index, token in enumerate([*BERT_SPECIALS, *letters])}
    core = tokenizers.Tokenizer(models.BPE(vocab, [], unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    core.add_special_tokens(special)
    return core


def letters_file(folder, core=None):
    return write(folder, tokenizer=core or letters_tokenizer()) / "tokenizer.json"


def as_tokenizers(source):
    """The reference library running a loaded document, which checks loading apart from the kernels."""
    document = to_portable(source.document) | {"padding": None, "truncation": None}
    return tokenizers.Tokenizer.from_str(json.dumps(document))


def texts_for(vocab, count=60, seed=0):
    rng = random.Random(seed)
    entries = sorted(vocab)
    marked = [entry for entry in entries if len(entry) > 1 and not entry.isalpha()] or entries

    def piece():
        token = rng.choice(marked)
        bases = "".join(rng.choices("ACGT", k=rng.randrange(9)))
        near_misses = [token[:-1], token[1:], token.swapcase()]
        return rng.choice(
            [rng.choice(entries), token, bases, rng.choice(NOISE), rng.choice(near_misses), " "]
        )

    return ["".join(piece() for _ in range(rng.randrange(12))) for _ in range(count)]


def ids(tok, texts, pairs=None, **options):
    return [row.tolist() for row in tok(texts, pairs, padding=False, **options)["input_ids"]]


def bare(tok, text):
    return ids(tok, [text], add_special_tokens=False)[0]
