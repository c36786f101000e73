import random
import re
import string

import pytest
import tokenizers
from loading.kit import (
    CODONS,
    KMER_ENTRIES,
    as_tokenizers,
    bare,
    bert_folder,
    esm_folder,
    ids,
    letters_file,
    letters_tokenizer,
    texts_for,
)
from transformers import AutoTokenizer

from gputok import Tokenizer
from gputok.loading import apply_settings, load_live
from gputok.tokenizer import compiled_of

SWAP = {"A": "T", "T": "A"}


def substituted(text, special, case=None, translate=None):
    """What the settings promise: special tokens first, then case, then all translations at once."""
    folded = {"upper": str.upper, "lower": str.lower, None: str}[case]
    table = {ord(c): (translate or {}).get(folded(c), folded(c)) for c in map(chr, range(128))}
    parts = re.split(f"({'|'.join(map(re.escape, special))})", text)
    return "".join(part if part in special else part.translate(table) for part in parts)


def test_any_mapping_is_written_as_steps_that_equal_it():
    rng = random.Random(0)
    core = letters_tokenizer(string.ascii_letters + "\ue000\ue002")
    letters = "ACGTUacgtu"
    for _ in range(300):
        keys = rng.sample(letters, rng.randrange(len(letters)))
        values = rng.sample(keys, len(keys)) if rng.random() < 0.5 else rng.choices(letters, k=len(keys))
        settings = {
            "case": rng.choice([None, "upper", "lower"]),
            "translate": dict(zip(keys, values, strict=True)),
        }
        text = f"{letters}[MASK]\ue000\ue001\ue002\ue003"
        written = as_tokenizers(apply_settings(load_live(core), **settings))
        assert written.encode(text).ids == core.encode(substituted(text, ["[MASK]"], **settings)).ids


