import json
import os

import pytest
from loading.kit import bare, bert_folder, esm_folder, ids, letters_file, letters_tokenizer, write

from gputok import Tokenizer, UnknownCharacterError
from gputok.loading.files.reading import MAX_FILE_BYTES

CLEAN = letters_tokenizer().to_str(pretty=True)


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), f"\n{CLEAN}\n\n".replace("\n", "\r\n").encode()],
    ids=["byte-order mark", "UTF-16", "CRLF"],
)
def test_a_file_saved_on_windows_loads(content, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(content)
    assert ids(Tokenizer.from_file(tmp_path / "tokenizer.json"), ["ACGT"]) == [[2, 5, 6, 7, 8, 3]]


@pytest.mark.parametrize("make", [esm_folder, bert_folder])
def test_a_vocabulary_saved_on_windows_loads(make, tmp_path):
    clean = Tokenizer.from_pretrained(make(tmp_path)).get_vocab()
    file = tmp_path / "vocab.txt"
    file.write_bytes((file.read_text() + "\n").replace("\n", " \r\n").encode("utf-8-sig"))
    assert Tokenizer.from_pretrained(tmp_path).get_vocab() == clean


def test_a_vocabulary_with_cr_line_ends_is_explained(tmp_path):
    file = bert_folder(tmp_path) / "vocab.txt"
    file.write_text(file.read_text().replace("\n", "\r"))
    with pytest.raises(ValueError, match=r"vocab\.txt ends its lines with CR"):
        Tokenizer.from_pretrained(tmp_path)


def edited(**changes):
    return json.dumps(json.loads(CLEAN) | changes).encode()


def nested(levels):
    step = {"type": "Lowercase"}
    for _ in range(levels):
        step = {"type": "Sequence", "normalizers": [step]}
    return step


BAD_FILES = {
    "it is empty": b" \n",
    "'My tokenizer' stands above the JSON": f"My tokenizer\n{CLEAN}".encode(),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    r"not valid JSON: .* at line \d+, column \d+": CLEAN[:200].encode(),
    "not UTF-8": b"\x1f\x8b\x08\xff\xfe\xfd",
    "must hold a JSON object": b"[1, 2]",
    "too deep for a tokenizer file": b"[" * 200_000,
    "nested more than 64 levels": edited(unread=nested(32)),
    "no 'model' object": b'{"tokenizer_class": "EsmTokenizer"}',
    "'model.vocab' must map": edited(model={"type": "BPE", "vocab": ["A"]}),
    "'added_tokens' must be a list": edited(added_tokens=["[PAD]"]),
    "'padding' must be an object": edited(padding=True),
    "a Sequence needs a list": edited(pre_tokenizer={"type": "Sequence"}),
}
MODEL = json.loads(CLEAN)["model"]
BAD_MODELS = {
    "needs the token 'AC', which is not in the vocabulary": MODEL | {"merges": [["A", "C"]]},
    "needs the token 'x'": MODEL | {"merges": ["A x"]},
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_model_that_names_a_missing_token_fails_at_load(message, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(edited(model=BAD_MODELS[message]))
    with pytest.raises(ValueError, match=message):
        Tokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_gets_a_message_with_its_name_and_the_cause(message, tmp_path):
    (tmp_path / "mine.json").write_bytes(BAD_FILES[message])
    with pytest.raises(ValueError, match=f"mine.json.*{message}"):
        Tokenizer.from_file(tmp_path / "mine.json")


def test_a_missing_unknown_token_fails_on_the_text_that_needs_it(tmp_path):
    (tmp_path / "t.json").write_bytes(edited(model=MODEL | {"unk_token": "<unk>"}))
    tok = Tokenizer.from_file(tmp_path / "t.json")
    assert tok.encode("A") == [2, 5, 3]
    with pytest.raises(UnknownCharacterError):
        tok("x")


def test_a_huge_file_is_refused(tmp_path):
    file = tmp_path / "weights.bin"
    file.touch()
    os.truncate(file, MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="too large for a tokenizer file"):
        Tokenizer.from_file(file)


def test_a_pipe_is_read_up_to_the_same_limit(monkeypatch):
    def from_pipe():
        reading, writing = os.pipe()
        os.write(writing, CLEAN.encode())
        os.close(writing)
        with os.fdopen(reading):
            return Tokenizer.from_pretrained(f"/dev/fd/{reading}")

    assert bare(from_pipe(), "A") == [5]
    monkeypatch.setattr("gputok.loading.files.reading.MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="too large for a tokenizer file"):
        from_pipe()


def test_a_wrong_path_says_what_to_pass(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        Tokenizer.from_file(tmp_path / "absent.json")
    with pytest.raises(FileNotFoundError, match=r"no tokenizer file or folder absent\.json"):
        Tokenizer.from_pretrained("absent.json")
    with pytest.raises(FileNotFoundError, match="has no tokenizer file"):
        Tokenizer.from_pretrained(tmp_path)
    with pytest.raises(IsADirectoryError, match="from_pretrained"):
        Tokenizer.from_file(tmp_path)
    with pytest.raises(ValueError, match="pass its folder"):
        Tokenizer.from_pretrained(esm_folder(tmp_path) / "vocab.txt")
    with pytest.raises(TypeError, match="from_hf"):
        Tokenizer.from_pretrained(letters_tokenizer())


def test_a_file_is_read_without_its_neighbours(tmp_path):
    file = letters_file(write(tmp_path, tokenizer_config={"pad_token": "<new>"}))
    assert Tokenizer.from_file(file).pad_token_id == Tokenizer.from_pretrained(file).pad_token_id == 0
    assert Tokenizer.from_pretrained(tmp_path).pad_token_id == 9


def test_a_folder_hides_a_preset_only_if_it_holds_a_tokenizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dna").mkdir()
    assert bare(Tokenizer.from_pretrained("dna"), "A") == [5]
    letters_file(tmp_path / "dna", letters_tokenizer("TGCA"))
    assert bare(Tokenizer.from_pretrained("dna"), "A") == [8]
