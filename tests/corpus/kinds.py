"""A reference tokenizer of each kind that reads context in its own way, and DNA to try them on."""

import random

from corpus.kit import letters_tokenizer
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import gputok

LENGTH = 60_000


def genome(seed, extras=()):
    """Random DNA with runs, repeats and whatever else is given."""
    rng = random.Random(seed)
    text = ""
    while len(text) < LENGTH:
        text += "".join(rng.choices("ACGT", k=rng.randrange(400)))
        text += rng.choice(["A", "N", "CA", "ACG"]) * rng.choice([0, 1, 5, 11, 700]) + rng.choice(
            ["", *extras]
        )
    return text


def trained_bpe(path):
    reference = Tokenizer(models.BPE(unk_token="[UNK]"))
    reference.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(vocab_size=200, special_tokens=["[UNK]", "<+>"], max_token_length=12)
    trainer.show_progress = False
    reference.train_from_iterator(genome(99).split("N"), trainer)
    return reference


def bpe_with_gaps(path):
    reference = trained_bpe(path)
    reference.normalizer = normalizers.Replace(Regex("N{10,}"), "-")
    return reference


def kmers(path):
    gputok.Tokenizer.from_alphabet("ACGT", k=3).save_pretrained(path.parent)
    return Tokenizer.from_file(str(path))


def framed_bpe(path):
    reference = trained_bpe(path)
    reference.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]{5}|[\s\S]"), "isolated")
    return reference


def word_pieces(path):
    tokens = ["[UNK]", *"ACGT", "AC", *(f"##{rest}" for rest in [*"ACGT", "CA"])]
    reference = Tokenizer(models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]"))
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return reference


def letters_with_context(path):
    reference = letters_tokenizer(path)
    strips = AddedToken("<x>", lstrip=True, rstrip=True, normalized=False)
    reference.add_tokens([strips, AddedToken("AAAAAA", normalized=False)])
    return reference


CASES = [letters_tokenizer, letters_with_context, trained_bpe, bpe_with_gaps, kmers, framed_bpe, word_pieces]
