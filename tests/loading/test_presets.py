"""The ids here end up in checkpoints: a failure means that a change has to be undone."""

import random
from itertools import product

import pytest
from loading.kit import BERT_SPECIALS, as_tokenizers, bare, ids, letters_tokenizer, texts_for, write
from transformers import PreTrainedTokenizer

from gputok import Tokenizer, UnsupportedTokenizerError
from gputok.loading import load_pretrained

HYENA_TOKENS = ["[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]", *"ACGTN"]


@pytest.mark.parametrize(
    ("preset", "text", "expected"),
    [
        ("dna", "ACGTNacgtn\n Uu", [2, 5, 6, 7, 8, 9, 5, 6, 7, 8, 9, 8, 8, 3]),
        ("dna", "RYSWKMBDHVryswkmbdhvX-[MASK]", [2, *[9] * 20, 1, 1, 4, 3]),
        ("rna", "ACGUNTtr", [2, 5, 6, 7, 8, 9, 8, 8, 9, 3]),
        ("protein", "ACDEFGHIKLMNPQRSTVWYXBZJUO*-ay.", [2, *range(5, 33), 5, 24, 1, 3]),
        ("glm2", "KA<mask>ISQ", [15, 5, 35, 12, 8, 16]),
        ("glm2", "<+>atcg<->mkv<sep>", [33, 29, 30, 31, 32, 34, 3, 3, 3, 36]),
        ("chess", "e4 é~[ILLEGAL]_z", [0, 35, 17, 8, 35, 6, 5, 46, 3, 1]),
        ("esm2", "MKJJJA", [0, 20, 15, 3, 5, 2]),
        ("esm2", "M\x1cK<null_1><mask>.-", [0, 20, 15, 31, 32, 29, 30, 2]),
        ("evo2", "ACgt|é\n\x00", [65, 67, 103, 116, 124, 195, 169, 10, 0]),
        ("hyenadna", "ACGTNa [MASK]", [7, 8, 9, 10, 11, 6, 6, 3, 1]),
        ("caduceus", "ACGTNa ßẗ[MASK]", [7, 8, 9, 10, 11, 7, 6, 6, 6, 10, 6, 3, 1]),
    ],
)
def test_preset_ids(preset, text, expected):
    assert ids(Tokenizer.from_pretrained(preset), [text]) == [expected]


@pytest.mark.parametrize(
    ("preset", "size", "padded"),
    [
        ("dna", 10, [2, 3, 0]),
        ("rna", 10, [2, 3, 0]),
        ("protein", 33, [2, 3, 0]),
        ("glm2", 37, [1]),
        ("chess", 47, [0, 1, 2]),
        ("esm2", 33, [0, 2, 1]),
        ("evo2", 512, [1]),
        ("hyenadna", 12, [4, 1]),
        ("caduceus", 12, [4, 1]),
    ],
)
def test_preset_sizes_and_padding(preset, size, padded):
    tok = Tokenizer.from_pretrained(preset)
    assert len(tok) == size
    assert tok(["", "A"])["input_ids"][0].tolist() == padded