@pytest.mark.parametrize(
    "settings",
    [
        {"case": "upper"},
        {"translate": {"U": "T"}},
        {"translate": SWAP},
        {"case": "upper", "translate": {"A": "C", "C": "G"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["esm", "k-mers", "bert"])
def test_settings_equal_changing_the_text_first(kind, settings, tmp_path):
    folder = {
        "esm": lambda: esm_folder(tmp_path),
        "k-mers": lambda: esm_folder(tmp_path, KMER_ENTRIES, eos_token=None),
        "bert": lambda: bert_folder(tmp_path),
    }[kind]()
    reference = AutoTokenizer.from_pretrained(folder)
    special = reference.all_special_tokens
    changed = {text: substituted(text, special, **settings) for text in texts_for(reference.get_vocab(), 200)}
    # A special token that only the settings spell is not matched, while the reference would see it.
    texts = [text for text, after in changed.items() if all(text.count(s) == after.count(s) for s in special)]
    expected = reference([changed[text] for text in texts])["input_ids"]
    assert ids(Tokenizer.from_pretrained(folder, **settings), texts) == expected


def test_settings_on_top_of_saved_settings(tmp_path):
    Tokenizer.from_pretrained("esm2", translate={"U": "T"}).save_pretrained(tmp_path)
    assert Tokenizer.from_pretrained(tmp_path, translate={"T": "U"}).tokenize("TUA") == ["T", "T", "A"]


def test_a_normalized_added_token_is_not_rewritten_by_the_settings():
    core = letters_tokenizer()
    core.add_tokens(["U", "m6A"])
    tok = Tokenizer.from_hf(core, case="upper", translate={"U": "T"})
    assert tok.tokenize("TUum6A") == ["T", "U", "T", "m6A"]


def test_settings_leave_normalized_names_in_brackets_to_the_raw_text():
    core = letters_tokenizer(special=[tokenizers.AddedToken("[MASK]", normalized=True)])
    tok = Tokenizer.from_hf(core, case="upper")
    assert bare(tok, "a[MASK][mask]") == [5, 4, 1, 1, 5, 1, 1, 1]
    assert not compiled_of(tok).host_rules


def test_a_swap_is_exact_on_every_byte():
    text = "AT\ue000\ue001"
    assert bare(Tokenizer.from_pretrained("evo2", translate=SWAP), text) == list("TA\ue000\ue001".encode())


def test_translate_takes_a_table_of_maketrans():
    assert Tokenizer.from_pretrained("dna", translate=str.maketrans("ACGT", "TGCA")).tokenize("AAC") == list(
        "TTG"
    )


@pytest.mark.parametrize("stride", [3, 1, 2])
def test_split_every_equals_writing_the_spaces(stride, tmp_path):
    reference = AutoTokenizer.from_pretrained(bert_folder(tmp_path))
    tok = Tokenizer.from_pretrained(tmp_path, split_every=3, split_stride=stride, case="upper")
    rng = random.Random(stride)
    texts = ["".join(rng.choices("ACGT" * 9 + "Na\n-", k=rng.randrange(25))) for _ in range(200)]

    def spaced(text):
        text = text.replace("\n", "").upper()
        return " ".join(
            text[i : i + 3] for i in range(0, len(text) if stride == 3 else len(text) - 2, stride)
        )

    assert ids(tok, texts) == reference([spaced(text) for text in texts])["input_ids"]


def test_split_every_with_longest_match(tmp_path):
    assert bare(Tokenizer.from_pretrained("esm2", split_every=1), "MJJ<mask>A") == [20, 3, 3, 32, 5]
    codons = esm_folder(tmp_path / "codons", ["<cls>", "<pad>", "<eos>", "<unk>", "<mask>", *CODONS[5:]])
    assert Tokenizer.from_pretrained(codons, split_every=3).tokenize("NAAACG") == ["<unk>", "ACG"]
    with pytest.raises(ValueError, match="leave split_every out"):
        Tokenizer.from_pretrained(esm_folder(tmp_path, KMER_ENTRIES), split_every=3)


def test_a_role_does_not_change_how_text_is_split(tmp_path):
    tok = Tokenizer.from_file(letters_file(tmp_path, letters_tokenizer(special=[])), pad_token="[PAD]")
    assert tok.pad_token_id == 0
    assert bare(tok, "[PAD]") == [1, 1, 5, 1, 1]
    assert tok.mask_token_id is None


def test_where_the_pad_token_comes_from():
    core = letters_tokenizer(special=["<|PAD|>"])
    assert Tokenizer.from_hf(core).pad_token == "<|PAD|>"
    core.enable_padding(pad_token="absent", pad_id=3)
    assert Tokenizer.from_hf(core).pad_token == "[SEP]"
    core.enable_padding(pad_token="[MASK]", pad_id=4, direction="left")
    assert Tokenizer.from_hf(core)(["", "A"])["input_ids"][0].tolist() == [4, 2, 3]
    assert Tokenizer.from_hf(core, pad_token=tokenizers.AddedToken("A")).pad_token_id == 5


def test_settings_are_defaults_for_calls():
    tok = Tokenizer.from_pretrained("dna", padding_side="left", truncation_side="left", model_max_length=4)
    assert tok(["ACG", "T"], truncation=True)["input_ids"].tolist() == [[2, 6, 7, 3], [0, 2, 8, 3]]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"pad_tokn": "x"}, TypeError, "'pad_tokn'. Did you mean 'pad_token'"),
        ({"trust_remote_code": True}, TypeError, "Leave it out: gputok never runs"),
        ({"zzz": 1}, TypeError, "'zzz'. The settings are"),
        ({"pad_token": "[PAD]"}, ValueError, r"'\[PAD\]' is not in the vocabulary.*<pad>"),
        ({"pad_token": 1}, TypeError, "pad_token must be a token"),
        ({"padding_side": "both"}, ValueError, "padding_side must be"),
        ({"model_max_length": 0}, ValueError, "model_max_length must be at least 1"),
        ({"case": "title"}, ValueError, "case must be"),
        ({"translate": "UT"}, TypeError, "translate must be a dict"),
        ({"translate": {"é": "e"}}, ValueError, "one ASCII character"),
        ({"translate": {"U": "TT"}}, ValueError, "one ASCII character"),
        ({"split_every": 3}, ValueError, "does not split on spaces"),
        ({"split_every": True}, TypeError, "split_every must be an integer"),
        ({"split_stride": 1}, ValueError, "needs split_every"),
        ({"split_every": 2, "split_stride": 3}, ValueError, "would skip"),
        ({"strict": "yes"}, TypeError, "strict must be"),
    ],
    ids=str,
)
def test_a_bad_setting_is_explained(settings, error, message):
    with pytest.raises(error, match=message):
        Tokenizer.from_pretrained("glm2", **settings)
