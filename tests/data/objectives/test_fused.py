"""Every back end writes the batches that a plain Python statement of the objectives gives."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import specimens
from support.kit import EFFORT, NATIVE

from gputok.data import CausalLM, MaskedLM
from gputok.data.raw_batch import Sequences
from gputok.kernels.contract import IGNORED
from gputok.kernels.torch_objective import look_up, mask_tokens
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*unknown")
LOW_32 = 2**32 - 1
OTHER_STRAND = bytes.maketrans(b"ACGTacgt", b"TGCAtgca")


def draw(position, first_key, second_key):
    bits = (position * 0x9E3779B9 + first_key) & LOW_32
    bits = ((bits ^ bits >> 16) * 0x7FEB352D + second_key) & LOW_32
    return (((bits ^ bits >> 15) * 0x846CA68B) & LOW_32) >> 2


def labelled_row(ids, shares, key, objective, packed):
    """Ids, labels and weights of one row without its padding."""
    wanted = [objective.wanted is None or bool(objective.wanted.array[id]) for id in ids]
    hidden, labels = (
        list(ids),
        [id if is_wanted else IGNORED for id, is_wanted in zip(ids, wanted, strict=True)],
    )
    if masking := objective.masking:
        low, high, others = key & LOW_32, key >> 32 & LOW_32, masking.replacements.array
        own = masking.thresholds or masking.draw_rates(torch.tensor([key]))[1][0, 1:].tolist()
        masked, replaced, chosen = own
        draws = [draw(at, low, high) for at in range(len(ids) + masking.span)]
        for at in np.flatnonzero(wanted).tolist():
            fate = min(draws[at : at + masking.span])
            if fate >= chosen:
                labels[at] = IGNORED
            elif fate < masked:
                hidden[at] = masking.mask_id
            elif fate < replaced:
                hidden[at] = int(others[draw(at, high, low) * len(others) >> 30])
    elif packed and ids:
        labels[0] = IGNORED
    if objective.shift and ids:
        labels, shares = [*labels[1:], IGNORED], [*shares[1:], 0]
    lower = objective.weights.lower_case if objective.weights else 1
    weights = [(1 - s + s * lower) * (label != IGNORED) for s, label in zip(shares, labels, strict=True)]
    return hidden, labels, weights


def expected_batch(tok, texts, is_pair, options, keys, objective):
    firsts, seconds = (texts[: len(keys)], texts[len(keys) :]) if is_pair else (texts, None)
    extras = {"return_offsets_mapping": True, "return_token_type_ids": is_pair}
    plain = tok(firsts, seconds, **options | extras | {"dtype": torch.int64})
    ids, offsets = plain.input_ids.flatten().tolist(), plain.offset_mapping.flatten(0, 1).tolist()
    sides = plain.token_type_ids.flatten().tolist() if is_pair else [0] * len(ids)
    if options.get("packed"):
        bounds = plain.cu_seq_lens_q.tolist()[: len(keys) + 1]
        rows = [list(range(*bounds[row : row + 2])) for row in range(len(keys))]
    else:
        cells = torch.arange(len(ids)).view_as(plain.input_ids)
        rows = [row[mask == 1].tolist() for row, mask in zip(cells, plain.attention_mask, strict=True)]
    expected = {"input_ids": ids.copy(), "labels": [IGNORED] * len(ids), "loss_weights": [0.0] * len(ids)}
    for number, (cells, key) in enumerate(zip(rows, keys.tolist(), strict=True)):
        spelled = [texts[number + sides[cell] * len(keys)][slice(*offsets[cell])] for cell in cells]
        shares = [sum(97 <= byte <= 122 for byte in token) / max(len(token), 1) for token in spelled]
        row = labelled_row([ids[cell] for cell in cells], shares, key, objective, options.get("packed"))
        for flat, values in zip(expected.values(), row, strict=True):
            for cell, value in zip(cells, values, strict=True):
                flat[cell] = value
    return plain, expected


def random_objective(rng):
    shared = {"letters": rng.choice([None, "ACGT", "AG"]), "softmask_weight": rng.choice([None, None, 0.25])}
    if rng.random() < 0.4:
        return CausalLM(shift=rng.random() < 0.5, **shared)
    shares = rng.choice([{}, {"mask": 0.2, "random": 0.7}, {"mask": 1, "random": 0}])
    probability = rng.choice([0.15, 0.6, 1, (0, 1), torch.square])
    return MaskedLM(probability, span=rng.choice([1, 1, 3, 7]), **shares, **shared)


def random_options(rng, scale):
    cut = {
        "truncation": True,
        "max_length": rng.randrange(4, 700 * scale),
        "truncation_side": rng.choice(["left", "right"]),
    }
    side = {"padding_side": rng.choice(["left", "right"])}
    shape = rng.choice(
        [
            {},
            side | {"pad_to_multiple_of": 16},
            side | cut | {"padding": "max_length"},
            cut | {"padding": "max_length"},
            {"packed": True},
            cut | {"packed": True, "pad_to_multiple_of": 128},
        ]
    )
    narrow = {"dtype": rng.choice([torch.int16, torch.int32])} if rng.random() < 0.25 else {}
    return shape | narrow | {"add_special_tokens": rng.random() < 0.8}


def random_text(rng, scale):
    letters = rng.choice([b"ACGT", b"ACGT", b"ACGTacgtN", b"AAACCCGGGTTTacgtn \n?"])
    text = bytes(rng.choices(letters, k=scale * rng.choice([0, 1, 63, 150, 513, rng.randrange(1300)])))
    return text if rng.random() < 0.9 else text[:40] + "[MASK]é".encode() + text[40:]


def check_random_calls(route, document, count, scale=1, **settings):
    tok, reference = route.load(document, **settings), NATIVE.load(document, **settings)
    encoder = compiled_of(tok).encoder
    for seed in range(int(count * EFFORT / (4 if route.backend == "triton" else 1))):
        rng = random.Random(seed)
        is_pair, options, rows = rng.random() < 0.15, random_options(rng, scale), rng.choice([1, 3, 5])
        texts = [random_text(rng, scale) for _ in range(rows * (1 + is_pair))]
        minus = np.array([rng.random() < 0.5 and set(text) <= set(b"ACGTacgtN") for text in texts])
        stored = [
            text[::-1].translate(OTHER_STRAND) if m else text for text, m in zip(texts, minus, strict=True)
        ]
        sequences = Sequences.of_bytes([*stored, b"ACGT"]).take(slice(len(texts)))
        sequences = replace(
            sequences, minus=minus if minus.any() else None, source=sequences.data.to(route.device)
        )
        keys = np.array([rng.getrandbits(64) for _ in range(rows)], np.uint64).view(np.int64)
        objective = random_objective(rng).for_kernels(tok, has_text=True)
        request = replace(encoder.request(options | {"device": route.device}, is_pair), objective=objective)

        batch = encoder.encode(sequences.spans() if seed % 4 else tuple(texts), request, keys).to("cpu")

        plain, expected = expected_batch(reference, texts, is_pair, options, keys, objective)
        assert batch.input_ids.flatten().tolist() == expected["input_ids"], seed
        assert batch.labels.flatten().tolist() == expected["labels"], seed
        assert batch.input_ids.shape == batch.labels.shape == plain.input_ids.shape
        assert (batch.input_ids.dtype, batch.labels.dtype) == (options.get("dtype", torch.int64), torch.int64)
        assert ("loss_weights" in batch) == bool(objective.weights)
        assert ("mask_rate" in batch) == bool(objective.masking and objective.masking.draw_rates)
        if "mask_rate" in batch:
            assert torch.equal(batch.mask_rate, objective.masking.draw_rates(torch.from_numpy(keys))[0]), seed
        if objective.weights:
            assert np.allclose(batch.loss_weights.flatten(), expected["loss_weights"]), seed
        for name in {"attention_mask", "position_ids", "cu_seq_lens_q"} & set(plain):
            assert batch[name].tolist() == plain[name].tolist(), seed


def test_characters(route):
    check_random_calls(route, "dna", 120)


def test_rows_that_are_read_in_place():
    check_random_calls(NATIVE, "dna", 60, scale=15)


@pytest.mark.parametrize("options", [{}, {"padding_side": "left"}, {"packed": True}], ids=str)
@pytest.mark.parametrize("objective", [MaskedLM(), CausalLM(), CausalLM(shift=True, letters="AC")])
def test_a_batch_that_is_streamed_to_memory_equals_its_rows(objective, options):
    tok, keys = NATIVE.load("dna"), np.arange(128) * 0x1234567812345
    encoder, bases = compiled_of(tok).encoder, specimens.generated_dna(5000)
    texts = tuple(bases[row : 2 * row + 4000] for row in range(len(keys)))
    request = replace(encoder.request(options, False), objective=objective.for_kernels(tok, True))
    batch = encoder.encode(texts, request, keys)
    rows = [encoder.encode(texts[row : row + 1], request, keys[row : row + 1]) for row in range(len(keys))]
    attended = batch.get("attention_mask", torch.ones_like(batch.input_ids)) == 1
    for name in {"input_ids", "labels", "position_ids"} & set(batch):
        assert torch.equal(batch[name][attended], torch.cat([row[name][0] for row in rows])), name
    assert (batch.labels[~attended] == IGNORED).all()


@pytest.mark.parametrize(
    "make",
    [specimens.nucleotide_transformer_like, lambda: specimens.dnabert2_like(300)],
    ids=["6-mers", "bpe"],
)
def test_tokens_of_several_letters(joining_route, make):
    check_random_calls(joining_route, make(), 24, case="upper", pad_token="[PAD]", mask_token="[MASK]")


@pytest.mark.parametrize("span", [1100, 2100])
def test_a_span_longer_than_a_block(route, span):
    tok, keys = route.load("dna"), np.array([5 << 40 | 77])
    objective = MaskedLM(0.5, span=span).for_kernels(tok, has_text=True)
    encoder, texts = compiled_of(tok).encoder, (b"ACGT" * 1500,)
    request = replace(encoder.request({"device": route.device}, False), objective=objective)
    labels = encoder.encode(texts, request, keys).labels[0].tolist()
    assert labels == expected_batch(NATIVE.load("dna"), texts, False, {}, keys, objective)[1]["labels"]
    assert span <= sum(label != IGNORED for label in labels) < 6000


def test_rows_that_threads_share():
    tok, keys = NATIVE.load("dna"), np.array([1, 2, 3]) * 0x1234567812345
    encoder, texts = (
        compiled_of(tok).encoder,
        tuple(specimens.generated_dna(size).lower() for size in (90_001, 7, 60_000)),
    )
    threads = torch.get_num_threads()
    for objective in (MaskedLM(span=2, softmask_weight=0.5), CausalLM(shift=True, letters="AC")):
        for options in ({"padding_side": "left"}, {"packed": True, "pad_to_multiple_of": 100_000}):
            request = replace(encoder.request(options, False), objective=objective.for_kernels(tok, True))
            try:
                alone, shared = (
                    torch.set_num_threads(n) or encoder.encode(texts, request, keys) for n in (1, 3)
                )
            finally:
                torch.set_num_threads(threads)
            assert all(np.array_equal(alone[name], shared[name]) for name in alone)


def test_the_tensor_ops_mask_by_hand_as_the_native_code_does(dna):
    ids, objective = dna([b"ACGTN" * 300, b"AC"]).input_ids, MaskedLM(0.4, span=2, letters="ACGT")
    batch = objective({"input_ids": ids}, dna, torch.Generator().manual_seed(3))
    keys = torch.randint(-(2**63), 2**63 - 1, (2, 1), generator=torch.Generator().manual_seed(3))
    wanted, masking, *_ = objective.for_kernels(dna, has_text=False)
    hidden, labels = mask_tokens(ids, look_up(wanted, ids) != 0, torch.arange(ids.shape[1]), keys, masking)
    assert torch.equal(batch.input_ids, hidden) and torch.equal(batch.labels, labels)
