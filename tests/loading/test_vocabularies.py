import pickle
import re

import pytest
from loading.kit import BERT_SPECIALS, CODONS, ids, texts_for, write
from transformers import AutoTokenizer

from gputok import Tokenizer, UnknownCharacterError

ENTRIES = [*CODONS, *"ACGT", "AC", "é", "<+>"]
BERT_LIKE = {"template": "[CLS] $A [SEP]", "unk_token": "[UNK]"}


def longest_matches(text):
    pieces, is_in_run = [], False
    while text:
        entry = max((entry for entry in ENTRIES if text.startswith(entry)), key=len, default="")
        if entry or not (is_in_run or text[0].isspace()):
            pieces.append(entry)
        is_in_run = not entry and not text[0].isspace()
        text = text[len(entry) or 1 :]
    return pieces


RULES = {
    "characters": list,
    "whitespace": str.split,
    "longest": longest_matches,
    1: list,
    3: lambda text: [text[at : at + 3] for at in range(0, len(text), 3)],
}


def numbers(pieces):
    return [ENTRIES.index(piece if piece in ENTRIES else "[UNK]") for piece in pieces]


@pytest.mark.parametrize("split", RULES)
def test_each_split_gives_the_ids_of_its_rule_and_keeps_them_when_saved(split, tmp_path):
    tok = Tokenizer.from_vocab(ENTRIES, split=split, **BERT_LIKE)
    texts = texts_for(ENTRIES, count=200)
    expected = [numbers(["[CLS]", *RULES[split](text), "[SEP]"]) for text in texts]
    tok.save_pretrained(tmp_path)
    for each in (tok, pickle.loads(pickle.dumps(tok)), Tokenizer.from_pretrained(tmp_path)):
        assert ids(each, texts) == expected
    for each in (tok.to_hf(), AutoTokenizer.from_pretrained(tmp_path)):
        assert each(texts)["input_ids"] == expected


def test_the_pieces_of_a_pattern_are_its_matches():
    pattern = r"(\[[^\]]+]|AC?|[GT]{3}|<.*?>|[a-z])"
    tok, texts = Tokenizer.from_vocab(ENTRIES, pattern=pattern, **BERT_LIKE), texts_for(ENTRIES, count=200)
    assert ids(tok, texts) == [numbers(["[CLS]", *re.findall(pattern, text), "[SEP]"]) for text in texts]


@pytest.mark.parametrize("rule", [*({"split": split} for split in RULES), {"pattern": r"\w+"}], ids=str)
def test_with_no_unknown_token_an_unknown_piece_raises(rule, tmp_path):
    tok = Tokenizer.from_vocab(ENTRIES, **rule)
    tok.save_pretrained(tmp_path)
    for each in (tok, tok.to_hf(), Tokenizer.from_pretrained(tmp_path)):
        assert each.encode("A") == numbers("A")
        with pytest.raises(UnknownCharacterError):
            each(["A", "Ax"])


def test_special_tokens_are_found_before_the_cut_and_skipped_in_decoding():
    tok = Tokenizer.from_vocab(ENTRIES, split=3, special_tokens=BERT_SPECIALS, **BERT_LIKE)
    assert tok.tokenize("ACGA[MASK]TTT<+>") == ["ACG", "A", "[MASK]", "TTT", "<+>"]
    assert tok.decode(tok.encode("ACG[MASK]<+>"), skip_special_tokens=True) == "ACG<+>"
    assert (tok.pad_token, tok.mask_token, tok.bos_token) == ("[PAD]", "[MASK]", None)


def test_a_template_may_give_type_ids_and_then_takes_no_pairs():
    tok = Tokenizer.from_vocab(ENTRIES, template="[CLS]:2 $A:1 [SEP]", unk_token="[UNK]")
    assert tok("A", return_token_type_ids=True).token_type_ids.tolist() == [[2, 1, 0]]
    with pytest.raises(ValueError, match="no template for pairs"):
        tok("A", "C")


@pytest.mark.parametrize(
    "content", [b"?\nA\n\nC", b"?\r\nA\r\n\r\nC\r\n", b"\xef\xbb\xbf?\n A\t\n  \nC\n\n\n"], ids=repr
)
def test_a_line_s_number_is_its_id(content, tmp_path):
    (tmp_path / "vocab.txt").write_bytes(content)
    assert Tokenizer.from_vocab(tmp_path / "vocab.txt", unk_token="?").encode("ACx") == [1, 3, 0]


def test_a_dict_or_its_json_file_may_skip_ids(tmp_path):
    vocab = {"C": 7, "?": 0, " ": 3}
    for given in (vocab, str(write(tmp_path, vocab=vocab) / "vocab.json")):
        assert Tokenizer.from_vocab(given, unk_token="?", case="upper").encode("c x") == [7, 3, 0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"vocab": {"A", "C"}}, TypeError, "not set"),
        ({"vocab": "ACGT"}, FileNotFoundError, r"list\('ACGT'\)"),
        ({"vocab": []}, ValueError, "empty"),
        ({"vocab": ["A", "A"]}, ValueError, "'A' more than once"),
        ({"vocab": {0: "A"}}, TypeError, "must be strings"),
        ({"vocab": {"A": 0.0}}, TypeError, "id of 'A'"),
        ({"split": "words"}, ValueError, "split must be"),
        ({"split": 0}, ValueError, "at least 1"),
        ({"split": 3, "pattern": "A"}, ValueError, "only one"),
        ({"template": "[CLS] [SEP]"}, ValueError, "exactly once"),
        ({"template": "<s> $A"}, ValueError, "'<s>', which is not in"),
        ({"special_tokens": "[CLS]"}, TypeError, "a list"),
        ({"special_tokens": ["<s>"]}, ValueError, "'<s>', which is not in"),
        ({"unk_token": "<unk>"}, ValueError, "'<unk>', which is not in"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        Tokenizer.from_vocab(**{"vocab": ENTRIES} | arguments)