def test_alphabet_presets_use_the_pair_template_of_bert_and_decode_without_spaces():
    tok = Tokenizer.from_pretrained("dna")
    batch = tok(["AC"], ["g"], return_token_type_ids=True)
    assert batch["input_ids"].tolist() == [[2, 5, 6, 3, 7, 3]]
    assert batch["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1]]
    assert tok.batch_decode(batch["input_ids"], skip_special_tokens=True) == ["ACG"]


def test_evo2_ids_are_utf8_bytes():
    tok = Tokenizer.from_pretrained("evo2")
    text = "".join(map(chr, range(0x800))) + "한😀"
    assert bare(tok, text) == list(text.encode())
    assert tok.decode(bare(tok, text), skip_special_tokens=True) == text[2:]


def character_class(name, fold, tokens=HYENA_TOKENS):
    """A transformers class that follows the published rule: one id a character, then the separator."""
    vocab = {token: index for index, token in enumerate(tokens)}
    methods = {
        "get_vocab": lambda self: dict(vocab),
        "_tokenize": lambda self, text: list(fold(text)),
        "_convert_token_to_id": lambda self, token: vocab.get(token, vocab["[UNK]"]),
        "build_inputs_with_special_tokens": lambda self, ids, pair=None: [*ids, vocab["[SEP]"]],
    }
    roles = {f"{word}_token": f"[{word.upper()}]" for word in ("bos", "sep", "cls", "pad", "mask", "unk")}
    kind = type(name, (PreTrainedTokenizer,), methods)
    return kind(**roles, eos_token="[SEP]", padding_side="left")


@pytest.mark.parametrize(("name", "fold"), [("HyenaDNATokenizer", str), ("CaduceusTokenizer", str.upper)])
def test_character_classes_by_preset_folder_and_object(name, fold, tmp_path):
    reference = character_class(name, fold)
    config = {"tokenizer_class": name, "auto_map": {"AutoTokenizer": [f"owner/model--code.{name}", None]}}
    preset = name.removesuffix("Tokenizer").lower()
    texts = [
        *texts_for(HYENA_TOKENS),
        "".join(map(chr, range(0xD800))),
        "".join(map(chr, range(0xE000, 0x10000))),
    ]
    expected = reference(texts)["input_ids"]
    assert ids(Tokenizer.from_pretrained(preset), texts) == expected
    assert ids(Tokenizer.from_pretrained(write(tmp_path, tokenizer_config=config)), texts) == expected
    assert ids(Tokenizer.from_hf(reference), texts) == expected


def test_hyenadna_in_upper_case_is_caduceus_on_ascii():
    texts = ["".join(map(chr, range(128))), "a[MASK][mask]"]
    upper = Tokenizer.from_pretrained("hyenadna", case="upper")
    assert ids(upper, texts) == ids(Tokenizer.from_pretrained("caduceus"), texts)
    assert "host" not in repr(upper)


def test_a_fork_with_other_ids_is_refused(tmp_path):
    config = {"tokenizer_class": "CaduceusTokenizer", "added_tokens_decoder": {1: {"content": "[EOS]"}}}
    with pytest.raises(UnsupportedTokenizerError, match=r"'\[EOS\]' the id 1"):
        Tokenizer.from_pretrained(write(tmp_path, tokenizer_config=config))
    with pytest.raises(UnsupportedTokenizerError, match="other ids than the published class"):
        Tokenizer.from_hf(character_class("CaduceusTokenizer", str))


def test_a_folder_that_names_the_class_of_evo(tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["tokenizer.ByteTokenizer", None]}, "padding_side": "left"}
    write(tmp_path, tokenizer_config=config, config={"model_type": "stripedhyena"})
    assert Tokenizer.from_pretrained(tmp_path)(["A", "AC"])["input_ids"].tolist() == [[1, 65], [65, 67]]
    with pytest.raises(UnsupportedTokenizerError, match="not Evo's"):
        Tokenizer.from_pretrained(write(tmp_path, config={"model_type": "gpt2"}))


def test_a_folder_that_names_the_class_of_glm2(tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["glm_tokenizer.gLM2Tokenizer", None]}}
    write(tmp_path, tokenizer=as_tokenizers(load_pretrained("glm2")), tokenizer_config=config)
    assert bare(Tokenizer.from_pretrained(tmp_path), "<+>Ka") == [33, 15, 29]
    with pytest.raises(UnsupportedTokenizerError, match="gLM2Tokenizer"):
        Tokenizer.from_pretrained(write(tmp_path, tokenizer=letters_tokenizer()))


def kmers_by_hand(text, alphabet, k, stride):
    tokens = [*BERT_SPECIALS, *map("".join, product(alphabet, repeat=k)), *(alphabet if k > 1 else "")]
    text = "".join(text.split())
    starts = range(0, len(text) - k + 1, stride)
    pieces = [text[start : start + k] for start in starts] + list(text[starts[-1] + k if starts else 0 :])
    return [tokens.index(piece) if piece in tokens else 1 for piece in pieces]


@pytest.mark.parametrize(("k", "stride"), [(1, 1), (2, 2), (3, 3), (3, 1), (4, 3)])
def test_alphabets_follow_the_frame_and_tail_rules(k, stride):
    rng = random.Random(k)
    texts = ["".join(rng.choices("TGCA" * 6 + "Na \né", k=rng.randrange(20))) for _ in range(200)]
    tok = Tokenizer.from_alphabet("TGCA", k=k, stride=stride)
    assert ids(tok, texts, add_special_tokens=False) == [
        kmers_by_hand(text, "TGCA", k, stride) for text in texts
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alphabet": ""}, "empty"),
        ({"alphabet": "ACGA"}, "'A' more than once"),
        ({"alphabet": "A C"}, "whitespace"),
        ({"alphabet": ["A", "CG"]}, "one character"),
        ({"alphabet": set("AC")}, "must be a string"),
        ({"alphabet": "ACGT", "k": 0}, "k must be at least 1"),
        ({"alphabet": "ACGT", "k": 2.0}, "k must be an integer"),
        ({"alphabet": "ACGT", "k": 11}, "too large"),
        ({"alphabet": "ACGT", "k": 10**12}, "too large"),
        ({"alphabet": "ACGT", "k": 3, "stride": 4}, "would skip"),
        ({"alphabet": "[PAD]", "k": 5}, "special tokens"),
    ],
)
def test_a_bad_alphabet_is_explained(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Tokenizer.from_alphabet(**arguments)
