import pickle

import pytest
import tokenizers
import torch
from data.genomes import random_dna
from tokenizers import models, pre_tokenizers, processors

from gputok import Tokenizer
from gputok.data import CausalLM, Loader, MaskedLM

X = -100


@pytest.fixture(scope="module")
def cased():
    """Keeps case, and has each kind of token that is not sequence."""
    names = ["pad", "unk", "start", "mask", "<null_1>", "[BOS]", *"ACGTNacgtn"]
    judge = tokenizers.Tokenizer(models.WordLevel({name: i for i, name in enumerate(names)}, "unk"))
    judge.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    judge.post_processor = processors.TemplateProcessing("start $A", special_tokens=[("start", 2)])
    judge.add_tokens(["+"])
    return Tokenizer.from_hf(judge, pad_token="pad", mask_token="mask")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("span", [1, 6])
@pytest.mark.parametrize(("probability", "mask", "random"), [(0.15, 0.8, 0.1), (0.5, 0.3, 0.6)])
def test_shares(dna, span, probability, mask, random):
    plain = dna([b"A" * 3000] * 100, add_special_tokens=False)
    batch = MaskedLM(probability, mask=mask, random=random, span=span)(plain, dna, seeded())
    chosen = batch.labels != X
    assert torch.equal(torch.where(chosen, batch.labels, batch.input_ids), plain.input_ids)
    assert chosen.float().mean() == pytest.approx(probability, abs=0.008)
    shares = batch.input_ids[chosen].bincount() / chosen.sum()
    expected = [0, 0, 0, 0, mask, 1 - mask - 0.8 * random, *[random / 5] * 4]
    assert shares.tolist() == pytest.approx(expected, abs=0.015)
    # Only the ends of a row cut a span short.
    for row in chosen[:10]:
        edges = row.diff(prepend=torch.tensor([False]), append=torch.tensor([False])).nonzero().view(-1, 2)
        assert edges.diff()[1:-1].min() == span


@pytest.mark.parametrize("span", [1, 3])
def test_every_position_is_as_likely(dna, span):
    plain, objective, generator = dna("ACGT", add_special_tokens=False), MaskedLM(0.3, span=span), seeded()
    chosen = torch.cat([objective(plain, dna, generator).labels != X for _ in range(1500)])
    assert chosen.float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.05)


@pytest.mark.parametrize(
    ("letters", "expected"), [(None, "ACGTNacgtn"), ("ACGT", "ACGTacgt"), ("ac", "ACac")]
)
def test_only_sequence_is_chosen_or_drawn(cased, letters, expected):
    every_id = {"input_ids": torch.arange(len(cased)).repeat(50, 1)}
    batch = MaskedLM(1.0, mask=0, random=1, letters=letters)(every_id, cased, seeded())
    chosen = batch.labels != X
    wanted = cased.convert_tokens_to_ids(list(expected))
    assert batch.labels[chosen].tolist() == wanted * 50
    assert batch.input_ids[chosen].unique().tolist() == wanted
    assert torch.equal(batch.input_ids[~chosen], every_id["input_ids"][~chosen])


def test_atoms_in_brackets_are_sequence_and_names_are_not():
    atoms = ["C", "[C@@H]", "[nH]", "[13CH3:2]", "[Fe+2]", "[=N+1]", "[#Branch1]", "[-/Ring2]"]
    names = ["[MASK]", "[BOS]", "[unused1]", "[nop]"]
    tok = Tokenizer.from_vocab([*atoms, *names], pattern=r"\[[^]]+]|.", mask_token="[MASK]")
    labels = MaskedLM(1.0)(tok("".join(atoms + names)), tok).labels
    assert labels.tolist() == [[*range(len(atoms)), X, X, X, X]]


@pytest.mark.parametrize(("name", "letters"), [("rna", "ACGT"), ("dna", "ACGU")])
def test_letters_of_the_other_molecule_warn(name, letters):
    tok = Tokenizer.from_pretrained(name)
    with pytest.warns(UserWarning, match=f"letters= has {letters[-1]}, but the vocabulary has"):
        CausalLM(letters=letters)(tok("ACGT"), tok)


def test_esm_vocabulary_is_sequence_although_its_tokens_are_added(tmp_path):
    (tmp_path / "vocab.txt").write_text(
        "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERT", "<null_1>", "<mask>"])
    )
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "EsmTokenizer"}')
    tok = Tokenizer.from_pretrained(tmp_path)
    assert MaskedLM(1.0)(tok("LA<null_1>?G"), tok).labels.tolist() == [[X, 4, 5, X, X, 6, X]]


@pytest.mark.parametrize("objective", [MaskedLM(1.0, letters="ACGT"), CausalLM(letters="ACGT")])
def test_ambiguous_codes_are_left_out_of_the_loss(dna, objective):
    batch = objective(dna("ACWGT", add_special_tokens=False), dna)
    assert (batch.labels != X).int().tolist() == [[1, 1, 0, 1, 1]]


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.uint16])
def test_input_is_kept_and_generator_decides(dna, dtype):
    plain = dna([random_dna(300), b"AC"], dtype=dtype)
    before = plain.input_ids.tolist()
    first, again, other = (MaskedLM()(plain, dna, seeded(seed)) for seed in (1, 1, 2))
    assert plain.input_ids.tolist() == before and "labels" not in plain
    assert (first.input_ids.dtype, first.labels.dtype) == (dtype, torch.int64)
    assert first.input_ids.tolist() == again.input_ids.tolist() != other.input_ids.tolist()


