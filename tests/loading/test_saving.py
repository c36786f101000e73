import json
from pathlib import Path

import pytest
from loading.kit import KMER_ENTRIES, bare, bert_folder, esm_folder, ids, letters_tokenizer, texts_for, write
from transformers import AutoTokenizer

from gputok import Tokenizer, UnknownCharacterError
from gputok.loading.presets import PRESETS
from gputok.tokenizer import compiled_of

SWAP = {"A": "T", "T": "A"}
FOR_BOTH = {
    **{name: lambda _, name=name: Tokenizer.from_pretrained(name) for name in PRESETS},
    "swap": lambda _: Tokenizer.from_pretrained("glm2", case="upper", translate=SWAP, padding_side="left"),
    "codons": lambda _: Tokenizer.from_alphabet("ACGT", k=3, case="upper"),
    "split": lambda folder: Tokenizer.from_pretrained(bert_folder(folder), split_every=3),
    "k-mers": lambda folder: Tokenizer.from_pretrained(esm_folder(folder, KMER_ENTRIES, eos_token=None)),
    "changed esm": lambda _: Tokenizer.from_pretrained("esm2", case="upper", translate={"U": "X"}),
    "esm with another role": lambda _: Tokenizer.from_pretrained("esm2", pad_token="<eos>"),
    "swapped bytes": lambda _: Tokenizer.from_pretrained("evo2", translate=SWAP),
    "swapped esm": lambda _: Tokenizer.from_pretrained("esm2", translate=SWAP),
    "swapped k-mers": lambda folder: Tokenizer.from_pretrained(
        esm_folder(folder, [*KMER_ENTRIES, "(.*)", "x|y", "\\", "^$", "[{+?}]"]), case="upper", translate=SWAP
    ),
}
FOR_GPUTOK_ALONE = {
    "overlapping": lambda _: Tokenizer.from_alphabet("ACGT", k=3, stride=1),
    "overlapping split": lambda path: Tokenizer.from_pretrained(
        bert_folder(path), split_every=3, split_stride=1
    ),
}


def save_and_reload(tok, folder):
    written = tok.save_pretrained(folder)
    assert sorted(map(Path, written)) == sorted(folder.iterdir())
    reloaded = Tokenizer.from_pretrained(folder)
    assert compiled_of(reloaded).source.document == compiled_of(tok).source.document
    assert compiled_of(reloaded).source.roles == compiled_of(tok).source.roles
    assert compiled_of(reloaded).fingerprint == compiled_of(tok).fingerprint
    return reloaded


@pytest.mark.parametrize("name", FOR_BOTH)
def test_auto_tokenizer_loads_the_same_ids(name, tmp_path):
    tok = FOR_BOTH[name](tmp_path / "original")
    reloaded = save_and_reload(tok, tmp_path / "saved")
    texts = texts_for(tok.get_vocab())
    expected = AutoTokenizer.from_pretrained(tmp_path / "saved")(texts, padding=True)["input_ids"]
    assert tok(texts)["input_ids"].tolist() == reloaded(texts)["input_ids"].tolist() == expected


@pytest.mark.parametrize("name", FOR_GPUTOK_ALONE)
def test_auto_tokenizer_fails_on_what_it_cannot_express(name, tmp_path):
    tok = FOR_GPUTOK_ALONE[name](tmp_path / "original")
    texts = texts_for(tok.get_vocab())
    assert ids(save_and_reload(tok, tmp_path / "saved"), texts) == ids(tok, texts)
    with pytest.raises(Exception, match="did not match any variant"):
        AutoTokenizer.from_pretrained(tmp_path / "saved")


def test_an_unchanged_esm_tokenizer_is_saved_for_its_own_class(tmp_path):
    Tokenizer.from_pretrained("esm2", model_max_length=1026).save_pretrained(tmp_path)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert (type(reference).__name__, reference.model_max_length) == ("EsmTokenizer", 1026)


@pytest.mark.parametrize("model_type", ["esm", "modernbert", "bert", "llama"])
@pytest.mark.parametrize("preset", ["esm2", "dna"])
def test_the_model_saved_beside_it_does_not_change_the_ids(preset, model_type, tmp_path):
    tok = Tokenizer.from_pretrained(preset)
    tok.save_pretrained(write(tmp_path, config={"model_type": model_type}))
    texts = texts_for(tok.get_vocab())
    assert AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"] == ids(tok, texts)
    assert ids(Tokenizer.from_file(tmp_path / "tokenizer.json"), texts) == ids(tok, texts)


