import copy
import pickle
import subprocess
import sys

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from datasets.fingerprint import Hasher
from loading.kit import bert_folder, esm_folder, ids, letters_tokenizer, texts_for
from transformers import AutoTokenizer

import gputok
from gputok import Tokenizer, UnknownCharacterError

SEQUENCES = ["MKTAYIAKQR", "MKV", "GAVLIJJK", "MK<mask>A", "ACDEFGHIKLMNPQ", "W"]
CALLS = [
    {},
    {"add_special_tokens": False, "return_attention_mask": False, "return_length": True},
    {"padding": True, "return_special_tokens_mask": True, "return_token_type_ids": True},
    {"padding": True, "padding_side": "left", "pad_to_multiple_of": 8, "return_length": True},
    {"padding": "max_length", "truncation": True, "max_length": 7, "return_offsets_mapping": True},
    {"max_length": 6, "return_offsets_mapping": True},
    {"truncation": True, "stride": 1},
    {"truncation": True, "max_length": 8, "stride": 1, "return_overflowing_tokens": True},
    {"split_special_tokens": True},
]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = bert_folder(tmp_path_factory.mktemp("bert"))
    return Tokenizer.from_pretrained(folder).to_hf(), AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def esm():
    return Tokenizer.from_pretrained("esm2").to_hf()


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.EsmConfig(vocab_size=33, pad_token_id=1, mask_token_id=32, **sizes)
    return transformers.EsmForMaskedLM(config).eval()


@pytest.mark.parametrize("options", CALLS, ids=str)
def test_calls_return_what_transformers_returns(both, options):
    ours, theirs = both
    texts = texts_for(theirs.get_vocab(), count=12)
    pairs = texts[::-1]
    inputs = [(texts,), (texts[1],), (texts, pairs), (texts[1], pairs[1]), (texts[1], "")]
    for arguments in [*inputs, (list(zip(texts, pairs, strict=True)),), ([texts[0], (texts[1], texts[2])],)]:
        assert dict(ours(*arguments, **options)) == dict(theirs(*arguments, **options))


@pytest.mark.parametrize("kind", ["pt", "np"])
def test_tensors(both, kind):
    for text, padding in [("AAA AAC", False), (["AAA", "AAC"], False), (["AAA AAC", ""], True)]:
        ours, theirs = (tok(text, padding=padding, return_tensors=kind, return_length=True) for tok in both)
        assert ours.keys() == theirs.keys()
        for key, expected in theirs.items():
            assert (type(ours[key]), ours[key].dtype) == (type(expected), expected.dtype)
            assert np.array_equal(ours[key], expected)


def test_ragged_rows_do_not_make_a_tensor(esm):
    with pytest.raises(ValueError, match="padding=True"):
        esm(["A", "AA"], return_tensors="pt")


def test_encoding_runs_on_gputok_and_survives_pickling_without_tokenizers(esm, monkeypatch):
    monkeypatch.setattr(transformers.PreTrainedTokenizerFast, "_encode_plus", None)
    batch = pickle.loads(pickle.dumps(esm(["MK", "A"], padding=True, return_tensors="pt", device="cpu")))
    assert batch.input_ids.tolist() == [[0, 20, 15, 2], [0, 5, 2, 1]]
    with pytest.raises(UnknownCharacterError):
        Tokenizer.from_pretrained("dna", strict=True).to_hf()("AX")


def test_words_and_the_rest_of_the_interface(both):
    ours, theirs = both
    assert isinstance(ours, transformers.PreTrainedTokenizerFast)
    for ask in [
        lambda tok: tok(["AAA", "AAC x AAG"], padding=True).word_ids(1),
        lambda tok: tok("AAA AAC", "AAG").sequence_ids(),
        lambda tok: tok(["AAA", "AAC AAG"], is_split_into_words=True)["input_ids"],
        lambda tok: tok(text_target=["AAA"])["input_ids"],
        lambda tok: tok.tokenize("AAA x"),
        lambda tok: tok.train_new_from_iterator(["AC AC"], 10, show_progress=False).tokenize("AC x"),
        lambda tok: tok.decode(tok.encode("AAA x"), skip_special_tokens=True),
        lambda tok: (len(tok), tok.get_vocab(), sorted(tok.all_special_ids), tok.model_max_length),
    ]:
        assert ask(ours) == ask(theirs)


def test_changes_made_through_transformers_are_followed(tmp_path):
    ours = Tokenizer.from_pretrained(bert_folder(tmp_path)).to_hf()
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    texts = ["AAA<x>AAC aag AAAAAC [MASK]", "AAA"]
    for change in [
        lambda tok: setattr(tok, "padding_side", "left"),
        lambda tok: setattr(tok, "truncation_side", "left"),
        lambda tok: setattr(tok, "pad_token", tok.sep_token),
        lambda tok: tok.add_tokens(["<x>"]),
        lambda tok: tok.add_tokens(["AAA"]),
        lambda tok: tok.add_special_tokens({"pad_token": "<new>"}),
        lambda tok: setattr(tok.backend_tokenizer, "normalizer", tokenizers.normalizers.Replace("a", "A")),
        lambda tok: setattr(tok, "add_eos_token", False),
    ]:
        change(ours)
        change(theirs)
        options = {"padding": True, "truncation": True, "max_length": 8}
        assert dict(ours(texts, **options)) == dict(theirs(texts, **options))
    ours.save_pretrained(tmp_path)
    for reloaded in (Tokenizer.from_pretrained(tmp_path), Tokenizer.from_hf(ours)):
        assert reloaded(texts)["input_ids"].tolist() == theirs(texts, padding=True)["input_ids"]