@pytest.mark.parametrize("probability", [1e-30, 1e-14, 0.001, 0.999])
def test_extreme_probabilities(dna, probability):
    batch = MaskedLM(probability, mask=1, random=0)(dna("A" * 200_000), dna, seeded())
    assert (batch.input_ids == dna.mask_token_id).float().mean() == pytest.approx(probability, abs=3e-4)


def test_nothing_to_choose(dna):
    assert (MaskedLM(0, span=2)(dna("ACGT"), dna).labels == X).all()
    assert (
        MaskedLM(span=3)(dna([]), dna).labels.numel()
        == CausalLM(shift=True)(dna([]), dna).labels.numel()
        == 0
    )


@pytest.mark.parametrize(
    ("options", "aligned", "shifted"),
    [
        ({}, [[2, 5, 6, 3], [2, 7, 3, X]], [[5, 6, 3, X], [7, 3, X, X]]),
        ({"return_attention_mask": False}, [[2, 5, 6, 3], [2, 7, 3, X]], [[5, 6, 3, X], [7, 3, X, X]]),
        ({"padding_side": "left"}, [[2, 5, 6, 3], [X, 2, 7, 3]], [[5, 6, 3, X], [X, 7, 3, X]]),
        ({"packed": True}, [[X, 5, 6, 3, X, 7, 3]], [[5, 6, 3, X, 7, 3, X]]),
    ],
)
def test_causal_labels(dna, options, aligned, shifted):
    batch = dna(["AC", "G"], **options)
    assert CausalLM()(batch, dna).labels.tolist() == aligned
    assert CausalLM(shift=True)(batch, dna).labels.tolist() == shifted


def test_packed_rows_that_are_padded_too(dna):
    batch = dna(["ACGT", "A"], add_special_tokens=False)
    batch["position_ids"] = torch.tensor([[0, 1, 0, 1], [0, 1, 2, 3]])
    assert CausalLM(shift=True)(batch, dna).labels.tolist() == [[6, X, 8, X], [X, X, X, X]]


def test_end_token_that_also_pads_stays_in_the_loss():
    tok = Tokenizer.from_pretrained("dna", pad_token="[SEP]")
    (batch,) = Loader(["AC", "G"], tok, batch_size=2, objective=CausalLM(), return_attention_mask=False)
    assert list(batch) == ["input_ids", "labels"]
    assert batch.labels.tolist() == [[2, 5, 6, 3], [2, 7, 3, X]]


@pytest.mark.parametrize(
    ("options", "shift", "weights"),
    [
        ({}, False, [[1, 1, 0.25, 0.25, 1], [1, 0.25, 1, 0, 0]]),
        ({"padding_side": "left"}, True, [[1, 0.25, 0.25, 1, 0], [0, 0, 0.25, 1, 0]]),
        ({"packed": True}, False, [[0, 1, 0.25, 0.25, 1, 0, 0.25, 1]]),
        ({"truncation": True, "max_length": 3, "truncation_side": "left"}, False, [[1, 0.25, 1]] * 2),
        (
            {"truncation": True, "max_length": 4, "return_overflowing_tokens": True},
            False,
            [[1, 1, 0.25, 1], [1, 0.25, 1, 0], [1, 0.25, 1, 0]],
        ),
    ],
)
def test_soft_masked_weights_follow_the_bytes(dna, options, shift, weights):
    objective = CausalLM(shift=shift, softmask_weight=0.25)
    (batch,) = Loader(["A cg", "t"], dna, batch_size=2, objective=objective, **options)
    assert batch.loss_weights.tolist() == weights
    assert "offset_mapping" not in batch


def test_kmers_get_the_mean_weight_of_their_bases():
    tok = Tokenizer.from_alphabet("ACGT", k=4, case="upper")
    (batch,) = Loader(["ACGtacgtANAAC"], tok, batch_size=1, objective=MaskedLM(1.0, softmask_weight=0))
    assert batch.loss_weights.tolist() == [[0, 0.75, 0, 0, 1, 0]]


def test_soft_masked_weights_from_ids_alone(cased, dna):
    objective = MaskedLM(1.0, softmask_weight=0.5)
    assert objective(cased("AcG"), cased).loss_weights.tolist() == [[0, 1, 0.5, 1]]
    with pytest.raises(ValueError, match="Loader"):
        objective(dna("AcG"), dna)


@pytest.mark.parametrize(
    "objective", [MaskedLM(span=3), CausalLM(shift=True, letters="A", softmask_weight=0.1)]
)
def test_objectives_never_look_at_values_off_the_cpu(cased, objective):
    # A meta tensor has no values, so whatever would make a GPU wait raises here.
    assert objective(cased(["ACGT", "A"]).to("meta"), cased).labels.shape == (2, 5)
    assert pickle.loads(pickle.dumps(objective))(cased("A"), cased).labels.shape == (1, 2)


def test_bad_settings(dna):
    bare = Tokenizer.from_hf(tokenizers.Tokenizer(models.BPE({"A": 0}, [])))
    with pytest.raises(ValueError, match="mask_token="):
        Loader(["A"], bare, batch_size=1, objective=MaskedLM())
    with pytest.raises(ValueError, match="letters='XY'"):
        CausalLM(letters="XY")(dna("A"), dna)
    with pytest.raises(TypeError, match="one tensor"):
        MaskedLM()(dna(["A"], padding=False), dna)
    for settings in (
        {"probability": 15},
        {"mask": 0.95},
        {"span": 0},
        {"letters": ""},
        {"softmask_weight": -1},
    ):
        with pytest.raises(ValueError, match=next(iter(settings))):
            MaskedLM(**settings)