@pytest.mark.parametrize("preset", ["esm2", "evo2"])
def test_swaps_stay_off_the_host_after_transformers_saves_them_again(preset, tmp_path):
    Tokenizer.from_pretrained(preset, translate=SWAP).save_pretrained(tmp_path)
    tok = Tokenizer.from_pretrained(tmp_path, translate={"A": "C", "C": "A"})
    tok.save_pretrained(tmp_path)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    reference.save_pretrained(tmp_path)
    for reloaded in (Tokenizer.from_pretrained(tmp_path), Tokenizer.from_hf(reference)):
        assert reloaded.tokenize("ACGT") == reference.tokenize("ACGT") == list("CTGA")
        assert not compiled_of(reloaded).host_rules


def test_a_saved_swap_that_was_edited_is_read_as_it_stands(tmp_path):
    Tokenizer.from_hf(letters_tokenizer(), translate=SWAP).save_pretrained(tmp_path)
    document = json.loads((tmp_path / "tokenizer.json").read_text(encoding="utf-8"))
    steps, texts = document["normalizer"]["normalizers"], ["ACGT\ue000A\ue000\ue001T"]
    for index in range(len(steps)):
        for edit in ([], [steps[index] | {"content": "G"}], [steps[index]] * 2):
            edited = {"type": "Sequence", "normalizers": [*steps[:index], *edit, *steps[index + 1 :]]}
            write(tmp_path, tokenizer=document | {"normalizer": edited})
            expected = AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"]
            assert ids(Tokenizer.from_pretrained(tmp_path), texts) == expected


def test_a_role_that_is_not_an_added_token_is_not_added_by_transformers(tmp_path):
    core = letters_tokenizer(special=[])
    core.enable_padding(pad_token="[PAD]")
    tok = Tokenizer.from_hf(core, mask_token="[MASK]")
    reloaded = save_and_reload(tok, tmp_path)
    assert (reloaded.pad_token_id, reloaded.mask_token_id) == (0, 4)
    assert AutoTokenizer.from_pretrained(tmp_path)(["[PAD][MASK]"])["input_ids"] == ids(tok, ["[PAD][MASK]"])


def test_saving_over_another_tokenizer_keeps_the_model_and_nothing_that_would_win(tmp_path):
    stale = {"special_tokens_map": {"pad_token": "AC"}, "added_tokens": {"GT": 40}}
    write(bert_folder(tmp_path), tokenizer=letters_tokenizer(), config={"model_type": "bert"}, **stale)
    for preset in ("esm2", "dna", "esm2"):
        tok = Tokenizer.from_pretrained(preset)
        tok.save_pretrained(tmp_path)
        texts = ["ACGT[MASK]<mask>"]
        assert ids(Tokenizer.from_pretrained(tmp_path), texts) == ids(tok, texts)
        assert AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"] == ids(tok, texts)
    assert (tmp_path / "config.json").exists()


def test_saving_does_not_write_through_a_link(tmp_path):
    (tmp_path / "blob").write_text("shared with other snapshots")
    (tmp_path / "tokenizer.json").symlink_to("blob")
    Tokenizer.from_pretrained("dna").save_pretrained(tmp_path)
    assert (tmp_path / "blob").read_text() == "shared with other snapshots"
    with pytest.raises(NotADirectoryError, match="takes a folder"):
        Tokenizer.from_pretrained("dna").save_pretrained(tmp_path / "blob")


def test_changes_made_by_transformers_to_a_saved_folder_are_read(tmp_path):
    Tokenizer.from_pretrained("dna", pad_token="N").save_pretrained(tmp_path)
    edited = AutoTokenizer.from_pretrained(tmp_path)
    edited.add_special_tokens({"pad_token": "<new>"})
    edited.save_pretrained(tmp_path)
    assert Tokenizer.from_pretrained(tmp_path).pad_token_id == 10


def test_a_folder_saved_in_format_1_stays_readable():
    tok = Tokenizer.from_pretrained(Path(__file__).parent / "format_1")
    assert tok(["acgt", "C"], truncation=True)["input_ids"].tolist() == [[2, 6, 8, 3], [9, 2, 10, 3]]
    with pytest.raises(UnknownCharacterError):
        bare(tok, "AX")


def test_a_swap_saved_in_format_1_is_still_recognised():
    tok = Tokenizer.from_pretrained(Path(__file__).parent / "format_1_swap")
    assert ids(tok, ["TAATxx<mask>"]) == [[0, 7, 6, 5, 3, 4, 2]]
    assert not compiled_of(tok).host_rules


def test_a_newer_format_is_refused(tmp_path):
    Tokenizer.from_pretrained("dna").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    write(tmp_path, tokenizer_config=config | {"gputok": {"format": 2}})
    with pytest.raises(ValueError, match="newer gputok, in format 2"):
        Tokenizer.from_pretrained(tmp_path)