def test_a_role_that_is_not_an_added_token_stays_so():
    tok = Tokenizer.from_hf(letters_tokenizer(special=[]), pad_token="[PAD]")
    assert tok.to_hf()(["[PAD]", ""], padding=True)["input_ids"] == tok(["[PAD]", ""])["input_ids"].tolist()


def test_one_text_needs_no_pad_token():
    assert Tokenizer.from_hf(letters_tokenizer(special=[])).to_hf()("AC")["input_ids"] == [2, 5, 6, 3]


@pytest.mark.parametrize("preset", ["esm2", "evo2"])
def test_a_swap_is_followed_by_both_libraries(preset):
    hf = Tokenizer.from_pretrained(preset, translate={"A": "T", "T": "A"}).to_hf()
    hf.add_tokens(["<x>"])
    batch = hf("AT<x>C", add_special_tokens=False)
    assert hf.convert_ids_to_tokens(batch["input_ids"]) == batch.tokens() == ["T", "A", "<x>", "C"]


def test_rules_that_tokenizers_lacks_run_on_gputok_or_raise(tmp_path):
    hf = Tokenizer.from_alphabet("ACGT", k=3, stride=1).to_hf()
    hf.add_tokens(["<x>"])
    hf.save_pretrained(tmp_path)
    for each in (hf, pickle.loads(pickle.dumps(hf)), type(hf).from_pretrained(tmp_path)):
        assert each.tokenize("ACGT<x>") == ["ACG", "CGT", "<x>"]
    with pytest.raises(ValueError, match=r"word_ids.*gputok\.Frames"):
        hf("ACGT").word_ids()
    with pytest.raises(Exception, match="Missing"):
        hf.backend_tokenizer.encode("ACG")


@pytest.mark.parametrize("words", [False, True])
def test_pairs_raise_where_the_class_takes_none(words, tmp_path):
    hf = Tokenizer.from_pretrained(esm_folder(tmp_path, eos_token=None)).to_hf()
    with pytest.raises(ValueError, match="no template for pairs"):
        hf(["A"], ["C"], is_split_into_words=words)


def test_the_masking_collator(esm, tmp_path):
    batches = []
    for tok in (esm, AutoTokenizer.from_pretrained(esm_folder(tmp_path))):
        collator = transformers.DataCollatorForLanguageModeling(tok, mlm_probability=0.5)
        torch.manual_seed(1)
        batches.append(collator([tok(text) for text in SEQUENCES]))
    assert (batches[0]["labels"] != -100).any()
    assert all(torch.equal(batches[0][key], batches[1][key]) for key in batches[1])


def test_trainer_trains_and_saves_a_checkpoint_that_reloads(esm, tmp_path):
    losses = []
    for tok in (AutoTokenizer.from_pretrained(esm_folder(tmp_path / "original")), esm):
        rows = [{**tok(text), "labels": tok(text)["input_ids"]} for text in SEQUENCES]
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=2,
            save_steps=2,
            per_device_train_batch_size=3,
            use_cpu=True,
            disable_tqdm=True,
            report_to=[],
        )
        collator = transformers.DataCollatorForTokenClassification(tok)
        trainer = transformers.Trainer(tiny_model(), arguments, collator, rows, processing_class=tok)
        losses.append(trainer.train().training_loss)
    assert losses[0] == losses[1]
    checkpoint = tmp_path / "checkpoint-2"
    expected = esm(SEQUENCES)["input_ids"]
    assert AutoTokenizer.from_pretrained(checkpoint)(SEQUENCES)["input_ids"] == expected
    assert ids(Tokenizer.from_pretrained(checkpoint), SEQUENCES) == expected


def test_trainer_pads_with_the_right_id_by_default(esm, tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True)
    trainer = transformers.Trainer(tiny_model(), arguments, processing_class=esm)
    assert trainer.data_collator([esm("MK"), esm("")])["input_ids"].tolist() == [[0, 20, 15, 2], [0, 2, 1, 1]]


def test_the_fill_mask_pipeline(esm, tmp_path):
    ours, theirs = (
        transformers.pipeline("fill-mask", model=tiny_model(), tokenizer=tok, device="cpu")("MK<mask>AJ")
        for tok in (esm, AutoTokenizer.from_pretrained(esm_folder(tmp_path)))
    )
    assert len(ours) == 5
    assert ours == theirs


def test_datasets_map_in_two_processes(esm):
    dataset = datasets.Dataset.from_dict({"text": SEQUENCES})

    def encode(rows):
        return esm(rows["text"], truncation=True, max_length=8)

    first = dataset.map(encode, batched=True, num_proc=2)
    assert first["input_ids"][:] == encode({"text": SEQUENCES})["input_ids"]
    assert dataset.map(encode, batched=True, num_proc=2)._fingerprint == first._fingerprint


def test_the_fingerprint_follows_the_rules_and_nothing_else(esm):
    before = Hasher.hash(esm)
    esm(["mkv", "A"], padding=True, truncation=True, max_length=4).word_ids()
    assert Hasher.hash(esm) == before
    assert Hasher.hash(Tokenizer.from_pretrained("esm2", case="upper").to_hf()) != before
    assert copy.deepcopy(esm)("MK") == esm("MK")
    program = (
        "import gputok; from datasets.fingerprint import Hasher;"
        "print(Hasher.hash(gputok.Tokenizer.from_pretrained('esm2').to_hf()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == before


def test_without_transformers_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    for name in [name for name in sys.modules if name.startswith("gputok.hf")]:
        monkeypatch.delitem(sys.modules, name)
    for load in (Tokenizer.from_pretrained("dna").to_hf, lambda: gputok.AutoTokenizer.from_pretrained("dna")):
        with pytest.raises(ImportError, match=r"gputok\[transformers\]"):
            load()
